//! The list in `metadata.managedFields`.

use std::collections::BTreeMap;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use serde_json::{Map, Value};

use super::changes::Changes;
use super::set::FieldSet;
use super::{MANAGED_FIELDS, Writer};

/// Clients that name themselves anew on each run would otherwise grow the list without end.
const MAX_UPDATERS: usize = 10;
/// The manager into which the oldest updaters are folded.
const ANCIENT: &str = "ancient-changes";

pub struct Entry {
    pub manager: String,
    pub is_apply: bool,
    pub subresource: String,
    pub api_version: String,
    /// In RFC 3339 and UTC, so that it sorts; or empty.
    time: String,
    pub fields: FieldSet,
}

/// An applier is one manager in all versions, since its last configuration must be found again.
type Identity<'a> = (&'a str, bool, &'a str, &'a str);

fn identity<'a>(manager: &'a str, is_apply: bool, subresource: &'a str, api_version: &'a str) -> Identity<'a> {
    (manager, is_apply, subresource, if is_apply { "" } else { api_version })
}

impl Entry {
    fn new(writer: &Writer<'_>, is_apply: bool, api_version: &str) -> Self {
        let (manager, subresource, api_version) =
            (writer.manager.into(), writer.subresource.into(), api_version.into());
        Self { manager, is_apply, subresource, api_version, time: String::new(), fields: FieldSet::default() }
    }

    fn from_stored(mut entry: Value) -> Self {
        let mut text = |key| match entry.get_mut(key) {
            Some(Value::String(text)) => std::mem::take(text),
            _ => String::new(),
        };
        Self {
            manager: text("manager"),
            is_apply: text("operation") == "Apply",
            subresource: text("subresource"),
            api_version: text("apiVersion"),
            time: text("time"),
            fields: FieldSet::from_stored(entry.remove("fieldsV1").unwrap_or_default()),
        }
    }

    fn from_client(entry: Value) -> Option<Self> {
        let is_sound = matches!(entry["operation"].text(), "Apply" | "Update")
            && entry["fieldsType"] == "FieldsV1"
            && !entry["apiVersion"].text().is_empty();
        let fields = entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::from_client)?;
        is_sound.then(|| Self { fields, ..Self::from_stored(entry) })
    }

    fn into_value(self) -> Value {
        let mut entry = Map::new();
        let operation = if self.is_apply { "Apply" } else { "Update" };
        for (key, text) in [
            ("apiVersion", self.api_version),
            ("fieldsType", "FieldsV1".into()),
            ("manager", self.manager),
            ("operation", operation.into()),
            ("subresource", self.subresource),
            ("time", self.time),
        ] {
            if !text.is_empty() {
                entry.insert(key.into(), text.into());
            }
        }
        entry.insert("fieldsV1".into(), self.fields.into_value());
        Value::Object(entry)
    }

    fn identity(&self) -> Identity<'_> {
        identity(&self.manager, self.is_apply, &self.subresource, &self.api_version)
    }

    pub fn touch(&mut self, now: Time) {
        self.time = now.to_string();
    }
}

#[derive(Default)]
pub struct Entries(Vec<Entry>);

impl Entries {
    pub fn of(object: &Value) -> Self {
        Self(object["metadata"][MANAGED_FIELDS].items().iter().cloned().map(Entry::from_stored).collect())
    }

    /// The entries that a write starts from: the client's own if they make sense, or else the stored ones.
    /// Most clients send back what they read, and old ones drop the field without meaning to.
    /// A subresource cannot write it at all.
    pub fn choose(written: Option<Value>, live: Option<&Value>, writer: &Writer<'_>) -> Self {
        let stored = || live.map(Self::of).unwrap_or_default();
        let Some(Value::Array(written)) = written else { return stored() };
        if live.is_some_and(|live| live["metadata"][MANAGED_FIELDS].items() == written) {
            return Self(written.into_iter().map(Entry::from_stored).collect());
        }
        if !writer.subresource.is_empty() {
            return stored();
        }
        if matches!(&written[..], [Value::Object(only)] if only.is_empty()) {
            return Self::default();
        }
        let Some(mut entries) = written.into_iter().rev().map(Entry::from_client).collect::<Option<Vec<_>>>() else {
            return stored();
        };
        entries.sort_by(|left, right| left.identity().cmp(&right.identity()));
        entries.dedup_by(|left, right| left.identity() == right.identity());
        Self(entries)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter()
    }

    /// Removes the writer's entry, or makes one that owns nothing.
    pub fn take(&mut self, writer: &Writer<'_>, is_apply: bool, api_version: &str) -> Entry {
        let wanted = identity(writer.manager, is_apply, writer.subresource, api_version);
        match self.0.iter().position(|entry| entry.identity() == wanted) {
            Some(position) => self.0.swap_remove(position),
            None => Entry::new(writer, is_apply, api_version),
        }
    }

    pub fn push(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    /// Takes what a write changed or removed away from all who owned it.
    pub fn disown(&mut self, changes: &Changes) {
        for entry in &mut self.0 {
            entry.fields.subtract(&changes.changed);
            entry.fields.subtract(&changes.removed);
        }
    }

    pub fn update(&mut self, changes: Changes, writer: &Writer<'_>, api_version: &str) {
        let mut own = self.take(writer, false, api_version);
        self.disown(&changes);
        own.fields.subtract(&changes.removed);
        if !changes.changed.is_empty() {
            own.fields.add(changes.changed);
            own.touch(writer.now);
        }
        self.push(own);
    }

    /// Writes the list into an object that has none.
    pub fn store(mut self, object: &mut Value) {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        self.fold_oldest_updaters();
        if !self.is_empty() {
            *object.member_mut("metadata").member_mut(MANAGED_FIELDS) =
                self.0.into_iter().map(Entry::into_value).collect();
        }
    }

    /// Appliers first, then from the oldest.
    fn sort(&mut self) {
        fn rank(entry: &Entry) -> (bool, [&str; 4]) {
            (!entry.is_apply, [&entry.time, &entry.manager, &entry.api_version, &entry.subresource])
        }
        self.0.sort_by(|left, right| rank(left).cmp(&rank(right)));
    }

    fn fold_oldest_updaters(&mut self) {
        let first = self.0.partition_point(|entry| entry.is_apply);
        if self.0.len() - first <= MAX_UPDATERS {
            return;
        }
        let (folded, mut recent): (Vec<_>, Vec<_>) = self.0.drain(first..).partition(|entry| entry.manager == ANCIENT);
        let excess = recent.len().saturating_sub(MAX_UPDATERS - 1);
        let ancient = folded.into_iter().chain(recent.drain(..excess)).reduce(|older, mut newer| {
            let mut fields = older.fields;
            fields.add(std::mem::take(&mut newer.fields));
            Entry { fields, ..newer }
        });
        self.0.extend(ancient.map(|entry| Entry { manager: ANCIENT.into(), subresource: String::new(), ..entry }));
        self.0.extend(recent);
        self.sort();
    }
}

pub fn equal_apart_from_times(left: &[Value], right: &[Value]) -> bool {
    fn by_identity(entries: &[Value]) -> BTreeMap<[&str; 4], &Value> {
        let keys = ["manager", "operation", "subresource", "apiVersion"];
        entries.iter().map(|entry| (keys.map(|key| entry[key].text()), &entry["fieldsV1"])).collect()
    }
    by_identity(left) == by_identity(right)
}
