use serde_json::json;

use super::*;
use crate::chaos::checks::expect;

/// A Deployment with one running pod behind a Service, and a Job that is half done.
fn at_rest() -> Snapshot {
    let metadata = |name: &str, owner: Option<&str>, app: &str| {
        let owners: Vec<Value> = owner.iter().map(|owner| json!({"name": owner, "uid": owner})).collect();
        let labels = json!({"app": app, "kubernetes.io/service-name": app});
        json!({"name": name, "uid": name, "resourceVersion": "5", "generation": 2, "ownerReferences": owners, "labels": labels})
    };
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "web"}}});
    let status = json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let endpoints = json!([{"conditions": {"ready": true}, "targetRef": {"name": "pod"}}]);
    let job = json!({"completions": 2, "parallelism": 2});
    let pods = vec![
        json!({"metadata": metadata("pod", Some("set"), "web"), "spec": {"nodeName": "n"}, "status": ready}),
        json!({"metadata": metadata("done", Some("job"), ""), "status": {"phase": "Succeeded"}}),
        json!({"metadata": metadata("waiting", Some("job"), "")}),
    ];
    let singles = [
        (kinds::NODE, json!({"metadata": metadata("n", None, ""), "status": ready})),
        (kinds::DEPLOYMENT, json!({"metadata": metadata("web", None, "web"), "spec": spec, "status": status})),
        (kinds::REPLICA_SET, json!({"metadata": metadata("set", Some("web"), "web"), "spec": spec, "status": status})),
        (kinds::SERVICE, json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}}})),
        (kinds::ENDPOINT_SLICE, json!({"metadata": metadata("slice", None, "web"), "endpoints": endpoints})),
        (kinds::JOB, json!({"metadata": metadata("job", None, ""), "spec": job, "status": {"succeeded": 1}})),
    ];
    let objects = singles.into_iter().map(|(kind, object)| (kind, vec![object])).chain([(kinds::POD, pods)]);
    Snapshot { objects: objects.collect(), containers: [("n".into(), vec![container("pod")])].into() }
}

fn container(pod: &str) -> Container {
    Container { id: "c".into(), pod: pod.into(), pod_uid: pod.into(), serving: true, ..Container::default() }
}

/// With one field of the first object of a kind set.
fn edited(kind: &Kind, [part, field]: [&str; 2], value: Value) -> Snapshot {
    let mut snapshot = at_rest();
    snapshot.objects.get_mut(kind).unwrap()[0][part][field] = value;
    snapshot
}

fn without(kind: &Kind) -> Snapshot {
    let mut snapshot = at_rest();
    snapshot.objects.remove(kind);
    snapshot
}

fn holding(node: &str, containers: Vec<Container>) -> Snapshot {
    let mut snapshot = at_rest();
    snapshot.containers.insert(node.into(), containers);
    snapshot
}

#[test]
fn convergence_is_judged_from_pods_statuses_endpoints_and_containers() {
    let (deployment, null) = (&kinds::DEPLOYMENT, Value::Null);
    for (case, snapshot, want) in [
        ("at rest", at_rest(), ""),
        ("a lost node", edited(&kinds::NODE, ["status", "conditions"], null.clone()), "Node n is not ready"),
        ("an unready pod", edited(&kinds::POD, ["status", "conditions"], null), "ready pods 0, not 1"),
        ("a stuck pod", edited(&kinds::POD, ["metadata", "deletionTimestamp"], json!("x")), "still terminating"),
        ("a status that lies", without(&kinds::POD), "ReplicaSet set has active pods 0, not 1"),
        ("an unseen spec", edited(deployment, ["metadata", "generation"], json!(3)), "observedGeneration 2, not 3"),
        ("a stuck rollout", edited(deployment, ["status", "updatedReplicas"], json!(0)), "updatedReplicas 0"),
        ("a miscounted Job", edited(&kinds::JOB, ["status", "succeeded"], json!(2)), "succeeded 2, not 1"),
        ("an idle Job", edited(&kinds::JOB, ["spec", "completions"], json!(3)), "active pods 1, not 2"),
        ("missing endpoints", without(&kinds::ENDPOINT_SLICE), "Service web leads to {}"),
        ("a dead container", holding("n", vec![Container { serving: false, ..container("pod") }]), "no running"),
    ] {
        expect(case, &convergence(&snapshot), want);
    }
}

#[test]
fn any_change_breaks_the_quiet() {
    for (case, after, want) in [
        ("nothing", at_rest(), ""),
        ("a write", edited(&kinds::POD, ["metadata", "resourceVersion"], json!("6")), "Pod pod changed"),
        ("a delete", without(&kinds::JOB), "Job job changed"),
        ("a restart", holding("n", vec![Container { id: "d".into(), ..container("pod") }]), "container d of pod"),
    ] {
        expect(case, &quiet(&at_rest(), &after), want);
    }
}

#[test]
fn everything_has_its_owner() {
    for (case, snapshot, want) in [
        ("at rest", at_rest(), ""),
        ("an object", without(&kinds::JOB), "Pod done has outlived its owner job"),
        ("a container", holding("n", vec![container("pod"), container("old")]), "of a pod old that is gone"),
        ("a container on another node", holding("m", vec![container("pod")]), "m holds the container"),
    ] {
        expect(case, &orphans(&snapshot), want);
    }
}

#[test]
fn a_namespace_takes_everything_with_it() {
    let mut nodes = at_rest();
    nodes.objects.retain(|kind, _| !kind.namespaced);
    expect("an object", &remains(&at_rest()), "Service web has outlived its namespace");
    expect("a container", &remains(&nodes), "n holds the container");
    expect("only nodes", &remains(&Snapshot { containers: BTreeMap::new(), ..nodes }), "");
}
