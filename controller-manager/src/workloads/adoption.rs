//! Adoption and release: a controller owns exactly the objects that its selector matches.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use kelpie_api::{Key, Kind, Meta, Name, Operator, OwnerReference, Resource, Selector};
use kelpie_client::{Change, Object, Ref, View, Wake, Write};
use serde_json::json;

use super::pods::{MAX_WRITES_PER_PLAN, Owner};

/// Where an owner is filed: under a label that all its dependents have, or else under its namespace alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Shelf {
    namespace: Name,
    label: Option<(Name, Name)>,
}

/// Knows which owners have something to adopt or release, so that the plans of the others need not look.
#[derive(Debug, Default)]
pub struct Adoption {
    owners: HashMap<Key, (Selector, Vec<Shelf>)>,
    shelves: HashMap<Shelf, BTreeSet<Name>>,
    unsettled: HashSet<Key>,
}

impl Adoption {
    /// `selector` is that of the owner's last known version. Selectors are immutable.
    pub fn observe_owner(&mut self, change: &Change, selector: &Selector) {
        let key = change.object().meta.key();
        match change {
            Change::Added(_) => self.file(key, selector),
            Change::Updated { .. } => {}
            Change::Removed(_) => self.unfile(&key),
        }
    }

    /// Wakes the owners, of `kind`, that may now adopt or must now release the changed object.
    pub fn observe_dependent(&mut self, change: &Change, kind: &Kind, wake: &mut Wake<Key>) {
        let Some(new) = change.after().map(|new| &new.meta).filter(|new| !new.is_terminating()) else { return };
        let same = |old: &Meta| old.labels == new.labels && old.controller() == new.controller();
        if change.before().is_some_and(|old| same(&old.meta)) {
            return;
        }
        let concerned = match Owner::of(new, kind) {
            Some(owner) if self.selects(&owner.key, new) == Some(false) => vec![owner.key],
            None if new.controller().is_none() => self.suitors(new),
            _ => return,
        };
        self.unsettled.extend(concerned.iter().cloned());
        wake.keys(concerned);
    }

    /// The writes by which `owner` comes to control those `T`s that it selects and that `fit`. Until there
    /// are none, its count of dependents is not to be acted on.
    pub fn plan<T: Resource>(&mut self, owner: &Object, view: &View, fit: impl Fn(Ref<T>) -> bool) -> Vec<Write> {
        let key = owner.meta.key();
        let due = self.unsettled.contains(&key) && !owner.meta.is_terminating();
        let Some((selector, _)) = self.owners.get(&key).filter(|_| due) else { return Vec::new() };
        let releases = (view.controlled_by::<T>(owner))
            .filter(|own| !own.meta.is_terminating() && !selector.matches(&own.meta.labels))
            .map(|own| set_controller(own.object, owner, None));
        let any_orphan = view.uncontrolled::<T>(&key.namespace).next().is_some();
        let candidates = if any_orphan { view.select::<T>(&key.namespace, selector) } else { Vec::new() };
        let adoptions = (candidates.into_iter())
            .filter(|found| found.meta.controller().is_none() && !found.meta.is_terminating() && fit(*found))
            // Without the guard, a stale view could adopt what the owner's deletion has just orphaned.
            .map(|orphan| set_controller(orphan.object, owner, Some(owner.as_controller())).while_alive(owner));
        let writes: Vec<Write> = releases.chain(adoptions).take(MAX_WRITES_PER_PLAN).collect();
        if writes.is_empty() {
            self.unsettled.remove(&key);
        }
        writes
    }

    fn selects(&self, owner: &Key, dependent: &Meta) -> Option<bool> {
        self.owners.get(owner).map(|(selector, _)| selector.matches(&dependent.labels))
    }

    fn suitors(&self, orphan: &Meta) -> Vec<Key> {
        let labels = orphan.labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
        (labels.chain([None]))
            .filter_map(|label| self.shelves.get(&Shelf { namespace: orphan.namespace.clone(), label }))
            .flatten()
            .map(|name| Key::new(orphan.namespace.clone(), name.clone()))
            .filter(|owner| self.selects(owner, orphan) == Some(true))
            .collect()
    }

    fn file(&mut self, key: Key, selector: &Selector) {
        let shelf = |label| Shelf { namespace: key.namespace.clone(), label };
        // The emptiest shelves, since many owners may share one label and differ in another.
        let shelves = (selector.requirements.iter().filter(|term| term.operator == Operator::In))
            .map(|term| term.values.iter().map(|value| shelf(Some((term.key.clone(), value.clone())))).collect())
            .min_by_key(|shelves: &Vec<Shelf>| {
                shelves.iter().filter_map(|shelf| self.shelves.get(shelf)).map(BTreeSet::len).sum::<usize>()
            })
            .unwrap_or_else(|| vec![shelf(None)]);
        for shelf in &shelves {
            self.shelves.entry(shelf.clone()).or_default().insert(key.name.clone());
        }
        self.unsettled.insert(key.clone());
        self.owners.insert(key, (selector.clone(), shelves));
    }

    fn unfile(&mut self, key: &Key) {
        self.unsettled.remove(key);
        for shelf in self.owners.remove(key).into_iter().flat_map(|(_, shelves)| shelves) {
            if self.shelves.get_mut(&shelf).is_some_and(|names| names.remove(&key.name) && names.is_empty()) {
                self.shelves.remove(&shelf);
            }
        }
    }
}

/// Replaces whatever reference `dependent` has to `owner`.
fn set_controller(dependent: &Object, owner: &Object, reference: Option<OwnerReference>) -> Write {
    let others = dependent.meta.owner_references.iter().filter(|other| other.uid != owner.meta.uid);
    set_owners(dependent, others.cloned().chain(reference).collect())
}

pub fn set_owners(dependent: &Object, owners: Vec<OwnerReference>) -> Write {
    let owners = (!owners.is_empty()).then_some(owners);
    Write::patch(dependent, json!({"metadata": {"ownerReferences": owners}})).if_unchanged(dependent)
}
