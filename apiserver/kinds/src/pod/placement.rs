//! What a pod may ask of the scheduler.

use std::collections::BTreeSet;

use kelpie_api::json::Json;

use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_LABEL, LABEL_VALUE, QUALIFIED_NAME};
use crate::{metadata, selector};

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn check(spec: Field) {
    metadata::check_labels(spec.at("nodeSelector"));
    check_tolerations(spec.at("tolerations"));
    spec.with("affinity", check_affinity);
    spec.with("topologySpreadConstraints", check_spread);
    let mut gates = BTreeSet::new();
    spec.each("schedulingGates", |gate| {
        _ = gate.holding(&gate.value["name"]).must_be(QUALIFIED_NAME).unique(&mut gates)
    });
}

pub(crate) fn check_tolerations(tolerations: Field) {
    for toleration in tolerations.list() {
        toleration.at("key").is(QUALIFIED_NAME);
        let effect = toleration.at("effect").one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if toleration.has("tolerationSeconds") && *effect != "NoExecute" {
            effect.invalid("effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        let operator = toleration.at("operator").one_of(&["Equal", "Exists"]);
        if !toleration.has("key") && *operator != "Exists" {
            operator.invalid("operator must be Exists when `key` is empty");
        }
        match operator.text() {
            "" | "Equal" => _ = operator.text_is(toleration["value"].text(), LABEL_VALUE),
            "Exists" if toleration.has("value") => operator.invalid("value must be empty when `operator` is 'Exists'"),
            _ => {}
        }
    }
}

fn check_affinity(affinity: Field) {
    affinity.with("nodeAffinity", |nodes| {
        nodes.with(REQUIRED, selector::check_node_selector).each(PREFERRED, |weighted| {
            weighted.at("weight").between(1..=100);
            selector::check_node_preference(weighted.at("preference"));
        });
    });
    for side in ["podAffinity", "podAntiAffinity"] {
        affinity.with(side, |pods| {
            pods.each(REQUIRED, check_pod_term).each(PREFERRED, |weighted| {
                weighted.at("weight").between(1..=100);
                check_pod_term(weighted.at("podAffinityTerm"));
            });
        });
    }
}

fn check_pod_term(term: Field) {
    term.with("labelSelector", selector::check).with("namespaceSelector", selector::check);
    for namespace in term["namespaces"].items() {
        term.at("namespace").text_is(namespace.text(), DNS_LABEL);
    }
    term.at("topologyKey").must_be(QUALIFIED_NAME).required();
    check_label_keys(term, "matchLabelKeys");
    check_label_keys(term, "mismatchLabelKeys");
    let mismatched: BTreeSet<&str> = term["mismatchLabelKeys"].items().iter().map(Json::text).collect();
    term.each("matchLabelKeys", |key| {
        if mismatched.contains(key.text()) {
            key.invalid("exists in both matchLabelKeys and mismatchLabelKeys");
        }
    });
}

fn check_label_keys(term: Field, list: &str) {
    let keys = term.at(list);
    if !term.has("labelSelector") {
        return keys.forbid("must not be specified when labelSelector is not set");
    }
    keys.all_are(QUALIFIED_NAME);
    if list == "mismatchLabelKeys" || keys.is_null() {
        return;
    }
    // The server has added one requirement for each key, so only a second mention is the user's.
    let selector = &term["labelSelector"];
    let mut named: BTreeSet<&str> = selector["matchLabels"].entries().map(|(key, _)| key.as_str()).collect();
    let expressions = selector["matchExpressions"].items().iter().map(|expression| expression["key"].text());
    let repeated: BTreeSet<&str> = expressions.filter(|key| !named.insert(key)).collect();
    for (index, key) in keys.items().iter().enumerate().filter(|(_, key)| repeated.contains(key.text())) {
        term.item(index).holding(key).invalid("exists in both matchLabelKeys and labelSelector");
    }
}

fn check_spread(constraints: Field) {
    let mut later = BTreeSet::new();
    for index in (0..constraints.items().len()).rev() {
        let constraint = constraints.item(index);
        let (key, action) = (constraint.at("topologyKey"), constraint.at("whenUnsatisfiable"));
        key.required();
        action.must_be_one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        if !later.insert((constraints[index]["topologyKey"].text(), constraints[index]["whenUnsatisfiable"].text())) {
            key.called("{topologyKey, whenUnsatisfiable}").duplicate();
        }
        constraint.at("maxSkew").at_least(1);
        let domains = constraint.at("minDomains").at_least(1);
        if !domains.is_null() && *action != "DoNotSchedule" {
            domains.invalid("can only be used with whenUnsatisfiable: DoNotSchedule");
        }
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            constraint.at(policy).one_of(&["Honor", "Ignore"]);
        }
        check_label_keys(constraint, "matchLabelKeys");
        constraint.with("labelSelector", selector::check);
    }
}
