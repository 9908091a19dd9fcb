//! What is remembered of one Job's pods, so that a plan need not look at those that are done with.

use std::collections::BTreeMap;
use std::time::Duration;

use kelpie_api::Name;
use kelpie_api::pod::{Phase, Pod};
use kelpie_api::time::Time;
use kelpie_client::{Backoff, Now, Ref};

use super::FINALIZER;
use super::model::{self, Job};
use crate::workloads::pods::Transition;

/// Before the pod that follows a failure.
const RETRY: Backoff = Backoff { first: Duration::from_secs(10), most: Duration::from_secs(600) };
/// By this many failures in a row the delay has reached its cap.
const MAX_STREAK: usize = 7;

#[derive(Default)]
pub struct Ledger {
    /// The pods that still run or still have the finalizer, and when each ended, if it has.
    open: BTreeMap<Name, Option<Time>>,
    /// When the failures since the last success happened, in order.
    streak: Vec<Time>,
    last_success: Option<Time>,
}

impl Ledger {
    /// Returns whether the change needs a plan.
    pub fn observe(&mut self, job: Ref<Job>, transition: &Transition, now: Now) -> bool {
        let Some(pod) = transition.new else {
            return transition.old.is_some_and(|old| self.open.remove(&old.meta.name).is_some());
        };
        let has_ended = |pod: Ref<Pod>| pod.status.phase == Phase::Succeeded || job.spec.has_failed(pod);
        let mut ended = self.open.get(&pod.meta.name).copied().flatten();
        if has_ended(pod) && !transition.old.is_some_and(has_ended) {
            // A node's clock is trusted only for what happened before this controller was there to see it.
            let time =
                finish_stamp(pod).filter(|_| transition.old.is_none()).map_or(now.time(), |time| time.min(now.time()));
            ended = Some(time);
            // Without the finalizer, it is a pod that the controller itself deleted.
            if pod.meta.has_finalizer(FINALIZER) || !pod.meta.is_terminating() {
                self.note_end(pod.status.phase == Phase::Succeeded, time);
            }
        }
        let was_open = if pod.is_finished() && !pod.meta.has_finalizer(FINALIZER) {
            self.open.remove(&pod.meta.name).is_some()
        } else {
            self.open.insert(pod.meta.name.clone(), ended);
            true
        };
        let details = |pod: Ref<Pod>| (pod.meta.has_finalizer(FINALIZER), model::restarts(&pod));
        was_open && (transition.is_notable() || transition.old.map(details) != Some(details(pod)))
    }

    fn note_end(&mut self, succeeded: bool, time: Time) {
        if succeeded {
            self.last_success = self.last_success.max(Some(time));
            self.streak.retain(|failure| *failure > time);
        } else if self.last_success <= Some(time) {
            self.streak.insert(self.streak.partition_point(|failure| *failure <= time), time);
            self.streak.drain(..self.streak.len().saturating_sub(MAX_STREAK));
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &Name> {
        self.open.keys()
    }

    pub fn ended(&self, pod: &Name) -> Option<Time> {
        *self.open.get(pod)?
    }

    /// How long until the next pod may be created.
    pub fn delay(&self, now: Now) -> Duration {
        self.streak.last().map_or(Duration::ZERO, |last| delay_after(*last, self.streak.len() as i64, now))
    }
}

/// What is left of the delay after this many failures.
pub fn delay_after(last: Time, failures: i64, now: Now) -> Duration {
    let delay = RETRY.after(failures.try_into().unwrap_or(u32::MAX));
    last.plus_seconds(delay.as_secs() as i64).from_now(now.wall)
}

fn finish_stamp(pod: Ref<Pod>) -> Option<Time> {
    let containers = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let finished = containers.filter_map(|container| container.state.terminated.as_ref()?.finished_at).max();
    finished.or(pod.meta.deletion_timestamp).or(pod.meta.creation_timestamp)
}
