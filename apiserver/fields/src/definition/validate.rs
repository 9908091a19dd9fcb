//! Checks a definition, apart from its names and the inside of its schemas.

use foldhash::HashSet;
use kelpie_api::json::Json;
use kelpie_api::{Cause, CauseKind, FieldPath};
use serde_json::Value;

use super::legacy::{SHARED, is_shared};
use super::{names, rules, structural};
use crate::custom::{Node, relative_path};
use crate::faults::Faults;

const MAX_SELECTABLE_FIELDS: usize = 8;
const MAX_WARNING_BYTES: usize = 256;

/// What is wrong with a defaulted v1 definition, apart from the metadata that all kinds have.
pub fn validate(new: &Value, old: Option<&Value>) -> Vec<Cause> {
    let (spec, mut faults) = (&new["spec"], Faults::default());
    if old.is_none_or(|old| old["spec"] != *spec) {
        names::validate(new, &mut faults);
        match spec["scope"].text() {
            "" => faults.required(&"spec.scope", ""),
            _ => faults.one_of(&"spec.scope", &spec["scope"], &["Cluster", "Namespaced"]),
        }
        if spec["preserveUnknownFields"].is_true() {
            let detail = "cannot set to true, \
                          set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead";
            faults.invalid(&"spec.preserveUnknownFields", &true.into(), detail);
        }
        versions(spec, &mut faults);
        conversion(&spec["conversion"], &mut faults);
    }
    if let Some(old) = old {
        for field in ["spec.group", "spec.scope", "spec.names.plural", "spec.names.kind"] {
            if super::field_at(new, field) != super::field_at(old, field) {
                faults.invalid(&field, super::field_at(new, field), "field is immutable");
            }
        }
        for (index, stored) in new["status"]["storedVersions"].items().iter().enumerate() {
            if !spec["versions"].items().iter().any(|version| version["name"] == *stored) {
                let detail = "must appear in spec.versions until its objects are migrated \
                              and it is removed from status.storedVersions";
                faults.invalid(&format!("status.storedVersions[{index}]"), stored, detail);
            }
        }
    }
    faults.into_causes()
}

fn versions(spec: &Value, faults: &mut Faults) {
    let versions = spec["versions"].items();
    let listed: Value = versions.iter().map(|version| version["name"].clone()).collect();
    if listed.items().iter().collect::<HashSet<_>>().len() < versions.len() {
        faults.invalid(&"spec.versions", &listed, "must contain unique version names");
    }
    if versions.iter().filter(|version| version["storage"].is_true()).count() != 1 {
        faults.invalid(&"spec.versions", &listed, "must have exactly one version marked as storage version");
    }
    let shared = SHARED.map(|(_, own)| is_shared(spec, own));
    for (index, version) in versions.iter().enumerate() {
        let own_path = FieldPath::Index(&FieldPath::Member(&FieldPath::Root, "spec.versions"), index);
        if !names::is_label(version["name"].text()) {
            faults.invalid(&own_path.member("name"), &version["name"], names::LABEL_RULE);
        }
        deprecation(version, &own_path.member("deprecationWarning"), faults);
        let schema = &version["schema"]["openAPIV3Schema"];
        if schema.is_null() {
            faults.required(&own_path.member("schema.openAPIV3Schema"), "schemas are required");
        }
        // Upstream judges what all versions share once, under the path that it had in v1beta1.
        for ((legacy, own), is_shared) in
            SHARED.into_iter().zip(shared).filter(|(_, is_shared)| index == 0 || !is_shared)
        {
            let path = if is_shared {
                FieldPath::Member(&FieldPath::Member(&FieldPath::Root, "spec"), legacy)
            } else {
                own_path.member(own)
            };
            match own {
                _ if version[own].is_null() || schema.is_null() => {}
                "schema" => root_schema(schema, &version["subresources"], &path.member("openAPIV3Schema"), faults),
                "subresources" => scale(&version[own]["scale"], &path.member("scale"), faults),
                "selectableFields" => selectable_fields(version[own].items(), &Node::root(schema), &path, faults),
                _ => (0..).zip(version[own].items()).for_each(|(index, each)| column(each, &path.index(index), faults)),
            }
        }
    }
}

fn root_schema(schema: &Value, subresources: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    let before = faults.len();
    structural::validate(schema, subresources["status"].is_object(), path, faults);
    // Rules and defaults are judged by the types that a structural schema gives.
    if faults.len() == before {
        rules::validate(&Node::root(schema), path, faults);
    }
}

fn deprecation(version: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    let warning = &version["deprecationWarning"];
    let problem = match warning.as_str() {
        Some(_) if !version["deprecated"].is_true() => "can only be set for deprecated versions",
        Some(text) if text.is_empty() || text.len() > MAX_WARNING_BYTES => "must be between 1 and 256 characters long",
        Some(text) if text.contains(char::is_control) => "must only contain printable UTF-8 characters",
        _ => return,
    };
    faults.invalid(path, warning, problem);
}

fn scale(scale: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    for (name, roots) in [
        ("specReplicasPath", &[".spec"][..]),
        ("statusReplicasPath", &[".status"]),
        ("labelSelectorPath", &[".spec", ".status"]),
    ] {
        let is_under = |text: &str, root| text.strip_prefix(root).is_some_and(|rest| rest.starts_with('.'));
        match scale[name].as_str() {
            Some("") if roots.len() == 1 => faults.required(&path.member(name), ""),
            Some(text) if !text.is_empty() && !roots.iter().any(|root| is_under(text, *root)) => {
                faults.invalid(
                    &path.member(name),
                    &scale[name],
                    &format!("should be a json path under {}", roots.join(" or ")),
                );
            }
            Some(text) if text.split('.').count() > kelpie_api::manifest::MAX_DEPTH => {
                faults.invalid(&path.member(name), &scale[name], "is deeper than an object can be");
            }
            _ => {}
        }
    }
}

fn column(column: &Value, path: &FieldPath<'_>, faults: &mut Faults) {
    for (name, shown) in [("name", "name"), ("type", "type"), ("jsonPath", "JSONPath")] {
        if column[name].text().is_empty() {
            faults.required(&path.member(shown), "");
        }
    }
    for (name, allowed) in [
        ("type", &["boolean", "date", "integer", "number", "string"][..]),
        ("format", &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"]),
    ] {
        if !column[name].text().is_empty() && !allowed.contains(&column[name].text()) {
            faults.invalid(&path.member(name), &column[name], &format!("must be one of {}", allowed.join(",")));
        }
    }
    if column["jsonPath"].text().starts_with(|first| first != '.') {
        faults.invalid(&path.member("JSONPath"), &column["jsonPath"], "must be a simple json path starting with .");
    }
}

fn selectable_fields(fields: &[Value], root: &Node, path: &FieldPath<'_>, faults: &mut Faults) {
    let mut seen = HashSet::default();
    for (index, field) in fields.iter().enumerate() {
        let (given, path) = (&field["jsonPath"], format!("{}.jsonPath", path.index(index)));
        let mut steps = given.text().split('.').skip(1);
        let target = relative_path(root, given.text()).and_then(|_| steps.try_fold(root, Node::member));
        match target.map(|node| node.ty.as_str()) {
            _ if given.text().is_empty() => faults.required(&path, ""),
            _ if given.text().starts_with(".metadata.") => {
                faults.invalid(&path, given, "must not point to fields in metadata")
            }
            None => faults.invalid(&path, given, "is an invalid path: does not refer to a valid field"),
            Some("string" | "boolean" | "integer") if seen.insert(given) => {}
            Some("string" | "boolean" | "integer") => faults.add(CauseKind::Duplicate, &path, Some(given), ""),
            Some(_) => faults.invalid(&path, given, "must point to a field of type string, boolean or integer"),
        }
    }
    if seen.len() > MAX_SELECTABLE_FIELDS {
        faults.add(
            CauseKind::TooMany,
            path,
            Some(&seen.len().into()),
            &format!("must have at most {MAX_SELECTABLE_FIELDS} items"),
        );
    }
}

fn conversion(conversion: &Value, faults: &mut Faults) {
    const CLIENT: &str = "spec.conversion.webhookClientConfig";
    const REVIEWS: &str = "spec.conversion.conversionReviewVersions";
    let (client, reviews) =
        (&conversion["webhook"]["clientConfig"], &conversion["webhook"]["conversionReviewVersions"]);
    faults.one_of(&"spec.conversion.strategy", &conversion["strategy"], &["None", "Webhook"]);
    if conversion["strategy"] != "Webhook" {
        for (field, _) in [(CLIENT, client), (REVIEWS, reviews)].into_iter().filter(|(_, value)| !value.is_null()) {
            faults.forbidden(&field, "should not be set when strategy is not set to Webhook");
        }
        return;
    }
    match (client["url"].as_str(), client.get("service")) {
        (Some(url), None) if !url.starts_with("https://") || url.contains(['?', '#', '@']) => {
            faults.invalid(
                &format!("{CLIENT}.url"),
                &client["url"],
                "must be an https URL with no user, query or fragment",
            );
        }
        (Some(_), None) => {}
        (None, Some(service)) => {
            for name in ["name", "namespace"].into_iter().filter(|name| service[name].text().is_empty()) {
                faults.required(&format!("{CLIENT}.service.{name}"), "");
            }
            if !(1..=65535).contains(&service["port"].int()) {
                faults.invalid(
                    &format!("{CLIENT}.service.port"),
                    &service["port"],
                    "must be between 1 and 65535, inclusive",
                );
            }
        }
        _ => faults.required(&CLIENT, "exactly one of url or service is required"),
    }
    if reviews.is_null() {
        faults.required(&REVIEWS, "");
    } else if !reviews.items().iter().any(|version| matches!(version.text(), "v1" | "v1beta1")) {
        faults.invalid(&REVIEWS, reviews, "must include at least one of v1, v1beta1");
    }
}
