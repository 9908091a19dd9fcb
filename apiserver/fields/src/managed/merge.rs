//! The three walks of an apply: what a configuration claims, merging it in, and pruning what it gave up.

use foldhash::{HashMap, HashSet};
use kelpie_api::json::Json;
use serde_json::Value;

use super::set::{self, FieldSet};
use crate::shape::Shape;

/// The paths that a configuration sets below those members that `is_wanted` admits.
/// An error starts with the path at fault.
pub fn claims_of_members(
    shape: Shape<'_>,
    config: &Value,
    is_wanted: &dyn Fn(&str) -> bool,
) -> Result<FieldSet, String> {
    let mut set = FieldSet::default();
    for (name, value) in shape.members(config).into_iter().flatten().filter(|(name, _)| is_wanted(name)) {
        let inner = shape.member(name);
        // A struct or list that the schema names is only the way to its parts; a map's key is a choice.
        let is_claimed = match inner.parts(value) {
            Some(parts) => !shape.declares(name) || (parts == 0 && value.is_object()),
            None => true,
        };
        let below = claims(inner, value).map_err(|fault| format!(".{name:.320}{fault}"))?;
        set.insert(|| set::member(name), is_claimed, below);
    }
    Ok(set)
}

fn claims(shape: Shape<'_>, config: &Value) -> Result<FieldSet, String> {
    let Some(items) = shape.items(config) else { return claims_of_members(shape, config, &|_| true) };
    let (mut set, mut seen) = (FieldSet::default(), HashSet::default());
    for item in items {
        let identity = shape.identity(item);
        if !seen.insert(identity.clone()) {
            return Err(format!(": duplicate entries for key {}", set::describe(&identity)));
        }
        let below = claims(shape.item(), item).map_err(|fault| set::describe(&identity) + &fault)?;
        set.insert(|| identity, true, below);
    }
    Ok(set)
}

pub fn merge(shape: Shape<'_>, live: &mut Value, config: &Value) {
    if let Some(members) = shape.members(config) {
        let live = live.object_mut();
        for (name, value) in members {
            merge(shape.member(name), live.entry(name).or_insert(Value::Null), value);
        }
    } else if let (Some(config), Value::Array(items)) = (shape.items(config), &mut *live) {
        *items = merge_items(shape, std::mem::take(items), config);
    } else if !config.is_null() || shape.parts(live).is_none_or(|parts| parts == 0) {
        // Null for a container asks for none of its parts, which is not to say that others may have none.
        *live = config.clone();
    }
}

/// The configuration's items come in its order, and the others stay near their old neighbours.
fn merge_items(shape: Shape<'_>, live: Vec<Value>, config: &[Value]) -> Vec<Value> {
    let identities: Vec<String> = config.iter().map(|item| shape.identity(item)).collect();
    let ranks: HashMap<&str, usize> = identities.iter().map(String::as_str).zip(0..).collect();
    // Each live item is either the base of a configured one, or foreign.
    let mut bases = vec![None; config.len()];
    let mut foreign = Vec::new();
    for (position, item) in live.into_iter().enumerate() {
        match ranks.get(shape.identity(&item).as_str()) {
            Some(&rank) => drop(bases[rank].get_or_insert((position, item))),
            None => foreign.push((position, item)),
        }
    }
    // A new item goes just ahead of the next one that was there before, or last.
    let mut limits = vec![usize::MAX; config.len() + 1];
    for (rank, base) in bases.iter().enumerate().rev() {
        limits[rank] = base.as_ref().map_or(limits[rank + 1], |(position, _)| *position);
    }
    let (mut merged, mut foreign) = (Vec::new(), foreign.into_iter().peekable());
    let mut reached = 0;
    for ((item, base), limit) in config.iter().zip(bases).zip(limits) {
        // An item that the configuration moves back has left all its old neighbours behind.
        reached = if limit < reached { usize::MAX } else { limit };
        merged
            .extend(std::iter::from_fn(|| foreign.next_if(|(position, _)| *position < reached)).map(|(_, item)| item));
        let mut base = base.map(|(_, base)| base).unwrap_or_default();
        merge(shape.item(), &mut base, item);
        merged.push(base);
    }
    merged.extend(foreign.map(|(_, item)| item));
    merged
}

/// Removes what the applier claimed `before` and nobody `owns` now. Both are nodes of field sets.
pub fn prune(shape: Shape<'_>, value: &mut Value, before: &Value, owned: &Value) {
    let keep = |step: String, is_declared: bool, inner: Shape<'_>, part: &mut Value| {
        let (before, owned) = (&before[&step], &owned[&step]);
        // Whoever owns something inside a declared field needs the field too.
        let holds = |node: &Value| set::is_present(node) || (is_declared && node.is_object());
        if holds(before) && !holds(owned) {
            return false;
        }
        if before.is_object() {
            prune(inner, part, before, owned);
        }
        true
    };
    match (shape.parts(value), value) {
        (Some(_), Value::Object(members)) => {
            members.retain(|name, member| keep(set::member(name), shape.declares(name), shape.member(name), member));
        }
        (Some(_), Value::Array(items)) => {
            items.retain_mut(|item| keep(shape.identity(item), false, shape.item(), item))
        }
        _ => {}
    }
}
