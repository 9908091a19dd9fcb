//! The sources of volumes, in pods and in PersistentVolumes.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::json::Json;
use serde_json::Value;

use super::environment::{FILE_FIELDS, check_field_reference, check_resource_reference};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{ABSOLUTE_PATH, DESCENDING_PATH, DNS_LABEL, DRIVER_NAME, NO_BACKSTEPS, VOLUME_FILE};
use crate::{metadata, storage};

/// In upstream's order, which decides which of two sources is the extra one.
pub(super) const SOURCES: &[&str] = &[
    "emptyDir",
    "hostPath",
    "gitRepo",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "secret",
    "nfs",
    "iscsi",
    "glusterfs",
    "flocker",
    "persistentVolumeClaim",
    "rbd",
    "cinder",
    "cephfs",
    "quobyte",
    "downwardAPI",
    "fc",
    "flexVolume",
    "configMap",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "storageos",
    "projected",
    "scaleIO",
    "csi",
    "ephemeral",
];

/// Defaults for the sources that pods and PersistentVolumes have in common.
pub(crate) fn default_disk(volume: &mut Value) {
    volume
        .with("hostPath", |source| _ = source.or("type", ""))
        .with("iscsi", |source| _ = source.or("iscsiInterface", "default"))
        .with("rbd", |source| _ = source.or("pool", "rbd").or("user", "admin").or("keyring", "/etc/ceph/keyring"))
        .with("scaleIO", |source| _ = source.or("storageMode", "ThinProvisioned").or("fsType", "xfs"))
        .with("azureDisk", |source| {
            source.or("cachingMode", "ReadWrite").or("kind", "Shared").or("fsType", "ext4").or("readOnly", false);
        });
}

/// Returns the valid volumes by name.
pub(super) fn check_all<'v>(spec: Field<'v, '_>) -> BTreeMap<&'v str, &'v Value> {
    let mut valid = BTreeMap::new();
    spec.each("volumes", |volume| {
        let name = volume.at("name");
        let is_valid = volume.passes(|volume| {
            name.required().is(DNS_LABEL);
            if valid.contains_key(name.text()) {
                name.duplicate();
            }
            if let Some(kind) = volume.choice(SOURCES, "volume type") {
                check_source(kind, volume.at(kind));
            }
        });
        if is_valid {
            valid.insert(name.text(), volume.value);
        }
    });
    valid
}

pub(crate) fn check_source(kind: &str, source: Field) {
    let source = if kind == "gcePersistentDisk" { source.called("persistentDisk") } else { source };
    source.requires(required_members(kind));
    source.at("defaultMode").between(0..=0o777);
    match kind {
        "secret" | "configMap" => _ = source.each("items", check_key_file),
        "downwardAPI" => check_downward_files(source),
        "projected" => check_projections(source),
        "emptyDir" if source["sizeLimit"].text().starts_with('-') => {
            source.at("sizeLimit").forbidden("must not be negative");
        }
        "hostPath" if source["path"].is_blank() => {}
        "hostPath" => {
            source.at("path").is(NO_BACKSTEPS);
            let types =
                ["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];
            source.at("type").one_of(&types);
        }
        "local" => _ = source.at("path").is(NO_BACKSTEPS),
        "gitRepo" => _ = source.at("directory").is(DESCENDING_PATH),
        "nfs" => _ = source.at("path").is(ABSOLUTE_PATH),
        "csi" => {
            source.at("driver").max_bytes(63).is(DRIVER_NAME);
            source.with("nodePublishSecretRef", |secret| _ = secret.at("name").required());
        }
        "ephemeral" => check_ephemeral(source.at("volumeClaimTemplate")),
        _ => check_disk(kind, source),
    }
}

fn required_members(kind: &str) -> &'static [&'static str] {
    match kind {
        "hostPath" | "local" => &["path"],
        "gitRepo" => &["repository"],
        "gcePersistentDisk" => &["pdName"],
        "awsElasticBlockStore" | "cinder" | "portworxVolume" => &["volumeID"],
        "secret" => &["secretName"],
        "configMap" => &["name"],
        "nfs" => &["server", "path"],
        "iscsi" => &["targetPortal", "iqn"],
        "glusterfs" => &["endpoints", "path"],
        "persistentVolumeClaim" => &["claimName"],
        "rbd" => &["monitors", "image"],
        "cephfs" => &["monitors"],
        "quobyte" => &["registry", "volume"],
        "flexVolume" | "csi" => &["driver"],
        "azureFile" => &["secretName", "shareName"],
        "vsphereVolume" => &["volumePath"],
        "photonPersistentDisk" => &["pdID"],
        "azureDisk" => &["diskName", "diskURI"],
        "storageos" => &["volumeName"],
        "scaleIO" => &["gateway", "system", "volumeName"],
        _ => &[],
    }
}

/// Network disks, which Kelpie stores and does not mount.
fn check_disk(kind: &str, source: Field) {
    source.at("partition").between(0..=255);
    source.at("lun").between(0..=255);
    match kind {
        "iscsi" => {
            let name = source.at("iqn");
            if !name.is_blank() && !["iqn", "eui", "naa"].iter().any(|prefix| name.text().starts_with(prefix)) {
                name.invalid("must start with iqn, eui or naa");
            }
            if (source.has("chapAuthDiscovery") || source.has("chapAuthSession")) && !source.has("secretRef") {
                source.at("secretRef").missing("CHAP needs a secret");
            }
        }
        "fc" => match (source.has("targetWWNs"), source.has("wwids")) {
            (false, false) => source.at("targetWWNs").missing("must have either targetWWNs or wwids"),
            (true, true) => source.at("targetWWNs").invalid("may not be set together with wwids"),
            (true, false) => _ = source.at("lun").required(),
            (false, true) => {}
        },
        "flocker" => match source.present(&["datasetName", "datasetUUID"]).count() {
            0 => source.missing("must have either datasetName or datasetUUID"),
            1 => {}
            _ => source.invalid("may not have both datasetName and datasetUUID"),
        },
        "azureDisk" => {
            source.at("cachingMode").one_of(&["None", "ReadOnly", "ReadWrite"]);
            let start = match source.at("kind").one_of(&["Dedicated", "Managed", "Shared"]).text() {
                "Managed" => "/subscriptions/",
                _ => "https://",
            };
            if !source["diskURI"].text().starts_with(start) {
                source.at("diskURI").unsupported(&[&format!("{start}...")]);
            }
        }
        "cinder" | "storageos" => _ = source.with("secretRef", |secret| _ = secret.at("name").required()),
        _ => {}
    }
}

fn check_ephemeral(template: Field) {
    if template.is_null() {
        return template.missing("");
    }
    let meta = template.at("metadata");
    metadata::check_annotations(meta.at("annotations"));
    metadata::check_labels(meta.at("labels"));
    for (key, _) in meta.entries().filter(|(key, _)| !matches!(key.as_str(), "labels" | "annotations")) {
        meta.at(key).forbid("cannot be set");
    }
    storage::check_claim_spec(template.at("spec"));
}

fn check_file(file: Field) {
    file.at("path").required().is(VOLUME_FILE);
    file.at("mode").between(0..=0o777);
}

fn check_key_file(file: Field) {
    file.at("key").required();
    check_file(file);
}

/// Upstream reports these without the file's index.
fn check_downward_files(source: Field) {
    source["items"].items().iter().for_each(|file| check_downward_file(source.holding(file)));
}

fn check_downward_file(file: Field) {
    check_file(file);
    match (file.at("fieldRef"), file.at("resourceFieldRef")) {
        (field, resource) if field.is_null() && resource.is_null() => {
            file.missing("needs fieldRef or resourceFieldRef")
        }
        (field, resource) if field.is_null() => match resource.at("containerName") {
            container if container.is_blank() => container.missing(""),
            _ => check_resource_reference(resource),
        },
        (field, resource) => {
            check_field_reference(field, FILE_FIELDS);
            if !resource.is_null() {
                file.invalid("fieldRef and resourceFieldRef can not be specified simultaneously");
            }
        }
    }
}

fn check_projections(projected: Field) {
    const KINDS: [&str; 4] = ["secret", "configMap", "downwardAPI", "serviceAccountToken"];
    let mut paths = BTreeSet::new();
    projected.each("sources", |source| {
        for kind in source.present(&KINDS) {
            let projection = source.at(kind);
            match kind {
                "serviceAccountToken" => {
                    projection.at("expirationSeconds").between(600..=1 << 32);
                    projected.at("path").holding(&projection["path"]).required().is(VOLUME_FILE);
                }
                "downwardAPI" => check_downward_files(projection),
                _ => _ = projection.requires(&["name"]).each("items", check_key_file),
            }
            for path in projection.value["items"].items().iter().map(|item| item["path"].text()) {
                if !path.is_empty() && !paths.insert(path) {
                    projected.invalid_text(path, "conflicting duplicate paths");
                }
            }
        }
        if source.present(&KINDS).count() > 1 {
            source.forbidden("may not specify more than 1 volume type per source");
        }
    });
}
