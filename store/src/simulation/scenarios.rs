//! Particular faults, each staged on purpose. Times here are simulated, and so exact.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use kelpie_proto::store::transaction_result::Outcome;
use kelpie_proto::store::{BeatRequest, RevisionRequest, Transaction, WatchBeatsRequest};
use tokio::time::{Instant, sleep, timeout};

use super::world::{DEADLINE, World, until};
use super::{commit_request, delete, members_are_identical, put, simulate};
use crate::raft;

/// Resends until there is an answer.
async fn commit(world: &World, member: u64, transaction: Transaction, random: &mut Rng) -> Outcome {
    let request = commit_request(vec![transaction], random);
    let attempts = async {
        loop {
            match world.link(member).store().commit(request.clone()).await {
                Ok(response) => return response.into_inner().results[0].outcome(),
                Err(_) => sleep(Duration::from_millis(5)).await,
            }
        }
    };
    timeout(DEADLINE, attempts).await.expect("the commit is answered")
}

fn isolate(world: &World, victim: u64) {
    world.switch.lock().cuts = world.ids().flat_map(|id| [(victim, id), (id, victim)]).collect();
}

/// The followers store A and it is acknowledged, while the leader's own disk lags. The leader loses
/// power, is back before anyone misses it, and is asked to write B. Returns whether both writes survive.
async fn both_writes_survive(settings: openraft::Config) -> bool {
    let (world, random) = (World::with(3, 0, settings).await, &mut Rng::with_seed(0));
    let leader = world.settled().await;
    commit(&world, leader, put("/base", "0"), random).await;
    sleep(Duration::from_millis(50)).await;

    let volume = &world.machine(leader).volume;
    volume.lock().held = true;
    assert_eq!(commit(&world, leader, put("/a", "A"), random).await, Outcome::Applied);
    volume.lock().cut_power();
    volume.lock().held = false;
    assert_eq!(commit(&world, leader, put("/b", "B"), random).await, Outcome::Applied);

    members_are_identical(&world).await && world.member(leader).unwrap().machine.progress().keys == 3
}

#[test]
fn a_leader_that_restarts_before_its_own_sync_loses_no_write() {
    assert!(simulate(0, both_writes_survive(raft::config())));
    let openrafts_default = openraft::Config { enable_leader_restore: None, ..raft::config() };
    assert!(!simulate(0, both_writes_survive(openrafts_default)), "the scenario no longer provokes the fault");
}

#[test]
fn a_clean_stop_hands_over_without_an_election_timeout() {
    simulate(0, async {
        let world = World::of(3, 0).await;
        let (leader, stopped_at) = (world.settled().await, Instant::now());
        world.machine(leader).state.lock().downtime = DEADLINE;
        world.stop(leader);
        until("another member leads", || world.leader().filter(|heir| *heir != leader)).await;
        assert!(stopped_at.elapsed() < Duration::from_millis(raft::config().election_timeout_min));
    });
}

#[test]
fn after_a_stop_that_a_hung_disk_cut_short_calls_fail_and_do_not_panic() {
    simulate(0, async {
        let world = World::of(3, 0).await;
        let follower = (world.settled().await + 1) % 3;
        let (member, machine) = (world.member(follower).unwrap(), world.machine(follower));
        machine.volume.lock().held = true;
        member.raft.trigger().elect(false).await.unwrap();
        sleep(Duration::from_millis(10)).await;
        world.stop(follower);
        sleep(Duration::from_secs(3)).await;
        machine.volume.lock().held = false;
        sleep(Duration::from_secs(1)).await;
        assert!(member.raft.is_initialized().await.is_err());
    });
}

#[test]
fn a_member_that_returns_from_isolation_does_not_disturb_the_leader() {
    simulate(0, async {
        let world = World::of(3, 0).await;
        let leader = world.settled().await;
        let term = world.member(leader).unwrap().status(None).term;
        isolate(&world, (leader + 1) % 3);
        sleep(Duration::from_secs(5)).await;
        world.switch.lock().cuts.clear();
        assert_eq!((world.settled().await, world.member(leader).unwrap().status(None).term), (leader, term));
    });
}

#[test]
fn a_leader_that_can_send_but_not_hear_is_replaced() {
    simulate(0, async {
        let world = World::of(3, 0).await;
        let leader = world.settled().await;
        world.switch.lock().cuts = world.ids().map(|id| (id, leader)).collect();
        let outcome = commit(&world, (leader + 1) % 3, put("/a", "1"), &mut Rng::with_seed(0)).await;
        assert_eq!(outcome, Outcome::Applied);
    });
}

/// A follower's answers are held up while it helps to elect a new leader. They reach the old one after a read.
#[test]
fn late_answers_from_a_follower_confirm_no_read() {
    for seed in 0..4 {
        simulate(seed, async {
            let (world, random) = (World::of(3, seed).await, &mut Rng::with_seed(0));
            let deposed = world.settled().await;
            commit(&world, deposed, put("/a", "0"), random).await;
            sleep(Duration::from_millis(50)).await;
            world.switch.lock().cuts = world.ids().map(|id| (id, deposed)).collect();
            for value in ["1", "2", "3"] {
                let request = commit_request(vec![put("/a", value)], random);
                let _ = timeout(Duration::from_millis(10), world.link(deposed).store().commit(request)).await;
            }
            isolate(&world, deposed);
            let leads = |id: &u64| world.member(*id).unwrap().status(None).leader == Some(*id);
            let heir = until("another member leads", || world.ids().filter(|id| *id != deposed).find(leads)).await;
            commit(&world, heir, put("/a", "4"), random).await;
            let acknowledged = world.member(heir).unwrap().machine.progress().revision;

            let release = async {
                sleep(Duration::from_millis(10)).await;
                world.switch.lock().cuts.remove(&(3 - deposed - heir, deposed));
            };
            let mut store = world.link(deposed).store();
            let (read, ()) = tokio::join!(store.revision(RevisionRequest {}), release);
            let read = read.ok().map(|response| response.into_inner().revision);
            assert!(read.is_none_or(|revision| revision >= acknowledged), "seed {seed}: {read:?} < {acknowledged}");
        });
    }
}

#[test]
fn a_member_that_missed_its_leaders_move_forwards_to_the_new_address() {
    simulate(0, async {
        let world = World::of(5, 0).await;
        let leader = world.settled().await;
        let (mover, absent) = ((leader + 1) % 5, (leader + 2) % 5);
        isolate(&world, absent);
        world.machine(mover).state.lock().port += 1;
        world.machine(mover).volume.lock().kill();
        sleep(Duration::from_secs(10)).await;
        world.switch.lock().cuts.clear();
        world.settled().await;
        world.member(leader).unwrap().raft.trigger().transfer_leader(mover).await.unwrap();
        until("the mover leads", || world.leader().filter(|leader| *leader == mover)).await;
        assert_eq!(commit(&world, absent, put("/a", "1"), &mut Rng::with_seed(0)).await, Outcome::Applied);
    });
}

#[test]
fn disks_slower_than_every_timeout_still_elect_a_leader_and_keep_it() {
    for seed in 0..4 {
        simulate(seed, async {
            let (world, random) = (World::of(3, seed).await, &mut Rng::with_seed(0));
            let dead = world.settled().await;
            world.machines.iter().for_each(|machine| machine.volume.lock().latency = Duration::from_millis(2500));
            world.machine(dead).state.lock().downtime = 10 * DEADLINE;
            world.machine(dead).volume.lock().kill();

            let (member, started) = ((dead + 1) % 3, Instant::now());
            commit(&world, member, put("/a", "0"), random).await;
            assert!(started.elapsed() < Duration::from_secs(20), "seed {seed}: {:?}", started.elapsed());
            let term = || world.member(member).unwrap().status(None).term;
            let elected_in = term();
            for _ in 0..3 {
                commit(&world, member, put("/a", "1"), random).await;
            }
            assert_eq!(term(), elected_in, "seed {seed}");
        });
    }
}

#[test]
fn a_removal_that_would_leave_no_quorum_is_refused() {
    simulate(0, async {
        let world = World::of(3, 0).await;
        let leader = world.settled().await;
        let (dead, healthy) = ((leader + 1) % 3, (leader + 2) % 3);
        isolate(&world, dead);
        sleep(2 * raft::TOUCH_TIMEOUT).await;
        assert!(matches!(world.admin(leader).remove(healthy).await, Err(crate::Error::Refused(_))));
        world.admin(healthy).remove(dead).await.unwrap();
    });
}

#[test]
fn a_deposed_leader_acknowledges_no_beat_and_ends_its_watches_of_beats() {
    simulate(0, async {
        let world = World::of(3, 0).await;
        let leader = world.settled().await;
        let request = WatchBeatsRequest { prefix: String::new(), grace_ms: 5000 };
        let watch = async |id| world.link(id).store().watch_beats(request.clone()).await.unwrap().into_inner();
        let watches = [watch(leader).await, watch((leader + 1) % 3).await];
        isolate(&world, leader);

        let beat = BeatRequest { refresh: vec!["a".into()], ..BeatRequest::default() };
        let ended = join_all(watches.map(async |mut watch| while watch.message().await.is_ok() {}));
        let mut store = world.link(leader).store();
        let (ended, beaten) = tokio::join!(timeout(Duration::from_secs(2), ended), store.beat(beat));
        assert!(ended.is_ok() && beaten.is_err());
    });
}

#[test]
fn on_full_disks_deletes_work_and_writes_resume_unaided() {
    // The last case leaves the leader room, but no quorum.
    for (members, leader_too) in [(1, true), (3, true), (3, false)] {
        simulate(0, async {
            let (world, random) = (World::of(members, 0).await, &mut Rng::with_seed(0));
            let leader = world.settled().await;
            commit(&world, leader, put("/a", "1"), random).await;
            world.ids().filter(|id| leader_too || *id != leader).for_each(|id| world.machine(id).volume.lock().fill());
            sleep(Duration::from_secs(1)).await;

            assert_eq!(commit(&world, leader, put("/b", "2"), random).await, Outcome::NoSpace);
            let exempt = Transaction { exempt_from_quota: true, ..put("/a", "no finalizer") };
            assert_eq!(commit(&world, leader, exempt, random).await, Outcome::Applied);
            world.machines.iter().for_each(|machine| machine.volume.lock().cut_power());
            assert_eq!(commit(&world, leader, delete("/a"), random).await, Outcome::Applied);

            world.machines.iter().for_each(|machine| machine.volume.lock().capacity = usize::MAX);
            sleep(Duration::from_secs(1)).await;
            assert_eq!(commit(&world, leader, put("/b", "2"), random).await, Outcome::Applied);
        });
    }
}

#[test]
fn a_disk_that_the_store_itself_filled_is_freed_by_deletes() {
    simulate(0, async {
        let (world, random) = (World::of(1, 0).await, &mut Rng::with_seed(0));
        world.machine(0).volume.lock().capacity = 64 << 10;
        let (value, mut keys) = ("x".repeat(1000), 0);
        while commit(&world, 0, put(&format!("/{keys}"), &value), random).await == Outcome::Applied {
            keys += 1;
            sleep(Duration::from_secs(3)).await;
        }
        assert!(keys >= 10, "only {keys} keys fitted");
        for key in 0..keys {
            assert_eq!(commit(&world, 0, delete(&format!("/{key}")), random).await, Outcome::Applied);
        }
        sleep(Duration::from_secs(5)).await;
        for key in 0..keys / 2 {
            assert_eq!(commit(&world, 0, put(&format!("/{key}"), &value), random).await, Outcome::Applied);
        }
    });
}

#[test]
fn the_disk_in_use_follows_the_data_and_not_the_writes() {
    simulate(0, async {
        let (world, random) = (World::of(3, 0).await, &mut Rng::with_seed(0));
        for _ in 0..100 {
            commit(&world, 0, put("/a", &"x".repeat(1000)), random).await;
        }
        sleep(Duration::from_secs(2)).await;
        assert!(world.machines.iter().all(|machine| machine.volume.lock().used() < 30_000));
    });
}
