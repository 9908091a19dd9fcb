//! Creates and deletes the pods of a Job that has not yet succeeded or failed.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::pod::Pod;
use kelpie_client::{Now, Plan, Ref};
use serde_json::{Value, json};

use super::FINALIZER;
use super::ledger::{self, Ledger};
use super::model::{self, Action, COMPLETION_INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES, Job};
use super::tally::{self, Tally};
use crate::edit;
use crate::workloads::pods::{self, MAX_WRITES_PER_PLAN, Worth};
use crate::workloads::template;

/// The API server cuts a longer `generateName`, which would lose the index.
const MAX_NAME_PREFIX_BYTES: usize = 58;

pub struct Workforce<'a> {
    pub job: Ref<'a, Job>,
    pub tally: &'a Tally<'a>,
    pub ledger: &'a Ledger,
    pub now: Now,
}

impl<'a> Workforce<'a> {
    pub fn adjust(&self, plan: &mut Plan) {
        let (spec, tally) = (&self.job.spec, self.tally);
        let wanted = match spec.completions {
            _ if spec.suspend => 0,
            Some(completions) => (completions - tally.succeeded()).clamp(0, spec.parallelism),
            None if tally.succeeded() > 0 => tally.active.len() as i64,
            None => spec.parallelism,
        };
        let (kept, surplus) = self.choose(wanted);
        let is_tracked = |pod: &Ref<Pod>| pod.meta.has_finalizer(FINALIZER);
        // The finalizer goes in one plan and the pod in the next, so that it is never taken for a failure.
        plan.writes.extend(surplus.iter().take(MAX_WRITES_PER_PLAN).map(|pod| match is_tracked(pod) {
            true => edit::remove_finalizer(pod.object, FINALIZER),
            false => pods::delete(self.job.object, pod.object).if_unchanged(pod.object),
        }));
        let untracked = kept.iter().filter(|pod| !is_tracked(pod)).take(MAX_WRITES_PER_PLAN);
        plan.writes.extend(untracked.map(|pod| edit::add_finalizer(pod.object, FINALIZER)));

        let lingering = if spec.waits_for_terminating() { tally.terminating.as_slice() } else { &[] };
        let lacking = (wanted - (tally.active.len() + lingering.len()) as i64).clamp(0, MAX_WRITES_PER_PLAN as i64);
        let delay = self.ledger.delay(self.now);
        if lacking == 0 {
            return;
        }
        if !delay.is_zero() && spec.backoff_limit_per_index.is_none() {
            plan.wake_within(delay);
        } else if spec.is_indexed() {
            let taken = tally.active.iter().chain(lingering).filter_map(|pod| spec.index_of(pod.meta)).collect();
            self.create_indexed(lacking as usize, &taken, plan);
        } else {
            plan.write(pods::create(self.job.object, self.prototype()).copies(lacking as u32));
        }
    }

    /// The active pods to keep, and the rest: those beyond `wanted`, and any whose index needs no pod.
    fn choose(&self, wanted: i64) -> (Vec<Ref<'a, Pod>>, Vec<Ref<'a, Pod>>) {
        let (spec, mut pods) = (&self.job.spec, self.tally.active.clone());
        pods.sort_by_cached_key(|pod| (pod.meta.has_finalizer(FINALIZER), Worth::of(*pod)));
        let mut seen = BTreeSet::new();
        let mut is_needed = |index| tally::end_of_settled(&self.tally.status, index).is_none() && seen.insert(index);
        let (mut kept, mut surplus): (Vec<_>, Vec<_>) = pods
            .into_iter()
            .rev()
            .partition(|pod| !spec.is_indexed() || spec.index_of(pod.meta).is_some_and(&mut is_needed));
        surplus.extend(kept.drain(kept.len().min(wanted as usize)..));
        (kept, surplus)
    }

    /// Creates pods for the lowest indexes that need one.
    fn create_indexed(&self, count: usize, taken: &BTreeSet<i64>, plan: &mut Plan) {
        let (prototype, completions) = (self.prototype(), self.job.spec.completions.unwrap_or(0));
        let (mut index, mut left) = (0, count);
        while index < completions && left > 0 {
            let settled = tally::end_of_settled(&self.tally.status, index);
            if settled.is_none() && !taken.contains(&index) {
                // An index that is backing off keeps its place.
                left -= 1;
                self.create_one(index, &prototype, plan);
            }
            index = settled.unwrap_or(index) + 1;
        }
    }

    fn create_one(&self, index: i64, prototype: &Value, plan: &mut Plan) {
        let (mut failures, mut ignored) = (0, 0);
        if let Some(&last) = self.tally.retries.get(&index) {
            let is_ignored = self.job.spec.judge(last).0 == Action::Ignore;
            failures = model::earlier(last.meta, INDEX_FAILURES) + i64::from(!is_ignored);
            ignored = model::earlier(last.meta, INDEX_IGNORED_FAILURES) + i64::from(is_ignored);
            let ended = self.ledger.ended(&last.meta.name).unwrap_or_default();
            let delay = ledger::delay_after(ended, failures + ignored, self.now);
            if !delay.is_zero() {
                return plan.wake_within(delay);
            }
        }
        let mut pod = prototype.clone();
        if self.job.spec.backoff_limit_per_index.is_some() {
            template::mark(&mut pod, "annotations", INDEX_FAILURES, failures);
        }
        if ignored > 0 {
            template::mark(&mut pod, "annotations", INDEX_IGNORED_FAILURES, ignored);
        }
        give_index(&mut pod, &self.job.meta.name, index);
        plan.write(pods::create(self.job.object, pod));
    }

    fn prototype(&self) -> Value {
        let mut pod = template::pod_of(self.job.object);
        let own = pod["metadata"]["finalizers"].items().iter().filter(|own| *own != FINALIZER);
        pod["metadata"]["finalizers"] = own.cloned().chain([json!(FINALIZER)]).collect();
        pod
    }
}

/// Tells a pod its index: in its name, its host name, a label, an annotation and its environment.
fn give_index(pod: &mut Value, job: &str, index: i64) {
    const VARIABLE: &str = "JOB_COMPLETION_INDEX";
    let suffix = format!("-{index}-");
    let stem = &job[..job.floor_char_boundary(MAX_NAME_PREFIX_BYTES - suffix.len())];
    pod["metadata"]["generateName"] = json!(format!("{stem}{suffix}"));
    template::mark(pod, "labels", COMPLETION_INDEX, index);
    template::mark(pod, "annotations", COMPLETION_INDEX, index);

    let spec = pod.member_mut("spec");
    *spec.member_mut("hostname") = json!(format!("{job}-{index}"));
    let source =
        json!({"fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.labels['{COMPLETION_INDEX}']")}});
    for list in ["initContainers", "containers"] {
        for container in spec.items_mut(list) {
            let mut variables = container["env"].items().to_vec();
            if variables.iter().all(|variable| variable["name"] != VARIABLE) {
                variables.push(json!({"name": VARIABLE, "valueFrom": source}));
            }
            *container.member_mut("env") = variables.into();
        }
    }
}
