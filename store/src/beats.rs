//! Soft keys and values, which live in the leader's memory and never in the log.
//!
//! Silence proves something only while the leader was there to hear. So all is kept per *vigil*: one
//! unbroken stretch in which this member led, had a quorum, and was not paused.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use kelpie_proto::Pulse;
use kelpie_proto::store::{BeatChanges, BeatRequest, BeatResponse, SoftValue};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Status;

/// A gap this long between two signs of life ends a vigil. It is well below any grace period.
const STALL: Duration = Duration::from_secs(1);
/// A key that has been silent for this long is forgotten. It is also the longest grace.
const KEY_LIFETIME: Duration = Duration::from_secs(3600);
const VALUE_LIFETIME: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const MAX_KEYS: usize = 1 << 18;
const MAX_KEY_BYTES: usize = 512;
/// All values fit in one response.
const MAX_VALUE_BYTES: usize = 48 << 20;
/// How often a watcher reports when no key appears or falls silent.
const SCAN_INTERVAL: Duration = Duration::from_millis(500);
/// The least time between scans, when many keys appear at once.
const SCAN_PAUSE: Duration = Duration::from_millis(10);
/// Keys that fall silent within this time of the first are reported with it.
const EXPIRY_SLACK: Duration = Duration::from_millis(100);
/// A key that is refreshed after this long may be news, so watchers look at once.
const NOTABLE_SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Beats {
    vigil: Mutex<Option<Vigil>>,
    news: watch::Sender<()>,
}

struct Vigil {
    term: u64,
    since: Instant,
    awake_at: Instant,
    swept_at: Instant,
    keys: BTreeMap<Arc<str>, Instant>,
    values: BTreeMap<String, (Bytes, Instant)>,
    value_bytes: usize,
}

impl Beats {
    /// To be called several times a second, with the term if this member leads and has a quorum.
    pub fn tick(&self, term: Option<u64>) {
        let (vigil, now) = (&mut *self.vigil.lock(), Instant::now());
        match term {
            Some(term) => Vigil::keep(vigil, term, now).sweep(now),
            None => *vigil = None,
        }
    }

    /// To be called after a quorum has confirmed `term`.
    pub fn beat(&self, request: &BeatRequest, term: u64) -> Result<BeatResponse, Status> {
        if request.refresh.iter().any(|key| key.len() > MAX_KEY_BYTES) {
            return Err(Status::invalid_argument(format!("a soft key is longer than {MAX_KEY_BYTES} bytes")));
        }
        let (vigil, now) = (&mut *self.vigil.lock(), Instant::now());
        let vigil = Vigil::keep(vigil, term, now);
        for key in &request.refresh {
            let full = vigil.keys.len() >= MAX_KEYS;
            let before = match vigil.keys.get_mut(key.as_str()) {
                Some(refreshed) => Some(std::mem::replace(refreshed, now)),
                None if full => return Err(Status::resource_exhausted("there are too many soft keys")),
                None => vigil.keys.insert(key.as_str().into(), now),
            };
            if before.is_none_or(|before| now - before >= NOTABLE_SILENCE) {
                self.news.send_replace(());
            }
        }
        request.put.iter().for_each(|value| vigil.put(value, now));
        let silent_ms = |key: &String| (now - *vigil.keys.get(key.as_str()).unwrap_or(&vigil.since)).as_millis() as u64;
        let values = if request.read_prefix.is_empty() { Vec::new() } else { vigil.read(&request.read_prefix, now) };
        Ok(BeatResponse { silent_ms: request.ask.iter().map(silent_ms).collect(), values, ..BeatResponse::default() })
    }

    /// To be called after a quorum has confirmed `term`. The stream ends with the vigil.
    pub fn watch(
        self: Arc<Self>,
        prefix: String,
        grace: Duration,
        term: u64,
        pulse: Pulse,
    ) -> impl Stream<Item = BeatChanges> + Send {
        let since = Vigil::keep(&mut self.vigil.lock(), term, Instant::now()).since;
        let (news, grace) = (self.news.subscribe(), grace.min(KEY_LIFETIME));
        let watcher = Watcher { beats: self, news, prefix, grace, since, alive: BTreeSet::new(), first_expiry: None };
        stream::unfold((watcher, None), move |(mut watcher, scanned_at)| async move {
            if let Some(scanned_at) = scanned_at {
                let tick = pulse.next(SCAN_INTERVAL);
                let due = watcher.first_expiry.map_or(tick, |expiry| tick.min(expiry + EXPIRY_SLACK));
                if timeout_at(due, watcher.news.changed()).await.is_ok() {
                    sleep_until(scanned_at + SCAN_PAUSE).await;
                }
            }
            let now = Instant::now();
            Some((watcher.scan(now)?, (watcher, Some(now))))
        })
    }
}

impl Vigil {
    /// Continues the vigil, or starts a new one if it was broken.
    fn keep(vigil: &mut Option<Self>, term: u64, now: Instant) -> &mut Self {
        vigil.take_if(|vigil| vigil.term != term || vigil.is_stalled(now));
        let (keys, values) = Default::default();
        let vigil =
            vigil.get_or_insert(Self { term, since: now, awake_at: now, swept_at: now, keys, values, value_bytes: 0 });
        vigil.awake_at = now;
        vigil
    }

    fn is_stalled(&self, now: Instant) -> bool {
        now - self.awake_at > STALL
    }

    fn put(&mut self, SoftValue { key, value, .. }: &SoftValue, now: Instant) {
        if let Some((old, _)) = self.values.remove(key) {
            self.value_bytes -= value_size(key, &old);
        }
        if self.value_bytes + value_size(key, value) <= MAX_VALUE_BYTES {
            self.value_bytes += value_size(key, value);
            // A copy, because the value is a slice that would keep the whole request in memory.
            self.values.insert(key.clone(), (Bytes::copy_from_slice(value), now));
        }
    }

    fn read(&self, prefix: &str, now: Instant) -> Vec<SoftValue> {
        let values = self.values.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let values = values.take_while(|(key, _)| key.starts_with(prefix));
        let fresh = values.filter(|(_, (_, put_at))| now - *put_at < VALUE_LIFETIME);
        let aged = fresh.map(|(key, (value, put_at))| SoftValue {
            key: key.clone(),
            value: value.clone(),
            age_ms: (now - *put_at).as_millis() as u64,
        });
        aged.collect()
    }

    fn sweep(&mut self, now: Instant) {
        if now - self.swept_at >= SWEEP_INTERVAL {
            self.swept_at = now;
            self.keys.retain(|_, refreshed| now - *refreshed <= KEY_LIFETIME + SWEEP_INTERVAL);
            self.values.retain(|_, (_, put_at)| now - *put_at < VALUE_LIFETIME);
            self.value_bytes = self.values.iter().map(|(key, (value, _))| value_size(key, value)).sum();
        }
    }
}

fn value_size(key: &str, value: &[u8]) -> usize {
    size_of::<SoftValue>() + key.len() + value.len()
}

struct Watcher {
    beats: Arc<Beats>,
    news: watch::Receiver<()>,
    prefix: String,
    grace: Duration,
    /// Names the vigil that is being watched.
    since: Instant,
    alive: BTreeSet<Arc<str>>,
    /// When the first of those falls silent, unless it is refreshed.
    first_expiry: Option<Instant>,
}

impl Watcher {
    fn scan(&mut self, now: Instant) -> Option<BeatChanges> {
        let vigil = self.beats.vigil.lock();
        let vigil = vigil.as_ref().filter(|vigil| vigil.since == self.since && !vigil.is_stalled(now))?;
        let keys = vigil.keys.range::<str, _>((Bound::Included(self.prefix.as_str()), Bound::Unbounded));
        let keys = keys.take_while(|(key, _)| key.starts_with(&self.prefix));
        let fresh = keys.filter(|(_, at)| now - **at <= self.grace);
        self.first_expiry = fresh.clone().map(|(_, at)| *at + self.grace).min();
        let alive: BTreeSet<_> = fresh.map(|(key, _)| key.clone()).collect();
        let changes = BeatChanges {
            alive: alive.difference(&self.alive).map(ToString::to_string).collect(),
            silent: self.alive.difference(&alive).map(ToString::to_string).collect(),
        };
        self.alive = alive;
        Some(changes)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::StreamExt;
    use tokio::time::sleep;

    use super::*;

    const TERM: u64 = 1;

    /// Lets time pass for a leader that is awake.
    async fn pass(beats: &Beats, seconds: u32) {
        for _ in 0..seconds * 2 {
            sleep(Duration::from_millis(500)).await;
            beats.tick(Some(TERM));
        }
    }

    fn beat(beats: &Beats, term: u64, refresh: &[&str]) -> Vec<u64> {
        let refresh = refresh.iter().map(ToString::to_string).collect();
        let request = BeatRequest { refresh, ask: vec!["node/a".into(), "never".into()], ..BeatRequest::default() };
        beats.beat(&request, term).unwrap().silent_ms
    }

    #[tokio::test(start_paused = true)]
    async fn silence_counts_only_while_the_leader_listens() {
        let beats = Beats::default();
        beats.tick(Some(TERM));
        pass(&beats, 2).await;
        assert_eq!(beat(&beats, TERM, &["node/a"]), [0, 2000]);
        pass(&beats, 3).await;
        assert_eq!(beat(&beats, TERM, &[]), [3000, 5000]);

        sleep(2 * STALL).await;
        assert_eq!(beat(&beats, TERM, &[]), [0, 0], "after a stall");
        pass(&beats, 1).await;
        assert_eq!(beat(&beats, TERM + 1, &[]), [0, 0], "after an election");
    }

    #[tokio::test(start_paused = true)]
    async fn a_watcher_gets_changes_under_its_prefix_until_a_stall() {
        let beats = Arc::new(Beats::default());
        beat(&beats, TERM, &["lease/x", "node/a", "other"]);
        let mut changes =
            pin!(beats.clone().watch("node/".into(), Duration::from_secs(5), TERM, Pulse::starting_now()));
        let mut next = async || changes.next().await.map(|changes| (changes.alive.join(","), changes.silent.join(",")));
        assert_eq!(next().await, Some(("node/a".into(), String::new())));
        pass(&beats, 4).await;
        assert_eq!(next().await, Some(Default::default()));
        pass(&beats, 1).await;
        beat(&beats, TERM, &["node/b"]);
        assert_eq!(next().await, Some(("node/b".into(), "node/a".into())));

        sleep(2 * STALL).await;
        assert_eq!(next().await, None, "a stall must not pass for the silence of node/b");
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_reported_without_waiting_for_the_next_tick() {
        let (beats, start, grace) = (Arc::new(Beats::default()), Instant::now(), Duration::from_millis(600));
        beat(&beats, TERM, &["node/a"]);
        let changes = beats.watch("node/".into(), grace, TERM, Pulse::starting_now());
        let silences: Vec<_> = changes.take(3).map(|changes| (start.elapsed(), changes.silent.len())).collect().await;
        assert_eq!(silences, [(Duration::ZERO, 0), (SCAN_INTERVAL, 0), (grace + EXPIRY_SLACK, 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn values_age_expire_and_are_bounded() {
        let beats = Beats::default();
        let value = |key: &str, bytes| SoftValue { key: key.into(), value: vec![0; bytes].into(), age_ms: 0 };
        let put = vec![value("usage/a", 1), value("usage/huge", MAX_VALUE_BYTES), value("z", 1)];
        beats.beat(&BeatRequest { put, ..BeatRequest::default() }, TERM).unwrap();
        let read = BeatRequest { read_prefix: "usage/".into(), ..BeatRequest::default() };
        pass(&beats, 59).await;
        assert_eq!(beats.beat(&read, TERM).unwrap().values, [SoftValue { age_ms: 59_000, ..value("usage/a", 1) }]);
        pass(&beats, 1).await;
        assert_eq!(beats.beat(&read, TERM).unwrap().values, []);
    }
}
