//! One running member: its start and stop, and what it knows of the others.

mod join;
mod requests;
mod roster;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kelpie_proto::Pulse;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::{Instant as _, RaftMetrics};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::requests::{Caller, Messages};
use crate::beats::Beats;
use crate::config::Limits;
use crate::disk::Disk;
use crate::error::Failure;
use crate::link::{Network, Peers};
use crate::log::Log;
use crate::raft::{self, Membership, Raft, TOUCH_TIMEOUT, Types};
use crate::state::Machine;
use crate::{Config, Error, folder, wire};

/// A handover takes a few round trips. It never ends if the others are stopping too.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(500);
/// Stopping waits for the disk, which may be full or hung. Nothing acknowledged depends on it.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// All that a member takes from the world, apart from time.
pub struct Host {
    pub disk: Arc<dyn Disk>,
    pub network: Arc<dyn Network>,
    pub seed: u64,
    pub pulse: Pulse,
    pub limits: Limits,
    pub settings: openraft::Config,
}

pub struct Member {
    config: Config,
    /// The id of the data folder.
    pub folder: u64,
    pub raft: Raft,
    pub machine: Machine,
    pub log: Log,
    writer: Mutex<Option<JoinHandle<()>>>,
    disk: Arc<dyn Disk>,
    pulse: Pulse,
    limits: Limits,
    pub peers: Arc<Peers>,
    beats: Arc<Beats>,
    /// A permit for each byte proposed and not yet answered.
    proposing: Semaphore,
    /// Held by the leader while it changes the membership.
    changing: tokio::sync::Mutex<()>,
    failure: Failure,
    closed: CancellationToken,
}

impl Member {
    /// Recovers the data folder. The member can then be served, but does nothing by itself until it runs.
    pub async fn start(config: Config, host: Host) -> Result<Arc<Self>, Error> {
        let Host { disk, network, seed, pulse, limits, settings } = host;
        let (failure, mut random) = (Failure::default(), Rng::with_seed(seed));
        let claimant = folder::new_owner(config.id, &config.credentials.ca_pem, &mut random);
        let open = {
            let (disk, failure) = (disk.clone(), failure.clone());
            move || folder::open(&disk, claimant, limits, random, &failure)
        };
        let folder::Folder { owner, log, writer, machine } = disk.run(open).await?;
        let writer = tokio::spawn(writer.run());

        let peers = Arc::new(Peers::new(network, &config.members));
        let network = raft::Network { peers: peers.clone(), machine: machine.clone(), log: log.clone() };
        let settings = Arc::new(settings.validate().expect("the settings are constants"));
        let raft = Raft::new(config.id, settings, network, log.clone(), machine.clone()).await.map_err(|fatal| {
            log.close();
            failure.take().unwrap_or(Error::Consensus(fatal.to_string()))
        })?;
        let member = Self {
            config,
            folder: owner.folder,
            raft,
            machine,
            log,
            writer: Mutex::new(Some(writer)),
            disk,
            pulse,
            limits,
            peers,
            beats: Arc::default(),
            proposing: Semaphore::new(requests::MAX_PROPOSING_BYTES),
            changing: tokio::sync::Mutex::default(),
            failure,
            closed: CancellationToken::new(),
        };
        // Until openraft has answered once, its metrics are blank, and would pass for an empty folder's.
        if let Err(fatal) = member.raft.is_initialized().await {
            return Err(Error::Consensus(fatal.to_string()));
        }
        member.peers.introduce(member.config.id, member.seat());
        Ok(Arc::new(member))
    }

    pub async fn run(&self, stop: CancellationToken) -> Result<(), Error> {
        let ended = tokio::select! {
            biased;
            () = self.failure.raised() => Ok(()),
            () = stop.cancelled() => Ok(()),
            error = self.follow_raft() => Err(error),
            error = self.keep_seat() => Err(error),
            never = self.keep_house() => match never {},
        };
        if stop.is_cancelled() {
            let _ = timeout(HANDOVER_TIMEOUT, self.hand_over()).await;
        }
        let failure = self.failure.take();
        self.closed.cancel();
        // A task of its own, because once this call has been cancelled, every other call to openraft panics.
        let raft = self.raft.clone();
        let _ = timeout(STOP_TIMEOUT, tokio::spawn(async move { raft.shutdown().await })).await;
        self.log.close();
        let writer = self.writer.lock().take();
        if let Some(writer) = writer {
            let _ = timeout(STOP_TIMEOUT, writer).await;
        }
        failure.map_or(ended, Err)
    }

    /// Cancelled when the member no longer serves.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }

    /// Spares the others an election timeout.
    async fn hand_over(&self) {
        let metrics = self.metrics();
        let followers = metrics.membership_config.voter_ids().filter(|id| self.is_responsive(&metrics, *id));
        let matched = |id: &u64| metrics.replication.as_ref().and_then(|matched| *matched.get(id)?);
        if let Some(heir) = followers.filter(|id| *id != self.config.id).max_by_key(matched)
            && self.raft.trigger().transfer_leader(heir).await.is_ok()
        {
            self.until(|state| state.current_leader.is_some_and(|leader| leader != self.config.id)).await;
        }
    }

    /// Waits for a state of leadership or membership. These change seldom, unlike the full metrics.
    async fn until(&self, reached: impl Fn(&RaftServerMetrics<Types>) -> bool) {
        let mut states = self.raft.server_metrics();
        while !reached(&states.borrow_watched()) {
            if states.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// A copy, because a borrow would block openraft.
    fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    fn state(&self) -> RaftServerMetrics<Types> {
        self.raft.server_metrics().borrow_watched().clone()
    }

    /// The newest membership in the log, which need not be committed.
    fn membership(&self) -> Arc<Membership> {
        self.state().membership_config
    }

    fn seat(&self) -> wire::Seat {
        let cluster = self.membership().nodes().next().map_or(0, |(_, seat)| seat.cluster);
        wire::Seat { folder: self.folder, cluster, address: self.config.advertise.clone() }
    }

    fn introduction(&self) -> wire::Introduction {
        wire::Introduction { id: self.config.id, seat: Some(self.seat()) }
    }

    /// The leader, if it has been in touch lately; or this member, if it leads and a quorum has been.
    fn live_leader(&self) -> Option<u64> {
        let metrics = self.metrics();
        let in_touch = if metrics.state.is_leader() {
            metrics.membership_config.voter_ids().eq([self.config.id])
                || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < TOUCH_TIMEOUT)
        } else {
            self.peers.heard_within(TOUCH_TIMEOUT)
        };
        metrics.current_leader.filter(|_| in_touch)
    }

    /// Whether this member leads and has heard from `id` lately.
    fn is_responsive(&self, metrics: &RaftMetrics<Types>, id: u64) -> bool {
        let answered_at = metrics.heartbeat.as_ref().and_then(|answers| *answers.get(&id)?);
        id == self.config.id || answered_at.is_some_and(|at| at.elapsed() < TOUCH_TIMEOUT)
    }

    /// Whether the disk lacks room for `bytes` more in the log, besides the next log file and snapshot.
    /// Writes stop this early so that the snapshot that frees the log can always be made.
    pub fn is_short_of_space(&self, bytes: u64) -> bool {
        let needed = self.machine.progress().used_bytes + self.limits.segment_bytes + self.limits.reserve_bytes + bytes;
        self.disk.free_bytes().is_ok_and(|free| free < needed)
    }

    pub fn status(&self, from: Option<wire::Introduction>) -> wire::StatusResponse {
        let (state, progress) = (self.state(), self.machine.progress());
        if let Some(wire::Introduction { id, seat: Some(seat) }) = from
            && state.membership_config.get_node(&id).is_some_and(|known| known.folder == seat.folder)
        {
            self.peers.introduce(id, seat);
        }
        let mut membership = wire::Membership::from(&*state.membership_config);
        membership.seats.iter_mut().for_each(|(id, seat)| seat.address = self.peers.address(*id, seat));
        wire::StatusResponse {
            member: Some(self.introduction()),
            membership: Some(membership),
            membership_committed: state.membership_config.log_id() == state.committed_membership_config.log_id(),
            leader: self.live_leader(),
            term: state.vote.leader_id.term,
            revision: progress.revision,
            keys: progress.keys,
            used_bytes: progress.used_bytes,
            quota_bytes: self.config.quota_bytes,
            disk_bytes: self.log.space().on_disk + self.machine.snapshot_bytes(),
            short_of_space: self.is_short_of_space(0),
        }
    }
}
