//! Canary: a growing share of the pods runs the new version, with pauses in between.

use kelpie_api::IntOrString;
use kelpie_api::time::parse_duration;

use super::model::{self, Pause};
use super::progress::Stall;
use super::{Step, rolling};

pub fn take(step: &mut Step) {
    let spec = &step.deployment.value.spec;
    let settings = &spec.strategy.canary;
    let services = step.services([&settings.stable_service, &settings.canary_service]);
    let Some([stable_service, canary_service]) = services else { return };
    let Some(head) = step.versions.head() else { return };
    // A first version has nothing to be tried against, and a return to the stable one needs no trial.
    let on_trial = |step: &Step| step.versions.with_hash(&step.rollout.stable_hash).filter(|stable| *stable != head);
    if let Some(stable) = on_trial(step) {
        advance(step, head, stable);
    }
    if !step.is_recorded() {
        return;
    }

    let stable = on_trial(step);
    // The canary Service stays with the stable pods until there is a new one to answer.
    let preview = stable.filter(|_| step.versions[head].available() == 0);
    // A version's pods may go only once no Service depends on them.
    if !(step.pin(stable_service, stable.unwrap_or(head)) & step.pin(canary_service, preview.unwrap_or(head))) {
        return;
    }
    let (canary_size, stable_size) = if stable.is_some() { shares(step) } else { (spec.replicas, 0) };
    let target = |index| match index {
        _ if index == head => canary_size,
        _ if Some(index) == stable => stable_size,
        _ => 0,
    };
    // Growing comes first and shrinking waits for it, so a broken version takes no serving pod down.
    for index in step.versions.indexes() {
        step.versions[index].size = step.versions[index].size.max(target(index));
    }
    rolling::shrink(&mut step.versions, spec.replicas, target);
    step.versions.scaled = true;
}

/// Moves past every step that is done, and after the last one makes `head` the stable version.
fn advance(step: &mut Step, head: usize, stable: usize) {
    let deployment = step.deployment;
    let (spec, steps) = (&deployment.spec, &deployment.value.spec.strategy.canary.steps);
    if spec.paused {
        return;
    }
    let promotion = model::promotion(deployment.meta, step.versions[head].revision);
    if spec.replicas == 0 || promotion.is_some_and(|promotion| promotion.through_step.is_none()) {
        (step.rollout.step, step.rollout.waiting_since) = (steps.len(), None);
    }
    while let Some(current) = steps.get(step.rollout.step) {
        let (canary_size, stable_size) = shares(step);
        let versions = &step.versions;
        if versions[head].available() < canary_size {
            // A pause tries out pods that work. It starts again when they do.
            step.rollout.waiting_since = None;
            return;
        }
        let is_lifted = promotion.is_some_and(|promotion| promotion.through_step >= Some(step.rollout.step));
        if let Some(pause) = current.pause.as_ref().filter(|_| !is_lifted) {
            let has_shares = versions[head].size == canary_size && versions[stable].set.status.replicas <= stable_size;
            if !has_shares && step.rollout.waiting_since.is_none() {
                return;
            }
            if !step.has_waited(seconds(pause)) {
                let (number, count) = (step.rollout.step + 1, steps.len());
                let place = format!("Step {number} of {count}: {}% of the pods are new", weight(step));
                step.stall = Some(Stall::holding(&place, seconds(pause)));
                return;
            }
        }
        (step.rollout.step, step.rollout.waiting_since) = (step.rollout.step + 1, None);
    }
    if step.versions[head].available() >= spec.replicas {
        step.rollout.stable_hash = step.versions[head].hash().into();
    }
}

/// The percentage of the pods that should run the new version at the step in progress.
fn weight(step: &Step) -> i64 {
    match step.deployment.spec.strategy.canary.steps.get(..=step.rollout.step) {
        Some(so_far) => so_far.iter().rev().find_map(|step| step.set_weight).unwrap_or(0).clamp(0, 100),
        None => 100,
    }
}

/// How many pods should run the new version, and how many the stable one. A share that is not nothing
/// gets at least one pod, even if that makes one pod too many.
fn shares(step: &Step) -> (i64, i64) {
    let (spec, weight) = (&step.deployment.spec, weight(step));
    let at_least_one = |needed: bool| i64::from(needed).min(spec.replicas);
    let stable_is_needed = weight < 100 || !spec.strategy.canary.stable_service.is_empty();
    let nearest = ((spec.replicas * weight + 50) / 100).min(spec.replicas - at_least_one(weight < 100));
    let canary = nearest.max(at_least_one(weight > 0));
    (canary, (spec.replicas - canary).max(at_least_one(stable_is_needed)))
}

/// `None` waits for a promotion, which is also the safe reading of a duration that makes no sense.
fn seconds(pause: &Pause) -> Option<i64> {
    match pause.duration.as_ref()? {
        IntOrString::Int(seconds) => Some(*seconds),
        IntOrString::String(text) => {
            text.parse().ok().or_else(|| Some(parse_duration(text)?.as_secs_f64().ceil() as i64))
        }
    }
}
