use kelpie_api::Status;
use kelpie_api::json::Json;
use kelpie_api::kinds::{POD, REPLICA_SET};
use kelpie_client::testing::{Driver, Model, settle};
use kelpie_client::{Change, Controller, Outcome, Propagation, Wake, Write};
use serde_json::{Value, json};

use super::{MAX_FINISHED_PODS, ReplicaSets};
use crate::testing::{Simulation, active, ready, seeds, template, workload};

fn start(seed: u64, image: &str, spec: Value) -> Simulation {
    let mut simulation = Simulation::new(seed).with(ReplicaSets::default);
    simulation.model.create(&REPLICA_SET, workload(image, spec));
    simulation
}

fn status(simulation: &Simulation, field: &str) -> i64 {
    simulation.get(&REPLICA_SET, "web")["status"][field].int()
}

fn pods_created(simulation: &mut Simulation) -> usize {
    let news = simulation.news();
    news.iter()
        .flat_map(|update| &*update.changes)
        .filter(|change| change.is(&POD) && change.before().is_none())
        .count()
}

#[test]
fn it_never_overshoots_and_comes_to_rest() {
    for seed in seeds(30) {
        let mut simulation = start(seed, "app", json!({"replicas": 3, "minReadySeconds": seed % 3}));
        let mut replicas = 3;
        for _ in 0..3 {
            let mut most = replicas;
            for _ in 0..4 {
                simulation.churn(40);
                if simulation.random.bool() {
                    replicas = simulation.random.usize(..8);
                    most = most.max(replicas);
                    simulation.edit(&REPLICA_SET, "web", json!({"spec": {"replicas": replicas}}));
                } else {
                    simulation.harm_a_pod();
                }
            }
            simulation.pass(400);
            assert!(simulation.news().iter().all(|update| active(&update.view).count() <= most));
            assert_eq!(ready(simulation.view()).count(), replicas);
            let counts = ["replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"];
            assert_eq!(counts.map(|field| status(&simulation, field)), [replicas as i64; 4]);
        }
        simulation.assert_quiet();
    }
}

#[test]
fn a_replacement_is_the_first_write_and_binding_it_wakes_nothing() {
    let mut model = Model::default();
    model.create(&REPLICA_SET, workload("app", json!({"replicas": 2})));
    let mut driver = Driver::new(ReplicaSets::default(), &model);
    settle(&mut model, &mut [&mut driver]);
    let victim = model.view().objects_of(&POD).next().unwrap().clone();
    model.apply(&Write::delete(&victim));
    let before = model.history().len();
    settle(&mut model, &mut [&mut driver]);
    let [update] = &model.history()[before..] else { panic!("not one write") };
    let [Change::Added(replacement)] = &*update.changes.clone() else { panic!("not a create") };
    model.apply(&Write::bind(&replacement.clone(), "node"));
    driver.observe(&model, usize::MAX);
    assert!(!driver.act(&mut model));
}

#[test]
fn it_adopts_and_releases_by_label_but_not_while_being_deleted() {
    let mut simulation = start(0, "app", json!({"replicas": 1}));
    simulation.add_pod("stray", "app");
    simulation.settle();
    assert_eq!(simulation.names(&POD), ["stray"]);
    simulation.edit(&POD, "stray", json!({"metadata": {"labels": {"app": "debug"}}}));
    simulation.settle();
    assert_eq!(simulation.names(&POD).len(), 2);
    assert_eq!(simulation.get(&POD, "stray")["metadata"]["ownerReferences"], Value::Null);

    // The deletion comes after the controller has seen the orphan, and before it writes.
    let mut model = simulation.model.clone();
    model.merge(&simulation.find(&POD, "stray").unwrap(), &json!({"metadata": {"labels": {"app": "web"}}}));
    let mut driver = Driver::new(ReplicaSets::default(), &model);
    model.apply(&Write::delete(&simulation.find(&REPLICA_SET, "web").unwrap()).propagation(Propagation::Orphan));
    while driver.act(&mut model) {}
    settle(&mut model, &mut [&mut driver]);
    assert_eq!(model.view().objects_of(&POD).filter(|pod| pod.meta.controller().is_none()).count(), 1);
}

#[test]
fn scaling_down_takes_the_pods_that_are_worth_least() {
    let ready = |second: u8| json!([{"type": "Ready", "status": "True", "lastTransitionTime": format!("2020-01-01T00:00:0{second}Z")}]);
    let running = |node: &str, since| json!({"spec": {"nodeName": node}, "status": {"phase": "Running", "conditions": ready(since)}});
    let cost = json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-5"}}});
    let in_order = [
        ("unbound", vec![]),
        ("pending", vec![json!({"spec": {"nodeName": "a"}})]),
        ("unready", vec![json!({"spec": {"nodeName": "b"}, "status": {"phase": "Running"}})]),
        ("cheap", vec![running("c", 0), cost]),
        ("crowded", vec![running("d", 1)]),
        ("newly-ready", vec![running("e", 9)]),
        ("restarted", vec![running("f", 0), json!({"status": {"containerStatuses": [{"restartCount": 2}]}})]),
        ("best", vec![running("d", 0)]),
    ];
    let mut simulation = start(0, "app", json!({"replicas": in_order.len()}));
    simulation.has_nodes = false;
    for (name, patches) in in_order.iter().rev() {
        let pod = simulation.add_pod(name, "app");
        patches.iter().for_each(|patch| simulation.model.merge(&pod, patch));
    }
    for (gone, (name, _)) in in_order.iter().enumerate() {
        simulation.edit(&REPLICA_SET, "web", json!({"spec": {"replicas": in_order.len() - gone - 1}}));
        simulation.settle();
        assert!(active(simulation.view()).all(|pod| pod.meta.name != *name), "{name}");
    }
}

#[test]
fn availability_is_timed_by_the_control_plane_and_survives_a_change_of_leader() {
    let mut simulation = start(0, "app", json!({"replicas": 2, "minReadySeconds": 10}));
    simulation.pass(9);
    assert_eq!((status(&simulation, "readyReplicas"), status(&simulation, "availableReplicas")), (2, 0));
    simulation.pass(1);
    simulation.edit(&REPLICA_SET, "web", json!({"spec": {"replicas": 3}}));
    simulation.pass(1);
    simulation.restart();
    simulation.pass(9);
    assert_eq!(status(&simulation, "availableReplicas"), 2);
    simulation.pass(1);
    assert_eq!(status(&simulation, "availableReplicas"), 3);
}

#[test]
fn pods_that_fail_at_once_are_replaced_ever_more_slowly() {
    let mut simulation = start(0, "fail", json!({"replicas": 1}));
    // The second comes at once, and the others after 1, 2, 4, 8, 16 and 32 seconds.
    simulation.pass(63);
    assert_eq!(pods_created(&mut simulation), 8);
    assert_eq!(simulation.names(&POD).len(), MAX_FINISHED_PODS);
    assert_eq!(simulation.condition(&REPLICA_SET, "ReplicaFailure"), "True/PodsFailing");
    assert!(simulation.get(&REPLICA_SET, "web").to_string().contains("container main exited with code 1"));

    simulation.edit(&REPLICA_SET, "web", json!({"spec": {"template": template("app")}}));
    simulation.settle();
    assert_eq!(
        (simulation.images(), simulation.condition(&REPLICA_SET, "ReplicaFailure")),
        (vec!["app".into()], "".into())
    );
}

#[test]
fn a_deleted_or_evicted_pod_is_replaced_at_once_even_during_a_back_off() {
    let mut simulation = start(0, "app", json!({"replicas": 3}));
    for _ in 0..2 {
        simulation.settle();
        let pod = simulation.any_active_pod().unwrap();
        simulation.exit(&pod, 1);
    }
    for evict in [true, false] {
        simulation.settle();
        simulation.news();
        let pod = simulation.any_active_pod().unwrap();
        match evict {
            true => simulation.model.merge(&pod, &json!({"status": {"phase": "Failed", "reason": "Evicted"}})),
            false => simulation.delete(&POD, &pod.meta.name),
        }
        simulation.settle();
        assert_eq!((pods_created(&mut simulation), simulation.images().len()), (1, 2));
    }
}

#[test]
fn a_refused_create_becomes_a_condition_and_is_tried_with_one_pod() {
    let (mut model, mut controller) = (Model::default(), ReplicaSets::default());
    let key = model.create(&REPLICA_SET, workload("app", json!({"replicas": 9000}))).meta.key();
    let first = controller.plan(&key, model.view(), model.now());
    assert_eq!(first.writes.iter().map(|write| write.copies).collect::<Vec<_>>(), [500]);
    let refusal = Outcome::Refused(Status::forbidden(&POD, "web-abcde", "no such ServiceAccount"));
    controller.settled(&key, &first.writes, &vec![refusal; 500], &mut Wake::default());
    let [create, status] = &controller.plan(&key, model.view(), model.now()).writes[..] else {
        panic!("not two writes")
    };
    assert_eq!((create.copies, status.body["conditions"][0]["reason"].text()), (1, "FailedCreate"));
}
