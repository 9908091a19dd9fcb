//! Watchers that do as informers do, and write down all that they are told: list, watch from the last revision, and
//! list again after a 410. Each server has one that stays with it, and one more moves on every few seconds.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use kelpie_api::Kind;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Run;
use super::cluster::Cluster;
use super::history::{Change, Object, Seen, State, Stream, Verb};
use super::site::{BRISK, PATIENT, RETRY, Site, read_list};
use crate::rest::{Error, EventType, Rest};

/// How long a watch lasts. Each end brings a bookmark, and a new start from it.
const ROAMING_SECONDS: std::ops::Range<u64> = 1..4;
const STAYING_SECONDS: u64 = 20;

pub struct Watcher {
    pub kind: Kind,
    path: String,
    /// The server that it stays with.
    home: Option<usize>,
    stream: RefCell<Stream>,
    state: RefCell<State>,
}

impl Watcher {
    pub async fn start_all(site: &Site<'_, impl Cluster>, kind: &Kind) -> Result<Vec<Self>> {
        let path = site.path(kind, "");
        let list = site.insist(async |server| server.get(&path).await).await;
        let (revision, state) = read_list(&list.with_context(|| format!("cannot list {kind}"))?);
        let watcher = |home: Option<usize>| {
            let watcher = match home {
                Some(server) => format!("the watcher of {kind} on API server {server}"),
                None => format!("the roaming watcher of {kind}"),
            };
            let seen = vec![(Duration::ZERO, Seen::List(revision, state.clone()))];
            let stream = Stream { watcher, seen, is_complete: false };
            Self { kind: kind.clone(), path: path.clone(), home, stream: stream.into(), state: state.clone().into() }
        };
        Ok((0..site.servers.len()).map(Some).chain([None]).map(watcher).collect())
    }

    /// Never returns.
    pub async fn follow(&self, run: &Run<'_, impl Cluster>, mut random: Rng) {
        let servers = &run.site.servers;
        let mut refusals = 0;
        for turn in 0.. {
            let server = &servers[self.home.unwrap_or(turn % servers.len())];
            let seconds = if self.home.is_some() { STAYING_SECONDS } else { random.u64(ROAMING_SECONDS) };
            match timeout(Duration::from_secs(seconds) + BRISK, self.watch(run, server, seconds)).await {
                Ok(Err(error)) if error.code() == Some(410) => refusals += 1,
                Ok(Err(_)) => sleep(RETRY).await,
                Ok(Ok(())) | Err(_) => refusals = 0,
            }
            // Another server's history may reach further back.
            if refusals >= self.home.map_or(servers.len(), |_| 1) {
                match server.with_timeout(PATIENT).get(&self.path).await.and_then(|reply| reply.parse()) {
                    Ok(list) => {
                        let (revision, state) = read_list(&list);
                        self.note(run.now(), Seen::List(revision, state));
                        refusals = 0;
                    }
                    Err(_) => sleep(RETRY).await,
                }
            }
        }
    }

    async fn watch(&self, run: &Run<'_, impl Cluster>, server: &Rest, seconds: u64) -> Result<(), Error> {
        let from = self.stream.borrow().seen.last().map_or(0, |(_, seen)| seen.revision());
        let query = format!("resourceVersion={from}&allowWatchBookmarks=true&timeoutSeconds={seconds}");
        let mut watch = server.watch(&self.path, &query).await?;
        while let Some(event) = watch.next().await? {
            let object = Object::of(&event.parse::<Value>()?);
            let seen = match event.kind {
                EventType::Added => Seen::Change(Change { verb: Verb::Added, object }),
                EventType::Modified => Seen::Change(Change { verb: Verb::Modified, object }),
                EventType::Deleted => Seen::Change(Change { verb: Verb::Deleted, object }),
                EventType::Bookmark => Seen::Bookmark(object.revision),
            };
            self.note(run.now(), seen);
        }
        Ok(())
    }

    fn note(&self, now: Duration, seen: Seen) {
        seen.apply_to(&mut self.state.borrow_mut());
        self.stream.borrow_mut().seen.push((now, seen));
    }

    /// Returns whether its events add up to this list of a cluster at rest.
    pub fn compare(&self, listed: &State) -> bool {
        let agrees = *self.state.borrow() == *listed;
        self.stream.borrow_mut().is_complete = agrees;
        agrees
    }

    pub fn into_stream(self) -> Stream {
        self.stream.into_inner()
    }
}
