//! What a member does unasked: snapshots, freeing the log, and keeping watch for beats.

use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::watch::WatchReceiver;
use tokio::time::{Instant, sleep_until, timeout};

use super::Member;
use crate::Error;

/// Several times within the gap that `beats` takes for a stall.
const INTERVAL: Duration = Duration::from_millis(250);
/// A member that is alone has no heartbeats whose lateness it must explain.
const LONE_INTERVAL: Duration = Duration::from_millis(500);
/// How often to try to free the log when the disk is short of space.
const RECLAIM_INTERVAL: Duration = Duration::from_secs(2);

/// A leader without a quorum tries for this long, keeps quiet for as long, and so on. It is time enough
/// for the others to hold an election.
const MUTE_PERIOD: Duration = Duration::from_secs(2);

impl Member {
    /// Follows changes of leader and members. Returns when openraft has stopped by itself.
    pub(super) async fn follow_raft(&self) -> Error {
        let (mut states, mut leader) = (self.raft.server_metrics(), None);
        loop {
            let state = self.state();
            self.peers.set_muted(false);
            // A leader with no one to send heartbeats to needs no timer, so an idle member sleeps.
            self.raft.runtime_config().tick(!state.state.is_leader() || state.membership_config.nodes().count() > 1);
            if std::mem::replace(&mut leader, state.current_leader) != leader
                && let Some(leader) = leader
            {
                tracing::info!(leader, term = state.vote.leader_id.term, "the store has a leader");
            }
            if states.changed().await.is_err() {
                let cause = self.metrics().running_state.err();
                return Error::Consensus(cause.map_or("consensus ended".into(), |fatal| fatal.to_string()));
            }
        }
    }

    pub(super) async fn keep_house(&self) -> Infallible {
        let (mut compaction, mut heard_at) = (Compaction::default(), Instant::now());
        loop {
            let (state, leads) = (self.state(), self.live_leader() == Some(self.config.id));
            self.beats.tick(leads.then_some(state.vote.leader_id.term));
            if leads || !state.state.is_leader() || self.log.is_electing() {
                heard_at = Instant::now();
            }
            // Followers never replace a leader that they hear from, even if it cannot hear them.
            self.peers.set_muted((heard_at.elapsed().as_millis() / MUTE_PERIOD.as_millis()) % 2 == 1);
            let chores = async {
                if leads
                    && state.membership_config.get_joint_config().len() > 1
                    && let Ok(_turn) = self.changing.try_lock()
                {
                    let _ = self.settle().await;
                }
                self.compact(&mut compaction).await;
            };
            // What does not finish is tried again, rather than be taken for a stall.
            let _ = timeout(INTERVAL, chores).await;
            let alone = state.membership_config.nodes().count() == 1;
            let due = self.pulse.next(if alone { LONE_INTERVAL } else { INTERVAL });
            sleep_until(due).await;
            self.peers.note_lateness(due.elapsed());
        }
    }

    /// Asks for a snapshot when one is due, and frees the log behind the last.
    async fn compact(&self, last: &mut Compaction) {
        let short = self.is_short_of_space(self.limits.segment_bytes);
        if !std::mem::replace(&mut last.short, short) && short {
            tracing::warn!(folder = %self.disk.path().display(), "the disk is nearly full; free some space on it");
        }
        let (appended, progress) = (self.log.appended_bytes(), self.machine.progress());
        let grown = appended - last.appended_bytes >= self.limits.snapshot_after_bytes.max(2 * progress.used_bytes);
        last.most_used_bytes = last.most_used_bytes.max(progress.used_bytes);
        let shrunk = last.most_used_bytes >= 2 * progress.used_bytes + self.limits.snapshot_after_bytes;
        let must_reclaim = short
            && last.asked_at.is_none_or(|at| at.elapsed() >= RECLAIM_INTERVAL)
            && self.disk.free_bytes().is_ok_and(|free| free > progress.used_bytes)
            // After deletes, the old snapshot is itself space to win back.
            && self.log.space().retired + self.machine.snapshot_bytes() > progress.used_bytes + self.limits.segment_bytes / 2;
        if (grown || shrunk || must_reclaim) && progress.applied > self.machine.snapshot_position() {
            (last.asked_at, last.appended_bytes, last.most_used_bytes) = (Some(Instant::now()), appended, 0);
            let _ = self.raft.trigger().snapshot().await;
        }

        let alone = self.membership().nodes().count() == 1;
        let keep_bytes = if short || alone { 0 } else { self.limits.trailing_log_bytes };
        let wanted = self.metrics().snapshot.map(|snapshot| (snapshot.index, keep_bytes));
        if wanted != last.purged {
            if let Some(index) = wanted.and_then(|(index, keep_bytes)| self.log.purge_point(index, keep_bytes)) {
                let _ = self.raft.trigger().purge_log(index).await;
            }
            last.purged = wanted;
        }
    }
}

/// What was last done to compact the log.
#[derive(Default)]
struct Compaction {
    /// When a snapshot was asked for, and how much had been appended by then.
    asked_at: Option<Instant>,
    appended_bytes: u64,
    /// The greatest size of the data since then. After many deletes, a snapshot frees much.
    most_used_bytes: u64,
    /// The index of the snapshot behind which the log was freed, and the bytes that were kept.
    purged: Option<(u64, u64)>,
    short: bool,
}
