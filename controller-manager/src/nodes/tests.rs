use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::json::Json;
use kelpie_api::kinds::{LEASE, NODE, POD};
use kelpie_api::node::{LABEL_RUNTIME, LEASE_NAMESPACE, TAINT_NOT_READY, TAINT_OUT_OF_SERVICE, TAINT_UNREACHABLE};
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Name};
use kelpie_client::testing::{Model, settle};
use kelpie_client::{Change, View};
use serde_json::{Value, json};

use super::finished::FinishedPods;
use super::health::Health;
use super::liveness::Report;
use super::ranges::Ranges;
use super::residents::Residents;
use super::*;
use crate::testing::{Subject, any, condition, erase, find, for_seeds, pick, read};

const GRACE: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(500);

fn ready() -> Value {
    json!({"conditions": [{"type": "Ready", "status": "True"}]})
}

/// Agents, the liveness stream, and the two controllers. Each node has one pod of the same name.
struct Rig {
    model: Model,
    health: Subject<Health>,
    residents: Subject<Residents>,
    /// For each agent that has stopped, when it did.
    stopped: BTreeMap<Name, Duration>,
    /// Those that the present stream has called alive; `None` if there is no stream.
    reported: Option<BTreeSet<Name>>,
}

impl Rig {
    fn with_agents(count: usize) -> Self {
        let model = Model::default();
        let (health, residents) =
            (Subject::new(|| Health::new(GRACE), &model), Subject::new(Residents::default, &model));
        let mut rig = Self { model, health, residents, stopped: BTreeMap::new(), reported: None };
        (0..count).for_each(|serial| rig.add_node(&serial.to_string(), json!({LABEL_RUNTIME: "simulated"})));
        rig.run(10.0);
        rig
    }

    fn add_node(&mut self, name: &str, labels: Value) {
        self.model.create(&NODE, json!({"metadata": {"name": name, "labels": labels}, "status": ready()}));
        let tolerations = [TAINT_UNREACHABLE, TAINT_NOT_READY].map(|key| json!({"key": key, "tolerationSeconds": 10}));
        let spec = json!({"nodeName": name, "tolerations": tolerations});
        self.model.create(&POD, json!({"metadata": {"name": name}, "spec": spec, "status": ready()}));
    }

    fn stop(&mut self, name: &str) {
        self.stopped.entry(name.into()).or_insert(self.model.now().uptime);
    }

    fn revive(&mut self, name: &str) {
        self.stopped.remove(name);
        self.merge(&NODE, name, json!({"status": ready()}));
    }

    fn merge(&mut self, kind: &kelpie_api::Kind, name: &str, patch: Value) {
        self.model.merge(&find(kind, name, &self.model).unwrap(), &patch);
    }

    fn tick(&mut self) {
        self.model.advance(TICK);
        let now = self.model.now().uptime;
        let names = self.model.view().objects_of(&NODE).map(|node| node.meta.name.clone());
        let alive: BTreeSet<_> =
            names.filter(|name| self.stopped.get(name).is_none_or(|at| now < *at + GRACE / 2)).collect();
        let before = self.reported.replace(alive.clone());
        let late = before.iter().flatten().filter(|name| !alive.contains(*name)).cloned().collect();
        let report = Report { first: before.is_none(), alive: alive.into_iter().collect(), late };
        self.health.driver.tell(&self.model, |health, _, now, wake| health.hear(report, now, wake));
    }

    fn settle(&mut self) {
        settle(&mut self.model, &mut [&mut self.health, &mut self.residents]);
    }

    fn run(&mut self, seconds: f32) {
        self.settle();
        for _ in 0..(seconds / TICK.as_secs_f32()) as u32 {
            self.tick();
            self.settle();
        }
    }

    /// A letter for each node: fine, unknown, tainted `NoExecute`, or its pod evicted.
    fn states(&self) -> String {
        let state = |node: kelpie_client::Ref<Node>| {
            let evicted = find(&POD, &node.meta.name, &self.model).is_none_or(|pod| pod.meta.is_terminating());
            let tainted = node.spec.taints.iter().any(|taint| taint.effect == kelpie_api::node::Effect::NoExecute);
            [(evicted, 'E'), (tainted, 'T'), (is_silent(&node), 'U')]
                .iter()
                .find(|state| state.0)
                .map_or('.', |state| state.1)
        };
        self.model.view().list().map(state).collect()
    }

    #[track_caller]
    fn after(&mut self, seconds: f32, want: &str) {
        self.run(seconds);
        assert_eq!(self.states(), want);
    }

    fn pod_condition(&self, name: &str, kind: &str) -> Value {
        condition(&read(&POD, name, &self.model), kind)
    }
}

#[test]
fn a_silent_node_is_unknown_after_its_grace_and_evicted_after_the_toleration() {
    let mut rig = Rig::with_agents(3);
    rig.stop("1");
    rig.after(4.5, "...");
    rig.after(0.5, ".T.");
    assert_eq!(rig.pod_condition("1", "Ready")["status"], "False");
    rig.after(9.5, ".T.");
    rig.after(0.5, ".E.");
    assert_eq!(rig.pod_condition("1", "DisruptionTarget")["reason"], "DeletionByTaintManager");
    rig.run(100.0);
    assert!(find(&POD, "1", &rig.model).is_some(), "it may still be running");

    rig.merge(&NODE, "1", json!({"spec": {"taints": [{"key": TAINT_OUT_OF_SERVICE, "effect": "NoExecute"}]}}));
    rig.settle();
    assert!(find(&POD, "1", &rig.model).is_none());
}

#[test]
fn nobody_is_judged_for_time_in_which_the_control_plane_could_not_hear() {
    for new_stream in [false, true] {
        let mut rig = Rig::with_agents(3);
        rig.stop("0");
        rig.run(3.0);
        rig.model.advance(Duration::from_secs(60));
        rig.reported.take_if(|_| new_stream);
        rig.after(5.0, "...");
        rig.after(0.5, "T..");
    }
}

#[test]
fn a_node_that_uses_rest_beats_by_lease_or_status_and_gets_its_pods_back() {
    let mut rig = Rig::with_agents(2);
    rig.add_node("rest", json!({}));
    rig.after(49.5, "...");
    let metadata = json!({"name": "rest", "namespace": LEASE_NAMESPACE});
    let lease = rig.model.create(&LEASE, json!({"metadata": metadata, "spec": {"leaseDurationSeconds": 8}}));
    rig.after(7.5, "...");
    rig.model.merge(&lease, &json!({"spec": {"renewTime": "1999-01-01T00:00:00.000000Z"}}));
    rig.after(7.5, "...");
    let beat = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "1999-01-01T00:00:00Z"});
    rig.merge(&NODE, "rest", json!({"status": {"conditions": [beat]}}));
    rig.after(7.5, "...");
    rig.after(0.5, "..T");
    rig.revive("rest");
    rig.after(0.5, "...");
    assert_eq!(rig.pod_condition("rest", "Ready")["status"], "True");
    assert_eq!(read(&NODE, "rest", &rig.model)["spec"]["taints"], Value::Null);
}

#[test]
fn the_brake_takes_three_nodes_and_over_55_percent_even_if_they_fail_one_by_one() {
    for (nodes, failed, at_first, later) in [
        (3, 2, "TT.", "EE."),
        (6, 3, "TTT...", "EEE..."),
        (5, 3, "TUU..", "ETU.."),
        (1, 1, "U", "U"),
        (4, 4, "UUUU", "UUUU"),
    ] {
        let mut rig = Rig::with_agents(nodes);
        for serial in 0..failed {
            rig.stop(&serial.to_string());
            rig.run(0.5);
        }
        rig.after(6.0, at_first);
        rig.after(10.0, later);
    }
}

#[test]
fn nodes_that_are_all_cut_off_are_declared_together_and_get_time_to_return() {
    let mut rig = Rig::with_agents(3);
    rig.stop("0");
    rig.run(1.0);
    ["1", "2"].into_iter().for_each(|name| rig.stop(name));
    rig.after(4.5, "...");
    rig.after(0.5, "UUU");
    rig.after(60.0, "UUU");
    rig.revive("0");
    rig.after(4.5, ".UU");
    rig.revive("1");
    rig.after(0.5, "..T");
}

#[test]
fn taints_follow_conditions_and_leave_those_of_others() {
    let mut rig = Rig::with_agents(2);
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]);
    let spec = json!({"unschedulable": true, "taints": [taint(TAINT_NOT_READY), taint("mine")]});
    rig.merge(&NODE, "0", json!({"spec": spec, "status": {"conditions": conditions}}));
    rig.settle();
    let node = read(&NODE, "0", &rig.model);
    let keys: Vec<_> = node["spec"]["taints"].items().iter().map(|taint| taint["key"].text()).collect();
    assert_eq!(keys, ["mine", "node.kubernetes.io/disk-pressure", "node.kubernetes.io/unschedulable"]);
}

#[test]
fn pods_go_soon_after_their_node_but_may_wait_for_one_to_register() {
    let mut rig = Rig::with_agents(2);
    rig.model.create(&POD, json!({"metadata": {"name": "early"}, "spec": {"nodeName": "later"}}));
    rig.merge(&POD, "0", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    erase(&find(&NODE, "0", &rig.model).unwrap(), &mut rig.model);
    rig.run(1.0);
    let pod = read(&POD, "0", &rig.model);
    assert_eq!(
        (&pod["status"]["phase"], &pod["metadata"]["deletionGracePeriodSeconds"]),
        (&json!("Failed"), &json!(0))
    );
    assert_eq!(rig.pod_condition("0", "DisruptionTarget")["reason"], "DeletionByPodGC");
    for (seconds, exists) in [(38.5, true), (0.5, false)] {
        rig.run(seconds);
        assert_eq!(find(&POD, "early", &rig.model).is_some(), exists);
    }
}

fn spares_the_pods_of_sound_nodes(before: &View, change: &Change) {
    let (old, new) = (change.before().unwrap().cast::<Pod>().unwrap(), change.after().unwrap().cast::<Pod>().unwrap());
    let node = before.get::<Node>(&Key::cluster(old.spec.node_name.clone())).unwrap();
    assert!(!old.is_ready() || new.is_ready() || is_down(&node), "{change:?} was marked unready");
    assert!(
        old.meta.is_terminating() || !new.meta.is_terminating() || !node.spec.taints.is_empty(),
        "{change:?} was evicted"
    );
}

#[test]
fn whatever_the_order_of_events_only_nodes_that_were_silent_lose_anything() {
    for_seeds(25, |random| {
        let mut rig = Rig::with_agents(5);
        rig.residents = rig.residents.obeying(spares_the_pods_of_sound_nodes);
        for _ in 0..120 {
            rig.tick();
            match (random.u8(..24), random.u8(1..5).to_string()) {
                (0..2, name) => rig.stop(&name),
                (2, name) => rig.revive(&name),
                _ => {}
            }
            let crashed = rig.health.stumble(&mut rig.model, random);
            rig.reported.take_if(|_| crashed);
            rig.residents.stumble(&mut rig.model, random);
            assert!(rig.states().starts_with('.'), "the node that never stopped suffered");
        }
        rig.run(70.0);
        for node in rig.model.view().list::<Node>() {
            let (name, stopped) = (&node.meta.name, rig.stopped.contains_key(&node.meta.name));
            assert_eq!((is_silent(&node), node.spec.taints.len()), (stopped, if stopped { 2 } else { 0 }), "{name}");
            let pod = rig.model.view().pods_on(name).next().unwrap();
            assert!(!stopped || pod.meta.is_terminating() && !pod.is_ready(), "{name}");
        }
        rig.health.converge(&mut rig.model);
        rig.residents.converge(&mut rig.model);
    });
}

#[test]
fn pod_ranges_never_overlap_and_freed_ones_go_to_those_who_wait() {
    for_seeds(40, |random| {
        let mut model = Model::default();
        model.create(&NODE, json!({"metadata": {"name": "by-hand"}, "spec": {"podCIDR": "10.244.2.0/23"}}));
        let mut ranges =
            Subject::new(|| Ranges::new("10.244.0.0/21".parse().unwrap()), &model).obeying(|before, change| {
                let range = |node: &Node| node.spec.pod_cidr.parse::<Ipv4Net>().ok();
                let given = range(&change.object().cast().unwrap()).unwrap();
                assert!(!before.list::<Node>().any(|other| range(&other).is_some_and(|held| held.contains(&given))));
            });
        for _ in 0..25 {
            match any(&NODE, &model, random).filter(|node| node.meta.name != "by-hand" && random.u8(..3) == 0) {
                Some(node) => erase(&node, &mut model),
                None => _ = model.create(&NODE, json!({"metadata": {"generateName": "n"}})),
            }
            ranges.stumble(&mut model, random);
        }
        ranges.converge(&mut model);
        let served = model.view().list::<Node>().filter(|node| !node.spec.pod_cidr.is_empty()).count();
        assert_eq!(served, model.view().objects().count().min(7));
    });
}

#[test]
fn only_the_oldest_finished_pods_beyond_the_limit_are_deleted() {
    for_seeds(20, |random| {
        let mut model = Model::default();
        let mut finished = Subject::new(|| FinishedPods::keeping(3), &model);
        let phases: Vec<_> = (0..15).map(|_| pick(random, &["Running", "Failed", "Succeeded"])).collect();
        for (serial, phase) in phases.iter().enumerate() {
            model.create(&POD, json!({"metadata": {"name": serial.to_string()}, "status": {"phase": phase}}));
            model.advance(Duration::from_secs(1));
            finished.stumble(&mut model, random);
        }
        finished.converge(&mut model);
        for (serial, phase) in phases.iter().enumerate() {
            let newer = phases[serial + 1..].iter().filter(|phase| **phase != "Running").count();
            assert_eq!(find(&POD, &serial.to_string(), &model).is_some(), *phase == "Running" || newer < 3);
        }
    });
}
