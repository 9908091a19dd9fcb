//! Jobs and CronJobs.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_client::Object;

use super::finding::{Finding, Health, conditions};
use super::pod::Pod;
use super::workload::{Counts, in_progress, worst_pod};
use crate::words::{argument, count, detail, label};
use crate::world::{World, body};

pub fn job(world: &World, object: &Arc<Object>) -> Finding {
    let (conditions, counts) = (conditions(object), Counts::of(object));
    if conditions.is_true("Complete") {
        return Finding::new(Health::Healthy, "Completed", "has completed");
    }
    let mut pods = world.dependents_of(object, &kinds::POD);
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.meta.creation_timestamp));
    let (finished, active): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| Pod::of(pod).is_finished());
    let last_failure = worst_pod(world, finished);
    if let Some(failed) = conditions.iter().find(|it| it.is_true() && matches!(&*it.kind, "Failed" | "FailureTarget")) {
        let finding = Finding::broken("JobFailed", format!("has failed{}", detail(&failed.message)));
        return finding.advise("A failed Job is not tried again: delete it and create it anew.").blaming(last_failure);
    }
    if let Some(finding) = suspended(object) {
        return finding;
    }
    let state = format!("has {} of {}", counts.available, count(counts.desired, "completion"));
    let running = body(object)["status"]["active"].int();
    match (worst_pod(world, active), world.warning(object, &["FailedCreate"])) {
        (culprit @ Some(_), _) => Finding::waiting("PodsUnavailable", state).blaming(culprit),
        _ if running > 0 => Finding::healthy(format!("{state}, and {} running", count(running, "pod"))),
        _ if last_failure.is_some() => {
            Finding::waiting("BackOff", format!("{state}, and waits to try again")).blaming(last_failure)
        }
        (_, Some(warning)) => {
            Finding::broken("CannotCreatePods", format!("{state}, and cannot make pods{}", detail(&warning.message)))
                .advise("Mend what that names; the controller keeps trying.")
        }
        _ => in_progress(world, object, state),
    }
}

pub fn cron_job(world: &World, object: &Arc<Object>) -> Finding {
    if let Some(finding) = suspended(object) {
        return finding;
    }
    let schedule = format!("runs on the schedule {:?}", body(object)["spec"]["schedule"].text());
    let last = world.dependents_of(object, &kinds::JOB).into_iter().max_by_key(|job| job.meta.creation_timestamp);
    match (last.map(|job| (super::examine(world, job).health, job)), world.warning(object, &[])) {
        (Some((Health::Healthy, job)), _) => Finding::healthy(format!("{schedule}, last as {}", label(job))),
        (culprit @ Some(_), _) => {
            Finding::waiting("LastJob", format!("{schedule}, and its last Job is not well")).blaming(culprit)
        }
        (None, Some(warning)) => {
            Finding::broken("CannotCreateJobs", format!("has started no Job{}", detail(&warning.message)))
                .advise("Mend what that names.")
        }
        (None, None) => Finding::healthy(schedule).admitting(world, |kind| kind.is(&kinds::JOB)),
    }
}

fn suspended(object: &Object) -> Option<Finding> {
    body(object)["spec"]["suspend"].is_true().then(|| {
        let command = format!(r#"kubectl patch {} -p '{{"spec":{{"suspend":false}}}}'"#, argument(object));
        Finding::waiting("Suspended", "is suspended").advise(format!("Resume it: `{command}`."))
    })
}
