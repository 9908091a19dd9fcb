//! Removes from a custom object what its schema does not know, and adds what it has defaults for.

use kelpie_api::FieldPath;
use serde_json::Value;

use super::Node;
use crate::conform::{Conformer, Mode, scalar};
use crate::patch::weight;
use crate::shape::object_meta;

/// A long list of empty items could otherwise multiply a large default without bound.
const MAX_DEFAULTED_BYTES: usize = 32 << 20;

/// Values of the wrong type are left for validation, which reports all of them at once.
pub fn prune(conformer: &mut Conformer, node: &Node, value: &mut Value, path: &FieldPath<'_>) -> Result<(), String> {
    prune_unless(node.preserves_unknown, conformer, node, value, path)
}

fn prune_unless(
    preserves_unknown: bool,
    conformer: &mut Conformer,
    node: &Node,
    value: &mut Value,
    path: &FieldPath<'_>,
) -> Result<(), String> {
    let mut result = Ok(());
    match value {
        Value::Array(items) => {
            let Some(inner) = node.items.as_deref() else { return Ok(()) };
            for (index, item) in items.iter_mut().enumerate() {
                prune_unless(preserves_unknown || inner.preserves_unknown, conformer, inner, item, &path.index(index))?;
            }
        }
        Value::Object(members) => members.retain(|name, member| {
            let path = path.member(name);
            let outcome = match node.member(name) {
                _ if node.is_resource_field(name) => match &member {
                    Value::Null => return false,
                    _ if name == "metadata" => conformer.structure(object_meta(), member, &path),
                    Value::String(_) => Ok(()),
                    _ => Err(scalar::mismatch(member, "string", &path)),
                },
                // A null that has a default stays, to be replaced by it.
                Some(inner) if member.is_null() => {
                    return inner.nullable || inner.default.is_some() || conformer.mode == Mode::Intent;
                }
                Some(inner) => prune(conformer, inner, member, &path),
                None if preserves_unknown => Ok(()),
                None => {
                    conformer.note_unknown(&path);
                    return false;
                }
            };
            result = std::mem::replace(&mut result, Ok(())).and(outcome);
            true
        }),
        _ => {}
    }
    result
}

pub fn set_defaults(node: &Node, value: &mut Value) -> Result<(), String> {
    let mut budget = MAX_DEFAULTED_BYTES;
    fill(node, value, &mut budget).ok_or_else(|| "with its defaults the object would be too large".into())
}

fn fill(node: &Node, value: &mut Value, budget: &mut usize) -> Option<()> {
    let mut copy = |default: &Value| {
        *budget = budget.checked_sub(weight(default))?;
        Some(default.clone())
    };
    if !node.has_defaults {
        return Some(());
    }
    if let Some(default) = node.default.as_ref().filter(|_| value.is_null() && !node.nullable) {
        *value = copy(default)?;
    }
    match (value, node.items.as_deref()) {
        (Value::Object(members), _) => {
            for (name, inner) in &node.properties {
                if let Some(default) = inner.default.as_ref().filter(|_| !members.contains_key(name)) {
                    members.insert(name.clone(), copy(default)?);
                }
            }
            members
                .iter_mut()
                .try_for_each(|(name, member)| node.member(name).map_or(Some(()), |inner| fill(inner, member, budget)))
        }
        (Value::Array(items), Some(inner)) => items.iter_mut().try_for_each(|item| fill(inner, item, budget)),
        _ => Some(()),
    }
}
