//! Job.

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_api::time::Time;
use serde_json::Value;

use super::{CONTAINERS, IMAGES, SELECTOR, job_policy};
use crate::built_in::{BuiltIn, Selectable};
use crate::check::{Field, MAX_INT32};
use crate::edit::{Edit, same_except};
use crate::format::{DNS_LABEL, DOMAIN_PATH};
use crate::table::{self, AGE, Cell, NAME, column, holds};
use crate::{pod, selector};

const UID_LABELS: [&str; 2] = ["batch.kubernetes.io/controller-uid", "controller-uid"];
const NAME_LABELS: [&str; 2] = ["batch.kubernetes.io/job-name", "job-name"];
/// The status lists finished indexes, and must stay small enough to store.
const MAX_INDEXED: i64 = 100_000;

pub(super) fn job() -> BuiltIn {
    BuiltIn {
        categories: &["all"],
        pod_spec: Some("spec.template.spec"),
        returns_deleted: true,
        defaults: |job| defaults(job.member_mut("spec")),
        on_create: |job, _| {
            generate_selector(job);
            super::inherit_labels(job);
        },
        on_update: |job, _| super::inherit_labels(job),
        check,
        check_create,
        check_update: |job, old| check_update(job.at("spec"), old),
        check_status: |job, old| check_status(job.at("status"), old),
        warn: super::warn_template,
        selectable: &[Selectable::Computed("status.successful", |job| {
            job["status"]["succeeded"].int().to_string().into()
        })],
        layout: vec![
            NAME,
            column("Status", Cell::Computed(status)),
            column("Completions", Cell::Computed(completions)),
            column("Duration", Cell::Timed(duration)),
            AGE,
            CONTAINERS,
            IMAGES,
            SELECTOR,
        ],
        ..BuiltIn::controlled(kinds::JOB)
    }
}

fn defaults(spec: &mut Value) {
    if !spec.has("parallelism") {
        spec.or("completions", 1).set("parallelism", 1);
    }
    let retries = if spec.has("backoffLimitPerIndex") { MAX_INT32 } else { 6 };
    let replacement = if spec.has("podFailurePolicy") { "Failed" } else { "TerminatingOrFailed" };
    spec.or("backoffLimit", retries).or("podReplacementPolicy", replacement);
    spec.or("completionMode", "NonIndexed").or("suspend", false).or("manualSelector", false);
    default_nested(spec);
}

/// The defaults that apply inside a CronJob too.
pub(super) fn default_nested(spec: &mut Value) {
    spec.with("template", pod::default_template).each("podFailurePolicy.rules", |rule| {
        rule.each("onPodConditions", |pattern| _ = pattern.or_if_blank("status", "True"));
    });
}

/// Selects by UID, so that no two Jobs, nor two of one name, can ever claim the same pod.
fn generate_selector(job: &mut Value) {
    let (name, uid) = (job["metadata"]["name"].clone(), job["metadata"]["uid"].clone());
    let spec = job.member_mut("spec");
    if spec["manualSelector"].is_true() {
        return;
    }
    spec.member_mut("selector").member_mut("matchLabels").or(UID_LABELS[0], uid.clone());
    let labels = spec.member_mut("template").member_mut("metadata").member_mut("labels");
    for (keys, value) in [(NAME_LABELS, name), (UID_LABELS, uid)] {
        labels.or(keys[0], value.clone()).or(keys[1], value);
    }
}

fn check(job: Field) {
    let spec = job.at("spec");
    check_spec(spec);
    if spec["selector"].is_null() {
        spec.at("selector").missing("");
    }
    if spec.at("selector").passes(selector::check) {
        super::check_selects_template(spec);
        if !spec["manualSelector"].is_true() {
            check_generated(spec, &job["metadata"]);
        }
    }
}

fn check_generated(spec: Field, metadata: &Value) {
    let (labels, mut generated) = (spec.at("template.metadata.labels"), Value::Null);
    for (keys, value) in [(NAME_LABELS, &metadata["name"]), (UID_LABELS, &metadata["uid"])] {
        for key in keys {
            generated.set(key, value.clone());
            match labels.key(key).needed() {
                label if label.is_null() || label.value == value => {}
                label => label.invalid(&format!("must be '{}'", value.text())),
            }
        }
    }
    if !selector::matches(&spec["selector"], &generated) {
        spec.at("selector").invalid("`selector` not auto-generated");
    }
}

fn check_create(job: Field) {
    let (spec, name) = (job.at("spec"), job.at("metadata.name"));
    let last_index = spec["completions"].int() - 1;
    if is_indexed(&spec) && last_index >= 0 && !DNS_LABEL.accepts(&format!("{}-{last_index}", name.text())) {
        name.invalid("with an index after it, the name must be a DNS label, since it becomes a pod's host name");
    }
}

pub(super) fn is_indexed(spec: &Value) -> bool {
    spec["completionMode"] == "Indexed"
}

/// All but the selector, which the template in a CronJob lacks.
pub(super) fn check_spec(spec: Field) {
    spec.all_non_negative(&[
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
        "maxFailedIndexes",
    ]);
    spec.at("managedBy").is(DOMAIN_PATH).max_bytes(63);
    spec.at("completionMode").one_of(&["NonIndexed", "Indexed"]);
    check_indexes(spec);
    job_policy::check(spec);
    pod::check_template(spec.at("template"));
    let restart = spec.at("template.spec.restartPolicy");
    match restart.text() {
        "Never" => {}
        "OnFailure" if spec.has("podFailurePolicy") => {
            restart.invalid("only \"Never\" is supported with a podFailurePolicy")
        }
        "OnFailure" => {}
        "Always" => restart.missing("valid values: \"OnFailure\", \"Never\""),
        _ => restart.unsupported(&["OnFailure", "Never"]),
    }
}

fn check_indexes(spec: Field) {
    let (per_index, most_failed) = (spec.at("backoffLimitPerIndex"), spec.at("maxFailedIndexes"));
    if !most_failed.is_null() && per_index.is_null() {
        per_index.missing("when maxFailedIndexes is specified");
    }
    if !is_indexed(&spec) {
        let set = [per_index, most_failed].into_iter().filter(|field| !field.is_null());
        return set.for_each(|field| field.invalid("requires indexed completion mode"));
    }
    let completions = spec.at("completions").required();
    spec.at("parallelism").between(0..=MAX_INDEXED);
    if !completions.is_null() {
        most_failed.between(0..=completions.int().min(MAX_INDEXED));
    }
    if completions.int() > MAX_INDEXED && !per_index.is_null() {
        most_failed.required().between(0..=MAX_INDEXED / 10);
        spec.at("parallelism").between(0..=MAX_INDEXED / 10);
    }
}

fn check_update(spec: Field, old: &Value) {
    let may_move = old["spec"]["suspend"].is_true() && !old["status"].has("startTime");
    let old = &old["spec"];
    spec.immutable(
        old,
        &["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"],
    );
    if !is_indexed(&spec) {
        spec.immutable(old, &["completions"]);
    } else if spec["completions"] != old["completions"] && spec["completions"] != spec["parallelism"] {
        spec.at("completions").invalid("can only be modified in tandem with spec.parallelism");
    }
    // A queue may decide where a Job's pods go, until the Job first starts.
    let (template, was) = (&spec["template"], &old["template"]);
    let has_only_moved = same_except(&template["metadata"], &was["metadata"], &["labels", "annotations"])
        && same_except(
            &template["spec"],
            &was["spec"],
            &["nodeSelector", "tolerations", "schedulingGates", "affinity"],
        )
        && same_except(template.dig("spec.affinity"), was.dig("spec.affinity"), &["nodeAffinity"]);
    if !(may_move && has_only_moved) {
        spec.immutable(old, &["template"]);
    }
}

fn check_status(status: Field, old: &Value) {
    super::check_counts(status, &old["status"], &[]);
    for outcome in ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"] {
        let still_holds = status["conditions"].items().iter().any(|is| is["type"] == outcome && is["status"] == "True");
        if holds(old, outcome) && !still_holds {
            status.at("conditions").invalid_text(outcome, "a terminal condition cannot be withdrawn");
        }
    }
    // An Indexed Job that is scaled down forgets the indexes beyond its new size.
    let rising: &[&str] = if is_indexed(&old["spec"]) { &["failed"] } else { &["failed", "succeeded"] };
    for count in rising.iter().filter(|count| status[count].int() < old["status"][count].int()) {
        status.at(count).invalid("cannot be decreased");
    }
    if old["status"].has("completionTime") {
        status.immutable(&old["status"], &["completionTime"]);
    }
}

fn status(job: &Value) -> Value {
    let first_that_holds = |kinds: &[&'static str]| kinds.iter().copied().find(|kind| holds(job, kind));
    first_that_holds(&["Complete", "Failed"])
        .or(table::is_terminating(job).then_some("Terminating"))
        .or(first_that_holds(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .into()
}

fn completions(job: &Value) -> Value {
    let succeeded = job["status"]["succeeded"].int();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].int()) {
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}").into(),
        (wanted, _) => format!("{succeeded}/{}", wanted.unwrap_or(1)).into(),
    }
}

fn duration(job: &Value, now: Timestamp) -> String {
    let start = &job["status"]["startTime"];
    let end = Time::parse(job["status"]["completionTime"].text()).map_or(now, Time::timestamp);
    if start.is_null() { String::new() } else { table::age(start, end) }
}
