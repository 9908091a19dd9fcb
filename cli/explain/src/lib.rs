//! A cluster's account of itself: why an object is stuck, its owner tree, its history, and the dashboard.
//!
//! Everything here reads through the API with the caller's credentials, and writes nothing. The reasoning is
//! synchronous, over a snapshot that the commands list once and the dashboard keeps current by a watch.
//! This crate knows nothing of flags, data folders or the services' internals.

mod catalog;
mod cluster;
mod dashboard;
mod history;
mod lookup;
mod nearest;
mod tree;
mod why;
mod words;
mod world;

pub use cluster::Cluster;
pub use dashboard::Dashboard;
pub use history::History;
pub use lookup::Target;
pub use nearest::nearest;
pub use tree::Tree;
pub use why::Explanation;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadInput(String),
    /// There is no such kind or object. The text suggests the nearest.
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Api(#[from] kelpie_client::Error),
}
