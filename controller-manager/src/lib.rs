//! The built-in controllers, the scheduler among them.
//!
//! Each is a [`kelpie_client::Controller`]: it reads one shared view of the cluster and returns the writes
//! that it wants. This crate owns those decisions and nothing else. It reaches the cluster only through
//! `kelpie_client`, and must not know how the API server or the store work.

mod budgets;
mod counts;
mod definitions;
mod edit;
mod endpoints;
mod events;
mod garbage;
mod namespaces;
mod nodes;
mod pace;
mod roles;
mod scheduler;
mod selector_index;
#[cfg(test)]
mod testing;
mod tokens;
mod volumes;
mod workloads;

use std::time::Duration;

use futures_util::future::BoxFuture;
pub use ipnet::Ipv4Net;
use kelpie_api::{Key, Kind, kinds};
use kelpie_client::{Client, Election, Manager, Subscription};
use kelpie_proto::metrics::source::Service;
use kelpie_proto::{Credentials, TlsError};
use tokio_util::sync::CancellationToken;

/// Upstream's name, since tools that read `managedFields` look for it.
const FIELD_MANAGER: &str = "kube-controller-manager";

/// The kinds whose bodies are read here or by several modules. Each module adds those that only it needs, and of
/// all others the view holds the metadata, for the garbage collector.
const IN_FULL: [Kind; 7] = [
    kinds::POD,
    kinds::NODE,
    kinds::NAMESPACE,
    kinds::SERVICE,
    kinds::PERSISTENT_VOLUME_CLAIM,
    kinds::POD_DISRUPTION_BUDGET,
    kinds::CLUSTER_ROLE,
];

#[derive(Clone)]
pub struct Config {
    /// As `HOST:PORT`.
    pub apiservers: Vec<String>,
    pub credentials: Credentials,
    /// Names this process in the election. It should be unique, and the same after a restart.
    pub name: String,
    /// How long an agent may be silent before its Node is no longer ready.
    pub node_grace: Duration,
    /// The addresses that are divided among nodes for their pods.
    pub pod_range: Ipv4Net,
}

impl Config {
    pub const DEFAULT_NODE_GRACE: Duration = Duration::from_secs(5);
    /// Room for 1,024 nodes.
    pub const DEFAULT_POD_RANGE: Ipv4Net = Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 244, 0, 0), 14);

    pub fn new(apiservers: Vec<String>, credentials: Credentials, name: String) -> Self {
        Self { apiservers, credentials, name, node_grace: Self::DEFAULT_NODE_GRACE, pod_range: Self::DEFAULT_POD_RANGE }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// Runs every controller while this process leads, through any outage, until `stop`.
pub fn run(config: Config, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
    // Unboxed, the whole service would be compiled again in each crate that awaits it.
    Box::pin(serve(config, stop))
}

async fn serve(config: Config, stop: CancellationToken) -> Result<(), Error> {
    let client = Client::new(&config.apiservers, &config.credentials)?;
    let source = Service::ControllerManager(config.name.clone());
    let election = Election { lease: Key::new("kube-system", "kelpie-controller-manager"), holder: config.name };
    let mut manager = Manager::new(client.clone(), FIELD_MANAGER, election).watch(Subscription::all_other_metadata());
    for kind in IN_FULL {
        manager = manager.watch(Subscription::to(&kind));
    }
    manager = manager
        .controller(scheduler::Scheduler::default)
        .controller(garbage::Collector::default)
        .controller(definitions::Cleanup::default)
        .controller(budgets::Budgets::default)
        .controller(events::Expiry::default)
        .controller(|| roles::Aggregation);
    manager = endpoints::add(manager);
    manager = nodes::add(manager, config.node_grace, config.pod_range);
    manager = namespaces::add(manager, config.credentials.ca_pem.clone());
    manager = tokens::add(manager, config.credentials.ca_pem);
    manager = volumes::add(manager);
    tokio::join!(stop.run_until_cancelled(client.offer_metrics(source)), workloads::add(manager).run(stop.clone()));
    Ok(())
}
