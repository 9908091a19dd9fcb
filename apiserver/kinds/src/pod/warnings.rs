//! What is valid in a pod and still probably not what its author wants.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use serde_json::Value;

use super::placement::{PREFERRED, REQUIRED};
use super::{each_container, security, volume};
use crate::check::Field;
use crate::edit::Edit;

/// The kinds of volume that the node agent mounts.
const MOUNTED: [&str; 7] =
    ["emptyDir", "hostPath", "secret", "configMap", "downwardAPI", "projected", "persistentVolumeClaim"];

const WILL_NOT_START: &str = "nodes cannot provide it, so the pod will not start";

/// Fields that nothing in Kelpie carries out, and what follows from that.
const UNUSED_IN_SPEC: &[(&str, &str)] = &[
    ("resourceClaims", "no devices are allocated"),
    ("resources.limits", "only the containers' own limits are enforced"),
    ("runtimeClassName", WILL_NOT_START),
    ("securityContext.fsGroupChangePolicy", "volumes get their group in the same way under either policy"),
];
const UNUSED_IN_CONTAINER: &[(&str, &str)] = &[
    ("volumeDevices", "block devices are not attached"),
    ("resizePolicy", "new resources apply when the container next starts"),
];
const UNUSED_IN_SECURITY_CONTEXT: &[(&str, &str)] =
    &[("seLinuxOptions", WILL_NOT_START), ("windowsOptions", "there are no Windows nodes")];

const RENAMED_NODE_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

pub(super) fn pod(pod: Field, old: &Value) {
    if pod["spec"]["ephemeralContainers"] != old["spec"]["ephemeralContainers"] {
        pod.at("spec.ephemeralContainers").only_stored("ephemeral containers are not started");
    }
    if !old.is_null() && resources_differ(&pod, old) {
        pod.at("spec").warn("new resources apply when each container next starts");
    }
    // A spec hardly changes, and a controller's pods repeat the template that was already warned about.
    if !old.is_null() || super::is_controlled(&pod) {
        return;
    }
    if pod["spec"]["restartPolicy"] == "Always" {
        pod.warn("this pod has no controller, so nothing will recreate it if its node dies; a Deployment would");
    }
    super::warn_name(pod, old);
    template(pod);
}

fn resources_differ(new: &Value, old: &Value) -> bool {
    super::containers(&new["spec"])
        .zip(super::containers(&old["spec"]))
        .any(|(new, old)| new["resources"] != old["resources"])
}

pub(super) fn template(template: Field) {
    for (key, annotation) in template.at("metadata.annotations").map() {
        if security::is_seccomp_annotation(key) {
            annotation.warn("non-functional in v1.27+; use the \"seccompProfile\" field instead");
        } else if key.starts_with(security::APP_ARMOR_PREFIX) {
            annotation.warn("deprecated since v1.30; use the \"appArmorProfile\" field instead");
        } else if key == "scheduler.alpha.kubernetes.io/critical-pod" {
            annotation.warn("non-functional in v1.16+; use the \"priorityClassName\" field instead");
        }
    }
    let spec = template.at("spec");
    warn_unused(spec, UNUSED_IN_SPEC);
    warn_unused(spec.at("securityContext"), UNUSED_IN_SECURITY_CONTEXT);
    warn_refused(spec.at("securityContext.supplementalGroupsPolicy"), "Strict");
    if spec["hostUsers"] == false {
        spec.at("hostUsers").holding(&true.into()).only_stored(WILL_NOT_START);
    }
    placement(spec);
    spec.each("volumes", |volume| {
        for kind in volume.present(volume::SOURCES).filter(|kind| !MOUNTED.contains(kind)) {
            volume.at(kind).only_stored(WILL_NOT_START);
        }
        warn_refused(volume.at("emptyDir.medium"), "HugePages");
        if volume["emptyDir"]["medium"] != "Memory" {
            volume.at("emptyDir.sizeLimit").only_stored("only a volume in memory is limited in size");
        }
        for files in ["secret.items", "configMap.items", "downwardAPI.items"] {
            warn_repeats(volume.at(files), "path", "overlapping paths: more than one file is");
        }
    });
    warn_repeats(spec.at("imagePullSecrets"), "name", "duplicate name");
    warn_repeats(spec.at("hostAliases"), "ip", "duplicate ip");
    spec.each("imagePullSecrets", |secret| {
        if !secret.has("name") {
            secret.at("name").warn("invalid empty name \"\"");
        }
    });
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.at("terminationGracePeriodSeconds").warn("must be >= 0; a negative value is treated as 1");
    }
    let (mut numbers, mut names) = (BTreeSet::new(), BTreeSet::new());
    each_container(spec, &mut |container| {
        self::container(container);
        container.each("ports", |port| {
            let at = |key| port.at(key).text();
            if !numbers.insert((port["containerPort"].int(), at("protocol"), port["hostPort"].int(), at("hostIP"))) {
                port.warn("duplicate port definition");
            }
            if port.has("name") && !names.insert(at("name")) {
                port.warn(&format!("duplicate port name {}; Services and probes will use the first", port["name"]));
            }
        });
    });
}

fn container(container: Field) {
    warn_unused(container, UNUSED_IN_CONTAINER);
    warn_unused(container.at("securityContext"), UNUSED_IN_SECURITY_CONTEXT);
    container.each("volumeMounts", |mount| warn_refused(mount.at("recursiveReadOnly"), "Enabled"));
    if container["securityContext"]["procMount"] == "Unmasked" {
        container.at("securityContext.procMount").only_stored("/proc stays masked");
    }
    for (_, limit) in container.at("resources.limits").map().filter(|(name, _)| !matches!(*name, "cpu" | "memory")) {
        limit.only_stored("only limits of CPU and memory are enforced");
    }
    warn_repeats(container.at("env"), "name", "hides previous definition of");
    for list in ["resources.limits", "resources.requests"] {
        for name in ["memory", "ephemeral-storage"] {
            super::warn_fractional_bytes(container.at(list).key(name));
        }
    }
}

fn placement(spec: Field) {
    let warn_renamed = |label: &str, field: Field| {
        if let Some((_, successor)) = RENAMED_NODE_LABELS.iter().find(|(old, _)| *old == label) {
            field.warn(&format!("{label} is deprecated; use {successor:?} instead"));
        }
    };
    spec.at("nodeSelector").map().for_each(|(label, field)| warn_renamed(label, field));
    spec.at("affinity.nodeAffinity").at(REQUIRED).each("nodeSelectorTerms", |term| {
        term.each("matchExpressions", |term| warn_renamed(term["key"].text(), term.at("key")));
    });
    for side in ["affinity.podAffinity", "affinity.podAntiAffinity"] {
        spec.at(side)
            .each(REQUIRED, warn_selects_nothing)
            .each(PREFERRED, |weighted| warn_selects_nothing(weighted.at("podAffinityTerm")));
    }
    spec.each("topologySpreadConstraints", |constraint| {
        warn_renamed(constraint["topologyKey"].text(), constraint.at("topologyKey"));
        warn_selects_nothing(constraint);
    });
}

fn warn_selects_nothing(term: Field) {
    if !term.has("labelSelector") {
        term.at("labelSelector").warn("a null labelSelector results in matching no pod");
    }
}

fn warn_unused(holder: Field, unused: &[(&str, &str)]) {
    for (path, consequence) in unused {
        holder.at(path).unless_blank().only_stored(consequence);
    }
}

fn warn_refused(field: Field, choice: &str) {
    if field.text().starts_with(choice) {
        field.only_stored(WILL_NOT_START);
    }
}

fn warn_repeats(list: Field, key: &str, complaint: &str) {
    let mut seen = BTreeSet::new();
    for item in list.list().filter(|item| !seen.insert(item.value[key].text())) {
        item.warn(&format!("{complaint} {}", item[key]));
    }
}
