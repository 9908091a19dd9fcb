//! `kelpie server`: one machine's store member, API server and controller-manager, each a supervised child.

mod seat;
mod upkeep;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use kelpie_proto::token::Role as Joiner;

use self::seat::Seat;
use self::upkeep::Upkeep;
use crate::control_plane::{ControlPlane, Settings};
use crate::folder::{Folder, FolderArgs};
use crate::join::{DEFAULT_PORT, JoinArgs};
use crate::process;
use crate::token::Invitation;
use crate::up::{Echo, Role, Service, Supervisor};

const STORE_PORT_OFFSET: u16 = 1000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    join: JoinArgs,

    #[command(flatten)]
    folder: FolderArgs,

    /// Where other machines reach this one [default: as last time, or the address that faces --join or the gateway].
    #[arg(long, value_name = "IP", value_parser = parse_advertised)]
    advertise: Option<IpAddr>,

    /// The one address to listen on [default: all, unless --advertise is on loopback].
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,

    /// The API server's port.
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,

    /// The store's port, which only other servers need [default: --port plus 1000].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    store_port: Option<u16>,

    /// Further names or addresses under which clients reach the API server, such as a load balancer's.
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = parse_host)]
    tls_san: Vec<String>,

    /// Do not print the join commands, whose tokens would stay in a log.
    #[arg(long)]
    no_join_commands: bool,

    #[command(flatten)]
    settings: Settings,
}

fn parse_advertised(text: &str) -> Result<IpAddr, &'static str> {
    let address =
        text.parse::<Ipv4Addr>().ok().filter(|it| !(it.is_unspecified() || it.is_multicast() || it.is_broadcast()));
    address.map(IpAddr::V4).ok_or("expected an IPv4 address at which other machines reach this one")
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_host = text.parse::<IpAddr>().is_ok() || kelpie_api::names::is_dns_subdomain(text.trim_start_matches("*."));
    is_host.then(|| text.to_owned()).ok_or("expected an address, or a host name in lower case")
}

impl Args {
    /// The API server's, and the store's.
    fn ports(&self) -> [u16; 2] {
        let beside = || self.port.checked_add(STORE_PORT_OFFSET).unwrap_or_else(|| self.port - STORE_PORT_OFFSET);
        [self.port, self.store_port.unwrap_or_else(beside)]
    }

    fn listen_ip(&self, advertised: IpAddr) -> IpAddr {
        self.listen.unwrap_or(if advertised.is_loopback() { advertised } else { Ipv4Addr::UNSPECIFIED.into() })
    }
}

pub async fn run(args: Args) -> Result<()> {
    let stop = process::stop_signal()?;
    let (folder, _lock) = Folder::claim(&args.folder.path()?)?;
    folder.begin_run()?;
    let served = async {
        let Some(seat) = stop.run_until_cancelled(Seat::take(&args, &folder)).await.transpose()? else { return Ok(()) };
        let names = [seat.address.ip().to_string(), process::host_name()].into_iter();
        let plane = ControlPlane {
            folder: folder.clone(),
            cluster_id: folder.record()?.id,
            authority: folder.authority()?,
            settings: args.settings.clone(),
            hosts: names.filter(|name| parse_host(name).is_ok()).chain(args.tls_san.clone()).collect(),
        };
        let mut supervisor = Supervisor::start(&folder, services(&args, &plane, &seat)?, Echo::Everything);
        let outcome = stop.run_until_cancelled(serve(&args, &plane, &seat, &mut supervisor)).await;
        supervisor.stop().await;
        outcome.unwrap_or(Ok(()))
    };
    let outcome = served.await;
    folder.end_run()?;
    outcome
}

/// Returns only if the services cannot start.
async fn serve(args: &Args, plane: &ControlPlane, seat: &Seat, supervisor: &mut Supervisor) -> Result<()> {
    let upkeep = Upkeep::new(plane, seat)?;
    let start = async {
        tokio::select! {
            () = upkeep.until_ready() => supervisor.report_exits(),
            failure = supervisor.failure_to_start() => return Err(failure),
        }
        upkeep.note_servers().await?;
        announce(args, plane, seat)?;
        match upkeep.follow_cluster().await {}
    };
    let certified = [Role::Store, Role::Apiserver, Role::ControllerManager].map(|role| (role, 0));
    tokio::select! {
        failed = start => failed,
        () = plane.keep_renewed(&certified, || upkeep.apiservers()) => Ok(()),
    }
}

fn services(args: &Args, plane: &ControlPlane, seat: &Seat) -> Result<Vec<Service>> {
    let listen = |address: SocketAddr| SocketAddr::new(args.listen_ip(address.ip()), address.port()).to_string();
    let own_first = |own: SocketAddr, others: &[String]| [&[own.to_string()], others].concat().join(",");
    let mut store = plane.service(
        Role::Store,
        0,
        &[
            ("--id", &seat.member_id.to_string()),
            ("--listen", &listen(seat.store)),
            ("--advertise", &seat.store.to_string()),
        ],
    )?;
    // With a member to join, one that has lost its disk cannot found a second cluster.
    store.arguments.extend(seat.other_stores.first().map(|address| format!("--join={address}").into()));
    let apiserver = plane.service(
        Role::Apiserver,
        0,
        &[
            ("--listen", &listen(seat.address)),
            ("--advertise", &seat.address.to_string()),
            ("--store", &own_first(seat.store, &seat.other_stores)),
        ],
    )?;
    let controller_manager = plane.service(
        Role::ControllerManager,
        0,
        &[("--name", &seat.name), ("--apiserver", &own_first(seat.address, &seat.other_apiservers))],
    )?;
    Ok(vec![store, apiserver, controller_manager])
}

fn announce(args: &Args, plane: &ControlPlane, seat: &Seat) -> Result<()> {
    println!("Kelpie is ready at https://{}, as member {}.", seat.address, seat.member_id);
    println!("  export KUBECONFIG={}", plane.folder.kubeconfig().display());
    let record = plane.folder.record()?;
    for (role, what) in
        [(Joiner::Server, "a server"), (Joiner::Agent, "a node")].into_iter().filter(|_| !args.no_join_commands)
    {
        let Invitation { expires, command, .. } = Invitation::new(&record, &plane.authority, role, None)?;
        println!("To add {what}, run this on it before {expires}:\n  {command}");
    }
    println!("`kelpie token --data-dir {}` makes tokens for joining.", plane.folder.root().display());
    Ok(())
}
