//! The kinds of dynamic resource allocation that a chart may contain.

use std::collections::BTreeSet;

use kelpie_api::Kind;
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_LABEL, DNS_SUBDOMAIN};
use crate::table::{AGE, Cell, NAME, column};

const GROUP: &str = "resource.k8s.io";
const NO_DEVICES: Option<&str> = Some("no devices are allocated");

pub(super) fn kinds() -> [BuiltIn; 3] {
    let state = |claim: &Value| if claim["status"].has("allocation") { "allocated" } else { "pending" }.into();
    let class = BuiltIn {
        generation: true,
        returns_deleted: true,
        check: |class| _ = class.each("spec.selectors", |selector| _ = selector.requires(&["cel"])),
        only_stored: NO_DEVICES,
        ..BuiltIn::plain(Kind::cluster(GROUP, "v1", "DeviceClass", "deviceclasses"))
    };
    let claim = BuiltIn {
        generation: false,
        returns_deleted: true,
        defaults: |claim| _ = claim.each("spec.devices.requests", default_request),
        check: |claim| check_devices(claim.at("spec.devices")),
        check_update: |claim, old| _ = claim.immutable(old, &["spec"]),
        only_stored: NO_DEVICES,
        layout: vec![NAME, column("State", Cell::Computed(state)), AGE],
        ..BuiltIn::controlled(Kind::namespaced(GROUP, "v1", "ResourceClaim", "resourceclaims"))
    };
    let template = BuiltIn {
        returns_deleted: true,
        defaults: |template| _ = template.each("spec.spec.devices.requests", default_request),
        check: |template| check_devices(template.at("spec.spec.devices")),
        check_update: |template, old| _ = template.immutable(old, &["spec"]),
        only_stored: NO_DEVICES,
        ..BuiltIn::plain(Kind::namespaced(GROUP, "v1", "ResourceClaimTemplate", "resourceclaimtemplates"))
    };
    [class, claim, template]
}

fn default_request(request: &mut Value) {
    fn default_count(choice: &mut Value) {
        if choice.or("allocationMode", "ExactCount")["allocationMode"] == "ExactCount" {
            choice.or("count", 1);
        }
    }
    request.with("exactly", default_count).each("firstAvailable", default_count);
}

fn check_devices(devices: Field) {
    fn check_choice(choice: Field) {
        choice.at("deviceClassName").required().is(DNS_SUBDOMAIN);
        choice.at("allocationMode").one_of(&["All", "ExactCount"]);
        choice.at("count").at_least(1);
    }
    let mut names = BTreeSet::new();
    devices.each("requests", |request| {
        request.at("name").must_be(DNS_LABEL).unique(&mut names);
        if request.present(&["exactly", "firstAvailable"]).count() != 1 {
            request.missing("must have exactly one of `exactly` and `firstAvailable`");
        }
        let mut choices = BTreeSet::new();
        request.with("exactly", check_choice).each("firstAvailable", |choice| {
            choice.at("name").must_be(DNS_LABEL).unique(&mut choices);
            check_choice(choice);
        });
    });
}
