//! The compose cluster, under a steady flow of requests through a Service. It prints how long recovery took.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kelpie_api::json::Json;
use kelpie_api::kinds::{DEPLOYMENT, ENDPOINT_SLICE, NODE, POD, SERVICE};
use serde_json::{Value, json};

use crate::harness::*;

const REPLICAS: usize = 6;
const SERVERS: [&str; 3] = ["server-1", "server-2", "server-3"];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);

/// Longer than a node's grace and the eviction delay together.
fn outage() -> Duration {
    Duration::from_secs(if std::env::var_os("KELPIE_FULL_SCALE").is_some() { 120 } else { 16 })
}

#[test]
#[ignore = "needs root, Docker and compose"]
fn the_compose_cluster_serves_through_the_loss_of_any_machine() {
    let cluster = Compose::start();
    assert_eq!(cluster.list(&NODE).iter().map(name).collect::<Vec<_>>(), ["node-1", "node-2", "node-3"]);
    until("the nodes to take pods", || cluster.list(&NODE).iter().all(|node| node["spec"]["taints"].is_null()));
    let door = deploy(&cluster);
    a_node_dies_and_returns(&cluster, door);
    each_server_dies(&cluster, door);
    all_servers_stop(&cluster, door);
    a_short_chaos_run_passes(&cluster);
}

fn a_short_chaos_run_passes(cluster: &Compose) {
    let chaos = |arguments: &[&str]| {
        let mut command = kelpie();
        command.arg("chaos").args(arguments).args(["--compose", &cluster.project]);
        command
    };
    // A partition that dropped nothing would pass any run.
    succeeds(&mut chaos(&["partition", "node-2"]));
    until("the node to fall silent", || cluster.get(&NODE, "node-2").is_some_and(|node| !is_ready(&node)));
    succeeds(&mut chaos(&["heal"]));
    let report = crate::chaos::passes(&mut chaos(&["--seed=3", "--duration=15s"]));
    assert!(report["faults"].items().iter().any(|fault| fault["action"] == "partition"), "{}", report["faults"]);
}

/// Returns a node port on `node-1`, from which requests go on to the pods of every node.
fn deploy(cluster: &Compose) -> SocketAddr {
    let mut web = deployment("web", REPLICAS, "localhost/kelpie-pod:1");
    web["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["serve", "8080"]);
    web["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 8080}});
    cluster.create(&DEPLOYMENT, &web);
    let spec = json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]});
    let service = cluster.create(&SERVICE, &json!({"metadata": {"name": "web"}, "spec": spec}));
    let node = cluster.get(&NODE, "node-1").unwrap();
    let door =
        format!("{}:{}", node["status"]["addresses"][0]["address"].text(), service["spec"]["ports"][0]["nodePort"]);
    let (door, pods) = (door.parse().unwrap(), cluster.settled(REPLICAS));
    assert_eq!(pods.iter().map(node_of).collect::<BTreeSet<_>>().len(), 3);
    all_answer(door, &pods);
    // A webhook is called so.
    let call = format!("timeout 5 wget -q -O - http://{}:8080", pods[0]["status"]["podIP"].text());
    assert_contains(&succeeds(&mut cluster.exec("server-2", &call)), &[name(&pods[0])]);
    door
}

fn a_node_dies_and_returns(cluster: &Compose, door: SocketAddr) {
    let lost: Vec<Value> = cluster.list(&POD).into_iter().filter(|pod| node_of(pod) == "node-3").collect();
    let container = cluster.container("node-3");
    let (requests, _) = under_traffic(door, || {
        let killed = Instant::now();
        succeeds(std::process::Command::new("docker").args(["kill", &container]));
        until("the endpoints to be withdrawn", || {
            let slices = cluster.list(&ENDPOINT_SLICE);
            let mut endpoints = slices.iter().flat_map(|slice| slice["endpoints"].items());
            !endpoints.any(|endpoint| endpoint["nodeName"] == "node-3" && endpoint["conditions"]["ready"] == true)
        });
        println!("A killed node's endpoints were withdrawn after {:.2?}", killed.elapsed());
        until("the pods to be ready elsewhere", || {
            cluster.list(&POD).iter().filter(|pod| is_ready(pod) && node_of(pod) != "node-3").count() == REPLICAS
        });
        println!("Its {} pods were ready elsewhere after {:.2?}", lost.len(), killed.elapsed());
    });
    println!("Meanwhile, {requests} requests were made");

    let unanswered = succeeds(&mut cluster.exec("node-1", "conntrack -L -p tcp --state SYN_SENT"));
    let leads_to = |pod: &Value| unanswered.contains(&format!("src={} ", pod["status"]["podIP"].text()));
    assert!(!lost.iter().any(leads_to), "connections still lead to the lost pods:\n{unanswered}");

    cluster.docker("start", &["node-3"]);
    until("the node to be back", || {
        cluster.get(&NODE, "node-3").is_some_and(|it| is_ready(&it) && it["spec"]["taints"].is_null())
    });
    all_answer(door, &cluster.settled(REPLICAS));
    let remains = "cd /var/lib/kelpie/agent && ctr -a containerd.sock -n k8s.io containers list -q && ls pods";
    until("the node to be clean", || succeeds(&mut cluster.exec("node-3", remains)).is_empty());
}

fn each_server_dies(cluster: &Compose, door: SocketAddr) {
    let before = containers(cluster);
    let (requests, failures) = under_traffic(door, || {
        for server in SERVERS {
            cluster.docker("kill", &[server]);
            all_nodes_work(cluster, server);
            cluster.docker("start", &[server]);
            is_healthy(cluster, server);
        }
    });
    println!("Each server was killed in turn, and {} of {requests} requests failed", failures.len());
    assert_eq!(failures, [""; 0]);
    assert_eq!(containers(cluster), before);
}

fn all_servers_stop(cluster: &Compose, door: SocketAddr) {
    let before = containers(cluster);
    let (requests, failures) = under_traffic(door, || {
        cluster.docker("stop", &SERVERS);
        // The outage itself, not a wait for something.
        std::thread::sleep(outage());
        cluster.docker("start", &SERVERS);
        is_healthy(cluster, "server-1");
        all_nodes_work(cluster, "outage");
    });
    println!("All servers were stopped for {:?}, and {} of {requests} requests failed", outage(), failures.len());
    assert_eq!(failures, [""; 0]);
    assert_eq!(containers(cluster), before);
}

/// Has every agent answer a change: each restores a label of its Node.
fn all_nodes_work(cluster: &Compose, mark: &str) {
    for node in ["node-1", "node-2", "node-3"] {
        let (path, patch) = (NODE.path("", node), json!({"metadata": {"labels": {"kubernetes.io/os": mark}}}));
        wait_for("a write", || cluster.request(http::Method::PATCH, &path, &patch).ok());
        until(node, || {
            cluster
                .get(&NODE, node)
                .is_some_and(|it| is_ready(&it) && it["metadata"]["labels"]["kubernetes.io/os"] == "linux")
        });
    }
}

fn is_healthy(cluster: &Compose, server: &str) {
    let mut status = cluster.exec(server, "kelpie status");
    until("a healthy cluster", || status.output().unwrap().stdout.starts_with(b"Cluster: healthy"));
}

fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

/// It changes if a pod is evicted or restarted.
fn containers(cluster: &Compose) -> BTreeMap<String, Value> {
    let pods = cluster.settled(REPLICAS);
    pods.iter()
        .map(|pod| (name(pod).to_owned(), pod["status"]["containerStatuses"][0]["containerID"].clone()))
        .collect()
}

/// Returns the name of the pod that answered.
fn request(door: SocketAddr) -> io::Result<String> {
    let (mut connection, mut reply) = (TcpStream::connect_timeout(&door, REQUEST_TIMEOUT)?, String::new());
    connection.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    connection.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    connection.read_to_string(&mut reply)?;
    let body = reply.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1.1 200"));
    body.map(|(_, pod)| pod.trim().to_owned()).ok_or_else(|| io::Error::other(reply.clone()))
}

fn all_answer(door: SocketAddr, pods: &[Value]) {
    let mut silent: BTreeSet<&str> = pods.iter().map(name).collect();
    until("every pod to answer", || request(door).is_ok_and(|pod| silent.remove(pod.as_str()) && silent.is_empty()));
}

/// Returns how many requests were made during `events`, and why those that failed did.
fn under_traffic(door: SocketAddr, events: impl FnOnce()) -> (usize, Vec<String>) {
    let in_progress = Mutex::new(());
    std::thread::scope(|scope| {
        // Released by a panic too.
        let running = in_progress.lock().unwrap();
        let client = scope.spawn(|| {
            let (mut requests, mut failures) = (0, Vec::new());
            while requests == 0 || matches!(in_progress.try_lock(), Err(std::sync::TryLockError::WouldBlock)) {
                requests += 1;
                failures.extend(request(door).err().map(|error| error.to_string()));
                std::thread::sleep(REQUEST_INTERVAL);
            }
            (requests, failures)
        });
        events();
        drop(running);
        client.join().unwrap()
    })
}
