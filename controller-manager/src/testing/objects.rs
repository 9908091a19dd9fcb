//! Objects that many tests make, and ways to find them in a model.

use std::sync::Arc;

use fastrand::Rng;
use kelpie_api::json::Json;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Kind};
use kelpie_client::testing::Model;
use kelpie_client::{Object, Ref, View, Write};
use serde_json::{Value, json};

pub fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": image}]}})
}

/// An object named `web` that selects and makes pods of `image`, with `spec` merged into its own.
pub fn workload(image: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    spec["template"] = template(image);
    json!({"metadata": {"name": "web"}, "spec": spec})
}

pub fn image(pod: &Object) -> String {
    pod.to_value()["spec"]["containers"][0]["image"].text().to_owned()
}

pub fn active(view: &View) -> impl Iterator<Item = Ref<'_, Pod>> {
    view.list::<Pod>().filter(|pod| pod.is_active(pod.meta))
}

pub fn ready(view: &View) -> impl Iterator<Item = Ref<'_, Pod>> {
    active(view).filter(|pod| pod.is_ready())
}

pub fn any(kind: &Kind, model: &Model, random: &mut Rng) -> Option<Arc<Object>> {
    random.choice(model.view().objects_of(kind).cloned().collect::<Vec<_>>())
}

/// The object of this name, in `default` if it is namespaced.
pub fn find(kind: &Kind, name: &str, model: &Model) -> Option<Arc<Object>> {
    model.view().object(kind, &Key::new(if kind.namespaced { "default" } else { "" }, name)).cloned()
}

/// Null if there is no such object.
pub fn read(kind: &Kind, name: &str, model: &Model) -> Value {
    find(kind, name, model).map(|object| object.to_value()).unwrap_or_default()
}

/// Null if the object has no such condition.
pub fn condition(object: &Value, kind: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

/// Deletes without a grace period.
pub fn erase(object: &Object, model: &mut Model) {
    model.apply(&Write::delete(object).grace_seconds(0));
}
