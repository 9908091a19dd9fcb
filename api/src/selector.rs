//! Label and field selectors, in their JSON and query-string forms.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use crate::json::null_as_default;
use crate::{Labels, Name};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector: {0}")]
pub struct SelectorError(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// One term of a label selector or of a node selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    #[serde(default, deserialize_with = "null_as_default")]
    pub values: Vec<Name>,
}

impl Requirement {
    /// Whether the term holds of its key's value, `None` if the key is absent.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|wanted| wanted == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

/// A conjunction of requirements. An empty one matches everything; where an absent selector matches
/// nothing, hold an `Option<Selector>`. It deserializes from `matchLabels` and `matchExpressions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector {
    pub requirements: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|term| term.admits(labels.get(&term.key)))
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }
}

/// Requires each of these labels, as a Service's selector does.
impl From<&Labels> for Selector {
    fn from(labels: &Labels) -> Self {
        let term = |(key, value): (&Name, &Name)| Requirement {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        };
        Self { requirements: labels.iter().map(term).collect() }
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Written {
            match_labels: Labels,
            match_expressions: Option<Vec<Requirement>>,
        }
        let written = Written::deserialize(deserializer)?;
        let mut selector = Self::from(&written.match_labels);
        selector.requirements.extend(written.match_expressions.into_iter().flatten());
        selector.requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(selector)
    }
}

/// The query-string form, which is also what `kubectl get -o wide` and the scale subresource show.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, operator, values }) in self.requirements.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let list = values.join(",");
            match operator {
                Operator::In if values.len() == 1 => write!(f, "{comma}{key}={list}"),
                Operator::In => write!(f, "{comma}{key} in ({list})"),
                Operator::NotIn => write!(f, "{comma}{key} notin ({list})"),
                Operator::Exists => write!(f, "{comma}{key}"),
                Operator::DoesNotExist => write!(f, "{comma}!{key}"),
                Operator::Gt => write!(f, "{comma}{key}>{list}"),
                Operator::Lt => write!(f, "{comma}{key}<{list}"),
            }?;
        }
        Ok(())
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut scanner = Scanner(text.trim_start());
        let mut requirements = Vec::new();
        while !scanner.0.is_empty() {
            if !requirements.is_empty() {
                scanner.expect(",")?;
            }
            requirements.push(scanner.requirement()?);
        }
        Ok(Self { requirements })
    }
}

/// The text still to be read, which never starts with white space.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let negated = self.take("!");
        let key = self.word();
        if !crate::names::is_label_key(key) {
            return Err(SelectorError(format!("{key:?} is not a label key")));
        }
        let (operator, values) = if negated {
            (Operator::DoesNotExist, vec![])
        } else if self.0.is_empty() || self.0.starts_with(',') {
            (Operator::Exists, vec![])
        } else if self.take("!=") {
            (Operator::NotIn, vec![self.value()?])
        } else if self.take("==") || self.take("=") {
            (Operator::In, vec![self.value()?])
        } else if self.take(">") {
            (Operator::Gt, vec![self.number()?])
        } else if self.take("<") {
            (Operator::Lt, vec![self.number()?])
        } else {
            match self.word() {
                "in" => (Operator::In, self.list()?),
                "notin" => (Operator::NotIn, self.list()?),
                _ => return Err(SelectorError(format!("expected =, ==, !=, in, notin, > or < after {key:?}"))),
            }
        };
        Ok(Requirement { key: key.into(), operator, values })
    }

    fn list(&mut self) -> Result<Vec<Name>, SelectorError> {
        self.expect("(")?;
        let mut values = vec![self.value()?];
        while self.take(",") {
            values.push(self.value()?);
        }
        self.expect(")")?;
        Ok(values)
    }

    fn number(&mut self) -> Result<Name, SelectorError> {
        let value = self.value()?;
        value.parse::<i64>().map_err(|_| SelectorError(format!("{value:?} is not an integer")))?;
        Ok(value)
    }

    fn value(&mut self) -> Result<Name, SelectorError> {
        match self.word() {
            value if crate::names::is_label_value(value) => Ok(value.into()),
            value => Err(SelectorError(format!("{value:?} is not a label value"))),
        }
    }

    fn word(&mut self) -> &'a str {
        let end = self.0.find(|c: char| c.is_whitespace() || "=!(),<>".contains(c)).unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        self.0 = rest.trim_start();
        word
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<(), SelectorError> {
        if self.take(symbol) { Ok(()) } else { Err(SelectorError(format!("expected {symbol:?} before {:?}", self.0))) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldTerm {
    pub field: Name,
    pub equal: bool,
    pub value: Name,
}

/// `spec.nodeName=a,status.phase!=Failed`. Which fields may be named depends on the kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    pub terms: Vec<FieldTerm>,
}

impl FieldSelector {
    /// The one value that `field` must have, if the selector pins it.
    pub fn required(&self, field: &str) -> Option<&Name> {
        self.terms.iter().find(|term| term.equal && term.field == field).map(|term| &term.value)
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(mut text: &str) -> Result<Self, SelectorError> {
        let mut terms = Vec::new();
        loop {
            text = text.trim_start_matches(',');
            if text.is_empty() {
                return Ok(Self { terms });
            }
            let (field, rest) = text
                .split_once('=')
                .filter(|(field, _)| !field.contains(','))
                .ok_or_else(|| SelectorError(format!("expected FIELD=VALUE or FIELD!=VALUE at {text:?}")))?;
            let (field, equal, rest) = match field.strip_suffix('!') {
                Some(field) => (field, false, rest),
                None => (field, true, rest.strip_prefix('=').unwrap_or(rest)),
            };
            let mut value = String::new();
            let mut characters = rest.chars();
            loop {
                match characters.next() {
                    None | Some(',') => break,
                    Some('=') => return Err(SelectorError(format!("unescaped \"=\" in the value of {field:?}"))),
                    Some('\\') => match characters.next() {
                        Some(escaped @ ('\\' | ',' | '=')) => value.push(escaped),
                        _ => return Err(SelectorError(format!("unknown escape in the value of {field:?}"))),
                    },
                    Some(other) => value.push(other),
                }
            }
            terms.push(FieldTerm { field: field.into(), equal, value: value.into() });
            text = characters.as_str();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_selects_what_it_should() {
        let labels: Labels = [("tier", "web"), ("n", "5"), ("blank", "")].into_iter().collect();
        for (text, want) in [
            ("", true),
            ("tier=web", true),
            (" tier == web , n ", true),
            ("tier!=web", false),
            ("gone!=web", true),
            ("!tier", false),
            ("tier in (db, web),!x", true),
            ("tier notin (web)", false),
            ("blank=", true),
            ("blank in ()", true),
            ("n>4,n<6", true),
            ("n>5", false),
            ("tier>0", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), want, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["tier in web", "a=b,", ",a", "a b", "a=b c", "!a=b", "a in (b", "-a=b", "a=-", "a>x", "a=b=c"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
        for text in ["a", "a,b=c", "a=b=c", r"a=\x"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_json_form_prints_as_a_query() {
        let written = json!({"matchLabels": {"b": "1"}, "matchExpressions": [{"key": "a", "operator": "Exists"}]});
        assert_eq!(Selector::deserialize(written).unwrap().to_string(), "a,b=1");
    }

    #[test]
    fn field_values_may_be_empty_or_escaped() {
        let terms = r"a!=,b==x\,y,,c=1".parse::<FieldSelector>().unwrap().terms;
        let terms: Vec<_> = terms.iter().map(|t| (t.field.as_str(), t.equal, t.value.as_str())).collect();
        assert_eq!(terms, [("a", false, ""), ("b", true, "x,y"), ("c", true, "1")]);
    }

    #[test]
    fn whatever_parses_prints_back_to_itself() {
        const PIECES: [&str; 16] =
            ["a", "b/c", "1", " ", ",", "=", "!", "!=", " in ", " notin ", "(", ")", "<", ">", "é", "\\"];
        let mut parsed = 0;
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(1..8)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            let _ = text.parse::<FieldSelector>();
            if let Ok(selector) = text.parse::<Selector>() {
                parsed += 1;
                assert_eq!(selector.to_string().parse(), Ok(selector), "seed {seed}: {text:?}");
            }
        }
        assert!(parsed > 500, "only {parsed} inputs were valid");
    }
}
