//! Ingress and IngressClass, which are served for an ingress controller to act on.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{
    DNS_1035_LABEL, DNS_LABEL, DNS_SUBDOMAIN, DOMAIN_PATH, Format, PATH_SEGMENT, PORT_NAME, WILDCARD_DOMAIN,
};
use crate::table::{self, AGE, Cell, NAME, NONE, column};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(super) fn ingress() -> BuiltIn {
    BuiltIn {
        short_names: &["ing"],
        first_status: Some(|| json!({ "loadBalancer": {} })),
        check: |ingress| check(ingress.at("spec")),
        check_create: |ingress| {
            let (annotations, class) =
                (ingress.at("metadata.annotations").called("annotations"), &ingress["spec"]["ingressClassName"]);
            let annotation = annotations.key(CLASS_ANNOTATION).called(CLASS_ANNOTATION);
            if !annotation.is_null() && !class.is_null() && annotation.value != class {
                annotation.invalid("must match `ingressClassName` when both are specified");
            }
        },
        check_status: super::check_load_balancer,
        warn: |ingress, old| {
            if old.is_null()
                && ingress["metadata"]["annotations"].has(CLASS_ANNOTATION)
                && !ingress["spec"].has("ingressClassName")
            {
                ingress.warn(&format!(
                    "annotation {CLASS_ANNOTATION:?} is deprecated, please use 'spec.ingressClassName' instead"
                ));
            }
        },
        only_stored: Some("traffic is routed only if you run an ingress controller"),
        layout: vec![
            NAME,
            column("Class", Cell::TextOr("spec.ingressClassName", NONE)),
            column("Hosts", Cell::Computed(hosts)),
            column("Address", Cell::Computed(|ingress| super::published(ingress).join(",").into())),
            column("Ports", Cell::Computed(|ingress| if ingress["spec"].has("tls") { "80, 443" } else { "80" }.into())),
            AGE,
        ],
        ..BuiltIn::controlled(kinds::INGRESS)
    }
}

fn host_format(host: &str) -> Format {
    if host.contains('*') { WILDCARD_DOMAIN } else { DNS_SUBDOMAIN }
}

fn check(spec: Field) {
    if !spec.has("rules") && !spec.has("defaultBackend") {
        spec.invalid("either `defaultBackend` or `rules` must be specified");
    }
    spec.at("ingressClassName").is(DNS_SUBDOMAIN);
    spec.with("defaultBackend", check_backend);
    spec.each("rules", |rule| {
        match rule.at("host") {
            host if host.text().contains('*') => _ = host.is(WILDCARD_DOMAIN),
            host => super::check_host_name(host),
        }
        rule.with("http", |http| http.at("paths").required().list().for_each(check_path));
    });
    spec.each("tls", |tls| {
        tls.each("hosts", |host| _ = host.must_be(host_format(host.text())));
        tls.at("secretName").is(DNS_SUBDOMAIN);
    });
}

fn check_path(rule: Field) {
    const NORMAL_PATH: Format = Format::new(
        |path| {
            let has_detour = path.split('/').any(|part| part == "." || part == "..");
            path.starts_with('/') && !has_detour && !["//", "%2f", "%2F"].iter().any(|bad| path.contains(bad))
        },
        "must be an absolute path without '//', '.', '..' or '%2F'",
    );
    if !rule.has("pathType") {
        return rule.at("pathType").missing("");
    }
    match rule.at("pathType").one_of(&["Exact", "ImplementationSpecific", "Prefix"]).text() {
        "Exact" | "Prefix" => _ = rule.at("path").must_be(NORMAL_PATH),
        "ImplementationSpecific" => _ = rule.at("path").is(crate::format::ABSOLUTE_PATH),
        _ => {}
    }
    check_backend(rule.at("backend"));
}

fn check_backend(backend: Field) {
    if backend.present(&["resource", "service"]).count() != 1 {
        return backend.invalid_text("", "must have exactly one of resource and service");
    }
    backend.with("resource", check_reference).with("service", |service| {
        service.at("name").required().is(DNS_1035_LABEL);
        match (service.at("port.name"), service.at("port.number")) {
            (name, number) if name.is_null() && number.is_null() => backend.missing("port name or number is required"),
            (name, number) if name.is_null() => _ = number.port(),
            (name, number) if number.is_null() => _ = name.is(PORT_NAME),
            _ => backend.invalid_text("", "cannot set both port name & port number"),
        }
    });
}

fn check_reference(reference: Field) {
    reference.at("apiGroup").is(DNS_SUBDOMAIN);
    reference.at("kind").required().is(PATH_SEGMENT);
    reference.at("name").required().is(PATH_SEGMENT);
}

fn hosts(ingress: &Value) -> Value {
    let rules = ingress["spec"]["rules"].items();
    let hosts: Vec<String> = rules.iter().filter_map(|rule| rule["host"].as_str().map(Into::into)).collect();
    table::or(table::first_few(&hosts, hosts.len()), "*")
}

pub(super) fn ingress_class() -> BuiltIn {
    BuiltIn {
        generation: true,
        defaults: |class| _ = class.with("spec.parameters", |parameters| _ = parameters.or("scope", "Cluster")),
        check: |class| {
            class.at("spec.controller").required().is(DOMAIN_PATH).max_bytes(250);
            class.with("spec.parameters", check_parameters);
        },
        check_update: |class, old| _ = class.immutable(old, &["spec.controller"]),
        layout: vec![
            NAME,
            column("Controller", Cell::Text("spec.controller")),
            column("Parameters", Cell::Computed(parameters)),
            AGE,
        ],
        ..BuiltIn::plain(kinds::INGRESS_CLASS)
    }
}

fn check_parameters(parameters: Field) {
    check_reference(parameters);
    match parameters.at("scope").one_of(&["Cluster", "Namespace"]).text() {
        "Cluster" => parameters.at("namespace").forbid("may not be set when `scope` is 'Cluster'"),
        "Namespace" => _ = parameters.at("namespace").needed().is(DNS_LABEL),
        _ => {}
    }
}

fn parameters(class: &Value) -> Value {
    let parameters = &class["spec"]["parameters"];
    let group = parameters["apiGroup"].as_str().map(|group| format!(".{group}")).unwrap_or_default();
    if parameters.is_null() {
        NONE.into()
    } else {
        format!("{}{group}/{}", parameters["kind"].text(), parameters["name"].text()).into()
    }
}
