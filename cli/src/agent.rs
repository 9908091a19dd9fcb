//! `kelpie agent`: a node that joins with a token, or one whose certificate a supervisor provides.

mod enrolment;
mod home;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kelpie_apiserver::Ipv4Net;
use kelpie_client::Client;
use kelpie_node_agent::{Config, RuntimeKind, check_runtime};
use kelpie_proto::identity::MAX_FLEET_NODES;
use tokio_util::sync::CancellationToken;

use self::enrolment::Applicant;
use self::home::Home;
pub use self::home::take_down;
use crate::exit::Failure;
use crate::folder::FolderArgs;
use crate::join::JoinArgs;
use crate::process;
use crate::services::{SERVICE_RANGE, read_credentials};
use crate::up::RuntimeChoice;

const DEFAULT_FLEET_NAME: &str = "sim";
const WITHOUT_JOINING: &str = "With a certificate, in place of joining";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    join: JoinArgs,

    /// The node's name [default: as last time, or the host's; with --count, sim].
    #[arg(long)]
    name: Option<String>,

    #[command(flatten)]
    folder: FolderArgs,

    /// What runs the pods. `auto` prefers containerd, and never simulates.
    #[arg(long, default_value = "auto")]
    runtime: RuntimeChoice,

    /// With --runtime simulated: run this many nodes, NAME-0 and so on, in one process.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_FLEET_NODES)))]
    count: Option<u32>,

    /// Where other machines reach this one [default: the address that faces the servers].
    #[arg(long, value_name = "IP")]
    advertise: Option<IpAddr>,

    /// Give pods no route out of the cluster.
    #[arg(long)]
    isolated: bool,

    /// Have the cluster's DNS refuse names outside the cluster, in place of asking this machine's name servers.
    #[arg(long)]
    no_dns_forwarding: bool,

    /// The node's certificate and private key, in one PEM file. The data folder is then the node's own.
    #[arg(long, value_name = "FILE", help_heading = WITHOUT_JOINING, requires_all = ["ca", "cluster_id", "name", "data_dir"], conflicts_with_all = ["join", "token", "token_file"])]
    identity: Option<PathBuf>,

    /// The cluster's CA certificate.
    #[arg(long, value_name = "FILE", help_heading = WITHOUT_JOINING, requires = "identity")]
    ca: Option<PathBuf>,

    /// Labels the cluster's containers; the agent touches no others.
    #[arg(long, value_name = "ID", help_heading = WITHOUT_JOINING, requires = "identity")]
    cluster_id: Option<String>,

    /// The API servers.
    #[arg(long, value_name = "HOST:PORT", help_heading = WITHOUT_JOINING, value_delimiter = ',', default_value = "127.0.0.1:6443")]
    apiserver: Vec<String>,

    /// The addresses that Services get.
    #[arg(long, value_name = "CIDR", help_heading = WITHOUT_JOINING, default_value = SERVICE_RANGE)]
    service_range: Ipv4Net,
}

impl Args {
    fn config(&self, name: &str, client: Client, runtime: RuntimeKind, data_dir: &Path) -> Config {
        Config {
            name: name.to_owned(),
            count: self.count,
            machine: None,
            cluster_id: self.cluster_id.clone().unwrap_or_default(),
            data_dir: data_dir.to_owned(),
            client,
            address: self.advertise,
            runtime,
            isolated: self.isolated,
            service_range: self.service_range,
            forward_dns: !self.no_dns_forwarding,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        args.count.is_none() || args.runtime == RuntimeChoice::Simulated,
        Failure::BadInput
            .because("only simulated nodes can share a process; add --runtime simulated, or leave out --count")
    );
    let (stop, data_dir) = (process::stop_signal()?, args.folder.path()?);
    let (Some(ca), Some(identity), Some(name)) = (&args.ca, &args.identity, &args.name) else {
        return join_and_run(&args, &data_dir, stop).await;
    };
    let client = Client::new(&args.apiserver, &read_credentials(ca, identity)?)?;
    let runtime = match args.runtime.kind() {
        Some(runtime) => runtime,
        None => find_runtime().await?,
    };
    Ok(kelpie_node_agent::run(args.config(name, client, runtime, &data_dir), stop).await?)
}

async fn join_and_run(args: &Args, data_dir: &Path, stop: CancellationToken) -> Result<()> {
    let token = args.join.token()?;
    let usual_name = if args.count.is_some() { DEFAULT_FLEET_NAME.to_owned() } else { process::host_name() };
    let name = args.name.clone().unwrap_or(usual_name);
    ensure!(
        kelpie_api::names::is_dns_subdomain(&name),
        Failure::BadInput.because(format!(
            "{name:?} cannot be a node's name; give --name one of lower-case letters, digits, '-' and '.'"
        ))
    );
    let home = match args.runtime {
        RuntimeChoice::Simulated => Home::of_simulation(data_dir, &name, token.as_ref())?,
        _ => Home::of_machine(data_dir)?,
    };
    let last = home.membership()?;
    let name = last.as_ref().filter(|_| args.name.is_none()).map_or(name, |last| last.name.clone());
    let runtime = choose_runtime(args.runtime, last.as_ref().and_then(|last| last.runtime())).await?;
    let applicant = Applicant { secret: home.secret()?, home, name, count: args.count, runtime, token };
    let Some(enrolled) = stop.run_until_cancelled(applicant.enrol(&args.join.join)).await else { return Ok(()) };
    let (membership, renewal) = enrolled?;
    match args.count {
        Some(count) => tracing::info!("running {count} simulated nodes, {0}-0 to {0}-{1}", applicant.name, count - 1),
        None => tracing::info!("running the node {} on {runtime}", applicant.name),
    }
    if runtime != RuntimeKind::Simulated
        && let Err(why) = kelpie_node_agent::check_networking().await
    {
        tracing::warn!("Services, cluster DNS and routes to other machines' pods are off: {why}");
    }

    let client = Client::new(&membership.apiservers, &applicant.home.credentials()?)?;
    let config = Config {
        machine: Some(kelpie_proto::pki::digest(applicant.secret.as_bytes())),
        cluster_id: membership.cluster_id,
        service_range: membership.service_range,
        ..args.config(&applicant.name, client.clone(), runtime, applicant.home.path())
    };
    tokio::select! {
        ended = kelpie_node_agent::run(config, stop) => Ok(ended?),
        never = client.follow_servers() => match never {},
        never = applicant.remember_servers(client.endpoints()) => match never {},
        never = applicant.keep_renewed(renewal) => match never {},
    }
}

/// `in_use` may still hold this node's containers.
async fn choose_runtime(choice: RuntimeChoice, in_use: Option<RuntimeKind>) -> Result<RuntimeKind> {
    match (choice.kind(), in_use) {
        (Some(asked), Some(in_use)) if asked != in_use => Err(Failure::BadInput.because(format!(
            "this node's pods run on {in_use}; remove them with `kelpie down` before changing to {asked}"
        ))),
        (_, Some(in_use)) => Ok(in_use),
        (Some(asked), None) => Ok(check_runtime(asked).await.map(|_| asked)?),
        (None, None) => find_runtime().await,
    }
}

async fn find_runtime() -> Result<RuntimeKind> {
    let Err(no_containerd) = check_runtime(RuntimeKind::Cri).await else { return Ok(RuntimeKind::Cri) };
    ensure!(
        check_runtime(RuntimeKind::Docker).await.is_ok(),
        "no container runtime answers: {no_containerd}; to run no containers, add --runtime simulated"
    );
    tracing::warn!("using Docker, whose pods cannot reach those of other machines, since: {no_containerd}");
    Ok(RuntimeKind::Docker)
}
