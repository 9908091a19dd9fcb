//! How objects, counts and times are put into sentences and commands.

use std::borrow::Cow;

use kelpie_api::{Key, Kind, Name};
use kelpie_client::Object;
use serde::Serialize;

/// A list in a sentence names this many items, and counts the rest.
const MAX_NAMED: usize = 4;

/// An object, as answers name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Subject {
    pub kind: Name,
    pub group: Name,
    pub namespace: Name,
    pub name: Name,
}

impl Subject {
    pub fn new(kind: &Kind, key: &Key) -> Self {
        let Key { namespace, name } = key.clone();
        Self { kind: kind.kind.clone(), group: kind.group.clone(), namespace, name }
    }

    pub fn of(object: &Object) -> Self {
        Self::new(&object.kind, &object.meta.key())
    }

    /// `pod/web`, with its namespace if the reader has another in mind.
    pub fn seen_from(&self, namespace: &str) -> String {
        let label = format!("{}/{}", self.kind.to_lowercase(), self.name);
        if self.namespace.is_empty() || self.namespace == namespace {
            label
        } else {
            format!("{label} (in {})", self.namespace)
        }
    }

    /// `pod/web -n shop`, fit to be pasted into a shell.
    pub fn argument(&self) -> String {
        // Custom groups have a dot, and their kinds may share a name with any other.
        let group = if self.group.contains('.') { format!(".{}", self.group) } else { String::new() };
        let path = format!("{}{group}/{}", self.kind.to_lowercase(), self.name);
        let scope = if self.namespace.is_empty() { String::new() } else { format!(" -n {}", self.namespace) };
        format!("{}{scope}", quoted(&path))
    }
}

pub fn label(object: &Object) -> String {
    Subject::of(object).seen_from(&object.meta.namespace)
}

pub fn argument(object: &Object) -> String {
    Subject::of(object).argument()
}

/// One word of a shell command.
pub fn quoted(word: &str) -> Cow<'_, str> {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:=".contains(&byte));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}

/// Users' text on one line of a terminal: it can neither move the cursor nor turn the line around.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => safe.push(' '),
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe.extend(character.escape_unicode());
            }
            _ => safe.push(character),
        }
    }
    safe
}

pub fn shortened(text: &str, max_chars: usize) -> Cow<'_, str> {
    text.char_indices().nth(max_chars).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

/// `1 pod`, `2 pods`.
pub fn count(number: impl TryInto<i64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(i64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b and c`.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<String> = items.by_ref().take(MAX_NAMED).map(|item| item.to_string()).collect();
    named.extend(Some(items.count()).filter(|rest| *rest > 0).map(|rest| format!("{rest} more")));
    match named.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => named.concat(),
    }
}

pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// Somebody else's message as the end of a sentence: `: message`, or nothing.
pub fn detail(message: &str) -> String {
    let message = message.trim().trim_end_matches('.');
    if message.is_empty() { String::new() } else { format!(": {}", shortened(message, 400)) }
}

#[cfg(test)]
mod tests {
    use kelpie_api::kinds;

    use super::*;

    #[test]
    fn users_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J \u{202e}é");
        let role = Subject::new(&kinds::ROLE, &Key::new("shop", "it's $(x)"));
        assert_eq!(role.argument(), r"'role.rbac.authorization.k8s.io/it'\''s $(x)' -n shop");
    }

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!([0, 1, 2, 6].map(|end| list(0..end)), ["", "0", "0 and 1", "0, 1, 2, 3 and 2 more"]);
    }
}
