//! The Raft log: checksummed segment files, an index in memory, and one writer with group commit.

mod index;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::index::Index;
pub use self::segment::PREFIX;
use self::segment::{Place, Segment};
use self::writer::Extent;
pub use self::writer::Writer;
use crate::Error;
use crate::config::Limits;
use crate::disk::{Disk, numbered};
use crate::error::Failure;
use crate::raft::{Entry, LogId, Types, Vote};
use crate::wire::{self, record::Record};

/// An election is four syncs in a row, on several members. This leaves room for some to be slower.
const SYNCS_PER_ELECTION: u32 = 8;
/// One sync that hung must not keep a member from standing for long.
const LONGEST_ELECTION: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    limits: Limits,
    failure: Failure,
    /// Changed by openraft's core task, except that the writer empties the queue and reports places.
    inner: Mutex<Inner>,
    queued: Notify,
    closed: CancellationToken,
}

struct Inner {
    index: Index,
    /// Absent once the writer has ended.
    queue: Option<Queue>,
    space: Space,
    /// Until when the election that last changed the vote may still be under way.
    electing_until: Instant,
}

/// Bounded by the leader's limit on proposals in flight, and by its window for each follower.
#[derive(Default)]
struct Queue {
    records: Vec<wire::Record>,
    waiters: Vec<IOFlushed<Types>>,
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Space {
    /// Claimed from the disk and not yet written.
    pub room: u64,
    pub on_disk: u64,
    /// In files that a snapshot would make needless.
    pub retired: u64,
}

/// Makes an empty log that continues from a snapshot at `start`, if there is one.
pub fn create(
    disk: &(dyn Disk + 'static),
    start: Option<LogId>,
    limits: Limits,
    random: &mut Rng,
) -> Result<(), Error> {
    let start = start.map(wire::LogId::from);
    let vote = start.map(|id| wire::Vote { term: id.term, candidate: id.leader, committed: true });
    let marks = wire::LogMarks { vote, committed: start, purged: start };
    let head = wire::SegmentHead { salt: random.u64(..), previous_bytes: 0, marks: Some(marks) };
    Segment::create(disk, 0, head, limits.segment_bytes + limits.reserve_bytes).map(drop)
}

impl Log {
    /// Checks every record. Blocks. Nothing is written until the returned writer runs.
    pub fn open(disk: Arc<dyn Disk>, limits: Limits, random: Rng, failure: Failure) -> Result<(Self, Writer), Error> {
        let numbers = disk.numbers(PREFIX)?;
        let missing = |number| Error::Damaged {
            path: disk.path().join(numbered(PREFIX, number)),
            detail: "it is missing".into(),
        };
        let first = *numbers.first().ok_or_else(|| missing(0))?;
        if let Some((absent, _)) = (first..).zip(&numbers).find(|(expected, found)| expected != *found) {
            return Err(missing(absent));
        }

        let mut current = Segment::open(&*disk, first)?;
        let (mut index, mut retired) = (Index::default(), VecDeque::new());
        index.marks = current.head.marks.unwrap_or_default();
        for &number in &numbers[1..] {
            let next = Segment::open(&*disk, number)?;
            let mut extent = Extent { number: current.number, bytes: next.head.previous_bytes, next_index: 0 };
            current.replay_to(extent.bytes, &mut replayer(&mut index, &mut extent.next_index))?;
            retired.push_back(extent);
            current = next;
        }
        let mut next_index = 0;
        current.replay_last(&mut replayer(&mut index, &mut next_index))?;
        index.purge();
        if !index.is_gapless() {
            return Err(missing(first.saturating_sub(1)));
        }

        let marks = index.marks;
        let inner = Mutex::new(Inner {
            index,
            queue: Some(Queue::default()),
            space: Space::default(),
            electing_until: Instant::now(),
        });
        let shared =
            Arc::new(Shared { disk, limits, failure, inner, queued: Notify::new(), closed: CancellationToken::new() });
        let log = Self(shared.clone());
        let writer = Writer { shared, current, next_index, retired, marks, random, batch: None, buffer: Vec::new() };
        writer.report_space();
        Ok((log, writer))
    }

    /// Makes the writer finish what is queued, and end.
    pub fn close(&self) {
        self.0.closed.cancel();
        self.0.queued.notify_one();
    }

    pub fn purged(&self) -> Option<LogId> {
        self.0.inner.lock().index.marks.purged.map(Into::into)
    }

    /// The latest vote. It is set before it is durable, and so before anyone is told of it.
    pub fn vote(&self) -> Option<Vote> {
        self.0.inner.lock().index.marks.vote.map(Into::into)
    }

    /// Whether, at the pace of this disk, the election that last changed the vote may still be under way.
    pub fn is_electing(&self) -> bool {
        Instant::now() < self.0.inner.lock().electing_until
    }

    pub fn space(&self) -> Space {
        self.0.inner.lock().space
    }

    pub fn appended_bytes(&self) -> u64 {
        self.0.inner.lock().index.appended_bytes
    }

    /// The newest entry that can go while `keep_bytes` of the entries up to `index` stay.
    pub fn purge_point(&self, index: u64, keep_bytes: u64) -> Option<u64> {
        self.0.inner.lock().index.purge_point(index, keep_bytes)
    }

    async fn read(&self, range: Range<u64>, max_bytes: u64) -> io::Result<Vec<Entry>> {
        loop {
            let (places, cached, first_index) = {
                let index = &self.0.inner.lock().index;
                let (places, cached) = index.locate(range.clone(), max_bytes);
                (places, cached, index.first_index())
            };
            let disk = self.0.disk.clone();
            let stored = if places.is_empty() {
                Ok(Vec::new())
            } else {
                self.0.disk.run(move || segment::read_entries(&*disk, &places)).await
            };
            match stored {
                Ok(stored) => {
                    let entries = stored.into_iter().chain(cached).map(wire::Entry::into_raft);
                    return entries.collect::<Result<_, _>>().map_err(io::Error::other);
                }
                // The file may have been purged since it was located.
                Err(_) if self.0.inner.lock().index.first_index() > first_index => {}
                Err(error) => return Err(self.0.failure.raise(error)),
            }
        }
    }

    /// Changes the index and queues the change in one step, so that the disk sees changes in order.
    fn submit(
        &self,
        waiter: IOFlushed<Types>,
        change: impl FnOnce(&mut Index, &mut Vec<wire::Record>),
    ) -> io::Result<()> {
        let inner = &mut *self.0.inner.lock();
        let queue = inner.queue.as_mut().ok_or_else(stopped)?;
        change(&mut inner.index, &mut queue.records);
        queue.waiters.push(waiter);
        self.0.queued.notify_one();
        Ok(())
    }

    async fn submit_and_wait(&self, change: impl FnOnce(&mut Index, &mut Vec<wire::Record>)) -> io::Result<()> {
        let (done, durable) = Types::oneshot();
        self.submit(IOFlushed::signal(done), change)?;
        durable.await.map_err(|_| stopped())?
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

fn replayer<'a>(index: &'a mut Index, next_index: &'a mut u64) -> impl FnMut(wire::Record, Place) + 'a {
    move |record, place| {
        if let Some(Record::Entry(wire::Entry { id: Some(id), .. })) = record.record {
            *next_index = (id.index + 1).max(*next_index);
        }
        index.replay(record, place);
    }
}

impl Shared {
    /// The queue, with the marks as of its last record, unless it is empty.
    fn take_queue(&self) -> Option<(Queue, wire::LogMarks)> {
        let inner = &mut *self.inner.lock();
        let queue = inner.queue.as_mut().filter(|queue| !queue.waiters.is_empty())?;
        Some((std::mem::take(queue), inner.index.marks))
    }

    fn abandon_queue(&self) {
        self.inner.lock().queue = None;
    }

    fn stored(&self, places: &[(wire::LogId, Place)]) {
        let index = &mut self.inner.lock().index;
        places.iter().for_each(|(id, place)| index.stored(*id, *place));
    }
}

fn indexes(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => end.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(indexes(&range), u64::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, self.0.limits.message_bytes as u64).await
    }

    /// Reads a piece at a time, so that applying a long log does not need it all in memory.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        let pieces = stream::try_unfold((self.clone(), indexes(&range)), |(log, range)| async move {
            let entries = log.read(range.clone(), log.0.limits.message_bytes as u64).await?;
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), (log, rest))))
        });
        Box::pin(pieces.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_log_id = self.0.inner.lock().index.last().map(Into::into);
        Ok(LogState { last_purged_log_id: self.purged(), last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let started = Instant::now();
        self.submit_and_wait(|index, _| index.marks.vote = Some((*vote).into())).await?;
        let electing_until = &mut self.0.inner.lock().electing_until;
        *electing_until = (started + LONGEST_ELECTION.min(started.elapsed() * SYNCS_PER_ELECTION)).max(*electing_until);
        Ok(())
    }

    /// Rides on the next batch. After a crash the mark may be behind, and the leader makes it good.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let index = &mut self.0.inner.lock().index;
        // Before the mark moves: the entries that it is about to pass have yet to be applied.
        index.trim_cache(self.0.limits.cached_log_bytes);
        index.marks.committed = committed.map(Into::into);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.0.inner.lock().index.marks.committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        self.submit(callback, |index, records| {
            for entry in entries.into_iter().map(wire::Entry::from) {
                records.push(wire::Record { record: Some(Record::Entry(entry.clone())) });
                index.append(entry);
            }
        })
    }

    /// Waits for the disk, or a crash could leave a newer snapshot beside the entries that it overruled.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.submit_and_wait(|index, records| {
            index.truncate_from(last.next_index());
            records.push(wire::Record { record: Some(Record::TruncateFrom(last.next_index())) });
        })
        .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        if self.purged() >= Some(last) {
            return Ok(());
        }
        self.submit(IOFlushed::noop(), |index, _| {
            index.marks.purged = Some(last.into());
            index.purge();
        })
    }
}
