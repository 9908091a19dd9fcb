//! The work queue: which key to plan next. It holds each key once, so the number of keys bounds it.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use crate::Backoff;

/// The first failure is usually a conflict that the next view resolves, so that one is retried at once.
const RETRY: Backoff = Backoff { first: Duration::from_millis(5), most: Duration::from_secs(30) };
/// Delays often come from users. A longer one is cut to this, and the next plan asks for the rest.
const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
struct Entry {
    /// Woken since it was last taken.
    dirty: bool,
    /// Taken and not yet finished.
    held: bool,
    timer: Option<Duration>,
    failures: u32,
}

/// Times are uptimes. An idle key costs nothing.
pub(crate) struct Queue<K> {
    entries: HashMap<K, Entry>,
    ready: VecDeque<K>,
    timers: BTreeSet<(Duration, K)>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self { entries: HashMap::default(), ready: VecDeque::new(), timers: BTreeSet::new() }
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn wake(&mut self, key: K) {
        let entry = self.entries.entry(key.clone()).or_default();
        if !std::mem::replace(&mut entry.dirty, true) && !entry.held {
            self.ready.push_back(key);
        }
    }

    /// Wakes the key after `delay`, unless it is taken before then or has an earlier timer.
    pub fn wake_in(&mut self, key: K, delay: Duration, now: Duration) {
        let due = now + delay.min(MAX_DELAY);
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.timer.is_none_or(|earlier| due < earlier) {
            if let Some(later) = entry.timer.replace(due) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((due, key));
        }
    }

    /// The key that has waited longest. It is not handed out again before [`Self::finish`].
    pub fn take(&mut self, now: Duration) -> Option<K> {
        self.fire_timers(now);
        let key = self.ready.pop_front()?;
        let entry = self.entries.get_mut(&key).expect("a ready key has an entry");
        (entry.dirty, entry.held) = (false, true);
        if let Some(due) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        Some(key)
    }

    /// Releases a key that was taken. A failure wakes it again, later each time.
    pub fn finish(&mut self, key: K, succeeded: bool, now: Duration) {
        let entry = self.entries.get_mut(&key).expect("a held key has an entry");
        entry.held = false;
        entry.failures = if succeeded { 0 } else { entry.failures.saturating_add(1) };
        if entry.dirty {
            self.ready.push_back(key);
        } else if !succeeded {
            let delay = RETRY.after(entry.failures - 1);
            self.wake_in(key, delay, now);
        } else if entry.timer.is_none() {
            self.entries.remove(&key);
        }
    }

    /// When [`Self::take`] may next yield a key; a time in the past if it can now.
    pub fn next_due(&self) -> Option<Duration> {
        if self.ready.is_empty() { self.timers.first().map(|(due, _)| *due) } else { Some(Duration::ZERO) }
    }

    fn fire_timers(&mut self, now: Duration) {
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let (_, key) = self.timers.pop_first().expect("it was just looked at");
            self.entries.get_mut(&key).expect("a timed key has an entry").timer = None;
            self.wake(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn equal_keys_merge_and_never_run_together() {
        let mut queue = Queue::default();
        ["a", "b", "a"].into_iter().for_each(|key| queue.wake(key));
        assert_eq!(queue.take(ms(0)), Some("a"));
        queue.wake("a");
        assert_eq!([queue.take(ms(0)), queue.take(ms(0))], [Some("b"), None]);
        queue.finish("a", true, ms(0));
        assert_eq!(queue.take(ms(0)), Some("a"));
        ["a", "b"].into_iter().for_each(|key| queue.finish(key, true, ms(0)));
        assert!(queue.entries.is_empty() && queue.next_due().is_none());
    }

    #[test]
    fn failures_back_off_until_one_success() {
        let mut queue = Queue::default();
        queue.wake("a");
        let mut now = ms(0);
        for (succeeded, delay) in [(false, 0), (false, 5), (false, 10), (true, 1), (false, 0)] {
            assert_eq!(queue.take(now), Some("a"));
            if succeeded {
                queue.wake_in("a", ms(1), now);
            }
            queue.finish("a", succeeded, now);
            now += ms(delay);
            assert_eq!(queue.next_due(), Some(now));
        }
    }

    #[test]
    fn a_timer_fires_once_and_a_new_plan_cancels_it() {
        let mut queue = Queue::default();
        [30, 10, 20].into_iter().for_each(|delay| queue.wake_in("a", ms(delay), ms(0)));
        assert_eq!([queue.take(ms(9)), queue.take(ms(10))], [None, Some("a")]);
        queue.wake_in("a", Duration::MAX, ms(10));
        queue.finish("a", true, ms(10));
        assert_eq!(queue.next_due(), Some(MAX_DELAY + ms(10)));
        queue.wake("a");
        assert_eq!((queue.take(ms(11)), queue.next_due()), (Some("a"), None));
    }
}
