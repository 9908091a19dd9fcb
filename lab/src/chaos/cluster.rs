//! What a run needs of a cluster besides its API: a way to break each service, and a look at each node's runtime.

use std::fmt;
use std::net::IpAddr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// It loses its memory, and stays down until the fault is undone.
    Kill,
    /// It later carries on as if no time had passed.
    Pause,
    /// It runs on, and its packets are dropped.
    Partition,
}

impl Action {
    pub const ALL: [Self; 3] = [Self::Kill, Self::Pause, Self::Partition];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Pause => "pause",
            Self::Partition => "partition",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Node,
    Store,
    Apiserver,
    ControllerManager,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Node, Self::Store, Self::Apiserver, Self::ControllerManager];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Store => "store",
            Self::Apiserver => "apiserver",
            Self::ControllerManager => "controller-manager",
        }
    }
}

/// Something that can be broken on its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub role: Role,
    /// For a node, as the API names it.
    pub name: String,
    /// Which of its role it is, from 0.
    pub index: u16,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// How this machine reaches the pods behind a Service.
#[derive(Clone, Debug)]
pub enum Entrance {
    /// The nodes are simulated: there are no containers to ask or to list.
    None,
    /// At the addresses of its ready endpoints.
    Pods,
    /// At its node port, on each of these nodes.
    Nodes(Vec<(String, IpAddr)>),
}

/// The facts about a cluster that stay the same through a run.
#[derive(Clone, Debug)]
pub struct Layout {
    /// For the report, such as `kelpie up on docker`.
    pub summary: String,
    pub services: Vec<Service>,
    /// The faults that it can be given.
    pub actions: Vec<Action>,
    /// Every node has it. With the arguments `serve PORT`, it is a web server.
    pub image: String,
    pub entrance: Entrance,
}

impl Layout {
    pub fn all(&self, role: Role) -> Vec<&Service> {
        self.services.iter().filter(|service| service.role == role).collect()
    }

    pub(super) fn has_containers(&self) -> bool {
        !matches!(self.entrance, Entrance::None)
    }
}

/// A container or sandbox that a node's runtime holds, dead or alive.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Container {
    pub id: String,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    /// It is running, and is not a sandbox.
    pub serving: bool,
}

#[expect(async_fn_in_trait, reason = "a run is one task, so no future needs to be Send")]
pub trait Cluster {
    fn layout(&self) -> &Layout;
    /// Of the store or the controller-managers, if one can be found now.
    async fn leader(&self, role: Role) -> Option<Service>;
    async fn strike(&self, action: Action, service: &Service) -> Result<()>;
    /// Succeeds also if the strike failed half-way, or never happened.
    async fn undo(&self, action: Action, service: &Service) -> Result<()>;
    /// What is amiss with the control plane's own services; nothing if all are healthy.
    async fn ailments(&self) -> Vec<String>;
    /// From the runtime itself, without asking the node's agent.
    async fn containers(&self, node: &Service) -> Result<Vec<Container>>;
}
