//! The state machine: the map in memory, the history that watchers read, and snapshots on disk.

mod answers;
mod history;
mod image;
pub mod snapshot;
#[cfg(test)]
mod tests;
mod watch;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{RaftSnapshotBuilder, SnapshotMeta};
use parking_lot::Mutex;

pub use self::answers::{Answer, Answers, RequestId};
use self::history::History;
pub use self::image::Image;
use self::snapshot::Snapshot;
use crate::config::Limits;
use crate::disk::{Disk, File, numbered};
use crate::error::Failure;
use crate::raft::{LogId, Membership, Types};
use crate::{Error, wire};

/// How often to try again to store a snapshot from the leader on a full disk.
const FULL_DISK_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    /// Changed only by openraft's task for the state machine, and never locked across a wait.
    live: Mutex<Live>,
    /// Follows `live`, to wake those who wait for it.
    progress: tokio::sync::watch::Sender<Progress>,
    stored: Mutex<Option<Stored>>,
    /// Held while a snapshot is written, so that this member's own and the leader's take turns.
    storing: tokio::sync::Mutex<()>,
    disk: Arc<dyn Disk>,
    limits: Limits,
    failure: Failure,
}

struct Live {
    image: Image,
    history: History,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub applied: Option<LogId>,
    pub revision: u64,
    pub keys: u64,
    pub used_bytes: u64,
}

impl Progress {
    fn of(image: &Image) -> Self {
        let keys = image.map.len() as u64;
        Self { applied: image.applied, revision: image.revision, keys, used_bytes: image.used_bytes }
    }
}

/// The newest snapshot. It is open, so a transfer outlives the file's replacement.
#[derive(Clone)]
struct Stored {
    meta: SnapshotMetaOf<Types>,
    file: Arc<dyn File>,
}

pub fn meta(image: &Image) -> SnapshotMetaOf<Types> {
    SnapshotMeta { last_log_id: image.applied, last_membership: image.membership.clone() }
}

impl Machine {
    /// Loads the newest snapshot. Blocks.
    pub fn open(disk: Arc<dyn Disk>, limits: Limits, failure: Failure) -> Result<Self, Error> {
        let (mut image, mut stored) = (Image::default(), None);
        if let Some(newest) = disk.numbers(snapshot::PREFIX)?.pop() {
            let file = disk.open(&numbered(snapshot::PREFIX, newest))?;
            image = snapshot::assemble(&mut snapshot::reader(file.clone())?)?;
            stored = Some(Stored { meta: meta(&image), file });
            snapshot::remove_older(&*disk)?;
        }
        Ok(Self(Arc::new(Shared {
            progress: tokio::sync::watch::Sender::new(Progress::of(&image)),
            live: Mutex::new(Live { history: History::new(image.revision, limits), image }),
            stored: Mutex::new(stored),
            storing: tokio::sync::Mutex::default(),
            disk,
            limits,
            failure,
        })))
    }

    pub fn progress(&self) -> Progress {
        *self.0.progress.borrow()
    }

    pub async fn reach(&self, reached: impl Fn(&Progress) -> bool) -> Progress {
        *self.0.progress.subscribe().wait_for(reached).await.expect("the machine holds the sender")
    }

    pub fn image(&self) -> Image {
        self.0.live.lock().image.clone()
    }

    pub fn answer(&self, id: &RequestId) -> Option<Answer> {
        self.0.live.lock().image.answers.get(id)
    }

    /// The last entry that is durable in a snapshot.
    pub fn snapshot_position(&self) -> Option<LogId> {
        self.0.stored.lock().as_ref()?.meta.last_log_id
    }

    pub fn snapshot_bytes(&self) -> u64 {
        self.0.stored.lock().as_ref().and_then(|stored| stored.file.size().ok()).unwrap_or(0)
    }

    /// Damage in the file stops this member, and ends the stream before its last part.
    pub fn parts(&self, snapshot: Snapshot) -> BoxStream<'static, wire::ImagePart> {
        let file = match snapshot {
            Snapshot::Received(image) => {
                return stream::iter(snapshot::parts(*image, self.0.limits.message_bytes)).boxed();
            }
            Snapshot::Stored(file) => file,
        };
        let parts = stream::unfold((self.0.clone(), Some(snapshot::reader(file))), |(shared, reader)| async move {
            let reader = reader?;
            let read = move || reader.and_then(|mut reader| Ok((reader.take::<wire::ImagePart>()?, reader)));
            let (part, reader) = shared.disk.run(read).await.map_err(|error| shared.failure.raise(error)).ok()?;
            let rest = (!part.last).then_some(Ok(reader));
            Some((part, (shared, rest)))
        });
        parts.boxed()
    }

    /// Makes `image` the snapshot on disk, unless that is already as new.
    async fn store(&self, image: Image) -> Result<(), Error> {
        let _turn = self.0.storing.lock().await;
        if self.snapshot_position() >= image.applied {
            return Ok(());
        }
        let shared = self.0.clone();
        let write = move || {
            let file = shared.disk.open(&snapshot::write(&*shared.disk, &image, shared.limits)?)?;
            let replaced = shared.stored.lock().replace(Stored { meta: meta(&image), file });
            snapshot::remove_older(&*shared.disk)?;
            // Closing the old file is what frees its blocks, so that is done here, where it may be slow.
            drop(replaced);
            Ok(())
        };
        self.0.disk.run(write).await
    }

    fn stored_snapshot(&self) -> Option<SnapshotOf<Types, Snapshot>> {
        let Stored { meta, file } = self.0.stored.lock().clone()?;
        Some(openraft::Snapshot { meta, snapshot: Snapshot::Stored(file) })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        let image = &self.0.live.lock().image;
        Ok((image.applied, image.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (answer, progress) = {
                let Live { image, history } = &mut *self.0.live.lock();
                let answer = image.apply(entry, &mut |changes| history.push(changes));
                history.trim();
                (answer.map_err(|error| self.0.failure.raise(error))?, Progress::of(image))
            };
            self.0.progress.send_replace(progress);
            if let Some(responder) = responder {
                responder.send(answer);
            }
            // Catching up on a long log must leave the thread free for heartbeats now and then.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { machine: self.clone(), image: self.image() }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, snapshot: Snapshot) -> io::Result<()> {
        let image = match snapshot {
            Snapshot::Received(image) => *image,
            Snapshot::Stored(file) => {
                let read = self.0.disk.run(|| snapshot::assemble(&mut snapshot::reader(file)?)).await;
                read.map_err(|error| self.0.failure.raise(error))?
            }
        };
        while let Err(error) = self.store(image.clone()).await {
            if !error.is_disk_full() {
                return Err(self.0.failure.raise(error));
            }
            tokio::time::sleep(FULL_DISK_RETRY).await;
        }
        let progress = Progress::of(&image);
        {
            let mut live = self.0.live.lock();
            live.history.reset(image.revision);
            live.image = image;
        }
        self.0.progress.send_replace(progress);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Snapshot>>> {
        Ok(self.stored_snapshot())
    }
}

pub struct Builder {
    machine: Machine,
    image: Image,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Snapshot>> {
        let image = std::mem::take(&mut self.image);
        let position = image.applied;
        match self.machine.store(image).await {
            Ok(()) => {}
            Err(error) if error.is_disk_full() => tracing::warn!(%error, "there is no room for a snapshot"),
            Err(error) => return Err(self.machine.0.failure.raise(error)),
        }
        // An error would stop the member. A snapshot that is no newer than the last is just ignored.
        let built = self.machine.stored_snapshot().filter(|stored| stored.meta.last_log_id == position);
        Ok(built.unwrap_or(openraft::Snapshot {
            meta: SnapshotMeta::default(),
            snapshot: Snapshot::Received(Box::default()),
        }))
    }
}
