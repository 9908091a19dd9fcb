//! A folder on this machine.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::fs::FallocateFlags;

use super::{Disk, File};
use crate::Error;

const LOCK_FILE: &str = "lock";

pub struct Local(PathBuf);

impl Local {
    /// A folder that exists, and that others may use too.
    pub fn shared(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    /// Makes the folder if need be. It is this process's alone until the returned file is closed.
    pub fn lock(folder: &Path) -> Result<(Self, fs::File), Error> {
        let missing = folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        // A new folder's name is in its parent, and could be lost with all that is acknowledged in it.
        for parent in folder.ancestors().skip(1).take(missing) {
            Self::shared(&Path::new(".").join(parent)).sync()?;
        }
        let path = folder.join(LOCK_FILE);
        let lock = private().create(true).open(&path).map_err(at(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok((Self::shared(folder), lock)),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(folder.to_owned())),
            Err(TryLockError::Error(cause)) => Err(Error::Io { path, cause }),
        }
    }

    /// For a file that may be read-only.
    pub fn read_only(path: &Path) -> Result<Arc<dyn File>, Error> {
        LocalFile::open(OpenOptions::new().read(true), path.to_owned())
    }
}

/// The store holds Secrets, so its files are for their owner alone.
fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause: cause.into() }
}

impl Disk for Local {
    fn path(&self) -> PathBuf {
        self.0.clone()
    }

    fn list(&self) -> Result<Vec<String>, Error> {
        let entries = fs::read_dir(&self.0).map_err(at(&self.0))?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>().map_err(at(&self.0))?;
        names.sort();
        Ok(names)
    }

    fn open(&self, name: &str) -> Result<Arc<dyn File>, Error> {
        LocalFile::open(&private(), self.0.join(name))
    }

    fn create(&self, name: &str) -> Result<Arc<dyn File>, Error> {
        // A file that is merely emptied would keep its permissions, and a link would be followed.
        self.remove(name)?;
        LocalFile::open(private().create_new(true), self.0.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        let to = self.0.join(to);
        fs::rename(self.0.join(from), &to).map_err(at(&to))
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        let path = self.0.join(name);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::Io { path, cause }),
            _ => Ok(()),
        }
    }

    fn sync(&self) -> Result<(), Error> {
        fs::File::open(&self.0).and_then(|folder| folder.sync_all()).map_err(at(&self.0))
    }

    fn free_bytes(&self) -> Result<u64, Error> {
        let stats = rustix::fs::statvfs(&self.0).map_err(at(&self.0))?;
        // A file system without a limit reports no blocks at all.
        Ok(if stats.f_blocks == 0 { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
    }

    fn offload(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let finished = tokio::task::spawn_blocking(job).map(|ended| {
            if let Err(Ok(panic)) = ended.map_err(|error| error.try_into_panic()) {
                std::panic::resume_unwind(panic);
            }
        });
        finished.boxed()
    }
}

struct LocalFile {
    file: fs::File,
    path: PathBuf,
}

impl LocalFile {
    fn open(options: &OpenOptions, path: PathBuf) -> Result<Arc<dyn File>, Error> {
        Ok(Arc::new(Self { file: options.open(&path).map_err(at(&path))?, path }))
    }
}

impl File for LocalFile {
    fn path(&self) -> PathBuf {
        self.path.clone()
    }

    fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().map_err(at(&self.path))?.len())
    }

    fn read(&self, offset: u64, bytes: usize) -> Result<Vec<u8>, Error> {
        let mut buffer = vec![0; bytes];
        self.file.read_exact_at(&mut buffer, offset).map_err(at(&self.path))?;
        Ok(buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all_at(bytes, offset).map_err(at(&self.path))
    }

    fn allocate(&self, size: u64) -> Result<(), Error> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Err(rustix::io::Errno::OPNOTSUPP) => {
                let end = self.size()?;
                self.write(end, &vec![0; size.saturating_sub(end) as usize])
            }
            allocated => allocated.map_err(at(&self.path)),
        }
    }

    fn truncate(&self, size: u64) -> Result<(), Error> {
        self.file.set_len(size).map_err(at(&self.path))
    }

    fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(at(&self.path))
    }
}
