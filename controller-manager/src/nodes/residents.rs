//! What becomes of a pod when its node is not ready, is tainted `NoExecute`, or is gone.
//!
//! An evicted pod stays terminating until its node confirms that it has stopped. Only a person's word
//! that the machine is off (deleting the Node, or the out-of-service taint) removes it without that.

use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::node::{Effect, LABEL_RUNTIME, Node, TAINT_NOT_READY, TAINT_OUT_OF_SERVICE, TAINT_UNREACHABLE, Taint};
use kelpie_api::pod::Pod;
use kelpie_api::{Condition, Key, Name, kinds};
use kelpie_client::{Change, Controller, Event, Now, Plan, Ref, View, Wake, Write};

use super::{NODE_NOT_READY, is_down};
use crate::edit::status_with;

const DISRUPTION: &str = "DisruptionTarget";
const BY_TAINT: &str = "DeletionByTaintManager";
/// A pod may name a node that has yet to register.
const UNKNOWN_NODE_WAIT: Duration = Duration::from_secs(40);
/// A Node may be deleted only to be registered again.
const DELETED_NODE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Residents {
    nodes: HashMap<Name, Standing>,
    /// When Nodes were deleted, for the last `UNKNOWN_NODE_WAIT`.
    deleted: HashMap<Name, Duration>,
    /// By UID, when a pod came to a node that was already tainted or missing.
    arrivals: HashMap<Name, Duration>,
}

/// All about a node that concerns its pods.
#[derive(Default, PartialEq)]
struct Standing {
    down: bool,
    out_of_service: bool,
    /// The `NoExecute` taints, and when each was first seen.
    evicting: Vec<(Taint, Duration)>,
}

impl Controller for Residents {
    type Key = Key;
    const NAME: &'static str = "taint-eviction-controller";

    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            self.observe_pod(change, now.uptime, wake);
        } else if change.is(&kinds::NODE) && self.observe_node(change, now.uptime) {
            wake.keys(view.pods_on(&change.object().meta.name).map(|pod| pod.meta.key()));
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(pod) = view.get::<Pod>(key) else { return Plan::default() };
        let name = &pod.spec.node_name;
        if name.is_empty() {
            return Plan::from_iter(pod.meta.is_terminating().then(|| remove(pod, None, now)).flatten());
        }
        let arrived = self.arrivals.get(&pod.meta.uid).copied().unwrap_or_default();
        let Some((node, standing)) = view.get::<Node>(&Key::cluster(name.clone())).zip(self.nodes.get(name)) else {
            let due = match self.deleted.get(name) {
                Some(deleted) => arrived.max(*deleted) + DELETED_NODE_WAIT,
                None => arrived + UNKNOWN_NODE_WAIT,
            };
            if now.uptime < due {
                return Plan { wake_in: Some(due - now.uptime), ..Plan::default() };
            }
            let why = Condition::new(DISRUPTION, true, "DeletionByPodGC", "PodGC: node no longer exists");
            return Plan::from_iter(remove(pod, Some(why), now));
        };
        let mut plan = Plan::default();
        let write = if pod.meta.is_terminating() && standing.down && (standing.out_of_service || pod.is_finished()) {
            remove(pod, None, now)
        } else {
            let due = standing.eviction_due(&pod, arrived).filter(|_| !pod.meta.is_terminating());
            plan.wake_in = due.filter(|due| now.uptime < *due).map(|due| due - now.uptime);
            follow_node(pod, node, due.is_some_and(|due| due <= now.uptime), now)
        };
        // Nothing is done to the pods of a node that has come back since this view.
        plan.writes.extend(write.map(|write| write.while_unchanged(node.object)));
        plan
    }
}

impl Residents {
    fn observe_pod(&mut self, change: &Change, now: Duration, wake: &mut Wake<Key>) {
        let Some(pod) = change.after().and_then(|pod| pod.cast::<Pod>()) else {
            self.arrivals.remove(&change.object().meta.uid);
            return;
        };
        let troubled = match pod.spec.node_name.as_str() {
            "" => pod.meta.is_terminating(),
            name => self.nodes.get(name).is_none_or(|standing| *standing != Standing::default()),
        };
        let was_bound =
            || change.before().and_then(|old| old.cast::<Pod>()).is_some_and(|old| !old.spec.node_name.is_empty());
        if troubled && !was_bound() {
            self.arrivals.insert(pod.meta.uid.clone(), now);
        }
        if troubled || is_marked(&pod, "Ready", NODE_NOT_READY) || is_marked(&pod, DISRUPTION, BY_TAINT) {
            wake.key(pod.meta.key());
        }
    }

    /// Returns whether the node's pods are concerned.
    fn observe_node(&mut self, change: &Change, now: Duration) -> bool {
        let name = &change.object().meta.name;
        let old = self.nodes.remove(name);
        let Some(node) = change.after().and_then(|node| node.cast::<Node>()) else {
            self.deleted.retain(|_, at| now < *at + UNKNOWN_NODE_WAIT);
            self.deleted.insert(name.clone(), now);
            return true;
        };
        let first_seen = |taint: &Taint| {
            let earlier = old.iter().flat_map(|old| &old.evicting).find(|(other, _)| same_trouble(taint, other));
            (taint.clone(), earlier.map_or(now, |(_, since)| *since))
        };
        let new = Standing {
            down: is_down(&node),
            out_of_service: node.spec.taints.iter().any(|taint| taint.key == TAINT_OUT_OF_SERVICE),
            evicting: node
                .spec
                .taints
                .iter()
                .filter(|taint| taint.effect == Effect::NoExecute)
                .map(first_seen)
                .collect(),
        };
        let concerned = old.as_ref() != Some(&new);
        self.deleted.remove(name);
        self.nodes.insert(name.clone(), new);
        concerned
    }
}

/// A node that goes from not ready to unreachable has been failing all along.
fn same_trouble(a: &Taint, b: &Taint) -> bool {
    a.key == b.key || [a, b].iter().all(|taint| taint.key == TAINT_NOT_READY || taint.key == TAINT_UNREACHABLE)
}

impl Standing {
    /// When the pod's first toleration runs out; `None` if it may stay for ever.
    fn eviction_due(&self, pod: &Pod, arrived: Duration) -> Option<Duration> {
        let due = |(taint, since): &(Taint, Duration)| {
            let toleration = pod.spec.tolerations.iter().find(|toleration| toleration.tolerates(taint));
            let seconds = toleration.map_or(Some(0), |toleration| toleration.toleration_seconds)?;
            Some(arrived.max(*since).saturating_add(Duration::from_secs(seconds.try_into().unwrap_or(0))))
        };
        self.evicting.iter().filter_map(due).min()
    }
}

fn is_marked(pod: &Pod, kind: &str, reason: &str) -> bool {
    pod.status.conditions.get(kind).is_some_and(|condition| condition.reason == reason)
}

/// The next write for a pod whose node exists. An eviction is announced in the status before the delete,
/// so that a Job's failure policy can tell it from a failure of the pod's own.
fn follow_node(pod: Ref<Pod>, node: Ref<Node>, evict: bool, now: Now) -> Option<Write> {
    let (mut conditions, mut event) = (pod.status.conditions.clone(), None);
    if is_down(&node) && pod.is_ready() {
        conditions.set(Condition::new("Ready", false, NODE_NOT_READY, "Node is not ready"), now.time());
        event = Some(Event::warning(pod.object, NODE_NOT_READY, "Node is not ready"));
    } else if node.is_ready() && should_be_ready_again(pod, node) {
        conditions.set(Condition::new("Ready", true, "", ""), now.time());
    }
    if evict {
        let why = Condition::new(DISRUPTION, true, BY_TAINT, "Taint manager: deleting due to NoExecute taint");
        conditions.set(why, now.time());
    } else if is_marked(&pod, DISRUPTION, BY_TAINT) && !pod.meta.is_terminating() {
        conditions.remove(DISRUPTION);
    }
    if conditions != pod.status.conditions {
        let write = Write::status(pod.object, status_with(pod.object, &conditions));
        return Some(event.into_iter().fold(write, Write::on_success));
    }
    evict.then(|| {
        let message = format!("Marking for deletion Pod {}", pod.meta.key());
        let event = Event::normal(pod.object, "TaintManagerEviction", message);
        Write::delete(pod.object).if_unchanged(pod.object).on_success(event)
    })
}

/// An agent reports on its pods as soon as it is back, and knows better whether they survived. Another
/// kind of node may believe that it has nothing new to say.
fn should_be_ready_again(pod: Ref<Pod>, node: Ref<Node>) -> bool {
    !pod.is_ready()
        && is_marked(&pod, "Ready", NODE_NOT_READY)
        && pod.is_active(pod.meta)
        && pod.status.conditions.get("ContainersReady").is_none_or(Condition::is_true)
        && node.meta.labels.get(LABEL_RUNTIME).is_none()
}

/// The next write for a pod that no node will finish. It fails first, since a finalizer may wait for that.
fn remove(pod: Ref<Pod>, why: Option<Condition>, now: Now) -> Option<Write> {
    if pod.is_finished() {
        return (pod.meta.deletion_grace_period_seconds != Some(0)).then(|| Write::delete(pod.object).grace_seconds(0));
    }
    let mut conditions = pod.status.conditions.clone();
    let unready = pod.is_ready().then(|| Condition::new("Ready", false, "PodFailed", ""));
    why.into_iter().chain(unready).for_each(|condition| conditions.set(condition, now.time()));
    let mut status = status_with(pod.object, &conditions);
    status["phase"] = "Failed".into();
    Some(Write::status(pod.object, status))
}
