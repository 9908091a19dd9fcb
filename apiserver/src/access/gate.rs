//! Which snapshot a decision may rest on, and the end of streams whose caller has lost the right to them.
//!
//! A refusal is always confirmed by a linearizable read, so a grant works at once on every API server. An
//! approval comes from the cache, as long as that is known to have been current a moment ago.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use http::request::Parts;
use kelpie_api::Status;

use super::authenticate::depends_on_objects;
use super::{Attributes, User};
use crate::cache::Snapshot;
use crate::filter::Filter;
use crate::link::STORE_DEADLINE;
use crate::server::{Server, Target};

/// How long after a revocation, acknowledged by another API server, this one may still approve a request.
const MAX_STALENESS: Duration = Duration::from_secs(1);
/// How long an open stream may outlive its caller's rights.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

impl Server {
    /// A snapshot from which to approve. A server that is cut off from the store has none.
    pub async fn trusted(&self) -> Result<Arc<Snapshot>, Status> {
        if self.link.was_current_within(MAX_STALENESS) { self.recent().await } else { self.latest().await }
    }

    async fn decide<T>(&self, check: impl Fn(&Snapshot) -> Result<T, Status>) -> Result<T, Status> {
        if let Ok(passed) = check(&*self.trusted().await?) {
            return Ok(passed);
        }
        // The services of a new cluster all start at once, a moment before their roles exist.
        let _ = tokio::time::timeout(STORE_DEADLINE, self.bootstrapped.cancelled()).await;
        check(&*self.latest().await?)
    }

    pub async fn authenticate(&self, request: &Parts) -> Result<Arc<User>, Status> {
        let check = |snapshot: &Snapshot| self.access.authenticate(snapshot, request);
        if depends_on_objects(request) { self.decide(check).await } else { check(&self.cache.snapshot()) }
    }

    pub async fn authorize(&self, user: &User, attributes: &Attributes<'_>) -> Result<(), Status> {
        if user.is_master() {
            return Ok(());
        }
        self.decide(|snapshot| self.access.authorize(snapshot, user, attributes)).await
    }
}

/// What a stream's caller showed, and was allowed, when the stream was opened.
#[derive(Clone)]
pub struct Pass {
    pub user: Arc<User>,
    /// The request, unless its user cannot change.
    proof: Option<Arc<Parts>>,
    rights: Vec<(&'static str, Target, Filter)>,
}

impl Pass {
    pub fn new(user: Arc<User>, request: &Parts) -> Self {
        Self { user, proof: depends_on_objects(request).then(|| Arc::new(request.clone())), rights: Vec::new() }
    }

    /// Who the caller would be if it opened the stream now.
    pub async fn user_now(&self, server: &Server) -> Result<Arc<User>, Status> {
        match &self.proof {
            Some(request) => server.authenticate(request).await,
            None => Ok(self.user.clone()),
        }
    }

    /// Notes a right on which the stream depends.
    pub fn needs(&mut self, verb: &'static str, target: &Target, filter: &Filter) {
        self.rights.extend((!self.user.is_master()).then(|| (verb, target.clone(), filter.clone())));
    }

    /// Cuts a stream short once the pass no longer holds. `last` makes its last item from the refusal.
    pub fn guard<S: Stream + Send>(
        self,
        server: Arc<Server>,
        items: S,
        last: fn(Status) -> S::Item,
    ) -> impl Stream<Item = S::Item> + Send {
        let mut items = Box::pin(items).take_until(Box::pin(self.revoked(server)));
        stream::poll_fn(move |context| {
            items.poll_next_unpin(context).map(|item| item.or_else(|| items.take_result().map(last)))
        })
    }

    async fn revoked(self, server: Arc<Server>) -> Status {
        if self.proof.is_none() && self.rights.is_empty() {
            return std::future::pending().await;
        }
        let check = |snapshot: &Snapshot| {
            self.proof.iter().try_for_each(|request| server.access.authenticate(snapshot, request).map(drop))?;
            let mut rights = self.rights.iter().map(|(verb, target, filter)| filter.attributes(verb, target));
            rights.try_for_each(|attributes| server.access.authorize(snapshot, &self.user, &attributes))
        };
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            // The cache will do, however far behind: the stream is fed from it, and is just as far behind.
            if let Err(refusal) = check(&server.cache.snapshot()) {
                return refusal;
            }
        }
    }
}
