//! The log and the folder around it, under openraft's own suite, power cuts and damage.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftLogReader, StorageError};
use tokio::time::sleep;

use super::{Log, PREFIX, Segment};
use crate::disk::{Disk, numbered};
use crate::error::Failure;
use crate::raft::{Entry, Types};
use crate::simulation::{TINY, Volume, simulate};
use crate::state::Machine;
use crate::{Error, folder, wire};

fn open(disk: &Arc<dyn Disk>) -> Result<(Log, Machine), Error> {
    let mut random = Rng::with_seed(0);
    let owner = folder::new_owner(0, "CA", &mut random);
    let folder = folder::open(disk, owner, TINY, random, &Failure::default())?;
    tokio::spawn(folder.writer.run());
    Ok((folder.log, folder.machine))
}

struct Fresh;

impl StoreBuilder<Types, Log, Machine> for Fresh {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let (log, machine) = open(&Volume::new(0).mount().0).unwrap();
        Ok(((), log, machine))
    }
}

#[test]
fn passes_the_storage_suite_of_openraft() {
    simulate(0, Suite::test_all(Fresh)).unwrap();
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let proposal = wire::Proposal { request: vec![b'a' + index as u8; bytes].into(), ..wire::Proposal::default() };
    let id = Some(wire::LogId { term, leader: 0, index });
    wire::Entry { id, payload: Some(wire::entry::Payload::Proposal(proposal)) }.into_raft().unwrap()
}

/// Returns whether the entry became durable.
async fn append(log: &mut Log, entry: Entry) -> bool {
    log.append([entry], IOFlushed::noop()).await.is_ok() && log.submit_and_wait(|_, _| {}).await.is_ok()
}

async fn contents(volume: &Volume) -> Result<Vec<Entry>, Error> {
    Ok(open(&volume.mount().0)?.0.try_get_log_entries(..).await.unwrap())
}

/// Several segments' worth, with one entry larger than a segment and its reserve together.
fn entries() -> Vec<Entry> {
    (0..).zip([10, 700, 1500, 10, 12_000, 600, 900, 300]).map(|(index, bytes)| entry(1, index, bytes)).collect()
}

/// Long enough for the writer to do its chores.
const PAUSE: Duration = Duration::from_millis(100);

#[test]
fn a_power_cut_at_any_step_keeps_all_that_was_acknowledged() {
    let mut completed = 0;
    for (steps, seed) in (0..120).flat_map(|steps| (0..6).map(move |seed| (steps, seed))) {
        simulate(seed, async {
            let (volume, mut acknowledged) = (Volume::new(seed * 100 + u64::from(steps)), 0);
            volume.lock().fuse = Some(steps);
            if let Ok((mut log, _)) = open(&volume.mount().0) {
                for entry in entries() {
                    acknowledged += usize::from(append(&mut log, entry).await);
                    sleep(if seed % 2 == 0 { Duration::ZERO } else { PAUSE }).await;
                }
            }
            volume.lock().cut_power();
            // The repair is interrupted too.
            volume.lock().fuse = Some(seed as u32);
            let _ = open(&volume.mount().0);
            volume.lock().cut_power();

            let found = contents(&volume).await.unwrap_or_else(|error| panic!("step {steps}, seed {seed}: {error}"));
            assert!(found.len() >= acknowledged && entries().starts_with(&found), "step {steps}, seed {seed}");
            completed += usize::from(acknowledged == entries().len());
        });
    }
    assert!(completed > 0, "the last steps were never reached");
}

async fn written(entries: &[Entry]) -> (Volume, Log) {
    let volume = Volume::new(0);
    let (mut log, _) = open(&volume.mount().0).unwrap();
    for entry in entries {
        assert!(append(&mut log, entry.clone()).await);
    }
    (volume, log)
}

fn is_damaged(found: Result<Vec<Entry>, Error>, name: &str) -> bool {
    matches!(found, Err(Error::Damaged { path, .. }) if path.ends_with(name))
}

#[test]
fn a_pause_closes_a_segment_that_is_nearly_full() {
    simulate(0, async {
        let entries = [entry(1, 0, TINY.segment_bytes as usize - 200)];
        let (volume, log) = written(&entries).await;
        assert_eq!(log.0.disk.numbers(PREFIX).unwrap(), [0]);
        sleep(PAUSE).await;
        assert_eq!(log.0.disk.numbers(PREFIX).unwrap(), [0, 1]);
        volume.lock().cut_power();
        assert_eq!(contents(&volume).await.unwrap(), entries);
    });
}

#[test]
fn zeros_that_are_written_in_a_pause_leave_the_seal() {
    simulate(0, async {
        let (volume, log) = written(&[entry(1, 0, 2100)]).await;
        let mut segment = Segment::open(&*log.0.disk, 1).unwrap();
        segment.replay_last(&mut |_, _| {}).unwrap();
        let sealed = volume.lock().file(&numbered(PREFIX, 1)).clone();
        assert!(segment.is_low_on_zeros());
        segment.zero_ahead().unwrap();
        assert!(!segment.is_low_on_zeros());
        assert_eq!(*volume.lock().file(&numbered(PREFIX, 1)), sealed);
    });
}

#[test]
fn a_changed_byte_is_reported_unless_it_held_nothing() {
    simulate(0, async {
        let entries = [entry(1, 0, 2100), entry(1, 1, 20), entry(1, 2, 600)];
        let mut reported = 0;
        for (name, position) in [(0, 0..2200), (1, 0..1000)].into_iter().flat_map(|(number, positions)| {
            positions
                .filter(|position| *position < 200 || position % 7 == 0)
                .map(move |at| (numbered(PREFIX, number), at))
        }) {
            let (volume, _) = written(&entries).await;
            volume.lock().file(&name)[position] ^= 0x04;
            match contents(&volume).await {
                Ok(found) => assert_eq!(found, entries, "byte {position} of {name}"),
                found => {
                    assert!(is_damaged(found, &name), "byte {position} of {name}");
                    reported += 1;
                }
            }
        }
        assert!(reported > 500);
    });
}

#[test]
fn losing_the_end_of_the_log_is_damage_and_not_a_torn_tail() {
    let (first, last) = (numbered(PREFIX, 0), numbered(PREFIX, 1));
    type Harm = fn(&mut Vec<u8>);
    let harms: [(&str, Harm); 3] = [
        ("cut short", |bytes| bytes.truncate(700)),
        ("emptied", Vec::clear),
        ("a sector of zeros", |bytes| bytes[512..1024].fill(0)),
    ];
    simulate(0, async {
        let entries = [entry(1, 0, 2100), entry(1, 1, 1500)];
        for ((case, harm), name) in harms.iter().flat_map(|harm| [(harm, &first), (harm, &last)]) {
            let (volume, _) = written(&entries).await;
            harm(volume.lock().file(name));
            assert!(is_damaged(contents(&volume).await, name), "{name} {case}");
        }
        for name in [&first, &last] {
            let (volume, _) = written(&entries).await;
            volume.mount().0.remove(name).unwrap();
            assert!(is_damaged(contents(&volume).await, &first), "{name} deleted");
        }
    });
}

#[test]
fn an_entry_that_decays_while_the_member_runs_is_not_served() {
    simulate(0, async {
        let (volume, mut log) = written(&entries()).await;
        log.save_committed(Some(entries()[7].log_id)).await.unwrap();
        log.save_committed(Some(entries()[7].log_id)).await.unwrap();
        assert_eq!(log.try_get_log_entries(..).await.unwrap(), entries());

        volume.lock().file(&numbered(PREFIX, 0))[500] ^= 1;
        assert!(log.try_get_log_entries(..).await.is_err());
        assert!(matches!(log.0.failure.take(), Some(Error::Damaged { .. })));
    });
}

#[test]
fn overruled_entries_stay_gone_after_a_restart() {
    simulate(0, async {
        let (volume, mut log) = written(&entries()).await;
        log.truncate_after(Some(entries()[1].log_id)).await.unwrap();
        assert!(append(&mut log, entry(2, 2, 10)).await);
        volume.lock().cut_power();
        assert_eq!(contents(&volume).await.unwrap(), [&entries()[..2], &[entry(2, 2, 10)]].concat());
    });
}

#[test]
fn a_log_whose_snapshot_is_missing_is_refused() {
    simulate(0, async {
        let (volume, mut log) = written(&entries()).await;
        log.purge(entries()[4].log_id).await.unwrap();
        log.submit_and_wait(|_, _| {}).await.unwrap();
        assert!(matches!(contents(&volume).await, Err(Error::Damaged { detail, .. }) if detail.contains("snapshot")));
    });
}
