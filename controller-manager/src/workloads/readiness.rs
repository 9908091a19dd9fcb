//! `minReadySeconds`, timed by the control plane's own clock: a node's may be hours off.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::Name;
use kelpie_api::pod::Pod;
use kelpie_api::time::Time;
use kelpie_client::{Change, Now, Ref};

use super::pods;

/// The ready pods of one workload, and since when each has been seen ready.
#[derive(Debug, Default)]
pub struct Readiness {
    /// By UID, the uptime at which each was first seen ready; `None` once it is vouched for.
    since: HashMap<Name, Option<Duration>>,
    /// How many have each uptime, so that counting looks only at those that are still warming up.
    arrivals: BTreeMap<Duration, i64>,
    /// Pods that were ready before this controller first saw them.
    inherited: Vec<(Option<Time>, Name)>,
}

impl Readiness {
    /// Takes note of the new side of a change. Call [`Self::forget`] for a pod that has left the workload.
    pub fn update(&mut self, pod: Ref<Pod>, change: &Change, now: Now) {
        let uid = &pod.meta.uid;
        if !pods::is_serving(pod) {
            return self.forget(uid);
        }
        if !self.since.contains_key(uid) {
            self.since.insert(uid.clone(), Some(now.uptime));
            *self.arrivals.entry(now.uptime).or_default() += 1;
            if matches!(change, Change::Added(_)) {
                self.inherited.push((pods::ready_stamp(&pod), uid.clone()));
            }
        }
    }

    pub fn forget(&mut self, uid: &Name) {
        if let Some(Some(since)) = self.since.remove(uid) {
            self.withdraw(since);
        }
    }

    fn withdraw(&mut self, since: Duration) {
        match self.arrivals.get_mut(&since) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.arrivals.remove(&since)),
        }
    }

    /// A new leader has seen no pod become ready. So that availability does not dip at every change of
    /// leader, it believes the count that the last one left in the workload's status.
    pub fn vouch_for(&mut self, available: i64) {
        let mut inherited = std::mem::take(&mut self.inherited);
        inherited.sort();
        for (_, uid) in inherited.into_iter().take(available.try_into().unwrap_or(0)) {
            if let Some(since) = self.since.get_mut(&uid).and_then(Option::take) {
                self.withdraw(since);
            }
        }
    }

    pub fn ready(&self) -> i64 {
        self.since.len() as i64
    }

    /// How many have been ready for `min_ready`, and how long until one more has.
    pub fn available(&self, min_ready: Duration, now: Now) -> (i64, Option<Duration>) {
        let warming = self.arrivals.iter().rev().take_while(|(since, _)| **since + min_ready > now.uptime);
        warming.fold((self.ready(), None), |(available, _), (since, count)| {
            (available - count, Some(*since + min_ready - now.uptime))
        })
    }

    /// How long until this pod is available: zero if it is, `None` if it is not even ready.
    pub fn wait(&self, uid: &Name, min_ready: Duration, now: Now) -> Option<Duration> {
        let since = self.since.get(uid)?;
        Some(since.map_or(Duration::ZERO, |since| (since + min_ready).saturating_sub(now.uptime)))
    }

    pub fn is_available(&self, uid: &Name, min_ready: Duration, now: Now) -> bool {
        self.wait(uid, min_ready, now) == Some(Duration::ZERO)
    }
}
