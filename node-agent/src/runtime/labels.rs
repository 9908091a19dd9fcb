//! The labels by which an agent finds its sandboxes and containers again.

use std::collections::HashMap;

use kelpie_api::Name;

use super::{Owner, PodId, Run};

pub const CLUSTER: &str = "kelpie.dev/cluster";
pub const NODE: &str = "kelpie.dev/node";
pub const POD_UID: &str = "kelpie.dev/pod-uid";
pub const SANDBOX_ID: &str = "kelpie.dev/sandbox";
const NAMESPACE: &str = "kelpie.dev/namespace";
const POD: &str = "kelpie.dev/pod";
const CONTAINER: &str = "kelpie.dev/container";
const IMAGE: &str = "kelpie.dev/image";
const ATTEMPT: &str = "kelpie.dev/attempt";
const CRASHES: &str = "kelpie.dev/crashes";

/// Stands for the container's name on a sandbox. No container has it: their names are in lower case.
pub const SANDBOX_NAME: &str = "POD";

pub type Labels = HashMap<String, String>;

pub fn write(owner: &Owner, pod: &PodId, run: &Run, sandbox_id: &str) -> Labels {
    let labels = [
        (CLUSTER, owner.cluster.as_str()),
        (NODE, &owner.node),
        (NAMESPACE, &pod.namespace),
        (POD, &pod.name),
        (POD_UID, &pod.uid),
        (SANDBOX_ID, sandbox_id),
        (CONTAINER, &run.name),
        (IMAGE, &run.image),
        (ATTEMPT, &run.attempt.to_string()),
        (CRASHES, &run.crashes.to_string()),
    ];
    labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn sandbox_run(attempt: u32) -> Run {
    Run { name: SANDBOX_NAME.into(), image: crate::local_image().into(), attempt, crashes: 0 }
}

pub fn text(labels: &Labels, key: &str) -> Name {
    labels.get(key).map(Name::from).unwrap_or_default()
}

pub fn pod(labels: &Labels) -> PodId {
    PodId { namespace: text(labels, NAMESPACE), name: text(labels, POD), uid: text(labels, POD_UID) }
}

pub fn run(labels: &Labels) -> Run {
    let number = |key| text(labels, key).parse().unwrap_or_default();
    Run {
        name: text(labels, CONTAINER),
        image: text(labels, IMAGE),
        attempt: number(ATTEMPT),
        crashes: number(CRASHES),
    }
}
