//! The verbs in which defaults are written.

use kelpie_api::Quantity;
use kelpie_api::json::Json;
use serde_json::Value;

/// A *path* is member names joined by dots. A *key* is one member name, and may itself contain dots.
pub(crate) trait Edit {
    /// What is at `path`, or null.
    fn dig(&self, path: &str) -> &Value;
    /// Whether the member is there and not null.
    fn has(&self, key: &str) -> bool;
    /// Null, or an empty string, list or map: what Go cannot tell from a field that was left out.
    fn is_blank(&self) -> bool;
    fn quantity(&self) -> Option<Quantity>;
    /// Whether this is a list with `text` among its items.
    fn lists(&self, text: &str) -> bool;

    fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self;
    /// Sets the member, or removes it if `value` is blank, as `omitempty` would.
    fn set_or_omit(&mut self, key: &str, value: impl Into<Value>) -> &mut Self;
    /// Sets the member unless it is there.
    fn or(&mut self, key: &str, value: impl Into<Value>) -> &mut Self;
    /// As [`Edit::or`], for a member that is written even when blank.
    fn or_if_blank(&mut self, key: &str, value: impl Into<Value>) -> &mut Self;
    /// Makes the member what it is in `old`, present or not.
    fn keep(&mut self, key: &str, old: &Value) -> &mut Self;
    /// Edits what is at `path`, if anything is.
    fn with(&mut self, path: &str, edit: impl FnOnce(&mut Value)) -> &mut Self;
    /// Edits each item of the list at `path`.
    fn each(&mut self, path: &str, edit: impl FnMut(&mut Value)) -> &mut Self;
    /// Removes what is at `path`.
    fn omit(&mut self, path: &str) -> &mut Self;
    fn push(&mut self, key: &str, item: Value) -> &mut Self;
}

fn dig_mut<'v>(value: &'v mut Value, path: &str) -> Option<&'v mut Value> {
    path.split('.').try_fold(value, |value, key| value.as_object_mut()?.get_mut(key)).filter(|value| !value.is_null())
}

impl Edit for Value {
    fn dig(&self, path: &str) -> &Value {
        // Most paths have one step, and most optional parts of an object are absent.
        match (self, path.bytes().position(|byte| byte == b'.')) {
            (Value::Object(members), None) => members.get(path).unwrap_or(&Value::Null),
            (Value::Object(_), Some(dot)) => self[&path[..dot]].dig(&path[dot + 1..]),
            _ => &Value::Null,
        }
    }

    fn has(&self, key: &str) -> bool {
        !self[key].is_null()
    }

    fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(members) => members.is_empty(),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }

    fn quantity(&self) -> Option<Quantity> {
        self.as_str()?.parse().ok()
    }

    fn lists(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        *self.member_mut(key) = value.into();
        self
    }

    fn set_or_omit(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        let value = value.into();
        if !value.is_blank() {
            return self.set(key, value);
        }
        self.remove(key);
        self
    }

    fn or(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        if self.has(key) { self } else { self.set(key, value) }
    }

    fn or_if_blank(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        if self[key].is_blank() { self.set(key, value) } else { self }
    }

    fn keep(&mut self, key: &str, old: &Value) -> &mut Self {
        match old.get(key) {
            Some(value) if self.get(key) != Some(value) => return self.set(key, value.clone()),
            Some(_) => {}
            None => drop(self.remove(key)),
        }
        self
    }

    fn with(&mut self, path: &str, edit: impl FnOnce(&mut Value)) -> &mut Self {
        if let Some(value) = dig_mut(self, path) {
            edit(value);
        }
        self
    }

    fn each(&mut self, path: &str, mut edit: impl FnMut(&mut Value)) -> &mut Self {
        if let Some(Value::Array(items)) = dig_mut(self, path) {
            for item in items {
                edit(item);
            }
        }
        self
    }

    fn omit(&mut self, path: &str) -> &mut Self {
        match path.rsplit_once('.') {
            Some((parent, key)) => drop(dig_mut(self, parent).and_then(|parent| parent.remove(key))),
            None => drop(self.remove(path)),
        }
        self
    }

    fn push(&mut self, key: &str, item: Value) -> &mut Self {
        match self.member_mut(key) {
            Value::Array(items) => items.push(item),
            other => *other = Value::Array(vec![item]),
        }
        self
    }
}

/// Rounds each amount of a resource list up to a thousandth, the finest unit that anything counts in.
pub(crate) fn round_amounts(list: &mut Value) {
    for amount in list.as_object_mut().into_iter().flat_map(|amounts| amounts.values_mut()) {
        if let Some(exact) = amount.quantity().filter(|exact| *exact != exact.round_to_millis()) {
            *amount = exact.round_to_millis().to_string().into();
        }
    }
}

/// Whether two objects agree in every member but `keys`.
pub(crate) fn same_except(new: &Value, old: &Value, keys: &[&str]) -> bool {
    let covers = |one: &Value, other: &Value| {
        one.entries().all(|(key, value)| keys.contains(&key.as_str()) || *value == other[key])
    };
    covers(new, old) && covers(old, new)
}
