//! The kinds that make pods, and those that steer them. This file holds what they have in common.

mod autoscaler;
mod autoscaler_v1;
mod budget;
mod cron_job;
mod daemon_set;
mod deployment;
mod job;
mod job_policy;
mod replica_set;
mod stateful_set;

use kelpie_api::Cause;
use kelpie_api::json::Json;
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::check::{Field, inspect};
use crate::edit::Edit;
use crate::format::{self, PERCENT};
use crate::table::{self, Cell, Layout, NONE, column};
use crate::{pod, selector};

pub(crate) fn kinds() -> Vec<BuiltIn> {
    vec![
        replica_set::replication_controller(),
        replica_set::replica_set(),
        deployment::deployment(),
        stateful_set::stateful_set(),
        stateful_set::controller_revision(),
        daemon_set::daemon_set(),
        autoscaler::autoscaler(),
        autoscaler_v1::autoscaler(),
        job::job(),
        cron_job::cron_job(),
        budget::budget(),
    ]
}

/// What is wrong with a write to a scale subresource.
pub fn validate_scale(scale: &Value) -> Vec<Cause> {
    inspect(scale, &|scale| _ = scale.at("spec.replicas").non_negative())
}

const CONTAINERS: Layout =
    column("Containers", Cell::Computed(|object| pod::of_containers(&object["spec"]["template"], "name"))).wide();
const IMAGES: Layout =
    column("Images", Cell::Computed(|object| pod::of_containers(&object["spec"]["template"], "image"))).wide();
const SELECTOR: Layout =
    column("Selector", Cell::Computed(|object| table::or(selector::to_query(&object["spec"]["selector"]), NONE)))
        .wide();
const READY: Layout = column(
    "Ready",
    Cell::Computed(|object| {
        format!("{}/{}", object["status"]["readyReplicas"].int(), object["spec"]["replicas"].int()).into()
    }),
);

fn warn_template(object: Field, old: &Value) {
    // A controller's ReplicaSet or Job repeats a template that was already warned about.
    if !pod::is_controlled(&object) {
        pod::warn_name(object, old);
        pod::warn_template(object.at("spec.template"), &old["spec"]["template"]);
    }
}

/// The selector and the template of a workload whose pods run for ever.
fn check_pods(spec: Field) {
    let selector = spec.at("selector");
    if selector.is_null() {
        selector.missing("");
    } else if selector::is_empty(&selector) {
        selector.invalid("empty selector is invalid");
    }
    if selector.passes(selector::check) {
        check_selects_template(spec);
        check_lasting_template(spec.at("template"));
    } else {
        selector.invalid("invalid label selector");
    }
    spec.at("minReadySeconds").non_negative();
}

fn check_selects_template(spec: Field) {
    let labels = spec.at("template.metadata.labels");
    if !selector::matches(&spec["selector"], &labels) {
        labels.invalid("`selector` does not match template `labels`");
    }
}

fn check_lasting_template(template: Field) {
    pod::check_template(template);
    check_never_ends(template.at("spec"));
}

fn check_never_ends(pod_spec: Field) {
    pod_spec.at("restartPolicy").must_be_one_of(&["Always"]);
    pod_spec.at("activeDeadlineSeconds").forbid("a deadline is not supported for pods that are replaced when they end");
}

/// A count or a percentage; with `of_all`, one that cannot exceed the whole.
fn check_share(share: Field, of_all: bool) {
    if share.is_string() {
        share.is(PERCENT);
    }
    share.non_negative();
    if of_all && format::percent(share.text()).is_some_and(|percent| percent > 100) {
        share.invalid("must not be greater than 100%");
    }
}

fn is_zero_share(share: &Value) -> bool {
    share.as_i64().or_else(|| format::percent(share.text())).unwrap_or_default() == 0
}

/// No count is negative, and in each pair the first does not exceed the second.
fn check_counts(status: Field, old: &Value, bounded: &[(&str, &str)]) {
    for (key, _) in status.entries() {
        status.at(key).non_negative();
    }
    for (part, whole) in bounded.iter().filter(|(part, whole)| status[part].int() > status[whole].int().max(0)) {
        status.at(part).invalid(&format!("cannot be greater than status.{whole}"));
    }
    if status["collisionCount"].int() < old["collisionCount"].int() {
        status.at("collisionCount").invalid("cannot be decremented");
    }
}

const READY_WITHIN_REPLICAS: [(&str, &str); 6] = [
    ("fullyLabeledReplicas", "replicas"),
    ("updatedReplicas", "replicas"),
    ("currentReplicas", "replicas"),
    ("readyReplicas", "replicas"),
    ("availableReplicas", "replicas"),
    ("availableReplicas", "readyReplicas"),
];

fn check_replica_counts(object: Field, old: &Value) {
    check_counts(object.at("status"), &old["status"], &READY_WITHIN_REPLICAS);
}

/// An object with no labels of its own shows those of its pods.
fn inherit_labels(object: &mut Value) {
    if object["metadata"]["labels"].is_blank() {
        let labels = object.dig("spec.template.metadata.labels").clone();
        object.member_mut("metadata").set_or_omit("labels", labels);
    }
}
