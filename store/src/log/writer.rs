//! Puts queued records on disk. Whatever arrives during one sync shares the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::timeout;

use super::segment::{HEADER_BYTES, PREFIX, Place, Segment};
use super::{Queue, Shared};
use crate::disk::{frame, numbered};
use crate::wire::{self, record::Record};
use crate::{Error, meters};

/// How often to try again when not even the reserve can take a batch.
const FULL_DISK_RETRY: Duration = Duration::from_millis(200);
/// With no batch for this long, a chain of commits has ended, and slow chores keep nobody waiting.
const LULL: Duration = Duration::from_millis(10);
/// A batch buffer that has grown past this is not kept for the next batch.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// What decides when a segment can be deleted.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub number: u64,
    pub bytes: u64,
    /// One more than the highest index of any entry in the segment.
    pub next_index: u64,
}

pub struct Writer {
    pub(super) shared: Arc<Shared>,
    pub(super) current: Segment,
    pub(super) next_index: u64,
    /// Oldest first.
    pub(super) retired: VecDeque<Extent>,
    /// The marks as they are on disk.
    pub(super) marks: wire::LogMarks,
    pub(super) random: Rng,
    /// Taken from the queue, and not written yet.
    pub(super) batch: Option<(Queue, wire::LogMarks)>,
    pub(super) buffer: Vec<u8>,
}

impl Writer {
    /// Runs until the log is closed or the disk fails.
    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let (mut stalled, mut in_lull) = (false, false);
        loop {
            if stalled {
                tokio::time::sleep(FULL_DISK_RETRY).await;
            } else if !in_lull && (self.is_nearly_full() || self.current.is_low_on_zeros()) {
                in_lull = timeout(LULL, shared.queued.notified()).await.is_err();
            } else {
                shared.queued.notified().await;
                in_lull = false;
            }
            let closed = shared.closed.is_cancelled();
            let drained;
            let work = move || {
                let prepared = if in_lull { self.prepare() } else { Ok(()) };
                (prepared.and_then(|()| self.drain()), self)
            };
            (drained, self) = shared.disk.run(work).await;
            match drained {
                Ok(()) => stalled = false,
                Err(error) if error.is_disk_full() && self.batch.is_some() => {
                    in_lull = false;
                    if !std::mem::replace(&mut stalled, true) {
                        tracing::error!(%error, "the log waits for space on the disk");
                    }
                }
                Err(error) => {
                    shared.failure.raise(error);
                    break;
                }
            }
            if closed {
                break;
            }
        }
        shared.abandon_queue();
    }

    fn is_nearly_full(&self) -> bool {
        self.current.end >= self.shared.limits.segment_bytes / 16 * 15
    }

    /// Does early what would otherwise hold up one of the next batches.
    fn prepare(&mut self) -> Result<(), Error> {
        if self.is_nearly_full() {
            self.rotate()?;
        }
        self.current.zero_ahead()
    }

    fn drain(&mut self) -> Result<(), Error> {
        loop {
            let wrote = self.write_batch()?;
            if self.current.end >= self.shared.limits.segment_bytes {
                self.rotate()?;
            }
            // One at a time, so that a commit never waits for the deletion of a whole long log.
            let deleted = self.delete_oldest()?;
            self.report_space();
            if !wrote && !deleted {
                return Ok(());
            }
        }
    }

    fn write_batch(&mut self) -> Result<bool, Error> {
        let Some((queue, marks)) = self.batch.take().or_else(|| self.shared.take_queue()) else { return Ok(false) };
        self.buffer.clear();
        self.buffer.extend([0; HEADER_BYTES]);
        let mut places = Vec::with_capacity(queue.records.len());
        for record in &queue.records {
            let start = self.buffer.len() as u64;
            frame::put(&mut self.buffer, record);
            if let Some(Record::Entry(wire::Entry { id: Some(id), .. })) = record.record {
                let (offset, bytes) = (self.current.end + start, self.buffer.len() as u64 - start);
                places.push((id, Place { segment: self.current.number, offset, bytes }));
                self.next_index = self.next_index.max(id.index + 1);
            }
        }
        frame::put(&mut self.buffer, &wire::Record { record: Some(Record::Marks(marks)) });

        if let Err(error) = self.current.make_room(self.buffer.len() as u64, self.shared.limits.reserve_bytes) {
            self.batch = Some((queue, marks));
            return Err(error);
        }
        let started = Instant::now();
        self.current.append(&mut self.buffer)?;
        // Before anyone is told, so that even `kill -9` leaves nothing acknowledged unsealed.
        self.current.seal()?;
        meters::SYNCS.observe(started.elapsed().as_secs_f64());
        self.marks = marks;
        self.shared.stored(&places);
        queue.waiters.into_iter().for_each(|waiter| waiter.io_completed(Ok(())));
        if self.buffer.capacity() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        Ok(true)
    }

    /// On a full disk the current segment carries on, in its reserve.
    fn rotate(&mut self) -> Result<(), Error> {
        let (limits, number, bytes) = (self.shared.limits, self.current.number, self.current.end);
        let head = wire::SegmentHead { salt: self.random.u64(..), previous_bytes: bytes, marks: Some(self.marks) };
        let room = limits.segment_bytes + limits.reserve_bytes;
        if self.shared.disk.free_bytes()? < room {
            return Ok(());
        }
        let next = match Segment::create(&*self.shared.disk, number + 1, head, room) {
            // If the file came to exist all the same, it has fixed where the current one ends.
            Err(error) if error.is_disk_full() && !self.shared.disk.numbers(PREFIX)?.contains(&(number + 1)) => {
                return Ok(());
            }
            created => created?,
        };
        self.retired.push_back(Extent { number, bytes, next_index: std::mem::take(&mut self.next_index) });
        std::mem::replace(&mut self.current, next).retire()
    }

    fn delete_oldest(&mut self) -> Result<bool, Error> {
        let first_needed = self.marks.purged.map_or(0, |purged| purged.index + 1);
        let Some(oldest) = self.retired.pop_front_if(|oldest| oldest.next_index <= first_needed) else {
            return Ok(false);
        };
        self.shared.disk.remove(&numbered(PREFIX, oldest.number))?;
        // Otherwise a crash could bring this file back without the next, which would look like a loss.
        self.shared.disk.sync()?;
        Ok(true)
    }

    pub(super) fn report_space(&self) {
        let retired: u64 = self.retired.iter().map(|extent| extent.bytes).sum();
        let mut inner = self.shared.inner.lock();
        inner.space.room = self.current.room();
        inner.space.on_disk = retired + self.current.end + self.current.room();
        inner.space.retired = retired;
    }
}
