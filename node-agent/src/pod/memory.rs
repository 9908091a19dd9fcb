//! What a worker knows of its pod beyond what the runtime shows now.
//!
//! None of it is saved. After a restart it is rebuilt from the pod's status and the runtime's labels.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::Name;
use kelpie_api::time::Time;
use kelpie_client::Backoff;

use super::after;
use super::spec::Pod;
use crate::runtime::{Container, Exit, Observed, State};

/// A step that failed is tried again this soon, and then ever more slowly: its cause may be cured at any moment.
pub const RETRY: Backoff = Backoff { first: Duration::from_secs(1), most: Duration::from_secs(8) };

#[derive(Debug, Default)]
pub struct Memory {
    pub started_at: Time,
    /// One for each of the pod's containers.
    pub records: Box<[Record]>,
    /// Kept after the sandbox has gone, as the status of a finished pod does.
    pub ip: Option<IpAddr>,
    pub sandbox_failure: Option<Box<Failure>>,
    /// Of stopping or removing something.
    pub cleanup_failure: Option<Box<Failure>>,
    /// Why the pod could not be observed, the last time.
    pub runtime_failure: Option<Box<Failure>>,
    /// Why containers cannot start yet, if their volumes are not in place.
    pub awaited_volumes: Option<Name>,
    /// Once set, nothing of the pod starts again.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ending {
    pub kill_at: Timestamp,
    /// It ran past `activeDeadlineSeconds`.
    pub overdue: bool,
}

#[derive(Debug, Default)]
pub struct Record {
    pub name: Name,
    /// The latest run. It stays here even if somebody removes it from the runtime.
    pub current: Option<Container>,
    pub previous: Option<Box<Container>>,
    /// Of the current run.
    pub health: Health,
    /// The agent stopped the current run in order to replace it, so a clean exit is no success.
    pub condemned: bool,
    /// An Event has told of the back-off after the current run.
    pub warned: bool,
    /// Why the next run could not be started.
    pub failure: Option<Box<Failure>>,
    pub pulls: Pulls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
    pub failed: Option<Check>,
}

/// The checks whose failure ends a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    PostStart,
    Startup,
    Liveness,
}

/// A registry is asked far more rarely than a failed start is retried.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pulls {
    pub image: Name,
    pub failures: u32,
    pub last_error: Name,
    pub not_before: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// As a waiting container shows it.
    pub reason: &'static str,
    pub message: String,
    pub count: u32,
    pub retry_at: Timestamp,
}

impl Failure {
    /// Notes one more failure of the step that `slot` stands for.
    pub fn note(slot: &mut Option<Box<Self>>, reason: &'static str, message: String, now: Timestamp) {
        let count = slot.as_ref().map_or(0, |earlier| earlier.count).saturating_add(1);
        *slot = Some(Box::new(Self { reason, message, count, retry_at: after(now, RETRY.after(count)) }));
    }
}

impl Memory {
    /// Starts from what the pod's status says, so that restart counts and results survive the loss of containers.
    pub fn recall(pod: &Pod, now: Timestamp) -> Self {
        let record = |name: &Name| {
            let status = pod.status.container(name);
            let (current, previous) = status.map(|status| status.runs()).unwrap_or_default();
            let health = status.map(|status| Health { started: status.started, ready: status.ready, failed: None });
            let (previous, health) = (previous.map(Box::new), health.unwrap_or_default());
            Record { name: name.clone(), current, previous, health, ..Record::default() }
        };
        Self {
            started_at: pod.status.start_time.unwrap_or(now.into()),
            records: pod.spec.all_containers().map(|container| record(&container.name)).collect(),
            ip: pod.status.pod_ip.parse().ok(),
            ..Self::default()
        }
    }

    pub fn record(&self, name: &str) -> Option<&Record> {
        self.records.iter().find(|record| record.name == name)
    }

    pub fn record_mut(&mut self, name: &str) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| record.name == name)
    }

    pub fn absorb(&mut self, observed: &Observed, now: Timestamp) {
        self.ip = observed.live_sandbox().and_then(|sandbox| sandbox.ip).or(self.ip);
        let mut runs: Vec<&Container> = observed.containers.iter().filter(|run| run.state != State::Created).collect();
        runs.sort_by_key(|container| container.run.attempt);
        for record in &mut self.records {
            if let Some(current) = &mut record.current
                && let State::Running { started_at } = current.state
                && !runs.iter().any(|run| run.id == current.id)
            {
                current.state = State::Exited(lost(started_at, now));
            }
            for container in &runs {
                if container.run.name == record.name {
                    record.note(container);
                }
            }
        }
    }
}

impl Record {
    pub fn exit(&self) -> Option<&Exit> {
        self.current.as_ref()?.exit()
    }

    pub fn is_running(&self) -> bool {
        self.running_id().is_some()
    }

    pub fn running_id(&self) -> Option<&Name> {
        self.current.as_ref().filter(|current| current.is_running()).map(|current| &current.id)
    }

    pub fn has_succeeded(&self) -> bool {
        self.exit().is_some_and(|exit| exit.code == 0) && !self.condemned
    }

    fn note(&mut self, seen: &Container) {
        match &mut self.current {
            Some(current) if current.id == seen.id => {
                // The first account of an exit stands: it has the termination message.
                let state = if current.exit().is_some() { &current.state } else { &seen.state };
                *current = Container { state: state.clone(), ..seen.clone() };
            }
            Some(current) if seen.run.attempt < current.run.attempt => {
                self.previous.get_or_insert_with(|| Box::new(seen.clone()));
            }
            _ => {
                self.previous = self.current.replace(seen.clone()).map(Box::new);
                (self.health, self.failure, self.condemned, self.warned) = Default::default();
            }
        }
    }
}

fn lost(started_at: Timestamp, now: Timestamp) -> Exit {
    Exit {
        reason: "ContainerStatusUnknown".into(),
        message: "The container was removed from the runtime before its exit was seen".into(),
        ..Exit::new(137, started_at, now)
    }
}
