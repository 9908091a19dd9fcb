//! Builds JSON values from a YAML parser's events.
//!
//! Working from events lets scalars mean exactly what they mean to upstream, whose dialect is most of
//! YAML 1.1, and lets an alias be refused by its size before it is expanded.

use foldhash::HashMap;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::{Budget, Found, MAX_DEPTH, ManifestError, levels_below, too_deep};
use crate::FieldPath;

/// The documents that are not empty.
pub(super) fn read(text: &str) -> Result<Vec<Found>, ManifestError> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    let mut reader = Reader {
        events: Parser::new_from_str_with_options(text, options),
        line: 1,
        budget: Budget::new(),
        anchors: HashMap::default(),
        found: Found::default(),
    };
    reader.documents().map_err(|mut problem| {
        // Text copied from a web page often has them. They cannot be seen, and the error comes a line or more later.
        let mut lines = (1..=reader.line).zip(text.lines());
        if let Some((line, _)) = lines.find(|(_, line)| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
            problem += &format!("; line {line} has a no-break space (U+00A0) where YAML needs a plain one");
        }
        ManifestError { line: reader.line, problem }
    })
}

struct Reader<'t> {
    events: Parser<'t, StrInput<'t>>,
    /// Of the latest event.
    line: usize,
    budget: Budget,
    /// Each anchored value, with the bytes that a copy takes.
    anchors: HashMap<usize, (Value, usize)>,
    found: Found,
}

impl<'t> Reader<'t> {
    fn documents(&mut self) -> Result<Vec<Found>, String> {
        let mut documents = Vec::new();
        while let Some(event) = self.next_event()? {
            if event.is_node() {
                self.budget.spend(size_of::<Found>())?;
                self.found.line = self.line;
                self.found.document.value = self.node(event, &FieldPath::Root, MAX_DEPTH)?;
                documents.extend(Some(std::mem::take(&mut self.found)).filter(|found| !found.document.value.is_null()));
            }
        }
        Ok(documents)
    }

    fn next_event(&mut self) -> Result<Option<Event<'t>>, String> {
        match self.events.next().transpose() {
            Ok(next) => Ok(next.map(|(event, span)| {
                self.line = span.start.line();
                event
            })),
            Err(error) => {
                self.line = error.marker().line();
                let problem = error.info();
                Err(if problem.contains("tab") { format!("{problem}; indent YAML with spaces") } else { problem })
            }
        }
    }

    /// The start of the next node in the open list or map, if it has one.
    fn next_node(&mut self) -> Result<Option<Event<'t>>, String> {
        Ok(self.next_event()?.filter(Event::is_node))
    }

    fn node(&mut self, event: Event<'t>, path: &FieldPath<'_>, levels: usize) -> Result<Value, String> {
        let (anchor, budget_before) = (event.anchor_id(), self.budget.0);
        self.budget.spend(Budget::VALUE_BYTES)?;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                self.budget.spend(value.len())?;
                scalar(&value, style, tag.as_deref())?
            }
            Event::Alias { anchor_id, .. } => self.expand(anchor_id, levels)?,
            _ if levels == 0 => return Err(too_deep()),
            Event::SequenceStart { .. } => self.list(path, levels)?,
            _ => self.map(path, levels)?,
        };
        if let Some(anchor) = anchor {
            let bytes = budget_before - self.budget.0;
            self.budget.spend(bytes)?;
            self.anchors.insert(anchor, (value.clone(), bytes));
        }
        Ok(value)
    }

    fn expand(&mut self, anchor: usize, levels: usize) -> Result<Value, String> {
        let (value, bytes) = self.anchors.get(&anchor).ok_or("an alias refers to a value that contains it")?;
        // Aliases count several times over, so that a bomb is refused before it has taken much time.
        self.budget.spend(bytes * 2)?;
        if crate::json::depth(value) > levels { Err(too_deep()) } else { Ok(value.clone()) }
    }

    fn list(&mut self, path: &FieldPath<'_>, levels: usize) -> Result<Value, String> {
        self.budget.spend(4 * Budget::VALUE_BYTES)?;
        let mut items = Vec::new();
        while let Some(event) = self.next_node()? {
            items.push(self.node(event, &path.index(items.len()), levels - 1)?);
        }
        Ok(Value::Array(items))
    }

    fn map(&mut self, path: &FieldPath<'_>, levels: usize) -> Result<Value, String> {
        self.budget.spend(Budget::MAP_BYTES)?;
        let (mut members, mut inherited) = (Map::new(), Vec::new());
        while let Some(event) = self.next_node()? {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.node(event, path, levels - 1)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err("a key must be a string; is this a template that was not rendered?".into()),
            };
            let event = self.next_node()?.ok_or("a key has no value")?;
            match self.node(event, &path.member(&key), levels_below(path, &key, levels))? {
                Value::Array(maps) if is_merge => inherited.extend(maps),
                map if is_merge => inherited.push(map),
                value => {
                    if let Some(earlier) = members.get(&key) {
                        self.found.note_duplicate(&path.member(&key), *earlier != value);
                    }
                    members.insert(key, value);
                }
            }
        }
        for map in inherited {
            let Value::Object(map) = map else { return Err("the value of << must be a map or a list of maps".into()) };
            for (key, value) in map {
                members.entry(key).or_insert(value);
            }
        }
        Ok(Value::Object(members))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let is_typed = match tag {
        Some(tag) => matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")),
        None => matches!(style, ScalarStyle::Plain { .. }),
    };
    Ok(match text {
        _ if !is_typed => text.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ if matches!(text.trim_start_matches(['+', '-']), ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
            return Err("JSON has no infinity or NaN; put the value in quotes".into());
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    match u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+')) {
        Some(amount) if text.starts_with('-') => 0_i64.checked_sub_unsigned(amount).map(Value::from),
        Some(amount) => Some(amount.into()),
        None => text.parse().ok().filter(|amount: &f64| amount.is_finite()).map(crate::json::number),
    }
}
