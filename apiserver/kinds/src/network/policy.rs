//! NetworkPolicy.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{self, CIDR, PROTOCOLS};
use crate::table::{self, AGE, Cell, NAME, NONE, column};
use crate::{pod, selector};

pub(super) fn network_policy() -> BuiltIn {
    let pods = |policy: &Value| table::or(selector::to_query(&policy["spec"]["podSelector"]), NONE);
    BuiltIn {
        short_names: &["netpol"],
        generation: true,
        defaults: |policy| {
            let spec = policy.member_mut("spec");
            spec.or("policyTypes", if spec.has("egress") { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) });
            for rules in ["ingress", "egress"] {
                spec.each(rules, |rule| _ = rule.each("ports", super::default_protocol));
            }
        },
        check: |policy| check(policy.at("spec")),
        only_stored: Some("no traffic is blocked"),
        layout: vec![NAME, column("Pod-Selector", Cell::Computed(pods)), AGE],
        ..BuiltIn::plain(kinds::NETWORK_POLICY)
    }
}

fn check(spec: Field) {
    selector::check(spec.at("podSelector"));
    for (rules, peers) in [("ingress", "from"), ("egress", "to")] {
        spec.each(rules, |rule| _ = rule.each("ports", check_port).each(peers, check_peer));
    }
    match spec.at("policyTypes") {
        types if types.items().len() > 2 => types.invalid("may not specify more than two policyTypes"),
        types => types.list().for_each(|kind| _ = kind.one_of(&["Ingress", "Egress"])),
    }
}

fn check_port(port: Field) {
    port.at("protocol").one_of(PROTOCOLS);
    pod::check_port_or_name(port.at("port"));
    port.with("endPort", |end| match port["port"].as_i64() {
        Some(start) => _ = end.port().at_least(start),
        None => end.invalid("may only be specified when `port` is a number"),
    });
}

fn check_peer(peer: Field) {
    peer.with("podSelector", selector::check).with("namespaceSelector", selector::check).with("ipBlock", |block| {
        let Some(range) = format::cidr(block.at("cidr").required().is(CIDR).text()) else { return };
        block.each("except", |except| {
            let is_inside = |inner: ipnet::IpNet| range.contains(&inner) && inner.prefix_len() > range.prefix_len();
            if !format::cidr(except.text()).is_some_and(is_inside) {
                except.invalid("must be a strict subset of `cidr`");
            }
        });
    });
    match peer.entries().count() {
        0 => peer.missing("must specify a peer"),
        2.. if peer.has("ipBlock") => peer.forbidden("may not specify both ipBlock and another peer"),
        _ => {}
    }
}
