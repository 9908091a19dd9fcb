//! One controller as an actor: its mailbox, its writes in flight, and its restart after a panic.

mod engine;
mod queue;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kelpie_api::Revision;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::sync::{broadcast, mpsc};

pub(crate) use self::engine::{Answered, Engine};
use crate::leadership::Term;
use crate::manager::Shared;
use crate::meters::Meters;
use crate::{Backoff, Change, Controller, Inbox, Outcome, Recorder, Update, View, Write, Writer};

/// Planning pauses above this many unanswered writes. Keys wait in the queue meanwhile, where they merge.
const MAX_WRITES_IN_FLIGHT: usize = 2000;
/// After this many plans the actor reads its mailbox and lets other actors run.
const MAX_PLANS_PER_TURN: usize = 128;
const MAX_QUEUED_MESSAGES: usize = 64;
/// How long a key whose plan panicked is left alone, so that the other keys get their turn.
const QUARANTINE: Backoff = Backoff { first: Duration::from_secs(1), most: Duration::from_secs(300) };
/// Restarting replays the whole view, so an object that panics on every change must not do it in a tight loop.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// Why an actor must start again. Either way, the controller's state can no longer be trusted.
#[derive(Debug)]
enum Fault {
    Panicked,
    /// Its mailbox overflowed, so it missed changes.
    FellBehind,
}

/// The panic itself is reported by the panic hook.
fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|_| Fault::Panicked)
}

/// All that outlives a restart.
struct Actor<C: Controller> {
    shared: Arc<Shared>,
    writer: Writer,
    recorder: Recorder,
    meters: Meters,
    in_flight: FuturesUnordered<BoxFuture<'static, Answered<C::Key>>>,
    writes_in_flight: usize,
    /// The latest revision of any answered write.
    written: Revision,
    /// Keys whose plan panicked: how often, and until which uptime they are left alone.
    quarantine: HashMap<C::Key, (u32, Duration)>,
}

/// Runs a controller until the future is dropped.
pub(crate) async fn supervise<C: Controller>(make: Arc<dyn Fn() -> C + Send + Sync>, shared: Arc<Shared>) {
    let mut actor = Actor {
        writer: Writer::of_controller(shared.client.clone(), &shared.field_manager, C::NAME),
        recorder: shared.recorder.for_component(C::NAME),
        shared,
        meters: Meters::of(C::NAME),
        in_flight: FuturesUnordered::new(),
        writes_in_flight: 0,
        written: Revision(0),
        quarantine: HashMap::new(),
    };
    loop {
        let Err(fault) = match guarded(&*make) {
            Ok(controller) => actor.run(controller).await,
            Err(fault) => Err(fault),
        };
        tracing::error!(controller = C::NAME, ?fault, "restarting");
        actor.meters.restarts.inc();
        // The next controller knows nothing of this one's plans, so it must start from a view that shows them.
        while let Some(answered) = actor.in_flight.next().await {
            actor.account_for(&answered);
        }
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

impl<C: Controller> Actor<C> {
    async fn run(&mut self, controller: C) -> Result<std::convert::Infallible, Fault> {
        let outlet = if C::URGENT { &self.shared.relay.urgent } else { &self.shared.relay.others };
        let (view, mut mailbox) = outlet.subscribe_from(self.written).await;
        let (inbox, mut messages) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let companion = guarded(|| controller.companion(&self.shared.client, Inbox(inbox)))?;
        let mut companion = AssertUnwindSafe(companion.unwrap_or_else(|| Box::pin(async {}))).catch_unwind().fuse();
        let mut engine = self.replay(controller, view);
        let mut roles = self.shared.leadership.watch();
        loop {
            let term = self.shared.leadership.term_visible_at(engine.view.revision());
            if let Some(term) = &term {
                let latencies = guarded(|| engine.settle(self.shared.now()))?;
                latencies.iter().for_each(|latency| self.meters.reconcile.observe(latency.as_secs_f64()));
                self.shared.latencies.record(C::NAME, latencies);
                self.plan_some(&mut engine, term)?;
            }
            self.meters.depth.set(engine.queue.depth() as i64);
            let due = engine.next_due().filter(|_| term.is_some() && self.writes_in_flight < MAX_WRITES_IN_FLIGHT);
            tokio::select! {
                // Answers come first: polling for them is what sends the writes that were just planned.
                biased;
                Some(answered) = self.in_flight.next() => {
                    let mut next = Some(answered);
                    while let Some(answered) = next {
                        self.account_for(&answered);
                        engine.answered(answered);
                        next = self.in_flight.next().now_or_never().flatten();
                    }
                }
                Some(message) = messages.recv() => {
                    let now = self.shared.now();
                    guarded(|| engine.call(now, |controller, view, wake| message(controller, view, now, wake)))?;
                }
                Err(_) = &mut companion => return Err(Fault::Panicked),
                update = mailbox.recv() => self.absorb(&mut engine, update.map_err(|_: RecvError| Fault::FellBehind)?)?,
                _ = roles.changed() => {}
                () = self.shared.wait_until(due) => {}
            }
            self.drain(&mut engine, &mut mailbox)?;
        }
    }

    /// An object that makes `observe` panic is skipped here; restarting again would only meet it again.
    fn replay(&self, controller: C, view: View) -> Engine<C> {
        let (mut engine, now) = (Engine::new(controller, view.clone()), self.shared.now());
        for object in view.objects() {
            if guarded(|| engine.observe(&Change::Added(object.clone()), now)).is_err() {
                tracing::error!(controller = C::NAME, ?object, "skipped an object that made the controller panic");
            }
        }
        engine
    }

    fn absorb(&self, engine: &mut Engine<C>, update: Update) -> Result<(), Fault> {
        engine.view = update.view.clone();
        let now = self.shared.now();
        let observe = |change| match update.trace_of(change) {
            Some(trace) => engine.observe_traced(change, trace, now),
            None => engine.observe(change, now),
        };
        guarded(|| update.changes.iter().for_each(observe))
    }

    /// Plans are made from the newest view, and many changes to one key lead to one plan.
    fn drain(&self, engine: &mut Engine<C>, mailbox: &mut broadcast::Receiver<Update>) -> Result<(), Fault> {
        for _ in 0..mailbox.len() {
            match mailbox.try_recv() {
                Ok(update) => self.absorb(engine, update)?,
                Err(TryRecvError::Lagged(_)) => return Err(Fault::FellBehind),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        Ok(())
    }

    fn plan_some(&mut self, engine: &mut Engine<C>, term: &Term) -> Result<(), Fault> {
        let (now, turn_began) = (self.shared.now(), Instant::now());
        for _ in 0..MAX_PLANS_PER_TURN {
            if self.writes_in_flight >= MAX_WRITES_IN_FLIGHT {
                break;
            }
            let Some(key) = engine.take(now) else { break };
            let (panics, until) = self.quarantine.get(&key).copied().unwrap_or_default();
            if now.uptime < until {
                engine.postpone(key, until - now.uptime, now);
                continue;
            }
            let ((woken, trace), began) = (engine.queue.cause(&key), Instant::now());
            let waited = now.uptime.saturating_sub(woken) + (began - turn_began);
            let Ok(plan) = guarded(|| engine.plan(&key, now)) else {
                tracing::error!(controller = C::NAME, ?key, "planning this key panicked");
                self.quarantine.insert(key, (panics + 1, now.uptime + QUARANTINE.after(panics + 1)));
                return Err(Fault::Panicked);
            };
            self.meters.wait.observe(waited.as_secs_f64());
            self.meters.plan.observe(began.elapsed().as_secs_f64());
            self.quarantine.remove(&key);
            plan.events.into_iter().for_each(|event| self.recorder.record(event));
            if !plan.writes.is_empty() {
                let (writer, mut writes, term) = (self.writer.clone(), plan.writes, term.clone());
                let span = trace.and_then(|trace| trace.span(C::NAME, &format!("{key:?}"), began.checked_sub(waited)?));
                if let Some(span) = &span {
                    writes.iter_mut().for_each(|write| write.trace = Some(span.trace()));
                }
                self.writes_in_flight += writes.iter().map(|write| write.copies as usize).sum::<usize>();
                let only_reports = writes.iter().all(Write::is_status);
                let urgency = (C::URGENT && !only_reports).then(|| self.shared.relay.urgent_writes.token());
                let gives_way = (C::URGENT && only_reports).then(|| self.shared.clone());
                self.in_flight.push(Box::pin(async move {
                    if let Some(shared) = gives_way {
                        shared.relay.give_way().await;
                    }
                    let receipt = writer.send(&writes, Some(term)).await;
                    drop((span, urgency));
                    Answered { key, writes, receipt }
                }));
            }
        }
        Ok(())
    }

    fn account_for(&mut self, answered: &Answered<C::Key>) {
        let outcomes = &answered.receipt.outcomes;
        self.writes_in_flight = self.writes_in_flight.saturating_sub(outcomes.len());
        self.written = self.written.max(answered.receipt.revision);
        answered.events().take(self.recorder.room()).for_each(|event| self.recorder.record(event));
        for outcome in outcomes {
            if let Outcome::Refused(status) = outcome {
                // A namespace that is being emptied refuses new objects, which is no fault.
                let expected = outcome.is_stale() || status.causes().iter().any(|c| c.reason == "NamespaceTerminating");
                if !expected {
                    return tracing::warn!(controller = C::NAME, key = ?answered.key, %status, "a write was refused");
                }
            }
        }
    }
}
