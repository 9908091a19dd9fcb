//! Deployments and their rollouts.

use std::cmp::Reverse;
use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_api::rollout::ANNOTATION_REVISION;
use kelpie_client::Object;

use super::finding::{Finding, Health, conditions, unobserved, worst};
use super::workload::{Counts, in_progress, worst_pod};
use crate::words::{argument, count, detail};
use crate::world::{World, body};

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    if let Some(finding) = unobserved(object) {
        return finding;
    }
    let (counts, spec, target) = (Counts::of(object), &body(object)["spec"], argument(object));
    let progressing = conditions(object).get("Progressing").cloned().unwrap_or_default();
    let mut sets = world.dependents_of(object, &kinds::REPLICA_SET);
    sets.sort_by_key(|set| {
        Reverse(set.meta.annotations.get(ANNOTATION_REVISION).and_then(|it| it.parse::<i64>().ok()))
    });
    let culprit = worst(sets.iter().copied(), |set| super::examine(world, set).health).or_else(|| {
        // Recreate starts nothing until the last old pod has gone.
        let waits = spec["strategy"]["type"] == "Recreate" && counts.current < counts.desired;
        let old = sets.iter().filter(|_| waits).flat_map(|set| world.dependents_of(set, &kinds::POD));
        worst_pod(world, old.filter(|pod| pod.meta.is_terminating()))
    });
    let state = counts.text();
    let progress = format!("{} of {} updated", counts.updated, count(counts.desired, "pod"));
    let undo = |finding: Finding| match sets.len() {
        0 | 1 => finding,
        _ => finding.advise(format!("Go back to the last version: `kubectl rollout undo {target}`.")),
    };
    let finding = match progressing.reason.as_str() {
        _ if spec["paused"].is_true() => Finding::waiting(
            "RolloutPaused",
            format!("is paused, with {progress}, so no change to its template is rolled out"),
        )
        .advise(format!("Resume it: `kubectl rollout resume {target}`.")),
        "RolloutPaused" => {
            Finding::waiting("RolloutPaused", format!("has paused its rollout{}", detail(&progressing.message)))
                .advise(format!("Go on: `kelpie rollout promote {target}`."))
                .advise(format!("Call it off: `kelpie rollout abort {target}`."))
        }
        "ServiceNotFound" | "ServiceUnusable" | "ReplicaSetCreateError" => {
            return Finding::broken("RolloutBlocked", format!("cannot roll out{}", detail(&progressing.message)))
                .advise("Create or mend what that names; the rollout then goes on.");
        }
        "ProgressDeadlineExceeded" => {
            let deadline = spec["progressDeadlineSeconds"].int();
            let text = format!("has a stalled rollout: {progress}, and no progress within its deadline of {deadline}s");
            undo(Finding::broken("RolloutStalled", text).admitting(world, |kind| kind.is(&kinds::REPLICA_SET)))
        }
        _ if culprit.is_none() && counts.is_settled() => return Finding::healthy(state),
        _ => {
            let is_rolling = counts.updated < counts.current;
            let state = if is_rolling { format!("{state}, and is rolling out, with {progress}") } else { state };
            match culprit {
                None => in_progress(world, object, state),
                Some((Health::Broken, _)) if is_rolling => undo(Finding::waiting("RolloutStalled", state)),
                Some(_) => Finding::waiting("PodsUnavailable", state),
            }
        }
    };
    finding.blaming(culprit)
}
