//! The autoscalers' companion, which reads each target's scale and its namespace's usage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::{Key, Kind, Meta, Name};
use kelpie_client::{Client, Inbox};
use kelpie_proto::control::{ContainerUsage, PodUsage};
use serde::Deserialize;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::Autoscalers;
use super::model::Target;

/// Half the period at which agents report, so that no report waits long.
const PERIOD: Duration = Duration::from_secs(5);

/// The target of each autoscaler, and when its spec last changed.
#[derive(Default)]
pub struct Wanted {
    targets: BTreeMap<Key, (Target, u64)>,
    changes: u64,
}

impl Wanted {
    pub fn set(&mut self, autoscaler: Key, target: Option<Target>) {
        self.changes += 1;
        match target {
            Some(target) => drop(self.targets.insert(autoscaler, (target, self.changes))),
            None => drop(self.targets.remove(&autoscaler)),
        }
    }

    fn changed_after(&self, changes: u64) -> Vec<(Key, Target)> {
        let changed = self.targets.iter().filter(|(_, (_, change))| *change > changes);
        changed.map(|(key, (target, _))| (key.clone(), target.clone())).collect()
    }
}

/// What the containers of each pod use, by the pod's UID; or why that is not known.
pub type Usage = Result<HashMap<Name, Vec<ContainerUsage>>, String>;

pub struct Reading {
    pub target: Target,
    pub scale: Result<(Arc<Kind>, Scale), String>,
    pub usage: Arc<Usage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Scale {
    pub metadata: Meta,
    pub spec: ScaleSpec,
    pub status: ScaleStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ScaleSpec {
    pub replicas: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ScaleStatus {
    pub selector: String,
}

/// Reads for every autoscaler once a period, and at once for one that is new or changed. With none, it sleeps.
pub async fn run(client: Client, mut wanted: watch::Receiver<Wanted>, inbox: Inbox<Autoscalers>) {
    while wanted.wait_for(|wanted| !wanted.targets.is_empty()).await.is_ok() {
        let (next_round, mut seen) = (Instant::now() + PERIOD, 0);
        loop {
            let due;
            (due, seen) = {
                let wanted = wanted.borrow_and_update();
                (wanted.changed_after(seen), wanted.changes)
            };
            read(&client, due, &inbox).await;
            if Instant::now() >= next_round || !matches!(timeout_at(next_round, wanted.changed()).await, Ok(Ok(()))) {
                break;
            }
        }
    }
}

async fn read(client: &Client, due: Vec<(Key, Target)>, inbox: &Inbox<Autoscalers>) {
    // Only the view knows which kinds are served, and under which plural.
    let (sender, kinds) = oneshot::channel();
    let named: BTreeSet<(Name, Name)> =
        due.iter().map(|(_, target)| (target.group.clone(), target.kind.clone())).collect();
    (inbox.tell(move |_, view, _, _| {
        let served = named.iter().filter_map(|(group, kind)| view.kind(group, kind).cloned());
        let _ = sender.send(served.collect::<Vec<_>>());
    }))
    .await;
    let kinds = kinds.await.unwrap_or_default();

    for neighbours in due.chunk_by(|(one, _), (other, _)| one.namespace == other.namespace) {
        let usage = client.usage(&neighbours[0].0.namespace).await.map_err(|error| error.to_string());
        let by_uid = |pods: Vec<PodUsage>| pods.into_iter().map(|pod| (pod.uid.into(), pod.containers)).collect();
        let usage = Arc::new(usage.map(|usage| by_uid(usage.pods)));
        for (key, target) in neighbours.iter().cloned() {
            let reading = Reading { scale: read_scale(client, &kinds, &target).await, target, usage: usage.clone() };
            inbox.tell(move |autoscalers, view, _, wake| autoscalers.receive(key, reading, view, wake)).await;
        }
    }
}

async fn read_scale(client: &Client, kinds: &[Arc<Kind>], target: &Target) -> Result<(Arc<Kind>, Scale), String> {
    let Target { group, kind, key } = target;
    let served = kinds.iter().find(|served| served.group == *group && served.kind == *kind && served.namespaced);
    let served = served.ok_or_else(|| format!("no namespaced kind {kind:?} is served in group {group:?}"))?;
    let scale = client.get_subresource(served, key, "scale").await.map_err(|error| error.to_string())?;
    let scale = scale.ok_or_else(|| format!("{served} {:?} was not found, or has no scale subresource", key.name))?;
    Ok((served.clone(), Scale::deserialize(scale).map_err(|error| error.to_string())?))
}
