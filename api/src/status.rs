//! The `Status` object in which the API reports a failure. Clients match on its reasons and wording.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Kind, Name};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Name,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<StatusDetails>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusDetails {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub group: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub kind: Name,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u32>,
}

/// One thing that is wrong with a request, usually one field.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Cause {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Name,
    pub message: String,
    /// A path such as `spec.containers[0].name`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CauseKind {
    Required,
    Invalid,
    TypeInvalid,
    NotSupported,
    Duplicate,
    Forbidden,
    NotFound,
    TooLong,
    TooMany,
}

impl Cause {
    /// A fault in one field. `value` is shown to the client, so it must never be a secret.
    pub fn new(kind: CauseKind, field: impl fmt::Display, value: Option<&Value>, detail: &str) -> Self {
        /// Enough to recognise a value by, while a reply about a huge one stays small.
        const MAX_SHOWN_BYTES: usize = 1024;
        let (reason, title) = match kind {
            CauseKind::Required => ("FieldValueRequired", "Required value"),
            CauseKind::Invalid => ("FieldValueInvalid", "Invalid value"),
            CauseKind::TypeInvalid => ("FieldValueTypeInvalid", "Invalid value"),
            CauseKind::NotSupported => ("FieldValueNotSupported", "Unsupported value"),
            CauseKind::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            CauseKind::Forbidden => ("FieldValueForbidden", "Forbidden"),
            CauseKind::NotFound => ("FieldValueNotFound", "Not found"),
            CauseKind::TooLong => ("FieldValueTooLong", "Too long"),
            CauseKind::TooMany => ("FieldValueTooMany", "Too many"),
        };
        let mut message = title.to_owned();
        if let Some(value) = value {
            let shown = value.to_string();
            let end = shown.floor_char_boundary(MAX_SHOWN_BYTES);
            message.extend([": ", &shown[..end], if end < shown.len() { "..." } else { "" }]);
        }
        if !detail.is_empty() {
            message.extend([": ", detail]);
        }
        Self { reason: Name::new_static(reason), message, field: field.to_string() }
    }
}

impl Status {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason: Name::new_static(reason), message: message.into(), details: None }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(500, "InternalError", format!("Internal error occurred: {message}"))
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    pub fn not_found(kind: &Kind, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{kind} {name:?} not found")).about(kind, name)
    }

    pub fn already_exists(kind: &Kind, name: &str) -> Self {
        Self::new(409, "AlreadyExists", format!("{kind} {name:?} already exists")).about(kind, name)
    }

    pub fn conflict(kind: &Kind, name: &str, why: impl fmt::Display) -> Self {
        Self::new(409, "Conflict", format!("Operation cannot be fulfilled on {kind} {name:?}: {why}")).about(kind, name)
    }

    pub fn forbidden(kind: &Kind, name: &str, why: impl fmt::Display) -> Self {
        let subject = if name.is_empty() { kind.to_string() } else { format!("{kind} {name:?}") };
        Self::new(403, "Forbidden", format!("{subject} is forbidden: {why}")).about(kind, name)
    }

    /// A 422 that lists every bad field.
    pub fn invalid(kind: &Kind, name: &str, causes: Vec<Cause>) -> Self {
        let mut faults: Vec<String> =
            causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        faults.dedup();
        let faults = if faults.len() == 1 { faults.concat() } else { format!("[{}]", faults.join(", ")) };
        let dot = if kind.group.is_empty() { "" } else { "." };
        let message = format!("{}{dot}{} {name:?} is invalid: {faults}", kind.kind, kind.group);
        let mut status = Self::new(422, "Invalid", message).about(kind, name);
        let details = status.details_mut();
        (details.kind, details.causes) = (kind.kind.clone(), causes);
        status
    }

    /// Names the object in `details`.
    pub fn about(mut self, kind: &Kind, name: &str) -> Self {
        let details = self.details_mut();
        (details.name, details.group, details.kind) = (name.into(), kind.group.clone(), kind.plural.clone());
        self
    }

    pub fn with_cause(mut self, cause: Cause) -> Self {
        self.details_mut().causes.push(cause);
        self
    }

    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.details_mut().retry_after_seconds = Some(seconds);
        self
    }

    fn details_mut(&mut self) -> &mut StatusDetails {
        self.details.get_or_insert_default()
    }

    pub fn causes(&self) -> &[Cause] {
        self.details.as_ref().map_or(&[], |details| &details.causes)
    }

    /// The body of the reply.
    pub fn to_json(&self) -> Value {
        let mut body = json!(self);
        for (key, value) in [("kind", json!("Status")), ("apiVersion", json!("v1")), ("status", json!("Failure"))] {
            body[key] = value;
        }
        body["metadata"] = json!({});
        body
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Status {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds;

    #[test]
    fn an_invalid_object_lists_each_field() {
        let causes = vec![
            Cause::new(CauseKind::Invalid, "spec.replicas", Some(&json!(-1)), "must be greater than or equal to 0"),
            Cause::new(CauseKind::Required, "spec.selector", None, ""),
        ];
        let status = Status::invalid(&kinds::DEPLOYMENT, "web", causes);
        assert_eq!(
            status.message,
            "Deployment.apps \"web\" is invalid: [spec.replicas: Invalid value: -1: must be greater than or equal to 0, \
             spec.selector: Required value]"
        );
        assert_eq!(status.to_json()["details"]["kind"], "Deployment");
        assert_eq!(Status::deserialize(status.to_json()).unwrap(), status);
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        let cause = Cause::new(CauseKind::Invalid, "data", Some(&json!("한".repeat(9000))), "");
        assert!(cause.message.len() < 1100 && cause.message.ends_with("한..."));
    }
}
