//! Marks silent nodes `Ready=Unknown`, and keeps each node's taints in step with its conditions.

use std::time::Duration;

use kelpie_api::node::{
    Effect, LABEL_RUNTIME, LEASE_NAMESPACE, Node, TAINT_NOT_READY, TAINT_UNREACHABLE, TAINT_UNSCHEDULABLE, Taint,
};
use kelpie_api::{Condition, Key, Kind, Name, Resource, kinds};
use kelpie_client::{Backoff, Change, Client, Companion, Controller, Event, Inbox, Now, Plan, Ref, View, Wake, Write};
use serde::Deserialize;
use serde_json::json;

use super::brake::{Brake, Level};
use super::liveness::{Liveness, Report, STALL};
use super::{is_down, is_silent};
use crate::edit::status_with;

/// Each of these conditions, while true, keeps new pods away by a taint.
const PRESSURES: [(&str, &str); 4] = [
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure"),
    ("NetworkUnavailable", "node.kubernetes.io/network-unavailable"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lease {
    spec: LeaseSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    lease_duration_seconds: u32,
    /// Only ever compared with its own earlier value: the node's clock may be wrong.
    renew_time: Option<Name>,
}

impl Resource for Lease {
    const KIND: Kind = kinds::LEASE;
}

pub struct Health {
    liveness: Liveness,
    brake: Brake,
}

impl Controller for Health {
    /// A node.
    type Key = Name;
    const NAME: &'static str = "node-controller";

    fn observe(&mut self, change: &Change, _: &View, now: Now, wake: &mut Wake<Name>) {
        let meta = &change.object().meta;
        if change.is(&kinds::NODE) {
            self.observe_node(change, now.uptime, wake);
        } else if meta.namespace == LEASE_NAMESPACE && change.is(&kinds::LEASE) {
            let [old, new] = [change.before(), change.after()].map(|lease| Some(&lease?.cast::<Lease>()?.value.spec));
            let seconds = new.map(|lease| lease.lease_duration_seconds).filter(|seconds| *seconds > 0);
            self.liveness.set_lease_grace(&meta.name, seconds.map(|seconds| Duration::from_secs(seconds.into())));
            if new.is_some() && new != old {
                self.liveness.beat(&meta.name, now.uptime);
            }
            wake.key(meta.name.clone());
        }
    }

    fn plan(&mut self, name: &Name, view: &View, now: Now) -> Plan {
        let mut plan = Plan::default();
        let Some(node) = view.get::<Node>(&Key::cluster(name.clone())) else { return plan };
        if let Some(silence) = self.liveness.silence(name, now.uptime).filter(|_| !is_silent(&node)) {
            let mut due = silence.deadline();
            if due <= now.uptime {
                due = self.brake.verdict_due(silence, &self.liveness, now.uptime);
            }
            if due <= now.uptime {
                return Plan::from_iter([declare_silent(node, view, now)]);
            }
            plan.wake_within(due - now.uptime);
        }
        let taints = self.taints(node, now, &mut plan);
        if taints != node.spec.taints {
            let taints = Some(taints).filter(|taints| !taints.is_empty());
            plan.write(Write::patch(node.object, json!({"spec": {"taints": taints}})).if_unchanged(node.object));
        }
        plan
    }

    fn companion(&self, client: &Client, inbox: Inbox<Self>) -> Option<Companion> {
        Some(Box::pin(listen(client.clone(), self.liveness.agent_grace() / 2, inbox)))
    }
}

impl Health {
    pub fn new(agent_grace: Duration) -> Self {
        Self { liveness: Liveness::new(agent_grace), brake: Brake::default() }
    }

    pub fn hear(&mut self, report: Report, now: Now, wake: &mut Wake<Name>) {
        wake.keys(self.liveness.hear(report, now.uptime));
    }

    fn observe_node(&mut self, change: &Change, now: Duration, wake: &mut Wake<Name>) {
        let name = &change.object().meta.name;
        let [old, new] = [change.before(), change.after()].map(|node| node?.cast::<Node>());
        match new {
            None => self.liveness.forget(name),
            Some(node) => {
                self.liveness.follow(name, node.meta.labels.get(LABEL_RUNTIME).is_some(), now);
                let heartbeat =
                    |node: &Node| node.status.conditions.get("Ready").map(|ready| ready.last_heartbeat_time);
                if old.is_some_and(|old| is_silent(&old) || heartbeat(&old) != heartbeat(&node)) {
                    self.liveness.beat(name, now);
                }
                wake.key(name.clone());
            }
        }
        wake.keys(self.brake.note(name, new.is_some_and(|node| is_down(&node)), self.liveness.names().len(), now));
    }

    /// The node's taints as they should be. Those of other authors stay as they are.
    fn taints(&mut self, node: Ref<Node>, now: Now, plan: &mut Plan) -> Vec<Taint> {
        let failure = is_down(&node).then(|| if is_silent(&node) { TAINT_UNREACHABLE } else { TAINT_NOT_READY });
        let pressures = PRESSURES.iter().filter(|(condition, _)| node.status.conditions.is_true(condition));
        let cordon = node.spec.unschedulable.then_some(TAINT_UNSCHEDULABLE);
        let keys = pressures.map(|(_, key)| *key).chain(cordon).chain(failure);
        let mut wanted: Vec<_> = keys.map(|key| (key, Effect::NoSchedule)).collect();

        if let Some(key) = failure.filter(|_| self.brake.level() != Level::Full) {
            let evicting = node.spec.taints.iter().any(|taint| taint.effect == Effect::NoExecute && is_managed(taint));
            match if evicting { Ok(()) } else { self.brake.permit(&self.liveness, now.uptime) } {
                Ok(()) => wanted.push((key, Effect::NoExecute)),
                Err(delay) => delay.into_iter().for_each(|delay| plan.wake_within(delay)),
            }
        }
        let mut taints = node.spec.taints.clone();
        taints.retain(|taint| !is_managed(taint) || wanted.contains(&(taint.key.as_str(), taint.effect)));
        for (key, effect) in wanted {
            if !taints.iter().any(|taint| taint.key == key && taint.effect == effect) {
                taints.push(Taint { key: key.into(), value: Name::default(), effect, time_added: Some(now.time()) });
            }
        }
        taints
    }
}

fn is_managed(taint: &Taint) -> bool {
    let of_failure = taint.key == TAINT_NOT_READY || taint.key == TAINT_UNREACHABLE;
    match taint.effect {
        Effect::NoExecute => of_failure,
        Effect::NoSchedule => {
            of_failure || taint.key == TAINT_UNSCHEDULABLE || PRESSURES.iter().any(|(_, key)| taint.key == *key)
        }
        Effect::PreferNoSchedule => false,
    }
}

/// The write is refused if the node has beaten by its status or its Lease since this view.
fn declare_silent(node: Ref<Node>, view: &View, now: Now) -> Write {
    let mut conditions = node.status.conditions.clone();
    for kind in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
        let (reason, message, last_heartbeat_time) = match conditions.get(kind) {
            Some(last) => ("NodeStatusUnknown", "Kubelet stopped posting node status.", last.last_heartbeat_time),
            None => ("NodeStatusNeverUpdated", "Kubelet never posted node status.", node.meta.creation_timestamp),
        };
        let unknown = Condition::new(kind, false, reason, message);
        conditions.set(Condition { status: "Unknown".into(), last_heartbeat_time, ..unknown }, now.time());
    }
    let message = format!("Node {} status is now: NodeNotReady", node.meta.name);
    let write = Write::status(node.object, status_with(node.object, &conditions)).on_success(Event::normal(
        node.object,
        "NodeNotReady",
        message,
    ));
    match view.object(&kinds::LEASE, &Key::new(LEASE_NAMESPACE, node.meta.name.clone())) {
        Some(lease) => write.while_unchanged(lease),
        None => write,
    }
}

/// Passes the liveness stream on, and opens another whenever it ends or stalls.
async fn listen(client: Client, late_after: Duration, inbox: Inbox<Health>) {
    let mut failures = 0_u32;
    loop {
        match client.watch_liveness(late_after).await {
            Ok(mut stream) => {
                let mut first = true;
                while let Ok(Ok(Some(message))) = tokio::time::timeout(2 * STALL, stream.message()).await {
                    let [alive, late] = [message.alive, message.silent].map(|all| all.iter().map(Name::new).collect());
                    let report = Report { first: std::mem::take(&mut first), alive, late };
                    inbox.tell(|health, _, now, wake| health.hear(report, now, wake)).await;
                    failures = 0;
                }
            }
            Err(error) if failures > 8 && failures.is_power_of_two() => {
                tracing::warn!(%error, "cannot hear heartbeats, so no node is judged");
            }
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
    }
}
