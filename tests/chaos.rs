//! `kelpie chaos` as a user meets it. Each check's own failures are tested beside it, in `lab`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_contains, fails, kelpie, name, succeeds, until, wait_for};

const CHECKS: [&str; 8] =
    ["durability", "linearizability", "watches", "bounds", "identity", "convergence", "quiet", "orphans"];

fn read_report(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap()).unwrap()
}

fn names_of_checks(report: &Value, passed: bool) -> Vec<&str> {
    let checks = report["checks"].items().iter().filter(|check| check["passed"] == passed);
    checks.map(|check| check["name"].text()).collect()
}

/// Returns the report of a run, which must pass.
#[track_caller]
pub fn passes(run: &mut Command) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let printed = succeeds(run.arg("--report").arg(folder.path()));
    assert_contains(&printed, &["passed every check"]);
    let report = read_report(folder.path());
    assert_eq!(names_of_checks(&report, true), CHECKS);
    assert!(report["requests"].items().iter().any(|second| second["api"].int() > second["apiErrors"].int()));
    let page = fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert_contains(&page, &["<svg", "Ready replicas", report["faults"][0]["victims"][0].text()]);
    report
}

#[test]
fn a_scratch_cluster_keeps_its_promises_and_is_cleared_away() {
    let scratch = tempfile::tempdir().unwrap();
    let run = ["chaos", "--seed=1", "--duration=8s", "--runtime=simulated"];
    // The cluster that kubectl would use is none of the run's business.
    let report = passes(kelpie().args(run).env("TMPDIR", scratch.path()).env("KUBECONFIG", "/nonexistent"));
    let targets: Vec<&str> = report["faults"].items().iter().map(|fault| fault["target"].text()).collect();
    assert_contains(&targets.join(","), &["node", "store leader", "controller-manager leader"]);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn a_running_cluster_takes_single_faults_and_runs() {
    let cluster = Cluster::start(&["--members=3", "--nodes=2"]);
    single_faults_last_until_they_are_healed(&cluster);
    bad_requests_are_refused(&cluster);
    an_interrupted_run_undoes_its_faults(&cluster);
    a_lost_write_fails_the_run(&cluster);
}

/// The services that `kelpie status` finds paused or held down.
fn struck(cluster: &Cluster) -> Vec<String> {
    let printed = cluster.kelpie(&["status", "-o", "json"]).output().unwrap().stdout;
    let status: Value = serde_json::from_slice(&printed).unwrap();
    let struck = status["services"].items().iter().filter(|it| matches!(it["health"].text(), "paused" | "held down"));
    struck.map(|service| format!("{} {}", service["name"].text(), service["health"].text())).collect()
}

fn single_faults_last_until_they_are_healed(cluster: &Cluster) {
    let killed = wait_for("a leader to kill", || {
        let output = cluster.kelpie(&["chaos", "kill", "store-leader"]).output().unwrap();
        Some(String::from_utf8(output.stdout).unwrap().split_once(" is down")?.0.to_owned())
    });
    succeeds(&mut cluster.kelpie(&["chaos", "pause", "node-1"]));
    until("both faults to show", || struck(cluster) == [format!("{killed} held down"), "agent-1 paused".to_owned()]);
    succeeds(&mut cluster.kelpie(&["chaos", "heal", &killed]));
    assert_eq!(struck(cluster), ["agent-1 paused"]);
    succeeds(&mut cluster.kelpie(&["chaos", "heal"]));
    cluster.healthy();
}

fn bad_requests_are_refused(cluster: &Cluster) {
    for (arguments, why) in [
        (&["chaos", "partition", "store-0"][..], "needs the compose cluster"),
        (&["chaos", "--faults=partition"], "needs the compose cluster"),
        (&["chaos", "pause", "store-7"], "store-0 to store-2"),
        (&["chaos", "kill-node", "store-0"], "runs no node"),
        (&["chaos", "--duration=0s"], "from 1s to 4h"),
        (&["chaos", "--report=kubeconfig"], "cannot write a report in kubeconfig"),
    ] {
        assert_contains(&fails(cluster.kelpie(arguments).current_dir(cluster.data_dir())), &[why]);
    }
}

fn an_interrupted_run_undoes_its_faults(cluster: &Cluster) {
    let folder = tempfile::tempdir().unwrap();
    let mut run = cluster.kelpie(&["chaos", "--seed=1", "--duration=1h", "--targets=node", "--report"]);
    let mut run = run.arg(folder.path()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    // Its reader goes away too, as `head` would.
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map_while(Result::ok);
    assert!(lines.any(|line| line.contains("Seed 1 has")));
    drop(lines);
    until("a fault", || !struck(cluster).is_empty());
    rustix::process::kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    assert!(!run.wait().unwrap().success());
    assert_eq!(struck(cluster), [""; 0]);
    let report = read_report(folder.path());
    assert_eq!([&report["interrupted"], &report["passed"]], [true, false]);
    until("its namespace to go", || !cluster.list(&kinds::NAMESPACE).iter().any(|it| name(it).contains("chaos")));
}

/// The test plays a store that forgets: it deletes a ConfigMap behind the run's back.
fn a_lost_write_fails_the_run(cluster: &Cluster) {
    let folder = tempfile::tempdir().unwrap();
    let mut run = cluster.kelpie(&["chaos", "--duration=3s", "--targets=controller-manager", "-o", "json", "--report"]);
    let run = run.arg(folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let path = wait_for("an acknowledged write", || {
        let all = cluster.read(&kinds::CONFIG_MAP.path("", ""))?;
        let written = all["items"]
            .items()
            .iter()
            .find(|it| name(it).starts_with("register") && it["data"]["value"].is_string())?;
        Some(kinds::CONFIG_MAP.path(written["metadata"]["namespace"].text(), name(written)))
    });
    until("the write to be lost", || cluster.request(Method::DELETE, &path, &json!({})).is_ok());
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report = read_report(folder.path());
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), report);
    assert!(names_of_checks(&report, false).contains(&"linearizability"), "{:#}", report["checks"]);
    assert_contains(&fs::read_to_string(folder.path().join("report.html")).unwrap(), &["no client asked for that"]);
}
