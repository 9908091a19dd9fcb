//! Gives each StatefulSet its numbered pods and their claims, and replaces the pods one by one.
//!
//! A name is an identity. Since a pod cannot be created while one of its name exists, and a pod on a lost
//! node goes on existing until that node is known to be dead, no identity ever runs twice.

mod claims;
mod members;
mod model;
#[cfg(test)]
mod tests;

use foldhash::HashSet;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Now, Plan, View, Wake, Write};
use serde_json::json;

use self::members::Members;
use self::model::StatefulSet;
use super::adoption::Adoption;
use super::failures::Failures;
use super::history::{self, History, Subject};
use super::pods::{Memories, Transition};
use super::readiness::Readiness;

#[derive(Default)]
pub struct StatefulSets {
    adoption: Adoption,
    history: History,
    memories: Memories<Memory>,
}

#[derive(Default)]
struct Memory {
    readiness: Readiness,
    failures: Failures,
    /// The UIDs of the pods that have been seen ready.
    once_ready: HashSet<Name>,
}

impl Controller for StatefulSets {
    type Key = Key;
    const NAME: &'static str = "statefulset-controller";

    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            self.observe_pod(change, view, now, wake);
        } else if change.is(&kinds::PERSISTENT_VOLUME_CLAIM) {
            // Its name is TEMPLATE-SET-ORDINAL, where both of the first two may have dashes.
            let claim = &change.object().meta;
            let stem = model::split_ordinal(&claim.name).map_or("", |(stem, _)| stem);
            let sets = stem.match_indices('-').map(|(dash, _)| Key::new(claim.namespace.clone(), &stem[dash + 1..]));
            wake.keys(sets.filter(|set| view.object(&kinds::STATEFUL_SET, set).is_some()));
        } else if change.is(&kinds::CONTROLLER_REVISION) {
            self.history.observe_revision(change, &kinds::STATEFUL_SET, wake);
        } else if let Some(set) = change.object().cast::<StatefulSet>() {
            self.adoption.observe_owner(change, &set.spec.selector);
            self.history.observe_owner(change, &set.spec.selector);
            self.memories.observe_owner(change);
            wake.key(set.meta.key());
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(set) = view.get::<StatefulSet>(key) else { return Plan::default() };
        let adoptions = self.adoption.plan::<Pod>(set.object, view, |pod| model::ordinal(set.meta, pod.meta).is_some());
        if !adoptions.is_empty() {
            return adoptions.into_iter().collect();
        }
        let subject = Subject {
            owner: set.object,
            template: &set.value.spec.template,
            hash_label: "controller.kubernetes.io/hash",
            collisions: set.status.collision_count,
        };
        let update = match self.history.newest(&subject, view) {
            Ok(update) => update,
            Err(writes) => return writes.into_iter().collect(),
        };
        let current = history::named(set.object, &set.status.current_revision, view).unwrap_or(update);
        let memory = self.memories.of(set.meta);
        memory.readiness.vouch_for(set.status.available_replicas);

        let mut plan = Plan::default();
        let delays_failed = memory.failures.hold_back(set.spec.template.digest, now, &mut plan) > 0;
        let members = Members::new(set, [current, update], memory, delays_failed, view, now);
        if !set.meta.is_terminating() {
            members.step(&mut plan);
            plan.writes
                .extend(history::trim(set.object, set.spec.revision_history_limit, view, |old| members.uses(old)));
        }
        let status = members.status(&mut plan);
        if status != set.status {
            plan.write(Write::status(set.object, json!(status)));
        }
        plan
    }
}

impl StatefulSets {
    fn observe_pod(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Key>) {
        self.adoption.observe_dependent(change, &kinds::STATEFUL_SET, wake);
        // Whoever's it was, it held a name that a set may be waiting for.
        if let Change::Removed(pod) = change
            && let Some((set, _)) = model::split_ordinal(&pod.meta.name)
        {
            wake.key(Key::new(pod.meta.namespace.clone(), set));
        }
        for transition in Transition::of(change, &kinds::STATEFUL_SET).filter(Transition::is_notable) {
            let Some(memory) = self.memories.find(&transition.owner, &kinds::STATEFUL_SET, view) else { continue };
            memory.readiness.observe(&transition, now);
            memory.failures.observe(&transition, now);
            match transition.new {
                Some(new) if new.is_ready() => drop(memory.once_ready.insert(new.meta.uid.clone())),
                Some(_) => {}
                None => drop(memory.once_ready.remove(&change.object().meta.uid)),
            }
            wake.key(transition.owner.key);
        }
    }
}
