//! Objects that many tests make, and questions that many ask of them.

use kelpie_api::json::Json;
use serde_json::{Value, json};

/// Its pods have the label `app=NAME` and one container, `main`.
pub fn deployment(name: &str, replicas: usize, image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}},
        },
    })
}

pub fn replica_set(name: &str, replicas: usize) -> Value {
    let mut set = deployment(name, replicas, "app:1");
    set["kind"] = "ReplicaSet".into();
    set
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"name": name}})
}

/// An object that needs nothing but a name, such as a ConfigMap.
pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// It has one container, `main`, unless `spec` says otherwise.
pub fn pod(name: &str, spec: Value) -> Value {
    let plain = json!({"containers": [{"name": "main", "image": "app:1"}]});
    json!({"metadata": {"name": name}, "spec": overlaid(plain, &spec)})
}

/// After a merge patch.
pub fn overlaid(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

/// Of a pod or a node: Ready, and not terminating.
pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].items().iter();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|c| c["type"] == "Ready" && c["status"] == "True")
}
