//! Node.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use crate::built_in::{BuiltIn, Selectable};
use crate::check::Field;
use crate::edit::{Edit, round_amounts};
use crate::format::{self, CIDR, LABEL_VALUE, QUALIFIED_NAME};
use crate::pod::resources;
use crate::table::{self, AGE, Cell, NAME, NONE, column};

pub(super) fn node() -> BuiltIn {
    const UNKNOWN: &str = "<unknown>";
    BuiltIn {
        short_names: &["no"],
        generation: false,
        // A node registers with its status.
        first_status: None,
        defaults,
        check: |node| {
            check_spec(node);
            check_amounts(node.at("status"));
        },
        check_update: |node, old| {
            for path in ["spec.podCIDRs", "spec.providerID"].into_iter().filter(|path| !old.dig(path).is_null()) {
                node.frozen(old, &[path], "may not be changed once it is set");
            }
        },
        check_status: |node, _| {
            check_amounts(node.at("status"));
            let mut seen = BTreeSet::new();
            node.each("status.addresses", |address| {
                if !seen.insert((address.at("type").text(), address.at("address").text())) {
                    address.duplicate();
                }
            });
        },
        selectable: &[Selectable::Flag("spec.unschedulable")],
        layout: vec![
            NAME,
            column("Status", Cell::Computed(status)),
            column("Roles", Cell::Computed(roles)),
            AGE,
            column("Version", Cell::Text("status.nodeInfo.kubeletVersion")),
            column("Internal-IP", Cell::Computed(|node| address(node, "InternalIP"))).wide(),
            column("External-IP", Cell::Computed(|node| address(node, "ExternalIP"))).wide(),
            column("OS-Image", Cell::TextOr("status.nodeInfo.osImage", UNKNOWN)).wide(),
            column("Kernel-Version", Cell::TextOr("status.nodeInfo.kernelVersion", UNKNOWN)).wide(),
            column("Container-Runtime", Cell::TextOr("status.nodeInfo.containerRuntimeVersion", UNKNOWN)).wide(),
        ],
        ..BuiltIn::controlled(kinds::NODE)
    }
}

fn defaults(node: &mut Value) {
    // The single range is the first of the list. If they disagree, the older, single field wins.
    node.with("spec", |spec| match (&spec["podCIDR"], &spec["podCIDRs"][0]) {
        (one, first) if one == first => {}
        (Value::Null, first) => _ = spec.set("podCIDR", first.clone()),
        (one, _) => _ = spec.set("podCIDRs", json!([one])),
    });
    node.with("status", |status| {
        status.with("capacity", round_amounts).with("allocatable", round_amounts);
        if !status.has("allocatable") {
            status.set_or_omit("allocatable", status["capacity"].clone());
        }
    });
}

fn check_spec(node: Field) {
    let mut seen = BTreeSet::new();
    for taint in node.at("spec.taints").called("metadata.taints").list() {
        taint.at("key").must_be(QUALIFIED_NAME);
        taint.at("value").is(LABEL_VALUE);
        taint.at("effect").required().one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if !seen.insert((taint.at("key").text(), taint.at("effect").text())) {
            taint.duplicate();
        }
    }
    let ranges = node.at("spec.podCIDRs").all_are(CIDR);
    let families: BTreeSet<_> =
        ranges.items().iter().map(|range| format::cidr(range.text()).map(|net| net.addr().is_ipv4())).collect();
    if families.len() != ranges.items().len() {
        ranges.invalid("may specify no more than one CIDR for each IP family");
    }
}

fn check_amounts(status: Field) {
    for list in [status.at("capacity"), status.at("allocatable")] {
        list.map().for_each(|(name, amount)| resources::check_amount(name, amount.called(name)));
    }
}

fn status(node: &Value) -> Value {
    let readiness = match table::condition(node, "Ready")["status"].as_str() {
        Some("True") => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    let cordon = if node["spec"]["unschedulable"].is_true() { ",SchedulingDisabled" } else { "" };
    format!("{readiness}{cordon}").into()
}

fn roles(node: &Value) -> Value {
    let roles = node["metadata"]["labels"].entries().filter_map(|(key, value)| {
        key.strip_prefix("node-role.kubernetes.io/").or((key == "kubernetes.io/role").then(|| value.text()))
    });
    let roles: BTreeSet<&str> = roles.filter(|role| !role.is_empty()).collect();
    table::or(Vec::from_iter(roles).join(","), NONE)
}

fn address(node: &Value, kind: &str) -> Value {
    let found = node["status"]["addresses"].items().iter().find(|address| address["type"] == kind);
    table::or(found.map_or("", |found| found["address"].text()), NONE)
}
