//! The vocabulary in which validation is written.
//!
//! A [`Field`] is a value, its place in the object, and the list to which its faults go. The place is a
//! chain of references up the stack, which becomes a string only when there is a fault to report, so
//! walking a valid object allocates nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, RangeInclusive};

use kelpie_api::json::Json;
use kelpie_api::{Cause, CauseKind, Quantity};
use serde_json::Value;

use crate::edit::Edit;
use crate::format::Format;

/// More faults than this help nobody, and would let a large request draw a far larger reply.
const MAX_CAUSES: usize = 256;
/// A map's key is the user's text, and is cut to this length in a path.
const MAX_KEY_BYTES: usize = 320;
pub(crate) const MAX_INT32: i64 = i32::MAX as i64;

#[derive(Default)]
struct Findings {
    causes: RefCell<Vec<Cause>>,
    /// Includes those that were dropped.
    count: Cell<usize>,
}

/// Runs `check` on the whole object and returns what it reported.
pub(crate) fn inspect(object: &Value, check: &dyn Fn(Field)) -> Vec<Cause> {
    let findings = Findings::default();
    check(Field { value: object, parent: None, step: Step::Member(""), findings: &findings });
    findings.causes.into_inner()
}

#[derive(Clone, Copy)]
enum Step<'p> {
    Member(&'p str),
    Index(usize),
    Key(&'p str),
}

/// `'v` is the life of the object, `'p` that of the fields above this one.
#[derive(Clone, Copy)]
pub(crate) struct Field<'v, 'p> {
    pub value: &'v Value,
    parent: Option<&'p Field<'p, 'p>>,
    step: Step<'p>,
    findings: &'p Findings,
}

impl Deref for Field<'_, '_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

impl fmt::Display for Field<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(parent) = self.parent else { return Ok(()) };
        match self.step {
            Step::Member(name) if parent.parent.is_none() => f.write_str(name),
            Step::Member(name) => write!(f, "{parent}.{}", shorten(name)),
            Step::Index(index) => write!(f, "{parent}[{index}]"),
            Step::Key(key) => write!(f, "{parent}[{}]", shorten(key)),
        }
    }
}

fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_KEY_BYTES)]
}

/// Moving about.
impl<'v, 'p> Field<'v, 'p> {
    fn child<'c>(&'c self, step: Step<'c>, value: &'v Value) -> Field<'v, 'c> {
        Field { value, parent: Some(self), step, findings: self.findings }
    }

    /// The field at a path of member names joined by dots; null if absent.
    pub fn at<'c>(&'c self, path: &'c str) -> Field<'v, 'c> {
        self.child(Step::Member(path), self.value.dig(path))
    }

    /// The entry of a map, shown as `map[key]`.
    pub fn key<'c>(&'c self, key: &'c str) -> Field<'v, 'c> {
        self.child(Step::Key(key), &self.value[key])
    }

    pub fn item(&self, index: usize) -> Field<'v, '_> {
        self.child(Step::Index(index), &self.value[index])
    }

    /// This value under another name, where upstream reports a path that the object does not have.
    pub fn called(self, name: &'p str) -> Self {
        Self { step: Step::Member(name), ..self }
    }

    /// Another value in this place.
    pub fn holding<'w>(self, value: &'w Value) -> Field<'w, 'p> {
        Field { value, parent: self.parent, step: self.step, findings: self.findings }
    }

    pub fn text(self) -> &'v str {
        self.value.text()
    }

    pub fn list(&self) -> impl Iterator<Item = Field<'v, '_>> {
        (0..self.value.items().len()).map(|index| self.item(index))
    }

    pub fn map(&self) -> impl Iterator<Item = (&'v str, Field<'v, '_>)> {
        self.value.entries().map(|(key, value)| (key.as_str(), self.child(Step::Key(key), value)))
    }

    /// Checks the field at `path`, if it is there.
    pub fn with(self, path: &str, check: impl FnOnce(Field<'v, '_>)) -> Self {
        let field = self.at(path);
        if !field.is_null() {
            check(field);
        }
        self
    }

    /// Checks each item of the list at `path`.
    pub fn each(self, path: &str, mut check: impl FnMut(Field<'v, '_>)) -> Self {
        let list = self.at(path);
        for index in 0..list.value.items().len() {
            check(list.item(index));
        }
        self
    }

    /// Whether `check` reports nothing.
    pub fn passes(self, check: impl FnOnce(Self)) -> bool {
        let before = self.findings.count.get();
        check(self);
        self.findings.count.get() == before
    }
}

/// Reporting.
impl Field<'_, '_> {
    fn record(self, cause: &dyn Fn() -> Cause) {
        if self.findings.count.replace(self.findings.count.get() + 1) < MAX_CAUSES {
            let (cause, mut causes) = (cause(), self.findings.causes.borrow_mut());
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
    }

    pub fn report(self, kind: CauseKind, shown: Option<&Value>, detail: &str) {
        self.record(&|| Cause::new(kind, self, shown, detail));
    }

    pub fn warn(self, text: &str) {
        self.record(&|| Cause { field: self.to_string(), message: text.to_owned(), ..Cause::default() });
    }

    /// Warns that Kelpie keeps this field and does nothing about it, unless it is absent, false or empty.
    pub fn only_stored(self, consequence: &str) {
        if (self.is_object() || !self.is_blank()) && *self != false {
            self.warn(&format!("stored but not acted on: {consequence}"));
        }
    }

    pub fn invalid(self, detail: &str) {
        self.report(CauseKind::Invalid, Some(self.value), detail);
    }

    pub fn invalid_text(self, text: &str, detail: &str) {
        self.report(CauseKind::Invalid, Some(&text.into()), detail);
    }

    pub fn missing(self, detail: &str) {
        self.report(CauseKind::Required, None, detail);
    }

    pub fn forbidden(self, detail: &str) {
        self.report(CauseKind::Forbidden, None, detail);
    }

    pub fn duplicate(self) {
        self.report(CauseKind::Duplicate, Some(self.value), "");
    }

    pub fn not_found(self) {
        self.report(CauseKind::NotFound, Some(self.value), "");
    }

    pub fn too_long(self, most: usize) {
        self.report(CauseKind::TooLong, None, &format!("may not be more than {most} bytes"));
    }

    pub fn unsupported(self, supported: &[&str]) {
        let shown = if self.is_null() { &Value::from("") } else { self.value };
        let detail = format!("supported values: \"{}\"", supported.join("\", \""));
        self.report(CauseKind::NotSupported, Some(shown), &detail);
    }
}

/// Rules. Those that do not say "required", "needed" or "must" pass a field that is absent.
impl<'v> Field<'v, '_> {
    /// Once a blank field is reported, further rules in the chain see it as absent.
    pub fn required(self) -> Self {
        if !self.is_blank() {
            return self;
        }
        self.missing("");
        self.holding(&Value::Null)
    }

    /// As [`Self::required`], for an optional string: an empty one is left for further rules to judge.
    pub fn needed(self) -> Self {
        if self.is_null() {
            self.missing("");
        }
        self
    }

    pub fn requires(self, paths: &[&str]) -> Self {
        for path in paths {
            self.at(path).required();
        }
        self
    }

    /// For a string that is written even when empty: further rules see an empty one as absent.
    pub fn unless_blank(self) -> Self {
        if self.is_blank() { self.holding(&Value::Null) } else { self }
    }

    pub fn forbid(self, why: &str) {
        if !self.is_null() {
            self.forbidden(why);
        }
    }

    pub fn is(self, format: Format) -> Self {
        if self.is_null() { self } else { self.must_be(format) }
    }

    pub fn must_be(self, format: Format) -> Self {
        self.text_is(self.text(), format)
    }

    /// Checks a text that belongs to this field without being its value, such as a key.
    pub fn text_is(self, text: &str, format: Format) -> Self {
        if let Some(fault) = format.fault(text) {
            self.invalid_text(text, &fault);
        }
        self
    }

    /// Checks the items of a list of strings, each at its index.
    pub fn all_are(self, format: Format) -> Self {
        for item in self.list() {
            item.must_be(format);
        }
        self
    }

    pub fn one_of(self, supported: &[&str]) -> Self {
        if self.is_null() { self } else { self.must_be_one_of(supported) }
    }

    pub fn must_be_one_of(self, supported: &[&str]) -> Self {
        if !supported.contains(&self.text()) {
            self.unsupported(supported);
        }
        self
    }

    /// As [`Self::one_of`], where upstream calls another value invalid rather than unsupported.
    pub fn among(self, allowed: &[&str]) -> Self {
        if !self.is_null() && !allowed.contains(&self.text()) {
            self.invalid(&format!("must be one of \"{}\"", allowed.join("\", \"")));
        }
        self
    }

    pub fn at_least(self, least: i64) -> Self {
        if self.as_i64().is_some_and(|number| number < least) {
            self.invalid(&format!("must be greater than or equal to {least}"));
        }
        self
    }

    pub fn non_negative(self) -> Self {
        self.at_least(0)
    }

    pub fn all_non_negative(self, paths: &[&str]) -> Self {
        for path in paths {
            self.at(path).non_negative();
        }
        self
    }

    pub fn between(self, range: RangeInclusive<i64>) -> Self {
        if self.as_i64().is_some_and(|number| !range.contains(&number)) {
            self.invalid(&format!("must be between {} and {}, inclusive", range.start(), range.end()));
        }
        self
    }

    pub fn port(self) -> Self {
        self.between(1..=65535)
    }

    pub fn non_negative_amount(self) -> Self {
        if self.text().starts_with('-') {
            self.invalid("must be greater than or equal to 0");
        }
        self
    }

    pub fn positive_amount(self) -> Self {
        if self.quantity().is_some_and(|amount| amount <= Quantity::default()) {
            self.invalid("must be greater than zero");
        }
        self
    }

    pub fn max_bytes(self, most: usize) -> Self {
        if self.text().len() > most {
            self.too_long(most);
        }
        self
    }

    pub fn max_items(self, most: usize) -> Self {
        let count = self.value.items().len();
        if count > most {
            self.report(CauseKind::TooMany, Some(&count.into()), &format!("must have at most {most} items"));
        }
        self
    }

    /// Reports a text that `seen` already holds.
    pub fn unique(self, seen: &mut BTreeSet<&'v str>) -> Self {
        if !self.is_null() && !seen.insert(self.text()) {
            self.duplicate();
        }
        self
    }

    /// Those of `keys` that are present.
    pub fn present<'k>(self, keys: &'k [&'k str]) -> impl Iterator<Item = &'k str> + use<'v, 'k> {
        let value = self.value;
        keys.iter().copied().filter(move |key| value.has(key))
    }

    /// A union: the first member that is present is returned, and each later one is forbidden.
    pub fn choice<'k>(self, keys: &'k [&'k str], what: &str) -> Option<&'k str> {
        let mut present = self.present(keys);
        let chosen = present.next();
        for extra in present {
            self.at(extra).forbidden(&format!("may not specify more than 1 {what}"));
        }
        if chosen.is_none() {
            self.missing(&format!("must specify a {what}"));
        }
        chosen
    }

    /// Each of `paths` must be what it is in `old`.
    pub fn immutable(self, old: &Value, paths: &[&str]) -> Self {
        for path in paths.iter().filter(|path| self.dig(path) != old.dig(path)) {
            self.at(path).invalid("field is immutable");
        }
        self
    }

    /// As [`Self::immutable`], where upstream calls a change forbidden rather than invalid.
    pub fn frozen(self, old: &Value, paths: &[&str], why: &str) -> Self {
        for path in paths.iter().filter(|path| self.dig(path) != old.dig(path)) {
            self.at(path).forbidden(why);
        }
        self
    }
}
