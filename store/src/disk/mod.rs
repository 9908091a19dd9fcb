//! One folder of files, behind a trait so that tests can cut the power at any moment.

pub mod frame;
mod local;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use local::Local;

use crate::Error;

/// The version in every file's header.
pub const FORMAT: u32 = 1;
/// Ends the name of a file that is not whole yet. Such files are deleted at the next start.
pub const DRAFT_SUFFIX: &str = ".draft";

/// Creating, renaming and removing files is durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    fn path(&self) -> PathBuf;
    /// In ascending order.
    fn list(&self) -> Result<Vec<String>, Error>;
    fn open(&self, name: &str) -> Result<Arc<dyn File>, Error>;
    /// Replaces any file of that name.
    fn create(&self, name: &str) -> Result<Arc<dyn File>, Error>;
    fn rename(&self, from: &str, to: &str) -> Result<(), Error>;
    fn remove(&self, name: &str) -> Result<(), Error>;
    fn sync(&self) -> Result<(), Error>;
    fn free_bytes(&self) -> Result<u64, Error>;
    /// Runs a job where it may block.
    fn offload(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
}

/// Until [`File::sync`], a crash keeps any subset of the 512-byte sectors that were written.
pub trait File: Send + Sync {
    fn path(&self) -> PathBuf;
    fn size(&self) -> Result<u64, Error>;
    fn read(&self, offset: u64, bytes: usize) -> Result<Vec<u8>, Error>;
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error>;
    /// Grows the file with zeros, and claims the space so that writing there cannot run out of it.
    fn allocate(&self, size: u64) -> Result<(), Error>;
    fn truncate(&self, size: u64) -> Result<(), Error>;
    fn sync(&self) -> Result<(), Error>;
}

impl dyn Disk {
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = tokio::sync::oneshot::channel();
        self.offload(Box::new(move || drop(done.send(job())))).await;
        match result.await {
            Ok(result) => result,
            // Only a runtime that is shutting down drops a job, and it is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }

    /// Makes a file that, whatever crashes, is either whole or absent.
    pub fn publish(&self, name: &str, fill: impl FnOnce(&dyn File) -> Result<(), Error>) -> Result<(), Error> {
        let draft = format!("{name}{DRAFT_SUFFIX}");
        let file = self.create(&draft)?;
        if let Err(error) = fill(&*file).and_then(|()| file.sync()).and_then(|()| self.rename(&draft, name)) {
            // The first error is the one to report, and the next start deletes a draft that stays.
            let _ = self.remove(&draft);
            return Err(error);
        }
        self.sync()
    }

    /// The numbers of the files that [`numbered`] named with this prefix, in ascending order.
    pub fn numbers(&self, prefix: &str) -> Result<Vec<u64>, Error> {
        Ok(self.list()?.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect())
    }
}

impl dyn File + '_ {
    pub fn damaged(&self, detail: impl Into<String>) -> Error {
        Error::Damaged { path: self.path(), detail: detail.into() }
    }
}

/// Padded, so that names sort as their numbers do.
pub fn numbered(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:012}")
}
