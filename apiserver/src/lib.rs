//! Kubernetes semantics over the store: access, admission, defaults, validation, patches and watches.
//!
//! The REST and gRPC fronts share one core. Reads come from `cache`, a copy of the store in memory.
//! Writes are planned against that copy by `write`, and commit only if all that they read still holds.
//!
//! This crate does not know what controllers decide, nor how the store replicates.

mod access;
mod admission;
mod bootstrap;
mod cache;
mod catalog;
mod conversion;
mod enrolment;
mod filter;
mod grpc;
mod limits;
mod link;
mod metrics;
mod read;
mod rest;
mod server;
mod streams;
mod usage;
mod view;
mod write;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use ipnet::Ipv4Net;
use kelpie_proto::identity::STORE_HOST;
use kelpie_proto::{ClientAuth, Credentials, Endpoints, ListenError, TlsError};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use crate::enrolment::{Issuer, revocation};
use crate::server::Server;

pub struct Config {
    pub listen: SocketAddr,
    /// Where pods and other machines reach this server. It becomes an endpoint of the `kubernetes` Service.
    pub advertise: SocketAddr,
    /// The store's members, each as `HOST:PORT`.
    pub store: Vec<String>,
    /// Both for serving and for calling the store.
    pub credentials: Credentials,
    /// The PKCS#8 P-256 key that signs ServiceAccount tokens. All API servers must have the same.
    pub token_key_pem: String,
    /// Where Services get their addresses. The first belongs to the `kubernetes` Service.
    pub service_range: Ipv4Net,
    /// How long a pod tolerates a node that is not ready, unless it says otherwise.
    pub eviction_delay: Duration,
    /// Whether containers may be privileged, which makes them root on their node.
    pub allow_privileged: bool,
    /// Without one, no machine can join through this server.
    pub issuer: Option<Issuer>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("{0}")]
    Config(String),
    /// Serving on from a cache that no longer follows the store would be worse than stopping.
    #[error("the cache has stopped: {0}")]
    Cache(tokio::task::JoinError),
}

/// Serves until `stop`. The port opens at once; `/readyz` tells when the store has been reached.
pub fn run(config: Config, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
    // Unboxed, the whole service would be compiled again in each crate that awaits it.
    Box::pin(serve(config, stop))
}

async fn serve(config: Config, stop: CancellationToken) -> Result<(), Error> {
    if config.store.is_empty() {
        return Err(Error::Config("no store address was given; name at least one member".to_owned()));
    }
    if config.service_range.prefix_len() > 29 {
        return Err(Error::Config(format!(
            "the Service range {} is too small; use a /29 or larger",
            config.service_range
        )));
    }
    let tls = config.credentials.server_config(ClientAuth::Optional)?;
    let server = Arc::new(Server {
        link: link::Link::new(Endpoints::new(&config.store, STORE_HOST, &config.credentials)?),
        cache: Arc::new(cache::Cache::new()),
        access: access::Access::new(&config)?,
        admission: admission::Admission::new(&config),
        agents: Arc::default(),
        sources: Arc::default(),
        limits: limits::Limits::new(),
        turns: write::Turns::new(),
        service_range: config.service_range,
        allow_privileged: config.allow_privileged,
        started: tokio::time::Instant::now(),
        bootstrapped: CancellationToken::new(),
        stop: stop.clone(),
    });
    let listener = kelpie_proto::listen(config.listen).await?;

    // A task, so that it runs on the thread that has just read the store's message.
    let background = server.clone();
    let mut background = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::join!(background.link.follow(&background.cache), bootstrap::maintain(&background, config.advertise))
    }));
    let grpc = grpc::Front::new(server.clone());
    let desk = Arc::new(enrolment::Desk::new(server.clone(), config.issuer, config.token_key_pem));
    let service = tower::service_fn(move |request| {
        let (server, grpc, desk) = (server.clone(), grpc.clone(), desk.clone());
        async move {
            Ok::<_, Infallible>(if enrolment::Desk::takes(&request) {
                desk.handle(request).await
            } else if grpc::Front::takes(&request) {
                grpc.handle(request).await
            } else {
                rest::handle(server, request).await
            })
        }
    });
    tokio::select! {
        () = kelpie_proto::serve(listener, tls, service, stop) => Ok(()),
        Err(failure) = &mut background => Err(Error::Cache(failure)),
    }
}
