//! Who the members are, and the leader's side of changing that. Each change is safe to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use kelpie_proto::store;
use openraft::{ChangeMembers, LogIdOptionExt, Precondition};
use tonic::Status;

use super::requests::unavailable;
use super::{Caller, Member};
use crate::config::is_address;
use crate::link::Link;
use crate::raft::{Membership, required};
use crate::wire::{self, member_change::Change};

/// Each member costs the leader a copy of every write.
const MAX_MEMBERS: usize = 16;
/// A learner is promoted only when it is this few entries behind, or commits could stall on it.
const MAX_PROMOTION_LAG: u64 = 1000;
/// A member answers from memory, so one that takes longer is as good as down.
const ROLL_CALL_TIMEOUT: Duration = Duration::from_secs(1);

type Step = ChangeMembers<u64, wire::Seat>;

impl Member {
    /// Asks every member how it is.
    pub async fn roll_call(&self) -> Vec<store::Member> {
        let membership = &self.status(None).membership.unwrap_or_default();
        let ask = |(&id, seat): (&u64, &wire::Seat)| {
            let (link, address) = (self.peers.link(id, seat), seat.address.clone());
            async move {
                let member = store::Member { id, address, voter: membership.is_voter(id), ..store::Member::default() };
                let answer =
                    tokio::time::timeout(ROLL_CALL_TIMEOUT, link.admin().status(wire::StatusRequest::default())).await;
                let Ok(Ok(status)) = answer else { return member };
                let wire::StatusResponse { leader, term, revision, .. } = status.into_inner();
                store::Member { answered: true, leads: leader == Some(id), term, revision, ..member }
            }
        };
        join_all(membership.seats.iter().map(ask)).await
    }

    pub async fn change_members(&self, request: wire::MemberChange, caller: Caller) -> Result<(), Status> {
        let change = &required(request.change.clone(), "change")?;
        let request = &request;
        let ask = |leader: Option<Link>| match leader {
            Some(leader) => async move { leader.admin().change_members(request.clone()).await.map(drop) }.boxed(),
            None => self.decide(change).boxed(),
        };
        self.through_leader(caller, ask).await.map(drop)
    }

    async fn decide(&self, change: &Change) -> Result<(), Status> {
        let _turn = self.changing.lock().await;
        self.confirm().await?;
        let membership = self.settle().await?;
        let step = match change {
            Change::Join(introduction) => self.plan_join(&membership, introduction)?,
            Change::Promote(id) => self.plan_promotion(&membership, *id)?,
            Change::Remove(id) => self.plan_removal(&membership, *id)?,
        };
        if let Some(step) = step {
            tracing::info!(%step, "changing the store's members");
            self.take(step, &membership).await?;
        }
        Ok(())
    }

    /// A change of voters is two entries. If its caller or its leader went away in between, this adds the second.
    pub(super) async fn settle(&self) -> Result<Membership, Status> {
        let membership = self.current_membership().await?;
        let [_, voters] = &membership.get_joint_config()[..] else { return Ok(membership) };
        self.take(Step::ReplaceAllVoters(voters.clone()), &membership).await?;
        self.current_membership().await
    }

    /// From openraft itself, because its metrics trail a change by a moment.
    async fn current_membership(&self) -> Result<Membership, Status> {
        let read = self.raft.with_raft_state(|state| {
            let state = &state.membership_state;
            (state.effective().log_id() == state.committed().log_id()).then(|| (**state.effective()).clone())
        });
        read.await.map_err(unavailable)?.ok_or_else(|| unavailable("another change of members is in progress"))
    }

    async fn take(&self, step: Step, planned_on: &Membership) -> Result<(), Status> {
        // A leader that has removed itself leads on for a moment, and openraft must not be asked to do more.
        if planned_on.get_node(&self.config.id).is_none() {
            return Err(unavailable("the leader is stepping down"));
        }
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *planned_on.log_id() };
        self.raft.change_membership_if(step, false, [unchanged]).await.map(drop).map_err(unavailable)
    }

    fn plan_join(&self, membership: &Membership, joiner: &wire::Introduction) -> Result<Option<Step>, Status> {
        let (id, seat, cluster) = (joiner.id, required(joiner.seat.clone(), "seat")?, self.seat().cluster);
        if !is_address(&seat.address) {
            return Err(Status::invalid_argument(format!("{:?} is not HOST:PORT", seat.address)));
        }
        let refuse = |why: String| Err(Status::failed_precondition(format!("member {id} cannot join: {why}")));
        let seats = BTreeMap::from([(id, wire::Seat { cluster, ..seat.clone() })]);
        match membership.get_node(&id) {
            Some(held) if held.folder != seat.folder => refuse("its id is taken; remove that member first".into()),
            Some(held) => Ok((held.address != seat.address).then_some(Step::SetNodes(seats))),
            None if seat.cluster != 0 => refuse("it has been in a cluster before; empty its data folder".into()),
            None if membership.nodes().count() >= MAX_MEMBERS => refuse(format!("there are {MAX_MEMBERS} already")),
            None => Ok(Some(Step::AddNodes(seats))),
        }
    }

    fn plan_promotion(&self, membership: &Membership, id: u64) -> Result<Option<Step>, Status> {
        if membership.get_node(&id).is_none() {
            return Err(Status::failed_precondition(format!("there is no member {id}; see `kelpie member list`")));
        }
        if membership.voter_ids().any(|voter| voter == id) {
            return Ok(None);
        }
        let metrics = self.metrics();
        let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&id)?);
        let caught_up =
            matched.is_some() && matched.next_index() + MAX_PROMOTION_LAG > metrics.last_applied.next_index();
        if !caught_up || !self.is_responsive(&metrics, id) {
            return Err(Status::failed_precondition(format!(
                "member {id} has not caught up with the leader; check that it runs, and try again"
            )));
        }
        Ok(Some(Step::AddVoterIds([id].into())))
    }

    fn plan_removal(&self, membership: &Membership, id: u64) -> Result<Option<Step>, Status> {
        let mut voters: BTreeSet<u64> = membership.voter_ids().collect();
        if !voters.remove(&id) {
            return Ok(membership.get_node(&id).map(|_| Step::RemoveNodes([id].into())));
        }
        let metrics = self.metrics();
        let responsive = voters.iter().filter(|voter| self.is_responsive(&metrics, **voter)).count();
        if 2 * responsive <= voters.len() {
            return Err(Status::failed_precondition(format!(
                "without member {id}, {responsive} of {} voters would be running, which is no quorum; \
                 add or repair another member first",
                voters.len()
            )));
        }
        Ok(Some(Step::ReplaceAllVoters(voters)))
    }
}
