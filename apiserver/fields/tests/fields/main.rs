//! Tests of the crate through its public interface.

mod apply;
mod custom;
mod decode;
mod definition;
mod generate;
mod openapi;
mod patch;
mod properties;

use kelpie_api::time::Time;
use kelpie_api::{Cause, Status, manifest};
use kelpie_fields::{FieldValidation, Patch, Schema, Writer};
use serde_json::Value;

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

fn yaml(text: &str) -> Value {
    manifest::yaml_body(text.as_bytes()).unwrap().value
}

fn schema(api_version: &str, kind: &str) -> Schema {
    Schema::builtin(api_version, kind).unwrap()
}

fn conformed(schema: &Schema, mut object: Value) -> Value {
    schema.conform(&mut object, FieldValidation::Strict, &mut Vec::new()).unwrap();
    object
}

fn parse(schema: &Schema, content_type: &str, body: &Value) -> Result<Patch, Status> {
    Patch::parse(schema, content_type, body.to_string().as_bytes(), FieldValidation::Strict)
}

fn patched(schema: &Schema, content_type: &str, live: &Value, body: &Value) -> Result<Value, Status> {
    parse(schema, content_type, body)?.apply_to(live.clone(), &mut Vec::new())
}

fn writer(manager: &str, second: i64) -> Writer<'_> {
    Writer { manager, subresource: "", now: Time::from_unix(second) }
}

fn applied(
    schema: &Schema,
    live: Option<&Value>,
    config: &Value,
    writer: Writer<'_>,
    force: bool,
) -> Result<Value, Status> {
    parse(schema, APPLY, config)?.server_side_apply(live, &writer, force, &mut Vec::new())
}

/// Each cause as `field reason`, with the reason's common prefix left out.
fn summary(causes: &[Cause]) -> Vec<String> {
    causes.iter().map(|cause| format!("{} {}", cause.field, cause.reason.trim_start_matches("FieldValue"))).collect()
}
