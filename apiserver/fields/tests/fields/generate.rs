//! Random well-typed objects, and their protobuf as a Go client would send it.

use base64::Engine;
use fastrand::Rng;
use kelpie_api::json::Json;
use kelpie_api::schema::{self, ListMerge, Presence, Struct, Type};
use kelpie_fields::Schema;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Value, json};

/// Between them they have every type and every way of merging.
const KINDS: [(&str, &str); 9] = [
    ("v1", "Pod"),
    ("v1", "Service"),
    ("v1", "Secret"),
    ("v1", "Event"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ControllerRevision"),
    ("policy/v1", "PodDisruptionBudget"),
    ("authorization.k8s.io/v1", "SubjectAccessReview"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
];
const LEVELS: u32 = 7;

pub struct Generator {
    pub schema: Schema,
    of: &'static Struct,
}

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

impl Generator {
    pub fn of_any_kind(random: &mut Rng) -> Self {
        let (api_version, kind) = pick(random, &KINDS);
        let found = Schema::builtin(api_version, kind).zip(schema::of_kind(api_version, kind));
        let (schema, of) = found.expect("these kinds are built in");
        Self { schema, of }
    }

    /// Scalars come from small pools, so that zeros are common and two objects have keys in common.
    pub fn object(&self, random: &mut Rng) -> Value {
        let mut object = structure(self.of, random, LEVELS);
        (object["apiVersion"], object["kind"]) = (self.of.api_version().into(), self.of.short_name().into());
        object["metadata"].remove("managedFields");
        object
    }

    /// Of a conformed object.
    pub fn protobuf(&self, object: &Value) -> Vec<u8> {
        let type_meta = [bytes(1, object["apiVersion"].text().as_bytes()), bytes(2, object["kind"].text().as_bytes())];
        [b"k8s\0".to_vec(), bytes(1, &type_meta.concat()), bytes(2, &message(self.of, object))].concat()
    }
}

fn structure(of: &'static Struct, random: &mut Rng, levels: u32) -> Value {
    if of.union {
        return value(&of.fields()[0].ty, random, levels);
    }
    let mut object = json!({});
    for field in of.members().iter().filter(|field| field.number != 0 && levels > 0) {
        if field.required || random.usize(..of.members().len() + 2) < 5 {
            object[field.name] = value(&field.ty, random, levels - 1);
        }
    }
    object
}

fn value(ty: &'static Type, random: &mut Rng, levels: u32) -> Value {
    match ty {
        Type::String => pick(random, &["", "a", "b", "é\"\n"]).into(),
        Type::Bool => random.bool().into(),
        Type::Int32 => pick(random, &[0, 1, -1, i32::MAX]).into(),
        Type::Int64 => pick(random, &[0, 1, i64::MIN]).into(),
        Type::Double => pick(random, &[0.0, -2.5, 1e30]).into(),
        Type::Bytes => pick(random, &["", "AP8="]).into(),
        Type::Quantity => pick(random, &["0", "0.5", "1024Mi"]).into(),
        Type::Time | Type::MicroTime => pick(random, &["1969-12-31T23:59:59Z", "2025-01-31T21:00:00.25+09:00"]).into(),
        Type::Duration => "0s".into(),
        Type::IntOrString => [json!(0), json!(-7), json!(""), json!("http")][random.usize(..4)].clone(),
        Type::Raw => json!({pick(random, &["a", "b"]): [random.u8(..2)]}),
        Type::Struct(of) => structure(of, random, levels),
        Type::Map { values, .. } => {
            (0..random.usize(..3)).map(|_| (pick(random, &["a", "b", "c/d"]), value(values, random, levels))).collect()
        }
        Type::List(list) => {
            let mut items: Vec<Value> = (0..random.usize(..3)).map(|_| value(&list.item, random, levels)).collect();
            match (&list.merge, &list.item) {
                (ListMerge::Keyed(keys), Type::Struct(of)) => give_distinct_keys(&mut items, of, keys, random),
                _ => items.dedup(),
            }
            items.into()
        }
    }
}

fn give_distinct_keys(items: &mut [Value], of: &'static Struct, keys: &[String], random: &mut Rng) {
    let mut numbers = [1, 2, 3];
    random.shuffle(&mut numbers);
    for (item, number) in items.iter_mut().zip(numbers) {
        for key in keys {
            let is_text = of.member(key).is_some_and(|field| matches!(field.ty, Type::String));
            item[key] = if is_text { format!("k{number}").into() } else { number.into() };
        }
    }
}

fn bytes(number: u32, content: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut out);
    encode_varint(content.len() as u64, &mut out);
    [out, content.to_vec()].concat()
}

fn varint(number: u32, content: i64) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(number, WireType::Varint, &mut out);
    encode_varint(content.cast_unsigned(), &mut out);
    out
}

/// Go leaves out only the pointers that are nil.
fn message(of: &'static Struct, object: &Value) -> Vec<u8> {
    if of.union {
        return field(1, &of.fields()[0].ty, object);
    }
    let encode = |each: &'static schema::Field| match (each.presence, &object[each.name]) {
        (Presence::Inline, _) => field(each.number, &each.ty, object),
        (Presence::Optional | Presence::Nullable, Value::Null) => Vec::new(),
        (_, member) => field(each.number, &each.ty, member),
    };
    of.fields().iter().filter(|each| each.number != 0).flat_map(encode).collect()
}

fn field(number: u32, ty: &'static Type, value: &Value) -> Vec<u8> {
    let content = match ty {
        Type::Bool => return varint(number, value.is_true().into()),
        Type::Int32 | Type::Int64 => return varint(number, value.int()),
        Type::Double => {
            let mut out = Vec::new();
            prost::encoding::double::encode(number, &value.as_f64().unwrap_or_default(), &mut out);
            return out;
        }
        Type::List(list) => return value.items().iter().flat_map(|item| field(number, &list.item, item)).collect(),
        Type::Map { values, .. } => {
            let entry = |(key, value): (&String, _)| [bytes(1, key.as_bytes()), field(2, values, value)].concat();
            return value.entries().flat_map(|pair| bytes(number, &entry(pair))).collect();
        }
        Type::Struct(of) => message(of, value),
        _ if value.is_null() => Vec::new(),
        Type::String => value.text().into(),
        Type::Bytes => base64::engine::general_purpose::STANDARD.decode(value.text()).unwrap_or_default(),
        Type::Quantity => bytes(1, value.text().as_bytes()),
        Type::Duration => varint(1, 0),
        Type::Raw => bytes(1, value.to_string().as_bytes()),
        Type::IntOrString => {
            [varint(1, value.is_string().into()), varint(2, value.int()), bytes(3, value.text().as_bytes())].concat()
        }
        Type::Time | Type::MicroTime => {
            let time: jiff::Timestamp = value.text().parse().unwrap_or_default();
            [varint(1, time.as_second()), varint(2, time.subsec_nanosecond().into())].concat()
        }
    };
    bytes(number, &content)
}
