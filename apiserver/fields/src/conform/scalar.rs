//! Checks single values, and rewrites those that have a canonical form. No message quotes a value,
//! since it may be part of a Secret.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use jiff::{SignedDuration, Timestamp};
use kelpie_api::schema::Type;
use kelpie_api::{FieldPath, Quantity, json};
use serde_json::Value;

/// Go's zero time, which stands for no time at all.
const ZERO_TIME: &str = "0001-01-01T00:00:00";
const ZERO_TIME_SECONDS: i64 = -62_135_596_800;

/// Go's decoder does not look at the bits that padding leaves over.
pub const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

pub fn conform(ty: &Type, value: &mut Value, path: &FieldPath<'_>) -> Result<(), String> {
    let fits_int32 = |value: &Value| value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
    let canonical = match (ty, &*value) {
        (Type::Raw, _) | (Type::String | Type::IntOrString, Value::String(_)) | (Type::Bool, Value::Bool(_)) => {
            return Ok(());
        }
        (Type::Int32 | Type::IntOrString, number) if fits_int32(number) => return Ok(()),
        (Type::Int64, number) if number.is_i64() => return Ok(()),
        (Type::Double, Value::Number(number)) => Ok(json::number(number.as_f64().unwrap_or_default())),
        (Type::Quantity, Value::String(text)) => quantity(text.trim()),
        (Type::Quantity, Value::Number(number)) => quantity(&number.to_string()),
        (Type::Bytes, Value::String(text)) => {
            decode_base64(text).map(|bytes| BASE64.encode(bytes).into()).ok_or_else(|| "illegal base64 data".into())
        }
        (Type::Time | Type::MicroTime, Value::String(text)) => parse_time(text)
            .map(|time| time_value(ty, time))
            .ok_or_else(|| "times must be in RFC 3339 form, such as 2025-01-31T12:00:00Z".into()),
        (Type::Duration, Value::String(text)) => {
            parse_duration(text).map(duration_value).ok_or_else(|| "durations must be such as 90s or 1h30m".into())
        }
        _ => return Err(mismatch(value, name_of(ty), path)),
    };
    *value = canonical.map_err(|problem: String| format!("{path}: {problem}"))?;
    Ok(())
}

fn quantity(text: &str) -> Result<Value, String> {
    text.parse::<Quantity>().map(|amount| amount.to_string().into()).map_err(|error| error.to_string())
}

/// Line breaks are allowed, since `base64` wraps its output.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text).or_else(|_| BASE64.decode(text.replace(['\r', '\n'], ""))).ok()
}

/// Only RFC 3339, though jiff reads much else.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let has_zone = matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    let has_clock = matches!(bytes, [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', ..]);
    if !has_zone || !has_clock {
        return None;
    }
    // The last day of year 9999, which people write to mean never, is a little beyond jiff's range.
    let never = || Timestamp::MAX.checked_sub(SignedDuration::from_secs(1)).ok();
    let time = text.parse().ok().or_else(|| text.starts_with("9999-12-31T").then(never)?)?;
    // A zone can push a time into a year that RFC 3339 cannot write, and no client could read it back.
    (time.as_second() >= ZERO_TIME_SECONDS).then_some(time)
}

/// A `Time` has whole seconds and a `MicroTime` six decimals; both are in UTC.
pub fn time_value(ty: &Type, time: Timestamp) -> Value {
    let text = if matches!(ty, Type::MicroTime) { format!("{time:.6}") } else { format!("{time:.0}") };
    if text.starts_with(ZERO_TIME) { Value::Null } else { text.into() }
}

/// A duration as Go writes them, such as `1h30m` or `-1.5s`, in nanoseconds.
pub fn parse_duration(text: &str) -> Option<i64> {
    let length = kelpie_api::time::parse_duration(text.strip_prefix(['+', '-']).unwrap_or(text))?;
    let nanos = i64::try_from(length.as_nanos()).ok()?;
    Some(if text.starts_with('-') { -nanos } else { nanos })
}

pub fn duration_value(nanos: i64) -> Value {
    const MINUTE: u64 = 60_000_000_000;
    let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    let (minutes, seconds) = (nanos / MINUTE, (nanos % MINUTE) as f64 / 1e9);
    Value::String(match nanos {
        1..1_000 => format!("{sign}{nanos}ns"),
        1_000..1_000_000 => format!("{sign}{}µs", nanos as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", nanos as f64 / 1e6),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    })
}

pub fn mismatch(value: &Value, expected: &str, path: &FieldPath<'_>) -> String {
    let remedy = match (value, expected) {
        (Value::Number(_) | Value::Bool(_), "string") => "; put the value in quotes",
        (Value::String(_), "bool" | "int32" | "int64") => "; write the value without quotes",
        (Value::Number(_), "int32" | "int64") => "; it must be a whole number in that range",
        _ => "",
    };
    format!("cannot unmarshal {} into field {path} of type {expected}{remedy}", json_type(value))
}

pub fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

pub fn name_of(ty: &Type) -> &'static str {
    match ty {
        Type::String => "string",
        Type::Bool => "bool",
        Type::Int32 => "int32",
        Type::Int64 => "int64",
        Type::Double => "number",
        Type::Raw => "any",
        Type::Bytes => "base64 string",
        Type::Quantity => "quantity",
        Type::Time | Type::MicroTime => "time",
        Type::Duration => "duration",
        Type::IntOrString => "int32 or string",
        Type::List(_) => "array",
        Type::Map { .. } | Type::Struct(_) => "object",
    }
}
