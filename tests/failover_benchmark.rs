//! How long a cluster of three stops when a leader is killed and stays dead:
//! `cargo bench -p kelpie --bench failover`.

pub mod harness;

use std::time::{Duration, Instant};

use http::Method;
use kelpie_api::kinds;
use serde_json::json;

use crate::harness::{Cluster, replica_set, until};

const ROUNDS: usize = 5;

/// The times from the death of a role's leader until a write is acknowledged, and until a controller has acted on it.
fn fail_over(cluster: &Cluster, role: &str, replicas: usize) -> [Duration; 2] {
    let leader = cluster.leader(role);
    let (path, patch) = (kinds::REPLICA_SET.path("default", "probe"), json!({"spec": {"replicas": replicas}}));
    let died = Instant::now();
    cluster.hold_down(&leader);
    until("a write", || cluster.request(Method::PATCH, &path, &patch).is_ok());
    let written = died.elapsed();
    until("a new pod", || cluster.list(&kinds::POD).len() == replicas);
    let reconciled = died.elapsed();
    cluster.release(&leader);
    cluster.settled(replicas);
    [written, reconciled]
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let [median, slowest] = [times[times.len() / 2], times[times.len() - 1]].map(|time| time.as_secs_f64());
    println!("{what}: median {median:.2} s, slowest {slowest:.2} s of {}", times.len());
}

fn main() {
    let cluster = Cluster::start(&["--members=3", "--nodes=1"]);
    cluster.create(&kinds::REPLICA_SET, &replica_set("probe", 0));
    let store: Vec<_> = (1..=ROUNDS).map(|replicas| fail_over(&cluster, "store", replicas)).collect();
    report("store leader dies, writes resume", store.iter().map(|[written, _]| *written).collect());
    report("store leader dies, reconciliation resumes", store.iter().map(|[_, reconciled]| *reconciled).collect());
    let manager = (1..=ROUNDS).map(|round| fail_over(&cluster, "controller-manager", ROUNDS + round)[1]);
    report("controller-manager leader dies, reconciliation resumes", manager.collect());
}
