//! The names that a definition takes.

use kelpie_api::json::Json;
use kelpie_api::{Cause, names};
use serde_json::Value;

use crate::faults::Faults;

pub const LABEL_RULE: &str = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', \
    start with an alphabetic character, and end with an alphanumeric character";
const APPROVAL: &str = "api-approved.kubernetes.io";

pub fn is_label(text: &str) -> bool {
    names::is_dns_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase())
}

pub fn validate(definition: &Value, faults: &mut Faults) {
    let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
    let (group, name) = (spec["group"].text(), &definition["metadata"]["name"]);
    if name.text() != format!("{}.{group}", names["plural"].text()) {
        faults.invalid(&"metadata.name", name, r#"must be spec.names.plural+"."+spec.group"#);
    }
    if group.is_empty() {
        faults.required(&"spec.group", "");
    } else if !names::is_dns_subdomain(group) {
        faults.invalid(&"spec.group", &spec["group"], "must be a lowercase RFC 1123 subdomain, such as example.com");
    } else if !group.contains('.') {
        faults.invalid(&"spec.group", &spec["group"], "should be a domain with at least one dot");
    }
    for (field, value) in each_name(names, &["plural", "singular", "kind", "listKind", "shortNames", "categories"]) {
        let is_kind = field.to_lowercase().ends_with("kind");
        match value.text() {
            "" if !field.ends_with(']') => faults.required(&field, ""),
            text if is_kind && !is_label(&text.to_lowercase()) => {
                faults.invalid(
                    &field,
                    value,
                    &format!("may have mixed case, but should otherwise match: {LABEL_RULE}"),
                );
            }
            text if !is_kind && !is_label(text) => faults.invalid(&field, value, LABEL_RULE),
            _ => {}
        }
    }
    if names["kind"] == names["listKind"] {
        faults.invalid(&"spec.names.listKind", &names["listKind"], "kind and listKind may not be the same");
    }
    validate_approval(group, &definition["metadata"]["annotations"][APPROVAL], faults);
}

/// The Kubernetes project's own groups need a link to the review that approved them.
fn validate_approval(group: &str, approval: &Value, faults: &mut Faults) {
    let is_protected = [".k8s.io", ".kubernetes.io"].into_iter().any(|domain| format!(".{group}").ends_with(domain));
    let field = format!("metadata.annotations[{APPROVAL}]");
    let detail = format!(
        "protected groups must have approval annotation {APPROVAL:?}: \
         a URL, or a reason that starts with \"unapproved\""
    );
    match approval.text() {
        text if !is_protected || text.starts_with("unapproved") || text.contains("://") => {}
        "" => faults.required(&field, &detail),
        _ => faults.invalid(&field, approval, &detail),
    }
}

/// The path and value of each name under these members of `spec.names`.
fn each_name<'a>(names: &'a Value, members: &[&str]) -> Vec<(String, &'a Value)> {
    let mut found = Vec::new();
    for member in members {
        if member.ends_with('s') {
            let items = names[member].items().iter().enumerate();
            found.extend(items.map(|(index, name)| (format!("spec.names.{member}[{index}]"), name)));
        } else {
            found.push((format!("spec.names.{member}"), &names[member]));
        }
    }
    found
}

/// The names of a definition that another one of its group already has.
pub fn name_clashes(new: &Value, others: &[&Value]) -> Vec<Cause> {
    let mut faults = Faults::default();
    let is_neighbour = |other: &&&Value| {
        other["spec"]["group"] == new["spec"]["group"] && other["metadata"]["name"] != new["metadata"]["name"]
    };
    for other in others.iter().filter(is_neighbour) {
        // Resources and kinds are separate spaces of names.
        for members in [&["plural", "singular", "shortNames"][..], &["kind", "listKind"]] {
            let taken: foldhash::HashSet<&Value> =
                each_name(&other["spec"]["names"], members).into_iter().map(|(_, name)| name).collect();
            for (field, name) in each_name(&new["spec"]["names"], members) {
                if name.is_string() && taken.contains(name) {
                    faults.invalid(&field, name, &format!("is already in use by {}", other["metadata"]["name"].text()));
                }
            }
        }
    }
    faults.into_causes()
}
