//! Times pods through their stages.
//!
//! Nothing says which pod replaces which, so a scenario says how many new pods it expects of a Deployment and
//! since when, and each new pod answers the oldest such expectation.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use kelpie_api::Name;
use tokio::sync::mpsc;

use super::latency::Latencies;
use super::mirror::{Follower, Object};

pub const STAGES: [&str; 3] = ["created", "bound", "ready"];
pub const BOUND: usize = 1;
pub const READY: usize = 2;

/// What has been timed since the last [`Pods::take_timings`].
#[derive(Default)]
pub struct Timings {
    pub stages: [Latencies; 3],
    /// When a pod last reached each stage.
    pub last: [Option<Instant>; 3],
    pub gone: Latencies,
    pub last_gone: Option<Instant>,
    /// The last stage again, for a scenario that empties it now and then.
    pub window: Latencies,
}

#[derive(Clone, Copy)]
struct Expectation {
    since: Instant,
    /// How many stages have been timed.
    timed: usize,
}

struct Pod {
    app: Name,
    node: Name,
    is_ready: bool,
    answers: Option<Expectation>,
}

#[derive(Default)]
struct App {
    expected: VecDeque<Expectation>,
    /// Pods that have been ready, oldest first. Some may have gone since.
    victims: VecDeque<Name>,
}

/// The pods of one namespace. One that is being deleted counts as gone.
#[derive(Default)]
pub struct Pods {
    pods: HashMap<Name, Pod>,
    apps: HashMap<Name, App>,
    ready: u64,
    pub timings: Timings,
    /// If set, removals are timed from then.
    pub deleting_since: Option<Instant>,
    /// Hears each pod's name and node once it is bound. It never holds more entries than there are pods.
    pub kubelet: Option<mpsc::UnboundedSender<(Name, Name)>>,
}

impl Pods {
    pub fn expect(&mut self, app: &str, count: u32, since: Instant) {
        let expected = &mut self.apps.entry(app.into()).or_default().expected;
        expected.extend(std::iter::repeat_n(Expectation { since, timed: 0 }, count as usize));
    }

    /// Expects a replacement for each pod on these nodes, and returns how many there are.
    pub fn expect_replacements(&mut self, is_lost: impl Fn(&str) -> bool, since: Instant) -> u64 {
        let apps: Vec<Name> = self.pods.values().filter(|pod| is_lost(&pod.node)).map(|pod| pod.app.clone()).collect();
        apps.iter().for_each(|app| self.expect(app, 1, since));
        apps.len() as u64
    }

    /// A ready pod that has not been handed out before.
    pub fn take_victim(&mut self, app: &str) -> Option<Name> {
        let victims = &mut self.apps.get_mut(app)?.victims;
        std::iter::from_fn(|| victims.pop_front()).find(|name| self.pods.contains_key(name))
    }

    /// Also forgets what was still expected, so that a failed scenario does not spoil the next.
    pub fn take_timings(&mut self) -> Timings {
        self.apps.values_mut().for_each(|app| app.expected.clear());
        self.pods.values_mut().for_each(|pod| pod.answers = None);
        self.deleting_since = None;
        std::mem::take(&mut self.timings)
    }

    pub fn count(&self) -> u64 {
        self.pods.len() as u64
    }

    pub fn ready(&self) -> u64 {
        self.ready
    }
}

impl Follower for Pods {
    fn put(&mut self, object: Object, now: Instant) {
        if object.metadata.deletion_timestamp.is_some() {
            return self.remove(&object.metadata.name, now);
        }
        let (is_ready, name, node) = (object.has_condition("Ready"), object.metadata.name, object.spec.node_name);
        let app = self.apps.entry(object.metadata.labels.app.clone()).or_default();
        let pod = self.pods.entry(name.clone()).or_insert_with(|| Pod {
            app: object.metadata.labels.app,
            node: Name::default(),
            is_ready: false,
            answers: app.expected.pop_front(),
        });
        if let Some(kubelet) = self.kubelet.as_ref().filter(|_| pod.node != node && !is_ready) {
            let _ = kubelet.send((name.clone(), node.clone()));
        }
        app.victims.extend((is_ready && !pod.is_ready).then_some(name));
        self.ready = self.ready + u64::from(is_ready) - u64::from(pod.is_ready);
        let reached = if is_ready {
            READY
        } else if node.is_empty() {
            0
        } else {
            BOUND
        };
        (pod.node, pod.is_ready) = (node, is_ready);

        let Some(expectation) = &mut pod.answers else { return };
        for stage in expectation.timed..=reached {
            self.timings.stages[stage].record(now - expectation.since);
            self.timings.last[stage] = Some(now);
            expectation.timed = stage + 1;
        }
        if is_ready {
            self.timings.window.record(now - expectation.since);
            pod.answers = None;
        }
    }

    fn remove(&mut self, name: &str, now: Instant) {
        let Some(pod) = self.pods.remove(name) else { return };
        self.ready -= u64::from(pod.is_ready);
        // It went before it was ready, so the wait goes on for the pod that replaces it in turn.
        if let Some(expectation) = pod.answers {
            self.apps.entry(pod.app).or_default().expected.push_front(expectation);
        }
        if let Some(since) = self.deleting_since {
            self.timings.gone.record(now - since);
            self.timings.last_gone = Some(now);
        }
    }

    fn names(&self) -> Vec<Name> {
        self.pods.keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn pod(name: &str, node: &str, ready: &str) -> Object {
        let metadata = json!({"name": name, "labels": {"app": &name[..1]}});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status})).unwrap()
    }

    fn longest(timings: &Timings) -> Vec<(u64, f64)> {
        timings.stages.iter().map(|stage| (stage.count(), stage.milliseconds_at(100.0).round())).collect()
    }

    #[test]
    fn each_stage_is_timed_once_from_when_the_pod_was_expected() {
        let (start, mut pods) = (Instant::now(), Pods::default());
        let at = |ms| start + Duration::from_millis(ms);
        pods.expect("a", 1, at(0));
        pods.put(pod("b1", "n", "True"), at(1));
        for (ms, node, ready) in [(2, "", "False"), (3, "", "False"), (5, "n", "False"), (9, "n", "True")] {
            pods.put(pod("a1", node, ready), at(ms));
        }
        pods.put(pod("a1", "n", "True"), at(50));
        pods.put(pod("a2", "n", "True"), at(60));
        assert_eq!(longest(&pods.take_timings()), [(1, 2.0), (1, 5.0), (1, 9.0)]);
        assert_eq!((pods.count(), pods.ready()), (3, 3));
        pods.remove("a1", at(70));
        assert_eq!([pods.take_victim("a"), pods.take_victim("a")], [Some("a2".into()), None]);
    }

    #[test]
    fn a_replacement_that_is_lost_too_passes_the_wait_on() {
        let (start, mut pods) = (Instant::now(), Pods::default());
        let at = |ms| start + Duration::from_millis(ms);
        pods.put(pod("a1", "lost", "True"), at(0));
        pods.put(pod("a2", "fine", "True"), at(0));
        assert_eq!(pods.expect_replacements(|node| node == "lost", at(10)), 1);
        pods.remove("a1", at(11));
        pods.put(pod("a3", "lost", "False"), at(12));
        pods.remove("a3", at(30));
        pods.put(pod("a4", "fine", "True"), at(40));
        assert_eq!(longest(&pods.take_timings()), [(1, 2.0), (1, 2.0), (1, 30.0)]);
    }
}
