//! The cluster's names, computed from its Services and their endpoints on each question.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use hickory_proto::op::Query;
use hickory_proto::rr::rdata::{CNAME, PTR, SOA, SRV};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use kelpie_api::Key;
use kelpie_client::View;

use crate::network::services::{Endpoint, Port, Protocol, Service, slices_of};

pub(crate) const DOMAIN: &str = "cluster.local";
/// Short, because the answer for a headless Service changes whenever a pod does.
const TTL_SECONDS: u32 = 5;
/// Aliases may form a loop.
const MAX_ALIASES: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Lookup {
    /// The name is not the cluster's.
    Foreign,
    NoSuchName,
    /// Empty if the name exists with other types of record only. The last record may be an alias for a
    /// name outside the cluster.
    Found {
        records: Vec<Record>,
        continues_at: Option<Name>,
    },
}

pub fn look_up(view: &View, query: &Query) -> Lookup {
    let (mut name, mut records) = (query.name.clone(), Vec::new());
    while records.len() < MAX_ALIASES {
        let text = name.to_ascii().to_ascii_lowercase();
        let text = text.trim_end_matches('.');
        let inside = text.strip_suffix(DOMAIN).filter(|rest| rest.is_empty() || rest.ends_with('.'));
        let data = match (inside, reverse(view, &name)) {
            (Some(rest), _) => forward(view, &rest.split_terminator('.').collect::<Vec<_>>()),
            (None, Some(pointer)) => Some(vec![pointer]),
            (None, None) if records.is_empty() => return Lookup::Foreign,
            (None, None) => return Lookup::Found { records, continues_at: Some(name) },
        };
        let record = |data| Record::from_rdata(name.clone(), TTL_SECONDS, data);
        match data.as_deref() {
            None if records.is_empty() => return Lookup::NoSuchName,
            Some([alias @ RData::CNAME(target)]) if query.query_type != RecordType::CNAME => {
                records.push(record(alias.clone()));
                name = target.0.clone();
            }
            _ => {
                let wanted = |data: &RData| [data.record_type(), RecordType::ANY].contains(&query.query_type);
                records.extend(data.into_iter().flatten().filter(wanted).map(record));
                break;
            }
        }
    }
    Lookup::Found { records, continues_at: None }
}

/// Tells resolvers how long they may remember that something does not exist.
pub fn start_of_authority() -> Record {
    let zone = absolute(DOMAIN).unwrap_or_default();
    let authority = SOA::new(zone.clone(), zone.clone(), 1, 7200, 1800, 86400, TTL_SECONDS);
    Record::from_rdata(zone, TTL_SECONDS, RData::SOA(authority))
}

/// All the data of the name that has these labels before the domain; `None` if there is no such name.
fn forward(view: &View, labels: &[&str]) -> Option<Vec<RData>> {
    let (prefix, key) = match *labels {
        [] => return Some(vec![start_of_authority().data]),
        // Denying these would deny every name below them.
        ["svc" | "pod"] | [_, "pod"] => return Some(vec![]),
        [namespace, "svc"] => return view.in_namespace::<Service>(namespace).next().map(|_| vec![]),
        [dashed, _, "pod"] => return Some(vec![address(dashed.replace('-', ".").parse().ok()?)]),
        [ref prefix @ .., service, namespace, "svc"] => (prefix, Key::new(namespace, service)),
        _ => return None,
    };
    let spec = &view.get::<Service>(&key)?.value.spec;
    if !spec.external_name.is_empty() {
        return prefix.is_empty().then_some(vec![RData::CNAME(CNAME(absolute(&spec.external_name)?))]);
    }
    let (slices, own_name) = (slices_of(view, &key), service_name(&key));
    let ready = || {
        slices
            .iter()
            .flat_map(|slice| slice.value.endpoints.iter().map(move |it| (slice, it)))
            .filter(|(_, it)| it.is_ready())
    };
    let addresses = |host: Option<&str>| {
        let chosen = ready().filter(|(_, endpoint)| host.is_none_or(|host| host == host_name(endpoint)));
        chosen
            .filter_map(|(_, endpoint)| endpoint.address())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(address)
            .collect()
    };
    let located = |port: &Port, host: &str| Some(RData::SRV(SRV::new(0, 100, port.port, absolute(host)?)));
    let locations = |wanted: &dyn Fn(&Port) -> bool| -> Vec<RData> {
        if spec.cluster_ip != "None" {
            return spec.ports.iter().filter(|port| wanted(port)).filter_map(|port| located(port, &own_name)).collect();
        }
        let offers = ready().flat_map(|(slice, endpoint)| slice.value.ports.iter().map(move |port| (port, endpoint)));
        offers
            .filter(|(port, _)| wanted(port))
            .filter_map(|(port, it)| located(port, &format!("{}.{own_name}", host_name(it))))
            .collect()
    };
    let data: Vec<RData> = match *prefix {
        [] => [spec.cluster_ip.parse().map_or_else(|_| addresses(None), |ip| vec![address(ip)]), locations(&|_| true)]
            .concat(),
        [host] => addresses(Some(host)),
        [name, protocol] => {
            locations(&|port| name == format!("_{}", port.name) && protocol == format!("_{}", Protocol::of(port)))
        }
        _ => vec![],
    };
    (!data.is_empty()).then_some(data)
}

/// Reverse questions are rare enough for a scan.
fn reverse(view: &View, name: &Name) -> Option<RData> {
    let ipnet::IpNet::V4(asked) = name.parse_arpa_name().ok().filter(|range| range.prefix_len() == 32)? else {
        return None;
    };
    let found = view.list::<Service>().find_map(|service| {
        let key = service.meta.key();
        if service.spec.cluster_ip != "None" {
            return (service.spec.cluster_ip.parse() == Ok(asked.addr())).then(|| service_name(&key));
        }
        let slices = slices_of(view, &key);
        let mut endpoints = slices.iter().flat_map(|slice| &slice.value.endpoints);
        let endpoint = endpoints.find(|endpoint| endpoint.is_ready() && endpoint.address() == Some(asked.addr()))?;
        Some(format!("{}.{}", host_name(endpoint), service_name(&key)))
    });
    Some(RData::PTR(PTR(absolute(&found?)?)))
}

fn service_name(key: &Key) -> String {
    format!("{}.{}.svc.{DOMAIN}", key.name, key.namespace)
}

fn host_name(endpoint: &Endpoint) -> String {
    match endpoint.address() {
        Some(address) if endpoint.hostname.is_empty() => address.to_string().replace('.', "-"),
        _ => endpoint.hostname.to_string(),
    }
}

fn address(address: Ipv4Addr) -> RData {
    RData::A(address.into())
}

fn absolute(name: &str) -> Option<Name> {
    Name::from_ascii(format!("{}.", name.trim_end_matches('.'))).ok()
}

#[cfg(test)]
mod tests {
    use RecordType::{A, AAAA, PTR, SRV};
    use kelpie_api::kinds;
    use kelpie_client::testing::Model;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_name_resolves() {
        let mut model = Model::default();
        let ports = json!([{"name": "main", "port": 80}]);
        for (name, spec) in [
            ("web", json!({"clusterIP": "10.96.0.7", "ports": ports})),
            ("db", json!({"clusterIP": "None", "ports": ports})),
            ("empty", json!({"clusterIP": "None"})),
            ("alias", json!({"externalName": "web.shop.svc.cluster.local"})),
            ("loop", json!({"externalName": "loop.shop.svc.cluster.local."})),
        ] {
            model.create(&kinds::SERVICE, json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec}));
        }
        let slice = json!({
            "metadata": {"name": "db-1", "namespace": "shop", "labels": {"kubernetes.io/service-name": "db"}},
            "ports": [{"name": "main", "port": 6379}],
            "endpoints": [
                {"addresses": ["10.0.0.1"], "hostname": "db-0"},
                {"addresses": ["10.0.0.2"]},
                {"addresses": ["10.0.0.3"], "hostname": "db-2", "conditions": {"ready": false}},
            ],
        });
        model.create(&kinds::ENDPOINT_SLICE, slice);

        let looping = ["loop.shop.svc.@"; MAX_ALIASES].join(", ");
        for (name, kind, want) in [
            ("WEB.shop.svc.@", A, "10.96.0.7"),
            ("web.shop.svc.@", AAAA, ""),
            ("_main._tcp.web.shop.svc.@", SRV, "0 100 80 web.shop.svc.@"),
            ("_main._udp.web.shop.svc.@", SRV, "no such name"),
            ("db.shop.svc.@", A, "10.0.0.1, 10.0.0.2"),
            ("db.shop.svc.@", SRV, "0 100 6379 db-0.db.shop.svc.@, 0 100 6379 10-0-0-2.db.shop.svc.@"),
            ("db-0.db.shop.svc.@", A, "10.0.0.1"),
            ("db-2.db.shop.svc.@", A, "no such name"),
            ("empty.shop.svc.@", A, "no such name"),
            ("web.other.svc.@", A, "no such name"),
            ("example.test.@", A, "no such name"),
            ("shop.svc.@", A, ""),
            ("10-0-0-9.shop.pod.@", A, "10.0.0.9"),
            ("alias.shop.svc.@", A, "web.shop.svc.@, 10.96.0.7"),
            ("loop.shop.svc.@", A, looping.as_str()),
            ("7.0.96.10.in-addr.arpa.", PTR, "web.shop.svc.@"),
            ("1.0.0.10.in-addr.arpa.", PTR, "db-0.db.shop.svc.@"),
            ("9.0.0.10.in-addr.arpa.", PTR, "foreign"),
            ("notcluster.local.", A, "foreign"),
        ] {
            let query = Query::query(Name::from_ascii(name.replace('@', "cluster.local.")).unwrap(), kind);
            let found = match look_up(model.view(), &query) {
                Lookup::Foreign => "foreign".to_owned(),
                Lookup::NoSuchName => "no such name".to_owned(),
                Lookup::Found { records, .. } => {
                    records.iter().map(|it| it.data.to_string()).collect::<Vec<_>>().join(", ")
                }
            };
            assert_eq!(found.replace("cluster.local.", "@"), want, "{name} {kind}");
        }
    }
}
