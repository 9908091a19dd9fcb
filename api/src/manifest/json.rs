//! JSON with bounds, and with duplicate keys noticed.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Budget, Found, MAX_DEPTH, ManifestError, levels_below, too_deep};
use crate::FieldPath;

/// The values of a text that holds one, or several in a row.
pub(super) fn read(text: &str) -> Result<Vec<Found>, ManifestError> {
    let mut budget = Budget::new();
    // Finding where each value ends takes a pass of its own, which a lone value can do without.
    let alone = read_one(text, 1, &mut budget);
    if !matches!(&alone, Err(error) if error.problem.starts_with("trailing characters")) {
        return Ok(vec![alone?]);
    }
    let (mut documents, mut rest, mut line, mut budget) = (Vec::new(), text, 1, Budget::new());
    while !rest.trim_start().is_empty() {
        let (space, start) = rest.split_at(rest.len() - rest.trim_start().len());
        line += space.matches('\n').count();
        let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(start));
        let raw = raw.map_err(|error| located(&error, line))?.get();
        budget.spend(size_of::<Found>()).map_err(|problem| ManifestError { line, problem })?;
        documents.push(read_one(raw, line, &mut budget)?);
        line += raw.matches('\n').count();
        rest = &start[raw.len()..];
    }
    Ok(documents)
}

fn read_one(text: &str, line: usize, budget: &mut Budget) -> Result<Found, ManifestError> {
    let mut found = Found { line, ..Found::default() };
    let mut parser = serde_json::Deserializer::from_str(text);
    let reader = Reader { found: &mut found, budget, path: &FieldPath::Root, levels: MAX_DEPTH };
    let value = reader.deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    found.document.value = value.map_err(|error| located(&error, line))?;
    Ok(found)
}

fn located(error: &serde_json::Error, first_line: usize) -> ManifestError {
    let message = error.to_string();
    let problem = message.rsplit_once(" at line ").map_or(message.as_str(), |(problem, _)| problem);
    let problem = format!("{problem} (column {} of the JSON)", error.column());
    ManifestError { line: first_line + error.line().saturating_sub(1), problem }
}

struct Reader<'a> {
    found: &'a mut Found,
    budget: &'a mut Budget,
    path: &'a FieldPath<'a>,
    /// How many levels of lists and maps this value may still have.
    levels: usize,
}

impl Reader<'_> {
    fn enter(&mut self, bytes: usize) -> Result<(), String> {
        if self.levels == 0 { Err(too_deep()) } else { self.budget.spend(bytes) }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.budget.spend(Budget::VALUE_BYTES).map_err(Error::custom)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        self.enter(4 * Budget::VALUE_BYTES).map_err(Error::custom)?;
        let mut items = Vec::new();
        loop {
            let path = &self.path.index(items.len());
            let reader = Reader { found: self.found, budget: self.budget, path, levels: self.levels - 1 };
            let Some(item) = source.next_element_seed(reader)? else { return Ok(Value::Array(items)) };
            items.push(item);
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        self.enter(Budget::MAP_BYTES).map_err(Error::custom)?;
        let mut members = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            let (path, levels) = (&self.path.member(&key), levels_below(self.path, &key, self.levels));
            let value = source.next_value_seed(Reader { found: self.found, budget: self.budget, path, levels })?;
            match members.entry(key) {
                Entry::Vacant(entry) => drop(entry.insert(value)),
                Entry::Occupied(mut entry) => {
                    self.found.note_duplicate(&self.path.member(entry.key()), *entry.get() != value);
                    entry.insert(value);
                }
            }
        }
        Ok(Value::Object(members))
    }
}
