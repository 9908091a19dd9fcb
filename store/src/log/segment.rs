//! One file of the log: a head, then batches of records, then zeros.
//!
//! A batch is what one sync made durable, and counts whole or not at all. Only the last can be torn by
//! a crash. Once it is synced, an empty batch is written after it as a seal, which the next batch
//! overwrites. So a bad batch with any header after it had been synced, and is damage.

use std::sync::Arc;

use bytes::Bytes;

use crate::disk::frame::{self, Magic};
use crate::disk::{Disk, File, numbered};
use crate::{Error, wire};

pub const PREFIX: &str = "log-";
const MAGIC: &Magic = b"KELPIELG";
/// The size of a batch header. Batches start at multiples of it, so no header spans two sectors.
pub const HEADER_BYTES: usize = 16;
const BATCH_MARK: &[u8; 4] = b"BTCH";
const SECTOR_BYTES: usize = 512;
/// Syncing a write to blocks that were written before takes half the time, as no metadata changes. So
/// zeros are written this far ahead of small batches. Large ones would only pay for their bytes twice.
const ZERO_AHEAD_BYTES: u64 = 256 << 10;
const SMALL_BATCH_BYTES: u64 = 32 << 10;

/// Where a record is.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
    pub bytes: u64,
}

pub struct Segment {
    pub number: u64,
    pub head: wire::SegmentHead,
    file: Arc<dyn File>,
    /// Where the next batch goes.
    pub end: u64,
    size: u64,
    zeroed_to: u64,
}

impl Segment {
    /// Makes an empty segment with `room` bytes claimed.
    pub fn create(disk: &(dyn Disk + 'static), number: u64, head: wire::SegmentHead, room: u64) -> Result<Self, Error> {
        disk.publish(&numbered(PREFIX, number), |file| {
            file.allocate(room)?;
            frame::Writer::new(file, MAGIC).put(&head).map(drop)
        })?;
        Self::open(disk, number)
    }

    /// Reads only the head.
    pub fn open(disk: &dyn Disk, number: u64) -> Result<Self, Error> {
        let file = disk.open(&numbered(PREFIX, number))?;
        let mut reader = frame::Reader::new(file.clone(), MAGIC)?;
        let head = reader.take()?;
        let end = reader.offset().next_multiple_of(HEADER_BYTES as u64);
        Ok(Self { number, head, size: file.size()?, file, end, zeroed_to: end })
    }

    /// Reads a segment that is known to end at `end`, because the next one says so.
    pub fn replay_to(&mut self, end: u64, visit: &mut impl FnMut(wire::Record, Place)) -> Result<(), Error> {
        self.replay(&self.file.read(0, end.min(self.size) as usize)?.into(), visit);
        if self.end == end { Ok(()) } else { Err(self.damaged()) }
    }

    /// Reads the last segment, and clears away a batch that a crash tore.
    pub fn replay_last(&mut self, visit: &mut impl FnMut(wire::Record, Place)) -> Result<(), Error> {
        let bytes = Bytes::from(self.file.read(0, self.size as usize)?);
        self.replay(&bytes, visit);
        let end = self.end as usize;
        // Space is claimed, durably, before it is written. So no crash leaves too little for a seal.
        if end + HEADER_BYTES > bytes.len() {
            return Err(self.file.damaged("it is cut short, or the log file after it is missing"));
        }
        let written = end + without_trailing_zeros(&bytes[end..]).len();
        let followed = (end..written).step_by(HEADER_BYTES).skip(1).any(|at| self.batch_at(&bytes, at).is_some());
        if followed || !self.could_be_torn(&bytes) {
            return Err(self.damaged());
        }
        if written > end + HEADER_BYTES {
            tracing::warn!(file = %self.file.path().display(), "dropped a write that a crash cut short");
            self.file.write(self.end, &vec![0; written - end])?;
        }
        // After `kill -9` the last batch may be whole, but only in the kernel's memory.
        self.file.sync()?;
        self.seal()
    }

    /// Visits the records of whole batches, and stops before the first batch that is not.
    fn replay(&mut self, bytes: &Bytes, visit: &mut impl FnMut(wire::Record, Place)) {
        while let Some((records, end)) = self.records_at(bytes, self.end as usize) {
            records.into_iter().for_each(|(record, place)| visit(record, place));
            self.end = end.next_multiple_of(HEADER_BYTES) as u64;
        }
    }

    fn records_at(&self, bytes: &Bytes, start: usize) -> Option<(Vec<(wire::Record, Place)>, usize)> {
        let mut offset = start + HEADER_BYTES;
        let end = offset + self.batch_at(bytes, start).filter(|length| *length > 0)?;
        let mut records = Vec::new();
        while offset < end {
            let (record, size) = frame::take(&bytes.slice_ref(bytes.get(offset..end)?))?;
            records.push((record, Place { segment: self.number, offset: offset as u64, bytes: size as u64 }));
            offset += size;
        }
        Some((records, end))
    }

    /// The length of the records of the batch whose header is at `offset`, if one is.
    fn batch_at(&self, bytes: &[u8], offset: usize) -> Option<usize> {
        let header = bytes.get(offset..offset + HEADER_BYTES).filter(|header| header.starts_with(BATCH_MARK))?;
        let length = u64::from_le_bytes(*header[4..].first_chunk()?);
        (header == self.header(offset as u64, length)).then_some(length as usize)
    }

    /// The seal may itself be lost in a power cut. But a torn write lacks whole sectors, which still hold
    /// zeros; a batch that is wrong in any other way was written in full.
    fn could_be_torn(&self, bytes: &Bytes) -> bool {
        let (start, body) = (self.end as usize, self.end as usize + HEADER_BYTES);
        match self.batch_at(bytes, start) {
            Some(0) => true,
            Some(length) if body + length + HEADER_BYTES > bytes.len() => false,
            Some(length) => {
                let later_sectors = bytes.get(body.next_multiple_of(SECTOR_BYTES)..body + length).unwrap_or_default();
                later_sectors.chunks(SECTOR_BYTES).any(is_zero)
            }
            None => is_zero(&bytes[start..body]) || frame::take::<wire::Record>(&bytes.slice(body..)).is_none(),
        }
    }

    fn header(&self, offset: u64, length: u64) -> [u8; HEADER_BYTES] {
        let length = length.to_le_bytes();
        let checksum = frame::checksum(&[&self.head.salt.to_le_bytes(), &offset.to_le_bytes(), &length]);
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(BATCH_MARK);
        header[4..12].copy_from_slice(&length);
        header[12..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    fn damaged(&self) -> Error {
        self.file.damaged(format!("the write at byte {} was complete once, and no longer is", self.end))
    }

    /// Bytes claimed and not yet written.
    pub fn room(&self) -> u64 {
        self.size - self.end
    }

    /// Claims space for a batch of `bytes`, and `reserve` more if the disk has it.
    pub fn make_room(&mut self, bytes: u64, reserve: u64) -> Result<(), Error> {
        let needed = self.end + bytes + 2 * HEADER_BYTES as u64;
        if needed <= self.size {
            return Ok(());
        }
        self.size = match self.file.allocate(needed + reserve) {
            Err(error) if error.is_disk_full() => self.file.allocate(needed).map(|()| needed)?,
            claimed => claimed.map(|()| needed + reserve)?,
        };
        self.file.sync()
    }

    /// Makes a batch durable. `batch` is [`HEADER_BYTES`] of space for the header, then frames.
    pub fn append(&mut self, batch: &mut [u8]) -> Result<(), Error> {
        let header = self.header(self.end, (batch.len() - HEADER_BYTES) as u64);
        batch[..HEADER_BYTES].copy_from_slice(&header);
        self.file.write(self.end, batch)?;
        self.end += batch.len().next_multiple_of(HEADER_BYTES) as u64;
        if self.end >= self.zeroed_to && batch.len() as u64 <= SMALL_BATCH_BYTES {
            self.write_zeros(self.end)?;
        }
        self.file.sync()
    }

    /// Whether more than half of the zeros ahead are used up.
    pub fn is_low_on_zeros(&self) -> bool {
        self.zeroed_to < self.size.min(self.end + ZERO_AHEAD_BYTES / 2)
    }

    /// Tops the zeros up, so that no batch has to. The seal stays.
    pub fn zero_ahead(&mut self) -> Result<(), Error> {
        self.write_zeros(self.zeroed_to.max(self.end + HEADER_BYTES as u64))?;
        self.file.sync()
    }

    fn write_zeros(&mut self, from: u64) -> Result<(), Error> {
        self.zeroed_to = self.size.min(self.end + ZERO_AHEAD_BYTES);
        self.file.write(from, &vec![0; self.zeroed_to.saturating_sub(from) as usize])
    }

    /// Records that everything before the end has been synced.
    pub fn seal(&self) -> Result<(), Error> {
        self.file.write(self.end, &self.header(self.end, 0))
    }

    /// Gives back the unused space, once the next segment exists.
    pub fn retire(self) -> Result<(), Error> {
        self.file.truncate(self.end)
    }
}

/// Reads the entries at `places`, checking each again: the disk may have decayed since the start.
pub fn read_entries(disk: &dyn Disk, places: &[Place]) -> Result<Vec<wire::Entry>, Error> {
    let mut entries = Vec::with_capacity(places.len());
    for run in places.chunk_by(|before, after| before.segment == after.segment) {
        let file = disk.open(&numbered(PREFIX, run[0].segment))?;
        let (start, last) = (run[0].offset, run[run.len() - 1]);
        if last.offset + last.bytes > file.size()? {
            return Err(file.damaged("it is cut short"));
        }
        let bytes = Bytes::from(file.read(start, (last.offset + last.bytes - start) as usize)?);
        for place in run {
            match frame::take(&bytes.slice((place.offset - start) as usize..)) {
                Some((wire::Record { record: Some(wire::record::Record::Entry(entry)) }, _)) => entries.push(entry),
                _ => return Err(file.damaged(format!("the checksum at byte {} does not match", place.offset))),
            }
        }
    }
    Ok(entries)
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(SECTOR_BYTES).all(|chunk| chunk == &[0; SECTOR_BYTES][..chunk.len()])
}

fn without_trailing_zeros(bytes: &[u8]) -> &[u8] {
    let zeros: usize = bytes.rchunks(SECTOR_BYTES).take_while(|chunk| is_zero(chunk)).map(<[u8]>::len).sum();
    let rest = &bytes[..bytes.len() - zeros];
    &rest[..rest.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}
