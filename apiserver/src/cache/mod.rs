//! A copy of the store in memory, from which every read and every watch is answered.
//!
//! One task, [`crate::link::Link::follow`], writes it. Readers take a [`Snapshot`], or hold a
//! [`Cursor`] over the one shared history.

mod authors;
mod history;
mod object;
mod snapshot;
#[cfg(test)]
mod tests;
mod watchers;

use std::sync::Arc;

use kelpie_api::{Key, Revision, Status};
use kelpie_proto::metrics::observe_since;
use kelpie_proto::store;
use parking_lot::RwLock;
use tokio::sync::watch;

use self::authors::Authors;
pub use self::history::{Change, Expired, Past};
use self::history::{History, Lanes};
pub use self::object::{MAX_OBJECT_BYTES, Object, encode, stamp, write_json};
pub use self::snapshot::{CLAIM_PREFIX, Snapshot, TableName};
pub use self::watchers::{Interest, Scope};
use self::watchers::{Slot, Unread, Watchers};
use crate::link::STORE_DEADLINE;
use crate::metrics::{CACHE_LAG, WATCH_LAG};

/// How much a watcher takes from history at a time.
const MAX_TAKEN_BYTES: usize = 256 << 10;

pub struct Cache {
    /// Empty until the first load. Replaced only while `feed` is locked, so the two always agree.
    current: watch::Sender<Option<Arc<Snapshot>>>,
    feed: RwLock<Feed>,
}

struct Feed {
    head: Revision,
    history: History,
    authors: Authors,
    watchers: Watchers,
}

impl Cache {
    pub fn new() -> Self {
        let head = Revision(0);
        let feed = Feed {
            head,
            history: History::starting_after(head),
            authors: Authors::default(),
            watchers: Watchers::default(),
        };
        Self { current: watch::Sender::new(None), feed: RwLock::new(feed) }
    }

    pub fn is_loaded(&self) -> bool {
        self.current.borrow().is_some()
    }

    /// The newest state that this server has, which may be behind the store's.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.borrow().clone().unwrap_or_else(|| Arc::new(Snapshot::new()))
    }

    /// Waits for a revision that the store is known to have reached.
    pub async fn reach(&self, revision: Revision) -> Result<Arc<Snapshot>, Status> {
        let reached = |current: &Option<Arc<Snapshot>>| current.as_ref().is_some_and(|at| at.revision >= revision);
        if !reached(&self.current.borrow()) {
            let mut updates = self.current.subscribe();
            let waited = tokio::time::timeout(STORE_DEADLINE, updates.wait_for(reached)).await;
            waited.map(drop).map_err(|_| Status::unavailable("this API server has not caught up with the store"))?;
        }
        Ok(self.snapshot())
    }

    /// Applies one message of the store's watch as a whole.
    pub fn apply(&self, mut changes: Vec<store::Change>, origins: Vec<store::OriginRun>, revision: Revision) {
        let before = self.snapshot();
        if revision <= before.revision {
            return;
        }
        changes.retain(|change| change.revision > before.revision.0);
        let mut next = Snapshot::clone(&before);
        let mut changes: Vec<Change> = changes.into_iter().filter_map(|change| next.apply(change, revision)).collect();
        next.revision = revision;

        let mut woken = Vec::new();
        let mut feed = self.feed.write();
        feed.authors.sign(&mut changes, origins);
        observe_since(&CACHE_LAG, changes.first().map_or(0, |first| first.time_us));
        for change in changes {
            feed.watchers.mark(&change, &mut woken);
            feed.history.push(change);
        }
        feed.head = revision;
        self.current.send_replace(Some(Arc::new(next)));
        drop(feed);
        woken.iter().for_each(|slot| slot.wake.notify_one());
    }

    /// Starts afresh. What happened in between is unknown, so every watcher expires.
    pub fn replace(&self, mut snapshot: Snapshot, revision: Revision) {
        snapshot.finish_loading(revision);
        let mut feed = self.feed.write();
        (feed.head, feed.history) = (revision, History::starting_after(revision));
        for slot in feed.watchers.all() {
            *slot.unread.lock() = Some(Unread { first: Revision(1), last: revision });
            slot.wake.notify_one();
        }
        self.current.send_replace(Some(Arc::new(snapshot)));
    }

    /// A snapshot in which one table is as it was at an earlier revision, made by undoing history. So the
    /// pages of a list need nothing kept for them, and each can come from another API server.
    pub fn rewind(&self, table: &TableName, revision: Revision) -> Result<Snapshot, Expired> {
        let feed = self.feed.read();
        let mut snapshot = Snapshot::clone(&self.snapshot());
        let mut later = Vec::new();
        if snapshot.changed(table) > revision {
            let changes = feed.history.after(revision, Lanes::default().and(Some(table)))?;
            later.extend(changes.filter(|change| *change.table == *table).cloned());
        }
        drop(feed);
        for change in later.iter().rev() {
            snapshot.set(table, &change.object().key, change.old.clone());
        }
        snapshot.revision = revision;
        Ok(snapshot)
    }

    pub fn past(&self, table: &TableName, key: &Key) -> Past {
        self.feed.read().history.past(table, key)
    }

    /// A reader of the changes after a revision.
    pub fn cursor(self: &Arc<Self>, interests: Vec<Interest>, after: Revision) -> Cursor {
        let slot = Arc::<Slot>::default();
        let mut feed = self.feed.write();
        let snapshot = self.snapshot();
        let changed = |interest: &Interest| interest.table().map_or(feed.head, |table| snapshot.changed(table));
        if let Some(last) = interests.iter().map(changed).max().filter(|&last| last > after) {
            *slot.unread.lock() = Some(Unread { first: Revision(after.0 + 1), last });
        }
        for interest in &interests {
            feed.watchers.add(interest, slot.clone());
        }
        let lanes = interests.iter().fold(Lanes::default(), |lanes, interest| lanes.and(interest.table()));
        Cursor { cache: self.clone(), slot, interests, lanes, position: after }
    }
}

/// A watcher's place in history. Nothing is queued for it, so one that stalls costs no more as time
/// passes; it finds that it has expired when it reads again.
pub struct Cursor {
    cache: Arc<Cache>,
    slot: Arc<Slot>,
    interests: Vec<Interest>,
    lanes: Lanes,
    position: Revision,
}

impl Cursor {
    /// Every change of interest up to this revision has been taken.
    pub fn position(&self) -> Revision {
        self.position
    }

    /// The next changes of interest. If there are none, the cursor is at the head of history.
    pub fn take(&mut self) -> Result<Vec<Change>, Expired> {
        let taken = self.advance()?;
        observe_since(&WATCH_LAG, taken.first().map_or(0, |first| first.time_us));
        Ok(taken)
    }

    fn advance(&mut self) -> Result<Vec<Change>, Expired> {
        let feed = self.cache.feed.read();
        let mut unread = self.slot.unread.lock();
        let mut taken = Vec::<Change>::new();
        if let Some(Unread { first, last }) = *unread {
            // Skipping to the first unread change is why a quiet watcher never expires, and never scans.
            let changes = feed.history.after(self.position.max(Revision(first.0 - 1)), self.lanes)?;
            let wanted = |change: &&Change| self.interests.iter().any(|interest| interest.covers(change));
            let mut bytes = 0;
            for change in changes.take_while(|change| change.revision <= last).filter(wanted) {
                if let Some(previous) = taken.last()
                    && bytes >= MAX_TAKEN_BYTES
                    && previous.batch_end < change.revision
                {
                    self.position = previous.batch_end;
                    *unread = Some(Unread { first: change.revision, last });
                    return Ok(taken);
                }
                bytes += change.object().weight();
                taken.push(change.clone());
            }
        }
        *unread = None;
        self.position = self.position.max(feed.head);
        Ok(taken)
    }

    /// Returns when [`Self::take`] may have something.
    pub async fn changed(&self) {
        while self.slot.unread.lock().is_none() {
            self.slot.wake.notified().await;
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        let mut feed = self.cache.feed.write();
        for interest in &self.interests {
            feed.watchers.remove(interest, &self.slot);
        }
    }
}
