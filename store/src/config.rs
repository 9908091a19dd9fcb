//! What a member is told at its start, and the sizes by which it manages its disk and memory.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use kelpie_proto::Credentials;

use crate::Error;

/// Every member and every API server holds all the data in memory, so the quota is modest.
pub const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;

#[derive(Clone, Debug)]
pub struct Config {
    /// A folder for this member alone. It is made if need be.
    pub data_dir: PathBuf,
    /// Unique in the cluster, and fixed for the life of the data folder.
    pub id: u64,
    pub listen: SocketAddr,
    /// `HOST:PORT`, where others reach this member. It may differ from one start to the next.
    pub advertise: String,
    /// The ids and addresses of the members that found the cluster together, this one included. These
    /// addresses override stored ones. With none, and no `join`, the member founds a cluster alone.
    pub members: Vec<(u64, String)>,
    /// The address of any member of a running cluster, through which to join it.
    pub join: Option<String>,
    /// After joining, wait to be promoted. Otherwise a member becomes a voter once it has caught up.
    pub learner: bool,
    pub credentials: Credentials,
    /// The most that keys and values may take together. The leader's setting counts.
    pub quota_bytes: u64,
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let ids: BTreeSet<u64> = self.members.iter().map(|(id, _)| *id).collect();
        if ids.len() < self.members.len() {
            return Err(Error::Config("two of the store's members have the same id; give each its own".into()));
        }
        if !ids.is_empty() && !ids.contains(&self.id) && self.join.is_none() {
            return Err(Error::Config(format!(
                "store member {} is not among the listed members; add it to the list, or give an address to join",
                self.id
            )));
        }
        let mut addresses = self.members.iter().map(|(_, address)| address).chain(&self.join).chain([&self.advertise]);
        match addresses.find(|address| !is_address(address)) {
            Some(address) => Err(Error::Config(format!("{address:?} is not an address; write it as HOST:PORT"))),
            None => Ok(()),
        }
    }
}

pub(crate) fn is_address(text: &str) -> bool {
    text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0))
}

/// Tests shrink these, so that a short run crosses every boundary many times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The log moves on to a new file at this size. Space comes back a file at a time.
    pub segment_bytes: u64,
    /// Log space claimed in advance, in which deletes can still be recorded once the disk is full.
    pub reserve_bytes: u64,
    /// Committed entries kept in memory for followers that are a moment behind.
    pub cached_log_bytes: u64,
    /// A snapshot is due when the log has grown by this much, and by twice the size of the data. So
    /// snapshots add at most half to the bytes written, and a restart replays a bounded amount.
    pub snapshot_after_bytes: u64,
    /// Log kept behind a snapshot, so that a follower slightly behind does not need the snapshot.
    pub trailing_log_bytes: u64,
    /// Changes kept for watchers that reconnect.
    pub history_bytes: usize,
    /// Changes kept while a connected watcher still needs them. Past this it gets a snapshot instead.
    pub max_history_bytes: usize,
    /// Streams of entries, changes and snapshots are cut into messages of about this size.
    pub message_bytes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        segment_bytes: 4 << 20,
        reserve_bytes: 4 << 20,
        cached_log_bytes: 1 << 20,
        snapshot_after_bytes: 32 << 20,
        trailing_log_bytes: 16 << 20,
        history_bytes: 8 << 20,
        max_history_bytes: 128 << 20,
        message_bytes: 1 << 20,
    };
}
