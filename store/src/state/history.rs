//! The latest changes, over which every watcher is a cursor.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::image::Change;
use crate::config::Limits;

/// The revision up to which a watcher has read. Only that watcher moves it.
pub struct Cursor(Arc<AtomicU64>);

impl Cursor {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, revision: u64) {
        self.0.store(revision, Ordering::Relaxed);
    }
}

pub struct History {
    /// With consecutive revisions, and whether each is the last of its transaction.
    changes: VecDeque<(Change, bool)>,
    /// The revision just before the first change.
    start: u64,
    bytes: usize,
    cursors: Vec<Weak<AtomicU64>>,
    limits: Limits,
}

impl History {
    pub fn new(start: u64, limits: Limits) -> Self {
        Self { changes: VecDeque::new(), start, bytes: 0, cursors: Vec::new(), limits }
    }

    /// Starts again from `start`, after a snapshot has replaced the state.
    pub fn reset(&mut self, start: u64) {
        *self = Self { cursors: std::mem::take(&mut self.cursors), ..Self::new(start, self.limits) };
    }

    /// While the cursor lives, the changes after it are kept longer.
    pub fn cursor(&mut self, revision: u64) -> Cursor {
        let cursor = Arc::new(AtomicU64::new(revision));
        self.cursors.retain(|cursor| cursor.strong_count() > 0);
        self.cursors.push(Arc::downgrade(&cursor));
        Cursor(cursor)
    }

    pub fn push(&mut self, transaction: &mut Vec<Change>) {
        let count = transaction.len();
        for (position, change) in (1..).zip(transaction.drain(..)) {
            self.bytes += change.size();
            self.changes.push_back((change, position == count));
        }
    }

    pub fn trim(&mut self) {
        if self.bytes <= self.limits.history_bytes {
            return;
        }
        // A watcher that history has already left behind will get a snapshot, so it holds nothing back.
        let cursors = self.cursors.iter().filter_map(|cursor| Some(cursor.upgrade()?.load(Ordering::Relaxed)));
        let slowest = cursors.filter(|revision| *revision >= self.start).min().unwrap_or(u64::MAX);
        while self.bytes > if self.start < slowest { self.limits.history_bytes } else { self.limits.max_history_bytes }
            && let Some((change, _)) = self.changes.pop_front()
        {
            self.bytes -= change.size();
            self.start = change.revision;
        }
    }

    /// About a message's worth of whole transactions after `revision`, unless it is outside history.
    pub fn after(&self, revision: u64) -> Option<Vec<Change>> {
        let skipped = usize::try_from(revision.checked_sub(self.start)?).ok().filter(|n| *n <= self.changes.len())?;
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for (change, ends_transaction) in self.changes.range(skipped..) {
            bytes += change.size();
            changes.push(change.clone());
            if *ends_transaction && bytes >= self.limits.message_bytes {
                break;
            }
        }
        Some(changes)
    }
}
