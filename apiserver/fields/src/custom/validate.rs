//! Checks a custom object against its schema, short of the CEL rules.

use foldhash::HashSet;
use kelpie_api::json::Json;
use kelpie_api::schema::ListMerge;
use kelpie_api::{CauseKind, FieldPath, names};
use serde_json::Value;

use super::{Node, correlate, format};
use crate::faults::Faults;
use crate::shape::Shape;

/// Checks a value and all below it, except for what is the same in `old`.
pub fn value(node: &Node, new: &Value, old: Option<&Value>, path: &FieldPath<'_>, faults: &mut Faults) {
    if old == Some(new) || faults.is_full() || (new.is_null() && node.nullable) {
        return;
    }
    check_type(node, new, path, faults);
    if let Some(limits) = &node.limits {
        limits.check(new, path, faults);
    }
    match new {
        Value::Object(members) => {
            if node.is_resource && !path.is_root() {
                embedded_resource(new, path, faults);
            }
            for (name, member) in members {
                if node.is_closed {
                    faults.invalid(
                        path,
                        &name.as_str().into(),
                        &format!("{} in body is a forbidden property", path.member(name)),
                    );
                } else if let Some(inner) = node.member(name) {
                    value(inner, member, old.and_then(|old| old.get(name)), &path.member(name), faults);
                }
            }
        }
        Value::Array(items) => {
            let Some(inner) = node.items.as_deref() else { return };
            for (index, (item, old)) in correlate(node, items, old).into_iter().enumerate() {
                value(inner, item, old, &path.index(index), faults);
            }
            let is_keyed = matches!(node.list_merge, ListMerge::Keyed(_));
            if let Some(index) = items.iter().position(|item| is_keyed && !item.is_object() && !item.is_null()) {
                faults.invalid(&path.index(index), &items[index], "must be an object for an array of list-type map");
            } else if old.is_none_or(|old| repeats(node, old.items()).is_empty()) {
                for (index, identity) in repeats(node, items) {
                    faults.add(CauseKind::Duplicate, &path.index(index), Some(&identity), "");
                }
            }
        }
        _ => {}
    }
}

fn check_type(node: &Node, value: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    let is_whole = value.is_i64() || value.as_f64().is_some_and(|number| kelpie_api::json::number(number).is_i64());
    let actual = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) if is_whole => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let mut mismatch = |expected: &str, found: &str| {
        let detail = format!("{path} in body must be of type {expected}: {found:.200?}");
        faults.add(CauseKind::TypeInvalid, path, Some(&found.into()), &detail);
    };
    match (node.ty.as_str(), actual) {
        (_, "integer" | "string") if node.int_or_string => {}
        _ if node.int_or_string => mismatch("integer,string", actual),
        ("" | "string", "string") if !format::accepts(&node.format, value.text()) => {
            mismatch(&node.format, &value.text()[..value.text().floor_char_boundary(200)]);
        }
        ("", _) | ("number", "integer") => {}
        (expected, _) if expected != actual => mismatch(expected, actual),
        _ => {}
    }
}

/// The positions and identities of the items of a set or keyed list that repeat an earlier one.
fn repeats(node: &Node, items: &[Value]) -> Vec<(usize, Value)> {
    if node.list_merge == ListMerge::Atomic {
        return Vec::new();
    }
    let (mut seen, mut reported) = (HashSet::default(), HashSet::default());
    let identities = items.iter().map(|item| Shape::Custom(node).identity(item)).enumerate();
    let repeated =
        identities.filter(|(_, identity)| !seen.insert(identity.clone()) && reported.insert(identity.clone()));
    repeated.map(|(index, identity)| (index, identity["k:".len()..].parse().unwrap_or_default())).collect()
}

fn embedded_resource(resource: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    for name in ["apiVersion", "kind"] {
        let (given, path) = (&resource[name], path.member(name));
        match given.as_str() {
            None => faults.required(&path, ""),
            Some("") => faults.invalid(&path, given, "must not be empty"),
            Some(text) if name == "kind" && !names::is_dns_label(&text.to_lowercase()) => {
                faults.invalid(&path, given, "may have mixed case, but should otherwise be a DNS label");
            }
            Some(text) if text.matches('/').count() > 1 => {
                faults.invalid(&path, given, "must be VERSION or GROUP/VERSION")
            }
            Some(_) => {}
        }
    }
    let (metadata, path) = (&resource["metadata"], path.member("metadata"));
    let name = &metadata["name"];
    if matches!(name.text(), "." | "..") || name.text().contains(['/', '%']) {
        faults.invalid(&path.member("name"), name, "may not be '.' or '..', nor contain '/' or '%'");
    }
    if metadata["namespace"].as_str().is_some_and(|namespace| !names::is_dns_label(namespace)) {
        faults.invalid(&path.member("namespace"), &metadata["namespace"], "must be a DNS label");
    }
    for map in ["labels", "annotations"] {
        for (key, value) in metadata[map].entries() {
            if !names::is_label_key(key) {
                faults.invalid(
                    &path.member(map),
                    &key.as_str().into(),
                    "must be a qualified name, such as example.com/name",
                );
            }
            if map == "labels" && !names::is_label_value(value.text()) {
                faults.invalid(&path.member(map), value, "must be at most 63 letters, digits, '-', '_' or '.'");
            }
        }
    }
}
