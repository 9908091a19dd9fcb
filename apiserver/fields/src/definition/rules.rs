//! Checks the rules and defaults of a structural schema.

use kelpie_api::json::Json;
use kelpie_api::schema::ListMerge;
use kelpie_api::{CauseKind, FieldPath};

use crate::cel::{self, Expression};
use crate::custom::{self, Node, Rule, relative_path};
use crate::faults::Faults;

/// The most that one expression may be estimated to cost over a whole object, and all of a schema's.
const MAX_EXPRESSION_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
/// Parsing one takes up to a millisecond. The largest schemas in use have some hundreds.
const MAX_RULES: usize = 5_000;
const COSTLIEST_NAMED: usize = 4;

pub fn validate(root: &Node, path: &FieldPath<'_>, faults: &mut Faults) {
    if count_rules(root) > MAX_RULES {
        return faults.forbidden(path, &format!("must have at most {MAX_RULES} x-kubernetes-validations rules"));
    }
    let mut checker = Checker { faults, costs: Vec::new() };
    checker.node(root, Place { occurrences: Some(1), has_past: true }, path);
    let Checker { mut costs, .. } = checker;
    let total = costs.iter().fold(0_u64, |total, (cost, _)| total.saturating_add(*cost));
    if total > MAX_SCHEMA_COST {
        costs.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
        for (_, field) in costs.iter().take(COSTLIEST_NAMED).filter(|(cost, _)| *cost >= MAX_SCHEMA_COST / 100) {
            faults.forbidden(
                field,
                "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema",
            );
        }
        let what = "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema";
        faults.forbidden(path, &over_budget(what, total, MAX_SCHEMA_COST));
    }
}

fn count_rules(node: &Node) -> usize {
    node.rules.len() + node.children().map(count_rules).sum::<usize>()
}

fn over_budget(what: &str, cost: u64, limit: u64) -> String {
    let factor = cost as f64 / limit as f64;
    let factor =
        if factor > 100.0 { "more than 100".to_owned() } else { format!("{:.1}", (factor * 10.0).ceil() / 10.0) };
    format!(
        "{what} exceeds budget by factor of {factor}x \
         (simplify the rule, or bound its input with maxItems, maxProperties and maxLength)"
    )
}

/// What the lists and maps above a node mean for its rules.
#[derive(Clone, Copy)]
struct Place {
    /// How often the node can occur in an object, if all of them are bounded.
    occurrences: Option<u64>,
    /// Whether a value can be matched with its earlier self.
    has_past: bool,
}

struct Checker<'a> {
    faults: &'a mut Faults,
    /// Of each expression, with its field.
    costs: Vec<(u64, String)>,
}

impl Checker<'_> {
    fn node(&mut self, node: &Node, place: Place, path: &FieldPath<'_>) {
        if !node.has_rules && !node.has_defaults {
            return;
        }
        let before = self.faults.len();
        for (index, rule) in node.rules.iter().enumerate() {
            self.rule(rule, node, place, &path.member("x-kubernetes-validations").index(index));
        }
        for (name, inner) in &node.properties {
            self.node(inner, place, &path.member("properties").key(name));
        }
        let times = |keyword| place.occurrences.zip(node.bound(keyword)).map(|(outer, own)| outer.saturating_mul(own));
        if let Some(inner) = &node.additional {
            self.node(
                inner,
                Place { occurrences: times("maxProperties"), ..place },
                &path.member("additionalProperties"),
            );
        }
        if let Some(inner) = &node.items {
            let has_past = place.has_past && matches!(node.list_merge, ListMerge::Keyed(_));
            self.node(inner, Place { occurrences: times("maxItems"), has_past }, &path.member("items"));
        }
        // Checking a default runs the rules at and below its node, so they must be sound.
        if self.faults.len() == before {
            custom::validate_default(node, &path.member("default"), self.faults);
        }
    }

    fn rule(&mut self, rule: &Rule, node: &Node, place: Place, path: &FieldPath<'_>) {
        const REASONS: [&str; 4] =
            ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];
        let written = &rule.written;
        if written["rule"].text().trim().is_empty() {
            return self.faults.required(&path.member("rule"), "rule is not specified");
        }
        if written["message"].as_str().is_some_and(|text| text.trim().is_empty() || text.trim().contains('\n')) {
            self.faults.invalid(&path.member("message"), &written["message"], "must be one line that is not empty");
        }
        if written["rule"].text().trim().contains('\n')
            && written["message"].is_null()
            && rule.message_expression().is_none()
        {
            self.faults.required(&path.member("message"), "message must be specified if rule contains line breaks");
        }
        self.faults.one_of(&path.member("reason"), &written["reason"], &REASONS);
        if relative_path(node, written["fieldPath"].text()).is_none() {
            self.faults.invalid(&path.member("fieldPath"), &written["fieldPath"], "must be a valid path");
        }

        let occurrences = place.occurrences.unwrap_or_else(|| cel::most_occurrences(node));
        self.expression(rule, "rule", rule.condition(), node, occurrences, path);
        if let Some(message) = rule.message_expression() {
            self.expression(rule, "messageExpression", message, node, 1, path);
        }
        match rule.condition().map(Expression::uses_old_self) {
            Ok(true) if !place.has_past => {
                let detail = "oldSelf cannot be used on the uncorrelatable portion of the schema, \
                              which is inside a list whose x-kubernetes-list-type is not map";
                self.faults.invalid(&path.member("rule"), &written["rule"], detail);
            }
            Ok(false) if !written["optionalOldSelf"].is_null() => {
                let detail = "may not be set if oldSelf is not used in rule";
                self.faults.invalid(&path.member("optionalOldSelf"), &written["optionalOldSelf"], detail);
            }
            _ => {}
        }
    }

    fn expression(
        &mut self,
        rule: &Rule,
        member: &str,
        parsed: Result<&Expression, &String>,
        node: &Node,
        occurrences: u64,
        path: &FieldPath<'_>,
    ) {
        let (path, wanted) = (path.member(member), if member == "rule" { "bool" } else { "string" });
        let problem = match parsed
            .map_err(String::clone)
            .and_then(|parsed| cel::check(parsed, node, rule.has_optional_old_self()))
        {
            Err(problem) => format!("compilation failed: {problem}"),
            Ok(outcome) if ![wanted, "dyn"].contains(&outcome.family) => {
                format!("cel expression must evaluate to a {wanted}")
            }
            Ok(outcome) => {
                let cost = outcome.cost.saturating_mul(occurrences);
                if cost > MAX_EXPRESSION_COST {
                    self.faults
                        .forbidden(&path, &over_budget(&format!("estimated {member} cost"), cost, MAX_EXPRESSION_COST));
                }
                return self.costs.push((cost, path.to_string()));
            }
        };
        self.faults.add(CauseKind::Invalid, &path, Some(&rule.written[member]), &problem);
    }
}
