//! The fields in which two versions of an object differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kelpie_api::json::Json;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::words::shortened;

/// They change with other fields, and say nothing of their own.
const BOOKKEEPING: [&str; 3] = ["metadata.resourceVersion", "metadata.generation", "metadata.managedFields"];
/// The items of a list are paired by the first of these that tells them all apart.
const ITEM_KEYS: [&str; 5] = ["name", "type", "key", "ip", "uid"];
const MAX_PRINTED_CHARS: usize = 100;
/// How much of what two long values have in common is printed before their first difference.
const CONTEXT_CHARS: usize = 20;

pub struct Difference {
    path: String,
    /// Null if the field was added.
    old: Value,
    /// Null if it was removed.
    new: Value,
}

impl Difference {
    pub fn is_in_status(&self) -> bool {
        self.path.split(['.', '[']).next() == Some("status")
    }

    pub fn is_condition_time(&self) -> bool {
        self.path.starts_with("status.conditions[") && self.path.ends_with("Time")
    }
}

pub fn diff(old: &Value, new: &Value) -> Vec<Difference> {
    let mut differences = Vec::new();
    compare(String::new(), old, new, &mut differences);
    differences
}

/// JSON's parser bounds the depth.
fn compare(path: String, old: &Value, new: &Value, differences: &mut Vec<Difference>) {
    if old == new || BOOKKEEPING.contains(&path.as_str()) {
        return;
    }
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let keys: BTreeSet<&String> = old.entries().chain(new.entries()).map(|(key, _)| key).collect();
    if is_map(old) && is_map(new) && !keys.is_empty() {
        for key in keys {
            let is_word = !key.is_empty() && key.chars().all(|it| it.is_alphanumeric() || it == '_' || it == '-');
            let dot = if path.is_empty() { "" } else { "." };
            let path = if is_word { format!("{path}{dot}{key}") } else { format!("{path}[{key:?}]") };
            compare(path, &old[key], &new[key], differences);
        }
    } else if let Some(pairs) = pair_items(old, new) {
        pairs.into_iter().for_each(|(name, old, new)| compare_item(format!("{path}[{name}]"), old, new, differences));
    } else {
        differences.push(Difference { path, old: old.clone(), new: new.clone() });
    }
}

/// An item that comes or goes is one difference, not one for each of its fields.
fn compare_item(path: String, old: &Value, new: &Value, differences: &mut Vec<Difference>) {
    if old.is_null() || new.is_null() {
        differences.push(Difference { path, old: old.clone(), new: new.clone() });
    } else {
        compare(path, old, new, differences);
    }
}

/// `None` for lists that are better shown whole: those of scalars, and those whose order has changed.
fn pair_items<'a>(old: &'a Value, new: &'a Value) -> Option<Vec<(String, &'a Value, &'a Value)>> {
    let is_of_maps =
        |list: &Value| list.is_null() || list.as_array().is_some_and(|items| items.iter().all(Value::is_object));
    if !is_of_maps(old) || !is_of_maps(new) || old.items().len() + new.items().len() == 0 {
        return None;
    }
    let index = |list: &'a Value, key: &str| {
        let named: BTreeMap<&str, &Value> =
            list.items().iter().filter_map(|item| Some((item[key].as_str()?, item))).collect();
        (named.len() == list.items().len()).then_some(named)
    };
    let Some((key, olds, news)) = ITEM_KEYS.iter().find_map(|key| Some((*key, index(old, key)?, index(new, key)?)))
    else {
        let places = 0..old.items().len().max(new.items().len());
        return Some(places.map(|place| (place.to_string(), &old[place], &new[place])).collect());
    };
    let names = |list: &'a Value| list.items().iter().map(move |item| item[key].text());
    if !names(old).filter(|name| news.contains_key(name)).eq(names(new).filter(|name| olds.contains_key(name))) {
        return None;
    }
    let item = |items: &BTreeMap<&str, &'a Value>, name: &str| items.get(name).copied().unwrap_or(&Value::Null);
    let all = names(new).chain(names(old).filter(|name| !news.contains_key(name)));
    Some(all.map(|name| (name.to_owned(), item(&olds, name), item(&news, name))).collect())
}

impl Serialize for Difference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Difference", 4)?;
        fields.serialize_field("path", &self.path)?;
        fields.serialize_field("old", &self.old)?;
        fields.serialize_field("new", &self.new)?;
        fields.serialize_field("text", &self.to_string())?;
        fields.end()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, old, new) = (&self.path, self.old.to_string(), self.new.to_string());
        let common = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
        let is_long = old.len().max(new.len()) > MAX_PRINTED_CHARS;
        let skipped = if is_long { common.saturating_sub(CONTEXT_CHARS) } else { 0 };
        let show = |text: &str| {
            let rest: String = text.chars().skip(skipped).collect();
            format!("{}{}", if skipped > 0 { "…" } else { "" }, shortened(&rest, MAX_PRINTED_CHARS))
        };
        match (&self.old, &self.new) {
            (Value::Null, _) => write!(f, "+ {path}: {}", show(&new)),
            (_, Value::Null) => write!(f, "- {path}: {}", show(&old)),
            _ => write!(f, "~ {path}: {} → {}", show(&old), show(&new)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_difference_is_named_by_its_path() {
        let item = |name: &str, value: i32| json!({"name": name, "v": value});
        let long = |end: &str| json!({"a": "x".repeat(200) + end});
        let cut = format!("~ a: …{0}1\" → …{0}2\"", "x".repeat(CONTEXT_CHARS));
        for (old, new, want) in [
            (json!({"a": {"b": 1, "c": 1}}), json!({"a": {"b": 2, "d": 1}}), "~ a.b: 1 → 2; - a.c: 1; + a.d: 1"),
            (json!({}), json!({"a": {"x.io/y": "z"}}), r#"+ a["x.io/y"]: "z""#),
            (json!({"metadata": {"resourceVersion": "1"}}), json!({"metadata": {"resourceVersion": "2"}}), ""),
            (
                json!({"a": [item("p", 1)]}),
                json!({"a": [item("q", 1), item("p", 2)]}),
                r#"+ a[q]: {"name":"q","v":1}; ~ a[p].v: 1 → 2"#,
            ),
            (json!({"a": [{"v": 1}, {"v": 2}]}), json!({"a": [{"v": 3}]}), r#"~ a[0].v: 1 → 3; - a[1]: {"v":2}"#),
            (
                json!({"a": [{"name": "p"}, {"name": "q"}]}),
                json!({"a": [{"name": "q"}, {"name": "p"}]}),
                r#"~ a: [{"name":"p"},{"name":"q"}] → [{"name":"q"},{"name":"p"}]"#,
            ),
            (json!({"a": ["x"]}), json!({"a": ["x", "y"]}), r#"~ a: ["x"] → ["x","y"]"#),
            (json!({"a": {"b": 1}}), json!({"a": 1, "e": {}, "l": []}), r#"~ a: {"b":1} → 1; + e: {}; + l: []"#),
            (long("1"), long("2"), &cut),
        ] {
            assert_eq!(diff(&old, &new).iter().map(ToString::to_string).collect::<Vec<_>>().join("; "), want);
        }
    }
}
