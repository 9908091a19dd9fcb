use std::sync::Arc;
use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::kinds::{DEPLOYMENT, HORIZONTAL_POD_AUTOSCALER as AUTOSCALER, POD};
use kelpie_api::{Key, Name};
use kelpie_client::testing::{Driver, settle};
use kelpie_proto::control::ContainerUsage;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Autoscalers;
use super::model::Target;
use super::sampler::{Reading, Scale};
use crate::testing::{Simulation, seeds};

/// What each pod uses, in thousandths of a CPU, of the 100 that it requests.
#[derive(Clone, Copy, Debug)]
enum Load {
    Uses(u64),
    Unmeasured,
    Starting(u64),
}

use Load::{Starting, Unmeasured, Uses};

/// An autoscaler that aims at half of the requested CPU, for which the test plays the companion.
struct Bench {
    simulation: Simulation,
    driver: Driver<Autoscalers>,
}

impl Bench {
    fn new(seed: u64, replicas: usize, spec: Value) -> Self {
        let mut simulation = Simulation::new(seed);
        let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"averageUtilization": 50}}});
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let defaults = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 20, "metrics": [cpu]});
        simulation.model.create(&DEPLOYMENT, json!({"metadata": {"name": "web"}, "spec": {"replicas": replicas}}));
        simulation.model.create(&AUTOSCALER, json!({"metadata": {"name": "web"}, "spec": defaults}));
        simulation.edit(&AUTOSCALER, "web", json!({"spec": spec}));
        Self { driver: Driver::new(Autoscalers::default(), &simulation.model), simulation }
    }

    fn replicas(&self) -> usize {
        self.simulation.get(&DEPLOYMENT, "web")["spec"]["replicas"].int() as usize
    }

    /// Makes the pods match `loads`, and hands the controller a reading of them.
    fn deliver(&mut self, loads: &[Load]) {
        let (replicas, simulation) = (self.replicas(), &mut self.simulation);
        simulation.names(&POD).iter().for_each(|name| simulation.delete(&POD, name));
        let mut usage = foldhash::HashMap::<Name, _>::default();
        for load in loads {
            let ready = json!({"type": "Ready", "status": if matches!(load, Starting(_)) { "False" } else { "True" }});
            let pod = json!({
                "metadata": {"generateName": "web-", "labels": {"app": "web"}},
                "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]},
                "status": {"phase": "Running", "conditions": [ready]},
            });
            let uid = simulation.model.create(&POD, pod).meta.uid.clone();
            if let Uses(millis) | Starting(millis) = load {
                usage.insert(
                    uid,
                    vec![ContainerUsage {
                        name: "main".into(),
                        cpu_nanocores: millis * 1_000_000,
                        memory_bytes: 64 << 20,
                    }],
                );
            }
        }
        let key = Key::new("default", "web");
        let scale = json!({"metadata": {"namespace": "default", "name": "web"}, "spec": {"replicas": replicas}, "status": {"selector": "app=web"}});
        let reading = Reading {
            target: Target::of(simulation.view().get(&key).unwrap()),
            scale: Ok((Arc::new(DEPLOYMENT), Scale::deserialize(scale).unwrap())),
            usage: Arc::new(Ok(usage)),
        };
        self.driver.observe(&simulation.model, usize::MAX);
        self.driver.tell(&simulation.model, |autoscalers, view, _, wake| autoscalers.receive(key, reading, view, wake));
    }

    /// The size after a reading that comes `seconds` later.
    fn after(&mut self, seconds: u64, loads: &[Load]) -> usize {
        self.simulation.model.advance(Duration::from_secs(seconds));
        self.deliver(loads);
        settle(&mut self.simulation.model, &mut [&mut self.driver]);
        self.replicas()
    }

    /// The same, with a total load shared evenly.
    fn under(&mut self, seconds: u64, total: u64) -> usize {
        let replicas = self.replicas();
        self.after(seconds, &vec![Uses(total / replicas as u64); replicas])
    }

    fn condition(&self, kind: &str) -> String {
        self.simulation.condition(&AUTOSCALER, kind)
    }
}

/// A behavior that holds nothing back, but for these changes.
fn behavior(up: Value, down: Value) -> Value {
    let [up, down] = [up, down].map(|changes| {
        let mut rules =
            json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Pods", "value": 100, "periodSeconds": 1}]});
        changes.entries().for_each(|(key, value)| rules[key] = value.clone());
        rules
    });
    json!({"behavior": {"scaleUp": up, "scaleDown": down}})
}

#[test]
fn it_stays_within_its_bounds_and_settles_on_the_load() {
    for seed in seeds(20) {
        let spec =
            if seed % 2 == 0 { json!({}) } else { behavior(json!({}), json!({"stabilizationWindowSeconds": 20})) };
        let mut bench = Bench::new(seed, 3, spec);
        for _ in 0..15 {
            let (random, replicas) = (&mut bench.simulation.random.fork(), bench.replicas());
            let (min, max) = (random.usize(1..4), random.usize(4..9));
            bench.simulation.edit(&AUTOSCALER, "web", json!({"spec": {"minReplicas": min, "maxReplicas": max}}));
            let loads: Vec<Load> =
                (0..replicas).map(|_| if random.u8(..8) == 0 { Unmeasured } else { Uses(random.u64(..150)) }).collect();
            if random.u8(..3) == 0 {
                bench.deliver(&loads);
                for _ in 0..random.u8(..4) {
                    bench.driver.act(&mut bench.simulation.model);
                }
                bench.driver = Driver::new(Autoscalers::default(), &bench.simulation.model);
                continue;
            }
            let after = bench.after(random.u64(5..200), &loads);
            assert!((min..=max).contains(&after), "{after} for {loads:?}");
            assert!(
                after >= replicas.min(max) || loads.iter().all(|load| matches!(load, Uses(_))),
                "{after} for {loads:?}"
            );
        }
        assert_eq!((0..5).map(|_| bench.under(301, 200)).last(), Some(4));
        let before = bench.simulation.get(&AUTOSCALER, "web");
        assert_eq!((bench.under(301, 200), bench.simulation.get(&AUTOSCALER, "web")), (4, before));
    }
}

#[test]
fn only_what_is_measured_moves_the_count() {
    let cases: [(&str, usize, &[Load], usize); 10] = [
        ("within the tolerance", 2, &[Uses(55), Uses(55)], 2),
        ("just above it", 2, &[Uses(56), Uses(56)], 3),
        ("exactly three times the target", 2, &[Uses(150), Uses(150)], 6),
        ("well below", 4, &[Uses(20); 4], 2),
        ("idle, but one is unmeasured", 3, &[Uses(0), Uses(0), Unmeasured], 3),
        ("busy, but new pods may take the load", 2, &[Uses(90), Uses(90), Unmeasured, Unmeasured], 2),
        ("busy even if they do", 2, &[Uses(200), Unmeasured], 4),
        ("a pod that is busy starting", 2, &[Uses(50), Starting(900)], 2),
        ("a rollout's surge, below the target", 2, &[Uses(40); 4], 2),
        ("nothing is measured", 2, &[Unmeasured; 2], 2),
    ];
    for (case, replicas, loads, want) in cases {
        assert_eq!(Bench::new(0, replicas, behavior(json!({}), json!({}))).after(0, loads), want, "{case}");
    }
}

#[test]
fn the_bounds_apply_without_any_usage_and_zero_turns_it_off() {
    for (replicas, want, active) in
        [(1, 3, ""), (9, 5, ""), (4, 4, "False/FailedGetResourceMetric"), (0, 0, "False/ScalingDisabled")]
    {
        let mut bench = Bench::new(0, replicas, json!({"minReplicas": 3, "maxReplicas": 5}));
        assert_eq!((bench.after(0, &[]), bench.condition("ScalingActive").as_str()), (want, active));
    }
}

#[test]
fn the_most_demanding_metric_wins_and_a_missing_one_prevents_scaling_down() {
    let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"averageUtilization": 50}}});
    let memory = json!({"name": "memory", "container": "main", "target": {"averageValue": "32Mi"}});
    let (memory, external) =
        (json!({"type": "ContainerResource", "containerResource": memory}), json!({"type": "External"}));
    for (other, load, want) in [(&memory, 10, 4), (&memory, 150, 6), (&external, 10, 2), (&external, 150, 6)] {
        let mut spec = behavior(json!({}), json!({}));
        spec["metrics"] = json!([cpu, other]);
        let mut bench = Bench::new(0, 2, spec);
        assert_eq!(bench.after(0, &[Uses(load); 2]), want, "{other} at {load}");
        let current = &bench.simulation.get(&AUTOSCALER, "web")["status"]["currentMetrics"][0]["resource"]["current"];
        assert_eq!(*current, json!({"averageUtilization": load, "averageValue": format!("{load}m")}));
    }
}

#[test]
fn by_default_it_doubles_at_most_and_waits_five_minutes_to_scale_down() {
    let mut bench = Bench::new(0, 3, json!({}));
    assert_eq!((bench.under(0, 600), bench.condition("ScalingLimited").as_str()), (6, "True/ScaleUpLimit"));
    assert_eq!(bench.under(5, 600), 12);
    assert_eq!((bench.under(299, 0), bench.condition("AbleToScale").as_str()), (12, "True/ScaleDownStabilized"));
    assert_eq!((bench.under(1, 0), bench.condition("ScalingLimited").as_str()), (1, "True/TooFewReplicas"));
}

#[test]
fn policies_limit_the_change_in_each_period() {
    let policies = json!([{"type": "Pods", "value": 4, "periodSeconds": 60}, {"type": "Percent", "value": 10, "periodSeconds": 60}]);
    for (select, want) in [("Max", [11, 11, 7]), ("Min", [13, 13, 11]), ("Disabled", [15; 3])] {
        let mut bench = Bench::new(0, 15, behavior(json!({}), json!({"policies": policies, "selectPolicy": select})));
        assert_eq!([0, 59, 1].map(|seconds| bench.under(seconds, 0)), want, "{select}");
    }
    let mut bench =
        Bench::new(0, 2, behavior(json!({"policies": policies, "stabilizationWindowSeconds": 30}), json!({})));
    assert_eq!([0, 30, 59, 1].map(|seconds| bench.under(seconds, 900)), [2, 6, 6, 10]);
}

#[test]
fn two_autoscalers_of_one_target_do_not_fight() {
    let mut bench = Bench::new(0, 2, json!({}));
    let spec = bench.simulation.get(&AUTOSCALER, "web")["spec"].clone();
    bench.simulation.model.create(&AUTOSCALER, json!({"metadata": {"name": "rival"}, "spec": spec}));
    assert_eq!((bench.under(0, 900), bench.condition("ScalingActive").as_str()), (2, "False/AmbiguousSelector"));
}
