//! The few conditions that the API server sets itself.

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use serde_json::{Value, json};

/// Adds or replaces one of `status.conditions`. Its time of transition moves only if its status does.
pub(super) fn set_condition(object: &mut Value, mut condition: Value, now: Time) {
    let list = object.member_mut("status").member_mut("conditions");
    let mut conditions = list.as_array_mut().map(std::mem::take).unwrap_or_default();
    let position = conditions.iter().position(|old| old["type"] == condition["type"]);
    let unchanged = position.map(|index| &conditions[index]).filter(|old| old["status"] == condition["status"]);
    condition["lastTransitionTime"] = unchanged.map_or_else(|| json!(now), |old| old["lastTransitionTime"].clone());
    match position {
        Some(index) => conditions[index] = condition,
        None => conditions.push(condition),
    }
    *list = Value::Array(conditions);
}
