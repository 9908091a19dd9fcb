//! StorageClass, and the kinds that CSI drivers install.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use super::volume::LOCAL_DRIVER;
use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{ANY_CASE_QUALIFIED_NAME, DNS_SUBDOMAIN, DRIVER_NAME, QUALIFIED_NAME};
use crate::table::{self, AGE, CREATED_AT, Cell, NAME, UNSET, column};

const GROUP: &str = "storage.k8s.io";
const NO_DRIVERS: Option<&str> = Some("nodes do not call CSI drivers");

pub(super) fn kinds() -> Vec<BuiltIn> {
    vec![storage_class(), attributes_class(), driver(), node_drivers(), capacity(), attachment()]
}

fn storage_class() -> BuiltIn {
    BuiltIn {
        short_names: &["sc"],
        returns_deleted: true,
        defaults: |class| _ = class.or("reclaimPolicy", "Delete").or("volumeBindingMode", "Immediate"),
        check,
        check_update: |class, old| {
            class.frozen(old, &["parameters", "provisioner", "reclaimPolicy"], "may not be changed in an update");
            class.immutable(old, &["volumeBindingMode"]);
        },
        warn: |class, _| warn(class),
        layout: vec![
            column("Name", Cell::Computed(marked_name)),
            column("Provisioner", Cell::Text("provisioner")),
            column("ReclaimPolicy", Cell::Text("reclaimPolicy")),
            column("VolumeBindingMode", Cell::Text("volumeBindingMode")),
            column("AllowVolumeExpansion", Cell::Flag("allowVolumeExpansion")).typed("string"),
            AGE,
        ],
        ..BuiltIn::plain(kinds::STORAGE_CLASS)
    }
}

fn marked_name(class: &Value) -> Value {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let is_default = marks.iter().any(|mark| class["metadata"]["annotations"][mark] == "true");
    format!("{}{}", class["metadata"]["name"].text(), if is_default { " (default)" } else { "" }).into()
}

fn check(class: Field) {
    class.at("provisioner").required().is(ANY_CASE_QUALIFIED_NAME);
    class.at("reclaimPolicy").unless_blank().one_of(&["Delete", "Retain"]);
    class.at("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
    if class["parameters"].has("") {
        class.at("parameters").invalid_text("", "a key may not be empty");
    }
    class.each("allowedTopologies", |term| {
        let mut keys = BTreeSet::new();
        term.each("matchLabelExpressions", |expression| {
            expression.at("key").must_be(QUALIFIED_NAME).unique(&mut keys);
            let mut values = BTreeSet::new();
            expression.requires(&["values"]).each("values", |value| _ = value.unique(&mut values));
        });
    });
}

fn warn(class: Field) {
    match class["provisioner"].text() {
        LOCAL_DRIVER => {
            for key in ["parameters", "mountOptions", "allowVolumeExpansion", "allowedTopologies"] {
                class.at(key).only_stored("a volume is a plain folder on its pod's node");
            }
        }
        "kubernetes.io/no-provisioner" => {}
        _ => class.at("provisioner").only_stored("volumes of this class are made only if you run that provisioner"),
    }
}

fn attributes_class() -> BuiltIn {
    BuiltIn {
        short_names: &["vac"],
        returns_deleted: true,
        check: |class| _ = class.requires(&["parameters"]).at("driverName").required().is(ANY_CASE_QUALIFIED_NAME),
        check_update: |class, old| {
            _ = class.frozen(old, &["driverName", "parameters"], "may not be changed in an update")
        },
        only_stored: NO_DRIVERS,
        layout: vec![NAME, column("DriverName", Cell::Text("driverName")), AGE],
        ..BuiltIn::plain(Kind::cluster(GROUP, "v1", "VolumeAttributesClass", "volumeattributesclasses"))
    }
}

fn driver() -> BuiltIn {
    let audiences =
        |driver: &Value| table::or(table::join_members(&driver["spec"]["tokenRequests"], "audience"), UNSET);
    BuiltIn {
        unconditional_update: false,
        returns_deleted: true,

        gated: &["spec.nodeAllocatableUpdatePeriodSeconds"],
        defaults: |driver| {
            let spec =
                driver.member_mut("spec").or("attachRequired", true).or("fsGroupPolicy", "ReadWriteOnceWithFSType");
            spec.or("volumeLifecycleModes", json!(["Persistent"]));
            for flag in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
                spec.or(flag, false);
            }
        },
        check: |driver| {
            driver.at("spec.fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
            let mut audiences = BTreeSet::new();
            driver.each("spec.tokenRequests", |request| {
                request.at("audience").unique(&mut audiences);
                request.at("expirationSeconds").between(600..=1 << 32);
            });
            let modes = driver.at("spec.volumeLifecycleModes");
            modes.items().iter().for_each(|mode| _ = modes.holding(mode).one_of(&["Persistent", "Ephemeral"]));
        },
        check_update: |driver, old| _ = driver.immutable(old, &["spec.attachRequired", "spec.volumeLifecycleModes"]),
        only_stored: NO_DRIVERS,
        layout: vec![
            NAME,
            column("AttachRequired", Cell::Flag("spec.attachRequired")),
            column("PodInfoOnMount", Cell::Flag("spec.podInfoOnMount")),
            column("StorageCapacity", Cell::Flag("spec.storageCapacity")),
            column("TokenRequests", Cell::Computed(audiences)),
            column("RequiresRepublish", Cell::Flag("spec.requiresRepublish")),
            column("Modes", Cell::Computed(|driver| table::join(&driver["spec"]["volumeLifecycleModes"]).into())),
            AGE,
        ],
        ..BuiltIn::plain(Kind::cluster(GROUP, "v1", "CSIDriver", "csidrivers"))
    }
}

fn node_drivers() -> BuiltIn {
    BuiltIn {
        unconditional_update: false,
        returns_deleted: true,
        check: |node| {
            let mut names = BTreeSet::new();
            node.each("spec.drivers", |driver| {
                _ = driver.requires(&["name", "nodeID"]).at("name").max_bytes(63).is(DRIVER_NAME).unique(&mut names)
            });
        },
        only_stored: NO_DRIVERS,
        layout: vec![NAME, column("Drivers", Cell::Count("spec.drivers")), AGE],
        ..BuiltIn::plain(Kind::cluster(GROUP, "v1", "CSINode", "csinodes"))
    }
}

fn capacity() -> BuiltIn {
    BuiltIn {
        unconditional_update: false,
        check: |capacity| {
            capacity.with("nodeTopology", crate::selector::check).at("storageClassName").must_be(DNS_SUBDOMAIN);
            capacity.at("capacity").non_negative_amount();
        },
        check_update: |capacity, old| _ = capacity.immutable(old, &["nodeTopology", "storageClassName"]),
        only_stored: NO_DRIVERS,
        layout: vec![NAME, CREATED_AT],
        ..BuiltIn::plain(Kind::namespaced(GROUP, "v1", "CSIStorageCapacity", "csistoragecapacities"))
    }
}

fn attachment() -> BuiltIn {
    BuiltIn {
        generation: false,
        unconditional_update: false,
        returns_deleted: true,
        first_status: Some(|| json!({ "attached": false })),
        check: |attachment| {
            attachment.at("spec.attacher").max_bytes(63).is(DRIVER_NAME);
            attachment.at("spec.source.persistentVolumeName").is(DNS_SUBDOMAIN);
            attachment.requires(&["spec.attacher", "spec.source"]).at("spec.nodeName").must_be(DNS_SUBDOMAIN);
        },
        check_update: |attachment, old| _ = attachment.immutable(old, &["spec"]),
        only_stored: NO_DRIVERS,
        layout: vec![
            NAME,
            column("Attacher", Cell::Text("spec.attacher")),
            column("PV", Cell::Text("spec.source.persistentVolumeName")),
            column("Node", Cell::Text("spec.nodeName")),
            column("Attached", Cell::Flag("status.attached")),
            AGE,
        ],
        ..BuiltIn::controlled(Kind::cluster(GROUP, "v1", "VolumeAttachment", "volumeattachments"))
    }
}
