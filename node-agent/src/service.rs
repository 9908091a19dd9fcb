//! Services as an agent sees them.

use kelpie_api::{Kind, Labels, Name, Resource, kinds};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub selector: Labels,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Name,
    pub ports: Vec<ServicePort>,
    pub external_name: Name,
    pub session_affinity: Name,
    pub internal_traffic_policy: Name,
    pub external_traffic_policy: Name,
}

/// Of a Service or of an EndpointSlice.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: Name,
    pub protocol: Name,
    pub port: u16,
    pub node_port: u16,
}

impl Resource for Service {
    const KIND: Kind = kinds::SERVICE;
}
