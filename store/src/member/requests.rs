//! What clients ask. Any member takes any request, and sees to it that the leader answers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use kelpie_proto::MAX_MESSAGE_BYTES;
use kelpie_proto::store::{
    BeatChanges, BeatRequest, BeatResponse, CommitRequest, CommitResponse, LeaderHint, RevisionRequest,
    RevisionResponse, Transaction, WatchBeatsRequest, WatchResponse,
};
use openraft::{LinearizerOption, LogIdOptionExt, ReadPolicy};
use prost::Message;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::Member;
use crate::link::Link;
use crate::state::{Answer, RequestId, snapshot};
use crate::wire;

/// Long enough to ride out an election, and short enough to report a lost quorum promptly.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The first pause before the same leader is tried again. It doubles, or retries would keep a leader
/// overloaded. A new leader is tried at once.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// Further commits wait their turn, within their timeout.
pub const MAX_PROPOSING_BYTES: usize = MAX_MESSAGE_BYTES;
/// How often a watch checks that its member is current.
const WATCH_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A check may wait out an election. Together with the interval, this bounds how stale a watch can be.
const WATCH_CHECK_TIMEOUT: Duration = Duration::from_millis(1500);

pub type Messages<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Client,
    /// A member that took this one for the leader. Its request is not forwarded again, so none can loop.
    Member,
}

pub(super) fn unavailable(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}

fn no_quorum() -> Status {
    unavailable("the store has no leader; more than half of its members must be running and in touch")
}

/// Whether the leader gave this answer on purpose. Any other may come from the transport.
fn is_final(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::Aborted | Code::FailedPrecondition | Code::ResourceExhausted)
}

impl Member {
    /// Calls `ask` with a link to the leader, or with none if this member leads, until there is an answer.
    /// So `ask` must be safe to repeat.
    pub(super) async fn through_leader<'a, T>(
        &self,
        caller: Caller,
        ask: impl Fn(Option<Link>) -> BoxFuture<'a, Result<T, Status>>,
    ) -> Result<(T, Option<LeaderHint>), Status> {
        let attempts = async {
            let mut pause = RETRY_PAUSE;
            loop {
                let state = self.state();
                let asked = match state.current_leader {
                    Some(leader) if leader == self.config.id => Some((ask(None), String::new())),
                    Some(leader) if caller == Caller::Client => state
                        .membership_config
                        .get_node(&leader)
                        .map(|seat| (ask(Some(self.peers.link(leader, seat))), self.peers.address(leader, seat))),
                    _ => None,
                };
                let answered = async {
                    let (answer, address) = asked.ok_or_else(no_quorum)?;
                    Ok::<_, Status>((answer.await?, Some(LeaderHint { address })))
                };
                // A leader that is paused or cut off never answers; the news of its successor ends the wait.
                let replaced = || self.until(|now| now.vote != state.vote);
                tokio::select! {
                    biased;
                    answered = answered => match answered {
                        Err(status) if !is_final(&status) && caller == Caller::Client => {
                            pause = timeout(pause, replaced()).await.map_or(pause * 2, |()| RETRY_PAUSE);
                        }
                        answered => return answered,
                    },
                    () = replaced() => {}
                }
            }
        };
        match self.closed.run_until_cancelled(timeout(REQUEST_TIMEOUT, attempts)).await {
            Some(answered) => answered.unwrap_or_else(|_| Err(no_quorum())),
            None => Err(unavailable("this store member is stopping")),
        }
    }

    pub async fn commit(&self, request: CommitRequest, caller: Caller) -> Result<CommitResponse, Status> {
        let id = RequestId::try_from(&request.request_id[..])
            .map_err(|_| Status::invalid_argument("request_id must be 16 bytes"))?;
        let request = &request;
        let ask = |leader: Option<Link>| match leader {
            Some(leader) => async move { Ok(leader.store().commit(request.clone()).await?.into_inner()) }.boxed(),
            None => self.propose(id, request).boxed(),
        };
        let (response, leader) = self.through_leader(caller, ask).await?;
        Ok(CommitResponse { leader, ..response })
    }

    async fn propose(&self, id: RequestId, request: &CommitRequest) -> Result<CommitResponse, Status> {
        // Applying checks for a resend too. This only spares the log a second copy.
        let answer = match self.machine.answer(&id) {
            Some(answer) => answer,
            None => {
                let bytes = request.encoded_len().min(MAX_PROPOSING_BYTES);
                let _turn = self.proposing.acquire_many(bytes as u32).await.map_err(unavailable)?;
                self.raft.client_write(self.proposal(request)?).await.map_err(unavailable)?.data
            }
        };
        match answer {
            Answer::Results(results) => Ok(CommitResponse { results: results.to_vec(), leader: None }),
            Answer::TooOld => Err(Status::aborted("the request is too old to tell whether it was already applied")),
        }
    }

    /// When disks are nearly full, leaves out the transactions that do not help to free space. Their
    /// refusal is still logged, or a delayed copy of the request could be applied after it was answered.
    fn proposal(&self, request: &CommitRequest) -> Result<wire::Proposal, Status> {
        let quota_bytes = self.config.quota_bytes;
        if !self.quorum_is_short_of_space() {
            return Ok(wire::Proposal { request: request.encode_to_vec().into(), quota_bytes, refused: Vec::new() });
        }
        let (mut request, mut refused) = (request.clone(), Vec::new());
        for (position, transaction) in (0..).zip(&mut request.transactions) {
            if !transaction.exempt_from_quota
                && transaction.operations.iter().any(|operation| operation.value.is_some())
            {
                *transaction = Transaction::default();
                refused.push(position);
            }
        }
        if refused.len() == request.transactions.len() && self.log.space().room < self.limits.reserve_bytes / 2 {
            return Err(Status::resource_exhausted("the store's disk is full; free some space on it"));
        }
        Ok(wire::Proposal { request: request.encode_to_vec().into(), quota_bytes, refused })
    }

    fn quorum_is_short_of_space(&self) -> bool {
        let membership = self.membership();
        let short = membership.voter_ids().filter(|id| *id != self.config.id && self.peers.is_short_of_space(*id));
        2 * short.count() >= membership.voter_ids().count() || self.is_short_of_space(self.proposing_bytes() as u64)
    }

    pub fn proposing_bytes(&self) -> usize {
        MAX_PROPOSING_BYTES - self.proposing.available_permits()
    }

    /// Confirms with a quorum that this member leads, waits until it has applied all that was committed
    /// by then, and returns its term. A lease would save the round trip, but does not survive a restart.
    pub(super) async fn confirm(&self) -> Result<u64, Status> {
        let read_index = LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(REQUEST_TIMEOUT);
        let linearizer = self.raft.get_read_linearizer(read_index).await.map_err(unavailable)?;
        let committed = *linearizer.read_log_id().log_id();
        self.machine.reach(|progress| progress.applied.next_index() > committed.index).await;
        Ok(committed.leader_id.term)
    }

    pub async fn revision(&self, caller: Caller) -> Result<RevisionResponse, Status> {
        let ask = |leader: Option<Link>| {
            let revision = async move {
                match leader {
                    Some(leader) => Ok(leader.store().revision(RevisionRequest {}).await?.into_inner().revision),
                    None => self.confirm().await.map(|_| self.machine.progress().revision),
                }
            };
            revision.boxed()
        };
        let (revision, leader) = self.through_leader(caller, ask).await?;
        Ok(RevisionResponse { revision, leader })
    }

    /// Waits until this member has applied every commit that was acknowledged before the call.
    pub(super) async fn catch_up(&self, patience: Duration) -> Result<(), Status> {
        let caught_up = async {
            let revision = self.revision(Caller::Client).await?.revision;
            self.machine.reach(|progress| progress.revision >= revision).await;
            Ok(())
        };
        let late = || match self.live_leader() {
            Some(_) => unavailable("this store member is behind the leader"),
            None => no_quorum(),
        };
        timeout(patience, caught_up).await.unwrap_or_else(|_| Err(late()))
    }

    pub async fn watch(self: Arc<Self>, after_revision: u64) -> Result<Messages<WatchResponse>, Status> {
        // Now a revision beyond this member's is beyond the cluster's, and a snapshot is never stale.
        self.catch_up(REQUEST_TIMEOUT).await?;
        let (changes, closed) = (self.machine.watch(after_revision, self.pulse), self.closed());
        let current = async move {
            self.pulse.tick(WATCH_CHECK_INTERVAL).await;
            while self.catch_up(WATCH_CHECK_TIMEOUT).await.is_ok() {
                self.pulse.tick(WATCH_CHECK_INTERVAL).await;
            }
        };
        let changes = changes.take_until(closed.run_until_cancelled_owned(current));
        Ok(changes
            .map(Ok)
            .chain(stream::iter([Err(unavailable("this store member lost touch with the leader"))]))
            .boxed())
    }

    pub async fn beat(&self, request: BeatRequest, caller: Caller) -> Result<BeatResponse, Status> {
        let request = &request;
        let ask = |leader: Option<Link>| {
            let response = async move {
                match leader {
                    Some(leader) => Ok(leader.store().beat(request.clone()).await?.into_inner()),
                    None => {
                        let response = self.beats.beat(request, self.confirm().await?)?;
                        Ok(BeatResponse { revision: self.machine.progress().revision, ..response })
                    }
                }
            };
            response.boxed()
        };
        let (response, leader) = self.through_leader(caller, ask).await?;
        Ok(BeatResponse { leader, ..response })
    }

    pub async fn watch_beats(
        self: Arc<Self>,
        request: WatchBeatsRequest,
        caller: Caller,
    ) -> Result<Messages<BeatChanges>, Status> {
        let (member, request) = (&*self, &request);
        let ask = |leader: Option<Link>| {
            let opened = async move {
                let vote = member.state().vote;
                let changes = match leader {
                    Some(leader) => leader.store().watch_beats(request.clone()).await?.into_inner().boxed(),
                    None => {
                        let (grace, term) = (Duration::from_millis(request.grace_ms), member.confirm().await?);
                        member.beats.clone().watch(request.prefix.clone(), grace, term, member.pulse).map(Ok).boxed()
                    }
                };
                Ok((changes, vote))
            };
            opened.boxed()
        };
        let ((changes, vote), _) = self.through_leader(caller, ask).await?;
        let replaced = self.closed().run_until_cancelled_owned(async move { self.until(|now| now.vote != vote).await });
        let changes = changes.take_while(|changes| std::future::ready(changes.is_ok())).take_until(replaced);
        Ok(changes.chain(stream::iter([Err(unavailable("the store's leader changed or was stalled"))])).boxed())
    }

    pub async fn backup(&self, without_quorum: bool) -> Result<Messages<wire::ImagePart>, Status> {
        if !without_quorum {
            self.catch_up(REQUEST_TIMEOUT).await?;
        }
        let mut image = self.machine.image();
        if image.applied.is_none() && self.membership().log_id().is_none() {
            return Err(Status::failed_precondition("this store member has not joined a cluster, so it has no data"));
        }
        if without_quorum {
            image.apply_rest(&mut self.log.clone()).await.map_err(unavailable)?;
        }
        Ok(stream::iter(snapshot::parts(image, self.limits.message_bytes)).map(Ok).boxed())
    }
}
