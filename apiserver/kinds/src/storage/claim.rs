//! PersistentVolumeClaim.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::{Edit, round_amounts, same_except};
use crate::format::DNS_SUBDOMAIN;
use crate::table::{AGE, Cell, NAME, UNSET, column};
use crate::{pod, selector};

const SOURCES: [&str; 2] = ["dataSource", "dataSourceRef"];

pub(super) fn claim() -> BuiltIn {
    BuiltIn {
        short_names: &["pvc"],
        generation: false,
        returns_deleted: true,
        gated: &["spec.dataSourceRef.namespace"],
        defaults: default_claim,
        first_status: Some(|| json!({ "phase": "Pending" })),
        on_create: |claim, _| align_sources(claim.member_mut("spec")),
        on_update: |claim, _| align_sources(claim.member_mut("spec")),
        check: |claim| check_claim_spec(claim.at("spec")),
        check_update: |claim, old| {
            check_update(claim.at("spec"), old);
            claim.holding(&claim["spec"]).immutable(&old["spec"], &["volumeMode"]);
        },
        check_status: |claim, _| {
            claim.at("status.capacity").map().for_each(|(_, amount)| _ = amount.non_negative_amount())
        },
        warn: |claim, old| {
            warn_claim_spec(claim.at("spec"));
            if !old.is_null() && claim["spec"]["resources"] != old["spec"]["resources"] {
                claim.at("spec.resources").only_stored("a volume is not resized");
            }
        },
        layout: vec![
            NAME,
            column("Status", Cell::Computed(super::phase)),
            column("Volume", Cell::Text("spec.volumeName")),
            column("Capacity", Cell::Computed(capacity)),
            column("Access Modes", Cell::Computed(|claim| super::access_modes(&claim["status"]["accessModes"]))),
            column("StorageClass", Cell::Computed(super::class_name)),
            column("VolumeAttributesClass", Cell::TextOr("spec.volumeAttributesClassName", UNSET)),
            AGE,
            column("VolumeMode", Cell::TextOr("spec.volumeMode", UNSET)).wide(),
        ],
        ..BuiltIn::controlled(kinds::PERSISTENT_VOLUME_CLAIM)
    }
}

fn capacity(claim: &Value) -> Value {
    if claim["spec"].has("volumeName") { claim.dig("status.capacity.storage").as_str().unwrap_or("0") } else { "" }
        .into()
}

pub(crate) fn default_claim(claim: &mut Value) {
    default_claim_spec(claim.member_mut("spec"));
    claim.member_mut("status").or("phase", "Pending");
}

pub(crate) fn default_claim_spec(spec: &mut Value) {
    spec.or("volumeMode", "Filesystem")
        .with("resources.requests", round_amounts)
        .with("resources.limits", round_amounts);
}

/// `dataSourceRef` is the general form of `dataSource`, which takes only claims and snapshots.
fn align_sources(spec: &mut Value) {
    let (source, reference) = (&spec["dataSource"], &spec["dataSourceRef"]);
    let is_known = matches!(
        (source["apiGroup"].text(), source["kind"].text()),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    match reference {
        Value::Null if is_known => spec.set("dataSourceRef", source.clone()),
        Value::Null => spec.omit("dataSource"),
        _ => spec.or("dataSource", reference.clone()),
    };
}

pub(crate) fn check_claim_spec(spec: Field) {
    super::check_offer(spec);
    spec.with("selector", selector::check);
    spec.at("resources").key("storage").holding(spec.dig("resources.requests.storage")).required().positive_amount();
    for key in SOURCES {
        spec.with(key, |source| {
            source.requires(&["name", "kind"]).at("apiGroup").unless_blank().is(DNS_SUBDOMAIN);
            if source["apiGroup"].is_blank() && source["kind"] != "PersistentVolumeClaim" {
                source.invalid("must be a PersistentVolumeClaim when it names no apiGroup");
            }
        });
    }
    if spec.present(&SOURCES).count() == 2 && spec["dataSource"] != spec["dataSourceRef"] {
        spec.invalid_text("dataSource", "must match dataSourceRef");
    }
}

fn check_update(spec: Field, old: &Value) {
    let (status, old) = (&old["status"], &old["spec"]);
    let mut free: Vec<&str> = ["volumeName", "storageClassName"].into_iter().filter(|key| !old.has(key)).collect();
    if status["phase"] == "Bound" {
        free.push("volumeAttributesClassName");
        if spec["resources"]["limits"] == old["resources"]["limits"] {
            free.push("resources");
        }
    }
    if !same_except(&spec, old, &free) {
        spec.forbidden(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
        );
    }
    let size = spec.at("resources.requests.storage");
    let is_lowered = size.quantity() < old.dig("resources.requests.storage").quantity();
    if is_lowered && size.quantity() <= status["capacity"]["storage"].quantity() {
        size.forbidden("field can not be less than status.capacity");
    }
}

pub(crate) fn warn_claim_spec(spec: Field) {
    pod::warn_fractional_bytes(spec.at("resources.requests").key("storage"));
    spec.at("dataSourceRef").only_stored("the built-in provisioner copies nothing, and leaves such a claim Pending");
    spec.at("volumeAttributesClassName").only_stored("volumes have no attributes to set");
    if spec["volumeMode"] == "Block" {
        spec.at("volumeMode").only_stored("block devices are not attached");
    }
}
