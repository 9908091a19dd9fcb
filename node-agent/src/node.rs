//! The node as a whole: what its parts share, and how it makes itself known.

mod heartbeat;
mod registration;
mod usage;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kelpie_client::{Client, Object, Recorder, View, Writer};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::heartbeat::beat;
pub use self::registration::keep_registered;
pub use self::usage::report_usage;
use crate::machine;
use crate::runtime::{Owner, RuntimeKind, SharedRuntime, Simulated};
use crate::sources::Sources;

const RUNTIME_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Pods outlive a restart of their runtime, and an unready node soon loses them. So the node waits this long.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(60);

pub struct Node {
    pub owner: Owner,
    pub ip: IpAddr,
    pub capacity: Capacity,
    pub runtime: SharedRuntime,
    pub runtime_kind: RuntimeKind,
    pub runtime_version: String,
    /// Written by [`check_runtime`].
    pub runtime_fault: watch::Sender<Option<String>>,
    /// The same as `runtime`, if that is simulated.
    pub simulation: Option<Arc<Simulated>>,
    pub client: Client,
    pub writer: Writer,
    pub recorder: Recorder,
    pub sources: Sources,
    /// The Node in the API. The outer `None` lasts until the first list. Only the agent's watch writes it, and `view`.
    pub object: watch::Sender<Option<Option<Arc<Object>>>>,
    /// The node's pods and, unless it is simulated, all Services.
    pub view: Mutex<Option<View>>,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.owner.node
    }

    pub fn view(&self) -> View {
        self.view.lock().clone().unwrap_or_default()
    }

    /// As the API has it.
    pub fn is_ready(&self) -> bool {
        let object = self.object.borrow();
        object
            .as_ref()
            .and_then(|node| node.as_ref()?.cast::<kelpie_api::node::Node>())
            .is_some_and(|node| node.is_ready())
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

/// Notes when the runtime has been silent for so long that the node should take no more pods.
pub async fn check_runtime(node: &Node) {
    let mut answered_at = Instant::now();
    loop {
        tokio::time::sleep(RUNTIME_CHECK_INTERVAL).await;
        let fault = node.runtime.version().await.err();
        if fault.is_none() {
            answered_at = Instant::now();
        }
        let fault = fault.filter(|_| answered_at.elapsed() > RUNTIME_PATIENCE).map(|error| error.0);
        if *node.runtime_fault.borrow() != fault {
            node.runtime_fault.send_replace(fault);
        }
    }
}
