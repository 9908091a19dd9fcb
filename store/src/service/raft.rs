//! The answering side of `raft.proto`.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use openraft::raft::{
    AppendEntriesResponse, StreamAppendError, StreamAppendResult, TransferLeaderRequest, VoteRequest,
};
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::{Front, Reply};
use crate::member::{Member, Messages};
use crate::raft::{Types, required};
use crate::state::snapshot::{Assembly, Snapshot};
use crate::wire::raft_server::Raft;
use crate::{state, wire};

/// A leader that stops in the middle of a snapshot must not leave half of it in memory here.
const PART_TIMEOUT: Duration = Duration::from_secs(10);

/// openraft answers a heartbeat only after the syncs ahead of it. A slow disk should hold up neither reads
/// nor the leader's lease, so past this the answer goes without it.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(5);

fn stopped(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}

fn respond(member: &Member, result: StreamAppendResult<Types>) -> wire::AppendResponse {
    if !matches!(result, Err(StreamAppendError::HigherVote(_))) {
        member.peers.heard_from_leader();
    }
    wire::AppendResponse::new(result, member.is_short_of_space(0))
}

#[tonic::async_trait]
impl Raft for Front {
    type AppendStream = Messages<wire::AppendResponse>;

    async fn append(&self, request: Request<Streaming<wire::AppendRequest>>) -> Reply<Self::AppendStream> {
        let member = self.0.clone();
        let requests = request.into_inner().map(|request| request?.into_raft());
        let requests = requests.scan((), |(), request| std::future::ready(request.ok()));
        let results = member.raft.stream_append(requests.take_until(member.closed().cancelled_owned()));
        Ok(Response::new(results.map(move |result| Ok(respond(&member, result.map_err(stopped)?))).boxed()))
    }

    async fn heartbeat(&self, request: Request<wire::AppendRequest>) -> Reply<wire::AppendResponse> {
        let mut request = request.into_inner();
        let (leader, request) = (request.leader.take(), request.into_raft()?);
        if !request.entries.is_empty() {
            return Err(Status::invalid_argument("a heartbeat has no entries"));
        }
        let (vote, previous) = (request.vote, request.prev_log_id);
        // A member that was cut off while the leader moved hears from it, and so asks nobody where it is.
        if let Some(seat) = leader.filter(|_| self.0.log.vote() == Some(vote)) {
            self.0.peers.introduce(vote.leader_id.node_id, seat);
        }
        let mut handled = pin!(self.0.raft.append_entries(request));
        let response = match timeout(HEARTBEAT_PATIENCE, &mut handled).await {
            Ok(response) => response,
            // All that a heartbeat's answer says is that this member has voted for no one since.
            Err(_) if self.0.log.vote() == Some(vote) => Ok(AppendEntriesResponse::Success),
            Err(_) => handled.await,
        };
        Ok(Response::new(respond(&self.0, response.map_err(stopped)?.into_stream_result(previous, previous))))
    }

    async fn elect(&self, request: Request<wire::ElectRequest>) -> Reply<wire::ElectResponse> {
        let wire::ElectRequest { vote, last, pre_vote, handed_over } = request.into_inner();
        let vote = required(vote, "vote")?.into();
        let request = VoteRequest { vote, last_log_id: last.map(Into::into), leadership_transfer: handed_over };
        let response = if pre_vote { self.0.raft.pre_vote(request).await } else { self.0.raft.vote(request).await };
        let response = response.map_err(stopped)?;
        let (vote, last) = (Some(response.vote.into()), response.last_log_id.map(Into::into));
        Ok(Response::new(wire::ElectResponse { vote, last, granted: response.vote_granted }))
    }

    async fn install_snapshot(&self, request: Request<Streaming<wire::InstallRequest>>) -> Reply<wire::Vote> {
        let (mut requests, mut assembly) = (request.into_inner(), Assembly::default());
        let (vote, image) = loop {
            let request = timeout(PART_TIMEOUT, requests.message()).await.map_err(stopped)??;
            let wire::InstallRequest { vote, part } = required(request, "last part")?;
            if let Some(image) = assembly.add(required(part, "part")?).map_err(Status::invalid_argument)? {
                break (required(vote, "vote")?, image);
            }
        };
        let snapshot = openraft::Snapshot { meta: state::meta(&image), snapshot: Snapshot::Received(Box::new(image)) };
        let response = self.0.raft.install_full_snapshot(vote.into(), snapshot).await.map_err(stopped)?;
        Ok(Response::new(response.vote.into()))
    }

    async fn hand_over(&self, request: Request<wire::HandOverRequest>) -> Reply<wire::Empty> {
        let wire::HandOverRequest { from, to, last } = request.into_inner();
        let request = TransferLeaderRequest::new(required(from, "vote")?.into(), to, last.map(Into::into));
        self.0.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)?;
        Ok(Response::new(wire::Empty {}))
    }
}
