//! Checks that all that clients were told fits one order of events, each at a moment within its call.

use std::collections::BTreeMap;

use bytes::Bytes;
use kelpie_proto::store::transaction_result::Outcome;
use kelpie_proto::store::{Change, Transaction, TransactionResult};
use porcupine_rs::{Model, Operation};

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Commit(Vec<Transaction>, Vec<TransactionResult>),
    /// A commit that was never answered. It may take effect at any later time, or never.
    Abandoned(Vec<Transaction>),
    Revision(u64),
    Snapshot(u64, Vec<Change>),
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    /// Counts starts and ends of calls, which orders them more finely than any clock.
    clock: i64,
    calls: Vec<(i64, i64, Call)>,
}

impl History {
    pub fn now(&mut self) -> i64 {
        self.clock += 1;
        self.clock
    }

    pub fn record(&mut self, started: i64, call: Call) {
        let ended = if matches!(call, Call::Abandoned(_)) { i64::MAX } else { self.now() };
        self.calls.push((started, ended, call));
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().map(|(_, _, call)| call)
    }

    pub fn is_linearizable(&self) -> bool {
        let operations = self.calls.iter().cloned().map(|(call_time, return_time, op)| Operation::<Reference> {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
        porcupine_rs::check_operations(&operations.collect::<Vec<_>>())
    }
}

/// What the store must look like from outside. It shares no code with the store.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
struct Reference {
    revision: u64,
    keys: BTreeMap<String, (Bytes, u64)>,
}

impl Reference {
    fn transact(&mut self, transaction: &Transaction) -> TransactionResult {
        let revision_of = |key| self.keys.get(key).map_or(0, |(_, revision)| *revision);
        if let Some(failed) =
            transaction.conditions.iter().position(|wanted| revision_of(&wanted.key) != wanted.revision)
        {
            let outcome = Outcome::ConditionFailed.into();
            return TransactionResult { outcome, revision: self.revision, failed_condition: failed as u32 };
        }
        for operation in &transaction.operations {
            let existed = self.keys.remove(&operation.key).is_some();
            self.revision += u64::from(existed || operation.value.is_some());
            self.keys.extend(operation.value.clone().map(|value| (operation.key.clone(), (value, self.revision))));
        }
        TransactionResult { outcome: Outcome::Applied.into(), revision: self.revision, failed_condition: 0 }
    }

    /// Clients cannot see a disk, so anything that needs space may be refused at any time.
    fn allows(&mut self, transaction: &Transaction, result: &TransactionResult) -> bool {
        if result.outcome() != Outcome::NoSpace {
            return self.transact(transaction) == *result;
        }
        let needs_space = transaction.operations.iter().any(|operation| operation.value.is_some());
        needs_space && !transaction.exempt_from_quota && result.revision == self.revision
    }
}

impl Model for Reference {
    type State = Self;
    type Op = Call;
    type Metadata = ();

    fn init() -> Self {
        Self { revision: 1, keys: BTreeMap::new() }
    }

    fn step(state: &Self, call: &Call) -> (bool, Self) {
        let mut state = state.clone();
        let possible = match call {
            Call::Commit(transactions, results) => {
                transactions.len() == results.len()
                    && transactions.iter().zip(results).all(|(transaction, result)| state.allows(transaction, result))
            }
            Call::Abandoned(transactions) => {
                for transaction in transactions {
                    state.transact(transaction);
                }
                true
            }
            Call::Revision(revision) => *revision == state.revision,
            Call::Snapshot(revision, entries) => {
                let expected = state.keys.iter().map(|(key, (value, revision))| (key, Some(value), *revision));
                *revision == state.revision
                    && expected.eq(entries.iter().map(|entry| (&entry.key, entry.value.as_ref(), entry.revision)))
            }
        };
        (possible, state)
    }
}

#[cfg(test)]
pub mod tests {
    use kelpie_proto::store::Condition;

    use super::*;
    use crate::simulation::put;

    pub fn applied(transaction: Transaction, revision: u64) -> Call {
        let result = TransactionResult { outcome: Outcome::Applied.into(), revision, failed_condition: 0 };
        Call::Commit(vec![transaction], vec![result])
    }

    pub fn change(key: &str, value: &str, revision: u64) -> Change {
        Change { key: key.into(), value: Some(value.to_owned().into()), revision }
    }

    pub fn in_turn(calls: Vec<Call>) -> History {
        let mut history = History::default();
        for call in calls {
            let started = history.now();
            history.record(started, call);
        }
        history
    }

    #[test]
    fn rejects_known_bad_histories_and_accepts_their_sound_twins() {
        let first = || applied(put("/a", "1"), 2);
        let create =
            |value| Transaction { conditions: vec![Condition { key: "/a".into(), revision: 0 }], ..put("/a", value) };
        let abandoned = || Call::Abandoned(vec![put("/a", "1")]);
        for (case, calls, sound) in [
            ("a fresh read", vec![first(), Call::Revision(2)], true),
            ("a stale read", vec![first(), Call::Revision(1)], false),
            ("a write that is kept", vec![first(), Call::Snapshot(2, vec![change("/a", "1", 2)])], true),
            ("a lost write", vec![first(), Call::Snapshot(2, vec![change("/a", "other", 2)])], false),
            ("two writes with one revision", vec![first(), applied(put("/b", "2"), 2)], false),
            ("a write applied twice", vec![applied(put("/a", "1"), 3)], false),
            ("two winners of one condition", vec![applied(create("1"), 2), applied(create("2"), 3)], false),
            ("an unanswered write that lands late", vec![abandoned(), Call::Revision(1), Call::Revision(2)], true),
            ("an unanswered write that is undone", vec![abandoned(), Call::Revision(2), Call::Revision(1)], false),
        ] {
            assert_eq!(in_turn(calls).is_linearizable(), sound, "{case}");
        }
    }
}
