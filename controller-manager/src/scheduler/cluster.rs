//! Which pod sits on which node, bound or only promised, and every sum that follows from that.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use foldhash::HashMap;
use kelpie_api::node::Node;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Name};
use kelpie_client::{Change, Object, Ref, View};

use super::host::{Demand, Host, HostId};
use super::topology::{CensusId, Query, Topology};
use crate::counts::adjust;
use crate::nodes::HOSTNAME;
use crate::volumes::claims_of;

/// What has happened that could let a waiting pod in.
#[derive(Default)]
pub struct News {
    /// A Node came, went, or changed in a way that matters.
    pub nodes: bool,
    pub storage: bool,
    /// A pod that somebody's rules count came or went.
    pub pods: bool,
    /// A pod left each of these.
    pub roomier: BTreeSet<HostId>,
}

/// Where the pods of one controller are.
#[derive(Default)]
pub struct Family {
    pub by_host: HashMap<HostId, u32>,
    pub by_zone: HashMap<Name, u32>,
}

#[derive(Default)]
pub struct Cluster {
    pub topology: Topology,
    pub news: News,
    hosts: Vec<Host>,
    vacant: Vec<HostId>,
    ids: HashMap<Name, HostId>,
    by_hostname: BTreeSet<(Name, HostId)>,
    node_count: usize,
    /// Each host once, at the time of its last change, so that a pool can catch up on what it missed.
    journal: BTreeMap<u64, HostId>,
    clock: u64,
    seats: HashMap<Name, (HostId, Arc<Object>)>,
    families: HashMap<Name, Family>,
    claim_users: HashMap<Key, u32>,
}

impl Cluster {
    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id]
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn node_count(&self) -> usize {
        self.node_count
    }

    pub fn find(&self, name: &str) -> Option<HostId> {
        self.ids.get(name).copied()
    }

    pub fn with_hostname(&self, hostname: &str) -> impl Iterator<Item = HostId> + use<'_> {
        let hostname = Name::new(hostname);
        self.by_hostname.range((hostname.clone(), 0)..=(hostname, HostId::MAX)).map(|(_, id)| *id)
    }

    pub fn clock(&self) -> u64 {
        self.clock
    }

    pub fn touched_since(&self, clock: u64) -> impl Iterator<Item = HostId> {
        self.journal.range(clock + 1..).map(|(_, id)| *id)
    }

    pub fn seat_of(&self, uid: &Name) -> Option<HostId> {
        self.seats.get(uid).map(|(host, _)| *host)
    }

    pub fn family_of(&self, pod: Ref<Pod>) -> Option<&Family> {
        self.families.get(&pod.meta.controller()?.uid)
    }

    pub fn is_claim_used(&self, claim: &Key) -> bool {
        self.claim_users.contains_key(claim)
    }

    pub fn has_news(&self) -> bool {
        let News { nodes, storage, pods, roomier } = &self.news;
        *nodes || *storage || *pods || self.topology.changed || !roomier.is_empty()
    }

    pub fn take_news(&mut self) -> News {
        self.news.pods |= std::mem::take(&mut self.topology.changed);
        std::mem::take(&mut self.news)
    }

    /// Starts to count the pods that a rule is about, unless that is being done.
    pub fn census(&mut self, query: Query, view: &View) -> CensusId {
        let (hosts, seats) = (&self.hosts, &self.seats);
        self.topology.census(query, view, |uid| hosts[seats.get(uid)?.0].node())
    }

    /// How many domains a spread constraint has to fill.
    pub fn domain_count(&mut self, census: CensusId) -> usize {
        self.topology.domain_count(census, self.hosts.iter().filter_map(Host::node))
    }

    /// Makes a host if there is none.
    pub fn host_named(&mut self, name: &Name) -> HostId {
        if let Some(id) = self.find(name) {
            return id;
        }
        let id = self.vacant.pop().unwrap_or(self.hosts.len());
        self.hosts.resize_with(self.hosts.len().max(id + 1), Host::default);
        self.hosts[id].name = name.clone();
        self.ids.insert(name.clone(), id);
        id
    }

    pub fn observe_node(&mut self, change: &Change) {
        let id = self.host_named(&change.object().meta.name);
        let [old, new] = [change.before(), change.after()].map(|node| node?.cast::<Node>());
        if let Some((_, new)) = old.zip(new).filter(|(old, new)| same_for_placement(*old, *new)) {
            self.hosts[id].object = Some(new.object.clone());
            return;
        }
        let hostname = |node: Ref<Node>| Some((node.meta.labels.get(HOSTNAME)?.into(), id));
        if let Some(entry) = old.and_then(hostname) {
            self.by_hostname.remove(&entry);
        }
        self.by_hostname.extend(new.and_then(hostname));
        self.node_count = self.node_count + usize::from(new.is_some()) - usize::from(old.is_some());

        // Its pods may now be in other domains.
        let residents: Vec<_> = self.hosts[id].residents.iter().map(|uid| self.seats[uid].1.clone()).collect();
        residents.iter().filter_map(Object::cast).for_each(|pod| self.count(pod, id, -1));
        self.hosts[id].set_node(new);
        residents.iter().filter_map(Object::cast).for_each(|pod| self.count(pod, id, 1));
        self.topology.forget_domains();
        self.news.nodes = true;
        self.touch(id);
        self.hosts[id].reshaped = self.clock;
        self.vacate_if_unused(id);
    }

    /// Puts a pod on a host, or takes note of a new version of it there.
    pub fn seat(&mut self, pod: Ref<Pod>, id: HostId) {
        let uid = &pod.meta.uid;
        let before = self.seats.insert(uid.clone(), (id, pod.object.clone()));
        let before = before.as_ref().and_then(|(host, old)| Some((*host, old.cast::<Pod>()?)));
        if before.is_some_and(|(host, old)| host == id && same_for_seating(old, pod)) {
            return;
        }
        if let Some((host, old)) = before {
            self.charge(old, host, -1);
        }
        self.charge(pod, id, 1);
        before.into_iter().for_each(|(host, _)| self.vacate_if_unused(host));
    }

    pub fn unseat(&mut self, uid: &Name) {
        if let Some((id, object)) = self.seats.remove(uid)
            && let Some(pod) = object.cast()
        {
            self.charge(pod, id, -1);
            self.vacate_if_unused(id);
        }
    }

    fn charge(&mut self, pod: Ref<Pod>, id: HostId, sign: i32) {
        let host = &mut self.hosts[id];
        host.charge(Demand::of(&pod.spec), sign);
        if sign > 0 {
            host.residents.insert(pod.meta.uid.clone());
        } else {
            host.residents.remove(&pod.meta.uid);
            self.news.roomier.insert(id);
        }
        for claim in claims_of(pod) {
            adjust(&mut self.claim_users, claim, sign);
            self.news.pods |= sign < 0;
        }
        self.count(pod, id, sign);
        self.touch(id);
    }

    /// Keeps the sums that depend on the node's labels.
    fn count(&mut self, pod: Ref<Pod>, id: HostId, sign: i32) {
        let host = &self.hosts[id];
        let Some(node) = host.node() else { return };
        self.topology.count(pod, node, sign);
        if let Some(owner) = pod.meta.controller().filter(|_| !pod.meta.is_terminating()) {
            let family = self.families.entry(owner.uid.clone()).or_default();
            adjust(&mut family.by_host, id, sign);
            adjust(&mut family.by_zone, host.zone.clone(), sign);
            if family.by_host.is_empty() {
                self.families.remove(&owner.uid);
            }
        }
    }

    fn touch(&mut self, id: HostId) {
        self.clock += 1;
        self.journal.remove(&std::mem::replace(&mut self.hosts[id].touched, self.clock));
        self.journal.insert(self.clock, id);
    }

    fn vacate_if_unused(&mut self, id: HostId) {
        let host = &self.hosts[id];
        if host.object.is_none() && host.residents.is_empty() && self.ids.remove(&host.name).is_some() {
            self.vacant.push(id);
        }
    }
}

fn same_for_placement(old: Ref<Node>, new: Ref<Node>) -> bool {
    old.meta.labels == new.meta.labels
        && (old.spec.unschedulable, &old.spec.taints) == (new.spec.unschedulable, &new.spec.taints)
        && old.status.allocatable == new.status.allocatable
}

/// Affinity, ports and volumes cannot change once a pod has a node; requests can, by a resize.
fn same_for_seating(old: Ref<Pod>, new: Ref<Pod>) -> bool {
    old.meta.labels == new.meta.labels
        && old.meta.is_terminating() == new.meta.is_terminating()
        && old.meta.owner_references == new.meta.owner_references
        && (&old.spec.containers, &old.spec.init_containers, &old.spec.resources)
            == (&new.spec.containers, &new.spec.init_containers, &new.spec.resources)
}
