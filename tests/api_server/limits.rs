//! Bad bodies, overload and the loss of the store.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use kelpie_api::json::Json;
use kelpie_api::kinds::{CONFIG_MAP, LEASE, SECRET};
use kelpie_proto::control::write::Verb;
use kelpie_proto::node::Beat;
use kelpie_proto::node::node_link_client::NodeLinkClient;
use rustix::process::Signal;
use serde_json::Value;
use tonic::body::Body;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::{channel, codes, named, send, write};
use crate::harness::{Cluster, assert_contains, until};

async fn call(channel: Channel, method: Method, path: String, content_type: &str, body: Body) -> Response<Value> {
    let request = Request::builder().method(method).uri(path).header("content-type", content_type).body(body).unwrap();
    let (head, body) = channel.oneshot(request).await.unwrap().into_parts();
    Response::from_parts(head, serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default())
}

fn whole(body: impl Into<Bytes>) -> Body {
    Body::new(Full::new(body.into()))
}

/// A space at every pause, for ever.
fn dripping(pause: Duration) -> Body {
    Body::new(StreamBody::new(stream::repeat(()).then(move |()| async move {
        tokio::time::sleep(pause).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from_static(b" ")))
    })))
}

#[test]
fn a_bad_body_gets_a_status_that_names_the_cause() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let laughs: String =
        (1..30).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1)).collect();
    let (json, yaml) = ("application/json", "application/yaml");
    for (content_type, body, code, cause) in [
        (json, whole(r#"{"metadata": "#), 400, "JSON"),
        (json, whole("[]"), 400, "object"),
        (json, whole(&b"{\"metadata\": {\"name\": \"\xff\"}}"[..]), 400, "JSON"),
        (json, whole(vec![b' '; (3 << 20) + 1]), 413, "limit is 3145728"),
        (json, whole(format!("{{\"data\": {}", "[".repeat(100_000))), 400, "JSON"),
        (json, dripping(Duration::from_secs(3600)), 408, "too slowly"),
        (yaml, whole(format!("l0: &l0 [x]\n{laughs}")), 400, "YAML"),
        ("application/vnd.kubernetes.protobuf", whole(&b"k8s\0\x12\xff\xff\xff\xff\x0f"[..]), 400, "protobuf"),
        ("text/csv", whole("a,b"), 415, "media types"),
    ] {
        let reply =
            cluster.block_on(call(channel(&cluster), Method::POST, CONFIG_MAP.path("default", ""), content_type, body));
        assert_eq!((reply.status().as_u16(), reply.body()["kind"].text()), (code, "Status"), "{}", reply.body());
        assert_contains(reply.body()["message"].text(), &[cause]);
    }
    cluster.create(&CONFIG_MAP, &named("still-serving"));
}

#[test]
fn under_overload_writers_get_429_and_heartbeats_and_controllers_go_on() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let post = |body| call(channel(&cluster), Method::POST, SECRET.path("default", ""), "application/json", body);
    let hog = |_| cluster.spawn(post(dripping(Duration::from_secs(1))));
    let mut hogs: FuturesUnordered<_> = (0..1100).map(hog).collect();
    let refusal = cluster.block_on(hogs.next()).unwrap().unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.body()["reason"].text()), (429, "TooManyRequests"));
    assert_eq!(refusal.headers()["retry-after"], "1");

    cluster.create(&LEASE, &named("elected"));
    assert_eq!(codes(&send(&cluster, vec![write(Verb::Create, &SECRET, "", &named("by-grpc"))], None)), [201]);
    let acknowledged = cluster.block_on(async {
        let beats = stream::iter([Beat { nodes: vec!["n1".into()], sequence: 7 }]);
        NodeLinkClient::new(channel(&cluster)).heartbeat(beats).await.unwrap().into_inner().message().await.unwrap()
    });
    assert_eq!(acknowledged.map(|ack| ack.sequence), Some(7));

    drop(hogs);
    until("room again", || cluster.block_on(post(whole(named("by-rest").to_string()))).status() == 201);
}

#[test]
fn without_the_store_requests_get_503_and_then_recover() {
    let cluster = Cluster::start(&["--nodes=0"]);
    cluster.create(&SECRET, &named("kept"));
    let get = |path: String| call(channel(&cluster), Method::GET, path, "", Body::empty());
    cluster.signal("store-0", Signal::STOP);
    let replies = cluster.block_on(async {
        let create =
            call(channel(&cluster), Method::POST, SECRET.path("default", ""), "", whole(named("new").to_string()));
        let (kept, absent) = (SECRET.path("default", "kept"), SECRET.path("default", "absent"));
        let cached = get(format!("{kept}?resourceVersion=0"));
        <[_; 6]>::from(tokio::join!(
            create,
            get(kept),
            get(absent),
            get("/readyz".into()),
            get("/livez".into()),
            cached
        ))
    });
    cluster.signal("store-0", Signal::CONT);
    assert_eq!(replies.map(|reply| reply.status().as_u16()), [503, 503, 503, 500, 200, 200]);
    assert!(cluster.get(&SECRET, "kept").is_some());
}
