//! The rules of every kind, tried on objects that have been through the real decoder.

mod cases;
mod columns;
mod robustness;
mod strategies;
mod versions;
mod warnings;

use std::collections::BTreeSet;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Cause, Kind, manifest};
use kelpie_fields::{FieldValidation, Schema};
use kelpie_kinds::{BuiltIn, Part};
use serde_json::Value;

const NOW: Timestamp = Timestamp::constant(1_735_732_800, 0);

/// The documents of `cases/*.yaml`, which `cases.rs` explains.
fn documents() -> Vec<Value> {
    let files = [
        include_str!("cases/access.yaml"),
        include_str!("cases/cluster.yaml"),
        include_str!("cases/network.yaml"),
        include_str!("cases/pod.yaml"),
        include_str!("cases/storage.yaml"),
        include_str!("cases/workloads.yaml"),
    ];
    files.into_iter().flat_map(|file| manifest::parse(file.as_bytes()).unwrap()).collect()
}

/// The valid object called `Kind/name`, with `edits` made to it.
fn example(title: &str, edits: &str) -> Value {
    static DOCUMENTS: std::sync::LazyLock<Vec<Value>> = std::sync::LazyLock::new(documents);
    let document = DOCUMENTS.iter().find(|document| title_of(&document["object"]) == title).unwrap();
    edited(&document["object"], &yaml(edits))
}

fn title_of(object: &Value) -> String {
    format!("{}/{}", object["kind"].text(), object["metadata"]["name"].text())
}

fn yaml(text: &str) -> Value {
    manifest::parse(format!("value: {{{text}}}").as_bytes()).unwrap()[0]["value"].clone()
}

/// Each key of `edits` is a path of names and indexes joined by dots. Null removes what is there.
fn edited(object: &Value, edits: &Value) -> Value {
    let mut object = object.clone();
    for (path, value) in edits.entries() {
        let place = path.split('.').fold(&mut object, |holder, step| match (step.parse::<usize>(), holder) {
            (Ok(index), Value::Array(items)) => {
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[index]
            }
            (_, holder) => holder.member_mut(step),
        });
        *place = value.clone();
    }
    object
}

fn rules_of(object: &Value) -> &'static BuiltIn {
    let (group, version) = Kind::split_api_version(object["apiVersion"].text());
    kelpie_kinds::find_kind(group, version, object["kind"].text()).unwrap()
}

fn conform(object: &mut Value) -> bool {
    let schema = Schema::builtin(object["apiVersion"].text(), object["kind"].text()).unwrap();
    schema.conform(object, FieldValidation::Strict, &mut Vec::new()).is_ok()
}

struct Outcome {
    object: Value,
    causes: Vec<Cause>,
    warnings: Vec<String>,
}

impl Outcome {
    /// Such as `Invalid spec.replicas`.
    fn faults(&self) -> BTreeSet<String> {
        self.causes
            .iter()
            .map(|cause| format!("{} {}", cause.reason.trim_start_matches("FieldValue"), cause.field))
            .collect()
    }

    fn valid(self) -> Value {
        assert_eq!(self.causes, []);
        self.object
    }
}

/// The steps of a write, in the API server's order.
fn write(part: Part, mut object: Value, old: Option<&Value>) -> Outcome {
    let rules = rules_of(&object);
    assert!(conform(&mut object), "not well-typed: {object}");
    rules.apply_defaults(&mut object);
    let mut warnings = rules.discard_gated(&mut object);
    let causes = if let Some(old) = old {
        rules.prepare_update(part, &mut object, old);
        rules.validate_update(part, &object, old)
    } else {
        object["metadata"]["uid"] = "4d2c".into();
        if rules.kind.namespaced {
            object["metadata"]["namespace"] = "default".into();
        }
        rules.prepare_create(&mut object, NOW);
        rules.validate_create(&object)
    };
    warnings.extend(rules.warnings(&object, old));
    Outcome { object, causes, warnings }
}

fn create(object: Value) -> Outcome {
    write(Part::Main, object, None)
}

fn update(old: &Value, edits: &str) -> Outcome {
    write(Part::Main, edited(old, &yaml(edits)), Some(old))
}
