//! One operator, written once on each of two unmodified libraries, and put through the same steps.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds, manifest};
use serde_json::json;

use super::wait_for_field;
use crate::harness::{Cluster, until};

const GREETING: Kind = Kind::namespaced("tests.kelpie.dev", "v1", "Greeting", "greetings");

/// It is killed when dropped.
struct Operator {
    process: Child,
    log: PathBuf,
}

impl Operator {
    fn start(cluster: &Cluster, command: &mut Command) -> Self {
        let log = cluster.data_dir().with_file_name("operator.log");
        let output = File::create(&log).unwrap();
        Self { process: command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap(), log }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        eprintln!("--- operator\n{}", fs::read_to_string(&self.log).unwrap_or_default());
    }
}

fn greets_and_takes_leave(cluster: &Cluster, command: &mut Command) {
    cluster.create(&kinds::CUSTOM_RESOURCE_DEFINITION, &manifest::parse(include_bytes!("greeting.yaml")).unwrap()[0]);
    let greeting = |name: &str| json!({"metadata": {"name": name}, "spec": {"name": "Ann"}});
    let has_greeted = |name: &str, whom: &str| {
        wait_for_field(cluster, &kinds::CONFIG_MAP, name, "/data/text", json!(format!("Hello, {whom}")));
        let greeting = wait_for_field(cluster, &GREETING, name, "/status/greeted", json!(whom));
        assert_eq!(greeting["metadata"]["finalizers"].items().len(), 1);
    };
    cluster.create(&GREETING, &greeting("listed"));
    let operator = Operator::start(cluster, command);
    has_greeted("listed", "Ann");
    cluster.create(&GREETING, &greeting("watched"));
    has_greeted("watched", "Ann");
    cluster.patch(&GREETING, "watched", &json!({"spec": {"name": "Bob"}}));
    has_greeted("watched", "Bob");

    drop(operator);
    cluster.delete(&GREETING, "watched");
    assert!(cluster.get(&GREETING, "watched").is_some(), "the finalizer holds it while no operator runs");
    let _operator = Operator::start(cluster, command);
    until("the Greeting and what it owns to go", || {
        cluster.get(&GREETING, "watched").is_none() && cluster.get(&kinds::CONFIG_MAP, "watched").is_none()
    });
    assert_eq!(cluster.get(&kinds::CONFIG_MAP, "watched-farewell").unwrap()["data"]["text"], "Goodbye, Bob");
}

#[test]
#[ignore = "needs python3 with the packages of .ci/requirements.txt"]
fn an_operator_on_kopf() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/operators/greeter.py");
    greets_and_takes_leave(
        &cluster,
        cluster.command("python3").args(["-B", "-m", "kopf", "run", "--all-namespaces", script]),
    );
}

#[test]
#[ignore = "needs KELPIE_KUBE_RS_OPERATOR to name a build of tests/operators/kube-rs"]
fn an_operator_on_kube_rs() {
    let program = std::env::var_os("KELPIE_KUBE_RS_OPERATOR").expect("KELPIE_KUBE_RS_OPERATOR must name the program");
    let cluster = Cluster::start(&["--nodes=0"]);
    greets_and_takes_leave(&cluster, &mut cluster.command(program));
}
