use std::sync::Arc;

use fastrand::Rng;
use kelpie_api::Kind;
use kelpie_api::kinds::{self, SECRET};
use kelpie_client::testing::Model;
use serde_json::Value;

use super::*;
use crate::testing::{Subject, for_seeds, pick};

const HOLD: &str = "example.com/hold";
const ORANGE: Kind = Kind::namespaced("example.com", "v1", "Orange", "oranges");

fn reference(owner: &Object, blocks: bool) -> OwnerReference {
    OwnerReference { controller: None, block_owner_deletion: Some(blocks), ..owner.as_controller() }
}

fn create(model: &mut Model, kind: &Kind, name: &str, mut metadata: Value) -> Arc<Object> {
    metadata["name"] = json!(name);
    model.create(kind, json!({"metadata": metadata}))
}

fn names(model: &Model) -> Vec<&str> {
    model.view().objects().map(|object| object.meta.name.as_str()).collect()
}

/// Written apart from the collector's own reasoning: whether this reference gives its holder a right to exist.
fn keeps_alive(reference: &OwnerReference, holder: &Object, view: &View) -> bool {
    let unresolvable = !holder.kind.namespaced && reference.kind != kinds::NODE.kind;
    let mut owners = view.objects().filter(|owner| owner.meta.uid == reference.uid);
    unresolvable
        || owners.any(|owner| {
            ["", &holder.meta.namespace].contains(&owner.meta.namespace.as_str())
                && !(owner.meta.is_terminating() && owner.meta.has_finalizer(FOREGROUND))
        })
}

fn harms_nothing_wanted(before: &View, change: &Change) {
    let (old, new) = (change.before().unwrap(), change.after().map(|new| &new.meta));
    let references = &old.meta.owner_references;
    if !old.meta.is_terminating() && new.is_none_or(Meta::is_terminating) {
        assert!(!references.is_empty(), "{old:?} had no owner to lose");
        assert!(!references.iter().any(|owner| keeps_alive(owner, old, before)), "{old:?} had a live owner");
    }
    assert!(
        !old.meta.has_finalizer(HOLD) || new.is_some_and(|new| new.has_finalizer(HOLD)),
        "{old:?} lost its finalizer"
    );
    for dropped in references.iter().filter(|owner| new.is_some_and(|new| !new.owner_references.contains(owner))) {
        let orphaning = before.by_uid(&dropped.uid).is_some_and(|owner| Stage::of(&owner.meta) == Stage::Orphaning);
        assert!(orphaning || !keeps_alive(dropped, old, before), "{old:?} lost a live owner");
    }
}

fn meddle(model: &mut Model, ever: &mut Vec<Arc<Object>>, random: &mut Rng) {
    // As controllers do, nobody takes an owner that is being deleted; one that is gone, they may.
    let fit = |owner: &&Arc<Object>| model.view().by_uid(&owner.meta.uid).is_none_or(|now| !now.meta.is_terminating());
    let candidates: Vec<_> = ever.iter().rev().take(8).filter(fit).collect();
    let count = random.usize(..3);
    let owners = random.choose_multiple(candidates, count);
    let owners: Vec<_> = owners.into_iter().map(|owner| reference(owner, random.u8(..4) > 0)).collect();
    let some = random.choice(model.view().objects().cloned().collect::<Vec<_>>());
    match (random.u8(..10), some) {
        (0..2, Some(object)) if !object.meta.is_terminating() => {
            let policy = pick(random, &[Propagation::Background, Propagation::Foreground, Propagation::Orphan]);
            model.apply(&Write::delete(&object).propagation(policy));
        }
        (2..4, Some(object)) => model.merge(&object, &json!({"metadata": {"ownerReferences": owners}})),
        (4, Some(object)) => _ = model.apply(&remove_finalizer(&object, HOLD)),
        _ => {
            let kind = pick(random, &[SECRET, SECRET, ORANGE, ORANGE, kinds::NODE]);
            let namespace = if random.u8(..8) == 0 { "other" } else { "default" };
            let finalizers = pick(random, &[&[][..], &[], &[], &[HOLD], &[ORPHAN], &[FOREGROUND]]);
            let metadata = json!({"namespace": namespace, "ownerReferences": owners, "finalizers": finalizers});
            ever.push(create(model, &kind, &ever.len().to_string(), metadata));
        }
    }
}

#[test]
fn nothing_with_a_live_owner_is_deleted_and_all_garbage_goes() {
    for_seeds(150, |random| {
        let (mut model, mut ever) = (Model::default(), Vec::new());
        let mut collector = Subject::new(Collector::default, &model).obeying(harms_nothing_wanted);
        for _ in 0..50 {
            meddle(&mut model, &mut ever, random);
            collector.stumble(&mut model, random);
        }
        collector.settle(&mut model);
        for object in model.view().clone().objects() {
            model.apply(&remove_finalizer(object, HOLD));
        }
        collector.converge(&mut model);
        for object in model.view().objects() {
            assert!(!object.meta.is_terminating(), "{object:?} is stuck");
            let mut owners = object.meta.owner_references.iter();
            assert!(owners.all(|owner| keeps_alive(owner, object, model.view())), "{object:?} names a dead owner");
        }
    });
}

#[test]
fn each_policy_orders_a_chain_its_own_way() {
    for (policy, deleted, survivors) in [
        (Propagation::Background, "top middle leaf", vec![]),
        (Propagation::Foreground, "leaf middle top", vec![]),
        (Propagation::Orphan, "top", vec!["middle", "leaf"]),
    ] {
        for_seeds(20, |random| {
            let mut model = Model::default();
            let top = create(&mut model, &SECRET, "top", json!({}));
            let middle = create(&mut model, &ORANGE, "middle", json!({"ownerReferences": [reference(&top, true)]}));
            create(&mut model, &SECRET, "leaf", json!({"ownerReferences": [reference(&middle, true)]}));
            let mut collector = Subject::new(Collector::default, &model);
            model.apply(&Write::delete(&top).propagation(policy));
            (0..10).for_each(|_| _ = collector.stumble(&mut model, random));
            collector.converge(&mut model);
            let changes = model.history().iter().flat_map(|update| update.changes.iter());
            let removed: Vec<_> =
                changes.filter(|one| one.after().is_none()).map(|one| one.object().meta.name.as_str()).collect();
            assert_eq!((removed.join(" ").as_str(), &names(&model)), (deleted, &survivors), "{policy:?}");
        });
    }
}

#[test]
fn a_long_wait_is_explained_by_the_object_and_its_finalizer() {
    let mut model = Model::default();
    let top = create(&mut model, &SECRET, "top", json!({}));
    let middle = create(&mut model, &SECRET, "middle", json!({"ownerReferences": [reference(&top, true)]}));
    create(&mut model, &ORANGE, "leaf", json!({"ownerReferences": [reference(&middle, true)], "finalizers": [HOLD]}));
    let mut collector = Subject::new(Collector::default, &model);
    model.apply(&Write::delete(&top).propagation(Propagation::Foreground));
    collector.settle(&mut model);
    assert_eq!(model.events, []);
    collector.converge(&mut model);
    let message = "Deletion waits for Orange default/leaf, held by finalizer example.com/hold";
    assert_eq!(model.events.len(), 2);
    assert!([top, middle].iter().all(|owner| model.events.contains(&Event::warning(
        owner,
        "DeletionBlocked",
        message
    ))));
}

#[test]
fn a_bad_reference_harms_at_most_its_holder() {
    let mut model = Model::default();
    let owner = create(&mut model, &SECRET, "owner", json!({}));
    let owned = json!({"ownerReferences": [reference(&owner, true)]});
    create(&mut model, &SECRET, "valid", owned.clone());
    create(&mut model, &kinds::NODE, "cluster-scoped", owned);
    create(&mut model, &SECRET, "abroad", json!({"namespace": "other", "ownerReferences": [reference(&owner, true)]}));
    let unknown = json!({"apiVersion": "example.com/v1", "kind": "Pear", "name": "a", "uid": "b"});
    create(&mut model, &SECRET, "of-unknown-kind", json!({"ownerReferences": [unknown]}));
    let mut collector = Subject::new(Collector::default, &model);
    collector.settle(&mut model);
    assert_eq!(names(&model), ["owner", "valid", "cluster-scoped", "of-unknown-kind"]);
    assert_eq!(model.events.iter().map(|event| event.reason).collect::<Vec<_>>(), ["OwnerRefInvalidNamespace"; 2]);

    model.serve(&Kind::namespaced("example.com", "v1", "Pear", "pears"));
    model.apply(&Write::delete(&owner).propagation(Propagation::Foreground));
    collector.converge(&mut model);
    assert_eq!(names(&model), ["cluster-scoped"]);
}
