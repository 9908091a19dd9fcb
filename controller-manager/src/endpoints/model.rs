//! Services, EndpointSlices and Endpoints.

use std::collections::BTreeMap;

use kelpie_api::json::null_as_default;
use kelpie_api::{IntOrString, Key, Kind, Labels, Name, Resource, kinds};
use kelpie_client::Object;
use serde::{Deserialize, Serialize};

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// The Service that a slice is for, if it is this manager's.
pub fn service_of_slice(slice: &Object, manager: &str) -> Option<Key> {
    let name = slice.meta.labels.get(SERVICE_NAME).filter(|_| slice.meta.labels.get(MANAGED_BY) == Some(manager))?;
    Some(Key::new(slice.meta.namespace.clone(), name))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "type")]
    kind: Name,
    #[serde(rename = "clusterIP")]
    cluster_ip: Name,
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    pub ip_families: Vec<Name>,
    pub publish_not_ready_addresses: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(flatten)]
    pub exposed: Port,
    pub target_port: Option<IntOrString>,
}

impl Resource for Service {
    const KIND: Kind = kinds::SERVICE;
}

impl Service {
    pub fn selects_pods(&self) -> bool {
        !self.spec.selector.is_empty() && self.spec.kind != "ExternalName"
    }

    pub fn is_headless(&self) -> bool {
        self.spec.cluster_ip == "None"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: Name,
    pub port: i32,
    pub protocol: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub app_protocol: Name,
}

/// What all the endpoints of one slice have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub address_type: Name,
    pub ports: Vec<Port>,
}

pub type Wanted = BTreeMap<Shape, Vec<Endpoint>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub address_type: Name,
    #[serde(deserialize_with = "null_as_default")]
    pub ports: Vec<Port>,
    #[serde(deserialize_with = "null_as_default")]
    pub endpoints: Vec<Endpoint>,
}

impl Resource for Slice {
    const KIND: Kind = kinds::ENDPOINT_SLICE;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub addresses: Vec<Name>,
    pub conditions: State,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub hostname: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub node_name: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub zone: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Target>,
}

impl Endpoint {
    /// Pods on a host's network share an address, and a new pod may get that of one that is still terminating.
    pub fn identity(&self) -> (Option<&Name>, Option<&Name>) {
        (self.addresses.first(), self.target_ref.as_ref().map(|target| &target.uid))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct State {
    pub ready: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminating: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Target {
    pub kind: Name,
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Endpoints {
    pub subsets: Vec<Subset>,
}

impl Resource for Endpoints {
    const KIND: Kind = kinds::ENDPOINTS;
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subset {
    pub addresses: Vec<Address>,
    pub not_ready_addresses: Vec<Address>,
    pub ports: Vec<Port>,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Address {
    pub ip: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub hostname: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub node_name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Target>,
}
