//! Nodes.

use std::sync::Arc;

use kelpie_api::node::Node;
use kelpie_client::Object;

use super::finding::Finding;
use crate::words::{count, detail, span};
use crate::world::World;

const TROUBLES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    let Some(node) = object.cast::<Node>() else {
        return Finding::broken("NodeNotReady", "has a status that cannot be read");
    };
    let (name, conditions) = (&node.meta.name, &node.status.conditions);
    let Some(ready) = conditions.get("Ready") else {
        return Finding::waiting("NodeNotReady", "has never reported").advise("Start its agent.");
    };
    let age = span(world.seconds_since(ready.last_transition_time));
    if ready.status == "Unknown" {
        return Finding::broken("NodeLost", format!("has been lost for {age}: its agent does not answer"))
            .advise(format!("Bring the machine and its agent back. In a local cluster: `kelpie chaos revive-node {name}`."))
            .advise(format!(
                "Once you know that it is off, free its pods: `kubectl taint node {name} node.kubernetes.io/out-of-service=:NoExecute`."
            ));
    }
    if !ready.is_true() {
        return Finding::broken("NodeNotReady", format!("has not been ready for {age}{}", detail(&ready.message)))
            .advise("Mend that on the machine; its agent's log has more.");
    }
    if let Some(trouble) = conditions.iter().find(|it| it.is_true() && TROUBLES.contains(&it.kind.as_str())) {
        return Finding::broken("NodePressure", format!("has {}{}", trouble.kind, detail(&trouble.message)))
            .advise("Mend that on the machine. Until then it takes no new pods.");
    }
    if node.spec.unschedulable {
        return Finding::waiting("Cordoned", "is cordoned, so it takes no new pods")
            .advise(format!("Put it back in service: `kubectl uncordon {name}`."));
    }
    let taints = node.spec.taints.len();
    Finding::healthy(if taints == 0 {
        "is ready".to_owned()
    } else {
        format!("is ready, with {}", count(taints, "taint"))
    })
}
