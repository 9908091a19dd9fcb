use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_fields::definition;
use kelpie_fields::openapi::{OpenApi, Resource};
use serde_json::{Value, json};

use crate::schema;

fn documents(widget_spec: &str) -> OpenApi {
    let verbs = || ["get", "list", "watch", "create", "update", "patch", "delete"].map(String::from).to_vec();
    let widget = definition::versions(&crate::definition::with_spec(widget_spec)).remove(0);
    let scale = vec![("scale".into(), schema("autoscaling/v1", "Scale"))];
    OpenApi::new(vec![
        Resource {
            kind: kinds::DEPLOYMENT,
            schema: schema("apps/v1", "Deployment"),
            verbs: verbs(),
            subresources: scale,
        },
        Resource { kind: widget.kind, schema: widget.schema, verbs: verbs(), subresources: Vec::new() },
    ])
}

fn read(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn count_resolved_references(document: &Value, part: &Value) -> usize {
    let reference =
        part["$ref"].as_str().inspect(|target| assert!(document.pointer(&target[1..]).is_some(), "{target}"));
    let inner = part.items().iter().chain(part.entries().map(|(_, member)| member));
    usize::from(reference.is_some()) + inner.map(|inner| count_resolved_references(document, inner)).sum::<usize>()
}

#[test]
fn a_group_document_has_what_kubectl_looks_for() {
    let document = read(documents("{}").group("apis/apps/v1").unwrap());
    assert!(count_resolved_references(&document, &document) > 100);
    let patch = &document["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"];
    assert_eq!(
        patch["x-kubernetes-group-version-kind"],
        json!({"group": "apps", "version": "v1", "kind": "Deployment"})
    );
    assert!(patch["parameters"].items().iter().any(|parameter| parameter["name"] == "fieldValidation"));
    assert!(patch["requestBody"]["content"].get(crate::STRATEGIC).is_some());

    let properties = |name: &str| &document["components"]["schemas"][format!("io.k8s.api.{name}")]["properties"];
    assert_eq!(properties("core.v1.Container")["env"]["x-kubernetes-patch-merge-key"], "name");
    assert!(properties("apps.v1.DeploymentStrategy")["canary"]["description"].text().contains("Canary"));
}

#[test]
fn only_the_address_of_a_changed_group_changes() {
    let [before, after] = ["{}", "description: new"].map(|spec| read(&documents(spec).index())["paths"].take());
    assert_eq!(before["apis/apps/v1"], after["apis/apps/v1"]);
    assert_ne!(before["apis/example.com/v1"], after["apis/example.com/v1"]);
}

#[test]
fn version_two_drops_what_it_cannot_say() {
    let documents = documents(
        "{required: [a], properties: {a: {type: string, nullable: true}, b: {type: integer, anyOf: [{minimum: 1}]}}}",
    );
    let document = read(documents.v2_json());
    assert!(count_resolved_references(&document, &document) > 100);
    let spec = &document["definitions"]["com.example.v1.Widget"]["properties"]["spec"];
    assert_eq!(*spec, json!({"type": "object", "properties": {"a": {}, "b": {"type": "integer"}}}));
    assert!(documents.v2_protobuf().starts_with(b"\x0a\x032.0"));
}
