//! Pods as controllers see them, and the rules about them that several services must agree on.

mod placement;
mod resources;

use serde::Deserialize;

pub use self::placement::{
    Affinity, NodeAffinity, NodeSelector, NodeSelectorTerm, PodAffinity, PodAffinityTerm, PreferredNodeTerm,
    TopologySpread, WeightedPodTerm,
};
pub use self::resources::{Amounts, Resources};
use crate::json::null_as_default;
use crate::node::{Taint, Toleration};
use crate::time::Time;
use crate::{Conditions, Kind, Labels, Meta, Name, Resource, kinds};

/// One of these is cached for every pod, so it holds boxed slices and leaves out what only agents read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl Resource for Pod {
    const KIND: Kind = kinds::POD;
}

impl Pod {
    /// Succeeded or Failed: it holds no resources and will never run again.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Counts as a replica: neither finished nor terminating.
    pub fn is_active(&self, meta: &Meta) -> bool {
        !self.is_finished() && !meta.is_terminating()
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Name,
    pub scheduler_name: Name,
    pub priority: i32,
    pub restart_policy: RestartPolicy,
    pub host_network: bool,
    pub hostname: Name,
    pub subdomain: Name,
    pub node_selector: Labels,
    pub affinity: Option<Box<Affinity>>,
    pub tolerations: Box<[Toleration]>,
    pub topology_spread_constraints: Box<[TopologySpread]>,
    pub scheduling_gates: Box<[SchedulingGate]>,
    pub overhead: Amounts,
    /// For the pod as a whole; where set, it stands in for the sum over the containers.
    pub resources: Option<Box<Resources>>,
    #[serde(deserialize_with = "null_as_default")]
    pub containers: Box<[Container]>,
    pub init_containers: Box<[Container]>,
    pub volumes: Box<[Volume]>,
}

impl PodSpec {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// The containers that run for the pod's whole life: sidecars, then the ordinary ones.
    pub fn long_lived_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Name,
    pub resources: Resources,
    pub ports: Box<[ContainerPort]>,
    pub restart_policy: Option<RestartPolicy>,
}

impl Container {
    /// Of an init container: whether it keeps running beside the ordinary ones.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(RestartPolicy::Always)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: Name,
    pub container_port: i32,
    pub protocol: Name,
    /// 0 if none.
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Phase,
    pub reason: Name,
    pub message: Name,
    pub conditions: Conditions,
    #[serde(rename = "podIP")]
    pub pod_ip: Name,
    pub start_time: Option<Time>,
    pub container_statuses: Box<[ContainerStatus]>,
    pub init_container_statuses: Box<[ContainerStatus]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: Name,
    pub restart_count: i32,
    pub state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub terminated: Option<Box<Terminated>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: Name,
    pub finished_at: Option<Time>,
}
