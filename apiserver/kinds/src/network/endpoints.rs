//! Endpoints and EndpointSlice.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::Value;

use super::default_protocol;
use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{self, DNS_LABEL, DNS_SUBDOMAIN, ENDPOINT_IP, Format, PROTOCOLS, QUALIFIED_NAME};
use crate::table::{self, AGE, Cell, NAME, NONE, UNSET, column};

pub(super) fn endpoints() -> BuiltIn {
    BuiltIn {
        short_names: &["ep"],
        create_on_update: true,
        defaults: |endpoints| _ = endpoints.each("subsets", |subset| _ = subset.each("ports", default_protocol)),
        check: |endpoints| _ = endpoints.each("subsets", check_subset),
        deprecation: Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
        layout: vec![NAME, column("Endpoints", Cell::Computed(sockets)), AGE],
        ..BuiltIn::plain(kinds::ENDPOINTS)
    }
}

fn check_subset(subset: Field) {
    const LISTS: [&str; 2] = ["addresses", "notReadyAddresses"];
    if subset.present(&LISTS).next().is_none() {
        subset.missing("must specify `addresses` or `notReadyAddresses`");
    }
    for list in LISTS {
        subset.each(list, |address| {
            address.at("ip").must_be(ENDPOINT_IP);
            check_location(address);
        });
    }
    subset.each("ports", |port| {
        if subset["ports"].items().len() > 1 {
            port.at("name").required();
        }
        port.at("port").port();
        check_port(port);
    });
}

fn check_location(endpoint: Field) {
    endpoint.at("hostname").is(DNS_LABEL);
    endpoint.at("nodeName").is(DNS_SUBDOMAIN);
}

fn check_port(port: Field) {
    port.at("name").unless_blank().is(DNS_LABEL);
    port.at("protocol").one_of(PROTOCOLS);
    port.at("appProtocol").is(QUALIFIED_NAME);
}

/// The first three of all pairs of an address and a port, which may be far too many to list.
fn sockets(endpoints: &Value) -> Value {
    let (mut shown, mut count) = (Vec::new(), 0);
    for subset in endpoints["subsets"].items() {
        let addresses = subset["addresses"].items();
        let ports = subset["ports"].as_array().map_or(std::slice::from_ref(&Value::Null), Vec::as_slice);
        count += addresses.len() * ports.len();
        let pairs =
            ports.iter().flat_map(|port| addresses.iter().map(move |address| (address["ip"].text(), &port["port"])));
        shown.extend(pairs.take(3 - shown.len()).map(|(ip, port)| match port {
            Value::Null => ip.to_owned(),
            _ if ip.contains(':') => format!("[{ip}]:{port}"),
            _ => format!("{ip}:{port}"),
        }));
    }
    if endpoints.has("subsets") { table::first_few(&shown, count).into() } else { NONE.into() }
}

pub(super) fn endpoint_slice() -> BuiltIn {
    fn summary(items: impl Iterator<Item = String>) -> Value {
        let items: Vec<String> = items.collect();
        table::or(table::first_few(&items, items.len()), UNSET)
    }
    let ports = |slice: &Value| {
        let shown = |port: &Value| table::plain(port.get("port").unwrap_or(&port["name"]));
        summary(slice["ports"].items().iter().map(shown))
    };
    let addresses = |slice: &Value| {
        summary(slice["endpoints"].items().iter().flat_map(|endpoint| endpoint["addresses"].items()).map(table::plain))
    };
    BuiltIn {
        generation: true,
        gated: &["endpoints.deprecatedTopology"],
        defaults: |slice| {
            slice.each("ports", |port| default_protocol(port.or("name", "")));
        },
        check: check_slice,
        check_update: |slice, old| _ = slice.immutable(old, &["addressType"]),
        layout: vec![
            NAME,
            column("AddressType", Cell::Text("addressType")),
            column("Ports", Cell::Computed(ports)),
            column("Endpoints", Cell::Computed(addresses)),
            AGE,
        ],
        ..BuiltIn::plain(kinds::ENDPOINT_SLICE)
    }
}

fn check_slice(slice: Field) {
    let format = match slice.at("addressType").required().one_of(&["FQDN", "IPv4", "IPv6"]).text() {
        "IPv4" | "IPv6" => ENDPOINT_IP,
        "FQDN" => format::FULLY_QUALIFIED,
        _ => Format::new(|_| true, ""),
    };
    slice.at("endpoints").max_items(1000).list().for_each(|endpoint| {
        let addresses = endpoint.at("addresses").required().max_items(100);
        addresses.all_are(format);
        let is_v6 = |address: &Value| format::ip(address.text()).map(|ip| ip.is_ipv6());
        if slice["addressType"].text().starts_with("IP")
            && addresses.items().iter().any(|address| is_v6(address) == Some(slice["addressType"] == "IPv4"))
        {
            addresses.invalid("must be of the slice's addressType");
        }
        check_location(endpoint);
        for (list, format) in [("hints.forZones", format::LABEL_VALUE), ("hints.forNodes", DNS_SUBDOMAIN)] {
            let mut seen = BTreeSet::new();
            endpoint.at(list).max_items(8).list().for_each(|hint| _ = hint.at("name").is(format).unique(&mut seen));
        }
    });
    let mut names = BTreeSet::new();
    slice.at("ports").max_items(20_000);
    slice.each("ports", |port| {
        port.at("name").unique(&mut names);
        check_port(port);
    });
}
