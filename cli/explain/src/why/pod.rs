//! Pods: a glance that is cheap enough for every pod of a cluster, and the full account of one.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::node::Node;
use kelpie_api::pod::{Phase, RestartPolicy};
use kelpie_api::{Conditions, Key, Name, kinds};
use kelpie_client::Object;
use serde::Deserialize;

use super::container::{self, Container};
use super::finding::{Finding, Health};
use super::{deletion, scheduling};
use crate::words::{argument, count, detail, list, span};
use crate::world::World;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Name,
    pub restart_policy: RestartPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    reason: Name,
    message: Name,
    pub conditions: Conditions,
    init_container_statuses: Box<[Container]>,
    container_statuses: Box<[Container]>,
}

impl Pod {
    pub fn of(object: &Object) -> &Self {
        static UNREADABLE: std::sync::LazyLock<Pod> = std::sync::LazyLock::new(Pod::default);
        object.project().unwrap_or(&UNREADABLE)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    /// Without the right to read nodes, the mark that the node controller leaves on the pod has to do.
    pub fn is_on_lost_node(&self, world: &World) -> bool {
        match world.view.get::<Node>(&Key::cluster(self.spec.node_name.clone())) {
            _ if self.spec.node_name.is_empty() => false,
            Some(node) => !node.is_ready(),
            None if world.sees(&kinds::NODE) => true,
            None => self.status.conditions.get("Ready").is_some_and(|ready| ready.reason == "NodeNotReady"),
        }
    }
}

/// Empty if it has none.
pub fn node_of(pod: &Object) -> &str {
    &Pod::of(pod).spec.node_name
}

/// A pod's health and reason, in constant time.
pub fn glance(world: &World, object: &Object) -> (Health, &'static str) {
    let pod = Pod::of(object);
    let condition = |kind| pod.status.conditions.get(kind);
    let patience = |since: Option<_>| Health::waiting_since(world, since.or(object.meta.creation_timestamp));
    match pod.status.phase {
        _ if object.meta.is_terminating() => (deletion::health(world, object), "Terminating"),
        Phase::Succeeded => (Health::Healthy, "Completed"),
        Phase::Failed => (Health::Broken, "PodFailed"),
        _ if pod.spec.node_name.is_empty() => match condition("PodScheduled").map(|it| it.reason.as_str()) {
            Some("SchedulingGated") => (Health::Waiting, "SchedulingGated"),
            Some("Unschedulable") => (Health::Broken, "Unschedulable"),
            _ => (patience(None), "NotScheduled"),
        },
        _ if pod.is_on_lost_node(world) => (Health::Broken, "NodeLost"),
        _ => match pod.containers().find_map(|container| container.fault(world, pod)) {
            Some(reason) => (Health::Broken, reason),
            None if pod.is_ready() => (Health::Healthy, "Healthy"),
            None => {
                let reason = if pod.status.phase == Phase::Running { "NotReady" } else { "Starting" };
                (patience(condition("Ready").and_then(|ready| ready.last_transition_time)), reason)
            }
        },
    }
}

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    let (pod, (health, reason)) = (Pod::of(object), glance(world, object));
    let node = &pod.spec.node_name;
    let finding = match reason {
        "Healthy" => Finding::healthy(format!("is ready on {node}")),
        "Completed" => Finding::new(health, reason, "has completed"),
        "PodFailed" => failed(object, pod),
        "NodeLost" => on_lost_node(world, object, "is"),
        _ if node.is_empty() => scheduling::examine(world, object, reason),
        "Starting" => starting(world, object, pod),
        "NotReady" => unready(world, object, pod),
        _ => match pod.containers().find(|container| container.fault(world, pod).is_some()) {
            Some(container) => container::examine(world, object, container, reason),
            None => Finding::broken(reason, "has a container that cannot run"),
        },
    };
    Finding { health, ..finding }
}

/// `state` is the start of the sentence, such as `is`.
pub fn on_lost_node(world: &World, object: &Object, state: &str) -> Finding {
    let name = &Pod::of(object).spec.node_name;
    let lost = |how| Finding::broken("NodeLost", format!("{state} on node/{name}, which {how}"));
    match world.get(&kinds::NODE, "", name) {
        Some(node) => lost("is not ready").leading_to(node),
        None if world.sees(&kinds::NODE) => Finding { reason: "NodeMissing", ..lost("does not exist") }
            .advise("Check `spec.nodeName`. The pod is removed within a minute unless that node joins."),
        None => lost("is not ready").admitting(world, |kind| kind.is(&kinds::NODE)),
    }
}

fn failed(object: &Object, pod: &Pod) -> Finding {
    let Status { reason, message, .. } = &pod.status;
    match pod.containers().find_map(|container| Some((container, container.failed_run()?))) {
        Some((container, run)) if reason.is_empty() => Finding::broken(
            "PodFailed",
            format!("has failed: container {} {run}", container.name),
        )
        .advise(format!("Read its output: `kubectl logs {} -c {}`.", argument(object), container.name)),
        _ => Finding::broken("PodFailed", format!("has failed{}{}", detail(reason), detail(message)))
            .advise(format!("A failed pod never runs again. Remove it: `kubectl delete {}`.", argument(object))),
    }
}

fn starting(world: &World, object: &Object, pod: &Pod) -> Finding {
    let (node, age) = (&pod.spec.node_name, span(world.seconds_since(object.meta.creation_timestamp)));
    if let Some(init) = pod.status.init_container_statuses.iter().find(|it| it.is_running() && !it.ready) {
        let probe = world.warning(object, &["Unhealthy"]).map(|warning| detail(&warning.message)).unwrap_or_default();
        return Finding::waiting("Initializing", format!("waits for its init container {}{probe}", init.name))
            .advise(format!("See what that is doing: `kubectl logs {} -c {}`.", argument(object), init.name));
    }
    let told = pod.containers().map(Container::waiting_message).chain([&*pod.status.message]).find(|it| !it.is_empty());
    let warned = world.warning(object, &["FailedMount", "FailedCreatePodSandBox", "FailedSync"]);
    match told.or(warned.map(|warning| warning.message.as_str())) {
        Some(message) => Finding::waiting("CannotStart", format!("cannot start on {node}{}", detail(message)))
            .advise("Create or mend what that names. The node keeps trying."),
        None => Finding::waiting("Starting", format!("is starting on {node}, {age} after it was created"))
            .advise(format!("Wait, or follow its steps: `kubectl events --for {}`.", argument(object))),
    }
}

fn unready(world: &World, object: &Object, pod: &Pod) -> Finding {
    let whole = object.to_value();
    let Some(container) = pod.containers().find(|container| !container.ready) else {
        let gates = whole["spec"]["readinessGates"].items().iter().map(|gate| gate["conditionType"].text());
        let closed: Vec<&str> = gates.filter(|gate| !pod.status.conditions.is_true(gate)).collect();
        if closed.is_empty() {
            let message = pod.status.conditions.get("Ready").map_or("", |ready| &ready.message);
            return Finding::waiting("NotReady", format!("is not ready{}", detail(message)));
        }
        let text = format!("is not ready, because of {}: {}", count(closed.len(), "readiness gate"), list(closed));
        return Finding::waiting("ReadinessGate", text).advise("Check the controller that sets that condition.");
    };
    let name = &container.name;
    let logs = format!("`kubectl logs {} -c {name}`", argument(object));
    match world.warning(object, &["Unhealthy"]).filter(|_| container.is_running()) {
        Some(warning) => Finding::waiting(
            "ProbeFailing",
            format!("is not ready: container {name} fails its probe{}", detail(&warning.message)),
        )
        .advise(format!("Compare the probe with what the container serves, and read {logs}.")),
        None => {
            let state = if container.is_running() { "runs, but has not reported ready" } else { "is not running" };
            Finding::waiting("NotReady", format!("is not ready: container {name} {state}"))
                .advise(format!("Check its readiness probe, and read {logs}."))
                .admitting(world, |kind| kind.is(&kinds::EVENT))
        }
    }
}
