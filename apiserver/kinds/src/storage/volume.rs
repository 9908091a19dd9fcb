//! PersistentVolume.

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_api::time::Time;
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::{Edit, round_amounts};
use crate::format::{DNS_LABEL, DNS_SUBDOMAIN};
use crate::pod::{self, volume};
use crate::selector;
use crate::table::{AGE, Cell, NAME, UNSET, column};

/// In upstream's order, which decides which of two sources is the extra one.
const SOURCES: &[&str] = &[
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "nfs",
    "glusterfs",
    "flocker",
    "rbd",
    "quobyte",
    "cephfs",
    "iscsi",
    "cinder",
    "fc",
    "flexVolume",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];
/// The driver of the volumes that Kelpie provisions itself.
pub(super) const LOCAL_DRIVER: &str = "local.kelpie.dev";

pub(super) fn volume() -> BuiltIn {
    BuiltIn {
        short_names: &["pv"],
        generation: false,
        returns_deleted: true,
        defaults: |object| {
            let spec =
                object.member_mut("spec").or("persistentVolumeReclaimPolicy", "Retain").or("volumeMode", "Filesystem");
            volume::default_disk(spec.with("capacity", round_amounts));
            object.member_mut("status").or("phase", "Pending");
        },
        on_create: start_pending,
        check: |object| check(object.at("spec")),
        check_update: |object, old| check_update(object, &old["spec"]),
        warn: |object, _| warn(object.at("spec")),
        layout: vec![
            NAME,
            column("Capacity", Cell::TextOr("spec.capacity.storage", "0")),
            column("Access Modes", Cell::Computed(|object| super::access_modes(&object["spec"]["accessModes"]))),
            column("Reclaim Policy", Cell::Text("spec.persistentVolumeReclaimPolicy")),
            column("Status", Cell::Computed(super::phase)),
            column("Claim", Cell::Computed(claim)),
            column("StorageClass", Cell::Computed(super::class_name)),
            column("VolumeAttributesClass", Cell::TextOr("spec.volumeAttributesClassName", UNSET)),
            column("Reason", Cell::Text("status.reason")),
            AGE,
            column("VolumeMode", Cell::TextOr("spec.volumeMode", UNSET)).wide(),
        ],
        ..BuiltIn::controlled(kinds::PERSISTENT_VOLUME)
    }
}

fn start_pending(object: &mut Value, now: Timestamp) {
    object.set("status", json!({ "phase": "Pending", "lastPhaseTransitionTime": Time::from(now) }));
}

fn claim(object: &Value) -> Value {
    let claim = &object["spec"]["claimRef"];
    if claim.is_null() { "".into() } else { format!("{}/{}", claim["namespace"].text(), claim["name"].text()).into() }
}

fn check(spec: Field) {
    super::check_offer(spec);
    let capacity = spec.at("capacity");
    capacity.required().map().for_each(|(_, amount)| _ = amount.positive_amount());
    if !capacity.has("storage") || capacity.entries().count() > 1 {
        capacity.unsupported(&["storage"]);
    }
    let reclaim = spec.at("persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
    if *reclaim == "Recycle" && spec["hostPath"]["path"] == "/" {
        reclaim.forbidden("may not be 'Recycle' for a hostPath mount of '/'");
    }
    spec.with("nodeAffinity", |affinity| match affinity.at("required") {
        required if required.is_null() => required.missing(""),
        required => selector::check_node_selector(required),
    });
    if let Some(kind) = spec.choice(SOURCES, "volume type") {
        volume::check_source(kind, spec.at(kind));
    }
    if spec.has("local") && !spec.has("nodeAffinity") {
        spec.at("nodeAffinity").missing("Local volume requires node affinity");
    }
    spec.with("csi", |csi| {
        csi.at("volumeHandle").required();
        for (key, _) in csi.entries().filter(|(key, _)| key.ends_with("SecretRef")) {
            csi.at(key).at("name").required().is(DNS_SUBDOMAIN);
            csi.at(key).at("namespace").required().is(DNS_LABEL);
        }
    });
    if spec.has("volumeAttributesClassName") {
        spec.requires(&["volumeAttributesClassName", "csi"]);
    }
}

fn check_update(object: Field, old: &Value) {
    let spec = object.at("spec");
    if SOURCES.iter().any(|source| spec[source] != old[source]) {
        spec.at("persistentvolumesource").forbidden("spec.persistentvolumesource is immutable after creation");
    }
    if old.has("volumeAttributesClassName") && !spec.has("volumeAttributesClassName") {
        spec.at("volumeAttributesClassName").forbidden("may not be removed");
    }
    // Upstream leaves `spec` out of these paths.
    object
        .holding(&spec)
        .immutable(old, if old.has("nodeAffinity") { &["volumeMode", "nodeAffinity"] } else { &["volumeMode"] });
}

fn warn(spec: Field) {
    pod::warn_fractional_bytes(spec.at("capacity").key("storage"));
    let is_mounted = |kind: &&str| matches!(*kind, "hostPath" | "local") || spec[kind]["driver"] == LOCAL_DRIVER;
    for kind in spec.present(SOURCES).filter(|kind| !is_mounted(kind)) {
        spec.at(kind).only_stored("only hostPath and local volumes can be mounted");
    }
    spec.at("mountOptions").only_stored("a volume is a folder of its node, mounted as it is");
    if spec["persistentVolumeReclaimPolicy"] == "Recycle" {
        spec.at("persistentVolumeReclaimPolicy").only_stored("a released volume keeps its data, and becomes Failed");
    }
}
