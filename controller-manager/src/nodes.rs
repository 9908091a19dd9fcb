//! Nodes, and what their fate means for pods.
//!
//! The steps of losing a node are separate controllers that meet only in the API: [`health`] turns silence
//! into a condition and taints, and [`residents`] turns those into unready, evicted or removed pods.

mod brake;
mod finished;
mod health;
mod liveness;
mod ranges;
mod residents;
#[cfg(test)]
mod tests;

use std::time::Duration;

use ipnet::Ipv4Net;
use kelpie_api::kinds;
use kelpie_api::node::Node;
use kelpie_client::{Manager, Subscription};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The reason on a pod's `Ready` condition that says: it was ready until its node no longer was.
pub const NODE_NOT_READY: &str = "NodeNotReady";
/// Upstream's `--terminated-pod-gc-threshold`.
const MAX_FINISHED_PODS: usize = 12_500;

pub fn add(manager: Manager, grace: Duration, pod_range: Ipv4Net) -> Manager {
    manager
        .watch(Subscription::to(&kinds::LEASE))
        .controller(move || health::Health::new(grace))
        .controller(residents::Residents::default)
        .controller(|| finished::FinishedPods::keeping(MAX_FINISHED_PODS))
        .controller(move || ranges::Ranges::new(pod_range))
}

/// Whether the node is known not to be ready. One that has not reported yet is neither ready nor down.
pub fn is_down(node: &Node) -> bool {
    node.status.conditions.get("Ready").is_some_and(|ready| !ready.is_true())
}

pub fn is_silent(node: &Node) -> bool {
    node.status.conditions.get("Ready").is_some_and(|ready| ready.status == "Unknown")
}
