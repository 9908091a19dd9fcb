//! What happened to one kind, pieced together from all its watchers.
//!
//! An API server that restarts has no history, so every watcher may be sent to list again at once. The revisions
//! that none of them saw are a blind spot, and the checks give the cluster the benefit of the doubt there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::history::{Change, Seen, Stream};

pub struct Journal<'a> {
    /// Lists and changes by revision, a list after the change of the same one; each with when it was first seen.
    steps: BTreeMap<(u64, bool), (Duration, &'a Seen)>,
    /// Sorted, and apart from each other.
    covered: Vec<Range<u64>>,
}

impl<'a> Journal<'a> {
    pub fn of(streams: &'a [Stream]) -> Self {
        let mut steps = BTreeMap::new();
        for (at, seen) in streams.iter().flat_map(|stream| &stream.seen) {
            if !matches!(seen, Seen::Bookmark(_)) {
                let first = steps.entry((seen.revision(), matches!(seen, Seen::List(..)))).or_insert((*at, seen));
                first.0 = first.0.min(*at);
            }
        }
        let mut parts: Vec<Range<u64>> = streams.iter().flat_map(coverage).collect();
        parts.sort_by_key(|part| part.start);
        let mut covered: Vec<Range<u64>> = Vec::new();
        for part in parts {
            match covered.last_mut().filter(|last| part.start <= last.end) {
                Some(last) => last.end = last.end.max(part.end),
                None => covered.push(part),
            }
        }
        // Nothing is asked about the time before the first list, which tells all that is needed of it.
        covered.iter_mut().take(1).for_each(|first| first.start = 0);
        Self { steps, covered }
    }

    /// In the order of revisions.
    pub fn steps(&self) -> impl Iterator<Item = (Duration, &'a Seen)> {
        self.steps.values().copied()
    }

    pub fn timed_changes(&self) -> impl Iterator<Item = (Duration, &'a Change)> {
        self.steps().filter_map(|(at, seen)| if let Seen::Change(change) = seen { Some((at, change)) } else { None })
    }

    pub fn changes(&self) -> impl Iterator<Item = &'a Change> {
        self.timed_changes().map(|(_, change)| change)
    }

    /// Whether some watcher would have seen any change at each of these revisions.
    pub fn covers(&self, revisions: Range<u64>) -> bool {
        self.covered.iter().any(|part| part.start <= revisions.start && revisions.end <= part.end)
    }

    pub fn blind_spots(&self) -> usize {
        self.covered.len().saturating_sub(1)
    }
}

/// The revisions whose changes a watcher was promised: from each list to the last word before the next.
pub fn coverage(stream: &Stream) -> Vec<Range<u64>> {
    let mut parts: Vec<Range<u64>> = Vec::new();
    for (_, seen) in &stream.seen {
        let next = seen.revision().saturating_add(1);
        match (seen, parts.last_mut()) {
            (Seen::List(..), _) | (_, None) => parts.push(next..next),
            (_, Some(part)) => part.end = part.end.max(next),
        }
    }
    parts.last_mut().filter(|_| stream.is_complete).into_iter().for_each(|last| last.end = u64::MAX);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::history::sketch::*;

    #[test]
    fn one_watcher_covers_for_another() {
        let relisting = stream([list(10, []), Seen::Bookmark(20), list(30, [])]);
        for (other_until, blind_spots) in [(29, 1), (30, 0)] {
            let other = Stream { is_complete: false, ..stream([list(12, []), Seen::Bookmark(other_until)]) };
            let streams = [relisting.clone(), other];
            let journal = Journal::of(&streams);
            assert_eq!(journal.blind_spots(), blind_spots);
            assert!(journal.covers(0..30) && journal.covers(31..u64::MAX));
            assert_eq!(journal.covers(30..31), blind_spots == 0);
        }
    }
}
