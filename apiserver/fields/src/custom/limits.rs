//! The keywords that restrict a value beyond its type. Their messages are upstream's, which operators' tests match.

use std::cmp::Reverse;
use std::sync::OnceLock;

use kelpie_api::json::Json;
use kelpie_api::{CauseKind, FieldPath};
use regex::Regex;
use serde_json::Value;

use super::{Node, validate};
use crate::faults::{Faults, NO_FIELD};
use crate::pattern;

const KEYWORDS: [&str; 14] = [
    "enum",
    "required",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

pub struct Limits {
    pub keywords: Value,
    /// Absent if it does not compile, which its definition was checked for.
    pattern: OnceLock<Option<Regex>>,
    all_of: Vec<Node>,
    any_of: Vec<Node>,
    one_of: Vec<Node>,
    not: Option<Node>,
}

impl Limits {
    pub fn of(schema: &Value) -> Option<Box<Self>> {
        let keywords: Value = KEYWORDS.into_iter().filter_map(|key| Some((key, schema.get(key)?.clone()))).collect();
        let has_junctors = ["allOf", "anyOf", "oneOf", "not"].into_iter().any(|key| schema.get(key).is_some());
        let nodes = |key: &str| schema[key].items().iter().map(Node::new).collect();
        (has_junctors || keywords.entries().next().is_some()).then(|| {
            Box::new(Self {
                keywords,
                pattern: OnceLock::new(),
                all_of: nodes("allOf"),
                any_of: nodes("anyOf"),
                one_of: nodes("oneOf"),
                not: schema.get("not").map(Node::new),
            })
        })
    }

    pub fn check(&self, value: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
        match value {
            Value::String(text) => self.text(text, value, path, faults),
            Value::Number(number) => self.number(number.as_f64().unwrap_or_default(), value, path, faults),
            Value::Array(items) => self.count(items.len(), ["minItems", "maxItems"], "items", path, faults),
            Value::Object(members) => {
                self.count(members.len(), ["minProperties", "maxProperties"], "properties", path, faults);
                for name in self.keywords["required"].items().iter().filter(|name| !members.contains_key(name.text())) {
                    faults.required(&path.member(name.text()), "");
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
        let allowed = self.keywords["enum"].items();
        let matches = |option: &Value| option == value || (value.is_f64() && option.as_f64() == value.as_f64());
        if !allowed.is_empty() && !allowed.iter().any(matches) {
            let spell = |option: &Value| option.as_str().map_or_else(|| option.to_string(), str::to_owned);
            faults.unsupported(path, value, allowed.iter().map(spell));
        }
        if !value.is_null() {
            self.junctors(value, path, faults);
        }
    }

    fn text(&self, text: &str, value: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
        let length = || text.chars().count() as u64;
        let source = self.keywords["pattern"].as_str();
        let regex = source.and_then(|source| self.pattern.get_or_init(|| pattern::compile(source).ok()).as_ref());
        if let Some(most) = self.keywords["maxLength"].as_u64().filter(|most| length() > *most) {
            faults.add(CauseKind::TooLong, path, None, &format!("may not be more than {most} bytes"));
        } else if let Some(least) = self.keywords["minLength"].as_u64().filter(|least| length() < *least) {
            faults.invalid(path, value, &format!("{path} in body should be at least {least} chars long"));
        } else if regex.is_some_and(|regex| !regex.is_match(text)) {
            faults.invalid(path, value, &format!("{path} in body should match '{}'", source.unwrap_or_default()));
        }
    }

    fn number(&self, amount: f64, value: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
        for (keyword, exclusive, sign, side) in
            [("minimum", "exclusiveMinimum", 1.0, "greater"), ("maximum", "exclusiveMaximum", -1.0, "less")]
        {
            let (bound, is_exclusive) = (&self.keywords[keyword], self.keywords[exclusive].is_true());
            let margin = bound.as_f64().map(|bound| (amount - bound) * sign);
            if margin.is_some_and(|margin| margin < 0.0 || (is_exclusive && margin == 0.0)) {
                let or_equal = if is_exclusive { "" } else { " or equal to" };
                faults.invalid(path, value, &format!("{path} in body should be {side} than{or_equal} {bound}"));
            }
        }
        // In binary, 0.3 is not quite three times 0.1.
        const TOLERANCE: f64 = 1e-9;
        let factor = &self.keywords["multipleOf"];
        if factor.as_f64().map(|factor| amount / factor).is_some_and(|times| (times - times.round()).abs() > TOLERANCE)
        {
            faults.invalid(path, value, &format!("{path} in body should be a multiple of {factor}"));
        }
    }

    fn count(&self, count: usize, [least, most]: [&str; 2], what: &str, path: &FieldPath<'_>, faults: &mut Faults) {
        let (count, shown) = (count as u64, count.into());
        if let Some(least) = self.keywords[least].as_u64().filter(|least| count < *least) {
            faults.invalid(path, &shown, &format!("{path} in body should have at least {least} {what}"));
        }
        if let Some(most) = self.keywords[most].as_u64().filter(|most| count > *most) {
            let unit = if most == 1 { "item" } else { "items" };
            faults.add(CauseKind::TooMany, path, Some(&shown), &format!("must have at most {most} {unit}"));
        }
    }

    fn junctors(&self, value: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
        let trial = |node: &Node| {
            let mut faults = Faults::default();
            validate::value(node, value, None, path, &mut faults);
            faults
        };
        // How many of the schemas accept the value, and the faults that each finds.
        let trials = |nodes: &[Node]| {
            let outcomes: Vec<Faults> = nodes.iter().map(trial).collect();
            (outcomes.iter().filter(|faults| faults.is_empty()).count(), outcomes)
        };
        // The schema that says most about the value is taken for the one that was meant.
        let closest = |nodes: &[Node], outcomes: Vec<Faults>| {
            let relevance = |node: &Node| node.properties.keys().filter(|name| value.get(name).is_some()).count();
            let ranked =
                nodes.iter().zip(outcomes).min_by_key(|(node, faults)| (!faults.is_empty(), Reverse(relevance(node))));
            ranked.map(|(_, faults)| faults).into_iter()
        };
        let mut refuse = |detail: &str, reasons: &mut dyn Iterator<Item = Faults>| {
            faults.invalid(&NO_FIELD, &"".into(), &format!("\"{path}\" must {detail}"));
            reasons.for_each(|reasons| faults.append(reasons));
        };
        if let (0, outcomes) = trials(&self.any_of)
            && !outcomes.is_empty()
        {
            refuse("validate at least one schema (anyOf)", &mut closest(&self.any_of, outcomes));
        }
        let (passed, outcomes) = trials(&self.one_of);
        if passed != 1 && !outcomes.is_empty() {
            let found = if passed == 0 { "none valid".into() } else { format!("{passed} valid alternatives") };
            refuse(
                &format!("validate one and only one schema (oneOf). Found {found}"),
                &mut closest(&self.one_of, outcomes),
            );
        }
        let (passed, outcomes) = trials(&self.all_of);
        if passed < outcomes.len() {
            let none = if passed == 0 { ". None validated" } else { "" };
            refuse(&format!("validate all the schemas (allOf){none}"), &mut outcomes.into_iter());
        }
        if self.not.as_ref().is_some_and(|node| trial(node).is_empty()) {
            refuse("not validate the schema (not)", &mut std::iter::empty());
        }
    }
}
