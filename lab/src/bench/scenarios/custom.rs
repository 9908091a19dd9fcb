//! A custom resource's way from its user to an operator and back.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use futures_util::{TryStreamExt, stream};
use kelpie_api::{Name, kinds};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::RATE_AT_REST;
use crate::bench::Measurement;
use crate::bench::latency::Latencies;
use crate::bench::load::Schedule;
use crate::bench::mirror::{Follower, Mirror, Object};
use crate::bench::session::Session;

const MAX_ANSWERS_AT_ONCE: usize = 64;

/// The user's watch and the operator's in one: both see the same events.
struct Probes {
    /// When each was due, and whether the operator has seen it.
    open: HashMap<Name, (Instant, bool)>,
    /// It holds each probe at most once.
    operator: mpsc::UnboundedSender<Name>,
    seen: Latencies,
    answered: Latencies,
}

impl Follower for Probes {
    fn put(&mut self, object: Object, now: Instant) {
        let name = &object.metadata.name;
        let Some((due, is_seen)) = self.open.get_mut(name) else { return };
        if !std::mem::replace(is_seen, true) {
            self.seen.record(now - *due);
            let _ = self.operator.send(name.clone());
        } else if object.has_condition("Answered") {
            self.answered.record(now - *due);
            self.open.remove(name);
        }
    }
}

pub async fn round_trips(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    let group = &format!("{}.kelpie.dev", session.name);
    let definitions = &kinds::CUSTOM_RESOURCE_DEFINITION;
    session.litter.push(definitions.path("", &format!("probes.{group}")));
    let (session, collection) = (&*session, &format!("/apis/{group}/v1/namespaces/{}/probes", session.name));
    session.api.create(&definitions.path("", ""), &definition(group)).await?;
    session.until_exists(collection).await?;

    let (operator, mut inbox) = mpsc::unbounded_channel();
    let probes = Probes { open: HashMap::new(), operator, seen: <_>::default(), answered: <_>::default() };
    let probes = &Mirror::start(&session.api.rest, collection, "", probes).await?;
    let answer = |name: Name| async move {
        let status = json!({"status": {"conditions": [{"type": "Answered", "status": "True"}]}});
        session.api.patch(&format!("{collection}/{name}/status"), &status).await
    };
    let operating = stream::poll_fn(|context| inbox.poll_recv(context).map(|name| name.map(Ok)));

    let (schedule, api_version) = (Schedule::new(RATE_AT_REST, session.settings.duration), &format!("{group}/v1"));
    let create = |number: u64, due| async move {
        let name = format!("probe-{number}");
        probes.lock().open.insert(name.as_str().into(), (due, false));
        let probe =
            json!({"apiVersion": api_version, "kind": "Probe", "metadata": {"name": name}, "spec": {"size": 1}});
        session.api.create(collection, &probe).await
    };
    // A server may hold back the first writes of a kind for seconds, in case another server has not heard of it.
    let first = json!({"apiVersion": api_version, "kind": "Probe", "metadata": {"name": "first"}});
    session.api.create(collection, &first).await?;
    let meter = session.begin(out).await?;
    let answered = session.until("probes are answered", schedule.count, || probes.lock().answered.count());
    tokio::select! {
        done = async { tokio::try_join!(schedule.run(create), answered) } => done.map(|_| ())?,
        failed = operating.try_for_each_concurrent(MAX_ANSWERS_AT_ONCE, answer) => failed?,
    }
    meter.finish(out)?;
    let probes = probes.lock();
    out.stages = vec![probes.seen.stage("seen"), probes.answered.stage("answered")];
    Ok(())
}

fn definition(group: &str) -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let condition = object(json!({"type": {"type": "string"}, "status": {"type": "string"}}));
    let schema = object(json!({
        "spec": object(json!({"size": {"type": "integer", "minimum": 0}})),
        "status": object(json!({"conditions": {"type": "array", "items": condition}})),
    }));
    let version = json!({
        "name": "v1", "served": true, "storage": true,
        "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("probes.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "probes", "kind": "Probe"}, "versions": [version]},
    })
}
