//! `kelpie up`: a whole cluster on this machine, each service a supervised child process.

mod apply;
mod layout;
mod ports;
mod readiness;
mod runtime;
mod supervisor;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kelpie_client::Client;
use kelpie_node_agent::RuntimeKind;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::apply::Manifests;
use self::layout::Layout;
pub use self::runtime::RuntimeChoice;
pub use self::supervisor::{Echo, Role, Service, Supervisor};
use crate::control_plane::{ControlPlane, Settings};
use crate::exit::Failure;
use crate::files;
use crate::folder::{Folder, FolderArgs, Lock, Record};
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

    #[command(flatten)]
    settings: Settings,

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
    renewal: AbortOnDropHandle<()>,
    _lock: Lock,
}

impl Cluster {
    /// Returns once the cluster is ready; `None` if `stop` came first. All that can be checked without
    /// starting a service is checked first.
    pub async fn start(args: &Args, stop: &CancellationToken) -> Result<Option<Self>> {
        let manifests = Manifests::read(&args.files).map_err(|error| Failure::BadInput.because(error))?;
        let (folder, lock) = Folder::claim(&args.folder.path()?)?;
        folder.begin_run()?;

        let mut record = folder.record()?;
        let layout = decide(args, &folder, &record).await?;
        if layout.nodes > 0
            && layout.runtime != RuntimeKind::Simulated
            && let Err(why) = kelpie_node_agent::check_networking().await
        {
            eprintln!("Services and cluster DNS are off: {why}. Pods still run, and reach each other by address.");
        }
        let services = layout.services(args)?;
        let retired_nodes = layout.nodes..record.nodes.unwrap_or_default();
        down::kill_nodes(&folder, &record, retired_nodes.clone()).await?;
        // From now on, a cluster without any store folder has lost its data.
        files::create_private_dir(&folder.store_dir(0))?;
        layout.remember(&mut record);
        folder.save(&record)?;

        let (plane, apiservers) = (layout.plane.clone(), layout.apiservers.clone());
        let certified: Vec<_> = services.iter().map(|service| (service.role, service.index)).collect();
        let renewal = tokio::spawn(async move { plane.keep_renewed(&certified, || apiservers.clone()).await });
        let mut cluster = Self {
            client: Client::new(&layout.apiservers, &layout.plane.admin()?)?,
            runtime: layout.runtime,
            summary: layout.to_string(),
            supervisor: Supervisor::start(&folder, services, Echo::Errors),
            renewal: AbortOnDropHandle::new(renewal),
            folder,
            _lock: lock,
        };
        let prepare = async {
            readiness::wait(&cluster.client, &layout, retired_nodes).await?;
            manifests.apply(&cluster.client).await?;
            layout.plane.write_kubeconfig(&layout.apiservers)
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
        self.renewal.abort();
        self.supervisor.stop().await;
        self.folder.end_run()
    }
}

/// Settles what the flags leave open.
async fn decide(args: &Args, folder: &Folder, record: &Record) -> Result<Layout> {
    if record.server.is_some() && !record.restored {
        bail!(
            "{} is a server's folder; start it with `kelpie server`, or choose another --data-dir",
            folder.root().display()
        );
    }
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
        plane: ControlPlane {
            authority: folder.authority()?,
            folder: folder.clone(),
            cluster_id: record.id.clone(),
            settings: args.settings.clone(),
            hosts: Vec::new(),
        },
        port: apiservers.start.try_into()?,
        apiservers: loopback(apiservers),
        stores: loopback(stores),
        nodes,
    })
}
