//! Deployment, with Kelpie's two further strategies.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_api::time::parse_duration;
use serde_json::Value;

use super::{CONTAINERS, IMAGES, READY, SELECTOR, check_share, is_zero_share};
use crate::built_in::{BuiltIn, Scale};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{self, DNS_1035_LABEL};
use crate::pod;
use crate::table::{AGE, Cell, NAME, column};

/// Each strategy that has settings, and the member that holds them.
const SETTINGS: [(&str, &str); 3] =
    [("RollingUpdate", "rollingUpdate"), ("BlueGreen", "blueGreen"), ("Canary", "canary")];
/// A pause after every single percent would fit.
const MAX_CANARY_STEPS: usize = 256;

pub(super) fn deployment() -> BuiltIn {
    BuiltIn {
        short_names: &["deploy"],
        categories: &["all"],
        pod_spec: Some("spec.template.spec"),
        scale: Some(Scale::REPLICAS),
        defaults: |deployment| defaults(deployment.member_mut("spec")),
        on_update: |new, old| {
            _ = new.with("spec.strategy", |strategy| carry_settings(strategy, &old["spec"]["strategy"]))
        },
        on_status: |new, old| _ = new.member_mut("metadata").keep("labels", &old["metadata"]),
        check: |deployment| check(deployment.at("spec")),
        check_update: |deployment, old| _ = deployment.immutable(old, &["spec.selector"]),
        check_status: super::check_replica_counts,
        warn,
        layout: vec![
            NAME,
            READY,
            column("Up-to-date", Cell::Int("status.updatedReplicas")).typed("string"),
            column("Available", Cell::Int("status.availableReplicas")).typed("string"),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        ..BuiltIn::controlled(kinds::DEPLOYMENT)
    }
}

fn defaults(spec: &mut Value) {
    spec.or("replicas", 1).or("revisionHistoryLimit", 10).or("progressDeadlineSeconds", 600);
    spec.with("template", pod::default_template);
    let strategy = spec.member_mut("strategy").or("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy.member_mut("rollingUpdate").or("maxUnavailable", "25%").or("maxSurge", "25%");
    }
}

/// A client built on upstream's types passes `type` along and loses `blueGreen` and `canary`, so those
/// are put back. Nor can it remove them, so settings that a change of type leaves behind go with it.
fn carry_settings(strategy: &mut Value, old: &Value) {
    let Some((kind, settings)) = SETTINGS.into_iter().find(|(kind, _)| old["type"] == *kind) else { return };
    if strategy["type"] == kind {
        if !strategy.has(settings) {
            strategy.keep(settings, old);
        }
        return;
    }
    let upstream_refuses = kind == "RollingUpdate" && strategy["type"] == "Recreate";
    if strategy[settings] == old[settings] && !upstream_refuses {
        strategy.omit(settings);
    }
}

fn check(spec: Field) {
    spec.all_non_negative(&["replicas", "revisionHistoryLimit"]);
    super::check_pods(spec);
    let deadline = spec.at("progressDeadlineSeconds").non_negative();
    if deadline.int() <= spec["minReadySeconds"].int() {
        deadline.invalid("must be greater than minReadySeconds");
    }
    let strategy = spec.at("strategy");
    match strategy["type"].text() {
        "Recreate" => {}
        "RollingUpdate" => check_rolling_update(strategy.at("rollingUpdate")),
        "BlueGreen" => check_blue_green(strategy.at("blueGreen")),
        "Canary" => check_canary(strategy.at("canary")),
        _ => {
            return strategy.holding(&strategy["type"]).unsupported(&[
                "Recreate",
                "RollingUpdate",
                "BlueGreen",
                "Canary",
            ]);
        }
    }
    for (_, settings) in SETTINGS.into_iter().filter(|(kind, _)| strategy["type"] != *kind) {
        strategy
            .at(settings)
            .forbid(&format!("may not be specified when strategy `type` is '{}'", strategy["type"].text()));
    }
}

fn check_rolling_update(settings: Field) {
    let (unavailable, surge) = (settings.at("maxUnavailable"), settings.at("maxSurge"));
    check_share(unavailable, true);
    check_share(surge, false);
    if is_zero_share(&unavailable) && is_zero_share(&surge) {
        unavailable.invalid("may not be 0 when `maxSurge` is 0");
    }
}

/// One Service cannot select both the old pods and the new.
fn check_services(settings: Field, serving: &str, trial: &str) {
    let serving_name = settings.at(serving).is(DNS_1035_LABEL);
    let trial_name = settings.at(trial).is(DNS_1035_LABEL);
    if !trial_name.is_null() && *trial_name == *serving_name {
        trial_name.invalid(&format!("must differ from {serving}"));
    }
}

fn check_blue_green(settings: Field) {
    settings.at("activeService").required();
    check_services(settings, "activeService", "previewService");
    settings.all_non_negative(&["autoPromotionSeconds", "scaleDownDelaySeconds"]);
}

fn check_canary(settings: Field) {
    check_services(settings, "stableService", "canaryService");
    settings.at("steps").max_items(MAX_CANARY_STEPS);
    settings.each("steps", |step| {
        if step.present(&["setWeight", "pause"]).count() != 1 {
            step.invalid("a step must have exactly one of setWeight and pause");
        }
        step.at("setWeight").between(0..=100);
        let duration = step.at("pause.duration").non_negative();
        if duration.as_str().is_some_and(|text| format::digits(text).is_none() && parse_duration(text).is_none()) {
            duration.invalid("must be a number of seconds, or a duration such as 30s, 5m or 1h30m");
        }
    });
}

fn warn(deployment: Field, old: &Value) {
    super::warn_template(deployment, old);
    let annotations = deployment.at("metadata.annotations");
    let rollback = annotations.key("kelpie.dev/auto-rollback");
    if !matches!(rollback.as_str(), None | Some("true" | "false")) {
        rollback.warn("only \"true\" turns automatic rollback on");
    }
}
