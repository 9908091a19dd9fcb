use kelpie_api::json::Json;
use kelpie_api::kinds::{CONTROLLER_REVISION, PERSISTENT_VOLUME_CLAIM as CLAIM, POD, STATEFUL_SET};
use kelpie_client::Change;
use serde_json::{Value, json};

use super::StatefulSets;
use crate::testing::{Simulation, active, image, ready, seeds, template, workload};

fn start(seed: u64, image: &str, mut spec: Value) -> Simulation {
    let mut simulation = Simulation::new(seed).with(StatefulSets::default);
    (spec["serviceName"], spec["revisionHistoryLimit"]) = (json!("peers"), json!(1));
    spec["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "my-data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]);
    simulation.model.create(&STATEFUL_SET, workload(image, spec));
    simulation
}

fn change(simulation: &mut Simulation, spec: Value) {
    simulation.edit(&STATEFUL_SET, "web", json!({"spec": spec}));
}

/// By ordinal.
fn images(simulation: &mut Simulation) -> Vec<String> {
    simulation.settle();
    active(simulation.view()).map(|pod| image(pod.object)).collect()
}

#[test]
fn it_keeps_order_takes_one_pod_down_at_a_time_and_comes_to_rest() {
    for seed in seeds(24) {
        let is_ordered = seed % 2 == 0;
        let policy = if is_ordered { "OrderedReady" } else { "Parallel" };
        let mut simulation =
            start(seed, "v1", json!({"replicas": 3, "podManagementPolicy": policy, "minReadySeconds": seed % 3}));
        simulation.churn(200);
        simulation.pass(20);
        for update in simulation.news().iter().filter(|_| is_ordered) {
            assert!(active(&update.view).count() <= ready(&update.view).count() + 1, "after {:?}", update.changes);
        }
        let mut replicas = 3;
        for round in 0..3 {
            for _ in 0..4 {
                match simulation.random.usize(..if round == 0 { 3 } else { 6 }) {
                    version @ 0..3 => {
                        change(&mut simulation, json!({"template": template(["v1", "v2", "bad"][version])}))
                    }
                    3 => simulation.harm_a_pod(),
                    _ => {
                        replicas = simulation.random.usize(..5);
                        change(&mut simulation, json!({"replicas": replicas}));
                    }
                }
                simulation.churn(80);
            }
            change(&mut simulation, json!({"template": template("v2")}));
            simulation.pass(400);
            for update in simulation.news() {
                assert!(round > 0 || ready(&update.view).count() >= 2, "two down after {:?}", update.changes);
                assert!(active(&update.view).count() <= update.view.objects_of(&CLAIM).count());
            }
            assert_eq!(images(&mut simulation), vec!["v2"; replicas]);
            let status = &simulation.get(&STATEFUL_SET, "web")["status"];
            assert_eq!(status["currentRevision"], status["updateRevision"]);
            assert_eq!(["currentReplicas", "availableReplicas"].map(|field| status[field].int()), [replicas as i64; 2]);
            assert!(simulation.names(&CONTROLLER_REVISION).len() <= 2);
        }
        simulation.assert_quiet();
    }
}

#[test]
fn a_pod_has_its_identity_and_its_claim() {
    let mut simulation = start(0, "v1", json!({"replicas": 2, "ordinals": {"start": 5}}));
    simulation.settle();
    assert_eq!(
        [simulation.names(&POD), simulation.names(&CLAIM)],
        [["web-5", "web-6"], ["my-data-web-5", "my-data-web-6"]]
    );
    let pod = simulation.get(&POD, "web-6");
    assert_eq!([&pod["spec"]["hostname"], &pod["spec"]["subdomain"]], ["web-6", "peers"]);
    assert_eq!(
        pod["spec"]["volumes"],
        json!([{"name": "my-data", "persistentVolumeClaim": {"claimName": "my-data-web-6"}}])
    );
    assert_eq!(pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"], "6");
}

#[test]
fn pods_go_from_the_top_and_those_below_the_partition_keep_their_version() {
    let mut simulation = start(0, "v1", json!({"replicas": 3}));
    simulation.settle();
    change(&mut simulation, json!({"template": template("v2"), "updateStrategy": {"rollingUpdate": {"partition": 1}}}));
    assert_eq!(images(&mut simulation), ["v1", "v2", "v2"]);
    simulation.delete(&POD, "web-0");
    assert_eq!(images(&mut simulation), ["v1", "v2", "v2"]);
    change(&mut simulation, json!({"replicas": 1}));
    simulation.settle();
    let news = simulation.news();
    let removed = news.iter().flat_map(|update| &*update.changes).filter(|change| matches!(change, Change::Removed(_)));
    assert_eq!(
        removed.map(|change| &change.object().meta.name).collect::<Vec<_>>(),
        ["web-2", "web-1", "web-0", "web-2", "web-1"]
    );
}

#[test]
fn on_delete_updates_only_what_is_deleted() {
    let mut simulation = start(
        0,
        "bad",
        json!({"replicas": 2, "podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}}),
    );
    simulation.settle();
    change(&mut simulation, json!({"template": template("v2")}));
    simulation.delete(&POD, "web-0");
    assert_eq!(images(&mut simulation), ["v2", "bad"]);
}

#[test]
fn a_superseded_pod_is_replaced_out_of_turn_only_if_it_was_never_ready() {
    let mut simulation = start(0, "bad", json!({"replicas": 2}));
    assert_eq!(images(&mut simulation), ["bad"]);
    change(&mut simulation, json!({"template": template("v1")}));
    assert_eq!(images(&mut simulation), ["v1", "v1"]);

    let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": simulation.model.now().time()});
    simulation.edit(&POD, "web-0", json!({"status": {"conditions": [unready]}}));
    change(&mut simulation, json!({"template": template("v2")}));
    assert_eq!(images(&mut simulation), ["v1", "v1"]);
    simulation.restart();
    assert_eq!(images(&mut simulation), ["v1", "v1"]);
}

#[test]
fn an_identity_is_not_started_again_while_its_pod_may_still_run() {
    let mut simulation = start(0, "v1", json!({"replicas": 1}));
    simulation.settle();
    simulation.has_nodes = false;
    simulation.delete(&POD, "web-0");
    simulation.pass(1000);
    assert!(images(&mut simulation).is_empty());
    simulation.has_nodes = true;
    assert_eq!(images(&mut simulation), ["v1"]);
}

#[test]
fn claims_get_the_owners_that_the_retention_policy_names() {
    for (when_deleted, when_scaled, want) in [
        ("Retain", "Retain", ["", ""]),
        ("Delete", "Retain", ["web", "web"]),
        ("Retain", "Delete", ["", "web-1"]),
        ("Delete", "Delete", ["web", "web-1"]),
    ] {
        let mut simulation =
            start(0, "v1", json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}));
        simulation.settle();
        let policy = json!({"whenDeleted": when_deleted, "whenScaled": when_scaled});
        change(&mut simulation, json!({"replicas": 1, "persistentVolumeClaimRetentionPolicy": policy}));
        simulation.settle();
        let claims = ["my-data-web-0", "my-data-web-1"].map(|name| simulation.get(&CLAIM, name));
        assert_eq!(
            claims.each_ref().map(|claim| claim["metadata"]["ownerReferences"][0]["name"].text()),
            want,
            "{policy}"
        );

        // A new pod does not get a claim that the garbage collector is about to take.
        change(&mut simulation, json!({"replicas": 2}));
        assert_eq!(images(&mut simulation).len(), if when_scaled == "Delete" { 1 } else { 2 }, "{policy}");
        simulation.delete(&CLAIM, "my-data-web-1");
        assert_eq!(images(&mut simulation).len(), 2, "{policy}");
    }
}

#[test]
fn a_pod_that_keeps_failing_is_recreated_ever_more_slowly() {
    let mut simulation = start(0, "fail", json!({"replicas": 1}));
    simulation.pass(63);
    assert_eq!(simulation.model.events.iter().filter(|event| event.reason == "RecreatingFailedPod").count(), 7);
}
