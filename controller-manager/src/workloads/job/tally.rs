//! Counts a Job's pods into its status.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::pod::{Phase, Pod};
use kelpie_api::{Key, Name};
use kelpie_client::{Ref, View};

use super::FINALIZER;
use super::ledger::Ledger;
use super::model::{self, Action, INDEX_FAILURES, INDEX_IGNORED_FAILURES, Job, SUCCESS_CRITERIA_MET, Status};

/// Keeps the status small. Pods beyond this many wait their turn.
const MAX_UNCOUNTED: usize = 500;

pub struct Tally<'a> {
    /// The next status, so far as counting decides it.
    pub status: Status,
    pub active: Vec<Ref<'a, Pod>>,
    pub terminating: Vec<Ref<'a, Pod>>,
    /// Pods whose end the stored status accounts for, so that their finalizer may go.
    pub counted: Vec<Ref<'a, Pod>>,
    /// Under `backoffLimitPerIndex`, the latest failed pod of each index that awaits another try. It keeps
    /// its finalizer until then, as the only record of how often that index has failed.
    pub retries: BTreeMap<i64, Ref<'a, Pod>>,
    /// Why a rule of the pod failure policy fails the whole Job.
    pub fatal: Option<String>,
    /// Ended pods for which the status has no room yet.
    overflow: [i64; 2],
    /// Whether any pod that has ended still has its finalizer.
    is_counting: bool,
}

impl<'a> Tally<'a> {
    pub fn of(job: Ref<'a, Job>, ledger: &Ledger, view: &'a View) -> Self {
        let pods = ledger.open().filter_map(|name| view.get(&Key::new(job.meta.namespace.clone(), name.clone())));
        let pods: Vec<Ref<Pod>> = pods.collect();
        let tracked = || pods.iter().copied().filter(|pod| pod.meta.has_finalizer(FINALIZER));
        let ended: Vec<Ref<Pod>> = tracked().filter(|pod| pod.is_finished() || job.spec.has_failed(*pod)).collect();
        let (terminating, active) =
            pods.iter().filter(|pod| !pod.is_finished()).partition(|pod| pod.meta.is_terminating());
        let mut tally = Self {
            status: job.status.clone(),
            active,
            terminating,
            counted: Vec::new(),
            retries: BTreeMap::new(),
            fatal: None,
            overflow: [0; 2],
            is_counting: !ended.is_empty(),
        };
        let Self { status, active, terminating, .. } = &mut tally;
        (status.active, status.terminating) = (active.len() as i64, terminating.len() as i64);
        status.ready = active.iter().filter(|pod| pod.is_ready()).count() as i64;

        let held: BTreeSet<&Name> = tracked().map(|pod| &pod.meta.uid).collect();
        for (uids, count) in [
            (&mut status.uncounted.succeeded, &mut status.succeeded),
            (&mut status.uncounted.failed, &mut status.failed),
        ] {
            *count += uids.extract_if(.., |uid| !held.contains(uid)).count() as i64;
        }
        if job.spec.is_indexed() {
            tally.mark_indexes(job, &ended);
        }
        if job.spec.backoff_limit_per_index.is_some() && job.aim().is_none() {
            tally.find_retries(job, &pods);
        }
        let listed = job.status.uncounted.succeeded.iter().chain(&job.status.uncounted.failed).collect();
        ended.into_iter().for_each(|pod| tally.count(job, pod, &listed));
        tally
    }

    /// An index can be marked any number of times, so its success needs no list of UIDs.
    fn mark_indexes(&mut self, job: Ref<Job>, ended: &[Ref<Pod>]) {
        let (spec, status) = (&job.spec, &mut self.status);
        let indexed = || ended.iter().filter_map(|pod| Some((spec.index_of(pod.meta)?, *pod)));
        if let Some(limit) = spec.backoff_limit_per_index {
            let failed = status.failed_indexes.get_or_insert_default();
            for (index, pod) in indexed().filter(|(_, pod)| spec.has_failed(*pod) && job.aim().is_none()) {
                let is_final = match spec.judge(pod).0 {
                    Action::Ignore => false,
                    Action::FailIndex => true,
                    Action::Count | Action::FailJob => model::earlier(pod.meta, INDEX_FAILURES) >= limit,
                };
                if is_final && !status.completed_indexes.contains(index) {
                    failed.insert(index);
                }
            }
            failed.truncate(spec.completions.unwrap_or(0));
        }
        for (index, _) in indexed().filter(|(_, pod)| pod.status.phase == Phase::Succeeded) {
            if !status.failed_indexes.as_ref().is_some_and(|failed| failed.contains(index)) {
                status.completed_indexes.insert(index);
            }
        }
        status.completed_indexes.truncate(spec.completions.unwrap_or(0));
        status.succeeded = status.completed_indexes.count();
    }

    fn find_retries(&mut self, job: Ref<Job>, pods: &[Ref<'a, Pod>]) {
        let attempt = |pod: &Ref<Pod>| {
            model::earlier(pod.meta, INDEX_FAILURES) + model::earlier(pod.meta, INDEX_IGNORED_FAILURES)
        };
        let mut tries: Vec<Ref<Pod>> = pods.iter().copied().filter(|pod| pod.meta.has_finalizer(FINALIZER)).collect();
        tries.sort_by_key(|pod| (attempt(pod), !job.spec.has_failed(*pod)));
        self.retries = tries.into_iter().filter_map(|pod| Some((job.spec.index_of(pod.meta)?, pod))).collect();
        let status = &self.status;
        self.retries.retain(|index, latest| job.spec.has_failed(*latest) && end_of_settled(status, *index).is_none());
    }

    fn count(&mut self, job: Ref<Job>, pod: Ref<'a, Pod>, listed: &BTreeSet<&Name>) {
        let (succeeded, index) = (pod.status.phase == Phase::Succeeded, job.spec.index_of(pod.meta));
        let (action, why) = if succeeded { Default::default() } else { job.spec.judge(pod) };
        if action == Action::FailJob {
            self.fatal.get_or_insert(why);
        }
        let is_exempt = match succeeded {
            true => job.spec.is_indexed(),
            // Pods that are stopped because the Job has succeeded are no failures.
            false => action == Action::Ignore || job.status.conditions.is_true(SUCCESS_CRITERIA_MET),
        };
        if !is_exempt && !listed.contains(&pod.meta.uid) {
            let uncounted = &mut self.status.uncounted;
            match (uncounted.succeeded.len() + uncounted.failed.len() < MAX_UNCOUNTED, succeeded) {
                (true, true) => uncounted.succeeded.push(pod.meta.uid.clone()),
                (true, false) => uncounted.failed.push(pod.meta.uid.clone()),
                (false, _) => self.overflow[usize::from(succeeded)] += 1,
            }
            return;
        }
        let is_on_record = index.is_none_or(|index| {
            end_of_settled(&self.status, index).is_some() == end_of_settled(&job.status, index).is_some()
                && self.retries.get(&index).is_none_or(|retry| retry.meta.uid != pod.meta.uid)
        });
        if is_on_record {
            self.counted.push(pod);
        }
    }

    /// Including those that are still on their way into the count.
    pub fn succeeded(&self) -> i64 {
        self.status.succeeded + self.status.uncounted.succeeded.len() as i64 + self.overflow[1]
    }

    pub fn failed(&self) -> i64 {
        self.status.failed + self.status.uncounted.failed.len() as i64 + self.overflow[0]
    }

    /// No pod runs, and every one is counted.
    pub fn is_at_rest(&self) -> bool {
        self.active.is_empty() && self.terminating.is_empty() && !self.is_counting
    }
}

/// If this index has succeeded or failed for good: the last of those that follow it and have done the same.
pub fn end_of_settled(status: &Status, index: i64) -> Option<i64> {
    status.completed_indexes.end_of_run(index).or_else(|| status.failed_indexes.as_ref()?.end_of_run(index))
}
