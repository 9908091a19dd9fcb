//! Who must be woken by a change. A change costs a few look-ups, however many watchers there are.

use std::sync::Arc;

use foldhash::HashMap;
use kelpie_api::{Name, Revision};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Change, TableName};

/// The part of a table that a watcher may care about. Its selectors narrow that further.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    Namespace(Name),
    Name(Name),
    Node(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interest {
    Everything,
    Table(TableName, Scope),
}

impl Interest {
    pub(super) fn table(&self) -> Option<&TableName> {
        match self {
            Self::Everything => None,
            Self::Table(table, _) => Some(table),
        }
    }

    pub(super) fn covers(&self, change: &Change) -> bool {
        let Self::Table(table, scope) = self else { return true };
        let key = &change.object().key;
        *table == *change.table
            && match scope {
                Scope::All => true,
                Scope::Namespace(namespace) => key.namespace == *namespace,
                Scope::Name(name) => key.name == *name,
                Scope::Node(node) => change.old.iter().chain(&change.new).any(|pod| pod.node == *node),
            }
    }
}

/// The revisions of the first and the last change that a watcher has not read.
#[derive(Clone, Copy)]
pub(super) struct Unread {
    pub first: Revision,
    pub last: Revision,
}

/// All that a watcher costs while it does not read.
#[derive(Default)]
pub(super) struct Slot {
    pub unread: Mutex<Option<Unread>>,
    pub wake: Notify,
}

impl Slot {
    /// Returns whether the watcher had nothing to read before, and so must be woken.
    fn mark(&self, revision: Revision) -> bool {
        let mut unread = self.unread.lock();
        let before = *unread;
        *unread = Some(Unread { first: before.map_or(revision, |unread| unread.first), last: revision });
        before.is_none()
    }
}

#[derive(Default)]
pub(super) struct Watchers {
    everything: Vec<Arc<Slot>>,
    tables: HashMap<TableName, HashMap<Scope, Vec<Arc<Slot>>>>,
}

impl Watchers {
    pub fn add(&mut self, interest: &Interest, slot: Arc<Slot>) {
        match interest.clone() {
            Interest::Everything => self.everything.push(slot),
            Interest::Table(table, scope) => self.tables.entry(table).or_default().entry(scope).or_default().push(slot),
        }
    }

    pub fn remove(&mut self, interest: &Interest, slot: &Arc<Slot>) {
        let other = |held: &Arc<Slot>| !Arc::ptr_eq(held, slot);
        let Interest::Table(table, scope) = interest else { return self.everything.retain(other) };
        let Some(scopes) = self.tables.get_mut(table) else { return };
        let Some(slots) = scopes.get_mut(scope) else { return };
        slots.retain(other);
        if slots.is_empty() {
            scopes.remove(scope);
        }
        if scopes.is_empty() {
            self.tables.remove(table);
        }
    }

    /// Marks the change as unread for all who may care, and adds those that were idle to `woken`.
    pub fn mark(&self, change: &Change, woken: &mut Vec<Arc<Slot>>) {
        let mut mark =
            |slots: &Vec<Arc<Slot>>| woken.extend(slots.iter().filter(|slot| slot.mark(change.revision)).cloned());
        mark(&self.everything);
        let Some(scopes) = self.tables.get(&*change.table) else { return };
        let key = &change.object().key;
        let pods = change.old.iter().chain(&change.new).filter(|pod| !pod.node.is_empty());
        [Scope::All, Scope::Namespace(key.namespace.clone()), Scope::Name(key.name.clone())]
            .into_iter()
            .chain(pods.map(|pod| Scope::Node(pod.node.clone())))
            .filter_map(|scope| scopes.get(&scope))
            .for_each(mark);
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.everything.iter().chain(self.tables.values().flat_map(|scopes| scopes.values().flatten()))
    }
}
