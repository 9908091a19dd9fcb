//! The calling side of `raft.proto`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Fuse};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{Types, Vote, required};
use crate::link::{Link, Peers};
use crate::log::Log;
use crate::state::Machine;
use crate::state::snapshot::Snapshot;
use crate::wire;

/// Requests sent to a follower and not yet answered.
const WINDOW: usize = 16;
/// A follower that owes an answer for this long is called afresh. Long enough for a slow disk.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// After the last part of a snapshot, the follower still has to write all of it.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(10);
const INSTALL_TIMEOUT_PER_PART: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Network {
    pub peers: Arc<Peers>,
    pub machine: Machine,
    pub log: Log,
}

pub struct Client {
    network: Network,
    id: u64,
    seat: wire::Seat,
    /// A heartbeat is a single request, for which a stream would only add messages.
    pipelined: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: u64, seat: &wire::Seat) -> Client {
        Client { network: self.clone(), id, seat: seat.clone(), pipelined: true }
    }

    async fn new_heartbeat_client(&mut self, id: u64, seat: &wire::Seat) -> Client {
        Client { pipelined: false, ..self.new_client(id, seat).await }
    }
}

fn unreachable(status: Status) -> Unreachable<Types> {
    Unreachable::from_string(status.message())
}

fn late() -> Status {
    Status::deadline_exceeded("the member did not answer in time")
}

impl Client {
    /// Looked up for each call, because a member may move.
    fn link(&self) -> Link {
        self.network.peers.link(self.id, &self.seat)
    }

    fn link_as_leader(&self) -> Result<Link, Status> {
        if self.network.peers.is_muted() {
            Err(Status::unavailable("this leader is keeping quiet"))
        } else {
            Ok(self.link())
        }
    }

    async fn heartbeat(&self, mut request: wire::AppendRequest) -> Result<StreamAppendResult<Types>, Status> {
        request.leader = request.vote.and_then(|vote| self.network.peers.introduced(vote.candidate));
        let response = timeout(ANSWER_TIMEOUT, self.link_as_leader()?.raft().heartbeat(request)).await;
        Ok(self.received(response.map_err(|_| late())??.into_inner()))
    }

    fn received(&self, response: wire::AppendResponse) -> StreamAppendResult<Types> {
        self.network.peers.note_space(self.id, response.short_of_space);
        response.into_raft()
    }

    async fn elect(&self, request: VoteRequest<Types>, pre_vote: bool) -> Result<VoteResponse<Types>, Status> {
        // On a slow disk or a busy machine, fixed timeouts would have one election follow another for ever.
        if pre_vote && (self.network.log.is_electing() || self.network.peers.leader_may_be_late()) {
            return Err(Status::unavailable("this member is not standing for election yet"));
        }
        let request = wire::ElectRequest {
            vote: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            pre_vote,
            handed_over: request.leadership_transfer,
        };
        let response = self.link().raft().elect(request).await?.into_inner();
        let vote = Vote::from(required(response.vote, "vote")?);
        Ok(VoteResponse::new(vote, response.last.map(Into::into), response.granted))
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> Result<Vote, Status> {
        let (sender, requests) = mpsc::channel(1);
        let mut parts = self.network.machine.parts(snapshot);
        let feed = async move {
            let mut patience = INSTALL_TIMEOUT;
            while let Some(part) = parts.next().await {
                let request = wire::InstallRequest { vote: Some(vote.into()), part: Some(part) };
                if timeout(INSTALL_TIMEOUT, sender.send(request)).await.is_err() {
                    return;
                }
                patience += INSTALL_TIMEOUT_PER_PART;
            }
            drop(sender);
            tokio::time::sleep(patience).await;
        };
        let mut client = self.link().raft();
        tokio::select! {
            response = client.install_snapshot(ReceiverStream::new(requests)) => Ok(response?.into_inner().into()),
            () = feed => Err(late()),
        }
    }
}

/// An open `Append` stream. It pulls requests itself instead of giving them to the connection's task,
/// because they hold a lock in openraft that must be released as soon as the stream is dropped.
struct Pipeline<'a, S> {
    client: &'a Client,
    input: Fuse<S>,
    /// Absent once the input has ended.
    requests: Option<mpsc::Sender<wire::AppendRequest>>,
    responses: Streaming<wire::AppendResponse>,
    /// For each request that awaits its answer, oldest first: whether it has entries.
    unanswered: VecDeque<bool>,
    deadline: Instant,
}

impl<'a, S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'a, S> {
    async fn open(client: &'a Client, input: S) -> Result<Option<Self>, Status> {
        let mut input = input.fuse();
        let Some(first) = input.next().await else { return Ok(None) };
        let (requests, queued) = mpsc::channel(WINDOW);
        let unanswered = VecDeque::from([!first.entries.is_empty()]);
        let outgoing = stream::iter([first.into()]).chain(ReceiverStream::new(queued));
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let opened =
            timeout(ANSWER_TIMEOUT, client.link_as_leader()?.raft().append(outgoing)).await.map_err(|_| late())?;
        Ok(Some(Self {
            client,
            input,
            requests: Some(requests),
            responses: opened?.into_inner(),
            unanswered,
            deadline,
        }))
    }

    async fn next(&mut self) -> Result<Option<StreamAppendResult<Types>>, Status> {
        loop {
            let waiting = !self.unanswered.is_empty() || self.requests.is_none();
            tokio::select! {
                biased;
                response = self.responses.message() => {
                    let Some(response) = response? else {
                        let finished = self.unanswered.is_empty() && self.requests.is_none();
                        return if finished { Ok(None) } else { Err(Status::unavailable("the member hung up")) };
                    };
                    self.unanswered.pop_front();
                    self.deadline = Instant::now() + ANSWER_TIMEOUT;
                    // openraft pairs answers with requests by the last entry, which a request without entries
                    // shares with the one before. It would take this answer for a later one, and so confirm a
                    // read that came after the follower's vote for another leader. The next answer says as much.
                    let result = self.client.received(response);
                    if result.is_err() || self.unanswered.front() != Some(&false) {
                        return Ok(Some(result));
                    }
                }
                request = self.input.next(), if self.requests.is_some() && self.unanswered.len() < WINDOW => {
                    if !waiting {
                        self.deadline = Instant::now() + ANSWER_TIMEOUT;
                    }
                    self.send(request)?;
                }
                () = sleep_until(self.deadline), if waiting => return Err(late()),
            }
        }
    }

    fn send(&mut self, request: Option<AppendEntriesRequest<Types>>) -> Result<(), Status> {
        if let (Some(request), Some(requests)) = (request, &self.requests) {
            self.unanswered.push_back(!request.entries.is_empty());
            return requests.try_send(request.into()).map_err(|_| Status::unavailable("the connection is lost"));
        }
        self.requests = None;
        Ok(())
    }
}

type Appended<'a> = BoxStream<'a, Result<StreamAppendResult<Types>, RPCError<Types>>>;

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.heartbeat(request.into()).await.map_err(unreachable)?.into())
    }

    fn stream_append<'a, S>(
        &'a mut self,
        input: S,
        option: RPCOption,
    ) -> BoxFuture<'a, Result<Appended<'a>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        if !self.pipelined {
            return stream_append_sequential(self, input, option);
        }
        let opened = async move {
            let pipeline = Pipeline::open(self, input).await.map_err(unreachable)?;
            let results = stream::try_unfold(pipeline, |pipeline| async move {
                let Some(mut pipeline) = pipeline else { return Ok(None) };
                Ok(pipeline.next().await.map_err(unreachable)?.map(|result| (result, Some(pipeline))))
            });
            Ok(results.boxed())
        };
        opened.boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.elect(request, false).await.map_err(unreachable)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.elect(request, true).await.map_err(unreachable)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Snapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => Ok(SnapshotResponse::new(sent.map_err(unreachable)?)),
            closed = cancel => Err(closed.into()),
        }
    }

    /// The leader cannot act on a refusal, so the answer does not carry one.
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = wire::HandOverRequest {
            from: Some((*request.from_leader()).into()),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|id| (*id).into()),
        };
        self.link().raft().hand_over(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}
