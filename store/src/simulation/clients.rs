//! Clients that write, read and watch through any member, and note what they are told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kelpie_proto::store::transaction_result::Outcome;
use kelpie_proto::store::{
    CommitRequest, Condition, Operation, RevisionRequest, Transaction, TransactionResult, WatchRequest, WatchResponse,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::linearizable::{Call, History};
use super::world::World;

/// Few, so that clients get in each other's way.
const KEYS: [&str; 4] = ["/a", "/b", "/c", "/d"];
/// Each write of unknown outcome doubles the checker's work.
const MAX_ABANDONED: usize = 2;
const PATIENCE: Duration = Duration::from_millis(700);

pub struct Client {
    pub world: Arc<World>,
    pub history: Arc<Mutex<History>>,
    pub random: Rng,
    /// The revision at which this client last saw each key.
    seen: BTreeMap<String, u64>,
    abandoned: usize,
}

impl Client {
    pub fn new(world: &Arc<World>, history: &Arc<Mutex<History>>, random: Rng) -> Self {
        Self { world: world.clone(), history: history.clone(), random, seen: BTreeMap::new(), abandoned: 0 }
    }

    pub async fn work(mut self, stop: CancellationToken) {
        while !stop.is_cancelled() {
            match self.random.u8(..6) {
                0 => self.read_revision().await,
                1 => drop(self.read_all().await),
                _ => self.write().await,
            }
            sleep(Duration::from_millis(self.random.u64(..150))).await;
        }
    }

    fn any_member(&mut self) -> u64 {
        self.random.u64(self.world.ids())
    }

    async fn read_revision(&mut self) {
        let (member, started) = (self.any_member(), self.history.lock().now());
        if let Ok(Ok(response)) = timeout(PATIENCE, self.world.link(member).store().revision(RevisionRequest {})).await
        {
            self.history.lock().record(started, Call::Revision(response.into_inner().revision));
        }
    }

    /// Reads a new watch's snapshot, and returns its revision.
    pub async fn read_all(&mut self) -> Option<u64> {
        let (member, started) = (self.any_member(), self.history.lock().now());
        let mut store = self.world.link(member).store();
        let read = async {
            let (mut watch, mut entries) = (store.watch(WatchRequest::default()).await.ok()?.into_inner(), Vec::new());
            loop {
                let response = watch.message().await.ok()??;
                let part = response.snapshot.expect("a new watch starts with a snapshot");
                entries.extend(part.entries);
                if part.last {
                    return Some((response.revision, entries));
                }
            }
        };
        let (revision, entries) = timeout(PATIENCE, read).await.ok()??;
        self.seen = entries.iter().map(|entry| (entry.key.clone(), entry.revision)).collect();
        self.history.lock().record(started, Call::Snapshot(revision, entries));
        Some(revision)
    }

    async fn write(&mut self) {
        let transactions: Vec<_> = (0..self.random.usize(1..=2)).map(|_| self.transaction()).collect();
        // Giving up only on single puts keeps what may have happened simple enough to check watches by.
        let is_simple = matches!(&transactions[..], [only] if only.operations.iter().all(|put| put.value.is_some()));
        let request = commit_request(transactions.clone(), &mut self.random);
        let started = self.history.lock().now();
        let results = loop {
            let member = self.any_member();
            match timeout(PATIENCE, self.world.link(member).store().commit(request.clone())).await {
                Ok(Ok(response)) => break response.into_inner().results,
                _ if is_simple && self.abandoned < MAX_ABANDONED && self.random.bool() => {
                    self.abandoned += 1;
                    return self.history.lock().record(started, Call::Abandoned(transactions));
                }
                _ => sleep(Duration::from_millis(50)).await,
            }
        };
        self.note(&transactions, &results);
        self.history.lock().record(started, Call::Commit(transactions, results));
    }

    /// A delete is always conditional on its key being there, so each operation takes one revision.
    fn transaction(&mut self) -> Transaction {
        let mut transaction = Transaction { exempt_from_quota: self.random.u8(..8) == 0, ..Transaction::default() };
        let first = self.random.usize(..KEYS.len());
        for key in KEYS.iter().cycle().skip(first).take(self.random.usize(1..=2)).map(ToString::to_string) {
            let revision = self.seen.get(&key).copied().unwrap_or(0);
            let deletes = revision != 0 && self.random.u8(..3) == 0;
            if deletes || self.random.u8(..4) == 0 {
                transaction.conditions.push(Condition { key: key.clone(), revision });
            }
            // No two values are alike, and some span sectors.
            let value = Bytes::from(format!("{:016x}", self.random.u64(..)).repeat(self.random.usize(1..40)));
            transaction.operations.push(Operation { key, value: (!deletes).then_some(value) });
        }
        transaction
    }

    fn note(&mut self, transactions: &[Transaction], results: &[TransactionResult]) {
        for (transaction, result) in
            transactions.iter().zip(results).filter(|(_, result)| result.outcome() == Outcome::Applied)
        {
            for (back, operation) in (0..).zip(transaction.operations.iter().rev()) {
                let revision = if operation.value.is_some() { result.revision - back } else { 0 };
                self.seen.insert(operation.key.clone(), revision);
            }
        }
    }

    /// Follows the store for ever, as an API server does: after any break, it resumes on any member.
    pub async fn watch(mut self, received: Arc<Mutex<Vec<WatchResponse>>>) {
        let mut after_revision = 0;
        loop {
            let member = self.any_member();
            if let Ok(watch) = self.world.link(member).store().watch(WatchRequest { after_revision }).await {
                let (mut watch, mut pending) = (watch.into_inner(), Vec::new());
                while let Ok(Ok(Some(response))) = timeout(2 * PATIENCE, watch.message()).await {
                    let revision = response.revision;
                    pending.push(response);
                    if revision != 0 {
                        after_revision = revision;
                        received.lock().append(&mut pending);
                    }
                    // Now and then it stalls until history has left it behind, or hangs up.
                    match self.random.u8(..60) {
                        0 => sleep(Duration::from_millis(self.random.u64(..1000))).await,
                        1 => break,
                        _ => {}
                    }
                }
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

pub fn commit_request(transactions: Vec<Transaction>, random: &mut Rng) -> CommitRequest {
    CommitRequest { request_id: random.u128(..).to_le_bytes().to_vec().into(), sent_after_revision: 1, transactions }
}

pub fn put(key: &str, value: &str) -> Transaction {
    let operation = Operation { key: key.into(), value: Some(value.to_owned().into()) };
    Transaction { operations: vec![operation], ..Transaction::default() }
}

pub fn delete(key: &str) -> Transaction {
    Transaction { operations: vec![Operation { key: key.into(), value: None }], ..Transaction::default() }
}
