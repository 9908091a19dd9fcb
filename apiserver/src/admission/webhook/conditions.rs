//! A hook's `matchConditions`: CEL expressions over the request, which must all hold for it to be called.

use std::sync::OnceLock;

use kelpie_api::json::Json;
use kelpie_api::{Cause, CauseKind, Status, kinds};
use kelpie_fields::Predicate;
use serde::Deserialize;
use serde_json::Value;

use crate::admission::Review;

const VARIABLES: [&str; 3] = ["request", "object", "oldObject"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    expression: String,
    #[serde(skip)]
    compiled: OnceLock<Result<Predicate, String>>,
}

fn compile(expression: &str) -> Result<Predicate, String> {
    Predicate::compile(expression, &VARIABLES).map_err(|fault| format!("compilation failed: {fault}"))
}

impl Condition {
    fn predicate(&self) -> Result<&Predicate, &String> {
        self.compiled.get_or_init(|| compile(&self.expression)).as_ref()
    }
}

pub fn all_hold(conditions: &[Condition], request: &Value) -> Result<bool, String> {
    if conditions.is_empty() {
        return Ok(true);
    }
    let predicates: Vec<_> = conditions.iter().map(Condition::predicate).collect::<Result<_, _>>()?;
    Predicate::all_hold(
        predicates,
        &VARIABLES.map(|name| (name, if name == "request" { request } else { &request[name] })),
    )
}

/// Refuses a webhook configuration whose conditions do not compile. Objects of other kinds pass.
pub fn check_configuration(review: &Review, object: &Value) -> Result<(), Status> {
    if !review.is(&kinds::MUTATING_WEBHOOK_CONFIGURATION) && !review.is(&kinds::VALIDATING_WEBHOOK_CONFIGURATION) {
        return Ok(());
    }
    let mut causes = Vec::new();
    for (hook, webhook) in object["webhooks"].items().iter().enumerate() {
        for (index, condition) in webhook["matchConditions"].items().iter().enumerate() {
            if let Err(fault) = compile(condition["expression"].text()) {
                let field = format!("webhooks[{hook}].matchConditions[{index}].expression");
                causes.push(Cause::new(CauseKind::Invalid, field, Some(&condition["expression"]), &fault));
            }
        }
    }
    if causes.is_empty() { Ok(()) } else { Err(Status::invalid(review.kind, review.name, causes)) }
}
