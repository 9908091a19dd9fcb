//! Situations that are slow or awkward to build in a cluster. `tests/explain` has those that are not.

use kelpie_api::{Kind, kinds};
use kelpie_client::testing::Model;
use serde_json::{Value, json};

use super::*;
use crate::Tree;
use crate::world::Unread;

const WIDGET: Kind = Kind::namespaced("example.com", "v1", "Widget", "widgets");

fn world(model: &Model, hidden: &[Kind]) -> World {
    let unread = hidden.iter().map(|kind| Unread { kind: kind.clone().into(), failure: None });
    World::new(model.view().clone(), unread.collect(), model.now().wall)
}

fn explain(model: &Model, object: &Object) -> Explanation {
    Explanation::of(&world(model, &[]), model.view().by_uid(&object.meta.uid).unwrap().clone())
}

fn with_node() -> Model {
    let mut model = Model::default();
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    model.create(&kinds::NODE, json!({"metadata": {"name": "n"}, "status": status}));
    model
}

fn running_pod(model: &mut Model, name: &str, owners: Value, container: Value) -> Arc<Object> {
    let ready = json!({"type": "Ready", "status": if container["ready"] == true { "True" } else { "False" }});
    let status = json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
    let metadata = json!({"name": name, "ownerReferences": owners});
    model.create(&kinds::POD, json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}))
}

#[test]
fn a_crash_loop_is_named_in_each_of_its_phases() {
    let now = Model::default().now().time();
    let ended = |reason: &str, code: i32, ago: i64| json!({"terminated": {"reason": reason, "exitCode": code, "finishedAt": now.plus_seconds(-ago)}});
    let (backing_off, running) = (json!({"waiting": {"reason": "CrashLoopBackOff"}}), json!({"running": {}}));
    for (state, last, restarts, cause, says) in [
        (&backing_off, ended("Error", 3, 1), 1, "CrashLoop", "exited with code 3"),
        (&backing_off, ended("OOMKilled", 137, 1), 1, "CrashLoop", "limits.memory"),
        (&backing_off, ended("Completed", 0, 1), 1, "CrashLoop", "use a Job"),
        (&ended("Error", 4, 0), json!({}), 0, "CrashLoop", "exited with code 4"),
        (&running, ended("Error", 3, 59), 2, "CrashLoop", "--previous"),
        (&running, ended("Error", 3, 60), 2, "Healthy", "is healthy"),
        (&running, ended("Error", 3, 1), 1, "Healthy", "is healthy"),
    ] {
        let mut model = with_node();
        let container = json!({"name": "c", "ready": *state == running, "restartCount": restarts, "state": state, "lastState": last});
        let pod = running_pod(&mut model, "p", json!([]), container);
        let explanation = explain(&model, &pod);
        assert!(explanation.cause == cause && explanation.to_string().contains(says), "{says}: {explanation}");
    }
}

#[test]
fn a_wait_counts_as_broken_once_it_has_lasted() {
    let mut model = with_node();
    let pod = running_pod(&mut model, "p", json!([]), json!({"name": "c", "state": {"running": {}}}));
    for (seconds, want) in [(30, Health::Waiting), (1, Health::Broken)] {
        model.advance(std::time::Duration::from_secs(seconds));
        assert_eq!(explain(&model, &pod).health, want);
    }
}

#[test]
fn a_kind_that_is_hidden_is_not_taken_to_be_missing() {
    let mut model = Model::default();
    let pod = running_pod(&mut model, "p", json!([]), json!({"name": "c", "ready": true}));
    let service = model.create(&kinds::SERVICE, json!({"metadata": {"name": "s"}, "spec": {"selector": {"a": "b"}}}));
    assert_eq!([&pod, &service].map(|it| explain(&model, it).cause), ["NodeMissing", "NoPods"]);
    let blind = world(&model, &[kinds::NODE, kinds::POD, kinds::ENDPOINT_SLICE]);
    assert_eq!([pod, service].map(|it| Explanation::of(&blind, it).cause), ["Healthy", "Unreadable"]);
}

#[test]
fn owners_may_form_a_cycle_or_a_long_chain() {
    for length in [2, 100] {
        let mut model = with_node();
        let mut widgets = vec![model.create(&WIDGET, json!({"metadata": {"name": "w0"}}))];
        for index in 1..length {
            let metadata =
                json!({"name": format!("w{index}"), "ownerReferences": [widgets[index - 1].as_controller()]});
            widgets.push(model.create(&WIDGET, json!({"metadata": metadata})));
        }
        let owners = json!([widgets[length - 1].as_controller()]);
        model.merge(&widgets[0], &json!({"metadata": {"ownerReferences": owners}}));
        assert_eq!(explain(&model, &widgets[0]).cause, "Healthy");

        running_pod(&mut model, "p", owners, json!({"name": "c", "state": {"waiting": {"reason": "ErrImagePull"}}}));
        let explanation = explain(&model, &widgets[0]);
        assert_eq!(explanation.health, Health::Broken);
        assert_eq!(explanation.chain.len(), MAX_CHAIN.min(length + 1), "{explanation}");
        let tree = Tree::around(&world(&model, &[]), model.view().by_uid(&widgets[0].meta.uid).unwrap(), 9).to_string();
        assert_eq!(tree.lines().filter(|line| line.contains("widget/w0 *")).count(), 1, "{tree}");
    }
}

#[test]
fn a_tree_that_is_cut_short_keeps_the_unhealthy_and_the_object_asked_about() {
    let mut model = with_node();
    let owners = json!([model.create(&WIDGET, json!({"metadata": {"name": "w"}})).as_controller()]);
    let pods = ["a", "b", "c", "d", "e"]
        .map(|name| running_pod(&mut model, name, owners.clone(), json!({"ready": name != "d"})));
    let tree = Tree::around(&world(&model, &[]), &pods[4], 2).to_string();
    let names: Vec<&str> = tree.lines().map(|line| line.split("  ").next().unwrap()).collect();
    assert_eq!(names, ["widget/w", "├─ pod/d", "├─ pod/e *", "└─ and 3 more"]);
}
