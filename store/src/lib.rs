//! A replicated, ordered key-value map with transactions and watches.
//!
//! This crate owns consensus, durability and the one counter of revisions. It is the only user of
//! openraft. It must not know what a Pod is: keys and values are opaque.
//!
//! A commit enters through `service`, is proposed by `member`, made durable by `log`, copied to the
//! others by `raft`, and applied to the map in `state`, from which watchers read. `docs/storage.md`
//! describes the files. The disk, the network and all randomness come in through `member::Host`, and
//! time through tokio, so that the simulation runs this same code from a seed.

mod admin;
mod backup;
mod beats;
mod config;
mod disk;
mod error;
mod folder;
mod link;
mod log;
mod member;
mod meters;
mod raft;
mod service;
#[cfg(test)]
mod simulation;
mod state;

/// Generated from `raft.proto`, `admin.proto` and `storage.proto`.
#[allow(clippy::all, reason = "generated code")]
mod wire {
    tonic::include_proto!("kelpie.member.v1");
}

use std::sync::Arc;

use futures_util::future::BoxFuture;
use kelpie_proto::{ClientAuth, Pulse};
use tokio_util::sync::CancellationToken;

pub use admin::{Admin, Freshness, MemberStatus, Seat};
pub use backup::Backup;
pub use config::{Config, DEFAULT_QUOTA_BYTES};
pub use error::Error;

/// Runs one member until `stop`, or until it meets something that it must not run past.
pub fn run(config: Config, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
    // Unboxed, the whole service would be compiled again in each crate that awaits it.
    Box::pin(serve(config, stop))
}

async fn serve(config: Config, stop: CancellationToken) -> Result<(), Error> {
    config.check()?;
    let tls = config.credentials.server_config(ClientAuth::Required)?;
    let (disk, _lock) = disk::Local::lock(&config.data_dir)?;
    let listener = kelpie_proto::listen(config.listen).await?;
    let host = member::Host {
        disk: Arc::new(disk),
        network: Arc::new(link::Tls(config.credentials.clone())),
        seed: fastrand::u64(..),
        pulse: Pulse::of_machine(),
        limits: config::Limits::DEFAULT,
        settings: raft::config(),
    };
    let member = member::Member::start(config, host).await?;
    let serving = kelpie_proto::serve(listener, tls, service::Router::new(&member), member.closed());
    tokio::join!(member.run(stop), serving).0
}
