//! The rules of transactions, resends, history and snapshots, on one machine without Raft.

use std::pin::pin;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use kelpie_proto::Pulse;
use kelpie_proto::store::transaction_result::Outcome::{self, Applied, ConditionFailed, NoSpace};
use kelpie_proto::store::{CommitRequest, Condition, Transaction};
use openraft::storage::RaftStateMachine;
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};
use prost::Message;

use super::answers::{MAX_REQUESTS, MAX_RESULTS};
use super::{Answer, Answers, Image, Machine, snapshot};
use crate::disk::numbered;
use crate::error::Failure;
use crate::raft::Entry;
use crate::simulation::{TINY, Volume, commit_request, delete, put, simulate};
use crate::{Error, wire};

fn entry(index: u64, request: &CommitRequest, quota_bytes: u64) -> Entry {
    let proposal = wire::Proposal { request: request.encode_to_vec().into(), quota_bytes, refused: Vec::new() };
    let id = Some(wire::LogId { term: 1, leader: 0, index });
    wire::Entry { id, payload: Some(wire::entry::Payload::Proposal(proposal)) }.into_raft().unwrap()
}

fn send(image: &mut Image, request: &CommitRequest, quota_bytes: u64) -> Answer {
    image.apply(entry(image.applied.next_index(), request, quota_bytes), &mut |_| {}).unwrap()
}

fn request(transactions: Vec<Transaction>) -> CommitRequest {
    commit_request(transactions, &mut Rng::new())
}

fn outcomes(image: &mut Image, transactions: Vec<Transaction>, quota_bytes: u64) -> Vec<(Outcome, u64, u32)> {
    let Answer::Results(results) = send(image, &request(transactions), quota_bytes) else { panic!("too old") };
    results.iter().map(|result| (result.outcome(), result.revision, result.failed_condition)).collect()
}

fn when(conditions: &[(&str, u64)], transaction: Transaction) -> Transaction {
    let conditions = conditions.iter().map(|(key, revision)| Condition { key: key.to_string(), revision: *revision });
    Transaction { conditions: conditions.collect(), ..transaction }
}

fn both(first: Transaction, second: Transaction) -> Transaction {
    Transaction { operations: [first.operations, second.operations].concat(), ..Transaction::default() }
}

#[test]
fn each_transaction_of_a_batch_sees_those_before_it() {
    let (transactions, expected): (Vec<_>, Vec<_>) = [
        (when(&[("/a", 0)], put("/a", "1")), (Applied, 2, 0)),
        (when(&[("/b", 0), ("/a", 0)], put("/a", "2")), (ConditionFailed, 2, 1)),
        (when(&[("/a", 2)], both(put("/a", ""), put("/b", "3"))), (Applied, 4, 0)),
        (delete("/absent"), (Applied, 4, 0)),
        (when(&[("/a", 3)], Transaction::default()), (Applied, 4, 0)),
        (put("/b", "3"), (Applied, 5, 0)),
        (delete("/b"), (Applied, 6, 0)),
        (when(&[("/b", 6)], put("/c", "4")), (ConditionFailed, 6, 0)),
    ]
    .into_iter()
    .unzip();
    let mut image = Image::default();
    assert_eq!(outcomes(&mut image, transactions, u64::MAX), expected);
    assert_eq!((image.map.len(), image.used_bytes), (1, 2));
}

#[test]
fn the_quota_refuses_only_growth() {
    let exempt = Transaction { exempt_from_quota: true, ..put("/b", "123") };
    for (case, transaction, quota_bytes, expected) in [
        ("exactly full", put("/b", "123"), 12, Applied),
        ("one byte over", put("/b", "123"), 11, NoSpace),
        ("exempt", exempt, 0, Applied),
        ("a replacement that fits", put("/a", "123456"), 8, Applied),
        ("a replacement that does not", put("/a", "123456"), 7, NoSpace),
        ("no growth, above a lowered quota", put("/a", "54321"), 0, Applied),
        ("a delete", delete("/a"), 0, Applied),
        ("a delete that pays for a put", both(delete("/a"), put("/b", "12345")), 7, Applied),
        ("a delete that is counted once", both(both(delete("/a"), delete("/a")), put("/b", "123456")), 7, NoSpace),
    ] {
        let mut image = Image::default();
        outcomes(&mut image, vec![put("/a", "12345")], u64::MAX);
        assert_eq!(outcomes(&mut image, vec![transaction], quota_bytes)[0].0, expected, "{case}");
    }
}

#[test]
fn a_resend_gets_its_first_answer_even_after_a_snapshot() {
    let (mut image, refused) = (Image::default(), request(vec![when(&[("/a", 2)], put("/b", "2"))]));
    let first = send(&mut image, &refused, u64::MAX);
    outcomes(&mut image, vec![put("/a", "1")], u64::MAX);

    let mut assembly = snapshot::Assembly::default();
    let mut copy = snapshot::parts(image.clone(), 1).find_map(|part| assembly.add(part).unwrap()).unwrap();
    assert_eq!(copy, image);
    assert_eq!(send(&mut copy, &refused, u64::MAX), first);
    assert_eq!(copy.revision, 2);
}

#[test]
fn a_request_that_may_have_been_forgotten_is_refused() {
    for (requests, results_each) in [(MAX_REQUESTS, 1), (2, MAX_RESULTS / 2)] {
        let mut answers = Answers::default();
        for number in 0..=requests as u64 {
            let result = kelpie_proto::store::TransactionResult { revision: 10 + number, ..Default::default() };
            answers.remember(u128::from(number).to_le_bytes(), Arc::from(vec![result; results_each]));
        }
        let (forgotten, kept) = (0_u128.to_le_bytes(), 1_u128.to_le_bytes());
        assert!(matches!(answers.recall(&kept, 0, 99), Some(Answer::Results(_))));
        assert_eq!(answers.recall(&forgotten, 10, 99), Some(Answer::TooOld));
        assert_eq!(answers.recall(&[9; 16], 11, 99), None);
    }
}

async fn write(machine: &mut Machine, keys: usize) {
    let request = request((0..keys).map(|key| put(&format!("/{key}"), &"x".repeat(200))).collect());
    let entry = entry(machine.progress().applied.next_index(), &request, u64::MAX);
    machine.apply(stream::iter([Ok((entry, None))])).await.unwrap();
}

fn open(volume: &Volume) -> Result<Machine, Error> {
    Machine::open(volume.mount().0, TINY, Failure::default())
}

#[test]
fn history_waits_for_a_connected_watcher_but_only_so_far() {
    // Fifteen changes are more than history usually keeps; forty are more than it ever does.
    for (connected, changes, gets_snapshot) in
        [(false, 5, false), (false, 15, true), (true, 15, false), (true, 40, true)]
    {
        simulate(0, async {
            let mut machine = open(&Volume::new(0)).unwrap();
            let early = connected.then(|| machine.watch(1, Pulse::starting_now()));
            write(&mut machine, changes).await;
            let first = pin!(early.unwrap_or_else(|| machine.watch(1, Pulse::starting_now()))).next().await.unwrap();
            assert_eq!(first.snapshot.is_some(), gets_snapshot, "connected: {connected}, changes: {changes}");
        });
    }
}

#[test]
fn a_damaged_snapshot_is_neither_sent_nor_loaded() {
    simulate(0, async {
        let volume = Volume::new(0);
        let mut machine = open(&volume).unwrap();
        write(&mut machine, 10).await;
        let built = machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
        volume.lock().file(&numbered(snapshot::PREFIX, 0))[1000] ^= 1;

        let sent: Vec<_> = machine.parts(built.snapshot).collect().await;
        assert!(!sent.is_empty() && sent.iter().all(|part| !part.last));
        assert!(matches!(machine.0.failure.take(), Some(Error::Damaged { .. })));
        assert!(matches!(open(&volume), Err(Error::Damaged { .. })));
    });
}
