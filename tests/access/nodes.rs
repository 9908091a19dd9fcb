//! What an agent's certificate is good for.

use kelpie_api::Key;
use kelpie_client::Verb;

use super::*;
use crate::harness::{named, pod};

/// Nodes `n1` and `n2`, each with a pod and a Secret of its own name; and the agent of `n1`.
fn two_nodes() -> (Cluster, Api) {
    // Neither node has an agent that beats, and their pods must not be evicted for that.
    let cluster = Cluster::start(&["--nodes=0", "--eviction-delay=1h"]);
    for node in ["n1", "n2"] {
        cluster.create(&kinds::NODE, &named(node));
        cluster.create(&kinds::SECRET, &named(node));
        cluster.create(&kinds::SERVICE_ACCOUNT, &named(node));
        let volumes = json!([{"name": "key", "secret": {"secretName": node}}]);
        cluster
            .create(&kinds::POD, &pod(node, json!({"nodeName": node, "serviceAccountName": node, "volumes": volumes})));
    }
    let agent = connect(&cluster, 0, &certificate(&cluster, "system:node:n1", Some("system:nodes")));
    (cluster, agent)
}

#[test]
fn an_agent_reads_only_what_its_pods_use() {
    let (cluster, agent) = two_nodes();
    for (plural, namespace, fields, want) in [
        ("secrets", "default", "metadata.name=n1", 200),
        ("secrets", "default", "metadata.name=n2", 403),
        ("secrets", "default", "", 403),
        ("configmaps", "default", "metadata.name=kube-root-ca.crt", 200),
        ("configmaps", "kube-system", "metadata.name=kube-root-ca.crt", 403),
        ("pods", "", "spec.nodeName=n1", 200),
        ("pods", "", "spec.nodeName=n2", 403),
        ("nodes", "", "", 200),
        ("services", "", "", 200),
        ("*", "", "", 403),
    ] {
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        let by_rest = agent.get_code(&format!("/api/v1/{scope}{plural}?fieldSelector={fields}"));
        assert_eq!(
            [by_rest, agent.watch_code(&[subscription(plural, namespace, fields)])],
            [want; 2],
            "{plural} {fields}"
        );
    }
    let watch = agent.open_watch(&[subscription("secrets", "default", "metadata.name=n1")], None).unwrap();
    let delete = Write::new(Verb::Delete, &kinds::POD, Key::new("default", "n1"), Value::Null).grace_seconds(0);
    assert_eq!(agent.write_code(delete), 200);
    assert_eq!([agent.get_code(&kinds::SECRET.path("default", "n1")), cluster.final_code(watch)], [403; 2]);
}

#[test]
fn an_agent_writes_only_its_own_node_and_pods() {
    let (cluster, agent) = two_nodes();
    let check = |verb, kind: &Kind, name: &str, subresource: &'static str, body: Value, want: u16| {
        let method = if verb == Verb::Create { Method::POST } else { Method::PATCH };
        let by_rest = code_of(agent.request(method, &format!("{}/{subresource}", kind.path("default", name)), &body));
        let key = Key::new(if kind.namespaced { "default" } else { "" }, name);
        let by_grpc = agent.write_code(Write::new(verb, kind, key, body.clone()).subresource(subresource));
        assert_eq!([by_rest, by_grpc], [want; 2], "{kind} {name} {subresource} {body}");
    };
    let label = |key: &str| json!({"metadata": {"labels": {key: "x"}}});
    let status = json!({"status": {"message": "hello"}});
    for (kind, name, subresource, patch, want) in [
        (kinds::NODE, "n1", "", label("disk"), 200),
        (kinds::NODE, "n1", "", label("topology.kubernetes.io/zone"), 200),
        (kinds::NODE, "n2", "", label("disk"), 403),
        (kinds::NODE, "n1", "", label("node-role.kubernetes.io/control-plane"), 403),
        (kinds::NODE, "n1", "status", label("node-restriction.kubernetes.io/trusted"), 403),
        (kinds::NODE, "n1", "", json!({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}), 403),
        (kinds::POD, "n1", "status", status.clone(), 200),
        (kinds::POD, "n2", "status", status.clone(), 403),
        (kinds::POD, "gone", "status", status, 404),
        (kinds::POD, "n1", "status", label("app"), 403),
        (kinds::POD, "n1", "", label("app"), 403),
        (kinds::SECRET, "n1", "", label("app"), 403),
    ] {
        check(Verb::MergePatch, &kind, name, subresource, patch, want);
    }
    check(Verb::Create, &kinds::NODE, "", "", named("n3"), 403);
    check(Verb::Create, &kinds::POD, "", "", pod("own", json!({"nodeName": "n1"})), 403);

    let for_pod = |name: &str, audiences: &[&str]| {
        let uid = &cluster.get(&kinds::POD, name).unwrap()["metadata"]["uid"];
        json!({"spec": {"audiences": audiences, "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}}})
    };
    for (account, request, want) in [
        ("n1", for_pod("n1", &[]), 200),
        ("n1", for_pod("n1", &["vault"]), 403),
        ("n1", for_pod("n2", &[]), 403),
        ("n1", json!({"spec": {}}), 403),
        ("n2", for_pod("n2", &[]), 403),
    ] {
        check(Verb::Create, &kinds::SERVICE_ACCOUNT, account, "token", request, want);
    }
}
