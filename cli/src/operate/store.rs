//! Finding a cluster's store members, and asking each how it is.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use kelpie_proto::{Credentials, identity};
use kelpie_store::{Admin, MemberStatus, Seat};
use serde::Serialize;

use super::{size, table};
use crate::exit::Failure;
use crate::folder::Folder;
use crate::services::read_credentials;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub struct StoreArgs {
    #[command(flatten)]
    target: TargetArgs,

    /// For a store that does not run under `kelpie up`: some of its members.
    #[arg(long, env = "KELPIE_STORE", value_name = "HOST:PORT", value_delimiter = ',', requires_all = ["ca", "identity"])]
    store: Vec<String>,

    /// With --store: the cluster's CA certificate.
    #[arg(long, env = "KELPIE_CA", value_name = "FILE")]
    ca: Option<PathBuf>,

    /// With --store: a store member's certificate and private key, in one PEM file.
    #[arg(long, env = "KELPIE_IDENTITY", value_name = "FILE")]
    identity: Option<PathBuf>,
}

pub struct Store {
    /// Absent if the store runs under neither `kelpie up` nor `kelpie server`.
    pub folder: Option<Folder>,
    pub credentials: Credentials,
    addresses: Vec<String>,
}

impl StoreArgs {
    pub fn find(&self) -> Result<Store> {
        if let (false, Some(ca), Some(identity)) = (self.store.is_empty(), &self.ca, &self.identity) {
            return Ok(Store {
                folder: None,
                credentials: read_credentials(ca, identity)?,
                addresses: self.store.clone(),
            });
        }
        let folder = self.target.folder()?;
        let record = folder.record()?;
        ensure!(
            !record.store_addresses.is_empty() || record.members.is_some(),
            "the cluster in {} has never been started",
            folder.root().display()
        );
        let credentials = folder.authority()?.issue(identity::ADMIN_USER, Some(identity::SERVERS_GROUP), &[])?;
        Ok(Store { folder: Some(folder), credentials, addresses: record.store_addresses })
    }
}

impl Store {
    /// The data folder, if it is that of a cluster that is not running.
    pub fn stopped_folder(&self) -> Result<Option<&Folder>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        Ok(folder.try_lock()?.map(|_| folder))
    }

    /// The data folder, if all the members run from it.
    pub fn local_cluster(&self) -> Result<Option<&Folder>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        Ok(folder.record()?.server.is_none().then_some(folder))
    }

    /// Asks the members at the known addresses, and then those that they name.
    pub async fn survey(&self) -> Result<Survey> {
        self.folder.iter().try_for_each(Folder::ensure_running)?;
        let (mut answers, mut errors, mut asked) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut addresses = self.addresses.clone();
        for _ in 0..2 {
            addresses.retain(|address| asked.insert(address.clone()));
            let admins: Vec<_> = addresses.iter().map(|address| Admin::new(address, &self.credentials)).collect();
            for (status, admin) in join_all(admins.iter().map(Admin::status)).await.into_iter().zip(admins) {
                match status {
                    Ok(status) => answers.push(Answer { status, admin }),
                    Err(error) => errors.push(error),
                }
            }
            addresses =
                answers.iter().flat_map(|answer| &answer.status.members).map(|seat| seat.address.clone()).collect();
        }
        answers.sort_by_key(|Answer { status, .. }| {
            std::cmp::Reverse((status.leader.is_some(), status.term, status.leader == Some(status.id), status.revision))
        });
        Ok(Survey { answers, error: errors.into_iter().next() })
    }
}

pub struct Answer {
    pub status: MemberStatus,
    pub admin: Admin,
}

pub struct Survey {
    /// The best informed first.
    answers: Vec<Answer>,
    /// Why the first member that did not answer did not.
    error: Option<kelpie_store::Error>,
}

impl Survey {
    /// The leader if it answered, or else the member that knows most.
    pub fn best(&self) -> Result<&Answer> {
        let cause = || self.error.as_ref().map(ToString::to_string).unwrap_or_default();
        self.answers
            .first()
            .ok_or_else(|| Failure::Unavailable.because(format!("{}; check that its members are running", cause())))
    }

    pub fn leader(&self) -> Option<&MemberStatus> {
        self.answers.first().map(|best| &best.status).filter(|best| best.leader == Some(best.id))
    }

    pub fn members(&self) -> Vec<Member> {
        let seats = self.answers.first().map_or(&[][..], |best| &best.status.members);
        seats.iter().map(|seat| self.member(seat)).collect()
    }

    fn member(&self, seat: &Seat) -> Member {
        let status = self.answers.iter().map(|answer| &answer.status).find(|status| status.id == seat.id);
        let role = match self.leader() {
            Some(leader) if leader.id == seat.id => "leader",
            _ if seat.voter => "follower",
            _ => "learner",
        };
        let health = match status {
            None => "unreachable",
            Some(status) if status.members.is_empty() => "joining",
            Some(status) if status.leader.is_none() => "no leader",
            Some(status) if status.short_of_space => "disk nearly full",
            Some(_) => HEALTHY,
        };
        Member {
            id: seat.id,
            address: seat.address.clone(),
            role,
            health,
            revision: status.map(|status| status.revision),
            lag: status.zip(self.leader()).map(|(status, leader)| leader.revision.saturating_sub(status.revision)),
            used_bytes: status.map(|status| status.used_bytes),
            disk_bytes: status.map(|status| status.disk_bytes),
        }
    }
}

pub const HEALTHY: &str = "healthy";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: u64,
    address: String,
    role: &'static str,
    pub health: &'static str,
    revision: Option<u64>,
    /// In revisions behind the leader.
    lag: Option<u64>,
    used_bytes: Option<u64>,
    disk_bytes: Option<u64>,
}

pub fn members_table(members: &[Member]) -> String {
    let cell = |value: Option<u64>, show: fn(u64) -> String| value.map_or("-".to_owned(), show);
    let rows = members.iter().map(|member| {
        let [revision, lag] = [member.revision, member.lag].map(|count| cell(count, |count| count.to_string()));
        let [data, disk] = [member.used_bytes, member.disk_bytes].map(|bytes| cell(bytes, size));
        [
            member.id.to_string(),
            member.address.clone(),
            member.role.into(),
            member.health.into(),
            revision,
            lag,
            data,
            disk,
        ]
    });
    table(["MEMBER", "ADDRESS", "ROLE", "HEALTH", "REVISION", "LAG", "DATA", "DISK"], rows)
}
