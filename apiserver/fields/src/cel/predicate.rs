//! Conditions over JSON that has no schema, such as a webhook's over a request.

use serde_json::Value;

use super::{Evaluator, Expression, Failure, check};

/// A CEL expression that yields true or false.
pub struct Predicate {
    source: String,
    expression: Expression,
}

impl Predicate {
    /// Refuses an expression that names anything but `variables`.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        let expression = Expression::parse(source)?;
        match check::untyped(&expression, variables)? {
            "bool" | "dyn" => Ok(Self { source: source.to_owned(), expression }),
            other => Err(format!("must evaluate to bool, not {other}")),
        }
    }

    /// Whether all hold, within one budget. One that is false settles it, even if another fails.
    pub fn all_hold<'a>(
        predicates: impl IntoIterator<Item = &'a Self>,
        variables: &[(&str, &Value)],
    ) -> Result<bool, String> {
        let mut evaluator = Evaluator::new();
        evaluator.bind_untyped(variables);
        let mut verdict = Ok(true);
        for Self { source, expression } in predicates {
            let fault = match evaluator.holds(expression) {
                Ok(true) => continue,
                Ok(false) => return Ok(false),
                Err(Failure::TooCostly) => "it costs too much".to_owned(),
                // Other failures may quote a value, which may be a Secret's.
                Err(Failure::Other(fault)) => match fault.strip_prefix("no such key: ") {
                    Some(key) if source.contains(key) => fault,
                    _ => "an operand has the wrong type or value".to_owned(),
                },
            };
            verdict = verdict.and(Err(format!("expression '{source}' resulted in error: {fault}")));
        }
        verdict
    }
}
