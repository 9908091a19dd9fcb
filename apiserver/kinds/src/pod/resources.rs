//! Requests and limits: which are valid, what they add up to, and the class of service that they earn.

use std::collections::BTreeSet;

use kelpie_api::Quantity;
use kelpie_api::json::Json;
use serde_json::Value;

use super::is_sidecar;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::QUALIFIED_NAME;

const HUGE_PAGES: &str = "hugepages-";
/// What a quota counts in whole objects.
pub(crate) const COUNTED: [&str; 9] = [
    "pods",
    "resourcequotas",
    "services",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "services.nodeports",
    "services.loadbalancers",
];

/// Defined by Kubernetes, as opposed to a device that some vendor counts.
fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

pub(crate) fn can_overcommit(name: &str) -> bool {
    is_native(name) && !name.starts_with(HUGE_PAGES)
}

pub(crate) fn is_compute(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with(HUGE_PAGES)
}

pub(crate) fn check_container_resource(name: &str, amount: Field) {
    if is_compute(name) && !name.starts_with(HUGE_PAGES) {
        return;
    }
    amount.text_is(name, QUALIFIED_NAME);
    if !name.contains('/') && !is_compute(name) {
        amount.invalid_text(name, "must be a standard resource for containers, or have a domain");
    } else if !is_native(name) && name.starts_with("requests.") {
        amount.invalid_text(name, "an extended resource may not start with \"requests.\"");
    }
}

pub(crate) fn check_amount(name: &str, amount: Field) {
    amount.non_negative_amount();
    let is_counted = COUNTED.contains(&name) || (!is_native(name) && !name.starts_with("requests."));
    if is_counted && amount.quantity().is_some_and(|amount| !amount.is_whole()) {
        amount.invalid("must be an integer");
    }
}

pub(super) fn check(resources: Field, claims: &BTreeSet<&str>) {
    if !resources.is_blank() {
        check_amounts(resources, check_container_resource);
        resources.with("claims", |used| check_claims(used, claims));
    }
}

pub(crate) fn check_overhead(overhead: Field) {
    let as_limits = serde_json::json!({ "limits": overhead.value });
    check_amounts(overhead.holding(&as_limits), check_container_resource);
}

fn check_amounts(resources: Field, check_name: fn(&str, Field)) {
    let (limits, requests) = (resources.at("limits"), resources.at("requests"));
    let (mut has_pages, mut has_cpu_or_memory) = (false, false);
    for (name, amount) in limits.map().chain(requests.map()) {
        check_name(name, amount);
        check_amount(name, amount);
        has_cpu_or_memory |= matches!(name, "cpu" | "memory");
        if let Some(size) = name.strip_prefix(HUGE_PAGES) {
            has_pages = true;
            let size = size.parse::<Quantity>().ok().filter(|size| size.is_whole() && size.units() > 0);
            if size.zip(amount.quantity()).is_none_or(|(size, amount)| amount.units() % size.units() != 0) {
                amount.invalid("must be a whole number of pages");
            }
        }
    }
    if has_pages && !has_cpu_or_memory {
        resources.forbidden("HugePages require cpu or memory");
    }
    for (name, request) in requests.value.entries().filter(|(name, request)| **request != limits[*name]) {
        let (shown, limit) = (requests.holding(request), &limits[name]);
        match (limit.quantity(), can_overcommit(name)) {
            (None, false) => limits.missing(&format!("{name} cannot be overcommitted, so it needs a limit")),
            (most, false) if request.quantity() != most => {
                shown.invalid(&format!("must be equal to {name} limit of {}", limit.text()));
            }
            (most @ Some(_), true) if request.quantity() > most => {
                shown.invalid(&format!("must be less than or equal to {name} limit of {}", limit.text()));
            }
            _ => {}
        }
    }
}

fn check_claims(used: Field, claims: &BTreeSet<&str>) {
    let mut seen = BTreeSet::new();
    for claim in used.list() {
        let name = claim.at("name").text();
        claim.at("request").is(crate::format::DNS_LABEL);
        if name.is_empty() {
            claim.missing("");
        } else if seen.contains(&(name, "")) || !seen.insert((name, claim.at("request").text())) {
            claim.duplicate();
        }
        if !name.is_empty() && !claims.contains(name) {
            claim.not_found();
        }
    }
}

pub(super) fn check_pod_level(resources: Field, spec: Field, claims: &BTreeSet<&str>) {
    resources.at("claims").forbid("claims may not be set for the pod as a whole");
    resources.with("claims", |used| check_claims(used, claims));
    check_amounts(resources, |name, amount| {
        let is_known = amount.passes(|amount| check_container_resource(name, amount));
        if is_known && !is_pod_level(name) {
            amount.holding(&name.into()).unsupported(&["cpu", "hugepages-", "memory"]);
        }
    });
    // A fixed set of names keeps the work linear, however many a bad request lists.
    for name in ["cpu", "memory"] {
        let requests = resources.at("requests");
        if requests.has(name) && total(&spec, "requests", name) > requests[name].quantity() {
            requests.key(name).invalid("must be at least the sum of the containers' requests");
        }
        let Some(most) = resources["limits"][name].quantity() else { continue };
        let containers = resources.at("containers").holding(&spec.value["containers"]);
        for container in containers.list() {
            let limit = &container["resources"]["limits"][name];
            if limit.quantity() > Some(most) {
                container.key(name).at("limits").holding(limit).invalid("must not exceed the pod's limit");
            }
        }
    }
}

/// The most that a pod's containers ask for at any one time; `None` if none of them names the resource.
pub(super) fn total(spec: &Value, list: &str, name: &str) -> Option<Quantity> {
    let amount = |container: &Value| container["resources"][list][name].quantity();
    let add =
        |sum: Option<Quantity>, more: Option<Quantity>| sum.into_iter().chain(more).reduce(Quantity::saturating_add);
    let (mut running, mut peak) = (None, None);
    for container in spec["initContainers"].items() {
        let during = add(running, amount(container));
        peak = peak.max(during);
        if is_sidecar(container) {
            running = during;
        }
    }
    spec["containers"].items().iter().map(amount).fold(running, add).max(peak)
}

pub(super) fn qos_class(spec: &Value) -> &'static str {
    let own = Some(&spec["resources"]).filter(|own| !own["limits"].is_blank() || !own["requests"].is_blank());
    let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    let of_containers = containers.map(|container| &container["resources"]).filter(|_| own.is_none());
    let (mut asks, mut is_exact) = (false, true);
    for resources in own.into_iter().chain(of_containers) {
        for name in ["cpu", "memory"] {
            let positive = |list: &str| resources[list][name].quantity().filter(|amount| *amount > Quantity::default());
            let (request, limit) = (positive("requests"), positive("limits"));
            asks |= request.or(limit).is_some();
            is_exact &= limit.is_some() && request == limit;
        }
    }
    match (asks, is_exact) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}

/// Whether a pod may set the resource for its containers together.
pub(super) fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with(HUGE_PAGES)
}
