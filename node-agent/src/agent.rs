//! Sets an agent up, and runs its parts side by side.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ipnet::Ipv4Net;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Name, kinds, names};
use kelpie_client::{Client, Feed, Recorder, Subscription, View, Writer};
use kelpie_proto::identity::{FLEET_FIELD, MACHINE_ANNOTATION, MAX_FLEET_NODES};
use kelpie_proto::metrics::source::Service;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::node::{self, Capacity, Node, Standing};
use crate::runtime::{self, Owner, RuntimeKind, SharedRuntime, Simulated};
use crate::sources::Sources;
use crate::workers::Workers;
use crate::{Error, machine, network, streams, volumes};

/// The name under which the agent writes, in `managedFields` and in Events.
const COMPONENT: &str = "kelpie-agent";

/// An agent's nodes, by name: one, unless it simulates a fleet.
pub(crate) type Nodes = BTreeMap<Name, Arc<Workers>>;

#[derive(Clone, Debug)]
pub struct Config {
    /// The node's, or the fleet's.
    pub name: String,
    /// Simulate a fleet of this many nodes, `NAME-0` and so on, which share one watch and one stream of beats.
    pub count: Option<u32>,
    /// Marks the Node as this machine's. The agent stops if it finds another's mark there.
    pub machine: Option<String>,
    /// Labels this cluster's containers and networks. The agent touches no others.
    pub cluster_id: String,
    /// This node's own, for pods' files and persistent volumes. A simulated node does not use it.
    pub data_dir: PathBuf,
    pub client: Client,
    /// Where other machines reach this one. By default, the address that faces the API servers.
    pub address: Option<IpAddr>,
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
        let fault = if !names::is_dns_subdomain(&self.name) {
            format!("{:?} cannot be a node's name: use lower-case letters, digits, '-' and '.'", self.name)
        } else if self.cluster_id.is_empty() || !names::is_label_value(&self.cluster_id) {
            format!("{:?} cannot be a cluster's id: use 1 to 63 letters, digits, '-', '_' and '.'", self.cluster_id)
        } else if self.count.is_some_and(|count| !(1..=MAX_FLEET_NODES).contains(&count) || self.is_real()) {
            format!("only a simulated agent can run several nodes, and at most {MAX_FLEET_NODES}")
        } else {
            return Ok(());
        };
        Err(Error::Config(fault))
    }

    fn is_real(&self) -> bool {
        self.runtime != RuntimeKind::Simulated
    }

    fn node_names(&self) -> Vec<String> {
        let numbered = |count| (0..count).map(|number| format!("{}-{number}", self.name)).collect();
        self.count.map_or_else(|| vec![self.name.clone()], numbered)
    }

    /// Makes the data folder, and returns the name for it that runtimes and the mount table will use.
    fn make_data_dir(&self) -> Result<PathBuf, Error> {
        // Secrets are files in pods' folders. Runtimes mount them as root, so nobody else needs a way in.
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(volumes::pods_dir(&self.data_dir));
        made.and_then(|()| self.data_dir.canonicalize()).map_err(Error::at(&self.data_dir))
    }

    async fn address(&self) -> IpAddr {
        if let Some(address) = self.address {
            return address;
        }
        let facing = machine::address_towards(&self.client.endpoints().addresses()[0])
            .await
            .unwrap_or(Ipv4Addr::LOCALHOST.into());
        if facing.is_loopback() && !self.isolated { machine::primary_address().unwrap_or(facing) } else { facing }
    }
}

/// Runs until `stop`. Containers keep running after that, and through any outage of the API servers.
pub fn run(config: Config, stop: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
    // Unboxed, the whole service would be compiled again in each crate that awaits it.
    Box::pin(serve(config, stop))
}

async fn serve(config: Config, stop: CancellationToken) -> Result<(), Error> {
    config.check()?;
    // Two agents for one node would each undo what the other does.
    let _sole_agent =
        config.is_real().then(|| machine::try_lock(&format!("agent/{}/{}", config.cluster_id, config.name)));
    if let Some(Err(error)) = &_sole_agent {
        let node = &config.name;
        return Err(Error::Config(format!("another agent seems to be running {node} ({error}); stop it first")));
    }
    let (client, stop) = (&config.client, stop.child_token());
    let _stop_workers = stop.clone().drop_guard();
    let shared = Shared {
        writer: Writer::new(client.clone(), COMPONENT),
        recorder: Recorder::new(client.clone(), COMPONENT, &config.name),
        view: Arc::default(),
    };
    let (acknowledged, usage) = (watch::Sender::new(None), node::UsageSender::new(client.clone()));
    let mut nodes = Nodes::new();
    for name in config.node_names() {
        let node = Arc::new(Box::pin(connect(&config, &shared, name)).await?);
        nodes.insert(node.name().into(), Workers::new(node.clone(), stop.clone()));
        let (acknowledged, usage) = (acknowledged.subscribe(), usage.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            tokio::join!(node::keep_registered(&node, acknowledged), node::report_usage(&node, usage))
        }));
    }
    let parts = async {
        tokio::join!(
            node::beat(client.endpoints(), config.node_names(), acknowledged),
            streams::listen(&nodes, client.endpoints()),
            client.offer_metrics(Service::Agent(config.node_names().swap_remove(0))),
            async {
                if let Some(workers) = nodes.get(config.name.as_str()).filter(|_| config.is_real()) {
                    tend_machine(workers, &config).await;
                }
            },
        )
    };
    tokio::select! {
        displaced = follow_cluster(&config, &nodes, &shared) => Err(displaced),
        _ = stop.run_until_cancelled(Box::pin(parts)) => Ok(()),
    }
}

/// What all the nodes of one agent use.
struct Shared {
    writer: Writer,
    recorder: Recorder,
    view: Arc<Mutex<Option<View>>>,
}

async fn tend_machine(workers: &Arc<Workers>, config: &Config) {
    let node = &workers.node;
    tokio::join!(
        workers.follow_runtime(),
        workers.sweep_for_ever(),
        node::look_for_troubles(node),
        volumes::reclaim(node),
        serve_network(node, config),
    );
}

async fn connect(config: &Config, shared: &Shared, name: String) -> Result<Node, Error> {
    let simulation = (!config.is_real()).then(|| Arc::new(Simulated::new(&name)));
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
    let owner =
        Owner { cluster: config.cluster_id.clone(), node: name, data_dir, isolated: config.isolated, service_range };
    let runtime: SharedRuntime = match &simulation {
        Some(simulation) => simulation.clone(),
        None => runtime::connect(config.runtime, owner.clone()).await?,
    };
    Ok(Node {
        runtime_kind: config.runtime,
        runtime_version: runtime.version().await?,
        troubles: watch::Sender::default(),
        writer: shared.writer.clone(),
        recorder: shared.recorder.for_host(&owner.node),
        sources: Sources::new(config.client.clone()),
        object: watch::Sender::new(None),
        view: shared.view.clone(),
        standing: Standing { machine: config.machine.clone(), fleet: config.count.map(|_| config.name.clone()) },
        client: config.client.clone(),
        owner,
        ip,
        capacity,
        runtime,
        simulation,
    })
}

async fn serve_network(node: &Node, config: &Config) {
    let Some(service_range) = node.owner.service_range else { return };
    let settings = network::Settings {
        cluster: config.cluster_id.clone(),
        node: config.name.clone(),
        service_range,
        routed: config.runtime == RuntimeKind::Cri,
        isolated: config.isolated,
        resolvers: if config.forward_dns && !config.isolated { network::host_resolvers() } else { Vec::new() },
    };
    match network::run(node.client.clone(), settings).await {}
}

/// One ordered watch carries the Node and its pods, so a pod is never seen marked unready before its node is.
/// Returns if another machine has taken over a node, before any of that machine's pods is started here.
async fn follow_cluster(config: &Config, nodes: &Nodes, shared: &Shared) -> Error {
    let (name, is_fleet) = (&config.name, config.count.is_some());
    let (own_node, own_pods) = match is_fleet {
        true => (String::new(), format!("{FLEET_FIELD}={name}")),
        false => (format!("metadata.name={name}"), format!("spec.nodeName={name}")),
    };
    let own = [Subscription::to(&kinds::NODE).fields(&own_node), Subscription::to(&kinds::POD).fields(&own_pods)];
    let services = config.is_real().then(|| Subscription::to(&kinds::SERVICE));
    let mut feed = Feed::new(config.client.clone(), own.into_iter().chain(services));
    loop {
        let update = feed.next().await;
        let is_first = shared.view.lock().replace(update.view.clone()).is_none();
        let changed = update.changes.iter().filter(|change| !is_first && change.is(&kinds::NODE));
        let changed = changed.filter_map(|change| nodes.get_key_value(&change.object().meta.name));
        for (name, workers) in changed.chain(nodes.iter().take_while(|_| is_first)) {
            let object = update.view.object(&kinds::NODE, &Key::cluster(name.clone()));
            let mark = object.and_then(|node| node.meta.annotations.get(MACHINE_ANNOTATION));
            if mark.is_some() && mark != config.machine.as_deref() {
                return Error::Config(format!("the node name {name:?} has been taken by another machine"));
            }
            workers.note_node(object.cloned());
        }
        for change in update.changes.iter().filter(|change| change.is(&kinds::POD)) {
            let pod = change.object().cast::<Pod>().filter(|_| is_fleet);
            if let Some(workers) = nodes.get(pod.as_ref().map_or(name.as_str(), |pod| &pod.spec.node_name)) {
                workers.note_pod(change, update.trace_of(change));
            }
        }
    }
}
