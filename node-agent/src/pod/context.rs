//! What a pod's worker shares with the tasks that it starts, and with those that bring it news.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use kelpie_api::{Key, Kind, Meta, Name};
use kelpie_client::{Event, Object, Trace};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::downward::Facts;
use super::spec::{Pod, PodSpec};
use crate::node::Node;
use crate::runtime::PodId;
use crate::sources::{self, Data, Reader};
use crate::volumes;

/// One version of a pod, known to have the shape of one.
#[derive(Clone)]
pub struct Version(pub Arc<Object>);

impl Version {
    pub fn meta(&self) -> &Meta {
        &self.0.meta
    }

    pub fn pod(&self) -> &Pod {
        self.0.project().expect("only objects that parse as pods become versions")
    }

    pub fn spec(&self) -> &PodSpec {
        &self.pod().spec
    }

    pub fn facts<'a>(&'a self, node: &'a Node, pod_ip: Option<IpAddr>) -> Facts<'a> {
        let pod_ip = pod_ip.or(self.spec().host_network.then_some(node.ip));
        Facts {
            meta: self.meta(),
            spec: self.spec(),
            node_name: node.name(),
            host_ip: node.ip,
            pod_ip,
            capacity: node.capacity,
        }
    }
}

/// What the API has last said of a pod, for metrics and traces.
#[derive(Default)]
pub struct News {
    /// When the oldest change that the worker has not answered arrived.
    pub unanswered_since: Option<Instant>,
    pub trace: Option<Box<Trace>>,
}

pub struct Context {
    pub node: Arc<Node>,
    pub id: PodId,
    pub reader: Reader,
    pub volumes: Mutex<volumes::Progress>,
    /// Wakes the worker. It carries no news: the worker looks at everything.
    pub wake: Notify,
    pub news: Mutex<News>,
    latest: Mutex<Version>,
    gone: AtomicBool,
    runtime_changed: AtomicBool,
}

impl Context {
    /// `object` must parse as a pod.
    pub fn new(node: Arc<Node>, object: Arc<Object>, gone: bool) -> Self {
        let Meta { namespace, name, uid, .. } = &object.meta;
        Self {
            id: PodId { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() },
            node,
            reader: Reader::default(),
            volumes: Mutex::default(),
            wake: Notify::new(),
            news: Mutex::default(),
            latest: Mutex::new(Version(object)),
            gone: gone.into(),
            runtime_changed: false.into(),
        }
    }

    pub fn note_version(&self, object: &Arc<Object>) {
        if self.is_gone() || object.cast::<Pod>().is_none() {
            return;
        }
        let old = std::mem::replace(&mut *self.latest.lock(), Version(object.clone()));
        // Volumes can show these.
        if (&old.meta().labels, &old.meta().annotations) != (&object.meta.labels, &object.meta.annotations) {
            self.reader.changed.notify_one();
        }
        self.wake.notify_one();
    }

    pub fn note_news(&self, trace: Option<Trace>) {
        let mut news = self.news.lock();
        news.unanswered_since.get_or_insert_with(Instant::now);
        news.trace = trace.map(Box::new);
    }

    pub fn note_gone(&self) {
        self.gone.store(true, Ordering::Release);
        self.wake.notify_one();
    }

    pub fn note_runtime_change(&self) {
        self.runtime_changed.store(true, Ordering::Release);
        self.wake.notify_one();
    }

    pub fn take_runtime_change(&self) -> bool {
        self.runtime_changed.swap(false, Ordering::AcqRel)
    }

    pub fn latest(&self) -> Version {
        self.latest.lock().clone()
    }

    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }

    pub fn dir(&self) -> PathBuf {
        volumes::pods_dir(&self.node.owner.data_dir).join(self.id.uid.as_str())
    }

    pub async fn get(&self, kind: &Kind, name: &Name) -> Result<Option<Arc<Object>>, String> {
        let key = if kind.namespaced {
            Key::new(self.id.namespace.clone(), name.clone())
        } else {
            Key::cluster(name.clone())
        };
        self.reader.get(&self.node.sources, kind, key).await
    }

    /// Of a ConfigMap or a Secret; `None` if there is none.
    pub async fn data(&self, kind: &Kind, name: &Name) -> Result<Option<Data>, String> {
        Ok(self.get(kind, name).await?.as_deref().map(sources::data))
    }

    /// Records routine progress, of the pod if `container` is empty. On a simulated node nothing happened.
    pub fn tell(&self, container: &str, reason: &'static str, message: impl Into<String>) {
        if self.node.simulation.is_none() {
            self.record(container, false, reason, message.into());
        }
    }

    pub fn warn(&self, container: &str, reason: &'static str, message: impl Into<String>) {
        self.record(container, true, reason, message.into());
    }

    fn record(&self, container: &str, warning: bool, reason: &'static str, message: String) {
        tracing::debug!(pod = %self.id.name, uid = %self.id.uid, container, reason, "{message}");
        let version = self.latest();
        if version.meta().name.is_empty() {
            return;
        }
        let mut event = Event::normal(&version.0, reason, message);
        event.warning = warning;
        if !container.is_empty() {
            let is_init = version.spec().init_containers.iter().any(|init| init.name == container);
            event = event.at(format!("spec.{}{{{container}}}", if is_init { "initContainers" } else { "containers" }));
        }
        self.node.recorder.record(event);
    }
}
