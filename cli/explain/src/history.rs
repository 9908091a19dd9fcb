//! The recent changes to one name: when, by whom, and which fields.

mod diff;

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kelpie_api::{Key, Kind, kinds};
use kelpie_proto::control::past_change::Verb;
use kelpie_proto::{control, store};
use serde::Serialize;
use serde_json::Value;

use self::diff::{Difference, diff};
use crate::words::{Subject, count, printable, span};

/// A longer diff is cut short in text, where it would bury the other changes.
const MAX_PRINTED_FIELDS: usize = 40;

/// The answer of `kelpie history`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    #[serde(flatten)]
    subject: Subject,
    /// Oldest first.
    changes: Vec<Change>,
    /// Older changes that history holds, and the limit left out.
    omitted: u64,
    /// History holds every change after this time and revision.
    since: Timestamp,
    since_revision: u64,
    /// Why no fields are shown.
    withheld: Option<&'static str>,
}

#[derive(Serialize)]
struct Change {
    revision: u64,
    action: &'static str,
    /// These four are null for a change that an older version of Kelpie wrote.
    time: Option<Timestamp>,
    user: Option<String>,
    program: Option<String>,
    author: Option<String>,
    fields: Vec<Difference>,
}

/// A built-in controller goes by its own name. Anybody can claim a program's name, so others go by their user's.
pub fn author(origin: &store::Origin) -> String {
    match (origin.user.as_str(), origin.program.as_str()) {
        (kelpie_proto::identity::CONTROLLER_MANAGER_USER, controller) => controller.to_owned(),
        (user, "") => user.to_owned(),
        (user, program) => format!("{user} ({program})"),
    }
}

impl History {
    pub(crate) fn new(kind: &Kind, key: &Key, history: control::History) -> Self {
        let parse = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap_or_default();
        let time = |micros| Timestamp::from_microsecond(micros).unwrap_or_default();
        let mut before = parse(&history.before);
        let tell = |change: &control::PastChange| {
            let (after, origin) = (parse(&change.object), change.origin.as_ref());
            let marked = |version: &Value| !version["metadata"]["deletionTimestamp"].is_null();
            let (action, mut fields) = match change.verb() {
                Verb::Created => ("created", diff(&Value::Null, &after)),
                Verb::Deleted => ("deleted", Vec::new()),
                _ if marked(&after) && !marked(&before) => ("marked for deletion", diff(&before, &after)),
                _ => ("updated", diff(&before, &after)),
            };
            // The change has a time of its own.
            if !fields.iter().all(Difference::is_condition_time) {
                fields.retain(|field| !field.is_condition_time());
            }
            before = after;
            Change {
                revision: change.revision,
                action,
                time: origin.map(|origin| time(origin.time_us)),
                user: origin.map(|origin| origin.user.clone()),
                program: origin.map(|origin| origin.program.clone()),
                author: origin.map(author),
                fields,
            }
        };
        let withheld = match kind.is(&kinds::SECRET) {
            true => "A Secret's history shows only who and when.",
            false => "Earlier versions need the right to list or watch this kind, so only who and when are shown.",
        };
        Self {
            subject: Subject::new(kind, key),
            changes: history.changes.iter().map(tell).collect(),
            omitted: history.omitted,
            since: time(history.floor_time_us),
            since_revision: history.floor_revision,
            withheld: history.withheld.then_some(withheld),
        }
    }

    /// Keeps the latest changes that touched more than the status.
    pub(crate) fn without_status(mut self, limit: usize) -> Self {
        let is_news = |change: &Change| change.fields.is_empty() || !change.fields.iter().all(Difference::is_in_status);
        self.changes.retain(is_news);
        self.changes.iter_mut().for_each(|change| change.fields.retain(|field| !field.is_in_status()));
        self.omitted += self.changes.drain(..self.changes.len().saturating_sub(limit)).count() as u64;
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.omitted == 0
    }

    /// Who deleted the object and when, if that was the last change.
    pub(crate) fn deletion(&self) -> Option<String> {
        let last = self.changes.last().filter(|change| change.action == "deleted")?;
        Some(format!("it was deleted {} ago by {}", age(last.time?), last.author.as_ref()?))
    }

    pub(crate) fn reach(&self) -> String {
        let since = self.since.to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z");
        format!("History reaches back {}, to {since} (revision {}).", age(self.since), self.since_revision)
    }
}

fn age(time: Timestamp) -> String {
    span(Timestamp::now().as_second() - time.as_second())
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = printable(&self.subject.seen_from(&self.subject.namespace));
        match (self.changes.len(), self.omitted) {
            (0, 0) => writeln!(f, "{name} has not changed as far back as history reaches.")?,
            (shown, 0) => writeln!(f, "{name}: {}", count(shown, "change"))?,
            (shown, omitted) => writeln!(
                f,
                "{name}: the last {shown} of {} (--limit shows more)",
                count(shown as u64 + omitted, "change")
            )?,
        }
        for Change { revision, action, time, author, fields, .. } in &self.changes {
            let time = time.map(|time| time.to_zoned_datetime(TimeZone::system()).strftime("%F %T%.3f").to_string());
            let (time, author) = (time.as_deref().unwrap_or("time unknown"), author.as_deref().unwrap_or("somebody"));
            writeln!(f, "{time}  {action} by {}  (revision {revision})", printable(author))?;
            // A new object's fields are its manifest, which is not news.
            let fields = if *action == "created" { &[][..] } else { fields };
            fields
                .iter()
                .take(MAX_PRINTED_FIELDS)
                .try_for_each(|field| writeln!(f, "    {}", printable(&field.to_string())))?;
            if fields.len() > MAX_PRINTED_FIELDS {
                writeln!(f, "    and {} more (-o json shows all)", fields.len() - MAX_PRINTED_FIELDS)?;
            }
        }
        self.withheld.iter().try_for_each(|why| writeln!(f, "{why}"))?;
        writeln!(f, "{}", self.reach())
    }
}
