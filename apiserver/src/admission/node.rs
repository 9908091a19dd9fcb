//! New Nodes, and what an agent may put in its writes. A stolen agent key must not be a way to draw other
//! pods, and so their Secrets, to its node.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_api::node::TAINT_NOT_READY;
use serde_json::{Value, json};

use super::{Operation, Review, add_once};
use crate::access::Agent;
use crate::cache::Snapshot;

/// The labels under `kubernetes.io` and `k8s.io` by which a node describes itself.
const OWN_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Keeps pods off a node until the node lifecycle controller has seen it ready.
pub fn taint_until_ready(node: &mut Value) {
    let taints = node.member_mut("spec").member_mut("taints");
    if !taints.items().iter().any(|taint| taint["key"] == TAINT_NOT_READY && taint["effect"] == "NoSchedule") {
        add_once(taints, json!({"key": TAINT_NOT_READY, "effect": "NoSchedule"}));
    }
}

/// Checks a write by an agent. It applies even if a role grants that agent more.
pub fn restrict(snapshot: &Snapshot, agent: Agent, review: &Review, object: Option<&Value>) -> Result<(), String> {
    let (new, old) = (object.unwrap_or(&Value::Null), review.old.unwrap_or(&Value::Null));
    let resource = review.resource;
    let verdict = if resource.is(&kinds::NODE) {
        check_node(agent, review, new, old)
    } else if resource.is(&kinds::POD) {
        check_pod(snapshot, agent, review, new, old)
    } else if resource.is(&kinds::SERVICE_ACCOUNT) && review.subresource == "token" {
        check_token(snapshot, agent, review.namespace, &new["spec"])
    } else if resource.is(&kinds::LEASE) && !agent.runs(review.name) {
        Err("can only access the Lease with its own name".to_owned())
    } else {
        Ok(())
    };
    verdict.map_err(|why| format!("node {:?} {why}", agent.name()))
}

fn check_node(agent: Agent, review: &Review, new: &Value, old: &Value) -> Result<(), String> {
    if !agent.runs(review.name) {
        return Err(format!("is not allowed to modify node {:?}", review.name));
    } else if review.operation == Operation::Delete {
        return Err("is not allowed to delete itself".to_owned());
    }
    // A node may register with taints, since they only keep pods away.
    let taints = (review.operation == Operation::Update).then_some(("spec", "taints"));
    let fixed = [("spec", "podCIDR"), ("spec", "podCIDRs"), ("metadata", "ownerReferences")];
    if let Some((_, field)) = fixed.into_iter().chain(taints).find(|(part, field)| new[part][field] != old[part][field])
    {
        return Err(format!("is not allowed to modify {field}"));
    }
    let (labels, before) = (&new["metadata"]["labels"], &old["metadata"]["labels"]);
    let keys = labels.entries().chain(before.entries()).map(|(key, _)| key.as_str());
    let mut changed: Vec<&str> = keys.filter(|key| labels[key] != before[key] && is_protected(key)).collect();
    changed.sort_unstable();
    changed.dedup();
    if changed.is_empty() { Ok(()) } else { Err(format!("is not allowed to modify labels: {}", changed.join(", "))) }
}

fn is_protected(label: &str) -> bool {
    let Some((prefix, _)) = label.split_once('/') else { return false };
    let is_under =
        |domain: &str| prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    (is_under("kubernetes.io") || is_under("k8s.io"))
        && !(is_under("node.kubernetes.io") || is_under("kubelet.kubernetes.io") || OWN_LABELS.contains(&label))
}

fn check_pod(snapshot: &Snapshot, agent: Agent, review: &Review, new: &Value, old: &Value) -> Result<(), String> {
    let is_own = snapshot.get(&kinds::POD, review.namespace, review.name).is_some_and(|pod| agent.runs(&pod.node));
    match (review.subresource, review.operation) {
        _ if !is_own => Err("can only write pods with spec.nodeName set to itself".to_owned()),
        // Labels would put the pod behind another's Service.
        ("status", _) if new["metadata"]["labels"] != old["metadata"]["labels"] => {
            Err("cannot update labels through pod status".to_owned())
        }
        ("status" | "eviction", _) | ("", Operation::Delete) => Ok(()),
        _ => Err("can only delete its pods, and update their status".to_owned()),
    }
}

fn check_token(snapshot: &Snapshot, agent: Agent, namespace: &str, spec: &Value) -> Result<(), String> {
    let bound = &spec["boundObjectRef"];
    if bound["kind"] != "Pod" || bound["uid"].text().is_empty() {
        return Err("requested a token that is not bound to a pod, with its UID".to_owned());
    }
    let pod = snapshot.get(&kinds::POD, namespace, bound["name"].text()).filter(|pod| agent.runs(&pod.node));
    let pod = pod.ok_or("requested a token bound to a pod that is not scheduled on it")?.lean_value();
    let sources = || pod["spec"]["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items());
    let is_mounted = |audience: &Value| sources().any(|source| source["serviceAccountToken"]["audience"] == *audience);
    match spec["audiences"].items().iter().find(|audience| !is_mounted(audience)) {
        Some(audience) => Err(format!("requested a token for the audience {audience}, which the pod does not mount")),
        None => Ok(()),
    }
}
