//! The cluster at one revision, with the indexes that controllers query.

use std::hash::BuildHasher;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Kind, Name, Operator, Resource, Revision, Selector};

use super::{Change, Object, Ref};

/// Where an object lives, for as long as it lives. Indexes hold these, so that a change which leaves an
/// object's owners, labels and node alone touches no index.
type Slot = u64;

/// Something that objects are looked up by.
#[derive(Hash)]
enum Term<'a> {
    Uid(&'a str),
    Owner(&'a str),
    Node(&'a str),
    NoController { kind: &'a str, namespace: &'a str },
    Label { kind: &'a str, namespace: &'a str, key: &'a str, value: &'a str },
}

impl Term<'_> {
    /// The index holds only this digest, which keeps an entry at 16 bytes. Two terms may share one, so
    /// every query checks what it finds.
    fn digest(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self)
    }
}

#[derive(Clone, Debug)]
struct Table {
    kind: Arc<Kind>,
    slots: OrdMap<Key, Slot>,
}

/// An immutable snapshot of every watched kind. Cloning one is cheap, since versions share their structure.
///
/// Lists of a kind or a namespace are in key order. Queries by index are in the order of first sight.
#[derive(Clone, Debug, Default)]
pub struct View {
    revision: Revision,
    /// By kind, then group.
    tables: OrdMap<(Name, Name), Table>,
    objects: OrdMap<Slot, Arc<Object>>,
    index: OrdSet<(u64, Slot)>,
    next_slot: Slot,
}

impl View {
    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn get<T: Resource>(&self, key: &Key) -> Option<Ref<'_, T>> {
        self.object(&T::KIND, key)?.cast()
    }

    pub fn list<T: Resource>(&self) -> impl Iterator<Item = Ref<'_, T>> {
        self.objects_of(&T::KIND).filter_map(Object::cast)
    }

    pub fn in_namespace<'a, T: Resource>(&'a self, namespace: &'a str) -> impl Iterator<Item = Ref<'a, T>> {
        self.objects_in(&T::KIND, namespace).filter_map(Object::cast)
    }

    /// The objects whose controller is `owner`. A reference from another namespace does not count.
    pub fn controlled_by<'a, T: Resource>(&'a self, owner: &'a Object) -> impl Iterator<Item = Ref<'a, T>> {
        self.find(Term::Owner(&owner.meta.uid))
            .filter(|object| object.meta.controller().is_some_and(|controller| controller.uid == owner.meta.uid))
            .filter(|object| !owner.kind.namespaced || object.meta.namespace == owner.meta.namespace)
            .filter_map(Object::cast)
    }

    /// The objects in a namespace that have no controller, and so could be adopted.
    pub fn uncontrolled<'a, T: Resource>(&'a self, namespace: &'a str) -> impl Iterator<Item = Ref<'a, T>> {
        self.find(Term::NoController { kind: &T::KIND.kind, namespace })
            .filter(move |object| object.meta.namespace == namespace && object.meta.controller().is_none())
            .filter_map(Object::cast)
    }

    /// The objects in a namespace that match. If the selector requires a label to have certain values,
    /// only objects with the rarest such label are looked at.
    pub fn select<'a, T: Resource>(&'a self, namespace: &'a str, selector: &Selector) -> Vec<Ref<'a, T>> {
        let kind = T::KIND;
        let mut searches: Vec<_> = (selector.requirements.iter().filter(|term| term.operator == Operator::In))
            .map(|term| {
                let label = |value| Term::Label { kind: &kind.kind, namespace, key: &term.key, value };
                (term.values.iter().flat_map(move |value| self.slots(label(value.as_str()))), Vec::new())
            })
            .collect();
        let matches = |found: &Ref<T>| found.meta.namespace == namespace && selector.matches(&found.meta.labels);
        if searches.is_empty() {
            return self.in_namespace(namespace).filter(matches).collect();
        }
        // The searches advance in step, so the first to end has cost no more than its own length in each.
        let mut rarest = 'search: loop {
            for (rest, found) in &mut searches {
                match rest.next() {
                    Some(slot) => found.push(slot),
                    None => break 'search std::mem::take(found),
                }
            }
        };
        rarest.sort_unstable();
        rarest.dedup();
        rarest.iter().filter_map(|slot| self.objects[slot].cast()).filter(matches).collect()
    }

    /// The pods bound to a node; for the empty name, those not yet bound.
    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = Ref<'a, Pod>> {
        self.find(Term::Node(node)).filter_map(Object::cast::<Pod>).filter(move |pod| pod.spec.node_name == node)
    }

    /// Every kind that is watched, whether or not it has objects.
    pub fn kinds(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.tables.values().map(|table| &table.kind)
    }

    pub fn kind(&self, group: &str, kind: &str) -> Option<&Arc<Kind>> {
        self.tables.get(&(Name::new(kind), Name::new(group))).map(|table| &table.kind)
    }

    pub fn object(&self, kind: &Kind, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(self.tables.get(&table_key(kind))?.slots.get(key)?)
    }

    /// Every object of every kind.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    pub fn objects_of<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let table = self.tables.get(&table_key(kind));
        table.into_iter().flat_map(|table| table.slots.values()).map(|slot| &self.objects[slot])
    }

    pub fn objects_in<'a>(
        &'a self,
        kind: &Kind,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        (self.tables.get(&table_key(kind)).into_iter())
            .flat_map(move |table| table.slots.range(Key::new(namespace, "")..))
            .take_while(move |(key, _)| key.namespace == namespace)
            .map(|(_, slot)| &self.objects[slot])
    }

    pub fn by_uid(&self, uid: &str) -> Option<&Arc<Object>> {
        self.find(Term::Uid(uid)).find(|object| object.meta.uid == uid)
    }

    /// The objects, of any kind and namespace, that name this UID as an owner.
    pub fn dependents<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        self.find(Term::Owner(uid))
            .filter(move |object| object.meta.owner_references.iter().any(|owner| owner.uid == uid))
    }

    fn slots<'a>(&'a self, term: Term) -> impl Iterator<Item = Slot> + use<'a> {
        let digest = term.digest();
        self.index.range((digest, Slot::MIN)..=(digest, Slot::MAX)).map(|(_, slot)| *slot)
    }

    fn find<'a>(&'a self, term: Term) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        self.slots(term).map(|slot| &self.objects[&slot])
    }
}

/// A view of objects that were read in some other way than by a watch. It has no revision.
impl FromIterator<Arc<Object>> for View {
    fn from_iter<I: IntoIterator<Item = Arc<Object>>>(objects: I) -> Self {
        let mut view = Self::default();
        objects.into_iter().for_each(|object| view.put(object, &mut Vec::new()));
        view
    }
}

/// Only a feed, or the model that stands in for one, changes a view.
impl View {
    pub(crate) fn set_revision(&mut self, revision: Revision) {
        self.revision = revision;
    }

    pub(crate) fn add_kind(&mut self, kind: Arc<Kind>) {
        let slots = self.tables.get(&table_key(&kind)).map(|table| table.slots.clone()).unwrap_or_default();
        self.tables.insert(table_key(&kind), Table { kind, slots });
    }

    pub(crate) fn remove_kind(&mut self, kind: &Kind, changes: &mut Vec<Change>) {
        let keys: Vec<Key> = self.objects_of(kind).map(|object| object.meta.key()).collect();
        keys.iter().for_each(|key| self.remove(kind, key, changes));
        self.tables.remove(&table_key(kind));
    }

    pub(crate) fn put(&mut self, new: Arc<Object>, changes: &mut Vec<Change>) {
        let (table, key) = (table_key(&new.kind), new.meta.key());
        if let Some(&slot) = self.tables.get(&table).and_then(|table| table.slots.get(&key)) {
            let old = self.objects[&slot].clone();
            if old.meta.uid == new.meta.uid {
                self.reindex(slot, &digests(&old), &digests(&new));
                self.objects.insert(slot, new.clone());
                return changes.push(Change::Updated { old, new });
            }
            self.remove(&old.kind, &key, changes);
        }
        let slot = self.next_slot;
        self.next_slot += 1;
        let table = self.tables.entry(table).or_insert_with(|| Table { kind: new.kind.clone(), slots: OrdMap::new() });
        table.slots.insert(key, slot);
        self.reindex(slot, &[], &digests(&new));
        self.objects.insert(slot, new.clone());
        changes.push(Change::Added(new));
    }

    pub(crate) fn remove(&mut self, kind: &Kind, key: &Key, changes: &mut Vec<Change>) {
        let Some(slot) = self.tables.get_mut(&table_key(kind)).and_then(|table| table.slots.remove(key)) else {
            return;
        };
        let old = self.objects.remove(&slot).expect("a table names only occupied slots");
        self.reindex(slot, &digests(&old), &[]);
        changes.push(Change::Removed(old));
    }

    /// Becomes equal to a fresh list, by the fewest changes.
    pub(crate) fn catch_up_with(&mut self, listed: &View, changes: &mut Vec<Change>) {
        let before = self.clone();
        for kind in before.kinds().filter(|kind| listed.kind(&kind.group, &kind.kind).is_none()) {
            self.remove_kind(kind, changes);
        }
        for old in before.objects().filter(|old| listed.object(&old.kind, &old.meta.key()).is_none()) {
            self.remove(&old.kind, &old.meta.key(), changes);
        }
        listed.kinds().for_each(|kind| self.add_kind(kind.clone()));
        for new in listed.objects() {
            let old = before.object(&new.kind, &new.meta.key());
            if old.is_none_or(|old| (old.meta.revision, &old.meta.uid) != (new.meta.revision, &new.meta.uid)) {
                self.put(new.clone(), changes);
            }
        }
    }

    /// Both lists are sorted.
    fn reindex(&mut self, slot: Slot, old: &[u64], new: &[u64]) {
        for digest in old.iter().filter(|digest| new.binary_search(digest).is_err()) {
            self.index.remove(&(*digest, slot));
        }
        for digest in new.iter().filter(|digest| old.binary_search(digest).is_err()) {
            self.index.insert((*digest, slot));
        }
    }
}

fn table_key(kind: &Kind) -> (Name, Name) {
    (kind.kind.clone(), kind.group.clone())
}

/// Everything that this object can be found by, sorted.
fn digests(object: &Arc<Object>) -> Vec<u64> {
    let meta = &object.meta;
    let (kind, namespace) = (object.kind.kind.as_str(), meta.namespace.as_str());
    let mut digests = Vec::with_capacity(8);
    let mut add = |term: Term| digests.push(term.digest());
    add(Term::Uid(&meta.uid));
    meta.owner_references.iter().for_each(|owner| add(Term::Owner(&owner.uid)));
    meta.labels.iter().for_each(|(key, value)| add(Term::Label { kind, namespace, key, value }));
    if meta.controller().is_none() {
        add(Term::NoController { kind, namespace });
    }
    if let Some(pod) = object.cast::<Pod>() {
        add(Term::Node(&pod.spec.node_name));
    }
    digests.sort_unstable();
    digests
}

#[cfg(test)]
mod tests {
    use kelpie_api::kinds;
    use serde_json::json;

    use super::*;

    fn random_pod(random: &mut fastrand::Rng, revision: u64) -> Arc<Object> {
        let mut pick = |prefix: &str, count: u8| format!("{prefix}{}", random.u8(..count));
        let (namespace, name) = (pick("ns", 2), pick("pod", 6));
        let pod = json!({
            "metadata": {
                "uid": pick(&format!("{namespace}{name}-"), 2), "namespace": namespace, "name": name,
                "resourceVersion": revision.to_string(),
                "labels": {pick("k", 2): pick("v", 3), "app": pick("v", 2)},
                "ownerReferences": [{"uid": pick("owner", 2), "controller": pick("", 2) == "0"}],
            },
            "spec": {"nodeName": pick("node", 3)},
        });
        Arc::new(Object::parse(Arc::new(kinds::POD), pod.to_string().as_bytes()).unwrap())
    }

    fn random_view(random: &mut fastrand::Rng) -> View {
        let mut view = View::default();
        for _ in 0..30 {
            let revision = random.u64(..);
            let pod = random_pod(random, revision);
            match random.u8(..4) {
                0 => view.remove(&kinds::POD, &pod.meta.key(), &mut Vec::new()),
                _ => view.put(pod, &mut Vec::new()),
            }
        }
        view
    }

    fn sorted<'a>(objects: impl IntoIterator<Item = &'a Arc<Object>>) -> Vec<String> {
        let mut names: Vec<String> = objects.into_iter().map(|object| format!("{object:?}")).collect();
        names.sort();
        names
    }

    #[test]
    fn every_index_agrees_with_a_scan() {
        for seed in 0..200 {
            let view = random_view(&mut fastrand::Rng::with_seed(seed));
            let scan = |keep: &dyn Fn(&Ref<Pod>) -> bool| sorted(view.list::<Pod>().filter(keep).map(|pod| pod.object));
            let found = |pods: Vec<Ref<Pod>>| sorted(pods.iter().map(|pod| pod.object));
            assert_eq!(found(view.pods_on("node1").collect()), scan(&|pod| pod.spec.node_name == "node1"), "{seed}");
            assert_eq!(sorted(view.dependents("owner0")), scan(&|pod| pod.meta.owner_references[0].uid == "owner0"));
            let free = scan(&|pod| pod.meta.namespace == "ns0" && pod.meta.controller().is_none());
            assert_eq!(found(view.uncontrolled("ns0").collect()), free, "seed {seed}");
            for text in ["app=v0", "app=v1,k0 in (v0,v2,v0)", "k1", "app=none"] {
                let selector: Selector = text.parse().unwrap();
                let want = scan(&|pod| pod.meta.namespace == "ns1" && selector.matches(&pod.meta.labels));
                assert_eq!(found(view.select("ns1", &selector)), want, "seed {seed}: {text}");
            }
            assert!(view.objects().all(|pod| view.by_uid(&pod.meta.uid).is_some_and(|same| Arc::ptr_eq(pod, same))));
            assert_eq!(view.index.len(), view.objects().map(|pod| digests(pod).len()).sum::<usize>(), "seed {seed}");
        }
    }

    #[test]
    fn a_relist_is_reported_as_the_changes_that_were_missed() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut view, listed) = (random_view(&mut random), random_view(&mut random));
            let (mut follower, mut changes) = (sorted(view.objects()), Vec::new());
            view.catch_up_with(&listed, &mut changes);
            for change in &changes {
                if let Some(old) = change.before() {
                    follower.remove(follower.iter().position(|known| *known == format!("{old:?}")).unwrap());
                }
                follower.extend(change.after().map(|new| format!("{new:?}")));
            }
            follower.sort();
            assert_eq!((&follower, &sorted(view.objects())), (&sorted(listed.objects()), &follower), "seed {seed}");

            changes.clear();
            view.catch_up_with(&listed, &mut changes);
            assert!(changes.is_empty(), "seed {seed}");
        }
    }
}
