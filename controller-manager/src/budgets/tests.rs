use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::kinds::{DEPLOYMENT, POD, POD_DISRUPTION_BUDGET as BUDGET, REPLICA_SET};
use kelpie_client::testing::Model;
use serde_json::Value;

use super::*;
use crate::testing::{Subject, any, condition, find, for_seeds, read};

fn add_pod(model: &mut Model, owner: Option<&Arc<Object>>, ready: bool) -> Arc<Object> {
    let owners = Vec::from_iter(owner.map(|owner| owner.as_controller()));
    model.create(
        &POD,
        json!({
            "metadata": {"generateName": "p", "labels": {"app": "web"}, "ownerReferences": owners},
            "spec": {"nodeName": "a"},
            "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
        }),
    )
}

fn add_budget(model: &mut Model, mut spec: Value) -> Arc<Object> {
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    model.create(&BUDGET, json!({"metadata": {"name": "web"}, "spec": spec}))
}

/// Expected, desired, healthy and allowed.
fn counts(model: &Model) -> [i64; 4] {
    let budget = read(&BUDGET, "web", model);
    ["expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed"]
        .map(|field| budget["status"][field].int())
}

#[test]
fn counts_are_relative_to_what_the_deployment_wants() {
    for (spec, want) in [
        (json!({"minAvailable": 2}), [5, 2, 4, 2]),
        (json!({"minAvailable": 9}), [5, 9, 4, 0]),
        (json!({"minAvailable": "30%"}), [7, 3, 4, 1]),
        (json!({"maxUnavailable": 3}), [7, 4, 4, 0]),
        (json!({"maxUnavailable": "50%"}), [7, 3, 4, 1]),
        (json!({}), [0, 0, 4, 0]),
    ] {
        let mut model = Model::default();
        let deployment = model.create(&DEPLOYMENT, json!({"metadata": {"name": "web"}, "spec": {"replicas": 1}}));
        for readiness in [&[true, true, false][..], &[true, true]] {
            let metadata = json!({"generateName": "web", "ownerReferences": [deployment.as_controller()]});
            let set = model.create(&REPLICA_SET, json!({"metadata": metadata, "spec": {"replicas": 5}}));
            readiness.iter().for_each(|ready| _ = add_pod(&mut model, Some(&set), *ready));
        }
        add_budget(&mut model, spec.clone());
        let mut budgets = Subject::new(Budgets::default, &model);
        budgets.settle(&mut model);
        model.merge(&deployment, &json!({"spec": {"replicas": 7}}));
        budgets.converge(&mut model);
        assert_eq!(counts(&model), want, "{spec}");
    }
}

#[test]
fn the_size_of_another_kind_is_asked_for_and_a_failure_allows_nothing() {
    let mut model = Model::default();
    let kind = Kind::namespaced("example.com", "v1", "Orange", "oranges");
    let orange = model.create(&kind, json!({"metadata": {"name": "a"}}));
    (0..3).for_each(|_| _ = add_pod(&mut model, Some(&orange), true));
    add_budget(&mut model, json!({"maxUnavailable": 1}));
    let mut budgets = Subject::new(Budgets::default, &model);
    for (answer, allowed, reason) in
        [(Ok(3), 1, "SufficientPods"), (Err(Unknown::Because("no".into())), 0, "SyncFailed")]
    {
        model.merge(&orange, &json!({"spec": {"about": reason}}));
        budgets.settle(&mut model);
        budgets.driver.tell(&model, |budgets, view, _, wake| {
            budgets.scales.answer(view.by_uid(&orange.meta.uid).unwrap(), answer);
            wake_namespace("default", view, wake);
        });
        budgets.settle(&mut model);
        assert_eq!(counts(&model)[3], allowed);
        assert_eq!(condition(&read(&BUDGET, "web", &model), ALLOWED)["reason"], reason);
    }
}

#[test]
fn a_pod_noted_as_disrupted_is_unhealthy_for_two_minutes() {
    let mut model = Model::default();
    let [pod, _] = [(); 2].map(|()| add_pod(&mut model, None, true));
    let budget = add_budget(&mut model, json!({"minAvailable": 1}));
    model.merge(&budget, &json!({"status": {"disruptedPods": {pod.meta.name.as_str(): model.now().time()}}}));
    let mut budgets = Subject::new(Budgets::default, &model);
    for (seconds, want) in [(119, [2, 1, 1, 0]), (1, [2, 1, 2, 1])] {
        model.advance(Duration::from_secs(seconds));
        budgets.settle(&mut model);
        assert_eq!(counts(&model), want);
    }
}

#[test]
fn evictions_never_take_more_than_the_budget_however_stale_the_controller() {
    let healthy = |model: &Model| model.view().list::<Pod>().filter(|pod| !pod.meta.is_terminating()).count() as i64;
    for_seeds(40, |random| {
        let mut model = Model::default();
        (0..5).for_each(|_| _ = add_pod(&mut model, None, true));
        add_budget(&mut model, json!({"minAvailable": 4}));
        let mut budgets = Subject::new(Budgets::default, &model);
        for _ in 0..60 {
            let (allowed, victim) = (counts(&model)[3], any(&POD, &model, random).unwrap());
            if random.u8(..8) == 0 {
                add_pod(&mut model, None, true);
            } else if allowed > 0 && !victim.meta.is_terminating() {
                let status = json!({"disruptionsAllowed": allowed - 1, "disruptedPods": {victim.meta.name.as_str(): model.now().time()}});
                model.merge(&find(&BUDGET, "web", &model).unwrap(), &json!({"status": status}));
                model.apply(&Write::delete(&victim));
            }
            assert!(healthy(&model) >= 4);
            budgets.stumble(&mut model, random);
        }
        budgets.converge(&mut model);
        assert_eq!(counts(&model)[3], healthy(&model) - 4);
        assert_eq!(read(&BUDGET, "web", &model)["status"]["disruptedPods"], Value::Null);
    });
}
