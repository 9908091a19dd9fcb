//! Gets and lists, for both fronts.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kelpie_api::{Cause, Key, Name, Revision, Status};
use serde::{Deserialize, Serialize};

use crate::cache::{Expired, Object, Snapshot};
use crate::catalog::{Backing, Resource, no_such_resource};
use crate::filter::Filter;
use crate::server::{Server, Target};

/// How new a read must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    #[default]
    Latest,
    /// Answered from the cache as it is, even without a quorum.
    Any,
    NotOlderThan(Revision),
    Exact(Revision),
}

#[derive(Default)]
pub struct Paging {
    pub limit: Option<usize>,
    pub resume: Option<Continue>,
}

/// Where the next page starts. With the revision in it, any API server can answer.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Continue {
    /// `None` to go on at the latest revision, once the first page's has expired.
    revision: Option<u64>,
    namespace: Name,
    name: Name,
}

impl Continue {
    pub fn parse(token: &str) -> Result<Self, Status> {
        let parsed = URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        parsed.ok_or_else(|| Status::bad_request("invalid continue token: it is not one that this API gave"))
    }

    pub fn token(&self) -> String {
        URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default())
    }
}

pub struct Page {
    pub resource: Arc<Resource>,
    pub objects: Vec<Arc<Object>>,
    pub revision: Revision,
    pub next: Option<Continue>,
    pub remaining: Option<usize>,
}

impl Page {
    pub fn whole(resource: Arc<Resource>, objects: Vec<Arc<Object>>, revision: Revision) -> Self {
        Self { resource, objects, revision, next: None, remaining: None }
    }
}

impl From<Expired> for Status {
    fn from(Expired { floor }: Expired) -> Self {
        Self::new(410, "Expired", format!("too old resource version: history now begins after {floor}"))
    }
}

impl Server {
    /// A snapshot that is new enough. For [`Freshness::Exact`] it may be newer, and must be rewound.
    pub async fn snapshot(&self, freshness: Freshness) -> Result<Arc<Snapshot>, Status> {
        let (Freshness::NotOlderThan(wanted) | Freshness::Exact(wanted)) = freshness else {
            return if freshness == Freshness::Any { self.recent().await } else { self.latest().await };
        };
        let snapshot = if wanted <= self.link.known_revision() { self.recent().await? } else { self.latest().await? };
        if snapshot.revision < wanted {
            let message = format!("Timeout: Too large resource version: {wanted}, current: {}", snapshot.revision);
            let reason = Name::new_static("ResourceVersionTooLarge");
            let cause = Cause { reason, message: "Too large resource version".to_owned(), field: String::new() };
            return Err(Status::new(504, "Timeout", message).with_cause(cause).retry_after(1));
        }
        Ok(snapshot)
    }

    pub async fn get(&self, target: &Target, freshness: Freshness) -> Result<(Arc<Resource>, Arc<Object>), Status> {
        let snapshot = self.snapshot(freshness).await?;
        let resource = target.resource(&snapshot)?.clone();
        resource.endpoint(&target.subresource, "get")?;
        if resource.kind.namespaced && target.namespace.is_empty() {
            return Err(no_such_resource());
        }
        let key = Key::new(target.namespace.clone(), target.name.clone());
        let found = match resource.backing {
            Backing::Metrics => {
                self.metrics(&resource, &snapshot, &key.namespace).await?.into_iter().find(|it| it.key == key)
            }
            _ => snapshot.find(&resource.table, &key).cloned(),
        };
        let object = found.ok_or_else(|| Status::not_found(&resource.kind, &target.name))?;
        let object = self.converted(&resource, object).await?;
        Ok((resource, object))
    }

    pub async fn list(
        &self,
        target: &Target,
        filter: &Filter,
        freshness: Freshness,
        paging: &Paging,
    ) -> Result<Page, Status> {
        let resume = paging.resume.as_ref();
        let freshness =
            resume.and_then(|resume| resume.revision).map_or(freshness, |at| Freshness::Exact(Revision(at)));
        let mut snapshot = self.snapshot(freshness).await?;
        let resource = target.resource(&snapshot)?.clone();
        resource.endpoint(&target.subresource, "list")?;
        filter.check(&resource)?;
        if matches!(resource.backing, Backing::Metrics) {
            let mut objects = self.metrics(&resource, &snapshot, &filter.namespace).await?;
            objects.retain(|object| filter.matches(&resource, object));
            return Ok(Page::whole(resource, objects, Revision(0)));
        }
        if let Freshness::Exact(revision) = freshness {
            snapshot = Arc::new(self.cache.rewind(&resource.table, revision)?);
        }

        let after = resume.map(|resume| Key::new(resume.namespace.clone(), resume.name.clone()));
        let mut matching = filter.scan(&resource, &snapshot, after);
        let objects: Vec<_> = matching.by_ref().take(paging.limit.unwrap_or(usize::MAX)).cloned().collect();
        let mut page = Page::whole(resource.clone(), objects, snapshot.revision);
        if let (Some(last), Some(_)) = (page.objects.last(), matching.next()) {
            let Key { namespace, name } = last.key.clone();
            page.next = Some(Continue { revision: Some(snapshot.revision.0), namespace, name });
            page.remaining = (!filter.has_selectors()).then(|| 1 + matching.count());
        }
        self.convert(&resource, &mut page.objects).await?;
        Ok(page)
    }
}

/// The reply to a page whose revision has left history. Its token goes on from the latest one.
pub fn expired_page(resume: Continue) -> serde_json::Value {
    let message = "The continue token is too old for a consistent list. Start again without it, or use the token in \
        this reply to get the rest as it is now.";
    let mut reply = Status::new(410, "Expired", message).to_json();
    reply["metadata"]["continue"] = Continue { revision: None, ..resume }.token().into();
    reply
}
