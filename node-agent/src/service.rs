//! Services as an agent sees them.

use kelpie_api::{Kind, Labels, Name, Resource, kinds};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    pub selector: Labels,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: Name,
    pub ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServicePort {
    pub name: Name,
    pub protocol: Name,
    pub port: u16,
}

impl Resource for Service {
    const KIND: Kind = kinds::SERVICE;
}
