//! What a pod bridge needs so that Service traffic can cross it.

use std::io;

use ipnet::Ipv4Net;

use super::{Settings, interface, tools};

/// Safe to repeat.
pub(crate) async fn prepare_bridge(name: &str) -> io::Result<()> {
    // Replies between two pods on one bridge must pass connection tracking to get their address back.
    tools::batch("ip", &format!("link set {name} type bridge nf_call_iptables 1\n")).await?;
    // DNS, and the API servers of a local cluster, listen on loopback. The rules let no packet reach it
    // that they did not send there themselves.
    tokio::fs::write(format!("/proc/sys/net/ipv4/conf/{name}/route_localnet"), "1").await
}

/// Lets each pod on the bridge reach itself through a Service, which takes a frame out by the port that it
/// came in by. The CNI plugin does this by itself.
pub(crate) fn allow_hairpins(name: &str) -> io::Result<()> {
    for port in std::fs::read_dir(format!("/sys/class/net/{name}/brif"))? {
        // The port goes when its pod does, which may be now.
        let _ = std::fs::write(port?.path().join("hairpin_mode"), "1");
    }
    Ok(())
}

/// Gives a pod that has no default route a way to Services, and to nothing else.
pub(crate) async fn route_services(pid: i64, service_range: Ipv4Net, bridge: &str) -> io::Result<()> {
    let addresses = tools::addresses(Some(bridge)).await?;
    let gateway = addresses.first().ok_or_else(|| io::Error::other(format!("{bridge} has no address")))?.addr();
    let words = format!("--target {pid} --net ip route replace {service_range} via {gateway}");
    tools::run("nsenter", &words.split(' ').collect::<Vec<_>>()).await.map(drop)
}

/// Where Docker runs, it drops all forwarded traffic that it does not know of, and no other table can
/// overrule that. `DOCKER-USER` is the chain that it keeps for exceptions.
pub async fn open_docker_firewall(settings: &Settings) -> io::Result<()> {
    let Some(installed) = docker_exceptions().await else { return Ok(()) };
    let devices = interface(&settings.cluster, "+");
    let wanted = match (settings.routed, settings.isolated) {
        (true, _) => vec![format!("-i {devices} -j ACCEPT"), format!("-o {devices} -j ACCEPT")],
        (false, false) => vec![format!("-o {devices} -m conntrack --ctstate DNAT -j ACCEPT")],
        (false, true) => vec![],
    };
    for rule in wanted.iter().filter(|rule| !installed.contains(rule)) {
        iptables("-I", rule).await?;
    }
    Ok(())
}

pub async fn close_docker_firewall(cluster: &str) {
    let devices = interface(cluster, "+");
    for rule in docker_exceptions().await.iter().flatten().filter(|rule| rule.split(' ').any(|word| word == devices)) {
        if let Err(error) = iptables("-D", rule).await {
            tracing::warn!(%error, "cannot remove a firewall exception");
        }
    }
}

/// `None` if there is no such chain.
async fn docker_exceptions() -> Option<Vec<String>> {
    let listed = String::from_utf8(iptables("-S", "").await.ok()?).ok()?;
    Some(listed.lines().filter_map(|line| Some(line.strip_prefix("-A DOCKER-USER ")?.to_owned())).collect())
}

async fn iptables(verb: &str, rule: &str) -> io::Result<Vec<u8>> {
    let arguments: Vec<&str> =
        ["--wait", "10", verb, "DOCKER-USER"].into_iter().chain(rule.split_whitespace()).collect();
    tools::run("iptables", &arguments).await
}
