//! The loop that looks after one pod: observe, plan, act, report.
//!
//! Whatever can take long runs as a task beside the loop. So a slow pull does not hold up a deletion,
//! nor an absent API server a restart.

mod reporter;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use kelpie_api::Name;
use kelpie_api::pod::Phase;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::reporter::Reporter;
use super::context::{Context, Version};
use super::memory::{Check, Failure, Health, Memory};
use super::plan::{self, Step, View, Why};
use super::probes::Prober;
use super::status::{self, Host};
use super::steps::{self, Job, Outcome, Start};
use super::{after, until};
use crate::runtime::{Observed, RuntimeError, Script};
use crate::{meters, volumes};

/// Longer than a busy runtime keeps a container locked while starting it.
const OBSERVE_TIMEOUT: Duration = Duration::from_secs(20);
/// Steps that follow one another within this time are reported in one write.
const REPORT_DELAY: Duration = Duration::from_millis(100);

/// At most one task runs for each.
#[derive(Clone, Debug, PartialEq)]
enum Subject {
    Sandbox,
    Container(Name),
    /// One run of a container, by its id.
    Run(Name),
    Files,
}

/// How much of the pod's folder is left.
#[derive(Clone, Copy, PartialEq)]
enum Files {
    All,
    NoVolumes,
    None,
}

struct Worker {
    context: Arc<Context>,
    version: Version,
    memory: Memory,
    observed: Observed,
    must_observe: bool,
    tasks: JoinSet<(Subject, Outcome)>,
    /// A subject leaves only when an observation shows what its task did.
    busy: Vec<Subject>,
    finished: Vec<(Subject, Outcome)>,
    busy_since: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    /// Cancels pulls and hooks that would only start something.
    ending: CancellationToken,
    probers: Vec<Prober>,
    volumes: Option<volumes::Keeper>,
    files: Files,
    reporter: Reporter,
}

/// Returns when the pod has left the API and nothing of it is left on the node.
pub async fn work(context: Arc<Context>) {
    let mut worker = Worker::new(context);
    loop {
        worker.take_version();
        if worker.is_observation_due() {
            Box::pin(worker.observe()).await;
        }
        let wake_at = worker.think(Timestamp::now());
        if worker.context.is_gone() && worker.is_cleared() {
            break;
        }
        tokio::select! {
            biased;
            Some(finished) = worker.tasks.join_next() => {
                worker.finished.push(finished.expect("a step does not panic, and is never aborted"));
                worker.must_observe = true;
            }
            () = worker.reporter.settle() => {}
            () = worker.context.wake.notified() => {}
            () = sleep_until(wake_at) => {}
        }
    }
    worker.context.node.recorder.forget(&worker.context.id.uid);
    if let Some(simulation) = &worker.context.node.simulation {
        simulation.forget(&worker.context.id.uid);
    }
}

async fn sleep_until(time: Option<Timestamp>) {
    match time {
        Some(time) => Box::pin(tokio::time::sleep(until(time))).await,
        None => std::future::pending().await,
    }
}

impl Worker {
    fn new(context: Arc<Context>) -> Self {
        let version = context.latest();
        let memory = Memory::recall(version.pod(), Timestamp::now());
        let is_real = context.node.simulation.is_none();
        let is_over = matches!(version.pod().status.phase, Phase::Succeeded | Phase::Failed);
        if let Some(simulation) = context.node.simulation.as_ref().filter(|_| memory.ip.is_some() && !is_over) {
            let runs = memory.records.iter().filter_map(|record| record.current.clone());
            simulation.restore(&context.id.uid, memory.ip.filter(|_| !version.spec().host_network), runs.collect());
        }
        let needs_volumes = is_real && !is_over && !version.spec().volumes.is_empty();
        let worker = Self {
            volumes: needs_volumes.then(|| volumes::Keeper::start(context.clone())),
            files: if is_real { Files::All } else { Files::None },
            context,
            version,
            memory,
            observed: Observed::default(),
            must_observe: true,
            tasks: JoinSet::new(),
            busy: Vec::new(),
            finished: Vec::new(),
            busy_since: None,
            ended_at: None,
            ending: CancellationToken::new(),
            probers: Vec::new(),
            reporter: Reporter::default(),
        };
        worker.direct_simulation();
        worker
    }

    fn view(&self) -> View<'_> {
        View {
            meta: self.version.meta(),
            pod: self.version.pod(),
            gone: self.context.is_gone(),
            observed: &self.observed,
            memory: &self.memory,
            busy: !self.busy.is_empty(),
        }
    }

    fn take_version(&mut self) {
        let old = std::mem::replace(&mut self.version, self.context.latest());
        if Arc::ptr_eq(&old.0, &self.version.0) {
            return;
        }
        if old.meta().annotations != self.version.meta().annotations {
            self.must_observe |= self.direct_simulation();
        }
        let containers = old.spec().all_containers().zip(self.version.spec().all_containers());
        for ((old, new), record) in containers.zip(&mut self.memory.records) {
            if old.image != new.image {
                record.failure = None;
            }
        }
    }

    /// Whether there is one to direct.
    fn direct_simulation(&self) -> bool {
        let Some(simulation) = &self.context.node.simulation else { return false };
        let (script, complaints) = Script::parse(&self.version.meta().annotations, self.version.spec());
        complaints.into_iter().for_each(|complaint| self.context.warn("", "BadSimulation", complaint));
        simulation.direct(self.context.id.clone(), script);
        true
    }

    fn next_observation(&self) -> Option<Timestamp> {
        self.memory.runtime_failure.as_ref().map(|failure| failure.retry_at).or(self.observed.expires_at)
    }

    fn is_observation_due(&self) -> bool {
        self.context.take_runtime_change()
            || self.must_observe
            || self.next_observation().is_some_and(|due| due <= Timestamp::now())
    }

    async fn observe(&mut self) {
        self.must_observe = false;
        let observing = async {
            let mut observed = self.context.node.runtime.observe(&self.context.id.uid).await?;
            steps::add_termination_messages(&self.context, self.version.spec(), &self.memory, &mut observed).await;
            Ok(observed)
        };
        let hung = |_| Err(RuntimeError(format!("no answer within {OBSERVE_TIMEOUT:?}")));
        match tokio::time::timeout(OBSERVE_TIMEOUT, observing).await.unwrap_or_else(hung) {
            Ok(observed) => {
                let now = Timestamp::now();
                self.memory.absorb(&observed, now);
                (self.observed, self.memory.runtime_failure) = (observed, None);
                for (subject, outcome) in std::mem::take(&mut self.finished) {
                    self.busy.retain(|other| *other != subject);
                    self.note(outcome, now);
                }
                self.warn_of_back_off(now);
            }
            Err(error) => {
                self.context.warn("", "FailedSync", format!("The container runtime does not answer: {error}"));
                Failure::note(&mut self.memory.runtime_failure, "", error.0, Timestamp::now());
            }
        }
    }

    fn note(&mut self, outcome: Outcome, now: Timestamp) {
        let settle = |slot: &mut Option<Box<Failure>>, result: Result<(), String>| match result {
            Ok(()) => *slot = None,
            Err(message) => Failure::note(slot, "", message, now),
        };
        match outcome {
            Outcome::Sandbox(result) => settle(&mut self.memory.sandbox_failure, result),
            Outcome::Cleanup(result) => settle(&mut self.memory.cleanup_failure, result),
            Outcome::Start(start) => {
                let Start { run, pulls, result } = *start;
                let Some(record) = self.memory.record_mut(&run.name) else { return };
                record.pulls = pulls;
                let has_run = record.current.as_ref().is_some_and(|current| current.run.attempt == run.attempt);
                match result {
                    Ok(()) => {}
                    Err(refusal) if refusal.reason == steps::POST_START_FAILED => {
                        record.health.failed = Some(Check::PostStart)
                    }
                    // The runtime has recorded a run that failed, and back-off applies as to any other.
                    Err(_) if has_run => {}
                    Err(refusal) => Failure::note(&mut record.failure, refusal.reason, refusal.message, now),
                }
            }
        }
    }

    fn warn_of_back_off(&mut self, now: Timestamp) {
        let (pod, is_ending) = (self.version.pod(), self.memory.ending.is_some());
        for (container, record) in pod.spec.all_containers().zip(&mut self.memory.records) {
            let is_backing_off = record
                .current
                .as_ref()
                .is_some_and(|last| plan::back_off(container, last, &self.observed, now).is_some());
            if is_backing_off
                && !is_ending
                && plan::restarts(pod, record)
                && !std::mem::replace(&mut record.warned, true)
            {
                let (name, id) = (&container.name, &self.context.id);
                let message = format!(
                    "Back-off restarting failed container {name} in pod {}_{}({})",
                    id.name, id.namespace, id.uid
                );
                self.context.warn(name, "BackOff", message);
            }
        }
    }

    /// Starts what is due and reports what is so. Returns when to think again, if nothing happens before.
    fn think(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.memory.awaited_volumes = self.volumes.as_ref().and_then(|_| self.context.volumes.lock().awaited());
        self.tend_probes();
        let mut wake_at = None;
        if self.memory.runtime_failure.is_none() {
            self.memory.ending = plan::ending(self.view(), now);
            if self.memory.ending.is_some() && self.ended_at.is_none() {
                self.ended_at = Some(now);
                self.ending.cancel();
            }
            let plan = plan::plan(self.view(), now);
            plan.steps.into_iter().for_each(|step| self.begin(step));
            self.clear_files();
            wake_at = plan.wake_at;
        }
        [wake_at, self.next_observation(), self.report(now)].into_iter().flatten().min()
    }

    fn tend_probes(&mut self) {
        let Self { context, version, memory, probers, busy, observed, .. } = self;
        probers.retain(|prober| memory.records.iter().any(|record| record.running_id() == Some(&prober.id)));
        for (container, record) in version.spec().all_containers().zip(&mut memory.records) {
            let Some(id) = record.running_id().cloned() else { continue };
            if let Some(prober) = probers.iter().find(|prober| prober.id == id) {
                record.health = prober.health();
            } else if let Some(simulation) = &context.node.simulation {
                record.health = Health { started: true, ready: simulation.is_ready(&context.id.uid), failed: None };
            } else if record.health.failed.is_none() && !busy.contains(&Subject::Container(record.name.clone())) {
                // Its postStart hook has returned.
                record.health.started |= container.startup_probe.is_none();
                record.health.ready |= container.readiness_probe.is_none();
                let ip =
                    observed.live_sandbox().and_then(|sandbox| sandbox.ip).or(memory.ip).unwrap_or(context.node.ip);
                probers.extend(Prober::start(context, container, record, ip));
            }
        }
    }

    fn begin(&mut self, step: Step) {
        let subject = match &step {
            Step::RunSandbox { .. } | Step::StopSandbox(_) | Step::RemoveSandbox(_) => Subject::Sandbox,
            Step::Start { run, .. } => Subject::Container(run.name.clone()),
            Step::Stop { name, .. } => Subject::Container(name.clone()),
            Step::Kill(id) | Step::Remove(id) => Subject::Run(id.clone()),
        };
        // A sandbox can look ready before the step that makes it has finished with its network.
        let awaits_sandbox = matches!(step, Step::Start { .. }) && self.busy.contains(&Subject::Sandbox);
        if awaits_sandbox || self.busy.contains(&subject) {
            return;
        }
        let record = if let Subject::Container(name) = &subject { self.memory.record_mut(name) } else { None };
        let pulls = record.map(|record| {
            record.condemned |= matches!(step, Step::Stop { why, .. } if why != Why::PodEnds);
            record.pulls.clone()
        });
        let job = Job {
            context: self.context.clone(),
            version: self.version.clone(),
            sandbox: self.observed.live_sandbox().cloned(),
            ending: self.ending.clone(),
            ended_at: self.ended_at,
            pulls: pulls.unwrap_or_default(),
        };
        let (durations, began) = (meters::STEPS.get(step.name()), Instant::now());
        self.spawn(subject, job.run(step).inspect(move |_| durations.observe(began.elapsed().as_secs_f64())));
    }

    fn spawn(&mut self, subject: Subject, task: impl Future<Output = Outcome> + Send + 'static) {
        self.busy.push(subject.clone());
        self.tasks.spawn(async move { (subject, task.await) });
    }

    fn holds_nothing(&self) -> bool {
        plan::is_settled(self.view()) && self.observed.containers.is_empty() && self.observed.sandboxes.is_empty()
    }

    fn is_cleared(&self) -> bool {
        self.holds_nothing() && self.files == Files::None
    }

    /// Volumes go before the last phase is reported; the rest, with the termination messages, after the containers.
    fn clear_files(&mut self) {
        let folder = match self.files {
            Files::All if plan::is_settled(self.view()) => {
                self.files = Files::NoVolumes;
                volumes::dir(&self.context)
            }
            Files::NoVolumes if self.holds_nothing() && plan::may_remove_all(self.view()) => {
                self.files = Files::None;
                self.context.dir()
            }
            _ => return,
        };
        let (context, keeper) = (self.context.clone(), self.volumes.take());
        self.spawn(Subject::Files, async move {
            if let Some(keeper) = keeper {
                keeper.stop().await;
            }
            context.reader.release();
            // The pod does not wait for this. What is left is swept up later.
            if let Err(error) = volumes::remove_tree(folder.clone()).await {
                tracing::warn!(folder = %folder.display(), %error, "cannot remove a pod's files");
            }
            Outcome::Cleanup(Ok(()))
        });
    }

    fn report(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.busy_since = (!self.busy.is_empty()).then(|| self.busy_since.unwrap_or(now));
        let held_until = self.busy_since.map(|since| after(since, REPORT_DELAY)).filter(|end| now < *end);
        if held_until.is_some() || self.context.is_gone() || !self.reporter.is_free(&self.version) {
            return held_until;
        }
        let node = &self.context.node;
        if plan::may_remove_all(self.view()) && self.is_cleared() {
            self.reporter.delete(&self.context, &self.version);
        } else {
            let host = Host { ip: node.ip, runtime: node.runtime_kind, is_ready: node.is_ready() };
            let status = status::status(self.view(), host, now);
            self.reporter.write(&self.context, &self.version, status);
        }
        if let Some(since) = self.context.news.lock().unanswered_since.take() {
            meters::SYNCS.observe(since.elapsed().as_secs_f64());
        }
        None
    }
}
