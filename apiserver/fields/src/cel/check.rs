//! Checks a rule's types against its schema, and estimates its cost in upstream's units.
//!
//! Where a type or a size is in doubt the rule gets the benefit: evaluation has checks and a budget of its own.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::signatures::{self, Growth};
use super::types::{Type, Typed};
use super::{Call, Expression, OLD_SELF, SELF, TYPE_NAMES};
use crate::conform::scalar;
use crate::custom::Node;
use crate::pattern;

const NEW_LIST_COST: u64 = 10;
const NEW_MAP_COST: u64 = 30;
const NUMBERS: [&str; 3] = ["int", "uint", "double"];

pub struct Outcome {
    /// `bool`, `string`, `dyn` and so on.
    pub family: &'static str,
    /// The most that one evaluation can cost.
    pub cost: u64,
}

pub fn check(expression: &Expression, node: &Node, has_optional_old_self: bool) -> Result<Outcome, String> {
    let subject = Typed::of(node);
    let old = if has_optional_old_self { subject.clone().optional() } else { subject.clone() };
    let mut checker = Checker { scope: vec![(SELF, subject), (OLD_SELF, old)], cost: 0 };
    let family = checker.expression(&expression.tree)?.family();
    Ok(Outcome { family, cost: checker.cost })
}

/// The family of an expression whose variables can hold anything.
pub fn untyped<'a>(expression: &'a Expression, variables: &[&'a str]) -> Result<&'static str, String> {
    let mut checker = Checker { scope: variables.iter().map(|&name| (name, Typed::DYN)).collect(), cost: 0 };
    Ok(checker.expression(&expression.tree)?.family())
}

/// Reading ten bytes costs as much as one step.
fn traversal(size: u64) -> u64 {
    size.div_ceil(10)
}

fn no_overload(name: &str, operands: &[Typed<'_>]) -> String {
    let operands: Vec<String> = operands.iter().map(Typed::to_string).collect();
    format!("found no matching overload for '{name}' applied to '({})'", operands.join(", "))
}

struct Checker<'a> {
    scope: Vec<(&'a str, Typed<'a>)>,
    cost: u64,
}

impl<'a> Checker<'a> {
    fn charge(&mut self, cost: u64) {
        self.cost = self.cost.saturating_add(cost);
    }

    /// An expression's type and its cost, which is not charged.
    fn apart(&mut self, node: &'a IdedExpr) -> Result<(Typed<'a>, u64), String> {
        let outer = std::mem::take(&mut self.cost);
        let typed = self.expression(node)?;
        Ok((typed, std::mem::replace(&mut self.cost, outer)))
    }

    fn expression(&mut self, node: &'a IdedExpr) -> Result<Typed<'a>, String> {
        match &node.expr {
            Expr::Literal(literal) => Ok(match literal {
                LiteralValue::Boolean(_) => Typed::BOOL,
                LiteralValue::Int(_) => Typed::INT,
                LiteralValue::UInt(_) => Typed::scalar("uint"),
                LiteralValue::Double(_) => Typed::scalar("double"),
                LiteralValue::Null => Typed::scalar("null"),
                LiteralValue::String(text) => Typed::string(text.inner().len() as u64),
                LiteralValue::Bytes(bytes) => Typed { ty: Type::Bytes, size: bytes.inner().len() as u64 },
            }),
            Expr::Ident(name) => {
                self.charge(1);
                let variable = self.scope.iter().rev().find(|(known, _)| known == name).map(|(_, typed)| typed.clone());
                let type_name = || TYPE_NAMES.contains(&name.as_str()).then_some(Typed::scalar("type"));
                variable.or_else(type_name).ok_or_else(|| format!("undeclared reference to '{name}'"))
            }
            Expr::Select(select) if super::well_known_type(select).is_some() => Ok(Typed::scalar("type")),
            Expr::Select(select) => {
                let field = self.expression(&select.operand)?.field(&select.field)?;
                self.charge(u64::from(!select.test));
                Ok(if select.test { Typed::BOOL } else { field })
            }
            Expr::List(list) => {
                self.charge(NEW_LIST_COST);
                let item = self.common(list.elements.iter())?;
                Ok(Typed::list(
                    if list.optional_indices.is_empty() { item } else { Typed::DYN },
                    list.elements.len() as u64,
                ))
            }
            Expr::Map(map) => {
                self.charge(NEW_MAP_COST);
                let parts = |side: usize| map.entries.iter().map(move |entry| super::key_and_value(&entry.expr)[side]);
                self.common(parts(0))?;
                let value = self.common(parts(1))?;
                let has_optionals =
                    map.entries.iter().any(|entry| matches!(&entry.expr, EntryExpr::MapEntry(entry) if entry.optional));
                Ok(Typed::map(if has_optionals { Typed::DYN } else { value }, map.entries.len() as u64))
            }
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(&Call::new(call)),
            Expr::Struct(_) | Expr::Unspecified => Err("a rule cannot construct objects".into()),
        }
    }

    /// The type that all of these have.
    fn common(&mut self, nodes: impl Iterator<Item = &'a IdedExpr>) -> Result<Typed<'a>, String> {
        let types = nodes.map(|node| self.expression(node)).collect::<Result<Vec<_>, _>>()?;
        Ok(types.into_iter().reduce(Typed::or).unwrap_or(Typed::DYN))
    }

    /// The types of the index or key, and of the item or value, of what a loop ranges over.
    fn entries(range: &Typed<'a>) -> Result<[Typed<'a>; 2], String> {
        match range.ty {
            Type::List(_) => Ok([Typed::INT, range.element()]),
            // No schema bounds keys, so upstream counts them as empty. A map that a rule built may have any.
            Type::Map(_) => Ok([Typed { ty: Type::Dyn, size: 0 }, range.element()]),
            Type::Dyn => Ok([Typed::DYN, Typed::DYN]),
            _ => Err(format!("expression of type '{range}' cannot be range of a comprehension")),
        }
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Result<Typed<'a>, String> {
        let range = self.expression(&each.iter_range)?;
        let [key, item] = Self::entries(&range)?;
        let (start, outer) = (self.expression(&each.accu_init)?, self.scope.len());
        self.scope.push((&each.accu_var, start));
        self.scope.push((&each.iter_var, if range.family() == "map" { key } else { item }));
        let ((_, test_cost), (mut step, step_cost)) = (self.apart(&each.loop_cond)?, self.apart(&each.loop_step)?);
        self.charge(range.size.saturating_mul(test_cost.saturating_add(step_cost)));
        if step.family() == "list" {
            step.size = range.size;
        }
        self.scope[outer].1 = step;
        let result = self.expression(&each.result);
        self.scope.truncate(outer);
        result
    }

    fn expand(
        &mut self,
        name: &str,
        subject: Typed<'a>,
        variables: Vec<&'a str>,
        bodies: &'a [IdedExpr],
    ) -> Result<Typed<'a>, String> {
        let (bound, rounds) = match name {
            "cel.bind" => (vec![subject.clone()], 1),
            "optMap" | "optFlatMap" => (vec![subject.element()], 1),
            "sortBy" => (vec![subject.element()], subject.size),
            _ => (Self::entries(&subject)?.to_vec(), subject.size),
        };
        let (outer, mut body) = (self.scope.len(), Typed::DYN);
        self.scope.extend(variables.into_iter().zip(bound));
        for node in bodies {
            let cost;
            (body, cost) = self.apart(node)?;
            self.charge(rounds.saturating_mul(cost.saturating_add(1)));
        }
        self.scope.truncate(outer);
        Ok(match name {
            "cel.bind" | "optFlatMap" => body,
            "optMap" => body.optional(),
            "sortBy" => subject,
            "transformList" => Typed::list(body, rounds),
            "transformMap" => Typed::map(body, rounds),
            "transformMapEntry" => Typed::map(body.element(), rounds),
            _ if body.may_be(&["bool"]) => Typed::BOOL,
            _ => return Err(no_overload(name, &[subject, body])),
        })
    }

    fn call(&mut self, call: &Call<'a>) -> Result<Typed<'a>, String> {
        let name = call.name.as_str();
        if let Some((subject, variables, bodies)) = call.as_macro() {
            let subject = self.expression(subject)?;
            return self.expand(name, subject, variables, bodies);
        }
        match (name, call.args) {
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                let condition = self.expression(condition)?;
                let ((then, then_cost), (otherwise, otherwise_cost)) = (self.apart(then)?, self.apart(otherwise)?);
                self.charge(then_cost.max(otherwise_cost));
                if !condition.may_be(&["bool"]) || !then.agrees_with(&otherwise) {
                    return Err(no_overload(name, &[condition, then, otherwise]));
                }
                return Ok(then.or(otherwise));
            }
            (operators::OPT_SELECT, [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }]) => {
                let field = self.expression(operand)?.field(field.inner())?;
                self.charge(1);
                return Ok(if field.family() == "optional" { field } else { field.optional() });
            }
            _ => {}
        }
        check_literal(call)?;
        let operands = call.operands().map(|operand| self.expression(operand)).collect::<Result<Vec<_>, _>>()?;
        let is_function = name.starts_with(|first: char| first.is_ascii_alphabetic());
        let outcome = if is_function { function(name, &operands)? } else { operator(name, &operands) };
        let (result, cost) = outcome.ok_or_else(|| no_overload(name, &operands))?;
        self.charge(cost);
        Ok(result)
    }
}

/// Refuses a pattern, duration or time that is written out and is malformed.
fn check_literal(call: &Call<'_>) -> Result<(), String> {
    let position = usize::from(!matches!(call.name.as_str(), "duration" | "timestamp"));
    let Some(Expr::Literal(LiteralValue::String(text))) = call.operands().nth(position).map(|operand| &operand.expr)
    else {
        return Ok(());
    };
    let is_sound = match call.name.as_str() {
        "matches" | "find" | "findAll" => pattern::compile(text.inner()).is_ok(),
        "duration" => scalar::parse_duration(text.inner()).is_some(),
        "timestamp" => scalar::parse_time(text.inner()).is_some(),
        _ => true,
    };
    if is_sound { Ok(()) } else { Err(format!("invalid {} argument", call.name)) }
}

/// The type and cost of an operation, if it exists for these operands.
fn operator<'a>(name: &str, operands: &[Typed<'a>]) -> Option<(Typed<'a>, u64)> {
    let (left, right) = (operands.first()?, operands.last()?);
    let both = |families: &[&str]| left.may_be(families) && right.may_be(families);
    let comparison = (Typed::BOOL, traversal(left.size.min(right.size)));
    match name {
        operators::LOGICAL_AND | operators::LOGICAL_OR => both(&["bool"]).then_some((Typed::BOOL, 0)),
        operators::LOGICAL_NOT | operators::NOT_STRICTLY_FALSE => both(&["bool"]).then_some((Typed::BOOL, 1)),
        operators::EQUALS | operators::NOT_EQUALS => left.agrees_with(right).then_some(comparison),
        operators::LESS | operators::LESS_EQUALS | operators::GREATER | operators::GREATER_EQUALS => {
            let are_ordered = left.agrees_with(right) && both(&["string", "bytes", "bool", "timestamp", "duration"]);
            (are_ordered || both(&NUMBERS)).then_some(comparison)
        }
        operators::IN if right.family() == "list" => {
            left.agrees_with(&right.element()).then_some((Typed::BOOL, right.size))
        }
        operators::IN => right.may_be(&["map"]).then_some((Typed::BOOL, 1)),
        operators::INDEX | operators::OPT_INDEX => {
            let is_chained = left.family() == "optional";
            let container = if is_chained { left.element() } else { left.clone() };
            let fits = container.may_be(&["map"]) || (container.family() == "list" && right.may_be(&["int"]));
            let element = container.element();
            fits.then(|| (if is_chained || name == operators::OPT_INDEX { element.optional() } else { element }, 1))
        }
        operators::ADD if left.agrees_with(right) && both(&["string", "bytes", "list"]) => {
            let sum = Typed { size: left.size.saturating_add(right.size), ..left.clone().or(right.clone()) };
            let cost = if sum.family() == "list" { 1 } else { traversal(sum.size) };
            Some((sum, cost))
        }
        operators::ADD | operators::SUBSTRACT if both(&["timestamp", "duration"]) => Some((Typed::DYN, 1)),
        _ => (left.agrees_with(right) && both(&NUMBERS)).then(|| (left.clone().or(right.clone()), 1)),
    }
}

fn function<'a>(name: &str, operands: &[Typed<'a>]) -> Result<Option<(Typed<'a>, u64)>, String> {
    let signature = signatures::find(name).ok_or_else(|| format!("undeclared reference to '{name}'"))?;
    let (first, last) = (operands.first().unwrap_or(&Typed::DYN), operands.last().unwrap_or(&Typed::DYN));
    if !signature.subject.is_empty() && (operands.is_empty() || !first.may_be(signature.subject)) {
        return Ok(None);
    }
    if !signatures::takes(name, operands.get(1..).unwrap_or_default()) {
        return Ok(None);
    }
    let steps = |typed: &Typed<'_>| if typed.family() == "list" { typed.size } else { traversal(typed.size) };
    let cost = match signature.growth {
        Growth::Constant => 1,
        Growth::Linear if first.family() == "list" && name != "join" => {
            first.size.saturating_mul(steps(&first.element()).max(1))
        }
        Growth::Linear => steps(first),
        Growth::Prefix => steps(last),
        Growth::Product => steps(first).saturating_mul(steps(last)),
        Growth::Regex => {
            let pattern = operands.get(1).unwrap_or(last);
            traversal(first.size.saturating_add(1)).saturating_mul(pattern.size.div_ceil(4))
        }
    };
    let result = match signature.result {
        "same" => first.clone(),
        "element" => first.element(),
        "optional" => first.element().optional(),
        "strings" => Typed::list(Typed::string(1), first.size),
        "string" => Typed::string(first.size),
        "bytes" => Typed { ty: Type::Bytes, size: first.size },
        "dyn" => Typed::DYN,
        scalar => Typed::scalar(scalar),
    };
    Ok(Some((result, cost)))
}
