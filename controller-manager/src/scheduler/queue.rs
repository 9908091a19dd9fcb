//! The pods that wait for a node, in lines of pods that are alike.
//!
//! A line is *ready* (it has a turn coming, by priority and then by age) or *parked* (its first pod did not
//! fit, and nothing that could help has happened since).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::Name;
use kelpie_api::pod::{Pod, PodSpec};
use kelpie_client::{Object, Ref};

use super::cluster::{Cluster, News};
use super::host::{Demand, appeal};
use super::obstacle::Diagnosis;

/// The reason changes with every node that joins. After telling its pods, a line keeps quiet this long for each.
const QUIET_PER_POD: Duration = Duration::from_millis(10);

pub type LineId = u64;

/// A pod that stands for all that the scheduler cannot tell from it.
#[derive(Clone)]
struct Class(Arc<Object>);

impl Class {
    fn spec(&self) -> Option<&PodSpec> {
        self.0.project::<Pod>().map(|pod| &pod.spec)
    }

    fn identity(&self) -> impl Eq + Hash {
        let meta = &self.0.meta;
        (&meta.namespace, &meta.labels, meta.controller().map(|owner| &owner.uid))
    }
}

impl PartialEq for Class {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.spec() == other.spec()
    }
}

impl Eq for Class {}

impl Hash for Class {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
        let Some(spec) = self.spec() else { return };
        (spec.priority, &spec.hostname, &spec.node_selector, &spec.affinity, &spec.tolerations).hash(state);
        spec.containers.iter().for_each(|one| (&one.name, &one.resources.requests, &one.ports).hash(state));
        let claims = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.for_each(|claim| claim.claim_name.hash(state));
    }
}

struct Line {
    class: Class,
    priority: Reverse<i32>,
    /// By ticket.
    pods: BTreeMap<u64, Arc<Object>>,
    /// The ticket of its turn, while it is ready.
    turn: Option<u64>,
    /// Why it is parked, as the pods with tickets before `untold` have been told.
    reason: String,
    untold: u64,
    quiet_until: Duration,
}

struct Parked {
    demand: Demand,
    depends_on_pods: bool,
}

#[derive(Default)]
pub struct Queue {
    lines: HashMap<LineId, Line>,
    by_class: HashMap<Class, LineId>,
    tickets: HashMap<Name, (LineId, u64)>,
    last_ticket: u64,
    ready: BTreeMap<(Reverse<i32>, u64), LineId>,
    parked: BTreeMap<LineId, Parked>,
    /// Lines that owe their pods a newer reason.
    timers: BTreeSet<(Duration, LineId)>,
}

impl Queue {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// The uptime at which there is next something to do.
    pub fn next_due(&self) -> Option<Duration> {
        if self.has_ready() { Some(Duration::ZERO) } else { self.timers.first().map(|(due, _)| *due) }
    }

    /// Adds a pod, or replaces it by a newer version.
    pub fn put(&mut self, pod: Ref<Pod>) {
        let class = Class(pod.object.clone());
        if let Some((id, ticket)) = self.tickets.get(&pod.meta.uid) {
            if let Some(line) = self.lines.get_mut(id).filter(|line| line.class == class) {
                line.pods.insert(*ticket, class.0);
                return;
            }
            self.remove(&pod.meta.uid);
        }
        self.last_ticket += 1;
        let id = *self.by_class.entry(class.clone()).or_insert(self.last_ticket);
        let line = self.lines.entry(id).or_insert_with(|| Line {
            class,
            priority: Reverse(pod.spec.priority),
            pods: BTreeMap::new(),
            turn: None,
            reason: String::new(),
            untold: 0,
            quiet_until: Duration::ZERO,
        });
        line.pods.insert(self.last_ticket, pod.object.clone());
        self.tickets.insert(pod.meta.uid.clone(), (id, self.last_ticket));
        self.make_ready(id);
    }

    pub fn remove(&mut self, uid: &Name) {
        let Some((id, ticket)) = self.tickets.remove(uid) else { return };
        let line = self.lines.get_mut(&id).expect("a line lasts as long as its tickets");
        line.pods.remove(&ticket);
        if line.pods.is_empty() {
            if let Some(turn) = line.turn {
                self.ready.remove(&(line.priority, turn));
            }
            self.by_class.remove(&line.class);
            self.parked.remove(&id);
            self.lines.remove(&id);
        }
    }

    pub fn front(&self, id: LineId) -> Option<&Arc<Object>> {
        self.lines.get(&id)?.pods.values().next()
    }

    /// Gives the line a turn after the others of its priority, so that a long line holds up no short one.
    pub fn make_ready(&mut self, id: LineId) {
        if let Some(line) = self.lines.get_mut(&id).filter(|line| line.turn.is_none()) {
            self.last_ticket += 1;
            line.turn = Some(self.last_ticket);
            self.ready.insert((line.priority, self.last_ticket), id);
            self.parked.remove(&id);
        }
    }

    /// The caller must empty the line, park it or make it ready again.
    pub fn take_turn(&mut self) -> Option<LineId> {
        let (_, id) = self.ready.pop_first()?;
        self.lines.get_mut(&id)?.turn = None;
        Some(id)
    }

    /// Returns at most `limit` pods that should be told why. If there are more, the line stays ready.
    pub fn park(&mut self, id: LineId, diagnosis: &Diagnosis, limit: usize, now: Duration) -> Vec<Arc<Object>> {
        let Some(line) = self.lines.get_mut(&id) else { return Vec::new() };
        if line.reason != diagnosis.message {
            if now < line.quiet_until {
                self.timers.insert((line.quiet_until, id));
            } else {
                (line.reason, line.untold) = (diagnosis.message.clone(), 0);
                line.quiet_until = now + QUIET_PER_POD * u32::try_from(line.pods.len()).unwrap_or(u32::MAX);
            }
        }
        let mut untold = line.pods.range(line.untold..);
        let to_tell = untold.by_ref().take(limit).map(|(_, pod)| pod.clone()).collect();
        if let Some((ticket, _)) = untold.next() {
            line.untold = *ticket;
            self.make_ready(id);
        } else if let Some(spec) = line.class.spec() {
            line.untold = self.last_ticket + 1;
            self.parked.insert(id, Parked { demand: Demand::of(spec), depends_on_pods: diagnosis.depends_on_pods });
        }
        to_tell
    }

    /// Makes those lines ready that the news may help, or whose timer is due.
    pub fn unpark(&mut self, news: &News, cluster: &Cluster, now: Duration) {
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            self.make_ready(id);
        }
        if !(news.nodes || news.storage || news.pods) && news.roomier.is_empty() {
            return;
        }
        let is_helped = |(id, parked): &(&LineId, &Parked)| {
            let Some(spec) = self.lines[*id].class.spec() else { return false };
            let mut roomy =
                news.roomier.iter().map(|id| cluster.host(*id)).filter(|host| host.room_for(&parked.demand).is_ok());
            news.nodes
                || news.pods && parked.depends_on_pods
                || news.storage && spec.volumes.iter().any(|volume| volume.persistent_volume_claim.is_some())
                || roomy.any(|host| host.node().is_some_and(|node| appeal(spec, node).is_ok()))
        };
        let helped: Vec<LineId> = self.parked.iter().filter(is_helped).map(|(id, _)| *id).collect();
        helped.into_iter().for_each(|id| self.make_ready(id));
    }
}
