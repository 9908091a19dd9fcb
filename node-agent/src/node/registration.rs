//! Keeps the Node object in existence, true and, while beats get through, Ready.

use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::node::LABEL_RUNTIME;
use kelpie_api::time::Time;
use kelpie_api::{Condition, Conditions, Quantity, kinds};
use kelpie_client::{Backoff, Object, Outcome, Write};
use kelpie_proto::identity::{FLEET_LABEL, MACHINE_ANNOTATION};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Node, Troubles, heartbeat};
use crate::machine;

/// The version of Kubernetes that this agent stands in for; charts and operators compare it.
const KUBELET_VERSION: &str = concat!("v1.34.0+kelpie.", env!("CARGO_PKG_VERSION"));
/// Between writes. Even after a success, so that a disagreement with another writer stays cheap.
const PAUSE: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(5) };
const MAX_LABEL_VALUE_BYTES: usize = 63;

pub async fn keep_registered(node: &Node, mut acknowledged: watch::Receiver<Option<Instant>>) {
    let (mut objects, mut troubles) = (node.object.subscribe(), node.troubles.subscribe());
    let mut refusals = 0u32;
    loop {
        // To claim to be Ready while beats do not arrive would only contradict the control plane.
        let _ = acknowledged.wait_for(|at| at.is_some_and(|at| at.elapsed() < heartbeat::INTERVAL * 3 / 2)).await;
        let (listed, trouble) = (objects.borrow_and_update().clone(), troubles.borrow_and_update().clone());
        let write =
            listed.and_then(|object| plan(&describe(node), object.as_deref(), &trouble, Timestamp::now().into()));
        let Some(write) = write else {
            tokio::select! {
                _ = objects.changed() => continue,
                _ = troubles.changed() => continue,
            }
        };
        match node.writer.write(write).await {
            Outcome::Refused(status) if !matches!(status.code, 404 | 409) => {
                refusals = refusals.saturating_add(1);
                tracing::warn!(node = node.name(), error = %status, "cannot register the node");
            }
            _ => refusals = 0,
        }
        tokio::time::sleep(PAUSE.after(refusals.saturating_add(1))).await;
    }
}

/// The part of the Node that never changes while the agent runs.
fn describe(node: &Node) -> Value {
    let name = node.name();
    let hostname = name[..name.len().min(MAX_LABEL_VALUE_BYTES)].trim_end_matches(['-', '.']);
    let resources = json!({
        "cpu": Quantity::from_millis(node.capacity.cpus * 1000),
        "memory": Quantity::from_bytes(node.capacity.memory_bytes),
        "ephemeral-storage": Quantity::from_bytes(node.capacity.storage_bytes),
        "pods": Quantity::from_millis(node.capacity.pods * 1000),
    });
    let is_real = node.simulation.is_none();
    let fact = |path| if is_real { machine::read(path) } else { "simulated".into() };
    let mut facts = json!({
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": hostname,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": machine::ARCHITECTURE,
                "beta.kubernetes.io/os": "linux",
                "beta.kubernetes.io/arch": machine::ARCHITECTURE,
                LABEL_RUNTIME: node.runtime_kind.to_string(),
            },
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": node.ip}, {"type": "Hostname", "address": name}],
            "nodeInfo": {
                "machineID": fact("/etc/machine-id"),
                "systemUUID": fact("/sys/class/dmi/id/product_uuid"),
                "bootID": fact("/proc/sys/kernel/random/boot_id"),
                "kernelVersion": fact("/proc/sys/kernel/osrelease"),
                "osImage": if is_real { machine::os_image() } else { "simulated".into() },
                "containerRuntimeVersion": node.runtime_version,
                "kubeletVersion": KUBELET_VERSION,
                "kubeProxyVersion": "",
                "operatingSystem": "linux",
                "architecture": machine::ARCHITECTURE,
            },
        },
    });
    if let Some(fleet) = &node.standing.fleet {
        facts["metadata"]["labels"][FLEET_LABEL] = json!(fleet);
    }
    if let Some(machine) = &node.standing.machine {
        facts["metadata"]["annotations"] = json!({MACHINE_ANNOTATION: machine});
    }
    facts
}

/// The next write, if one is needed. What others have added, such as extended resources, is kept.
fn plan(facts: &Value, stored: Option<&Object>, troubles: &Troubles, now: Time) -> Option<Write> {
    let old = stored.map(Object::to_value).unwrap_or_default();
    let mut status = old["status"].clone();
    for (field, fact) in facts["status"].entries() {
        match fact {
            Value::Object(entries) => status.member_mut(field).object_mut().extend(entries.clone()),
            other => *status.member_mut(field) = other.clone(),
        }
    }
    let mut conditions = Conditions::deserialize(&status["conditions"]).unwrap_or_default();
    for condition in troubles.conditions() {
        if conditions.get(&condition.kind).is_none_or(|told| told.status != condition.status) {
            conditions.set(Condition { last_heartbeat_time: Some(now), ..condition }, now);
            status["conditions"] = json!(conditions);
        }
    }
    let Some(stored) = stored else {
        return Some(Write::create(&kinds::NODE, "", json!({"metadata": facts["metadata"], "status": status})));
    };
    let lacks = |part: &str| facts["metadata"][part].entries().any(|(key, value)| old["metadata"][part][key] != *value);
    if lacks("labels") || lacks("annotations") {
        return Some(Write::patch(stored, json!({"metadata": facts["metadata"]})));
    }
    (status != old["status"]).then(|| Write::status(stored, status))
}

#[cfg(test)]
mod tests {
    use kelpie_client::Verb;

    use super::*;

    #[test]
    fn repairs_only_what_is_its_own() {
        let facts = json!({"metadata": {"name": "n", "labels": {"a": "b"}}, "status": {"capacity": {"cpu": "2"}}});
        let next = |node: &Value, runtime| {
            let stored = Object::parse(kinds::NODE.into(), node.to_string().as_bytes()).unwrap();
            plan(&facts, Some(&stored), &Troubles { runtime, ..Troubles::default() }, Time::from_unix(9))
        };
        let mut node = plan(&facts, None, &Troubles::default(), Time::from_unix(1)).unwrap().body;
        node["status"]["capacity"]["example.com/gpu"] = json!("1");
        assert_eq!(next(&node, None), None);
        assert_eq!(next(&node, Some("gone".into())).unwrap().body["conditions"][3]["status"], "False");

        node["status"]["conditions"][3]["status"] = json!("Unknown");
        let status = next(&node, None).unwrap().body;
        assert_eq!(
            (&status["conditions"][3]["status"], &status["capacity"]),
            (&json!("True"), &node["status"]["capacity"])
        );

        node["metadata"]["labels"] = json!({});
        assert_eq!(next(&node, None).unwrap().verb, Verb::MergePatch);
    }
}
