//! The cluster's nftables table. A packet finds its Service by one map lookup, and a change to a Service
//! rewrites that Service's chains alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use kelpie_api::Key;

use super::services::{Backends, Frontend, Protocol};
use super::{Settings, dns, dns_address, interface, tools};

/// The bit of a connection's mark that asks for its source to become this machine. No common tool uses it.
const MASQUERADE: &str = "0x00100000";

fn table_name(cluster: &str) -> String {
    format!("ip kelpie-{}", interface(cluster, ""))
}

/// Adding the table first makes deleting it succeed whether or not it was there.
pub fn removal(cluster: &str) -> String {
    format!("add table {0}\ndelete table {0}\n", table_name(cluster))
}

/// What the table holds once the pending script is committed.
pub struct Table {
    name: String,
    pending: String,
    services: BTreeMap<Key, Vec<Frontend>>,
    frontends: BTreeMap<Frontend, Backends>,
    /// How many frontends lead to each pod.
    pods: BTreeMap<Ipv4Addr, usize>,
    /// UDP frontends that have lost a backend. Their flows never end by themselves.
    stale_flows: Vec<(Frontend, SocketAddrV4)>,
    /// The pod ranges of nodes that are not ready.
    pub lost_ranges: BTreeSet<Ipv4Net>,
    /// Pods in those that no frontend leads to any more. The kernel remembers an unanswered connection to one for two
    /// minutes, and would send its retries, and any new connection from the same port, the same way.
    lost_pods: Vec<Ipv4Addr>,
}

impl Table {
    /// Starts with a script that replaces any earlier table by one without Services.
    pub fn new(settings: &Settings, dns: dns::Ports) -> Self {
        let name = table_name(&settings.cluster);
        let pending = removal(&settings.cluster) + &fixed_rules(&name, settings, dns);
        Self {
            name,
            pending,
            services: BTreeMap::new(),
            frontends: BTreeMap::new(),
            pods: BTreeMap::new(),
            stale_flows: vec![],
            lost_ranges: BTreeSet::new(),
            lost_pods: vec![],
        }
    }

    pub fn set_pod_ranges(&mut self, ranges: &BTreeSet<Ipv4Net>) {
        self.line("flush set", "pod-ranges");
        ranges.iter().for_each(|range| self.line("add element", format_args!("pod-ranges {{ {range} }}")));
    }

    /// A deleted Service has no frontends. They come together because one may take over another's address.
    pub fn set_services(&mut self, changed: impl Iterator<Item = (Vec<(Frontend, Backends)>, Key)>) {
        let mut wanted = BTreeMap::new();
        for (frontends, key) in changed {
            for old in self.services.remove(&key).unwrap_or_default() {
                wanted.entry(old).or_insert(None);
            }
            for (frontend, backends) in frontends {
                self.services.entry(key.clone()).or_default().push(frontend);
                wanted.insert(frontend, Some(backends));
            }
        }
        wanted.into_iter().for_each(|(frontend, backends)| self.set_frontend(frontend, backends));
    }

    fn set_frontend(&mut self, frontend: Frontend, new: Option<Backends>) {
        if self.frontends.get(&frontend) == new.as_ref() {
            return;
        }
        let Frontend { address, protocol, port } = frontend;
        let (map, element, chain) = match address {
            Some(address) => {
                ("cluster-ips", format!("{address} . {protocol} . {port}"), format!("to-{address}-{protocol}-{port}"))
            }
            None => ("node-ports", format!("{protocol} . {port}"), format!("to-node-{protocol}-{port}")),
        };
        let old = self.frontends.remove(&frontend);
        // A frontend without backends is in no map, so its packets go on untranslated and are refused.
        let (was_served, served) = (old.as_ref().is_some_and(is_served), new.as_ref().filter(|new| is_served(new)));
        match (was_served, served) {
            (false, None) => {}
            (false, Some(_)) => {
                self.line("add chain", &chain);
                self.line("add element", format_args!("{map} {{ {element} : goto {chain} }}"));
            }
            (true, Some(_)) => self.line("flush chain", &chain),
            (true, None) => {
                self.line("delete element", format_args!("{map} {{ {element} }}"));
                self.line("delete chain", &chain);
            }
        }
        if let Some(backends) = served {
            self.line("add rule", format_args!("{chain} {}", balance(protocol, backends)));
        }

        let [before, after] =
            [&old, &new].map(|side| side.as_ref().map(|side| side.addresses.clone()).unwrap_or_default());
        after.difference(&before).for_each(|added| self.count_pod(*added.ip(), 1));
        for removed in before.difference(&after) {
            self.count_pod(*removed.ip(), -1);
            self.stale_flows.extend((protocol == Protocol::Udp).then_some((frontend, *removed)));
        }
        self.frontends.extend(new.map(|new| (frontend, new)));
    }

    fn count_pod(&mut self, pod: Ipv4Addr, by: isize) {
        let before = self.pods.remove(&pod).unwrap_or_default();
        let after = before.saturating_add_signed(by);
        if before == 0 || after == 0 {
            self.line(
                if after == 0 { "delete element" } else { "add element" },
                format_args!("hairpins {{ {pod} . {pod} }}"),
            );
        }
        if after == 0 && self.lost_ranges.iter().any(|range| range.contains(&pod)) {
            self.lost_pods.push(pod);
        }
        self.pods.extend((after > 0).then_some((pod, after)));
    }

    fn line(&mut self, verb: &str, rest: impl Display) {
        let _ = writeln!(self.pending, "{verb} {} {rest}", self.name);
    }

    /// After a failure this no longer describes the kernel's table; start again with a new one.
    pub async fn commit(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            tools::nft(&std::mem::take(&mut self.pending)).await?;
        }
        for (frontend, backend) in std::mem::take(&mut self.stale_flows) {
            let words = format!("-D -p udp --dport {} --reply-src {} --dst-nat", frontend.port, backend.ip());
            // It fails if there was no such flow, and without the tool they last until they fall silent.
            let _ = tools::run("conntrack", &words.split(' ').collect::<Vec<_>>()).await;
        }
        for pod in std::mem::take(&mut self.lost_pods) {
            let _ =
                tools::run("conntrack", &["-D", "-p", "tcp", "--state", "SYN_SENT", "--reply-src", &pod.to_string()])
                    .await;
        }
        Ok(())
    }

    /// Fails if the table is gone.
    pub async fn check(&self) -> io::Result<()> {
        tools::nft(&format!("list chain {} refuse\n", self.name)).await
    }
}

fn is_served(backends: &Backends) -> bool {
    !backends.addresses.is_empty()
}

fn balance(protocol: Protocol, backends: &Backends) -> String {
    let numbered = backends.addresses.iter().enumerate();
    let choices: Vec<String> = numbered.map(|(index, to)| format!("{index} : {} . {}", to.ip(), to.port())).collect();
    let mark = if backends.masquerade { format!("ct mark set ct mark | {MASQUERADE} ") } else { String::new() };
    let count = choices.len();
    let pick = if backends.sticky {
        format!("jhash ip saddr mod {count} seed 1")
    } else {
        format!("numgen random mod {count}")
    };
    format!("meta l4proto {protocol} {mark}dnat ip addr . port to {pick} map {{ {} }}", choices.join(", "))
}

fn fixed_rules(table: &str, settings: &Settings, dns: dns::Ports) -> String {
    let (ours, range) = (format!("\"{}\"", interface(&settings.cluster, "*")), settings.service_range);
    let (resolver, mark) = (dns_address(range), format!("ct mark set ct mark | {MASQUERADE}"));
    let leaving = format!("iifname {ours} oifname != {ours} ip daddr != @pod-ranges");
    let (fence, egress) = match (settings.routed, settings.isolated) {
        (false, _) => (String::new(), String::new()),
        (true, true) => (format!("{leaving} ct state != {{ established, related }} goto refuse"), String::new()),
        (true, false) => (String::new(), format!("{leaving} masquerade")),
    };
    format!(
        "table {table} {{
  map cluster-ips {{ type ipv4_addr . inet_proto . inet_service : verdict; }}
  map node-ports {{ type inet_proto . inet_service : verdict; }}
  set hairpins {{ type ipv4_addr . ipv4_addr; }}
  set pod-ranges {{ type ipv4_addr; flags interval; auto-merge; }}

  chain refuse {{
    meta l4proto tcp reject with tcp reset
    reject
  }}
  chain services {{
    ip daddr . meta l4proto . th dport vmap @cluster-ips
    ip daddr {resolver} udp dport 53 dnat to 127.0.0.1:{udp}
    ip daddr {resolver} tcp dport 53 dnat to 127.0.0.1:{tcp}
  }}
  chain arriving {{
    type nat hook prerouting priority -101;
    iifname {ours} ip daddr {range} goto services
    ip daddr != 127.0.0.0/8 fib daddr type local meta l4proto . th dport vmap @node-ports
  }}
  chain from-here {{
    type nat hook output priority -101;
    ip daddr {range} {mark} goto services
    fib daddr type local meta l4proto . th dport vmap @node-ports
  }}
  chain departing {{
    type nat hook postrouting priority 99;
    oifname \"lo\" return
    ct mark & {MASQUERADE} != 0 masquerade fully-random
    ct status dnat ip saddr . ip daddr @hairpins masquerade
    ct status dnat oifname {ours} fib saddr type local masquerade
    {egress}
  }}
  chain passing {{
    type filter hook forward priority -10;
    ip daddr {range} iifname {ours} goto refuse
    {fence}
  }}
  chain sent {{
    type filter hook output priority -10;
    ip daddr {range} goto refuse
  }}
  chain received {{
    type filter hook input priority -10;
    iifname {ours} ip daddr 127.0.0.0/8 ct status ! dnat drop
  }}
}}
",
        udp = dns.udp,
        tcp = dns.tcp,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(name: &str, backends: &[&str]) -> (Vec<(Frontend, Backends)>, Key) {
        let frontend =
            Frontend { address: Some(Ipv4Addr::new(10, 96, 0, name.as_bytes()[0])), protocol: Protocol::Tcp, port: 80 };
        let addresses = backends.iter().map(|backend| backend.parse().unwrap()).collect();
        (vec![(frontend, Backends { addresses, ..Backends::default() })], Key::new("default", name))
    }

    #[test]
    fn a_change_touches_only_its_own_service() {
        let mut table = Table::new(&crate::network::tests::settings("n"), dns::Ports { udp: 1, tcp: 1 });
        let mut script = |changed: Vec<_>| {
            table.pending.clear();
            table.set_services(changed.into_iter());
            let lines = table.pending.lines().map(|line| line.replace(&format!(" {}", table.name), ""));
            lines.map(|line| line.split(" meta").next().unwrap().to_owned()).collect::<Vec<_>>()
        };
        script(vec![service("a", &["10.0.0.1:80"]), service("b", &["10.0.0.1:80", "10.0.0.2:80"])]);
        assert!(script(vec![service("a", &["10.0.0.1:80"])]).is_empty());
        assert_eq!(
            script(vec![service("b", &["10.0.0.2:80"])]),
            ["flush chain to-10.96.0.98-tcp-80", "add rule to-10.96.0.98-tcp-80"]
        );
        assert_eq!(
            script(vec![(vec![], Key::new("default", "a"))]),
            [
                "delete element cluster-ips { 10.96.0.97 . tcp . 80 }",
                "delete chain to-10.96.0.97-tcp-80",
                "delete element hairpins { 10.0.0.1 . 10.0.0.1 }",
            ]
        );
        script(vec![(vec![], Key::new("default", "b"))]);
        assert!(table.services.is_empty() && table.frontends.is_empty() && table.pods.is_empty());
    }
}
