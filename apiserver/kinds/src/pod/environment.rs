//! Environment variables, and the references by which they and downward API files read a pod's own fields.

use kelpie_api::json::Json;

use crate::check::Field;
use crate::edit::Edit;
use crate::format::{ANY_CASE_QUALIFIED_NAME, CONFIG_KEY, DNS_SUBDOMAIN, ENV_NAME, QUALIFIED_NAME};

const VARIABLE_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
pub(super) const FILE_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

pub(super) fn check_variable(variable: Field) {
    variable.at("name").required().is(ENV_NAME);
    variable.with("valueFrom", |source| {
        source.with("fieldRef", |reference| check_field_reference(reference, VARIABLE_FIELDS));
        source.with("resourceFieldRef", check_resource_reference);
        for key in ["configMapKeyRef", "secretKeyRef"] {
            source.with(key, |reference| {
                reference.at("name").must_be(DNS_SUBDOMAIN);
                reference.at("key").required().is(CONFIG_KEY);
            });
        }
        match source.present(&["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef"]).count() {
            0 => {
                source.invalid_text("", "must have one of fieldRef, resourceFieldRef, configMapKeyRef and secretKeyRef")
            }
            _ if variable.has("value") => source.invalid_text("", "may not be specified when `value` is not empty"),
            1 => {}
            _ => source.invalid_text("", "may not have more than one field specified at a time"),
        }
    });
}

pub(super) fn check_sources(sources: Field) {
    const KINDS: [&str; 2] = ["configMapRef", "secretRef"];
    for source in sources.list() {
        source.at("prefix").is(ENV_NAME);
        for key in KINDS {
            source.with(key, |reference| _ = reference.at("name").required().is(DNS_SUBDOMAIN));
        }
        if source.present(&KINDS).count() != 1 {
            sources.invalid_text("", "each item must have exactly one of configMapRef and secretRef");
        }
    }
}

pub(super) fn check_field_reference(reference: Field, supported: &[&str]) {
    let path = reference.at("fieldPath");
    if path.is_blank() {
        return path.missing("");
    }
    if reference["apiVersion"] != "v1" {
        return path.invalid("only fields of apiVersion v1 can be read");
    }
    let is_known = |path| VARIABLE_FIELDS.contains(&path) || FILE_FIELDS.contains(&path);
    match path.text().strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        Some(("metadata.labels", key)) => _ = reference.text_is(key, QUALIFIED_NAME),
        Some(("metadata.annotations", key)) => _ = reference.text_is(key, ANY_CASE_QUALIFIED_NAME),
        Some(_) => path.invalid("only labels and annotations take a subscript"),
        None if is_known(path.text())
            || matches!(path.text(), "spec.restartPolicy" | "spec.schedulerName" | "status.phase") =>
        {
            path.one_of(supported);
        }
        None => path.invalid("field label not supported"),
    }
}

pub(super) fn check_resource_reference(reference: Field) {
    const SUPPORTED: [&str; 6] = [
        "limits.cpu",
        "limits.ephemeral-storage",
        "limits.memory",
        "requests.cpu",
        "requests.ephemeral-storage",
        "requests.memory",
    ];
    const BYTE_UNITS: [&str; 13] = ["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];
    let resource = reference.at("resource").required();
    let is_pages =
        resource.text().starts_with("limits.hugepages-") || resource.text().starts_with("requests.hugepages-");
    if !is_pages && !resource.passes(|resource| _ = resource.one_of(&SUPPORTED)) {
        return;
    }
    if !resource.is_null() && !matches!(reference["divisor"].text(), "" | "0") {
        reference.at("divisor").among(if resource.text().ends_with(".cpu") { &["1m", "1"] } else { &BYTE_UNITS });
    }
}
