//! Reports what the node and its pods use, for `kubectl top` and autoscalers.

use std::collections::BTreeMap;
use std::time::Duration;

use kelpie_client::Client;
use kelpie_proto::control::{ContainerUsage, NodeUsage, PodUsage};
use kelpie_proto::node::node_link_client::NodeLinkClient;
use kelpie_proto::node::{UsageReport, UsageReports};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Node;
use crate::machine;
use crate::runtime::{PodId, Usage};

const INTERVAL: Duration = Duration::from_secs(10);
/// Also how soon a report that did not arrive is replaced.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);
/// A burst of changes to simulated figures goes out as one report.
const GATHER_DELAY: Duration = Duration::from_millis(20);
/// Nodes beyond this many wait for room.
const MAX_QUEUED: usize = 512;
/// A call takes no further report once it has this much.
const FULL_CALL_BYTES: usize = 512 << 10;

/// Sends the reports of all an agent's nodes in shared calls.
#[derive(Clone)]
pub struct UsageSender(mpsc::Sender<(UsageReport, oneshot::Sender<()>)>);

impl UsageSender {
    /// Starts a task that lives as long as any clone does.
    pub fn new(client: Client) -> Self {
        let (sender, mut queue) = mpsc::channel::<(UsageReport, oneshot::Sender<()>)>(MAX_QUEUED);
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                let (mut bytes, mut batch) = (first.0.encoded_len(), vec![first]);
                while bytes < FULL_CALL_BYTES
                    && let Ok(next) = queue.try_recv()
                {
                    bytes += next.0.encoded_len();
                    batch.push(next);
                }
                let (reports, receipts): (_, Vec<_>) = batch.into_iter().unzip();
                let mut link = NodeLinkClient::new(client.endpoints().current().1);
                if let Ok(Ok(_)) = timeout(SEND_TIMEOUT, link.report_usage(UsageReports { reports })).await {
                    receipts.into_iter().for_each(|receipt| _ = receipt.send(()));
                }
            }
        });
        Self(sender)
    }

    /// Returns whether it arrived.
    async fn send(&self, report: UsageReport) -> bool {
        let (receipt, arrived) = oneshot::channel();
        self.0.send((report, receipt)).await.is_ok() && arrived.await.is_ok()
    }
}

pub async fn report_usage(node: &Node, sender: UsageSender) {
    let cpu_time = || if node.simulation.is_some() { Duration::ZERO } else { machine::cpu_time() };
    let (mut read_at, mut cpu_before, mut pause) = (Instant::now(), cpu_time(), SEND_TIMEOUT);
    loop {
        match &node.simulation {
            Some(simulation) if timeout(pause, simulation.usage_changed.notified()).await.is_ok() => {
                sleep(GATHER_DELAY).await
            }
            Some(_) => {}
            None => sleep(pause).await,
        }
        pause = INTERVAL;
        let Ok(containers) = node.runtime.usage().await else { continue };
        let (window, cpu) = (std::mem::replace(&mut read_at, Instant::now()).elapsed(), cpu_time());
        let (cpu_nanocores, memory_bytes) = match node.simulation {
            Some(_) => containers.iter().fold((0u64, 0u64), |(cpu, memory), container| {
                (cpu.saturating_add(container.cpu_nanocores), memory.saturating_add(container.memory_bytes))
            }),
            None => ((cpu.saturating_sub(cpu_before).div_duration_f64(window) * 1e9) as u64, machine::memory().1),
        };
        cpu_before = cpu;
        let window_ms = window.as_millis() as u64;
        let whole = NodeUsage { name: node.name().into(), cpu_nanocores, memory_bytes, window_ms, age_ms: 0 };
        let report = UsageReport { node: Some(whole), pods: by_pod(containers, window_ms) };
        if !sender.send(report).await {
            pause = SEND_TIMEOUT;
        }
    }
}

fn by_pod(containers: Vec<Usage>, window_ms: u64) -> Vec<PodUsage> {
    let mut pods: BTreeMap<PodId, Vec<ContainerUsage>> = BTreeMap::new();
    for Usage { pod, container, cpu_nanocores, memory_bytes } in containers {
        pods.entry(pod).or_default().push(ContainerUsage { name: container.into(), cpu_nanocores, memory_bytes });
    }
    let usage = |(pod, containers): (PodId, _)| PodUsage {
        namespace: pod.namespace.into(),
        name: pod.name.into(),
        uid: pod.uid.into(),
        containers,
        window_ms,
        age_ms: 0,
    };
    pods.into_iter().map(usage).collect()
}
