//! Decides what to do next for one pod, from what is wanted and what is there.
//!
//! A plan names every step that is due, whether or not it is already under way; the worker runs one
//! step at a time for each subject. Since a plan depends on state alone, a crash loses nothing.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::pod::{Phase, RestartPolicy};
use kelpie_api::{Meta, Name};
use kelpie_client::Backoff;

use super::memory::{Check, Ending, Failure, Memory, Record};
use super::spec::{self, Pod};
use super::{after, seconds};
use crate::runtime::{Container, Observed, Run, Sandbox, SandboxState, State};

/// Upstream's, for restarts and for pulls. The first restart is immediate.
pub const BACK_OFF: Backoff = Backoff { first: Duration::from_secs(10), most: Duration::from_secs(300) };
/// A run this long clears the back-off.
const HEALTHY_RUN: Duration = Duration::from_secs(600);
/// A container gets at least this long after its stop signal, whatever a hook has used up.
pub const MIN_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub meta: &'a Meta,
    pub pod: &'a Pod,
    /// The pod is no longer in the API, or no longer on this node.
    pub gone: bool,
    pub observed: &'a Observed,
    pub memory: &'a Memory,
    /// A step is under way, so `observed` may be about to change.
    pub busy: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    RunSandbox {
        attempt: u32,
    },
    StopSandbox(Name),
    RemoveSandbox(Name),
    /// `created` is a container that an interrupted start left behind.
    Start {
        run: Run,
        created: Option<Name>,
    },
    /// The hook, the signal, and SIGKILL at `kill_at`.
    Stop {
        id: Name,
        name: Name,
        why: Why,
        kill_at: Timestamp,
    },
    /// For when a grace period is cut short after the stop began.
    Kill(Name),
    Remove(Name),
}

impl Step {
    pub fn name(&self) -> &'static str {
        match self {
            Self::RunSandbox { .. } => "run_sandbox",
            Self::StopSandbox(_) => "stop_sandbox",
            Self::RemoveSandbox(_) => "remove_sandbox",
            Self::Start { .. } => "start",
            Self::Stop { .. } => "stop",
            Self::Kill(_) => "kill",
            Self::Remove(_) => "remove",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    PodEnds,
    SandboxLost,
    NewImage,
    Failed(Check),
}

/// Whether the pod is ending, and by when. A later grace period can only bring the end closer.
pub fn ending(view: View<'_>, now: Timestamp) -> Option<Ending> {
    let grace =
        if view.gone { 0 } else { view.meta.deletion_grace_period_seconds.unwrap_or(view.pod.spec.grace_seconds()) };
    let kill_at = after(now, seconds(grace));
    if let Some(ending) = view.memory.ending {
        return Some(Ending { kill_at: ending.kill_at.min(kill_at), ..ending });
    }
    let is_over = view.gone
        || view.meta.is_terminating()
        || matches!(view.pod.status.phase, Phase::Succeeded | Phase::Failed)
        || has_run_its_course(view);
    let overdue = !is_over && deadline(view).is_some_and(|deadline| deadline <= now);
    (is_over || overdue).then_some(Ending { kill_at, overdue })
}

fn deadline(view: View<'_>) -> Option<Timestamp> {
    Some(view.memory.started_at.plus_seconds(view.pod.spec.active_deadline_seconds?).timestamp())
}

fn has_run_its_course(view: View<'_>) -> bool {
    let spec = &view.pod.spec;
    let record = |container: &spec::Container| view.memory.record(&container.name);
    let is_done = |container: &spec::Container| {
        record(container).is_some_and(|record| record.exit().is_some() && !restarts(view.pod, record))
    };
    let init_failed = |init: &spec::Container| is_done(init) && !record(init).is_some_and(Record::has_succeeded);
    // A new sandbox would mean running again what has already run.
    let is_stranded = spec.restart_policy == RestartPolicy::Never
        && view.observed.live_sandbox().is_none()
        && view.memory.records.iter().any(|record| record.current.is_some());
    spec.containers.iter().all(is_done) || spec.init_containers.iter().any(init_failed) || is_stranded
}

/// Whether an exit of this container is followed by another run, while the pod lasts.
pub fn restarts(pod: &Pod, record: &Record) -> bool {
    match (pod.spec.init_containers.iter().find(|init| init.name == record.name), pod.spec.restart_policy) {
        (Some(init), _) if init.is_sidecar() => true,
        (_, RestartPolicy::Never) => false,
        (None, RestartPolicy::Always) => true,
        _ => !record.has_succeeded(),
    }
}

/// How many short runs lie behind a container that has exited. A new image starts with a clean slate. So does
/// a new sandbox, or every reboot of the node would count as a crash.
fn crashes(wanted: &spec::Container, last: &Container, observed: &Observed) -> u32 {
    let ran_well = last.exit().is_some_and(|exit| after(exit.started_at, HEALTHY_RUN) <= exit.finished_at);
    // A run that is known only from the pod's status names no sandbox.
    let lost_sandbox = observed.live_sandbox().is_none_or(|live| !last.sandbox.is_empty() && live.id != last.sandbox);
    if ran_well || lost_sandbox || last.run.image != wanted.image { 0 } else { last.run.crashes }
}

/// The pause between an exit and the next run, and its end, if that is still to come.
pub fn back_off(
    wanted: &spec::Container,
    last: &Container,
    observed: &Observed,
    now: Timestamp,
) -> Option<(Duration, Timestamp)> {
    let pause = BACK_OFF.after(crashes(wanted, last, observed));
    Some((pause, after(last.exit()?.finished_at, pause))).filter(|(_, end)| !pause.is_zero() && now < *end)
}

/// The pod has ended and holds nothing but dead containers, so its last phase can be told.
pub fn is_settled(view: View<'_>) -> bool {
    view.memory.ending.is_some() && !view.busy && view.observed.is_still()
}

/// Dead containers are the record of how a pod ended, so they are kept until the API has that record.
pub fn may_remove_all(view: View<'_>) -> bool {
    view.gone || (view.meta.is_terminating() && matches!(view.pod.status.phase, Phase::Succeeded | Phase::Failed))
}

pub fn plan(view: View<'_>, now: Timestamp) -> Plan {
    let mut planner = Planner { view, now, plan: Plan::default() };
    match view.memory.ending {
        Some(ending) => planner.wind_down(ending),
        None => planner.keep_running(),
    }
    planner.plan
}

struct Planner<'a> {
    view: View<'a>,
    now: Timestamp,
    plan: Plan,
}

impl Planner<'_> {
    /// If not, the worker will be woken then.
    fn has_come(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.now
    }

    fn may_retry(&mut self, failure: Option<&Failure>) -> bool {
        failure.is_none_or(|failure| self.has_come(failure.retry_at))
    }

    fn clean(&mut self, step: Step) {
        if self.may_retry(self.view.memory.cleanup_failure.as_deref()) {
            self.plan.steps.push(step);
        }
    }

    fn stop(&mut self, container: &Container, why: Why, kill_at: Timestamp) {
        self.clean(Step::Stop { id: container.id.clone(), name: container.run.name.clone(), why, kill_at });
    }

    fn wind_down(&mut self, ending: Ending) {
        let View { pod, observed, busy, .. } = self.view;
        // Sidecars serve the other containers to the end, and then stop one by one, the last first.
        let turn = |container: &Container| {
            pod.spec.init_containers.iter().rev().position(|init| init.is_sidecar() && init.name == container.run.name)
        };
        if let Some(first) = observed.running().map(turn).min() {
            let (is_late, is_too_late) =
                (self.has_come(ending.kill_at), self.has_come(after(ending.kill_at, MIN_GRACE)));
            for container in observed.running() {
                if is_too_late {
                    self.clean(Step::Kill(container.id.clone()));
                } else if is_late || turn(container) == first {
                    self.stop(container, Why::PodEnds, ending.kill_at);
                }
            }
            return;
        }
        if busy {
            return;
        }
        let may_remove = observed.is_still() && may_remove_all(self.view);
        for container in observed.containers.iter().filter(|_| may_remove) {
            self.clean(Step::Remove(container.id.clone()));
        }
        for sandbox in &observed.sandboxes {
            if sandbox.state != SandboxState::Stopped {
                self.clean(Step::StopSandbox(sandbox.id.clone()));
            } else if may_remove && observed.containers.is_empty() {
                self.clean(Step::RemoveSandbox(sandbox.id.clone()));
            }
        }
    }

    fn keep_running(&mut self) {
        let View { observed, memory, .. } = self.view;
        if let Some(deadline) = deadline(self.view) {
            self.has_come(deadline);
        }
        let live = observed.live_sandbox();
        self.clear_leftovers(live);
        match live {
            Some(sandbox) => self.run_containers(sandbox),
            None if observed.is_still() && self.may_retry(memory.sandbox_failure.as_deref()) => {
                let attempt = observed.sandboxes.iter().map(|sandbox| sandbox.attempt + 1).max().unwrap_or_default();
                self.plan.steps.push(Step::RunSandbox { attempt });
            }
            None => {}
        }
    }

    /// Clears what belongs to earlier sandboxes, but for each container's last two runs, whose logs are of use.
    fn clear_leftovers(&mut self, live: Option<&Sandbox>) {
        let View { pod, observed, memory, .. } = self.view;
        let is_live = |id: &Name| live.is_some_and(|sandbox| sandbox.id == *id);
        for container in &observed.containers {
            let latest = memory.record(&container.run.name).and_then(|record| record.current.as_ref());
            let is_old = latest.is_none_or(|latest| container.run.attempt + 1 < latest.run.attempt);
            match container.state {
                State::Running { .. } if !is_live(&container.sandbox) => {
                    self.stop(container, Why::SandboxLost, after(self.now, seconds(pod.spec.grace_seconds())));
                }
                State::Created if !is_live(&container.sandbox) => self.clean(Step::Remove(container.id.clone())),
                State::Exited(_) if is_old => self.clean(Step::Remove(container.id.clone())),
                _ => {}
            }
        }
        for sandbox in observed.sandboxes.iter().filter(|sandbox| !is_live(&sandbox.id)) {
            let mut inside = observed.containers.iter().filter(|container| container.sandbox == sandbox.id);
            if sandbox.state != SandboxState::Stopped {
                if !inside.any(Container::is_running) {
                    self.clean(Step::StopSandbox(sandbox.id.clone()));
                }
            } else if live.is_some() && inside.next().is_none() {
                self.clean(Step::RemoveSandbox(sandbox.id.clone()));
            }
        }
    }

    fn run_containers(&mut self, sandbox: &Sandbox) {
        let View { pod, memory, .. } = self.view;
        let has_run_here = |record: &Record| record.current.as_ref().is_some_and(|run| run.sandbox == sandbox.id);
        // There is one record for each container, in the same order.
        let (init_records, records) = memory.records.split_at(pod.spec.init_containers.len().min(memory.records.len()));
        let is_initialized = records.iter().any(has_run_here);
        for (init, record) in pod.spec.init_containers.iter().zip(init_records) {
            let has_done_its_part = has_run_here(record)
                && if init.is_sidecar() {
                    record.is_running() && record.health.started
                } else {
                    record.has_succeeded()
                };
            if init.is_sidecar() || !(is_initialized || has_done_its_part) {
                self.run_container(sandbox, init, record);
            }
            if !is_initialized && !has_done_its_part {
                return;
            }
        }
        for (container, record) in pod.spec.containers.iter().zip(records) {
            if record.exit().is_none() || restarts(pod, record) {
                self.run_container(sandbox, container, record);
            }
        }
    }

    fn run_container(&mut self, sandbox: &Sandbox, wanted: &spec::Container, record: &Record) {
        let mut run = Run { name: wanted.name.clone(), image: wanted.image.clone(), attempt: 0, crashes: 0 };
        if let Some(last) = &record.current {
            if last.is_running() {
                return self.replace_if_needed(sandbox, wanted, last, record);
            }
            if back_off(wanted, last, self.view.observed, self.now).is_some_and(|(_, end)| !self.has_come(end)) {
                return;
            }
            (run.attempt, run.crashes) = (last.run.attempt + 1, crashes(wanted, last, self.view.observed) + 1);
        }
        let mut containers = self.view.observed.containers.iter();
        let created =
            containers.find(|container| container.state == State::Created && container.run.name == wanted.name);
        match created {
            // It is being removed as a leftover.
            Some(created) if created.sandbox != sandbox.id => {}
            // It may be what cannot start. The next try makes a new one.
            Some(created) if record.failure.is_some() && !self.view.busy => {
                self.clean(Step::Remove(created.id.clone()))
            }
            _ if self.view.memory.awaited_volumes.is_none() && self.may_retry(record.failure.as_deref()) => {
                self.plan.steps.push(Step::Start { run, created: created.map(|created| created.id.clone()) });
            }
            _ => {}
        }
    }

    fn replace_if_needed(&mut self, sandbox: &Sandbox, wanted: &spec::Container, running: &Container, record: &Record) {
        let (why, probe) = match record.health.failed {
            _ if running.sandbox != sandbox.id => return,
            Some(check @ Check::Liveness) => (Why::Failed(check), wanted.liveness_probe.as_ref()),
            Some(check @ Check::Startup) => (Why::Failed(check), wanted.startup_probe.as_ref()),
            Some(check @ Check::PostStart) => (Why::Failed(check), None),
            None if running.run.image != wanted.image => (Why::NewImage, None),
            None => return,
        };
        let grace = probe.and_then(|probe| probe.termination_grace_period_seconds);
        self.stop(running, why, after(self.now, seconds(grace.unwrap_or(self.view.pod.spec.grace_seconds()))));
    }
}
