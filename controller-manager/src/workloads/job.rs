//! Runs each Job's pods until enough have succeeded, or too many have failed.
//!
//! Every pod is counted exactly once, whatever is deleted or crashes. A finalizer keeps it until its UID
//! is in `status.uncountedTerminatedPods`; then the finalizer goes; and then the UID is traded for a count.

mod indexes;
mod ledger;
mod model;
mod strays;
mod tally;
#[cfg(test)]
mod tests;
mod verdict;
mod workforce;

use kelpie_api::pod::Pod;
use kelpie_api::{Condition, Key, kinds};
use kelpie_client::{Change, Controller, Event, Now, Plan, Propagation, Ref, View, Wake, Write};
use serde_json::json;

use self::ledger::Ledger;
pub use self::model::{COMPLETE, Job};
use self::model::{FAILED, FAILURE_TARGET, SUCCESS_CRITERIA_MET, SUSPENDED, Status};
pub use self::strays::Strays;
use self::tally::Tally;
use self::workforce::Workforce;
use super::adoption::Adoption;
use super::pods::{self, MAX_WRITES_PER_PLAN, Memories, Transition};
use crate::edit;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";

#[derive(Default)]
pub struct Jobs {
    adoption: Adoption,
    ledgers: Memories<Ledger>,
}

impl Controller for Jobs {
    type Key = Key;
    const NAME: &'static str = "job-controller";

    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            self.adoption.observe_dependent(change, &kinds::JOB, wake);
            for transition in Transition::of(change, &kinds::JOB) {
                let (job, ledger) =
                    (view.get(&transition.owner.key), self.ledgers.find(&transition.owner, &kinds::JOB, view));
                if job.zip(ledger).is_some_and(|(job, ledger)| ledger.observe(job, &transition, now)) {
                    wake.key(transition.owner.key);
                }
            }
        } else if let Some(job) = change.object().cast::<Job>() {
            self.adoption.observe_owner(change, &job.spec.selector);
            self.ledgers.observe_owner(change);
            wake.key(job.meta.key());
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(job) = view.get::<Job>(key).filter(|job| !job.meta.is_terminating()) else { return Plan::default() };
        if let Some(end) = job.end() {
            return expire(job, end, now);
        }
        if !job.is_ours() {
            return Plan::default();
        }
        let adoptions = self.adoption.plan::<Pod>(job.object, view, |_| true);
        if !adoptions.is_empty() {
            return adoptions.into_iter().collect();
        }
        let ledger = &*self.ledgers.of(job.meta);
        let mut tally = Tally::of(job, ledger, view);
        let mut plan = Plan::default();
        if job.aim().is_none() {
            follow_suspension(job, &mut tally.status, now, &mut plan);
            if let Some(aim) = verdict::reach(job, &tally, now, &mut plan) {
                set(&mut tally.status, aim, now);
            } else {
                Workforce { job, tally: &tally, ledger, now }.adjust(&mut plan);
            }
        } else {
            // Pods are stopped only once the reason is on record; it might not be found again without them.
            plan.writes
                .extend(tally.active.iter().take(MAX_WRITES_PER_PLAN).map(|pod| pods::delete(job.object, pod.object)));
        }
        plan.writes.extend(
            tally.counted.iter().take(MAX_WRITES_PER_PLAN).map(|pod| edit::remove_finalizer(pod.object, FINALIZER)),
        );

        let farewell = if tally.is_at_rest() { conclude(job, &mut tally.status, now) } else { None };
        if tally.status != job.status {
            let write = Write::status(job.object, json!(tally.status));
            plan.write(farewell.into_iter().fold(write, Write::on_success));
        }
        plan
    }
}

fn set(status: &mut Status, condition: Condition, now: Now) {
    status.conditions.set(Condition { last_probe_time: Some(now.time()), ..condition }, now.time());
}

fn follow_suspension(job: Ref<Job>, status: &mut Status, now: Now, plan: &mut Plan) {
    let is_change = job.spec.suspend != status.conditions.is_true(SUSPENDED);
    if is_change {
        let (reason, event, message) = if job.spec.suspend {
            ("JobSuspended", "Suspended", "Job suspended")
        } else {
            ("JobResumed", "Resumed", "Job resumed")
        };
        set(status, Condition::new(SUSPENDED, job.spec.suspend, reason, message), now);
        plan.events.push(Event::normal(job.object, event, message));
    }
    // The deadline starts again when a Job is resumed.
    if !job.spec.suspend && (is_change || status.start_time.is_none()) {
        status.start_time = Some(now.time());
    }
}

/// Turns the end that a Job is heading for into the end that it has reached.
fn conclude(job: Ref<Job>, status: &mut Status, now: Now) -> Option<Event> {
    if let Some(target) = status.conditions.get(FAILURE_TARGET).filter(|target| target.is_true()).cloned() {
        set(status, Condition::new(FAILED, true, &target.reason, target.message.clone()), now);
        return Some(Event::warning(job.object, verdict::event_reason(&target.reason), target.message.as_str()));
    }
    let met = status.conditions.get(SUCCESS_CRITERIA_MET).filter(|met| met.is_true())?.clone();
    set(status, Condition::new(COMPLETE, true, &met.reason, met.message), now);
    status.start_time.get_or_insert(now.time());
    status.completion_time = Some(now.time());
    Some(Event::normal(job.object, "Completed", "Job completed"))
}

/// Deletes a finished Job after `ttlSecondsAfterFinished`.
fn expire(job: Ref<Job>, end: &Condition, now: Now) -> Plan {
    let mut plan = Plan::default();
    if let Some((ended, ttl)) = end.last_transition_time.zip(job.spec.ttl_seconds_after_finished) {
        match ended.plus_seconds(ttl).from_now(now.wall) {
            // The condition lets a time to live that was raised meanwhile win.
            left if left.is_zero() => {
                plan.write(Write::delete(job.object).propagation(Propagation::Foreground).if_unchanged(job.object));
            }
            left => plan.wake_within(left),
        }
    }
    plan
}
