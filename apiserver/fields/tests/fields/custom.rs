use kelpie_api::manifest;
use kelpie_fields::{FieldValidation, Schema, definition};
use serde_json::{Value, json};

use crate::{applied, conformed, summary, writer, yaml};

/// The schema of a kind whose `spec` is an object with these keywords.
pub fn widget(keywords: &str) -> Schema {
    let definition = crate::definition::with_spec(keywords);
    assert_eq!(definition::validate(&definition, None), []);
    definition::versions(&definition).remove(0).schema
}

fn object(schema: &Schema, spec: &str) -> Value {
    conformed(schema, json!({"spec": yaml(spec)}))
}

fn faults(schema: &Schema, spec: &str, old: Option<&str>) -> Vec<String> {
    summary(&schema.validate(&object(schema, spec), old.map(|old| object(schema, old)).as_ref()))
}

#[test]
fn unknown_fields_and_nulls_are_pruned_and_defaults_set() {
    let schema = widget(
        "properties:
  size: {type: integer, default: 3}
  note: {type: string}
  maybe: {type: string, nullable: true, default: x}
  nested: {type: object, default: {}, properties: {deep: {type: boolean, default: true}}}
  open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {closed: {type: object}}}
  pod: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: object}}}",
    );
    let mut object = yaml(
        "{metadata: {name: w, lables: {}}, other: 1,
          spec: {size: null, note: null, maybe: null, open: {any: {thing: 1}, closed: {a: 1}},
                 pod: {kind: Pod, metadata: {nmae: p}}}}",
    );
    let mut warnings = Vec::new();
    schema.conform(&mut object, FieldValidation::Warn, &mut warnings).unwrap();
    let want = "{size: 3, maybe: null, nested: {deep: true}, open: {any: {thing: 1}, closed: {}},
                 pod: {kind: Pod, metadata: {}}}";
    assert_eq!(object["spec"], yaml(want));
    let unknown = ["metadata.lables", "other", "spec.open.closed.a", "spec.pod.metadata.nmae"];
    assert_eq!(warnings, unknown.map(|path| format!("unknown field {path:?}")));
    assert_eq!(summary(&schema.validate(&object, None)), ["spec.pod.apiVersion Required"]);
}

#[test]
fn each_keyword_accepts_and_refuses_at_its_edge() {
    for (keywords, accepted, refused, fault) in [
        ("{type: integer}", "1", "1.5", "spec.x TypeInvalid"),
        ("{x-kubernetes-int-or-string: true}", "a", "true", "spec.x TypeInvalid"),
        ("{type: number, minimum: 1}", "1", "0.9", "spec.x Invalid"),
        ("{type: number, maximum: 1, exclusiveMaximum: true}", "0.9", "1", "spec.x Invalid"),
        ("{type: number, multipleOf: 0.1}", "0.3", "0.35", "spec.x Invalid"),
        ("{type: object, additionalProperties: false}", "{}", "{a: 1}", "spec.x Invalid"),
        ("{type: string, maxLength: 2}", "éé", "abc", "spec.x TooLong"),
        ("{type: string, minLength: 2}", "ab", "é", "spec.x Invalid"),
        ("{type: string, pattern: '^a+$'}", "aa", "ab", "spec.x Invalid"),
        ("{type: string, enum: [a, b]}", "b", "c", "spec.x NotSupported"),
        ("{type: string, format: date-time}", "2025-01-31T12:00:00Z", "2025-01-31", "spec.x TypeInvalid"),
        ("{type: string, format: cidr}", "10.0.0.0/32", "10.0.0.0/33", "spec.x TypeInvalid"),
        ("{type: array, maxItems: 1, items: {type: integer}}", "[1]", "[1, 2]", "spec.x TooMany"),
        ("{type: array, items: {type: integer}}", "[1]", "[1, null]", "spec.x[1] TypeInvalid"),
        (
            "{type: array, x-kubernetes-list-type: set, items: {type: integer}}",
            "[1, 2]",
            "[1, 1, 1]",
            "spec.x[1] Duplicate",
        ),
        ("{type: object, minProperties: 1, additionalProperties: {type: integer}}", "{a: 1}", "{}", "spec.x Invalid"),
        ("{type: object, required: [a], properties: {a: {type: integer}}}", "{a: 0}", "{a: null}", "spec.x.a Required"),
        ("{type: integer, oneOf: [{minimum: 1}, {maximum: 5}]}", "9", "3", "<nil> Invalid"),
        ("{type: integer, not: {enum: [1]}}", "2", "1", "<nil> Invalid"),
        ("{type: integer, x-kubernetes-validations: [{rule: 'self % 2 == 0'}]}", "2", "1", "spec.x Invalid"),
    ] {
        let schema = widget(&format!("properties: {{x: {keywords}}}"));
        assert_eq!(faults(&schema, &format!("x: {accepted}"), None), [""; 0], "{keywords}");
        assert_eq!(faults(&schema, &format!("x: {refused}"), None), [fault], "{keywords}");
    }
}

const PORTS: &str = "properties:
  size: {type: integer, maximum: 5}
  ports:
    type: array
    maxItems: 9
    x-kubernetes-list-type: map
    x-kubernetes-list-map-keys: [name]
    items:
      type: object
      required: [name]
      properties:
        name: {type: string}
        port: {type: integer, minimum: 1, x-kubernetes-validations: [{rule: self == oldSelf, message: is immutable}]}
      x-kubernetes-validations: [{rule: self.name != 'bad'}]";

#[test]
fn only_what_changed_is_judged_and_keyed_items_are_followed() {
    let schema = widget(PORTS);
    let old = "{size: 9, ports: [{name: bad, port: 0}, {name: b, port: 2}]}";
    assert_eq!(
        faults(&schema, old, None),
        ["spec.ports[0].port Invalid", "spec.size Invalid", "spec.ports[0] Invalid"]
    );
    assert_eq!(faults(&schema, "{size: 9, ports: [{name: c, port: 3}, {name: bad, port: 0}]}", Some(old)), [""; 0]);
    assert_eq!(
        faults(&schema, "{size: 8, ports: [{name: b, port: 3}]}", Some(old)),
        ["spec.size Invalid", "spec.ports[0].port Invalid"]
    );
    assert_eq!(faults(&schema, "ports: [{name: a}, {name: a}]", None), ["spec.ports[1] Duplicate"]);
    assert_eq!(faults(&schema, "ports: [{port: 1}]", None), ["spec.ports[0].name Required", "<nil> Invalid"]);
}

#[test]
fn defaults_cannot_blow_an_object_up() {
    let schema = widget(&format!(
        "properties: {{x: {{type: array, items: {{type: string, default: {}}}}}}}",
        "a".repeat(100_000)
    ));
    let mut object = json!({"spec": {"x": vec![Value::Null; 1000]}});
    let status = schema.conform(&mut object, FieldValidation::Warn, &mut Vec::new()).unwrap_err();
    assert!(status.message.contains("too large"), "{status}");
}

#[test]
fn the_deepest_object_can_be_applied_validated_and_written_back() {
    let schema = widget("x-kubernetes-preserve-unknown-fields: true\nx-kubernetes-validations: [{rule: self == self}]");
    let spec = (1..manifest::MAX_DEPTH).fold(json!(1), |inner, _| json!({"a": inner}));
    let config = json!({"apiVersion": "example.com/v1", "kind": "Widget", "spec": spec});
    let stored = applied(&schema, None, &config, writer("a", 1), false).unwrap();
    assert_eq!(schema.validate(&stored, None), []);
    let body = stored.to_string();
    assert_eq!(schema.decode("", body.as_bytes(), FieldValidation::Strict, &mut Vec::new()), Ok(stored));
}

#[test]
fn a_rule_chooses_its_field_reason_and_message() {
    let schema = widget(
        "properties: {min: {type: integer}, max: {type: integer}}
x-kubernetes-validations:
- {rule: self.min <= self.max, fieldPath: .min, reason: FieldValueForbidden,
   messageExpression: \"'above ' + string(self.max)\"}
- {rule: 'oldSelf.hasValue() || self.max < 2', optionalOldSelf: true}",
    );
    let causes = schema.validate(&object(&schema, "{min: 3, max: 2}"), None);
    let found: Vec<String> = causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
    assert_eq!(
        found,
        [
            "spec.min: Forbidden: above 2",
            r#"spec: Invalid value: "object": failed rule: oldSelf.hasValue() || self.max < 2"#
        ]
    );
}

#[test]
fn apply_merges_by_the_list_types_of_the_schema() {
    let schema = widget(PORTS);
    let config = |spec| json!({"apiVersion": "example.com/v1", "kind": "Widget", "spec": yaml(spec)});
    let live = applied(&schema, None, &config("ports: [{name: a, port: 1}]"), writer("a", 1), false).unwrap();
    let merged = applied(&schema, Some(&live), &config("ports: [{name: b}]"), writer("b", 2), false).unwrap();
    assert_eq!(merged["spec"], yaml("ports: [{name: a, port: 1}, {name: b}]"));
    let conflict =
        applied(&schema, Some(&live), &config("ports: [{name: a, port: 2}]"), writer("b", 2), false).unwrap_err();
    assert_eq!(conflict.causes()[0].field, r#".spec.ports[name="a"].port"#);
}
