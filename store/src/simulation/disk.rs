//! A disk in memory that is slow, fills up, and loses what was not synced when the power is cut.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::disk::{Disk, File};

const SECTOR_BYTES: usize = 512;

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

/// A name that goes, and one that comes. Both happen or neither.
type NameChange = (Option<String>, Option<(String, usize)>);

pub struct Platter {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    name_changes: Vec<NameChange>,
    random: Rng,
    /// Cancelled when the process that uses the disk dies.
    power: CancellationToken,
    /// The power is cut after this many more operations that change something.
    pub fuse: Option<u32>,
    pub capacity: usize,
    /// The longest that a job waits for its turn.
    pub latency: Duration,
    /// No job runs while this is set.
    pub held: bool,
}

/// Outlives the processes that use it.
#[derive(Clone)]
pub struct Volume(Arc<Mutex<Platter>>);

impl Volume {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            inodes: Vec::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            name_changes: Vec::new(),
            random: Rng::with_seed(seed),
            power: CancellationToken::new(),
            fuse: None,
            capacity: usize::MAX,
            latency: Duration::from_millis(2),
            held: false,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Platter> {
        self.0.lock()
    }

    /// Ends the last process's use of the disk, and starts the next one's.
    pub fn mount(&self) -> (Arc<dyn Disk>, CancellationToken) {
        let power = CancellationToken::new();
        std::mem::replace(&mut self.lock().power, power.clone()).cancel();
        (Arc::new(Mount { volume: self.clone(), power: power.clone() }), power)
    }
}

impl Platter {
    /// As `kill -9` does: the kernel keeps all that was written.
    pub fn kill(&self) {
        self.power.cancel();
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.fuse = None;
        let mut random = self.random.fork();
        let survival = [0.0, 0.5, 0.9][random.usize(..3)];
        for change in std::mem::take(&mut self.name_changes) {
            if random.f32() < survival {
                rename(&mut self.synced_names, change);
            }
        }
        self.names = self.synced_names.clone();
        for inode in self.names.values() {
            let Inode { bytes, synced } = &mut self.inodes[*inode];
            if random.f32() < survival {
                synced.resize(bytes.len(), 0);
            }
            for (old, new) in synced.chunks_mut(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)) {
                if random.f32() < survival {
                    let shared = old.len().min(new.len());
                    old[..shared].copy_from_slice(&new[..shared]);
                }
            }
            bytes.clone_from(synced);
        }
    }

    pub fn wipe(&mut self) {
        self.kill();
        self.names.clear();
        self.synced_names.clear();
        self.name_changes.clear();
    }

    pub fn used(&self) -> usize {
        self.names.values().map(|inode| self.inodes[*inode].bytes.len()).sum()
    }

    /// As if another program had taken all the free space.
    pub fn fill(&mut self) {
        self.capacity = self.used();
    }

    /// A file's contents, to damage.
    pub fn file(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.inodes[self.names[name]].bytes
    }

    fn change_names(&mut self, change: NameChange) {
        rename(&mut self.names, change.clone());
        self.name_changes.push(change);
    }
}

fn rename(names: &mut BTreeMap<String, usize>, (goes, comes): NameChange) {
    goes.and_then(|name| names.remove(&name));
    names.extend(comes);
}

#[derive(Clone)]
struct Mount {
    volume: Volume,
    power: CancellationToken,
}

fn failure(name: &str, kind: ErrorKind) -> Error {
    Error::Io { path: name.into(), cause: kind.into() }
}

impl Mount {
    fn reading(&self) -> Result<MutexGuard<'_, Platter>, Error> {
        if self.power.is_cancelled() { Err(failure("", ErrorKind::NotConnected)) } else { Ok(self.volume.lock()) }
    }

    fn writing(&self) -> Result<MutexGuard<'_, Platter>, Error> {
        let mut platter = self.reading()?;
        match &mut platter.fuse {
            Some(0) => platter.cut_power(),
            Some(left) => *left -= 1,
            None => {}
        }
        drop(platter);
        self.reading()
    }

    fn handle(&self, name: &str, inode: usize) -> Arc<dyn File> {
        Arc::new(Handle { mount: self.clone(), name: name.to_owned(), inode })
    }
}

impl Disk for Mount {
    fn path(&self) -> PathBuf {
        PathBuf::new()
    }

    fn list(&self) -> Result<Vec<String>, Error> {
        Ok(self.reading()?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> Result<Arc<dyn File>, Error> {
        Ok(self.handle(name, *self.reading()?.names.get(name).ok_or_else(|| failure(name, ErrorKind::NotFound))?))
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>, Error> {
        let mut platter = self.writing()?;
        let inode = platter.inodes.len();
        platter.inodes.push(Inode::default());
        platter.change_names((None, Some((name.to_owned(), inode))));
        Ok(self.handle(name, inode))
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        let mut platter = self.writing()?;
        let inode = *platter.names.get(from).ok_or_else(|| failure(from, ErrorKind::NotFound))?;
        platter.change_names((Some(from.to_owned()), Some((to.to_owned(), inode))));
        Ok(())
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.writing()?.change_names((Some(name.to_owned()), None));
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        let mut platter = self.writing()?;
        platter.synced_names = platter.names.clone();
        platter.name_changes.clear();
        Ok(())
    }

    fn free_bytes(&self) -> Result<u64, Error> {
        let platter = self.reading()?;
        Ok(platter.capacity.saturating_sub(platter.used()) as u64)
    }

    fn offload(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let Mount { volume, power } = self.clone();
        let delay = {
            let platter = &mut *volume.lock();
            platter.latency.mul_f32(platter.random.f32())
        };
        // Like a thread, the job runs even if its caller stops waiting.
        let running = tokio::spawn(async move {
            sleep(delay).await;
            while volume.lock().held && !power.is_cancelled() {
                sleep(Duration::from_millis(1)).await;
            }
            job();
        });
        running.map(drop).boxed()
    }
}

struct Handle {
    mount: Mount,
    name: String,
    inode: usize,
}

impl Handle {
    fn grown(&self, size: usize) -> Result<MutexGuard<'_, Platter>, Error> {
        let mut platter = self.mount.writing()?;
        let growth = size.saturating_sub(platter.inodes[self.inode].bytes.len());
        if growth > 0 {
            if platter.used() + growth > platter.capacity {
                return Err(failure(&self.name, ErrorKind::StorageFull));
            }
            platter.inodes[self.inode].bytes.resize(size, 0);
        }
        Ok(platter)
    }
}

impl File for Handle {
    fn path(&self) -> PathBuf {
        self.name.clone().into()
    }

    fn size(&self) -> Result<u64, Error> {
        Ok(self.mount.reading()?.inodes[self.inode].bytes.len() as u64)
    }

    fn read(&self, offset: u64, bytes: usize) -> Result<Vec<u8>, Error> {
        let platter = self.mount.reading()?;
        let read = platter.inodes[self.inode].bytes.get(offset as usize..offset as usize + bytes);
        Ok(read.ok_or_else(|| failure(&self.name, ErrorKind::UnexpectedEof))?.to_vec())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let range = offset as usize..offset as usize + bytes.len();
        self.grown(range.end)?.inodes[self.inode].bytes[range].copy_from_slice(bytes);
        Ok(())
    }

    fn allocate(&self, size: u64) -> Result<(), Error> {
        self.grown(size as usize).map(drop)
    }

    fn truncate(&self, size: u64) -> Result<(), Error> {
        self.mount.writing()?.inodes[self.inode].bytes.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        let Inode { bytes, synced } = &mut self.mount.writing()?.inodes[self.inode];
        synced.clone_from(bytes);
        Ok(())
    }
}
