//! The API server's connection to the store: commits, revision reads and beats, each batched.

mod batch;
mod follow;
mod members;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use kelpie_api::{Revision, Status};
use kelpie_proto::Endpoints;
use kelpie_proto::lines::{Lines, MAX_LINE_MESSAGE_BYTES};
use kelpie_proto::store::{
    BeatChanges, BeatRequest, BeatResponse, CommitRequest, CommitResponse, MembersResponse, Origin, RevisionRequest,
    SoftValue, Transaction, TransactionResult, WatchBeatsRequest,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::Streaming;

pub use self::batch::MAX_BATCH_BYTES;
use self::batch::{Batcher, Call};
use self::members::Members;
pub use self::members::STORE_DEADLINE;

/// Room for any ServiceAccount's name. History shows no more of a longer one.
const MAX_AUTHOR_BYTES: usize = 340;

pub struct Link {
    members: Members,
    known: Known,
    /// When the latest linearizable call that has been answered began. `known` covers all that was acknowledged by then.
    current_at: Mutex<Option<Instant>>,
    commits: Arc<Batcher<Commits>>,
    revisions: Arc<Batcher<Revisions>>,
    beats: Arc<Batcher<Beats>>,
}

/// The highest revision that the store has shown us, in any answer.
#[derive(Clone, Default)]
struct Known(Arc<AtomicU64>);

impl Known {
    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn raise(&self, revision: u64) {
        self.0.fetch_max(revision, Ordering::Relaxed);
    }
}

impl Link {
    pub fn new(endpoints: Endpoints) -> Self {
        let (members, known) = (Members::new(endpoints), Known::default());
        Self {
            commits: Batcher::new(Commits(members.clone(), known.clone(), Lines::default())),
            revisions: Batcher::new(Revisions(members.clone(), known.clone())),
            beats: Batcher::new(Beats(members.clone(), known.clone(), Lines::default())),
            members,
            known,
            current_at: Mutex::default(),
        }
    }

    /// A revision that the store has certainly reached. It costs no call, and may be stale.
    pub fn known_revision(&self) -> Revision {
        Revision(self.known.get())
    }

    /// A revision that covers every write acknowledged, by any API server, before this call.
    pub async fn revision(&self) -> Result<Revision, Status> {
        self.linearizable(self.revisions.ask(())).await
    }

    /// After an error, any of the transactions may still commit.
    pub async fn commit(
        &self,
        mut transactions: Vec<Transaction>,
        user: &str,
        program: &str,
    ) -> Result<Vec<TransactionResult>, Status> {
        let time_us = Timestamp::now().as_microsecond();
        let signed = transactions.iter_mut().enumerate().filter(|(index, it)| *index == 0 || it.origin.is_some());
        for (_, transaction) in signed {
            let origin: &mut Origin = transaction.origin.get_or_insert_default();
            [origin.user, origin.program] =
                [user, program].map(|name| name[..name.floor_char_boundary(MAX_AUTHOR_BYTES)].to_owned());
            origin.time_us = time_us;
        }
        self.linearizable(self.commits.ask(transactions)).await
    }

    /// Whether [`Self::known_revision`] covers every write that was acknowledged more than `age` ago.
    pub fn was_current_within(&self, age: Duration) -> bool {
        self.current_at.lock().is_some_and(|at| at.elapsed() <= age)
    }

    async fn linearizable<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let began = Some(Instant::now());
        let answer = in_time(call).await?;
        let mut current_at = self.current_at.lock();
        *current_at = began.max(*current_at);
        Ok(answer)
    }

    /// The addresses of the store's members, by id. Later calls go to these.
    pub async fn members(&self) -> Result<BTreeMap<u64, String>, Status> {
        self.members.refresh().await
    }

    /// Refreshes soft keys, and tells for how long each key in `ask` has been silent. It also brings
    /// [`Self::known_revision`] up to date, as [`Self::revision`] does.
    pub async fn beat(&self, refresh: Vec<String>, ask: Vec<String>) -> Result<Vec<Duration>, Status> {
        self.linearizable(self.beats.ask(BeatRequest { refresh, ask, ..BeatRequest::default() })).await
    }

    /// Leaves values in the leader's memory, for any API server to read.
    pub async fn share(&self, put: Vec<SoftValue>) -> Result<(), Status> {
        in_time(self.beats.ask(BeatRequest { put, ..BeatRequest::default() })).await.map(drop)
    }

    /// Not batched, since the answer is large and beats must not wait for it.
    pub async fn shared(&self, prefix: &str) -> Result<Vec<SoftValue>, Status> {
        let attempt = |mut client: members::Client| async move {
            let request = BeatRequest { read_prefix: prefix.to_owned(), ..BeatRequest::default() };
            client.beat(request).await.map(tonic::Response::into_inner).map(|r| (r.values, r.leader))
        };
        self.members.call(attempt).await
    }

    pub async fn store_members(&self) -> Result<MembersResponse, Status> {
        self.members.survey().await
    }

    /// Of the member with this id.
    pub async fn store_metrics(&self, id: &str) -> Result<String, Status> {
        let member = self.store_members().await?.members.into_iter().find(|member| member.id.to_string() == id);
        let member = member.ok_or_else(|| Status::new(404, "NotFound", format!("the store has no member {id:?}")))?;
        self.members.metrics(&member.address).await
    }

    pub async fn watch_beats(&self, request: WatchBeatsRequest) -> Result<Streaming<BeatChanges>, Status> {
        let attempt = |mut client: members::Client| {
            let request = request.clone();
            async move { Ok((client.watch_beats(request).await?.into_inner(), None)) }
        };
        self.members.call(attempt).await
    }
}

/// The time spent queueing behind other batches counts too.
async fn in_time<T>(answer: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    /// Lets a call that was sent at once report its own, better, reason.
    const MARGIN: Duration = Duration::from_millis(200);
    let answer = tokio::time::timeout(STORE_DEADLINE + MARGIN, answer).await;
    answer.unwrap_or_else(|_| Err(members::unavailable("it does not answer")))
}

/// Roughly the size of a transaction on the wire.
pub fn weight(transaction: &Transaction) -> usize {
    let conditions = transaction.conditions.iter().map(|condition| condition.key.len());
    let operations = transaction.operations.iter().map(|put| put.key.len() + put.value.as_ref().map_or(0, Bytes::len));
    conditions.chain(operations).sum()
}

/// Deals the results of one call back to its askers.
fn deal<T>(results: Vec<T>, counts: &[usize]) -> Result<Vec<Vec<T>>, Status> {
    if results.len() != counts.iter().sum::<usize>() {
        return Err(members::unavailable("it gave the wrong number of results"));
    }
    let mut results = results.into_iter();
    Ok(counts.iter().map(|&count| results.by_ref().take(count).collect()).collect())
}

struct Commits(Members, Known, Lines<CommitRequest, CommitResponse>);

impl Call for Commits {
    type Ask = Vec<Transaction>;
    type Answer = Vec<TransactionResult>;
    const NAME: &'static str = "commit";
    /// More than one, so that a small write need not wait out a large one before the store even sees it.
    const MAX_IN_FLIGHT: usize = 4;

    fn weight(transactions: &Self::Ask) -> usize {
        transactions.iter().map(weight).sum()
    }

    async fn send(&self, asks: Vec<Self::Ask>) -> Result<Vec<Self::Answer>, Status> {
        let Self(members, known, lines) = self;
        let counts: Vec<usize> = asks.iter().map(Vec::len).collect();
        let bytes = asks.iter().map(Self::weight).sum();
        // Every attempt carries the same id, so the store applies the first and answers the rest from memory.
        let request = CommitRequest {
            request_id: Bytes::copy_from_slice(&fastrand::u128(..).to_le_bytes()),
            sent_after_revision: known.get(),
            transactions: asks.into_iter().flatten().collect(),
        };
        let attempt = |member, mut client: members::Client| {
            let request = request.clone();
            async move {
                let response = if bytes <= MAX_LINE_MESSAGE_BYTES {
                    lines.call(member, request, |requests| client.commit_each(requests)).await?
                } else {
                    client.commit(request).await?.into_inner()
                };
                Ok((response.results, response.leader))
            }
        };
        let results = members.call_by_id(bytes, attempt).await?;
        known.raise(results.last().map_or(0, |result| result.revision));
        deal(results, &counts)
    }
}

struct Revisions(Members, Known);

impl Call for Revisions {
    type Ask = ();
    type Answer = Revision;
    const NAME: &'static str = "revision";
    const MAX_IN_FLIGHT: usize = 2;

    fn weight((): &()) -> usize {
        0
    }

    async fn send(&self, asks: Vec<()>) -> Result<Vec<Revision>, Status> {
        let Self(members, known) = self;
        let attempt = |mut client: members::Client| async move {
            client.revision(RevisionRequest {}).await.map(tonic::Response::into_inner).map(|r| (r.revision, r.leader))
        };
        let revision = members.call(attempt).await?;
        known.raise(revision);
        Ok(vec![Revision(revision); asks.len()])
    }
}

/// Beats have a queue of their own, so that they never wait behind writes.
struct Beats(Members, Known, Lines<BeatRequest, BeatResponse>);

impl Call for Beats {
    type Ask = BeatRequest;
    type Answer = Vec<Duration>;
    const NAME: &'static str = "beat";
    const MAX_IN_FLIGHT: usize = 2;

    fn weight(beat: &BeatRequest) -> usize {
        beat.refresh.iter().chain(&beat.ask).map(String::len).chain(beat.put.iter().map(|put| put.value.len())).sum()
    }

    async fn send(&self, asks: Vec<BeatRequest>) -> Result<Vec<Vec<Duration>>, Status> {
        let Self(members, known, lines) = self;
        let counts: Vec<usize> = asks.iter().map(|beat| beat.ask.len()).collect();
        let bytes: usize = asks.iter().map(Self::weight).sum();
        let mut request = BeatRequest::default();
        for beat in asks {
            request.refresh.extend(beat.refresh);
            request.ask.extend(beat.ask);
            request.put.extend(beat.put);
        }
        let attempt = |member, mut client: members::Client| {
            let request = request.clone();
            async move {
                let response = if bytes <= MAX_LINE_MESSAGE_BYTES {
                    lines.call(member, request, |requests| client.beat_each(requests)).await?
                } else {
                    client.beat(request).await?.into_inner()
                };
                Ok(((response.silent_ms, response.revision), response.leader))
            }
        };
        let (silences, revision) = members.call_by_id(0, attempt).await?;
        known.raise(revision);
        deal(silences.into_iter().map(Duration::from_millis).collect(), &counts)
    }
}
