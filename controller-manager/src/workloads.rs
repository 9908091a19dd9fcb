//! The controllers that turn templates into pods, and the parts that they share.

mod adoption;
mod autoscaler;
mod cron_job;
mod daemon_set;
mod deployment;
mod failures;
mod history;
mod job;
mod pods;
mod readiness;
mod replica_set;
mod stateful_set;
mod template;

use std::time::Duration;

use kelpie_api::kinds;
use kelpie_client::{Manager, Subscription};

pub(crate) fn add(mut manager: Manager) -> Manager {
    for kind in [
        kinds::REPLICA_SET,
        kinds::DEPLOYMENT,
        kinds::STATEFUL_SET,
        kinds::DAEMON_SET,
        kinds::CONTROLLER_REVISION,
        kinds::JOB,
        kinds::CRON_JOB,
        kinds::HORIZONTAL_POD_AUTOSCALER,
    ] {
        manager = manager.watch(Subscription::to(&kind));
    }
    manager
        .controller(replica_set::ReplicaSets::default)
        .controller(deployment::Deployments::default)
        .controller(stateful_set::StatefulSets::default)
        .controller(daemon_set::DaemonSets::default)
        .controller(job::Jobs::default)
        .controller(|| job::Strays)
        .controller(|| cron_job::CronJobs)
        .controller(autoscaler::Autoscalers::default)
}

/// For `skip_serializing_if`: upstream leaves most counts of zero out of a status.
fn is_zero(count: &i64) -> bool {
    *count == 0
}

/// A `...Seconds` field as a duration.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}
