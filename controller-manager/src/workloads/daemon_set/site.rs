//! One DaemonSet on one node: whether it belongs there, and what its pods there need.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::node::{self, Effect, Node, Taint};
use kelpie_api::pod::{Pod, PodSpec};
use kelpie_api::{Key, Name};
use kelpie_client::{Now, Ref, View, Write};
use serde_json::{Value, json};

use super::model::{DaemonSet, Placement, Update};
use crate::workloads::history::LABEL_REVISION;
use crate::workloads::readiness::Readiness;
use crate::workloads::{pods, seconds, template};

/// A daemon belongs to its node, so it stays through the node's troubles and comes before the node is ready.
const TOLERATED: [(&str, Effect); 6] = [
    (node::TAINT_NOT_READY, Effect::NoExecute),
    (node::TAINT_UNREACHABLE, Effect::NoExecute),
    ("node.kubernetes.io/disk-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", Effect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", Effect::NoSchedule),
    (node::TAINT_UNSCHEDULABLE, Effect::NoSchedule),
];
const TOLERATED_ON_HOST_NETWORK: (&str, Effect) = ("node.kubernetes.io/network-unavailable", Effect::NoSchedule);
/// The API server counts changes of the template here.
const ANNOTATION_TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// Numbers of nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub desired: i64,
    pub scheduled: i64,
    pub misscheduled: i64,
    pub ready: i64,
    pub available: i64,
    pub updated: i64,
    /// Those that count against `maxUnavailable`, or against `maxSurge`.
    pub in_progress: i64,
}

impl Sums {
    pub fn replace(&mut self, old: Self, new: Self) {
        self.desired += new.desired - old.desired;
        self.scheduled += new.scheduled - old.scheduled;
        self.misscheduled += new.misscheduled - old.misscheduled;
        self.ready += new.ready - old.ready;
        self.available += new.available - old.available;
        self.updated += new.updated - old.updated;
        self.in_progress += new.in_progress - old.in_progress;
    }
}

#[derive(Default)]
pub struct Site<'a> {
    pub sums: Sums,
    /// An available pod that a rolling update should replace when it has room.
    pub outdated: Option<Ref<'a, Pod>>,
    /// How long until a pod here is available.
    pub warming: Option<Duration>,
    needs_pod: bool,
    unwanted: Vec<Ref<'a, Pod>>,
    /// A failed pod is being left for a while.
    delayed: bool,
}

impl Site<'_> {
    pub fn is_unsettled(&self) -> bool {
        self.needs_pod || self.delayed || !self.unwanted.is_empty()
    }
}

/// What all the nodes of one plan are judged by.
pub struct Survey<'a> {
    pub set: Ref<'a, DaemonSet>,
    /// Of the newest revision.
    pub hash: &'a str,
    pub view: &'a View,
    pub now: Now,
    placement: &'a PodSpec,
    delays_failed: bool,
    /// A new pod, but for its node.
    prototype: OnceCell<Value>,
}

impl<'a> Survey<'a> {
    pub fn new(
        set: Ref<'a, DaemonSet>,
        placement: &'a Placement,
        hash: &'a str,
        delays_failed: bool,
        view: &'a View,
        now: Now,
    ) -> Self {
        Self { set, hash, view, now, placement: placement.pod(), delays_failed, prototype: OnceCell::new() }
    }

    pub fn site(&self, node: &Name, pods: &[Name], readiness: &Readiness) -> Site<'a> {
        let pods: Vec<Ref<Pod>> = pods.iter().filter_map(|name| self.pod(name)).collect();
        let (mut live, finished): (Vec<Ref<Pod>>, Vec<Ref<Pod>>) =
            pods.iter().filter(|pod| !pod.meta.is_terminating()).partition(|pod| !pod.is_finished());
        let mut site = Site::default();
        let Some(node) = self.view.get::<Node>(&Key::cluster(node.clone())) else {
            // Pods that are bound to a node that is gone are collected like any others.
            site.unwanted = live.into_iter().filter(|pod| pod.spec.node_name.is_empty()).collect();
            return site;
        };
        let may_stay = self.selects(node) && self.tolerates(node, Effect::NoExecute);
        if !may_stay || !self.tolerates(node, Effect::NoSchedule) {
            site.sums.misscheduled = i64::from(pods.iter().any(|pod| !pod.is_finished()));
            site.unwanted = finished.into_iter().chain(live.into_iter().filter(|_| !may_stay)).collect();
            return site;
        }
        site.sums.desired = 1;
        site.delayed = self.delays_failed && finished.iter().any(|pod| !pods::was_disrupted(pod));
        site.unwanted = if site.delayed { Vec::new() } else { finished };
        // Two daemons would fight over the node's ports and files, so a new one waits for the last to end.
        site.needs_pod = pods.iter().all(|pod| pod.is_finished() && pod.meta.is_terminating());

        let wait = |pod: &Ref<Pod>| readiness.wait(&pod.meta.uid, seconds(self.set.spec.min_ready_seconds), self.now);
        let is_available = |pod: Ref<Pod>| wait(&pod) == Some(Duration::ZERO);
        site.warming = live.iter().filter_map(wait).filter(|wait| !wait.is_zero()).min();
        live.sort_by_key(|pod| {
            (Reverse((is_available(*pod), pod.is_ready())), pod.meta.creation_timestamp, &pod.meta.name)
        });
        let kept = self.choose(&live, &is_available, &mut site);
        site.unwanted
            .extend(live.iter().filter(|pod| !kept.iter().flatten().any(|kept| kept.meta.uid == pod.meta.uid)));
        if let Some(&best) = live.first() {
            site.sums.scheduled = 1;
            site.sums.ready = i64::from(best.is_ready());
            site.sums.available = i64::from(is_available(best));
            site.sums.updated = i64::from(live.iter().all(|pod| self.is_updated(*pod)));
        }
        site
    }

    /// Which of a node's pods, the best first, to keep; and where that leaves the node in an update.
    fn choose(
        &self,
        live: &[Ref<'a, Pod>],
        is_available: &dyn Fn(Ref<Pod>) -> bool,
        site: &mut Site<'a>,
    ) -> [Option<Ref<'a, Pod>>; 2] {
        let best = live.first().copied();
        let old = live.iter().copied().find(|pod| !self.is_updated(*pod));
        let new = live.iter().copied().find(|pod| self.is_updated(*pod));
        match (self.set.spec.update(), old, new) {
            (Update::OnDelete, ..) => [best, None],
            (Update::Replace, ..) => {
                // A node that is down counts whatever its revision, or each bad update would take down more.
                let is_up = best.is_some_and(is_available);
                site.sums.in_progress = i64::from(!is_up);
                site.outdated = best.filter(|best| is_up && !self.is_updated(*best));
                [best.filter(|best| is_up || self.is_updated(*best)), None]
            }
            (Update::Surge, None, _) => [new, None],
            (Update::Surge, Some(old), None) if is_available(old) => {
                site.outdated = Some(old);
                [Some(old), None]
            }
            // Nothing is risked where the old pod does not work.
            (Update::Surge, Some(old), None) => {
                (site.needs_pod, site.sums.in_progress) = (true, 1);
                [Some(old), None]
            }
            (Update::Surge, Some(old), Some(new)) => {
                site.sums.in_progress = 1;
                [Some(old).filter(|old| old.is_ready() && !is_available(new)), Some(new)]
            }
        }
    }

    pub fn writes(&self, node: &Name, site: &Site) -> Vec<Write> {
        let deletes = site.unwanted.iter().map(|pod| pods::delete(self.set.object, pod.object));
        deletes.chain(site.needs_pod.then(|| self.create(node))).collect()
    }

    pub fn start_update(&self, node: &Name, outdated: &Name) -> Option<Write> {
        match self.set.spec.update() {
            Update::OnDelete => None,
            Update::Replace => Some(pods::delete(self.set.object, self.pod(outdated)?.object)),
            Update::Surge => Some(self.create(node)),
        }
    }

    fn pod(&self, name: &Name) -> Option<Ref<'a, Pod>> {
        self.view.get(&Key::new(self.set.meta.namespace.clone(), name.clone()))
    }

    fn is_updated(&self, pod: Ref<Pod>) -> bool {
        pod.meta.labels.get(LABEL_REVISION).unwrap_or_default() == self.hash
    }

    fn selects(&self, node: Ref<Node>) -> bool {
        let named = &self.placement.node_name;
        (named.is_empty() || *named == node.meta.name) && self.placement.selects_node(node.meta)
    }

    fn tolerates(&self, node: Ref<Node>, effect: Effect) -> bool {
        let is_tolerated = |taint: &Taint| {
            self.placement.tolerates(taint) || self.added_tolerations().any(|added| added == (&taint.key, taint.effect))
        };
        node.spec.taints.iter().filter(|taint| taint.effect == effect).all(is_tolerated)
    }

    fn added_tolerations<'k>(&self) -> impl Iterator<Item = (&'k str, Effect)> + use<'k> {
        TOLERATED.into_iter().chain(self.placement.host_network.then_some(TOLERATED_ON_HOST_NETWORK))
    }

    /// The scheduler still binds the pod, so that it is checked against the node's room and ports.
    fn create(&self, node: &Name) -> Write {
        let mut pod = self.prototype.get_or_init(|| self.make_prototype()).clone();
        let affinity = pod.member_mut("spec").member_mut("affinity").member_mut("nodeAffinity");
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        *affinity.member_mut("requiredDuringSchedulingIgnoredDuringExecution") = json!({"nodeSelectorTerms": [term]});
        pods::create(self.set.object, pod)
    }

    fn make_prototype(&self) -> Value {
        let mut pod = template::pod_of(self.set.object);
        template::mark(&mut pod, "labels", LABEL_REVISION, self.hash);
        if let Some(generation) = self.set.meta.annotations.get(ANNOTATION_TEMPLATE_GENERATION) {
            template::mark(&mut pod, "labels", "pod-template-generation", generation);
        }
        let mut tolerations = pod["spec"]["tolerations"].items().to_vec();
        for (key, effect) in self.added_tolerations() {
            let added = json!({"key": key, "operator": "Exists", "effect": effect});
            // The template's own may have a time limit, which would have the daemon evicted.
            match tolerations
                .iter_mut()
                .find(|own| ["key", "operator", "effect"].iter().all(|field| own[field] == added[field]))
            {
                Some(own) => *own = added,
                None => tolerations.push(added),
            }
        }
        *pod.member_mut("spec").member_mut("tolerations") = tolerations.into();
        pod
    }
}
