//! The garbage collector: deletes objects whose owners are gone, and carries out foreground and orphan deletion.
//!
//! The owner graph is the view's index by UID. Since the view is one revision of every kind, and a UID
//! exists before anything can name it, an owner that is missing from the view is gone for ever: there is
//! no need to ask the API server. Plans read only the present state, and only metadata.

mod graph;
#[cfg(test)]
mod tests;

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use kelpie_api::{Meta, Name, OwnerReference};
use kelpie_client::{Change, Controller, Event, Now, Object, Plan, Propagation, View, Wake, Write};
use serde_json::json;

use self::graph::{FOREGROUND, ORPHAN, Owner, Stage};
use crate::edit::remove_finalizer;

/// A foreground deletion that takes longer gets a warning, if a finalizer is why.
const PATIENCE: Duration = Duration::from_secs(10);
const REMINDER: Duration = Duration::from_secs(300);
/// A kind can appear in the view with no change that would wake those who name it.
const UNKNOWN_KIND_RECHECK: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Collector {
    /// Owners that wait for their dependents, and the uptime from which to look for what holds them up.
    waiting: HashMap<Name, Duration>,
    /// Deleted owners that are still named. Their kind may be deleted too before their dependents are judged.
    departed: HashSet<Name>,
}

impl Controller for Collector {
    /// A UID.
    type Key = Name;
    const NAME: &'static str = "garbage-collector-controller";

    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Name>) {
        let (object, uid) = (change.object(), &change.object().meta.uid);
        if matches!(change, Change::Updated { old, new } if same_for_collection(&old.meta, &new.meta)) {
            return;
        }
        for owner in change.versions().flat_map(|version| &version.meta.owner_references) {
            if self.waiting.contains_key(&owner.uid) {
                wake.key(owner.uid.clone());
            } else if self.departed.contains(&owner.uid) && view.dependents(&owner.uid).next().is_none() {
                self.departed.remove(&owner.uid);
            }
        }
        let stage = change.after().map(|object| Stage::of(&object.meta));
        if matches!(stage, Some(Stage::Foreground | Stage::Orphaning)) {
            self.waiting.entry(uid.clone()).or_insert(now.uptime + PATIENCE);
            wake.key(uid.clone());
        } else {
            self.waiting.remove(uid);
        }
        if stage.is_some() && self.owners(object, view).any(|(_, owner)| owner != Owner::Present(Stage::Plain)) {
            wake.key(uid.clone());
        }
        if stage != Some(Stage::Plain) {
            let mut dependents = view.dependents(uid).peekable();
            if stage.is_none() && dependents.peek().is_some() && !graph::is_merely_hidden(object, view) {
                self.departed.insert(uid.clone());
            }
            wake.keys(dependents.map(|dependent| dependent.meta.uid.clone()));
        }
    }

    fn plan(&mut self, uid: &Name, view: &View, now: Now) -> Plan {
        let Some(object) = view.by_uid(uid) else { return Plan::default() };
        let mut plan = self.judge_dependent(object, view);
        if plan.writes.is_empty() {
            self.release_owner(object, view, now, &mut plan);
        }
        plan
    }
}

fn same_for_collection(old: &Meta, new: &Meta) -> bool {
    let progress = |meta: &Meta| {
        (meta.is_terminating(), meta.deletion_grace_period_seconds, meta.finalizers.len(), Stage::of(meta))
    };
    old.owner_references == new.owner_references && progress(old) == progress(new)
}

impl Collector {
    fn owners<'a>(&'a self, object: &'a Object, view: &'a View) -> impl Iterator<Item = (&'a OwnerReference, Owner)> {
        object.meta.owner_references.iter().map(move |reference| match Owner::resolve(reference, object, view) {
            Owner::OfUnknownKind if self.departed.contains(&reference.uid) => (reference, Owner::Gone),
            owner => (reference, owner),
        })
    }

    /// Deletes the object if no owner wants it, and otherwise drops the references that are dead.
    fn judge_dependent(&self, object: &Object, view: &View) -> Plan {
        let mut plan = Plan::default();
        let owners: Vec<_> = self.owners(object, view).collect();
        for (reference, owner) in &owners {
            match owner {
                Owner::InOtherNamespace | Owner::OutOfScope => plan.events.push(invalid_reference(object, reference)),
                Owner::OfUnknownKind => plan.wake_within(UNKNOWN_KIND_RECHECK),
                Owner::Present(_) | Owner::Gone => {}
            }
        }
        let terminating = object.meta.is_terminating();
        if !owners.is_empty() && owners.iter().all(|(_, owner)| owner.lets_go()) {
            if !terminating {
                let awaited = owners.iter().any(|(_, owner)| *owner == Owner::Present(Stage::Foreground));
                // Unchanged, because it may have been adopted or orphaned since this view.
                plan.write(Write::delete(object).if_unchanged(object).propagation(policy(object, awaited, view)));
            }
            return plan;
        }
        let dead = |owner: &Owner| *owner == Owner::Present(Stage::Orphaning) || owner.lets_go() && !terminating;
        if owners.iter().any(|(_, owner)| dead(owner)) {
            let kept: Vec<_> = owners.iter().filter(|(_, owner)| !dead(owner)).map(|(kept, _)| kept).collect();
            let kept = Some(kept).filter(|kept| !kept.is_empty());
            plan.write(Write::patch(object, json!({"metadata": {"ownerReferences": kept}})).if_unchanged(object));
        }
        plan
    }

    /// Removes the collector's own finalizer once the dependents have been dealt with.
    fn release_owner(&mut self, owner: &Object, view: &View, now: Now, plan: &mut Plan) {
        match Stage::of(&owner.meta) {
            Stage::Orphaning if graph::dependents(owner, view).next().is_none() => {
                plan.write(remove_finalizer(owner, ORPHAN));
            }
            Stage::Foreground if !graph::is_blocked(owner, view) => plan.write(remove_finalizer(owner, FOREGROUND)),
            Stage::Foreground => {
                let Some(due) = self.waiting.get_mut(&owner.meta.uid) else { return };
                if *due <= now.uptime {
                    let warning = graph::holdup(owner, view).map(|(held, finalizer)| held_up(owner, held, finalizer));
                    *due = now.uptime + if warning.is_some() { REMINDER } else { PATIENCE };
                    plan.events.extend(warning);
                }
                plan.wake_within(*due - now.uptime);
            }
            Stage::Plain | Stage::Orphaning => {}
        }
    }
}

/// A delete with another policy would strip a policy's finalizer that the object's author has set.
fn policy(object: &Object, awaited: bool, view: &View) -> Propagation {
    if object.meta.has_finalizer(ORPHAN) {
        Propagation::Orphan
    } else if object.meta.has_finalizer(FOREGROUND) || awaited && graph::dependents(object, view).next().is_some() {
        Propagation::Foreground
    } else {
        Propagation::Background
    }
}

fn invalid_reference(object: &Object, reference: &OwnerReference) -> Event {
    let OwnerReference { api_version, kind, name, uid, .. } = reference;
    let namespace = &object.meta.namespace;
    let message = format!(
        "ownerRef [{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {uid}] does not exist in namespace {namespace:?}"
    );
    Event::warning(object, "OwnerRefInvalidNamespace", message)
}

fn held_up(owner: &Object, held: &Object, finalizer: &str) -> Event {
    let (kind, key) = (&held.kind.kind, held.meta.key());
    Event::warning(owner, "DeletionBlocked", format!("Deletion waits for {kind} {key}, held by finalizer {finalizer}"))
}
