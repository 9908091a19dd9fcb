//! Creates a Job each time that a CronJob's schedule comes due.
//!
//! A Job is named for its minute, so no crash or change of leader can start one time twice.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use jiff::tz::TimeZone;
use kelpie_api::cron::Schedule;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind, Name, Resource, kinds};
use kelpie_client::{Change, Controller, Event, Now, Plan, Propagation, Ref, View, Wake, Write};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::job::{COMPLETE, Job};
use super::pods::MAX_WRITES_PER_PLAN;
use super::template;

/// The time that a Job was made for. One without it was made by hand, and has no part in the schedule.
const ANNOTATION_SCHEDULED: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct CronJob {
    spec: Spec,
    status: Status,
}

impl Resource for CronJob {
    const KIND: Kind = kinds::CRON_JOB;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    schedule: String,
    time_zone: Option<Name>,
    suspend: bool,
    concurrency_policy: Concurrency,
    starting_deadline_seconds: Option<i64>,
    successful_jobs_history_limit: Option<usize>,
    failed_jobs_history_limit: Option<usize>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
enum Concurrency {
    #[default]
    Allow,
    Forbid,
    Replace,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    active: Vec<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_schedule_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_successful_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: Name,
    kind: Name,
    namespace: Name,
    name: Name,
    uid: Name,
    resource_version: Name,
}

pub struct CronJobs;

impl Controller for CronJobs {
    type Key = Key;
    const NAME: &'static str = "cronjob-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::CRON_JOB) || (change.is(&kinds::JOB) && is_notable(change)) {
            wake.itself_or_controller(&kinds::CRON_JOB, change);
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(cron) = view.get::<CronJob>(key) else { return Plan::default() };
        let mut jobs: Vec<Ref<Job>> = view.controlled_by(cron.object).collect();
        jobs.sort_by_key(|job| (job.meta.creation_timestamp, &job.meta.name));
        let mut plan = Plan::default();
        let status = status(cron, &jobs, &mut plan);
        // A Job may be deleted only once its time is on record, or that time would come due again.
        if status != cron.status {
            plan.write(Write::status(cron.object, json!(status)));
        } else if !cron.meta.is_terminating() {
            trim(cron, &jobs, &mut plan);
            start_due(cron, &jobs, view, now, &mut plan);
        }
        plan
    }
}

/// Whether a Job came, went, ended or changed hands.
fn is_notable(change: &Change) -> bool {
    let Change::Updated { old, new } = change else { return true };
    let [had_ended, has_ended] = [old, new].map(|job| job.cast::<Job>().map(|job| job.end().is_some()));
    had_ended != has_ended || old.meta.controller() != new.meta.controller()
}

fn scheduled_time(job: &Ref<Job>) -> Option<Time> {
    Time::parse(job.meta.annotations.get(ANNOTATION_SCHEDULED)?)
}

fn is_running(job: &&Ref<Job>) -> bool {
    job.end().is_none() && scheduled_time(job).is_some()
}

fn status(cron: Ref<CronJob>, jobs: &[Ref<Job>], plan: &mut Plan) -> Status {
    let old = &cron.status;
    for listed in &old.active {
        let name = &listed.name;
        let (reason, message) = match jobs.iter().find(|job| job.meta.uid == listed.uid).map(|job| job.value.end()) {
            Some(None) => continue,
            Some(Some(end)) => ("SawCompletedJob", format!("Saw completed job: {name}, condition: {}", end.kind)),
            None => ("MissingJob", format!("Active job went missing: {name}")),
        };
        plan.events.push(Event::normal(cron.object, reason, message));
    }
    let reference = |job: &Ref<Job>| {
        old.active.iter().find(|listed| listed.uid == job.meta.uid).cloned().unwrap_or_else(|| Reference {
            api_version: kinds::JOB.api_version().into(),
            kind: kinds::JOB.kind,
            namespace: job.meta.namespace.clone(),
            name: job.meta.name.clone(),
            uid: job.meta.uid.clone(),
            resource_version: job.meta.revision.to_string().into(),
        })
    };
    Status {
        active: jobs.iter().filter(is_running).map(reference).collect(),
        last_schedule_time: jobs.iter().filter_map(scheduled_time).chain(old.last_schedule_time).max(),
        last_successful_time: jobs
            .iter()
            .filter_map(|job| job.status.completion_time)
            .chain(old.last_successful_time)
            .max(),
    }
}

fn trim(cron: Ref<CronJob>, jobs: &[Ref<Job>], plan: &mut Plan) {
    for (succeeded, limit) in
        [(true, cron.spec.successful_jobs_history_limit), (false, cron.spec.failed_jobs_history_limit)]
    {
        let ended_so = |job: &&Ref<Job>| job.end().is_some_and(|end| (end.kind == COMPLETE) == succeeded);
        let mut ended: Vec<&Ref<Job>> =
            jobs.iter().rev().filter(ended_so).filter(|job| !job.meta.is_terminating()).collect();
        ended.sort_by_key(|job| Reverse(job.status.start_time));
        let excess = ended.into_iter().skip(limit.unwrap_or(usize::MAX)).take(MAX_WRITES_PER_PLAN);
        plan.writes.extend(excess.map(|job| delete(cron, *job)));
    }
}

/// Starts the latest time that is due. Earlier ones that were missed are not made up for.
fn start_due(cron: Ref<CronJob>, jobs: &[Ref<Job>], view: &View, now: Now, plan: &mut Plan) {
    let spec = &cron.spec;
    if spec.suspend {
        return;
    }
    let warning = |reason, message: String| Event::warning(cron.object, reason, message);
    let schedule = match spec.schedule.parse::<Schedule>() {
        Ok(schedule) => schedule,
        Err(fault) => return plan.events.push(warning("UnparseableSchedule", format!("{:?}: {fault}", spec.schedule))),
    };
    // Never the machine's own zone, which may differ from one leader to the next.
    let zone = match spec.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get) {
        Ok(zone) => zone,
        Err(fault) => return plan.events.push(warning("UnknownTimeZone", fault.to_string())),
    };
    let since = cron.status.last_schedule_time.or(cron.meta.creation_timestamp).unwrap_or(now.time());
    if let Some(next) = schedule.next(since, now.time(), &zone) {
        plan.wake_within(next.from_now(now.wall));
    }
    let Some(due) = schedule.latest(since, now.time(), &zone) else { return };

    let key = Key::new(cron.meta.namespace.clone(), format!("{}-{}", cron.meta.name, due.unix() / 60));
    let mut running = jobs.iter().filter(is_running).peekable();
    if spec.starting_deadline_seconds.is_some_and(|seconds| due.plus_seconds(seconds) < now.time()) {
        plan.events.push(warning("MissSchedule", format!("Missed scheduled time to start a job: {due}")));
    } else if spec.concurrency_policy == Concurrency::Forbid && running.peek().is_some() {
        let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
        plan.events.push(Event::normal(cron.object, "JobAlreadyActive", message));
    } else if view.object(&kinds::JOB, &key).is_some() {
        plan.events.push(warning("FailedCreate", format!("Error creating job: {} exists already", key.name)));
    } else {
        if spec.concurrency_policy == Concurrency::Replace {
            let replaced = running.filter(|job| !job.meta.is_terminating());
            plan.writes.extend(replaced.map(|job| delete(cron, *job).while_unchanged(cron.object)));
        }
        plan.write(create(cron, &key, due, &zone));
    }
}

fn create(cron: Ref<CronJob>, key: &Key, due: Time, zone: &TimeZone) -> Write {
    let template = cron.object.to_value().member_mut("spec").member_mut("jobTemplate").take();
    let mut job = template::instantiate(template, cron.object);
    job["metadata"]["name"] = json!(key.name);
    let offset = zone.to_offset(due.timestamp());
    let stamp =
        if offset.is_zero() { due.to_string() } else { due.timestamp().display_with_offset(offset).to_string() };
    template::mark(&mut job, "annotations", ANNOTATION_SCHEDULED, stamp);
    Write::create(&kinds::JOB, &key.namespace, job)
        // So that a CronJob that was just suspended starts nothing more.
        .while_unchanged(cron.object)
        .on_success(Event::normal(cron.object, "SuccessfulCreate", format!("Created job {}", key.name)))
        .on_failure(Event::warning(cron.object, "FailedCreate", "Error creating job: "))
}

fn delete(cron: Ref<CronJob>, job: Ref<Job>) -> Write {
    // By default a Job's pods would be orphaned.
    Write::delete(job.object)
        .propagation(Propagation::Background)
        .on_success(Event::normal(cron.object, "SuccessfulDelete", format!("Deleted job {}", job.meta.name)))
        .on_failure(Event::warning(cron.object, "FailedDelete", "Error deleting job: "))
}
