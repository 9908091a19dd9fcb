//! One node as the scheduler sees it: what it has, what is taken, and whom it admits.

use std::sync::Arc;

use foldhash::HashSet;
use kelpie_api::Name;
use kelpie_api::node::{Effect, Node, TAINT_UNSCHEDULABLE, Taint};
use kelpie_api::pod::{Amounts, ContainerPort, PodSpec};
use kelpie_client::{Object, Ref};

use super::obstacle::Obstacle;
use crate::nodes::ZONE;

/// The load of a resource that is used up.
const FULL: i128 = 1 << 24;

pub type HostId = usize;

/// What a pod takes from its node.
pub struct Demand {
    amounts: Vec<(Name, i64)>,
    ports: Vec<ContainerPort>,
}

impl Demand {
    pub fn of(spec: &PodSpec) -> Self {
        let requests = spec.requests();
        let asked = requests.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name.clone(), amount));
        let ports = spec.long_lived_containers().flat_map(|container| &container.ports);
        Self {
            amounts: asked.chain([(Name::new_static("pods"), 1)]).collect(),
            ports: ports.filter(|port| port.host_port > 0).cloned().collect(),
        }
    }
}

#[derive(Default)]
struct Stock {
    resource: Name,
    allocatable: i128,
    /// Wide, since a pod that names its node may ask for any amount, and must give back exactly that.
    used: i128,
}

#[derive(Default)]
pub struct Host {
    pub name: Name,
    /// `None` if pods name a node that does not exist.
    pub object: Option<Arc<Object>>,
    pub zone: Name,
    /// UIDs.
    pub residents: HashSet<Name>,
    /// Orders nodes from empty to full.
    pub load: u64,
    /// The cluster's clock when anything about it last changed, and when its Node did.
    pub touched: u64,
    pub reshaped: u64,
    stocks: Vec<Stock>,
    ports: Vec<ContainerPort>,
}

impl Host {
    pub fn node(&self) -> Option<Ref<'_, Node>> {
        self.object.as_ref()?.cast()
    }

    pub fn set_node(&mut self, node: Option<Ref<Node>>) {
        self.object = node.map(|node| node.object.clone());
        self.zone = node.and_then(|node| node.meta.labels.get(ZONE)).unwrap_or_default().into();
        self.stocks.iter_mut().for_each(|stock| stock.allocatable = 0);
        for (resource, amount) in node.map(|node| Amounts::from(&node.status.allocatable)).unwrap_or_default().iter() {
            self.stock(resource).allocatable = amount.into();
        }
        self.weigh();
    }

    /// Takes what a pod demands if `sign` is 1, and gives it back if it is -1.
    pub fn charge(&mut self, demand: Demand, sign: i32) {
        for (resource, amount) in &demand.amounts {
            self.stock(resource).used += i128::from(*amount) * i128::from(sign);
        }
        for port in demand.ports {
            match self.ports.iter().position(|held| sign < 0 && *held == port) {
                Some(index) => drop(self.ports.swap_remove(index)),
                None => self.ports.push(port),
            }
        }
        self.weigh();
    }

    pub fn room_for(&self, demand: &Demand) -> Result<(), Obstacle> {
        if demand.ports.iter().any(|wanted| self.ports.iter().any(|held| clash(wanted, held))) {
            return Err(Obstacle::Ports);
        }
        self.shortages(demand).next().map_or(Ok(()), |_| Err(Obstacle::Resources))
    }

    pub fn shortages<'a>(&self, demand: &'a Demand) -> impl Iterator<Item = &'a str> {
        let free = |resource: &Name| {
            let stock = self.stocks.iter().find(|stock| stock.resource == *resource);
            stock.map_or(0, |stock| stock.allocatable - stock.used)
        };
        let short = demand.amounts.iter().filter(move |(resource, amount)| free(resource) < i128::from(*amount));
        short.map(|(resource, _)| resource.as_str())
    }

    fn stock(&mut self, resource: &Name) -> &mut Stock {
        let index = self.stocks.iter().position(|stock| stock.resource == *resource).unwrap_or_else(|| {
            self.stocks.push(Stock { resource: resource.clone(), ..Stock::default() });
            self.stocks.len() - 1
        });
        &mut self.stocks[index]
    }

    /// The scarcest resource counts most, so that a node which is out of one is looked at late.
    fn weigh(&mut self) {
        let common = self.stocks.iter().filter(|stock| matches!(stock.resource.as_str(), "cpu" | "memory" | "pods"));
        let shares = common.map(|stock| (stock.used * FULL / stock.allocatable.max(1)).clamp(0, FULL) as u64);
        let (most, sum) = shares.fold((0, 0), |(most, sum), share| (share.max(most), sum + share));
        self.load = 2 * most + sum;
    }
}

fn clash(a: &ContainerPort, b: &ContainerPort) -> bool {
    let any_address = |port: &ContainerPort| port.host_ip.is_empty() || port.host_ip == "0.0.0.0";
    a.host_port == b.host_port
        && a.protocol == b.protocol
        && (any_address(a) || any_address(b) || a.host_ip == b.host_ip)
}

/// What a pod thinks of a node that admits it, whatever runs there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Appeal {
    /// `PreferNoSchedule` taints that it does not tolerate.
    pub soft_taints: usize,
    pub preference: i64,
}

pub fn appeal(spec: &PodSpec, node: Ref<Node>) -> Result<Appeal, Obstacle> {
    const CORDON: Taint = Taint {
        key: Name::new_static(TAINT_UNSCHEDULABLE),
        value: Name::new_static(""),
        effect: Effect::NoSchedule,
        time_added: None,
    };
    if node.spec.unschedulable && !spec.tolerates(&CORDON) {
        return Err(Obstacle::Cordoned);
    }
    let mut soft_taints = 0;
    for taint in node.spec.taints.iter().filter(|taint| !spec.tolerates(taint)) {
        if taint.effect != Effect::PreferNoSchedule {
            return Err(Obstacle::Taint);
        }
        soft_taints += 1;
    }
    if !spec.selects_node(node.meta) {
        return Err(Obstacle::NodeAffinity);
    }
    let preferred = spec.affinity.iter().flat_map(|affinity| &affinity.node_affinity.preferred);
    let preference =
        preferred.filter(|term| term.preference.matches(node.meta)).map(|term| i64::from(term.weight)).sum();
    Ok(Appeal { soft_taints, preference })
}
