//! Field ownership: `metadata.managedFields`, and the server-side apply that rests on it.
//!
//! Each manager owns a set of paths. An ordinary write takes over whatever it changes. An apply
//! declares all that its manager wants: changing another's field is a conflict, and a field that it
//! no longer mentions is removed unless somebody else owns it too.

mod apply;
mod changes;
mod entries;
mod merge;
mod set;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, Status};
use serde_json::Value;

use self::changes::Changes;
use self::entries::Entries;
use self::set::FieldSet;
use crate::Schema;
use crate::schema::invalid_option;

const MANAGED_FIELDS: &str = "managedFields";
/// The members of `metadata` that identify an object or belong to the server.
const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", MANAGED_FIELDS];

fn is_ownable(metadata_member: &str) -> bool {
    !UNOWNED_METADATA.contains(&metadata_member)
}

/// Who writes, through what, and when.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    pub manager: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub now: Time,
}

/// The manager that a request names in `fieldManager`, or else the product in its `User-Agent`.
pub fn manager_name(field_manager: &str, user_agent: &str) -> Result<String, Status> {
    const MAX_BYTES: usize = 128;
    let refuse = |kind, detail| Err(invalid_option(Cause::new(kind, "fieldManager", None, detail)));
    if field_manager.len() > MAX_BYTES {
        return refuse(CauseKind::TooLong, "may not be more than 128 bytes");
    }
    if field_manager.contains(char::is_control) {
        return refuse(CauseKind::Invalid, "must consist of printable characters");
    }
    let product = user_agent.split('/').next().unwrap_or_default();
    let name = [field_manager, product].into_iter().find(|name| !name.is_empty()).unwrap_or("unknown");
    Ok(name[..name.floor_char_boundary(MAX_BYTES)].replace(char::is_control, ""))
}

impl Schema {
    /// Sets `managedFields` in the result of any write but an apply. `live` is absent for a create.
    pub fn record_update(&self, live: Option<&Value>, new: &mut Value, writer: &Writer<'_>) {
        let written = new.member_mut("metadata").remove(MANAGED_FIELDS);
        let mut entries = Entries::choose(written, live, writer);
        match live {
            // Clearing the field opts an object out, until somebody applies it.
            Some(_) if entries.is_empty() => {}
            Some(live) => entries.update(self.changes(live, new, writer), writer, &self.api_version),
            None => entries.update(self.changes(&self.empty_object(), new, writer), writer, &self.api_version),
        }
        entries.store(new);
    }

    /// Whether a write through this subresource has any effect on a top-level member other than `metadata`.
    fn is_writable(&self, member: &str, writer: &Writer<'_>) -> bool {
        match (member, writer.subresource) {
            ("apiVersion" | "kind" | "metadata", _) => false,
            (_, "status" | "approval") => member == "status",
            _ => member != "status" || !self.has_status(),
        }
    }

    fn changes(&self, old: &Value, new: &Value, writer: &Writer<'_>) -> Changes {
        let shape = self.shape();
        let mut changes = Changes::of_members(shape, old, new, &|member| self.is_writable(member, writer));

        let metadata = Changes::of_members(shape.member("metadata"), &old["metadata"], &new["metadata"], &is_ownable);
        changes.changed.insert(|| set::member("metadata"), false, metadata.changed);
        changes.removed.insert(|| set::member("metadata"), false, metadata.removed);
        changes
    }

    /// The paths that applying a configuration claims.
    fn claims(&self, config: &Value, writer: &Writer<'_>) -> Result<FieldSet, String> {
        let shape = self.shape();
        let mut claims = merge::claims_of_members(shape, config, &|member| self.is_writable(member, writer))?;

        let metadata = merge::claims_of_members(shape.member("metadata"), &config["metadata"], &is_ownable);
        claims.insert(|| set::member("metadata"), false, metadata.map_err(|fault| format!(".metadata{fault}"))?);
        Ok(claims)
    }
}

/// Gives `new` the `managedFields` of `live` if their times are all that differs between the objects.
///
/// A write can seem to change something that defaults or admission then put back. Without this it would
/// still be stored, and a controller that applies on every event would wake itself for ever.
pub fn keep_times_if_unchanged(live: &Value, new: &mut Value) {
    let (live_entries, new_entries) = (&live["metadata"][MANAGED_FIELDS], &new["metadata"][MANAGED_FIELDS]);
    if equal_apart_from("metadata", live, new)
        && equal_apart_from(MANAGED_FIELDS, &live["metadata"], &new["metadata"])
        && live_entries != new_entries
        && entries::equal_apart_from_times(live_entries.items(), new_entries.items())
    {
        *new.member_mut("metadata").member_mut(MANAGED_FIELDS) = live_entries.clone();
    }
}

pub fn equal_apart_from(ignored: &str, left: &Value, right: &Value) -> bool {
    // Backwards, since `status` comes last and changes most.
    let rest = |value| Value::as_object(value).into_iter().flatten().rev().filter(|(key, _)| *key != ignored);
    rest(left).eq(rest(right))
}
