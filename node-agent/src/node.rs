//! The node as a whole: what its parts share, and how it makes itself known.

mod heartbeat;
mod registration;
mod troubles;
mod usage;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use kelpie_api::Name;
use kelpie_client::{Client, Object, Recorder, View, Writer};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::heartbeat::beat;
pub use self::registration::keep_registered;
pub use self::troubles::{Troubles, look_for_troubles};
pub use self::usage::{UsageSender, report_usage};
use crate::machine;
use crate::runtime::{Owner, RuntimeKind, SharedRuntime, Simulated};
use crate::sources::Sources;

pub struct Node {
    pub owner: Owner,
    pub ip: IpAddr,
    pub capacity: Capacity,
    pub runtime: SharedRuntime,
    pub runtime_kind: RuntimeKind,
    pub runtime_version: String,
    /// Written by [`look_for_troubles`].
    pub troubles: watch::Sender<Troubles>,
    /// The same as `runtime`, if that is simulated.
    pub simulation: Option<Arc<Simulated>>,
    pub client: Client,
    pub writer: Writer,
    pub recorder: Recorder,
    pub sources: Sources,
    /// The Node in the API. The outer `None` lasts until the first list. Only the agent's watch writes it, and `view`.
    pub object: watch::Sender<Option<Option<Arc<Object>>>>,
    /// The pods of all the agent's nodes and, unless they are simulated, all Services.
    pub view: Arc<Mutex<Option<View>>>,
    pub standing: Standing,
}

/// How the node came into the cluster. See [`crate::Config`].
pub struct Standing {
    pub machine: Option<String>,
    pub fleet: Option<String>,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.owner.node
    }

    pub fn view(&self) -> View {
        self.view.lock().clone().unwrap_or_default()
    }

    fn read<T: Default>(&self, read: impl FnOnce(&kelpie_api::node::Node) -> T) -> T {
        self.object.borrow().as_ref().and_then(|node| node.as_ref()?.project()).map(read).unwrap_or_default()
    }

    /// As the API has it.
    pub fn is_ready(&self) -> bool {
        self.read(|node| node.is_ready())
    }

    pub fn pod_range(&self) -> Name {
        self.read(|node| node.spec.pod_cidr.clone())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cpus: i64,
    pub memory_bytes: i64,
    pub storage_bytes: i64,
    pub pods: i64,
}

impl Capacity {
    /// Roomy, so that a few simulated nodes can hold a large test.
    pub const SIMULATED: Self = Self { cpus: 64, memory_bytes: 256 << 30, storage_bytes: 1 << 40, pods: 1000 };

    pub fn of_machine(data_dir: &Path) -> Self {
        Self {
            cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as i64),
            memory_bytes: machine::memory().0 as i64,
            storage_bytes: rustix::fs::statvfs(data_dir).map_or(0, |disk| (disk.f_blocks * disk.f_frsize) as i64),
            // Upstream's default, which leaves a /24 room to spare.
            pods: 110,
        }
    }
}
