//! The dashboard's copy of the cluster: one watch over every kind that the caller may watch.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Kind, Status, kinds, names};
use kelpie_client::{Feed, Subscription, View};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::catalog::{field_selector, needs_only_metadata};
use crate::cluster::CONCURRENT_READS;
use crate::world::{Unread, World};
use crate::{Cluster, Error};

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/// Nothing announces a right that has been granted, so rights are asked for again this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between two reviews, when definitions change in a burst or the watch is refused.
const REVIEW_PAUSE: Duration = Duration::from_secs(1);
/// Health also changes with time alone, so a world counts as new this often.
const STAMP_SECONDS: i64 = 5;
const EVERYTHING: Kind = Kind::cluster("*", "*", "", "*");

pub struct Mirror {
    /// Empty for all.
    pub namespace: String,
    pub home: String,
    /// Written only by `follow`.
    state: Mutex<State>,
}

struct State {
    cluster: Cluster,
    /// `None` until the first list has arrived.
    view: Option<View>,
    unread: Arc<[Unread]>,
    /// How many updates have changed the view.
    version: u64,
    /// Why the view may be out of date.
    trouble: Option<String>,
}

#[derive(PartialEq)]
struct Plan {
    subscriptions: Vec<Subscription>,
    unread: Arc<[Unread]>,
}

impl Mirror {
    pub async fn new(cluster: Cluster, namespace: Option<String>, home: String) -> Result<Self, Error> {
        let namespace = match namespace {
            Some(name) if !names::is_dns_label(&name) => {
                return Err(Error::BadInput(format!("{name:?} is not the name of a namespace")));
            }
            Some(name) => name,
            None if may_watch(&cluster, &kinds::POD, "").await? => String::new(),
            None => home.clone(),
        };
        if plan(&cluster, &namespace).await?.subscriptions.is_empty() {
            let message = format!("you may list and watch nothing in namespace {namespace}; name another with -n");
            return Err(Error::Api(Status::new(403, "Forbidden", message).into()));
        }
        let home = if namespace.is_empty() { home } else { namespace.clone() };
        let state = State { cluster, view: None, unread: Arc::default(), version: 0, trouble: None };
        Ok(Self { namespace, home, state: state.into() })
    }

    /// The latest world, and a stamp that differs whenever its meaning may.
    pub fn world(&self) -> Option<(String, World)> {
        let (state, now) = (self.state.lock(), Timestamp::now());
        let stamp = format!("{}-{}", state.version, now.as_second() / STAMP_SECONDS);
        Some((stamp, World::new(state.view.clone()?, state.unread.clone(), now)))
    }

    pub fn cluster(&self) -> Cluster {
        self.state.lock().cluster.clone()
    }

    pub fn trouble(&self) -> Option<String> {
        self.state.lock().trouble.clone()
    }

    pub async fn follow(&self) -> Infallible {
        let mut watch: Option<(Plan, Feed)> = None;
        loop {
            let client = self.cluster().client;
            let review = async {
                let cluster = Cluster::connect(client.clone()).await?;
                Ok::<_, Error>((plan(&cluster, &self.namespace).await?, cluster))
            };
            match review.await {
                Ok((plan, cluster)) => {
                    self.state.lock().cluster = cluster;
                    if watch.as_ref().is_none_or(|(old, _)| *old != plan) {
                        let feed = Feed::new(client, plan.subscriptions.clone());
                        watch = Some((plan, feed));
                    }
                }
                Err(error) => self.state.lock().trouble = Some(error.to_string()),
            }
            match &mut watch {
                Some((plan, feed)) => self.copy(plan, feed).await,
                None => tokio::time::sleep(REVIEW_PAUSE).await,
            }
        }
    }

    /// Returns when the plan is due for review.
    async fn copy(&self, plan: &Plan, feed: &mut Feed) {
        let began = Instant::now();
        let mut due = began + REVIEW_INTERVAL;
        while let Ok(update) = tokio::time::timeout_at(due, feed.try_next()).await {
            let is_outdated = match update {
                Ok(update) => {
                    let mut state = self.state.lock();
                    state.version += u64::from(!update.changes.is_empty());
                    (state.view, state.unread, state.trouble) = (Some(update.view), plan.unread.clone(), None);
                    update.changes.iter().any(|change| change.is(&kinds::CUSTOM_RESOURCE_DEFINITION))
                }
                Err(error) => {
                    self.state.lock().trouble = Some(error.to_string());
                    matches!(error, kelpie_client::Error::Refused(_))
                }
            };
            if is_outdated {
                due = began + REVIEW_PAUSE;
            }
            // While a burst lasts the feed is always ready, and would keep the page waiting.
            tokio::task::yield_now().await;
        }
    }
}

async fn plan(cluster: &Cluster, namespace: &str) -> Result<Plan, Error> {
    let may_watch_all = may_watch(cluster, &EVERYTHING, "").await?;
    let kinds: Vec<Arc<Kind>> = cluster.catalog.kinds().cloned().collect();
    let review = |kind: Arc<Kind>| async move {
        let namespace = if kind.namespaced { namespace } else { "" };
        if !may_watch_all && !may_watch(cluster, &kind, namespace).await? {
            return Ok::<_, Error>(Err(Unread { kind, failure: None }));
        }
        // One kind whose conversion webhook is down would fail the whole watch.
        if let Some(failure) = cluster.failure_to_list(&kind, namespace).await {
            return Ok(Err(Unread { kind, failure: Some(failure) }));
        }
        let whole = Subscription::to(&kind).namespace(namespace).fields(field_selector(&kind));
        Ok(Ok(if needs_only_metadata(&kind) { whole.metadata_only() } else { whole }))
    };
    let reviewed: Vec<_> = stream::iter(kinds).map(review).buffered(CONCURRENT_READS).try_collect().await?;
    let subscriptions = reviewed.iter().flatten().cloned().collect();
    Ok(Plan { subscriptions, unread: reviewed.into_iter().filter_map(Result::err).collect() })
}

async fn may_watch(cluster: &Cluster, kind: &Kind, namespace: &str) -> Result<bool, Error> {
    for verb in ["list", "watch"] {
        let attributes = json!({"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace});
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let reply = cluster.client.rest(Method::POST, ACCESS_REVIEWS, "application/json", &review).await?;
        if !reply.body["status"]["allowed"].is_true() {
            return Ok(false);
        }
    }
    Ok(true)
}
