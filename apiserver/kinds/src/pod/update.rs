//! The little that may change in a pod once it exists.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::json::Json;
use serde_json::Value;

use super::placement::REQUIRED;
use super::{is_sidecar, resources, security, spec};
use crate::check::Field;
use crate::edit::{Edit, same_except};
use crate::format::{self, DNS_SUBDOMAIN, IP, QUALIFIED_NAME};

const LISTS: [&str; 2] = ["containers", "initContainers"];

pub(super) fn check(pod: Field, old: &Value) {
    check_annotations(pod.at("metadata.annotations"), &old["metadata"]["annotations"]);
    let (spec, old) = (pod.at("spec"), &old["spec"]);
    if spec.value == old {
        return;
    }
    if let Some(list) = LISTS.into_iter().find(|list| spec[list].items().len() != old[list].items().len()) {
        return spec.at(list).forbidden("pod updates may not add or remove containers");
    }
    let deadline = spec.at("activeDeadlineSeconds");
    if old["activeDeadlineSeconds"].as_i64().is_some_and(|was| deadline.as_i64().is_none_or(|is| is > was)) {
        deadline.invalid("may only be lowered once it is set");
    }
    check_tolerations_kept(spec.at("tolerations"), &old["tolerations"]);
    let gates: BTreeSet<&str> = old["schedulingGates"].items().iter().map(|gate| gate["name"].text()).collect();
    spec.each("schedulingGates", |gate| {
        if !gates.contains(gate["name"].text()) {
            gate.at("name").forbidden("scheduling gates may only be removed");
        }
    });

    let mut free = vec!["containers", "initContainers", "activeDeadlineSeconds", "tolerations", "schedulingGates"];
    if !gates.is_empty() && check_narrowed(spec, old) {
        free.extend(["nodeSelector", "affinity"]);
    }
    let same_containers = |list: &&str| {
        spec[list].items().iter().zip(old[list].items()).all(|(new, old)| same_except(new, old, &["image"]))
    };
    if !same_except(&spec, old, &free) || !LISTS.iter().all(same_containers) {
        spec.forbidden(
            "pod updates may not change fields other than `spec.containers[*].image`, `spec.initContainers[*].image`, \
             `spec.activeDeadlineSeconds` and `spec.tolerations` (additions only)",
        );
    }
}

fn check_annotations(annotations: Field, old: &Value) {
    for (key, _) in annotations.entries().chain(old.entries()) {
        let is_fixed = key.starts_with(security::APP_ARMOR_PREFIX) || key == "kubernetes.io/config.mirror";
        if is_fixed && annotations[key] != old[key] {
            annotations.key(key).forbidden("may not be added, changed or removed");
        }
    }
}

fn check_tolerations_kept(tolerations: Field, old: &Value) {
    let identity =
        |toleration: &Value| ["key", "operator", "value", "effect"].map(|key| toleration[key].text().to_owned());
    let kept: BTreeSet<_> = tolerations.items().iter().map(identity).collect();
    if old.items().iter().any(|toleration| !kept.contains(&identity(toleration))) {
        tolerations.forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
}

/// While gates hold a pod back, its choice of nodes may be narrowed. Returns whether its other affinity is unchanged.
fn check_narrowed(spec: Field, old: &Value) -> bool {
    if old["nodeSelector"].entries().any(|(key, value)| spec["nodeSelector"][key] != *value) {
        spec.at("nodeSelector").invalid("only additions to spec.nodeSelector are allowed");
    }
    let path = format!("affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms");
    let (terms, old_terms) = (spec.at(&path), old.dig(&path).items());
    if !old_terms.is_empty() && terms.items().len() != old_terms.len() {
        terms.invalid("terms may not be added or removed");
    } else {
        for (term, old) in terms.list().zip(old_terms) {
            if !["matchExpressions", "matchFields"].iter().all(|list| term[list].items().starts_with(old[list].items()))
            {
                term.invalid("requirements may only be added");
            }
        }
    }
    same_except(&spec["affinity"], &old["affinity"], &["nodeAffinity"])
}

pub(super) fn check_ephemeral_containers(pod: Field, old: &Value) {
    spec::check_pod(pod);
    let containers = pod.at("spec.ephemeralContainers");
    let by_name: BTreeMap<&str, &Value> = containers.items().iter().map(|item| (item["name"].text(), item)).collect();
    for old in old["spec"]["ephemeralContainers"].items() {
        if by_name.get(old["name"].text()) != Some(&old) {
            containers
                .forbidden(&format!("existing ephemeral container {} may not be changed or removed", old["name"]));
        }
    }
}

pub(super) fn check_resize(pod: Field, old: &Value) {
    spec::check_pod(pod);
    let (spec, old) = (pod.at("spec"), &old["spec"]);
    if resources::qos_class(&spec) != resources::qos_class(old) {
        spec.invalid_text(resources::qos_class(&spec), "Pod QOS Class may not change as a result of resizing");
    }
    for list in LISTS {
        let containers = spec.at(list);
        if crate::table::join_members(&containers, "name") != crate::table::join_members(&old[list], "name") {
            return containers.forbidden("containers may not be added, removed, renamed or reordered on resize");
        }
        for (container, old) in containers.list().zip(old[list].items()) {
            if list == "initContainers" && !is_sidecar(old) && container["resources"] != old["resources"] {
                spec.forbidden("resources for non-sidecar init containers are immutable");
            }
            for side in ["resources.requests", "resources.limits"] {
                if old.dig(side).entries().any(|(name, _)| !container.dig(side).has(name)) {
                    container.at(side).forbidden("a resource cannot be removed");
                }
                if !same_except(container.dig(side), old.dig(side), &["cpu", "memory"]) {
                    spec.forbidden("only cpu and memory resources are mutable");
                }
            }
        }
    }
}

pub(super) fn check_status(pod: Field, old: &Value) {
    check_annotations(pod.at("metadata.annotations"), &old["metadata"]["annotations"]);
    let status = pod.at("status");
    status.immutable(&old["status"], &["qosClass"]);
    status.at("nominatedNodeName").is(DNS_SUBDOMAIN);
    status.at("observedGeneration").non_negative();
    status.each("conditions", |condition| {
        condition.at("type").called("Type").must_be(QUALIFIED_NAME);
        condition.at("observedGeneration").non_negative();
    });
    for list in ["podIPs", "hostIPs"] {
        let addresses = status.at(list);
        addresses.list().for_each(|address| _ = address.text_is(address["ip"].text(), IP));
        let is_v4 = |index: usize| format::ip(addresses[index]["ip"].text()).map(|ip| ip.is_ipv4());
        if addresses.items().len() > 2 || (addresses.items().len() == 2 && is_v4(0) == is_v4(1)) {
            addresses.invalid("may specify no more than one IP for each IP family");
        }
    }
    check_stay_terminated(status.at("containerStatuses"), old);
}

/// A container that will not be restarted may not be reported as running again.
fn check_stay_terminated(statuses: Field, old: &Value) {
    let policy = old["spec"]["restartPolicy"].text();
    let is_final = |status: &&Value| {
        let ended = &status["state"]["terminated"];
        !ended.is_null() && (policy == "Never" || (policy == "OnFailure" && ended["exitCode"].int() == 0))
    };
    let old = old["status"]["containerStatuses"].items().iter();
    let finished: BTreeSet<&str> = old.filter(is_final).map(|status| status["name"].text()).collect();
    for status in statuses.list() {
        if finished.contains(status["name"].text()) && !status["state"].has("terminated") {
            status.at("state").forbidden("may not be transitioned to non-terminated state");
        }
    }
}
