//! What a node's agent may ask for, with no role: its own Node and pods, and what those pods use.
//!
//! This sees only the path. [`crate::admission`] checks what an agent writes, in the write's transaction.

use kelpie_api::json::Json;
use kelpie_api::node::LEASE_NAMESPACE;
use kelpie_api::{Kind, Operator, Selector, kinds};
use kelpie_proto::identity::FLEET_FIELD;
use serde_json::Value;

use super::{Agent, Attributes};
use crate::cache::{Object, Snapshot};
use crate::server::Target;

/// On the volumes that were provisioned on a node.
const VOLUME_NODE_LABEL: &str = "kelpie.dev/node";

/// A refusal carries a hint at its cause, which may be empty.
pub fn authorize(snapshot: &Snapshot, agent: Agent, attributes: &Attributes) -> Result<(), &'static str> {
    let Attributes::Resource { verb, target, fields, labels } = *attributes else { return Err("") };
    let Target { namespace, name, .. } = target;
    let require = |holds: bool, hint| if holds { Ok(()) } else { Err(hint) };
    // Nothing runs in a fleet's pods, so they use no other object.
    let node = if let Agent::Node(node) = agent { Some(node) } else { None };
    let used = |kind: &Kind, namespace: &str, name: &str| {
        require(!name.is_empty(), "a node must ask for one object, by name")?;
        let mut pods =
            node.into_iter().flat_map(|node| snapshot.pods_on(node)).filter(|pod| pod.key.namespace == namespace);
        require(pods.any(|pod| uses(pod, kind, name)), "no pod on this node uses this object")
    };
    match (target.group.as_str(), target.plural.as_str(), target.subresource.as_str(), verb) {
        ("", "nodes" | "services", "", "get" | "list" | "watch")
        | ("discovery.k8s.io", "endpointslices", "", "get" | "list" | "watch")
        | ("" | "events.k8s.io", "events", "", "create" | "update" | "patch") => Ok(()),
        ("", "nodes", "", "create") => Ok(()),
        ("", "nodes", "" | "status", "get" | "update" | "patch") => {
            require(agent.runs(name), "a node may write only its own Node")
        }
        ("coordination.k8s.io", "leases", "", "create" | "get" | "update" | "patch" | "delete") => {
            let is_own = namespace == LEASE_NAMESPACE && (agent.runs(name) || verb == "create");
            require(is_own, "a node may use only its own Lease, in kube-node-lease")
        }
        ("", "pods", "", "list" | "watch") => {
            let selected = fields.and_then(|fields| fields.required(node.map_or(FLEET_FIELD, |_| "spec.nodeName")));
            require(
                selected.is_some_and(|selected| selected == agent.name()),
                "a node must select its own pods, by spec.nodeName",
            )
        }
        ("", "pods", "", "get" | "delete")
        | ("", "pods", "status", "update" | "patch")
        | ("", "pods", "eviction", "create") => {
            // For a pod that has just gone, an agent needs a 404 rather than a 403.
            let pod = snapshot.get(&kinds::POD, namespace, name);
            require(pod.is_none_or(|pod| agent.runs(&pod.node)), "the pod is not bound to this node")
        }
        ("", "secrets", "", "get" | "list" | "watch") => used(&kinds::SECRET, namespace, name),
        ("", "configmaps", "", "get" | "list" | "watch") => used(&kinds::CONFIG_MAP, namespace, name),
        ("", "persistentvolumeclaims", "", "get" | "list" | "watch") => {
            used(&kinds::PERSISTENT_VOLUME_CLAIM, namespace, name)
        }
        ("", "serviceaccounts", "", "get" | "list" | "watch") | ("", "serviceaccounts", "token", "create") => {
            used(&kinds::SERVICE_ACCOUNT, namespace, name)
        }
        ("", "persistentvolumes", "", "list" | "watch")
            if labels.zip(node).is_some_and(|(it, node)| selects_own(it, node)) =>
        {
            Ok(())
        }
        ("", "persistentvolumes", "", "get" | "list" | "watch") => {
            let volume = snapshot.get(&kinds::PERSISTENT_VOLUME, "", name).map(|volume| volume.lean_value());
            // An agent removes a volume's data only after a 404.
            let Some(volume) = volume else { return require(verb == "get", "no pod on this node uses this volume") };
            let claim = &volume["spec"]["claimRef"];
            used(&kinds::PERSISTENT_VOLUME_CLAIM, claim["namespace"].text(), claim["name"].text())
                .map_err(|_| "no pod on this node uses this volume")
        }
        _ => Err(""),
    }
}

fn selects_own(labels: &Selector, node: &str) -> bool {
    let mut terms = labels.requirements.iter();
    terms.any(|term| term.key == VOLUME_NODE_LABEL && term.operator == Operator::In && term.values == [node])
}

/// Whether a pod refers to this object of its namespace.
fn uses(pod: &Object, kind: &Kind, name: &str) -> bool {
    // An ephemeral volume's claim is named after its pod. Any other name is in the text, so most pods need no parsing.
    let ephemeral = name.strip_prefix(pod.key.name.as_str()).and_then(|rest| rest.strip_prefix('-'));
    if ephemeral.is_none() && !str::from_utf8(pod.lean()).is_ok_and(|text| text.contains(name)) {
        return false;
    }
    let pod = pod.lean_value();
    let spec = &pod["spec"];
    let in_containers = |paths: [&str; 2]| {
        let lists = ["initContainers", "containers", "ephemeralContainers"].map(|list| &spec[list]);
        lists.into_iter().any(|containers| paths.iter().any(|path| has_at(containers, path, name)))
    };
    let in_spec = |paths: &[&str]| paths.iter().any(|path| has_at(spec, path, name));
    match kind.kind.as_str() {
        "Secret" => {
            in_containers(["env.valueFrom.secretKeyRef.name", "envFrom.secretRef.name"])
                || in_spec(&[
                    "imagePullSecrets.name",
                    "volumes.secret.secretName",
                    "volumes.projected.sources.secret.name",
                    "volumes.csi.nodePublishSecretRef.name",
                ])
        }
        "ConfigMap" => {
            in_containers(["env.valueFrom.configMapKeyRef.name", "envFrom.configMapRef.name"])
                || in_spec(&["volumes.configMap.name", "volumes.projected.sources.configMap.name"])
        }
        "PersistentVolumeClaim" => {
            let is_its_volume = |volume: &Value| !volume["ephemeral"].is_null() && volume["name"].as_str() == ephemeral;
            in_spec(&["volumes.persistentVolumeClaim.claimName"]) || spec["volumes"].items().iter().any(is_its_volume)
        }
        "ServiceAccount" => in_spec(&["serviceAccountName"]),
        _ => false,
    }
}

/// Whether `wanted` is at the end of a dotted path, through any item of the lists on the way.
fn has_at(value: &Value, path: &str, wanted: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has_at(item, path, wanted)),
        Value::Object(_) if !path.is_empty() => {
            let (step, rest) = path.split_once('.').unwrap_or((path, ""));
            has_at(&value[step], rest, wanted)
        }
        _ => path.is_empty() && value == wanted,
    }
}
