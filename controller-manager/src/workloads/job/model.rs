//! A Job as its controller reads it.

use kelpie_api::pod::{Phase, Pod, RestartPolicy};
use kelpie_api::time::Time;
use kelpie_api::{Condition, Conditions, Kind, Meta, Name, Operator, Resource, Selector, kinds};
use kelpie_client::Ref;
use serde::{Deserialize, Serialize};

use super::indexes::Indexes;
use crate::workloads::is_zero;

pub const SUSPENDED: &str = "Suspended";
pub const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
pub const FAILURE_TARGET: &str = "FailureTarget";
pub const COMPLETE: &str = "Complete";
pub const FAILED: &str = "Failed";

/// A label and an annotation of each pod of an Indexed Job.
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// Under `backoffLimitPerIndex`, each pod carries the failures of its index that came before it.
pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub const INDEX_IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub(super) spec: Spec,
    pub status: Status,
}

impl Resource for Job {
    const KIND: Kind = kinds::JOB;
}

impl Job {
    /// Complete or Failed, once the Job is.
    pub fn end(&self) -> Option<&Condition> {
        self.first_true([COMPLETE, FAILED])
    }

    /// The end that it is heading for while its last pods stop.
    pub(super) fn aim(&self) -> Option<&Condition> {
        self.first_true([FAILURE_TARGET, SUCCESS_CRITERIA_MET])
    }

    fn first_true(&self, kinds: [&str; 2]) -> Option<&Condition> {
        kinds.into_iter().filter_map(|kind| self.status.conditions.get(kind)).find(|condition| condition.is_true())
    }

    /// False if `managedBy` leaves it to another controller.
    pub(super) fn is_ours(&self) -> bool {
        matches!(self.spec.managed_by.as_str(), "" | "kubernetes.io/job-controller")
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub selector: Selector,
    pub parallelism: i64,
    pub completions: Option<i64>,
    pub suspend: bool,
    pub active_deadline_seconds: Option<i64>,
    pub ttl_seconds_after_finished: Option<i64>,
    pub backoff_limit: i64,
    pub backoff_limit_per_index: Option<i64>,
    pub max_failed_indexes: Option<i64>,
    pub pod_failure_policy: Option<Rules<FailureRule>>,
    pub success_policy: Option<Rules<SuccessRule>>,
    completion_mode: Name,
    pod_replacement_policy: Name,
    managed_by: Name,
}

impl Spec {
    pub fn is_indexed(&self) -> bool {
        self.completion_mode == "Indexed"
    }

    /// Whether a terminating pod is neither counted nor replaced until it has ended.
    pub fn waits_for_terminating(&self) -> bool {
        self.pod_replacement_policy == "Failed" || self.pod_failure_policy.is_some()
    }

    pub fn has_failed(&self, pod: Ref<Pod>) -> bool {
        match pod.status.phase {
            Phase::Failed => true,
            Phase::Succeeded => false,
            _ => pod.meta.is_terminating() && !self.waits_for_terminating(),
        }
    }

    /// The pod's index, if it has one that this Job has.
    pub fn index_of(&self, pod: &Meta) -> Option<i64> {
        let index = pod.annotations.get(COMPLETION_INDEX)?.parse().ok()?;
        (self.is_indexed() && (0..self.completions?).contains(&index)).then_some(index)
    }

    /// What the first rule that matches says to do about a failed pod, and why it matches.
    pub fn judge(&self, pod: Ref<Pod>) -> (Action, String) {
        let rules = self.pod_failure_policy.iter().flat_map(|policy| policy.rules.iter().enumerate());
        let mut matches = rules.filter_map(|(number, rule)| {
            let (action, why) = (rule.action, rule.explain(pod)?);
            Some((action, format!("{why} matching {action:?} rule at index {number}")))
        });
        matches.next().unwrap_or_default()
    }
}

/// How often a pod's containers were restarted after failing.
pub fn restarts(pod: &Pod) -> i64 {
    let containers = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let restarts = containers.map(|container| i64::from(container.restart_count));
    if pod.spec.restart_policy == RestartPolicy::OnFailure { restarts.sum() } else { 0 }
}

/// One of the two counts of an index's earlier failures.
pub fn earlier(pod: &Meta, annotation: &str) -> i64 {
    pod.annotations.get(annotation).and_then(|count| count.parse::<u32>().ok()).map_or(0, i64::from)
}

#[derive(Debug, Default, Deserialize)]
pub struct Rules<R> {
    #[serde(default = "Vec::new", deserialize_with = "kelpie_api::json::null_as_default")]
    #[serde(bound = "R: Deserialize<'de>")]
    pub rules: Vec<R>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Action {
    #[default]
    Count,
    Ignore,
    FailIndex,
    FailJob,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureRule {
    action: Action,
    on_exit_codes: Option<OnExitCodes>,
    on_pod_conditions: Conditions,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OnExitCodes {
    container_name: Option<Name>,
    operator: Operator,
    values: Vec<i32>,
}

impl FailureRule {
    fn explain(&self, pod: Ref<Pod>) -> Option<String> {
        let Some(wanted) = &self.on_exit_codes else {
            let has = |pattern: &&Condition| {
                pod.status.conditions.get(&pattern.kind).is_some_and(|has| has.status == pattern.status)
            };
            let matched = self.on_pod_conditions.iter().find(has)?;
            return Some(format!("Pod {} has condition {}", pod.meta.key(), matched.kind));
        };
        let containers = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        let (container, code) = containers
            .filter(|container| wanted.container_name.as_ref().is_none_or(|name| *name == container.name))
            .filter_map(|container| Some((&container.name, container.state.terminated.as_ref()?.exit_code)))
            .find(|(_, code)| *code != 0 && wanted.values.contains(code) == (wanted.operator == Operator::In))?;
        Some(format!("Container {container} for pod {} failed with exit code {code}", pod.meta.key()))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SuccessRule {
    succeeded_indexes: Option<Indexes>,
    succeeded_count: Option<i64>,
}

impl SuccessRule {
    pub fn is_met(&self, completed: &Indexes) -> bool {
        match &self.succeeded_indexes {
            Some(wanted) => completed.count_among(wanted) >= self.succeeded_count.unwrap_or(wanted.count()).max(1),
            None => self.succeeded_count.is_some_and(|count| completed.count() >= count),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub active: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub succeeded: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: i64,
    pub ready: i64,
    pub terminating: i64,
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub completed_indexes: Indexes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_indexes: Option<Indexes>,
    #[serde(rename = "uncountedTerminatedPods")]
    pub uncounted: Uncounted,
}

/// The UIDs of pods that have ended and are not yet in `succeeded` or `failed`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Uncounted {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Name>,
}
