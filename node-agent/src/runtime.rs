//! What the agent needs of a container runtime, and the runtimes that provide it.
//!
//! The runtime is the agent's only durable memory: all that it must know after a crash is in the
//! labels of sandboxes and containers. A runtime sees only what is labelled with its cluster and node.

#[cfg(test)]
mod contract;
mod cri;
mod docker;
mod labels;
mod meter;
mod simulated;
mod specs;
mod streams;

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::Name;

pub(crate) use self::cri::Cri;
pub(crate) use self::docker::Docker;
pub(crate) use self::simulated::{Script, Simulated};
pub(crate) use self::specs::*;
pub(crate) use self::streams::{Inputs, Outputs, Streams};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeKind {
    /// The Docker Engine of this machine.
    Docker,
    /// A containerd that the agent starts for its node, spoken to through the CRI.
    Cri,
    /// No process runs; pods only appear to.
    Simulated,
}

impl RuntimeKind {
    fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Cri => "cri",
            Self::Simulated => "simulated",
        }
    }
}

impl fmt::Display for RuntimeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for RuntimeKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let kind = [Self::Docker, Self::Cri, Self::Simulated].into_iter().find(|kind| kind.name() == text);
        kind.ok_or_else(|| format!("{text:?} is not a runtime: use docker, cri or simulated"))
    }
}

/// The runtime's own words. Whatever the cause, the caller reports it and tries again later.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct RuntimeError(pub String);

impl From<std::io::Error> for RuntimeError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

pub(crate) type Result<T, E = RuntimeError> = std::result::Result<T, E>;

/// How long a call may take beyond the time that it is asked to wait. After that the runtime counts as hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// What is kept of a command's output: enough to say why a probe or a hook failed.
const MAX_OUTPUT_BYTES: usize = 4096;

/// Whose containers these are.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub cluster: String,
    pub node: String,
    pub data_dir: PathBuf,
    /// Pods get no route beyond this machine.
    pub isolated: bool,
    /// The addresses of Services; `None` where this machine cannot serve them.
    pub service_range: Option<ipnet::Ipv4Net>,
}

impl Owner {
    /// The name of one of the cluster's bridges. An interface's name has 15 bytes, which leaves 5 for `suffix`.
    pub fn interface(&self, suffix: &str) -> String {
        crate::network::interface(&self.cluster, suffix)
    }
}

/// Stopping or removing what is already gone succeeds.
#[tonic::async_trait]
pub(crate) trait Runtime: Send + Sync {
    /// Such as `docker://27.0.1`.
    async fn version(&self) -> Result<String>;
    /// The UIDs of the pods of which anything exists, perhaps with repeats.
    async fn pods(&self) -> Result<Vec<Name>>;
    async fn observe(&self, pod_uid: &str) -> Result<Observed>;
    /// Reports changes until the connection to the runtime breaks. The first is always [`Change::Any`].
    async fn watch(&self, changed: &(dyn Fn(Change) + Sync)) -> RuntimeError;

    /// Leaves nothing behind if it fails.
    async fn run_sandbox(&self, spec: &SandboxSpec) -> Result<()>;
    /// Frees the sandbox's address and ports.
    async fn stop_sandbox(&self, id: &str) -> Result<()>;
    async fn remove_sandbox(&self, id: &str) -> Result<()>;

    async fn image(&self, name: &str) -> Result<Option<Image>>;
    async fn pull(&self, name: &str, login: Option<&Login>) -> Result<()>;
    /// Any number of agents may do this at once.
    async fn import_local_image(&self) -> Result<()>;

    async fn create_container(&self, sandbox_id: &str, sandbox: &SandboxSpec, spec: &ContainerSpec) -> Result<Name>;
    /// A container whose command cannot be run is afterwards observed as exited, with the reason `StartError`.
    async fn start_container(&self, id: &str) -> Result<()>;
    /// Sends the stop signal, and SIGKILL once `grace` is over. Returns when the container has exited.
    async fn stop_container(&self, id: &str, grace: Duration) -> Result<()>;
    async fn remove_container(&self, id: &str) -> Result<()>;

    /// Runs a command in a container, to its end.
    async fn exec(&self, id: &str, command: &[String], timeout: Duration) -> Result<Output>;
    /// The last lines that a container wrote.
    async fn log_tail(&self, id: &str, lines: usize) -> Result<Vec<u8>>;
    /// What running containers have used since the last call. A container's first figures come with the second.
    async fn usage(&self) -> Result<Vec<Usage>>;

    /// `None` if there are no processes to talk to.
    fn streams(&self) -> Option<&dyn Streams> {
        None
    }
}

pub(crate) type SharedRuntime = Arc<dyn Runtime>;

/// The error names the cause and the remedy.
pub(crate) async fn connect(kind: RuntimeKind, owner: Owner) -> Result<SharedRuntime> {
    Ok(match kind {
        RuntimeKind::Docker => Arc::new(Docker::connect(owner).await?),
        RuntimeKind::Cri => Arc::new(Cri::connect(owner).await?),
        RuntimeKind::Simulated => Arc::new(Simulated::new(&owner.node)),
    })
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Pod(Name),
    /// Changes may have been missed.
    Any,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodId {
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
}

/// A container or a sandbox, as its runtime lists it.
#[derive(Debug)]
pub struct ListedContainer {
    pub id: String,
    pub namespace: Name,
    pub pod: Name,
    pub pod_uid: Name,
    /// It is running, and is not a sandbox.
    pub serving: bool,
}

impl ListedContainer {
    fn new(id: String, labels: &labels::Labels, is_running: bool) -> Self {
        let PodId { namespace, name, uid } = labels::pod(labels);
        let serving = is_running && labels::run(labels).name != labels::SANDBOX_NAME;
        Self { id, namespace, pod: name, pod_uid: uid, serving }
    }
}

/// All that a runtime holds of one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Observed {
    pub sandboxes: Vec<Sandbox>,
    pub containers: Vec<Container>,
    /// When this will change although no [`Change`] says so.
    pub expires_at: Option<Timestamp>,
}

impl Observed {
    pub fn live_sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes
            .iter()
            .filter(|sandbox| sandbox.state == SandboxState::Ready)
            .max_by_key(|sandbox| sandbox.attempt)
    }

    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.is_running())
    }

    /// Whether the pod holds neither a process nor an address.
    pub fn is_still(&self) -> bool {
        self.running().next().is_none() && self.sandboxes.iter().all(|sandbox| sandbox.state == SandboxState::Stopped)
    }
}

/// The namespaces that a pod's containers share.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sandbox {
    pub id: Name,
    pub attempt: u32,
    pub state: SandboxState,
    /// `None` on the host's network.
    pub ip: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SandboxState {
    Ready,
    /// Of no use, but it still holds its address.
    Broken,
    Stopped,
}

/// One run of one of a pod's containers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Container {
    pub id: Name,
    pub sandbox: Name,
    pub run: Run,
    pub image_id: Name,
    pub state: State,
}

impl Container {
    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    pub fn exit(&self) -> Option<&Exit> {
        if let State::Exited(exit) = &self.state { Some(exit) } else { None }
    }
}

/// What the agent notes on a container when it creates it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Run {
    pub name: Name,
    /// As the pod names it.
    pub image: Name,
    /// The restart count.
    pub attempt: u32,
    /// How many short runs came directly before this one. It sets the back-off.
    pub crashes: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum State {
    #[default]
    Created,
    Running {
        started_at: Timestamp,
    },
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exit {
    pub code: i32,
    pub reason: Name,
    pub message: Name,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
}

impl Exit {
    pub fn new(code: i32, started_at: Timestamp, finished_at: Timestamp) -> Self {
        let reason = Name::new_static(if code == 0 { "Completed" } else { "Error" });
        Self { code, reason, message: Name::default(), started_at, finished_at }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Image {
    pub id: String,
    /// A name or a number, without the group. Empty for root.
    pub user: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Output {
    pub code: i64,
    pub text: String,
}

impl Output {
    /// A slow command has failed, which is not the runtime's fault. The code is that of `timeout(1)`.
    fn timed_out(timeout: Duration) -> Self {
        Self { code: 124, text: format!("command timed out after {timeout:?}") }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Usage {
    pub pod: PodId,
    pub container: Name,
    pub cpu_nanocores: u64,
    pub memory_bytes: u64,
}
