//! BlueGreen: a whole new set of pods starts beside the old one, and then one write moves the Service.

use kelpie_api::rollout::Standby;

use super::progress::Stall;
use super::{Step, model};

const DEFAULT_SCALE_DOWN_DELAY_SECONDS: i64 = 30;

pub fn take(step: &mut Step) {
    let spec = &step.deployment.value.spec;
    let settings = &spec.strategy.blue_green;
    let services = step.services([&settings.active_service, &settings.preview_service]);
    let Some([active_service, preview_service]) = services else { return };
    let Some(head) = step.versions.head() else { return };

    // The Service is the truth about which version is active. The status covers for a Service that was
    // applied afresh, and failing both, pods that already run must not be mixed with new ones.
    let versions = &step.versions;
    let pinned = active_service.and_then(|service| versions.with_hash(service.pinned_hash()));
    let active = (pinned.filter(|&index| versions[index].size > 0))
        .or(versions.with_hash(&step.rollout.stable_hash))
        .or((0..head).rfind(|&index| versions[index].is_in_use()));
    remember(step, active);

    let is_candidate = active != Some(head) && step.versions[head].available() >= spec.replicas;
    if !is_candidate {
        step.rollout.waiting_since = None;
    }
    let promoted = is_candidate && (active.is_none() || is_promoted(step, head));
    if !step.is_recorded() {
        return;
    }
    let serving = if promoted { Some(head) } else { active };
    // New pods start only once the active Service is sure not to select them.
    if !(step.pin(preview_service, head) & serving.is_none_or(|serving| step.pin(active_service, serving))) {
        return;
    }
    if promoted {
        // The Service is there already. With no pods, nothing else would show that it is the active version.
        remember(step, Some(head));
    }

    let versions = &mut step.versions;
    let is_safe = active.is_none_or(|active| versions[active].available() >= spec.replicas);
    for index in versions.indexes() {
        let on_standby = step.rollout.standby.iter().any(|standby| standby.hash == versions[index].hash());
        if index == head || Some(index) == active || on_standby {
            versions[index].size = spec.replicas;
        } else if is_safe || !versions[index].hash().is_empty() {
            versions[index].size = 0;
        }
    }
    versions.scaled = true;
}

/// Records which version is active, and puts the one that it replaced on standby.
fn remember(step: &mut Step, active: Option<usize>) {
    let hash = active.map(|index| step.versions[index].hash()).unwrap_or_default();
    let replaced = std::mem::replace(&mut step.rollout.stable_hash, hash.into());
    let delay = step.deployment.spec.strategy.blue_green.scale_down_delay_seconds;
    let delay = delay.unwrap_or(DEFAULT_SCALE_DOWN_DELAY_SECONDS);
    if replaced != hash && delay > 0 && step.versions.with_hash(&replaced).is_some() {
        step.rollout.standby.push(Standby { hash: replaced, until: step.next_second().plus_seconds(delay) });
    }
    let (now, versions) = (step.now, &step.versions);
    step.rollout.standby.retain(|standby| {
        standby.hash != hash && standby.until > now.time() && versions.with_hash(&standby.hash).is_some()
    });
    for standby in &step.rollout.standby {
        step.plan.wake_within(standby.until.from_now(now.wall));
    }
}

/// Whether the Service may move to `head`, which is wholly available.
fn is_promoted(step: &mut Step, head: usize) -> bool {
    let deployment = step.deployment;
    let (settings, head) = (&deployment.spec.strategy.blue_green, &step.versions[head]);
    let is_return = step.rollout.standby.iter().any(|standby| standby.hash == head.hash());
    if deployment.spec.paused {
        false
    } else if is_return || deployment.spec.replicas == 0 || model::promotion(deployment.meta, head.revision).is_some() {
        true
    } else {
        let delay = settings.auto_promotion_enabled.unwrap_or(true).then_some(settings.auto_promotion_seconds);
        let waited = step.has_waited(delay);
        step.stall = (!waited).then(|| Stall::holding("The new pods are available", delay));
        waited
    }
}
