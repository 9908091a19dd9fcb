//! Runs `cases/*.yaml`. Each document there holds:
//!
//! - `object`: a valid manifest;
//! - `create`: rows that edit the manifest and create it;
//! - `update`, or the name of a subresource: rows that edit the created object and write it back.
//!
//! A row's `set` holds the edits. Then either `faults` lists every cause, by type and path, or the write is
//! valid and its result includes `gives`, in which null stands for absence. The expectations are the answers
//! of Kubernetes 1.34 to the same requests.

use kelpie_api::json::Json;
use kelpie_kinds::Part;
use serde_json::{Value, json};

use crate::{Outcome, conform, create, documents, edited, rules_of, title_of, write};

fn includes(actual: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(members) => {
            actual.is_object() && members.iter().all(|(key, member)| includes(&actual[key], member))
        }
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| includes(&actual[index], item)),
        _ => actual == wanted,
    }
}

fn judge(title: &str, row: &Value, outcome: Outcome) -> Option<String> {
    let wanted = row["faults"].items().iter().map(|fault| fault.text().to_owned()).collect();
    if outcome.faults() != wanted {
        return Some(format!("{title} {}: {:?} in place of {wanted:?}", row["set"], outcome.faults()));
    }
    let gives = row.get("gives")?;
    (!includes(&outcome.object, gives)).then(|| format!("{title} {}: {} lacks {gives}", row["set"], outcome.object))
}

/// The object as it is stored, which for a Service includes the address that the API server allots.
fn stored(manifest: &Value) -> Value {
    let object = create(manifest.clone()).valid();
    let spec = &object["spec"];
    if spec["ipFamilies"].is_null() || spec["clusterIP"] == "None" {
        return object;
    }
    edited(&object, &json!({ "spec.clusterIP": "10.96.0.77", "spec.clusterIPs": ["10.96.0.77"] }))
}

#[test]
fn creates_get_upstreams_defaults_and_causes() {
    let mut failures = Vec::new();
    for document in documents() {
        let (object, title) = (&document["object"], title_of(&document["object"]));
        assert!(!document["create"].items().is_empty(), "{title} has no rows");
        let rows = document["create"].items().iter();
        failures.extend(rows.filter_map(|row| judge(&title, row, create(edited(object, &row["set"])))));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn updates_change_only_what_they_may() {
    let mut failures = Vec::new();
    for document in documents() {
        let old = stored(&document["object"]);
        for (name, rows) in document.entries().filter(|(name, _)| !matches!(name.as_str(), "object" | "create")) {
            let part = rules_of(&old).parts().into_iter().find(|part| part.name() == name);
            let part = part.or((name == "update").then_some(Part::Main)).unwrap();
            let written = |row: &Value| write(part, edited(&old, &row["set"]), Some(&old));
            failures.extend(rows.items().iter().filter_map(|row| judge(&title_of(&old), row, written(row))));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_stored_object_written_back_is_unchanged() {
    for document in documents() {
        let old = stored(&document["object"]);
        let mut decoded = old.clone();
        assert!(conform(&mut decoded));
        assert_eq!(decoded, old, "the defaults do not have the shape that the decoder leaves");
        for part in rules_of(&old).parts().into_iter().chain([Part::Main]) {
            assert_eq!(write(part, old.clone(), Some(&old)).valid(), old, "through {part:?}");
        }
    }
}

#[test]
fn every_kind_has_cases() {
    let covered: Vec<_> = documents().iter().map(|document| &rules_of(&document["object"]).kind).collect();
    let lacking = kelpie_kinds::all().iter().map(|rules| &rules.kind).filter(|kind| !covered.contains(kind));
    // A definition is validated where its schema is compiled.
    assert_eq!(Vec::from_iter(lacking), [&kelpie_api::kinds::CUSTOM_RESOURCE_DEFINITION]);
}
