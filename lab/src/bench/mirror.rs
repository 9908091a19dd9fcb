//! Follows a collection as an informer does: a list, then a watch that is resumed, or listed anew after a 410.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kelpie_api::Name;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio_util::task::AbortOnDropHandle;

use crate::rest::{Error, EventType, Rest, Watch};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A server may ask thousands of new watchers to slow down. One that refuses this often has no room for them.
const MAX_REFUSALS: u32 = 300;

/// The few fields that scenarios read, of any kind.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Name,
    pub resource_version: Name,
    pub labels: Labels,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    pub app: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Name,
    pub taints: Option<Vec<Taint>>,
}

#[derive(Deserialize)]
pub struct Taint {
    pub key: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
pub struct Condition {
    pub r#type: Name,
    pub status: Name,
}

impl Object {
    pub fn has_condition(&self, wanted: &str) -> bool {
        self.status.conditions.iter().flatten().any(|it| it.r#type == wanted && it.status == "True")
    }

    /// Of an object named like `probe-17`.
    pub fn number(&self) -> Option<usize> {
        self.metadata.name.rsplit('-').next()?.parse().ok()
    }
}

/// After a new list, `put` sees again objects that have not changed.
pub trait Follower: Send + 'static {
    fn put(&mut self, object: Object, now: Instant);

    fn remove(&mut self, _name: &str, _now: Instant) {}

    /// What it would have to hear the removal of.
    fn names(&self) -> Vec<Name> {
        Vec::new()
    }
}

/// Keeps a follower informed until it is dropped.
pub struct Mirror<T> {
    follower: Arc<Mutex<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Follower> Mirror<T> {
    /// Returns once the watch is open. `selector` is an escaped label selector, or empty.
    pub async fn start(rest: &Rest, collection: &str, selector: &str, follower: T) -> Result<Self> {
        let follower = Arc::new(Mutex::new(follower));
        let mut feed = Feed {
            rest: rest.clone(),
            collection: collection.to_owned(),
            query: format!("labelSelector={selector}"),
            version: None,
            follower: follower.clone(),
        };
        let mut refusals = 0;
        let watch = loop {
            match feed.open().await {
                Err(error) if error.code() == Some(429) && refusals < MAX_REFUSALS => refusals += 1,
                opened => break opened.with_context(|| format!("cannot watch {collection}"))?,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        Ok(Self { follower, _task: AbortOnDropHandle::new(tokio::spawn(feed.run(watch))) })
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.follower.lock()
    }
}

struct Feed<T> {
    rest: Rest,
    collection: String,
    query: String,
    /// Where to resume. Without one, it must list.
    version: Option<Name>,
    follower: Arc<Mutex<T>>,
}

impl<T: Follower> Feed<T> {
    /// It never gives up: whoever waits for the follower has a deadline.
    async fn run(mut self, first: Watch) {
        let mut opened = Ok(first);
        loop {
            let ended = match opened {
                Ok(watch) => self.read(watch).await,
                Err(error) => Err(error),
            };
            match ended {
                Err(error) if error.code() == Some(410) => self.version = None,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                Ok(()) => {}
            }
            opened = self.open().await;
        }
    }

    async fn open(&mut self) -> Result<Watch, Error> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        let query = format!("{}&allowWatchBookmarks=true&resourceVersion={version}", self.query);
        self.version = Some(version);
        self.rest.watch(&self.collection, &query).await
    }

    async fn list(&self) -> Result<Name, Error> {
        #[derive(Deserialize)]
        struct List {
            metadata: Metadata,
            items: Vec<Object>,
        }
        let List { metadata, items } = self.rest.get(&format!("{}?{}", self.collection, self.query)).await?.parse()?;
        let (mut follower, now) = (self.follower.lock(), Instant::now());
        let listed: HashSet<&Name> = items.iter().map(|object| &object.metadata.name).collect();
        follower.names().iter().filter(|name| !listed.contains(name)).for_each(|name| follower.remove(name, now));
        items.into_iter().for_each(|object| follower.put(object, now));
        Ok(metadata.resource_version)
    }

    async fn read(&mut self, mut watch: Watch) -> Result<(), Error> {
        while let Some(event) = watch.next().await? {
            let now = Instant::now();
            let object: Object = event.parse()?;
            self.version = Some(object.metadata.resource_version.clone());
            match event.kind {
                EventType::Added | EventType::Modified => self.follower.lock().put(object, now),
                EventType::Deleted => self.follower.lock().remove(&object.metadata.name, now),
                EventType::Bookmark => {}
            }
            // The same thread must send what is due.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}
