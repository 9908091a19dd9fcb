//! The running count of one ReplicaSet's pods. Terminating pods are not in it.

use std::collections::BTreeSet;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::time::Time;
use kelpie_api::{Labels, Name};
use kelpie_client::{Now, Ref};

use crate::workloads::failures::Failures;
use crate::workloads::pods::Transition;
use crate::workloads::readiness::Readiness;

#[derive(Default)]
pub struct Census {
    /// How many active pods have each set of labels. There is rarely more than one set.
    active: HashMap<Labels, i64>,
    finished: BTreeSet<(Option<Time>, Name)>,
    pub readiness: Readiness,
    pub failures: Failures,
}

impl Census {
    /// Nothing that becomes of a terminating pod matters: it has been replaced already.
    pub fn is_changed_by(transition: &Transition) -> bool {
        transition.is_notable() && (counted(transition.old).is_some() || counted(transition.new).is_some())
    }

    pub fn observe(&mut self, transition: &Transition, now: Now) {
        counted(transition.old).into_iter().for_each(|old| self.remove(old));
        counted(transition.new).into_iter().for_each(|new| self.add(new));
        self.readiness.observe(transition, now);
        self.failures.observe(transition, now);
    }

    fn add(&mut self, pod: Ref<Pod>) {
        if pod.is_finished() {
            self.finished.insert((pod.meta.creation_timestamp, pod.meta.name.clone()));
        } else if let Some(count) = self.active.get_mut(&pod.meta.labels) {
            *count += 1;
        } else {
            self.active.insert(pod.meta.labels.clone(), 1);
        }
    }

    fn remove(&mut self, pod: Ref<Pod>) {
        if pod.is_finished() {
            self.finished.remove(&(pod.meta.creation_timestamp, pod.meta.name.clone()));
            return;
        }
        match self.active.get_mut(&pod.meta.labels) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.active.remove(&pod.meta.labels)),
        }
    }

    pub fn active(&self) -> i64 {
        self.active.values().sum()
    }

    /// How many active pods have all of these labels.
    pub fn labelled(&self, wanted: &Labels) -> i64 {
        self.active.iter().filter(|(labels, _)| labels.includes(wanted)).map(|(_, count)| count).sum()
    }

    pub fn finished_newest_first(&self) -> impl Iterator<Item = &Name> {
        self.finished.iter().rev().map(|(_, name)| name)
    }
}

fn counted(pod: Option<Ref<Pod>>) -> Option<Ref<Pod>> {
    pod.filter(|pod| !pod.meta.is_terminating())
}
