//! The nodes that admit a kind of pod, grouped by domain and kept in order of load.
//!
//! A pool depends only on what a pod says about nodes, so most workloads of a cluster share one.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::node::Toleration;
use kelpie_api::pod::{NodeAffinity, PodSpec};
use kelpie_api::{Labels, Name};

use super::cluster::Cluster;
use super::host::{Appeal, HostId, appeal};

/// The one used longest ago makes room. Building a pool looks at every node once.
const MAX_POOLS: usize = 64;

pub type PoolId = usize;
/// A host's load, and the host.
pub type Rank = (u64, HostId);

#[derive(Default, PartialEq)]
struct Criteria {
    node_selector: Labels,
    node_affinity: NodeAffinity,
    tolerations: Box<[Toleration]>,
    keys: Vec<Name>,
}

/// Nodes that are equally appealing, and agree on each of the pool's labels.
pub struct Group {
    pub appeal: Appeal,
    pub hosts: BTreeSet<Rank>,
}

#[derive(Default)]
pub struct Pool {
    criteria: Criteria,
    pub groups: Vec<Group>,
    group_ids: BTreeMap<(Appeal, Vec<Option<Name>>), usize>,
    /// For each host, its group and the load that it is filed under.
    members: Vec<Option<(usize, u64)>>,
    /// The cluster's clock when this was last brought up to date.
    seen: u64,
}

#[derive(Default)]
pub struct Pools(Vec<Pool>);

impl Pools {
    /// `keys` are the node labels to group by. The id holds until the next call.
    pub fn find(&mut self, spec: &PodSpec, keys: Vec<Name>) -> PoolId {
        let criteria = Criteria {
            node_selector: spec.node_selector.clone(),
            node_affinity: spec.affinity.as_ref().map(|affinity| affinity.node_affinity.clone()).unwrap_or_default(),
            tolerations: spec.tolerations.clone(),
            keys,
        };
        self.0.iter().position(|pool| pool.criteria == criteria).unwrap_or_else(|| {
            if self.0.len() >= MAX_POOLS {
                self.0.swap_remove((0..MAX_POOLS).min_by_key(|id| self.0[*id].seen).unwrap_or_default());
            }
            self.0.push(Pool { criteria, ..Pool::default() });
            self.0.len() - 1
        })
    }

    /// The pool, after it has caught up with the hosts that changed.
    pub fn refreshed(&mut self, id: PoolId, spec: &PodSpec, cluster: &Cluster) -> &Pool {
        let pool = &mut self.0[id];
        // Groups are never removed one by one, so labels that come and go would leave ever more empty ones.
        if pool.groups.len() > 2 * cluster.hosts().len() {
            *pool = Pool { criteria: std::mem::take(&mut pool.criteria), ..Pool::default() };
        }
        pool.members.resize(cluster.hosts().len(), None);
        cluster.touched_since(pool.seen).for_each(|host| pool.refile(host, spec, cluster));
        pool.seen = cluster.clock();
        pool
    }
}

impl Pool {
    pub fn groups_by(&self, key: &Name) -> bool {
        self.criteria.keys.contains(key)
    }

    fn refile(&mut self, id: HostId, spec: &PodSpec, cluster: &Cluster) {
        let host = cluster.host(id);
        let mut group = self.members[id].take().map(|(group, load)| {
            self.groups[group].hosts.remove(&(load, id));
            group
        });
        if host.reshaped > self.seen {
            group = host.node().and_then(|node| {
                let appeal = appeal(spec, node).ok()?;
                let values = self.criteria.keys.iter().map(|key| node.meta.labels.get(key).map(Name::new)).collect();
                Some(*self.group_ids.entry((appeal, values)).or_insert_with(|| {
                    self.groups.push(Group { appeal, hosts: BTreeSet::new() });
                    self.groups.len() - 1
                }))
            });
        }
        if let Some(group) = group {
            self.groups[group].hosts.insert((host.load, id));
            self.members[id] = Some((group, host.load));
        }
    }
}
