//! When each node was last heard from, by the control plane's own monotonic clock.
//!
//! Silence counts only while the control plane could have heard. The proof of that is the liveness stream,
//! which ticks twice a second and stops if an API server, the store or this process does.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use kelpie_api::Name;

/// The stream has missed three ticks.
pub const STALL: Duration = Duration::from_millis(1500);
/// For a node that uses REST and has no Lease to say otherwise.
const DEFAULT_REST_GRACE: Duration = Duration::from_secs(50);

/// One message of the stream.
#[derive(Default)]
pub struct Report {
    /// The first of a stream, which replaces all that was known.
    pub first: bool,
    pub alive: Vec<Name>,
    /// Agents that have not beaten for half their grace.
    pub late: Vec<Name>,
}

pub struct Liveness {
    agent_grace: Duration,
    /// From when until when the stream has ticked without a gap.
    listened: Option<(Duration, Duration)>,
    beating: HashSet<Name>,
    nodes: BTreeMap<Name, Pulse>,
    lease_graces: HashMap<Name, Duration>,
}

struct Pulse {
    has_agent: bool,
    last: Duration,
}

/// A stretch of silence that is being counted.
#[derive(Clone, Copy)]
pub struct Silence {
    since: Duration,
    pub grace: Duration,
}

impl Silence {
    /// A node that is late has not failed yet, but shows that another's failure may be part of a larger one.
    pub fn is_late(self, now: Duration) -> bool {
        now >= self.since + self.grace / 2
    }

    pub fn deadline(self) -> Duration {
        self.since + self.grace
    }
}

impl Liveness {
    pub fn new(agent_grace: Duration) -> Self {
        let (beating, nodes, lease_graces) = Default::default();
        Self { agent_grace, listened: None, beating, nodes, lease_graces }
    }

    pub fn agent_grace(&self) -> Duration {
        self.agent_grace
    }

    /// Takes in a message of the stream; returns the nodes whose deadline it may have brought about.
    pub fn hear(&mut self, report: Report, now: Duration) -> Vec<Name> {
        let unbroken_since = self.listening_since(now).filter(|_| !report.first);
        self.listened = Some((unbroken_since.unwrap_or(now), now));
        if report.first {
            self.beating.clear();
        }
        self.beating.extend(report.alive);
        for name in &report.late {
            self.beating.remove(name);
            if let Some(pulse) = self.nodes.get_mut(name) {
                pulse.last = pulse.last.max(now.saturating_sub(self.agent_grace / 2));
            }
        }
        if unbroken_since.is_some() { report.late } else { self.nodes.keys().cloned().collect() }
    }

    /// `None` while nobody may be judged.
    pub fn listening_since(&self, now: Duration) -> Option<Duration> {
        self.listened.filter(|(_, last_tick)| now <= *last_tick + STALL).map(|(since, _)| since)
    }

    /// Starts to follow a node, or notes how it beats now.
    pub fn follow(&mut self, name: &Name, has_agent: bool, now: Duration) {
        self.nodes.entry(name.clone()).or_insert(Pulse { has_agent, last: now }).has_agent = has_agent;
    }

    pub fn forget(&mut self, name: &Name) {
        self.nodes.remove(name);
    }

    pub fn beat(&mut self, name: &Name, now: Duration) {
        if let Some(pulse) = self.nodes.get_mut(name) {
            pulse.last = now;
        }
    }

    pub fn set_lease_grace(&mut self, name: &Name, grace: Option<Duration>) {
        match grace {
            Some(grace) => self.lease_graces.insert(name.clone(), grace),
            None => self.lease_graces.remove(name),
        };
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.nodes.keys()
    }

    /// `None` for an agent that is beating, and for every node while nobody may be judged.
    pub fn silence(&self, name: &Name, now: Duration) -> Option<Silence> {
        let (listening_since, pulse) = (self.listening_since(now)?, self.nodes.get(name)?);
        let grace = match pulse.has_agent {
            true if self.beating.contains(name) => return None,
            true => self.agent_grace,
            false => self.lease_graces.get(name).copied().unwrap_or(DEFAULT_REST_GRACE),
        };
        Some(Silence { since: pulse.last.max(listening_since), grace })
    }
}
