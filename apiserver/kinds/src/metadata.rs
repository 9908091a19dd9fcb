//! The rules for `metadata`, which custom kinds share with built-in ones.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::{Cause, Kind};
use serde_json::Value;

use crate::check::{Field, inspect};
use crate::edit::Edit;
use crate::format::{
    ANY_CASE_QUALIFIED_NAME, DNS_LABEL, DNS_SUBDOMAIN, Format, LABEL_VALUE, QUALIFIED_NAME, is_made_of,
};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
pub(crate) const STANDARD_FINALIZERS: [&str; 3] = ["kubernetes", "orphan", "foregroundDeletion"];

/// What is wrong with the metadata of a new custom object.
pub fn validate_create(object: &Value, namespaced: bool) -> Vec<Cause> {
    inspect(object, &|object| check(object.at("metadata"), namespaced, DNS_SUBDOMAIN))
}

/// What is wrong with the metadata of an updated custom object.
pub fn validate_update(new: &Value, old: &Value) -> Vec<Cause> {
    inspect(new, &|new| check_update(new.at("metadata"), &old["metadata"]))
}

pub(crate) fn check(metadata: Field, namespaced: bool, format: Format) {
    metadata.with("generateName", |prefix| {
        // A suffix will follow, so the prefix may end in a hyphen.
        let completed = prefix.text().strip_suffix('-').filter(|stem| !stem.is_empty()).map(|stem| format!("{stem}a"));
        if let Some(fault) = format.fault(completed.as_deref().unwrap_or(prefix.text())) {
            prefix.invalid(&fault);
        }
    });
    match metadata.at("name") {
        name if name.is_blank() => name.missing("name or generateName is required"),
        name => _ = name.is(format),
    }
    match metadata.at("namespace") {
        namespace if namespaced => _ = namespace.required().is(DNS_LABEL),
        namespace => namespace.unless_blank().forbid("not allowed on this type"),
    }
    metadata.at("generation").non_negative();
    check_editable(metadata);
}

pub(crate) fn check_update(metadata: Field, old: &Value) {
    if old.has("deletionTimestamp") {
        let held: BTreeSet<&str> = old["finalizers"].items().iter().map(Json::text).collect();
        if metadata["finalizers"].items().iter().any(|finalizer| !held.contains(finalizer.text())) {
            metadata.at("finalizers").forbidden("no new finalizers can be added if the object is being deleted");
        }
    }
    let fixed = ["name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"];
    metadata.immutable(old, &fixed);
    check_editable(metadata);
}

fn check_editable(metadata: Field) {
    check_labels(metadata.at("labels"));
    check_annotations(metadata.at("annotations"));
    check_owners(metadata.at("ownerReferences"));
    let finalizers = metadata.at("finalizers");
    for finalizer in finalizers.items() {
        finalizers.text_is(finalizer.text(), QUALIFIED_NAME);
    }
    if finalizers.lists("orphan") && finalizers.lists("foregroundDeletion") {
        finalizers.invalid("orphan and foregroundDeletion cannot both be set");
    }
}

pub(crate) fn check_finalizer_domain(finalizer: Field) {
    if lacks_domain(finalizer.text()) {
        finalizer.invalid("name is neither a standard finalizer name nor is it fully qualified");
    }
}

fn lacks_domain(finalizer: &str) -> bool {
    !finalizer.contains('/') && !STANDARD_FINALIZERS.contains(&finalizer)
}

pub(crate) fn check_labels(labels: Field) {
    for (key, value) in labels.value.entries() {
        labels.text_is(key, QUALIFIED_NAME).text_is(value.text(), LABEL_VALUE);
    }
}

pub(crate) fn check_annotations(annotations: Field) {
    let mut bytes = 0;
    for (key, value) in annotations.value.entries() {
        annotations.text_is(key, ANY_CASE_QUALIFIED_NAME);
        bytes += key.len() + value.text().len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        annotations.too_long(MAX_ANNOTATION_BYTES);
    }
}

fn check_owners(owners: Field) {
    for owner in owners.value.items() {
        let owner = owners.holding(owner);
        let (_, version) = Kind::split_api_version(owner["apiVersion"].text());
        if version.is_empty() || version.contains('/') {
            owner.at("apiVersion").invalid("version must not be empty");
        }
        for key in ["kind", "name", "uid"].into_iter().filter(|key| owner[key].is_blank()) {
            owner.at(key).invalid("must not be empty");
        }
        if owner["apiVersion"] == "v1" && owner["kind"] == "Event" {
            owner.invalid("an Event cannot be an owner");
        }
    }
    if owners.items().iter().filter(|owner| owner["controller"].is_true()).count() > 1 {
        owners.invalid("Only one reference can have Controller set to true");
    }
}

pub(crate) fn warn(metadata: Field, old: &Value) {
    if metadata["finalizers"] == old["finalizers"] {
        return;
    }
    let finalizers = metadata.at("finalizers");
    for name in finalizers.items().iter().map(Json::text).filter(|name| lacks_domain(name)) {
        finalizers.warn(&format!("{name:?}: prefer a domain-qualified finalizer name, which nobody else will use"));
    }
}

/// A list of `metav1.Condition`.
pub(crate) fn check_conditions(conditions: Field) {
    const REASON: Format = Format::new(
        |text| {
            text.starts_with(|c: char| c.is_ascii_alphabetic())
                && is_made_of(text, b"_,:")
                && !text.ends_with([',', ':'])
        },
        "a reason must be one word that starts with a letter, such as MyReason",
    );
    let mut types = BTreeSet::new();
    for condition in conditions.list() {
        condition.at("type").unique(&mut types).must_be(QUALIFIED_NAME);
        condition.at("status").must_be_one_of(&["False", "True", "Unknown"]);
        condition.at("observedGeneration").non_negative();
        condition.at("lastTransitionTime").required();
        condition.at("reason").required().is(REASON).max_bytes(1024);
        condition.at("message").max_bytes(32 << 10);
    }
}
