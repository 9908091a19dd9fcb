//! Why a member or an operator's command stops. Each message names the cause and the remedy.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use kelpie_proto::{ListenError, TlsError};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{} is in use by a running store member; stop that cluster, or choose another data folder", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has format {found}, and this kelpie reads up to {}; run the newer kelpie that wrote it",
        path.display(), crate::disk::FORMAT
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{} belongs to store member {owner}; start it with that id, or choose another data folder", path.display())]
    OtherMember { path: PathBuf, owner: u64 },
    #[error(
        "{} belongs to another cluster ({evidence}); choose another data folder, or move this one away to join afresh",
        path.display()
    )]
    OtherCluster { path: PathBuf, evidence: &'static str },
    #[error(
        "{} does not hold the data of store member {id}, and a member that forgets its votes can lose writes; \
         bring its folder back, or run `kelpie member remove {id}` and have it join afresh with an empty folder",
        path.display()
    )]
    LostData { path: PathBuf, id: u64 },
    #[error("store member {id} was removed from its cluster; to join afresh, delete {} and start it again", path.display())]
    Removed { path: PathBuf, id: u64 },
    #[error(
        "{} is damaged: {detail}; if the other members have a quorum, run `kelpie member remove` for this one, move \
         its folder away and start it again; otherwise run `kelpie restore` with a backup",
        path.display()
    )]
    Damaged { path: PathBuf, detail: String },
    #[error("{} is not a whole backup: {detail}; nothing was changed, so use another copy", path.display())]
    BadBackup { path: PathBuf, detail: String },
    #[error("cannot use {}: {cause}; check the path, its permissions and the disk's free space", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the store did not answer: {0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
    #[error("the store member stopped so as not to spread a fault: {0}; start it again")]
    Consensus(String),
}

impl Error {
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

/// The first error that a member cannot run past. openraft flattens errors to text, so the original
/// travels here, to be the member's last word.
#[derive(Clone, Default)]
pub(crate) struct Failure {
    first: Arc<Mutex<Option<Error>>>,
    raised: CancellationToken,
}

impl Failure {
    /// Returns the error in the form that openraft takes.
    pub fn raise(&self, error: Error) -> io::Error {
        let flattened = io::Error::other(error.to_string());
        self.first.lock().get_or_insert(error);
        self.raised.cancel();
        flattened
    }

    pub async fn raised(&self) {
        self.raised.cancelled().await;
    }

    pub fn take(&self) -> Option<Error> {
        self.first.lock().take()
    }
}
