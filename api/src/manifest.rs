//! YAML and JSON as people save them, read as kubectl and upstream's server read them, within bounds.

mod json;
mod yaml;

use std::borrow::Cow;

use serde_json::Value;

use crate::FieldPath;
use crate::json::Json;

/// Deep enough for the largest definitions in use, and so far below `serde_json`'s own limit of 128
/// that an object can still be read inside a list or a review.
pub const MAX_DEPTH: usize = 100;

/// Why a text could not be read. It quotes no value, since the text may be a Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ManifestError {
    /// Counted from 1.
    pub line: usize,
    pub problem: String,
}

/// One value of a text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub value: Value,
    /// The paths of keys that were given twice. The last value is the one kept.
    pub duplicates: Vec<String>,
}

/// The objects in a file of YAML documents or JSON values, with lists unwrapped and empty documents skipped.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>, ManifestError> {
    let mut objects = Vec::new();
    for found in read_any(&text_of(bytes)?)? {
        let fail = |problem| ManifestError { line: found.line, problem };
        if let Some(path) = found.contradiction {
            return Err(fail(format!("this document gives {path} twice, with different values; remove one")));
        }
        unwrap_lists(found.document.value, &mut objects).map_err(fail)?;
    }
    Ok(objects)
}

/// The one value in a JSON request body.
pub fn json_body(bytes: &[u8]) -> Result<Document, ManifestError> {
    only(json::read(&text_of(bytes)?)?)
}

/// The one value in a YAML request body, which may well be JSON.
pub fn yaml_body(bytes: &[u8]) -> Result<Document, ManifestError> {
    only(read_any(&text_of(bytes)?)?)
}

/// A document, and what only files are judged by.
#[derive(Default)]
struct Found {
    document: Document,
    line: usize,
    /// A key that was given two different values.
    contradiction: Option<String>,
}

impl Found {
    fn note_duplicate(&mut self, path: &FieldPath<'_>, differs: bool) {
        /// More would only lengthen the reply.
        const MAX_DUPLICATES: usize = 100;
        if self.document.duplicates.len() < MAX_DUPLICATES {
            self.document.duplicates.push(path.to_string());
        }
        if differs && self.contradiction.is_none() {
            self.contradiction = Some(path.to_string());
        }
    }
}

/// The memory that the values of one text may still take. A few bytes of text can stand for a map,
/// and through aliases for any number of them, so the length of the text is no bound.
struct Budget(usize);

impl Budget {
    const BYTES: usize = 64 << 20;
    const VALUE_BYTES: usize = size_of::<Value>();
    /// The first node of a B-tree, which has room for eleven entries.
    const MAP_BYTES: usize = 640;

    fn new() -> Self {
        Self(Self::BYTES)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let too_large =
            || format!("too many values: with aliases expanded they would take over {} MiB", Self::BYTES >> 20);
        self.0 = self.0.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}

/// How many levels a member may nest, if its parent may nest `levels`.
fn levels_below(parent: &FieldPath<'_>, key: &str, levels: usize) -> usize {
    /// `metadata.managedFields` mirrors the whole object a few levels down, and must be writable back.
    const MIRROR_OFFSET: usize = 8;
    if parent.is_root() && key == "metadata" { levels + MIRROR_OFFSET } else { levels - 1 }
}

fn too_deep() -> String {
    format!("values are nested too deeply: the limit is {MAX_DEPTH} levels")
}

fn read_any(text: &str) -> Result<Vec<Found>, ManifestError> {
    if !text.trim_start().starts_with('{') {
        return yaml::read(text);
    }
    // JSON is tried first: it is faster, and its escapes, tabs and streams are not all YAML.
    let has_quoted_key = text.trim_start()[1..].trim_start().starts_with('"');
    json::read(text)
        .or_else(|as_json| yaml::read(text).map_err(|as_yaml| if has_quoted_key { as_json } else { as_yaml }))
}

fn only(documents: Vec<Found>) -> Result<Document, ManifestError> {
    let mut documents = documents.into_iter();
    match (documents.next(), documents.next()) {
        (Some(first), None) => Ok(first.document),
        (_, Some(second)) => Err(ManifestError {
            line: second.line,
            problem: "a second document starts here; send one at a time".into(),
        }),
        (None, _) => Err(ManifestError { line: 1, problem: "the body is empty".into() }),
    }
}

fn unwrap_lists(mut value: Value, objects: &mut Vec<Value>) -> Result<(), String> {
    if !value.is_object() {
        return Err("a document must be an object, with an apiVersion and a kind".into());
    }
    let listed_kind = value["kind"].text().strip_suffix("List").map(str::to_owned);
    let Some(listed_kind) = listed_kind.filter(|kind| kind.is_empty() || value.get("items").is_some()) else {
        objects.push(value);
        return Ok(());
    };
    let items = match value.remove("items") {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => Vec::new(),
        Some(_) => return Err("the items of a List must be a list".into()),
    };
    for mut item in items {
        // The items of a `PodList` may leave out what they are.
        if item.is_object() && item["kind"].is_null() && !listed_kind.is_empty() {
            (item["kind"], item["apiVersion"]) = (listed_kind.as_str().into(), value["apiVersion"].clone());
        }
        unwrap_lists(item, objects)?;
    }
    Ok(())
}

/// UTF-8 or UTF-16 of either order, without its byte order mark.
fn text_of(bytes: &[u8]) -> Result<Cow<'_, str>, ManifestError> {
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(Cow::Borrowed(text.trim_start_matches('\u{feff}'))),
            Err(error) => Err(not_text(&bytes[..error.valid_up_to()])),
        },
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, ManifestError> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| not_text(text.as_bytes()))?);
    }
    if odd.is_empty() { Ok(Cow::Owned(text)) } else { Err(not_text(text.as_bytes())) }
}

fn not_text(readable: &[u8]) -> ManifestError {
    let line = 1 + readable.iter().filter(|byte| **byte == b'\n').count();
    ManifestError { line, problem: "the text is neither UTF-8 nor UTF-16; save it as UTF-8".into() }
}

#[cfg(test)]
mod tests;
