//! Evaluates rules within a budget.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashMap;
use kelpie_api::Name;
use kube_cel::cel::common::ast::{ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, operators};
use kube_cel::cel::{IdedExpr, Value};

use super::values::{self, as_optional, optional};
use super::{Call, Expression, OLD_SELF, SELF, unescape};
use crate::custom::Node;

/// In steps, of which a core takes some tens of millions a second.
const RULE_BUDGET: usize = 2_000_000;
const OBJECT_BUDGET: usize = 10_000_000;

#[derive(Debug, PartialEq)]
pub enum Failure {
    TooCostly,
    Other(String),
}

impl Failure {
    pub(super) fn no_overload() -> Self {
        Self::Other("no such overload".into())
    }
}

type Evaluated = Result<Value, Failure>;

/// What the rules of one node are about.
pub struct Subject {
    new: Value,
    old: Option<Value>,
}

/// Evaluates all the rules of one object.
pub struct Evaluator {
    scope: Vec<(Name, Value)>,
    rule_budget: usize,
    object_budget: usize,
    /// The lists that are sets or keyed, by address. Holding each keeps its address from being reused.
    pub(super) unordered: HashMap<usize, Arc<Vec<Value>>>,
    pub(super) patterns: HashMap<String, regex::Regex>,
}

impl Evaluator {
    pub fn new() -> Self {
        let (unordered, patterns) = Default::default();
        Self { scope: Vec::new(), rule_budget: RULE_BUDGET, object_budget: OBJECT_BUDGET, unordered, patterns }
    }

    pub fn is_exhausted(&self) -> bool {
        self.object_budget == 0
    }

    pub fn subject(&mut self, node: &Node, new: &serde_json::Value, old: Option<&serde_json::Value>) -> Subject {
        self.unordered.clear();
        Subject { new: self.convert(Some(node), new), old: old.map(|old| self.convert(Some(node), old)) }
    }

    /// Starts on a rule.
    pub fn bind(&mut self, subject: &Subject, has_optional_old_self: bool) {
        let old = subject.old.clone();
        let old = if has_optional_old_self { optional(old) } else { old.unwrap_or(Value::Null) };
        self.scope = vec![(SELF.into(), subject.new.clone()), (OLD_SELF.into(), old)];
        self.rule_budget = RULE_BUDGET;
    }

    pub fn bind_untyped(&mut self, variables: &[(&str, &serde_json::Value)]) {
        self.scope = variables.iter().map(|&(name, value)| (name.into(), self.convert(None, value))).collect();
    }

    pub fn holds(&mut self, condition: &Expression) -> Result<bool, Failure> {
        self.truth(&condition.tree)
    }

    pub fn text(&mut self, message: &Expression) -> Option<String> {
        if let Ok(Value::String(text)) = self.eval(&message.tree) { Some(text.to_string()) } else { None }
    }

    pub(super) fn charge(&mut self, steps: usize) -> Result<(), Failure> {
        if steps >= self.rule_budget.min(self.object_budget) {
            self.object_budget = 0;
            return Err(Failure::TooCostly);
        }
        self.rule_budget -= steps;
        self.object_budget -= steps;
        Ok(())
    }

    fn truth(&mut self, node: &IdedExpr) -> Result<bool, Failure> {
        self.eval(node).and_then(truth)
    }

    /// Evaluates with more variables in scope.
    fn with(&mut self, names: &[&str], values: &[Value], node: &IdedExpr) -> Evaluated {
        let outer = self.scope.len();
        self.scope.extend(names.iter().map(|name| Name::from(*name)).zip(values.iter().cloned()));
        let result = self.eval(node);
        self.scope.truncate(outer);
        result
    }

    fn eval(&mut self, node: &IdedExpr) -> Evaluated {
        self.charge(1)?;
        match &node.expr {
            Expr::Literal(literal) => Ok(match literal {
                LiteralValue::Boolean(flag) => Value::Bool(*flag.inner()),
                LiteralValue::Int(number) => Value::Int(*number.inner()),
                LiteralValue::UInt(number) => Value::UInt(*number.inner()),
                LiteralValue::Double(number) => Value::Float(*number.inner()),
                LiteralValue::String(text) => text.inner().into(),
                LiteralValue::Bytes(bytes) => Value::Bytes(Arc::new(bytes.inner().to_vec())),
                LiteralValue::Null => Value::Null,
            }),
            // The checker has refused any name that is neither a variable nor a type.
            Expr::Ident(name) => Ok(match self.scope.iter().rev().find(|(known, _)| known == name) {
                Some((_, value)) => value.clone(),
                None => super::functions::type_value(name),
            }),
            Expr::Select(select) => {
                if let Some(name) = super::well_known_type(select) {
                    return Ok(super::functions::type_value(name));
                }
                let operand = self.eval(&select.operand)?;
                let access = if select.test { Access::Test } else { Access::Plain };
                access.get(&operand, &select.field.as_str().into(), field)
            }
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(&Call::new(call)),
            Expr::Struct(_) | Expr::Unspecified => Err(Failure::no_overload()),
        }
    }

    /// An item or value of a literal, which is left out if it is marked optional and is none.
    fn part(&mut self, node: &IdedExpr, is_optional: bool) -> Result<Option<Value>, Failure> {
        let value = self.eval(node)?;
        if is_optional { Ok(as_optional(&value).ok_or_else(Failure::no_overload)?.cloned()) } else { Ok(Some(value)) }
    }

    fn list(&mut self, list: &ListExpr) -> Evaluated {
        let mut items = Vec::new();
        for (index, node) in list.elements.iter().enumerate() {
            items.extend(self.part(node, list.optional_indices.contains(&index))?);
        }
        Ok(items.into())
    }

    fn map(&mut self, map: &MapExpr) -> Evaluated {
        let mut entries = std::collections::HashMap::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return Err(Failure::no_overload()) };
            let key = values::key(self.eval(&entry.key)?)?;
            entries.extend(self.part(&entry.value, entry.optional)?.map(|value| (key, value)));
        }
        Ok(values::map(entries))
    }

    /// The parser turns `all`, `exists`, `map` and `filter` into this loop over an accumulator.
    fn comprehension(&mut self, each: &ComprehensionExpr) -> Evaluated {
        let range = self.eval(&each.iter_range)?;
        let (names, side) = ([each.accu_var.as_str(), &each.iter_var], usize::from(matches!(range, Value::List(_))));
        let (mut so_far, mut failure) = (self.eval(&each.accu_init)?, None);
        // Lists are gathered here, since adding to the accumulator would copy it each time.
        let mut gathered = matches!(so_far, Value::List(_)).then(Vec::new);
        for entry in self.entries(&range)? {
            let bound = [so_far.clone(), entry[side].clone()];
            if !truth(self.with(&names, &bound, &each.loop_cond)?)? {
                break;
            }
            match (self.with(&names, &bound, &each.loop_step), &mut gathered) {
                (Ok(Value::List(items)), Some(gathered)) => gathered.extend(items.iter().cloned()),
                (Ok(value), _) => so_far = value,
                // A later item may still decide `all` or `exists`.
                (Err(error @ Failure::Other(_)), _) if matches!(so_far, Value::Bool(_)) => {
                    failure = failure.or(Some(error))
                }
                (Err(error), _) => return Err(error),
            }
        }
        let so_far = [gathered.map_or(so_far, Value::from)];
        match failure {
            Some(error) if truth(self.with(&names, &so_far, &each.loop_cond)?)? => Err(error),
            _ => self.with(&names, &so_far, &each.result),
        }
    }

    fn entries(&mut self, range: &Value) -> Result<Vec<[Value; 2]>, Failure> {
        let entries = values::entries(range)?;
        self.charge(entries.len()).map(|()| entries)
    }

    fn expand(&mut self, name: &str, subject: Value, names: &[&str], bodies: &[IdedExpr]) -> Evaluated {
        let (body, filter) = bodies.split_last().ok_or_else(Failure::no_overload)?;
        match (name, as_optional(&subject)) {
            ("cel.bind", _) => return self.with(names, &[subject], body),
            ("optMap" | "optFlatMap", Some(None)) => return Ok(subject),
            ("optFlatMap", Some(Some(content))) => return self.with(names, std::slice::from_ref(content), body),
            ("optMap", Some(Some(content))) => {
                return self.with(names, std::slice::from_ref(content), body).map(Some).map(optional);
            }
            _ => {}
        }
        let mut results = Vec::new();
        for entry in self.entries(&subject)? {
            let bound = &entry[2 - names.len()..];
            if filter.first().map_or(Ok(true), |filter| self.with(names, bound, filter).and_then(truth))? {
                results.push((self.with(names, bound, body)?, entry));
            }
        }
        let satisfied = results.iter().filter(|(result, _)| *result == Value::Bool(true)).count();
        let keyed = |entries: Vec<[Value; 2]>| {
            entries
                .into_iter()
                .map(|[key, value]| Ok((values::key(key)?, value)))
                .collect::<Result<_, _>>()
                .map(values::map)
        };
        match name {
            "all" => Ok((satisfied == results.len()).into()),
            "exists" => Ok((satisfied > 0).into()),
            "sortBy" => {
                results.sort_by(|(left, _), (right, _)| sort_order(left, right));
                Ok(results.into_iter().map(|(_, [_, item])| item).collect::<Vec<_>>().into())
            }
            "transformList" => Ok(results.into_iter().map(|(result, _)| result).collect::<Vec<_>>().into()),
            "transformMap" => keyed(results.into_iter().map(|(result, [key, _])| [key, result]).collect()),
            "transformMapEntry" => {
                keyed(results.iter().map(|(result, _)| self.entries(result)).collect::<Result<Vec<_>, _>>()?.concat())
            }
            _ => Ok((satisfied == 1).into()),
        }
    }

    fn call(&mut self, call: &Call<'_>) -> Evaluated {
        if let Some((subject, names, bodies)) = call.as_macro() {
            let subject = self.eval(subject)?;
            return self.expand(&call.name, subject, &names, bodies);
        }
        match (call.name.as_str(), call.args) {
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                let branch = if self.truth(condition)? { then } else { otherwise };
                self.eval(branch)
            }
            // Either side can decide the result, even if the other fails.
            (name @ (operators::LOGICAL_AND | operators::LOGICAL_OR), [left, right]) => {
                let decisive = Ok(name == operators::LOGICAL_OR);
                let left = self.truth(left);
                let right = if left == decisive { return left.map(Value::Bool) } else { self.truth(right) };
                (if right == decisive { right } else { left.and(right) }).map(Value::Bool)
            }
            (name, _) => {
                let operands = call.operands().map(|operand| self.eval(operand)).collect::<Result<Vec<_>, _>>()?;
                match (name, &operands[..]) {
                    (operators::OPT_SELECT, [operand, name]) => Access::Optional.get(operand, name, field),
                    (operators::OPT_INDEX, [operand, key]) => Access::Optional.get(operand, key, element),
                    (operators::INDEX, [operand, key]) => Access::Plain.get(operand, key, element),
                    _ => self.apply(name, call.target.is_some(), operands),
                }
            }
        }
    }
}

fn truth(value: Value) -> Result<bool, Failure> {
    if let Value::Bool(flag) = value { Ok(flag) } else { Err(Failure::no_overload()) }
}

/// A total order, as sorting needs, that is CEL's own among values of one type.
fn sort_order(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Float(left), Value::Float(right)) => left.total_cmp(right),
        _ => (left.type_of() as u8)
            .cmp(&(right.type_of() as u8))
            .then_with(|| left.partial_cmp(right).unwrap_or(Ordering::Equal)),
    }
}

/// What a selection or an index makes of a part that is missing.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Plain,
    Optional,
    Test,
}

type Lookup = for<'v> fn(&'v Value, &Value) -> Result<Option<&'v Value>, Failure>;

impl Access {
    fn get(self, operand: &Value, key: &Value, lookup: Lookup) -> Evaluated {
        // Once a chain is optional, so is the rest of it.
        let chained = as_optional(operand);
        let found = chained.unwrap_or(Some(operand)).map_or(Ok(None), |container| lookup(container, key))?.cloned();
        match (self, key) {
            (Self::Test, _) => Ok(found.is_some().into()),
            _ if self == Self::Optional || chained.is_some() => Ok(optional(found)),
            (_, Value::String(name)) => found.ok_or_else(|| Failure::Other(format!("no such key: {name:.200}"))),
            _ => found.ok_or_else(|| Failure::Other("index out of bounds".into())),
        }
    }
}

fn field<'v>(operand: &'v Value, name: &Value) -> Result<Option<&'v Value>, Failure> {
    match (element(operand, name)?, name) {
        (None, Value::String(name)) if name.contains("__") => element(operand, &unescape(name).into()),
        (found, _) => Ok(found),
    }
}

pub(super) fn element<'v>(operand: &'v Value, key: &Value) -> Result<Option<&'v Value>, Failure> {
    match (operand, key) {
        (Value::List(items), Value::Int(index)) => Ok(usize::try_from(*index).ok().and_then(|index| items.get(index))),
        (Value::Map(map), _) => Ok(map.map.get(&values::key(key.clone())?)),
        _ => Err(Failure::no_overload()),
    }
}
