//! The smallest useful operator. Each `Orange` owns one Pod and one Service of its own name, restores
//! them when they are changed or deleted, and reports whether the Pod is ready.
//!
//! Run it with `cargo run -p kelpie-client --example orange`; `docs/operators.md` walks through it.

use kelpie_api::pod::Pod;
use kelpie_api::{Key, Kind, Resource, kinds, manifest};
use kelpie_client::{Change, Client, Controller, Election, Event, Manager, Now, Object, Plan, Subscription};
use kelpie_client::{View, Wake, Write};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

#[derive(Deserialize)]
pub struct Orange {
    spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct Spec {
    image: String,
    port: u16,
}

impl Resource for Orange {
    const KIND: Kind = Kind::namespaced("examples.kelpie.dev", "v1", "Orange", "oranges");
}

struct Oranges;

impl Controller for Oranges {
    type Key = Key;
    const NAME: &str = "orange-controller";

    /// All three kinds share their names, so whatever changed, its key is the one to plan.
    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        wake.key(change.object().meta.key());
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        let mut plan = Plan::default();
        // Once an Orange goes, the garbage collector removes what it owns.
        let Some(orange) = view.get::<Orange>(key).filter(|orange| !orange.meta.is_terminating()) else { return plan };
        let (Spec { image, port }, labels) = (&orange.spec, json!({"orange": key.name}));
        let metadata = json!({"name": key.name, "labels": labels, "ownerReferences": [orange.object.as_controller()]});
        let ports = json!([{"port": port, "targetPort": port, "protocol": "TCP"}]);

        let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "main", "image": image}]}});
        keep(&mut plan, view, orange.object, &kinds::POD, pod, &[("/spec/containers/0", "image")]);
        let service = json!({"metadata": metadata, "spec": {"type": "ClusterIP", "selector": labels, "ports": ports}});
        let fields = [("/spec", "type"), ("/spec", "selector"), ("/spec", "ports")];
        keep(&mut plan, view, orange.object, &kinds::SERVICE, service, &fields);

        let ready = view.controlled_by::<Pod>(orange.object).any(|pod| pod.is_ready() && !pod.meta.is_terminating());
        let address = format!("{}.{}.svc:{port}", key.name, key.namespace);
        let status = json!({"ready": ready, "address": address, "observedGeneration": orange.meta.generation});
        if status != orange.status {
            plan.write(Write::status(orange.object, status));
        }
        plan
    }
}

/// Creates `wanted`, or puts its labels and these fields back. Each field is a parent's JSON pointer and a key.
fn keep(plan: &mut Plan, view: &View, owner: &Object, kind: &Kind, wanted: Value, fields: &[(&str, &str)]) {
    let failed = Event::warning(owner, "Failed", format!("Cannot write the {}", kind.kind));
    let Some(found) = view.object(kind, &owner.meta.key()) else {
        return plan.write(Write::create(kind, &owner.meta.namespace, wanted).while_alive(owner).on_failure(failed));
    };
    if found.meta.controller().is_none_or(|controller| controller.uid != owner.meta.uid) {
        return plan.events.push(Event::warning(owner, "NameTaken", format!("Another {} has this name", kind.kind)));
    }
    let (stored, mut restored) = (found.to_value(), found.to_value());
    for (parent, key) in [("/metadata", "labels")].iter().chain(fields) {
        if let (Some(to), Some(from)) = (restored.pointer_mut(parent), wanted.pointer(parent)) {
            to[key] = from[key].clone();
        }
    }
    if stored["status"]["phase"] == "Failed" && !found.meta.is_terminating() {
        plan.write(Write::delete(found));
    } else if restored != stored {
        plan.write(Write::update(found, restored).on_failure(failed));
    }
}

pub async fn operate(client: Client, stop: CancellationToken) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    client.define(&manifest::parse(include_bytes!("orange.yaml"))?[0], "orange-operator").await?;
    let election =
        Election { lease: Key::new("default", "orange-operator"), holder: format!("{:x}", fastrand::u64(..)) };
    let manager = Manager::new(client, "orange-operator", election).controller(|| Oranges);
    let kinds = [Orange::KIND, kinds::POD, kinds::SERVICE];
    kinds.iter().map(Subscription::to).fold(manager, Manager::watch).run(stop).await;
    Ok(())
}

/// The cluster tests include this file, and call [`operate`] themselves.
#[cfg(not(test))]
#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    tracing_subscriber::fmt().init();
    operate(kelpie_client::Kubeconfig::discover()?.client()?, CancellationToken::new()).await
}
