//! The rules by which a Job judges its pods' failures and its own success.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use serde_json::Value;

use super::job::is_indexed;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{self, QUALIFIED_NAME};

const MAX_RULES: usize = 20;

pub(super) fn check(spec: Field) {
    let replacements: &[&str] =
        if spec.has("podFailurePolicy") { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] };
    spec.at("podReplacementPolicy").one_of(replacements);
    let failure_rules = spec.at("podFailurePolicy.rules").max_items(MAX_RULES);
    failure_rules.list().take(MAX_RULES).for_each(|rule| check_failure_rule(rule, &spec));
    spec.with("successPolicy", |policy| {
        if !is_indexed(&spec) {
            return policy.invalid("requires indexed completion mode");
        }
        let rules = policy.at("rules");
        rules.required().max_items(MAX_RULES);
        rules.list().for_each(|rule| check_success_rule(rule, spec["completions"].int()));
    });
}

fn check_failure_rule(rule: Field, spec: &Value) {
    let action = rule.at("action").required().one_of(&["Count", "FailIndex", "FailJob", "Ignore"]);
    if *action == "FailIndex" && !spec.has("backoffLimitPerIndex") {
        action.invalid("requires the backoffLimitPerIndex to be set");
    }
    rule.with("onExitCodes", |codes| check_exit_codes(codes, &spec["template"]["spec"]));
    rule.at("onPodConditions").max_items(MAX_RULES).list().for_each(|pattern| {
        pattern.at("type").must_be(QUALIFIED_NAME);
        pattern.at("status").required().one_of(&["False", "True", "Unknown"]);
    });
    if rule.present(&["onExitCodes", "onPodConditions"]).count() != 1 {
        rule.invalid("must have exactly one of onExitCodes and onPodConditions");
    }
}

fn check_exit_codes(codes: Field, pod_spec: &Value) {
    codes.at("operator").required().one_of(&["In", "NotIn"]);
    codes.with("containerName", |name| {
        let mut containers = pod_spec["containers"].items().iter().chain(pod_spec["initContainers"].items());
        if !containers.any(|container| container["name"] == *name) {
            name.invalid("must be the name of a container or an init container in the template");
        }
    });
    let values = codes.at("values").max_items(255);
    if values.is_blank() || !values.items().is_sorted_by_key(Json::int) {
        values.invalid("must be one or more codes, in rising order");
    }
    let mut seen = BTreeSet::new();
    for code in values.list() {
        if *code == 0 && codes["operator"] == "In" {
            code.invalid("must not be 0 for the In operator");
        }
        if !seen.insert(code.int()) {
            code.duplicate();
        }
    }
}

fn check_success_rule(rule: Field, completions: i64) {
    if rule.is_blank() {
        rule.missing("must have succeededCount or succeededIndexes");
    }
    let indexes = rule.at("succeededIndexes").max_bytes(64 << 10);
    let listed = indexes.as_str().map(|text| count_indexes(text, completions));
    if listed == Some(None) {
        indexes.invalid("must be rising indexes and ranges below completions, such as 1,3-5");
    }
    rule.at("succeededCount").between(0..=listed.flatten().unwrap_or(completions));
}

/// How many indexes `1,3-5` names.
fn count_indexes(text: &str, completions: i64) -> Option<i64> {
    let (mut count, mut previous) = (0, -1);
    for interval in text.split_terminator(',') {
        let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
        let (first, last) = (format::digits(first)?, format::digits(last)?);
        if first <= previous || last >= completions || (interval.contains('-') && last <= first) {
            return None;
        }
        (count, previous) = (count + last - first + 1, last);
    }
    Some(count)
}
