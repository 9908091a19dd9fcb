//! Clients that read and write ConfigMaps, and write down every call.
//!
//! Each stays with one API server, so a server that is cut off goes on being asked, and has every chance to answer
//! with what is no longer true. All fight over a few *registers*. Each also creates and deletes *entries* of its
//! own, which nothing overwrites, so the loss of any one write shows.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use kelpie_api::{Name, kinds};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Run;
use super::cluster::Cluster;
use super::history::{Answer, Call, Object, Request};
use super::site::read_list;

const CLIENTS_PER_SERVER: usize = 2;
const REGISTER: &str = "register";
const REGISTERS: usize = 3;
/// A client deletes one of its entries for each that it makes beyond this many.
const MAX_ENTRIES: usize = 500;
/// At most sixty calls a second in all, which leaves a small machine to the cluster.
const PAUSE_MS: Range<u64> = 0..200;

pub fn registers() -> impl Iterator<Item = Value> {
    (0..REGISTERS)
        .map(|index| json!({"metadata": {"name": format!("{REGISTER}-{index}"), "labels": {"app": REGISTER}}}))
}

pub async fn keep_calling(run: &Run<'_, impl Cluster>, mut random: Rng, stop: &CancellationToken) {
    let latest_entry = &RefCell::new(Name::new_static("entry"));
    let servers = run.site.servers.len();
    let clients = (0..servers * CLIENTS_PER_SERVER).map(|id| {
        let mut client = Client { id, random: random.fork(), ..Client::default() };
        async move {
            while !stop.is_cancelled() {
                let (key, request) = client.choose(&mut latest_entry.borrow_mut());
                let (server, began) = (id % servers, run.now());
                let answer = send(run, server, &key, &request).await;
                let call = Call { server, began, ended: run.now(), key, request, answer };
                client.learn(&call);
                run.record.borrow_mut().calls.push(call);
                sleep(Duration::from_millis(client.random.u64(PAUSE_MS))).await;
            }
        }
    });
    join_all(clients).await;
}

#[derive(Default)]
struct Client {
    id: usize,
    random: Rng,
    calls: u64,
    /// The last revision that it saw of each register.
    revisions: HashMap<Name, u64>,
    entries: VecDeque<Name>,
}

impl Client {
    /// `latest_entry` is the one that some client created or deleted last, which is the best to read.
    fn choose(&mut self, latest_entry: &mut Name) -> (Name, Request) {
        self.calls += 1;
        let value = Name::from(format!("{}-{}", self.id, self.calls));
        let register = Name::from(format!("{REGISTER}-{}", self.random.usize(..REGISTERS)));
        match (self.random.u32(..16), self.revisions.get(&register)) {
            (0..3, Some(revision)) => (register, Request::Swap(*revision, value)),
            (0..5, _) => (register, Request::Update(value)),
            (5..9, _) => (register, Request::Get),
            (9, _) => (REGISTER.into(), Request::List),
            (10..13, _) => (latest_entry.clone(), Request::Get),
            (draw, _) => {
                let deletes = draw == 13 || self.entries.len() >= MAX_ENTRIES;
                let (entry, request) = match self.entries.pop_back_if(|_| deletes) {
                    Some(entry) => (entry, Request::Delete),
                    None => (format!("entry-{value}").into(), Request::Create(value)),
                };
                latest_entry.clone_from(&entry);
                (entry, request)
            }
        }
    }

    fn learn(&mut self, call: &Call) {
        match (&call.request, &call.answer) {
            (Request::Create(_), Answer::Stored(_)) => self.entries.push_back(call.key.clone()),
            (_, Answer::Stored(version)) if call.key.starts_with(REGISTER) => {
                self.revisions.insert(call.key.clone(), version.revision);
            }
            _ => {}
        }
    }
}

async fn send(run: &Run<'_, impl Cluster>, server: usize, key: &str, request: &Request) -> Answer {
    let (server, all, one) =
        (&run.site.servers[server], run.site.path(&kinds::CONFIG_MAP, ""), run.site.path(&kinds::CONFIG_MAP, key));
    let holding = |metadata: Value, value: &Name| json!({"metadata": metadata, "data": {"value": value}});
    let reply = match request {
        Request::Create(value) => server.post(&all, &holding(json!({"name": key}), value)).await,
        Request::Update(value) => server.patch(&one, &holding(json!({}), value)).await,
        Request::Swap(revision, value) => {
            let metadata = json!({"name": key, "labels": {"app": REGISTER}, "resourceVersion": revision.to_string()});
            server.put(&one, &holding(metadata, value)).await
        }
        Request::Delete => server.delete(&one).await,
        Request::Get => server.get(&one).await,
        Request::List => server.get(&format!("{all}?labelSelector=app%3D{key}")).await,
    };
    match (request, reply.and_then(|reply| reply.parse::<Value>())) {
        (Request::Delete, Ok(_)) => Answer::Deleted,
        (Request::List, Ok(list)) => {
            let (revision, state) = read_list(&list);
            Answer::Listed(revision, state.into_iter().map(|(name, object)| (name, object.version())).collect())
        }
        (_, Ok(object)) => Answer::Stored(Object::of(&object).version()),
        (_, Err(error)) if error.code() == Some(404) => Answer::Missing,
        (_, Err(error)) if error.code() == Some(409) => Answer::Conflict,
        (_, Err(_)) => Answer::Unknown,
    }
}
