//! A copy of the data as one file, and a new cluster made from it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fastrand::Rng;
use futures_util::TryStreamExt;
use openraft::{LogIdOptionExt, RaftLogReader};

use crate::config::Limits;
use crate::disk::frame::{self, Magic};
use crate::disk::{Disk, Local};
use crate::error::Failure;
use crate::log::Log;
use crate::raft::{LogId, Membership};
use crate::state::{Answers, Image, snapshot};
use crate::{Error, folder, wire};

const MAGIC: &Magic = b"KELPIEBK";
/// A restore moves the revision on by at least this much, which covers a clock that is wrong.
const LEAST_REVISION_JUMP: u64 = 1_000_000_000;

pub struct Backup {
    /// What else the cluster needs to come back, such as its CA, by name. The store only carries these.
    pub files: BTreeMap<String, Vec<u8>>,
    pub(crate) image: Image,
}

impl Backup {
    /// Reads and checks the whole file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let read = || {
            let mut reader = frame::Reader::new(Local::read_only(path)?, MAGIC)?;
            let files = reader.take::<wire::Attachments>()?.files;
            let files = files.into_iter().map(|(name, bytes)| (name, bytes.into())).collect();
            Ok(Self { files, image: snapshot::assemble(&mut reader)? })
        };
        read().map_err(|error| match error {
            Error::Damaged { path, detail } => Error::BadBackup { path, detail },
            other => other,
        })
    }

    /// Takes all that a stopped member holds. Also returns how far its log goes, as a term and an index:
    /// among a majority of the members, the one that goes furthest has every acknowledged write.
    pub async fn of_stopped_member(data_dir: &Path, id: u64, ca_pem: &str) -> Result<(Self, (u64, u64)), Error> {
        let empty = || Error::Refused(format!("{} holds no data", data_dir.display()));
        if !data_dir.join(folder::OWNER_FILE).exists() {
            return Err(empty());
        }
        let (disk, _lock) = Local::lock(data_dir)?;
        let (disk, failure) = (Arc::new(disk) as Arc<dyn Disk>, Failure::default());
        let claimant = folder::new_owner(id, ca_pem, &mut Rng::new());
        let mut folder = folder::open(&disk, claimant, Limits::DEFAULT, Rng::new(), &failure)?;
        let mut image = folder.machine.image();
        image.apply_rest(&mut folder.log).await.map_err(|error| failure.take().unwrap_or(error))?;
        let last = image.applied.ok_or_else(empty)?;
        Ok((Self { files: BTreeMap::new(), image }, (last.leader_id.term, last.index)))
    }

    /// Writes a file that only its owner can read. A file of that name is replaced once the new one is whole.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        // Renaming over a device or a link would replace the thing itself.
        let replaceable = path.symlink_metadata().map_or(true, |existing| existing.is_file());
        let name = path.file_name().and_then(|name| name.to_str()).filter(|_| replaceable);
        let name = name.ok_or_else(|| {
            Error::Config(format!("{} is not a regular file; name one for the backup", path.display()))
        })?;
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let disk: &(dyn Disk + 'static) = &Local::shared(folder);
        disk.publish(name, |file| {
            let mut writer = frame::Writer::new(file, MAGIC);
            let files = self.files.iter().map(|(name, bytes)| (name.clone(), bytes.clone().into())).collect();
            writer.put(&wire::Attachments { files })?;
            snapshot::parts(self.image.clone(), Limits::DEFAULT.message_bytes)
                .try_for_each(|part| writer.put(&part).map(drop))
        })
    }

    pub fn revision(&self) -> u64 {
        self.image.revision
    }

    pub fn keys(&self) -> usize {
        self.image.map.len()
    }

    /// Makes `data_dir` the folder of member `id`, the only member of a new cluster. Any data there is lost.
    /// Other members join by starting with empty folders.
    pub fn restore(&self, data_dir: &Path, id: u64, ca_pem: &str) -> Result<(), Error> {
        let (disk, _lock) = Local::lock(data_dir)?;
        let mut random = Rng::new();
        let owner = folder::new_owner(id, ca_pem, &mut random);
        // The lost cluster went on counting after the backup, and may itself have come from a restore.
        // No cluster makes a million changes a second, so the time in microseconds is ahead of them all.
        let clock = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        let revision = clock.max(self.image.revision + LEAST_REVISION_JUMP);

        let applied = Some(LogId::from(wire::LogId { term: 1, leader: id, index: 0 }));
        let seat = wire::Seat { folder: owner.folder, cluster: owner.folder, address: String::new() };
        let members = openraft::Membership::from(BTreeMap::from([(id, seat)]));
        let membership = Membership::new(applied, members);
        let image =
            Image { applied, membership, revision, answers: Answers::forgotten_before(revision), ..self.image.clone() };
        folder::create(&(Arc::new(disk) as Arc<dyn Disk>), owner, Some(&image), Limits::DEFAULT, &mut random)
    }
}

impl Image {
    /// Applies the rest of the log. Entries that a member never saw committed may have been acknowledged
    /// all the same, so a backup that cannot ask a quorum includes them.
    pub(crate) async fn apply_rest(&mut self, log: &mut Log) -> Result<(), Error> {
        let mut entries = std::pin::pin!(log.entries_stream(self.applied.next_index()..).await);
        while let Some(entry) = entries.try_next().await.map_err(|error| Error::Consensus(error.to_string()))? {
            if entry.log_id.index != self.applied.next_index() {
                return Err(Error::Unavailable("its log was compacted meanwhile; try again".into()));
            }
            self.apply(entry, &mut |_| {})?;
        }
        Ok(())
    }
}
