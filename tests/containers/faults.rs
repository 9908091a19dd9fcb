//! A Deployment, applied with kubectl, through the death of a container, the API server, a node and all of Kelpie.

use std::fs;
use std::time::Instant;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use super::{container, fetch};
use crate::harness::{BUSYBOX, RealCluster, deployment, is_ready, name, succeeds, until, wait_for};

fn assert_each_serves(pods: &[Value]) {
    for pod in pods {
        assert_eq!(wait_for("a page", || fetch(pod, "/hostname")), name(pod));
    }
}

fn heals(runtime: &str, flags: &[&str]) {
    let mut cluster = RealCluster::start(runtime, flags);
    let mut web = deployment("web", 3, BUSYBOX);
    let spec = &mut web["spec"]["template"]["spec"];
    spec["containers"][0]["command"] = json!(["httpd", "-f", "-p", "8080", "-h", "/etc"]);
    spec["terminationGracePeriodSeconds"] = json!(1);
    let manifest = cluster.data_dir().with_file_name("web.json");
    fs::write(&manifest, web.to_string()).unwrap();
    succeeds(cluster.command("kubectl").arg("apply").arg("--filename").arg(&manifest));
    succeeds(cluster.command("kubectl").args(["rollout", "status", "deployment/web", "--timeout=90s"]));
    let pods = cluster.settled(3);
    assert_each_serves(&pods);

    cluster.kill_container(&pods[0]);
    let restarted = wait_for("a restart", || {
        cluster.get(&kinds::POD, name(&pods[0])).filter(|pod| is_ready(pod) && container(pod)["restartCount"] == 1)
    });
    assert_eq!(container(&restarted)["lastState"]["terminated"]["exitCode"], 137);
    assert_eq!(restarted["status"]["podIP"], pods[0]["status"]["podIP"]);

    cluster.hold_down("apiserver-0");
    cluster.kill_container(&pods[2]);
    assert_each_serves(&pods);
    cluster.release("apiserver-0");
    until("the restart during the outage to be reported", || {
        cluster.get(&kinds::POD, name(&pods[2])).is_some_and(|pod| container(&pod)["restartCount"] == 1)
    });

    let node = pods[1]["spec"]["nodeName"].text();
    let killed = Instant::now();
    succeeds(&mut cluster.kelpie(&["chaos", "kill-node", node]));
    until("three replicas elsewhere", || {
        cluster.list(&kinds::POD).iter().filter(|pod| is_ready(pod) && pod["spec"]["nodeName"] != node).count() == 3
    });
    println!("{runtime}: three replicas were ready elsewhere {:.1?} after the node's death", killed.elapsed());
    succeeds(&mut cluster.kelpie(&["chaos", "revive-node", node]));
    let before = cluster.settled(3);
    assert_eq!(cluster.count_containers(&pods[1]), 0, "the revived node has cleared its evicted pod away");

    cluster.kill_everything();
    if runtime == "cri" {
        let socket =
            fs::read_link(cluster.node_dir(before[0]["spec"]["nodeName"].text()).join("containerd.sock")).unwrap();
        let containerd = fs::read_to_string(socket.with_file_name("pid")).unwrap().trim().parse().unwrap();
        rustix::process::kill_process(Pid::from_raw(containerd).unwrap(), Signal::KILL).unwrap();
    }
    assert_each_serves(&before);
    cluster.start_again();
    // Only a worker that has looked at its pod's containers reports on a new generation.
    for pod in &before {
        cluster.patch(&kinds::POD, name(pod), &json!({"spec": {"activeDeadlineSeconds": 3600}}));
    }
    until("the new agents' reports", || {
        cluster.list(&kinds::POD).iter().all(|pod| pod["status"]["observedGeneration"] == 2)
    });
    let runs = |pods: &[Value]| pods.iter().map(|pod| container(pod).clone()).collect::<Vec<_>>();
    assert_eq!(runs(&cluster.settled(3)), runs(&before), "the same containers, not restarted");

    // A pod that is deleted by force while its agent hangs is known to the next agent only by its containers.
    let orphan = &before[0];
    let agent = orphan["spec"]["nodeName"].text().replace("node", "agent");
    cluster.signal(&agent, Signal::STOP);
    succeeds(cluster.command("kubectl").args(["delete", "pod", name(orphan), "--force", "--grace-period=0"]));
    cluster.signal(&agent, Signal::KILL);
    until("the orphan to go", || cluster.count_containers(orphan) == 0);
    assert_each_serves(&cluster.settled(3));
}

#[test]
#[ignore = "needs Docker, kubectl and busybox-static"]
fn a_deployment_heals_on_docker() {
    heals("docker", &[]);
}

#[test]
#[ignore = "needs root, containerd, the CNI plugins, Docker, kubectl and busybox-static"]
fn a_deployment_heals_on_containerd() {
    heals("cri", &["--eviction-delay=2s"]);
}
