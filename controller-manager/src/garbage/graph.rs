//! Questions about the owner graph.

use std::sync::Arc;

use foldhash::HashSet;
use kelpie_api::{Key, Kind, Meta, Name, OwnerReference, kinds};
use kelpie_client::{Object, View};

pub const FOREGROUND: &str = "foregroundDeletion";
pub const ORPHAN: &str = "orphan";
/// How many objects are looked at to explain a slow deletion.
const MAX_SEARCHED: usize = 20_000;

/// What an object asks of its dependents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Nothing. It may be terminating, but it owns them for as long as it exists.
    Plain,
    /// That they go first.
    Foreground,
    /// That they forget it.
    Orphaning,
}

impl Stage {
    pub fn of(meta: &Meta) -> Self {
        match meta.is_terminating() {
            true if meta.has_finalizer(ORPHAN) => Self::Orphaning,
            true if meta.has_finalizer(FOREGROUND) => Self::Foreground,
            _ => Self::Plain,
        }
    }
}

/// What one owner reference leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Present(Stage),
    Gone,
    /// It does not exist where the reference looks for it.
    InOtherNamespace,
    /// A cluster-scoped object names a namespaced kind, and so no object at all.
    OutOfScope,
    /// The view could not show it even if it existed.
    OfUnknownKind,
}

impl Owner {
    pub fn resolve(reference: &OwnerReference, holder: &Object, view: &View) -> Self {
        let owner = view.by_uid(&reference.uid);
        let group = Kind::split_api_version(&reference.api_version).0;
        let kind = owner.map(|owner| &owner.kind).or_else(|| view.kind(group, &reference.kind));
        match (kind, owner) {
            (None, _) => Self::OfUnknownKind,
            (Some(kind), _) if kind.namespaced && !holder.kind.namespaced => Self::OutOfScope,
            (_, None) => Self::Gone,
            (_, Some(owner)) if may_own(owner, holder) => Self::Present(Stage::of(&owner.meta)),
            (_, Some(_)) => Self::InOtherNamespace,
        }
    }

    /// Whether it is certain that this owner does not keep its dependent alive.
    pub fn lets_go(self) -> bool {
        matches!(self, Self::Gone | Self::InOtherNamespace | Self::Present(Stage::Foreground))
    }
}

fn may_own(owner: &Object, dependent: &Object) -> bool {
    !owner.kind.namespaced || owner.meta.namespace == dependent.meta.namespace
}

/// A pod within its grace period.
fn is_stopping(meta: &Meta) -> bool {
    meta.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
}

/// Whether an object left the view only because its definition stopped serving any version.
pub fn is_merely_hidden(object: &Object, view: &View) -> bool {
    let kind = &object.kind;
    view.kind(&kind.group, &kind.kind).is_none()
        && view.object(&kinds::CUSTOM_RESOURCE_DEFINITION, &Key::cluster(kind.to_string())).is_some()
}

pub fn dependents<'a>(owner: &'a Object, view: &'a View) -> impl Iterator<Item = &'a Arc<Object>> {
    view.dependents(&owner.meta.uid).filter(|dependent| may_own(owner, dependent))
}

fn blockers<'a>(owner: &'a Object, view: &'a View) -> impl Iterator<Item = &'a Arc<Object>> {
    let blocks = |reference: &OwnerReference| reference.uid == owner.meta.uid && reference.blocks_deletion();
    dependents(owner, view).filter(move |dependent| dependent.meta.owner_references.iter().any(blocks))
}

/// Whether a foreground deletion must wait. It does not wait for a dependent that is waiting for it in
/// turn, which is how cycles are broken.
pub fn is_blocked(owner: &Object, view: &View) -> bool {
    // An owner that will linger would become a plain one again, and keep the dependents that had not been reached.
    let lingers = owner.meta.finalizers.len() > 1 || is_stopping(&owner.meta);
    if lingers && dependents(owner, view).any(|dependent| !dependent.meta.is_terminating()) {
        return true;
    }
    let (mut waiting_for_it, mut unexplored) = (HashSet::default(), vec![owner]);
    while let Some(object) = unexplored.pop() {
        let blocked = object.meta.owner_references.iter().filter(|reference| reference.blocks_deletion());
        for above in blocked.filter_map(|reference| view.by_uid(&reference.uid)) {
            let waits = may_own(above, object) && Stage::of(&above.meta) == Stage::Foreground;
            if waits && waiting_for_it.insert(&above.meta.uid) {
                unexplored.push(above);
            }
        }
    }
    blockers(owner, view).any(|blocker| !waiting_for_it.contains(&blocker.meta.uid))
}

/// An object, at any depth, that a foreground deletion waits for and that only a foreign finalizer keeps.
pub fn holdup<'a>(owner: &'a Object, view: &'a View) -> Option<(&'a Object, &'a Name)> {
    let (mut seen, mut unexplored) = (HashSet::from_iter([&owner.meta.uid]), vec![owner]);
    while let Some(object) = unexplored.pop().filter(|_| seen.len() < MAX_SEARCHED) {
        for blocker in blockers(object, view).take(MAX_SEARCHED).filter(|blocker| seen.insert(&blocker.meta.uid)) {
            let meta = &blocker.meta;

            match meta.finalizers.iter().find(|finalizer| *finalizer != FOREGROUND && *finalizer != ORPHAN) {
                Some(foreign) if meta.is_terminating() && !is_stopping(meta) => return Some((blocker, foreign)),
                _ if Stage::of(meta) == Stage::Foreground => unexplored.push(blocker),
                _ => {}
            }
        }
    }
    None
}
