//! Operators and functions, on operands that are already evaluated.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr, operators};
use kube_cel::cel::{Context, ExecutionError, IdedExpr, Value};

use super::eval::{Evaluator, Failure, element};
use super::signatures::{self, Growth};
use super::values::{self, as_optional, optional};
use crate::pattern;

static LIBRARY: LazyLock<Context<'static>> = LazyLock::new(|| Context::default().with_all());

/// What compiling a pattern costs, roughly, in steps.
const PATTERN_COST: usize = 5_000;

/// A type as a value. No rule can otherwise make a function, so that case stands in.
pub fn type_value(name: &str) -> Value {
    Value::Function(Arc::new(name.into()), None)
}

impl Evaluator {
    pub(super) fn apply(&mut self, name: &str, is_method: bool, operands: Vec<Value>) -> Result<Value, Failure> {
        let order = |holds: fn(Ordering) -> bool| {
            operands[0].partial_cmp(&operands[1]).map(|order| holds(order).into()).ok_or_else(Failure::no_overload)
        };
        let content = operands.first().and_then(as_optional);
        Ok(match (name, &operands[..]) {
            (operators::EQUALS, [left, right]) => self.equal(left, right)?.into(),
            (operators::NOT_EQUALS, [left, right]) => (!self.equal(left, right)?).into(),
            (operators::LESS, [_, _]) => order(Ordering::is_lt)?,
            (operators::LESS_EQUALS, [_, _]) => order(Ordering::is_le)?,
            (operators::GREATER, [_, _]) => order(Ordering::is_gt)?,
            (operators::GREATER_EQUALS, [_, _]) => order(Ordering::is_ge)?,
            (operators::LOGICAL_NOT, [Value::Bool(flag)]) => (!flag).into(),
            (operators::NOT_STRICTLY_FALSE | "dyn", [value]) | ("bool", [value @ Value::Bool(_)]) => value.clone(),
            (operators::IN, [wanted, Value::List(items)]) => self.contains(items, wanted)?.into(),
            (operators::IN, [key, map]) => element(map, key)?.is_some().into(),
            (operators::ADD, [Value::List(left), Value::List(right)]) => {
                self.charge(left.len() + right.len())?;
                [&left[..], right].concat().into()
            }
            ("size", [Value::List(items)]) => Value::Int(items.len() as i64),
            ("size", [Value::Map(map)]) => Value::Int(map.map.len() as i64),
            ("size", [Value::String(text)]) => {
                self.charge(text.len() / 100).map(|()| Value::Int(text.chars().count() as i64))?
            }
            ("matches", [Value::String(text), Value::String(source)]) => self.matches(text, source)?.into(),
            ("bool", [Value::String(text)]) => {
                text.to_lowercase().parse::<bool>().map_err(|_| Failure::no_overload())?.into()
            }
            ("string", [Value::Bool(flag)]) => flag.to_string().into(),
            ("duration", [Value::String(text)]) => {
                values::formatted(name, text).ok_or_else(|| Failure::Other("invalid duration".into()))?
            }
            ("duration", [same @ Value::Duration(_)]) | ("timestamp", [same @ Value::Timestamp(_)]) => same.clone(),
            ("type", [Value::Float(_)]) => type_value("double"),
            ("type", [Value::Null]) => type_value("null_type"),
            ("type", [Value::Function(..)]) => type_value("type"),
            ("type", [value]) => type_value(&value.type_of().to_string()),
            ("first", [Value::List(items)]) => optional(items.first().cloned()),
            ("last", [Value::List(items)]) => optional(items.last().cloned()),
            ("optional.of", [value]) => optional(Some(value.clone())),
            ("hasValue", [_]) if content.is_some() => content.flatten().is_some().into(),
            ("orValue", [_, other]) if content.is_some() => content.flatten().unwrap_or(other).clone(),
            ("value", [_]) => {
                content.flatten().ok_or_else(|| Failure::Other("optional.none() dereference".into()))?.clone()
            }
            ("optional.unwrap" | "unwrapOpt", [Value::List(items)]) => {
                self.charge(items.len())?;
                items.iter().filter_map(|item| as_optional(item)?.cloned()).collect::<Vec<_>>().into()
            }
            _ => {
                self.charge_for_library(name, &operands)?;
                library(name, is_method, operands)?
            }
        })
    }

    fn matches(&mut self, text: &str, source: &str) -> Result<bool, Failure> {
        self.charge(text.len().div_ceil(10).saturating_mul(source.len().div_ceil(4)))?;
        if !self.patterns.contains_key(source) {
            self.charge(PATTERN_COST + source.len())?;
            self.patterns.insert(source.into(), pattern::compile(source).map_err(Failure::Other)?);
        }
        Ok(self.patterns[source].is_match(text))
    }

    /// Pays ahead for a call, which cannot be stopped once it runs.
    fn charge_for_library(&mut self, name: &str, operands: &[Value]) -> Result<(), Failure> {
        operands.iter().try_for_each(|operand| self.charge_for_copy(operand))?;
        let growth = signatures::find(name).map(|signature| signature.growth);
        self.charge(match (name, operands) {
            ("lists.range", [Value::Int(count)]) => usize::try_from(*count).unwrap_or(0),
            ("replace", [Value::String(text), Value::String(old), Value::String(new), ..]) => {
                text.matches(old.as_str()).count().saturating_mul(new.len()) / 10
            }
            ("join", [Value::List(items), Value::String(separator)]) => {
                items.len().saturating_mul(separator.len()) / 10
            }
            (_, [Value::List(only)]) if growth == Some(Growth::Product) => only.len().saturating_mul(only.len()),
            (_, [Value::List(left), Value::List(right)]) if growth == Some(Growth::Product) => {
                left.len().saturating_mul(right.len())
            }
            _ if growth == Some(Growth::Regex) => PATTERN_COST,
            _ => 0,
        })
    }

    /// Values share their parts, so a cheap expression can build one that is vast when copied.
    fn charge_for_copy(&mut self, value: &Value) -> Result<(), Failure> {
        self.charge(1)?;
        match value {
            Value::String(text) => self.charge(text.len() / 10),
            Value::Bytes(bytes) => self.charge(bytes.len() / 10),
            Value::List(items) => items.iter().try_for_each(|item| self.charge_for_copy(item)),
            Value::Map(map) => map.map.values().try_for_each(|value| self.charge_for_copy(value)),
            Value::Function(..) => Err(Failure::no_overload()),
            _ => as_optional(value).flatten().map_or(Ok(()), |content| self.charge_for_copy(content)),
        }
    }
}

/// Calls an operator or a function of the `cel` and `kube-cel` crates.
pub fn library(name: &str, is_method: bool, operands: Vec<Value>) -> Result<Value, Failure> {
    let (mut scope, mut args) = (LIBRARY.new_inner_scope(), Vec::new());
    for (index, operand) in operands.into_iter().enumerate() {
        scope.add_variable_from_value(format!("_{index}"), operand);
        args.push(IdedExpr { id: 0, expr: Expr::Ident(format!("_{index}")) });
    }
    let target = is_method.then(|| Box::new(args.remove(0)));
    let call = IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name.into(), target, args }) };
    // Some of them panic on arguments out of range. They hold no state that could be left broken.
    match catch_unwind(AssertUnwindSafe(|| scope.resolve(&call))) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(ExecutionError::UnsupportedBinaryOperator(..) | ExecutionError::NoSuchOverload)) => {
            Err(Failure::no_overload())
        }
        Ok(Err(error)) => Err(Failure::Other(format!("{:.300}", error.to_string()))),
        Err(_) => Err(Failure::Other(format!("an argument of {name} is out of range"))),
    }
}
