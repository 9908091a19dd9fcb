//! Short ways to read and edit objects held as JSON values.

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// Accessors that treat a missing or mistyped value as its zero value, as Go's structs do.
/// Indexing a [`Value`] already yields null for what is missing: `pod["spec"]["nodeName"].text()`.
pub trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn is_true(&self) -> bool;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// This value as an object, which replaces whatever else it was.
    fn object_mut(&mut self) -> &mut Map<String, Value>;
    /// The member `key`, made null if absent. Unlike `value[key] = …`, it never panics.
    fn member_mut(&mut self, key: &str) -> &mut Value;
    /// The items of the list in the member `key`; none if there is no such list.
    fn items_mut(&mut self, key: &str) -> &mut [Value];
    fn remove(&mut self, key: &str) -> Option<Value>;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn is_true(&self) -> bool {
        self.as_bool().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn object_mut(&mut self) -> &mut Map<String, Value> {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        self.as_object_mut().expect("it was just made an object")
    }

    fn member_mut(&mut self, key: &str) -> &mut Value {
        self.object_mut().entry(key).or_insert(Value::Null)
    }

    fn items_mut(&mut self, key: &str) -> &mut [Value] {
        self.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn remove(&mut self, key: &str) -> Option<Value> {
        self.as_object_mut()?.remove(key)
    }
}

/// For `#[serde(deserialize_with)]`: Go writes an empty list as `null` where the field is required.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A number as Go writes it to JSON: an integer if it is whole.
pub fn number(amount: f64) -> Value {
    if amount.fract() == 0.0 && amount.abs() < i64::MAX as f64 { (amount as i64).into() } else { amount.into() }
}

/// How many levels of lists and maps a value has.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
