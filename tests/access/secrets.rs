//! However a write of a Secret goes wrong, its contents are in no error, warning or log.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;

use super::*;
use crate::harness::MERGE;

/// Digits, so that it can also be sent as a number. Its length lets its base64 form be found within a longer one.
const SECRET: &str = "731904628557";
const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const OPERATIONS: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

/// `PLAIN` and `CODED` stand for the secret. Each is wrong in another step of the request's path.
const CREATES: [(&str, &str); 16] = [
    (JSON, r#"{"metadata":{"name":"a"},"data":{"k":"PLAIN!"}}"#),
    (JSON, r#"{"metadata":{"name":"a"},"data":{"k":PLAIN}}"#),
    (JSON, r#"{"metadata":{"name":"a"},"data":"CODED"}"#),
    (JSON, r#"{"metadata":{"name":"a"},"data":{"k":["CODED"]}}"#),
    (JSON, r#"{"metadata":{"name":"a"},"stringData":{"k":PLAIN}}"#),
    (JSON, r#"{"metadata":{"name":"a"},"stringData":{"k":"PLAIN"#),
    (JSON, r#"{"metadata":{"name":"a"},"stringData":{"k":"PLAIN","k":"PLAIN"},"dta":"PLAIN"}"#),
    (JSON, r#"{"metadata":{"name":"a"},"stringData":{"bad key":"PLAIN"}}"#),
    (
        JSON,
        r#"{"metadata":{"name":"a"},"type":"kubernetes.io/dockerconfigjson","stringData":{".dockerconfigjson":"\"PLAIN\""}}"#,
    ),
    (JSON, r#"{"kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"CODED"}}"#),
    (JSON, r#""PLAIN""#),
    (YAML, "metadata: {name: a}\nstringData:\n  k: PLAIN\n"),
    (YAML, "metadata: {name: a}\nstringData:\n  k: \"PLAIN\n"),
    (YAML, "metadata: {name: a}\nstringData:\n  k: *PLAIN\n"),
    (YAML, "metadata: {name: a}\nstringData:\n  k: !PLAIN x: y: z\n"),
    ("application/vnd.kubernetes.protobuf", "k8s\0PLAIN"),
];

/// Of an immutable Secret that holds the secret.
const PATCHES: [(&str, &str); 9] = [
    (MERGE, r#"{"stringData":{"k":"PLAIN2"}}"#),
    (MERGE, r#"{"immutable":"yes"}"#),
    (OPERATIONS, r#"[{"op":"test","path":"/data/k","value":"other"}]"#),
    (OPERATIONS, r#"[{"op":"copy","from":"/data/k","path":"/immutable"}]"#),
    (OPERATIONS, r#"[{"op":"PLAIN","path":"/data/k","value":"CODED"}]"#),
    (STRATEGIC, r#"{"data":{"$patch":"odd","k":"CODED"}}"#),
    (STRATEGIC, r#"{"data":{"$retainKeys":"x","k":"CODED"}}"#),
    (APPLY, "{apiVersion: v1, kind: Secret, metadata: {name: kept}, data: {k: CODEDAAAA}}"),
    (APPLY, "{apiVersion: v1, kind: Secret, metadata: {name: kept}, stringData: {k: PLAIN}}"),
];

#[test]
fn a_secret_is_in_no_error_and_no_log() {
    let mut cluster = Cluster::start(&["--nodes=0"]);
    let coded = BASE64_STANDARD.encode(SECRET);
    let leaks = |text: &str| text.contains(SECRET) || text.contains(&coded);
    cluster.create(&kinds::SECRET, &json!({"metadata": {"name": "kept"}, "immutable": true, "data": {"k": coded}}));
    let creates = CREATES.map(|case| (Method::POST, "", case));
    for (method, name, (content_type, body)) in
        creates.into_iter().chain(PATCHES.map(|case| (Method::PATCH, "kept", case)))
    {
        let path = kinds::SECRET.path("default", name) + "?fieldValidation=Strict&fieldManager=other";
        let request = Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(Bytes::from(body.replace("PLAIN", SECRET).replace("CODED", &coded))).unwrap();
        let (head, reply) = cluster.block_on(cluster.client.http(request)).unwrap().into_parts();
        let reply = format!("{head:?} {:?}", cluster.block_on(reply.collect()).unwrap().to_bytes());
        assert!(head.status.is_client_error() && !leaks(&reply), "{body}: {reply}");
    }
    assert!(!leaks(&bearer(&cluster, SECRET).refusal(Method::GET, "/api", &Value::Null).message));
    cluster.stop();
    for log in fs::read_dir(cluster.data_dir().join("logs")).unwrap() {
        assert!(!leaks(&fs::read_to_string(log.unwrap().path()).unwrap()));
    }
}
