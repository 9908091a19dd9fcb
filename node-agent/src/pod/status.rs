//! A pod's status, as a function of what its worker knows.

use std::net::IpAddr;

use jiff::Timestamp;
use kelpie_api::pod::Phase;
use kelpie_api::time::Time;
use kelpie_api::{Condition, Conditions, Name};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::{ToSmolStr, format_smolstr};

use super::memory::Record;
use super::plan::{self, View};
use super::spec;
use crate::runtime::{Container, Exit, Run, RuntimeKind, State};

const SIMULATED_CONDITION: &str = "kelpie.dev/Simulated";
const RUNTIME_TROUBLE: &str = "The container runtime does not answer, so this status may be out of date: ";

/// It is written whole, so it also carries the fields that others own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(serialize_with = "by_name")]
    pub phase: Phase,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: Name,
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    #[serde(rename = "hostIP", skip_serializing_if = "str::is_empty")]
    host_ip: Name,
    #[serde(rename = "hostIPs", skip_serializing_if = "<[_]>::is_empty")]
    host_ips: Box<[Address]>,
    #[serde(rename = "podIP", skip_serializing_if = "str::is_empty")]
    pub pod_ip: Name,
    #[serde(rename = "podIPs", skip_serializing_if = "<[_]>::is_empty")]
    pod_ips: Box<[Address]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    init_container_statuses: Box<[ContainerStatus]>,
    container_statuses: Box<[ContainerStatus]>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub qos_class: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_claim_statuses: Option<Box<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ephemeral_container_statuses: Option<Box<Value>>,
}

fn by_name<S: serde::Serializer>(phase: &Phase, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{phase:?}"))
}

impl PodStatus {
    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses).find(|status| status.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Address {
    ip: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: Name,
    state: ContainerState,
    last_state: ContainerState,
    pub ready: bool,
    pub started: bool,
    restart_count: u32,
    image: Name,
    #[serde(rename = "imageID")]
    image_id: Name,
    #[serde(rename = "containerID", skip_serializing_if = "str::is_empty")]
    container_id: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct ContainerState {
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<Box<Waiting>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    running: Option<Running>,
    #[serde(skip_serializing_if = "Option::is_none")]
    terminated: Option<Box<Terminated>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Waiting {
    reason: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    message: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    reason: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    message: Name,
    started_at: Option<Time>,
    finished_at: Option<Time>,
    #[serde(rename = "containerID")]
    container_id: Name,
}

impl ContainerStatus {
    /// The latest run that this status tells of, and the one before.
    pub fn runs(&self) -> (Option<Container>, Option<Container>) {
        let time = |time: Option<Time>| time.unwrap_or_default().timestamp();
        let read = |state: &ContainerState, attempt: u32| {
            let (url, state) = match (&state.running, &state.terminated) {
                (Some(running), _) => (&self.container_id, State::Running { started_at: time(running.started_at) }),
                (_, Some(end)) => {
                    let exit = Exit::new(end.exit_code, time(end.started_at), time(end.finished_at));
                    (
                        &end.container_id,
                        State::Exited(Exit { reason: end.reason.clone(), message: end.message.clone(), ..exit }),
                    )
                }
                (None, None) => return None,
            };
            let id = url.split_once("://").map_or(url.as_str(), |(_, id)| id).into();
            // The runtime has the true count. Without it, only a run that was seen to end is taken for a crash loop.
            let crashes = if matches!(state, State::Running { .. }) { 0 } else { attempt };
            let run = Run { name: self.name.clone(), image: self.image.clone(), attempt, crashes };
            Some(Container { id, sandbox: Name::default(), run, image_id: self.image_id.clone(), state })
        };
        match read(&self.state, self.restart_count) {
            Some(current) => (Some(current), read(&self.last_state, self.restart_count.saturating_sub(1))),
            None => (read(&self.last_state, self.restart_count), None),
        }
    }
}

/// What the status needs to know of the node.
#[derive(Clone, Copy)]
pub struct Host {
    pub ip: IpAddr,
    pub runtime: RuntimeKind,
    /// As the API has it.
    pub is_ready: bool,
}

pub fn status(view: View<'_>, host: Host, now: Timestamp) -> PodStatus {
    let View { meta, pod, memory, .. } = view;
    let (old, teller) = (&pod.status, Teller { view, host, now });
    let is_initialized = teller.is_initialized();
    let tell = |containers: &[spec::Container], is_init| {
        containers.iter().map(|container| teller.container(container, is_init, is_initialized)).collect()
    };
    let host_ip = host.ip.to_smolstr();
    let pod_ip = if pod.spec.host_network { Some(host_ip.clone()) } else { memory.ip.map(|ip| ip.to_smolstr()) };
    let mut new = PodStatus {
        phase: teller.phase(),
        observed_generation: (meta.generation != 0).then_some(meta.generation),
        start_time: Some(memory.started_at),
        host_ips: Box::new([Address { ip: host_ip.clone() }]),
        host_ip,
        pod_ips: pod_ip.iter().map(|ip| Address { ip: ip.clone() }).collect(),
        pod_ip: pod_ip.unwrap_or_default(),
        init_container_statuses: tell(&pod.spec.init_containers, true),
        container_statuses: tell(&pod.spec.containers, false),
        reason: old.reason.clone(),
        message: if old.message.starts_with(RUNTIME_TROUBLE) { Name::default() } else { old.message.clone() },
        conditions: old.conditions.clone(),
        qos_class: old.qos_class.clone(),
        resource_claim_statuses: old.resource_claim_statuses.clone(),
        ephemeral_container_statuses: old.ephemeral_container_statuses.clone(),
    };
    if let Some(failure) = &memory.runtime_failure {
        new.message = format_smolstr!("{RUNTIME_TROUBLE}{}", failure.message);
    } else if new.phase == Phase::Failed && memory.ending.is_some_and(|ending| ending.overdue) {
        new.reason = "DeadlineExceeded".into();
        new.message = "Pod was active on the node longer than the specified deadline".into();
    }
    teller.set_conditions(&mut new, is_initialized);
    new
}

struct Teller<'a> {
    view: View<'a>,
    host: Host,
    now: Timestamp,
}

impl Teller<'_> {
    fn all(&self, containers: &[spec::Container], test: impl Fn(&spec::Container, &Record) -> bool) -> bool {
        containers
            .iter()
            .all(|container| self.view.memory.record(&container.name).is_some_and(|record| test(container, record)))
    }

    fn is_initialized(&self) -> bool {
        let spec = &self.view.pod.spec;
        let has_done_its_part = |init: &spec::Container, record: &Record| {
            if init.is_sidecar() { record.is_running() && record.health.started } else { record.has_succeeded() }
        };
        self.all(&spec.init_containers, has_done_its_part)
            || !self.all(&spec.containers, |_, record| record.current.is_none())
    }

    fn phase(&self) -> Phase {
        let View { pod, memory, .. } = self.view;
        let all = |test: fn(&Record) -> bool| self.all(&pod.spec.containers, |_, record| test(record));
        match pod.status.phase {
            last @ (Phase::Succeeded | Phase::Failed) => last,
            _ if plan::is_settled(self.view) && memory.runtime_failure.is_none() => {
                let is_overdue = memory.ending.is_some_and(|ending| ending.overdue);
                if all(Record::has_succeeded) && !is_overdue { Phase::Succeeded } else { Phase::Failed }
            }
            _ if all(|record| record.current.is_some()) => Phase::Running,
            _ => Phase::Pending,
        }
    }

    fn container(&self, wanted: &spec::Container, is_init: bool, is_initialized: bool) -> ContainerStatus {
        let mut status =
            ContainerStatus { name: wanted.name.clone(), image: wanted.image.clone(), ..Default::default() };
        let Some(record) = self.view.memory.record(&wanted.name) else { return status };
        if let Some(current) = &record.current {
            (status.image, status.image_id) = (current.run.image.clone(), current.image_id.clone());
            (status.container_id, status.restart_count) = (self.url(current), current.run.attempt);
        }
        status.started = record.is_running() && record.health.started;
        status.ready = if is_init && !wanted.is_sidecar() {
            record.has_succeeded()
        } else {
            status.started && record.health.ready
        };
        (status.state, status.last_state) = match self.waiting(wanted, record, is_initialized) {
            Some(waiting) => (
                ContainerState { waiting: Some(Box::new(waiting)), ..Default::default() },
                self.state(record.current.as_ref()),
            ),
            None => (self.state(record.current.as_ref()), self.state(record.previous.as_deref())),
        };
        status
    }

    fn waiting(&self, wanted: &spec::Container, record: &Record, is_initialized: bool) -> Option<Waiting> {
        let View { meta, pod, memory, .. } = self.view;
        let failed = record.failure.as_ref().map(|failure| (failure.reason, Name::from(&failure.message)));
        let (reason, message) = match &record.current {
            None => failed.unwrap_or_else(|| {
                let cause = memory.sandbox_failure.as_ref().map(|failure| Name::from(&failure.message));
                let reason = if is_initialized { "ContainerCreating" } else { "PodInitializing" };
                (reason, cause.or_else(|| memory.awaited_volumes.clone()).unwrap_or_default())
            }),
            Some(last) if last.is_running() || memory.ending.is_some() || !plan::restarts(pod, record) => return None,
            Some(last) => failed.or_else(|| {
                let pause = plan::back_off(wanted, last, self.view.observed, self.now)?.0.as_secs();
                let pause = if pause < 60 { format!("{pause}s") } else { format!("{}m{}s", pause / 60, pause % 60) };
                let pod = format_args!("{}_{}({})", meta.name, meta.namespace, meta.uid);
                Some((
                    "CrashLoopBackOff",
                    format_smolstr!("back-off {pause} restarting failed container={} pod={pod}", wanted.name),
                ))
            })?,
        };
        Some(Waiting { reason: Name::new_static(reason), message })
    }

    fn state(&self, container: Option<&Container>) -> ContainerState {
        let mut state = ContainerState::default();
        match container.map(|container| (container, &container.state)) {
            Some((_, State::Running { started_at })) => {
                state.running = Some(Running { started_at: Some((*started_at).into()) })
            }
            Some((container, State::Exited(exit))) => {
                state.terminated = Some(Box::new(Terminated {
                    exit_code: exit.code,
                    reason: exit.reason.clone(),
                    message: exit.message.clone(),
                    started_at: Some(exit.started_at.into()),
                    finished_at: Some(exit.finished_at.into()),
                    container_id: self.url(container),
                }));
            }
            Some((_, State::Created)) | None => {}
        }
        state
    }

    fn url(&self, container: &Container) -> Name {
        match self.host.runtime {
            RuntimeKind::Cri => format_smolstr!("containerd://{}", container.id),
            runtime => format_smolstr!("{runtime}://{}", container.id),
        }
    }

    fn set_conditions(&self, status: &mut PodStatus, is_initialized: bool) {
        let View { pod, observed, memory, .. } = self.view;
        let unready = |containers: &mut dyn Iterator<Item = &spec::Container>| {
            let is_ready = |name: &Name| status.container(name).is_some_and(|container| container.ready);
            containers
                .map(|container| container.name.clone())
                .filter(|name| !is_ready(name))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let incomplete = unready(&mut pod.spec.init_containers.iter());
        let unready =
            unready(&mut pod.spec.init_containers.iter().filter(|init| init.is_sidecar()).chain(&pod.spec.containers));
        // After a failed observation, the last word on the sandbox stands.
        let has_sandbox = observed.live_sandbox().is_some()
            || (memory.runtime_failure.is_some() && status.conditions.is_true("PodReadyToStartContainers"));
        let uninitialized = (!is_initialized)
            .then(|| ("ContainersNotInitialized", format!("containers with incomplete status: [{incomplete}]")));
        let containers = match status.phase {
            Phase::Succeeded => Some(("PodCompleted", String::new())),
            Phase::Failed => Some(("PodFailed", String::new())),
            _ if !unready.is_empty() => {
                Some(("ContainersNotReady", format!("containers with unready status: [{unready}]")))
            }
            _ => (!has_sandbox).then(|| ("ContainersNotReady", "the pod's sandbox has stopped".into())),
        };
        let closed_gate = pod.spec.readiness_gates.iter().find(|gate| !status.conditions.is_true(&gate.condition_type));
        let gates = closed_gate.map(|gate| {
            ("ReadinessGatesNotReady", format!("the condition of readiness gate {:?} is not True", gate.condition_type))
        });
        let ready = containers.clone().or(gates);
        // The control plane marks the pods of a silent node unready. Contradicting it would start a tug of war.
        let is_overruled = ready.is_none() && !self.host.is_ready && status.conditions.get("Ready").is_some();
        let mut set = |kind: &str, fault: Option<(&str, String)>| {
            let (holds, (reason, message)) = (fault.is_none(), fault.unwrap_or_default());
            status.conditions.set(Condition::new(kind, holds, reason, message), self.now.into());
        };
        set("PodReadyToStartContainers", (!has_sandbox).then(Default::default));
        set("Initialized", uninitialized);
        if !is_overruled {
            set("Ready", ready);
        }
        set("ContainersReady", containers);
        if !pod.status.conditions.is_true("PodScheduled") {
            set("PodScheduled", None);
        }
        if self.host.runtime == RuntimeKind::Simulated {
            let simulated = Condition::new(SIMULATED_CONDITION, true, "SimulatedNode", "No process runs");
            status.conditions.set(simulated, self.now.into());
        }
    }
}
