use fastrand::Rng;
use kelpie_api::Key;
use kelpie_api::node::Node;

use super::oracle::{fits, has_room};
use super::*;
use crate::testing::{any, for_seeds, pick};

const APPS: [&str; 3] = ["web", "db", "cache"];
const ZONES: [&str; 3] = ["x", "y", "z"];

fn random_spec(random: &mut Rng) -> Value {
    let (app, key) = (pick(random, &APPS), pick(random, &[HOSTNAME, ZONE]));
    let rules = [
        json!({}),
        requires("podAffinity", app, key),
        requires("podAntiAffinity", app, key),
        prefers(pick(random, &["podAffinity", "podAntiAffinity"]), app, key),
        spreads(app, key, "DoNotSchedule"),
    ];
    let needs = [cpu("700m"), cpu("100m"), host_port("", "TCP")];
    let wishes =
        [json!({}), json!({"nodeSelector": {ZONE: "x"}}), json!({"tolerations": [{"key": "repair"}], "priority": 1})];
    with(with(pick(random, &rules), pick(random, &needs)), pick(random, &wishes))
}

/// Nodes' labels and pods' change only if `relabel`, since a binding from an older view could not know of that.
fn meddle(model: &mut Model, relabel: bool, random: &mut Rng) {
    let fresh_name = model.view().revision().to_string();
    match (random.u8(..16), any(&POD, model, random), any(&NODE, model, random)) {
        (0..3, ..) => _ = model.create(&NODE, node(&fresh_name, pick(random, &ZONES), json!({}))),
        (3, Some(pod), _) => _ = model.apply(&Write::delete(&pod)),
        (4..6, Some(pod), _) => erase(&pod, model),
        (6, Some(pod), _) => model.merge(&pod, &json!({"status": {"phase": "Succeeded"}})),
        (7, _, Some(node)) => {
            let taints = random.bool().then(|| json!([{"key": "repair", "effect": "NoSchedule"}]));
            model.merge(&node, &json!({"spec": {"taints": taints, "unschedulable": random.u8(..4) == 0}}));
        }
        (8, _, Some(node)) if relabel => {
            model.merge(&node, &json!({"metadata": {"labels": {ZONE: pick(random, &[Some("x"), Some("y"), None])}}}));
        }
        (9, Some(pod), _) if relabel => {
            model.merge(&pod, &json!({"metadata": {"labels": {"app": pick(random, &APPS)}}}))
        }
        (10, _, Some(node)) if relabel => erase(&node, model),
        _ => {
            let template = pod(pick(random, &APPS), random_spec(random));
            (0..random.u8(1..4)).for_each(|_| _ = model.create(&POD, template.clone()));
        }
    }
}

/// The pod as it was, and its new node, if this is a binding.
fn binding<'a>(before: &'a View, change: &'a Change) -> Option<(Ref<'a, Pod>, Ref<'a, Node>)> {
    let node = Some(&change.object().cast::<Pod>()?.value.spec.node_name).filter(|node| !node.is_empty())?;
    Some((change.before()?.cast()?, before.get(&Key::cluster(node.clone())).unwrap()))
}

fn assert_all_placed_that_can_be(view: &View) {
    for pod in view.list::<Pod>().filter(|pod| is_pending(*pod)) {
        let missed = view.list::<Node>().find(|node| fits(pod, *node, view));
        assert!(missed.is_none(), "{} fits {:?}", pod.object.to_value(), missed.map(|node| node.object));
        assert_eq!(pod.status.conditions.get("PodScheduled").unwrap().reason, "Unschedulable");
    }
}

#[test]
fn a_pod_is_bound_exactly_when_and_where_every_rule_allows() {
    for_seeds(30, |random| {
        let mut model = three_nodes();
        let mut scheduler = Subject::new(Scheduler::default, &model).obeying(|before, change| {
            assert!(
                binding(before, change).is_none_or(|(pod, node)| fits(pod, node, before)),
                "{}",
                change.object().to_value()
            );
        });
        for _ in 0..40 {
            meddle(&mut model, true, random);
            scheduler.settle(&mut model);
            assert_all_placed_that_can_be(model.view());
        }
    });
}

#[test]
fn stale_views_and_crashes_never_overcommit_or_strand_a_pod() {
    for_seeds(60, |random| {
        let mut model = three_nodes();
        let mut scheduler = Subject::new(Scheduler::default, &model).obeying(|before, change| {
            assert!(binding(before, change).is_none_or(|(pod, node)| has_room(pod, node, before)), "{change:?}");
        });
        for _ in 0..40 {
            meddle(&mut model, false, random);
            scheduler.stumble(&mut model, random);
        }
        for _ in 0..3 {
            model.advance(RETRY.most);
            scheduler.settle(&mut model);
        }
        assert_all_placed_that_can_be(model.view());
    });
}
