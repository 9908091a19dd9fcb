//! Keeps as many pods as each ReplicaSet asks for.
//!
//! Pods are counted as they change, so a plan costs the same for ten pods as for ten thousand.

mod census;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::{Condition, Conditions, Key, Kind, Resource, Selector, kinds};
use kelpie_client::{Change, Controller, Now, Outcome, Plan, Ref, Verb, View, Wake, Write};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::census::Census;
use super::adoption::Adoption;
use super::pods::{self, MAX_WRITES_PER_PLAN, Memories, Transition, Worth};
use super::template::{self, Template};
use super::{is_zero, seconds};

pub const REPLICA_FAILURE: &str = "ReplicaFailure";
/// Enough finished pods to see what went wrong. Older ones are deleted.
const MAX_FINISHED_PODS: usize = 5;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReplicaSet {
    pub spec: Spec,
    pub status: Status,
}

impl Resource for ReplicaSet {
    const KIND: Kind = kinds::REPLICA_SET;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replicas: i64,
    pub min_ready_seconds: i64,
    pub selector: Selector,
    pub template: Template,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub fully_labeled_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub ready_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub available_replicas: i64,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Default)]
pub struct ReplicaSets {
    adoption: Adoption,
    censuses: Memories<Census>,
    /// The sets whose last plan created or deleted pods.
    attempts: HashMap<Key, Attempt>,
}

#[derive(Default)]
struct Attempt {
    status_deferred: bool,
    /// Why the API server said no, if it did.
    refusal: Option<Condition>,
}

impl Controller for ReplicaSets {
    type Key = Key;
    const NAME: &'static str = "replicaset-controller";
    const URGENT: bool = true;

    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            self.adoption.observe_dependent(change, &kinds::REPLICA_SET, wake);
            for transition in Transition::of(change, &kinds::REPLICA_SET).filter(Census::is_changed_by) {
                if let Some(census) = self.censuses.find(&transition.owner, &kinds::REPLICA_SET, view) {
                    census.observe(&transition, now);
                    wake.key(transition.owner.key);
                }
            }
        } else if let Some(set) = change.object().cast::<ReplicaSet>() {
            self.adoption.observe_owner(change, &set.spec.selector);
            wake.key(set.meta.key());
            self.censuses.observe_owner(change);
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let last = self.attempts.remove(key).unwrap_or_default();
        let Some(set) = view.get::<ReplicaSet>(key) else { return Plan::default() };
        let claims = self.adoption.plan::<Pod>(set.object, view, |pod| !pod.is_finished());
        if !claims.is_empty() {
            return claims.into_iter().collect();
        }
        let census = self.censuses.of(set.meta);
        census.readiness.vouch_for(set.status.available_replicas);
        let mut plan = Plan::default();
        if !set.meta.is_terminating() {
            resize(set, census, last.refusal.is_some(), view, now, &mut plan);
        }

        // The pods about to come or go would make the status wrong at once, so it waits for the next
        // plan. It never waits twice, so it keeps up with a set that is always busy.
        let resizing = !plan.writes.is_empty();
        let status_deferred = resizing && !last.status_deferred && last.refusal.is_none();
        if resizing {
            self.attempts.insert(key.clone(), Attempt { status_deferred, refusal: None });
        }
        let status = status(set, census, last.refusal.filter(|_| resizing), now, &mut plan);
        if status != set.status && !status_deferred {
            plan.write(Write::status(set.object, json!(status)));
        }
        plan
    }

    fn settled(&mut self, key: &Key, writes: &[Write], outcomes: &[Outcome], wake: &mut Wake<Key>) {
        let Some(attempt) = self.attempts.get_mut(key) else { return };
        let each = writes.iter().flat_map(|write| std::iter::repeat_n(write, write.copies as usize));
        attempt.refusal = each.zip(outcomes).find_map(|(write, outcome)| match outcome {
            Outcome::Refused(status) if write.kind.is(&kinds::POD) && !outcome.is_stale() => {
                let reason = if write.verb == Verb::Create { "FailedCreate" } else { "FailedDelete" };
                Some(Condition::new(REPLICA_FAILURE, true, reason, &status.message))
            }
            _ => None,
        });
        if attempt.status_deferred {
            wake.key(key.clone());
        }
    }
}

fn resize(set: Ref<ReplicaSet>, census: &mut Census, refused: bool, view: &View, now: Now, plan: &mut Plan) {
    let lacking = set.spec.replicas - census.active();
    let held_back = census.failures.hold_back(set.spec.template.digest, now, plan);
    // After a refusal, one pod is enough to find out whether it still stands.
    let most = if refused { 1 } else { MAX_WRITES_PER_PLAN as i64 };
    if lacking > held_back {
        let copies = (lacking - held_back).min(most) as u32;
        plan.write(pods::create(set.object, template::pod_of(set.object)).copies(copies));
    } else if lacking < 0 {
        let doomed = by_worth(set, census, view, now).into_iter().take((-lacking).min(most) as usize);
        plan.writes.extend(doomed.map(|pod| pods::delete(set.object, pod.object)));
    }
    let stale = census.finished_newest_first().skip(MAX_FINISHED_PODS).take(MAX_WRITES_PER_PLAN);
    let stale = stale.filter_map(|name| view.object(&kinds::POD, &Key::new(set.meta.namespace.clone(), name.clone())));
    plan.writes.extend(stale.map(|pod| Write::delete(pod)));
}

/// The active pods of a set, those that would be missed least first.
fn by_worth<'a>(set: Ref<'a, ReplicaSet>, census: &Census, view: &'a View, now: Now) -> Vec<Ref<'a, Pod>> {
    let active = |owner| view.controlled_by::<Pod>(owner).filter(|pod| pod.is_active(pod.meta));
    // Crowding counts every version of a Deployment, so that a rollout leaves its pods spread out.
    let family: Vec<Ref<ReplicaSet>> = match set.meta.controller().and_then(|parent| view.by_uid(&parent.uid)) {
        Some(parent) => view.controlled_by(parent).collect(),
        None => vec![set],
    };
    let mut crowds: HashMap<&str, usize> = HashMap::default();
    for pod in family.iter().flat_map(|member| active(member.object)) {
        *crowds.entry(&pod.value.spec.node_name).or_default() += 1;
    }
    let mut pods: Vec<Ref<Pod>> = active(set.object).collect();
    pods.sort_by_cached_key(|pod| {
        let mut worth = Worth::of(*pod);
        worth.available = census.readiness.is_available(&pod.meta.uid, seconds(set.spec.min_ready_seconds), now);
        worth.crowding = Reverse(crowds.get(pod.spec.node_name.as_str()).copied().unwrap_or(0));
        worth
    });
    pods
}

fn status(set: Ref<ReplicaSet>, census: &Census, refusal: Option<Condition>, now: Now, plan: &mut Plan) -> Status {
    let (available_replicas, next_available) = census.readiness.available(seconds(set.spec.min_ready_seconds), now);
    next_available.into_iter().for_each(|delay| plan.wake_within(delay));

    let ready_replicas = census.readiness.ready();
    let failing = census.failures.explanation().filter(|_| ready_replicas < set.spec.replicas);
    let failing = failing.map(|message| Condition::new(REPLICA_FAILURE, true, "PodsFailing", message));
    let mut conditions = set.status.conditions.clone();
    match refusal.or(failing) {
        // A refusal names the pod, whose name is new each time. Writing each would defeat the back-off.
        Some(failure) if conditions.get(REPLICA_FAILURE).is_some_and(|old| old.reason == failure.reason) => {}
        Some(failure) => conditions.set(failure, now.time()),
        None => conditions.remove(REPLICA_FAILURE),
    }
    Status {
        observed_generation: set.meta.generation,
        replicas: census.active(),
        fully_labeled_replicas: census.labelled(&set.spec.template.labels),
        ready_replicas,
        available_replicas,
        conditions,
    }
}
