//! No controller exceeds its bounds, at any revision. Pods and ReplicaSets share one order of revisions, so their
//! journals merge into the exact sequence of states that the cluster went through.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use kelpie_api::Name;

use crate::chaos::history::{Change, Object, Seen, Size, State, Verb};
use crate::chaos::journal::Journal;
use crate::chaos::workloads::{BATCH, DAEMON, JOB_COMPLETIONS, JOB_PARALLELISM, STEADY, WEB, WEB_REPLICAS, WEB_SURGE};

/// `struck` says when each node was first broken on purpose.
pub fn check(pods: &Journal, sets: &Journal, struck: &BTreeMap<Name, Duration>) -> Vec<String> {
    let mut set_steps = sets.steps().map(|(_, seen)| seen).peekable();
    let (mut tally, mut violations) = (Tally::default(), Vec::new());
    for (at, seen) in pods.steps() {
        let revision = seen.revision();
        while let Some(step) = set_steps.next_if(|step| step.revision() < revision) {
            tally.observe_sets(step);
        }
        let Seen::Change(Change { verb, object: pod }) = seen else {
            seen.apply_to(&mut tally.pods);
            continue;
        };
        let before = tally.pods.get(&pod.name).cloned().unwrap_or_default();
        seen.apply_to(&mut tally.pods);
        let mut found = Vec::new();
        if *verb == Verb::Added {
            found.extend(tally.surplus_replica(pod).filter(|_| sets.covers(revision..revision + 1)));
            found.extend(tally.surplus_in_rollout(pod));
            found.extend(tally.surplus_in_job(pod));
        }
        if pod.app == DAEMON && pod.node != before.node {
            let count = tally.count(|other| other.app == DAEMON && other.node == pod.node && !other.finished);
            found.extend((count > 1).then(|| format!("is one of {count} pods of its DaemonSet on {}", pod.node)));
        }
        let is_healthy = struck.get(&pod.node).is_none_or(|since| at < *since);
        if pod.app == STEADY && pod.evicted && !before.evicted && is_healthy {
            found.push(format!("was evicted from {}, which no fault had touched", pod.node));
        }
        violations.extend(found.iter().map(|what| format!("at revision {revision}, the pod {} {what}", pod.name)));
    }
    violations
}

#[derive(Default)]
struct Tally {
    pods: State,
    /// By a ReplicaSet's UID: its last size, and the replicas that each generation asked for.
    sets: HashMap<Name, (Size, BTreeMap<i64, i64>)>,
    /// How many pods each Job has ever had.
    jobs: HashMap<Name, i64>,
}

impl Tally {
    fn observe_sets(&mut self, seen: &Seen) {
        let mut note = |set: &Object| {
            let (size, asked) = self.sets.entry(set.uid.clone()).or_default();
            *size = set.size;
            asked.insert(size.generation, size.replicas);
        };
        match seen {
            Seen::List(_, state) => state.values().for_each(note),
            Seen::Change(change) => note(&change.object),
            Seen::Bookmark(_) => {}
        }
    }

    fn count(&self, counts: impl Fn(&Object) -> bool) -> i64 {
        self.pods.values().filter(|pod| counts(pod)).count() as i64
    }

    fn active_siblings(&self, pod: &Object) -> i64 {
        self.count(|other| other.owner == pod.owner && other.is_active())
    }

    /// A controller may lag behind its set's spec, but never behind the generation that it has said it observed.
    fn surplus_replica(&self, pod: &Object) -> Option<String> {
        let (size, asked) = self.sets.get(&pod.owner)?;
        // A generation that fell into a blind spot may have asked for any number.
        let generations = size.observed_generation.max(1)..=size.generation;
        let most =
            generations.map(|generation| asked.get(&generation)).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let count = self.active_siblings(pod);
        (count > *most).then(|| format!("makes {count} of a ReplicaSet that asked for at most {most}"))
    }

    fn surplus_in_rollout(&self, pod: &Object) -> Option<String> {
        let count = self.count(|other| other.app == WEB && other.is_active());
        (pod.app == WEB && count > WEB_REPLICAS + WEB_SURGE)
            .then(|| format!("makes {count} of a Deployment with {WEB_REPLICAS} replicas and a surge of {WEB_SURGE}"))
    }

    /// None of a Job's pods fails or is deleted early, so none needs replacing.
    fn surplus_in_job(&mut self, pod: &Object) -> Option<String> {
        if pod.app != BATCH {
            return None;
        }
        let (active, ever) = (self.active_siblings(pod), self.jobs.entry(pod.owner.clone()).or_default());
        *ever += 1;
        if active > JOB_PARALLELISM {
            return Some(format!("makes {active} at once of a Job with a parallelism of {JOB_PARALLELISM}"));
        }
        (*ever > JOB_COMPLETIONS).then(|| format!("makes {ever} in all of a Job with {JOB_COMPLETIONS} completions"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::checks::expect;
    use crate::chaos::history::sketch::*;

    fn judge(pods: Vec<Seen>, sets: Vec<Seen>, struck: &[(&str, u64)]) -> Vec<String> {
        let [pods, sets] = [pods, sets].map(|seen| [stream([list(0, [])].into_iter().chain(seen))]);
        let struck = struck.iter().map(|(node, second)| (Name::from(*node), Duration::from_secs(*second))).collect();
        check(&Journal::of(&pods), &Journal::of(&sets), &struck)
    }

    fn pod(app: &str, revision: u64) -> Object {
        Object { app: app.into(), owner: "owner".into(), node: "n".into(), ..object(&format!("p{revision}"), revision) }
    }

    /// From revision 10 on.
    fn born(app: &str, count: i64) -> Vec<Seen> {
        (10..).take(count as usize).map(|revision| added(pod(app, revision))).collect()
    }

    #[test]
    fn a_replica_set_may_lag_only_as_far_as_it_admits() {
        let set = |revision, replicas, generation, observed_generation| Object {
            size: Size { replicas, generation, observed_generation },
            ..object("owner", revision)
        };
        let first = || added(set(1, 2, 1, 0));
        for (case, sets, want) in [
            ("as many as asked", vec![first()], ""),
            ("one too many", vec![added(set(1, 1, 1, 1))], "asked for at most 1"),
            ("a scale-down not yet seen", vec![first(), modified(set(2, 1, 2, 1))], ""),
            ("a scale-down that was seen", vec![first(), modified(set(2, 1, 2, 2))], "asked for at most 1"),
            ("a scale-up that comes later", vec![added(set(1, 1, 1, 1)), modified(set(20, 2, 2, 1))], "at most 1"),
            ("a generation that nobody saw", vec![added(set(1, 1, 1, 1)), list(5, [set(4, 1, 3, 1)])], ""),
            ("a blind spot", vec![added(set(1, 1, 1, 1)), list(20, [set(4, 2, 2, 2)])], ""),
        ] {
            expect(case, &judge(born("any", 2), sets, &[]), want);
        }
    }

    #[test]
    fn other_workloads_have_fixed_bounds() {
        let most = WEB_REPLICAS + WEB_SURGE;
        let then = |app, count, rest: Vec<Seen>| [born(app, count), rest].concat();
        let leaving = |app| modified(Object { terminating: true, revision: 30, ..pod(app, 10) });
        let done = |app, revision| Object { finished: true, ..pod(app, revision) };
        let one_by_one = |count| (1..=count as u64).map(|revision| added(done(BATCH, revision))).collect();
        for (case, pods, want) in [
            ("a full surge", born(WEB, most), ""),
            ("beyond the surge", born(WEB, most + 1), "a surge of"),
            ("a terminating pod makes room", then(WEB, most, vec![leaving(WEB), added(pod(WEB, 31))]), ""),
            ("a daemon after another", vec![added(done(DAEMON, 1)), added(pod(DAEMON, 2))], ""),
            ("two daemons", then(DAEMON, 1, vec![leaving(DAEMON), added(pod(DAEMON, 31))]), "one of 2 pods"),
            ("a busy Job", born(BATCH, JOB_PARALLELISM), ""),
            ("too busy a Job", born(BATCH, JOB_PARALLELISM + 1), "parallelism"),
            ("a whole Job", one_by_one(JOB_COMPLETIONS), ""),
            ("work done twice", one_by_one(JOB_COMPLETIONS + 1), "completions"),
        ] {
            expect(case, &judge(pods, vec![], &[]), want);
        }
    }

    #[test]
    fn only_a_broken_node_loses_its_pods() {
        for (struck, want) in [(("n", 5), ""), (("n", 25), "no fault had touched"), (("other", 5), "no fault")] {
            let pods = vec![added(pod(STEADY, 1)), modified(Object { evicted: true, revision: 20, ..pod(STEADY, 1) })];
            expect("an eviction", &judge(pods, vec![], &[struck]), want);
        }
    }
}
