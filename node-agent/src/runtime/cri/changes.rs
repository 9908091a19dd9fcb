//! Finds out what has changed by comparing lists. containerd's events say when a list is worth making.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use kelpie_api::Name;
use tokio::time::Instant;

use super::wire::events_client::EventsClient;
use super::wire::{ContainerState, Subscription};
use super::{Cri, call, id, logs};
use crate::runtime::{Change, Result, RuntimeError, labels};

/// For what no event announces, such as a container that somebody removes. Logs are rotated as often.
const RELIST_INTERVAL: Duration = Duration::from_secs(5);
/// An event comes a little before the CRI shows its effect. Lists are made this often until it does.
const EAGER_INTERVAL: Duration = Duration::from_millis(15);

#[derive(PartialEq)]
struct Entry {
    pod: Name,
    /// It has not exited yet.
    is_alive: bool,
}

pub async fn follow(cri: &Cri, changed: &(dyn Fn(Change) + Sync)) -> Result<Infallible> {
    cri.revive().await?;
    let (mut events, filters) = (EventsClient::new(cri.channel.clone()), vec![r#"topic=="/tasks/exit""#.into()]);
    // containerd sends the head of its reply only with the first event, so the call is part of the stream.
    let subscribed = async { events.subscribe(Subscription { filters }).await.map(tonic::Response::into_inner) };
    let mut exits = std::pin::pin!(stream::once(subscribed).try_flatten());
    let mut known = list(cri).await?;
    let (mut exited, mut due) = (Vec::<String>::new(), Instant::now());
    changed(Change::Any);
    loop {
        let next_list = if exited.is_empty() { due } else { Instant::now() + EAGER_INTERVAL };
        if let Ok(event) = tokio::time::timeout_at(next_list, exits.next()).await {
            let event = event.ok_or_else(|| RuntimeError("containerd closed its stream of events".into()))??;
            // The others are commands that probes have run.
            let Some(exit) =
                event.event.and_then(|event| event.exit).filter(|exit| exit.process_id == exit.container_id)
            else {
                continue;
            };
            exited.push(exit.container_id);
        }
        let listed = list(cri).await?;
        let differs = |(id, entry): &(&String, &Entry)| known.get(*id) != Some(entry) || !listed.contains_key(*id);
        listed.iter().chain(&known).filter(differs).for_each(|(_, entry)| changed(Change::Pod(entry.pod.clone())));
        exited.retain(|id| listed.get(id).is_some_and(|entry| entry.is_alive));
        known = listed;
        if due <= Instant::now() {
            due = Instant::now() + RELIST_INTERVAL;
            exited.clear();
            rotate_logs(cri).await?;
        }
    }
}

async fn list(cri: &Cri) -> Result<HashMap<String, Entry>> {
    let sandboxes = cri.sandboxes(cri.own(None)).await?.into_iter().map(|item| (!item.is_down, item.id, item.labels));
    let containers = cri.containers(cri.own(None)).await?.into_iter();
    let containers = containers
        .map(|item| (matches!(item.state(), ContainerState::Created | ContainerState::Running), item.id, item.labels));
    Ok(sandboxes
        .chain(containers)
        .map(|(is_alive, id, labels)| (id, Entry { pod: labels::pod(&labels).uid, is_alive }))
        .collect())
}

async fn rotate_logs(cri: &Cri) -> Result<()> {
    if let Some(daemon) = &cri.daemon {
        daemon.bound_log();
    }
    for item in cri.containers(cri.own(None)).await?.iter().filter(|item| item.state() == ContainerState::Running) {
        let log = logs::dir(&cri.owner).join(logs::name(&labels::pod(&item.labels), &labels::run(&item.labels)));
        // Until it is told to reopen, containerd writes on to the renamed file. If this fails, the next round tells it.
        if logs::rotate(&log) {
            let _ = call(cri.client().reopen_container_log(id(&item.id))).await;
        }
    }
    Ok(())
}
