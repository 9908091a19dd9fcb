use std::path::PathBuf;

use kelpie_api::{Status, manifest};
use kelpie_fields::FieldValidation;
use serde_json::{Value, json};

use crate::{conformed, schema, yaml};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn decode(kind: &str, content_type: &str, body: impl AsRef<[u8]>) -> Result<Value, Status> {
    schema("v1", kind).decode(content_type, body.as_ref(), FieldValidation::Strict, &mut Vec::new())
}

#[test]
#[ignore = "needs KELPIE_SHARED, the folder that holds upstream's fixtures"]
fn every_upstream_fixture_decodes_to_its_json_twin() {
    let shared = PathBuf::from(std::env::var_os("KELPIE_SHARED").expect("KELPIE_SHARED names the shared folder"));
    let files = std::fs::read_dir(shared.join("fixtures/protobuf")).unwrap().map(|entry| entry.unwrap().path());
    let mut checked = 0;
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "pb")) {
        let json = std::fs::read(path.with_extension("json")).unwrap();
        let twin = manifest::json_body(&json).unwrap().value;
        // A watch event is the one fixture that does not say what it is.
        let schema = schema(twin["apiVersion"].as_str().unwrap_or("v1"), twin["kind"].as_str().unwrap_or("WatchEvent"));
        for (content_type, body) in [(PROTOBUF, std::fs::read(&path).unwrap()), ("application/json", json)] {
            let decoded = schema.decode(content_type, &body, FieldValidation::Ignore, &mut Vec::new());
            let decoded = decoded.unwrap_or_else(|status| panic!("{}: {status}", path.display()));
            assert!(decoded == twin, "{} as {content_type}: {}", path.display(), json_patch::diff(&twin, &decoded));
        }
        checked += 1;
    }
    assert!(checked >= 80, "only {checked} fixtures were found");
}

#[test]
fn zeros_stay_or_go_as_they_do_in_go() {
    let deployment = yaml(
        "metadata: {name: '', labels: {a: null}, annotations: {}, creationTimestamp: null}
spec:
  replicas: 0
  paused: false
  minReadySeconds: 0
  template: {spec: {automountServiceAccountToken: false, securityContext: {}, volumes: [], affinity: null,
    containers: [{image: '', args: [''], ports: [{hostPort: 0}]}]}}",
    );
    let want = yaml(
        "apiVersion: apps/v1
kind: Deployment
metadata: {labels: {a: ''}}
spec:
  replicas: 0
  selector: null
  strategy: {}
  template: {metadata: {}, spec: {automountServiceAccountToken: false, securityContext: {},
    containers: [{name: '', args: [''], ports: [{containerPort: 0}], resources: {}}]}}
status: {}",
    );
    assert_eq!(conformed(&schema("apps/v1", "Deployment"), deployment), want);
}

#[test]
fn protobuf_tells_a_pointer_to_zero_from_a_plain_zero() {
    let envelope = |raw: &[u8]| [b"k8s\0\x12", &[raw.len() as u8][..], raw].concat();
    // spec (2) holds terminationGracePeriodSeconds (4, a pointer), nodeName (10) and hostNetwork (11), all zero.
    let pod = decode("Pod", PROTOBUF, envelope(b"\x12\x06\x20\x00\x52\x00\x58\x00")).unwrap();
    assert_eq!(pod["spec"], json!({"containers": null, "terminationGracePeriodSeconds": 0}));
    // gracePeriodSeconds (1) is zero, and field 99 is from a newer client.
    let options = decode("DeleteOptions", PROTOBUF, envelope(b"\x08\x00\x98\x06\x01")).unwrap();
    assert_eq!(options, json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0}));
    for (body, problem) in [
        (envelope(b"\x12\x09"), "cut short"),
        (envelope(b"\x0a\x02\x08\x01"), "in metadata.name"),
        (b"{}".to_vec(), "k8s"),
    ] {
        assert!(decode("Pod", PROTOBUF, body).unwrap_err().message.contains(problem), "{problem}");
    }
}

#[test]
fn scalars_take_their_canonical_form() {
    let pod = decode(
        "Pod",
        "application/yaml; charset=utf-8",
        "spec: {overhead: {cpu: 0.1, memory: 1024Mi, pods: 3}}
status: {startTime: '2025-01-31T21:00:00.5+09:00', conditions: [{}]}",
    );
    let pod = pod.unwrap();
    assert_eq!(pod["spec"]["overhead"], json!({"cpu": "100m", "memory": "1Gi", "pods": "3"}));
    assert_eq!(pod["status"]["startTime"], "2025-01-31T12:00:00Z");
    assert_eq!(
        pod["status"]["conditions"],
        json!([{"type": "", "status": "", "lastProbeTime": null, "lastTransitionTime": null}])
    );
    assert_eq!(decode("Secret", "", r#"{"data": {"a": "aGVs\nbG8=\n"}}"#).unwrap()["data"]["a"], "aGVsbG8=");
    let metrics = conformed(&schema("metrics.k8s.io/v1beta1", "NodeMetrics"), json!({"window": "3630.5s"}));
    assert_eq!(metrics["window"], "1h0m30.5s");
}

#[test]
fn bad_values_are_refused_by_field_and_never_quoted() {
    for (kind, body, problem) in [
        (
            "Secret",
            "stringData: {pin: 31337}",
            "number into field stringData.pin of type string; put the value in quotes",
        ),
        ("Secret", "data: {pin: '31337'}", "data.pin: illegal base64"),
        (
            "Pod",
            "spec: {containers: [{ports: [{containerPort: 3133700000000}]}]}",
            "spec.containers[0].ports[0].containerPort",
        ),
        ("Pod", "spec: {containers: {name: '31337'}}", "object into field spec.containers of type array"),
        ("Pod", "spec: {overhead: {cpu: 31337 cores}}", "spec.overhead.cpu: quantities must"),
        ("Pod", "status: {startTime: '2025-01-31 12:00:00Z'}", "status.startTime: times must"),
        ("Pod", "status: {startTime: '0000-01-01T00:00:00+01:00'}", "status.startTime: times must"),
        ("Pod", "kind: Node", "does not match the expected kind"),
        ("Pod", "apiVersion: v2", "does not match the expected API version"),
        ("Pod", "- 31337", "must be an object"),
    ] {
        let status = decode(kind, "application/yaml", body).unwrap_err();
        assert!(
            status.code == 400 && status.message.contains(problem) && !status.message.contains("31337"),
            "{body}: {status}"
        );
    }
    assert_eq!(decode("Pod", "text/plain", "{}").unwrap_err().code, 415);
}

#[test]
fn unknown_and_repeated_fields_follow_the_level_of_validation() {
    let body = br#"{"dta": 1, "data": {"a": "1", "a": "2"}}"#;
    let faults = [r#"unknown field "dta""#, r#"duplicate field "data.a""#];
    for (level, want) in [("Ignore", &[][..]), ("", &faults)] {
        let mut warnings = Vec::new();
        let object =
            schema("v1", "ConfigMap").decode("", body, FieldValidation::parse(level).unwrap(), &mut warnings).unwrap();
        assert_eq!((object.get("dta"), &object["data"]["a"]), (None, &json!("2")));
        assert_eq!(warnings, want);
    }
    assert!(
        decode("ConfigMap", "", body)
            .unwrap_err()
            .message
            .ends_with(&format!("strict decoding error: {}", faults.join(", ")))
    );
    assert_eq!(FieldValidation::parse("strict").unwrap_err().code, 422);
}

#[test]
fn a_small_body_cannot_stand_for_a_huge_object() {
    let body = format!(r#"{{"spec": {{"containers": [{}null]}}}}"#, "null,".repeat(60_000));
    assert!(decode("Pod", "", body).unwrap_err().message.contains("nested objects"));
}
