//! Service.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use super::service_changes::{self, has_node_ports, is_external, is_headless, needs_health_port};
use crate::built_in::{BuiltIn, Selectable};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{CIDR, DNS_1035_LABEL, DNS_LABEL, DNS_SUBDOMAIN, ENDPOINT_IP, IP, PROTOCOLS, QUALIFIED_NAME};
use crate::table::{self, AGE, Cell, NAME, NONE, column};
use crate::{metadata, pod, selector};

const DEFAULT_AFFINITY_SECONDS: i64 = 3 * 3600;
const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];

pub(super) fn service() -> BuiltIn {
    let selector = |service: &Value| table::or(selector::labels_to_query(&service["spec"]["selector"]), NONE);
    BuiltIn {
        short_names: &["svc"],
        categories: &["all"],
        generation: false,
        create_on_update: true,
        returns_deleted: true,
        name: DNS_1035_LABEL,
        defaults,
        first_status: Some(|| json!({ "loadBalancer": {} })),
        on_create: |service, _| service_changes::complete(service.member_mut("spec")),
        on_update: service_changes::carry_over,
        check: |service| check(service.at("spec")),
        check_update: |service, old| service_changes::check(service.at("spec"), &old["spec"]),
        check_status: |service, old| {
            if service["spec"]["type"] != "LoadBalancer" {
                service.at("status.loadBalancer.ingress").forbid("may only be used when `spec.type` is 'LoadBalancer'");
            }
            super::check_load_balancer(service, old);
        },
        warn: |service, _| warn(service.at("spec")),
        selectable: &[Selectable::Text("spec.clusterIP"), Selectable::Text("spec.type")],
        layout: vec![
            NAME,
            column("Type", Cell::Text("spec.type")),
            column("Cluster-IP", Cell::TextOr("spec.clusterIP", NONE)),
            column("External-IP", Cell::Computed(external_addresses)),
            column("Port(s)", Cell::Computed(ports)),
            AGE,
            column("Selector", Cell::Computed(selector)).wide(),
        ],
        ..BuiltIn::controlled(kinds::SERVICE)
    }
}

fn defaults(service: &mut Value) {
    let spec = service.member_mut("spec").or("type", "ClusterIP").or("sessionAffinity", "None");
    match spec["sessionAffinity"].text() {
        "None" => _ = spec.omit("sessionAffinityConfig"),
        "ClientIP" => {
            _ = spec
                .member_mut("sessionAffinityConfig")
                .member_mut("clientIP")
                .or("timeoutSeconds", DEFAULT_AFFINITY_SECONDS)
        }
        _ => {}
    }
    spec.each("ports", |port| {
        super::default_protocol(port);
        if port["targetPort"].is_blank() || port["targetPort"] == 0 {
            port.set("targetPort", port["port"].clone());
        }
    });
    if is_external(spec) {
        spec.or("externalTrafficPolicy", "Cluster");
    }
    if spec["type"] != "ExternalName" {
        spec.or("internalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "LoadBalancer" {
        spec.or("allocateLoadBalancerNodePorts", true);
        service.each("status.loadBalancer.ingress", |entry| {
            if entry.has("ip") {
                entry.or("ipMode", "VIP");
            }
        });
    }
}

fn check(spec: Field) {
    spec.at("type").one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    if spec["type"] == "ExternalName" {
        for key in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.at(key).forbid("may not be set for ExternalName services");
        }
        let name = spec.at("externalName").required();
        name.as_str()
            .into_iter()
            .for_each(|text| _ = name.text_is(text.strip_suffix('.').unwrap_or(text), DNS_SUBDOMAIN));
    } else {
        check_addresses(spec);
    }
    check_ports(spec);
    metadata::check_labels(spec.at("selector"));
    spec.at("sessionAffinity").one_of(&["ClientIP", "None"]);
    spec.at("sessionAffinityConfig.clientIP.timeoutSeconds").between(1..=24 * 3600);
    spec.at("externalIPs").all_are(ENDPOINT_IP);
    spec.at("internalTrafficPolicy").one_of(TRAFFIC_POLICIES);
    spec.at("trafficDistribution").one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"]);
    match spec.at("externalTrafficPolicy") {
        policy if is_external(&spec) => _ = policy.one_of(TRAFFIC_POLICIES),
        policy if policy.is_null() => {}
        policy => policy.invalid("may only be set for externally-accessible services"),
    }
    let health_port = spec.at("healthCheckNodePort").port();
    if !health_port.is_null() && !needs_health_port(&spec) {
        health_port.invalid("may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'");
    }
    let ranges = spec.at("loadBalancerSourceRanges").called("LoadBalancerSourceRanges");
    ranges.list().for_each(|range| _ = range.text_is(range.text().trim(), CIDR));
    spec.at("loadBalancerClass").is(QUALIFIED_NAME);
    if spec["type"] != "LoadBalancer" {
        for field in [ranges, spec.at("allocateLoadBalancerNodePorts"), spec.at("loadBalancerClass")] {
            field.forbid("may only be used when `type` is 'LoadBalancer'");
        }
    }
}

fn check_addresses(spec: Field) {
    let addresses = spec.at("clusterIPs");
    if addresses[0] != spec["clusterIP"] {
        addresses.invalid("the first of `clusterIPs` must be `clusterIP`");
    }
    if addresses.items().len() > 1 {
        addresses.invalid("this cluster gives a Service one address");
    }
    if !is_headless(&spec) {
        addresses.all_are(IP);
    } else if has_node_ports(&spec) {
        addresses.item(0).invalid("may not be set to 'None' for NodePort or LoadBalancer services");
    }
    let policy = spec.at("ipFamilyPolicy").one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    let (families, mut seen) = (spec.at("ipFamilies"), BTreeSet::new());
    families.list().for_each(|family| _ = family.must_be_one_of(&["IPv4", "IPv6"]).unique(&mut seen));
    if *policy == "SingleStack" && families.items().len() > 1 {
        policy.invalid("must be 'RequireDualStack' or 'PreferDualStack' when multiple IP families are specified");
    }
    if service_changes::is_only_a_name(&spec) {
        return;
    }
    if *policy == "RequireDualStack" {
        policy.invalid("this cluster is not configured for dual-stack services");
    }
    families
        .list()
        .filter(|family| **family == "IPv6")
        .for_each(|family| family.invalid("not configured on this cluster"));
}

fn check_ports(spec: Field) {
    let ports = spec.at("ports");
    if !is_headless(&spec) && spec["type"] != "ExternalName" {
        ports.required();
    }
    let (mut names, mut numbers, mut node_ports) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for port in ports.list() {
        if ports.items().len() > 1 {
            port.at("name").required();
        }
        port.at("name").is(DNS_LABEL).unique(&mut names);
        port.at("appProtocol").is(QUALIFIED_NAME);
        pod::check_port_or_name(port.at("targetPort"));
        let protocol = port.at("protocol").one_of(PROTOCOLS).text();
        if !numbers.insert((protocol, port.at("port").port().int())) {
            port.duplicate();
        }
        port.with("nodePort", |node_port| {
            if spec["type"] == "ClusterIP" {
                node_port.forbidden("may not be used when `type` is 'ClusterIP'");
            }
            if !node_ports.insert((protocol, node_port.int())) {
                node_port.duplicate();
            }
        });
    }
}

fn warn(spec: Field) {
    if spec["type"] == "LoadBalancer" {
        spec.at("type").only_stored("no load balancer is made, so the Service is reached as a NodePort one is");
        spec.at("loadBalancerSourceRanges").only_stored("its node ports answer every client");
    }
    spec.at("trafficDistribution").only_stored("traffic is spread over all ready endpoints");
    spec.at("externalIPs").only_stored("nodes do not answer on these addresses");
    let timeout = spec.at("sessionAffinityConfig.clientIP.timeoutSeconds");
    if *timeout != DEFAULT_AFFINITY_SECONDS {
        timeout.only_stored("a client keeps its endpoint until the endpoints change");
    }
    if spec["type"] != "ExternalName" && spec.has("externalName") {
        spec.at("externalName").warn("is ignored unless `type` is 'ExternalName'");
    }
    if is_headless(&spec) && spec["sessionAffinity"] != "None" {
        spec.at("sessionAffinity").warn("is ignored for a headless Service");
    }
}

fn external_addresses(service: &Value) -> Value {
    let spec = &service["spec"];
    let listed = spec["externalIPs"].items().iter().map(Json::text);
    match spec["type"].text() {
        "ExternalName" => spec["externalName"].text().into(),
        "LoadBalancer" => {
            table::or(super::published(service).into_iter().chain(listed).collect::<Vec<_>>().join(","), "<pending>")
        }
        _ => table::or(table::join(&spec["externalIPs"]), NONE),
    }
}

fn ports(service: &Value) -> Value {
    let shown = service["spec"]["ports"].items().iter().map(|port| match port["nodePort"].int() {
        0 => format!("{}/{}", port["port"], port["protocol"].text()),
        node_port => format!("{}:{node_port}/{}", port["port"], port["protocol"].text()),
    });
    table::or(shown.collect::<Vec<_>>().join(","), NONE)
}
