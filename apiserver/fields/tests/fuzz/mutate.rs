//! Small changes to an input: to its structure if it is JSON, and otherwise to its bytes.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::generate::pick;

const TOKENS: &str = "0 1 -1 9223372036854775807 99999999999999999999 1e308 e- E . Ki Ei m n \
    é 한 \\ \" ' ( ) [ ] { } , = != ! < > \
    in notin && || ? : .? self oldSelf null ~1 / /- &a *a <<: --- !!str \n \t - % \\Q [:";
const KEYS: &str = "$patch $retainKeys $setElementOrder/containers $setElementOrder/finalizers \
    $deleteFromPrimitiveList/finalizers metadata managedFields fieldsV1 annotations name status spec \
    type items properties default . f:spec k:{} v:1 op path from";

pub fn mutate(parent: &[u8], donor: &[u8], random: &mut Rng) -> Vec<u8> {
    let as_json =
        |bytes| serde_json::from_slice::<Value>(bytes).ok().filter(|value| value.is_object() || value.is_array());
    if let Some(mut value) = as_json(parent).filter(|_| random.u8(..10) > 0) {
        let mut donor = as_json(donor).unwrap_or_default();
        for _ in 0..random.u8(1..4) {
            let graft = somewhere(&mut donor, random).clone();
            change_value(somewhere(&mut value, random), graft, random);
        }
        return value.to_string().into();
    }
    let mut bytes = parent.to_vec();
    for _ in 0..random.u8(1..4) {
        change_bytes(&mut bytes, donor, random);
    }
    bytes
}

fn somewhere<'a>(value: &'a mut Value, random: &mut Rng) -> &'a mut Value {
    let parts = value.as_array().map(Vec::len).or(value.as_object().map(serde_json::Map::len)).unwrap_or(0);
    if parts == 0 || random.u8(..8) == 0 {
        return value;
    }
    let index = random.usize(..parts);
    let part = match value {
        Value::Object(members) => members.values_mut().nth(index),
        list => list.get_mut(index),
    };
    somewhere(part.expect("the index is below the count"), random)
}

fn word(words: &'static str, random: &mut Rng) -> &'static str {
    pick(random, &words.split(' ').collect::<Vec<_>>())
}

fn change_value(value: &mut Value, graft: Value, random: &mut Rng) {
    let simple =
        json!([null, true, 0, -1, 1.5, u64::MAX, "", "delete", "replace", "object", [], {}, [null], [{}], [[]]]);
    let other = if random.bool() { graft } else { simple[random.usize(..15)].clone() };
    match (value, random.u8(..4)) {
        (Value::Object(members), 0) => members.retain(|_, _| random.u8(..4) > 0),
        (Value::Object(members), 1 | 2) => drop(members.insert(word(KEYS, random).into(), other)),
        (Value::Array(items), 0) => items.extend(items.clone()),
        (Value::Array(items), 1 | 2) => items.insert(random.usize(..=items.len()), other),
        (Value::String(text), 0..=2) => {
            let mut bytes = text.clone().into_bytes();
            change_bytes(&mut bytes, other.as_str().unwrap_or_default().as_bytes(), random);
            *text = String::from_utf8_lossy(&bytes).into();
        }
        (value, _) => *value = other,
    }
}

fn change_bytes(bytes: &mut Vec<u8>, donor: &[u8], random: &mut Rng) {
    let mut span = |length: usize| {
        let start = random.usize(..=length);
        start..length.min(start + random.usize(..12))
    };
    let (ours, theirs) = (span(bytes.len()), span(donor.len()));
    // Replacing a byte keeps the lengths that protobuf has recorded true, so it reaches furthest.
    match (bytes.get_mut(ours.start), random.u8(..8)) {
        (Some(byte), 0 | 1) => *byte ^= 1 << random.u8(..8),
        (Some(byte), 2) => *byte = pick(random, &[0, 1, 0x7F, 0x80, 0xFF]),
        (_, 3) => drop(bytes.drain(ours)),
        (_, 4) => drop(bytes.splice(ours, donor[theirs].iter().copied())),
        (_, 5) => drop(bytes.splice(ours.clone(), bytes[ours].repeat(random.usize(2..40)))),
        _ => drop(bytes.splice(ours.start..ours.start, word(TOKENS, random).bytes())),
    }
}
