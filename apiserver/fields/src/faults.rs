//! Collects what is wrong with an object, field by field.

use std::fmt::Display;

use kelpie_api::{Cause, CauseKind};
use serde_json::Value;

/// A list of a million bad items gets an answer of bounded size.
const MAX_FAULTS: usize = 500;
const MAX_OPTIONS_SHOWN: usize = 200;
/// How upstream names the field of a fault that has none.
pub const NO_FIELD: &str = "<nil>";

#[derive(Default)]
pub struct Faults(Vec<Cause>);

impl Faults {
    pub fn add(&mut self, kind: CauseKind, field: &dyn Display, value: Option<&Value>, detail: &str) {
        if !self.is_full() {
            let field = field.to_string();
            self.0.push(Cause::new(kind, if field.is_empty() { NO_FIELD } else { &field }, value, detail));
        }
    }

    pub fn invalid(&mut self, field: &dyn Display, value: &Value, detail: &str) {
        self.add(CauseKind::Invalid, field, Some(value), detail);
    }

    pub fn required(&mut self, field: &dyn Display, detail: &str) {
        self.add(CauseKind::Required, field, None, detail);
    }

    pub fn forbidden(&mut self, field: &dyn Display, detail: &str) {
        self.add(CauseKind::Forbidden, field, None, detail);
    }

    pub fn unsupported<T: Display>(
        &mut self,
        field: &dyn Display,
        value: &Value,
        supported: impl IntoIterator<Item = T>,
    ) {
        let quoted: Vec<String> =
            supported.into_iter().take(MAX_OPTIONS_SHOWN).map(|value| format!("{:?}", value.to_string())).collect();
        self.add(CauseKind::NotSupported, field, Some(value), &format!("supported values: {}", quoted.join(", ")));
    }

    /// Refuses a value that is set and is not one of these.
    pub fn one_of(&mut self, field: &dyn Display, value: &Value, supported: &[&str]) {
        if value.as_str().is_some_and(|text| !supported.contains(&text)) {
            self.unsupported(field, value, supported);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
        self.0.truncate(MAX_FAULTS);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_FAULTS
    }

    pub fn causes(&self) -> &[Cause] {
        &self.0
    }

    pub fn into_causes(self) -> Vec<Cause> {
        self.0
    }
}
