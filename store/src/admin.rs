//! An operator's client: status, membership and backups.

use std::collections::BTreeMap;
use std::time::Duration;

use kelpie_proto::Credentials;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::link::{Link, Network, Tls};
use crate::state::snapshot::Assembly;
use crate::wire::{self, member_change::Change};
use crate::{Backup, Error};

/// A member answers this from memory.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a member waits for a leader, so that its own account of the problem arrives.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to one member. It needs credentials in the servers' group.
#[derive(Clone)]
pub struct Admin {
    pub(crate) link: Link,
    pub(crate) address: String,
}

/// What one member knows.
#[derive(Clone, Debug)]
pub struct MemberStatus {
    pub id: u64,
    /// Absent while the member is out of touch with a leader, or leads without a quorum.
    pub leader: Option<u64>,
    pub term: u64,
    pub revision: u64,
    pub keys: u64,
    /// The size of all keys and values.
    pub used_bytes: u64,
    pub quota_bytes: u64,
    /// The size of the log and the snapshot.
    pub disk_bytes: u64,
    pub short_of_space: bool,
    /// In order of id. Empty until the member has joined a cluster.
    pub members: Vec<Seat>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub id: u64,
    pub address: String,
    /// Otherwise it is a learner, which gets every write but does not count towards a quorum.
    pub voter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Every write that was acknowledged before the backup began. Needs a quorum.
    Confirmed,
    /// All that this member holds, which may lack the last writes, or have some that were never acknowledged.
    WithoutQuorum,
}

impl Admin {
    pub fn new(address: &str, credentials: &Credentials) -> Self {
        Self { link: Link(Tls(credentials.clone()).channel(address)), address: address.to_owned() }
    }

    pub async fn status(&self) -> Result<MemberStatus, Error> {
        let status = self.call(STATUS_TIMEOUT, self.link.admin().status(wire::StatusRequest::default())).await?;
        let status = status.into_inner();
        let membership = status.membership.unwrap_or_default();
        let seat = |(id, seat): (&u64, &wire::Seat)| Seat {
            id: *id,
            address: seat.address.clone(),
            voter: membership.is_voter(*id),
        };
        Ok(MemberStatus {
            id: status.member.unwrap_or_default().id,
            leader: status.leader,
            term: status.term,
            revision: status.revision,
            keys: status.keys,
            used_bytes: status.used_bytes,
            quota_bytes: status.quota_bytes,
            disk_bytes: status.disk_bytes,
            short_of_space: status.short_of_space,
            members: membership.seats.iter().map(seat).collect(),
        })
    }

    /// Makes a learner that has caught up a voter.
    pub async fn promote(&self, id: u64) -> Result<(), Error> {
        self.change(Change::Promote(id)).await
    }

    /// Refuses if the voters that remain would have no quorum. Removing an absent member does nothing.
    pub async fn remove(&self, id: u64) -> Result<(), Error> {
        self.change(Change::Remove(id)).await
    }

    /// Copies the data at one revision, while the member goes on serving.
    pub async fn backup(&self, freshness: Freshness) -> Result<Backup, Error> {
        let request = wire::BackupRequest { without_quorum: freshness == Freshness::WithoutQuorum };
        let mut parts = self.call(CALL_TIMEOUT, self.link.admin().backup(request)).await?.into_inner();
        let mut assembly = Assembly::default();
        while let Some(part) = self.call(CALL_TIMEOUT, parts.message()).await? {
            if let Some(image) = assembly.add(part).map_err(|detail| self.unavailable(&detail))? {
                return Ok(Backup { files: BTreeMap::new(), image });
            }
        }
        Err(self.unavailable("it stopped before the backup was whole"))
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        let request = wire::MemberChange { change: Some(change) };
        self.call(CALL_TIMEOUT, self.link.admin().change_members(request)).await.map(drop)
    }

    async fn call<T>(&self, patience: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Error> {
        let answer = timeout(patience, call).await.map_err(|_| self.unavailable("it took too long"))?;
        answer.map_err(|status| match status.code() {
            Code::FailedPrecondition | Code::InvalidArgument | Code::PermissionDenied => {
                Error::Refused(status.message().into())
            }
            _ => self.unavailable(status.message()),
        })
    }

    fn unavailable(&self, cause: &str) -> Error {
        Error::Unavailable(format!("{}: {}", self.address, cause.trim_start_matches(&format!("{}: ", self.address))))
    }
}
