//! Runs whole clusters of the real store through faults, on a simulated clock, disk and network.
//!
//! A seed decides everything, so a failure replays: `KELPIE_SEEDS=17..18 cargo test -p kelpie-store --lib seeded`.

mod clients;
mod disk;
mod faults;
mod linearizable;
mod network;
mod scenarios;
mod watches;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::join_all;
use kelpie_proto::store::WatchResponse;
use kelpie_proto::store::transaction_result::Outcome;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::clients::Client;
pub use self::clients::{commit_request, delete, put};
pub use self::disk::Volume;
use self::faults::Fault;
use self::linearizable::{Call, History};
use self::world::{DEADLINE, World, until};
pub use self::world::{TINY, simulate};
use crate::raft::Runtime;

const QUICK_SEEDS: Range<u64> = 0..12;
const WRITERS: usize = 3;
const WATCHERS: usize = 2;

/// All that could be seen of one run.
#[derive(Debug, PartialEq)]
struct Run {
    faults: Vec<(Fault, u64)>,
    history: History,
    watched: Vec<Vec<WatchResponse>>,
    methods: BTreeSet<String>,
}

/// Works through faults, heals, and requires that all clients and members catch up.
async fn run(seed: u64) -> Run {
    let mut random = Rng::with_seed(seed);
    let world = World::of([3, 5, 3, 1][seed as usize % 4], random.u64(..)).await;
    let (history, stop) = (Arc::default(), CancellationToken::new());
    let mut client = || Client::new(&world, &history, random.fork());
    let writers: Vec<_> =
        (0..WRITERS).map(|_| tokio::spawn(Runtime::scope(seed, client().work(stop.clone())))).collect();
    let watched: Vec<Arc<Mutex<Vec<_>>>> = (0..WATCHERS).map(|_| Arc::default()).collect();
    for received in &watched {
        tokio::spawn(Runtime::scope(seed, client().watch(received.clone())));
    }
    let mut reader = client();

    let faults = faults::inflict(&world, random.fork()).await;
    stop.cancel();
    timeout(DEADLINE, join_all(writers))
        .await
        .unwrap_or_else(|_| panic!("a write was never answered after {faults:?}"));
    world.settled().await;
    let last_read = async {
        loop {
            if let Some(revision) = reader.read_all().await {
                return revision;
            }
        }
    };
    let revision = timeout(DEADLINE, last_read).await.expect("the healed cluster can be read");
    let caught_up = |received: &Arc<Mutex<Vec<WatchResponse>>>| {
        received.lock().last().is_some_and(|last| last.revision >= revision)
    };
    until("every watcher caught up", || watched.iter().all(caught_up).then_some(())).await;
    assert!(members_are_identical(&world).await, "the members differ after {faults:?}");

    let methods = world.switch.lock().reached.clone();
    let watched = watched.iter().map(|received| received.lock().clone()).collect();
    Run { faults, history: std::mem::take(&mut history.lock()), watched, methods }
}

async fn members_are_identical(world: &World) -> bool {
    let level = || {
        let members: Vec<_> = world.ids().map(|id| world.member(id)).collect::<Option<_>>()?;
        members
            .iter()
            .all(|member| member.machine.progress().applied == members[0].machine.progress().applied)
            .then_some(members)
    };
    let members = until("every member applied the same entries", level).await;
    members.iter().all(|member| member.machine.image() == members[0].machine.image())
}

fn check(seed: u64) -> Run {
    let run = simulate(seed, run(seed));
    assert!(run.history.is_linearizable(), "the history is not linearizable after {:?}", run.faults);
    for received in &run.watched {
        assert_eq!(watches::check(received, &run.history), Ok(()), "after {:?}", run.faults);
    }
    run
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("KELPIE_SEEDS") else { return QUICK_SEEDS };
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("KELPIE_SEEDS must be a range such as 0..2000")
}

/// How often the runs met what they are meant to test.
#[derive(Debug, Default)]
struct Coverage {
    applied: usize,
    failed_conditions: usize,
    refused_for_space: usize,
    abandoned: usize,
    watchers_left_behind: usize,
    runs_with_snapshot_transfers: usize,
    runs_with_member_changes: usize,
}

impl Coverage {
    fn add(&mut self, run: &Run) {
        for call in run.history.calls() {
            if let Call::Commit(_, results) = call {
                let count = |outcome| results.iter().filter(|result| result.outcome() == outcome).count();
                self.applied += count(Outcome::Applied);
                self.failed_conditions += count(Outcome::ConditionFailed);
                self.refused_for_space += count(Outcome::NoSpace);
            }
            self.abandoned += usize::from(matches!(call, Call::Abandoned(_)));
        }
        let ends_snapshot = |response: &&WatchResponse| response.snapshot.as_ref().is_some_and(|part| part.last);
        self.watchers_left_behind += run.watched.iter().flatten().filter(ends_snapshot).count() - WATCHERS;
        let reached = |method| usize::from(run.methods.iter().any(|path| path.ends_with(method)));
        self.runs_with_snapshot_transfers += reached("/InstallSnapshot");
        self.runs_with_member_changes += reached("/ChangeMembers");
    }
}

#[test]
fn seeded_faults_break_no_promise() {
    let (seeds, mut coverage, mut failed) = (seeds(), Coverage::default(), Vec::new());
    for seed in seeds.clone() {
        match std::panic::catch_unwind(|| check(seed)) {
            Ok(run) => coverage.add(&run),
            Err(_) => {
                println!("seed {seed} failed");
                failed.push(seed);
            }
        }
    }
    println!("seeds {seeds:?}: {} failed; {coverage:#?}", failed.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if seeds == QUICK_SEEDS {
        let Coverage { applied, failed_conditions, refused_for_space, abandoned, watchers_left_behind, .. } = coverage;
        let rare = [coverage.runs_with_snapshot_transfers, coverage.runs_with_member_changes];
        let counts = [applied, failed_conditions, refused_for_space, abandoned, watchers_left_behind];
        assert!(!counts.contains(&0) && !rare.contains(&0), "some kind of event never happened");
    }
}

#[test]
fn a_seed_replays_its_run() {
    let first = simulate(0, run(0));
    assert!(first == simulate(0, run(0)));
}
