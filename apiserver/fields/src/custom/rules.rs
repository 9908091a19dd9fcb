//! Runs the `x-kubernetes-validations` of a schema on an object.

use std::sync::OnceLock;

use kelpie_api::json::Json;
use kelpie_api::{CauseKind, FieldPath};
use serde_json::Value;

use super::{Node, correlate};
use crate::cel::{Evaluator, Expression, Failure};
use crate::faults::{Faults, NO_FIELD};

/// A longer computed message is taken for a mistake.
const MAX_MESSAGE_BYTES: usize = 5 << 10;

pub struct Rule {
    /// The rule as its definition has it.
    pub written: Value,
    condition: OnceLock<Result<Expression, String>>,
    message: OnceLock<Result<Expression, String>>,
}

impl Rule {
    pub fn new(written: &Value) -> Self {
        Self { written: written.clone(), condition: OnceLock::new(), message: OnceLock::new() }
    }

    pub fn condition(&self) -> Result<&Expression, &String> {
        self.condition.get_or_init(|| Expression::parse(self.written["rule"].text())).as_ref()
    }

    pub fn message_expression(&self) -> Option<Result<&Expression, &String>> {
        let source = self.written["messageExpression"].as_str()?;
        Some(self.message.get_or_init(|| Expression::parse(source)).as_ref())
    }

    /// Whether it runs without an old value too, with `oldSelf` as an optional.
    pub fn has_optional_old_self(&self) -> bool {
        self.written["optionalOldSelf"].is_true()
    }

    /// Its fixed message, or else its text.
    fn label(&self) -> &str {
        self.written["message"].as_str().unwrap_or(self.written["rule"].text()).trim()
    }
}

/// Runs all rules, unless `faults` already shows that the object is not of the shape that they assume.
pub fn check(
    root: &Node,
    new: &Value,
    old: Option<&Value>,
    is_unchanged: bool,
    path: &FieldPath<'_>,
    faults: &mut Faults,
) {
    const BLOCKING: [&str; 5] = ["Required", "TypeInvalid", "NotSupported", "TooLong", "TooMany"];
    if !root.has_rules {
        return;
    }
    if faults.causes().iter().any(|cause| BLOCKING.contains(&cause.reason.trim_start_matches("FieldValue"))) {
        let detail = "some validation rules were not checked because the object was invalid; \
                      correct the existing errors to complete validation";
        return faults.invalid(&NO_FIELD, &Value::Null, detail);
    }
    Run { evaluator: Evaluator::new(), faults }.node(root, new, old, is_unchanged, path);
}

/// Runs the rules on a value that has no past.
pub fn check_each(node: &Node, value: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    Run { evaluator: Evaluator::new(), faults }.node(node, value, None, false, path);
}

struct Run<'a> {
    evaluator: Evaluator,
    faults: &'a mut Faults,
}

impl Run<'_> {
    fn node(&mut self, node: &Node, new: &Value, old: Option<&Value>, is_unchanged: bool, path: &FieldPath<'_>) {
        if !node.has_rules || new.is_null() || self.evaluator.is_exhausted() {
            return;
        }
        let old = old.filter(|old| !old.is_null());
        let is_unchanged = is_unchanged || old == Some(new);
        self.rules(node, new, old, is_unchanged, path);
        for (name, member) in new.entries() {
            let path = if node.properties.contains_key(name) { path.member(name) } else { path.key(name) };
            if let Some(inner) = node.member(name) {
                self.node(inner, member, old.and_then(|old| old.get(name)), is_unchanged, &path);
            }
        }
        if let Some(inner) = node.items.as_deref().filter(|inner| inner.has_rules) {
            for (index, (item, old)) in correlate(node, new.items(), old).into_iter().enumerate() {
                self.node(inner, item, old, is_unchanged, &path.index(index));
            }
        }
    }

    fn rules(&mut self, node: &Node, new: &Value, old: Option<&Value>, is_unchanged: bool, path: &FieldPath<'_>) {
        let mut subject = None;
        for rule in &node.rules {
            let condition = rule.condition();
            // A rule about change needs a past, and any other has nothing new to say about an unchanged value.
            let applies = match condition.is_ok_and(Expression::uses_old_self) {
                true => old.is_some() || rule.has_optional_old_self(),
                false => !is_unchanged,
            };
            if !applies || self.evaluator.is_exhausted() {
                continue;
            }
            let subject = subject.get_or_insert_with(|| self.evaluator.subject(node, new, old));
            self.evaluator.bind(subject, rule.has_optional_old_self());
            let outcome = condition.map_err(|problem| Failure::Other(problem.clone()));
            let detail = match outcome.and_then(|condition| self.evaluator.holds(condition)) {
                Ok(true) => continue,
                Ok(false) => {
                    self.refuse(rule, node, path);
                    continue;
                }
                Err(Failure::TooCostly) => {
                    format!("cost limit exceeded, so no further validation rules were run, at rule: {}", rule.label())
                }
                Err(Failure::Other(problem)) => format!("{problem} evaluating rule: {}", rule.label()),
            };
            self.faults.invalid(path, &node.ty.as_str().into(), &detail);
        }
    }

    fn refuse(&mut self, rule: &Rule, node: &Node, path: &FieldPath<'_>) {
        let computed = rule.message_expression().and_then(|message| self.evaluator.text(message.ok()?));
        let message = match computed.as_deref().map(str::trim) {
            Some(text) if (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n') => text.to_owned(),
            _ if rule.written["message"].is_string() => rule.label().to_owned(),
            _ => format!("failed rule: {}", rule.label()),
        };
        let field = format!("{path}{}", relative_path(node, rule.written["fieldPath"].text()).unwrap_or_default());
        let field = field.trim_start_matches('.');
        let shown = Some(&node.ty.as_str().into());
        match rule.written["reason"].text() {
            "FieldValueForbidden" => self.faults.forbidden(&field, &message),
            "FieldValueRequired" => self.faults.required(&field, &message),
            "FieldValueDuplicate" => self.faults.add(CauseKind::Duplicate, &field, shown, &message),
            _ => self.faults.add(CauseKind::Invalid, &field, shown, &message),
        }
    }
}

/// A rule's `fieldPath`, such as `.limits['a.b']`, as faults spell it; none unless the schema has that field.
pub fn relative_path(mut node: &Node, mut rest: &str) -> Option<String> {
    let mut spelled = String::new();
    while !rest.is_empty() {
        let (name, after) = match rest.strip_prefix("['") {
            Some(quoted) => quoted.split_once("']")?,
            None => {
                rest.strip_prefix('.').map(|plain| plain.split_at(plain.find(['.', '[']).unwrap_or(plain.len())))?
            }
        };
        spelled += &if node.properties.contains_key(name) { format!(".{name}") } else { format!("[{name}]") };
        (node, rest) = (node.member(name)?, after);
    }
    Some(spelled)
}
