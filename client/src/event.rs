//! Events: notes for people. They are merged when they repeat, limited in rate, and dropped rather than
//! allowed to delay real work.

use std::hash::Hash;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use kelpie_api::time::Time;
use kelpie_api::{Key, Name, kinds};
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{Client, Object, Outcome, Verb, Write, Writer};

/// Further Events are dropped.
const MAX_QUEUED: usize = 2048;
/// Events are written this long after the first of them, by when the work that they describe is done.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
/// With the delay, at most 500 writes a second.
const MAX_PER_FLUSH: usize = 50;
/// One object gets this many Events for one reason, and then one more for each `REFILL_SECONDS`.
const BURST: i64 = 25;
const REFILL_SECONDS: i64 = 30;
/// How many recent Events are remembered, at least, for merging and limiting.
const REMEMBERED: usize = 2048;
const MAX_MESSAGE_BYTES: usize = 1024;
/// Leaves room for the suffix within a name's 253 bytes.
const MAX_NAME_PREFIX_BYTES: usize = 230;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    api_version: Name,
    kind: Name,
    namespace: Name,
    name: Name,
    uid: Name,
    field_path: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    subject: Subject,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(about: &Object, reason: &'static str, message: impl Into<String>) -> Self {
        let Object { kind, meta, .. } = about;
        let subject = Subject {
            api_version: if kind.group.is_empty() { kind.version.clone() } else { kind.api_version().into() },
            kind: kind.kind.clone(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            field_path: Name::default(),
        };
        Self { subject, warning: false, reason, message: message.into() }
    }

    pub fn warning(about: &Object, reason: &'static str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(about, reason, message) }
    }

    /// Narrows it to a part of the object, such as `spec.containers{web}`.
    pub fn at(mut self, field_path: impl Into<Name>) -> Self {
        self.subject.field_path = field_path.into();
        self
    }

    pub(crate) fn appending(&self, text: &str) -> Self {
        let mut event = self.clone();
        event.message.push_str(text);
        event
    }
}

/// Who reports an Event.
#[derive(Clone, Default)]
struct Source {
    component: Name,
    host: Name,
}

enum Report {
    Event(Source, Box<Event>),
    /// The object with this uid will have no more Events.
    Gone(Name),
}

/// Hands Events to a background task.
#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<Report>,
    source: Source,
}

impl Recorder {
    /// Starts a task that lives as long as any clone does. `host` is the node's name, if this is an agent.
    pub fn new(client: Client, component: &str, host: &str) -> Self {
        let (queue, events) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(flush(events, Writer::new(client, component), Ledger::default()));
        Self { queue, source: Source { component: component.into(), host: host.into() } }
    }

    /// Shares this recorder's queue and limits.
    pub fn for_component(&self, component: &str) -> Self {
        Self { queue: self.queue.clone(), source: Source { component: component.into(), ..self.source.clone() } }
    }

    /// Likewise, for another node of the same agent.
    pub fn for_host(&self, host: &str) -> Self {
        Self { queue: self.queue.clone(), source: Source { host: host.into(), ..self.source.clone() } }
    }

    pub fn record(&self, event: Event) {
        let _ = self.queue.try_send(Report::Event(self.source.clone(), Box::new(event)));
    }

    /// Frees what is kept for merging the Events of an object that is gone, before newer ones crowd it out.
    pub fn forget(&self, uid: &str) {
        let _ = self.queue.try_send(Report::Gone(uid.into()));
    }

    /// How many more Events would be taken now.
    pub(crate) fn room(&self) -> usize {
        self.queue.capacity()
    }
}

async fn flush(mut events: mpsc::Receiver<Report>, writer: Writer, mut ledger: Ledger) {
    while let Some(first) = events.recv().await {
        tokio::time::sleep(FLUSH_DELAY).await;
        let now = Timestamp::now();
        let waiting = std::iter::once(first).chain(std::iter::from_fn(|| events.try_recv().ok()));
        let mut gone = HashSet::default();
        let (noted, writes): (Vec<Event>, Vec<Write>) = waiting
            .take(MAX_QUEUED)
            .filter_map(|report| match report {
                Report::Event(source, event) => ledger.note(&source, &event, now).map(|write| (*event, write)),
                Report::Gone(uid) => {
                    gone.insert(uid);
                    None
                }
            })
            .take(MAX_PER_FLUSH)
            .unzip();
        for (event, outcome) in noted.iter().zip(writer.write_all(&writes).await) {
            if !matches!(outcome, Outcome::Done { .. }) {
                // It may have expired, or never been stored. The next one like it starts afresh.
                ledger.series.remove(event);
            }
        }
        if !gone.is_empty() {
            ledger.forget(&gone);
        }
    }
}

/// Decides what each Event becomes: a new object, a higher count on an earlier one, or nothing.
#[derive(Default)]
struct Ledger {
    /// The name and count of the object that stands for each distinct Event.
    series: Recent<Event, (Name, u32)>,
    /// For each object and reason, the second at which its allowance is full again.
    full_at: Recent<(Name, &'static str), i64>,
    last_suffix: i128,
}

impl Ledger {
    fn note(&mut self, Source { component, host }: &Source, event: &Event, now: Timestamp) -> Option<Write> {
        let Event { subject, reason, message, .. } = event;
        let allowance = (subject.uid.clone(), *reason);
        let full_at = self.full_at.remove(&allowance).unwrap_or_default().max(now.as_second());
        let allowed = full_at - now.as_second() <= (BURST - 1) * REFILL_SECONDS;
        self.full_at.insert(allowance, if allowed { full_at + REFILL_SECONDS } else { full_at });

        let namespace = if subject.namespace.is_empty() { "default" } else { &subject.namespace };
        let time = Time::from(now);
        if let Some((name, count)) = self.series.remove(event) {
            // Counted even when it is not written, so that the next write has the true count.
            let count = count.saturating_add(1);
            self.series.insert(event.clone(), (name.clone(), count));
            let patch = json!({"count": count, "lastTimestamp": time});
            return allowed.then(|| Write::new(Verb::MergePatch, &kinds::EVENT, Key::new(namespace, name), patch));
        }
        if !allowed {
            return None;
        }
        self.last_suffix = now.as_nanosecond().max(self.last_suffix + 1);
        let prefix = &subject.name[..subject.name.floor_char_boundary(MAX_NAME_PREFIX_BYTES)];
        let name = Name::from(format!("{}.{:x}", prefix.trim_end_matches(['-', '.']), self.last_suffix));
        self.series.insert(event.clone(), (name.clone(), 1));
        let body = json!({
            "metadata": {"name": name},
            "involvedObject": subject,
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            "source": {"component": component, "host": host},
            "reportingComponent": component,
            "reportingInstance": host,
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
        });
        Some(Write::create(&kinds::EVENT, namespace, body))
    }

    fn forget(&mut self, uids: &HashSet<Name>) {
        self.series.retain(|event| !uids.contains(&event.subject.uid));
        self.full_at.retain(|(uid, _)| !uids.contains(uid));
    }
}

/// A map that forgets what was not inserted lately: when the newer half is full, the older one goes.
struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::default(), older: HashMap::default() }
    }
}

impl<K: Eq + Hash, V> Recent<K, V> {
    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    fn remove(&mut self, key: &K) -> Option<V> {
        self.newer.remove(key).or_else(|| self.older.remove(key))
    }

    fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.newer.retain(|key, _| keep(key));
        self.older.retain(|key, _| keep(key));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn event(uid: &str, reason: &'static str, message: &str) -> Event {
        let pod = json!({"metadata": {"name": "web", "namespace": "shop", "uid": uid}}).to_string();
        Event::warning(&Object::parse(Arc::new(kinds::POD), pod.as_bytes()).unwrap(), reason, message)
    }

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_repeat_raises_the_count_of_the_first() {
        let mut ledger = Ledger::default();
        let [first, again, other] =
            ["a", "a", "b"].map(|text| ledger.note(&Source::default(), &event("1", "X", text), second(1)).unwrap());
        assert_eq!((again.verb, &again.body["count"]), (Verb::MergePatch, &json!(2)));
        assert_eq!(first.body["metadata"]["name"], again.key.name.as_str());
        assert_ne!(first.body["metadata"]["name"], other.body["metadata"]["name"]);
    }

    #[test]
    fn a_noisy_object_is_limited_and_silences_nothing_else() {
        let mut ledger = Ledger::default();
        let noise = event("1", "BackOff", "again");
        assert_eq!((0..100).filter_map(|_| ledger.note(&Source::default(), &noise, second(1))).count(), BURST as usize);
        assert!(ledger.note(&Source::default(), &event("1", "Killing", ""), second(1)).is_some());
        assert!(ledger.note(&Source::default(), &event("2", "BackOff", "again"), second(1)).is_some());
        assert_eq!(ledger.note(&Source::default(), &noise, second(1 + REFILL_SECONDS)).unwrap().body["count"], 101);
    }

    #[test]
    fn an_object_that_is_gone_leaves_nothing() {
        let mut ledger = Ledger::default();
        for uid in ["1", "2"] {
            ledger.note(&Source::default(), &event(uid, "Started", ""), second(1));
        }
        ledger.forget(&HashSet::from_iter(["1".into()]));
        assert_eq!((ledger.series.newer.len(), ledger.full_at.newer.len()), (1, 1));
        assert_eq!(ledger.note(&Source::default(), &event("2", "Started", ""), second(1)).unwrap().body["count"], 2);
    }

    #[test]
    fn memory_is_bounded() {
        let mut recent = Recent::default();
        (0..10 * REMEMBERED).for_each(|key| recent.insert(key, ()));
        assert_eq!(recent.newer.len() + recent.older.len(), 2 * REMEMBERED);
    }
}
