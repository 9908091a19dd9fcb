//! Runs one pod of each DaemonSet on every node that it fits.
//!
//! Each node is assessed on its own, and again only when it or its pods change. The [`Fleet`] keeps the
//! sums that the status and a rolling update need.

mod fleet;
mod model;
mod site;
#[cfg(test)]
mod tests;

use kelpie_api::node::Node;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, kinds};
use kelpie_client::{Change, Controller, Event, Now, Object, Plan, View, Wake, Write};
use serde_json::json;

use self::fleet::Fleet;
use self::model::{DaemonSet, Placement, Status};
use self::site::Survey;
use super::adoption::Adoption;
use super::history::{self, History, LABEL_REVISION, Subject};
use super::pods::{MAX_WRITES_PER_PLAN, Memories, Transition};
use super::seconds;

#[derive(Default)]
pub struct DaemonSets {
    adoption: Adoption,
    history: History,
    fleets: Memories<Fleet>,
}

impl Controller for DaemonSets {
    type Key = Key;
    const NAME: &'static str = "daemonset-controller";

    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            self.adoption.observe_dependent(change, &kinds::DAEMON_SET, wake);
            for transition in Transition::of(change, &kinds::DAEMON_SET) {
                let fleet = self.fleets.find(&transition.owner, &kinds::DAEMON_SET, view);
                if fleet.is_some_and(|fleet| fleet.observe(&transition, now)) {
                    wake.key(transition.owner.key);
                }
            }
        } else if change.is(&kinds::NODE) && alters_fit(change) {
            for (owner, fleet) in self.fleets.iter_mut() {
                fleet.revisit(change.object().meta.name.clone());
                wake.key(owner.key.clone());
            }
        } else if change.is(&kinds::CONTROLLER_REVISION) {
            self.history.observe_revision(change, &kinds::DAEMON_SET, wake);
        } else if let Some(set) = change.object().cast::<DaemonSet>() {
            self.adoption.observe_owner(change, &set.spec.selector);
            self.history.observe_owner(change, &set.spec.selector);
            self.fleets.observe_owner(change);
            wake.key(set.meta.key());
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(set) = view.get::<DaemonSet>(key) else { return Plan::default() };
        let Some(placement) = set.object.project::<Placement>() else { return Plan::default() };
        let adoptions = self.adoption.plan::<Pod>(set.object, view, |_| true);
        if !adoptions.is_empty() {
            return adoptions.into_iter().collect();
        }
        let subject = Subject {
            owner: set.object,
            template: &set.value.spec.template,
            hash_label: LABEL_REVISION,
            collisions: set.status.collision_count,
        };
        let newest = match self.history.newest(&subject, view) {
            Ok(newest) => newest,
            Err(writes) => return writes.into_iter().collect(),
        };
        let hash = newest.meta.labels.get(LABEL_REVISION).unwrap_or_default();
        let fleet = self.fleets.of(set.meta);
        fleet.readiness.vouch_for(set.status.number_available);

        let mut plan = Plan::default();
        let delays_failed = fleet.failures.hold_back(set.spec.template.digest, now, &mut plan) > 0;
        let survey = Survey::new(set, placement, hash, delays_failed, view, now);
        fleet.assess(&survey, &mut plan);
        fleet.roll(&survey, &mut plan);
        plan.writes.truncate(if set.meta.is_terminating() { 0 } else { MAX_WRITES_PER_PLAN });
        if let Some(why) = fleet.failures.explanation().filter(|_| delays_failed) {
            plan.events.push(Event::warning(set.object, "FailedDaemonPod", why));
        }

        let sums = fleet.sums();
        if sums.updated == sums.desired && plan.writes.is_empty() {
            let is_used = |old: history::Revision| {
                old.meta.uid == newest.meta.uid
                    || old.meta.labels.get(LABEL_REVISION).is_some_and(|hash| fleet.runs(hash))
            };
            plan.writes.extend(history::trim(set.object, set.spec.revision_history_limit, view, is_used));
        }
        let (_, next_available) = fleet.readiness.available(seconds(set.spec.min_ready_seconds), now);
        next_available.into_iter().for_each(|delay| plan.wake_within(delay));
        let status = Status {
            observed_generation: set.meta.generation,
            desired_number_scheduled: sums.desired,
            current_number_scheduled: sums.scheduled,
            updated_number_scheduled: sums.updated,
            number_misscheduled: sums.misscheduled,
            number_ready: sums.ready,
            number_available: sums.available,
            number_unavailable: sums.desired - sums.available,
            collision_count: set.status.collision_count,
        };
        if status != set.status {
            plan.write(Write::status(set.object, json!(status)));
        }
        plan
    }
}

/// Only a node's labels and taints decide which daemons fit it.
fn alters_fit(change: &Change) -> bool {
    let Change::Updated { old, new } = change else { return true };
    let taints = |node| Object::cast::<Node>(node).map(|node| &node.value.spec.taints);
    old.meta.labels != new.meta.labels || taints(old) != taints(new)
}
