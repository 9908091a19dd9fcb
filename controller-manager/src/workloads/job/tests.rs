use std::collections::BTreeSet;
use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::kinds::{JOB, POD};
use kelpie_api::pod::{Phase, Pod};
use kelpie_client::{Object, Write};
use serde_json::{Value, json};

use super::model::COMPLETION_INDEX;
use super::{FINALIZER, Job, Jobs, Strays};
use crate::testing::{Simulation, active, seeds, workload};

fn start(seed: u64, image: &str, spec: Value) -> Simulation {
    let mut simulation = Simulation::new(seed).with(Jobs::default).with(|| Strays);
    let job =
        simulation.model.create(&JOB, workload(image, json!({"parallelism": 1, "completions": 1, "backoffLimit": 6})));
    simulation.model.merge(&job, &json!({"spec": spec}));
    simulation
}

fn status(simulation: &mut Simulation) -> Value {
    simulation.settle();
    simulation.get(&JOB, "web")["status"].clone()
}

fn pod_of_index(simulation: &mut Simulation, index: &str) -> Arc<Object> {
    simulation.settle();
    active(simulation.view()).find(|pod| pod.meta.labels.get(COMPLETION_INDEX) == Some(index)).unwrap().object.clone()
}

fn exit_any(simulation: &mut Simulation, code: i32) {
    simulation.settle();
    let pod = simulation.any_active_pod().unwrap();
    simulation.exit(&pod, code);
    simulation.settle();
}

#[test]
fn every_pod_is_counted_once_whatever_is_deleted_or_crashes() {
    for seed in seeds(36) {
        let mut spec = json!({"completions": 6, "parallelism": 3, "backoffLimit": 1000});
        spec["podReplacementPolicy"] = json!(["Failed", "TerminatingOrFailed"][seed as usize % 2]);
        spec["completionMode"] = json!(if seed % 3 == 0 { "NonIndexed" } else { "Indexed" });
        spec["backoffLimitPerIndex"] = json!((seed % 3 == 2).then_some(100));
        let (mut simulation, is_edited) = (start(seed, "app", spec), seed % 4 == 0);
        while simulation.condition(&JOB, "Complete").is_empty() {
            simulation.churn(60);
            match (simulation.random.u8(..10), simulation.any_active_pod()) {
                (0, _) => simulation.harm_a_pod(),
                (1, _) if is_edited => simulation.edit(&JOB, "web", json!({"spec": {"suspend": true}})),
                (2, _) if is_edited => simulation.edit(&JOB, "web", json!({"spec": {"parallelism": 1 + seed % 3}})),
                (3, _) => {
                    let finished = simulation
                        .view()
                        .list::<Pod>()
                        .find(|pod| pod.is_finished())
                        .map(|pod| Write::delete(pod.object));
                    finished.into_iter().for_each(|delete| drop(simulation.model.apply(&delete)));
                }
                (_, Some(pod)) => simulation.exit(&pod, 0),
                (_, None) => {
                    simulation.edit(&JOB, "web", json!({"spec": {"suspend": false}}));
                    simulation.pass(600);
                }
            }
            assert!(simulation.model.history().len() < 3000, "it does not finish");
        }
        simulation.settle();
        let (mut counts, mut succeeded, mut failed) = ((0, 0), BTreeSet::new(), BTreeSet::new());
        for update in simulation.news() {
            assert!(active(&update.view).count() <= 3, "after {:?}", update.changes);
            let status = &update.view.list::<Job>().next().unwrap().value.status;
            assert!(status.succeeded >= counts.0 && status.failed >= counts.1, "after {:?}", update.changes);
            counts = (status.succeeded, status.failed);
            // A pod that is deleted before it is bound is gone for good at once, and has failed too.
            for pod in
                update.view.list::<Pod>().filter(|pod| pod.meta.has_finalizer(FINALIZER) && !pod.is_active(pod.meta))
            {
                if pod.status.phase == Phase::Succeeded { &mut succeeded } else { &mut failed }
                    .insert(pod.meta.uid.clone());
            }
        }
        assert_eq!((counts, succeeded.len()), ((6, failed.len() as i64), 6));
        assert!(simulation.view().objects_of(&POD).all(|pod| pod.meta.finalizers.is_empty()));
        simulation.assert_quiet();
    }
}

#[test]
fn failures_back_off_until_the_limit_across_a_change_of_leader() {
    let mut simulation = start(0, "fail", json!({"backoffLimit": 2}));
    for (seconds, pods) in [(9, 1), (1, 2), (19, 2), (1, 3)] {
        simulation.restart();
        simulation.pass(seconds);
        assert_eq!(simulation.names(&POD).len(), pods);
    }
    assert_eq!(simulation.condition(&JOB, "Failed"), "True/BackoffLimitExceeded");
    assert_eq!(status(&mut simulation)["failed"], 3);
}

#[test]
fn restarts_in_place_count_against_the_limit() {
    let mut simulation =
        start(0, "app", json!({"backoffLimit": 2, "template": {"spec": {"restartPolicy": "OnFailure"}}}));
    for (restarts, want) in [(1, ""), (2, "True/BackoffLimitExceeded")] {
        simulation.settle();
        let pod = simulation.any_active_pod().unwrap();
        simulation.model.merge(&pod, &json!({"status": {"containerStatuses": [{"restartCount": restarts}]}}));
        simulation.settle();
        assert_eq!(simulation.condition(&JOB, "Failed"), want);
    }
}

#[test]
fn the_deadline_restarts_on_resuming_and_failure_waits_for_the_pods() {
    let mut simulation = start(0, "app", json!({"activeDeadlineSeconds": 10}));
    simulation.pass(9);
    simulation.edit(&JOB, "web", json!({"spec": {"suspend": true}}));
    simulation.pass(100);
    assert_eq!((simulation.names(&POD).len(), status(&mut simulation)["failed"].int()), (0, 0));
    simulation.edit(&JOB, "web", json!({"spec": {"suspend": false}}));
    simulation.pass(9);
    simulation.has_nodes = false;
    let conditions =
        |simulation: &Simulation| ["Suspended", "FailureTarget", "Failed"].map(|kind| simulation.condition(&JOB, kind));
    assert_eq!(conditions(&simulation), ["False/JobResumed", "", ""]);
    simulation.pass(1);
    assert_eq!(conditions(&simulation), ["False/JobResumed", "True/DeadlineExceeded", ""]);
    simulation.has_nodes = true;
    assert_eq!(status(&mut simulation)["failed"], 1);
    assert_eq!(conditions(&simulation)[2], "True/DeadlineExceeded");
}

#[test]
fn without_completions_one_success_ends_the_work() {
    let mut simulation = start(0, "app", json!({"completions": null, "parallelism": 2}));
    exit_any(&mut simulation, 0);
    assert_eq!((simulation.images().len(), simulation.condition(&JOB, "Complete")), (1, String::new()));
    exit_any(&mut simulation, 1);
    assert_eq!(simulation.condition(&JOB, "Complete"), "True/CompletionsReached");
}

#[test]
fn the_first_matching_rule_of_the_failure_policy_decides() {
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "Ignore", "onExitCodes": {"containerName": "other", "operator": "In", "values": [1]}},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [2]}},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1]}},
    ]);
    for (code, is_disrupted, failed, end) in
        [(1, false, 1, ""), (2, false, 0, ""), (3, true, 0, ""), (3, false, 1, "True/PodFailurePolicy")]
    {
        let mut simulation = start(0, "app", json!({"podFailurePolicy": {"rules": rules}}));
        simulation.settle();
        let pod = simulation.any_active_pod().unwrap();
        simulation.exit(&pod, code);
        let condition = json!({"type": "DisruptionTarget", "status": if is_disrupted { "True" } else { "False" }});
        simulation.model.merge(&pod, &json!({"status": {"conditions": [condition]}}));
        assert_eq!(status(&mut simulation)["failed"].int(), failed, "exit code {code}");
        assert_eq!(simulation.condition(&JOB, "Failed"), end, "exit code {code}");
    }
}

#[test]
fn each_index_has_its_own_limit() {
    for (max_failed, end) in [(Value::Null, "True/FailedIndexes"), (json!(1), "True/MaxFailedIndexesExceeded")] {
        let rules = json!([{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [42]}}]);
        let spec = json!({
            "completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimitPerIndex": 1,
            "maxFailedIndexes": max_failed, "podFailurePolicy": {"rules": rules},
        });
        let mut simulation = start(0, "app", spec);
        for (index, code) in [("0", 1), ("1", 0), ("2", 42), ("0", 1)] {
            let pod = pod_of_index(&mut simulation, index);
            simulation.exit(&pod, code);
            simulation.restart();
            simulation.pass(10);
        }
        let status = status(&mut simulation);
        assert_eq!(
            [&status["completedIndexes"], &status["failedIndexes"], &status["failed"]],
            [&json!("1"), &json!("0,2"), &json!(3)]
        );
        assert_eq!(simulation.condition(&JOB, "Failed"), end);
    }
}

#[test]
fn a_success_policy_ends_the_job_early_and_the_stopped_pods_are_no_failures() {
    let policy = json!({"rules": [{"succeededIndexes": "0,2-3", "succeededCount": 2}]});
    let mut simulation = start(
        0,
        "app",
        json!({"completionMode": "Indexed", "completions": 5, "parallelism": 5, "successPolicy": policy}),
    );
    for (index, end) in [("0", ""), ("1", ""), ("3", "True/SuccessPolicy")] {
        let pod = pod_of_index(&mut simulation, index);
        assert_eq!(pod.to_value()["spec"]["hostname"], format!("web-{index}"));
        simulation.exit(&pod, 0);
        simulation.settle();
        assert_eq!(simulation.condition(&JOB, "Complete"), end);
    }
    assert_eq!((status(&mut simulation)["failed"].int(), simulation.names(&POD).len()), (0, 3));
}

#[test]
fn the_replacement_policy_says_whether_to_wait_for_a_terminating_pod() {
    for (policy, pods) in [("TerminatingOrFailed", 2), ("Failed", 1)] {
        let mut simulation = start(0, "app", json!({"podReplacementPolicy": policy}));
        simulation.settle();
        simulation.has_nodes = false;
        simulation.delete(&POD, &simulation.names(&POD)[0]);
        simulation.pass(100);
        assert_eq!((simulation.names(&POD).len(), status(&mut simulation)["terminating"].int()), (pods, 1), "{policy}");
    }
}

#[test]
fn a_finished_job_goes_after_its_time_to_live_whoever_managed_it() {
    let mut simulation = start(0, "app", json!({"managedBy": "example.com/queue", "ttlSecondsAfterFinished": 30}));
    assert_eq!((status(&mut simulation), simulation.names(&POD).len()), (Value::Null, 0));
    let complete = json!({"type": "Complete", "status": "True", "lastTransitionTime": simulation.model.now().time()});
    simulation.edit(&JOB, "web", json!({"status": {"conditions": [complete]}}));
    for (seconds, is_going) in [(29, false), (1, true)] {
        simulation.pass(seconds);
        assert_eq!(simulation.find(&JOB, "web").unwrap().meta.is_terminating(), is_going);
    }
}

#[test]
fn the_pods_of_a_deleted_job_lose_their_finalizer() {
    let mut simulation = start(0, "app", json!({}));
    simulation.settle();
    simulation.delete(&JOB, "web");
    simulation.settle();
    assert!(simulation.any_active_pod().unwrap().meta.finalizers.is_empty());
}
