//! Publishes the pods behind each Service, as EndpointSlices and as the older Endpoints.
//!
//! Both are a function of the present pods, so no order of events can leave a stale address behind.

mod legacy;
mod mirror;
mod model;
mod slices;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashSet;
use kelpie_api::node::Node;
use kelpie_api::pod::Pod;
use kelpie_api::{IntOrString, Key, Name, Selector, kinds};
use kelpie_client::{Change, Controller, Manager, Now, Object, Plan, Ref, Subscription, Verb, View, Wake};

use self::model::{Endpoint, Port, Service, ServicePort, Shape, State, Target, Wanted, service_of_slice};
use self::slices::Publisher;
use crate::nodes::{NODE_NOT_READY, ZONE, is_silent};
use crate::pace::Pace;
use crate::selector_index::SelectorIndex;

const MANAGER: &str = "endpointslice-controller.k8s.io";
/// Small slices keep what one pod's change sends to every node small.
const MAX_PER_SLICE: usize = 100;

pub fn add(manager: Manager) -> Manager {
    manager
        .watch(Subscription::to(&kinds::ENDPOINTS))
        .watch(Subscription::to(&kinds::ENDPOINT_SLICE))
        .controller(Services::default)
        .controller(mirror::Mirror::default)
}

#[derive(Default)]
struct Services {
    selectors: SelectorIndex<Key>,
    nodes: HashSet<Name>,
    silent_nodes: HashSet<Name>,
    pace: Pace,
}

impl Controller for Services {
    type Key = Key;
    const NAME: &'static str = "endpoint-slice-controller";

    fn observe(&mut self, change: &Change, view: &View, _: Now, wake: &mut Wake<Key>) {
        let meta = &change.object().meta;
        if change.is(&kinds::POD) {
            let [old, new] = [change.before(), change.after()].map(|pod| published_facts(pod?));
            if old != new {
                change.versions().for_each(|pod| self.wake_services_of(pod, wake));
            }
        } else if change.is(&kinds::SERVICE) {
            match change.after().and_then(|service| service.cast::<Service>()).filter(|service| service.selects_pods())
            {
                Some(service) => self.selectors.insert(meta.key(), &meta.namespace, &(&service.spec.selector).into()),
                None => self.selectors.remove(&meta.key()),
            }
            wake.key(meta.key());
        } else if change.is(&kinds::ENDPOINTS) {
            wake.key(meta.key());
        } else if change.is(&kinds::ENDPOINT_SLICE) {
            wake.keys(change.versions().filter_map(|slice| service_of_slice(slice, MANAGER)));
        } else if change.is(&kinds::NODE) {
            self.observe_node(change, view, wake);
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        if let Some(later) = self.pace.postpone(key, now) {
            return later;
        }
        let Some(service) = view.get::<Service>(key) else {
            return legacy::withdraw(key, view)
                .into_iter()
                .chain(slices::withdraw_unowned(key, MANAGER, view))
                .collect();
        };

        let labels = service.meta.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let headless = service.is_headless().then_some(("service.kubernetes.io/headless", ""));
        let labels = labels.chain(headless).collect();
        let publisher = Publisher {
            owner: service.object,
            manager: MANAGER,
            labels: &labels,
            annotations: None,
            max_per_slice: MAX_PER_SLICE,
        };
        if !service.selects_pods() {
            return publisher.publish(&Wanted::new(), view).into_iter().collect();
        }
        let pods = view.select::<Pod>(&key.namespace, &Selector::from(&service.spec.selector));
        self.pace.looked_at(pods.len(), key, now);
        let wanted = self.wanted(service, &pods, view);
        let writes =
            publisher.publish(&wanted, view).into_iter().chain(legacy::publish(service, &labels, &wanted, view));
        // A Service that is being deleted may be waiting for its slices to go.
        writes.filter(|write| write.verb != Verb::Create || !service.meta.is_terminating()).collect()
    }
}

/// What decides where and how a pod is published; `None` if it is nowhere.
fn published_facts(pod: &Arc<Object>) -> Option<impl PartialEq> {
    let Ref { meta, value: pod, .. } = pod.cast::<Pod>().filter(|pod| address_type(pod).is_some())?;
    let ready = pod.status.conditions.get("Ready").map(|ready| (&ready.status, &ready.reason));
    Some((&meta.labels, meta.is_terminating(), &pod.status.pod_ip, &pod.spec.node_name, ready))
}

/// `None` for an address that only its own host could reach. The API refuses a slice that has such a one.
fn family_of(address: &str) -> Option<&'static str> {
    match address.parse::<IpAddr>().ok().filter(|ip| !ip.is_loopback() && !ip.is_unspecified())? {
        IpAddr::V4(ip) => (!ip.is_link_local()).then_some("IPv4"),
        IpAddr::V6(ip) => (!ip.is_unicast_link_local()).then_some("IPv6"),
    }
}

/// `None` for a pod that is published nowhere.
fn address_type(pod: &Pod) -> Option<&'static str> {
    family_of(&pod.status.pod_ip).filter(|_| !pod.is_finished())
}

impl Services {
    fn wake_services_of(&self, pod: &Object, wake: &mut Wake<Key>) {
        wake.keys(self.selectors.candidates(&pod.meta.namespace, &pod.meta.labels).into_iter().cloned());
    }

    /// Then it is likelier that the control plane is cut off than that no pod works, and an empty Service helps nobody.
    fn all_nodes_are_silent(&self) -> bool {
        !self.nodes.is_empty() && self.nodes.len() == self.silent_nodes.len()
    }

    fn observe_node(&mut self, change: &Change, view: &View, wake: &mut Wake<Key>) {
        let (name, were_silent) = (&change.object().meta.name, self.all_nodes_are_silent());
        self.nodes.remove(name);
        self.silent_nodes.remove(name);
        if let Some(node) = change.after().and_then(|node| node.cast::<Node>()) {
            self.nodes.insert(name.clone());
            self.silent_nodes.extend(is_silent(&node).then(|| name.clone()));
        }
        let [old_zone, new_zone] = [change.before(), change.after()].map(|node| node?.meta.labels.get(ZONE));
        if were_silent != self.all_nodes_are_silent() {
            wake.keys(view.objects_of(&kinds::SERVICE).map(|service| service.meta.key()));
        } else if old_zone != new_zone {
            view.pods_on(name).for_each(|pod| self.wake_services_of(pod.object, wake));
        }
    }

    fn wanted(&self, service: Ref<Service>, pods: &[Ref<Pod>], view: &View) -> Wanted {
        let family = service.spec.ip_families.first().map_or("IPv4", Name::as_str);
        let mut wanted = Wanted::new();
        for pod in pods.iter().filter(|pod| address_type(pod) == Some(family)) {
            let ports = service.spec.ports.iter().filter_map(|port| resolve(port, pod)).collect();
            let endpoint = self.endpoint(service, *pod, view);
            wanted.entry(Shape { address_type: family.into(), ports }).or_default().push(endpoint);
        }
        // One empty slice tells readers that there is nothing, as opposed to nothing yet.
        if wanted.is_empty() {
            wanted.insert(Shape { address_type: family.into(), ports: Vec::new() }, Vec::new());
        }
        wanted
    }

    fn endpoint(&self, service: Ref<Service>, pod: Ref<Pod>, view: &View) -> Endpoint {
        let presumed_ready = || pod.status.conditions.get("Ready").is_some_and(|ready| ready.reason == NODE_NOT_READY);
        let serving = pod.is_ready() || self.all_nodes_are_silent() && presumed_ready();
        let terminating = pod.meta.is_terminating();
        let ready = service.spec.publish_not_ready_addresses || serving && !terminating;
        let node = view.object(&kinds::NODE, &Key::cluster(pod.spec.node_name.clone()));
        Endpoint {
            addresses: vec![pod.status.pod_ip.clone()],
            conditions: State { ready: Some(ready), serving: Some(serving), terminating: Some(terminating) },
            hostname: if pod.spec.subdomain == service.meta.name { pod.spec.hostname.clone() } else { Name::default() },
            node_name: pod.spec.node_name.clone(),
            zone: node.and_then(|node| node.meta.labels.get(ZONE)).unwrap_or_default().into(),
            target_ref: Some(Target {
                kind: kinds::POD.kind,
                namespace: pod.meta.namespace.clone(),
                name: pod.meta.name.clone(),
                uid: pod.meta.uid.clone(),
            }),
        }
    }
}

/// `None` if the target is a name that this pod does not have.
fn resolve(port: &ServicePort, pod: &Pod) -> Option<Port> {
    let number = match &port.target_port {
        None | Some(IntOrString::Int(0)) => port.exposed.port,
        Some(IntOrString::Int(number)) => i32::try_from(*number).ok()?,
        Some(IntOrString::String(name)) => {
            let mut declared =
                pod.spec.containers.iter().chain(pod.spec.long_lived_containers()).flat_map(|one| &one.ports);
            declared
                .find(|declared| declared.name == *name && declared.protocol == port.exposed.protocol)?
                .container_port
        }
    };
    Some(Port { port: number, ..port.exposed.clone() })
}
