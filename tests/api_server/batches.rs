//! gRPC batches, guards, fences and progress markers.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::kinds::{CONFIG_MAP, POD, SECRET};
use kelpie_proto::control::write::Verb;
use kelpie_proto::control::{Fence, Guard, LeadRequest, Subscription, WatchRequest, Write};
use serde_json::{Value, json};

use super::{codes, grpc, named, pod, resource, send, version, write};
use crate::harness::{Cluster, name, wait_for};

#[test]
fn writes_to_one_object_in_a_batch_take_effect_in_order() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let patch = |data: Value| write(Verb::MergePatch, &CONFIG_MAP, "a", &json!({"data": data}));
    let (create, delete) =
        (write(Verb::Create, &CONFIG_MAP, "", &named("a")), write(Verb::Delete, &CONFIG_MAP, "a", &Value::Null));
    let writes = vec![
        delete.clone(),
        create.clone(),
        patch(json!({"lost": "1"})),
        delete,
        patch(json!({"refused": "1"})),
        create.clone(),
        create,
        patch(json!({"k": "1", "first": "1"})),
        patch(json!({"k": "2"})),
    ];
    let response = send(&cluster, writes, None);
    assert_eq!(codes(&response), [404, 201, 200, 200, 404, 201, 409, 200, 200]);
    let stored = cluster.get(&CONFIG_MAP, "a").unwrap();
    assert_eq!(stored["data"], json!({"k": "2", "first": "1"}));
    assert!(response.revision >= version(&stored));
}

#[test]
fn copies_are_distinct_and_commit_only_while_their_guard_holds() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let owner =
        cluster.create(&CONFIG_MAP, &json!({"metadata": {"name": "owner", "finalizers": ["example.com/hold"]}}));
    let uid = owner["metadata"]["uid"].text().to_owned();
    let guard =
        Guard { resource: resource(&CONFIG_MAP), namespace: "default".into(), name: "owner".into(), uid, revision: 0 };
    let pods = |copies, guard: &Guard| Write {
        copies,
        guards: vec![guard.clone()],
        return_object: true,
        ..write(Verb::Create, &POD, "", &pod(json!({"generateName": "web-"})))
    };
    let touch = write(Verb::MergePatch, &CONFIG_MAP, "owner", &json!({"data": {"k": "v"}}));

    let response = send(&cluster, vec![pods(200, &guard), touch], None);
    assert_eq!(codes(&response), [[201; 200].as_slice(), &[200]].concat());
    let mut returned: Vec<Value> =
        response.results[..200].iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect();
    returned.sort_by(|a, b| name(a).cmp(name(b)));
    let listed = cluster.list(&POD);
    assert!(returned.iter().map(|pod| &pod["metadata"]).eq(listed.iter().map(|pod| &pod["metadata"])));
    assert_eq!(listed.iter().map(|pod| pod["metadata"]["uid"].text()).collect::<BTreeSet<_>>().len(), 200);
    let touched = version(&cluster.get(&CONFIG_MAP, "owner").unwrap());
    assert!(listed.iter().all(|pod| version(pod) < touched), "the later write to the owner made no create wait");

    let (stale, other) =
        (Guard { revision: version(&owner), ..guard.clone() }, Guard { uid: "other".into(), ..guard.clone() });
    let delete = write(Verb::Delete, &CONFIG_MAP, "owner", &Value::Null);
    let response = send(&cluster, vec![pods(1, &stale), pods(1, &other), delete, pods(2, &guard)], None);
    assert_eq!(codes(&response), [409, 409, 200, 409, 409]);
    assert_eq!(cluster.list(&POD).len(), 200);
}

#[test]
fn a_deposed_leader_can_write_nothing() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let ask = |holder: &str, term, duration_seconds| LeadRequest {
        namespace: "default".into(),
        name: "lead".into(),
        holder: holder.into(),
        term,
        duration_seconds,
        ..LeadRequest::default()
    };
    let lead = |request| cluster.block_on(grpc(&cluster).lead(request)).unwrap().into_inner().term;
    let create_in = |term, name: &str| {
        let fence = Fence { namespace: "default".into(), name: "lead".into(), term };
        let response = send(&cluster, vec![write(Verb::Create, &CONFIG_MAP, "", &named(name))], Some(fence));
        (response.results[0].code, response.fenced, cluster.get(&CONFIG_MAP, name).is_some())
    };

    let first = lead(ask("a", 0, 3600));
    assert_eq!((lead(ask("b", 0, 3600)), lead(ask("a", first, 3600))), (0, first));
    assert_eq!(create_in(first, "in-term"), (201, false, true));
    let second = lead(LeadRequest { new_term: true, ..ask("a", first, 1) });
    assert_eq!(create_in(first, "old-term"), (409, true, false));

    let third =
        wait_for("the silent leader to be replaced", || Some(lead(ask("b", 0, 3600))).filter(|&term| term != 0));
    assert_eq!(create_in(second, "deposed"), (409, true, false));
    assert_eq!((lead(ask("a", second, 3600)), create_in(third, "successor")), (0, (201, false, true)));
    lead(LeadRequest { resign: true, ..ask("b", third, 3600) });
    assert!(lead(ask("a", 0, 3600)) > third);
}

#[test]
fn a_stream_lists_at_one_revision_and_then_follows_all_its_kinds_in_order() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let labelled = |name: &str, on: &str| json!({"metadata": {"name": name, "labels": {"on": on}}, "data": {}, "immutable": false});
    cluster.create(&CONFIG_MAP, &labelled("listed", "1"));
    let subscribe = |kind, metadata_only| Subscription {
        resource: resource(kind),
        label_selector: "on=1".into(),
        metadata_only,
        ..Default::default()
    };
    let request = WatchRequest {
        subscriptions: vec![subscribe(&CONFIG_MAP, false), subscribe(&SECRET, true)],
        after_revision: 0,
    };
    let read_until = |stream: &mut tonic::Streaming<_>, revision: u64| {
        let mut seen = Vec::new();
        loop {
            let message: kelpie_proto::control::WatchResponse = cluster.block_on(stream.message()).unwrap().unwrap();
            for event in message.events {
                let object: Value = serde_json::from_slice(&event.object).unwrap();
                assert!(object["metadata"]["managedFields"].is_null());
                seen.push((name(&object).to_owned(), event.removed, object.get("immutable").is_some()));
            }
            if message.revision >= revision {
                return (seen, message.revision);
            }
        }
    };
    let mut stream = cluster.block_on(grpc(&cluster).watch(request.clone())).unwrap().into_inner();
    let (listed, start) = read_until(&mut stream, 1);
    assert_eq!(listed, [("listed".to_owned(), false, true)]);

    let writes = vec![
        write(Verb::Create, &SECRET, "", &labelled("secret", "1")),
        write(Verb::MergePatch, &CONFIG_MAP, "listed", &labelled("listed", "0")),
        write(Verb::Create, &CONFIG_MAP, "", &labelled("map", "1")),
        write(Verb::Create, &SECRET, "", &labelled("unwatched", "0")),
    ];
    let written = send(&cluster, writes, None).revision;
    let want = [("secret", false, false), ("listed", true, false), ("map", false, true)]
        .map(|(name, gone, whole)| (name.to_owned(), gone, whole));
    assert_eq!(read_until(&mut stream, written).0, want);
    let mut resumed =
        cluster.block_on(grpc(&cluster).watch(WatchRequest { after_revision: start, ..request })).unwrap().into_inner();
    assert_eq!(read_until(&mut resumed, written).0, want);
}
