//! CEL, the language of a definition's validation rules.
//!
//! The parser and the Kubernetes function library come from crates. Checking and evaluation are here,
//! because those crates know no types and count no cost, and a server must refuse a bad rule when it
//! is written and stop an expensive one when it runs.

mod check;
mod eval;
mod functions;
mod predicate;
mod signatures;
mod types;
mod values;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, SelectExpr};
use kube_cel::cel::parser::Parser;

pub use self::check::check;
pub use self::eval::{Evaluator, Failure};
pub use self::predicate::Predicate;
pub use self::types::most_occurrences;

const MAX_SOURCE_BYTES: usize = 16 << 10;
const MAX_BRACKET_DEPTH: u16 = 32;
/// Of the tree, where `a + b + c` is two deep. Everything that walks a rule recurses this far.
const MAX_DEPTH: usize = 100;
/// The parser recurses with large frames. This is address space; only what it touches becomes memory.
const PARSER_STACK_BYTES: usize = 256 << 20;

const SELF: &str = "self";
const OLD_SELF: &str = "oldSelf";

/// A parsed rule or message.
pub struct Expression {
    tree: IdedExpr,
    uses_old_self: bool,
}

impl Expression {
    pub fn parse(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("the expression is longer than {MAX_SOURCE_BYTES} bytes"));
        }
        // A thread of its own gives the parser its stack, and contains its panics on some malformed input.
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().name("cel-parser".into()).stack_size(PARSER_STACK_BYTES);
            let parser = builder.spawn_scoped(scope, || Self::parse_here(source)).map_err(|error| error.to_string())?;
            parser.join().unwrap_or_else(|_| Err("Syntax error".into()))
        })
    }

    fn parse_here(source: &str) -> Result<Self, String> {
        let parser = Parser::new().enable_optional_syntax(true).max_recursion_depth(MAX_BRACKET_DEPTH);
        let tree = parser.parse(source).map_err(|failure| match failure.errors.first() {
            Some(error) => format!("ERROR: <input>:{}:{}: {:.300}", error.pos.0, error.pos.1, error.msg),
            None => "Syntax error".into(),
        })?;
        let mut uses_old_self = false;
        let mut pending = vec![(&tree, 1)];
        while let Some((node, depth)) = pending.pop() {
            if depth > MAX_DEPTH {
                return Err(format!("the expression is nested more than {MAX_DEPTH} levels deep"));
            }
            uses_old_self |= identifier(node) == Some(OLD_SELF);
            pending.extend(children(node).into_iter().map(|child| (child, depth + 1)));
        }
        Ok(Self { tree, uses_old_self })
    }

    /// Whether it is a transition rule.
    pub fn uses_old_self(&self) -> bool {
        self.uses_old_self
    }
}

fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(|entry| key_and_value(&entry.expr)).collect(),
        Expr::Struct(object) => object.entries.iter().flat_map(|entry| key_and_value(&entry.expr)).collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn key_and_value(entry: &EntryExpr) -> [&IdedExpr; 2] {
    match entry {
        EntryExpr::MapEntry(entry) => [&entry.key, &entry.value],
        EntryExpr::StructField(field) => [&field.value, &field.value],
    }
}

fn identifier(node: &IdedExpr) -> Option<&str> {
    if let Expr::Ident(name) = &node.expr { Some(name) } else { None }
}

/// A call, with `sets.contains(a, b)` told apart from a method of something named `sets`.
struct Call<'a> {
    name: String,
    target: Option<&'a IdedExpr>,
    args: &'a [IdedExpr],
}

impl<'a> Call<'a> {
    fn new(call: &'a CallExpr) -> Self {
        let target = call.target.as_deref();
        let qualified = target.and_then(identifier).map(|prefix| format!("{prefix}.{}", call.func_name));
        match qualified.filter(|name| name == "cel.bind" || signatures::find(name).is_some()) {
            Some(name) => Self { name, target: None, args: &call.args },
            None => Self { name: call.func_name.clone(), target, args: &call.args },
        }
    }

    fn operands(&self) -> impl Iterator<Item = &'a IdedExpr> + use<'a> {
        self.target.into_iter().chain(self.args)
    }

    /// The macros that the parser leaves as calls: the value that each ranges over, the variables
    /// that it binds, and the expressions that see them.
    fn as_macro(&self) -> Option<(&'a IdedExpr, Vec<&'a str>, &'a [IdedExpr])> {
        let variables = match (self.name.as_str(), self.args) {
            ("cel.bind", [name, value, _]) => return Some((value, vec![identifier(name)?], &self.args[2..])),
            ("optMap" | "optFlatMap" | "sortBy", [_, _]) => 1,
            ("all" | "exists" | "existsOne" | "exists_one", [_, _, _]) => 2,
            ("transformList" | "transformMap" | "transformMapEntry", [_, _, _] | [_, _, _, _]) => 2,
            _ => return None,
        };
        let (names, bodies) = self.args.split_at(variables);
        Some((self.target?, names.iter().map(identifier).collect::<Option<_>>()?, bodies))
    }
}

/// The property that a rule means by `x__dash__y` or `__namespace__`.
fn unescape(field: &str) -> String {
    const ESCAPES: [(&str, &str); 4] =
        [("__dash__", "-"), ("__dot__", "."), ("__slash__", "/"), ("__underscores__", "__")];
    let name = ESCAPES.iter().fold(field.to_owned(), |name, (escape, meaning)| name.replace(escape, meaning));
    match field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")) {
        Some(keyword) if name == field => keyword.to_owned(),
        _ => name,
    }
}

/// The type that `google.protobuf.Timestamp` or `google.protobuf.Duration` stands for.
fn well_known_type(select: &SelectExpr) -> Option<&'static str> {
    let Expr::Select(package) = &select.operand.expr else { return None };
    match (identifier(&package.operand)?, package.field.as_str(), select.field.as_str()) {
        ("google", "protobuf", "Timestamp") => Some("timestamp"),
        ("google", "protobuf", "Duration") => Some("duration"),
        _ => None,
    }
}

/// The identifiers that stand for types, as in `type(self) == int`.
const TYPE_NAMES: [&str; 10] = ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];

#[cfg(test)]
mod tests;
