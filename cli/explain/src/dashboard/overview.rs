//! The whole cluster at a glance. Its size is bounded, whatever the cluster's; the least healthy are kept.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use kelpie_api::{Kind, kinds};
use kelpie_client::Object;
use serde::Serialize;

use crate::Explanation;
use crate::why::{self, Counts, Finding, Health, examine, glance, node_of};
use crate::words::Subject;
use crate::world::{World, body};

static WORKLOADS: [Kind; 5] =
    [kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET, kinds::JOB, kinds::REPLICA_SET];
const MAX_WORKLOADS: usize = 200;
const MAX_NODES: usize = 1000;
/// Shared equally among the nodes that are shown.
const MAX_PODS: usize = 25_000;
const MAX_PROBLEMS: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview<'a> {
    stamp: String,
    /// How many pods have each health.
    pods: BTreeMap<Health, usize>,
    /// Pods that have no node come first, under the empty name.
    nodes: Vec<Node<'a>>,
    omitted_nodes: usize,
    workloads: Vec<Workload>,
    omitted_workloads: usize,
    problems: Vec<Explanation>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    health: Health,
    text: String,
    pods: Vec<Pod<'a>>,
    omitted: usize,
}

/// Namespace, name, health and reason: there are too many to spell out the keys.
type Pod<'a> = (&'a str, &'a str, Health, &'static str);

#[derive(Serialize)]
struct Workload {
    #[serde(flatten)]
    subject: Subject,
    health: Health,
    text: String,
    #[serde(flatten)]
    counts: Counts,
    /// Pods of an older template remain.
    rolling: bool,
}

impl<'a> Overview<'a> {
    /// `filter` keeps the objects that have it in their `namespace/name`, and the nodes that hold such pods.
    pub fn new(world: &'a World, stamp: String, filter: &str) -> Self {
        let matches = |object: &&Arc<Object>| filter.is_empty() || object.meta.key().to_string().contains(filter);
        let mut residents: BTreeMap<&str, Vec<Pod>> = BTreeMap::new();
        let mut pods = BTreeMap::new();
        for node in world.view.objects_of(&kinds::NODE).filter(matches) {
            residents.insert(&node.meta.name, Vec::new());
        }
        for pod in world.view.objects_of(&kinds::POD).filter(|pod| matches(pod) || node_of(pod).contains(filter)) {
            let (health, reason) = glance(world, pod);
            *pods.entry(health).or_default() += 1;
            residents.entry(node_of(pod)).or_default().push((&pod.meta.namespace, &pod.meta.name, health, reason));
        }

        let mut nodes: Vec<Node> = residents.into_iter().map(|(name, pods)| Node::new(world, name, pods)).collect();
        let omitted_nodes = keep_worst(&mut nodes, MAX_NODES, |node| node.health);
        nodes.sort_by_key(|node| (node.name.len(), node.name));
        let share = if pods.values().sum::<usize>() > MAX_PODS { MAX_PODS / nodes.len() } else { MAX_PODS };
        nodes.iter_mut().for_each(|node| node.omitted = keep_worst(&mut node.pods, share, |pod| pod.2));

        let is_part = |object: &Object| object.meta.controller().is_some_and(|owner| owner.is_kind(&kinds::DEPLOYMENT));
        let all = WORKLOADS.iter().flat_map(|kind| world.view.objects_of(kind)).filter(|object| !is_part(object));
        let describe = |object: &Arc<Object>| {
            let Finding { health, text, .. } = examine(world, object);
            let (counts, status) = (Counts::of(object), &body(object)["status"]);
            // A StatefulSet's terminating pod is not counted as updated, whatever its template.
            let is_one_revision = status.get("updateRevision").is_some_and(|it| *it == status["currentRevision"]);
            let rolling = counts.updated < counts.current && !is_one_revision;
            Workload { subject: Subject::of(object), health, text, counts, rolling }
        };
        let mut workloads: Vec<Workload> = all.filter(matches).map(describe).collect();
        let omitted_workloads = keep_worst(&mut workloads, MAX_WORKLOADS, |workload| workload.health);

        let shown =
            |kind: &Kind| kind.is(&kinds::POD) || kind.is(&kinds::NODE) || WORKLOADS.iter().any(|it| it.is(kind));
        let (problems, notes) = (problems(world, matches), world.blind_spots(shown));
        Self { stamp, pods, nodes, omitted_nodes, workloads, omitted_workloads, problems, notes }
    }
}

impl<'a> Node<'a> {
    fn new(world: &World, name: &'a str, pods: Vec<Pod<'a>>) -> Self {
        let (health, text) = match world.get(&kinds::NODE, "", name).map(|node| examine(world, node)) {
            Some(Finding { health, text, .. }) => (health, text),
            None if name.is_empty() => (pods.iter().map(|pod| pod.2).max().unwrap_or(Health::Waiting), String::new()),
            None if world.sees(&kinds::NODE) => (Health::Broken, "does not exist".to_owned()),
            None => (Health::Unknown, String::new()),
        };
        Self { name, health, text, pods, omitted: 0 }
    }
}

/// Returns how many it removed.
fn keep_worst<T>(items: &mut Vec<T>, limit: usize, health: impl Fn(&T) -> Health) -> usize {
    let omitted = items.len().saturating_sub(limit);
    if omitted > 0 {
        items.sort_by_key(|item| Reverse(health(item)));
        items.truncate(limit);
    }
    omitted
}

/// The first few broken objects that no controller stands for, each with a root cause of its own.
fn problems(world: &World, matches: impl Fn(&&Arc<Object>) -> bool) -> Vec<Explanation> {
    let first = [kinds::NODE, kinds::NAMESPACE].into_iter().chain(WORKLOADS.clone()).collect::<Vec<_>>();
    let others = world.view.kinds().filter(|kind| !kind.is(&kinds::EVENT) && !first.iter().any(|it| it.is(kind)));
    let objects = first.iter().chain(others.map(|kind| &**kind)).flat_map(|kind| world.view.objects_of(kind));
    let broken =
        objects.filter(|it| it.meta.controller().is_none() && matches(it) && why::health(world, it) == Health::Broken);
    let mut causes = HashSet::new();
    // One lost node can break a thousand objects, and finding the root cause of each would take long.
    let explained = broken.take(10 * MAX_PROBLEMS).map(|object| Explanation::of(world, object.clone()));
    explained.filter(|it| causes.insert(it.culprit().cloned())).take(MAX_PROBLEMS).collect()
}
