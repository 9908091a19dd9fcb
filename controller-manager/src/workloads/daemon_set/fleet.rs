//! What is known of one DaemonSet across all nodes, kept up to date one node at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::{Name, kinds};
use kelpie_client::{Now, Plan, Ref};

use super::site::{Site, Sums, Survey};
use crate::workloads::failures::Failures;
use crate::workloads::history::LABEL_REVISION;
use crate::workloads::pods::{MAX_WRITES_PER_PLAN, Transition};
use crate::workloads::readiness::Readiness;

#[derive(Default)]
pub struct Fleet {
    pub readiness: Readiness,
    pub failures: Failures,
    /// By node, the names of the pods that are on it or meant for it.
    pods: HashMap<Name, Vec<Name>>,
    /// How many pods have each revision's hash.
    revisions: HashMap<Name, usize>,
    /// What each node added to `sums` when it was last assessed.
    shares: HashMap<Name, Sums>,
    sums: Sums,
    /// The nodes whose outdated pod a rolling update may take next, and that pod.
    candidates: BTreeMap<Name, Name>,
    /// The nodes to assess again, and from which uptime.
    due: BTreeSet<(Duration, Name)>,
    /// The generation and revision by which the nodes were assessed.
    basis: (i64, Name),
}

impl Fleet {
    /// Returns whether the change needs a plan.
    pub fn observe(&mut self, transition: &Transition, now: Now) -> bool {
        if !transition.is_notable() && transition.old.map(node_of) == transition.new.map(node_of) {
            return false;
        }
        self.readiness.observe(transition, now);
        self.failures.observe(transition, now);
        if let Some(old) = transition.old {
            let (node, revision) = (node_of(old), revision_of(old));
            self.pods.entry(node.clone()).or_default().retain(|name| *name != old.meta.name);
            match self.revisions.get_mut(&revision) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.revisions.remove(&revision)),
            }
            self.revisit(node);
        }
        if let Some(new) = transition.new {
            self.pods.entry(node_of(new)).or_default().push(new.meta.name.clone());
            *self.revisions.entry(revision_of(new)).or_default() += 1;
            self.revisit(node_of(new));
        }
        true
    }

    pub fn revisit(&mut self, node: Name) {
        self.due.insert((Duration::ZERO, node));
    }

    pub fn sums(&self) -> Sums {
        self.sums
    }

    pub fn runs(&self, revision: &str) -> bool {
        self.revisions.contains_key(revision)
    }

    /// Assesses the nodes that are due, and adds what each needs to the plan.
    pub fn assess(&mut self, survey: &Survey, plan: &mut Plan) {
        let basis = (survey.set.meta.generation, Name::new(survey.hash));
        if self.basis != basis {
            self.basis = basis;
            let nodes = survey.view.objects_of(&kinds::NODE).map(|node| &node.meta.name).chain(self.pods.keys());
            self.due.extend(nodes.map(|node| (Duration::ZERO, node.clone())));
        }
        let later = self.due.split_off(&(survey.now.uptime + Duration::from_nanos(1), Name::default()));
        let nodes: BTreeSet<Name> = std::mem::replace(&mut self.due, later).into_iter().map(|(_, node)| node).collect();
        for node in nodes {
            let pods = self.pods.get(&node).map_or(&[][..], Vec::as_slice);
            let site = survey.site(&node, pods, &self.readiness);
            if pods.is_empty() {
                self.pods.remove(&node);
            }
            if plan.writes.len() < MAX_WRITES_PER_PLAN {
                plan.writes.extend(survey.writes(&node, &site));
            }
            self.record(node, site, survey.now);
        }
    }

    fn record(&mut self, node: Name, site: Site, now: Now) {
        // A node stays due for as long as it needs a write, so one that fails or does not fit is not forgotten.
        let again = if site.is_unsettled() { Some(Duration::ZERO) } else { site.warming.map(|wait| now.uptime + wait) };
        self.due.extend(again.map(|uptime| (uptime, node.clone())));
        match site.outdated {
            Some(pod) => drop(self.candidates.insert(node.clone(), pod.meta.name.clone())),
            None => drop(self.candidates.remove(&node)),
        }
        let before =
            if site.sums == Sums::default() { self.shares.remove(&node) } else { self.shares.insert(node, site.sums) };
        self.sums.replace(before.unwrap_or_default(), site.sums);
    }

    /// Starts the update on as many more nodes as the strategy allows.
    pub fn roll(&self, survey: &Survey, plan: &mut Plan) {
        let room = survey.set.spec.max_in_progress(self.sums.desired) - self.sums.in_progress;
        let next = self.candidates.iter().take(room.try_into().unwrap_or(0).min(MAX_WRITES_PER_PLAN));
        plan.writes.extend(next.filter_map(|(node, pod)| survey.start_update(node, pod)));
    }
}

/// Where a pod is, or where its affinity will make the scheduler put it.
fn node_of(pod: Ref<Pod>) -> Name {
    let required = pod.spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.required.as_ref());
    let named = required.into_iter().flat_map(|required| &required.terms).flat_map(|term| &term.match_fields);
    let mut nodes = [&pod.spec.node_name].into_iter().chain(named.flat_map(|field| &field.values));
    nodes.find(|node| !node.is_empty()).cloned().unwrap_or_default()
}

fn revision_of(pod: Ref<Pod>) -> Name {
    pod.meta.labels.get(LABEL_REVISION).unwrap_or_default().into()
}
