//! Laws that hold for any object. A failure names its seed.

use fastrand::Rng;
use kelpie_api::json::Json;
use kelpie_fields::FieldValidation;
use serde_json::{Value, json};

use crate::generate::Generator;
use crate::{JSON_PATCH, MERGE, STRATEGIC, applied, conformed, patched, schema, writer};

/// Runs a law on two conformed objects of one kind.
fn for_pairs(law: impl Fn(&Generator, Value, Value, u64)) {
    for seed in 0..250 {
        let mut random = Rng::with_seed(seed);
        let generator = Generator::of_any_kind(&mut random);
        let [first, second] = [(); 2].map(|()| conformed(&generator.schema, generator.object(&mut random)));
        law(&generator, first, second, seed);
    }
}

/// The part of an object that managers own: neither its status nor its metadata's bookkeeping.
fn content(mut object: Value) -> Value {
    object.remove("status");
    object["metadata"]
        .object_mut()
        .retain(|key, _| ["labels", "annotations", "finalizers", "ownerReferences"].contains(&key.as_str()));
    object
}

#[test]
fn conforming_twice_changes_nothing() {
    for_pairs(|generator, object, _, seed| {
        assert_eq!(conformed(&generator.schema, object.clone()), object, "seed {seed}")
    });
}

#[test]
fn protobuf_gives_the_same_object_as_json() {
    for_pairs(|generator, object, _, seed| {
        let body = generator.protobuf(&object);
        let decoded = generator.schema.decode(
            "application/vnd.kubernetes.protobuf",
            &body,
            FieldValidation::Strict,
            &mut Vec::new(),
        );
        assert_eq!(decoded, Ok(object), "seed {seed}");
    });
}

#[test]
fn the_json_patch_between_two_objects_leads_from_one_to_the_other() {
    for_pairs(|generator, from, to, seed| {
        assert_eq!(
            patched(&generator.schema, JSON_PATCH, &from, &json!(json_patch::diff(&from, &to))),
            Ok(to),
            "seed {seed}"
        );
    });
}

fn merge_patch_between(from: &Value, to: &Value) -> Value {
    if !from.is_object() || !to.is_object() {
        return to.clone();
    }
    let removed = from.entries().filter(|(key, _)| to.get(key).is_none()).map(|(key, _)| (key, Value::Null));
    removed.chain(to.entries().map(|(key, value)| (key, merge_patch_between(&from[key], value)))).collect()
}

#[test]
fn the_merge_patch_between_two_objects_leads_from_one_to_the_other() {
    for_pairs(|generator, from, to, seed| {
        assert_eq!(patched(&generator.schema, MERGE, &from, &merge_patch_between(&from, &to)), Ok(to), "seed {seed}");
    });
}

#[test]
fn a_strategic_patch_is_idempotent_and_an_object_is_its_own_identity() {
    for_pairs(|generator, live, patch, seed| {
        let once = patched(&generator.schema, STRATEGIC, &live, &patch).unwrap();
        assert_eq!(patched(&generator.schema, STRATEGIC, &once, &patch), Ok(once), "seed {seed}");
        assert_eq!(patched(&generator.schema, STRATEGIC, &live, &live), Ok(live), "seed {seed}");
    });
}

/// The patch is the one that `kubectl apply` computes: deletions, changed items, and the wanted order.
#[test]
fn a_strategic_patch_reaches_the_wanted_list_and_keeps_foreign_items_in_order() {
    let pod = schema("v1", "Pod");
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let mut some = |names: &str| {
            let mut items: Vec<Value> =
                names.chars().map(|name| json!({"name": name, "value": random.alphabetic()})).collect();
            random.shuffle(&mut items);
            items.split_off(random.usize(..=items.len()))
        };
        let (mut live, wanted) = (some("abcdeXYZ"), some("abcde"));
        let is_foreign = |item: &Value| item["name"].text() < "a";
        let is_wanted = |item: &Value| wanted.iter().any(|other| other["name"] == item["name"]);
        let deletions = live.iter().filter(|item| !is_foreign(item) && !is_wanted(item));
        let deletions = deletions.map(|item| json!({"name": item["name"], "$patch": "delete"}));
        let env: Value = wanted.iter().filter(|item| !live.contains(item)).cloned().chain(deletions).collect();
        let order: Value = wanted.iter().map(|item| json!({"name": item["name"]})).collect();

        let patch = json!({"spec": {"containers": [{"name": "c", "env": env, "$setElementOrder/env": order}]}});
        let result =
            patched(&pod, STRATEGIC, &json!({"spec": {"containers": [{"name": "c", "env": live}]}}), &patch).unwrap();
        let (foreign, own): (Vec<_>, Vec<_>) =
            result["spec"]["containers"][0]["env"].items().iter().cloned().partition(is_foreign);
        live.retain(is_foreign);
        assert_eq!((own, foreign), (wanted, live), "seed {seed}");
    }
}

#[test]
fn applying_twice_changes_nothing() {
    for_pairs(|generator, config, _, seed| {
        let once = applied(&generator.schema, None, &config, writer("a", 1), false).unwrap();
        let mut twice = applied(&generator.schema, Some(&once), &config, writer("a", 2), false).unwrap();
        kelpie_fields::keep_times_if_unchanged(&once, &mut twice);
        assert_eq!(twice, once, "seed {seed}");
    });
}

#[test]
fn a_lone_applier_gets_its_last_configuration_and_nothing_of_the_one_before() {
    for_pairs(|generator, first, second, seed| {
        let live = applied(&generator.schema, None, &first, writer("a", 1), false).unwrap();
        let result = applied(&generator.schema, Some(&live), &second, writer("a", 2), false).unwrap();
        assert_eq!(content(result), content(second), "seed {seed}");
    });
}

#[test]
fn after_a_forced_apply_there_is_nothing_left_to_conflict_with() {
    for_pairs(|generator, mut live, config, seed| {
        generator.schema.record_update(None, &mut live, &writer("creator", 1));
        let forced = applied(&generator.schema, Some(&live), &config, writer("a", 2), true).unwrap();
        if let Ok(gentle) = applied(&generator.schema, Some(&live), &config, writer("a", 2), false) {
            assert_eq!(gentle, forced, "seed {seed}");
        }
        let again = applied(&generator.schema, Some(&forced), &config, writer("a", 2), false);
        assert_eq!(again, Ok(forced), "seed {seed}");
    });
}

#[test]
fn an_update_and_its_undoing_leave_the_ownership_of_a_create() {
    for_pairs(|generator, mut first, mut second, seed| {
        let mut undone = first.clone();
        generator.schema.record_update(None, &mut first, &writer("a", 1));
        generator.schema.record_update(Some(&first), &mut second, &writer("a", 1));
        generator.schema.record_update(Some(&second), &mut undone, &writer("a", 1));
        // Fields that went back to their zeros were changed, so more may be owned, but never less.
        let fields = |object: &Value| object["metadata"]["managedFields"][0]["fieldsV1"].clone();
        let lost = json_patch::diff(&fields(&first), &fields(&undone));
        let is_loss =
            |operation: &json_patch::PatchOperation| matches!(operation, json_patch::PatchOperation::Remove(_));
        assert!(second["metadata"].get("managedFields").is_none() || !lost.iter().any(is_loss), "seed {seed}: {lost}");
    });
}
