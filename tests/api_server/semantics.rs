//! Checks that are one transaction with their write, and the count under an autoscaler.

use std::thread;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds::{
    CONFIG_MAP, DEPLOYMENT, HORIZONTAL_POD_AUTOSCALER, NAMESPACE, POD, POD_DISRUPTION_BUDGET, SERVICE,
};
use serde_json::{Value, json};

use super::{code, named};
use crate::harness::{Cluster, assert_contains, deployment, name, until};

/// Runs all at once.
fn race<I: Send>(racers: impl IntoIterator<Item = I>, run: impl Fn(I) -> u16 + Sync) -> Vec<u16> {
    thread::scope(|scope| {
        let threads: Vec<_> = racers.into_iter().map(|racer| scope.spawn(|| run(racer))).collect();
        let mut codes: Vec<u16> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        codes.sort_unstable();
        codes
    })
}

#[test]
fn an_address_and_a_port_have_one_holder_and_are_free_once_it_lets_go() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let create = |name: String, spec: &Value| {
        code(&cluster, Method::POST, &SERVICE.path("default", ""), &json!({"metadata": {"name": name}, "spec": spec}))
    };
    let address = json!({"clusterIP": "10.96.0.77", "ports": [{"port": 80}]});
    let port = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30077}]});
    for (prefix, spec) in [("address", &address), ("port", &port)] {
        assert_eq!(race(0..4, |index| create(format!("{prefix}-{index}"), spec)), [200, 422, 422, 422]);
    }
    let services = cluster.list(&SERVICE);
    let holder = |prefix| services.iter().map(name).find(|name| name.starts_with(prefix)).unwrap();
    assert_eq!(create(holder("address").to_owned(), &address), 409, "it is the name that is taken");
    cluster.delete(&SERVICE, holder("address"));
    cluster.patch(&SERVICE, holder("port"), &json!({"spec": {"type": "ClusterIP"}}));
    assert_eq!([create("next-address".into(), &address), create("next-port".into(), &port)], [200, 200]);
}

#[test]
fn racing_evictions_take_only_the_budgets_room() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let mut web = deployment("web", 6, "app:1");
    cluster.create(&DEPLOYMENT, &web);
    let pods = cluster.settled(6);
    // With its node cordoned, no replacement becomes ready to give the budget new room.
    cluster.patch(
        &kelpie_api::kinds::NODE,
        pods[0]["spec"]["nodeName"].text(),
        &json!({"spec": {"unschedulable": true}}),
    );
    let budget =
        json!({"metadata": {"name": "web"}, "spec": {"minAvailable": 4, "selector": web["spec"]["selector"].take()}});
    cluster.create(&POD_DISRUPTION_BUDGET, &budget);
    until("room for two", || cluster.get(&POD_DISRUPTION_BUDGET, "web").unwrap()["status"]["disruptionsAllowed"] == 2);
    let evict =
        |pod| code(&cluster, Method::POST, &format!("{}/eviction", POD.path("default", name(pod))), &named(name(pod)));
    assert_eq!(race(&pods, evict), [200, 200, 429, 429, 429, 429]);
}

#[test]
fn nothing_outlives_its_namespace() {
    let cluster = Cluster::start(&["--nodes=0"]);
    cluster.create(&NAMESPACE, &named("doomed"));
    let (path, generated) = (CONFIG_MAP.path("doomed", ""), json!({"metadata": {"generateName": "late-"}}));
    let codes = race(0..4, |racer| {
        let creates = (0..).map(|round| {
            if (racer, round) == (0, 10) {
                cluster.delete(&NAMESPACE, "doomed");
            }
            code(&cluster, Method::POST, &path, &generated)
        });
        creates.into_iter().find(|&code| code != 200).unwrap()
    });
    assert!(codes.iter().all(|code| matches!(code, 403 | 404)), "{codes:?}");
    until("the namespace gone", || cluster.get(&NAMESPACE, "doomed").is_none());
    assert_eq!(cluster.read(&path).unwrap()["items"], json!([]));
    assert_eq!(code(&cluster, Method::DELETE, &NAMESPACE.path("", "kube-system"), &Value::Null), 403);
}

#[test]
fn a_manifest_does_not_reset_the_count_that_an_autoscaler_owns() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let apply = |replicas: Option<usize>| {
        let mut manifest = deployment("web", replicas.unwrap_or_default(), "app:1");
        if replicas.is_none() {
            manifest["spec"].remove("replicas");
        }
        let path = format!("{}?fieldManager=chart&force=true", DEPLOYMENT.path("default", "web"));
        let reply = cluster
            .block_on(cluster.client.rest(Method::PATCH, &path, "application/apply-patch+yaml", &manifest))
            .unwrap();
        (reply.body["spec"]["replicas"].int(), reply.warnings.concat())
    };
    assert_eq!([apply(Some(3)), apply(None)], [(3, String::new()), (1, String::new())]);

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    cluster.create(
        &HORIZONTAL_POD_AUTOSCALER,
        &json!({"metadata": {"name": "auto"}, "spec": {"scaleTargetRef": target, "maxReplicas": 9}}),
    );
    let (count, warning) = apply(Some(4));
    assert_eq!(count, 4);
    assert_contains(&warning, &["spec.replicas", "HorizontalPodAutoscaler"]);
    assert_eq!(apply(None), (4, String::new()));
    assert_eq!(cluster.patch(&DEPLOYMENT, "web", &json!({"spec": {"replicas": null}}))["spec"]["replicas"], 4);
}
