//! The promises of `store.proto`.

use std::cell::Cell;

use kelpie_proto::identity::{ADMIN_USER, MASTERS_GROUP, STORE_HOST};
use kelpie_proto::lines::Lines;
use kelpie_proto::store::store_client::StoreClient;
use kelpie_proto::store::{BeatRequest, CommitRequest, RevisionRequest, SoftValue, WatchBeatsRequest, WatchRequest};
use tokio::time::timeout;
use tonic::Code;

use crate::cluster::{Cluster, DEADLINE, eventually, put, request};

#[tokio::test]
async fn a_watch_starts_with_a_snapshot_or_resumes_and_then_follows() {
    let cluster = Cluster::of(1).await;
    let first = cluster.put(0, "/a", "1").await;
    let second = cluster.put(0, "/b", "2").await;

    let mut fresh = cluster.client(0).watch(WatchRequest { after_revision: 0 }).await.unwrap().into_inner();
    let snapshot = fresh.message().await.unwrap().unwrap();
    let entries = snapshot.snapshot.unwrap().entries;
    assert_eq!(snapshot.revision, second);
    assert_eq!(
        entries.iter().map(|entry| (&*entry.key, entry.revision)).collect::<Vec<_>>(),
        [("/a", first), ("/b", second)]
    );
    let marker = fresh.message().await.unwrap().unwrap();
    assert_eq!((marker.revision, marker.snapshot, marker.changes), (second, None, vec![]));

    let mut resumed = cluster.client(0).watch(WatchRequest { after_revision: first }).await.unwrap().into_inner();
    assert_eq!(resumed.message().await.unwrap().unwrap().changes, entries[1..]);

    let mut from_the_future = cluster.client(0).watch(WatchRequest { after_revision: 99 }).await.unwrap().into_inner();
    assert!(from_the_future.message().await.unwrap().unwrap().snapshot.is_some());
}

#[tokio::test]
async fn a_batch_larger_than_any_buffer_reaches_every_member_and_survives_a_restart_on_new_ports() {
    let mut cluster = Cluster::of(3).await;
    let value = "x".repeat(2500);
    let batch = request((0..4000).map(|number| put(&format!("/pods/{number}"), &value)).collect());
    let results = cluster.commit(1, &batch).await;
    assert!(results.iter().map(|result| result.revision).eq(2..4002));

    cluster.stop_all().await;
    cluster.choose_ports();
    (0..3).for_each(|id| cluster.start(id));
    assert_eq!(cluster.commit(2, &batch).await, results, "a resend gets its first answer");
    for id in 0..3 {
        let contents = cluster.contents(id).await;
        assert!(contents.len() == 4000 && contents.values().all(|stored| *stored == value));
    }
}

#[tokio::test]
async fn commits_share_a_line_until_one_fails_or_goes_to_another_member() {
    let (cluster, lines, opened) = (Cluster::of(1).await, Lines::default(), Cell::new(0));
    let first = cluster.put(0, "/a", "0").await;
    let commit = async |server, request| {
        let open = async |requests| {
            opened.set(opened.get() + 1);
            cluster.client(0).commit_each(requests).await
        };
        let answer = lines.call(server, request, open).await;
        (answer.map(|answer| answer.results[0].revision - first).map_err(|status| status.code()), opened.get())
    };
    let good = || request(vec![put("/a", "1")]);
    assert_eq!([commit(0, good()).await, commit(0, good()).await], [(Ok(1), 1), (Ok(2), 1)]);
    let nameless = CommitRequest { request_id: "short".into(), ..good() };
    assert_eq!(commit(0, nameless).await, (Err(Code::InvalidArgument), 1));
    assert_eq!([commit(0, good()).await, commit(1, good()).await], [(Ok(3), 2), (Ok(4), 3)]);
}

#[tokio::test]
async fn followers_forward_beats_and_point_to_the_leader() {
    let cluster = Cluster::of(3).await;
    // A change of leader in between forgets the beat, so the whole exchange is repeated.
    let (response, changes) = eventually(async || {
        let leader = cluster.leader().await;
        let (one, other) = ((leader + 1) % 3, (leader + 2) % 3);
        let put = vec![SoftValue { key: "usage/a".into(), value: "1".into(), age_ms: 0 }];
        cluster
            .client(one)
            .beat(BeatRequest { refresh: vec!["node/a".into()], put, ..Default::default() })
            .await
            .ok()?;
        let request = WatchBeatsRequest { prefix: "node/".into(), grace_ms: 600_000 };
        let changes = cluster.client(other).watch_beats(request).await.ok()?.into_inner().message().await.ok()??;
        let read = BeatRequest { read_prefix: "usage/".into(), ..Default::default() };
        let response = cluster.client(other).beat(read).await.ok()?.into_inner();
        let pointed = response.leader.as_ref()?.address == cluster.address(leader);
        (pointed && !response.values.is_empty()).then_some((response, changes))
    })
    .await;
    assert_eq!(changes.alive, ["node/a"]);
    assert_eq!(response.values[0].value, "1");
}

#[tokio::test]
async fn without_a_quorum_calls_fail_and_watches_end() {
    let mut cluster = Cluster::of(3).await;
    let mut watch = eventually(async || cluster.client(0).watch(WatchRequest::default()).await.ok()).await.into_inner();
    cluster.stop(1).await;
    cluster.stop(2).await;

    let (mut reader, mut writer) = (cluster.client(0), cluster.client(0));
    let ended = async {
        loop {
            if let Err(status) = watch.message().await {
                return status;
            }
        }
    };
    let all = async {
        tokio::join!(ended, reader.revision(RevisionRequest {}), writer.commit(request(vec![put("/a", "1")])))
    };
    let (ended, read, written) = timeout(DEADLINE, all).await.unwrap();
    assert_eq!([ended.code(), read.unwrap_err().code(), written.unwrap_err().code()], [Code::Unavailable; 3]);
}

#[tokio::test]
async fn bad_callers_and_bad_requests_are_refused() {
    let cluster = Cluster::of(1).await;
    let admin = cluster.authority.issue(ADMIN_USER, Some(MASTERS_GROUP), &[]).unwrap();
    let mut outsider = StoreClient::new(kelpie_proto::channel(&cluster.address(0), STORE_HOST, &admin).unwrap());
    assert_eq!(outsider.revision(RevisionRequest {}).await.unwrap_err().code(), Code::PermissionDenied);

    let nameless = CommitRequest { request_id: "short".into(), ..request(vec![put("/a", "1")]) };
    assert_eq!(cluster.client(0).commit(nameless).await.unwrap_err().code(), Code::InvalidArgument);
    assert!(cluster.contents(0).await.is_empty());
}
