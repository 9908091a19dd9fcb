//! What a pod may be told about itself, in its environment or in a volume.

use std::net::IpAddr;

use kelpie_api::{Labels, Meta};

use super::spec::{PodSpec, ResourceRef};
use crate::node::Capacity;

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub meta: &'a Meta,
    pub spec: &'a PodSpec,
    pub node_name: &'a str,
    pub host_ip: IpAddr,
    pub pod_ip: Option<IpAddr>,
    pub capacity: Capacity,
}

impl Facts<'_> {
    pub fn field(&self, path: &str) -> Result<String, String> {
        let Meta { name, namespace, uid, labels, annotations, .. } = self.meta;
        let lines = |map: &Labels| {
            map.iter().map(|(key, value)| format!("{key}={}", serde_json::json!(value))).collect::<Vec<_>>()
        };
        Ok(
            match path
                .strip_suffix("']")
                .and_then(|path| path.split_once("['"))
                .map_or((path, None), |(map, key)| (map, Some(key)))
            {
                ("metadata.name", None) => name.to_string(),
                ("metadata.namespace", None) => namespace.to_string(),
                ("metadata.uid", None) => uid.to_string(),
                ("metadata.labels", None) => lines(labels).join("\n"),
                ("metadata.annotations", None) => lines(annotations).join("\n"),
                ("metadata.labels", Some(key)) => labels.get(key).unwrap_or_default().into(),
                ("metadata.annotations", Some(key)) => annotations.get(key).unwrap_or_default().into(),
                ("spec.nodeName", None) => self.node_name.into(),
                ("spec.serviceAccountName", None) => self.spec.service_account_name.to_string(),
                ("status.hostIP" | "status.hostIPs", None) => self.host_ip.to_string(),
                ("status.podIP" | "status.podIPs", None) => self.pod_ip.map(|ip| ip.to_string()).unwrap_or_default(),
                _ => return Err(format!("unsupported fieldPath: {path}")),
            },
        )
    }

    /// In units of the divisor, rounded up. A container without a limit may use the whole node.
    pub fn resource(&self, wanted: &ResourceRef, own_container: &str) -> Result<String, String> {
        let name = if wanted.container_name.is_empty() { own_container } else { &wanted.container_name };
        let resources =
            &self.spec.container(name).ok_or_else(|| format!("the pod has no container {name:?}"))?.resources;
        let (amount, resource) = match wanted.resource.split_once('.') {
            Some(("requests", resource)) => (resources.requests.get(resource), resource),
            Some(("limits", resource)) => {
                let whole_node = match resource {
                    "cpu" => self.capacity.cpus * 1000,
                    "memory" => self.capacity.memory_bytes,
                    "ephemeral-storage" => self.capacity.storage_bytes,
                    _ => 0,
                };
                (resources.limits.get(resource).filter(|limit| *limit > 0).or(Some(whole_node)), resource)
            }
            _ => return Err(format!("unsupported container resource: {}", wanted.resource)),
        };
        let (divisor, one) =
            if resource == "cpu" { (wanted.divisor.millis(), 1000) } else { (wanted.divisor.units(), 1) };
        let divisor = if divisor > 0 { divisor } else { one };
        Ok(amount.unwrap_or_default().unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string())
    }
}
