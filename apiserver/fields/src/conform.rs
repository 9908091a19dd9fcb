//! Does to a JSON value what decoding it into upstream's Go structs and encoding it again would do.
//!
//! Clients compare what they sent with what they get back, so each zero and null matters:
//! `hostPort: 0` vanishes, `replicas: 0` stays, and `resources: {}` appears unasked.

pub mod scalar;

use kelpie_api::FieldPath;
use kelpie_api::schema::{Field, Presence, Struct, Type};
use serde_json::{Map, Value};

/// Two bytes of a body can stand for a struct whose filled-in zeros take kilobytes.
/// The largest real objects have a tenth as many.
pub const MAX_STRUCTS: usize = 100_000;
/// More would only lengthen the reply.
const MAX_UNKNOWN_REPORTED: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A whole object.
    Whole,
    /// What an applier wants, in which an absent field, a null and a zero each mean something else.
    Intent,
}

pub struct Conformer {
    pub mode: Mode,
    unknown: Vec<String>,
    structs_left: usize,
}

impl Conformer {
    pub fn new(mode: Mode) -> Self {
        Self { mode, unknown: Vec::new(), structs_left: MAX_STRUCTS }
    }

    pub fn into_unknown(self) -> Vec<String> {
        self.unknown
    }

    pub fn note_unknown(&mut self, path: &FieldPath<'_>) {
        if self.unknown.len() < MAX_UNKNOWN_REPORTED {
            self.unknown.push(path.to_string());
        }
    }

    pub fn built_in(&mut self, of: &'static Struct, object: &mut Value) -> Result<(), String> {
        self.structure(of, object, &FieldPath::Root)
    }

    pub fn structure(&mut self, of: &'static Struct, value: &mut Value, path: &FieldPath<'_>) -> Result<(), String> {
        if of.union {
            let fits = |field: &&Field| scalar::json_type(value) == scalar::name_of(&field.ty);
            return self.value(&of.fields().iter().find(fits).unwrap_or(&of.fields()[0]).ty, value, path);
        }
        let Value::Object(members) = value else { return Err(scalar::mismatch(value, "object", path)) };
        self.count_struct()?;
        let mut fault = None;
        members.retain(|name, member| {
            let path = path.member(name);
            let Some(field) = of.member(name) else {
                self.note_unknown(&path);
                return false;
            };
            self.member(field, member, &path).unwrap_or_else(|problem| {
                fault.get_or_insert(problem);
                true
            })
        });
        if let Some(problem) = fault {
            return Err(problem);
        }
        if self.mode == Mode::Whole {
            for field in of.always_written() {
                if !members.contains_key(field.name) {
                    if matches!(field.ty, Type::Struct(_)) {
                        self.count_struct()?;
                    }
                    members.insert(field.name.into(), absent(field));
                }
            }
        }
        Ok(())
    }

    fn count_struct(&mut self) -> Result<(), String> {
        let left = self.structs_left.checked_sub(1);
        self.structs_left = left.ok_or_else(|| format!("it has more than {MAX_STRUCTS} nested objects"))?;
        Ok(())
    }

    /// Whether the member stays. One that is always written but unset is dropped here, and then filled in.
    fn member(&mut self, field: &'static Field, value: &mut Value, path: &FieldPath<'_>) -> Result<bool, String> {
        if !value.is_null() {
            self.value(&field.ty, value, path)?;
        }
        Ok(match (field.presence, &field.ty) {
            _ if self.mode == Mode::Intent => true,
            _ if value.is_null() => false,
            // Upstream stores objects as protobuf, which cannot tell an empty list from none.
            (Presence::OmitZero, _) | (Presence::Always, Type::List(_) | Type::Map { .. }) => !is_zero(value),
            _ => true,
        })
    }

    fn value(&mut self, ty: &'static Type, value: &mut Value, path: &FieldPath<'_>) -> Result<(), String> {
        match (ty, value) {
            (Type::Struct(of), value) => self.structure(of, value, path),
            (Type::List(list), Value::Array(items)) => {
                (0..).zip(items).try_for_each(|(index, item)| self.element(&list.item, item, &path.index(index)))
            }
            (Type::Map { values, .. }, Value::Object(entries)) => {
                entries.iter_mut().try_for_each(|(key, entry)| self.element(values, entry, &path.member(key)))
            }
            (_, value) => scalar::conform(ty, value, path),
        }
    }

    /// An item of a list or a value of a map, where null stands for zero.
    fn element(&mut self, ty: &'static Type, value: &mut Value, path: &FieldPath<'_>) -> Result<(), String> {
        if value.is_null() && self.mode == Mode::Whole {
            *value = zero(ty);
        }
        if value.is_null() { Ok(()) } else { self.value(ty, value, path) }
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}

fn absent(field: &Field) -> Value {
    if field.presence == Presence::Always { zero(&field.ty) } else { Value::Null }
}

/// How Go writes the zero of a type.
pub fn zero(ty: &Type) -> Value {
    match ty {
        Type::String | Type::Bytes => "".into(),
        Type::Bool => false.into(),
        Type::Int32 | Type::Int64 | Type::Double | Type::IntOrString => 0.into(),
        Type::Quantity => "0".into(),
        Type::Duration => "0s".into(),
        Type::Struct(of) if !of.union => zero_struct(of),
        Type::Struct(_) | Type::Time | Type::MicroTime | Type::Raw | Type::List(_) | Type::Map { .. } => Value::Null,
    }
}

pub fn zero_struct(of: &'static Struct) -> Value {
    let mut members = Map::new();
    for field in of.always_written() {
        members.insert(field.name.into(), absent(field));
    }
    Value::Object(members)
}
