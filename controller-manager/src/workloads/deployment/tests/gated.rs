//! BlueGreen and Canary.

use kelpie_api::kinds::{DEPLOYMENT, SERVICE};
use kelpie_api::pod::Pod;
use kelpie_api::rollout::{ANNOTATION_PROMOTE, LABEL_TEMPLATE_HASH};
use kelpie_api::{Key, Labels};
use kelpie_client::{Ref, View};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{rolling, start};
use crate::testing::{Simulation, active, image, ready, seeds, template};

pub fn blue_green(mut settings: Value) -> Value {
    (settings["activeService"], settings["previewService"]) = (json!("live"), json!("trial"));
    json!({"type": "BlueGreen", "blueGreen": settings})
}

pub fn canary(steps: Value) -> Value {
    json!({"type": "Canary", "canary": {"steps": steps, "stableService": "live", "canaryService": "trial"}})
}

fn add_service(simulation: &mut Simulation, name: &str) {
    simulation.model.create(&SERVICE, json!({"metadata": {"name": name}, "spec": {"selector": {"app": "web"}}}));
}

pub fn start_with_services(seed: u64, replicas: usize, strategy: Value) -> Simulation {
    let mut simulation = start(seed, replicas, strategy);
    ["live", "trial"].into_iter().for_each(|name| add_service(&mut simulation, name));
    simulation.settle();
    simulation.news();
    simulation
}

/// The active pods that a Service selects.
fn behind<'a>(view: &'a View, service: &str) -> Vec<Ref<'a, Pod>> {
    let service = view.object(&SERVICE, &Key::new("default", service)).unwrap().to_value();
    let selector = Labels::deserialize(&service["spec"]["selector"]).unwrap();
    active(view).filter(|pod| pod.meta.labels.includes(&selector)).collect()
}

impl Simulation {
    /// The images behind the two Services.
    fn routes(&self) -> [String; 2] {
        ["live", "trial"].map(|service| {
            let mut images: Vec<String> = behind(self.view(), service).iter().map(|pod| image(pod.object)).collect();
            images.dedup();
            images.join(",")
        })
    }

    fn promote(&mut self, step: &str) {
        self.annotate(ANNOTATION_PROMOTE, &format!("{}{step}", self.revision()));
    }

    fn change_at_random(&mut self, harms: bool) {
        match self.random.usize(..if harms { 7 } else { 5 }) {
            version @ 0..4 => self.change(json!({"template": template(["v1", "v2", "v3", "bad"][version])})),
            4 => self.promote(""),
            5 => self.harm_a_pod(),
            _ => {
                let replicas = self.random.usize(..5);
                self.change(json!({"replicas": replicas}));
            }
        }
        self.churn(150);
    }

    fn finish_on_v2(&mut self) {
        self.change(json!({"template": template("v2"), "replicas": 3}));
        self.settle();
        self.promote("");
        self.pass(400);
        self.assert_rolled_out("v2", 3);
        assert_eq!(self.routes(), ["v2", "v2"]);
    }
}

#[test]
fn blue_green_never_mixes_versions_and_moves_only_to_a_whole_set() {
    for seed in seeds(24) {
        let settings = json!({"autoPromotionEnabled": seed % 3 > 0, "autoPromotionSeconds": seed % 3 / 2, "scaleDownDelaySeconds": seed % 4});
        let (mut simulation, harms) = (start_with_services(seed, 3, blue_green(settings)), seed % 2 == 1);
        (0..7).for_each(|_| simulation.change_at_random(harms));
        simulation.finish_on_v2();
        for update in simulation.news() {
            let live = behind(&update.view, "live");
            let versions: Vec<_> = live.iter().map(|pod| pod.meta.labels.get(LABEL_TEMPLATE_HASH)).collect();
            assert!(versions.windows(2).all(|pair| pair[0] == pair[1]), "mixed after {:?}", update.changes);
            assert!(harms || live.iter().filter(|pod| pod.is_ready()).count() == 3, "short after {:?}", update.changes);
        }
        simulation.assert_quiet();
    }
}

#[test]
fn blue_green_waits_for_promotion_and_goes_back_without_a_new_pod() {
    let mut simulation =
        start_with_services(0, 2, blue_green(json!({"autoPromotionEnabled": false, "scaleDownDelaySeconds": 30})));
    simulation.roll_to("v2");
    simulation.pass(1000);
    assert_eq!(
        (simulation.routes(), simulation.progress()),
        (["v1".into(), "v2".into()], "Unknown/RolloutPaused".into())
    );
    simulation.promote("");
    simulation.pass(29);
    assert_eq!([simulation.mix(), simulation.progress()], ["v1:2 v2:2", "True/NewReplicaSetAvailable"]);
    assert_eq!(simulation.routes(), ["v2", "v2"]);

    simulation.has_nodes = false;
    simulation.roll_to("v1");
    assert_eq!(simulation.routes(), ["v1", "v1"]);
    simulation.pass(30);
    simulation.assert_rolled_out("v1", 2);
}

#[test]
fn blue_green_promotes_by_itself_after_its_delay() {
    let mut simulation = start_with_services(0, 2, blue_green(json!({"autoPromotionSeconds": 100})));
    simulation.roll_to("v2");
    simulation.pass(50);
    simulation.restart();
    simulation.pass(49);
    assert_eq!(simulation.routes(), ["v1", "v2"]);
    simulation.pass(1);
    assert_eq!(simulation.routes(), ["v2", "v2"]);
}

#[test]
fn an_unusable_service_holds_the_rollout_and_takes_nothing_down() {
    for strategy in [blue_green(json!({})), canary(json!([]))] {
        let mut simulation = start(0, 2, strategy);
        simulation.roll_to("v2");
        simulation.change(json!({"replicas": 3}));
        simulation.pass(500);
        assert_eq!([simulation.mix(), simulation.progress()], ["v1:3", "False/ServiceNotFound"]);
        ["live", "trial"].into_iter().for_each(|name| add_service(&mut simulation, name));
        simulation.edit(&SERVICE, "live", json!({"spec": {"selector": {"app": "other"}}}));
        simulation.pass(500);
        assert_eq!([simulation.mix(), simulation.progress()], ["v1:3", "False/ServiceUnusable"]);
        simulation.edit(&SERVICE, "live", json!({"spec": {"selector": {"app": "web"}}}));
        simulation.pass(500);
        simulation.assert_rolled_out("v2", 3);
    }
}

#[test]
fn a_service_is_pinned_for_as_long_as_the_strategy_names_it() {
    let mut simulation = start_with_services(0, 1, rolling(1, 0));
    simulation
        .change(json!({"strategy": blue_green(json!({"autoPromotionEnabled": false})), "template": template("v2")}));
    simulation.settle();
    assert_eq!(simulation.routes(), ["v1", "v2"]);
    assert!(simulation.news().iter().all(|update| behind(&update.view, "live").len() == 1));
    // As `kubectl replace` would.
    simulation.edit(
        &SERVICE,
        "live",
        json!({"metadata": {"annotations": null}, "spec": {"selector": {LABEL_TEMPLATE_HASH: null}}}),
    );
    simulation.settle();
    assert_eq!(simulation.routes(), ["v1", "v2"]);
    simulation.change(json!({"strategy": rolling(1, 0)}));
    simulation.roll_to("v3");
    assert_eq!(simulation.routes(), ["v3", "v3"]);
    assert_eq!(simulation.get(&DEPLOYMENT, "web")["status"]["rollout"], Value::Null);
}

#[test]
fn a_canary_never_outgrows_its_step_nor_takes_a_serving_pod_down() {
    for seed in seeds(24) {
        let steps = json!([{"setWeight": 33}, {"pause": {"duration": "1s"}}, {"setWeight": 66}, {"pause": {}}]);
        let (mut simulation, harms) = (start_with_services(seed, 3, canary(steps)), seed % 2 == 1);
        simulation.change(json!({"template": template("v2")}));
        simulation.churn(400);
        for update in simulation.news() {
            assert!(active(&update.view).filter(|pod| image(pod.object) == "v2").count() <= 2);
        }
        (0..6).for_each(|_| simulation.change_at_random(harms));
        simulation.finish_on_v2();
        for update in simulation.news().iter().filter(|_| !harms) {
            assert!(ready(&update.view).count() >= 3, "short after {:?}", update.changes);
            assert!(
                behind(&update.view, "live").iter().any(|pod| pod.is_ready()),
                "unserved after {:?}",
                update.changes
            );
        }
        simulation.assert_quiet();
    }
}

#[test]
fn a_canary_holds_at_each_step_across_a_change_of_leader() {
    let steps = json!([{"setWeight": 20}, {"pause": {}}, {"setWeight": 60}, {"pause": {"duration": "2m"}}, {"setWeight": 80}, {"pause": {}}]);
    let mut simulation = start_with_services(0, 5, canary(steps));
    simulation.roll_to("v2");
    simulation.pass(1000);
    assert_eq!([simulation.mix(), simulation.progress()], ["v1:4 v2:1", "Unknown/RolloutPaused"]);
    assert_eq!(simulation.routes(), ["v1", "v2"]);
    simulation.promote("/1");
    simulation.pass(60);
    simulation.restart();
    simulation.pass(59);
    assert_eq!(simulation.mix(), "v1:2 v2:3");
    simulation.pass(1);
    assert_eq!(simulation.mix(), "v1:1 v2:4");
    simulation.change(json!({"replicas": 10}));
    simulation.settle();
    assert_eq!(simulation.mix(), "v1:2 v2:8");

    // A return to the stable version takes no steps, and the old promotion does not carry over to a new try.
    simulation.roll_to("v1");
    simulation.assert_rolled_out("v1", 10);
    simulation.roll_to("v2");
    simulation.pass(1000);
    assert_eq!(simulation.mix(), "v1:8 v2:2");
}

#[test]
fn a_weight_becomes_the_nearest_share_that_leaves_neither_version_out() {
    for (replicas, weight, want) in [
        (4, 0, "v1:4"),
        (4, 1, "v1:3 v2:1"),
        (4, 30, "v1:3 v2:1"),
        (10, 25, "v1:7 v2:3"),
        (4, 99, "v1:1 v2:3"),
        (4, 100, "v2:4"),
        (1, 50, "v1:1 v2:1"),
    ] {
        let mut simulation =
            start(0, replicas, json!({"type": "Canary", "canary": {"steps": [{"setWeight": weight}, {"pause": {}}]}}));
        simulation.roll_to("v2");
        assert_eq!(
            [simulation.mix(), simulation.progress()],
            [want, "Unknown/RolloutPaused"],
            "{weight}% of {replicas}"
        );
    }
}

#[test]
fn a_pause_holds_back_an_earlier_version_as_it_does_a_new_one() {
    for strategy in [blue_green(json!({})), canary(json!([{"setWeight": 50}]))] {
        let mut simulation = start_with_services(0, 2, strategy);
        simulation.roll_to("v2");
        simulation.pass(100);
        simulation.change(json!({"paused": true, "replicas": 3}));
        for image in ["v3", "v1"] {
            simulation.roll_to(image);
            assert_eq!([simulation.mix(), simulation.progress()], ["v2:3", "Unknown/DeploymentPaused"]);
        }
        simulation.change(json!({"paused": false}));
        simulation.pass(100);
        simulation.assert_rolled_out("v1", 3);
    }
}
