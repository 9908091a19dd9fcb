//! The kinds that route traffic to pods.

mod endpoints;
mod ingress;
mod policy;
mod service;
mod service_changes;

use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{self, DNS_SUBDOMAIN, IP};

pub(crate) fn kinds() -> Vec<BuiltIn> {
    vec![
        service::service(),
        endpoints::endpoints(),
        endpoints::endpoint_slice(),
        ingress::ingress(),
        ingress::ingress_class(),
        policy::network_policy(),
    ]
}

fn default_protocol(port: &mut Value) {
    port.or("protocol", "TCP");
}

fn check_host_name(host: Field) {
    if format::ip(host.is(DNS_SUBDOMAIN).text()).is_some() {
        host.invalid("must be a DNS name, not an IP address");
    }
}

fn check_load_balancer(object: Field, _old: &Value) {
    object.each("status.loadBalancer.ingress", |entry| {
        entry.at("ip").is(IP);
        entry.at("ipMode").one_of(&["Proxy", "VIP"]);
        entry.with("hostname", check_host_name);
    });
}

/// The addresses that a load balancer has published, sorted.
fn published(object: &Value) -> Vec<&str> {
    let entries = object.dig("status.loadBalancer.ingress").as_array().into_iter().flatten();
    let addresses = entries.filter_map(|entry| entry["ip"].as_str().or(entry["hostname"].as_str()));
    Vec::from_iter(addresses.collect::<std::collections::BTreeSet<_>>())
}
