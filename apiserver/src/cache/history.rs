//! The recent changes, which all watchers share.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use kelpie_api::{Key, Revision, kinds};
use kelpie_proto::store::Trace;

use super::authors::Author;
use super::{Object, TableName};

pub(super) const MAX_CHANGES: usize = 50_000;
/// Room for [`MAX_CHANGES`] versions of a running pod with its `managedFields`.
const MAX_BYTES: usize = 192 << 20;
const MAX_EVENT_BYTES: usize = 48 << 20;

#[derive(Clone, Debug)]
pub struct Change {
    pub revision: Revision,
    /// The end of the store's message that brought this change. Readers stop only there, so that they
    /// never see half a transaction.
    pub batch_end: Revision,
    pub table: Arc<TableName>,
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
    /// Since the Unix epoch, by the clock of the API server that wrote it. 0 if the author is unknown.
    pub time_us: i64,
    pub author: Option<Arc<Author>>,
    pub trace: Option<Arc<Trace>>,
}

/// What history holds about one name.
pub struct Past {
    /// Oldest first.
    pub changes: Vec<Change>,
    /// History holds every change after this revision, and after this time.
    pub floor: Revision,
    pub floor_time_us: i64,
}

impl Change {
    /// The object as it became, or as it last was.
    pub fn object(&self) -> &Arc<Object> {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has an old or a new version")
    }

    /// What only history keeps alive. The new version is in the cache, or is a later change's old one.
    fn weight(&self) -> usize {
        self.old.as_ref().map_or(0, |old| old.weight())
    }
}

/// History no longer holds every change after the revision that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expired {
    /// The oldest revision that can still be resumed from.
    pub floor: Revision,
}

/// Which of the two lanes a reader needs. Events (the kind) have their own, so that a storm of them
/// cannot push other changes out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lanes {
    pub ordinary: bool,
    pub events: bool,
}

impl Lanes {
    /// With the lane of one table, or of all.
    pub fn and(self, table: Option<&TableName>) -> Self {
        let is_events = table.map(|table| table.is(&kinds::EVENT));
        Self { ordinary: self.ordinary || is_events != Some(true), events: self.events || is_events != Some(false) }
    }
}

struct Lane {
    changes: VecDeque<Change>,
    bytes: usize,
    max_bytes: usize,
    /// Every change after this revision is here.
    floor: Revision,
    floor_time_us: i64,
}

impl Lane {
    fn push(&mut self, change: Change) {
        self.bytes += change.weight();
        self.changes.push_back(change);
        while (self.changes.len() > MAX_CHANGES || self.bytes > self.max_bytes)
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.weight();
            self.floor = oldest.revision;
            self.floor_time_us = self.floor_time_us.max(oldest.time_us);
        }
    }

    fn after(&self, revision: Revision, wanted: bool) -> Result<impl Iterator<Item = &Change>, Expired> {
        if wanted && revision < self.floor {
            return Err(Expired { floor: self.floor });
        }
        Ok(self.changes.range(self.changes.partition_point(|change| !wanted || change.revision <= revision)..))
    }
}

pub(super) struct History {
    ordinary: Lane,
    events: Lane,
}

impl History {
    pub fn starting_after(floor: Revision) -> Self {
        let floor_time_us = Timestamp::now().as_microsecond();
        let lane = |max_bytes| Lane { changes: VecDeque::new(), bytes: 0, max_bytes, floor, floor_time_us };
        Self { ordinary: lane(MAX_BYTES), events: lane(MAX_EVENT_BYTES) }
    }

    pub fn push(&mut self, change: Change) {
        if change.table.is(&kinds::EVENT) { &mut self.events } else { &mut self.ordinary }.push(change);
    }

    /// Scans a whole lane. It is asked for by people, so an index would cost every write more than it saves.
    pub fn past(&self, table: &TableName, key: &Key) -> Past {
        let lane = if table.is(&kinds::EVENT) { &self.events } else { &self.ordinary };
        let changes = lane.changes.iter().filter(|change| *change.table == *table && change.object().key == *key);
        Past { changes: changes.cloned().collect(), floor: lane.floor, floor_time_us: lane.floor_time_us }
    }

    /// In revision order.
    pub fn after(&self, revision: Revision, lanes: Lanes) -> Result<impl Iterator<Item = &Change>, Expired> {
        let mut ordinary = self.ordinary.after(revision, lanes.ordinary)?.peekable();
        let mut events = self.events.after(revision, lanes.events)?.peekable();
        Ok(std::iter::from_fn(move || {
            let sooner = |event: &&Change| ordinary.peek().is_none_or(|other| event.revision < other.revision);
            events.next_if(sooner).or_else(|| ordinary.next())
        }))
    }
}
