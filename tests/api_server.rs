//! The API server's own promises, through both fronts.

mod batches;
mod definitions;
mod limits;
mod semantics;
mod watches;

use http::Method;
use kelpie_api::Kind;
use kelpie_api::json::Json;
use kelpie_client::{Error, Kubeconfig};
use kelpie_proto::control::control_client::ControlClient;
use kelpie_proto::control::{self, WriteRequest, WriteResponse};
use serde_json::{Value, json};
use tonic::transport::Channel;

use crate::harness::{Api, Cluster};

/// A client of one API server alone, which never fails over.
fn server(cluster: &Cluster, index: u16) -> Api {
    let mut kubeconfig = Kubeconfig::load(&cluster.kubeconfig()).unwrap();
    let (host, first_port) = kubeconfig.addresses[0].rsplit_once(':').unwrap();
    kubeconfig.addresses = vec![format!("{host}:{}", first_port.parse::<u16>().unwrap() + index)];
    Api::new(&kubeconfig)
}

fn channel(api: &Api) -> Channel {
    api.client.endpoints().current().1
}

fn grpc(api: &Api) -> ControlClient<Channel> {
    ControlClient::new(channel(api)).max_decoding_message_size(kelpie_proto::MAX_MESSAGE_BYTES)
}

fn resource(kind: &Kind) -> Option<control::Resource> {
    Some(control::Resource {
        group: kind.group.to_string(),
        version: kind.version.to_string(),
        plural: kind.plural.to_string(),
    })
}

/// In the namespace `default`.
fn write(verb: control::write::Verb, kind: &Kind, name: &str, body: &Value) -> control::Write {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let (namespace, name) = ("default".to_owned(), name.to_owned());
    control::Write {
        verb: verb.into(),
        resource: resource(kind),
        namespace,
        name,
        body: body.into(),
        ..Default::default()
    }
}

fn send(api: &Api, writes: Vec<control::Write>, fence: Option<control::Fence>) -> WriteResponse {
    api.block_on(grpc(api).write(WriteRequest {
        writes,
        fence,
        field_manager: "test".to_owned(),
        ..WriteRequest::default()
    }))
    .unwrap()
    .into_inner()
}

fn codes(response: &WriteResponse) -> Vec<u32> {
    response.results.iter().map(|result| result.code).collect()
}

/// The HTTP status of a failure, or 200 for any success.
fn code(api: &Api, method: Method, path: &str, body: &Value) -> u16 {
    match api.request(method, path, body) {
        Ok(_) => 200,
        Err(Error::Refused(status)) => status.code,
        Err(other) => panic!("{path}: {other}"),
    }
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// No scheduler takes it.
fn pod(metadata: Value) -> Value {
    json!({"metadata": metadata, "spec": {"schedulerName": "none", "containers": [{"name": "main", "image": "app:1"}]}})
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap()
}
