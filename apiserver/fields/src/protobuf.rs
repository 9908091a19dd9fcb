//! Decodes Kubernetes' protobuf into JSON values, by the schema table.
//!
//! Go sends every field that is not a pointer, zero or not. The decoder keeps them all, and leaves it
//! to [`crate::conform`] to drop those that JSON would omit.

use base64::Engine;
use jiff::Timestamp;
use kelpie_api::schema::{Presence, Struct, Type};
use kelpie_api::{FieldPath, json, manifest};
use serde_json::{Map, Value};

use crate::conform::{MAX_STRUCTS, scalar};

const MAGIC: &[u8] = b"k8s\0";

/// Reads an envelope that holds an object of the given struct.
pub fn decode(of: &'static Struct, body: &[u8]) -> Result<Value, String> {
    let envelope = body.strip_prefix(MAGIC).ok_or("invalid protobuf: the body does not start with k8s\\0")?;
    open(of, envelope).map_err(|Fault(path, problem)| match path.as_str() {
        "" => format!("invalid protobuf: {problem}"),
        _ => format!("invalid protobuf in {path}: {problem}"),
    })
}

fn open(of: &'static Struct, envelope: &[u8]) -> Result<Value, Fault> {
    let [type_meta, raw] = numbered(envelope)?;
    let [api_version, kind] = numbered(type_meta.bytes()?)?;
    let mut object = Map::new();
    // Another kind's bytes would be misread; it is enough to say what they are, for the caller to refuse.
    if [of.short_name(), ""].contains(&kind.text()?) {
        let mut decoder = Decoder { structs_left: MAX_STRUCTS, levels_left: manifest::MAX_DEPTH };
        decoder.fields(of, raw.bytes()?, &mut object, &FieldPath::Root)?;
    }
    object.insert("apiVersion".into(), api_version.text()?.into());
    object.insert("kind".into(), kind.text()?.into());
    let object = Value::Object(object);
    if json::depth(&object) > manifest::MAX_DEPTH + MIRROR_LEVELS { Err(TOO_DEEP.into()) } else { Ok(object) }
}

/// How much deeper than the object its `managedFields` can be.
const MIRROR_LEVELS: usize = 8;
const TOO_DEEP: &str = "values are nested too deeply";

/// The path of the innermost field, and the problem.
struct Fault(String, &'static str);

impl From<&'static str> for Fault {
    fn from(problem: &'static str) -> Self {
        Self(String::new(), problem)
    }
}

/// One field's value, as far as the wire format alone tells it.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Absent,
    Varint(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

const WRONG_WIRE_TYPE: &str = "a field has the wrong wire type";

impl<'a> Wire<'a> {
    fn bytes(self) -> Result<&'a [u8], &'static str> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Absent => Ok(&[]),
            _ => Err(WRONG_WIRE_TYPE),
        }
    }

    fn text(self) -> Result<&'a str, &'static str> {
        str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8")
    }

    fn int(self) -> Result<i64, &'static str> {
        match self {
            Self::Varint(bits) => Ok(bits.cast_signed()),
            Self::Absent => Ok(0),
            _ => Err(WRONG_WIRE_TYPE),
        }
    }
}

fn varint(input: &mut &[u8]) -> Result<u64, &'static str> {
    prost::encoding::decode_varint(input).map_err(|_| "a number is cut short or too long")
}

fn next_field<'a>(input: &mut &'a [u8]) -> Result<(u64, Wire<'a>), &'static str> {
    let take = |input: &mut &'a [u8], length: u64| {
        usize::try_from(length).ok().and_then(|length| input.split_off(..length)).ok_or("a field is cut short")
    };
    let fixed = |bytes: &[u8]| Wire::Fixed(bytes.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte)));
    let tag = varint(input)?;
    let wire = match tag & 7 {
        _ if tag >> 3 == 0 => return Err("a field has the number 0"),
        0 => Wire::Varint(varint(input)?),
        1 => fixed(take(input, 8)?),
        2 => Wire::Bytes(varint(input).and_then(|length| take(input, length))?),
        5 => fixed(take(input, 4)?),
        _ => return Err(WRONG_WIRE_TYPE),
    };
    Ok((tag >> 3, wire))
}

/// Fields 1 to N of a small message.
fn numbered<const N: usize>(mut message: &[u8]) -> Result<[Wire<'_>; N], &'static str> {
    let mut fields = [Wire::Absent; N];
    while !message.is_empty() {
        let (number, wire) = next_field(&mut message)?;
        if let Some(slot) = usize::try_from(number - 1).ok().and_then(|index| fields.get_mut(index)) {
            *slot = wire;
        }
    }
    Ok(fields)
}

struct Decoder {
    structs_left: usize,
    levels_left: usize,
}

impl Decoder {
    fn fields(
        &mut self,
        of: &'static Struct,
        mut message: &[u8],
        members: &mut Map<String, Value>,
        path: &FieldPath<'_>,
    ) -> Result<(), Fault> {
        while !message.is_empty() {
            let (number, wire) = next_field(&mut message)?;
            // Newer clients send the zeros of fields that this version does not have.
            let Some(field) = of.fields().iter().find(|field| u64::from(field.number) == number) else { continue };
            if let (Type::Struct(inner), Presence::Inline) = (&field.ty, field.presence) {
                self.fields(inner, wire.bytes()?, members, path)?;
                continue;
            }
            let (slot, path) = (members.entry(field.name).or_insert(Value::Null), path.member(field.name));
            self.merge(&field.ty, wire, slot, &path).map_err(|Fault(inner, problem)| {
                Fault(if inner.is_empty() { path.to_string() } else { inner }, problem)
            })?;
        }
        Ok(())
    }

    /// Adds one occurrence of a field to what earlier ones gave.
    fn merge(
        &mut self,
        ty: &'static Type,
        wire: Wire<'_>,
        slot: &mut Value,
        path: &FieldPath<'_>,
    ) -> Result<(), Fault> {
        match ty {
            Type::List(list) => {
                let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
                if let (Type::Int32 | Type::Int64, Wire::Bytes(mut packed)) = (&list.item, wire) {
                    while !packed.is_empty() {
                        items.push(leaf(&list.item, Wire::Varint(varint(&mut packed)?))?);
                    }
                } else {
                    let mut item = Value::Null;
                    self.merge(&list.item, wire, &mut item, &path.index(items.len()))?;
                    items.push(item);
                }
                *slot = Value::Array(items);
            }
            Type::Map { values, .. } => {
                let [key, value] = numbered(wire.bytes()?)?;
                let key = key.text()?;
                self.merge(values, value, json::Json::member_mut(slot, key), &path.member(key))?;
            }
            Type::Struct(of) => {
                self.structs_left = self.structs_left.checked_sub(1).ok_or("there are too many nested objects")?;
                self.levels_left = self.levels_left.checked_sub(1).ok_or(TOO_DEEP)?;
                let mut members = if let Value::Object(members) = slot.take() { members } else { Map::new() };
                self.fields(of, wire.bytes()?, &mut members, path)?;
                self.levels_left += 1;
                *slot = match of.union {
                    true if members.is_empty() && of.fields().len() == 1 => Value::Array(Vec::new()),
                    true => of.fields().iter().rev().find_map(|field| members.remove(field.name)).unwrap_or_default(),
                    false => Value::Object(members),
                };
            }
            _ => *slot = leaf(ty, wire)?,
        }
        Ok(())
    }
}

fn leaf(ty: &Type, wire: Wire<'_>) -> Result<Value, &'static str> {
    Ok(match (ty, wire) {
        (Type::String, _) => wire.text()?.into(),
        (Type::Bool, _) => (wire.int()? != 0).into(),
        (Type::Int32, _) => (wire.int()? as i32).into(),
        (Type::Int64, _) => wire.int()?.into(),
        (Type::Double, Wire::Fixed(bits)) => json::number(f64::from_bits(bits)),
        (Type::Bytes, _) => scalar::BASE64.encode(wire.bytes()?).into(),
        (Type::Double, _) => return Err(WRONG_WIRE_TYPE),
        _ => wrapped(ty, wire.bytes()?)?,
    })
}

/// A value that is a scalar in JSON and a message in protobuf.
fn wrapped(ty: &Type, message: &[u8]) -> Result<Value, &'static str> {
    let [first, second, third] = numbered(message)?;
    Ok(match ty {
        _ if message.is_empty() => crate::conform::zero(ty),
        Type::Quantity => first.text()?.into(),
        Type::Duration => scalar::duration_value(first.int()?),
        Type::IntOrString if first.int()? == 0 => (second.int()? as i32).into(),
        Type::IntOrString => third.text()?.into(),
        Type::Time | Type::MicroTime => {
            let time = Timestamp::new(first.int()?, second.int()?.clamp(0, 999_999_999) as i32);
            scalar::time_value(ty, time.map_err(|_| "a time is out of range")?)
        }
        _ if first.bytes()?.is_empty() => Value::Null,
        _ => manifest::json_body(first.bytes()?).map_err(|_| "an embedded value is not JSON")?.value,
    })
}
