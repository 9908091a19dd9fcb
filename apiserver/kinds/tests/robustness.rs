//! No input panics, draws an unbounded reply, or shows a secret.

use kelpie_api::json::Json;
use kelpie_kinds::Part;
use serde_json::{Value, json};

use crate::{NOW, conform, create, documents, edited, example, rules_of, update, write};

/// The JSON pointers of everything in `value`.
fn pointers(value: &Value, here: &str, found: &mut Vec<String>) {
    let members = value.entries().map(|(key, member)| (key.replace('/', "~1"), member));
    for (step, child) in members.chain(value.items().iter().enumerate().map(|(index, item)| (index.to_string(), item)))
    {
        found.push(format!("{here}/{step}"));
        pointers(child, &format!("{here}/{step}"), found);
    }
}

fn hostile_values(like: &Value) -> Vec<Value> {
    match like {
        Value::Number(_) => vec![json!(i32::MIN), json!(i32::MAX), json!(i64::MIN), json!(i64::MAX)],
        Value::String(_) => vec![json!(""), json!("é".repeat(200)), json!("9e26"), json!("-/-")],
        _ => vec![Value::Null, json!([{}]), json!({})],
    }
}

#[test]
fn no_value_of_any_field_panics() {
    let mut tried = 0;
    for document in documents() {
        let old = create(document["object"].clone()).valid();
        let (rules, mut found) = (rules_of(&old), Vec::new());
        pointers(&old, "", &mut found);
        for pointer in found.iter().filter(|pointer| !matches!(pointer.as_str(), "/apiVersion" | "/kind")) {
            for value in hostile_values(old.pointer(pointer).unwrap()) {
                let mut object = old.clone();
                *object.pointer_mut(pointer).unwrap() = value;
                if conform(&mut object) {
                    tried += 1;
                    assert_eq!(rules.cells(&create(object.clone()).object, NOW).len(), rules.columns().len());
                    write(rules.parts().first().copied().unwrap_or(Part::Main), object.clone(), Some(&old));
                    write(Part::Main, object, Some(&old));
                }
            }
        }
    }
    assert!(tried > 3000, "only {tried} objects got past the decoder");
}

#[test]
fn a_flood_of_faults_gets_a_bounded_reply() {
    let containers = vec![json!({ "name": "X".repeat(2000) }); 1000];
    let causes = create(edited(&example("Pod/small", ""), &json!({ "spec.containers": containers }))).causes;
    assert!((100..=256).contains(&causes.len()));
    assert!(causes.iter().all(|cause| cause.message.len() < 2000));
}

#[test]
fn no_message_shows_a_secrets_value() {
    let bad = "stringData: {.dockerconfigjson: hunter2, 'bad key': hunter2}";
    let old = create(example("Secret/login", "immutable: true")).valid();
    for outcome in [create(example("Secret/login", bad)), update(&old, bad)] {
        let said = format!("{:?} {:?}", outcome.causes, outcome.warnings);
        assert!(outcome.causes.len() >= 2 && !said.contains("hunter2") && !said.contains("aHVudGVyMg"), "{said}");
    }
}

#[test]
fn data_may_fill_a_mebibyte_and_no_more() {
    for (title, path) in [("ConfigMap/settings", "data"), ("Secret/login", "stringData")] {
        let with = |bytes: usize| {
            let empty = example(title, if path == "data" { "binaryData: null" } else { "data: null, type: Opaque" });
            create(edited(&empty, &json!({ path: { "a": "x".repeat(bytes) } }))).causes.len()
        };
        assert_eq!((with(1 << 20), with((1 << 20) + 1)), (0, 1), "{title}");
    }
}
