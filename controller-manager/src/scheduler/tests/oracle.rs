//! The rules of placement, written the slow and obvious way.

use std::collections::BTreeMap;

use kelpie_api::node::Node;
use kelpie_api::pod::{Amounts, Pod, PodAffinityTerm};
use kelpie_api::{Key, Meta, Selector};
use kelpie_client::{Ref, View};

fn seated(view: &View) -> impl Iterator<Item = (Ref<'_, Pod>, Ref<'_, Node>)> {
    let pods = view.list::<Pod>().filter(|pod| !pod.is_finished());
    pods.filter_map(|pod| Some((pod, view.get(&Key::cluster(pod.spec.node_name.clone()))?)))
}

fn selects(selector: &Option<Selector>, pod: &Meta) -> bool {
    selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
}

fn same_domain(term: &PodAffinityTerm, a: &Meta, b: &Meta) -> bool {
    a.labels.get(&term.topology_key).is_some_and(|domain| b.labels.get(&term.topology_key) == Some(domain))
}

/// The rules that no departure of a pod can break, so that they hold however stale the scheduler's view.
pub fn has_room(pod: Ref<Pod>, node: Ref<Node>, view: &View) -> bool {
    let here: Vec<_> = view.pods_on(&node.meta.name).filter(|other| !other.is_finished()).chain([pod]).collect();
    let cpu = |pod: &Ref<Pod>| pod.spec.requests().get("cpu").unwrap_or(0);
    let has_port = |pod: &Ref<Pod>| pod.spec.containers.iter().any(|container| !container.ports.is_empty());
    let repels = |from: Ref<Pod>, to: Ref<Pod>, elsewhere: &Meta| {
        let mut terms = from.value.spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity.required);
        terms.any(|term| selects(&term.label_selector, to.meta) && same_domain(term, node.meta, elsewhere))
    };
    let allocatable = Amounts::from(&node.status.allocatable);
    Some(here.iter().map(cpu).sum()) <= allocatable.get("cpu")
        && Some(here.len() as i64) <= allocatable.get("pods")
        && (!has_port(&pod) || here.iter().filter(|pod| has_port(pod)).count() == 1)
        && !seated(view).any(|(other, its)| repels(pod, other, its.meta) || repels(other, pod, its.meta))
}

pub fn fits(pod: Ref<Pod>, node: Ref<Node>, view: &View) -> bool {
    let joins = |term: &PodAffinityTerm| {
        let friends: Vec<_> = seated(view)
            .filter(|(other, its)| selects(&term.label_selector, other.meta) && same_domain(term, its.meta, its.meta))
            .collect();
        let is_first = friends.is_empty() && selects(&term.label_selector, pod.meta);
        is_first && same_domain(term, node.meta, node.meta)
            || friends.iter().any(|(_, its)| same_domain(term, node.meta, its.meta))
    };
    let stays_even = pod.spec.topology_spread_constraints.iter().all(|spread| {
        let mut counts = BTreeMap::new();
        for eligible in view.list::<Node>().filter(|other| pod.spec.selects_node(other.meta)) {
            let Some(domain) = eligible.meta.labels.get(&spread.topology_key) else { continue };
            let counted = |other: &Ref<Pod>| other.is_active(other.meta) && selects(&spread.label_selector, other.meta);
            *counts.entry(domain).or_insert(0) += view.pods_on(&eligible.meta.name).filter(counted).count() as i32;
        }
        let here = node.meta.labels.get(&spread.topology_key).and_then(|domain| counts.get(domain));
        let itself = i32::from(selects(&spread.label_selector, pod.meta));
        here.is_some_and(|here| counts.values().all(|other| here + itself - other <= spread.max_skew))
    });
    !node.spec.unschedulable
        && node.spec.taints.iter().all(|taint| pod.spec.tolerates(taint))
        && pod.spec.selects_node(node.meta)
        && has_room(pod, node, view)
        && pod.spec.affinity.iter().flat_map(|affinity| &affinity.pod_affinity.required).all(joins)
        && stays_even
}
