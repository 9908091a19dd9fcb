//! A transaction in the making.

use std::sync::Arc;

use bytes::Bytes;
use kelpie_api::{Key, Kind};
use kelpie_proto::store::{Condition, Operation, Transaction};

use crate::cache::{Object, Snapshot, TableName};

pub struct Draft {
    /// What is read here directly may have changed by the time of the commit. See [`Self::depend`].
    pub snapshot: Arc<Snapshot>,
    /// For the caller's `Warning` headers.
    pub warnings: Vec<String>,
    pub(super) transaction: Transaction,
    pub(super) fenced: bool,
}

impl Draft {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot, warnings: Vec::new(), transaction: Transaction::default(), fenced: false }
    }

    /// Reads an object, and commits only while it stays as it is, or stays absent.
    pub fn depend(&mut self, kind: &Kind, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.depend_on(&TableName::of(kind), &Key::new(namespace, name))
    }

    pub fn depend_on(&mut self, table: &TableName, key: &Key) -> Option<Arc<Object>> {
        let found = self.snapshot.find(table, key).cloned();
        self.require(table.store_key(key), found.as_ref().map_or(0, |object| object.revision.0));
        found
    }

    /// Writes an object that the draft depends on. Put the write's own target last, where the reply
    /// looks for its revision.
    pub fn put(&mut self, table: &TableName, key: &Key, stored: Bytes) {
        self.transaction.operations.push(Operation { key: table.store_key(key), value: Some(stored) });
    }

    pub fn remove(&mut self, store_key: String) {
        self.transaction.operations.push(Operation { key: store_key, value: None });
    }

    /// Writes a claim, provided that nobody else has since this snapshot.
    pub fn claim(&mut self, claim: String, holder: &str) {
        self.require(claim.clone(), self.snapshot.revision_of(&claim).0);
        self.transaction.operations.push(Operation { key: claim, value: Some(holder.to_owned().into()) });
    }

    fn require(&mut self, key: String, revision: u64) {
        self.transaction.conditions.push(Condition { key, revision });
    }

    pub fn into_transaction(self) -> Transaction {
        self.transaction
    }
}
