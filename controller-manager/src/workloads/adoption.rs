//! Adoption and release: a controller owns exactly the objects that its selector matches.

use foldhash::{HashMap, HashSet};
use kelpie_api::{Key, Kind, Meta, OwnerReference, Resource, Selector};
use kelpie_client::{Change, Object, Ref, View, Wake, Write};
use serde_json::json;

use super::pods::{MAX_WRITES_PER_PLAN, Owner};
use crate::selector_index::SelectorIndex;

/// Knows which owners have something to adopt or release, so that the plans of the others need not look.
#[derive(Default)]
pub struct Adoption {
    selectors: HashMap<Key, Selector>,
    index: SelectorIndex<Key>,
    unsettled: HashSet<Key>,
}

impl Adoption {
    /// `selector` is that of the owner's last known version. Selectors are immutable.
    pub fn observe_owner(&mut self, change: &Change, selector: &Selector) {
        let key = change.object().meta.key();
        match change {
            Change::Added(_) => {
                self.index.insert(key.clone(), &key.namespace, selector);
                self.selectors.insert(key.clone(), selector.clone());
                self.unsettled.insert(key);
            }
            Change::Updated { .. } => {}
            Change::Removed(_) => {
                self.index.remove(&key);
                self.selectors.remove(&key);
                self.unsettled.remove(&key);
            }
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
        let Some(selector) = self.selectors.get(&key).filter(|_| due) else { return Vec::new() };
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
        self.selectors.get(owner).map(|selector| selector.matches(&dependent.labels))
    }

    fn suitors(&self, orphan: &Meta) -> Vec<Key> {
        let candidates = self.index.candidates(&orphan.namespace, &orphan.labels);
        candidates.into_iter().filter(|owner| self.selects(owner, orphan) == Some(true)).cloned().collect()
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
