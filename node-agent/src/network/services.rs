//! What Services ask for: which addresses lead to which pods.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};

use kelpie_api::json::null_as_default;
use kelpie_api::{Key, Kind, Labels, Name, Resource, Selector, kinds};
use kelpie_client::{Object, Ref, View};
use serde::Deserialize;

pub use crate::service::{Service, ServicePort as Port};

const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn of(port: &Port) -> Self {
        match port.protocol.as_str() {
            "UDP" => Self::Udp,
            "SCTP" => Self::Sctp,
            _ => Self::Tcp,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Slice {
    #[serde(deserialize_with = "null_as_default")]
    pub endpoints: Vec<Endpoint>,
    #[serde(deserialize_with = "null_as_default")]
    pub ports: Vec<Port>,
}

impl Resource for Slice {
    const KIND: Kind = kinds::ENDPOINT_SLICE;
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    addresses: Vec<Name>,
    conditions: Conditions,
    pub hostname: Name,
    node_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl Endpoint {
    /// `None` in a slice of another address family.
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.addresses.first()?.parse().ok()
    }

    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    fn is_draining(&self) -> bool {
        self.conditions.serving != Some(false) && self.conditions.terminating == Some(true)
    }
}

/// Something that clients connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frontend {
    /// `None` for a node port, which is on every address of the machine.
    pub address: Option<Ipv4Addr>,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backends {
    /// Empty to refuse connections.
    pub addresses: BTreeSet<SocketAddrV4>,
    /// One client keeps to one backend.
    pub sticky: bool,
    /// The backend may be on another machine, whose reply would not come back this way by itself.
    pub masquerade: bool,
}

/// The Service whose rules an object bears on.
pub fn service_of(object: &Object) -> Option<Key> {
    let meta = &object.meta;
    if object.kind.is(&kinds::ENDPOINT_SLICE) {
        return meta.labels.get(SERVICE_NAME_LABEL).map(|name| Key::new(meta.namespace.clone(), name));
    }
    object.kind.is(&kinds::SERVICE).then(|| meta.key())
}

pub fn slices_of<'a>(view: &'a View, service: &'a Key) -> Vec<Ref<'a, Slice>> {
    let label: Labels = [(SERVICE_NAME_LABEL, service.name.clone())].into_iter().collect();
    view.select(&service.namespace, &Selector::from(&label))
}

/// `local` names the nodes on this machine.
pub fn frontends(view: &View, key: &Key, local: &BTreeSet<Name>) -> Vec<(Frontend, Backends)> {
    let Some(Service { spec }) = view.get::<Service>(key).map(|service| service.value) else { return Vec::new() };
    let Ok(cluster_ip) = spec.cluster_ip.parse() else { return Vec::new() };
    let slices = slices_of(view, key);
    // Only the API servers may be on loopback. Any other Service could open the machine's private ports to pods.
    let allowed = |address: &Ipv4Addr| !address.is_loopback() || *key == Key::new("default", "kubernetes");
    let backends = |port: &Port, only_local: bool, usable: fn(&Endpoint) -> bool| {
        let mut addresses = BTreeSet::new();
        for slice in &slices {
            let Some(target) = slice.ports.iter().find(|own| own.name == port.name && own.port != 0) else { continue };
            let chosen =
                slice.endpoints.iter().filter(|it| usable(it) && (!only_local || local.contains(&it.node_name)));
            addresses.extend(
                chosen.filter_map(Endpoint::address).filter(allowed).map(|ip| SocketAddrV4::new(ip, target.port)),
            );
        }
        addresses
    };

    let mut found = Vec::new();
    for port in &spec.ports {
        let ways = [
            (Some(cluster_ip), port.port, &spec.internal_traffic_policy),
            (None, port.node_port, &spec.external_traffic_policy),
        ];
        for (address, number, policy) in ways.into_iter().filter(|(_, number, _)| *number != 0) {
            let only_local = policy == "Local";
            // A pod that is shutting down is better than none.
            let addresses = Some(backends(port, only_local, Endpoint::is_ready))
                .filter(|ready| !ready.is_empty())
                .unwrap_or_else(|| backends(port, only_local, Endpoint::is_draining));
            let (sticky, masquerade) = (spec.session_affinity == "ClientIP", address.is_none() && !only_local);
            found.push((
                Frontend { address, protocol: Protocol::of(port), port: number },
                Backends { addresses, sticky, masquerade },
            ));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use kelpie_client::testing::Model;
    use serde_json::{Value, json};

    use super::*;

    fn backends(spec: Value, endpoints: &[(&str, &str, Value)]) -> Vec<String> {
        let mut model = Model::default();
        let ports = json!([{"name": "web", "port": 80, "nodePort": 30080}]);
        let service = model.create(
            &kinds::SERVICE,
            json!({"metadata": {"name": "s"}, "spec": {"clusterIP": "10.96.0.9", "ports": ports}}),
        );
        model.merge(&service, &json!({"spec": spec}));
        let endpoints: Vec<Value> = endpoints
            .iter()
            .map(|(ip, node, conditions)| json!({"addresses": [ip], "nodeName": node, "conditions": conditions}))
            .collect();
        let ports = json!([{"name": "other", "port": 1}, {"name": "web", "port": 8080}]);
        let metadata = json!({"name": "s-1", "labels": {SERVICE_NAME_LABEL: "s"}});
        model.create(&kinds::ENDPOINT_SLICE, json!({"metadata": metadata, "ports": ports, "endpoints": endpoints}));
        let found = frontends(model.view(), &service.meta.key(), &BTreeSet::from(["here".into()]));
        found.iter().map(|(frontend, backends)| format!("{} {:?}", frontend.port, backends.addresses)).collect()
    }

    #[test]
    fn traffic_goes_to_ready_pods_and_else_to_draining_ones() {
        let ready = ("10.0.0.1", "here", json!({}));
        let sick = ("10.0.0.2", "here", json!({"ready": false, "serving": false}));
        let draining = ("10.0.0.3", "here", json!({"ready": false, "serving": true, "terminating": true}));
        assert_eq!(backends(json!({}), &[ready, sick.clone(), draining.clone()])[0], "80 {10.0.0.1:8080}");
        assert_eq!(backends(json!({}), &[sick.clone(), draining])[0], "80 {10.0.0.3:8080}");
        assert_eq!(backends(json!({}), &[sick]), ["80 {}", "30080 {}"]);
    }

    #[test]
    fn a_local_policy_applies_to_its_own_kind_of_traffic() {
        let pods = [("10.0.0.1", "here", json!({})), ("10.0.1.1", "there", json!({}))];
        let want = ["80 {10.0.0.1:8080, 10.0.1.1:8080}", "30080 {10.0.0.1:8080}"];
        assert_eq!(backends(json!({"externalTrafficPolicy": "Local"}), &pods), want);
        assert!(backends(json!({"clusterIP": "None"}), &pods).is_empty());
    }

    #[test]
    fn loopback_and_other_families_are_left_out() {
        let pods =
            [("127.0.0.1", "here", json!({})), ("fd00::1", "here", json!({})), ("a; flush ruleset", "here", json!({}))];
        assert_eq!(backends(json!({}), &pods)[0], "80 {}");
    }
}
