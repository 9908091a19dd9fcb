//! Keeps one worker for each pod that is bound to the node, or of which something is left on it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kelpie_api::{Name, kinds};
use kelpie_client::{Object, Trace};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::node::Node;
use crate::pod::spec::Pod;
use crate::pod::{self, Context};
use crate::runtime::Change;
use crate::{meters, volumes};

/// Only a call that outlived an earlier agent, or a removal that failed, leaves anything for a later sweep.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const RESTART_DELAY: Duration = Duration::from_secs(5);

pub struct Workers {
    pub node: Arc<Node>,
    /// By UID.
    pods: Mutex<HashMap<Name, Arc<Context>>>,
    sweep_now: Notify,
    stop: CancellationToken,
}

impl Workers {
    pub fn new(node: Arc<Node>, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self { node, pods: Mutex::default(), sweep_now: Notify::new(), stop })
    }

    /// Takes in the Node as the view has it now. The first call comes before any of [`Self::note_pod`].
    pub fn note_node(&self, object: Option<Arc<Object>>) {
        let was_ready = self.node.is_ready();
        if self.node.object.send_replace(Some(object)).is_none() {
            if let Some(simulation) = &self.node.simulation {
                let view = self.node.view();
                let unfinished = view.pods_on(self.node.name()).filter(|pod| !pod.is_finished());
                simulation.reserve(unfinished.filter_map(|pod| pod.status.pod_ip.parse().ok()));
            }
            self.sweep_now.notify_one();
        }
        if self.node.is_ready() && !was_ready {
            self.wake_all();
        }
    }

    pub fn note_pod(self: &Arc<Self>, change: &kelpie_client::Change, trace: Option<Trace>) {
        let mut pods = self.pods.lock();
        match (change.after(), pods.get(&change.object().meta.uid)) {
            (None, Some(context)) => context.note_gone(),
            (Some(object), Some(context)) => context.note_version(object),
            (Some(object), None) => self.spawn(&mut pods, object.clone(), false),
            (None, None) => {}
        }
        if let Some(context) = pods.get(&change.object().meta.uid) {
            context.note_news(trace);
        }
    }

    fn wake_all(&self) {
        self.pods.lock().values().for_each(|context| context.note_runtime_change());
    }

    pub async fn follow_runtime(self: &Arc<Self>) {
        let changed = |change| match change {
            Change::Pod(uid) => self.look_at(uid),
            Change::Any => {
                self.wake_all();
                self.sweep_now.notify_one();
            }
        };
        loop {
            let error = self.node.runtime.watch(&changed).await;
            tracing::debug!(node = self.node.name(), %error, "lost the runtime's events");
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    pub async fn sweep_for_ever(self: &Arc<Self>) {
        loop {
            let _ = tokio::time::timeout(SWEEP_INTERVAL, self.sweep_now.notified()).await;
            let folders = volumes::names_in(&volumes::pods_dir(&self.node.owner.data_dir));
            for uid in self.node.runtime.pods().await.unwrap_or_default().into_iter().chain(folders) {
                if !self.pods.lock().contains_key(&uid) {
                    self.look_at(uid);
                }
            }
        }
    }

    /// Wakes the pod's worker, or starts one that clears up after it.
    fn look_at(self: &Arc<Self>, uid: Name) {
        let mut pods = self.pods.lock();
        if let Some(context) = pods.get(&uid) {
            return context.note_runtime_change();
        }
        // Until the API has been heard, nothing is known to be unwanted.
        let is_orphan = self.node.view.lock().as_ref().is_some_and(|view| view.by_uid(&uid).is_none());
        let nameless = json!({"metadata": {"uid": uid}}).to_string();
        if is_orphan && let Ok(object) = Object::parse(kinds::POD.into(), nameless.as_bytes()) {
            self.spawn(&mut pods, Arc::new(object), true);
        }
    }

    fn spawn(self: &Arc<Self>, pods: &mut HashMap<Name, Arc<Context>>, object: Arc<Object>, gone: bool) {
        let uid = object.meta.uid.clone();
        // The UID names the pod's folder.
        if !volumes::is_file_name(&uid) || object.cast::<Pod>().is_none() {
            return;
        }
        let context = Arc::new(Context::new(self.node.clone(), object, gone));
        pods.insert(uid.clone(), context.clone());
        meters::WORKERS.inc();
        let workers = self.clone();
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(async move {
            // A pod that makes its worker panic harms no other, and keeps its containers.
            while AssertUnwindSafe(pod::work(context.clone())).catch_unwind().await.is_err() {
                tokio::time::sleep(RESTART_DELAY).await;
            }
            let mut pods = workers.pods.lock();
            pods.remove(&uid);
            meters::WORKERS.dec();
            // A restore from a backup can bring a pod back while it is being cleared away.
            if let Some(object) = workers.node.view().by_uid(&uid) {
                workers.spawn(&mut pods, object.clone(), false);
            }
        }));
    }
}
