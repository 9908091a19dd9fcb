//! openraft's types and settings, and their translation to the messages that go on the wire and the disk.

mod network;
mod runtime;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, SnapshotPolicy};
use tonic::Status;

pub use self::network::Network;
use crate::state::{Answer, Machine};
use crate::wire::{self, append_response::Refusal, entry::Payload};

#[cfg(not(test))]
type Runtime = runtime::Tokio;
/// The same, except that election timeouts follow from a seed.
#[cfg(test)]
pub type Runtime = openraft_rt::deterministic_rng::DeterministicRng<runtime::Tokio>;

openraft::declare_raft_types!(pub Types: D = wire::Proposal, R = Answer, Node = wire::Seat, AsyncRuntime = Runtime);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Membership = StoredMembershipOf<Types>;

/// openraft's timer fires five times as often, which is most of what an idle cluster costs.
const HEARTBEAT: Duration = Duration::from_millis(150);
/// A follower stands for election after the longer of these (the leader's lease) plus a time between them.
const ELECTION_TIMEOUT: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(650)];
/// A member that has not heard from a leader or a quorum for this long is out of touch.
pub const TOUCH_TIMEOUT: Duration = Duration::from_secs(1);

pub fn config() -> openraft::Config {
    let [shortest, longest] = ELECTION_TIMEOUT.map(|timeout| timeout.as_millis() as u64);
    openraft::Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: shortest,
        election_timeout_max: longest,
        enable_pre_vote: Some(true),
        // A restarted leader may have sent entries that it had not synced. If it carried on in its old
        // term, it would give their ids to other entries, and an acknowledged write would be lost.
        enable_leader_restore: Some(false),
        // A follower whose folder was rolled back is caught up again. The alternative is a leader's panic.
        allow_log_reversion: Some(!cfg!(test)),
        backoff: "20ms 40ms ...200ms".into(),
        // openraft counts entries, which range from bytes to megabytes. `member::upkeep` counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Default::default()
    }
}

impl fmt::Display for wire::Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a commit of {} bytes", self.request.len())
    }
}

pub fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the message has no {name}")))
}

impl From<LogId> for wire::LogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }
}

impl From<wire::LogId> for LogId {
    fn from(id: wire::LogId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl From<Vote> for wire::Vote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.node_id, committed: vote.committed }
    }
}

impl From<wire::Vote> for Vote {
    fn from(vote: wire::Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, node_id: vote.candidate }, committed: vote.committed }
    }
}

impl From<&Membership> for wire::Membership {
    fn from(membership: &Membership) -> Self {
        let voters = |ids: &BTreeSet<u64>| wire::membership::Voters { ids: ids.iter().copied().collect() };
        Self {
            voters: membership.get_joint_config().iter().map(voters).collect(),
            seats: membership.nodes().map(|(id, seat)| (*id, seat.clone())).collect(),
            since: membership.log_id().map(Into::into),
        }
    }
}

impl wire::Membership {
    pub fn into_raft(self) -> Result<Membership, Status> {
        if self.seats.is_empty() {
            return Ok(Membership::default());
        }
        let voters = self.voters.into_iter().map(|voters| voters.ids.into_iter().collect()).collect();
        let membership = openraft::Membership::new(voters, self.seats)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Membership::new(self.since.map(Into::into), membership))
    }

    pub fn is_voter(&self, id: u64) -> bool {
        self.voters.iter().any(|voters| voters.ids.contains(&id))
    }
}

impl From<Entry> for wire::Entry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(proposal) => Some(Payload::Proposal(proposal)),
            EntryPayload::Membership(members) => Some(Payload::Membership((&Membership::new(None, members)).into())),
        };
        Self { id: Some(entry.log_id.into()), payload }
    }
}

impl wire::Entry {
    pub fn into_raft(self) -> Result<Entry, Status> {
        let payload = match self.payload {
            None => EntryPayload::Blank,
            Some(Payload::Proposal(proposal)) => EntryPayload::Normal(proposal),
            Some(Payload::Membership(members)) => EntryPayload::Membership(members.into_raft()?.membership().clone()),
        };
        Ok(Entry { log_id: required(self.id, "entry id")?.into(), payload })
    }
}

impl From<AppendEntriesRequest<Types>> for wire::AppendRequest {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: Some(request.vote.into()),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
            leader: None,
        }
    }
}

impl wire::AppendRequest {
    pub fn into_raft(self) -> Result<AppendEntriesRequest<Types>, Status> {
        Ok(AppendEntriesRequest {
            vote: required(self.vote, "vote")?.into(),
            prev_log_id: self.previous.map(Into::into),
            entries: self.entries.into_iter().map(wire::Entry::into_raft).collect::<Result<_, _>>()?,
            leader_commit: self.committed.map(Into::into),
        })
    }
}

impl wire::AppendResponse {
    pub fn new(result: StreamAppendResult<Types>, short_of_space: bool) -> Self {
        let (matched, refusal) = match result {
            Ok(matched) => (matched.map(Into::into), None),
            Err(StreamAppendError::Conflict(id)) => (None, Some(Refusal::Conflict(id.into()))),
            Err(StreamAppendError::HigherVote(vote)) => (None, Some(Refusal::HigherVote(vote.into()))),
        };
        Self { matched, refusal, short_of_space }
    }

    fn into_raft(self) -> StreamAppendResult<Types> {
        match self.refusal {
            None => Ok(self.matched.map(Into::into)),
            Some(Refusal::Conflict(id)) => Err(StreamAppendError::Conflict(id.into())),
            Some(Refusal::HigherVote(vote)) => Err(StreamAppendError::HigherVote(vote.into())),
        }
    }
}
