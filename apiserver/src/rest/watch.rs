//! A REST watch. The connection pulls each chunk when it has room, so there is no task and no queue
//! for a watcher: a slow one just stays behind in history, until that no longer reaches it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use kelpie_api::{Revision, Status, kinds};
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::reply;
use super::resource::Call;
use crate::access::Pass;
use crate::cache::{Change, Cursor, Interest, Object, Scope, TableName, write_json};
use crate::catalog::Resource;
use crate::filter::{Filter, Seen, see};
use crate::limits::Slot;
use crate::read::Freshness;
use crate::server::Server;
use crate::view::{CHUNK_BYTES, Form, View};

/// A watch without a time-out gets between one and two of these, so that clients spread over the servers.
const DEFAULT_DURATION: Duration = Duration::from_secs(30 * 60);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
/// Often enough that a client's version stays within history at thousands of changes a second.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(10);

pub async fn start(call: Call, form: Form, slot: Slot) -> Result<Response<Body>, Status> {
    let Call { server, user, head, query, target, filter, .. } = call;
    let mut pass = Pass::new(user, &head);
    pass.needs("watch", &target, &filter);
    let (freshness, initial_events) = (query.freshness()?, query.initial_events()?);
    let duration = match query.number("timeoutSeconds")? {
        Some(seconds @ 1..) => Duration::from_secs(seconds.unsigned_abs()).min(MAX_DURATION),
        _ => DEFAULT_DURATION.mul_f64(1.0 + fastrand::f64()),
    };
    let resumed = match freshness {
        Freshness::NotOlderThan(revision) if initial_events != Some(true) => Some(revision),
        _ => None,
    };
    // A version from another API server may be ahead of this one's cache; the cursor simply waits for it.
    let snapshot = server.snapshot(if resumed.is_some() { Freshness::Any } else { freshness }).await?;
    let resource = target.resource(&snapshot)?.clone();
    filter.check(&resource)?;

    let mut interests = vec![filter.interest(&resource)];
    interests.extend(resource.definition().map(|definition| {
        Interest::Table(
            TableName::of(&kinds::CUSTOM_RESOURCE_DEFINITION),
            Scope::Name(definition.object.key.name.clone()),
        )
    }));
    let lists = resumed.is_none() && initial_events != Some(false);
    let bookmarks = query.flag("allowWatchBookmarks");
    let watch = Watch {
        existing: if lists { filter.scan(&resource, &snapshot, None).cloned().collect() } else { VecDeque::new() },
        marks_end: bookmarks && initial_events == Some(true),
        changes: VecDeque::new(),
        cursor: server.cache.cursor(interests, resumed.unwrap_or(snapshot.revision)),
        told: resumed.unwrap_or_default(),
        view: View::new(resource.clone(), "", form),
        resource,
        filter,
        deadline: Instant::now() + duration,
        next_bookmark: bookmarks.then(|| Instant::now() + BOOKMARK_INTERVAL),
        stop: server.stop.child_token(),
        converts: !matches!(form, Form::Metadata(_)),
        server: server.clone(),
        ended: false,
        _slot: slot,
    };
    let chunks =
        futures_util::stream::unfold(watch, |mut watch| async { Some((Ok(watch.next_chunk().await?), watch)) });
    Ok(reply::stream(pass.guard(server, chunks, |refusal| Ok(error_event(&refusal).into()))))
}

struct Watch {
    server: Arc<Server>,
    /// Whether objects pass through a conversion webhook. Metadata needs none.
    converts: bool,
    resource: Arc<Resource>,
    filter: Filter,
    view: View,
    /// The initial events that are still to be sent.
    existing: VecDeque<Arc<Object>>,
    /// Whether a bookmark must still mark their end.
    marks_end: bool,
    /// Taken from the cursor, and not yet sent.
    changes: VecDeque<Change>,
    cursor: Cursor,
    /// The version from which the client would resume.
    told: Revision,
    deadline: Instant,
    next_bookmark: Option<Instant>,
    stop: CancellationToken,
    ended: bool,
    _slot: Slot,
}

impl Watch {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        let mut out = Vec::new();
        while !self.ended {
            if let Err(status) = self.fill(&mut out).await {
                out.extend(error_event(&status));
                self.ended = true;
            }
            if !out.is_empty() || self.ended {
                break;
            }
            tokio::select! {
                () = self.cursor.changed() => {}
                () = sleep_until(self.next_bookmark.map_or(self.deadline, |due| due.min(self.deadline))) => {}
                () = self.stop.cancelled() => self.deadline = Instant::now(),
            }
        }
        if !out.is_empty() {
            // A client that reads as fast as we write must not keep the thread.
            tokio::task::consume_budget().await;
        }
        (!out.is_empty()).then(|| out.into())
    }

    /// Writes whatever is ready, up to about one chunk.
    async fn fill(&mut self, out: &mut Vec<u8>) -> Result<(), Status> {
        let now = Instant::now();
        while out.len() < CHUNK_BYTES && !self.ended {
            if let Some(object) = self.existing.pop_front() {
                self.write_object("ADDED", object, out).await?;
            } else if std::mem::take(&mut self.marks_end) {
                self.write_bookmark(true, out);
            } else if let Some(change) = self.changes.pop_front() {
                self.write_change(&change, out).await?;
            } else {
                self.existing.shrink_to_fit();
                self.changes = self.cursor.take()?.into();
                if self.changes.is_empty() {
                    self.at_head(now, out);
                    break;
                }
                self.ended = now >= self.deadline;
            }
        }
        Ok(())
    }

    /// Only here, with nothing left unsent, can a bookmark not overtake an event.
    fn at_head(&mut self, now: Instant, out: &mut Vec<u8>) {
        self.ended = now >= self.deadline;
        if self.next_bookmark.is_some_and(|due| now >= due || self.ended) {
            self.next_bookmark = Some(now + BOOKMARK_INTERVAL);
            if self.cursor.position() > self.told {
                self.write_bookmark(false, out);
            }
        }
    }

    async fn write_change(&mut self, change: &Change, out: &mut Vec<u8>) -> Result<(), Status> {
        if *change.table != self.resource.table {
            // The kind's definition is gone or has a new schema. The client will ask again, and find out which.
            let spec = |object: &Object| object.project::<serde_json::Value>().map(|mut it| it["spec"].take());
            let served = self.resource.definition().map(|definition| &*definition.object);
            self.ended = served.is_some_and(|served| {
                change.revision > served.revision && change.new.as_deref().and_then(spec) != spec(served)
            });
            return Ok(());
        }
        let Some((seen, object)) = see(change, |object| self.filter.matches(&self.resource, object)) else {
            return Ok(());
        };
        self.told = change.revision;
        let kind = match seen {
            Seen::Added => "ADDED",
            Seen::Modified => "MODIFIED",
            Seen::Deleted => "DELETED",
        };
        self.write_object(kind, object, out).await
    }

    async fn write_object(&mut self, kind: &str, object: Arc<Object>, out: &mut Vec<u8>) -> Result<(), Status> {
        let object = if self.converts { self.server.converted(&self.resource, object).await? } else { object };
        let start = out.len();
        write_event(kind, out, |out| self.view.write(&object, out)).inspect_err(|_| out.truncate(start))
    }

    fn write_bookmark(&mut self, ends_initial_events: bool, out: &mut Vec<u8>) {
        self.told = self.cursor.position();
        let mut metadata = json!({"resourceVersion": self.told.to_string()});
        if ends_initial_events {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        write_event("BOOKMARK", out, |out| self.view.write_bookmark(&metadata, out));
    }
}

fn error_event(status: &Status) -> Vec<u8> {
    let mut out = Vec::new();
    write_event("ERROR", &mut out, |out| write_json(out, &status.to_json()));
    out
}

fn write_event<T>(kind: &str, out: &mut Vec<u8>, write_object: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    for part in [r#"{"type":""#, kind, r#"","object":"#] {
        out.extend_from_slice(part.as_bytes());
    }
    let written = write_object(out);
    out.extend_from_slice(b"}\n");
    written
}
