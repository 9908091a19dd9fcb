//! The verdicts of a run and what it measured. As JSON this is `report.json`.

mod page;
mod timings;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use self::timings::{Recovery, Second, seconds};
use super::checks::{bounds, durability, identity, linearizability, revisions, watches};
use super::cluster::{Action, Layout, Role};
use super::faults::count_of;
use super::history::{Answer, Stream, Verb};
use super::journal::Journal;
use super::settle::{Ending, QUIET};
use super::workloads::DB;
use super::{Options, Record};

/// One fault often breaks a promise thousands of times; the first few tell the story.
const MAX_VIOLATIONS_SHOWN: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Every check was made, and held.
    pub passed: bool,
    pub interrupted: bool,
    seed: u64,
    duration_seconds: f64,
    cluster: String,
    checks: Vec<Check>,
    /// In the order of the schedule.
    faults: Vec<Fault>,
    settled_after_seconds: Option<f64>,
    requests: Vec<Second>,
    /// For each workload, the times at which its number of ready pods changed, and the new numbers.
    ready_replicas: BTreeMap<String, Vec<(f64, i64)>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    name: &'static str,
    passed: bool,
    /// How much there was to judge.
    evidence: String,
    violation_count: usize,
    violations: Vec<String>,
}

impl Check {
    fn new(name: &'static str, evidence: String, mut violations: Vec<String>) -> Self {
        let violation_count = violations.len();
        violations.truncate(MAX_VIOLATIONS_SHOWN);
        Self { name, passed: violation_count == 0, evidence, violation_count, violations }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fault {
    action: Action,
    #[serde(skip)]
    role: Role,
    target: String,
    planned_seconds: f64,
    victims: Vec<String>,
    start_seconds: f64,
    end_seconds: f64,
    recovery: Recovery,
}

impl Report {
    /// A run without an ending was interrupted, and is not judged.
    pub(super) fn of(options: &Options, layout: &Layout, mut record: Record, ending: Option<Ending>) -> Self {
        record.strikes.sort_by_key(|strike| (strike.fault.at, strike.fault.role));
        let journals = [&record.config_maps, &record.pods, &record.replica_sets].map(|streams| Journal::of(streams));
        let [_, pods, sets] = &journals;
        let (ready, reactions) = (timings::ready_replicas(pods), timings::reactions(sets));
        let faults = record.strikes.iter().map(|strike| Fault {
            action: strike.fault.action,
            role: strike.fault.role,
            target: strike.fault.target(),
            planned_seconds: seconds(strike.fault.at),
            victims: strike.victims.iter().map(ToString::to_string).collect(),
            start_seconds: seconds(strike.began),
            end_seconds: seconds(strike.undone.unwrap_or(strike.landed)),
            recovery: Recovery::of(strike, &record.calls, &reactions, &ready),
        });
        let (faults, interrupted) = (faults.collect(), ending.is_none());
        let settled_after_seconds = ending.as_ref().and_then(|ending| ending.settled_after).map(seconds);
        let checks = ending.map_or_else(Vec::new, |ending| judge(&record, &journals, ending, layout));
        Self {
            passed: !interrupted && checks.iter().all(|check| check.passed),
            interrupted,
            seed: options.seed,
            duration_seconds: seconds(options.duration),
            cluster: layout.summary.clone(),
            checks,
            faults,
            settled_after_seconds,
            requests: timings::requests(&record),
            ready_replicas: ready,
        }
    }

    /// One sentence.
    pub fn verdict(&self) -> String {
        let failed: Vec<&str> = self.checks.iter().filter(|check| !check.passed).map(|check| check.name).collect();
        match (self.interrupted, self.seed, count_of(self.faults.len())) {
            (true, seed, faults) => {
                format!("seed {seed} was interrupted after {faults}, and nothing was judged")
            }
            (_, seed, faults) if failed.is_empty() => {
                format!("seed {seed} passed every check, through {faults}")
            }
            (_, seed, _) => format!("seed {seed} failed: {}", failed.join(", ")),
        }
    }
}

fn judge(record: &Record, journals: &[Journal; 3], ending: Ending, layout: &Layout) -> Vec<Check> {
    let (Record { calls, sightings, .. }, [config_maps, pods, sets]) = (record, journals);
    let acknowledged = calls.iter().filter(|call| call.written().is_some() || call.answer == Answer::Deleted).count();
    let unanswered = calls.iter().filter(|call| call.answer == Answer::Unknown).count();
    let streams: Vec<&Stream> = record.config_maps.iter().chain(&record.pods).chain(&record.replica_sets).collect();
    let events: usize = streams.iter().map(|stream| stream.seen.len()).sum();
    let blind_spots: usize = journals.iter().map(Journal::blind_spots).sum();
    let created = || pods.changes().filter(|change| change.verb == Verb::Added);
    let mut struck = BTreeMap::<_, Duration>::new();
    for strike in &record.strikes {
        strike.victims.iter().for_each(|it| _ = struck.entry(it.name.as_str().into()).or_insert(strike.began));
    }
    let (looks, things) = match layout.has_containers() {
        true => (format!("{} looks at the runtimes", sightings.len()), "objects and containers"),
        false => ("no containers to look at".to_owned(), "objects"),
    };
    let rested = ending.settled_after.map_or("never at rest".to_owned(), |after| format!("at rest after {after:.1?}"));
    vec![
        Check::new(
            "durability",
            format!("{acknowledged} acknowledged writes"),
            durability::check(calls, &ending.finals),
        ),
        Check::new(
            "linearizability",
            format!("{} calls, {unanswered} of them unanswered", calls.len()),
            [linearizability::check(calls, config_maps), revisions::check(calls, config_maps)].concat(),
        ),
        Check::new(
            "watches",
            format!("{events} events to {} watchers, {blind_spots} blind spots", streams.len()),
            [
                watches::check(&record.config_maps, config_maps, calls),
                watches::check(&record.pods, pods, &[]),
                watches::check(&record.replica_sets, sets, &[]),
            ]
            .concat(),
        ),
        Check::new("bounds", format!("{} pods created", created().count()), bounds::check(pods, sets, &struck)),
        Check::new(
            "identity",
            format!("{} pods replaced, {looks}", created().filter(|change| change.object.app == DB).count()),
            [identity::check_api(pods), identity::check_runtimes(sightings)].concat(),
        ),
        Check::new("convergence", rested, ending.unconverged),
        Check::new("quiet", format!("{things} over {QUIET:?}"), ending.restless),
        Check::new("orphans", format!("{things}, at rest and once the namespace is deleted"), ending.orphans),
    ]
}
