//! Addresses and node ports for Services.
//!
//! Each one in use is a *claim*: a store key of its own, written and removed in the Service's
//! transaction. So none is ever given twice, none leaks, and there is no allocator to repair.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use kelpie_api::json::Json;
use kelpie_api::{Cause, CauseKind, Status};
use serde_json::{Value, json};

use super::Draft;

const NODE_PORTS: RangeInclusive<u32> = 30_000..=32_767;
/// Both begin with [`crate::cache::CLAIM_PREFIX`].
const ADDRESS_CLAIMS: &str = "~address/";
const PORT_CLAIMS: &str = "~port/";

fn address_claim(address: u32) -> String {
    format!("{ADDRESS_CLAIMS}{}", Ipv4Addr::from(address))
}

fn port_claim(port: u32) -> String {
    format!("{PORT_CLAIMS}{port}")
}

fn claims(service: &Value) -> BTreeSet<String> {
    let spec = &service["spec"];
    let address = spec["clusterIP"].text().parse::<Ipv4Addr>().map(|address| address_claim(address.into()));
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ports.filter_map(node_port).map(port_claim).chain(address).collect()
}

fn node_port(value: &Value) -> Option<u32> {
    u32::try_from(value.int()).ok().filter(|&port| port != 0)
}

pub(super) fn release(service: &Value, draft: &mut Draft) {
    claims(service).into_iter().for_each(|claim| draft.remove(claim));
}

/// Fills in what the Service needs, claims that, and frees what it no longer uses. Returns what it asked
/// for and cannot have.
pub(super) fn allocate(
    range: Ipv4Net,
    new: &mut Value,
    old: Option<&Value>,
    draft: &mut Draft,
) -> Result<Vec<Cause>, Status> {
    let mut allocator = Allocator { draft, held: old.map(claims).unwrap_or_default(), causes: Vec::new() };
    let (metadata, own) = (&new["metadata"], claims(new));
    let holder = format!("{}/{}", metadata["namespace"].text(), metadata["name"].text());
    // A Service that exists already is refused as such, and not for asking for its own address.
    if let Some(twin) =
        allocator.draft.snapshot.get(&kelpie_api::kinds::SERVICE, metadata["namespace"].text(), metadata["name"].text())
    {
        allocator.held.extend(claims(&twin.lean_value()));
    }
    let spec = new.member_mut("spec");
    if spec["type"] != "ExternalName" {
        allocator.address(range, spec)?;
    }
    if spec["type"] == "NodePort" || spec["type"] == "LoadBalancer" {
        allocator.ports(spec, own)?;
    }
    let (Allocator { draft, held, causes }, wanted) = (allocator, claims(new));
    wanted.difference(&held).for_each(|claim| draft.claim(claim.clone(), &holder));
    held.difference(&wanted).for_each(|claim| draft.remove(claim.clone()));
    Ok(causes)
}

struct Allocator<'a> {
    draft: &'a mut Draft,
    /// What the Service had before this write.
    held: BTreeSet<String>,
    causes: Vec<Cause>,
}

impl Allocator<'_> {
    fn is_free(&self, claim: &str) -> bool {
        self.held.contains(claim) || self.draft.snapshot.revision_of(claim).0 == 0
    }

    /// A random choice, so that writers at the same moment seldom collide. The low end of the range, where
    /// people pick well-known values by hand, is used last.
    fn pick(&self, range: RangeInclusive<u32>, usable: impl Fn(u32) -> bool) -> Option<u32> {
        let (first, last) = range.into_inner();
        let by_hand = first.saturating_add((last.checked_sub(first)? / 16).min(256));
        let start = fastrand::u32(by_hand..=last);
        (start..=last).chain((first..start).rev()).find(|&candidate| usable(candidate))
    }

    fn address(&mut self, range: Ipv4Net, spec: &mut Value) -> Result<(), Status> {
        let headless = spec["clusterIP"] == "None";
        let unselective = headless && spec["selector"].entries().next().is_none();
        if !unselective {
            self.check_single_stack(spec);
        }
        let (first, last) = (u32::from(range.network()) + 1, u32::from(range.broadcast()) - 1);
        let written = spec["clusterIP"].text();
        if written.is_empty() && spec["clusterIPs"].items().is_empty() {
            // The first address is kept for the `kubernetes` Service.
            let picked = self.pick(first + 1..=last, |address| self.is_free(&address_claim(address)));
            let picked = picked.ok_or_else(|| Status::internal("failed to allocate a serviceIP: range is full"))?;
            spec["clusterIP"] = json!(Ipv4Addr::from(picked));
        } else if let Ok(address) = written.parse::<Ipv4Addr>().map(u32::from)
            // Validation refuses a change of address, which says more than that the new one is taken.
 && !self.held.iter().any(|claim| claim.starts_with(ADDRESS_CLAIMS))
        {
            let fault = match () {
                () if !(first..=last).contains(&address) => {
                    format!("the provided IP ({written}) is not in the valid range. The range of valid IPs is {range}")
                }
                () if !self.is_free(&address_claim(address)) => "provided IP is already allocated".to_owned(),
                () => String::new(),
            };
            if !fault.is_empty() {
                self.refuse("spec.clusterIPs", &json!([written]), &format!("failed to allocate IP {written}: {fault}"));
            }
        }
        if spec["clusterIPs"].items().is_empty() {
            spec["clusterIPs"] = json!([spec["clusterIP"]]);
        }
        Ok(())
    }

    fn check_single_stack(&mut self, spec: &Value) {
        if spec["ipFamilyPolicy"] == "RequireDualStack" {
            self.refuse(
                "spec.ipFamilyPolicy",
                &spec["ipFamilyPolicy"],
                "this cluster is not configured for dual-stack services",
            );
        }
        for (index, family) in spec["ipFamilies"].items().iter().enumerate().filter(|(_, family)| *family == "IPv6") {
            self.refuse(&format!("spec.ipFamilies[{index}]"), family, "not configured on this cluster");
        }
        for (index, address) in
            spec["clusterIPs"].items().iter().enumerate().filter(|(_, address)| address.text().contains(':'))
        {
            self.refuse(&format!("spec.clusterIPs[{index}]"), address, "IPv6 is not configured on this cluster");
        }
    }

    /// `own` is what the Service names itself, which must not be picked for another of its ports.
    fn ports(&mut self, spec: &mut Value, mut own: BTreeSet<String>) -> Result<(), Status> {
        let automatic = spec["type"] == "NodePort" || spec["allocateLoadBalancerNodePorts"] != false;
        for index in 0..spec["ports"].items().len() {
            let ports = spec.items_mut("ports");
            // One port under two protocols shares one node port.
            let sibling =
                ports.iter().find(|other| other["port"] == ports[index]["port"] && other["nodePort"].int() != 0);
            let port = match node_port(&ports[index]["nodePort"]) {
                None if !automatic || ports[index]["nodePort"].int() != 0 => continue,
                None => sibling.and_then(|other| node_port(&other["nodePort"])),
                written => written,
            };
            *ports[index].member_mut("nodePort") =
                json!(self.port(&format!("spec.ports[{index}].nodePort"), port, &mut own)?);
        }
        if spec["type"] == "LoadBalancer"
            && spec["externalTrafficPolicy"] == "Local"
            && spec["healthCheckNodePort"].int() >= 0
        {
            let written = node_port(&spec["healthCheckNodePort"]);
            spec["healthCheckNodePort"] = json!(self.port("spec.healthCheckNodePort", written, &mut own)?);
        }
        Ok(())
    }

    fn port(&mut self, field: &str, written: Option<u32>, own: &mut BTreeSet<String>) -> Result<u32, Status> {
        let Some(port) = written else {
            let picked =
                self.pick(NODE_PORTS, |port| self.is_free(&port_claim(port)) && !own.contains(&port_claim(port)));
            let picked = picked.ok_or_else(|| Status::internal("failed to allocate a nodePort: range is full"))?;
            own.insert(port_claim(picked));
            return Ok(picked);
        };
        if !NODE_PORTS.contains(&port) {
            let (first, last) = NODE_PORTS.into_inner();
            let detail = format!("provided port is not in the valid range. The range of valid ports is {first}-{last}");
            self.refuse(field, &json!(port), &detail);
        } else if !self.is_free(&port_claim(port)) {
            self.refuse(field, &json!(port), "provided port is already allocated");
        }
        Ok(port)
    }

    fn refuse(&mut self, field: &str, value: &Value, detail: &str) {
        self.causes.push(Cause::new(CauseKind::Invalid, field, Some(value), detail));
    }
}
