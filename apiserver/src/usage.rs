//! Resource usage: what agents report, and the `metrics.k8s.io` view of it.
//!
//! An agent reports to one API server and any may be asked, so reports wait in the memory of the store's
//! leader. They never enter the log; after an election they are missing until the next report.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kelpie_api::time::Time;
use kelpie_api::{Kind, Quantity, Revision, Status, kinds};
use kelpie_proto::control::{NodeUsage, PodUsage, Usage};
use kelpie_proto::node::UsageReport;
use kelpie_proto::store::SoftValue;
use prost::Message;
use serde_json::{Value, json};

use crate::cache::{Object, Snapshot};
use crate::catalog::Resource;
use crate::server::Server;

pub const POD_METRICS: Kind = Kind::namespaced("metrics.k8s.io", "v1beta1", "PodMetrics", "pods");
pub const NODE_METRICS: Kind = Kind::cluster("metrics.k8s.io", "v1beta1", "NodeMetrics", "nodes");
const PREFIX: &str = "usage/";
/// Room for a few thousand pods on one node.
const MAX_REPORT_BYTES: usize = 1 << 20;

impl Server {
    pub async fn record_usage(&self, reports: &[UsageReport]) -> Result<(), Status> {
        if reports.iter().any(|report| report.encoded_len() > MAX_REPORT_BYTES) {
            return Err(Status::bad_request(format!("a usage report may have at most {MAX_REPORT_BYTES} bytes")));
        }
        let value = |report: &UsageReport| {
            let key = format!("{PREFIX}{}", report.node.as_ref()?.name);
            Some(SoftValue { key, value: report.encode_to_vec().into(), age_ms: 0 })
        };
        self.link.share(reports.iter().filter_map(value).collect()).await
    }

    /// The usage of one namespace's pods, or of all pods and nodes.
    pub async fn usage(&self, snapshot: &Snapshot, namespace: &str) -> Result<Usage, Status> {
        let mut usage = Usage::default();
        for SoftValue { value, age_ms, .. } in self.link.shared(PREFIX).await? {
            let Ok(UsageReport { node: Some(node), pods }) = UsageReport::decode(value) else { continue };
            // A node speaks only for the pods that it runs.
            let is_wanted = |report: &PodUsage| {
                let pod = || snapshot.get(&kinds::POD, &report.namespace, &report.name);
                (namespace.is_empty() || report.namespace == namespace)
                    && pod().is_some_and(|pod| pod.uid == report.uid && pod.node == node.name)
            };
            usage.pods.extend(pods.into_iter().filter(is_wanted).map(|pod| PodUsage { age_ms, ..pod }));
            if namespace.is_empty() && snapshot.get(&kinds::NODE, "", &node.name).is_some() {
                usage.nodes.push(NodeUsage { age_ms, ..node });
            }
        }
        Ok(usage)
    }

    /// PodMetrics or NodeMetrics, in key order.
    pub async fn metrics(
        &self,
        resource: &Resource,
        snapshot: &Snapshot,
        namespace: &str,
    ) -> Result<Vec<Arc<Object>>, Status> {
        let (usage, now) = (self.usage(snapshot, namespace).await?, Timestamp::now());
        let describe = |subject: Option<&Arc<Object>>, age_ms: u64, window_ms: u64, (key, figures): (&str, Value)| {
            let subject = subject?;
            let mut metadata =
                json!({"name": subject.key.name, "creationTimestamp": Time::from(now), "labels": subject.labels});
            if resource.kind.namespaced {
                metadata["namespace"] = json!(subject.key.namespace);
            }
            let measured = now.checked_sub(SignedDuration::from_millis(signed(age_ms))).unwrap_or(now);
            let value = json!({"kind": resource.kind.kind, "apiVersion": resource.api_version, "metadata": metadata,
                "timestamp": Time::from(measured), "window": format!("{}s", window_ms as f64 / 1000.0), key: figures});
            Object::of(&value, Revision(0)).ok().map(Arc::new)
        };
        let of_pod = |pod: &PodUsage| {
            let containers = pod
                .containers
                .iter()
                .map(|it| json!({"name": it.name, "usage": amounts(it.cpu_nanocores, it.memory_bytes)}));
            let subject = snapshot.get(&kinds::POD, &pod.namespace, &pod.name);
            describe(subject, pod.age_ms, pod.window_ms, ("containers", containers.collect()))
        };
        let of_node = |node: &NodeUsage| {
            let figures = ("usage", amounts(node.cpu_nanocores, node.memory_bytes));
            describe(snapshot.get(&kinds::NODE, "", &node.name), node.age_ms, node.window_ms, figures)
        };
        let mut objects: Vec<_> = match resource.kind.namespaced {
            true => usage.pods.iter().filter_map(of_pod).collect(),
            false => usage.nodes.iter().filter_map(of_node).collect(),
        };
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn amounts(cpu_nanocores: u64, memory_bytes: u64) -> Value {
    let (cpu, memory) = (Quantity::from_nanos(cpu_nanocores.into()), Quantity::from_bytes(signed(memory_bytes)));
    json!({"cpu": cpu.to_string(), "memory": memory.to_string()})
}
