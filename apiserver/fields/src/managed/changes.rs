//! The paths at which two objects differ.

use std::collections::BTreeMap;

use serde_json::Value;

use super::set::{self, FieldSet};
use crate::shape::Shape;

#[derive(Default)]
pub struct Changes {
    /// Added, or given another value.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

impl Changes {
    /// Compares those members that `is_wanted` admits.
    pub fn of_members(shape: Shape<'_>, old: &Value, new: &Value, is_wanted: &dyn Fn(&str) -> bool) -> Self {
        let mut changes = Self::default();
        let (old, new) = (shape.members(old), shape.members(new));
        for (name, value) in new.into_iter().flatten().filter(|(name, _)| is_wanted(name)) {
            let before = old.and_then(|old| old.get(name));
            if before != Some(value) {
                changes.record(&|| set::member(name), shape.member(name), before, Some(value));
            }
        }
        for (name, value) in old.into_iter().flatten() {
            if !new.is_some_and(|new| new.contains_key(name)) && is_wanted(name) {
                changes.record(&|| set::member(name), shape.member(name), Some(value), None);
            }
        }
        changes
    }

    fn of_items(shape: Shape<'_>, old: &[Value], new: &[Value]) -> Self {
        let mut by_identity: BTreeMap<String, [Vec<&Value>; 2]> = BTreeMap::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            for item in items {
                by_identity.entry(shape.identity(item)).or_default()[side].push(item);
            }
        }
        let mut changes = Self::default();
        for (identity, [old, new]) in by_identity.into_iter().filter(|(_, [old, new])| old != new) {
            if old.len() <= 1 && new.len() <= 1 {
                changes.record(&|| identity.clone(), shape.item(), old.first().copied(), new.first().copied());
            } else {
                // Ordinary writes may repeat a key, as in `env`. Such items can only be owned together.
                let side = if new.is_empty() { &mut changes.removed } else { &mut changes.changed };
                side.insert(|| identity, true, FieldSet::default());
            }
        }
        changes
    }

    /// Notes the difference at one step, where the values are known to differ.
    fn record(&mut self, step: &dyn Fn() -> String, shape: Shape<'_>, old: Option<&Value>, new: Option<&Value>) {
        let (before, after) = (old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
        let below = match (shape.items(before), shape.items(after)) {
            (None, None) => Self::of_members(shape, before, after, &|_| true),
            (old, new) => Self::of_items(shape, old.unwrap_or_default(), new.unwrap_or_default()),
        };
        // A container that was there and still is has not itself changed, whatever its parts did.
        let is_atom = |value: &Value| !value.is_null() && shape.parts(value).is_none();
        let both_empty = [before, after].iter().all(|value| shape.parts(value).unwrap_or(0) == 0);
        let is_changed = new.is_some() && (old.is_none() || both_empty || is_atom(before) || is_atom(after));
        self.changed.insert(step, is_changed, below.changed);
        self.removed.insert(step, new.is_none(), below.removed);
    }
}
