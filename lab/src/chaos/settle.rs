//! Waits for a cluster to come to rest. Running out of patience is the only way to fail here, so what is judged is
//! whether it ever does, and not how soon.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::News;
use super::checks::rest::{self, Snapshot};
use super::cluster::{Cluster, Role, Service};
use super::history::{Object, State, state_of};
use super::site::{PATIENT, Site, read_list};
use super::watchers::Watcher;
use crate::rest::Rest;

/// Longer than a node's grace period, so that a node that has fallen silent is noticed within it.
pub const QUIET: Duration = Duration::from_secs(6);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

/// How the cluster was when it had come to rest, or when patience ran out.
#[derive(Default)]
pub struct Ending {
    pub unconverged: Vec<String>,
    pub restless: Vec<String>,
    pub orphans: Vec<String>,
    /// From the end of the faults to the start of the quiet.
    pub settled_after: Option<Duration>,
    /// The ConfigMaps of each API server that answers.
    pub finals: Vec<Option<State>>,
}

/// A wait that says now and then what it is waiting for.
struct Wait<'a> {
    tell: &'a dyn Fn(News),
    deadline: Instant,
    reminder: Instant,
}

impl<'a> Wait<'a> {
    fn new(site: &Site<'a, impl Cluster>) -> Self {
        Self { tell: site.tell, deadline: Instant::now() + site.patience, reminder: Instant::now() + REMINDER_INTERVAL }
    }

    /// Returns whether to look again.
    async fn goes_on(&mut self, awaited: Option<&String>) -> bool {
        let Some(awaited) = awaited.filter(|_| Instant::now() < self.deadline) else { return false };
        if Instant::now() >= self.reminder {
            (self.tell)(News::Line(&format!("Still waiting: {awaited}.")));
            self.reminder = Instant::now() + REMINDER_INTERVAL;
        }
        sleep(POLL_INTERVAL).await;
        true
    }
}

pub async fn warm_up(site: &Site<'_, impl Cluster>) -> Result<()> {
    let mut wait = Wait::new(site);
    loop {
        let (_, unconverged) = survey(site).await;
        if !wait.goes_on(unconverged.first()).await {
            let why = unconverged.join("; ");
            ensure!(why.is_empty(), "the workloads are not ready after {:?}, before any fault: {why}", site.patience);
            return Ok(());
        }
    }
}

pub async fn finish(site: &Site<'_, impl Cluster>, watchers: &[&Watcher]) -> Ending {
    site.begin("The faults are over. Waiting for the cluster to converge and stay quiet.");
    let (began, mut wait) = (Instant::now(), Wait::new(site));
    loop {
        let (snapshot, unconverged) = survey(site).await;
        let mut ending = Ending { unconverged, orphans: rest::orphans(&snapshot), ..Ending::default() };
        let mut last = snapshot.clone();
        if ending.unconverged.is_empty() {
            let since = began.elapsed();
            sleep(QUIET).await;
            (last, ending.unconverged) = survey(site).await;
            ending.restless = rest::quiet(&snapshot, &last);
            ending.settled_after = (ending.unconverged.is_empty() && ending.restless.is_empty()).then_some(since);
        } else {
            ending.restless.push("the cluster did not converge, so its quiet cannot be judged".to_owned());
        }
        let listed = |kind: &Kind| state_of(last.all(kind).iter().map(Object::of));
        let lagging = watchers.iter().filter(|watcher| !watcher.compare(&listed(&watcher.kind))).count();
        let lagging = (lagging > 0).then(|| format!("{lagging} watchers do not agree with a list"));
        let awaited = ending.unconverged.iter().chain(&ending.restless).chain(&ending.orphans).chain(&lagging).next();
        if !wait.goes_on(awaited).await {
            ending.finals = join_all(site.servers.iter().map(|server| config_maps(site, server))).await;
            return ending;
        }
    }
}

async fn config_maps(site: &Site<'_, impl Cluster>, server: &Rest) -> Option<State> {
    let list = server.with_timeout(PATIENT).get(&site.path(&kinds::CONFIG_MAP, "")).await.ok()?;
    Some(read_list(&list.parse().ok()?).1)
}

/// Deletes the namespace, which must take all its objects and containers with it.
pub async fn tear_down(site: &Site<'_, impl Cluster>, mut ending: Ending) -> Ending {
    if ending.settled_after.is_none() || !ending.orphans.is_empty() {
        site.say(&format!("The namespace {} is left as it is, to be looked into.", site.namespace));
        return ending;
    }
    site.begin("Deleting the namespace, and waiting for its containers to go.");
    let mut wait = Wait::new(site);
    loop {
        ending.orphans = remains(site).await.unwrap_or_else(|error| vec![format!("{error:#}")]);
        if !wait.goes_on(ending.orphans.first()).await {
            return ending;
        }
    }
}

async fn remains(site: &Site<'_, impl Cluster>) -> Result<Vec<String>> {
    match site.insist(async |server| server.get(&kinds::NAMESPACE.path("", &site.namespace)).await).await {
        Err(error) if error.code() == Some(404) => Ok(rest::remains(&snapshot(site).await?)),
        namespace => {
            if !Object::of(&namespace?).terminating {
                site.delete_namespace().await?;
            }
            Ok(vec![format!("the namespace {} was deleted, and is still there", site.namespace)])
        }
    }
}

/// A snapshot, and all that keeps the cluster from having converged.
async fn survey(site: &Site<'_, impl Cluster>) -> (Snapshot, Vec<String>) {
    match snapshot(site).await {
        Ok(snapshot) => {
            let mut unconverged = rest::convergence(&snapshot);
            if unconverged.is_empty() {
                unconverged = site.cluster.ailments().await;
            }
            (snapshot, unconverged)
        }
        Err(error) => (Snapshot::default(), vec![format!("{error:#}")]),
    }
}

async fn snapshot(site: &Site<'_, impl Cluster>) -> Result<Snapshot> {
    let layout = site.cluster.layout();
    let nodes = layout.all(Role::Node);
    let list = async |kind: Kind| {
        let list = site.ask(async |server| server.with_timeout(PATIENT).get(&site.path(&kind, "")).await).await;
        let mut all = list.with_context(|| format!("cannot list {kind}"))?["items"].items().to_vec();
        // Nodes that somebody else registered are not the run's concern.
        let is_known = |node: &Value| nodes.iter().any(|known| known.name == node["metadata"]["name"].text());
        all.retain(|object| kind != kinds::NODE || is_known(object));
        anyhow::Ok((kind, all))
    };
    let look = async |node: &&Service| {
        let containers = site.cluster.containers(node).await;
        let mut containers = containers.with_context(|| format!("cannot list the containers of {node}"))?;
        containers.retain(|container| container.namespace == site.namespace);
        anyhow::Ok((node.name.as_str().into(), containers))
    };
    let objects = try_join_all(rest::KINDS.map(list)).await?;
    let containers = try_join_all(nodes.iter().filter(|_| layout.has_containers()).map(look)).await?;
    Ok(Snapshot { objects: objects.into_iter().collect(), containers: containers.into_iter().collect() })
}
