//! Facts about the machine, as Linux tells them.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::thread::CapabilitySet;

/// As Go, and so Kubernetes and image registries, name it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// A lock is held for one or two calls to a runtime.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Empty if it cannot be read.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn memory_figure(meminfo: &str, name: &str) -> u64 {
    let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0u64) << 10
}

/// Bytes in all, and bytes in use.
pub fn memory() -> (u64, u64) {
    let meminfo = read("/proc/meminfo");
    let total = memory_figure(&meminfo, "MemTotal:");
    (total, total.saturating_sub(memory_figure(&meminfo, "MemAvailable:")))
}

/// How long all processors together have been busy since the machine started.
pub fn cpu_time() -> Duration {
    const IDLE_COLUMNS: [usize; 2] = [3, 4];
    let stat = read("/proc/stat");
    let columns =
        stat.split_whitespace().skip(1).take(7).enumerate().filter(|(column, _)| !IDLE_COLUMNS.contains(column));
    let ticks: u64 = columns.filter_map(|(_, ticks)| ticks.parse::<u64>().ok()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// How many more processes and threads could be started.
pub fn free_process_ids() -> Option<u64> {
    let in_use: u64 = read("/proc/loadavg").split_once('/')?.1.split(' ').next()?.parse().ok()?;
    Some(read("/proc/sys/kernel/pid_max").parse::<u64>().ok()?.saturating_sub(in_use))
}

pub fn os_image() -> String {
    let release = read("/etc/os-release");
    release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux").trim_matches('"').to_owned()
}

pub fn has_apparmor() -> bool {
    read("/sys/module/apparmor/parameters/enabled") == "Y"
}

/// In some virtual machines and containers even root lacks CAP_SYS_RESOURCE, and a runtime that asks for it fails.
pub fn can_raise_limits() -> bool {
    rustix::thread::capability_is_in_bounding_set(CapabilitySet::SYS_RESOURCE).unwrap_or(true)
}

/// The address from which this machine reaches `peer`. Connecting a datagram socket sends nothing.
pub async fn address_towards(peer: &str) -> io::Result<IpAddr> {
    let peer = tokio::net::lookup_host(peer).await?.next().ok_or(io::ErrorKind::NotFound)?;
    let socket = std::net::UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

/// This machine's address on the segment of its default route; without such a route, its lowest but loopback.
pub fn primary_address() -> Option<IpAddr> {
    primary_address_in(&read("/proc/net/route"), &read("/proc/net/fib_trie")).map(IpAddr::V4)
}

/// An address as the kernel's table of routes writes it.
fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok().map(u32::from_be)
}

/// The interface to which exactly this range is routed.
pub fn interface_for(range: ipnet::IpNet) -> Option<String> {
    let is = |text, address| hex(text).map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits))) == Some(address);
    read("/proc/net/route").lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, to, _, _, _, _, _, mask, ..] if is(to, range.network()) && is(mask, range.netmask()) => {
            Some(interface.into())
        }
        _ => None,
    })
}

fn primary_address_in(routes: &str, trie: &str) -> Option<Ipv4Addr> {
    let gateway = routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00000000", gateway, ..] => hex(gateway),
        _ => None,
    });
    let entries = trie.lines().zip(trie.lines().skip(1)).filter(|(_, next)| next.trim() == "/32 host LOCAL");
    let own = entries.filter_map(|(line, _)| line.split_whitespace().last()?.parse::<Ipv4Addr>().ok());
    // The nearest to the gateway shares the longest prefix with it.
    own.filter(|address| !address.is_loopback()).min_by_key(|address| address.to_bits() ^ gateway.unwrap_or(0))
}

/// A turn at something that all agents on this machine share. It is a name in the abstract socket
/// namespace, which needs no common folder and is freed even by `kill -9`.
pub fn try_lock(name: &str) -> io::Result<UnixDatagram> {
    let name = format!("kelpie-{}", crate::image::sha256(name.as_bytes()));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub async fn lock(name: &str) -> io::Result<UnixDatagram> {
    let deadline = tokio::time::Instant::now() + LOCK_TIMEOUT;
    loop {
        match try_lock(name) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && tokio::time::Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            taken => return taken.map_err(|error| io::Error::other(format!("cannot take the lock {name}: {error}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_primary_address_is_beside_the_default_gateway() {
        let gateway = u32::from_ne_bytes([10, 1, 0, 1]);
        let routes = format!("Iface Destination Gateway\ndocker0 000011AC 00000000\neth0 00000000 {gateway:08X}\n");
        let trie =
            ["127.0.0.1", "172.17.0.1", "10.1.0.7"].map(|address| format!("  |-- {address}\n     /32 host LOCAL\n"));
        assert_eq!(primary_address_in(&routes, &trie.concat()), Some(Ipv4Addr::new(10, 1, 0, 7)));
        assert_eq!(primary_address_in("Iface Destination Gateway\n", &trie.concat()), Some(Ipv4Addr::new(10, 1, 0, 7)));
        assert_eq!(primary_address_in("Iface Destination Gateway\n", &trie[0]), None);
    }
}
