//! Definitions are refused until `kelpie_fields` can compile their schemas.

use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, Kind};
use serde_json::Value;

pub fn from_v1beta1(_: &mut Value, _: &mut Vec<String>) {}
pub fn to_v1beta1(_: &mut Value) {}
pub fn set_defaults(_: &mut Value) {}
pub fn establish(_: &mut Value, _: Option<&Value>, _: Time) {}
pub fn validate(_: &Value, _: Option<&Value>) -> Vec<Cause> {
    vec![Cause::new(CauseKind::Forbidden, "spec", None, "definitions are not yet served")]
}
pub fn name_clashes(_: &Value, _: &[&Value]) -> Vec<Cause> {
    Vec::new()
}
pub fn versions(_: &Value) -> Vec<Version> {
    Vec::new()
}
pub struct Version {
    pub kind: Kind,
    pub deprecation: Option<String>,
    pub schema: kelpie_fields::Schema,
    pub has_status: bool,
    pub scale: Option<ScalePaths>,
    pub columns: Vec<Column>,
    pub selectable_fields: Vec<String>,
}
pub struct ScalePaths {
    pub spec_replicas: String,
    pub status_replicas: String,
    pub label_selector: Option<String>,
}
pub struct Column {
    pub name: String,
    pub kind: String,
    pub format: String,
    pub description: String,
    pub priority: i64,
}
impl Column {
    pub fn cell(&self, _: &Value) -> Value {
        Value::Null
    }
}
