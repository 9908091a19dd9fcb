//! The whole cluster at one revision. The maps are persistent, so a reader keeps one for free.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use kelpie_api::{Key, Kind, Name, Revision, kinds};
use kelpie_proto::store;

use super::{Change, Object};
use crate::access::Grants;
use crate::catalog::Catalog;

/// Store keys that start so are not objects but claims on an address or a port.
pub const CLAIM_PREFIX: &str = "~";

/// Where the objects of one kind are kept, in whichever version they were written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub group: Name,
    pub plural: Name,
}

impl TableName {
    pub fn of(kind: &Kind) -> Self {
        Self { group: kind.group.clone(), plural: kind.plural.clone() }
    }

    pub fn is(&self, kind: &Kind) -> bool {
        self.plural == kind.plural && self.group == kind.group
    }

    /// `apps/deployments/shop/web`; `/nodes//n1`.
    pub fn store_key(&self, key: &Key) -> String {
        [self.group.as_str(), &self.plural, &key.namespace, &key.name].join("/")
    }

    fn parse(store_key: &str) -> Option<(Self, Key)> {
        let mut parts = store_key.splitn(4, '/').map(Name::new);
        let table = Self { group: parts.next()?, plural: parts.next()? };
        Some((table, Key { namespace: parts.next()?, name: parts.next()? }))
    }
}

#[derive(Clone)]
struct Table {
    name: Arc<TableName>,
    objects: OrdMap<Key, Arc<Object>>,
    changed: Revision,
    /// The object written last, which the next one probably resembles.
    latest: Option<Arc<Object>>,
}

#[derive(Clone)]
pub struct Snapshot {
    pub revision: Revision,
    /// The kinds that are served at this revision.
    pub catalog: Arc<Catalog>,
    pub grants: Grants,
    /// The revision at which the cache was loaded. Nothing is known of changes up to it.
    loaded: Revision,
    tables: OrdMap<TableName, Table>,
    pods_by_node: OrdMap<(Name, Key), Arc<Object>>,
    claims: OrdMap<Name, Revision>,
}

impl Snapshot {
    pub fn new() -> Self {
        Self {
            revision: Revision(0),
            catalog: Catalog::built_in(),
            grants: Grants::default(),
            loaded: Revision(0),
            tables: OrdMap::new(),
            pods_by_node: OrdMap::new(),
            claims: OrdMap::new(),
        }
    }

    pub fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Option<&Arc<Object>> {
        self.find(&TableName::of(kind), &Key::new(namespace, name))
    }

    /// In key order. An empty namespace means all of them.
    pub fn list<'a>(&'a self, kind: &Kind, namespace: &str) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        self.range(&TableName::of(kind), Name::new(namespace), None)
    }

    pub fn find(&self, table: &TableName, key: &Key) -> Option<&Arc<Object>> {
        self.tables.get(table)?.objects.get(key)
    }

    /// As [`Self::list`], starting after a key.
    pub fn range<'a>(
        &'a self,
        table: &TableName,
        namespace: Name,
        after: Option<Key>,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let first = Key::new(namespace.clone(), "");
        let start = after.filter(|after| *after >= first).map_or(Bound::Included(first), Bound::Excluded);
        let objects = self.tables.get(table).map(|table| table.objects.range((start, Bound::Unbounded)));
        let within = move |object: &&Arc<Object>| namespace.is_empty() || object.key.namespace == namespace;
        objects.into_iter().flatten().map(|(_, object)| object).take_while(within)
    }

    /// The pods that are bound to a node, in key order.
    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        let pods = self.pods_by_node.range((Name::new(node), Key::default())..);
        pods.map(|(_, pod)| pod).take_while(move |pod| pod.node == node)
    }

    /// A revision after which nothing in the table has changed. What was derived from the table is
    /// still good while this stays the same.
    pub fn changed(&self, table: &TableName) -> Revision {
        self.tables.get(table).map_or(self.loaded, |table| table.changed.max(self.loaded))
    }

    /// What a condition on this store key must name: the revision of its last change, or 0 if it is absent.
    pub fn revision_of(&self, store_key: &str) -> Revision {
        let found = if store_key.starts_with(CLAIM_PREFIX) {
            self.claims.get(store_key).copied()
        } else {
            TableName::parse(store_key).and_then(|(table, key)| Some(self.find(&table, &key)?.revision))
        };
        found.unwrap_or_default()
    }

    /// Adds a part of the store's own snapshot.
    pub fn load(&mut self, entries: Vec<store::Change>) {
        for entry in entries {
            self.apply(entry, Revision(0));
        }
    }

    pub(super) fn finish_loading(&mut self, revision: Revision) {
        (self.revision, self.loaded) = (revision, revision);
    }

    /// Returns the change, if it is one to an object.
    pub(super) fn apply(&mut self, change: store::Change, batch_end: Revision) -> Option<Change> {
        let revision = Revision(change.revision);
        if change.key.starts_with(CLAIM_PREFIX) {
            match change.value {
                Some(_) => self.claims.insert(change.key.into(), revision),
                None => self.claims.remove(change.key.as_str()),
            };
            return None;
        }
        let (name, key) = TableName::parse(&change.key)?;
        let table = self.table_mut(&name);
        let neighbours = table.latest.iter().chain(table.objects.get(&key)).map(Arc::as_ref);
        let new = match change.value.map(|stored| Object::decode_beside(&stored, revision, neighbours)).transpose() {
            Ok(new) => new.map(Arc::new),
            Err(error) => {
                tracing::error!(key = change.key, %error, "a stored object cannot be read, and is not served");
                None
            }
        };
        table.changed = table.changed.max(revision);
        table.latest.clone_from(&new);
        let table = table.name.clone();
        let old = self.set(&name, &key, new.clone());
        self.grants.update(&name, &key, old.as_deref(), new.as_deref());
        if name.is(&kinds::CUSTOM_RESOURCE_DEFINITION) {
            self.catalog = Arc::new(self.catalog.with_definition(&key.name, new.as_ref()));
        }
        (old.is_some() || new.is_some()).then_some(Change {
            revision,
            batch_end,
            table,
            old,
            new,
            time_us: 0,
            author: None,
            trace: None,
        })
    }

    /// Returns what was there.
    pub(super) fn set(&mut self, table: &TableName, key: &Key, new: Option<Arc<Object>>) -> Option<Arc<Object>> {
        let objects = &mut self.table_mut(table).objects;
        let old = match &new {
            Some(new) => objects.insert(new.key.clone(), new.clone()),
            None => objects.remove(key),
        };
        let node = new.as_ref().map(|new| &new.node);
        if let Some(old) = old.as_ref().filter(|old| !old.node.is_empty() && Some(&old.node) != node) {
            self.pods_by_node.remove(&(old.node.clone(), old.key.clone()));
        }
        if let Some(new) = new.filter(|new| !new.node.is_empty()) {
            self.pods_by_node.insert((new.node.clone(), new.key.clone()), new);
        }
        old
    }

    fn table_mut(&mut self, name: &TableName) -> &mut Table {
        if !self.tables.contains_key(name) {
            let table =
                Table { name: Arc::new(name.clone()), objects: OrdMap::new(), changed: Revision(0), latest: None };
            self.tables.insert(name.clone(), table);
        }
        self.tables.get_mut(name).expect("it is there, or was just added")
    }
}
