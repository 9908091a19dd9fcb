//! Orders for a runtime. Every reference in the pod has been resolved by the time one is made.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kelpie_api::Name;
use kelpie_api::pod::ContainerPort;

use super::{PodId, Run};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SandboxSpec {
    pub pod: PodId,
    pub attempt: u32,
    pub hostname: String,
    /// The node's `podCIDR`, which may be empty. Docker has a range of its own.
    pub address_range: Name,
    pub host_network: bool,
    pub host_ipc: bool,
    pub processes: Processes,
    /// Only those with a host port.
    pub ports: Vec<ContainerPort>,
    pub sysctls: BTreeMap<String, String>,
    /// Some container is privileged.
    pub privileged: bool,
}

/// Whose processes a container sees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Processes {
    #[default]
    Own,
    Pod,
    Host,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ContainerSpec {
    pub run: Run,
    /// The image that was checked, whatever its name has come to mean since.
    pub image_id: String,
    /// Empty for the image's own; likewise `args` and `working_dir`.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: String,
    pub env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub security: Security,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
    pub propagation: Propagation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
pub(crate) enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}

/// In the kernel's units. Zero is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    pub cpu_shares: i64,
    /// Microseconds in each [`Self::CPU_PERIOD_MICROS`].
    pub cpu_quota: i64,
    pub memory_bytes: i64,
    pub oom_score: i64,
}

impl Limits {
    pub const CPU_PERIOD_MICROS: i64 = 100_000;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Security {
    /// A name or a number. Empty for the image's own, and then there is no `group`.
    pub user: String,
    pub group: Option<i64>,
    pub extra_groups: Vec<i64>,
    pub privileged: bool,
    pub read_only_root: bool,
    pub no_new_privileges: bool,
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub seccomp: Profile,
    pub apparmor: Profile,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Profile {
    #[default]
    RuntimeDefault,
    Unconfined,
    /// The path of a seccomp profile, or the name of a loaded AppArmor profile.
    Local(String),
}

/// For a registry.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Login {
    pub username: String,
    pub password: String,
}
