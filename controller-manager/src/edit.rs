//! Writes that several controllers make.

use kelpie_api::Conditions;
use kelpie_api::json::Json;
use kelpie_client::{Object, Write};
use serde_json::{Value, json};

/// The patch replaces the list, so without its condition it could drop a finalizer that was just added.
pub fn remove_finalizer(object: &Object, finalizer: &str) -> Write {
    let kept: Vec<_> = object.meta.finalizers.iter().filter(|held| *held != finalizer).collect();
    Write::patch(object, json!({"metadata": {"finalizers": kept}})).if_unchanged(object)
}

/// The object's whole status, with other conditions.
pub fn status_with(object: &Object, conditions: &Conditions) -> Value {
    let mut status = object.to_value().remove("status").unwrap_or_default();
    *status.member_mut("conditions") = json!(conditions);
    status
}
