//! What would make the node a bad place for another pod.

use std::time::Duration;

use kelpie_api::Condition;
use tokio::time::Instant;

use super::Node;
use crate::machine;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Pods outlive a restart of their runtime, and an unready node soon loses them. So the node waits this long.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(60);
/// Amounts, not shares: a laptop with a twentieth of its disk free can still run a cluster.
const MIN_FREE_BYTES: u64 = 100 << 20;
const MIN_FREE_PROCESS_IDS: u64 = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Troubles {
    pub runtime: Option<String>,
    pub memory: bool,
    pub disk: bool,
    pub process_ids: bool,
}

impl Troubles {
    /// Reasons are upstream's, since alerts match on them.
    pub fn conditions(&self) -> [Condition; 4] {
        let pressure = |kind, holds, reasons: [&str; 2], what| {
            let (reason, verb) = if holds { (reasons[0], "is short of") } else { (reasons[1], "has enough") };
            Condition::new(kind, holds, reason, format!("the node {verb} {what}"))
        };
        [
            pressure(
                "MemoryPressure",
                self.memory,
                ["KubeletHasInsufficientMemory", "KubeletHasSufficientMemory"],
                "memory",
            ),
            pressure("DiskPressure", self.disk, ["KubeletHasDiskPressure", "KubeletHasNoDiskPressure"], "disk space"),
            pressure(
                "PIDPressure",
                self.process_ids,
                ["KubeletHasInsufficientPID", "KubeletHasSufficientPID"],
                "process ids",
            ),
            match &self.runtime {
                None => Condition::new("Ready", true, "KubeletReady", "the agent is running and beating"),
                Some(fault) => {
                    Condition::new("Ready", false, "KubeletNotReady", format!("the container runtime is down: {fault}"))
                }
            },
        ]
    }
}

pub async fn look_for_troubles(node: &Node) {
    let mut answered_at = Instant::now();
    loop {
        let fault = node.runtime.version().await.err();
        if fault.is_none() {
            answered_at = Instant::now();
        }
        let (memory, memory_in_use) = machine::memory();
        let troubles = Troubles {
            runtime: fault.filter(|_| answered_at.elapsed() > RUNTIME_PATIENCE).map(|error| error.0),
            memory: memory - memory_in_use < MIN_FREE_BYTES,
            disk: rustix::fs::statvfs(&node.owner.data_dir)
                .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES),
            process_ids: machine::free_process_ids().is_some_and(|free| free < MIN_FREE_PROCESS_IDS),
        };
        if *node.troubles.borrow() != troubles {
            node.troubles.send_replace(troubles);
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
