//! LimitRange and ResourceQuota.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::{Quantity, kinds};
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::{Edit, round_amounts};
use crate::format::QUALIFIED_NAME;
use crate::pod::resources;
use crate::table::{AGE, CREATED_AT, Cell, NAME, column};

const BOUNDS: [&str; 5] = ["min", "defaultRequest", "default", "max", "maxLimitRequestRatio"];
const SCOPES: [&str; 7] = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
];

pub(super) fn limit_range() -> BuiltIn {
    BuiltIn {
        short_names: &["limits"],
        create_on_update: true,
        defaults: |range| _ = range.each("spec.limits", default_limit),
        check: |range| {
            let mut types = BTreeSet::new();
            range.each("spec.limits", |limit| {
                limit.at("type").unique(&mut types);
                check_limit(limit);
            });
        },

        layout: vec![NAME, CREATED_AT],
        ..BuiltIn::plain(kinds::LIMIT_RANGE)
    }
}

fn default_limit(limit: &mut Value) {
    for list in BOUNDS {
        limit.with(list, round_amounts);
    }
    if limit["type"] != "Container" {
        return;
    }
    for (list, source) in [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")] {
        for (name, amount) in limit[source].clone().entries() {
            limit.member_mut(list).or(name, amount.clone());
        }
    }
}

fn check_limit(limit: Field) {
    let kind = limit.at("type").must_be(QUALIFIED_NAME);
    if !kind.text().contains('/') {
        kind.among(&["Pod", "Container", "PersistentVolumeClaim"]);
    }
    if *kind == "Pod" {
        limit
            .present(&["default", "defaultRequest"])
            .for_each(|list| limit.at(list).forbidden("may not be specified when `type` is 'Pod'"));
    }
    if *kind == "PersistentVolumeClaim" && !limit["min"].has("storage") && !limit["max"].has("storage") {
        limit.at("limits").missing("needs a minimum or a maximum for storage");
    }
    let check_name =
        if *kind == "Pod" || *kind == "Container" { resources::check_container_resource } else { check_resource };
    for list in BOUNDS {
        limit.at(list).map().for_each(|(name, amount)| check_name(name, amount));
    }
    // The smaller, the larger, and which of them is at fault if they are the other way round.
    let order = [
        ("min", "max", "min"),
        ("min", "defaultRequest", "defaultRequest"),
        ("defaultRequest", "max", "defaultRequest"),
        ("defaultRequest", "default", "defaultRequest"),
        ("min", "default", "default"),
        ("default", "max", "default"),
    ];
    for (smaller, larger, blamed) in order {
        for (name, amount) in limit[smaller].entries() {
            if limit[larger][name].quantity().is_some_and(|most| amount.quantity() > Some(most)) {
                limit.at(blamed).key(name).invalid(&format!("{smaller} must not be greater than {larger}"));
            }
        }
    }
    for (name, ratio) in limit.at("maxLimitRequestRatio").map() {
        if ratio.quantity() < Some(Quantity::from_millis(1000)) {
            ratio.invalid("must be at least 1");
        }
        let millis = |list: &str| limit[list][name].quantity().map(|amount| i128::from(amount.millis()));
        if let (Some(times), Some(least), Some(most)) = (millis("maxLimitRequestRatio"), millis("min"), millis("max"))
            && times * least > most * 1000
        {
            ratio.invalid("must not be greater than max divided by min");
        }
    }
}

fn is_standard_for_quota(name: &str) -> bool {
    let bare = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
    resources::is_compute(bare) || resources::COUNTED.contains(&name) || name == "requests.storage"
}

fn check_resource(name: &str, amount: Field) {
    amount.text_is(name, QUALIFIED_NAME);
    if !name.contains('/') && !is_standard_for_quota(name) && name != "storage" {
        amount.invalid_text(name, "must be a standard resource, or have a domain");
    }
}

pub(super) fn resource_quota() -> BuiltIn {
    BuiltIn {
        short_names: &["quota"],
        generation: false,
        returns_deleted: true,
        defaults: |quota| _ = quota.with("spec.hard", round_amounts),
        check: |quota| check_quota(quota.at("spec")),
        check_update: |quota, old| _ = quota.immutable(old, &["spec.scopes"]),
        check_status: |quota, _| {
            _ = quota.with("status.hard", check_quota_amounts).with("status.used", check_quota_amounts)
        },
        only_stored: Some("usage is neither counted nor limited"),
        layout: vec![
            NAME,
            column("Request", Cell::Computed(|quota| usage(&quota["status"], false))),
            column("Limit", Cell::Computed(|quota| usage(&quota["status"], true))),
            AGE,
        ],
        ..BuiltIn::controlled(kinds::RESOURCE_QUOTA)
    }
}

fn check_quota_amounts(amounts: Field) {
    for (name, amount) in amounts.map() {
        check_resource(name, amount);
        resources::check_amount(name, amount);
    }
}

fn check_quota(spec: Field) {
    check_quota_amounts(spec.at("hard"));
    let scopes = spec.at("scopes");
    check_scopes(scopes, scopes, scopes.items().iter().map(Json::text).collect(), &spec["hard"]);
    let terms = spec.at("scopeSelector.matchExpressions");
    check_scopes(
        terms,
        terms.at("scopeName"),
        terms.items().iter().map(|term| term["scopeName"].text()).collect(),
        &spec["hard"],
    );
    for term in terms.items() {
        let term = terms.holding(term);
        let takes_values = term["scopeName"].text().ends_with("Class") || !SCOPES.contains(&term["scopeName"].text());
        term.at("operator").among(if takes_values { &["In", "NotIn", "Exists", "DoesNotExist"] } else { &["Exists"] });
        match (term["operator"].text(), term.at("values")) {
            ("In" | "NotIn", values) => _ = values.required(),
            ("Exists" | "DoesNotExist", values) if !values.is_null() => values.invalid("this operator takes no values"),
            _ => {}
        }
    }
}

fn check_scopes(field: Field, name: Field, scopes: BTreeSet<&str>, hard: &Value) {
    let tracks = |scope: &str, name: &str| match scope {
        "BestEffort" => name == "pods",
        "VolumeAttributesClass" => matches!(name, "persistentvolumeclaims" | "requests.storage"),
        _ => name == "pods" || name.ends_with("cpu") || name.ends_with("memory"),
    };
    if scopes.iter().any(|scope| !SCOPES.contains(scope)) {
        return name.invalid("unsupported scope");
    }
    if scopes.iter().any(|scope| hard.entries().any(|(name, _)| is_standard_for_quota(name) && !tracks(scope, name))) {
        field.invalid("unsupported scope applied to resource");
    }
    if scopes.iter().any(|scope| scope.strip_prefix("Not").is_some_and(|opposite| scopes.contains(opposite))) {
        field.invalid("conflicting scopes");
    }
}

fn usage(status: &Value, of_limits: bool) -> Value {
    let amounts = status["hard"].entries().filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let used = |name: &str| status["used"][name].as_str().unwrap_or("0");
    amounts.map(|(name, hard)| format!("{name}: {}/{}", used(name), hard.text())).collect::<Vec<_>>().join(", ").into()
}
