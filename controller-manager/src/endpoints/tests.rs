use std::collections::BTreeSet;

use fastrand::Rng;
use kelpie_api::json::Json;
use kelpie_api::kinds::{ENDPOINT_SLICE, ENDPOINTS, NODE, POD, SERVICE};
use kelpie_client::Write;
use kelpie_client::testing::Model;
use serde_json::{Value, json};

use super::mirror::Mirror;
use super::model::Slice;
use super::*;
use crate::testing::{Subject, any, erase, find, for_seeds, pick, read};

fn service(spec: Value) -> Value {
    json!({"metadata": {"name": "web", "labels": {"team": "a"}}, "spec": spec})
}

fn web_spec() -> Value {
    json!({"selector": {"app": "web"}, "ports": [{"port": 80, "protocol": "TCP", "targetPort": "http"}]})
}

fn readiness(status: &str, reason: &str) -> Value {
    json!([{"type": "Ready", "status": status, "reason": reason}])
}

/// A ready pod whose port `http` has this number.
fn pod(serial: usize, port: u16) -> Value {
    let ports = json!([{"name": "http", "containerPort": port, "protocol": "TCP"}]);
    json!({
        "metadata": {"name": format!("p{serial}"), "labels": {"app": "web"}},
        "spec": {"nodeName": "a", "containers": [{"ports": ports}]},
        "status": {"podIP": format!("10.0.{}.{}", serial / 250, serial % 250), "conditions": readiness("True", "")},
    })
}

/// Every entry of every slice, as its address, port and readiness.
fn published(view: &View) -> Vec<(Name, i32, bool)> {
    let entries = view.list::<Slice>().flat_map(|slice| {
        let port = slice.ports.first().map_or(0, |port| port.port);
        slice
            .value
            .endpoints
            .iter()
            .map(move |one| (one.addresses[0].clone(), port, one.conditions.ready == Some(true)))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    entries
}

fn meddle(model: &mut Model, random: &mut Rng) {
    let app = pick(random, &["web", "web", "db"]);
    let made = any(&pick(random, &[ENDPOINT_SLICE, ENDPOINTS]), model, random);
    match (random.u8(..14), any(&POD, model, random), made) {
        (0, Some(pod), _) => erase(&pod, model),
        (1, Some(pod), _) => _ = model.apply(&Write::delete(&pod)),
        (2, Some(pod), _) => model.merge(&pod, &json!({"status": {"phase": "Failed"}})),
        (3, Some(pod), _) => model.merge(&pod, &json!({"metadata": {"labels": {"app": app}}})),
        (4..7, Some(pod), _) => {
            model.merge(&pod, &json!({"status": {"conditions": readiness(pick(random, &["True", "False"]), "")}}));
        }
        (7, _, Some(made)) => erase(&made, model),
        (8, _, Some(made)) => {
            model.merge(&made, &json!({"endpoints": [{"addresses": ["10.9.9.9"], "conditions": {}}], "subsets": []}))
        }
        (9, ..) => model.merge(&find(&SERVICE, "web", model).unwrap(), &json!({"spec": {"selector": {"app": app}}})),
        _ => _ = model.create(&POD, pod(model.history().len(), pick(random, &[8080, 9090]))),
    }
}

#[test]
fn what_is_published_is_a_function_of_the_present_pods() {
    for_seeds(40, |random| {
        let mut model = Model::default();
        model.create(&SERVICE, service(web_spec()));
        let mut services = Subject::new(Services::default, &model);
        for _ in 0..50 {
            meddle(&mut model, random);
            services.stumble(&mut model, random);
        }
        services.converge(&mut model);
        let app = read(&SERVICE, "web", &model)["spec"]["selector"]["app"].take();
        let pods =
            model.view().list::<Pod>().filter(|pod| pod.meta.labels.get("app") == app.as_str() && !pod.is_finished());
        let entry = |pod: Ref<Pod>| {
            let port = pod.spec.containers[0].ports[0].container_port;
            (pod.status.pod_ip.clone(), port, pod.is_ready() && !pod.meta.is_terminating())
        };
        let want: BTreeSet<_> = pods.map(entry).collect();
        assert_eq!(published(model.view()), Vec::from_iter(want.clone()));
        let ports: BTreeSet<_> = want.iter().map(|entry| entry.1).collect();
        assert_eq!(model.view().list::<Slice>().count(), ports.len().max(1));
        let endpoints = read(&ENDPOINTS, "web", &model);
        let ready = endpoints["subsets"].items().iter().flat_map(|subset| subset["addresses"].items());
        let ready: BTreeSet<_> = ready.map(|address| address["ip"].text()).collect();
        assert_eq!(ready, want.iter().filter(|entry| entry.2).map(|entry| entry.0.as_str()).collect());
    });
}

#[test]
fn a_large_service_is_sliced_and_one_pod_rewrites_one_slice() {
    let mut model = Model::default();
    let web = model.create(&SERVICE, service(web_spec()));
    let pods: Vec<_> = (0..1050).map(|serial| model.create(&POD, pod(serial, 8080))).collect();
    let mut services = Subject::new(Services::default, &model);
    services.converge(&mut model);
    assert_eq!((model.view().list::<Slice>().count(), published(model.view()).len()), (11, 1050));
    let endpoints = read(&ENDPOINTS, "web", &model);
    assert_eq!(endpoints["subsets"][0]["addresses"].items().len(), 1000);
    assert_eq!(endpoints["metadata"]["annotations"]["endpoints.kubernetes.io/over-capacity"], "truncated");

    let written = model.history().len();
    erase(&pods[7], &mut model);
    model.create(&POD, pod(2000, 8080));
    services.converge(&mut model);
    assert_eq!(model.history()[written..].iter().filter(|update| update.changes[0].is(&ENDPOINT_SLICE)).count(), 1);

    erase(&web, &mut model);
    services.converge(&mut model);
    assert!(find(&ENDPOINTS, "web", &model).is_none());
}

#[test]
fn a_headless_service_names_its_pods_and_may_publish_them_unready() {
    let mut model = Model::default();
    model.create(&NODE, json!({"metadata": {"name": "a", "labels": {ZONE: "x"}}}));
    let spec = json!({"clusterIP": "None", "selector": {"app": "web"}, "publishNotReadyAddresses": true});
    model.create(&SERVICE, service(spec));
    let member = model.create(&POD, pod(1, 80));
    model.merge(&member, &json!({"spec": {"hostname": "web-0", "subdomain": "web"}, "status": {"conditions": null}}));
    model.apply(&Write::delete(&member));
    Subject::new(Services::default, &model).converge(&mut model);
    let slice = model.view().objects_of(&ENDPOINT_SLICE).next().unwrap().to_value();
    let want = json!({
        "addresses": ["10.0.0.1"], "conditions": {"ready": true, "serving": false, "terminating": true},
        "hostname": "web-0", "nodeName": "a", "zone": "x",
        "targetRef": {"kind": "Pod", "namespace": "default", "name": "p1", "uid": member.meta.uid},
    });
    assert_eq!(slice["endpoints"], json!([want]));
    let labels = &slice["metadata"]["labels"];
    assert_eq!((&labels["team"], &labels["service.kubernetes.io/headless"]), (&json!("a"), &json!("")));
    assert_eq!(read(&ENDPOINTS, "web", &model)["subsets"][0]["addresses"][0]["hostname"], "web-0");
}

#[test]
fn pods_that_were_ready_stay_published_while_every_node_is_silent() {
    let mut model = Model::default();
    let node = |name| json!({"metadata": {"name": name}, "status": {"conditions": readiness("Unknown", "")}});
    let [_, other] = ["a", "b"].map(|name| model.create(&NODE, node(name)));
    model.create(&SERVICE, service(web_spec()));
    for (serial, reason) in [(1, NODE_NOT_READY), (2, "ContainersNotReady")] {
        let pod = model.create(&POD, pod(serial, 80));
        model.merge(&pod, &json!({"status": {"conditions": readiness("False", reason)}}));
    }
    let mut services = Subject::new(Services::default, &model);
    for want in [[true, false], [false, false]] {
        services.settle(&mut model);
        assert_eq!(published(model.view()).iter().map(|entry| entry.2).collect::<Vec<_>>(), want);
        model.merge(&other, &json!({"status": {"conditions": readiness("True", "")}}));
    }
}

#[test]
fn hand_written_endpoints_are_mirrored_while_their_service_has_no_selector() {
    for_seeds(10, |random| {
        let mut model = Model::default();
        let mut mirror = Subject::new(Mirror::default, &model);
        let subset = json!({
            "addresses": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}], "notReadyAddresses": [{"ip": "10.0.0.2"}, {"ip": "10.0.0.1"}],
            "ports": [{"port": 80, "protocol": "TCP"}],
        });
        model.create(&ENDPOINTS, json!({"metadata": {"name": "web"}, "subsets": [subset]}));
        mirror.stumble(&mut model, random);
        let web = model.create(&SERVICE, service(json!({})));
        let all = [("10.0.0.1".into(), 80, true), ("10.0.0.2".into(), 80, false), ("fd00::1".into(), 80, true)];
        for (selector, want) in [(Value::Null, &all[..]), (json!({"app": "web"}), &[]), (Value::Null, &all)] {
            model.merge(&web, &json!({"spec": {"selector": selector}}));
            mirror.stumble(&mut model, random);
            mirror.converge(&mut model);
            assert_eq!(published(model.view()), want);
        }
        erase(&web, &mut model);
        mirror.converge(&mut model);
        assert_eq!(model.view().objects().count(), 0);
    });
}
