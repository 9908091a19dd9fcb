//! Rollouts, autoscaling and the examples, on simulated nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use kelpie_api::json::Json;
use kelpie_api::kinds::{self, DEPLOYMENT, POD};
use kelpie_api::{Kind, manifest};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, Watch, assert_contains, deployment, fails, is_ready, name, succeeds, until, wait_for};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples");

fn image(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].text()
}

/// The pods of the image `broken` never get ready.
fn set_image(cluster: &Cluster, deployment: &str, image: &str) {
    let annotations = json!({"kelpie.dev/simulated-ready": (image == "broken").then_some("false")});
    let template =
        json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "main", "image": image}]}});
    cluster.patch(&DEPLOYMENT, deployment, &json!({"spec": {"template": template}}));
}

fn start_with(replicas: usize, strategy: Value) -> Cluster {
    let cluster = Cluster::start(&["--nodes=1"]);
    let mut web = deployment("web", replicas, "v1");
    web["spec"]["strategy"] = strategy;
    cluster.create(&DEPLOYMENT, &web);
    cluster
}

fn progress(cluster: &Cluster, deployment: &str) -> Value {
    let deployment = cluster.get(&DEPLOYMENT, deployment).unwrap();
    let is_current = deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"];
    let mut conditions = deployment["status"]["conditions"].items().iter();
    conditions.find(|condition| is_current && condition["type"] == "Progressing").cloned().unwrap_or_default()
}

/// Waits for a rollout to stand still for this reason, with exactly these ready pods.
#[track_caller]
fn reaches(cluster: &Cluster, reason: &str, want: &[&str]) {
    until(&format!("{reason}, with {want:?}"), || {
        let pods = cluster.list(&POD);
        let mut images: Vec<&str> = pods.iter().map(image).collect();
        images.sort_unstable();
        images == want && pods.iter().all(is_ready) && progress(cluster, "web")["reason"] == reason
    });
}

/// The objects that existed after each event.
fn states(watch: &Watch) -> Vec<Vec<Value>> {
    let mut objects = BTreeMap::new();
    let apply = |event: &Value| {
        let key = name(&event["object"]).to_owned();
        if event["type"] == "DELETED" {
            objects.remove(&key)
        } else {
            objects.insert(key, event["object"].clone())
        };
        objects.values().cloned().collect()
    };
    watch.events().iter().map(apply).collect()
}

#[test]
fn blue_green_never_mixes_versions_behind_the_active_service() {
    let settings = json!({"activeService": "live", "autoPromotionEnabled": false, "scaleDownDelaySeconds": 600});
    let cluster = start_with(2, json!({"type": "BlueGreen", "blueGreen": settings}));
    reaches(&cluster, "ServiceNotFound", &["v1", "v1"]);
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    cluster.create(&kinds::SERVICE, &json!({"metadata": {"name": "live"}, "spec": spec}));
    reaches(&cluster, "NewReplicaSetAvailable", &["v1", "v1"]);

    let (slices, pods) = (
        cluster.watch(&kinds::ENDPOINT_SLICE, "labelSelector=kubernetes.io/service-name=live"),
        cluster.watch(&POD, ""),
    );
    // Each state of the Service's endpoints, as the images of its pods, without repeats.
    let served = || -> Vec<Vec<String>> {
        let pods = cluster.list(&POD);
        let image_of = |endpoint: &Value| {
            pods.iter().find(|pod| name(pod) == endpoint["targetRef"]["name"]).map(image).unwrap().to_owned()
        };
        let images =
            |slices: Vec<Value>| slices.iter().flat_map(|slice| slice["endpoints"].items()).map(image_of).collect();
        let mut served: Vec<Vec<String>> = states(&slices).into_iter().map(images).collect();
        served.dedup();
        served
    };
    until("endpoints", || !served().is_empty());
    set_image(&cluster, "web", "v2");
    reaches(&cluster, "RolloutPaused", &["v1", "v1", "v2", "v2"]);
    assert_eq!(served(), [["v1", "v1"]]);

    assert_contains(
        &succeeds(&mut cluster.kelpie(&["rollout", "promote", "deployment/web"])),
        &["promoted to revision 2"],
    );
    reaches(&cluster, "NewReplicaSetAvailable", &["v1", "v1", "v2", "v2"]);
    until("the Service to move", || served().len() >= 2);
    assert_contains(&succeeds(&mut cluster.kelpie(&["rollout", "abort", "web"])), &["returning to revision 1"]);
    until("the Service to move back", || served().len() >= 3);
    assert_eq!(served(), [["v1", "v1"], ["v2", "v2"], ["v1", "v1"]]);
    assert_eq!(pods.events().iter().filter(|event| event["type"] == "ADDED").count(), 4);
}

#[test]
fn a_canary_holds_at_each_step_across_a_crash_and_an_abort_restores_the_old_version() {
    let steps = json!([{"setWeight": 25}, {"pause": {}}, {"setWeight": 50}, {"pause": {"duration": "1h"}}]);
    let cluster = start_with(4, json!({"type": "Canary", "canary": {"steps": steps}}));
    reaches(&cluster, "NewReplicaSetAvailable", &["v1"; 4]);
    let rollout = |arguments: &[&str]| cluster.kelpie(&[&["rollout"], arguments].concat());
    assert_contains(&fails(&mut rollout(&["promote", "web"])), &["nothing to promote"]);
    assert_contains(&fails(&mut rollout(&["abort", "web"])), &["no rollout to abort"]);
    assert_contains(
        &fails(&mut rollout(&["abort", "web", "-n", "elsewhere"])),
        &["no Deployment \"web\"", "elsewhere"],
    );

    let pods = cluster.watch(&POD, "");
    set_image(&cluster, "web", "v2");
    reaches(&cluster, "RolloutPaused", &["v1", "v1", "v1", "v2"]);
    cluster.signal("controller-manager-0", Signal::KILL);
    assert_contains(&succeeds(&mut rollout(&["promote", "web"])), &["past step 2 of 4"]);
    reaches(&cluster, "RolloutPaused", &["v1", "v1", "v2", "v2"]);
    succeeds(&mut rollout(&["abort", "web"]));
    reaches(&cluster, "NewReplicaSetAvailable", &["v1"; 4]);
    for state in states(&pods).iter().skip(3) {
        assert!(state.iter().filter(|pod| is_ready(pod)).count() >= 4);
        assert!(state.iter().filter(|pod| image(pod) == "v2").count() <= 2);
    }

    set_image(&cluster, "web", "v2");
    reaches(&cluster, "RolloutPaused", &["v1", "v1", "v1", "v2"]);
    let printed: Value =
        serde_json::from_str(&succeeds(&mut rollout(&["promote", "web", "--full", "-o", "json"]))).unwrap();
    assert_eq!(name(&printed), "web");
    reaches(&cluster, "NewReplicaSetAvailable", &["v2"; 4]);
}

#[test]
fn a_broken_version_is_rolled_back_by_hand_or_at_the_deadline() {
    let cluster = start_with(2, json!({"type": "RollingUpdate"}));
    reaches(&cluster, "NewReplicaSetAvailable", &["v1"; 2]);
    let served: BTreeSet<String> = cluster.list(&POD).iter().map(|pod| name(pod).to_owned()).collect();
    set_image(&cluster, "web", "broken");
    assert_contains(&fails(&mut cluster.kelpie(&["rollout", "promote", "web"])), &["only BlueGreen and Canary"]);
    succeeds(&mut cluster.kelpie(&["rollout", "abort", "web"]));
    reaches(&cluster, "NewReplicaSetAvailable", &["v1"; 2]);

    let annotations = json!({"kelpie.dev/auto-rollback": "true"});
    cluster.patch(
        &DEPLOYMENT,
        "web",
        &json!({"metadata": {"annotations": annotations}, "spec": {"progressDeadlineSeconds": 1}}),
    );
    set_image(&cluster, "web", "broken");
    reaches(&cluster, "NewReplicaSetAvailable", &["v1"; 2]);
    assert_eq!(image(&cluster.get(&DEPLOYMENT, "web").unwrap()["spec"]["template"]), "v1");
    assert!(cluster.list(&POD).iter().all(|pod| served.contains(name(pod))));
    until("an Event", || cluster.list(&kinds::EVENT).iter().any(|event| event["reason"] == "DeploymentRollback"));
}

#[test]
fn an_autoscaler_follows_simulated_usage_up_and_down() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let mut web = deployment("web", 1, "v1");
    web["spec"]["template"]["metadata"]["annotations"] = json!({"kelpie.dev/simulated-cpu": "400m"});
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m"}});
    cluster.create(&DEPLOYMENT, &web);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 3, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}});
    cluster.create(&kinds::HORIZONTAL_POD_AUTOSCALER, &json!({"metadata": {"name": "web"}, "spec": spec}));
    for pod in cluster.settled(3) {
        cluster.patch(&POD, name(&pod), &json!({"metadata": {"annotations": {"kelpie.dev/simulated-cpu": "10m"}}}));
    }
    cluster.settled(1);
    until("the status", || {
        let status = &cluster.get(&kinds::HORIZONTAL_POD_AUTOSCALER, "web").unwrap()["status"];
        status["desiredReplicas"] == 1 && status["currentMetrics"][0]["resource"]["current"]["averageUtilization"] == 10
    });
}

#[test]
fn every_example_applies_and_comes_up() {
    let cluster = Cluster::start(&["--nodes=2", &format!("--filename={EXAMPLES}")]);
    let has = |kind: Kind, name: &str, field: &str, want: i64| {
        until(&format!("{name} to have {field}: {want}"), || {
            cluster.get(&kind, name).unwrap()["status"][field] == want
        });
    };
    let files = fs::read_dir(EXAMPLES).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut checked = BTreeSet::new();
    for object in files.flat_map(|file| manifest::parse(&fs::read(file).unwrap()).unwrap()) {
        // The one without a count gets its autoscaler's minimum.
        let (name, replicas) = (name(&object), object["spec"]["replicas"].as_i64().unwrap_or(2));
        match object["kind"].text() {
            "ReplicaSet" => has(kinds::REPLICA_SET, name, "availableReplicas", replicas),
            "StatefulSet" => has(kinds::STATEFUL_SET, name, "availableReplicas", replicas),
            "DaemonSet" => has(kinds::DAEMON_SET, name, "numberAvailable", 2),
            "Job" => has(kinds::JOB, name, "succeeded", object["spec"]["completions"].int()),
            "HorizontalPodAutoscaler" => has(kinds::HORIZONTAL_POD_AUTOSCALER, name, "desiredReplicas", 2),
            "Deployment" => {
                has(DEPLOYMENT, name, "availableReplicas", replicas);
                until(name, || progress(&cluster, name)["reason"] == "NewReplicaSetAvailable");
            }
            "CronJob" => {
                cluster.patch(&kinds::CRON_JOB, name, &json!({"spec": {"schedule": "@every 1s"}}));
                wait_for(name, || cluster.get(&kinds::CRON_JOB, name)?["status"].get("lastSuccessfulTime").cloned());
            }
            _ => continue,
        }
        checked.insert(format!(
            "{} {}",
            object["kind"],
            object["spec"]["strategy"]["type"].as_str().unwrap_or("RollingUpdate")
        ));
    }
    assert_eq!(checked.len(), 10, "seven kinds, one with four strategies: {checked:?}");
}
