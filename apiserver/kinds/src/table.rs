//! The columns that `kubectl get` prints, which the server computes.

use std::borrow::Cow;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use serde::Serialize;
use serde_json::Value;

use crate::edit::Edit;

/// An entry of a Table's `columnDefinitions`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Column {
    pub name: Cow<'static, str>,
    #[serde(rename = "type")]
    pub kind: Cow<'static, str>,
    pub format: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// Above zero for columns that only `-o wide` shows.
    pub priority: i32,
}

/// Where a column's cells come from. The strings are paths, unless named otherwise.
#[derive(Clone, Copy)]
pub(crate) enum Cell {
    Text(&'static str),
    /// With what to show when it is blank.
    TextOr(&'static str, &'static str),
    Int(&'static str),
    Flag(&'static str),
    /// The length of a list or a map.
    Count(&'static str),
    Age(&'static str),
    Computed(fn(&Value) -> Value),
    Timed(fn(&Value, Timestamp) -> String),
}

/// A column and how to fill it.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    name: &'static str,
    kind: &'static str,
    description: &'static str,
    wide: bool,
    cell: Cell,
}

pub(crate) const NONE: &str = "<none>";
pub(crate) const UNSET: &str = "<unset>";
const CREATED: &str = "metadata.creationTimestamp";
pub(crate) const NAME: Layout = column("Name", Cell::Text("metadata.name")).about("Unique within its namespace.");
pub(crate) const AGE: Layout = column("Age", Cell::Age(CREATED)).about("The time since the object was created.");
pub(crate) const CREATED_AT: Layout = column("Created At", Cell::Text(CREATED)).typed("date");

pub(crate) const fn column(name: &'static str, cell: Cell) -> Layout {
    let kind = match cell {
        Cell::Int(_) | Cell::Count(_) => "integer",
        Cell::Flag(_) => "boolean",
        _ => "string",
    };
    Layout { name, kind, description: "", wide: false, cell }
}

impl Layout {
    pub const fn wide(self) -> Self {
        Self { wide: true, ..self }
    }

    /// Upstream declares some columns of numbers as strings.
    pub const fn typed(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    const fn about(self, description: &'static str) -> Self {
        Self { description, ..self }
    }

    pub fn column(&self) -> Column {
        Column {
            name: self.name.into(),
            kind: self.kind.into(),
            format: if self.name == NAME.name { "name" } else { "" }.into(),
            description: self.description.into(),
            priority: self.wide.into(),
        }
    }

    pub fn cell(&self, object: &Value, now: Timestamp) -> Value {
        match self.cell {
            Cell::Text(path) => object.dig(path).text().into(),
            Cell::TextOr(path, blank) => {
                Some(object.dig(path)).filter(|found| !found.is_blank()).map_or(blank.into(), Value::clone)
            }
            Cell::Int(path) => object.dig(path).int().into(),
            Cell::Flag(path) => object.dig(path).is_true().into(),
            Cell::Count(path) => (object.dig(path).items().len() + object.dig(path).entries().count()).into(),
            Cell::Age(path) => age(object.dig(path), now).into(),
            Cell::Computed(read) => read(object),
            Cell::Timed(read) => read(object, now).into(),
        }
    }
}

pub fn name_column() -> Column {
    NAME.column()
}

/// The columns of a custom kind that declares none.
pub fn default_columns() -> Vec<Column> {
    vec![NAME.column(), AGE.typed("date").column()]
}

pub fn default_cells(object: &Value, now: Timestamp) -> Vec<Value> {
    vec![NAME.cell(object, now), AGE.cell(object, now)]
}

const SCALE: [Layout; 4] =
    [NAME, column("Desired", Cell::Int("spec.replicas")), column("Available", Cell::Int("status.replicas")), AGE];

pub fn scale_columns() -> Vec<Column> {
    SCALE.iter().map(Layout::column).collect()
}

pub fn scale_cells(scale: &Value, now: Timestamp) -> Vec<Value> {
    SCALE.iter().map(|layout| layout.cell(scale, now)).collect()
}

/// How long ago a timestamp was, such as `5m30s` or `12d`.
pub fn age(time: &Value, now: Timestamp) -> String {
    Time::parse(time.text()).map_or_else(|| "<unknown>".into(), |time| duration(now.as_second() - time.unix()))
}

/// Two or three significant digits, in at most two units.
pub(crate) fn duration(seconds: i64) -> String {
    type Unit = (i64, char);
    const SECOND: Unit = (1, 's');
    const MINUTE: Unit = (60, 'm');
    const HOUR: Unit = (3600, 'h');
    const DAY: Unit = (24 * HOUR.0, 'd');
    const YEAR: Unit = (365 * DAY.0, 'y');
    /// Below each bound: the unit, and the unit of the remainder if that is shown.
    const STEPS: [(i64, Unit, Option<Unit>); 8] = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    // A second in the future is skew between clocks; more is a wrong time.
    if seconds < -1 {
        return "<invalid>".into();
    }
    let seconds = seconds.max(0);
    let (_, (size, unit), minor) = STEPS.into_iter().find(|step| seconds < step.0).unwrap_or((0, YEAR, None));
    match minor.map(|(minor_size, minor_unit)| (seconds % size / minor_size, minor_unit)) {
        Some((rest @ 1.., minor_unit)) => format!("{}{unit}{rest}{minor_unit}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}

/// A cell of `text`, or of `blank` if there is none.
pub(crate) fn or(text: impl AsRef<str>, blank: &str) -> Value {
    if text.as_ref().is_empty() { blank } else { text.as_ref() }.into()
}

/// The member `key` of each item, joined by commas.
pub(crate) fn join_members(list: &Value, key: &str) -> String {
    list.items().iter().map(|item| item[key].text()).collect::<Vec<_>>().join(",")
}

pub(crate) fn join(list: &Value) -> String {
    list.items().iter().map(Json::text).collect::<Vec<_>>().join(",")
}

/// The first three items, and how many more there are of `count` in all.
pub(crate) fn first_few(items: &[String], count: usize) -> String {
    let shown = items[..items.len().min(3)].join(",");
    if count > 3 { format!("{shown} + {} more...", count - 3) } else { shown }
}

/// A number or a string, as it would be typed.
pub(crate) fn plain(value: &Value) -> String {
    if value.is_number() { value.to_string() } else { value.text().into() }
}

/// The condition of one type in an object's status, or null.
pub(crate) fn condition<'v>(object: &'v Value, kind: &str) -> &'v Value {
    object["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub(crate) fn holds(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    object["metadata"].has("deletionTimestamp")
}
