//! `minReadySeconds`, timed by the control plane's own clock: a node's may be hours off.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::Name;
use kelpie_api::time::Time;
use kelpie_client::Now;

use super::pods::{self, Transition};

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
    pub fn observe(&mut self, transition: &Transition, now: Now) {
        match (transition.old, transition.new.filter(|new| pods::is_serving(*new))) {
            (_, Some(new)) if self.since.contains_key(&new.meta.uid) => {}
            (old, Some(new)) => {
                self.since.insert(new.meta.uid.clone(), Some(now.uptime));
                *self.arrivals.entry(now.uptime).or_default() += 1;
                if old.is_none() {
                    self.inherited.push((pods::ready_stamp(&new), new.meta.uid.clone()));
                }
            }
            (old, None) => {
                if let Some(since) = old.and_then(|old| self.since.remove(&old.meta.uid)).flatten() {
                    self.withdraw(since);
                }
            }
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
