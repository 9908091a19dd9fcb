//! Checks what one watcher received, across all its connections, against the commits that were acknowledged.

use std::collections::BTreeMap;

use kelpie_proto::store::transaction_result::Outcome;
use kelpie_proto::store::{Change, Operation, WatchResponse};

use super::linearizable::{Call, History};

/// A broken promise, and the revision at which it was broken.
#[derive(Debug, PartialEq)]
pub enum Violation {
    /// A change came again, or after a later one.
    Repeat(u64),
    Gap(u64),
    /// A message's revision is not that of the last change sent: it overtook changes, or went back.
    Bookmark(u64),
    SplitTransaction(u64),
    /// A change is not the one that was committed.
    Invented(u64),
    WrongSnapshot(u64),
}

struct Truth<'a> {
    /// By revision, with whether each is the last of its transaction. Abandoned commits leave holes.
    acknowledged: BTreeMap<u64, (&'a Operation, bool)>,
    /// All are puts.
    abandoned: Vec<&'a Operation>,
}

impl<'a> Truth<'a> {
    fn of(history: &'a History) -> Self {
        let mut truth = Self { acknowledged: BTreeMap::new(), abandoned: Vec::new() };
        for call in history.calls() {
            match call {
                Call::Commit(transactions, results) => {
                    let applied =
                        transactions.iter().zip(results).filter(|(_, result)| result.outcome() == Outcome::Applied);
                    for (transaction, result) in applied {
                        let last_first = (0..).zip(transaction.operations.iter().rev());
                        truth.acknowledged.extend(
                            last_first.map(|(back, operation)| (result.revision - back, (operation, back == 0))),
                        );
                    }
                }
                Call::Abandoned(transactions) => {
                    truth.abandoned.extend(transactions.iter().flat_map(|one| &one.operations))
                }
                Call::Revision(_) | Call::Snapshot(..) => {}
            }
        }
        truth
    }

    fn has(&self, change: &Change) -> bool {
        let is_it = |operation: &Operation| operation.key == change.key && operation.value == change.value;
        match self.acknowledged.get(&change.revision) {
            Some((operation, _)) => is_it(operation),
            None => self.abandoned.iter().any(|operation| is_it(operation)),
        }
    }

    fn is_snapshot(&self, entries: &[Change], revision: u64) -> bool {
        let last_changes: BTreeMap<_, _> = self
            .acknowledged
            .range(..=revision)
            .map(|(at, (operation, _))| (&operation.key, (*at, *operation)))
            .collect();
        let is_current =
            |(key, (at, last)): (&String, (u64, &Operation))| match entries.iter().find(|entry| entry.key == *key) {
                Some(entry) => entry.revision >= at,
                None => last.value.is_none(),
            };
        entries.is_sorted_by(|before, after| before.key < after.key)
            && entries.iter().all(|entry| entry.revision <= revision && self.has(entry))
            && last_changes.into_iter().all(is_current)
    }
}

pub fn check(received: &[WatchResponse], history: &History) -> Result<(), Violation> {
    let (truth, mut seen, mut entries) = (Truth::of(history), 0, Vec::new());
    for response in received {
        if let Some(part) = &response.snapshot {
            entries.extend(part.entries.iter().cloned());
            if !part.last {
                continue;
            }
            if response.revision < seen || !truth.is_snapshot(&std::mem::take(&mut entries), response.revision) {
                return Err(Violation::WrongSnapshot(response.revision));
            }
            seen = response.revision;
        }
        for change in &response.changes {
            match change.revision {
                revision if revision <= seen => return Err(Violation::Repeat(revision)),
                revision if revision > seen + 1 => return Err(Violation::Gap(seen + 1)),
                revision if !truth.has(change) => return Err(Violation::Invented(revision)),
                revision => seen = revision,
            }
        }
        if response.revision != seen {
            return Err(Violation::Bookmark(response.revision));
        }
        if matches!(truth.acknowledged.get(&seen), Some((_, false))) {
            return Err(Violation::SplitTransaction(seen));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kelpie_proto::store::SnapshotPart;

    use super::Violation::*;
    use super::*;
    use crate::simulation::linearizable::tests::{applied, change, in_turn};
    use crate::simulation::put;

    #[test]
    fn rejects_each_known_bad_stream() {
        let mut pair = put("/a", "2");
        pair.operations.extend(put("/b", "3").operations);
        let history = in_turn(vec![applied(put("/a", "1"), 2), applied(pair, 4)]);
        let (one, two, three) = (change("/a", "1", 2), change("/a", "2", 3), change("/b", "3", 4));
        let changes = |revision, changes: &[&Change]| WatchResponse {
            revision,
            changes: changes.iter().copied().cloned().collect(),
            ..WatchResponse::default()
        };
        let snapshot = |revision, entries: &[&Change]| WatchResponse {
            revision,
            snapshot: Some(SnapshotPart { entries: changes(0, entries).changes, last: true }),
            ..WatchResponse::default()
        };
        for (case, rest, verdict) in [
            ("every change", vec![changes(2, &[&one]), changes(2, &[]), changes(4, &[&two, &three])], Ok(())),
            ("a later snapshot", vec![snapshot(4, &[&two, &three])], Ok(())),
            ("a gap", vec![changes(4, &[&two, &three])], Err(Gap(2))),
            ("a repeat", vec![changes(2, &[&one]), changes(2, &[&one])], Err(Repeat(2))),
            ("changes out of order", vec![changes(4, &[&one, &three, &two])], Err(Gap(3))),
            ("a bookmark ahead of a change", vec![changes(2, &[]), changes(2, &[&one])], Err(Bookmark(2))),
            ("a bookmark that goes back", vec![changes(2, &[&one]), changes(1, &[])], Err(Bookmark(1))),
            ("half a transaction", vec![changes(3, &[&one, &two])], Err(SplitTransaction(3))),
            ("a value nobody wrote", vec![changes(2, &[&change("/a", "?", 2)])], Err(Invented(2))),
            ("a snapshot with an old value", vec![snapshot(4, &[&one, &three])], Err(WrongSnapshot(4))),
            ("a snapshot without a key", vec![snapshot(4, &[&two])], Err(WrongSnapshot(4))),
            ("a snapshot from the past", vec![changes(2, &[&one]), snapshot(1, &[])], Err(WrongSnapshot(1))),
        ] {
            assert_eq!(check(&[vec![snapshot(1, &[])], rest].concat(), &history), verdict, "{case}");
        }
    }
}
