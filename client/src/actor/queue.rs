//! The work queue: which key to plan next. It holds each key once, so the number of keys bounds it.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use crate::{Backoff, Trace};

/// The first failure is usually a conflict that the next view resolves, so that one is retried at once.
const RETRY: Backoff = Backoff { first: Duration::from_millis(5), most: Duration::from_secs(30) };
/// Delays often come from users. A longer one is cut to this, and the next plan asks for the rest.
const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
struct Entry {
    /// When it was first woken since it was last taken.
    dirty: Option<Duration>,
    /// While it is taken and not yet finished, when it had been woken.
    held: Option<Duration>,
    timer: Option<Duration>,
    failures: u32,
    /// Of the first traced change that woke it since it was last planned.
    trace: Option<Box<Trace>>,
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
    pub fn wake(&mut self, key: K, now: Duration) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.dirty.is_none() && entry.held.is_none() {
            self.ready.push_back(key);
        }
        entry.dirty.get_or_insert(now);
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
        entry.held = entry.dirty.take();
        if let Some(due) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
        }
        Some(key)
    }

    /// Notes a traced change that has just woken the key.
    pub fn trace(&mut self, key: &K, trace: Trace) {
        self.entries.get_mut(key).expect("a woken key has an entry").trace.get_or_insert_with(|| Box::new(trace));
    }

    /// For a key that was just taken: when it was woken, and by which traced change.
    pub fn cause(&mut self, key: &K) -> (Duration, Option<Trace>) {
        let entry = self.entries.get_mut(key).expect("a held key has an entry");
        (entry.held.unwrap_or_default(), entry.trace.take().map(|trace| *trace))
    }

    pub fn depth(&self) -> usize {
        self.ready.len()
    }

    /// Releases a key that was taken. A failure wakes it again, later each time. Returns the time since it was woken.
    pub fn finish(&mut self, key: K, succeeded: bool, now: Duration) -> Duration {
        let entry = self.entries.get_mut(&key).expect("a held key has an entry");
        let woken = entry.held.take().unwrap_or(now);
        entry.failures = if succeeded { 0 } else { entry.failures.saturating_add(1) };
        if entry.dirty.is_some() {
            self.ready.push_back(key);
        } else if !succeeded {
            let delay = RETRY.after(entry.failures - 1);
            self.wake_in(key, delay, now);
        } else if entry.timer.is_none() {
            self.entries.remove(&key);
        }
        now.saturating_sub(woken)
    }

    /// When [`Self::take`] may next yield a key; a time in the past if it can now.
    pub fn next_due(&self) -> Option<Duration> {
        if self.ready.is_empty() { self.timers.first().map(|(due, _)| *due) } else { Some(Duration::ZERO) }
    }

    fn fire_timers(&mut self, now: Duration) {
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let (_, key) = self.timers.pop_first().expect("it was just looked at");
            self.entries.get_mut(&key).expect("a timed key has an entry").timer = None;
            self.wake(key, now);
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
        ["a", "b", "a"].into_iter().for_each(|key| queue.wake(key, ms(0)));
        assert_eq!(queue.take(ms(0)), Some("a"));
        queue.wake("a", ms(0));
        assert_eq!([queue.take(ms(0)), queue.take(ms(0))], [Some("b"), None]);
        queue.finish("a", true, ms(0));
        assert_eq!(queue.take(ms(0)), Some("a"));
        ["a", "b"].into_iter().for_each(|key| _ = queue.finish(key, true, ms(0)));
        assert!(queue.entries.is_empty() && queue.next_due().is_none());
    }

    #[test]
    fn a_reconcile_is_timed_from_its_first_wake() {
        let mut queue = Queue::default();
        [1, 2].into_iter().for_each(|at| queue.wake("a", ms(at)));
        queue.take(ms(3));
        queue.wake("a", ms(4));
        assert_eq!(queue.finish("a", true, ms(6)), ms(5));
        queue.take(ms(7));
        assert_eq!(queue.finish("a", true, ms(8)), ms(4));
    }

    #[test]
    fn failures_back_off_until_one_success() {
        let mut queue = Queue::default();
        queue.wake("a", ms(0));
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
        queue.wake("a", ms(0));
        assert_eq!((queue.take(ms(11)), queue.next_due()), (Some("a"), None));
    }
}
