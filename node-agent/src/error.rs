//! What can keep an agent from starting, or a cluster from being cleared away.

use std::path::{Path, PathBuf};

use crate::runtime::RuntimeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    /// The message names the cause and, where one is known, the remedy.
    #[error("{0}")]
    Runtime(String),
    #[error("cannot use {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: std::io::Error },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Folder { path: path.into(), cause }
    }
}

impl From<RuntimeError> for Error {
    fn from(error: RuntimeError) -> Self {
        Self::Runtime(error.0)
    }
}

/// Transport errors keep what is worth knowing in their innermost cause.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    match std::iter::successors(error.source(), |cause| cause.source()).last() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
