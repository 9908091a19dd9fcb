//! The agent as the API sees it, on simulated nodes.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_contains, is_ready, until, wait_for};

fn pod(name: &str, restart_policy: &str) -> Value {
    let containers = json!([{"name": "main", "image": "app:1"}]);
    let spec = json!({"restartPolicy": restart_policy, "initContainers": [{"name": "init", "image": "app:1"}], "containers": containers});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn simulated_pods_do_as_their_annotations_say() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let direct = |name, key: &str, value| {
        cluster.patch(
            &kinds::POD,
            name,
            &json!({"metadata": {"annotations": {format!("kelpie.dev/simulated-{key}"): value}}}),
        );
    };
    let status = |name| cluster.get(&kinds::POD, name).unwrap()["status"].clone();
    cluster.create(&kinds::POD, &pod("job", "Never"));
    cluster.create(&kinds::POD, &pod("web", "Always"));
    cluster.settled(2);
    assert_contains(&status("web").to_string(), &["kelpie.dev/Simulated", "simulated://"]);
    assert_ne!(status("web")["podIP"], status("job")["podIP"]);

    direct("web", "cpu", "250m");
    until("the figure", || {
        let usage = cluster.block_on(cluster.client.usage("default")).unwrap_or_default();
        usage.pods.iter().any(|pod| pod.name == "web" && pod.containers[0].cpu_nanocores == 250_000_000)
    });
    direct("web", "ready", "false");
    until("unreadiness", || !is_ready(&cluster.get(&kinds::POD, "web").unwrap()));
    direct("web", "exit-code", "1");
    until("back-off", || status("web")["containerStatuses"][0]["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    direct("job", "exit-code", "3");
    until("the failure", || status("job")["phase"] == "Failed");
    assert_eq!(status("job")["containerStatuses"][0]["state"]["terminated"]["exitCode"], 3);
}

#[test]
fn a_node_comes_back_from_silence_death_and_deletion() {
    let cluster = Cluster::start(&["--nodes=1", "--node-grace=3s", "--eviction-delay=1h"]);
    let is = |ready: bool| {
        [(&kinds::NODE, "node-0"), (&kinds::POD, "web")]
            .iter()
            .all(|(kind, name)| cluster.get(kind, name).is_some_and(|object| is_ready(&object) == ready))
    };
    cluster.create(&kinds::POD, &pod("web", "Never"));
    let before = cluster.settled(1).remove(0);
    for signal in [Signal::CONT, Signal::KILL] {
        cluster.signal("agent-0", Signal::STOP);
        until("the node and its pod to be marked", || is(false));
        cluster.signal("agent-0", signal);
        until("both to be ready again", || is(true));
    }
    assert_eq!(cluster.settled(1)[0]["status"]["containerStatuses"], before["status"]["containerStatuses"]);

    let old = cluster.get(&kinds::NODE, "node-0").unwrap();
    assert!(old["status"]["conditions"].items().iter().all(|condition| condition["status"] != "Unknown"), "{old}");
    cluster.delete(&kinds::NODE, "node-0");
    let new = wait_for("a new Node", || cluster.get(&kinds::NODE, "node-0").filter(is_ready));
    assert_ne!(new["metadata"]["uid"], old["metadata"]["uid"]);
    assert_eq!(new["metadata"]["labels"]["kelpie.dev/runtime"], "simulated");
}
