//! Once faults stop, the cluster comes to rest: it converges, stays quiet, and leaves nothing orphaned.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::json::Json;
use kelpie_api::{Kind, Name, kinds};
use serde_json::Value;

use crate::chaos::cluster::Container;
use crate::chaos::history::{Object, holds, revision_of};

/// All that the workloads make, or have made for them.
pub const KINDS: [Kind; 13] = [
    kinds::NODE,
    kinds::POD,
    kinds::REPLICA_SET,
    kinds::DEPLOYMENT,
    kinds::STATEFUL_SET,
    kinds::DAEMON_SET,
    kinds::CONTROLLER_REVISION,
    kinds::JOB,
    kinds::SERVICE,
    kinds::ENDPOINTS,
    kinds::ENDPOINT_SLICE,
    kinds::CONFIG_MAP,
    kinds::EVENT,
];

/// The run's namespace and nodes. Its parts are read one after another, so it is true only of a cluster at rest.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub objects: BTreeMap<Kind, Vec<Value>>,
    /// By node; simulated nodes are left out.
    pub containers: BTreeMap<Name, Vec<Container>>,
}

impl Snapshot {
    pub fn all(&self, kind: &Kind) -> &[Value] {
        self.objects.get(kind).map_or(&[], Vec::as_slice)
    }

    fn each(&self) -> impl Iterator<Item = (String, &Value)> {
        self.objects.iter().flat_map(|(kind, all)| all.iter().map(move |object| (title(kind, object), object)))
    }

    fn pods(&self) -> impl Iterator<Item = Object> {
        self.all(&kinds::POD).iter().map(Object::of)
    }
}

fn title(kind: &Kind, object: &Value) -> String {
    format!("{} {}", kind.kind, object["metadata"]["name"].text())
}

/// How the cluster differs from what was asked for.
pub fn convergence(snapshot: &Snapshot) -> Vec<String> {
    let mut faults = Vec::new();
    let nodes = snapshot.all(&kinds::NODE).iter().filter(|node| !holds(node, "Ready"));
    faults.extend(nodes.map(|node| format!("{} is not ready", title(&kinds::NODE, node))));
    let leaving = snapshot.each().filter(|(_, object)| !object["metadata"]["deletionTimestamp"].is_null());
    faults.extend(leaving.map(|(title, _)| format!("{title} is still terminating")));
    for kind in [kinds::REPLICA_SET, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET, kinds::JOB] {
        for workload in snapshot.all(&kind) {
            let unmet = counts(&kind, workload, snapshot).into_iter().filter(|(_, found, wanted)| found != wanted);
            let title = title(&kind, workload);
            faults.extend(unmet.map(|(what, found, wanted)| format!("{title} has {what} {found}, not {wanted}")));
        }
    }
    for service in snapshot.all(&kinds::SERVICE) {
        let name = &service["metadata"]["name"];
        let slices = snapshot.all(&kinds::ENDPOINT_SLICE).iter();
        let slices = slices.filter(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == *name);
        let ready = slices.flat_map(|slice| slice["endpoints"].items()).filter(|it| it["conditions"]["ready"] == true);
        let published: BTreeSet<Name> = ready.map(|endpoint| endpoint["targetRef"]["name"].text().into()).collect();
        let serving = snapshot.pods().filter(|pod| pod.ready && pod.app == service["spec"]["selector"]["app"].text());
        let serving: BTreeSet<Name> = serving.map(|pod| pod.name).collect();
        if published != serving {
            faults.push(format!("Service {} leads to {published:?}, not to {serving:?}", name.text()));
        }
    }
    for pod in snapshot.pods().filter(|pod| pod.ready) {
        let runs = |all: &Vec<Container>| all.iter().any(|it| it.serving && it.pod_uid == pod.uid);
        if !snapshot.containers.get(&pod.node).is_none_or(runs) {
            faults.push(format!("Pod {} is said to be ready, but has no running container on {}", pod.name, pod.node));
        }
    }
    faults
}

/// The numbers that show whether a workload is as it should be: each with what it is, and what it should be.
fn counts(kind: &Kind, workload: &Value, snapshot: &Snapshot) -> Vec<(&'static str, i64, i64)> {
    let (metadata, spec, status) = (&workload["metadata"], &workload["spec"], &workload["status"]);
    let is_own = |pod: &Object| match kind.is(&kinds::DEPLOYMENT) {
        true => pod.app == spec["selector"]["matchLabels"]["app"].text(),
        false => pod.owner == metadata["uid"].text(),
    };
    let pods: Vec<Object> = snapshot.pods().filter(is_own).collect();
    let count = |counts: fn(&Object) -> bool| pods.iter().filter(|pod| counts(pod)).count() as i64;
    if kind.is(&kinds::JOB) {
        let left = spec["completions"].int() - count(|pod| pod.finished);
        return vec![
            ("active pods", count(Object::is_active), left.min(spec["parallelism"].int())),
            ("succeeded", status["succeeded"].int(), count(|pod| pod.finished)),
        ];
    }
    let (wanted, fields): (_, &[&str]) = match kind.kind.as_str() {
        "DaemonSet" => (status["desiredNumberScheduled"].int(), &["updatedNumberScheduled", "numberAvailable"]),
        "ReplicaSet" => (spec["replicas"].int(), &["replicas"]),
        _ => (spec["replicas"].int(), &["replicas", "updatedReplicas", "availableReplicas"]),
    };
    let is_gated = !spec["template"]["spec"]["schedulingGates"].is_null();
    let mut counts = vec![
        ("observedGeneration", status["observedGeneration"].int(), metadata["generation"].int()),
        ("active pods", count(Object::is_active), wanted),
        ("ready pods", count(|pod| pod.ready), if is_gated { 0 } else { wanted }),
    ];
    counts.extend(fields.iter().map(|field| (*field, status[field].int(), wanted)));
    counts
}

/// What changed between two looks at a cluster that was left alone.
pub fn quiet(before: &Snapshot, after: &Snapshot) -> Vec<String> {
    let versions = |snapshot: &Snapshot| -> BTreeSet<(String, u64)> {
        let containers = snapshot.containers.values().flatten().filter(|container| container.serving);
        let containers = containers.map(|it| (format!("the container {} of {}", it.id, it.pod), 0));
        snapshot.each().map(|(title, object)| (title, revision_of(object))).chain(containers).collect()
    };
    let (before, after) = (versions(before), versions(after));
    let changed: BTreeSet<&String> = before.symmetric_difference(&after).map(|(title, _)| title).collect();
    changed.into_iter().map(|title| format!("{title} changed although nothing was asked of it")).collect()
}

/// Objects whose owners are gone, and containers whose pods are.
pub fn orphans(snapshot: &Snapshot) -> Vec<String> {
    let uids: BTreeSet<&str> = snapshot.each().map(|(_, object)| object["metadata"]["uid"].text()).collect();
    let mut orphans = Vec::new();
    for (title, object) in snapshot.each() {
        let owners = object["metadata"]["ownerReferences"].items().iter();
        let lost = owners.filter(|owner| !uids.contains(owner["uid"].text()));
        orphans.extend(lost.map(|owner| format!("{title} has outlived its owner {}", owner["name"].text())));
    }
    let placed: BTreeSet<(Name, Name)> = snapshot.pods().map(|pod| (pod.node, pod.uid)).collect();
    for (node, containers) in &snapshot.containers {
        let stray = containers.iter().filter(|it| !placed.contains(&(node.clone(), it.pod_uid.as_str().into())));
        orphans
            .extend(stray.map(|it| format!("{node} holds the container {} of a pod {} that is gone", it.id, it.pod)));
    }
    orphans
}

/// All that is left of a namespace that is gone.
pub fn remains(snapshot: &Snapshot) -> Vec<String> {
    let kinds = snapshot.objects.iter().filter(|(kind, _)| kind.namespaced);
    let objects = kinds.flat_map(|(kind, all)| all.iter().map(move |object| title(kind, object)));
    objects.map(|title| format!("{title} has outlived its namespace")).chain(orphans(snapshot)).collect()
}

#[cfg(test)]
mod tests;
