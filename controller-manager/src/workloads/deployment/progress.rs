//! A Deployment's status: its counts, its conditions and its progress deadline.

use kelpie_api::json::Json;
use kelpie_api::rollout::ANNOTATION_REVISION;
use kelpie_api::time::Time;
use kelpie_api::{Condition, Conditions};
use kelpie_client::{Event, Write};
use serde_json::json;

use super::Step;
use super::model::{self, Status, StrategyType};
use super::versions::Version;
use crate::workloads::replica_set::REPLICA_FAILURE;

const PROGRESSING: &str = "Progressing";
// Reasons of that condition. kubectl and many delivery tools match on these.
const CREATED: &str = "NewReplicaSetCreated";
const UPDATED: &str = "ReplicaSetUpdated";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";
const RESUMED: &str = "DeploymentResumed";
const HOLDING: &str = "RolloutPaused";

/// Why a rollout stands still, as its Progressing condition. The deadline does not run meanwhile.
pub struct Stall(Box<Condition>);

impl Stall {
    pub fn cannot_create(name: &str, why: &str) -> Self {
        let message = format!("Failed to create new replica set {name:?}: {why}");
        Self(Box::new(Condition::new(PROGRESSING, false, "ReplicaSetCreateError", message)))
    }

    pub fn no_service(name: &str) -> Self {
        let message = format!("Service {name:?}, which the strategy names, does not exist.");
        Self(Box::new(Condition::new(PROGRESSING, false, "ServiceNotFound", message)))
    }

    pub fn bad_service(name: &str, why: &str) -> Self {
        Self(Box::new(Condition::new(PROGRESSING, false, "ServiceUnusable", format!("Service {name:?} {why}."))))
    }

    /// `seconds` is how long the rollout waits if nobody promotes it.
    pub fn holding(place: &str, seconds: Option<i64>) -> Self {
        let limit = seconds.map(|seconds| format!("{seconds}s or ")).unwrap_or_default();
        Self(Box::new(undecided(HOLDING, &format!("{place}. Waiting for {limit}`kelpie rollout promote`."))))
    }
}

fn undecided(reason: &str, message: &str) -> Condition {
    Condition { status: "Unknown".into(), ..Condition::new(PROGRESSING, false, reason, message) }
}

pub fn was_complete(status: &Status) -> bool {
    status.conditions.get(PROGRESSING).is_some_and(|progressing| progressing.reason == COMPLETE)
}

impl Step<'_> {
    /// Stored times have whole seconds. A wait that starts at this one is never cut short.
    pub(super) fn next_second(&self) -> Time {
        self.now.time().plus_seconds(i64::from(self.now.wall.subsec_nanosecond() > 0))
    }

    /// Starts or continues a pause of this many seconds, or of no set length. Returns whether it is over.
    pub(super) fn has_waited(&mut self, seconds: Option<i64>) -> bool {
        if seconds.is_some_and(|seconds| seconds <= 0) {
            return true;
        }
        let start = self.rollout.waiting_since.unwrap_or(self.next_second());
        self.rollout.waiting_since = Some(start);
        let Some(left) = seconds.map(|seconds| start.plus_seconds(seconds).from_now(self.now.wall)) else {
            return false;
        };
        if !left.is_zero() {
            self.plan.wake_within(left);
        }
        left.is_zero()
    }

    /// Whether the status says that the current version missed its deadline.
    pub(super) fn has_timed_out(&self) -> bool {
        let progressing = self.deployment.status.conditions.get(PROGRESSING);
        self.versions.has_current()
            && self.versions.is_numbered()
            && !self.is_new_rollout()
            && progressing.is_some_and(|progressing| progressing.reason == TIMED_OUT)
    }

    /// Whether the status is still about another revision.
    fn is_new_rollout(&self) -> bool {
        self.versions.current().is_some_and(|current| current.revision != model::revision(self.deployment.meta))
    }

    /// The versions that the status counts. Those on standby take no traffic, and leaving them out lets
    /// `kubectl rollout status` end when the Service has moved.
    fn counted(&self) -> impl Iterator<Item = &Version<'_>> {
        let head = self.versions.iter().next_back().map(Version::hash);
        let on_standby = |hash: &str| self.rollout.standby.iter().any(|standby| standby.hash == hash);
        self.versions.iter().filter(move |version| Some(version.hash()) == head || !on_standby(version.hash()))
    }

    pub(super) fn is_complete(&self) -> bool {
        let spec = &self.deployment.spec;
        self.versions.current().is_some_and(|current| {
            let counts = [current.set.spec.replicas, current.set.status.replicas, current.available()];
            counts == [spec.replicas; 3]
                && self.counted().filter(|version| version.is_in_use()).count() == usize::from(spec.replicas > 0)
                && (self.rollout.stable_hash == current.hash() || !self.awaits_promotion())
        })
    }

    fn awaits_promotion(&self) -> bool {
        match self.deployment.spec.strategy.kind {
            StrategyType::BlueGreen => true,
            StrategyType::Canary => !self.rollout.stable_hash.is_empty(),
            StrategyType::RollingUpdate | StrategyType::Recreate => false,
        }
    }

    /// The write that brings the status up to date, if it is not.
    pub(super) fn report(&mut self) -> Option<Write> {
        let deployment = self.deployment;
        if deployment.spec.strategy.kind != StrategyType::BlueGreen {
            self.rollout.standby.clear();
        }
        if let Some(current) = self.versions.current().filter(|_| self.is_complete()) {
            self.rollout.stable_hash = current.hash().into();
        }
        let status = self.status();
        let mut write = match self.versions.current().filter(|_| self.is_new_rollout()) {
            // The status subresource takes annotations too, and does not count them as a new generation.
            Some(current) => {
                let mut whole = deployment.object.to_value();
                let annotations = whole.member_mut("metadata").member_mut("annotations");
                *annotations.member_mut(ANNOTATION_REVISION) = current.revision.to_string().into();
                *whole.member_mut("status") = json!(status);
                Write::update(deployment.object, whole).subresource("status")
            }
            None if status == deployment.status => return None,
            None => Write::status(deployment.object, json!(status)),
        };
        let old = deployment.status.conditions.get(PROGRESSING);
        if let Some(Stall(new)) = self.stall.as_ref().filter(|new| old.is_none_or(|old| old.message != new.0.message)) {
            write = match new.reason.as_str() {
                HOLDING => write.on_success(Event::normal(deployment.object, HOLDING, new.message.as_str())),
                _ => write.on_success(Event::warning(deployment.object, "RolloutBlocked", new.message.as_str())),
            };
        }
        Some(write)
    }

    fn status(&mut self) -> Status {
        let deployment = self.deployment;
        let sum = |count: fn(&Version) -> i64| self.counted().map(count).sum::<i64>();
        let available_replicas = sum(|version| version.set.status.available_replicas);
        let keeps_state = deployment.spec.strategy.is_gated() || model::wants_auto_rollback(deployment.meta);
        let mut status = Status {
            observed_generation: deployment.meta.generation,
            replicas: sum(|version| version.set.status.replicas),
            updated_replicas: self.versions.current().map_or(0, |current| current.set.status.replicas),
            ready_replicas: sum(|version| version.set.status.ready_replicas),
            available_replicas,
            unavailable_replicas: (sum(|version| version.size) - available_replicas).max(0),
            conditions: deployment.status.conditions.clone(),
            collision_count: (self.collisions > 0).then_some(self.collisions),
            rollout: keeps_state.then(|| self.rollout.clone()),
        };
        let available = if available_replicas >= deployment.spec.min_available() {
            Condition::new("Available", true, "MinimumReplicasAvailable", "Deployment has minimum availability.")
        } else {
            let message = "Deployment does not have minimum availability.";
            Condition::new("Available", false, "MinimumReplicasUnavailable", message)
        };
        let now = self.now.time();
        keep_or_set(&mut status.conditions, available, now);
        self.judge_progress(&mut status);
        match self.versions.iter().rev().find_map(|version| version.set.status.conditions.get(REPLICA_FAILURE)) {
            Some(failure) => keep_or_set(&mut status.conditions, failure.clone(), now),
            None => status.conditions.remove(REPLICA_FAILURE),
        }
        status
    }

    /// Sets the Progressing condition, whose update time is when the rollout last moved.
    fn judge_progress(&mut self, status: &mut Status) {
        let (deployment, now) = (self.deployment, self.now.time());
        let old = deployment.status.conditions.get(PROGRESSING).filter(|_| !self.is_new_rollout());
        let reason = old.map_or("", |old| &old.reason);
        let subject = match self.versions.current() {
            Some(current) => format!("ReplicaSet {:?}", current.set.meta.name),
            None => format!("Deployment {:?}", deployment.meta.name),
        };
        let say = |holds, reason, what: &str| Condition::new(PROGRESSING, holds, reason, format!("{subject} {what}."));
        let is_untouched = |current: &Version| current.set.meta.generation == 1 && current.set.status.replicas == 0;
        let moved = has_moved(&deployment.status, status);
        let conditions = &mut status.conditions;
        if let Some(Stall(stall)) = &self.stall {
            return keep_or_set(conditions, Condition::clone(stall), now);
        }
        let Some(deadline) = deployment.spec.deadline_seconds() else { return conditions.remove(PROGRESSING) };
        if deployment.spec.paused {
            if reason != TIMED_OUT {
                keep_or_set(conditions, undecided(PAUSED, "Deployment is paused"), now);
            }
            return;
        }
        // Once a rollout is over, pods that fail or are added later are no matter of progress.
        if self.is_complete() || (reason == COMPLETE && status.replicas == status.updated_replicas) {
            return keep_or_set(conditions, say(true, COMPLETE, "has successfully progressed"), now);
        }
        match reason {
            "" if self.versions.current().is_some_and(is_untouched) => {
                let message = subject.replace("ReplicaSet", "Created new replica set");
                set(conditions, Condition::new(PROGRESSING, true, CREATED, message), now);
            }
            PAUSED if !moved => set(conditions, undecided(RESUMED, "Deployment is resumed"), now),
            TIMED_OUT if !moved => return,
            CREATED | UPDATED | RESUMED if !moved => {}
            _ => set(conditions, say(true, UPDATED, "is progressing"), now),
        }
        // One more second, since the stored time was rounded down.
        let since = conditions.get(PROGRESSING).and_then(|progressing| progressing.last_update_time).unwrap_or(now);
        match since.plus_seconds(deadline + 1).from_now(self.now.wall) {
            left if left.is_zero() => set(conditions, say(false, TIMED_OUT, "has timed out progressing"), now),
            left => self.plan.wake_within(left),
        }
    }
}

fn has_moved(old: &Status, new: &Status) -> bool {
    new.updated_replicas > old.updated_replicas
        || new.replicas - new.updated_replicas < old.replicas - old.updated_replicas
        || new.ready_replicas > old.ready_replicas
        || new.available_replicas > old.available_replicas
}

fn set(conditions: &mut Conditions, condition: Condition, now: Time) {
    conditions.set(Condition { last_update_time: Some(now), ..condition }, now);
}

/// Leaves the times alone if the condition says nothing new.
fn keep_or_set(conditions: &mut Conditions, new: Condition, now: Time) {
    let is_same =
        |old: &Condition| (&old.status, &old.reason, &old.message) == (&new.status, &new.reason, &new.message);
    if !conditions.get(&new.kind).is_some_and(is_same) {
        set(conditions, new, now);
    }
}
