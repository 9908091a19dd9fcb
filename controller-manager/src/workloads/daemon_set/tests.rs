use kelpie_api::json::Json;
use kelpie_api::kinds::{DAEMON_SET, NODE, POD};
use kelpie_api::pod::Pod;
use kelpie_client::View;
use serde_json::{Value, json};

use super::DaemonSets;
use crate::testing::{Simulation, active, ready, seeds, template, workload};

const NODES: [&str; 4] = ["a", "b", "c", "d"];

fn start(seed: u64, strategy: Value) -> Simulation {
    let mut simulation = Simulation::new(seed).with(DaemonSets::default);
    for name in NODES {
        simulation.model.create(&NODE, json!({"metadata": {"name": name, "labels": {"pool": "main"}}}));
    }
    let mut set =
        workload("v1", json!({"updateStrategy": strategy, "revisionHistoryLimit": 1, "minReadySeconds": seed % 2}));
    set["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "main"});
    simulation.model.create(&DAEMON_SET, set);
    simulation.pass(5);
    simulation.news();
    simulation
}

fn set_image(simulation: &mut Simulation, image: &str) {
    simulation.edit(&DAEMON_SET, "web", json!({"spec": {"template": template(image)}}));
}

fn nodes_with_ready_pods(view: &View) -> Vec<&str> {
    let mut nodes: Vec<&str> = ready(view).map(|pod| pod.value.spec.node_name.as_str()).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

fn counts<const N: usize>(simulation: &Simulation, fields: [&str; N]) -> [i64; N] {
    fields.map(|field| simulation.get(&DAEMON_SET, "web")["status"][field].int())
}

#[test]
fn an_update_keeps_its_bounds_and_comes_to_rest() {
    for seed in seeds(24) {
        let (surge, unavailable) = [(0, 1), (0, 2), (1, 0), (2, 0)][seed as usize / 2 % 4];
        let mut simulation = start(seed, json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}));
        for round in 0..3 {
            for _ in 0..5 {
                match simulation.random.usize(..if round == 0 { 4 } else { 7 }) {
                    version @ 0..4 => set_image(&mut simulation, ["v1", "v2", "bad1", "bad2"][version]),
                    4 => simulation.harm_a_pod(),
                    _ => {
                        let (node, pool) =
                            (NODES[simulation.random.usize(..4)], ["main", "other"][simulation.random.usize(..2)]);
                        simulation.edit(&NODE, node, json!({"metadata": {"labels": {"pool": pool}}}));
                    }
                }
                simulation.churn(80);
            }
            set_image(&mut simulation, "v2");
            simulation.pass(400);
            for update in simulation.news() {
                let (view, why) = (&update.view, &update.changes);
                let unfinished = |node| view.pods_on(node).filter(|pod| !pod.is_finished()).count();
                assert!(surge > 0 || NODES.into_iter().all(|node| unfinished(node) <= 1), "two daemons after {why:?}");
                assert!(round > 0 || nodes_with_ready_pods(view).len() >= 4 - unavailable, "too few after {why:?}");
                assert!(round > 0 || active(view).count() <= 4 + surge, "too many after {why:?}");
            }
            let fits = |node: &&str| simulation.get(&NODE, node)["metadata"]["labels"]["pool"] == "main";
            let fitting: Vec<&str> = NODES.into_iter().filter(fits).collect();
            assert_eq!(nodes_with_ready_pods(simulation.view()), fitting);
            assert_eq!(simulation.images(), vec!["v2"; fitting.len()]);
            let fields =
                ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"];
            assert_eq!(counts(&simulation, fields), [fitting.len() as i64; 4]);
        }
        simulation.assert_quiet();
    }
}

#[test]
fn successive_bad_updates_take_down_no_more_than_the_first() {
    let mut simulation = start(0, json!({"rollingUpdate": {"maxUnavailable": "25%"}}));
    for image in ["bad1", "bad2", "bad3"] {
        set_image(&mut simulation, image);
        simulation.settle();
        assert_eq!(simulation.images(), [image, "v1", "v1", "v1"]);
    }
}

#[test]
fn on_delete_updates_only_what_is_deleted() {
    let mut simulation = start(0, json!({"type": "OnDelete"}));
    set_image(&mut simulation, "v2");
    simulation.settle();
    simulation.harm_a_pod();
    simulation.settle();
    assert_eq!(simulation.images(), ["v1", "v1", "v1", "v2"]);
}

#[test]
fn taints_decide_where_a_daemon_comes_and_where_it_stays() {
    for (key, effect, stays, comes) in [
        ("dedicated", "PreferNoSchedule", true, true),
        ("dedicated", "NoSchedule", true, false),
        ("dedicated", "NoExecute", false, false),
        ("node.kubernetes.io/unschedulable", "NoSchedule", true, true),
        ("node.kubernetes.io/unreachable", "NoExecute", true, true),
        ("node.kubernetes.io/network-unavailable", "NoSchedule", true, false),
    ] {
        let (mut simulation, spec) = (start(0, json!({})), json!({"taints": [{"key": key, "effect": effect}]}));
        simulation.edit(&NODE, "a", json!({"spec": spec}));
        simulation.model.create(&NODE, json!({"metadata": {"name": "new", "labels": {"pool": "main"}}, "spec": spec}));
        simulation.settle();
        let nodes = nodes_with_ready_pods(simulation.view());
        assert_eq!((nodes.contains(&"a"), nodes.contains(&"new")), (stays, comes), "{key}:{effect}");
        assert_eq!(counts(&simulation, ["numberMisscheduled"]), [i64::from(stays && !comes)], "{key}:{effect}");
    }
}

#[test]
fn a_pod_that_was_waiting_for_a_node_goes_with_that_node() {
    let mut simulation = start(0, json!({}));
    simulation.has_nodes = false;
    simulation.model.create(&NODE, json!({"metadata": {"name": "new", "labels": {"pool": "main"}}}));
    simulation.settle();
    assert_eq!(simulation.view().list::<Pod>().last().unwrap().spec.tolerations.len(), 6);
    assert_eq!(simulation.names(&POD).len(), 5);
    simulation.delete(&NODE, "new");
    simulation.settle();
    assert_eq!((simulation.names(&POD).len(), counts(&simulation, ["desiredNumberScheduled"])), (4, [4]));
}
