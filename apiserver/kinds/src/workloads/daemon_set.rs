//! DaemonSet.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use super::{CONTAINERS, IMAGES, SELECTOR, check_share, is_zero_share};
use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::table::{self, AGE, Cell, NAME, NONE, column};
use crate::{pod, selector};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) fn daemon_set() -> BuiltIn {
    let node_selector =
        |set: &Value| table::or(selector::labels_to_query(set.dig("spec.template.spec.nodeSelector")), NONE);
    BuiltIn {
        short_names: &["ds"],
        categories: &["all"],
        pod_spec: Some("spec.template.spec"),
        defaults: |set| defaults(set.member_mut("spec")),
        first_status: Some(
            || json!({ "currentNumberScheduled": 0, "numberMisscheduled": 0, "desiredNumberScheduled": 0, "numberReady": 0 }),
        ),
        on_create: |set, _| set_template_generation(set, template_generation(set).max(1)),
        on_update: |new, old| {
            let has_changed = new["spec"]["template"] != old["spec"]["template"];
            set_template_generation(new, template_generation(old).saturating_add(has_changed.into()));
        },
        check: |set| check(set.at("spec")),
        check_update: |set, old| _ = set.immutable(old, &["spec.selector"]),
        check_status: |set, old| super::check_counts(set.at("status"), &old["status"], &[]),
        warn: super::warn_template,
        layout: vec![
            NAME,
            column("Desired", Cell::Int("status.desiredNumberScheduled")),
            column("Current", Cell::Int("status.currentNumberScheduled")),
            column("Ready", Cell::Int("status.numberReady")),
            column("Up-to-date", Cell::Int("status.updatedNumberScheduled")),
            column("Available", Cell::Int("status.numberAvailable")),
            column("Node Selector", Cell::Computed(node_selector)),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        ..BuiltIn::controlled(kinds::DAEMON_SET)
    }
}

fn template_generation(set: &Value) -> i64 {
    set["metadata"]["annotations"][TEMPLATE_GENERATION].text().parse().unwrap_or_default()
}

fn set_template_generation(set: &mut Value, generation: i64) {
    set.member_mut("metadata").member_mut("annotations").set(TEMPLATE_GENERATION, generation.to_string());
}

fn defaults(spec: &mut Value) {
    spec.or("revisionHistoryLimit", 10).with("template", pod::default_template);
    let strategy = spec.member_mut("updateStrategy").or("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy.member_mut("rollingUpdate").or("maxUnavailable", 1).or("maxSurge", 0);
    }
}

fn check(spec: Field) {
    let selector = spec.at("selector");
    if selector.passes(selector::check) {
        super::check_selects_template(spec);
    }
    if !selector.is_null() && selector::is_empty(&selector) {
        selector.invalid("empty selector is invalid");
    }
    super::check_lasting_template(spec.at("template"));
    spec.all_non_negative(&["minReadySeconds", "revisionHistoryLimit"]);
    let strategy = spec.at("updateStrategy");
    strategy.holding(&strategy["type"]).one_of(&["RollingUpdate", "OnDelete"]);
    if strategy["type"] == "RollingUpdate" {
        let (unavailable, surge) = (strategy.at("rollingUpdate.maxUnavailable"), strategy.at("rollingUpdate.maxSurge"));
        check_share(unavailable, true);
        check_share(surge, true);
        match (is_zero_share(&unavailable), is_zero_share(&surge)) {
            (false, false) => surge.invalid("may not be set when maxUnavailable is non-zero"),
            (true, true) => unavailable.missing("cannot be 0 when maxSurge is 0"),
            _ => {}
        }
    }
}
