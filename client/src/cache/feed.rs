//! Follows one watch across broken streams, changes of server and expired history.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kelpie_api::{Kind, Name, Revision, Status};
use kelpie_proto::control::{self, WatchRequest, WatchResponse};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Streaming;

use super::{Change, Object, View};
use crate::connection::resource;
use crate::{Backoff, Client, Error, Trace, meters};

/// Servers send a marker every second, so this much silence means a dead one. It grows with each
/// failure, in case the server is only slow.
const PATIENCE: Backoff = Backoff { first: Duration::from_secs(3), most: Duration::from_secs(12) };
/// A refusal lasts until somebody grants a right or defines a kind.
const AFTER_REFUSAL: Backoff = Backoff { first: Duration::from_millis(50), most: Duration::from_secs(5) };
/// Failures are routine while servers start or fail over; this many in a row are worth a warning.
const FAILURES_BEFORE_WARNING: u32 = 10;

/// Some objects of one kind, to be watched.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscription(control::Subscription);

impl Subscription {
    /// Every object of the kind, in full.
    pub fn to(kind: &Kind) -> Self {
        Self(control::Subscription { resource: Some(resource(kind)), ..Default::default() })
    }

    /// The metadata of every kind that no other subscription names, kinds defined later included.
    pub fn all_other_metadata() -> Self {
        let resource = control::Resource { plural: "*".to_owned(), ..Default::default() };
        Self(control::Subscription { resource: Some(resource), ..Default::default() }).metadata_only()
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.0.namespace);
        self
    }

    pub fn labels(mut self, selector: &str) -> Self {
        selector.clone_into(&mut self.0.label_selector);
        self
    }

    pub fn fields(mut self, selector: &str) -> Self {
        selector.clone_into(&mut self.0.field_selector);
        self
    }

    pub fn metadata_only(mut self) -> Self {
        self.0.metadata_only = true;
        self
    }
}

/// A view, and how it differs from the one before.
#[derive(Clone, Debug)]
pub struct Update {
    pub view: View,
    /// In order; empty if only the revision advanced.
    pub changes: Arc<[Change]>,
    /// By the UID of the object that a traced write has changed. Nearly always there are none.
    pub(crate) traces: Option<Arc<Traces>>,
}

type Traces = HashMap<Name, Trace>;

impl Update {
    /// The trace to go on with, in a write that follows from one of these changes.
    pub fn trace_of(&self, change: &Change) -> Option<Trace> {
        self.traces.as_ref()?.get(&change.object().meta.uid).copied()
    }
}

struct Stream {
    server: usize,
    messages: Streaming<WatchResponse>,
    kinds: HashMap<u32, Arc<Kind>>,
    /// Collects a list until it is complete, so that nobody sees half of one.
    listing: Option<View>,
    silent_at: Instant,
}

/// A series of ever newer views. It never ends and never goes back in time.
pub struct Feed {
    client: Client,
    subscriptions: Vec<control::Subscription>,
    view: View,
    stream: Option<Stream>,
    must_list: bool,
    failures: u32,
    retry_at: Instant,
}

impl Feed {
    pub fn new(client: Client, subscriptions: impl IntoIterator<Item = Subscription>) -> Self {
        Self {
            client,
            subscriptions: subscriptions.into_iter().map(|subscription| subscription.0).collect(),
            view: View::default(),
            stream: None,
            must_list: true,
            failures: 0,
            retry_at: Instant::now(),
        }
    }

    /// The next update; the first one adds every object. This waits out any outage, and is cancel safe.
    pub async fn next(&mut self) -> Update {
        loop {
            if let Ok(update) = self.try_next().await {
                return update;
            }
        }
    }

    /// As [`Self::next`], but it also returns each failure. The next call tries again, after a pause.
    pub async fn try_next(&mut self) -> Result<Update, Error> {
        loop {
            match self.advance().await {
                Ok(Some(update)) => {
                    if std::mem::take(&mut self.failures) >= FAILURES_BEFORE_WARNING {
                        tracing::info!("the watch is back");
                    }
                    return Ok(update);
                }
                Ok(None) => {}
                Err(error) => {
                    self.fail(&error);
                    return Err(error);
                }
            }
        }
    }

    async fn advance(&mut self) -> Result<Option<Update>, Error> {
        let patience = PATIENCE.after(self.failures.saturating_add(1));
        let Some(stream) = &mut self.stream else {
            if self.failures > 0 {
                sleep_until(self.retry_at).await;
            }
            self.stream = Some(self.open(patience).await?);
            return Ok(None);
        };
        let message = timeout_at(stream.silent_at, stream.messages.message())
            .await
            .map_err(|_| Error::Unavailable("the watch fell silent".to_owned()))??
            .ok_or_else(|| Error::Unavailable("the server ended the watch".to_owned()))?;

        let (revision, mut changes) = (Revision(message.revision), Vec::new());
        let (first_change_us, view) = (message.first_change_us, stream.listing.as_mut().unwrap_or(&mut self.view));
        let traces = apply(message, &mut stream.kinds, view, &mut changes);
        kelpie_proto::metrics::observe_since(&meters::WATCH_LAG, first_change_us);
        stream.silent_at = Instant::now() + patience;
        if stream.listing.is_some() && revision == Revision(0) {
            return Ok(None);
        }
        if let Some(listed) = stream.listing.take() {
            changes.clear();
            self.view.catch_up_with(&listed, &mut changes);
            self.must_list = false;
        }
        self.view.set_revision(revision.max(self.view.revision()));
        let traces = (!traces.is_empty()).then(|| Arc::new(traces));
        Ok(Some(Update { view: self.view.clone(), changes: changes.into(), traces }))
    }

    async fn open(&self, patience: Duration) -> Result<Stream, Error> {
        let after_revision = if self.must_list { 0 } else { self.view.revision().0 };
        let request = WatchRequest { subscriptions: self.subscriptions.clone(), after_revision };
        let (server, _) = self.client.endpoints().current();
        let watch =
            self.client.call(patience, request, |mut control, request| async move { control.watch(request).await });
        Ok(Stream {
            server,
            messages: watch.await?,
            kinds: HashMap::new(),
            listing: self.must_list.then(View::default),
            silent_at: Instant::now() + patience,
        })
    }

    fn fail(&mut self, error: &Error) {
        let stream = self.stream.take();
        self.failures = self.failures.saturating_add(1);
        let backoff = match error {
            Error::Refused(Status { code: 410, .. }) => {
                self.must_list = true;
                Backoff::RECONNECT
            }
            Error::Refused(_) => AFTER_REFUSAL,
            Error::Unavailable(_) => {
                stream.inspect(|stream| self.client.endpoints().failed(stream.server));
                Backoff::RECONNECT
            }
        };
        self.retry_at = Instant::now() + backoff.after(self.failures);
        if self.failures == FAILURES_BEFORE_WARNING {
            tracing::warn!(%error, "cannot watch the cluster; still trying");
        } else {
            tracing::debug!(%error, "the watch broke");
        }
    }
}

fn apply(
    message: WatchResponse,
    kinds: &mut HashMap<u32, Arc<Kind>>,
    view: &mut View,
    changes: &mut Vec<Change>,
) -> Traces {
    let mut traces = Traces::new();
    for announced in message.kinds {
        let resource = announced.resource.unwrap_or_default();
        let kind = Arc::new(Kind {
            group: resource.group.into(),
            version: resource.version.into(),
            kind: announced.kind.into(),
            plural: resource.plural.into(),
            namespaced: announced.namespaced,
        });
        view.add_kind(kind.clone());
        kinds.insert(announced.id, kind);
    }
    for event in message.events {
        let parsed = kinds.get(&event.kind).map(|kind| Object::parse(kind.clone(), &event.object));
        if let (Some(trace), Some(Ok(object))) = (event.trace, &parsed) {
            traces.insert(object.meta.uid.clone(), trace);
        }
        match parsed {
            Some(Ok(object)) if event.removed => view.remove(&object.kind, &object.meta.key(), changes),
            Some(Ok(object)) => view.put(Arc::new(object), changes),
            Some(Err(error)) => tracing::error!(%error, "skipped an object whose metadata cannot be read"),
            None => tracing::error!(id = event.kind, "skipped an object of a kind that the server never announced"),
        }
    }
    for id in message.retired_kinds {
        // A kind that was defined again in the same message lives on under its new id.
        if let Some(retired) = kinds.remove(&id).filter(|retired| !kinds.values().any(|kind| kind.is(retired))) {
            view.remove_kind(&retired, changes);
        }
    }
    traces
}
