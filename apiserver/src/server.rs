//! What the REST and gRPC fronts share.

use std::sync::Arc;

use ipnet::Ipv4Net;
use kelpie_api::{Name, Status};
use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::admission::Admission;
use crate::cache::{Cache, Snapshot};
use crate::catalog::{Resource, no_such_resource};
use crate::limits::Limits;
use crate::link::Link;
use crate::metrics::Sources;
use crate::streams::Agents;
use crate::write::Turns;

pub struct Server {
    pub link: Link,
    pub cache: Arc<Cache>,
    pub access: Access,
    pub admission: Admission,
    pub agents: Arc<Agents>,
    pub sources: Arc<Sources>,
    pub limits: Limits,
    pub turns: Turns,
    pub service_range: Ipv4Net,
    pub allow_privileged: bool,
    pub started: tokio::time::Instant,
    /// Cancelled once the objects that every cluster has exist.
    pub bootstrapped: CancellationToken,
    pub stop: CancellationToken,
}

/// What a request is about. Parts that do not apply are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub group: Name,
    pub version: Name,
    pub plural: Name,
    pub namespace: Name,
    pub name: Name,
    pub subresource: Name,
}

impl Target {
    pub fn of(kind: &kelpie_api::Kind, namespace: &str, name: &str) -> Self {
        Self {
            group: kind.group.clone(),
            version: kind.version.clone(),
            plural: kind.plural.clone(),
            namespace: namespace.into(),
            name: name.into(),
            subresource: Name::default(),
        }
    }

    pub fn is(&self, kind: &kelpie_api::Kind) -> bool {
        self.plural == kind.plural && self.group == kind.group
    }

    pub fn resource<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a Arc<Resource>, Status> {
        let found = snapshot.catalog.find(&self.group, &self.version, &self.plural);
        found.filter(|resource| resource.kind.namespaced || self.namespace.is_empty()).ok_or_else(no_such_resource)
    }
}

impl Server {
    /// A linearizable read: it shows every write that any API server acknowledged before this call.
    pub async fn latest(&self) -> Result<Arc<Snapshot>, Status> {
        self.cache.reach(self.link.revision().await?).await
    }

    /// Shows every write that this server has acknowledged, and costs no call to the store.
    pub async fn recent(&self) -> Result<Arc<Snapshot>, Status> {
        self.cache.reach(self.link.known_revision()).await
    }

    /// Believes that there is no such kind only from a linearizable read. So a kind works on every API server
    /// as soon as the create of its definition has returned on one.
    pub async fn resolve(&self, target: &Target) -> Result<Arc<Resource>, Status> {
        match target.resource(&self.cache.snapshot()).cloned() {
            Ok(resource) => Ok(resource),
            Err(_) => target.resource(&*self.latest().await?).cloned(),
        }
    }
}
