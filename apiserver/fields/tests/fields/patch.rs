use serde_json::{Value, json};

use crate::{JSON_PATCH, MERGE, STRATEGIC, conformed, parse, patched, schema, yaml};

fn pod() -> Value {
    let pod = yaml(
        "metadata: {name: p, labels: {a: '1', b: '2'}, finalizers: [x/a, x/b]}
spec:
  volumes: [{name: v, emptyDir: {}}]
  tolerations: [{key: a}]
  imagePullSecrets: [{name: a}, {name: b}, {name: c}]",
    );
    conformed(&schema("v1", "Pod"), pod)
}

#[test]
fn strategic_directives_do_what_they_say() {
    const SECRETS: &str = "/spec/imagePullSecrets";
    for (case, patch, pointer, want) in [
        ("null removes", "metadata: {labels: {a: null, c: '3'}}", "/metadata/labels", "{b: '2', c: '3'}"),
        ("replace a map", "metadata: {labels: {$patch: replace, c: '3'}}", "/metadata/labels", "{c: '3'}"),
        ("delete a map", "metadata: {labels: {$patch: delete}, finalizers: null}", "/metadata", "{name: p}"),
        ("a list without a key is replaced", "spec: {tolerations: [{key: b}]}", "/spec/tolerations", "[{key: b}]"),
        (
            "a new item comes first",
            "spec: {imagePullSecrets: [{name: d}]}",
            SECRETS,
            "[{name: d}, {name: a}, {name: b}, {name: c}]",
        ),
        (
            "an old item keeps its place",
            "spec: {imagePullSecrets: [{name: b}]}",
            SECRETS,
            "[{name: a}, {name: b}, {name: c}]",
        ),
        ("delete an item", "spec: {imagePullSecrets: [{name: b, $patch: delete}]}", SECRETS, "[{name: a}, {name: c}]"),
        ("replace a list", "spec: {imagePullSecrets: [{name: d}, {$patch: replace}]}", SECRETS, "[{name: d}]"),
        (
            "only an order",
            "spec: {$setElementOrder/imagePullSecrets: [{name: c}, {name: a}]}",
            SECRETS,
            "[{name: b}, {name: c}, {name: a}]",
        ),
        ("scalars merge", "metadata: {finalizers: [x/b, x/c]}", "/metadata/finalizers", "[x/a, x/b, x/c]"),
        ("delete a scalar", "metadata: {$deleteFromPrimitiveList/finalizers: [x/a]}", "/metadata/finalizers", "[x/b]"),
        (
            "retain keys",
            "spec: {volumes: [{name: v, $retainKeys: [name, secret], secret: {}}]}",
            "/spec/volumes",
            "[{name: v, secret: {}}]",
        ),
        (
            "no directive lands",
            "spec: {hostAliases: [{ip: a, $patch: delete}, {ip: b, hostnames: null}]}",
            "/spec/hostAliases",
            "[{ip: b}]",
        ),
    ] {
        let result = patched(&schema("v1", "Pod"), STRATEGIC, &pod(), &yaml(patch)).unwrap();
        assert_eq!(result.pointer(pointer), Some(&yaml(want)), "{case}");
    }
}

#[test]
fn a_json_patch_may_test_for_absence_and_replace_what_is_absent() {
    let patch =
        yaml("[{op: test, path: /metadata/uid, value: null}, {op: replace, path: /metadata/labels/c~1d, value: '3'}]");
    assert_eq!(patched(&schema("v1", "Pod"), JSON_PATCH, &pod(), &patch).unwrap()["metadata"]["labels"]["c/d"], "3");
}

#[test]
fn bad_patches_are_refused_with_their_cause() {
    let copy_spec = |path: String| json!({"op": "copy", "from": "/spec", "path": path});
    let doubling = (0..40).map(|n| copy_spec(format!("/spec/{n}"))).collect();
    let deepening = (0..8).map(|n| copy_spec(format!("/spec{}", "/a".repeat(1 << n)))).collect();
    for (content_type, patch, code, problem) in [
        ("application/json", json!({}), 415, "merge-patch+json"),
        (MERGE, json!([]), 400, "must be an object"),
        (MERGE, yaml("spec: {replicaz: 1}"), 422, r#"unknown field "spec.replicaz""#),
        (MERGE, yaml("spec: {priority: high}"), 422, "spec.priority"),
        (
            STRATEGIC,
            yaml("spec: {volumes: [{emptyDir: {}}]}"),
            400,
            "spec.volumes[0] does not contain declared merge key: name",
        ),
        (STRATEGIC, yaml("spec: {$patch: burn}"), 400, "unknown patch type in spec.$patch"),
        (STRATEGIC, yaml("spec: {$retainKeys: [], priority: 1}"), 400, "spec.priority"),
        (JSON_PATCH, yaml("[{op: burn, path: /a}]"), 400, "operation 0"),
        (JSON_PATCH, yaml("[{op: test, path: /metadata/name, value: q}]"), 422, "/metadata/name: value did not match"),
        (JSON_PATCH, yaml("[{op: remove, path: /spec/volumes/1}]"), 422, "path is invalid"),
        (JSON_PATCH, yaml("[{op: replace, path: '', value: 1}]"), 422, "must be an object"),
        (JSON_PATCH, doubling, 422, "copies or moves too much"),
        (JSON_PATCH, deepening, 422, "levels deep"),
        (JSON_PATCH, vec![Value::Null; 10_001].into(), 413, "10000 operations"),
    ] {
        let status = patched(&schema("v1", "Pod"), content_type, &pod(), &patch).unwrap_err();
        assert!(status.code == code && status.message.contains(problem), "{problem}: {} {status}", status.code);
    }
}

#[test]
fn a_custom_kind_takes_no_strategic_patch() {
    assert_eq!(parse(&crate::custom::widget("{}"), STRATEGIC, &json!({})).err().unwrap().code, 415);
}
