mod oracle;
mod properties;

use kelpie_api::json::Json;
use kelpie_api::kinds::{NAMESPACE, NODE, POD};
use kelpie_client::testing::Model;
use serde_json::{Value, json};

use super::*;
use crate::nodes::{HOSTNAME, ZONE};
use crate::testing::{Subject, condition, erase, read};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn node(name: &str, zone: &str, spec: Value) -> Value {
    json!({
        "metadata": {"name": name, "labels": {HOSTNAME: name, ZONE: zone}}, "spec": spec,
        "status": {"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "5"}},
    })
}

/// The pods of one `app` have one controller.
fn pod(app: &str, spec: Value) -> Value {
    let owner = json!({"kind": "ReplicaSet", "uid": app, "controller": true});
    json!({"metadata": {"generateName": app, "labels": {"app": app}, "ownerReferences": [owner]}, "spec": spec})
}

fn cpu(amount: &str) -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": amount}}}]})
}

fn host_port(address: &str, protocol: &str) -> Value {
    json!({"containers": [{"ports": [{"hostPort": 80, "hostIP": address, "protocol": protocol}]}]})
}

fn term(app: &str, key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key})
}

fn requires(rule: &str, app: &str, key: &str) -> Value {
    json!({"affinity": {rule: {REQUIRED: [term(app, key)]}}})
}

fn prefers(rule: &str, app: &str, key: &str) -> Value {
    json!({"affinity": {rule: {PREFERRED: [{"weight": 10, "podAffinityTerm": term(app, key)}]}}})
}

fn spreads(app: &str, key: &str, when: &str) -> Value {
    let constraint = with(term(app, key), json!({"maxSkew": 1, "whenUnsatisfiable": when}));
    json!({"topologySpreadConstraints": [constraint]})
}

fn on(node: &str) -> Value {
    json!({"nodeName": node})
}

fn with(mut value: Value, more: Value) -> Value {
    value.object_mut().extend(more.entries().map(|(key, value)| (key.clone(), value.clone())));
    value
}

/// Nodes `a` and `b` in zone `x`, and `c` in zone `y`.
fn three_nodes() -> Model {
    let mut model = Model::default();
    for (name, zone) in [("a", "x"), ("b", "x"), ("c", "y")] {
        model.create(&NODE, node(name, zone, json!({})));
    }
    model
}

/// For each pod of an app, in order of creation: its node, or else why it has none.
fn fates(app: &str, model: &Model) -> Vec<String> {
    let pods = model.view().objects().filter(|pod| pod.meta.labels.get("app") == Some(app)).map(|pod| pod.to_value());
    let fate = |pod: Value| match pod["spec"]["nodeName"].as_str() {
        Some(node) => node.to_owned(),
        None => condition(&pod, "PodScheduled")["message"].text().replace("0/3 nodes are available: ", ""),
    };
    pods.map(fate).collect()
}

/// Seats pods of the app `db`, and then schedules as many of the app `web` as there are expected fates.
#[track_caller]
fn check(residents: &[Value], spec: Value, want: &[&str]) {
    let mut model = three_nodes();
    residents.iter().for_each(|spec| _ = model.create(&POD, pod("db", spec.clone())));
    want.iter().for_each(|_| _ = model.create(&POD, pod("web", spec.clone())));
    Subject::new(Scheduler::default, &model).converge(&mut model);
    assert_eq!(fates("web", &model), want);
}

#[test]
fn replicas_spread_over_nodes_then_zones_then_go_to_the_emptiest() {
    check(&[], json!({}), &["a", "c", "b", "c", "a", "b"]);
    check(&[with(on("a"), cpu("1")), with(on("c"), cpu("500m"))], json!({}), &["b", "c", "a"]);
}

#[test]
fn a_pod_needs_room() {
    check(&[with(on("a"), cpu("1001m"))], cpu("1"), &["b", "c", "b", "c", "3 Insufficient cpu."]);
    let gpu = json!({"containers": [{"resources": {"requests": {"example.com/gpu": "1", "memory": "2Gi"}}}]});
    check(&vec![on("a"); 5], gpu, &["1 Too many pods, 3 Insufficient example.com/gpu, 3 Insufficient memory."]);
    let ports = [("a", "", "TCP"), ("b", "10.0.0.2", "TCP"), ("c", "", "UDP")];
    let ports = ports.map(|(node, address, protocol)| with(on(node), host_port(address, protocol)));
    check(
        &ports,
        host_port("10.0.0.1", "TCP"),
        &["b", "c", "3 node(s) didn't have free ports for the requested pod ports."],
    );
}

#[test]
fn a_pod_chooses_among_nodes() {
    let in_zone_y = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["y"]}]});
    let named_b = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]});
    let only_b = json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [named_b]}}}});
    let rather_y = json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": in_zone_y}]}}});
    check(&[], with(rather_y, cpu("1")), &["c", "c", "a"]);
    check(
        &[],
        with(only_b, cpu("2")),
        &["b", "1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity]."],
    );
    check(&[], json!({"nodeSelector": {HOSTNAME: "d"}}), &["3 node(s) didn't match Pod's node affinity/selector."]);
    check(&[], json!({"schedulerName": "other"}), &[""]);
    check(&[], json!({"schedulingGates": [{"name": "quota"}]}), &[""]);
}

#[test]
fn pods_attract_and_repel_each_other() {
    let (near, apart) = ("podAffinity", "podAntiAffinity");
    check(&[on("b")], requires(near, "db", ZONE), &["a", "b", "a"]);
    check(&[], requires(near, "db", ZONE), &["3 node(s) didn't match pod affinity rules."]);
    check(&[], requires(near, "web", HOSTNAME), &["a", "a"]);
    check(&[], requires(apart, "web", ZONE), &["a", "c", "3 node(s) didn't match pod anti-affinity rules."]);
    check(&[with(on("a"), requires(apart, "web", ZONE))], json!({}), &["c", "c"]);
    check(&[on("b")], prefers(near, "db", HOSTNAME), &["b", "b"]);
    check(&[on("b")], with(prefers(apart, "db", ZONE), cpu("1")), &["c", "c", "a"]);
    check(&[with(on("c"), prefers(near, "web", HOSTNAME))], json!({}), &["c", "c"]);
}

#[test]
fn a_spread_constraint_bounds_the_skew_or_only_prefers() {
    let full = [with(on("c"), cpu("2"))];
    let skewed = "1 Insufficient cpu, 2 node(s) didn't match pod topology spread constraints.";
    check(&full, with(spreads("web", ZONE, "DoNotSchedule"), cpu("1m")), &["a", skewed]);
    check(&full, with(spreads("web", ZONE, "ScheduleAnyway"), cpu("1m")), &["a", "b"]);
    check(&[on("a"), on("b")], spreads("db", ZONE, "ScheduleAnyway"), &["c", "c"]);
    // The node that was too far ahead is still the emptiest when its turn comes again.
    let busy = ["b", "c"].map(|node| with(on(node), cpu("1500m")));
    check(&busy, spreads("web", HOSTNAME, "DoNotSchedule"), &["a", "c", "b", "c", "a", "b"]);
    let mut three_zones = spreads("web", ZONE, "DoNotSchedule");
    three_zones["topologySpreadConstraints"][0]["minDomains"] = json!(3);
    check(&[], three_zones, &["a", "c", "3 node(s) didn't match pod topology spread constraints."]);
}

#[test]
fn taints_and_cordons_keep_pods_away_until_lifted() {
    let mut model = Model::default();
    let taint = |effect| json!({"taints": [{"key": "repair", "effect": effect}]});
    model.create(&POD, pod("web", json!({})));
    let mut scheduler = Subject::new(Scheduler::default, &model);
    scheduler.converge(&mut model);
    assert_eq!(fates("web", &model), ["no nodes available to schedule pods"]);
    let nodes = [("a", taint("NoSchedule")), ("b", taint("NoExecute")), ("c", json!({"unschedulable": true}))];
    let nodes = nodes.map(|(name, spec)| model.create(&NODE, node(name, "x", spec)));
    scheduler.converge(&mut model);
    assert_eq!(fates("web", &model), ["1 node(s) were unschedulable, 2 node(s) had untolerated taint(s)."]);

    model.merge(&nodes[0], &json!({"spec": taint("PreferNoSchedule")}));
    model.merge(&nodes[2], &json!({"spec": null}));
    model.create(&POD, pod("web", json!({})));
    scheduler.settle(&mut model);
    assert_eq!(fates("web", &model), ["c", "c"]);
    let reasons: Vec<_> = model.events.iter().map(|event| event.reason).collect();
    assert_eq!(reasons, ["FailedScheduling", "FailedScheduling", "Scheduled", "Scheduled"]);
}

#[test]
fn freed_room_goes_to_the_highest_priority() {
    let mut model = Model::default();
    model.create(&NODE, node("a", "x", json!({})));
    let leaving = model.create(&POD, pod("db", with(on("a"), cpu("2"))));
    let waiting =
        [0, 9, 5].map(|priority| model.create(&POD, pod("web", with(json!({"priority": priority}), cpu("2")))));
    let mut scheduler = Subject::new(Scheduler::default, &model);
    scheduler.settle(&mut model);
    erase(&leaving, &mut model);
    scheduler.settle(&mut model);
    let bound = waiting.map(|pod| read(&POD, &pod.meta.name, &model)["spec"]["nodeName"] == "a");
    assert_eq!(bound, [false, true, false]);
}

#[test]
fn a_term_follows_the_labels_of_namespaces() {
    let mut model = three_nodes();
    let other = model.create(&NAMESPACE, json!({"metadata": {"name": "other"}}));
    let mut db = pod("db", on("b"));
    db["metadata"]["namespace"] = json!("other");
    model.create(&POD, db);
    let anywhere = with(term("db", HOSTNAME), json!({"namespaceSelector": {"matchLabels": {"team": "ours"}}}));
    model.create(&POD, pod("web", json!({"affinity": {"podAffinity": {REQUIRED: [anywhere]}}})));
    let mut scheduler = Subject::new(Scheduler::default, &model);
    scheduler.settle(&mut model);
    assert_eq!(fates("web", &model), ["3 node(s) didn't match pod affinity rules."]);
    model.merge(&other, &json!({"metadata": {"labels": {"team": "ours"}}}));
    scheduler.settle(&mut model);
    assert_eq!(fates("web", &model), ["b"]);
}

/// The driver has one plan in flight at a time, so this plays the actor by hand.
#[test]
fn batches_in_flight_share_no_room_and_a_refused_one_gives_its_room_back() {
    let mut model = Model::default();
    (0..200).for_each(|serial| _ = model.create(&NODE, node(&serial.to_string(), "x", json!({}))));
    (0..1100).for_each(|_| _ = model.create(&POD, pod("web", json!({}))));
    let (mut scheduler, view, now) = (Scheduler::default(), model.view(), model.now());
    view.objects().for_each(|one| scheduler.observe(&Change::Added(one.clone()), view, now, &mut Wake::default()));
    let bindings = |plan: &Plan| plan.writes.iter().filter(|write| write.subresource == "binding").count();
    let plans = [0, 1, 2].map(|lane| scheduler.plan(&lane, view, now));
    assert_eq!(plans.each_ref().map(bindings), [500, 500, 0]);
    assert!(scheduler.cluster.hosts().iter().all(|host| host.residents.len() == 5));

    scheduler.settled(&0, &plans[0].writes, &vec![Outcome::Unknown; 500], &mut Wake::default());
    assert_eq!(bindings(&scheduler.plan(&0, view, now)), 500);
}
