mod gated;

use kelpie_api::json::Json;
use kelpie_api::kinds::{DEPLOYMENT, POD, REPLICA_SET};
use kelpie_api::pod::Pod;
use kelpie_api::rollout::{ANNOTATION_AUTO_ROLLBACK, ANNOTATION_REVISION, LABEL_TEMPLATE_HASH};
use serde_json::{Value, json};

use super::Deployments;
use crate::testing::{Simulation, active, ready, seeds, template, workload};
use crate::workloads::replica_set::{ReplicaSet, ReplicaSets};

fn rolling(max_surge: impl Into<Value>, max_unavailable: impl Into<Value>) -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": max_surge.into(), "maxUnavailable": max_unavailable.into()}})
}

/// A Deployment of the image `v1`, which has not been acted on yet.
fn start(seed: u64, replicas: usize, strategy: Value) -> Simulation {
    let mut simulation = Simulation::new(seed).with(Deployments::default).with(ReplicaSets::default);
    let spec =
        json!({"replicas": replicas, "strategy": strategy, "progressDeadlineSeconds": 60, "revisionHistoryLimit": 2});
    simulation.model.create(&DEPLOYMENT, workload("v1", spec));
    simulation
}

impl Simulation {
    fn change(&mut self, spec: Value) {
        self.edit(&DEPLOYMENT, "web", json!({"spec": spec}));
    }

    fn roll_to(&mut self, image: &str) {
        self.settle();
        self.change(json!({"template": template(image)}));
        self.settle();
    }

    fn annotate(&mut self, key: &str, value: &str) {
        self.edit(&DEPLOYMENT, "web", json!({"metadata": {"annotations": {key: value}}}));
    }

    /// How many active pods run each image: `bad:2 v1:3`.
    fn mix(&self) -> String {
        let images = self.images();
        images.chunk_by(PartialEq::eq).map(|same| format!("{}:{}", same[0], same.len())).collect::<Vec<_>>().join(" ")
    }

    fn progress(&self) -> String {
        self.condition(&DEPLOYMENT, "Progressing")
    }

    fn revision(&self) -> String {
        self.get(&DEPLOYMENT, "web")["metadata"]["annotations"][ANNOTATION_REVISION].text().to_owned()
    }

    fn assert_rolled_out(&mut self, image: &str, replicas: usize) {
        assert_eq!(self.images(), vec![image; replicas]);
        assert_eq!(self.progress(), "True/NewReplicaSetAvailable");
        let deployment = self.get(&DEPLOYMENT, "web");
        let counts =
            ["replicas", "updatedReplicas", "availableReplicas"].map(|field| deployment["status"][field].int());
        assert_eq!(counts, [replicas as i64; 3]);
        assert_eq!(deployment["status"]["observedGeneration"], deployment["metadata"]["generation"]);
    }
}

#[test]
fn a_rolling_update_keeps_its_bounds_and_comes_to_rest() {
    for seed in seeds(30) {
        let (surge, unavailable) = [(1, 0), (0, 1), (2, 1), (0, 3), (9, 0)][seed as usize % 5];
        let (mut simulation, mut replicas) = (start(seed, 4, rolling(surge, unavailable)), 4);
        simulation.change(json!({"minReadySeconds": seed % 2}));
        simulation.pass(5);
        simulation.news();
        for round in 0..3 {
            // Failures and scaling can take pods down by themselves, so the first round has neither.
            let mut most = replicas;
            for _ in 0..4 {
                match simulation.random.u8(..if round == 0 { 3 } else { 6 }) {
                    version @ 0..3 => {
                        simulation.change(json!({"template": template(["v1", "v2", "bad"][version as usize])}))
                    }
                    3 => simulation.harm_a_pod(),
                    _ => {
                        replicas = simulation.random.usize(..7);
                        most = most.max(replicas);
                        simulation.change(json!({"replicas": replicas, "paused": replicas == 5}));
                    }
                }
                simulation.churn(120);
            }
            let last = ["v2", "v3"][simulation.random.usize(..2)];
            simulation.change(json!({"template": template(last), "paused": false}));
            simulation.pass(400);
            for update in simulation.news() {
                assert!(active(&update.view).count() <= most + surge, "too many after {:?}", update.changes);
                assert!(
                    round > 0 || ready(&update.view).count() >= replicas - unavailable,
                    "too few after {:?}",
                    update.changes
                );
            }
            simulation.assert_rolled_out(last, replicas);
            assert!(simulation.names(&REPLICA_SET).len() <= 3);
        }
        simulation.assert_quiet();
    }
}

#[test]
fn recreate_never_runs_two_versions() {
    for seed in seeds(20) {
        let mut simulation = start(seed, 3, json!({"type": "Recreate"}));
        for _ in 0..8 {
            simulation.churn(100);
            match simulation.random.usize(..6) {
                0 => simulation.harm_a_pod(),
                count @ (1 | 2) => simulation.change(json!({"replicas": count * 2 - 2, "paused": seed % 2 == 0})),
                version => simulation.change(json!({"template": template(&format!("v{version}")), "paused": false})),
            }
        }
        simulation.change(json!({"template": template("v3"), "replicas": 3, "paused": false}));
        simulation.pass(400);
        for update in simulation.news() {
            let running = update.view.list::<Pod>().filter(|pod| !pod.is_finished());
            let versions: Vec<_> = running.map(|pod| pod.meta.labels.get(LABEL_TEMPLATE_HASH)).collect();
            assert!(versions.windows(2).all(|pair| pair[0] == pair[1]), "after {:?}", update.changes);
        }
        simulation.assert_rolled_out("v3", 3);
        simulation.assert_quiet();
    }
}

#[test]
fn nothing_is_written_before_the_first_pod_but_its_replica_set() {
    let mut simulation = start(0, 1, rolling("25%", "25%"));
    simulation.has_nodes = false;
    simulation.settle();
    let written: Vec<_> = simulation.news().iter().map(|update| update.changes[0].object().kind.kind.clone()).collect();
    assert_eq!(written[1..], ["ReplicaSet", "Pod", "ReplicaSet", "Deployment"]);
}

#[test]
fn a_stalled_rollout_shows_how_percentages_round() {
    for (replicas, strategy, want) in [
        (4, rolling("25%", "25%"), "bad:2 v1:3"),
        (10, rolling("25%", "25%"), "bad:5 v1:8"),
        (1, rolling("25%", "25%"), "bad:1 v1:1"),
        (3, rolling(0, "10%"), "bad:1 v1:2"),
        (2, rolling(0, 5), "bad:2"),
    ] {
        let mut simulation = start(0, replicas, strategy.clone());
        simulation.roll_to("bad");
        assert_eq!(simulation.mix(), want, "{replicas} with {strategy}");
    }
}

#[test]
fn scaling_in_a_rollout_keeps_the_proportions() {
    let mut simulation = start(0, 10, rolling(3, 2));
    simulation.roll_to("bad");
    for (replicas, want) in [(30, "bad:13 v1:20"), (10, "bad:5 v1:8"), (0, "")] {
        simulation.change(json!({"replicas": replicas, "paused": true}));
        simulation.settle();
        assert_eq!(simulation.mix(), want);
    }
}

#[test]
fn a_pause_holds_a_new_template_back_but_not_a_new_size() {
    let mut simulation = start(0, 2, rolling(1, 0));
    simulation.settle();
    simulation.change(json!({"paused": true, "replicas": 3, "template": template("v2")}));
    simulation.pass(500);
    assert_eq!([simulation.mix(), simulation.progress()], ["v1:3", "Unknown/DeploymentPaused"]);
    simulation.change(json!({"paused": false}));
    simulation.settle();
    simulation.assert_rolled_out("v2", 3);
}

#[test]
fn going_back_renumbers_the_old_set_and_history_is_trimmed() {
    let mut simulation = start(0, 1, rolling(1, 0));
    simulation.annotate("kubernetes.io/change-cause", "first");
    ["v2", "v3", "v1", "v4"].into_iter().for_each(|image| simulation.roll_to(image));
    let mut sets: Vec<_> = (simulation.view().list::<ReplicaSet>())
        .map(|set| {
            ["revision", "revision-history"]
                .map(|key| set.meta.annotations.get(&format!("deployment.kubernetes.io/{key}")))
        })
        .collect();
    sets.sort();
    assert_eq!(sets, [[Some("3"), None], [Some("4"), Some("1")], [Some("5"), None]]);
    assert!(
        simulation.view().objects_of(&REPLICA_SET).all(|set| set
            .meta
            .annotations
            .get("kubernetes.io/change-cause")
            .is_some())
    );
    assert_eq!(simulation.revision(), "5");
}

#[test]
fn the_deadline_runs_from_this_rollout_and_not_from_the_last() {
    let mut simulation = start(0, 2, rolling(1, 0));
    simulation.pass(5000);
    for image in ["bad1", "bad2"] {
        simulation.roll_to(image);
        simulation.pass(60);
        assert_eq!(simulation.progress(), "True/ReplicaSetUpdated", "{image}");
        simulation.restart();
        simulation.pass(1);
        assert_eq!(simulation.progress(), "False/ProgressDeadlineExceeded", "{image}");
    }
    // Trouble after a rollout has ended is not a lack of progress.
    simulation.roll_to("v2");
    simulation.has_nodes = false;
    simulation.harm_a_pod();
    simulation.pass(500);
    assert_eq!(simulation.progress(), "True/NewReplicaSetAvailable");
    assert_eq!(simulation.condition(&DEPLOYMENT, "Available"), "False/MinimumReplicasUnavailable");
}

#[test]
fn a_taken_name_is_passed_over() {
    let mut first = start(0, 0, rolling(1, 0));
    first.settle();
    let mut simulation = start(0, 1, rolling(1, 0));
    let selector = json!({"matchLabels": {"app": "other"}});
    simulation.model.create(
        &REPLICA_SET,
        json!({"metadata": {"name": first.names(&REPLICA_SET)[0]}, "spec": {"selector": selector}}),
    );
    simulation.settle();
    simulation.assert_rolled_out("v1", 1);
    assert_eq!(simulation.get(&DEPLOYMENT, "web")["status"]["collisionCount"], 1);
}

#[test]
fn an_orphaned_set_is_adopted_with_its_pods() {
    let mut simulation = start(0, 2, rolling(1, 0));
    simulation.settle();
    let (set, pods) = (simulation.names(&REPLICA_SET).remove(0), simulation.names(&POD));
    simulation.edit(&REPLICA_SET, &set, json!({"metadata": {"ownerReferences": null}}));
    simulation.settle();
    assert_eq!((simulation.names(&REPLICA_SET), simulation.names(&POD)), (vec![set.clone()], pods));
    assert_eq!(simulation.get(&REPLICA_SET, &set)["metadata"]["ownerReferences"][0]["name"], "web");
}

#[test]
fn every_strategy_rolls_back_to_the_last_healthy_version_at_the_deadline() {
    for seed in seeds(16) {
        let strategy = match seed % 4 {
            0 => rolling(1, 1),
            1 => json!({"type": "Recreate"}),
            2 => gated::blue_green(json!({})),
            _ => gated::canary(json!([{"setWeight": 50}, {"pause": {"duration": 1}}])),
        };
        let mut simulation = gated::start_with_services(seed, 2, strategy);
        simulation.roll_to("v2");
        simulation.pass(100);
        // The annotation may come with the very edit that goes wrong.
        let annotations = json!({ANNOTATION_AUTO_ROLLBACK: "true"});
        simulation.edit(
            &DEPLOYMENT,
            "web",
            json!({"metadata": {"annotations": annotations}, "spec": {"template": template("bad1")}}),
        );
        simulation.churn(100);
        simulation.roll_to("bad2");
        simulation.pass(55);
        assert_eq!(simulation.revision(), "4");
        simulation.restart();
        simulation.pass(100);
        simulation.assert_rolled_out("v2", 2);
        assert_eq!(simulation.get(&DEPLOYMENT, "web")["spec"]["template"], template("v2"));
        assert_eq!(simulation.model.events.iter().filter(|event| event.reason == "DeploymentRollback").count(), 1);
        simulation.assert_quiet();
    }
}
