//! What the built-in admission steps add to new objects, and what they refuse.

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_contains, named, pod};

#[track_caller]
fn forbidden(cluster: &Cluster, kind: &Kind, object: &Value, parts: &[&str]) {
    let refusal = cluster.refusal(Method::POST, &kind.path("default", ""), object);
    assert_eq!(refusal.code, 403, "{refusal}");
    assert_contains(&refusal.message, parts);
}

#[test]
fn a_pod_gets_its_account_tolerations_and_priority() {
    let cluster = Cluster::start(&["--nodes=0", "--eviction-delay=42s"]);
    let admit = |name, spec| cluster.create(&kinds::POD, &pod(name, spec))["spec"].take();
    let plain = admit("plain", json!({}));
    assert_eq!([&plain["serviceAccountName"], &plain["priority"]], [&json!("default"), &json!(0)]);
    assert_eq!(plain["containers"][0]["volumeMounts"][0]["name"], plain["volumes"][0]["name"]);
    assert_eq!(plain["volumes"][0]["projected"]["sources"][0]["serviceAccountToken"]["path"], "token");
    let seconds =
        |spec: &Value| spec["tolerations"].items().iter().map(|it| it["tolerationSeconds"].int()).collect::<Vec<_>>();
    assert_eq!(seconds(&plain), [42, 42]);
    assert_eq!(seconds(&admit("tolerant", json!({"tolerations": [{"operator": "Exists"}]}))), [0]);
    let labelled = cluster.patch(&kinds::POD, "plain", &json!({"metadata": {"labels": {"a": "b"}}}));
    assert_eq!(labelled["spec"], plain, "what was added is already in its final form");

    let as_bot = json!({"serviceAccountName": "bot"});
    forbidden(&cluster, &kinds::POD, &pod("bot", as_bot.clone()), &[r#"serviceaccount "bot" not found"#]);
    let account = json!({"metadata": {"name": "bot"}, "automountServiceAccountToken": false, "imagePullSecrets": [{"name": "pull"}]});
    cluster.create(&kinds::SERVICE_ACCOUNT, &account);
    let bot = admit("bot", as_bot);
    assert_eq!([&bot["volumes"], &bot["imagePullSecrets"]], [&Value::Null, &account["imagePullSecrets"]]);
    assert_eq!(
        admit("insists", json!({"serviceAccountName": "bot", "automountServiceAccountToken": true}))["volumes"]
            .items()
            .len(),
        1
    );

    assert_eq!(admit("critical", json!({"priorityClassName": "system-node-critical"}))["priority"], 2_000_001_000);
    forbidden(
        &cluster,
        &kinds::POD,
        &pod("p", json!({"priorityClassName": "none"})),
        &["no PriorityClass with name none"],
    );
    forbidden(&cluster, &kinds::POD, &pod("p", json!({"priority": 5})), &["priority (5) must not be provided"]);
    let class = |name: &str| json!({"metadata": {"name": name}, "value": 7, "globalDefault": true});
    cluster.create(&kinds::PRIORITY_CLASS, &class("usual"));
    forbidden(&cluster, &kinds::PRIORITY_CLASS, &class("second"), &["usual is already marked as default"]);
    assert_eq!(admit("usual", json!({}))["priority"], 7);

    let sandboxed = json!({"runtimeClassName": "sandbox"});
    forbidden(&cluster, &kinds::POD, &pod("p", sandboxed.clone()), &[r#"RuntimeClass "sandbox" not found"#]);
    let class = json!({"metadata": {"name": "sandbox"}, "handler": "h", "overhead": {"podFixed": {"cpu": "1"}}, "scheduling": {"nodeSelector": {"a": "b"}}});
    cluster.create(&Kind::cluster("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses"), &class);
    let sandboxed = admit("sandboxed", sandboxed);
    assert_eq!([&sandboxed["overhead"]["cpu"], &sandboxed["nodeSelector"]["a"]], ["1", "b"]);
}

fn claim(name: &str, size: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}})
}

#[test]
fn a_limit_range_fills_in_and_bounds() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let limits = json!([
        {"type": "Container", "min": {"cpu": "100m"}, "max": {"cpu": "1"}, "defaultRequest": {"cpu": "500m"}, "maxLimitRequestRatio": {"cpu": "2"}},
        {"type": "Pod", "max": {"cpu": "1500m"}},
        {"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}},
    ]);
    cluster.create(&kinds::LIMIT_RANGE, &json!({"metadata": {"name": "limits"}, "spec": {"limits": limits}}));
    let plain = cluster.create(&kinds::POD, &pod("plain", json!({})));
    assert_eq!(
        plain["spec"]["containers"][0]["resources"],
        json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "1"}})
    );
    let container = |name: &str, request: &str, limit: &str| json!({"name": name, "image": "app:1", "resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}});
    let faults = ["is 100m, but request is 10m", "per Container is 1, but limit is 2", "provided ratio is 200.000000"];
    forbidden(&cluster, &kinds::POD, &pod("p", json!({"containers": [container("a", "10m", "2")]})), &faults);
    let (a, b) = (container("a", "1", "1"), container("b", "1", "1"));
    forbidden(&cluster, &kinds::POD, &pod("p", json!({"containers": [a, b]})), &["per Pod is 1500m, but limit is 2"]);
    cluster.create(&kinds::POD, &pod("in-turn", json!({"initContainers": [a], "containers": [b]})));
    forbidden(&cluster, &kinds::PERSISTENT_VOLUME_CLAIM, &claim("c", "1025Mi"), &["is 1Gi, but request is 1025Mi"]);
    cluster.create(&kinds::PERSISTENT_VOLUME_CLAIM, &claim("c", "1Gi"));
}

#[test]
fn nodes_claims_and_ingresses_get_their_defaults() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let taints = &cluster.create(&kinds::NODE, &named("new"))["spec"]["taints"];
    assert_eq!(*taints, json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]));

    crate::harness::until("the default class", || cluster.get(&kinds::STORAGE_CLASS, "local").is_some());
    let made = cluster.create(&kinds::PERSISTENT_VOLUME_CLAIM, &claim("usual", "1Gi"));
    assert_eq!(
        [&made["spec"]["storageClassName"], &made["metadata"]["finalizers"][0]],
        ["local", "kubernetes.io/pvc-protection"]
    );
    let mut classless = claim("classless", "1Gi");
    classless["spec"]["storageClassName"] = json!("");
    assert_eq!(cluster.create(&kinds::PERSISTENT_VOLUME_CLAIM, &classless)["spec"]["storageClassName"], "");

    let default = json!({"ingressclass.kubernetes.io/is-default-class": "true"});
    cluster.create(
        &kinds::INGRESS_CLASS,
        &json!({"metadata": {"name": "edge", "annotations": default}, "spec": {"controller": "a.example/b"}}),
    );
    let ingress = json!({"metadata": {"name": "web"}, "spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}});
    assert_eq!(cluster.create(&kinds::INGRESS, &ingress)["spec"]["ingressClassName"], "edge");
}
