//! CEL values: making them from JSON, and comparing them.

use std::collections::HashMap;
use std::sync::Arc;

use kelpie_api::schema::ListMerge;
use kube_cel::cel::Value;
use kube_cel::cel::objects::{Key, Map, OptionalValue};
use serde_json::Value as Json;

use super::eval::{Evaluator, Failure};
use super::functions::library;
use crate::conform::scalar;
use crate::custom::Node;

pub fn optional(content: Option<Value>) -> Value {
    Value::Opaque(Arc::new(content.map_or_else(OptionalValue::none, OptionalValue::of)))
}

/// The content, if the value is an optional.
pub fn as_optional(value: &Value) -> Option<Option<&Value>> {
    let Value::Opaque(opaque) = value else { return None };
    opaque.downcast_ref::<OptionalValue>().map(OptionalValue::value)
}

pub fn map(entries: HashMap<Key, Value>) -> Value {
    Value::Map(Map { map: Arc::new(entries) })
}

pub fn key(value: Value) -> Result<Key, Failure> {
    value.try_into().map_err(|_| Failure::no_overload())
}

/// The indexes and items of a list, or the keys and values of a map in order.
pub fn entries(range: &Value) -> Result<Vec<[Value; 2]>, Failure> {
    match range {
        Value::List(items) => {
            Ok((0..).zip(items.iter()).map(|(index, item)| [Value::Int(index), item.clone()]).collect())
        }
        Value::Map(map) => {
            let mut entries: Vec<_> = map.map.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            Ok(entries.into_iter().map(|(key, value)| [key.into(), value.clone()]).collect())
        }
        _ => Err(Failure::no_overload()),
    }
}

impl Evaluator {
    pub(super) fn convert(&mut self, node: Option<&Node>, json: &Json) -> Value {
        match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => match (node.map(|node| node.ty.as_str()), number.as_i64(), number.as_f64()) {
                (Some("integer"), None, Some(whole)) => Value::Int(whole as i64),
                (Some("number"), _, amount) | (_, None, amount) => Value::Float(amount.unwrap_or_default()),
                (_, Some(whole), _) => Value::Int(whole),
            },
            Json::String(text) => {
                formatted(node.map_or("", |node| &node.format), text).unwrap_or_else(|| text.as_str().into())
            }
            Json::Array(items) => {
                let inner = node.and_then(|node| node.items.as_deref());
                let list = Arc::new(items.iter().map(|item| self.convert(inner, item)).collect::<Vec<_>>());
                if node.is_some_and(|node| node.list_merge != ListMerge::Atomic) {
                    self.unordered.insert(Arc::as_ptr(&list).addr(), Arc::clone(&list));
                }
                Value::List(list)
            }
            Json::Object(members) => {
                let mut entries = HashMap::with_capacity(members.len());
                for (name, member) in members {
                    let value = match node {
                        Some(node) if member.is_null() && node.properties.contains_key(name) => continue,
                        Some(node) if node.is_resource && name == "metadata" => {
                            let names = ["name", "generateName"].into_iter();
                            self.convert(None, &names.filter_map(|key| Some((key, member.get(key)?.clone()))).collect())
                        }
                        _ => self.convert(node.and_then(|node| node.member(name)), member),
                    };
                    entries.insert(name.clone().into(), value);
                }
                map(entries)
            }
        }
    }

    /// Sets and keyed lists are equal whatever their order.
    pub(super) fn equal(&mut self, left: &Value, right: &Value) -> Result<bool, Failure> {
        self.charge(1)?;
        match (left, right) {
            (Value::List(ours), Value::List(theirs)) if ours.len() == theirs.len() => {
                let is_unordered =
                    [ours, theirs].iter().any(|list| self.unordered.contains_key(&Arc::as_ptr(list).addr()));
                for (item, other) in ours.iter().zip(theirs.iter()) {
                    if !(self.equal(item, other)? || (is_unordered && self.contains(theirs, item)?)) {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Value::Map(ours), Value::Map(theirs)) if ours.map.len() == theirs.map.len() => {
                for (key, value) in ours.map.iter() {
                    if !theirs.map.get(key).map_or(Ok(false), |other| self.equal(value, other))? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Value::List(_) | Value::Map(_), _) => Ok(false),
            (Value::String(ours), Value::String(theirs)) => {
                self.charge(ours.len().min(theirs.len()) / 10).map(|()| ours == theirs)
            }
            _ => match (as_optional(left), as_optional(right)) {
                (Some(Some(left)), Some(Some(right))) => self.equal(left, right),
                _ => Ok(left == right),
            },
        }
    }

    pub(super) fn contains(&mut self, list: &[Value], wanted: &Value) -> Result<bool, Failure> {
        for item in list {
            if self.equal(item, wanted)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The value of a string whose format gives it a type of its own.
pub fn formatted(format: &str, text: &str) -> Option<Value> {
    let (function, argument) = match format {
        "byte" => return scalar::decode_base64(text).map(|bytes| Value::Bytes(Arc::new(bytes))),
        "date-time" => ("timestamp", text.to_owned()),
        "date" => ("timestamp", format!("{text}T00:00:00Z")),
        "duration" => ("duration", format!("{}ns", scalar::parse_duration(text)?)),
        _ => return None,
    };
    library(function, false, vec![argument.into()]).ok()
}
