//! Sets an agent up, and runs its parts side by side.

use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use ipnet::Ipv4Net;
use kelpie_api::{kinds, names};
use kelpie_client::{Client, Feed, Recorder, Subscription, Writer};
use kelpie_proto::Credentials;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::node::{self, Capacity, Node};
use crate::runtime::{self, Owner, RuntimeKind, SharedRuntime, Simulated};
use crate::sources::Sources;
use crate::workers::Workers;
use crate::{Error, machine, network, streams, volumes};

/// The name under which the agent writes, in `managedFields` and in Events.
const COMPONENT: &str = "kelpie-agent";

#[derive(Clone, Debug)]
pub struct Config {
    pub node_name: String,
    /// Labels this cluster's containers and networks. The agent touches no others.
    pub cluster_id: String,
    /// This node's own, for pods' files and persistent volumes. A simulated node does not use it.
    pub data_dir: PathBuf,
    /// Each as `HOST:PORT`.
    pub api_servers: Vec<String>,
    pub credentials: Credentials,
    pub runtime: RuntimeKind,
    /// Pods get no route beyond this machine, and no outside name server.
    pub isolated: bool,
    /// The addresses of Services, as the API servers have it.
    pub service_range: Ipv4Net,
    /// Whether the cluster's DNS asks this machine's name servers about other names. Never if `isolated`.
    pub forward_dns: bool,
}

impl Config {
    fn check(&self) -> Result<(), Error> {
        let fault = if !names::is_dns_subdomain(&self.node_name) {
            format!("{:?} cannot be a node's name: use lower-case letters, digits, '-' and '.'", self.node_name)
        } else if self.cluster_id.is_empty() || !names::is_label_value(&self.cluster_id) {
            format!("{:?} cannot be a cluster's id: use 1 to 63 letters, digits, '-', '_' and '.'", self.cluster_id)
        } else if self.api_servers.is_empty() {
            "an agent needs the address of at least one API server".into()
        } else {
            return Ok(());
        };
        Err(Error::Config(fault))
    }

    /// Makes the data folder, and returns the name for it that runtimes and the mount table will use.
    fn make_data_dir(&self) -> Result<PathBuf, Error> {
        // Secrets are files in pods' folders. Runtimes mount them as root, so nobody else needs a way in.
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(volumes::pods_dir(&self.data_dir));
        made.and_then(|()| self.data_dir.canonicalize()).map_err(Error::at(&self.data_dir))
    }

    async fn address(&self) -> IpAddr {
        let facing = machine::address_towards(&self.api_servers[0]).await.unwrap_or(Ipv4Addr::LOCALHOST.into());
        if facing.is_loopback() && !self.isolated { machine::primary_address().unwrap_or(facing) } else { facing }
    }
}

/// Runs one node until `stop`. Its containers keep running after that, and through any outage of the API servers.
pub async fn run(config: Config, stop: CancellationToken) -> Result<(), Error> {
    config.check()?;
    let is_real = config.runtime != RuntimeKind::Simulated;
    // Two agents for one node would each undo what the other does.
    let _sole_agent = is_real.then(|| machine::try_lock(&format!("agent/{}/{}", config.cluster_id, config.node_name)));
    if let Some(Err(error)) = &_sole_agent {
        let node = &config.node_name;
        return Err(Error::Config(format!("another agent seems to be running {node} ({error}); stop it first")));
    }
    let node = Arc::new(Box::pin(connect(config.clone())).await?);
    let stop = stop.child_token();
    let _stop_workers = stop.clone().drop_guard();
    let workers = Workers::new(node.clone(), stop.clone());
    let acknowledged = watch::Sender::new(None);
    let parts = async {
        tokio::join!(
            follow_cluster(&node, &workers),
            node::beat(&node, &acknowledged),
            node::keep_registered(&node, acknowledged.subscribe()),
            node::report_usage(&node),
            workers.follow_runtime(),
            streams::listen(&node, &config.api_servers, &config.credentials),
            serve_network(&node, &config),
            async {
                if is_real {
                    tokio::join!(workers.sweep_for_ever(), node::look_for_troubles(&node), volumes::reclaim(&node));
                }
            },
        )
    };
    stop.run_until_cancelled(Box::pin(parts)).await;
    Ok(())
}

async fn connect(config: Config) -> Result<Node, Error> {
    let client = Client::new(&config.api_servers, &config.credentials)?;
    let simulation = (config.runtime == RuntimeKind::Simulated).then(|| Arc::new(Simulated::new(&config.node_name)));
    let (data_dir, ip, capacity) = match &simulation {
        Some(simulation) => (PathBuf::new(), simulation.node_address(), Capacity::SIMULATED),
        None => {
            let data_dir = config.make_data_dir()?;
            let capacity = Capacity::of_machine(&data_dir);
            (data_dir, config.address().await, capacity)
        }
    };
    let can_serve = simulation.is_none()
        && network::check_networking()
            .await
            .inspect_err(|why| tracing::warn!("Services and DNS are off: {why}"))
            .is_ok();
    let service_range = can_serve.then_some(config.service_range);
    let owner = Owner {
        cluster: config.cluster_id,
        node: config.node_name,
        data_dir,
        isolated: config.isolated,
        service_range,
    };
    let runtime: SharedRuntime = match &simulation {
        Some(simulation) => simulation.clone(),
        None => runtime::connect(config.runtime, owner.clone()).await?,
    };
    Ok(Node {
        runtime_kind: config.runtime,
        runtime_version: runtime.version().await?,
        troubles: watch::Sender::default(),
        writer: Writer::new(client.clone(), COMPONENT),
        recorder: Recorder::new(client.clone(), COMPONENT, &owner.node),
        sources: Sources::new(client.clone()),
        object: watch::Sender::new(None),
        view: Default::default(),
        owner,
        ip,
        capacity,
        runtime,
        simulation,
        client,
    })
}

async fn serve_network(node: &Node, config: &Config) {
    let Some(service_range) = node.owner.service_range else { return };
    let settings = network::Settings {
        cluster: config.cluster_id.clone(),
        node: config.node_name.clone(),
        service_range,
        routed: config.runtime == RuntimeKind::Cri,
        isolated: config.isolated,
        resolvers: if config.forward_dns && !config.isolated { network::host_resolvers() } else { Vec::new() },
    };
    match network::run(node.client.clone(), settings).await {}
}

/// One ordered watch carries the Node and its pods, so a pod is never seen marked unready before its node is.
async fn follow_cluster(node: &Node, workers: &Arc<Workers>) {
    let mut subscriptions = vec![
        Subscription::to(&kinds::NODE).fields(&format!("metadata.name={}", node.name())),
        Subscription::to(&kinds::POD).fields(&format!("spec.nodeName={}", node.name())),
    ];
    if node.simulation.is_none() {
        subscriptions.push(Subscription::to(&kinds::SERVICE));
    }
    let mut feed = Feed::new(node.client.clone(), subscriptions);
    loop {
        let update = feed.next().await;
        let was_ready = node.is_ready();
        if node.object.borrow().is_none() || update.changes.iter().any(|change| change.is(&kinds::NODE)) {
            node.object.send_replace(Some(update.view.objects_of(&kinds::NODE).next().cloned()));
        }
        workers.apply(update);
        if node.is_ready() && !was_ready {
            workers.wake_all();
        }
    }
}
