//! What a pod gets when it does not say.

use kelpie_api::json::Json;
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, resources};
use crate::edit::{Edit, round_amounts};
use crate::format::is_made_of;
use crate::storage::default_claim_spec;

/// These apply to a pod and not to a template, so that a workload's stored spec stays as it was written.
pub(super) fn pod(pod: &mut Value) {
    let spec = pod.member_mut("spec");
    self::spec(spec);
    spec.or("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.set("terminationGracePeriodSeconds", 1);
    }
    let host_network = spec["hostNetwork"].is_true();
    for list in ["containers", "initContainers"] {
        spec.each(list, |container| {
            container.with("resources", |resources| request_the_limits(resources, |_| true));
            if host_network {
                container.each("ports", |port| _ = port.or("hostPort", port["containerPort"].clone()));
            }
        });
    }
    if !spec["resources"]["limits"].is_blank() {
        request_for_the_pod(spec);
    }
    pod.with("status", |status| align_addresses(status, "podIP", "podIPs"));
}

fn request_the_limits(resources: &mut Value, applies: fn(&str) -> bool) {
    let unrequested =
        resources["limits"].entries().filter(|(name, _)| applies(name) && !resources["requests"].has(name));
    for (name, limit) in unrequested.map(|(name, limit)| (name.clone(), limit.clone())).collect::<Vec<_>>() {
        resources.member_mut("requests").set(&name, limit);
    }
}

/// A pod with limits of its own requests what its containers do, or else those limits.
fn request_for_the_pod(spec: &mut Value) {
    for name in ["cpu", "memory"] {
        if let Some(total) = resources::total(spec, "requests", name) {
            spec.member_mut("resources").member_mut("requests").or(name, total.to_string());
        }
    }
    spec.with("resources", |own| request_the_limits(own, resources::is_pod_level));
}

/// The single address is the first of the list. If they disagree, the older, single field wins.
fn align_addresses(status: &mut Value, single: &str, list: &str) {
    match (&status[single], &status[list][0]["ip"]) {
        (one, first) if one == first => {}
        (Value::Null, first) => _ = status.set_or_omit(single, first.clone()),
        (one, _) => _ = status.set(list, json!([{ "ip": one }])),
    }
}

pub(super) fn spec(spec: &mut Value) {
    spec.or("dnsPolicy", "ClusterFirst")
        .or("restartPolicy", "Always")
        .or("schedulerName", "default-scheduler")
        .or("securityContext", json!({}))
        .or("terminationGracePeriodSeconds", 30)
        .with("overhead", round_amounts)
        .with("resources", round_resources)
        .each("volumes", volume);
    // `serviceAccount` is the old name of `serviceAccountName`, and both are always shown.
    if let Some(account) = spec.get("serviceAccountName").or(spec.get("serviceAccount")).cloned() {
        spec.set("serviceAccountName", account.clone()).set("serviceAccount", account);
    }
    for list in CONTAINER_LISTS {
        spec.each(list, container);
    }
}

fn round_resources(resources: &mut Value) {
    resources.with("limits", round_amounts).with("requests", round_amounts);
}

fn container(container: &mut Value) {
    if !container.has("imagePullPolicy") {
        container.set("imagePullPolicy", pull_policy(container["image"].text()));
    }
    container
        .or("terminationMessagePath", "/dev/termination-log")
        .or("terminationMessagePolicy", "File")
        .with("resources", round_resources)
        .each("ports", |port| _ = port.or("protocol", "TCP"))
        .each("env", |variable| _ = variable.with("valueFrom", field_reference))
        .with("livenessProbe", probe)
        .with("readinessProbe", probe)
        .with("startupProbe", probe)
        .with("lifecycle.postStart.httpGet", http_get)
        .with("lifecycle.preStop.httpGet", http_get);
}

/// An image that follows `latest`, by name or by having neither tag nor digest, is pulled every time.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let (repository, tag) = match name.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
        _ => (name, None),
    };
    let follows_latest = tag.map_or(digest.is_none(), |tag| tag == "latest");
    if follows_latest && is_repository(repository) { "Always" } else { "IfNotPresent" }
}

fn is_repository(text: &str) -> bool {
    let path = match text.split_once('/') {
        Some((host, path)) if host.starts_with(char::is_alphanumeric) && is_made_of(host, b".:-") => path,
        _ => text,
    };
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    path.split('/').all(|part| {
        part.starts_with(is_edge) && part.ends_with(is_edge) && part.chars().all(|c| is_edge(c) || "._-".contains(c))
    })
}

fn probe(probe: &mut Value) {
    probe.or("timeoutSeconds", 1).or("periodSeconds", 10).or("successThreshold", 1).or("failureThreshold", 3);
    probe.with("httpGet", http_get).with("grpc", |grpc| _ = grpc.or("service", ""));
}

fn http_get(action: &mut Value) {
    action.or("path", "/").or("scheme", "HTTP");
}

fn field_reference(holder: &mut Value) {
    holder.with("fieldRef", |reference| _ = reference.or("apiVersion", "v1"));
}

fn volume(volume: &mut Value) {
    if volume.entries().all(|(key, _)| key == "name") {
        volume.set("emptyDir", json!({}));
    }
    for files in ["secret", "configMap", "downwardAPI", "projected"] {
        volume.with(files, |source| _ = source.or("defaultMode", 0o644));
    }
    volume
        .each("downwardAPI.items", field_reference)
        .each("projected.sources", |source| {
            source.each("downwardAPI.items", field_reference);
            source.with("serviceAccountToken", |token| _ = token.or("expirationSeconds", 3600));
        })
        .with("ephemeral.volumeClaimTemplate.spec", default_claim_spec);
    super::volume::default_disk(volume);
}
