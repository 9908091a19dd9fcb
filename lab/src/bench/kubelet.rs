//! Nodes for any cluster, simulated as a kubelet would act: a Node, a Lease, and the status of each pod.
//!
//! They carry a label and a taint, so that the benchmark's pods and the cluster's own keep apart.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use http::Method;
use jiff::Timestamp;
use kelpie_api::time::micro_time;
use kelpie_api::{Name, kinds};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::api::{Api, found};
use super::load::{Schedule, at_once};
use super::nodes::Group;
use crate::rest::STRATEGIC_PATCH;

/// The key of the label and the taint. Their value names the session.
pub const MARK: &str = "kelpie.dev/bench";
const LEASES: &str = "kube-node-lease";
/// Both as for a kubelet.
const LEASE_SECONDS: u32 = 40;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
const MAX_STATUS_WRITES: usize = 64;

pub struct Kubelets {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    api: Api,
    session: String,
    groups: [Group; 2],
    /// Of the second group.
    is_silent: AtomicBool,
    /// Pods that were bound to a silent node.
    held: Mutex<Vec<Name>>,
    failure: Mutex<Option<anyhow::Error>>,
}

impl Kubelets {
    /// Nothing is made until [`Self::register`]. The session's name is also that of its namespace.
    pub fn new(api: &Api, session: &str, groups: [Group; 2], mut bound: mpsc::UnboundedReceiver<(Name, Name)>) -> Self {
        let shared = Arc::new(Shared {
            api: api.apart(),
            session: session.to_owned(),
            groups,
            is_silent: AtomicBool::new(false),
            held: Mutex::default(),
            failure: Mutex::default(),
        });
        let (mut tasks, running) = (JoinSet::new(), shared.clone());
        tasks.spawn(shared.clone().renew_for_ever());
        tasks.spawn(async move {
            let (bound, shared) = (stream::poll_fn(|context| bound.poll_recv(context)), &running);
            let run = |(pod, node): (Name, Name)| async move {
                if shared.silences(&node) {
                    return shared.held.lock().push(pod);
                }
                shared.note(shared.start_pod(&pod).await);
            };
            bound.for_each_concurrent(MAX_STATUS_WRITES, run).await;
        });
        Self { shared, _tasks: tasks }
    }

    pub async fn register(&self) -> Result<()> {
        let Shared { api, session, groups, .. } = &*self.shared;
        let register = |name: String| async move {
            let room = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
            let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", MARK: session});
            let node = json!({
                "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
                "spec": {"taints": [{"key": MARK, "value": session, "effect": "NoSchedule"}]},
                "status": {"capacity": room, "allocatable": room, "conditions": [ready_condition()]},
            });
            api.create(&kinds::NODE.path("", ""), &node).await?;
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"name": name, "labels": {MARK: session}}, "spec": lease_spec(&name),
            });
            api.create(&kinds::LEASE.path(LEASES, ""), &lease).await
        };
        at_once(groups.iter().flat_map(Group::names), register).await
    }

    /// Silences the second group, or brings it back.
    pub async fn set_silent(&self, silent: bool) -> Result<()> {
        let shared = &*self.shared;
        shared.is_silent.store(silent, Ordering::Relaxed);
        if silent {
            return Ok(());
        }
        let revive = |name: String| async move {
            renew(&shared.api, &name).await?;
            let status = json!({"status": {"conditions": [ready_condition()]}});
            patch_status(&shared.api, &kinds::NODE.path("", &name), &status).await
        };
        at_once(shared.groups[1].names(), revive).await?;
        let held = std::mem::take(&mut *shared.held.lock());
        at_once(&held, |pod| shared.start_pod(pod)).await
    }

    /// Fails if a heartbeat or a status was not written since the last call, since the figures would be wrong.
    pub fn check(&self) -> Result<()> {
        self.shared.failure.lock().take().map_or(Ok(()), |error| Err(error.context("a simulated node failed")))
    }

    pub async fn remove(&self) -> Result<()> {
        let Shared { api, groups, .. } = &*self.shared;
        let remove = |name: String| async move {
            found(api.delete(&kinds::NODE.path("", &name)).await)?;
            found(api.delete(&kinds::LEASE.path(LEASES, &name)).await).map(drop)
        };
        at_once(groups.iter().flat_map(Group::names), remove).await
    }
}

impl Shared {
    fn silences(&self, node: &str) -> bool {
        self.is_silent.load(Ordering::Relaxed) && self.groups[1].has(node)
    }

    fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.lock().get_or_insert(error);
        }
    }

    /// The renewals are spread evenly, and have a connection of their own.
    async fn renew_for_ever(self: Arc<Self>) {
        let names: Vec<String> = self.groups.iter().flat_map(Group::names).collect();
        let (shared, api, names) = (&*self, &self.api.apart(), &names);
        let beat = |number: u64, _| async move {
            let name = &names[number as usize % names.len()];
            if !shared.silences(name) {
                shared.note(renew(api, name).await);
            }
            Ok(())
        };
        if !names.is_empty() {
            self.note(Schedule { count: u64::MAX, interval: RENEWAL_INTERVAL / names.len() as u32 }.run(beat).await);
        }
    }

    async fn start_pod(&self, name: &str) -> Result<()> {
        let now = format!("{:.0}", Timestamp::now());
        let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
        let container = json!({
            "name": "app", "image": "bench", "imageID": "bench", "ready": true, "started": true, "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        });
        let status = json!({"status": {
            "phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": [container],
        }});
        patch_status(&self.api, &kinds::POD.path(&self.session, name), &status).await
    }
}

/// A Lease that is not there yet is about to be made.
async fn renew(api: &Api, node: &str) -> Result<()> {
    found(api.patch(&kinds::LEASE.path(LEASES, node), &json!({"spec": lease_spec(node)})).await).map(drop)
}

async fn patch_status(api: &Api, object: &str, patch: &Value) -> Result<()> {
    let path = format!("{object}/status");
    found(api.send(Method::PATCH, &path, STRATEGIC_PATCH, patch.to_string().into()).await).map(drop)
}

fn lease_spec(node: &str) -> Value {
    json!({"holderIdentity": node, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": micro_time(Timestamp::now())})
}

fn ready_condition() -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now, "lastTransitionTime": now})
}
