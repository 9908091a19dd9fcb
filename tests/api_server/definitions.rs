//! Serving the kinds that CustomResourceDefinitions add.

use http::{Method, Request};
use http_body_util::BodyExt;
use kelpie_api::Kind;
use kelpie_api::json::Json;
use kelpie_api::kinds::{CONFIG_MAP, CUSTOM_RESOURCE_DEFINITION as DEFINITION};
use kelpie_proto::control::{self, Subscription, WatchRequest};
use serde_json::{Value, json};
use tonic::body::Body;
use tower::ServiceExt;

use super::{channel, code, grpc, named, server};
use crate::harness::{Cluster, assert_contains, until};
use crate::webhooks::server::Server;

const ORANGE: Kind = Kind::namespaced("example.com", "v1", "Orange", "oranges");
const OLD_ORANGE: Kind = Kind::namespaced("example.com", "v1alpha1", "Orange", "oranges");

fn definition(plural: &str, kind: &str, spec_fields: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": spec_fields}}}});
    let version = |name: &str| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
    json!({"metadata": {"name": format!("{plural}.example.com")}, "spec": {"group": "example.com", "scope": "Namespaced",
        "names": {"plural": plural, "kind": kind}, "versions": [version("v1alpha1"), version("v1")]}})
}

fn orange(kind: &Kind, name: &str) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}, "spec": {}})
}

#[test]
fn a_kind_is_served_everywhere_at_once_and_until_its_definition_goes() {
    let cluster = Cluster::start(&["--nodes=0", "--members=3"]);
    let [first, second, third] = [0, 1, 2].map(|index| server(&cluster, index));
    for api in [&first, &second, &third] {
        api.read("/api").unwrap();
    }
    let everything = Some(control::Resource { plural: "*".into(), ..Default::default() });
    let subscriptions = vec![Subscription { resource: everything, metadata_only: true, ..Default::default() }];
    let mut stream =
        third.block_on(grpc(&third).watch(WatchRequest { subscriptions, after_revision: 0 })).unwrap().into_inner();

    first.create(&DEFINITION, &definition("oranges", "Orange", &json!({})));
    second.create(&OLD_ORANGE, &orange(&OLD_ORANGE, "a"));
    assert_eq!(third.read("/apis/example.com").unwrap()["preferredVersion"]["version"], "v1");
    assert_eq!(third.get(&ORANGE, "a").unwrap()["apiVersion"], "example.com/v1");
    assert_eq!(code(&second, Method::POST, &DEFINITION.path("", ""), &definition("twins", "Orange", &json!({}))), 422);

    let coloured = definition("oranges", "Orange", &json!({"colour": {"type": "string", "default": "red"}}));
    first.patch(&DEFINITION, "oranges.example.com", &coloured);
    assert_eq!(second.list(&OLD_ORANGE)[0]["spec"], json!({"colour": "red"}), "a new default shows on old objects");

    first.delete(&DEFINITION, "oranges.example.com");
    assert_ne!(code(&second, Method::POST, &ORANGE.path("default", ""), &orange(&ORANGE, "late")), 200);
    until("the kind gone", || third.read(&ORANGE.path("default", "")).is_none());
    let (mut id, mut story) = (None, Vec::new());
    while story.last() != Some(&"retired") {
        let message = third.block_on(stream.message()).unwrap().unwrap();
        id = id.or(message.kinds.iter().find(|kind| kind.kind == "Orange").map(|kind| kind.id));
        let events = message.events.iter().filter(|event| Some(event.kind) == id);
        story.extend(events.map(|event| if event.removed { "removed" } else { "written" }));
        story.extend(message.retired_kinds.iter().filter(|&&retired| Some(retired) == id).map(|_| "retired"));
    }
    assert_eq!(story, ["written", "removed", "retired"]);
}

#[test]
fn a_long_list_states_its_length_unless_its_items_are_converted() {
    let cluster = Cluster::start(&["--nodes=0"]);
    cluster.create(&DEFINITION, &definition("oranges", "Orange", &json!({})));
    for (kind, name) in [&ORANGE, &CONFIG_MAP].into_iter().flat_map(|kind| ["a", "b", "c"].map(|name| (kind, name))) {
        let metadata = json!({"name": name, "annotations": {"filling": "é".repeat(50_000)}});
        cluster.create(kind, &json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": metadata}));
    }
    for (kind, is_stated) in [(&CONFIG_MAP, true), (&ORANGE, true), (&OLD_ORANGE, false)] {
        let request = Request::get(kind.path("default", "") + "?limit=2").body(Body::empty()).unwrap();
        let (head, body) = cluster.block_on(channel(&cluster).oneshot(request)).unwrap().into_parts();
        let body = cluster.block_on(body.collect()).unwrap().to_bytes();
        assert_eq!(head.headers.get("content-length"), is_stated.then_some(&body.len().into()), "{kind:?}");
        assert_eq!(serde_json::from_slice::<Value>(&body).unwrap()["items"].items().len(), 2);
    }
}

#[test]
fn the_legacy_form_of_a_definition_is_converted_with_a_warning() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let legacy = Kind { version: "v1beta1".into(), ..DEFINITION };
    let mut written = named("oranges.example.com");
    written["spec"] = json!({"group": "example.com", "version": "v1", "scope": "Namespaced",
        "names": {"plural": "oranges", "kind": "Orange"}, "subresources": {"status": {}}});
    let reply = cluster.request(Method::POST, &legacy.path("", ""), &written).unwrap();
    assert_contains(&reply.warnings.concat(), &["v1beta1", "deprecated"]);
    assert_eq!(reply.body["spec"]["version"], "v1");

    cluster.patch(&legacy, "oranges.example.com", &json!({"spec": {"names": {"shortNames": ["or"]}}}));
    let stored = cluster.get(&DEFINITION, "oranges.example.com").unwrap();
    assert_eq!(
        (stored["apiVersion"].text(), &stored["status"]["acceptedNames"]["shortNames"]),
        ("apiextensions.k8s.io/v1", &json!(["or"]))
    );
    let mut free_form = orange(&ORANGE, "a");
    (free_form["spec"], free_form["status"]) = (json!({"any": "thing"}), json!({"dropped": true}));
    let created = cluster.create(&ORANGE, &free_form);
    assert_eq!((&created["spec"], &created["status"]), (&free_form["spec"], &Value::Null));
}

#[test]
fn a_webhook_converts_between_versions_and_its_failure_stops_no_delete() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let hook = Server::start(&cluster);
    let conversion = |path: &str| {
        let client = json!({"url": format!("https://127.0.0.1:{}/{path}", hook.port), "caBundle": hook.ca_bundle});
        json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}})
    };
    let mut written =
        definition("oranges", "Orange", &json!({"colour": {"type": "string"}, "hue": {"type": "string"}}));
    written["spec"]["conversion"] = conversion("convert");
    cluster.create(&DEFINITION, &written);
    let watch = cluster.watch(&OLD_ORANGE, "");

    let (mut old, red, green) = (orange(&OLD_ORANGE, "a"), json!({"hue": "red"}), json!({"hue": "green"}));
    old["spec"] = red.clone();
    assert_eq!(cluster.create(&OLD_ORANGE, &old)["spec"], red);
    assert_eq!(cluster.get(&ORANGE, "a").unwrap()["spec"], json!({"colour": "red"}));
    let patched = cluster.patch(&OLD_ORANGE, "a", &json!({"spec": green}));
    assert_eq!((&patched["spec"], &cluster.list(&OLD_ORANGE)[0]), (&green, &patched));
    assert_eq!(cluster.patch(&OLD_ORANGE, "a", &json!({"spec": green})), patched, "nothing changed");
    until("both events", || watch.events().len() == 2);
    assert_eq!(watch.events().iter().map(|event| &event["object"]["spec"]).collect::<Vec<_>>(), [&red, &green]);

    cluster.patch(&DEFINITION, "oranges.example.com", &json!({"spec": {"conversion": conversion("crash")}}));
    assert_eq!(code(&cluster, Method::GET, &OLD_ORANGE.path("default", "a"), &Value::Null), 500);
    assert_eq!(cluster.get(&ORANGE, "a").unwrap()["spec"], json!({"colour": "green"}));
    cluster.delete(&OLD_ORANGE, "a");
}

#[test]
fn a_definition_that_serves_no_version_still_takes_its_objects_with_it() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let served = definition("oranges", "Orange", &json!({}));
    cluster.create(&DEFINITION, &served);
    cluster.create(&ORANGE, &orange(&ORANGE, "a"));
    let mut withdrawn = served.clone();
    (0..2).for_each(|index| withdrawn["spec"]["versions"][index]["served"] = json!(false));
    cluster.patch(&DEFINITION, "oranges.example.com", &withdrawn);
    assert_eq!(cluster.read(&ORANGE.path("default", "")), None);

    cluster.delete(&DEFINITION, "oranges.example.com");
    until("the definition to go", || cluster.get(&DEFINITION, "oranges.example.com").is_none());
    cluster.create(&DEFINITION, &served);
    assert_eq!(cluster.list(&ORANGE), Vec::<Value>::new());
}
