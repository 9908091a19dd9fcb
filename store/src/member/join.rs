//! A member's own side of belonging: founding or joining a cluster, moving, and finding out that it
//! must not be here.
//!
//! Safety does not rest on any of this. Raft messages name a data folder, so a member without its seat's
//! folder cannot vote or acknowledge. This is how it learns why, and says so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::{Caller, Member};
use crate::Error;
use crate::wire::{self, member_change::Change};

const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);
/// Pauses grow from the first to the second, so that starting is quick and waiting is cheap.
const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];
/// How many rounds pass before a member that cannot found or join a cluster says so.
const PATIENT_ROUNDS: u32 = 10;

/// Longer than a leader leaves between its calls to a member that does not answer.
const LONE_FOUNDER_WAIT: Duration = Duration::from_secs(1);

/// What another member said about itself.
struct Report {
    id: u64,
    seat: wire::Seat,
    /// Where it was reached.
    address: String,
    membership: wire::Membership,
    /// Whether a quorum holds that membership.
    committed: bool,
    /// Whether it is in touch with a leader, and whether it is that leader.
    in_touch: bool,
    leads: bool,
}

impl Member {
    /// Runs until this member finds that it has no place in the cluster.
    pub(super) async fn keep_seat(&self) -> Error {
        let ([mut pause, longest], mut round) = (PAUSES, 0_u32);
        loop {
            let tended = match self.seat().cluster {
                0 => self.find_cluster(round == PATIENT_ROUNDS).await,
                cluster => self.tend_seat(cluster, round == 0).await,
            };
            if let Err(error) = tended {
                return error;
            }
            sleep(pause).await;
            (pause, round) = (longest.min(pause * 3 / 2), round.saturating_add(1));
        }
    }

    /// A leader has called for another folder at this address. A member that was told of no others has
    /// nobody to ask, so this is how it learns that it once had a seat, with data that is gone.
    pub fn mistaken_for_another(&self) {
        if self.config.join.is_none() && self.config.members.len() <= 1 && self.membership().nodes().count() <= 1 {
            self.failure.raise(Error::LostData { path: self.disk.path(), id: self.config.id });
        }
    }

    /// Asks every member that this one knows of, and so tells them where it is.
    async fn survey(&self) -> Vec<Report> {
        let membership = self.membership();
        let seated = membership.nodes().map(|(id, seat)| (*id, self.peers.address(*id, seat)));
        let others = seated.chain(self.config.members.clone()).filter(|(id, _)| *id != self.config.id);
        let addresses: BTreeSet<String> = others.map(|(_, address)| address).chain(self.config.join.clone()).collect();
        let asked = addresses.into_iter().map(|address| async move {
            let (mut admin, from) = (self.peers.at(&address).admin(), Some(self.introduction()));
            let status =
                timeout(SURVEY_TIMEOUT, admin.status(wire::StatusRequest { from })).await.ok()?.ok()?.into_inner();
            let wire::Introduction { id, seat } = status.member?;
            let (committed, in_touch) = (status.membership_committed, status.leader.is_some());
            let leads = status.leader == Some(id);
            Some(Report { id, seat: seat?, address, membership: status.membership?, committed, in_touch, leads })
        });
        join_all(asked).await.into_iter().flatten().filter(|report| report.seat.folder != self.folder).collect()
    }

    async fn find_cluster(&self, complain: bool) -> Result<(), Error> {
        let reports = self.survey().await;
        let seated = reports.iter().filter(|report| report.seat.cluster != 0);
        let Some(guide) = seated.max_by_key(|report| (report.in_touch, since(&report.membership))) else {
            if complain {
                let answered: Vec<_> = reports.iter().map(|report| report.id).collect();
                tracing::warn!(?answered, "waiting for all the listed store members, or for the one to join");
            }
            return self.found(reports).await;
        };
        if guide.membership.seats.get(&self.config.id).is_some_and(|seat| seat.folder != self.folder) {
            return Err(Error::LostData { path: self.disk.path(), id: self.config.id });
        }
        // If this member has its seat already, this only tells the leader where it is.
        let join = wire::MemberChange { change: Some(Change::Join(self.introduction())) };
        let mut admin = self.peers.at(&guide.address).admin();
        if guide.in_touch
            && let Ok(Err(refusal)) = timeout(SURVEY_TIMEOUT, admin.change_members(join)).await
            && refusal.code() == Code::FailedPrecondition
        {
            return Err(Error::Refused(refusal.message().to_owned()));
        }
        Ok(())
    }

    /// The listed member with the lowest id founds the cluster, once all the others have said that they
    /// are in none. Were a majority enough, a founder that had lost its disk could found a second one.
    async fn found(&self, reports: Vec<Report>) -> Result<(), Error> {
        let mut seats = BTreeMap::from([(self.config.id, self.seat())]);
        seats.extend(reports.into_iter().map(|report| (report.id, report.seat)));
        seats.retain(|id, _| *id == self.config.id || self.config.members.iter().any(|(listed, _)| listed == id));
        let all_empty = seats.len() == self.config.members.len().max(1);
        if self.config.join.is_some() || !all_empty || seats.keys().next() != Some(&self.config.id) {
            return Ok(());
        }
        // Other machines may still count on this address for a member whose disk is lost. If so they will
        // call, and that must come before an empty store is served.
        if seats.len() == 1 && !self.config.listen.ip().is_loopback() {
            sleep(LONE_FOUNDER_WAIT).await;
        }
        seats.values_mut().for_each(|seat| seat.cluster = self.folder);
        if let Err(error) = self.raft.initialize(seats).await {
            tracing::debug!(%error, "the cluster was not founded");
        }
        Ok(())
    }

    async fn tend_seat(&self, cluster: u64, starting: bool) -> Result<(), Error> {
        let membership = self.membership();
        let is_voter = membership.voter_ids().any(|id| id == self.config.id);
        let seat = membership.get_node(&self.config.id).filter(|seat| seat.folder == self.folder);
        let all_seated = self.config.members.iter().all(|(id, _)| membership.get_node(id).is_some());
        if starting && is_voter {
            // Asking first means that a leader, if there is one, is not disturbed.
            let _ = self.raft.trigger().elect(membership.voter_ids().count() > 1).await;
        }
        if starting || !all_seated || seat.is_none() || self.live_leader().is_none() {
            self.check_belonging(cluster, &self.survey().await)?;
        }
        let change = match seat {
            Some(seat) if seat.address != self.config.advertise => Change::Join(self.introduction()),
            Some(_) if !is_voter && !self.config.learner => Change::Promote(self.config.id),
            _ => return Ok(()),
        };
        if self.live_leader().is_some()
            && let Err(status) = self.change_members(wire::MemberChange { change: Some(change) }, Caller::Client).await
        {
            tracing::debug!(%status, "this member's seat is not settled yet");
        }
        Ok(())
    }

    fn check_belonging(&self, cluster: u64, reports: &[Report]) -> Result<(), Error> {
        let (id, membership) = (self.config.id, wire::Membership::from(&*self.membership()));
        let (ours, others): (Vec<_>, Vec<_>) = reports.iter().partition(|report| report.seat.cluster == cluster);
        let listed = if self.config.members.is_empty() { membership.seats.len() } else { self.config.members.len() };
        let outnumbered =
            |foreign: u64| 2 * others.iter().filter(|report| report.seat.cluster == foreign).count() > listed;
        let misled = |report: &Report| Some(&report.address) == self.config.join.as_ref() && ours.is_empty();
        if others.iter().any(|report| report.seat.cluster != 0 && (outnumbered(report.seat.cluster) || misled(report)))
        {
            return Err(Error::OtherCluster {
                path: self.disk.path(),
                evidence: "the other members are in a different one",
            });
        }

        let is_seated =
            |membership: &wire::Membership| membership.seats.get(&id).is_some_and(|seat| seat.folder == self.folder);
        // Any other membership without this member may be from before it joined.
        let overrules = |report: &Report| {
            let is_later = if is_seated(&membership) {
                since(&report.membership) > since(&membership)
            } else {
                report.leads && since(&report.membership) >= since(&membership) && self.live_leader().is_none()
            };
            report.committed && is_later && !is_seated(&report.membership)
        };
        if ours.iter().any(|report| overrules(report)) {
            return Err(Error::Removed { path: self.disk.path(), id });
        }
        for report in ours {
            self.peers.introduce(report.id, report.seat.clone());
        }
        Ok(())
    }
}

fn since(membership: &wire::Membership) -> Option<(u64, u64, u64)> {
    membership.since.map(|id| (id.term, id.leader, id.index))
}
