//! The reads behind the three commands.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use http::header::ACCEPT;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kelpie_api::{Kind, Status, kinds};
use kelpie_client::{Client, Object};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::catalog::{Catalog, field_selector, needs_only_metadata};
use crate::why::{self, Override};
use crate::world::{Unread, World};
use crate::{Error, Explanation, History, Target, Tree};

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const METADATA_LIST: &str = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList";
const PAGE_OBJECTS: usize = 2000;
const MAX_PAGE_BYTES: usize = 256 << 20;
/// Longer than a server takes to find that the store has no quorum, so that its answer arrives.
const READ_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const CONCURRENT_READS: usize = 8;

type ApiError = kelpie_client::Error;

/// A cluster, as one caller may see it.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) catalog: Arc<Catalog>,
}

impl Cluster {
    /// Asks which kinds are served.
    pub async fn connect(client: Client) -> Result<Self, Error> {
        let mut documents = Vec::new();
        for path in ["/api", "/apis"] {
            documents.push(parse::<Value>(&fetch(&client, path, DISCOVERY).await?)?);
        }
        Ok(Self { client, catalog: Catalog::new(&documents).into() })
    }

    pub async fn why(&self, target: &Target) -> Result<Explanation, Error> {
        let object = self.find(target).await?;
        self.explain(self.surroundings(&object).await?, object).await
    }

    /// `limit` is the most dependents shown under one owner.
    pub async fn tree(&self, target: &Target, limit: usize) -> Result<Tree, Error> {
        let object = self.find(target).await?;
        Ok(Tree::around(&self.surroundings(&object).await?, &object, limit))
    }

    /// `limit` is the most changes shown. Without status, they are sought in as many as one reply holds.
    pub async fn history(&self, target: &Target, limit: u32, with_status: bool) -> Result<History, Error> {
        let history = self.past(target, if with_status { limit } else { u32::MAX }).await?;
        if history.is_empty() {
            // Having no changes is an answer only for an object that exists.
            match self.find(target).await {
                Err(Error::NotFound(why)) => return Err(Error::NotFound(format!("{why}\n{}", history.reach()))),
                Ok(_) | Err(Error::Api(ApiError::Refused(Status { code: 403, .. }))) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(if with_status { history } else { history.without_status(limit as usize) })
    }

    pub(crate) async fn past(&self, target: &Target, limit: u32) -> Result<History, Error> {
        let (kind, key) = target.resolve(&self.catalog)?;
        Ok(History::new(&kind, &key, self.client.history(&kind, &key, limit).await?))
    }

    /// Adds to a world the one thing that no object's present state shows: who has been setting a count.
    pub(crate) async fn explain(&self, mut world: World, object: Arc<Object>) -> Result<Explanation, Error> {
        if let Some(scaled) = why::autoscaled(&world, &object) {
            match self.client.history(&scaled.kind, &scaled.meta.key(), Override::CHANGES_READ).await {
                Ok(history) => world.overridden = Override::find(&scaled, &history, world.now),
                Err(ApiError::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Explanation::of(&world, object))
    }

    /// Everything that an object's owners and dependents could be: its namespace, and the cluster-scoped kinds.
    pub(crate) async fn surroundings(&self, object: &Object) -> Result<World, Error> {
        let list = |kind: Arc<Kind>| async move {
            let listed = self.list(&kind, scope(object), field_selector(&kind), needs_only_metadata(&kind)).await;
            (kind, listed)
        };
        let kinds: Vec<Arc<Kind>> = self.catalog.kinds().cloned().collect();
        let mut lists = stream::iter(kinds).map(list).buffered(CONCURRENT_READS);
        let (mut objects, mut unread) = (Vec::new(), Vec::new());
        while let Some((kind, listed)) = lists.next().await {
            match listed {
                Ok(listed) => objects.extend(listed),
                // Its definition has just been deleted.
                Err(ApiError::Refused(Status { code: 404, .. })) => {}
                Err(ApiError::Refused(Status { code: 403, .. })) => unread.push(Unread { kind, failure: None }),
                // As when a conversion webhook is down, which is just when people ask.
                Err(ApiError::Refused(Status { code: 500, message, .. })) => {
                    unread.push(Unread { kind, failure: Some(message) });
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(World::new(objects.into_iter().collect(), unread.into(), Timestamp::now()))
    }

    /// Tries one object of a custom kind. A built-in kind cannot fail alone.
    pub(crate) async fn failure_to_list(&self, kind: &Kind, namespace: &str) -> Option<String> {
        let path = kind.group.contains('.').then(|| format!("{}?limit=1", kind.path(namespace, "")))?;
        match fetch(&self.client, &path, "application/json").await {
            Err(ApiError::Refused(Status { code: 500, message, .. })) => Some(message),
            _ => None,
        }
    }

    pub(crate) async fn list(
        &self,
        kind: &Arc<Kind>,
        namespace: &str,
        fields: &str,
        only_metadata: bool,
    ) -> Result<Vec<Arc<Object>>, ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: Value,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let accept = if only_metadata { METADATA_LIST } else { "application/json" };
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let pairs = [("limit", &*PAGE_OBJECTS.to_string()), ("fieldSelector", fields), ("continue", &next)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let body = fetch(&self.client, &format!("{}?{query}", kind.path(namespace, "")), accept).await?;
            let page: Page = parse(&body)?;
            for item in page.items.unwrap_or_default() {
                objects.push(Object::parse(kind.clone(), item.get().as_bytes()).map_err(Status::internal)?.into());
            }
            match page.metadata["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = token.to_owned(),
                None => return Ok(objects),
            }
        }
    }
}

/// The namespace that an object is about; empty for all of them.
pub(crate) fn scope(object: &Object) -> &str {
    if object.kind.is(&kinds::NAMESPACE) { &object.meta.name } else { &object.meta.namespace }
}

/// A GET, tried on each API server in turn.
async fn fetch(client: &Client, path: &str, accept: &str) -> Result<Bytes, ApiError> {
    let attempt = async || {
        let request = Request::get(path).header(ACCEPT, accept).body(Bytes::new()).map_err(Status::internal)?;
        let (head, body) = client.http(request).await?.into_parts();
        let body = Limited::new(body, MAX_PAGE_BYTES).collect().await;
        let body = body.map_err(|error| ApiError::Unavailable(error.to_string()))?.to_bytes();
        let code = head.status.as_u16();
        let status =
            || serde_json::from_slice(&body).unwrap_or_else(|_| Status::new(code, "", head.status.to_string()));
        match code {
            200 => Ok(body),
            503 => Err(ApiError::Unavailable(status().message)),
            _ => Err(Status { code, ..status() }.into()),
        }
    };
    let mut untried = client.endpoints().addresses().len();
    loop {
        let (server, _) = client.endpoints().current();
        let silent = |_| Err(ApiError::Unavailable(format!("no answer within {READ_TIMEOUT:?}")));
        match tokio::time::timeout(READ_TIMEOUT, attempt()).await.unwrap_or_else(silent) {
            Err(ApiError::Unavailable(_)) if untried > 1 => {
                client.endpoints().failed(server);
                untried -= 1;
            }
            answer => return answer,
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| Status::internal(error).into())
}
