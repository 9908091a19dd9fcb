//! `kelpie up`, `down`, `demo` and `chaos`, as a user meets them.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_contains, deployment, fails, is_ready, kelpie, name, overlaid, succeeds, until};

fn uids(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["metadata"]["uid"].text()).collect()
}

fn up(data_dir: &Path) -> Command {
    let mut command = kelpie();
    command.args(["up", "--data-dir"]).arg(data_dir).env("KELPIE_PORT", "0").env("KELPIE_RUNTIME", "simulated");
    command
}

/// Bad input gets one line, and no trace of the services' internals.
#[track_caller]
fn refused(command: &mut Command, parts: &[&str]) {
    let printed = fails(command);
    assert_eq!(printed.lines().count(), 1, "{printed}");
    assert_contains(&printed, parts);
}

#[test]
fn a_deployment_heals_when_a_pod_or_a_node_dies() {
    let cluster = Cluster::start(&["--node-grace=3s", "--eviction-delay=1s"]);
    assert_contains(&cluster.output(), &["3 simulated nodes"]);
    let watch = cluster.watch(&kinds::POD, "");
    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 3, "app:1"));
    let victim = cluster.settled(3).remove(0);
    cluster.delete(&kinds::POD, name(&victim));
    until("the pod to go", || cluster.get(&kinds::POD, name(&victim)).is_none());
    let pods = cluster.settled(3);
    let count = |kind: &str| watch.events().iter().filter(|event| event["type"] == kind).count();
    until("the watch to catch up", || count("DELETED") == 1);
    assert_eq!(count("ADDED"), 4);

    let node = pods[0]["spec"]["nodeName"].text();
    succeeds(&mut cluster.kelpie(&["chaos", "kill-node", node]));
    until("three replicas elsewhere", || {
        cluster.list(&kinds::POD).iter().filter(|pod| is_ready(pod) && pod["spec"]["nodeName"] != node).count() == 3
    });
    assert!(!is_ready(&cluster.get(&kinds::NODE, node).unwrap()));
    succeeds(kelpie().args(["chaos", "revive-node", node]).env("KUBECONFIG", cluster.kubeconfig()));
    until("the node to return", || is_ready(&cluster.get(&kinds::NODE, node).unwrap()));
    cluster.settled(3);
    refused(&mut cluster.kelpie(&["chaos", "kill-node", "node-9"]), &["node-9", "node-0 to node-2"]);
}

#[test]
fn a_killed_service_is_restarted() {
    let cluster = Cluster::start(&["--nodes=1"]);
    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 0, "app:1"));
    for (round, service) in ["store-0", "apiserver-0", "controller-manager-0", "agent-0"].into_iter().enumerate() {
        let killed = cluster.signal(service, Signal::KILL);
        until("a new process", || cluster.pid(service).is_some_and(|pid| pid != killed));
        cluster.settled(round);
        cluster.patch(&kinds::DEPLOYMENT, "web", &json!({"spec": {"replicas": round + 1}}));
        cluster.settled(round + 1);
    }
}

#[test]
fn objects_survive_a_stop_a_kill_and_down_but_not_a_purge() {
    let mut cluster = Cluster::start(&["--nodes=2"]);
    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 2, "app:1"));
    let pods = cluster.settled(2);
    for end in [Cluster::stop, Cluster::kill_everything] {
        end(&mut cluster);
        cluster.start_again();
        assert_eq!(uids(&cluster.settled(2)), uids(&pods));
    }
    for private in [cluster.kubeconfig(), cluster.data_dir().join("pki/ca.key")] {
        assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o077, 0);
    }

    cluster.stop();
    succeeds(&mut cluster.kelpie(&["down"]));
    cluster.start_with(&["--nodes=1"]);
    assert_eq!(cluster.list(&kinds::NODE).iter().map(name).collect::<Vec<_>>(), ["node-0"]);
    until("both pods on the node that is left", || {
        cluster.settled(2).iter().all(|pod| pod["spec"]["nodeName"] == "node-0")
    });

    fs::write(cluster.data_dir().join("notes.txt"), "not Kelpie's").unwrap();
    succeeds(&mut cluster.kelpie(&["down", "--purge"]));
    let left: Vec<_> = fs::read_dir(cluster.data_dir()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["notes.txt"]);
}

#[test]
fn a_folder_that_cannot_be_used_is_refused_and_left_whole() {
    let mut cluster = Cluster::start(&["--nodes=0"]);
    cluster.create(&kinds::CONFIG_MAP, &json!({"metadata": {"name": "kept"}}));
    refused(&mut up(&cluster.data_dir()), &["in use by a running cluster", "kelpie down"]);
    assert!(cluster.kubeconfig().exists());
    cluster.stop();
    refused(up(&cluster.data_dir()).arg("--members=3"), &["not 3", "leave out --members"]);

    let record = cluster.data_dir().join("cluster.json");
    let written = fs::read_to_string(&record).unwrap();
    fs::write(&record, written.replace("\"format\": 1", "\"format\": 2")).unwrap();
    refused(&mut up(&cluster.data_dir()), &["format 2", "newer Kelpie"]);
    refused(&mut cluster.kelpie(&["down", "--purge"]), &["format 2"]);
    fs::write(&record, written).unwrap();
    cluster.start_again();
    assert!(cluster.get(&kinds::CONFIG_MAP, "kept").is_some());

    let foreign = tempfile::tempdir().unwrap();
    fs::write(foreign.path().join("kubeconfig"), "mine").unwrap();
    refused(&mut up(foreign.path()), &["kubeconfig is not Kelpie's", "--data-dir"]);
    assert_eq!(fs::read_to_string(foreign.path().join("kubeconfig")).unwrap(), "mine");
}

#[test]
fn a_port_in_use_is_named() {
    let (taken, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    refused(up(folder.path()).args(["--port", &port]), &[&format!("port {port} is already in use"), "--port"]);
}

#[test]
fn no_access_to_docker_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let socket = format!("unix://{}/absent.sock", folder.path().display());
    refused(up(folder.path()).arg("--runtime=docker").env("DOCKER_HOST", socket), &["Docker", "absent.sock"]);
}

#[test]
fn manifests_are_applied_or_refused_by_line_or_field() {
    let folder = tempfile::tempdir().unwrap();
    let (file, data) = (folder.path().join("app.yaml"), folder.path().join("data"));
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings, namespace: shop}\n";
    for (manifest, parts) in [
        (format!("{map}data:\n\tcolour: red\n"), ["app.yaml", "line 5"]),
        ("kind: Pod\nmetadata: {name: p}\n".to_owned(), ["app.yaml", "no apiVersion"]),
        (format!("{map}dta: {{}}\n"), ["configmap/settings", "dta"]),
        (format!("{map}data: {{port: 80}}\n"), ["configmap/settings", "port"]),
        ("apiVersion: v1\nkind: list\nitems: []\n".to_owned(), ["(kind \"list\")", "no metadata.name"]),
        (map.replace("settings", r#""\e[2J""#), ["configmap/\\u{1b}[2J from", "app.yaml"]),
        (map.replace("ConfigMap", "ConfigMop"), ["no kind \"ConfigMop\"", "did you mean \"ConfigMap\"?"]),
    ] {
        fs::write(&file, manifest).unwrap();
        refused(up(&data).args(["--nodes=0", "-f"]).arg(&file), &parts);
    }

    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";
    fs::write(&file, format!("\u{feff}---\n{map}data: {{colour: red}}\n---\n---\n{namespace}").replace('\n', "\r\n"))
        .unwrap();
    let counted = overlaid(deployment("web", 0, "app:1"), &json!({"spec": {"replicas": 2.0}}));
    fs::write(folder.path().join("web.json"), counted.to_string()).unwrap();
    let cluster = Cluster::start(&["--nodes=0", &format!("--filename={}", folder.path().display())]);
    assert_eq!(cluster.get(&kinds::DEPLOYMENT, "web").unwrap()["spec"]["replicas"], 2);
    assert_eq!(cluster.read(&kinds::CONFIG_MAP.path("shop", "settings")).unwrap()["data"], json!({"colour": "red"}));
}

fn demo(runtime: &str) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let printed = succeeds(kelpie().args(["demo", "--runtime", runtime]).env("TMPDIR", scratch.path()));
    assert_eq!(printed.matches("healed").count(), 2, "{printed}");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
    printed
}

#[test]
fn the_demo_says_when_it_is_simulated() {
    assert_contains(&demo("simulated"), &["3 simulated nodes", "3 pods of v2 are ready"]);
}

#[test]
#[ignore = "needs Docker"]
fn the_demo_fetches_pages_from_real_containers() {
    assert_contains(&demo("auto"), &["3 nodes on docker", " v1\"", " v2\""]);
}
