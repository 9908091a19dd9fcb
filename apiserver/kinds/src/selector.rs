//! Label selectors and node selectors, as objects hold them.

use kelpie_api::Selector;
use kelpie_api::json::Json;
use serde::Deserialize;
use serde_json::Value;

use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_SUBDOMAIN, LABEL_VALUE, QUALIFIED_NAME};
use crate::metadata::check_labels;

pub(crate) fn check(selector: Field) {
    check_labels(selector.at("matchLabels"));
    selector.each("matchExpressions", |term| {
        check_term(term, false);
        term.at("values").all_are(LABEL_VALUE);
    });
}

/// Only node selectors compare numbers.
fn check_term(term: Field, compares: bool) {
    let values = term.at("values");
    match (term["operator"].text(), values.items().len()) {
        ("In" | "NotIn", 0) => values.missing("In and NotIn need at least one value"),
        ("Exists" | "DoesNotExist", 1..) => values.forbidden("Exists and DoesNotExist take no values"),
        ("Gt" | "Lt", 0 | 2..) if compares => values.missing("Gt and Lt need exactly one value"),
        ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
        ("Gt" | "Lt", _) if compares => {}
        _ => term.at("operator").invalid("not a valid selector operator"),
    }
    term.at("key").must_be(QUALIFIED_NAME);
}

pub(crate) fn check_node_selector(selector: Field) {
    selector.at("nodeSelectorTerms").required().list().for_each(|term| {
        check_node_preference(term);
        term.each("matchExpressions", |term| _ = term.at("values").all_are(LABEL_VALUE));
    });
}

/// A term of a node selector. One that is only preferred may name values that no label can have.
pub(crate) fn check_node_preference(term: Field) {
    term.each("matchExpressions", |term| check_term(term, true)).each("matchFields", |term| {
        let values = term.at("values");
        term.at("operator").among(&["In", "NotIn"]);
        if matches!(term["operator"].text(), "In" | "NotIn") && values.items().len() != 1 {
            values.missing("a field is compared with exactly one value");
        }
        if term.at("key").passes(|key| _ = key.among(&["metadata.name"])) {
            values.all_are(DNS_SUBDOMAIN);
        }
    });
}

pub(crate) fn is_empty(selector: &Value) -> bool {
    selector["matchLabels"].is_blank() && selector["matchExpressions"].is_blank()
}

/// An absent or malformed selector matches nothing.
pub(crate) fn matches(selector: &Value, labels: &Value) -> bool {
    let admits = |selector: Selector| selector.requirements.iter().all(|term| term.admits(labels[&*term.key].as_str()));
    Selector::deserialize(selector).is_ok_and(admits)
}

/// `a=b,c in (d,e)`.
pub(crate) fn to_query(selector: &Value) -> String {
    Selector::deserialize(selector).map(|selector| selector.to_string()).unwrap_or_default()
}

/// `a=b,c=d`, of a plain map.
pub(crate) fn labels_to_query(labels: &Value) -> String {
    labels.entries().map(|(key, value)| format!("{key}={}", value.text())).collect::<Vec<_>>().join(",")
}
