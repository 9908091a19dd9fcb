//! A pod that has no node. The scheduler counts the obstacles; this names the request, label or taint behind them.

use std::collections::BTreeSet;

use kelpie_api::kinds;
use kelpie_api::node::{Effect, Node};
use kelpie_api::pod::{Amounts, Pod, PodSpec};
use kelpie_client::{Object, Ref};

use super::finding::{CHECK_CONTROLLERS, Finding, Health, worst};
use crate::nearest::nearest;
use crate::words::{argument, detail, list};
use crate::world::World;

pub fn examine(world: &World, object: &Object, reason: &'static str) -> Finding {
    let unreadable = Pod::default();
    let Pod { spec, status } = object.project().unwrap_or(&unreadable);
    if !spec.scheduling_gates.is_empty() {
        let gates = list(spec.scheduling_gates.iter().map(|gate| &gate.name));
        return Finding::waiting("SchedulingGated", format!("is Pending behind the scheduling gate {gates}"))
            .advise("Whoever added the gate must remove it from `spec.schedulingGates`.");
    }
    if reason != "Unschedulable" {
        return match spec.scheduler_name.as_str() {
            "default-scheduler" | "" => {
                let claim = blocking_claim(world, object, spec);
                claim.unwrap_or_else(|| {
                    Finding::waiting(reason, "is Pending: the scheduler has not placed it yet")
                        .advise(CHECK_CONTROLLERS)
                })
            }
            other => Finding::waiting(reason, format!("is Pending: its scheduler, {other}, has not placed it"))
                .advise("Start that scheduler, or leave `spec.schedulerName` out."),
        };
    }
    if let Some(finding) = blocking_claim(world, object, spec) {
        return finding;
    }
    let message = status.conditions.get("PodScheduled").map_or("", |scheduled| &scheduled.message);
    let finding = Finding::broken(reason, format!("is Pending, since no node will take it{}", detail(message)));
    let nodes: Vec<Ref<Node>> = world.view.list().collect();
    if !world.sees(&kinds::NODE) {
        return finding.advise(general_advice(message)).admitting(world, |kind| kind.is(&kinds::NODE));
    }
    if nodes.is_empty() {
        return finding.advise("Add a node: `kelpie agent --join`, or `kelpie up --nodes 3`.");
    }
    if let Some(advice) = unknown_label(spec, &nodes) {
        return finding.advise(advice);
    }
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.required.as_ref());
    let is_wanted = |node: &Ref<Node>| {
        node.meta.labels.includes(&spec.node_selector) && affinity.is_none_or(|required| required.matches(node.meta))
    };
    let wanted: Vec<Ref<Node>> = nodes.into_iter().filter(is_wanted).collect();
    if let Some(advice) = oversized(spec, &wanted) {
        return finding.advise(advice);
    }
    if let Some(node) = wanted.first().filter(|_| wanted.iter().all(|node| !node.is_ready() || node.spec.unschedulable))
    {
        return finding.leading_to(node.object);
    }
    match untolerated(spec, &wanted) {
        Some(advice) => finding.advise(advice),
        None if wanted.is_empty() => finding.advise(format!(
            "No node has all the labels that it asks for. Compare `kubectl get nodes --show-labels` with `kubectl get {} -o yaml`.",
            argument(object)
        )),
        None => finding.advise(general_advice(message)),
    }
}

fn blocking_claim(world: &World, pod: &Object, spec: &PodSpec) -> Option<Finding> {
    let kind = &kinds::PERSISTENT_VOLUME_CLAIM;
    let names = || spec.volumes.iter().filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name));
    let claim = |name: &str| world.get(kind, &pod.meta.namespace, name);
    if let Some(missing) = names().find(|name| world.sees(kind) && claim(name).is_none()) {
        let others = world.view.objects_in(kind, &pod.meta.namespace).map(|other| other.meta.name.as_str());
        let hint = nearest(missing, others).map(|name| format!(", or mount {name} instead")).unwrap_or_default();
        let text = format!("is Pending, since persistentvolumeclaim/{missing} does not exist");
        return Some(Finding::broken("ClaimMissing", text).advise(format!("Create the claim{hint}.")));
    }
    // A claim that waits for its first pod is waiting for this one.
    let health = |claim: &_| match super::examine(world, claim) {
        Finding { reason: "AwaitsConsumer", .. } => Health::Healthy,
        finding => finding.health,
    };
    let (_, claim) = worst(names().filter_map(|name| claim(name)), health)?;
    Some(Finding::broken("ClaimUnusable", "is Pending until its claim can be used").leading_to(claim))
}

fn unknown_label(spec: &PodSpec, nodes: &[Ref<Node>]) -> Option<String> {
    let mut wanted = spec.node_selector.iter();
    let (key, value) = wanted.find(|(key, value)| nodes.iter().all(|node| node.meta.labels.get(key) != Some(value)))?;
    let labels = nodes.iter().flat_map(|node| node.meta.labels.iter());
    let labels: BTreeSet<String> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    let typed = format!("{key}={value}");
    let near = nearest(&typed, labels.iter().map(String::as_str)).map(|near| format!(" (the nearest is {near})"));
    Some(format!(
        "No node has the label {typed}{}. Change the `nodeSelector`, or `kubectl label node NAME {typed}`.",
        near.unwrap_or_default()
    ))
}

fn oversized(spec: &PodSpec, nodes: &[Ref<Node>]) -> Option<String> {
    let rooms: Vec<Amounts> = nodes.iter().map(|node| Amounts::from(&node.status.allocatable)).collect();
    spec.requests().iter().find_map(|(resource, asked)| {
        let most = rooms.iter().map(|room| room.get(resource).unwrap_or(0)).max().filter(|most| asked > *most)?;
        let (asked, most) = (amount(resource, asked), amount(resource, most));
        Some(format!(
            "It requests {asked} {resource}, and the largest node has {most}. Request less, or add a larger node."
        ))
    })
}

fn amount(resource: &str, amount: i64) -> String {
    let units: &[(i64, &str)] = match resource {
        "cpu" => &[(1000, ""), (1, "m")],
        "memory" | "ephemeral-storage" => &[(1 << 40, "Ti"), (1 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")],
        _ => &[],
    };
    let exact = units.iter().find(|(size, _)| amount != 0 && amount % size == 0);
    exact.map_or_else(|| amount.to_string(), |(size, unit)| format!("{}{unit}", amount / size))
}

/// If a taint is what rules out every node that is in service.
fn untolerated(spec: &PodSpec, nodes: &[Ref<Node>]) -> Option<String> {
    let mut taints = BTreeSet::new();
    for node in nodes.iter().filter(|node| node.is_ready() && !node.spec.unschedulable) {
        let taint = node.spec.taints.iter().find(|it| it.effect != Effect::PreferNoSchedule && !spec.tolerates(it))?;
        let value = if taint.value.is_empty() { String::new() } else { format!("={}", taint.value) };
        taints.insert(format!("{}{value}:{:?}", taint.key, taint.effect));
    }
    (!taints.is_empty())
        .then(|| format!("Give the pod a toleration for {}, or lift that taint from a node.", list(taints)))
}

fn general_advice(message: &str) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if mentions(&["Insufficient", "Too many pods"]) {
        "The nodes are full. Request less, remove other pods, or add a node."
    } else if mentions(&["free ports"]) {
        "Its `hostPort` is taken on every node. Use a Service instead, or add a node."
    } else if mentions(&["Volume", "volume"]) {
        "Its volume ties it to a node that cannot take it. Free that node, or use another claim."
    } else {
        "Relax the rule that the message names, or add a node that meets it."
    }
}
