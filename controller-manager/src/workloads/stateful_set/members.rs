//! The pods of one StatefulSet, and what to do about them next.

use std::collections::BTreeMap;

use kelpie_api::json::Json;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Event, Now, Plan, Ref, View, Write};
use serde_json::{Value, json};

use super::Memory;
use super::claims::Claims;
use super::model::{self, StatefulSet, Status};
use crate::workloads::history::{self, LABEL_REVISION, Revision};
use crate::workloads::pods::{self, MAX_WRITES_PER_PLAN};
use crate::workloads::{seconds, template};

const LABEL_POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const LABEL_POD_INDEX: &str = "apps.kubernetes.io/pod-index";
/// A node reports a new pod as not ready within this long of starting it.
const FIRST_REPORT_SECONDS: i64 = 2;

pub struct Members<'a> {
    set: Ref<'a, StatefulSet>,
    /// What the pods below the partition run.
    current: Revision<'a>,
    /// The set's template.
    update: Revision<'a>,
    pods: BTreeMap<i64, Ref<'a, Pod>>,
    memory: &'a Memory,
    /// Pods that have just failed are to be left for a while.
    delays_failed: bool,
    claims: Claims<'a>,
    view: &'a View,
    now: Now,
}

impl<'a> Members<'a> {
    pub fn new(
        set: Ref<'a, StatefulSet>,
        [current, update]: [Revision<'a>; 2],
        memory: &'a Memory,
        delays_failed: bool,
        view: &'a View,
        now: Now,
    ) -> Self {
        let pods = view.controlled_by::<Pod>(set.object);
        let pods = pods.filter_map(|pod| Some((model::ordinal(set.meta, pod.meta)?, pod))).collect();
        Self { set, current, update, pods, memory, delays_failed, claims: Claims { set, view }, view, now }
    }

    pub fn step(&self, plan: &mut Plan) {
        // Who owns a claim decides whether it outlives its pod, so that is settled before any pod goes.
        plan.writes.extend(self.claims.reassign(&self.pods));
        if !plan.writes.is_empty() {
            return;
        }
        let all_available = self.fill(plan);
        let may_go_on = all_available || !self.set.spec.is_ordered();
        if may_go_on && self.remove_surplus(plan) && plan.writes.is_empty() {
            self.roll(plan);
        }
    }

    /// Creates and repairs the pods that there should be, lowest first. Returns whether all are available.
    fn fill(&self, plan: &mut Plan) -> bool {
        let mut all_available = true;
        for ordinal in self.set.spec.ordinals() {
            let pod = self.pods.get(&ordinal).copied();
            match pod {
                None => self.create(ordinal, plan),
                Some(pod) if pod.meta.is_terminating() => {}
                Some(pod) => self.repair(ordinal, pod, plan),
            }
            all_available &= pod.is_some_and(|pod| self.is_available(pod));
            if (!all_available && self.set.spec.is_ordered()) || plan.writes.len() >= MAX_WRITES_PER_PLAN {
                return false;
            }
        }
        all_available
    }

    fn repair(&self, ordinal: i64, pod: Ref<Pod>, plan: &mut Plan) {
        if pod.is_finished() {
            if !self.delays_failed || pods::was_disrupted(&pod) {
                let message = format!("StatefulSet {} is recreating failed Pod {}", self.set.meta.key(), pod.meta.name);
                plan.write(self.delete(pod).on_success(Event::warning(
                    self.set.object,
                    "RecreatingFailedPod",
                    message,
                )));
            }
        } else if self.is_stuck(ordinal, pod) {
            plan.write(self.delete(pod).if_unchanged(pod.object));
        } else if pod.meta.labels.get(LABEL_POD_NAME) != Some(&pod.meta.name) {
            let labels = json!({LABEL_POD_NAME: pod.meta.name, LABEL_POD_INDEX: ordinal.to_string()});
            plan.write(Write::patch(pod.object, json!({"metadata": {"labels": labels}})));
        } else if pod.spec.node_name.is_empty() {
            // It cannot be scheduled without its claims.
            self.claims.provide(ordinal, plan);
        }
    }

    /// Whether a rolling update would wait for ever on the very pod that it is meant to replace. A pod
    /// that has been ready may hold data, and is given the chance to recover.
    fn is_stuck(&self, ordinal: i64, pod: Ref<Pod>) -> bool {
        let flipped_at = pod.status.conditions.get("Ready").and_then(|ready| ready.last_transition_time);
        // For what a former leader saw, there are the node's own two timestamps.
        let flipped = (flipped_at.zip(pod.status.start_time))
            .is_some_and(|(flipped_at, started)| flipped_at > started.plus_seconds(FIRST_REPORT_SECONDS));
        self.set.spec.partition().is_some_and(|partition| ordinal >= partition)
            && !runs(pod, self.update)
            && !self.memory.once_ready.contains(&pod.meta.uid)
            && !flipped
    }

    /// Deletes the pods beyond the set's size, highest first. Returns whether an update may go ahead.
    fn remove_surplus(&self, plan: &mut Plan) -> bool {
        let wanted = self.set.spec.ordinals();
        let surplus: Vec<Ref<Pod>> =
            self.pods.iter().rev().filter(|(ordinal, _)| !wanted.contains(ordinal)).map(|(_, pod)| *pod).collect();
        let is_ordered = self.set.spec.is_ordered();
        let at_once = if is_ordered { 1 } else { MAX_WRITES_PER_PLAN };
        if !(is_ordered && surplus.iter().any(|pod| pod.meta.is_terminating())) {
            let going = surplus.iter().filter(|pod| !pod.meta.is_terminating()).take(at_once);
            plan.writes.extend(going.map(|pod| self.delete(*pod)));
        }
        surplus.is_empty() || !is_ordered
    }

    /// Deletes the highest outdated pod, once those above it are available.
    fn roll(&self, plan: &mut Plan) {
        let Some(partition) = self.set.spec.partition() else { return };
        let is_done = |ordinal: &i64| {
            self.pods.get(ordinal).is_some_and(|pod| runs(*pod, self.update) && self.is_available(*pod))
        };
        let next = (partition..self.set.spec.ordinals().end).rev().find(|ordinal| !is_done(ordinal));
        let next = next.and_then(|ordinal| self.pods.get(&ordinal));
        let outdated = next.filter(|pod| !runs(**pod, self.update) && !pod.meta.is_terminating());
        plan.writes.extend(outdated.map(|pod| self.delete(*pod)));
    }

    fn create(&self, ordinal: i64, plan: &mut Plan) {
        let (set, name) = (self.set, Name::from(format!("{}-{ordinal}", self.set.meta.name)));
        let what = format!("create Pod {name} in StatefulSet {}", set.meta.name);
        let failure = |why: &str| Event::warning(set.object, "FailedCreate", format!("{what} failed error: {why}"));
        if self.view.object(&kinds::POD, &Key::new(set.meta.namespace.clone(), name.clone())).is_some() {
            plan.events.push(failure("a pod of that name exists, and is not this set's"));
        } else if self.claims.provide(ordinal, plan) {
            let success = Event::normal(set.object, "SuccessfulCreate", format!("{what} successful"));
            plan.write(
                pods::create(set.object, self.new_pod(&name, ordinal)).on_success(success).on_failure(failure("")),
            );
        }
    }

    fn new_pod(&self, name: &Name, ordinal: i64) -> Value {
        let is_held_back = self.set.spec.partition().is_some_and(|partition| ordinal < partition);
        let revision = if is_held_back { self.current } else { self.update };
        let mut pod = template::instantiate(history::template_of(revision), self.set.object);
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["generateName"] = json!(format!("{}-", self.set.meta.name));
        template::mark(&mut pod, "labels", LABEL_REVISION, &revision.meta.name);
        template::mark(&mut pod, "labels", LABEL_POD_NAME, name);
        template::mark(&mut pod, "labels", LABEL_POD_INDEX, ordinal);
        let spec = pod.member_mut("spec");
        *spec.member_mut("hostname") = json!(name);
        *spec.member_mut("subdomain") = json!(self.set.spec.service_name);
        self.claims.mount(ordinal, spec);
        pod
    }

    fn delete(&self, pod: Ref<Pod>) -> Write {
        let (set, what) = (self.set, format!("delete Pod {} in StatefulSet {}", pod.meta.name, self.set.meta.name));
        Write::delete(pod.object)
            .on_success(Event::normal(set.object, "SuccessfulDelete", format!("{what} successful")))
            .on_failure(Event::warning(set.object, "FailedDelete", format!("{what} failed error: ")))
    }

    fn is_available(&self, pod: Ref<Pod>) -> bool {
        self.memory.readiness.is_available(&pod.meta.uid, seconds(self.set.spec.min_ready_seconds), self.now)
    }

    pub fn uses(&self, revision: Revision) -> bool {
        [self.current, self.update].iter().any(|used| used.meta.uid == revision.meta.uid)
            || self.pods.values().any(|pod| runs(*pod, revision))
    }

    pub fn status(&self, plan: &mut Plan) -> Status {
        let (set, readiness) = (self.set, &self.memory.readiness);
        let (available_replicas, next_available) = readiness.available(seconds(set.spec.min_ready_seconds), self.now);
        next_available.into_iter().for_each(|delay| plan.wake_within(delay));
        let count = |revision| {
            self.pods.values().filter(|pod| !pod.meta.is_terminating() && runs(**pod, revision)).count() as i64
        };
        let (replicas, updated_replicas) = (self.pods.len() as i64, count(self.update));
        let is_rolled_out =
            set.spec.partition().is_some() && [replicas, updated_replicas, readiness.ready()] == [set.spec.replicas; 3];
        let current = if is_rolled_out { self.update } else { self.current };
        Status {
            observed_generation: set.meta.generation,
            replicas,
            ready_replicas: readiness.ready().min(replicas),
            available_replicas: available_replicas.min(replicas),
            current_replicas: count(current),
            updated_replicas,
            current_revision: current.meta.name.clone(),
            update_revision: self.update.meta.name.clone(),
            collision_count: set.status.collision_count,
        }
    }
}

fn runs(pod: Ref<Pod>, revision: Revision) -> bool {
    pod.meta.labels.get(LABEL_REVISION) == Some(&revision.meta.name)
}
