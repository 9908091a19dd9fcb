//! Routes to the pods of other machines: plain where a machine is on one of our segments, and through
//! VXLAN otherwise, since routers know nothing of pod addresses and most clouds drop them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kelpie_api::node::Node;
use kelpie_api::{Key, Name};
use kelpie_client::{Change, Ref, View};
use serde::Deserialize;

use super::{digest, interface, tools};

/// Marks routes as Kelpie's; their metric says of which cluster.
const ROUTE_PROTOCOL: u8 = 107;
/// The one that IANA assigns.
const VXLAN_PORT: u16 = 4789;

/// Where the cluster's nodes are.
#[derive(Debug, Default, PartialEq)]
pub struct Machines {
    /// The nodes on this machine.
    pub local: BTreeSet<Name>,
    pub pod_ranges: BTreeSet<Ipv4Net>,
    /// Those of nodes that are not ready.
    pub lost_ranges: BTreeSet<Ipv4Net>,
    own_address: Option<Ipv4Addr>,
    own_range: Option<Ipv4Net>,
    /// The machine that has each range that is not on this one.
    remote: BTreeMap<Ipv4Net, Ipv4Addr>,
}

fn place(node: Ref<Node>) -> (Option<Ipv4Addr>, Option<Ipv4Net>) {
    let internal = node.status.addresses.iter().filter(|address| address.kind == "InternalIP");
    let range = node.spec.pod_cidr.parse().ok().map(|range: Ipv4Net| range.trunc());
    (internal.filter_map(|address| address.address.parse().ok()).next(), range)
}

fn lost_range(node: Ref<Node>) -> Option<Ipv4Net> {
    place(node).1.filter(|_| !node.is_ready())
}

/// Whether a node has come, gone, moved, failed or recovered.
pub fn is_relevant(change: &Change) -> bool {
    let [before, after] =
        [change.before(), change.after()].map(|node| node?.cast().map(|it| (place(it), lost_range(it))));
    before != after
}

impl Machines {
    pub fn of(view: &View, own_node: &str) -> Self {
        let (own_address, own_range) = view.get(&Key::cluster(own_node)).map(place).unwrap_or_default();
        Self::seen_from(view, own_address, own_range)
    }

    pub fn has_remote(&self) -> bool {
        !self.remote.is_empty()
    }

    /// Without a range of its own, a machine has no end for a tunnel, and reaches only its own segments.
    pub fn seen_from(view: &View, own_address: Option<Ipv4Addr>, own_range: Option<Ipv4Net>) -> Self {
        let mut machines = Self { own_address, own_range, ..Self::default() };
        for node in view.list::<Node>() {
            let (address, range) = place(node);
            machines.pod_ranges.extend(range);
            machines.lost_ranges.extend(lost_range(node));
            if address == own_address {
                machines.local.insert(node.meta.name.clone());
            } else {
                // Simulated nodes are in 240.0.0.0/4.
                let is_reachable = |address: &Ipv4Addr| !address.is_loopback() && address.octets()[0] < 240;
                machines.remote.extend(range.zip(address.filter(is_reachable)));
            }
        }
        machines
    }
}

/// Safe to repeat: it compares with what the kernel has.
pub async fn install(cluster: &str, machines: &Machines) -> io::Result<()> {
    let segments = tools::addresses(None).await?;
    let is_near = |machine: &Ipv4Addr| segments.iter().any(|segment| segment.contains(machine));
    let (device, tag) = (interface(cluster, "vx"), tag(cluster));

    let mut stale = installed(cluster).await?;
    let (mut ip, mut bridge) = (String::new(), String::new());
    let mut tunnel = None;
    for (range, machine) in &machines.remote {
        stale.remove(range);
        if is_near(machine) {
            let _ = writeln!(ip, "route replace {range} via {machine} {tag}");
        } else if let Some(own) = machines.own_address.zip(machines.own_range) {
            // Both ends derive the address and the MAC of a tunnel's end from the node's range, so they
            // have nothing to tell each other.
            let (far_end, mac) = (range.network(), mac(*range));
            let _ = writeln!(ip, "neighbour replace {far_end} lladdr {mac} dev {device} nud permanent");
            let _ = writeln!(ip, "route replace {range} via {far_end} dev {device} onlink {tag}");
            let _ = writeln!(bridge, "fdb replace {mac} dev {device} dst {machine} self permanent");
            tunnel = Some(own);
        }
    }
    for range in stale {
        let _ = writeln!(ip, "route delete {range} {tag}");
    }
    if let Some((address, range)) = tunnel {
        ensure_tunnel(cluster, address, range).await?;
    }
    tools::batch("bridge", &bridge).await?;
    tools::batch("ip", &ip).await
}

pub async fn remove(cluster: &str) -> io::Result<()> {
    let mut lines: String =
        installed(cluster).await?.iter().map(|range| format!("route delete {range} {}\n", tag(cluster))).collect();
    let device = interface(cluster, "vx");
    if tunnel(&device).await.is_some() {
        let _ = writeln!(lines, "link delete {device}");
    }
    tools::batch("ip", &lines).await
}

async fn ensure_tunnel(cluster: &str, address: Ipv4Addr, range: Ipv4Net) -> io::Result<()> {
    let (device, mac) = (interface(cluster, "vx"), mac(range));
    let mut lines = String::new();
    let found = tunnel(&device).await;
    let is_right = |link: &serde_json::Value| {
        link["address"] == mac && link["linkinfo"]["info_data"]["local"] == address.to_string()
    };
    if !found.as_ref().is_some_and(is_right) {
        lines.extend(found.map(|_| format!("link delete {device}\n")));
        let id = digest(cluster) & 0xff_ffff;
        let _ = writeln!(
            lines,
            "link add {device} address {mac} mtu 1450 type vxlan id {id} local {address} dstport {VXLAN_PORT} nolearning"
        );
    }
    let _ = writeln!(lines, "address replace {}/32 dev {device}\nlink set {device} up", range.network());
    tools::batch("ip", &lines).await
}

async fn tunnel(device: &str) -> Option<serde_json::Value> {
    tools::ip_query(&format!("-details link show {device}")).await.ok()?.pop()
}

async fn installed(cluster: &str) -> io::Result<BTreeSet<Ipv4Net>> {
    #[derive(Deserialize)]
    struct Route {
        dst: String,
        metric: Option<u32>,
    }
    // A namespace that has never had a route has no main table to list.
    let routes = tools::ip_query::<Route>(&format!("route show table all protocol {ROUTE_PROTOCOL}")).await?;
    let ours = routes.iter().filter(|route| route.metric == Some(metric(cluster)));
    Ok(ours.filter_map(|route| route.dst.parse().ok()).collect())
}

fn metric(cluster: &str) -> u32 {
    digest(cluster) | 1
}

fn tag(cluster: &str) -> String {
    format!("protocol {ROUTE_PROTOCOL} metric {}", metric(cluster))
}

fn mac(range: Ipv4Net) -> String {
    let [a, b, c, d] = range.network().octets();
    format!("02:6b:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}
