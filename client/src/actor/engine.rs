//! The part of an actor that does no I/O: a controller, its queue, and its plans on their way to the view.

use std::collections::BTreeMap;
use std::time::Duration;

use kelpie_api::Revision;

use super::queue::Queue;
use crate::writer::Receipt;
use crate::{Change, Controller, Event, Now, Outcome, Plan, Trace, View, Wake, Write};

/// The writes of one plan, and what became of them.
pub(crate) struct Answered<K> {
    pub key: K,
    pub writes: Vec<Write>,
    pub receipt: Receipt,
}

pub(crate) struct Engine<C: Controller> {
    pub controller: C,
    pub view: View,
    pub(super) queue: Queue<C::Key>,
    /// Answered plans whose keys stay held until the view has reached a revision.
    unseen: BTreeMap<Revision, Vec<Answered<C::Key>>>,
}

impl<C: Controller> Engine<C> {
    /// The controller has observed nothing yet.
    pub fn new(controller: C, view: View) -> Self {
        Self { controller, view, queue: Queue::default(), unseen: BTreeMap::new() }
    }

    pub fn observe(&mut self, change: &Change, now: Now) {
        self.call(now, |controller, view, wake| controller.observe(change, view, now, wake));
    }

    /// As [`Self::observe`], and the plans that follow go on with the change's trace.
    pub fn observe_traced(&mut self, change: &Change, trace: Trace, now: Now) {
        let mut wake = Wake::default();
        self.controller.observe(change, &self.view, now, &mut wake);
        for key in wake.0 {
            self.queue.wake(key.clone(), now.uptime);
            self.queue.trace(&key, trace);
        }
    }

    /// Runs some of the controller's code, and queues the keys that it wakes.
    pub fn call(&mut self, now: Now, code: impl FnOnce(&mut C, &View, &mut Wake<C::Key>)) {
        let mut wake = Wake::default();
        code(&mut self.controller, &self.view, &mut wake);
        wake.0.dedup();
        wake.0.into_iter().for_each(|key| self.queue.wake(key, now.uptime));
    }

    pub fn take(&mut self, now: Now) -> Option<C::Key> {
        self.queue.take(now.uptime)
    }

    /// Gives back a key that was taken, unplanned.
    pub fn postpone(&mut self, key: C::Key, delay: Duration, now: Now) {
        self.queue.wake_in(key.clone(), delay, now.uptime);
        self.queue.finish(key, true, now.uptime);
    }

    /// Plans a key that was taken. If the plan has writes, the key stays held until they are [`Self::answered`].
    pub fn plan(&mut self, key: &C::Key, now: Now) -> Plan {
        let plan = self.controller.plan(key, &self.view, now);
        if let Some(delay) = plan.wake_in {
            self.queue.wake_in(key.clone(), delay, now.uptime);
        }
        if plan.writes.is_empty() {
            self.queue.finish(key.clone(), true, now.uptime);
        }
        plan
    }

    pub fn answered(&mut self, answered: Answered<C::Key>) {
        self.unseen.entry(answered.receipt.revision).or_default().push(answered);
    }

    /// Releases the keys whose writes the view now reflects. This is what spares controllers any
    /// bookkeeping of what they expect to see. Returns how long ago each of them was woken.
    pub fn settle(&mut self, now: Now) -> Vec<Duration> {
        let mut latencies = Vec::new();
        while let Some(seen) = self.unseen.first_entry().filter(|entry| *entry.key() <= self.view.revision()) {
            for Answered { key, writes, receipt } in seen.remove() {
                self.call(now, |controller, _, wake| controller.settled(&key, &writes, &receipt.outcomes, wake));
                latencies.push(self.queue.finish(key, receipt.outcomes.iter().all(Outcome::is_done), now.uptime));
            }
        }
        latencies
    }

    /// The uptime at which a key may next be ready.
    pub fn next_due(&self) -> Option<Duration> {
        self.queue.next_due()
    }
}

impl<K> Answered<K> {
    /// The Events that the writes asked for, given their outcomes.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let copies = self.writes.iter().flat_map(|write| std::iter::repeat_n(write, write.copies as usize));
        copies.zip(&self.receipt.outcomes).filter_map(|(write, outcome)| match outcome {
            Outcome::Done { name, .. } => {
                let generated = write.key.name.is_empty() && write.body["metadata"]["name"].is_null();
                let created = if generated { name.as_str() } else { "" };
                write.on_success.as_ref().map(|event| event.appending(created))
            }
            Outcome::Refused(status) if !outcome.is_stale() => {
                write.on_failure.as_ref().map(|event| event.appending(&status.message))
            }
            Outcome::Refused(_) | Outcome::Unknown => None,
        })
    }
}
