//! The running count of one ReplicaSet's pods. Terminating pods are not in it.

use std::collections::BTreeSet;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::time::Time;
use kelpie_api::{Labels, Name};
use kelpie_client::Ref;

use super::failures::Failures;
use crate::workloads::readiness::Readiness;

/// All that a census knows of a pod. A change that leaves this alone wakes nobody.
#[derive(PartialEq)]
pub struct Standing<'a> {
    finished: bool,
    ready: bool,
    labels: &'a Labels,
}

impl<'a> Standing<'a> {
    pub fn of(pod: Ref<'a, Pod>) -> Self {
        Self { finished: pod.is_finished(), ready: pod.is_ready(), labels: &pod.meta.labels }
    }
}

#[derive(Default)]
pub struct Census {
    /// How many active pods have each set of labels. There is rarely more than one set.
    active: HashMap<Labels, i64>,
    finished: BTreeSet<(Option<Time>, Name)>,
    pub readiness: Readiness,
    pub failures: Failures,
}

impl Census {
    pub fn add(&mut self, pod: Ref<Pod>) {
        if pod.is_finished() {
            self.finished.insert((pod.meta.creation_timestamp, pod.meta.name.clone()));
        } else if let Some(count) = self.active.get_mut(&pod.meta.labels) {
            *count += 1;
        } else {
            self.active.insert(pod.meta.labels.clone(), 1);
        }
    }

    pub fn remove(&mut self, pod: Ref<Pod>) {
        if pod.is_finished() {
            self.finished.remove(&(pod.meta.creation_timestamp, pod.meta.name.clone()));
            return;
        }
        match self.active.get_mut(&pod.meta.labels) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.active.remove(&pod.meta.labels)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && self.finished.is_empty()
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
