//! The JSONPath of printer columns: members, indexes, slices, wildcards, descent and filters.

use std::cmp::Ordering;

use kelpie_api::json::Json;
use serde_json::Value;

/// Evaluation recurses once for each.
const MAX_STEPS: usize = 100;

#[derive(Clone, Debug)]
pub struct JsonPath(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Member(String),
    /// Every member or item.
    Wildcard,
    /// The value and all below it.
    Descent,
    /// From and up to; a negative one counts from the end.
    Slice(i64, Option<i64>),
    /// The items in which the path leads to a value, one that compares in these ways with a literal if given.
    Filter(JsonPath, Option<(&'static [Ordering], Value)>),
}

impl JsonPath {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut steps, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let step;
            (step, rest) = if let Some(filter) = rest.strip_prefix("[?(") {
                let (condition, after) = filter.split_once(")]")?;
                (parse_filter(condition)?, after)
            } else if let Some(inside) = rest.strip_prefix('[') {
                let (subscript, after) = inside.split_once(']')?;
                (parse_subscript(subscript.trim())?, after)
            } else if rest.starts_with("..") {
                // A second descent would visit each value once for every level above it.
                (Some(Step::Descent).filter(|_| !steps.iter().any(|step| matches!(step, Step::Descent)))?, &rest[1..])
            } else {
                parse_member(rest.strip_prefix('.')?)
            };
            steps.extend(Some(step).filter(|step| !matches!(step, Step::Member(name) if name.is_empty())));
        }
        (steps.len() <= MAX_STEPS).then_some(Self(steps))
    }

    pub fn first<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        first(&self.0, value)
    }
}

/// A name runs to the next dot or bracket that has no backslash before it.
fn parse_member(text: &str) -> (Step, &str) {
    let end = text.match_indices(['.', '[']).map(|(at, _)| at).find(|at| !text[..*at].ends_with('\\'));
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    (if name == "*" { Step::Wildcard } else { Step::Member(name.replace('\\', "")) }, rest)
}

fn unquote(text: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn parse_subscript(text: &str) -> Option<Step> {
    if let Some(name) = unquote(text) {
        return Some(Step::Member(name.replace('\\', "")));
    }
    let mut bounds = text.split(':').map(|bound| (!bound.is_empty()).then(|| bound.parse::<i64>()).transpose().ok());
    Some(match (text, bounds.next()?, bounds.next()) {
        ("*", ..) => Step::Wildcard,
        (_, index, None) => Step::Slice(index??, index??.checked_add(1).filter(|end| *end != 0)),
        (_, start, Some(end)) => Step::Slice(start?.unwrap_or(0), end?),
    })
}

fn parse_filter(condition: &str) -> Option<Step> {
    use Ordering::{Equal, Greater, Less};
    const OPERATORS: [(&str, &[Ordering]); 6] = [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ];
    let condition = condition.trim().strip_prefix('@').filter(|rest| !rest.contains(".."))?;
    let (path, comparison) = condition.split_at(condition.find(['=', '!', '<', '>']).unwrap_or(condition.len()));
    if comparison.is_empty() {
        return Some(Step::Filter(JsonPath::parse(path)?, None));
    }
    let (orders, literal) =
        OPERATORS.into_iter().find_map(|(sign, orders)| Some((orders, comparison.strip_prefix(sign)?.trim())))?;
    let literal = unquote(literal).map(Value::from).or_else(|| literal.parse().ok())?;
    Some(Step::Filter(JsonPath::parse(path)?, Some((orders, literal))))
}

fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    value.items().iter().chain(value.entries().map(|(_, member)| member))
}

fn first<'a>(steps: &[Step], value: &'a Value) -> Option<&'a Value> {
    let Some((step, rest)) = steps.split_first() else { return Some(value) };
    let (items, onward) = (value.items(), |next| first(rest, next));
    match step {
        Step::Member(name) => onward(value.get(name)?),
        Step::Wildcard => parts(value).find_map(onward),
        Step::Descent => onward(value).or_else(|| parts(value).find_map(|part| first(steps, part))),
        Step::Slice(start, end) => {
            let position =
                |bound: i64| usize::try_from(if bound < 0 { bound + items.len() as i64 } else { bound }).ok();
            items.get(position(*start)?..end.map_or(Some(items.len()), position)?)?.iter().find_map(onward)
        }
        Step::Filter(path, comparison) => {
            let admits = |found| {
                comparison.as_ref().is_none_or(|(orders, literal)| {
                    compare(found, literal).is_some_and(|order| orders.contains(&order))
                })
            };
            items.iter().filter(|item| path.first(item).is_some_and(admits)).find_map(onward)
        }
    }
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_find_their_first_value() {
        let object = json!({
            "labels": {"a.b/c": "x"},
            "conditions": [{"type": "Up", "n": 1}, {"type": "Ready", "n": 2, "why": "ok"}],
        });
        for (path, want) in [
            (r".labels.a\.b/c", Some(json!("x"))),
            (".labels['a.b/c']", Some(json!("x"))),
            (".conditions[?(@.type=='Ready')].n", Some(json!(2))),
            (r#".conditions[?(@.type != "Up")].type"#, Some(json!("Ready"))),
            (".conditions[?(@.n>=2)].why", Some(json!("ok"))),
            (".conditions[?(@.why)].n", Some(json!(2))),
            (".conditions[*].why", Some(json!("ok"))),
            (".conditions[-1].n", Some(json!(2))),
            (".conditions[-1:].n", Some(json!(2))),
            (".conditions[0].why", None),
            (".conditions[2]", None),
            ("..why", Some(json!("ok"))),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().first(&object), want.as_ref(), "{path}");
        }
        for path in ["name", ".a[", ".a[x]", ".a[?(@.b=)]", "..a..b"] {
            assert!(JsonPath::parse(path).is_none(), "{path}");
        }
    }
}
