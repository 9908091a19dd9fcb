//! The fields of a Service that the server fills in, and what becomes of them in an update.
//!
//! A manifest does not mention them, so replacing a Service must not lose them, and changing its type must
//! not trip over them.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::json::Json;
use serde_json::{Value, json};

use crate::check::Field;
use crate::edit::Edit;

pub(super) fn is_headless(spec: &Value) -> bool {
    spec["clusterIP"] == "None"
}

/// Without an address or pods, a Service is a name for hand-written endpoints of any family.
pub(super) fn is_only_a_name(spec: &Value) -> bool {
    is_headless(spec) && !spec.has("selector")
}

fn has_address(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn is_load_balancer(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

pub(super) fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_load_balancer(spec)
}

pub(super) fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || (spec["type"] == "ClusterIP" && spec.has("externalIPs"))
}

pub(super) fn needs_health_port(spec: &Value) -> bool {
    is_load_balancer(spec) && spec["externalTrafficPolicy"] == "Local"
}

/// Fills in the list of addresses and the IP families, for a cluster that has IPv4 alone.
pub(super) fn complete(spec: &mut Value) {
    if spec.has("clusterIP") {
        spec.or("clusterIPs", json!([spec["clusterIP"]]));
    }
    if !has_address(spec) {
        return;
    }
    spec.or("ipFamilyPolicy", if is_only_a_name(spec) { "RequireDualStack" } else { "SingleStack" });
    spec.or("ipFamilies", json!([if spec["clusterIP"].text().contains(':') { "IPv6" } else { "IPv4" }]));
    if is_only_a_name(spec) && spec["ipFamilyPolicy"] != "SingleStack" && spec["ipFamilies"].items().len() == 1 {
        spec.push("ipFamilies", if spec["ipFamilies"][0] == "IPv4" { "IPv6" } else { "IPv4" }.into());
    }
}

/// Fields that only some Services have, after the test for being one of those.
type Dependent = (fn(&Value) -> bool, &'static [&'static str]);
const ALLOCATED: [Dependent; 2] = [
    (has_address, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"]),
    (needs_health_port, &["healthCheckNodePort"]),
];
const CHOSEN: [Dependent; 3] = [
    (has_address, &["internalTrafficPolicy"]),
    (is_load_balancer, &["allocateLoadBalancerNodePorts", "loadBalancerClass"]),
    (is_external, &["externalTrafficPolicy"]),
];

pub(super) fn carry_over(service: &mut Value, old: &Value) {
    let old = &old["spec"];
    if !is_load_balancer(&service["spec"]) {
        service.member_mut("status").set("loadBalancer", json!({}));
    }
    let spec = service.member_mut("spec");
    if spec["clusterIP"] != old["clusterIP"] && (spec["clusterIPs"] == old["clusterIPs"] || !spec.has("clusterIPs")) {
        // The client knows only the single address.
        spec.set_or_omit("clusterIPs", Vec::from_iter(spec.get("clusterIP").cloned()));
    }
    for (applies, keys) in ALLOCATED {
        for key in keys {
            if applies(old) && applies(spec) && !spec.has(key) {
                spec.keep(key, old);
            }
        }
    }
    for (applies, keys) in ALLOCATED.into_iter().chain(CHOSEN) {
        for key in keys {
            if applies(old) && !applies(spec) && spec[key] == old[key] {
                spec.omit(key);
            }
        }
    }
    if has_node_ports(old) {
        carry_node_ports(spec, old);
    }
    if spec["ipFamilyPolicy"] == "SingleStack" && spec["ipFamilies"] == old["ipFamilies"] {
        spec.with("ipFamilies", |families| *families = json!([families[0]]));
    }
    complete(spec);
}

fn carry_node_ports(spec: &mut Value, old: &Value) {
    let numbers = |spec: &Value| -> BTreeSet<i64> {
        spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
    };
    let asked = numbers(spec);
    if !has_node_ports(spec) {
        if asked.is_subset(&numbers(old)) {
            spec.each("ports", |port| _ = port.omit("nodePort"));
        }
    } else if spec["allocateLoadBalancerNodePorts"] != false || !is_load_balancer(spec) {
        let by_name: BTreeMap<&str, &Value> =
            old["ports"].items().iter().map(|port| (port["name"].text(), port)).collect();
        spec.each("ports", |port| {
            let was = by_name.get(port["name"].text()).and_then(|old| old["nodePort"].as_i64());
            if let Some(number) = was.filter(|number| !asked.contains(number)) {
                port.or("nodePort", number);
            }
        });
    }
}

pub(super) fn check(spec: Field, old: &Value) {
    const WHY: &str = "may not change once set";
    if has_address(&spec) && has_address(old) {
        let lists: &[&str] = if is_headless(&spec) && is_headless(old) { &[] } else { &["clusterIPs", "ipFamilies"] };
        for list in lists.iter().filter(|list| old.has(list) && spec[list][0] != old[list][0]) {
            spec.at(list).item(0).invalid(WHY);
        }
    }
    if is_load_balancer(&spec) && is_load_balancer(old) && spec["loadBalancerClass"] != old["loadBalancerClass"] {
        spec.at("loadBalancerClass").invalid(WHY);
    }
    if needs_health_port(&spec) && needs_health_port(old) {
        spec.frozen(old, &["healthCheckNodePort"], "field is immutable");
    }
}
