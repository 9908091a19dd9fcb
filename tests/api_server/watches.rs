//! Watches and reads across several API servers, and at the edge of history.

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::BodyExt;
use kelpie_api::json::Json;
use kelpie_api::kinds::{CONFIG_MAP, ENDPOINTS, EVENT, SECRET};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{code, named, server, version};
use crate::harness::{Cluster, name, until, wait_for};

#[test]
fn any_server_reads_the_latest_and_resumes_what_another_began() {
    let cluster = Cluster::start(&["--nodes=0", "--members=3"]);
    let servers = [0, 1, 2].map(|index| server(&cluster, index));
    until("three endpoints", || {
        servers.iter().all(|api| api.get(&ENDPOINTS, "kubernetes").is_some_and(|it| it["subsets"].items().len() == 3))
    });

    let mut written = Vec::new();
    for index in 0..30 {
        let (name, [here, there]) = (format!("s{index:02}"), [index, index + 1].map(|index| &servers[index % 3]));
        written.push(version(&here.create(&SECRET, &named(&name))));
        // Neither the patch nor the 409 may be judged from a cache that has not seen the write before.
        written.push(version(&there.patch(&SECRET, &name, &json!({"stringData": {"k": "v"}}))));
        assert_eq!(here.get(&SECRET, &name).map(|secret| version(&secret)), written.last().copied());
        assert_eq!(code(there, Method::POST, &SECRET.path("default", ""), &named(&name)), 409);
    }

    let path = SECRET.path("default", "");
    let first_page = servers[0].read(&format!("{path}?limit=10")).unwrap();
    servers[0].delete(&SECRET, "s20");
    cluster.signal("apiserver-0", Signal::KILL);
    let rest = servers[1].read(&format!("{path}?continue={}", first_page["metadata"]["continue"].text())).unwrap();
    assert_eq!((version(&rest), rest["items"].items().len()), (version(&first_page), 20));

    let watch = servers[2].watch(&SECRET, &format!("resourceVersion={}", written[24]));
    let events = wait_for("the removal", || {
        Some(watch.events()).filter(|events| events.iter().any(|it| it["type"] == "DELETED"))
    });
    let (removal, changes) = events.split_last().unwrap();
    assert_eq!(changes.iter().map(|event| version(&event["object"])).collect::<Vec<_>>(), written[25..]);
    assert!(name(&removal["object"]) == "s20" && version(&removal["object"]) > written[59]);
}

#[test]
fn a_stalled_watcher_holds_nobody_up_and_gets_every_event_or_410() {
    let cluster = Cluster::start(&["--nodes=0"]);
    // Events have the smaller history, so they fill theirs sooner.
    let big = json!({"metadata": {"name": "big"}, "involvedObject": {"namespace": "default"}, "message": "x".repeat(1_000_000)});
    let start = version(&cluster.create(&EVENT, &big));
    let query = format!("resourceVersion={start}&fieldSelector=metadata.name=big");
    let request = Request::get(format!("{}?watch=true&{query}", EVENT.path("default", ""))).body(Bytes::new()).unwrap();
    let stalled = cluster.block_on(cluster.client.http(request)).unwrap();
    let lively = cluster.watch(&SECRET, &format!("resourceVersion={start}"));

    // More than history holds in bytes, on top of what the connection buffers.
    let touch = |round: u32| version(&cluster.patch(&EVENT, "big", &json!({"count": round})));
    let written: Vec<u64> = (1..=64).map(touch).collect();
    cluster.create(&SECRET, &named("after"));
    until("the other watcher's event", || lively.events().len() == 1);

    let body = cluster.block_on(stalled.into_body().collect()).unwrap().to_bytes();
    let events: Vec<Value> = serde_json::Deserializer::from_slice(&body).into_iter().map(Result::unwrap).collect();
    let (last, delivered) = events.split_last().unwrap();
    assert_eq!((last["type"].text(), last["object"]["code"].int()), ("ERROR", 410));
    assert_eq!(delivered.iter().map(|event| version(&event["object"])).collect::<Vec<_>>(), written[..delivered.len()]);
    let exact = format!("{}?resourceVersion={start}&resourceVersionMatch=Exact", EVENT.path("default", ""));
    assert_eq!(code(&cluster, Method::GET, &exact, &Value::Null), 410);
}

#[test]
fn a_bookmark_moves_a_quiet_watcher_on_and_never_overtakes_an_event() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let start = version(&cluster.create(&SECRET, &named("before")));
    let seen = version(&cluster.create(&SECRET, &named("seen")));
    let unseen = version(&cluster.create(&CONFIG_MAP, &named("unseen")));
    let watch = cluster.watch(&SECRET, &format!("resourceVersion={start}&allowWatchBookmarks=true&timeoutSeconds=1"));
    let events = wait_for("the closing bookmark", || Some(watch.events()).filter(|events| events.len() == 2));
    assert_eq!((events[0]["type"].text(), version(&events[0]["object"])), ("ADDED", seen));
    assert!(events[1]["type"] == "BOOKMARK" && version(&events[1]["object"]) >= unseen);
}
