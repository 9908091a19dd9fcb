//! `kelpie up`: a whole cluster on this machine, each service a supervised child process.

mod apply;
mod layout;
mod ports;
mod readiness;
mod runtime;
mod supervisor;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kelpie_client::Client;
use kelpie_node_agent::RuntimeKind;
use tokio_util::sync::CancellationToken;

use self::apply::Manifests;
use self::layout::Layout;
pub use self::runtime::RuntimeChoice;
pub use self::supervisor::Role;
use self::supervisor::Supervisor;
use crate::exit::Failure;
use crate::files::{self, Durability};
use crate::folder::{Folder, FolderArgs, Lock, Record};
use crate::services::{DEFAULT_EVICTION_DELAY, DEFAULT_NODE_GRACE, parse_duration, parse_node_grace, parse_pod_range};
use crate::{down, process};

const DEFAULT_NODES: u16 = 3;
/// Each node is a process.
const MAX_NODES: i64 = 250;

#[derive(clap::Parser)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,

    /// The first API server's port; server I listens on N+I, and 0 picks free ones [default: as last time, or 6443].
    #[arg(long, env = "KELPIE_PORT", value_name = "N")]
    port: Option<u16>,

    /// How many of each control-plane service to run [default: as last time, or 1].
    #[arg(long, env = "KELPIE_MEMBERS", value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|n| n.parse::<u16>()))]
    members: Option<u16>,

    /// How many nodes to run, an agent process each [default: as last time, or 3].
    #[arg(long, env = "KELPIE_NODES", value_name = "N", value_parser = clap::value_parser!(u16).range(..=MAX_NODES))]
    nodes: Option<u16>,

    /// What runs the pods.
    #[arg(long, env = "KELPIE_RUNTIME", default_value = "auto")]
    runtime: RuntimeChoice,

    /// Give pods no route out of this machine.
    #[arg(long, env = "KELPIE_ISOLATED")]
    isolated: bool,

    /// Have the cluster's DNS refuse names outside the cluster, in place of asking this machine's name servers.
    #[arg(long, env = "KELPIE_NO_DNS_FORWARDING")]
    no_dns_forwarding: bool,

    /// How long an agent may be silent before its node is not ready.
    #[arg(long, env = "KELPIE_NODE_GRACE", value_name = "DURATION", default_value = DEFAULT_NODE_GRACE, value_parser = parse_node_grace)]
    node_grace: Duration,

    /// The addresses that are divided among nodes for their pods, a /24 each.
    #[arg(long, env = "KELPIE_POD_RANGE", value_name = "CIDR", default_value_t = kelpie_controller_manager::Config::DEFAULT_POD_RANGE, value_parser = parse_pod_range)]
    pod_range: kelpie_controller_manager::Ipv4Net,

    /// How long new pods stay on a node that is not ready, unless they say otherwise.
    #[arg(long, env = "KELPIE_EVICTION_DELAY", value_name = "DURATION", default_value = DEFAULT_EVICTION_DELAY, value_parser = parse_duration)]
    eviction_delay: Duration,

    /// Admit privileged containers, which are root on this machine.
    #[arg(long, env = "KELPIE_ALLOW_PRIVILEGED")]
    allow_privileged: bool,

    /// Above this size, the store takes only writes that free space.
    #[arg(long, env = "KELPIE_QUOTA_BYTES", value_name = "BYTES", default_value_t = kelpie_store::DEFAULT_QUOTA_BYTES)]
    quota_bytes: u64,

    /// A manifest to apply once the cluster is up, or a folder of them. May be repeated.
    #[arg(short, long = "filename", env = "KELPIE_FILENAME", value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let (stop, started) = (process::stop_signal()?, Instant::now());
    let Some(cluster) = Cluster::start(&args, &stop).await? else { return Ok(()) };
    println!("Kelpie is ready after {:.2} s: {}.", started.elapsed().as_secs_f64(), cluster.summary);
    println!("  export KUBECONFIG={}", cluster.folder.kubeconfig().display());
    println!("Ctrl-C stops the services, and keeps the data and the pods. `kelpie down` also removes the pods.");
    stop.cancelled().await;
    cluster.stop().await
}

/// A running cluster.
pub struct Cluster {
    pub folder: Folder,
    pub client: Client,
    pub runtime: RuntimeKind,
    pub summary: String,
    supervisor: Supervisor,
    _lock: Lock,
}

impl Cluster {
    /// Returns once the cluster is ready; `None` if `stop` came first. All that can be checked without
    /// starting a service is checked first.
    pub async fn start(args: &Args, stop: &CancellationToken) -> Result<Option<Self>> {
        let manifests = Manifests::read(&args.files).map_err(|error| Failure::BadInput.because(error))?;
        let (folder, lock) = Folder::claim(&args.folder.path()?)?;
        files::remove(&folder.kubeconfig())?;
        files::remove(&folder.run_dir())?;
        files::create_private_dir(&folder.run_dir())?;
        files::write_private(&folder.pid_file("up"), format!("{}\n", std::process::id()), Durability::Disposable)?;

        let mut record = folder.record()?;
        let layout = decide(args, &folder, &record).await?;
        if layout.nodes > 0
            && layout.runtime != RuntimeKind::Simulated
            && let Err(why) = kelpie_node_agent::check_networking().await
        {
            println!("Services and cluster DNS are off: {why}. Pods still run, and reach each other by address.");
        }
        let services = layout.services(args)?;
        let retired_nodes = layout.nodes..record.nodes.unwrap_or_default();
        down::kill_nodes(&folder, &record, retired_nodes.clone()).await?;
        // From now on, a cluster without any store folder has lost its data.
        files::create_private_dir(&folder.store_dir(0))?;
        layout.remember(&mut record);
        folder.save(&record)?;

        let admin = layout.admin()?;
        let mut cluster = Self {
            client: Client::new(&layout.apiservers, &admin)?,
            runtime: layout.runtime,
            summary: layout.to_string(),
            supervisor: Supervisor::start(&folder, services),
            folder,
            _lock: lock,
        };
        let prepare = async {
            readiness::wait(&cluster.client, &layout, retired_nodes).await?;
            manifests.apply(&cluster.client).await?;
            files::write_private(&cluster.folder.kubeconfig(), layout.kubeconfig(&admin), Durability::Disposable)
        };
        let ready = tokio::select! {
            prepared = prepare => prepared.map(|()| true),
            failure = cluster.supervisor.failure_to_start() => Err(failure),
            () = stop.cancelled() => Ok(false),
        };
        if matches!(ready, Ok(true)) {
            cluster.supervisor.report_exits();
            return Ok(Some(cluster));
        }
        cluster.stop().await?;
        ready.map(|_| None)
    }

    /// Stops the services. Pods keep running, as they do through any outage of the control plane.
    pub async fn stop(self) -> Result<()> {
        self.supervisor.stop().await;
        files::remove(&self.folder.kubeconfig())?;
        files::remove(&self.folder.pid_file("up"))
    }
}

/// Settles what the flags leave open.
async fn decide(args: &Args, folder: &Folder, record: &Record) -> Result<Layout> {
    // Starting empty would have the agents remove every running pod.
    if record.members.is_some() && folder.numbered("store")?.is_empty() {
        bail!(
            "{} has lost the folders of all its store members; run `kelpie restore` with a backup, or start afresh after `kelpie down --purge`",
            folder.root().display()
        );
    }
    let members = match (args.members, record.members) {
        (Some(asked), Some(held)) if asked != held && !record.restored => bail!(
            "{} holds a cluster of {held} members, not {asked}; leave out --members, or move the data with `kelpie backup` and `kelpie restore`",
            folder.root().display()
        ),
        (asked, held) => asked.or(held).unwrap_or(1),
    };
    let nodes = args.nodes.or(record.nodes).unwrap_or(DEFAULT_NODES);
    let apiservers = ports::for_apiservers(args.port, record.port, members).await?;
    let stores = ports::any_free(members, &apiservers)?;
    let loopback = |ports: std::ops::Range<u32>| ports.map(|port| format!("127.0.0.1:{port}")).collect();
    Ok(Layout {
        runtime: runtime::choose(args.runtime, record.runtime(), nodes).await?,
        authority: folder.authority()?,
        folder: folder.clone(),
        cluster_id: record.id.clone(),
        port: apiservers.start.try_into()?,
        apiservers: loopback(apiservers),
        stores: loopback(stores),
        nodes,
    })
}
