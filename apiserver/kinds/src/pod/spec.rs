//! What makes a pod's spec valid, apart from its containers, volumes, placement and security.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use serde_json::Value;

use super::{container, each_container, placement, resources, security, volume};
use crate::check::{Field, MAX_INT32};
use crate::edit::Edit;
use crate::format::{DNS_LABEL, DNS_SUBDOMAIN, Format, IP, QUALIFIED_NAME};

pub(super) fn check_pod(pod: Field) {
    let spec = pod.at("spec");
    check_annotations(pod.at("metadata.annotations"), &spec);
    check(spec, true);
    // A template may hold a blank image, for a tool to fill in.
    each_container(spec, &mut |container| {
        let image = container.at("image");
        if image.text().trim().len() != image.text().len() {
            image.invalid("must not have leading or trailing whitespace");
        }
    });
    if !spec.has("serviceAccountName") {
        spec.each("volumes", |volume| {
            volume.each("projected.sources", |source| {
                source.at("serviceAccountToken").forbid("a token needs the pod to have a serviceAccountName");
            });
        });
    }
}

pub(super) fn check_new_pod(pod: Field) {
    let spec = pod.at("spec");
    spec.at("ephemeralContainers").forbid("cannot be set on create; use the ephemeralcontainers subresource");
    if spec.has("schedulingGates") {
        spec.at("nodeName").forbid("cannot be set until all schedulingGates have been cleared");
    }
}

pub(super) fn check_annotations(annotations: Field, spec: &Value) {
    const DELETION_COST: Format = Format::new(
        |text| text.parse::<i32>().is_ok() && (text == "0" || !text.starts_with(['+', '0'])),
        "must be a 32-bit integer",
    );
    if annotations.is_blank() {
        return;
    }
    let containers = super::containers(spec).map(|container| container["name"].text()).collect();
    for (key, annotation) in annotations.map() {
        match key {
            "controller.kubernetes.io/pod-deletion-cost" => _ = annotation.is(DELETION_COST),
            "kubernetes.io/config.mirror" if !spec.has("nodeName") => {
                annotation.invalid("a mirror pod needs spec.nodeName")
            }
            _ => security::check_annotation(key, annotation, &containers),
        }
    }
}

pub(super) fn check(spec: Field, is_pod: bool) {
    let volumes = volume::check_all(spec);
    let claims = check_claims(spec);
    container::check_all(spec, &container::Shared { volumes, claims: &claims, spec: spec.value });
    spec.with("resources", |resources| resources::check_pod_level(resources, spec, &claims));
    spec.with("overhead", resources::check_overhead);
    check_network(spec, is_pod);
    placement::check(spec);
    security::check_pod(spec);

    spec.at("restartPolicy").required().one_of(&["Always", "OnFailure", "Never"]);
    spec.at("activeDeadlineSeconds").between(1..=MAX_INT32);
    spec.with("preemptionPolicy", |policy| _ = policy.required().one_of(&["PreemptLowerPriority", "Never"]));
    for name in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.at(name).is(DNS_SUBDOMAIN);
    }
    spec.each("readinessGates", |gate| _ = gate.at("conditionType").must_be(QUALIFIED_NAME));
}

/// Returns the claims' names.
fn check_claims<'v>(spec: Field<'v, '_>) -> BTreeSet<&'v str> {
    let mut names = BTreeSet::new();
    spec.each("resourceClaims", |claim| {
        claim.at("name").required().unique(&mut names).is(DNS_LABEL);
        let sources = ["resourceClaimName", "resourceClaimTemplateName"];
        if claim.present(&sources).count() != 1 {
            claim.invalid("must have exactly one of resourceClaimName and resourceClaimTemplateName");
        }
        for source in sources {
            claim.at(source).is(DNS_SUBDOMAIN);
        }
    });
    names
}

fn check_network(spec: Field, is_pod: bool) {
    spec.at("hostname").is(DNS_LABEL);
    spec.at("subdomain").is(DNS_LABEL);
    spec.each("hostAliases", |alias| {
        alias.at("ip").must_be(IP);
        alias.at("hostnames").all_are(DNS_SUBDOMAIN);
    });
    spec.at("dnsPolicy").required().one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    if spec["dnsPolicy"] == "None" {
        match spec.at("dnsConfig") {
            config if config.is_null() => config.missing("needed when dnsPolicy is None"),
            config => _ = config.at("nameservers").required(),
        }
    }
    spec.with("dnsConfig", check_resolver);
    if spec["hostNetwork"].is_true() {
        spec.each("containers", |container| {
            container.each("ports", |port| {
                if (is_pod || port.has("hostPort")) && port["hostPort"].int() != port["containerPort"].int() {
                    port.at("hostPort").invalid("must match `containerPort` when `hostNetwork` is true");
                }
            });
        });
    }
}

/// The limits are those of the C library's resolver.
fn check_resolver(config: Field) {
    const SEARCH_DOMAIN: Format = Format::new(
        |text| {
            let is_label =
                |label: &str| DNS_SUBDOMAIN.accepts(&label.strip_prefix('_').unwrap_or(label).replace('_', "-"));
            text == "." || text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
        },
        "must be a lowercase domain name, in which '_' is allowed",
    )
    .up_to(254);
    let servers = config.at("nameservers").all_are(IP);
    if servers.items().len() > 3 {
        servers.invalid("must not have more than 3 nameservers");
    }
    let searches = config.at("searches").all_are(SEARCH_DOMAIN);
    let line_length: usize = searches.items().iter().map(|domain| domain.text().len() + 1).sum();
    if searches.items().len() > 32 || line_length > 2049 {
        searches.invalid("must not have more than 32 domains, nor more than 2048 characters");
    }
    config.each("options", |option| {
        if !option.has("name") {
            option.missing("must have a name");
        }
    });
}
