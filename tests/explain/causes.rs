//! Each situation that `kelpie why` must explain, built in a cluster.

use std::io::{Read, Write};
use std::net::TcpListener;

use http::Method;
use kelpie_api::Kind;
use kelpie_api::json::Json;
use kelpie_api::kinds::{self, CONFIG_MAP, DEPLOYMENT, POD, SERVICE};
use serde_json::{Value, json};

use crate::harness::{
    BUSYBOX, Cluster, PATIENCE, RealCluster, assert_contains, deployment, name, named, overlaid, pod, succeeds, until,
};

const HOLD: &str = "example.com/hold";

/// A namespace for one case, so that all can share a cluster and run at once.
struct Scene<'a> {
    cluster: &'a Cluster,
    namespace: String,
}

fn play(cluster: &Cluster, cases: &[fn(&Scene)]) {
    std::thread::scope(|scope| {
        for (index, case) in cases.iter().enumerate() {
            scope.spawn(move || case(&Scene::new(cluster, &format!("case-{index}"))));
        }
    });
}

impl<'a> Scene<'a> {
    fn new(cluster: &'a Cluster, namespace: &str) -> Self {
        cluster.create(&kinds::NAMESPACE, &named(namespace));
        until("its account", || cluster.read(&kinds::SERVICE_ACCOUNT.path(namespace, "default")).is_some());
        Self { cluster, namespace: namespace.to_owned() }
    }

    #[track_caller]
    fn send(&self, method: Method, kind: &Kind, name: &str, body: &Value) -> Value {
        self.cluster.request(method, &kind.path(&self.namespace, name), body).unwrap().body
    }

    #[track_caller]
    fn create(&self, kind: &Kind, object: &Value) -> Value {
        self.send(Method::POST, kind, "", object)
    }

    /// Waits until `why` names this cause through a chain of these kinds, and says all of this.
    #[track_caller]
    fn why(&self, target: &str, cause: &str, chain: &[&str], says: &[&str]) -> Value {
        let command = || self.cluster.kelpie(&["why", target, "-n", &self.namespace]);
        let deadline = std::time::Instant::now() + PATIENCE;
        loop {
            let answer = super::json_of(&mut command());
            let kinds: Vec<&str> = answer["chain"].items().iter().map(|link| link["kind"].text()).collect();
            if answer["cause"] == cause && kinds == chain {
                let printed = succeeds(&mut command());
                // The two answers tell of one state only if it is still the same after both.
                if says.iter().all(|part| printed.contains(part))
                    && super::json_of(&mut command())["health"] == answer["health"]
                {
                    return answer;
                }
            }
            assert!(std::time::Instant::now() < deadline, "expected {cause} by {chain:?}, and {says:?}, in {answer:#}");
            // Each try is a process that lists the cluster, so tries are further apart than the harness's.
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
    }

    /// A Deployment `web` of two healthy pods, with this merged into its spec.
    fn web(&self, spec: Value) {
        self.create(&DEPLOYMENT, &overlaid(deployment("web", 2, "app:1"), &json!({"spec": spec})));
        self.why(
            "deploy/web",
            "Healthy",
            &["Deployment"],
            &["deployment/web is healthy: it has 2 of 2 pods available."],
        );
    }

    fn change_web(&self, spec: Value) {
        self.send(Method::PATCH, &DEPLOYMENT, "web", &json!({"spec": spec}));
    }
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"template": {"metadata": {"annotations": {format!("kelpie.dev/simulated-{key}"): value}}}})
}

#[test]
fn why_names_the_root_cause() {
    let cluster = Cluster::start(&["--nodes=1", "--node-grace=1m"]);
    play(
        &cluster,
        &[
            a_deletion_held_by_a_dependents_finalizer,
            a_namespace_held_by_a_finalizer,
            pending_pods,
            a_crash_loop,
            a_stalled_rollout,
            paused_rollouts,
            services_without_endpoints,
            a_count_that_an_autoscaler_overrides,
            a_failed_job,
        ],
    );
}

fn a_deletion_held_by_a_dependents_finalizer(scene: &Scene) {
    scene.web(json!({}));
    let pod = name(&scene.send(Method::GET, &POD, "", &Value::Null)["items"][1]).to_owned();
    scene.send(Method::PATCH, &POD, &pod, &json!({"metadata": {"finalizers": [HOLD]}}));
    scene.send(Method::DELETE, &DEPLOYMENT, "web", &json!({"propagationPolicy": "Foreground"}));
    let says = [&format!("pod/{pod} has been terminating"), "held by the finalizer example.com/hold"];
    let answer = scene.why("deploy/web", "Finalizer", &["Deployment", "ReplicaSet", "Pod"], &says);

    // The advice works, and asking has changed nothing.
    let patch: Value = serde_json::from_str(answer["next"][1].text().split('\'').nth(1).unwrap()).unwrap();
    let path = POD.path(&scene.namespace, &pod);
    scene
        .cluster
        .block_on(scene.cluster.client.rest(Method::PATCH, &path, "application/json-patch+json", &patch))
        .unwrap();
    until("the deletion", || scene.cluster.read(&DEPLOYMENT.path(&scene.namespace, "web")).is_none());
}

fn a_namespace_held_by_a_finalizer(scene: &Scene) {
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let versions =
        json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]);
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    scene.create(
        &kinds::CUSTOM_RESOURCE_DEFINITION,
        &json!({"metadata": {"name": "widgets.example.com"}, "spec": spec}),
    );
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "stuck", "finalizers": [HOLD]}});
    scene.create(&Kind::namespaced("example.com", "v1", "Widget", "widgets"), &widget);
    scene.create(&CONFIG_MAP, &named("free"));
    scene.send(Method::DELETE, &kinds::NAMESPACE, &scene.namespace, &Value::Null);
    scene.why(&format!("ns/{}", scene.namespace), "Finalizer", &["Namespace", "Widget"], &["widget/stuck", HOLD]);
}

fn pending_pods(scene: &Scene) {
    let greedy = json!([{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "100"}}}]);
    scene.create(&POD, &pod("big", json!({"containers": greedy})));
    scene.create(&POD, &pod("picky", json!({"nodeSelector": {"kubernetes.io/os": "linxu"}})));
    scene.create(
        &POD,
        &pod("stateful", json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]})),
    );
    scene.why(
        "pod/big",
        "Unschedulable",
        &["Pod"],
        &["Insufficient cpu", "requests 100 cpu, and the largest node has 64"],
    );
    scene.why(
        "pod/picky",
        "Unschedulable",
        &["Pod"],
        &["kubernetes.io/os=linxu (the nearest is kubernetes.io/os=linux)"],
    );
    scene.why("pod/stateful", "ClaimMissing", &["Pod"], &["persistentvolumeclaim/data does not exist"]);
    let spec = json!({"storageClassName": "locla", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    scene.create(&kinds::PERSISTENT_VOLUME_CLAIM, &json!({"metadata": {"name": "data"}, "spec": spec}));
    scene.why(
        "pod/stateful",
        "ClassMissing",
        &["Pod", "PersistentVolumeClaim"],
        &["locla does not exist (the nearest is local)"],
    );
}

fn a_crash_loop(scene: &Scene) {
    scene.create(&DEPLOYMENT, &overlaid(deployment("web", 1, "app:1"), &json!({"spec": annotated("exit-code", "7")})));
    scene.why(
        "deploy/web",
        "CrashLoop",
        &["Deployment", "ReplicaSet", "Pod"],
        &["container main exited with code 7", "kubectl logs"],
    );
}

fn a_stalled_rollout(scene: &Scene) {
    scene.web(json!({"progressDeadlineSeconds": 1}));
    scene.change_web(annotated("ready", "false"));
    let says = [
        "has a stalled rollout: 1 of 2 pods updated",
        "container main runs, but has not reported ready",
        "rollout undo",
    ];
    assert_eq!(scene.why("deploy/web", "NotReady", &["Deployment", "ReplicaSet", "Pod"], &says)["health"], "broken");
}

fn paused_rollouts(scene: &Scene) {
    scene.web(json!({"strategy": {"type": "Canary", "canary": {"steps": [{"setWeight": 50}, {"pause": {}}]}}}));
    scene.change_web(annotated("cpu", "1m"));
    scene.why("deploy/web", "RolloutPaused", &["Deployment"], &["kelpie rollout promote deployment/web"]);
    scene.change_web(json!({"paused": true}));
    scene.why("deploy/web", "RolloutPaused", &["Deployment"], &["is paused", "kubectl rollout resume deployment/web"]);
}

fn services_without_endpoints(scene: &Scene) {
    scene.web(json!({}));
    let spec = json!({"selector": {"app": "wbe"}, "ports": [{"port": 80}]});
    scene.create(&SERVICE, &json!({"metadata": {"name": "web"}, "spec": spec}));
    scene.why("svc/web", "SelectorMismatch", &["Service"], &["has no endpoints", "app=web instead of app=wbe"]);
    scene.send(Method::PATCH, &SERVICE, "web", &json!({"spec": {"selector": {"app": "web"}}}));
    scene.why("svc/web", "Healthy", &["Service"], &["2 ready endpoints"]);
    scene.change_web(json!({"replicas": 0}));
    scene.why("svc/web", "ScaledToZero", &["Service"], &["deployment/web is scaled to 0"]);
    scene.change_web(overlaid(annotated("ready", "false"), &json!({"replicas": 1})));
    scene.why("svc/web", "NotReady", &["Service", "Pod"], &["has no ready endpoints"]);
}

fn a_count_that_an_autoscaler_overrides(scene: &Scene) {
    scene.web(json!({}));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3});
    scene.create(&kinds::HORIZONTAL_POD_AUTOSCALER, &json!({"metadata": {"name": "scaler"}, "spec": spec}));
    scene.why(
        "deploy/web",
        "Healthy",
        &["Deployment"],
        &["horizontalpodautoscaler/scaler keeps its count between 2 and 3"],
    );
    scene.change_web(json!({"replicas": 5}));
    let says = ["kelpie-admin", "set 5", "the autoscaler made it 3", "horizontalpodautoscaler/scaler"];
    scene.why("deploy/web", "AutoscalerOverrides", &["Deployment", "HorizontalPodAutoscaler"], &says);
}

fn a_failed_job(scene: &Scene) {
    let template = json!({"spec": pod("", json!({"restartPolicy": "Never"}))["spec"]});
    let spec = overlaid(json!({"backoffLimit": 0, "template": template}), &annotated("exit-code", "3"));
    scene.create(&kinds::JOB, &json!({"metadata": {"name": "once"}, "spec": spec}));
    scene.why("job/once", "PodFailed", &["Job", "Pod"], &["backoff limit", "exited with code 3"]);
}

#[test]
fn why_follows_a_stateful_set_to_its_lost_node() {
    let cluster = Cluster::start(&["--nodes=2", "--node-grace=3s", "--eviction-delay=0s"]);
    let scene = Scene::new(&cluster, "shop");
    let pinned = json!({"kind": "StatefulSet", "spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node-1"}}}}});
    scene.create(&kinds::STATEFUL_SET, &overlaid(deployment("db", 1, "app:1"), &pinned));
    scene.why("sts/db", "Healthy", &["StatefulSet"], &["1 of 1"]);
    succeeds(&mut cluster.kelpie(&["chaos", "kill-node", "node-1"]));
    let says = ["cannot replace db-0", "node/node-1 has been lost", "out-of-service"];
    scene.why("sts/db", "NodeLost", &["StatefulSet", "Pod", "Node"], &says);
    assert_contains(&succeeds(&mut cluster.kelpie(&["tree", "node/node-1"])), &["pod/db-0 (in shop)  broken"]);
}

#[test]
#[ignore = "needs Docker and busybox-static"]
fn why_quotes_registries_and_probes() {
    let cluster = RealCluster::start("docker", &["--nodes=1", "--node-grace=1m"]);
    play(&cluster, &[an_image_that_its_registry_lacks, a_failing_probe, a_missing_config_map]);
}

fn an_image_that_its_registry_lacks(scene: &Scene) {
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/absent:1", registry.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in registry.incoming().flatten() {
            let answer = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(answer));
        }
    });
    scene.create(&DEPLOYMENT, &deployment("web", 1, &image));
    let says = [&format!("cannot pull the image {image:?}"), "404"];
    scene.why("deploy/web", "ImagePull", &["Deployment", "ReplicaSet", "Pod"], &says);
}

fn sleeper(more: Value) -> Value {
    let container = overlaid(json!({"name": "main", "image": BUSYBOX, "command": ["sleep", "1000"]}), &more);
    pod("app", json!({"containers": [container]}))
}

fn a_failing_probe(scene: &Scene) {
    let probe =
        json!({"exec": {"command": ["sh", "-c", "echo no database; false"]}, "periodSeconds": 1, "timeoutSeconds": 20});
    scene.create(&POD, &sleeper(json!({"readinessProbe": probe})));
    scene.why("pod/app", "ProbeFailing", &["Pod"], &["Readiness probe failed", "no database"]);
}

fn a_missing_config_map(scene: &Scene) {
    scene.create(&POD, &sleeper(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]})));
    scene.why("pod/app", "CannotStart", &["Pod"], &["settings"]);
}
