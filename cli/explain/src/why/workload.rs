//! The kinds that keep a number of pods running: ReplicaSets, StatefulSets and DaemonSets.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_client::Object;
use serde::Serialize;

use super::finding::{CHECK_CONTROLLERS, Finding, Health, conditions, unobserved, worst};
use super::pod::{Pod, glance};
use crate::words::{argument, count, detail};
use crate::world::{World, body};

/// What a workload asks for, against what it has.
#[derive(Clone, Copy, Serialize)]
pub struct Counts {
    pub desired: i64,
    pub current: i64,
    /// Of a Job, the pods that have succeeded.
    pub available: i64,
    /// Those of the latest template.
    pub updated: i64,
}

impl Counts {
    pub fn of(object: &Object) -> Self {
        let (spec, status) = (&body(object)["spec"], &body(object)["status"]);
        let [desired, current, available, updated] = match object.kind.kind.as_str() {
            "DaemonSet" => {
                ["desiredNumberScheduled", "currentNumberScheduled", "numberAvailable", "updatedNumberScheduled"]
                    .map(|field| status[field].int())
            }
            "Job" => {
                let (active, succeeded) = (status["active"].int(), status["succeeded"].int());
                [spec["completions"].as_i64().unwrap_or(1), active + succeeded, succeeded, active + succeeded]
            }
            kind => {
                let updated = if kind == "ReplicaSet" { "replicas" } else { "updatedReplicas" };
                [&spec["replicas"], &status["replicas"], &status["availableReplicas"], &status[updated]].map(Json::int)
            }
        };
        Self { desired, current, available, updated }
    }

    pub fn is_settled(&self) -> bool {
        self.available >= self.desired && self.current == self.desired && self.updated == self.desired
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self { desired: 0, current: 0, .. } => "asks for no pods".to_owned(),
            _ if self.available > self.desired => {
                format!("has {} available, and wants {}", count(self.available, "pod"), self.desired)
            }
            _ => format!("has {} of {} available", self.available, count(self.desired, "pod")),
        }
    }
}

pub(super) fn worst_pod<'a>(
    world: &World,
    pods: impl IntoIterator<Item = &'a Arc<Object>>,
) -> Option<(Health, &'a Arc<Object>)> {
    worst(pods, |pod| glance(world, pod).0)
}

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    if let Some(finding) = unobserved(object) {
        return finding;
    }
    let (counts, pods) = (Counts::of(object), world.dependents_of(object, &kinds::POD));
    let state = counts.text();
    // A ReplicaSet replaces a pod as soon as it is terminating. The others need its name, or its node.
    let is_replica_set = object.kind.is(&kinds::REPLICA_SET);
    let counted = pods.iter().copied().filter(|pod| !is_replica_set || !pod.meta.is_terminating());
    if let Some((health, pod)) =
        worst_pod(world, counted.filter(|pod| !Pod::of(pod).is_finished() || pod.meta.is_terminating()))
    {
        let is_stranded = pod.meta.is_terminating() && Pod::of(pod).is_on_lost_node(world);
        let text = match is_stranded && object.kind.is(&kinds::STATEFUL_SET) {
            true => format!("{state}, and cannot replace {} while that may still be running", pod.meta.name),
            false => state,
        };
        return Finding::waiting("PodsUnavailable", text).blaming(Some((health, pod)));
    }
    if counts.is_settled() {
        return Finding::healthy(state);
    }
    if counts.current < counts.desired {
        let failure =
            conditions(object).get("ReplicaFailure").filter(|it| it.is_true()).map(|it| it.message.to_string());
        let failure =
            failure.or_else(|| Some(world.warning(object, &["FailedCreate", "FailedDaemonPod"])?.message.clone()));
        if let Some(failure) = failure {
            let finding =
                Finding::broken("CannotCreatePods", format!("{state}, and cannot make more{}", detail(&failure)));
            return match worst_pod(world, pods.into_iter().filter(|pod| Pod::of(pod).is_finished())) {
                None => finding.advise("Mend what that names; the controller keeps trying."),
                failed => finding.blaming(failed),
            };
        }
    }
    held_update(object, counts).unwrap_or_else(|| in_progress(world, object, state))
}

fn held_update(object: &Object, counts: Counts) -> Option<Finding> {
    let strategy = &body(object)["spec"]["updateStrategy"];
    let partition = strategy["rollingUpdate"]["partition"].int();
    let text = format!("has updated {} of {}", counts.updated, count(counts.desired, "pod"));
    if counts.updated >= counts.current || counts.available < counts.desired {
        None
    } else if strategy["type"] == "OnDelete" {
        let finding = Finding::waiting("RolloutPaused", format!("{text}, and its strategy is OnDelete"));
        Some(finding.advise("Delete each old pod when you want it replaced."))
    } else if partition > 0 && counts.updated >= counts.desired - partition {
        let patch = r#"'{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}'"#;
        let finding = Finding::waiting("RolloutPaused", format!("{text}, and holds the rest at partition {partition}"));
        Some(finding.advise(format!("Update them all: `kubectl patch {} -p {patch}`.", argument(object))))
    } else {
        None
    }
}

/// For a workload that is short of its goal, with nothing visibly wrong.
pub(super) fn in_progress(world: &World, object: &Object, state: String) -> Finding {
    let finding = Finding::waiting("Progressing", state);
    let finding = finding.admitting(world, |kind| kind.is(&kinds::POD) || kind.is(&kinds::REPLICA_SET));
    match body(object)["spec"]["minReadySeconds"].int() {
        _ if !finding.notes.is_empty() => finding,
        0 => finding.advise(CHECK_CONTROLLERS),
        seconds => {
            finding.advise(format!("Wait: a pod counts once it has been ready for {seconds}s (`minReadySeconds`)."))
        }
    }
}
