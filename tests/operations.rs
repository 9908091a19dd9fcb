//! `kelpie status`, `member`, `backup` and `restore`, and the store's limits as users of the API meet them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_client::{Error, Kubeconfig};
use serde_json::{Value, json};

use crate::harness::{Api, Cluster, assert_contains, config_map, deployment, fails, is_ready, succeeds, until};

fn backup_file(cluster: &Cluster) -> String {
    cluster.data_dir().with_file_name("backup").to_str().unwrap().to_owned()
}

fn refusal(cluster: &Cluster, method: Method, path: &str, body: &Value) -> Option<u16> {
    match cluster.request(method, path, body) {
        Err(Error::Refused(status)) => Some(status.code),
        _ => None,
    }
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap()
}

/// Runs two pods, backs up, adds a third, loses the whole data folder, and restores. Returns the two pods as
/// they were, and the third.
fn back_up_destroy_and_restore(cluster: &mut Cluster, workload: &Value, flags: &[&str]) -> (Vec<Value>, Value) {
    cluster.create(&kinds::DEPLOYMENT, workload);
    let (known, kept) = (cluster.settled(2), cluster.create(&kinds::CONFIG_MAP, &config_map("kept")));
    let (file, old_kubeconfig) = (backup_file(cluster), Kubeconfig::load(&cluster.kubeconfig()).unwrap());
    succeeds(&mut cluster.kelpie(&["backup", &file]));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    cluster.patch(&kinds::DEPLOYMENT, "web", &json!({"spec": {"replicas": 3}}));
    let is_new = |pod: &Value| known.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]);
    let unknown = cluster.settled(3).into_iter().find(is_new).unwrap();

    cluster.kill_everything();
    fs::remove_dir_all(cluster.data_dir()).unwrap();
    succeeds(&mut cluster.kelpie(&["restore", &file]));
    cluster.start_with(flags);

    cluster.healthy();
    assert!(cluster.list(&kinds::NODE).iter().all(is_ready));
    assert!(!cluster.settled(2).iter().any(is_new), "the pods that the backup knows are kept");
    let mut old_credentials = Kubeconfig::load(&cluster.kubeconfig()).unwrap();
    old_credentials.credentials = old_kubeconfig.credentials;
    assert_eq!(Api::new(&old_credentials).get(&kinds::CONFIG_MAP, "kept"), Some(kept));
    assert!(revision(&cluster.create(&kinds::CONFIG_MAP, &config_map("later"))) > revision(&unknown));
    let watch = cluster.watch(&kinds::POD, &format!("resourceVersion={}", revision(&unknown)));
    until("an older watch to get 410", || watch.events().first().is_some_and(|event| event["object"]["code"] == 410));
    (known, unknown)
}

#[test]
fn a_backup_brings_back_a_destroyed_cluster_with_any_number_of_members() {
    let mut cluster = Cluster::start(&["--nodes=2"]);
    back_up_destroy_and_restore(&mut cluster, &deployment("web", 2, "app:1"), &["--members=3"]);
    assert_eq!(cluster.healthy()["store"]["members"].items().len(), 3);
}

#[test]
#[ignore = "needs Docker"]
fn a_restore_keeps_the_containers_that_the_backup_knows_and_removes_the_rest() {
    let flags = ["--members=3", "--nodes=2", "--runtime=docker"];
    let (mut cluster, mut workload) = (Cluster::start(&flags), deployment("web", 2, kelpie_node_agent::local_image()));
    workload["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["serve", "8080"]);
    let (known, unknown) = back_up_destroy_and_restore(&mut cluster, &workload, &flags);

    let runs = |pod: &Value| {
        let id = pod["status"]["containerStatuses"][0]["containerID"].text().strip_prefix("docker://").unwrap();
        !succeeds(Command::new("docker").args(["ps", "--quiet", "--filter", &format!("id={id}")])).is_empty()
    };
    until("the container that the backup does not know to stop", || !runs(&unknown));
    assert!(known.iter().all(runs));
}

#[test]
fn a_bad_restore_changes_nothing() {
    let (mut cluster, mut other) = (Cluster::start(&["--nodes=0"]), Cluster::start(&["--nodes=0"]));
    let file = backup_file(&cluster);
    succeeds(&mut cluster.kelpie(&["backup", &file]));
    cluster.create(&kinds::CONFIG_MAP, &config_map("later"));
    assert_contains(&fails(&mut cluster.kelpie(&["restore", &file])), &["in use"]);
    cluster.stop();
    other.stop();
    assert_contains(&fails(&mut other.kelpie(&["restore", &file])), &["another cluster"]);
    assert_contains(&fails(&mut cluster.kelpie(&["status"])), &["not running"]);

    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() - 1]).unwrap();
    assert_contains(&fails(&mut cluster.kelpie(&["restore", &file])), &[&file, "cut short", "nothing was changed"]);
    cluster.start_again();
    assert!(cluster.get(&kinds::CONFIG_MAP, "later").is_some());

    fs::remove_dir_all(other.data_dir().join("store-0")).unwrap();
    assert_contains(&fails(&mut other.kelpie(&["up"])), &["lost", "kelpie restore"]);
}

#[test]
fn without_a_quorum_requests_get_503_and_the_survivor_can_be_restored() {
    let mut cluster = Cluster::start(&["--members=3", "--nodes=0"]);
    let survivor = cluster.leader("store");
    cluster.create(&kinds::CONFIG_MAP, &config_map("last"));
    until("every member to have it", || {
        cluster.healthy()["store"]["members"].items().iter().all(|member| member["lag"] == 0)
    });
    for lost in ["store-0", "store-1", "store-2"].into_iter().filter(|name| *name != survivor) {
        cluster.hold_down(lost);
        fs::remove_dir_all(cluster.data_dir().join(lost)).unwrap();
    }
    let maps = kinds::CONFIG_MAP.path("default", "");
    assert_eq!(refusal(&cluster, Method::POST, &maps, &config_map("refused")), Some(503));
    assert_eq!(refusal(&cluster, Method::GET, &maps, &Value::Null), Some(503));
    assert_contains(&fails(&mut cluster.kelpie(&["status"])), &["unavailable", "held down", "no leader"]);

    let file = backup_file(&cluster);
    succeeds(&mut cluster.kelpie(&["backup", &file, "--without-quorum"]));
    cluster.stop();
    assert_contains(&fails(&mut cluster.kelpie(&["backup", &file])), &["1 of 3", "--without-quorum"]);
    succeeds(&mut cluster.kelpie(&["backup", &file, "--without-quorum"]));
    succeeds(&mut cluster.kelpie(&["restore", &file]));
    cluster.start_with(&["--members=1"]);
    assert!(cluster.get(&kinds::CONFIG_MAP, "last").is_some());
}

#[test]
fn a_damaged_member_stops_and_is_replaced_while_the_others_serve() {
    let cluster = Cluster::start(&["--members=3", "--nodes=0"]);
    cluster.healthy();
    cluster.hold_down("store-1");
    let path = cluster.data_dir().canonicalize().unwrap().join("store-1/log-000000000000");
    let mut log = fs::read(&path).unwrap();
    log[100] ^= 1;
    fs::write(&path, log).unwrap();
    cluster.release("store-1");
    until("the damage to be reported", || cluster.output().contains(&format!("{} is damaged", path.display())));

    let status = || String::from_utf8(cluster.kelpie(&["status"]).output().unwrap().stdout).unwrap();
    until("the others to serve", || status().contains("degraded"));
    cluster.create(&kinds::CONFIG_MAP, &config_map("meanwhile"));
    assert_contains(&fails(&mut cluster.kelpie(&["member", "remove", "7"])), &["no member 7"]);
    succeeds(&mut cluster.kelpie(&["member", "replace", "store-1"]));
    until("it to vote again", || cluster.healthy()["store"]["members"][1]["role"] != "learner");

    // The new member is now needed for a quorum.
    cluster.hold_down("store-0");
    assert!(cluster.get(&kinds::CONFIG_MAP, "meanwhile").is_some());
    assert_contains(&succeeds(&mut cluster.kelpie(&["member", "list"])), &["unreachable", "leader"]);
}

#[test]
fn at_the_quota_reads_deletes_and_finalizer_removal_work_and_writes_resume() {
    let cluster = Cluster::start(&["--nodes=0", "--quota-bytes=1000000"]);
    let maps = kinds::CONFIG_MAP.path("default", "");
    let filler = |name: &str, bytes: usize| {
        let metadata = json!({"name": name, "finalizers": ["example.com/held"]});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"x": "x".repeat(bytes)}})
    };
    for bytes in [100_000, 5000, 1] {
        let refused = (0..100)
            .find_map(|number| refusal(&cluster, Method::POST, &maps, &filler(&format!("of-{bytes}-{number}"), bytes)));
        assert!(refused.is_some_and(|code| code >= 500), "{refused:?}");
    }
    assert_contains(&succeeds(&mut cluster.kelpie(&["status"])), &["nearly full"]);

    assert!(cluster.get(&kinds::CONFIG_MAP, "of-100000-0").is_some());
    cluster.delete(&kinds::CONFIG_MAP, "of-100000-0");
    cluster.patch(&kinds::CONFIG_MAP, "of-100000-0", &json!({"metadata": {"finalizers": null}}));
    assert_eq!(cluster.get(&kinds::CONFIG_MAP, "of-100000-0"), None);
    cluster.create(&kinds::CONFIG_MAP, &filler("after", 50_000));
}
