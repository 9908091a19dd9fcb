//! `kelpie bench` at a tiny size. These check what is counted and what is left behind, never how long it took.

use std::path::Path;
use std::process::{Command, Stdio};

use kelpie_api::json::Json;
use kelpie_api::kinds;
use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::harness::{Cluster, assert_contains, fails, kelpie, succeeds, until};

const TINY: [&str; 6] =
    ["--pods=12", "--nodes=3", "--duration=300ms", "--churn-rate=30", "--watchers=60", "--clients=4"];

fn bench(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = kelpie();
    command.arg("bench").args(arguments).arg("--scratch-dir=.").current_dir(folder);
    command
}

fn read(folder: &Path, file: &str) -> String {
    std::fs::read_to_string(folder.join("kelpie-bench").join(file)).unwrap()
}

fn measurements(folder: &Path) -> Vec<Value> {
    serde_json::from_str::<Value>(&read(folder, "run.json")).unwrap()["measurements"].items().to_vec()
}

fn of<'a>(measurements: &'a [Value], scenario: &str) -> &'a Value {
    measurements.iter().find(|measurement| measurement["scenario"] == scenario).expect(scenario)
}

/// As in `created 12, bound 12`.
fn counts(measurement: &Value) -> String {
    let stages = measurement["stages"].items().iter();
    stages.map(|stage| format!("{} {}", stage["name"].text(), stage["count"])).collect::<Vec<_>>().join(", ")
}

fn all_stages(count: u32) -> String {
    format!("created {count}, bound {count}, ready {count}")
}

#[test]
fn every_scenario_counts_each_operation_once_on_a_cluster_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let scenarios =
        "burst replace churn rollout soak node-loss cascade large restart idle start custom watchers writes";
    let mut command = bench(folder.path(), &TINY);
    let printed = succeeds(command.args(scenarios.split(' ')).args(["--members=1", "--soak-duration=1s"]));
    assert_contains(&printed, &["p99 ms", "ready_pods_per_s", "controller-manager", "kelpie-bench/report.html"]);

    let measured = measurements(folder.path());
    for (scenario, wanted) in [
        ("burst", all_stages(12)),
        ("replace", all_stages(6)),
        ("churn", all_stages(9)),
        ("rollout", all_stages(1)),
        ("soak", all_stages(30)),
        ("cascade", "gone 12".into()),
        ("large", all_stages(12)),
        ("restart", "ready 3".into()),
        ("start", "ready 5".into()),
        ("custom", "seen 6, answered 6".into()),
        ("watchers", "delivered 60, delivered to all 1".into()),
    ] {
        assert_eq!(counts(of(&measured, scenario)), wanted, "{scenario}");
    }
    assert!(counts(of(&measured, "node-loss")).starts_with("noticed 1"));
    assert!(counts(of(&measured, "writes")).starts_with("acknowledged "));
    assert!(of(&measured, "soak")["timeline"][0]["disk_mib"].as_f64().unwrap() > 0.0);
    for scenario in ["burst", "idle"] {
        let services = of(&measured, scenario)["services"].items();
        let names: Vec<_> = services.iter().map(|service| service["name"].text()).collect();
        assert_eq!(names, ["agent", "apiserver", "bench", "controller-manager", "store", "supervisor"]);
        assert!(services.iter().all(|service| service["memory_mib"].as_f64().unwrap() > 1.0), "{services:?}");
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "only the report is left");

    let saved = "kelpie-bench/run.json";
    assert_contains(&succeeds(&mut bench(folder.path(), &["--from", saved, "--compare", saved])), &["p99 ratio"]);
    let plot = read(folder.path(), "plots/soak-memory-over-time.svg");
    assert_contains(&plot, &["apiserver, this run", "apiserver, the other"]);
    assert_contains(&read(folder.path(), "report.html"), &[&plot]);
}

#[test]
fn a_given_cluster_is_left_as_it_was_even_by_an_interrupted_run() {
    let (cluster, folder) = (Cluster::start(&["--nodes=1"]), tempfile::tempdir().unwrap());
    let on_it = |scenarios: &[&str]| {
        let mut command = bench(folder.path(), &TINY);
        command.args(scenarios).arg("--kubeconfig").arg(cluster.kubeconfig());
        command
    };
    let everywhere = |path: String| cluster.read(&path).unwrap()["items"].items().to_vec();
    let kinds = [kinds::NODE, kinds::NAMESPACE, kinds::POD, kinds::LEASE, kinds::CUSTOM_RESOURCE_DEFINITION];
    let census = || kinds.clone().map(|kind| everywhere(kind.path("", "")).len());
    let before = census();

    succeeds(&mut on_it(&["burst", "churn", "custom"]));
    assert_eq!(counts(of(&measurements(folder.path()), "churn")), all_stages(9));
    assert_eq!(census(), before);

    let mut endless = on_it(&["burst", "soak"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut names = std::collections::BTreeSet::new();
    until("the soak to replace a pod", || {
        for pod in everywhere(kinds::POD.path("", "")) {
            assert_ne!(pod["spec"]["nodeName"], "node-0", "the cluster's own node is not used");
            names.insert(pod["metadata"]["name"].text().to_owned());
        }
        names.len() > 12
    });
    rustix::process::kill_process(Pid::from_child(&endless), Signal::INT).unwrap();
    assert_eq!(endless.wait().unwrap().code(), Some(1));
    assert_eq!(measurements(folder.path()).iter().map(counts).collect::<Vec<_>>(), [all_stages(12)]);
    assert_eq!(census(), before);

    assert_contains(&fails(&mut on_it(&["start"])), &["leave out --kubeconfig"]);
    assert_contains(&fails(&mut on_it(&["burst", "--pids=4294967295"])), &["no process 4294967295"]);
    assert_contains(&fails(&mut on_it(&["--compare=absent.json"])), &["cannot use absent.json"]);
}
