//! The controllers that are not workloads, against a real API server.

use std::collections::BTreeSet;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::{Kind, Status, kinds};
use kelpie_client::Error;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, assert_contains, config_map, deployment, is_ready, name, named, overlaid, until, wait_for,
};

fn create(cluster: &Cluster, kind: &Kind, name: &str, fields: Value) -> Value {
    cluster.create(kind, &overlaid(named(name), &fields))
}

fn owned_by(owner: &Value) -> Value {
    let uid = &owner["metadata"]["uid"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": uid, "blockOwnerDeletion": true}])
}

/// Null if there is no such object or field.
fn field(cluster: &Cluster, kind: &Kind, name: &str, pointer: &str) -> Value {
    cluster.get(kind, name).and_then(|object| object.pointer(pointer).cloned()).unwrap_or_default()
}

/// The nodes of the ready endpoints of the Service `web`.
fn serving(cluster: &Cluster) -> BTreeSet<String> {
    let slices = cluster.list(&kinds::ENDPOINT_SLICE);
    let slices = slices.iter().filter(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == "web");
    let ready = slices.flat_map(|slice| slice["endpoints"].items()).filter(|one| one["conditions"]["ready"] == true);
    ready.map(|endpoint| endpoint["nodeName"].text().to_owned()).collect()
}

#[test]
fn a_service_keeps_its_pods_while_all_nodes_are_silent_and_drops_those_of_one_that_stays_so() {
    let cluster = Cluster::start(&["--nodes=2", "--node-grace=4s", "--eviction-delay=1h", "--pod-range=10.20.0.0/23"]);
    let nodes = wait_for("untainted nodes with pod ranges", || {
        let usable = |node: &Value| node["spec"]["taints"].is_null() && node["spec"]["podCIDR"].is_string();
        Some(cluster.list(&kinds::NODE)).filter(|nodes| nodes.len() == 2 && nodes.iter().all(usable))
    });
    let ranges: BTreeSet<_> = nodes.iter().map(|node| node["spec"]["podCIDR"].text()).collect();
    assert_eq!(ranges, BTreeSet::from(["10.20.0.0/24", "10.20.1.0/24"]));
    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 2, "app:1"));
    create(&cluster, &kinds::SERVICE, "web", json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}));
    until("an endpoint on each node", || serving(&cluster).len() == 2);

    ["agent-0", "agent-1"].into_iter().for_each(|agent| _ = cluster.signal(agent, Signal::STOP));
    until("no pod to be ready", || !cluster.list(&kinds::POD).iter().any(is_ready));
    until("both endpoints, and no eviction", || {
        serving(&cluster).len() == 2 && !json!(cluster.list(&kinds::NODE)).to_string().contains("NoExecute")
    });
    cluster.signal("agent-0", Signal::CONT);
    until("only the live node's endpoint", || serving(&cluster) == BTreeSet::from(["node-0".to_owned()]));
    until("the other to be tainted", || {
        field(&cluster, &kinds::NODE, "node-1", "/spec/taints/1/effect") == "NoExecute"
    });
    cluster.signal("agent-1", Signal::CONT);
    until("both again", || serving(&cluster).len() == 2);
}

#[test]
fn a_claim_gets_a_volume_on_its_pods_node_and_is_kept_while_in_use() {
    let (claims, volumes) = (&kinds::PERSISTENT_VOLUME_CLAIM, &kinds::PERSISTENT_VOLUME);
    let cluster = Cluster::start(&[]);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    create(&cluster, claims, "data", json!({"spec": spec}));
    let mut web = deployment("web", 3, "app:1");
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    cluster.create(&kinds::DEPLOYMENT, &web);
    let pods = cluster.settled(3);
    let volume = cluster.list(volumes).remove(0);
    assert!(pods.iter().all(|pod| pod["spec"]["nodeName"] == volume["metadata"]["labels"]["kelpie.dev/node"]));
    assert_eq!(field(&cluster, claims, "data", "/status/capacity/storage"), "1Gi");

    cluster.delete(claims, "data");
    cluster.patch(&kinds::DEPLOYMENT, "web", &json!({"spec": {"replicas": 4}}));
    until("a new pod to be told why not", || json!(cluster.list(&kinds::POD)).to_string().contains("is being deleted"));
    assert_eq!(field(&cluster, volumes, name(&volume), "/status/phase"), "Bound");
    cluster.delete(&kinds::DEPLOYMENT, "web");
    until("the claim and its volume to go", || cluster.list(claims).is_empty() && cluster.list(volumes).is_empty());
}

#[test]
fn a_custom_kind_owns_scales_and_is_cleaned_up_like_any_other() {
    let (oranges, definitions) =
        (&Kind::namespaced("example.com", "v1", "Orange", "oranges"), &kinds::CUSTOM_RESOURCE_DEFINITION);
    let cluster = Cluster::start(&["--nodes=1"]);
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "subresources": {"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}},
    });
    let names = json!({"kind": "Orange", "plural": "oranges"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    create(&cluster, definitions, "oranges.example.com", json!({"spec": spec}));
    let mut owners = owned_by(&create(&cluster, oranges, "one", json!({"spec": {"size": 2}})));
    owners[0]["controller"] = json!(true);
    for pod in ["a", "b"] {
        let spec = json!({"containers": [{"name": "main", "image": "app:1"}]});
        create(&cluster, &kinds::POD, pod, json!({"metadata": {"ownerReferences": owners}, "spec": spec}));
    }
    let budgets = &kinds::POD_DISRUPTION_BUDGET;
    create(&cluster, budgets, "all", json!({"spec": {"maxUnavailable": 1, "selector": {}}}));
    until("one disruption to be allowed", || field(&cluster, budgets, "all", "/status/disruptionsAllowed") == 1);
    let evict = |pod| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        cluster.request(Method::POST, &format!("{}/eviction", kinds::POD.path("default", pod)), &eviction)
    };
    evict("a").unwrap();
    assert!(matches!(evict("b"), Err(Error::Refused(Status { code: 429, .. }))));
    cluster.patch(oranges, "one", &json!({"spec": {"size": 1}}));
    until("the budget to follow the size", || field(&cluster, budgets, "all", "/status/expectedPods") == 1);

    cluster.delete(definitions, "oranges.example.com");
    until("the definition and the pods to go", || {
        cluster.list(definitions).is_empty() && cluster.list(&kinds::POD).is_empty()
    });
}

#[test]
fn a_finalizer_that_holds_up_an_owner_or_a_namespace_is_named() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let owner = cluster.create(&kinds::CONFIG_MAP, &config_map("owner"));
    let held = json!({"metadata": {"finalizers": ["example.com/hold"], "ownerReferences": owned_by(&owner)}});
    create(&cluster, &kinds::SECRET, "held", held);
    let foreground = json!({"propagationPolicy": "Foreground"});
    cluster.request(Method::DELETE, &kinds::CONFIG_MAP.path("default", "owner"), &foreground).unwrap();

    create(&cluster, &kinds::NAMESPACE, "team", json!({}));
    let held = overlaid(named("held"), &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    cluster.request(Method::POST, &kinds::SECRET.path("team", ""), &held).unwrap();
    cluster.delete(&kinds::NAMESPACE, "team");
    until("the namespace to say why", || {
        field(&cluster, &kinds::NAMESPACE, "team", "/status/conditions").to_string().contains("example.com/hold in 1")
    });
    let warning =
        wait_for("a warning", || cluster.list(&kinds::EVENT).into_iter().find(|event| event["type"] == "Warning"));
    assert_eq!(warning["involvedObject"]["name"], "owner");
    assert_contains(warning["message"].text(), &["Secret default/held", "example.com/hold"]);

    for namespace in ["default", "team"] {
        let release = json!({"metadata": {"finalizers": null}});
        cluster.request(Method::PATCH, &kinds::SECRET.path(namespace, "held"), &release).unwrap();
    }
    until("both to go", || {
        cluster.get(&kinds::NAMESPACE, "team").or(cluster.get(&kinds::CONFIG_MAP, "owner")).is_none()
    });
}

#[test]
fn roles_are_aggregated_and_token_secrets_live_as_long_as_their_account() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let rule = json!({"apiGroups": ["example.com"], "resources": ["oranges"], "verbs": ["get"]});
    let labels = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
    create(&cluster, &kinds::CLUSTER_ROLE, "oranges", json!({"metadata": {"labels": labels}, "rules": [rule]}));
    until("the rule to reach admin", || {
        field(&cluster, &kinds::CLUSTER_ROLE, "admin", "/rules").items().contains(&rule)
    });

    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": "robot"}});
    create(
        &cluster,
        &kinds::SECRET,
        "token",
        json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}),
    );
    create(&cluster, &kinds::SERVICE_ACCOUNT, "robot", json!({}));
    let token =
        wait_for("a token", || field(&cluster, &kinds::SECRET, "token", "/data/token").as_str().map(str::to_owned));
    let token = String::from_utf8(base64::Engine::decode(&base64::prelude::BASE64_STANDARD, token).unwrap()).unwrap();
    let reviews = Kind::cluster("authentication.k8s.io", "v1", "TokenReview", "tokenreviews");
    let review = create(&cluster, &reviews, "", json!({"spec": {"token": token}}));
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:default:robot");
    cluster.delete(&kinds::SERVICE_ACCOUNT, "robot");
    until("the Secret to go", || cluster.get(&kinds::SECRET, "token").is_none());
}
