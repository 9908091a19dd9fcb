//! Finds the best node for each of a line of pods that are alike.

use std::collections::BTreeMap;

use kelpie_api::pod::{NodeSelector, NodeSelectorTerm, Pod};
use kelpie_api::{Name, Operator, Requirement};
use kelpie_client::{Ref, View, Write};

use super::cluster::{Cluster, Family};
use super::host::{Appeal, Demand, Host, HostId, appeal};
use super::obstacle::{Diagnosis, Obstacle};
use super::pool::{Pool, PoolId, Pools, Rank};
use super::rules::{Check, Fit, Rules, judge};
use super::storage::Storage;
use crate::nodes::{HOSTNAME, ZONE};

/// How many nodes with room are compared in each group. Any node with room is found, however far back.
const WINDOW: usize = 32;
/// How many nodes are compared besides, for each rule that draws the pod to single nodes.
const MAX_ATTRACTIONS: usize = 128;

/// Lower is better, and each field counts only where those before it are equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    soft_taints: usize,
    /// The weights of the affinities that are preferred and met, negated.
    aversion: i64,
    crowding: u64,
    siblings_on_node: u32,
    siblings_in_zone: u32,
    rank: Rank,
}

enum Candidates {
    /// The pod or its volumes name them.
    Few(Vec<HostId>),
    Pool(PoolId),
}

pub struct Choice {
    pub host: HostId,
    /// See [`Storage::requests`].
    pub volume_requests: Option<Vec<Write>>,
}

/// What is worked out once for a turn, during which pods are only ever added to the cluster.
pub struct Search<'a> {
    pod: Ref<'a, Pod>,
    demand: Demand,
    rules: Rules,
    storage: Storage<'a>,
    candidates: Candidates,
    /// For each group of the pool: no node before this one will do. Placing pods cures no obstacle but a skew,
    /// and that only by raising the lowest count, so this holds until the sum of those, `floor`, changes.
    resume_at: Vec<Rank>,
    floor: u32,
}

/// What is looked up again for each pod.
struct Moment<'a> {
    cluster: &'a Cluster,
    checks: Vec<Check<'a>>,
    family: Option<&'a Family>,
}

impl<'a> Search<'a> {
    pub fn new(pod: Ref<'a, Pod>, cluster: &mut Cluster, pools: &mut Pools, view: &'a View) -> Result<Self, Diagnosis> {
        let storage =
            Storage::of(pod, view).map_err(|cause| Diagnosis::whatever_the_node(cluster.node_count(), &cause))?;
        let rules = Rules::of(pod, cluster, view);
        let candidates = named_hosts(pod, &storage, cluster).map(Candidates::Few).unwrap_or_else(|| {
            let wide = rules.keys(&cluster.topology).filter(|key| *key != HOSTNAME).cloned();
            let mut keys: Vec<Name> = wide.chain([Name::new_static(ZONE)]).collect();
            keys.sort();
            keys.dedup();
            Candidates::Pool(pools.find(&pod.spec, keys))
        });
        Ok(Self { pod, demand: Demand::of(&pod.spec), rules, storage, candidates, resume_at: Vec::new(), floor: 0 })
    }

    pub fn choose(&mut self, cluster: &Cluster, pools: &mut Pools) -> Option<Choice> {
        let moment = self.moment(cluster);
        let best = match &self.candidates {
            Candidates::Few(hosts) => hosts.iter().filter_map(|id| self.examine(*id, &moment).ok()).min(),
            Candidates::Pool(id) => {
                let emptiest = self.walk(pools.refreshed(*id, &self.pod.spec, cluster), &moment);
                // A node with a friend on it may be too full to be among the first.
                let narrow = moment.checks.iter().filter(|check| check.key == HOSTNAME);
                let drawn_to = narrow.flat_map(|check| check.attractions().take(MAX_ATTRACTIONS));
                let drawn_to = drawn_to.flat_map(|hostname| cluster.with_hostname(hostname));
                drawn_to.filter_map(|id| self.examine(id, &moment).ok()).chain(emptiest).min()
            }
        };
        let (_, host) = best?.rank;
        Some(Choice { host, volume_requests: self.storage.requests(&cluster.host(host).name) })
    }

    /// Asks every node why not. This is done once for a whole line.
    pub fn diagnose(&self, cluster: &Cluster) -> Diagnosis {
        let (moment, mut counts) = (self.moment(cluster), BTreeMap::new());
        // Each pod of a DaemonSet is a line of its own, and names its node.
        let named = required_nodes(self.pod).and_then(|required| hosts_of(required, cluster, false));
        let mut asked = 0;
        for id in named.unwrap_or_else(|| (0..cluster.hosts().len()).collect()) {
            let host = cluster.host(id);
            let Some(obstacle) = host.node().and_then(|_| self.examine(id, &moment).err()) else { continue };
            asked += 1;
            match obstacle {
                Obstacle::Resources => {
                    host.shortages(&self.demand).for_each(|short| *counts.entry((obstacle, short)).or_default() += 1);
                }
                _ => *counts.entry((obstacle, "")).or_default() += 1,
            }
        }
        if asked < cluster.node_count() {
            counts.insert((Obstacle::NotNamed, ""), cluster.node_count() - asked);
        }
        Diagnosis::from_counts(cluster.node_count(), &counts)
    }

    fn moment<'c>(&self, cluster: &'c Cluster) -> Moment<'c> {
        let checks = self.rules.checks(self.pod.meta, &cluster.topology);
        Moment { cluster, checks, family: cluster.family_of(self.pod) }
    }

    /// Looks at the emptiest nodes of each group that could hold a better one than the best so far.
    fn walk(&mut self, pool: &Pool, moment: &Moment) -> Option<Score> {
        let floor = moment.checks.iter().filter(|check| !pool.groups_by(check.key)).filter_map(Check::floor).sum();
        if std::mem::replace(&mut self.floor, floor) != floor {
            self.resume_at.clear();
        }
        self.resume_at.resize(pool.groups.len(), (0, 0));
        let mut best: Option<Score> = None;
        for (index, group) in pool.groups.iter().enumerate() {
            let hosts = group.hosts.range(self.resume_at[index]..);
            let Some(&(_, first)) = hosts.clone().next() else { continue };
            let Some(node) = moment.cluster.host(first).node() else { continue };
            let shared = moment.checks.iter().filter(|check| pool.groups_by(check.key));
            let Ok(fit) = judge(shared, &node.meta.labels) else { continue };
            // What a node of this group scores if it has nothing against it of its own.
            let ideal = Score { siblings_on_node: 0, ..moment.score(first, group.appeal, fit) };
            let mut compared = 0;
            for &(load, id) in hosts {
                if compared == WINDOW || best.is_some_and(|best| best <= Score { rank: (load, id), ..ideal }) {
                    break;
                }
                match self.examine_admitted(id, group.appeal, moment) {
                    Ok(score) => {
                        best = Some(best.map_or(score, |best| best.min(score)));
                        compared += 1;
                    }
                    Err(_) if compared == 0 => self.resume_at[index] = (load, id + 1),
                    Err(_) => {}
                }
            }
        }
        best
    }

    fn examine(&self, id: HostId, moment: &Moment) -> Result<Score, Obstacle> {
        let node = moment.cluster.host(id).node().ok_or(Obstacle::NotNamed)?;
        self.examine_admitted(id, appeal(&self.pod.spec, node)?, moment)
    }

    fn examine_admitted(&self, id: HostId, appeal: Appeal, moment: &Moment) -> Result<Score, Obstacle> {
        let host = moment.cluster.host(id);
        host.room_for(&self.demand)?;
        let node = &host.object.as_ref().ok_or(Obstacle::NotNamed)?.meta;
        self.storage.allows(node, moment.cluster)?;
        Ok(moment.score(id, appeal, judge(&moment.checks, &node.labels)?))
    }
}

impl Moment<'_> {
    fn score(&self, id: HostId, appeal: Appeal, fit: Fit) -> Score {
        let Host { zone, load, .. } = self.cluster.host(id);
        Score {
            soft_taints: appeal.soft_taints,
            aversion: -(appeal.preference + fit.attraction),
            crowding: fit.crowding,
            siblings_on_node: self.family.and_then(|family| family.by_host.get(&id).copied()).unwrap_or(0),
            siblings_in_zone: self.family.and_then(|family| family.by_zone.get(zone).copied()).unwrap_or(0),
            rank: (*load, id),
        }
    }
}

fn required_nodes(pod: Ref<'_, Pod>) -> Option<&NodeSelector> {
    pod.value.spec.affinity.as_ref()?.node_affinity.required.as_ref()
}

/// The only hosts that can do, if something names them. Such pods would each need a pool of their own.
fn named_hosts(pod: Ref<Pod>, storage: &Storage, cluster: &Cluster) -> Option<Vec<HostId>> {
    if let Some(node) = storage.selected_node() {
        return Some(cluster.find(node).into_iter().collect());
    }
    if let Some(hostname) = pod.spec.node_selector.get(HOSTNAME) {
        return Some(cluster.with_hostname(hostname).collect());
    }
    required_nodes(pod).into_iter().chain(storage.node_affinities()).find_map(|nodes| hosts_of(nodes, cluster, true))
}

/// The hosts that a selector lists, if each of its terms lists some: by name, or else `by_hostname`.
fn hosts_of(selector: &NodeSelector, cluster: &Cluster, by_hostname: bool) -> Option<Vec<HostId>> {
    let lists = |requirement: &&Requirement| requirement.operator == Operator::In;
    let mut hosts = Vec::new();
    for NodeSelectorTerm { match_fields, match_expressions } in &selector.terms {
        if let Some(names) = match_fields.iter().find(lists) {
            hosts.extend(names.values.iter().filter_map(|name| cluster.find(name)));
        } else {
            let hostnames =
                match_expressions.iter().filter(lists).find(|listed| by_hostname && listed.key == HOSTNAME)?;
            hosts.extend(hostnames.values.iter().flat_map(|hostname| cluster.with_hostname(hostname)));
        }
    }
    hosts.sort_unstable();
    hosts.dedup();
    Some(hosts)
}
