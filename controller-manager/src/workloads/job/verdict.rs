//! Decides whether a Job has succeeded or failed.

use kelpie_api::Condition;
use kelpie_client::{Now, Plan, Ref};

use super::model::{self, FAILURE_TARGET, Job, SUCCESS_CRITERIA_MET};
use super::tally::Tally;

const POD_FAILURE_POLICY: &str = "PodFailurePolicy";
const BACKOFF_LIMIT: &str = "BackoffLimitExceeded";
const DEADLINE: &str = "DeadlineExceeded";
const MAX_FAILED_INDEXES: &str = "MaxFailedIndexesExceeded";
const FAILED_INDEXES: &str = "FailedIndexes";

/// The end that the Job is now heading for, if any. Failure is looked for first.
pub fn reach(job: Ref<Job>, tally: &Tally, now: Now, plan: &mut Plan) -> Option<Condition> {
    let failure = failure(job, tally, now, plan).map(|(reason, why)| Condition::new(FAILURE_TARGET, true, reason, why));
    failure.or_else(|| success(job, tally).map(|(reason, why)| Condition::new(SUCCESS_CRITERIA_MET, true, reason, why)))
}

fn failure<'a>(job: Ref<Job>, tally: &'a Tally, now: Now, plan: &mut Plan) -> Option<(&'static str, &'a str)> {
    let (spec, status) = (&job.spec, &tally.status);
    if let Some(why) = &tally.fatal {
        return Some((POD_FAILURE_POLICY, why));
    }
    let restarts: i64 = tally.active.iter().map(|pod| model::restarts(pod)).sum();
    if tally.failed() > spec.backoff_limit || restarts >= spec.backoff_limit.max(1) {
        return Some((BACKOFF_LIMIT, "Job has reached the specified backoff limit"));
    }
    if let Some((start, seconds)) = status.start_time.zip(spec.active_deadline_seconds).filter(|_| !spec.suspend) {
        match start.plus_seconds(seconds).from_now(now.wall) {
            left if left.is_zero() => return Some((DEADLINE, "Job was active longer than specified deadline")),
            left => plan.wake_within(left),
        }
    }
    let failed = status.failed_indexes.as_ref()?.count();
    if spec.max_failed_indexes.is_some_and(|most| failed > most) {
        return Some((MAX_FAILED_INDEXES, "Job has exceeded the specified maximal number of failed indexes"));
    }
    (failed > 0 && failed + status.succeeded >= spec.completions?).then_some((FAILED_INDEXES, "Job has failed indexes"))
}

fn success(job: Ref<Job>, tally: &Tally) -> Option<(&'static str, String)> {
    let mut rules = job.spec.success_policy.iter().flat_map(|policy| &policy.rules);
    if let Some(number) = rules.position(|rule| rule.is_met(&tally.status.completed_indexes)) {
        return Some(("SuccessPolicy", format!("Matched rules at index {number}")));
    }
    // Without `completions`, one success means that the work is done, and the other pods finish by themselves.
    (tally.succeeded() >= job.spec.completions.unwrap_or(1) && tally.active.is_empty())
        .then(|| ("CompletionsReached", "Reached expected number of succeeded pods".to_owned()))
}

/// The Event for a failure has the reason of its condition.
pub fn event_reason(reason: &str) -> &'static str {
    let known = [POD_FAILURE_POLICY, BACKOFF_LIMIT, DEADLINE, MAX_FAILED_INDEXES, FAILED_INDEXES];
    known.into_iter().find(|known| *known == reason).unwrap_or("Failed")
}
