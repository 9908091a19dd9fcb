//! Moves each Deployment's pods from one version to the next, with a ReplicaSet for each version.
//!
//! A plan takes one step: [`versions`] holds the ReplicaSets and the sizes they should get, a strategy
//! changes those sizes, and [`progress`] reports. All that must be remembered is in the objects.

mod blue_green;
mod canary;
mod model;
mod progress;
mod rolling;
mod routing;
#[cfg(test)]
mod tests;
mod versions;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::rollout::{self, RolloutStatus};
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Event, Now, Outcome, Plan, Ref, Verb, View, Wake, Write};

use self::model::{Deployment, StrategyType};
use self::progress::Stall;
use self::routing::Routing;
use self::versions::Versions;
use super::adoption::Adoption;
use super::replica_set::ReplicaSet;
use super::template;

/// Names collide by chance once in a lifetime. Beyond this, something is rewriting each new ReplicaSet.
const MAX_COLLISIONS: i64 = 32;

#[derive(Default)]
pub struct Deployments {
    adoption: Adoption,
    routing: Routing,
    /// By UID, the ReplicaSets whose last pods a Recreate is waiting for.
    draining: HashMap<Name, Key>,
    /// Why the API server would not create a Deployment's new ReplicaSet.
    refusals: HashMap<Key, String>,
}

/// One plan in the making.
struct Step<'a> {
    deployment: Ref<'a, Deployment>,
    view: &'a View,
    now: Now,
    versions: Versions<'a>,
    /// What `status.rollout` should be.
    rollout: RolloutStatus,
    /// Why nothing is moving, if that is so.
    stall: Option<Stall>,
    collisions: i64,
    plan: Plan,
}

impl Controller for Deployments {
    type Key = Key;
    const NAME: &'static str = "deployment-controller";
    const URGENT: bool = true;

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            self.observe_pod(change, wake);
        } else if change.is(&kinds::REPLICA_SET) {
            self.adoption.observe_dependent(change, &kinds::DEPLOYMENT, wake);
            wake.itself_or_controller(&kinds::DEPLOYMENT, change);
            if change.after().is_none() {
                self.draining.remove(&change.object().meta.uid);
            }
        } else if change.is(&kinds::SERVICE) {
            self.routing.observe_service(change, wake);
        } else if let Some(deployment) = change.object().cast::<Deployment>() {
            self.adoption.observe_owner(change, &deployment.spec.selector);
            self.routing.observe_deployment(change);
            wake.key(deployment.meta.key());
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let refusal = self.refusals.remove(key);
        let Some(deployment) = view.get::<Deployment>(key) else {
            return self.routing.unpin_unused(key, None, view).into_iter().collect();
        };
        let mut chores = self.adoption.plan::<ReplicaSet>(deployment.object, view, |_| true);
        chores.extend(self.routing.unpin_unused(key, Some(&deployment), view));
        let versions = Versions::of(deployment, view);
        // A ReplicaSet that has not answered its last change may be creating or deleting pods that
        // nobody can count yet. Its answer wakes this key.
        if !chores.is_empty() || !versions.are_observed() {
            return chores.into_iter().collect();
        }
        let mut step = Step {
            rollout: versions.recall(),
            collisions: deployment.status.collision_count.unwrap_or(0),
            deployment,
            view,
            now,
            versions,
            stall: None,
            plan: Plan::default(),
        };
        if !deployment.meta.is_terminating() {
            step.take(refusal);
        }
        for set in step.versions.awaited() {
            self.draining.insert(set.meta.uid.clone(), key.clone());
        }
        step.finish()
    }

    fn settled(&mut self, key: &Key, writes: &[Write], outcomes: &[Outcome], _: &mut Wake<Key>) {
        for (write, outcome) in writes.iter().zip(outcomes) {
            if let Outcome::Refused(status) = outcome
                && write.verb == Verb::Create
                && !outcome.is_stale()
            {
                self.refusals.insert(key.clone(), status.message.clone());
            }
        }
    }
}

impl Deployments {
    /// A ReplicaSet's status leaves out terminating pods, and a Recreate must wait for those too.
    fn observe_pod(&mut self, change: &Change, wake: &mut Wake<Key>) {
        let Some(set) = change.before().and_then(|old| old.meta.controller()) else { return };
        let lingers = |pod: Ref<Pod>| !pod.is_finished() && pod.meta.controller() == Some(set);
        if self.draining.contains_key(&set.uid) && !change.after().and_then(|new| new.cast()).is_some_and(lingers) {
            wake.keys(self.draining.remove(&set.uid));
        }
    }
}

impl Step<'_> {
    fn take(&mut self, refusal: Option<String>) {
        let spec = &self.deployment.value.spec;
        if self.roll_back() {
            return;
        }
        if !self.versions.has_current() && !spec.paused {
            if !(self.versions.are_drained() && rolling::follow_scale(&mut self.versions)) {
                self.create_version(refusal);
            }
            return;
        }
        if !self.versions.is_numbered() {
            return;
        }
        // A paused trial keeps its shares through scaling, but one that has no pods yet does not begin.
        let is_held_back = spec.paused && self.versions.iter().next_back().is_some_and(|head| head.size == 0);
        match spec.strategy.kind {
            StrategyType::BlueGreen if !is_held_back => blue_green::take(self),
            StrategyType::Canary if !is_held_back => canary::take(self),
            _ if !self.versions.are_drained() || rolling::follow_scale(&mut self.versions) || spec.paused => {}
            StrategyType::Recreate => rolling::recreate(&mut self.versions, self.view),
            _ => rolling::roll(&mut self.versions),
        }
    }

    /// Whether the state that this plan has reached is already in the Deployment's status. A strategy acts
    /// only on recorded state, so that a new leader carries on from the same place.
    fn is_recorded(&self) -> bool {
        self.deployment.status.rollout.as_ref() == Some(&self.rollout)
    }

    fn create_version(&mut self, refusal: Option<String>) {
        let deployment = self.deployment;
        let hash = deployment.spec.template.digest.hash(self.collisions);
        let key = Key::new(deployment.meta.namespace.clone(), template::child_name(&deployment.meta.name, &hash));
        if self.view.object(&kinds::REPLICA_SET, &key).is_none() {
            self.plan.write(self.versions.create(&key.name, &hash, rolling::first_size(&self.versions)));
            self.stall = refusal.map(|why| Stall::cannot_create(&key.name, &why));
        } else if self.collisions < MAX_COLLISIONS {
            self.collisions += 1;
        } else {
            self.stall = Some(Stall::cannot_create(&key.name, "the name is taken, as were all those tried before it"));
        }
    }

    /// Returns to the last healthy version if the deadline has passed and the Deployment asks for that.
    fn roll_back(&mut self) -> bool {
        let deployment = self.deployment;
        let due = model::wants_auto_rollback(deployment.meta) && !deployment.spec.paused && self.has_timed_out();
        let Some(stable) = self.versions.with_hash(&self.rollout.stable_hash).filter(|_| due) else { return false };
        if self.versions.is_current(stable) {
            return false;
        }
        let stable = &self.versions[stable];
        let mut restored = deployment.object.to_value();
        rollout::restore(&mut restored, &stable.set.object.to_value());
        let message = format!("Rolled back to revision {}: the progress deadline has passed", stable.revision);
        let event = Event::warning(deployment.object, "DeploymentRollback", message);
        self.plan.write(Write::update(deployment.object, restored).on_success(event));
        true
    }

    fn finish(mut self) -> Plan {
        let deployment = self.deployment;
        if self.plan.writes.iter().any(|write| write.kind.is(&kinds::DEPLOYMENT)) {
            return self.plan;
        }
        // Until the current version has a ReplicaSet and a number, the status is left to describe the last
        // rollout. That spares a write, and is how the last healthy version is known.
        let has_news = self.stall.is_some() || self.collisions != deployment.status.collision_count.unwrap_or(0);
        let idle = deployment.spec.paused || deployment.meta.is_terminating();
        let reports = self.versions.is_numbered() && (self.versions.has_current() || idle || has_news);
        let report = if reports { self.report() } else { None };
        if !deployment.meta.is_terminating() {
            self.plan.writes.extend(self.versions.patches());
            if deployment.spec.paused || self.is_complete() {
                self.plan.writes.extend(self.versions.trim(&self.rollout));
            }
        }
        self.plan.writes.extend(report);
        self.plan
    }
}
