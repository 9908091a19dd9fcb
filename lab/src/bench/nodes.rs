//! The simulated nodes, as the control plane sees them.

use std::collections::HashMap;
use std::time::Instant;

use kelpie_api::Name;

use super::latency::Latencies;
use super::mirror::{Follower, Object};

/// Nodes named `NAME-0`, `NAME-1` and so on.
#[derive(Clone)]
pub struct Group {
    pub name: String,
    pub count: u32,
}

impl Group {
    /// Those that stay, and the twentieth that `node-loss` silences. A single node is not divided.
    pub fn divide(prefix: &str, nodes: u32) -> [Self; 2] {
        let doomed = if nodes > 1 { (nodes / 20).max(1) } else { 0 };
        [("a", nodes - doomed), ("b", doomed)].map(|(mark, count)| Self { name: format!("{prefix}-{mark}"), count })
    }

    pub fn has(&self, node: &str) -> bool {
        node.rsplit_once('-').is_some_and(|(group, _)| group == self.name)
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        (0..self.count).map(|number| format!("{}-{number}", self.name))
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    is_ready: bool,
    is_schedulable: bool,
}

#[derive(Default)]
pub struct Nodes {
    nodes: HashMap<Name, Node>,
    schedulable: u64,
    /// The group that has been silenced, and when.
    pub silenced: Option<(Group, Instant)>,
    /// From its silence until each node was seen not to be ready.
    pub noticed: Latencies,
    /// How often a node that was beating stopped being ready.
    pub wrongly_lost: u64,
}

impl Nodes {
    pub fn schedulable(&self) -> u64 {
        self.schedulable
    }
}

impl Follower for Nodes {
    fn put(&mut self, object: Object, now: Instant) {
        let is_ready = object.has_condition("Ready");
        let is_tainted = object.spec.taints.iter().flatten().any(|taint| taint.key.starts_with("node.kubernetes.io/"));
        let node = Node { is_ready, is_schedulable: is_ready && !is_tainted };
        let before = self.nodes.insert(object.metadata.name.clone(), node).unwrap_or_default();
        self.schedulable = self.schedulable + u64::from(node.is_schedulable) - u64::from(before.is_schedulable);
        if before.is_ready && !is_ready {
            match &self.silenced {
                Some((group, since)) if group.has(&object.metadata.name) => self.noticed.record(now - *since),
                _ => self.wrongly_lost += 1,
            }
        }
    }

    fn remove(&mut self, name: &str, _: Instant) {
        self.schedulable -= u64::from(self.nodes.remove(name).is_some_and(|node| node.is_schedulable));
    }

    fn names(&self) -> Vec<Name> {
        self.nodes.keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_node_that_was_ready_and_not_silenced_is_wrongly_lost() {
        let ([_, doomed], now, mut nodes) = (Group::divide("n", 40), Instant::now(), Nodes::default());
        nodes.silenced = Some((doomed, now));
        for (name, ready) in
            [("n-a-0", "False"), ("n-a-0", "True"), ("n-a-1", "True"), ("n-b-0", "True"), ("n-b-0", "Unknown")]
                .into_iter()
                .chain([("n-a-1", "Unknown"), ("n-a-1", "Unknown")])
        {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            nodes.put(serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap(), now);
        }
        assert_eq!((nodes.wrongly_lost, nodes.noticed.count(), nodes.schedulable()), (1, 1, 1));
    }
}
