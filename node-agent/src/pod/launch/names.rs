//! A pod's host name, and the files by which it resolves other names.

use std::fmt::Write;
use std::net::IpAddr;

use crate::machine;
use crate::network::{self, DOMAIN as CLUSTER_DOMAIN};
use crate::node::Node;
use crate::pod::spec::{DnsConfig, PodSpec};
use crate::runtime::PodId;

const MAX_HOSTNAME_BYTES: usize = 63;

fn short_name(pod: &PodId, spec: &PodSpec) -> String {
    let name = if spec.hostname.is_empty() { &pod.name } else { &spec.hostname };
    name[..name.floor_char_boundary(MAX_HOSTNAME_BYTES)].trim_end_matches(['-', '.']).into()
}

fn full_name(pod: &PodId, spec: &PodSpec) -> Option<String> {
    let PodSpec { subdomain, .. } = spec;
    (!subdomain.is_empty())
        .then(|| format!("{}.{subdomain}.{}.svc.{CLUSTER_DOMAIN}", short_name(pod, spec), pod.namespace))
}

pub fn hostname(pod: &PodId, spec: &PodSpec) -> String {
    full_name(pod, spec).filter(|_| spec.set_hostname_as_fqdn).unwrap_or_else(|| short_name(pod, spec))
}

/// `ip` is `None` on the host's network.
pub fn hosts(pod: &PodId, spec: &PodSpec, ip: Option<IpAddr>) -> String {
    let mut text = match ip {
        Some(ip) => {
            let names: Vec<String> = full_name(pod, spec).into_iter().chain([short_name(pod, spec)]).collect();
            format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{ip}\t{}\n", names.join("\t"))
        }
        None => machine::read("/etc/hosts") + "\n",
    };
    for alias in &spec.host_aliases {
        let _ = writeln!(text, "{}\t{}", alias.ip, alias.hostnames.join("\t"));
    }
    text
}

pub fn resolv_conf(node: &Node, pod: &PodId, spec: &PodSpec) -> String {
    let mut resolver = match spec.dns_policy.as_str() {
        "None" => Resolver::default(),
        _ if node.owner.isolated => Resolver::default(),
        _ => Resolver::of_machine(spec.host_network),
    };
    let asks_cluster =
        spec.dns_policy == "ClusterFirstWithHostNet" || (spec.dns_policy == "ClusterFirst" && !spec.host_network);
    if let Some(range) = node.owner.service_range.filter(|_| asks_cluster) {
        let own = [
            format!("{}.svc.{CLUSTER_DOMAIN}", pod.namespace),
            format!("svc.{CLUSTER_DOMAIN}"),
            CLUSTER_DOMAIN.to_owned(),
        ];
        resolver = Resolver {
            servers: vec![network::dns_address(range).to_string()],
            searches: own.into_iter().chain(resolver.searches).collect(),
            // So that `db-0.db.shop.svc` is tried with the search domains first.
            options: vec!["ndots:5".to_owned()],
        };
    }
    if let Some(config) = &spec.dns_config {
        resolver.add(config);
    }
    resolver.to_text()
}

#[derive(Debug, Default)]
struct Resolver {
    servers: Vec<String>,
    searches: Vec<String>,
    options: Vec<String>,
}

impl Resolver {
    /// A server on the machine's loopback is out of a pod's reach. systemd's keeps a list of the real ones.
    fn of_machine(can_reach_loopback: bool) -> Self {
        let usable = |path| {
            let mut resolver = Self::parse(&machine::read(path));
            resolver
                .servers
                .retain(|server| can_reach_loopback || server.parse().is_ok_and(|ip: IpAddr| !ip.is_loopback()));
            (!resolver.servers.is_empty()).then_some(resolver)
        };
        usable("/etc/resolv.conf").or_else(|| usable("/run/systemd/resolve/resolv.conf")).unwrap_or_default()
    }

    fn parse(text: &str) -> Self {
        let mut resolver = Self::default();
        for mut words in text.lines().map(|line| line.split_whitespace().map(String::from)) {
            match words.next().as_deref() {
                Some("nameserver") => resolver.servers.extend(words.next()),
                Some("search") => resolver.searches = words.collect(),
                Some("options") => resolver.options.extend(words),
                _ => {}
            }
        }
        resolver
    }

    fn add(&mut self, config: &DnsConfig) {
        for (own, more) in [(&mut self.servers, &config.nameservers), (&mut self.searches, &config.searches)] {
            own.retain(|entry| !more.contains(entry));
            own.extend_from_slice(more);
        }
        // Nothing checks these for the API, and a space or a new line in one would make it something else.
        for option in config
            .options
            .iter()
            .filter(|option| !format!("{}{}", option.name, option.value).contains(char::is_whitespace))
        {
            self.options.retain(|own| own.split(':').next() != Some(&option.name));
            self.options.push(if option.value.is_empty() {
                option.name.clone()
            } else {
                format!("{}:{}", option.name, option.value)
            });
        }
    }

    fn to_text(&self) -> String {
        let servers = self.servers.iter().map(|server| format!("nameserver {server}\n"));
        let lists =
            [("search", &self.searches), ("options", &self.options)].into_iter().filter(|(_, list)| !list.is_empty());
        servers.chain(lists.map(|(keyword, list)| format!("{keyword} {}\n", list.join(" ")))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_settings_add_to_the_inherited_ones() {
        let mut resolver = Resolver::parse("# comment\nnameserver 10.0.0.1\nsearch a.test\noptions ndots:5 rotate\n");
        let options = json!([{"name": "ndots", "value": "2"}, {"name": "x\nnameserver", "value": "10.0.0.9"}]);
        resolver.add(
            &DnsConfig::deserialize(json!({"nameservers": ["10.0.0.2"], "searches": ["b.test"], "options": options}))
                .unwrap(),
        );
        assert_eq!(
            resolver.to_text(),
            "nameserver 10.0.0.1\nnameserver 10.0.0.2\nsearch a.test b.test\noptions rotate ndots:2\n"
        );
    }
}
