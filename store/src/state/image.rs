//! All that members agree on, and the rules by which an entry changes it.
//!
//! Nothing here reads a clock, a disk or a setting: the same entries give the same image everywhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;
use kelpie_proto::store::transaction_result::Outcome;
use kelpie_proto::store::{self, CommitRequest, Origin, Transaction, TransactionResult};
use openraft::EntryPayload;
use prost::Message;

use super::answers::{Answer, Answers};
use crate::raft::{Entry, LogId, Membership};
use crate::{Error, wire};

/// An empty store is at this revision, because 0 means "none" in conditions and watches.
const FIRST_REVISION: u64 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub bytes: Bytes,
    pub revision: u64,
}

/// Cloning one takes constant time, so a snapshot or a new watcher never holds up commits.
pub type Map = OrdMap<Arc<str>, Value>;

#[derive(Clone, Debug)]
pub struct Change {
    pub key: Arc<str>,
    pub value: Option<Bytes>,
    pub revision: u64,
    /// Shared by the changes that one caller asked for together.
    pub origin: Option<Arc<Origin>>,
}

impl Change {
    pub fn size(&self) -> usize {
        let origin = self.origin.as_ref().map_or(0, |origin| origin.user.len() + origin.program.len());
        size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, Bytes::len) + origin
    }

    pub fn to_wire(&self) -> store::Change {
        store::Change { key: self.key.as_ref().to_owned(), value: self.value.clone(), revision: self.revision }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub applied: Option<LogId>,
    pub membership: Membership,
    pub revision: u64,
    pub map: Map,
    /// The size of all keys and values, which is what the quota limits.
    pub used_bytes: u64,
    pub answers: Answers,
}

impl Default for Image {
    fn default() -> Self {
        Self {
            applied: None,
            membership: Membership::default(),
            revision: FIRST_REVISION,
            map: Map::new(),
            used_bytes: 0,
            answers: Answers::default(),
        }
    }
}

impl Image {
    /// Calls `changed` with the changes of each transaction that made any.
    pub fn apply(&mut self, entry: Entry, changed: &mut dyn FnMut(&mut Vec<Change>)) -> Result<Answer, Error> {
        self.applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Normal(proposal) => return self.commit(proposal, changed),
            EntryPayload::Membership(members) => self.membership = Membership::new(self.applied, members),
            EntryPayload::Blank => {}
        }
        Ok(Answer::Results(Arc::default()))
    }

    fn commit(&mut self, proposal: wire::Proposal, changed: &mut dyn FnMut(&mut Vec<Change>)) -> Result<Answer, Error> {
        let unreadable = |cause: String| Error::Consensus(format!("a committed entry is unreadable ({cause})"));
        let request = CommitRequest::decode(proposal.request).map_err(|error| unreadable(error.to_string()))?;
        let id = request.request_id[..].try_into().map_err(|_| unreadable("it has no request id".into()))?;
        if let Some(answer) = self.answers.recall(&id, request.sent_after_revision, self.revision) {
            return Ok(answer);
        }
        let (mut changes, mut origin) = (Vec::new(), None);
        let results = (0..).zip(request.transactions).map(|(position, mut transaction)| {
            origin = transaction.origin.take().map(Arc::new).or(origin.take());
            let (outcome, failed_condition) = if proposal.refused.binary_search(&position).is_ok() {
                (Outcome::NoSpace, 0)
            } else {
                self.judge(&transaction, proposal.quota_bytes)
            };
            if outcome == Outcome::Applied {
                let made = transaction.operations.into_iter().filter_map(|operation| self.operate(operation));
                changes.extend(made.map(|change| Change { origin: origin.clone(), ..change }));
            }
            if !changes.is_empty() {
                changed(&mut changes);
                changes.clear();
            }
            TransactionResult { outcome: outcome.into(), revision: self.revision, failed_condition }
        });
        let results: Arc<[_]> = results.collect();
        self.answers.remember(id, results.clone());
        Ok(Answer::Results(results))
    }

    fn judge(&self, transaction: &Transaction, quota_bytes: u64) -> (Outcome, u32) {
        let revision_of = |key: &str| self.map.get(key).map_or(0, |value| value.revision);
        match transaction.conditions.iter().position(|condition| revision_of(&condition.key) != condition.revision) {
            Some(failed) => (Outcome::ConditionFailed, failed as u32),
            None if transaction.exempt_from_quota || self.fits(transaction, quota_bytes) => (Outcome::Applied, 0),
            None => (Outcome::NoSpace, 0),
        }
    }

    /// A transaction that does not grow the data always fits, even above a quota that was lowered.
    fn fits(&self, transaction: &Transaction, quota_bytes: u64) -> bool {
        let sizes = transaction.operations.iter().map(|operation| {
            (operation.key.as_str(), operation.value.as_ref().map_or(0, |value| size(&operation.key, value)))
        });
        if self.used_bytes + sizes.clone().map(|(_, size)| size).sum::<u64>() <= quota_bytes {
            return true;
        }
        // Near the quota it is worth finding out what the operations replace.
        let last_sizes: BTreeMap<&str, u64> = sizes.collect();
        let added: u64 = last_sizes.values().sum();
        let freed: u64 = last_sizes.keys().filter_map(|key| Some(size(key, &self.map.get(*key)?.bytes))).sum();
        added <= freed || self.used_bytes + added - freed <= quota_bytes
    }

    fn operate(&mut self, operation: store::Operation) -> Option<Change> {
        let revision = self.revision + 1;
        let change = match operation.value {
            Some(value) => self.insert(&operation.key, &value, revision),
            None => {
                let (key, old) = self.map.remove_with_key(operation.key.as_str())?;
                self.used_bytes -= size(&key, &old.bytes);
                Change { key, value: None, revision, origin: None }
            }
        };
        self.revision = revision;
        Some(change)
    }

    /// Copies the value. It is a slice of a whole batch, which it would otherwise keep in memory.
    pub fn insert(&mut self, key: &str, value: &[u8], revision: u64) -> Change {
        let (key, bytes) = (Arc::<str>::from(key), Bytes::copy_from_slice(value));
        self.used_bytes += size(&key, &bytes);
        if let Some(old) = self.map.insert(key.clone(), Value { bytes: bytes.clone(), revision }) {
            self.used_bytes -= size(&key, &old.bytes);
        }
        Change { key, value: Some(bytes), revision, origin: None }
    }
}

fn size(key: &str, value: &[u8]) -> u64 {
    (key.len() + value.len()) as u64
}

/// The entries of a map in key order, in pieces of about `max_bytes`.
pub fn pieces(map: Map, max_bytes: usize) -> impl Iterator<Item = Vec<store::Change>> + Send {
    let mut entries = map.into_iter();
    std::iter::from_fn(move || {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        while bytes < max_bytes
            && let Some((key, value)) = entries.next()
        {
            let change = Change { key, value: Some(value.bytes), revision: value.revision, origin: None };
            bytes += change.size();
            piece.push(change.to_wire());
        }
        (!piece.is_empty()).then_some(piece)
    })
}
