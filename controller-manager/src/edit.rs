//! Writes that several controllers make.

use kelpie_api::Conditions;
use kelpie_api::json::Json;
use kelpie_client::{Object, Write};
use serde_json::{Value, json};

pub fn add_finalizer(object: &Object, finalizer: &str) -> Write {
    set_finalizers(object, object.meta.finalizers.iter().map(AsRef::as_ref).chain([finalizer]).collect())
}

pub fn remove_finalizer(object: &Object, finalizer: &str) -> Write {
    set_finalizers(object, object.meta.finalizers.iter().map(AsRef::as_ref).filter(|held| *held != finalizer).collect())
}

/// The patch replaces the list, so without its condition it could drop a finalizer that was just added.
fn set_finalizers(object: &Object, finalizers: Vec<&str>) -> Write {
    Write::patch(object, json!({"metadata": {"finalizers": finalizers}})).if_unchanged(object)
}

/// The object's whole status, with other conditions.
pub fn status_with(object: &Object, conditions: &Conditions) -> Value {
    let mut status = object.to_value().remove("status").unwrap_or_default();
    *status.member_mut("conditions") = json!(conditions);
    status
}
