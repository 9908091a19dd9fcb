//! What the log holds, as kept in memory: where each entry is, and the newest entries themselves.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;

use super::segment::Place;
use crate::wire::{self, record::Record};

/// Entries that await a quorum are about to be read, to be sent or applied, so many more of them stay.
const UNCOMMITTED_CACHE_FACTOR: u64 = 32;

struct Slot {
    id: wire::LogId,
    bytes: u64,
    /// Absent until the entry is durable. Until then it stays in the cache.
    place: Option<Place>,
}

#[derive(Default)]
pub struct Index {
    pub marks: wire::LogMarks,
    slots: BTreeMap<u64, Slot>,
    /// Always the newest entries, without gaps.
    cache: BTreeMap<u64, wire::Entry>,
    cached_bytes: u64,
    /// The size of every entry added since the start, to measure growth by.
    pub appended_bytes: u64,
}

impl Index {
    /// Takes in a record that was read from disk at the start.
    pub fn replay(&mut self, record: wire::Record, place: Place) {
        match record.record {
            Some(Record::Entry(entry)) => self.add_slot(&entry, Some(place)),
            Some(Record::TruncateFrom(index)) => self.truncate_from(index),
            Some(Record::Marks(marks)) => self.marks = marks,
            None => {}
        }
    }

    pub fn append(&mut self, entry: wire::Entry) {
        self.add_slot(&entry, None);
        self.cached_bytes += entry.encoded_len() as u64;
        self.cache.insert(entry.id.unwrap_or_default().index, entry);
    }

    fn add_slot(&mut self, entry: &wire::Entry, place: Option<Place>) {
        let (id, bytes) = (entry.id.unwrap_or_default(), entry.encoded_len() as u64);
        self.appended_bytes += bytes;
        self.slots.insert(id.index, Slot { id, bytes, place });
    }

    pub fn stored(&mut self, id: wire::LogId, place: Place) {
        if let Some(slot) = self.slots.get_mut(&id.index).filter(|slot| slot.id == id) {
            slot.place = Some(place);
        }
    }

    pub fn truncate_from(&mut self, index: u64) {
        self.slots.split_off(&index);
        let dropped = self.cache.split_off(&index);
        self.uncount(&dropped);
    }

    /// Forgets the entries that the marks say are purged.
    pub fn purge(&mut self) {
        self.slots = self.slots.split_off(&self.first_index());
        let kept = self.cache.split_off(&self.first_index());
        let dropped = std::mem::replace(&mut self.cache, kept);
        self.uncount(&dropped);
    }

    fn uncount(&mut self, dropped: &BTreeMap<u64, wire::Entry>) {
        self.cached_bytes -= dropped.values().map(|entry| entry.encoded_len() as u64).sum::<u64>();
    }

    pub fn trim_cache(&mut self, limit_bytes: u64) {
        while let Some(oldest) = self.cache.first_entry() {
            let slot = &self.slots[oldest.key()];
            let committed = self.marks.committed.is_some_and(|committed| slot.id.index <= committed.index);
            let limit = if committed { limit_bytes } else { limit_bytes * UNCOMMITTED_CACHE_FACTOR };
            if slot.place.is_none() || self.cached_bytes <= limit {
                break;
            }
            self.cached_bytes -= slot.bytes;
            oldest.remove();
        }
    }

    /// The first entries of `range`, up to about `max_bytes`: where those on disk are, then the rest.
    pub fn locate(&self, range: Range<u64>, max_bytes: u64) -> (Vec<Place>, Vec<wire::Entry>) {
        let (mut places, mut cached, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (index, slot) in self.slots.range(range.start..range.end.max(range.start)) {
            match self.cache.get(index) {
                Some(entry) => cached.push(entry.clone()),
                None => places.extend(slot.place),
            }
            bytes += slot.bytes;
            if bytes >= max_bytes {
                break;
            }
        }
        (places, cached)
    }

    pub fn first_index(&self) -> u64 {
        self.marks.purged.map_or(0, |purged| purged.index + 1)
    }

    pub fn last(&self) -> Option<wire::LogId> {
        self.slots.last_key_value().map(|(_, slot)| slot.id).or(self.marks.purged)
    }

    pub fn is_gapless(&self) -> bool {
        self.last().map_or(0, |last| last.index + 1) == self.first_index() + self.slots.len() as u64
    }

    /// The newest entry that can go while `keep_bytes` of the entries up to `index` stay.
    pub fn purge_point(&self, index: u64, keep_bytes: u64) -> Option<u64> {
        let mut kept = 0;
        let mut newest_first = self.slots.range(..=index).rev();
        let first_to_go = newest_first.find(|(_, slot)| {
            kept += slot.bytes;
            kept > keep_bytes
        });
        first_to_go.map(|(index, _)| *index)
    }
}
