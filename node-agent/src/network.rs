//! A machine's share of the cluster network: Service rules, DNS, and routes to the pods of other machines.
//!
//! Several agents may share a machine. One of them owns all of this at a time, and another takes over
//! if it dies. The rules live in the kernel, so traffic keeps flowing meanwhile.

mod bridge;
mod bystander;
mod dns;
mod routes;
mod rules;
mod services;
#[cfg(test)]
mod tests;
mod tools;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use ipnet::Ipv4Net;
use kelpie_api::{Key, kinds};
use kelpie_client::{Backoff, Client, Feed, Subscription, Update, View};
use tokio::sync::watch;

pub(crate) use self::bridge::{allow_hairpins, prepare_bridge, route_services};
pub use self::bystander::{remove_routes, route_to_pods};
pub(crate) use self::dns::DOMAIN;
use self::routes::Machines;
use self::rules::Table;
use crate::machine;

const TAKEOVER_POLL: Duration = Duration::from_millis(250);
/// Nothing tells us when a firewall reload wipes the rules, so we look this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(10) };

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub cluster: String,
    pub node: String,
    pub service_range: Ipv4Net,
    /// Pods take their addresses from their node's range, and it is for us to route and masquerade them.
    /// Docker does both by itself, within one machine.
    pub routed: bool,
    /// Pods get no route out.
    pub isolated: bool,
    /// Where to send questions about names outside the cluster. Empty to refuse them.
    pub resolvers: Vec<SocketAddr>,
}

/// Where pods find the cluster's DNS. A Service that is given this address takes over.
pub(crate) fn dns_address(service_range: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from(u32::from(service_range.network()).saturating_add(10))
}

/// The name servers that this machine uses.
pub(crate) fn host_resolvers() -> Vec<SocketAddr> {
    let listed = machine::read("/etc/resolv.conf");
    let addresses = listed.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse::<IpAddr>().ok());
    addresses.map(|address| (address, 53).into()).collect()
}

/// The name of one of a cluster's network devices. Rules match them all by their common start, which also
/// names the cluster's table. The suffix has five bytes at most.
pub(crate) fn interface(cluster: &str, suffix: &str) -> String {
    format!("kp{:08x}{suffix}", digest(cluster))
}

/// FNV-1a. It must never change, since it is how a later version finds what an earlier one left.
fn digest(cluster: &str) -> u32 {
    cluster.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// Whether this process can set up Services and DNS; if not, why, and the remedy.
pub async fn check_networking() -> Result<(), String> {
    for (program, arguments, package) in [("nft", ["list", "tables"], "nftables"), ("ip", ["link", "show"], "iproute2")]
    {
        tools::run(program, &arguments).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("there is no `{program}` program; install {package}"),
            _ => "changing firewall rules is not permitted; run as root".to_owned(),
        })?;
    }
    Ok(())
}

/// Removes all that [`run`] has set up for a cluster. Nothing can have been where that is not possible.
pub(crate) async fn remove(cluster: &str) -> io::Result<()> {
    if check_networking().await.is_err() {
        return Ok(());
    }
    routes::remove(cluster).await?;
    bridge::close_docker_firewall(cluster).await;
    tools::nft(&rules::removal(cluster)).await
}

/// Fails while another process on this machine looks after the cluster's network.
fn take_ownership(cluster: &str) -> io::Result<UnixDatagram> {
    machine::try_lock(&format!("network/{cluster}"))
}

/// Waits to become the machine's owner, and then keeps its network in step with the cluster.
pub(crate) async fn run(client: Client, settings: Settings) -> Infallible {
    let _ownership = loop {
        match take_ownership(&settings.cluster) {
            Ok(held) => break held,
            Err(_) => tokio::time::sleep(TAKEOVER_POLL).await,
        }
    };
    let watched = [kinds::SERVICE, kinds::ENDPOINT_SLICE, kinds::NODE].map(|kind| Subscription::to(&kind));
    let mut feed = Feed::new(client, watched);
    let views = watch::Sender::new(feed.next().await.view);
    let mut failures = 0_u32;
    loop {
        let started = tokio::time::Instant::now();
        let Err(error) = own(&settings, &mut feed, &views).await;
        failures = if started.elapsed() > RETRY.most { 1 } else { failures.saturating_add(1) };
        tracing::warn!(%error, "the network rules are not as they should be; installing them afresh");
        tokio::time::sleep(RETRY.after(failures)).await;
    }
}

async fn own(settings: &Settings, feed: &mut Feed, views: &watch::Sender<View>) -> io::Result<Infallible> {
    let dns = dns::Server::bind(views.subscribe(), settings.resolvers.clone()).await?;
    let view = views.borrow().clone();
    let mut machine = Machine::install(settings, dns.ports()?, &view).await?;
    let follow = async {
        let mut checks = tokio::time::interval_at(tokio::time::Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        loop {
            let first = tokio::select! {
                update = feed.next() => update,
                _ = checks.tick() => {
                    machine.check().await?;
                    continue;
                }
            };
            // All that arrived while the last change was being installed forms the next.
            let updates: Vec<Update> = std::iter::once(first)
                .chain(std::iter::from_fn(|| futures_util::FutureExt::now_or_never(feed.next())).take(1000))
                .collect();
            let view = &updates[updates.len() - 1].view;
            views.send_replace(view.clone());
            machine.update(view, updates.iter().flat_map(|update| update.changes.iter())).await?;
        }
    };
    tokio::select! {
        failed = follow => failed,
        never = dns.serve() => match never {},
    }
}

/// What has been installed on this machine.
struct Machine<'a> {
    settings: &'a Settings,
    table: Table,
    machines: Machines,
}

impl<'a> Machine<'a> {
    /// Replaces whatever an earlier owner left, in one step, so that no packet meets half of it.
    async fn install(settings: &'a Settings, dns: dns::Ports, view: &View) -> io::Result<Self> {
        let (machines, mut table) = (Machines::of(view, &settings.node), Table::new(settings, dns));
        table.set_pod_ranges(&machines.pod_ranges);
        table.lost_ranges.clone_from(&machines.lost_ranges);
        let all = view.objects_of(&kinds::SERVICE).map(|service| service.meta.key());
        table.set_services(all.map(|key| (services::frontends(view, &key, &machines.local), key)));
        table.commit().await?;
        bridge::open_docker_firewall(settings).await?;
        if settings.routed {
            routes::install(&settings.cluster, &machines).await?;
        }
        Ok(Self { settings, table, machines })
    }

    async fn update(&mut self, view: &View, changes: impl Iterator<Item = &kelpie_client::Change>) -> io::Result<()> {
        let (mut changed, mut nodes_changed) = (BTreeSet::<Key>::new(), false);
        for change in changes {
            nodes_changed |= routes::is_relevant(change);
            changed.extend(change.versions().filter_map(|object| services::service_of(object)));
        }
        if nodes_changed {
            let machines = Machines::of(view, &self.settings.node);
            if machines.local != self.machines.local {
                changed.extend(view.objects_of(&kinds::SERVICE).map(|service| service.meta.key()));
            }
            if machines.pod_ranges != self.machines.pod_ranges {
                self.table.set_pod_ranges(&machines.pod_ranges);
            }
            self.table.lost_ranges.clone_from(&machines.lost_ranges);
            self.machines = machines;
        }
        self.table
            .set_services(changed.into_iter().map(|key| (services::frontends(view, &key, &self.machines.local), key)));
        self.table.commit().await?;
        if nodes_changed && self.settings.routed {
            routes::install(&self.settings.cluster, &self.machines).await?;
        }
        Ok(())
    }

    async fn check(&self) -> io::Result<()> {
        self.table.check().await?;
        bridge::open_docker_firewall(self.settings).await?;
        if self.settings.routed { routes::install(&self.settings.cluster, &self.machines).await } else { Ok(()) }
    }
}
