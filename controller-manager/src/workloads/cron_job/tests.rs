use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::kinds::{CRON_JOB, JOB};
use serde_json::{Value, json};

use super::CronJobs;
use crate::testing::{Simulation, seeds};
use crate::workloads::job::Job;

/// The model's clock starts 20 s into this minute, at 22:13 UTC.
const FIRST_MINUTE: i64 = 28_333_333;

fn start(seed: u64, spec: Value) -> Simulation {
    let mut simulation = Simulation::new(seed).with(|| CronJobs);
    let defaults =
        json!({"schedule": "* * * * *", "jobTemplate": {"metadata": {"labels": {"app": "web"}}, "spec": {}}});
    let cron = simulation.model.create(&CRON_JOB, json!({"metadata": {"name": "web"}, "spec": defaults}));
    simulation.model.merge(&cron, &json!({"spec": spec}));
    simulation
}

/// The Jobs that exist, as minutes from the start.
fn minutes(simulation: &Simulation) -> Vec<i64> {
    simulation.names(&JOB).iter().map(|name| name["web-".len()..].parse::<i64>().unwrap() - FIRST_MINUTE).collect()
}

fn finish_all(simulation: &mut Simulation, how: &str) {
    let (view, now) = (simulation.view().clone(), simulation.model.now().time());
    for job in view.list::<Job>().filter(|job| job.end().is_none()) {
        let status = json!({"conditions": [{"type": how, "status": "True"}], "startTime": now, "completionTime": (how == "Complete").then_some(now)});
        simulation.model.merge(job.object, &json!({"status": status}));
    }
}

#[test]
fn no_time_runs_twice_and_the_concurrency_policy_holds() {
    for seed in seeds(30) {
        let policy = ["Allow", "Forbid", "Replace"][seed as usize % 3];
        let mut simulation = start(
            seed,
            json!({"concurrencyPolicy": policy, "successfulJobsHistoryLimit": 0, "failedJobsHistoryLimit": 1}),
        );
        for _ in 0..30 {
            match simulation.random.u8(..8) {
                0 => finish_all(&mut simulation, "Failed"),
                1 | 2 => finish_all(&mut simulation, "Complete"),
                3 => simulation.edit(&CRON_JOB, "web", json!({"spec": {"suspend": seed % 2 == 0}})),
                4 => simulation.edit(&CRON_JOB, "web", json!({"spec": {"suspend": false}})),
                _ => simulation.model.advance(Duration::from_secs(simulation.random.u64(..100))),
            }
            simulation.churn(25);
        }
        finish_all(&mut simulation, "Complete");
        simulation.edit(&CRON_JOB, "web", json!({"spec": {"suspend": false}}));
        simulation.pass(60);
        let mut started = Vec::new();
        for update in simulation.news() {
            assert!(policy == "Allow" || update.view.list::<Job>().filter(|job| job.end().is_none()).count() <= 1);
            let added = update.changes.iter().filter(|change| change.is(&JOB) && change.before().is_none());
            started.extend(added.map(|change| change.object().meta.name.clone()));
        }
        assert!(!started.is_empty() && started.is_sorted_by(|earlier, later| earlier < later), "{started:?}");
        simulation.edit(&CRON_JOB, "web", json!({"spec": {"suspend": true}}));
        finish_all(&mut simulation, "Complete");
        simulation.settle();
        assert!(minutes(&simulation).len() <= 1);
        simulation.assert_quiet();
    }
}

#[test]
fn the_concurrency_policy_says_what_becomes_of_a_job_that_still_runs() {
    for (policy, want) in [("Allow", &[1, 2, 3][..]), ("Forbid", &[1]), ("Replace", &[3])] {
        let mut simulation = start(0, json!({"concurrencyPolicy": policy}));
        simulation.pass(160);
        assert_eq!(minutes(&simulation), want, "{policy}");
        assert_eq!(simulation.get(&CRON_JOB, "web")["status"]["active"].items().len(), want.len(), "{policy}");
    }
}

#[test]
fn years_of_missed_starts_get_one_run_if_it_is_within_the_deadline() {
    const MINUTES: i64 = 3 * 365 * 24 * 60;
    for (deadline, want) in [(Value::Null, &[MINUTES][..]), (json!(20), &[MINUTES]), (json!(19), &[])] {
        let mut simulation = start(0, json!({"startingDeadlineSeconds": deadline}));
        simulation.model.advance(Duration::from_secs(60 * MINUTES as u64));
        simulation.settle();
        assert_eq!(minutes(&simulation), want, "{deadline}");
    }
}

#[test]
fn the_schedule_is_read_in_its_time_zone() {
    let mut simulation = start(0, json!({"schedule": "15 7 * * *", "timeZone": "Asia/Seoul"}));
    simulation.pass(100);
    let job = simulation.get(&JOB, &simulation.names(&JOB)[0]);
    assert_eq!(job["metadata"]["annotations"][super::ANNOTATION_SCHEDULED], "2023-11-15T07:15:00+09:00");
    assert_eq!(simulation.get(&CRON_JOB, "web")["status"]["lastScheduleTime"], "2023-11-14T22:15:00Z");
}

#[test]
fn history_keeps_the_newest_of_each_outcome() {
    let mut simulation = start(0, json!({"successfulJobsHistoryLimit": 2, "failedJobsHistoryLimit": 1}));
    for how in ["Complete", "Failed", "Complete", "Complete", "Failed"] {
        simulation.pass(60);
        finish_all(&mut simulation, how);
    }
    simulation.settle();
    assert_eq!(minutes(&simulation), [3, 4, 5]);
    assert_eq!(simulation.get(&CRON_JOB, "web")["status"]["lastSuccessfulTime"], "2023-11-14T22:17:20Z");
}
