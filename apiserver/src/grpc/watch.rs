//! `Control.Watch`: several kinds, listed at one revision and then streamed in the one order of changes.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use foldhash::HashMap;
use futures_util::StreamExt;
use kelpie_api::{Name, Revision, Status, kinds};
use kelpie_proto::Pulse;
use kelpie_proto::control::{self, Event, WatchRequest, WatchResponse};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Front, Stream, target, to_grpc};
use crate::access::{Pass, User};
use crate::cache::{Change, Cursor, Interest, Object, Scope, Snapshot, TableName};
use crate::catalog::{Definition, Resource};
use crate::filter::{Filter, Seen, see};
use crate::limits::Slot;
use crate::read::Freshness;
use crate::server::{Server, Target};

const WILDCARD: &str = "*";
const MAX_SUBSCRIPTIONS: usize = 4096;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A few watches get their markers in one wake-up. Thousands are spread over the second, or they would stall the rest.
const MARKERS_PER_MS: usize = 8;
const MAX_LIST_MESSAGE_BYTES: usize = 1 << 20;

/// For each user who has a watch open, the revision of their last write. A controller holds a key back
/// until its cache has passed that, so it must be told at once, even if the write is not one that it watches.
/// Watches add entries, and writes raise them.
#[derive(Default)]
pub struct Progress(DashMap<Name, Weak<watch::Sender<u64>>>);

impl Progress {
    pub fn announce(&self, user: &User, revision: u64) {
        if let Some(written) = self.0.get(&user.name).and_then(|written| written.upgrade()) {
            written.send_if_modified(|last| std::mem::replace(last, revision.max(*last)) < revision);
        }
    }

    fn follow(&self, user: &User) -> Arc<watch::Sender<u64>> {
        // Sweeping each time that the map has doubled costs little, and keeps it near the number of users.
        if self.0.len().is_power_of_two() {
            self.0.retain(|_, written| written.strong_count() > 0);
        }
        let mut entry = self.0.entry(user.name.clone()).or_default();
        let written = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&written);
        written
    }
}

#[derive(Clone)]
struct Subscription {
    target: Target,
    filter: Filter,
    metadata_only: bool,
}

/// A kind that the stream has announced.
struct Followed {
    id: u32,
    resource: Arc<Resource>,
    subscriptions: Vec<Subscription>,
}

impl Followed {
    fn matches(&self, object: &Object) -> bool {
        self.subscriptions.iter().any(|subscription| subscription.filter.matches(&self.resource, object))
    }

    /// For an object that matches, or did.
    async fn event(&self, server: &Server, object: Arc<Object>, removed: bool) -> Result<Event, Status> {
        let wants_all = |it: &Subscription| {
            !it.metadata_only && (self.subscriptions.len() == 1 || it.filter.matches(&self.resource, &object))
        };
        let whole = !removed && self.subscriptions.iter().any(wants_all);
        let object = if whole {
            self.resource.serve(&server.converted(&self.resource, object).await?)?.lean().clone()
        } else {
            object.lean_metadata()
        };
        Ok(Event { kind: self.id, removed, object, trace: None })
    }

    fn existing(&self, snapshot: &Snapshot) -> Vec<Arc<Object>> {
        let found = self.subscriptions.iter().flat_map(|it| it.filter.scan(&self.resource, snapshot, None));
        let mut objects: Vec<_> = found.cloned().collect();
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        objects.dedup_by(|a, b| a.key == b.key);
        objects
    }
}

pub async fn start(front: &Front, mut pass: Pass, request: WatchRequest) -> Result<Stream<WatchResponse>, Status> {
    let (server, after) = (&front.server, Revision(request.after_revision));
    let slot = server.limits.streams.enter()?;
    let subscriptions = subscriptions(server, &pass.user, request).await?;
    subscriptions.iter().for_each(|it| pass.needs("watch", &it.target, &it.filter));
    let snapshot =
        server.snapshot(if after.0 == 0 { Freshness::Latest } else { Freshness::NotOlderThan(after) }).await?;
    let mut kinds = Kinds { subscriptions, ..Kinds::default() };
    let interests = kinds.resolve(&snapshot)?;
    let definitions = TableName::of(&kinds::CUSTOM_RESOURCE_DEFINITION);
    if after.0 != 0 && kinds.depend_on_definitions() && snapshot.changed(&definitions) > after {
        return Err(list_again("a definition has changed"));
    }

    let listed = kinds.followed.values().filter(|_| after.0 == 0);
    let written = front.progress.follow(&pass.user);
    let lead = Duration::from_millis((server.limits.streams.in_use() / MARKERS_PER_MS) as u64);
    let watch = Watch {
        existing: listed.map(|kind| (kind.resource.table.clone(), kind.existing(&snapshot).into_iter())).collect(),
        cursor: server.cache.cursor(interests, if after.0 == 0 { snapshot.revision } else { after }),
        changes: VecDeque::new(),
        kinds,
        told: Revision(0),
        pulse: Pulse::of_machine().ahead_by(lead),
        progress_due: Instant::now(),
        own_writes: written.subscribe(),
        stop: server.stop.child_token(),
        server: server.clone(),
        _held: (slot, written),
    };
    let next = |watch: Option<Watch>| async {
        let mut watch = watch?;
        let message = watch.next_message().await.map_err(to_grpc);
        let watch = message.is_ok().then_some(watch);
        Some((message, watch))
    };
    Ok(super::guarded(server, pass, futures_util::stream::unfold(Some(watch), next).boxed()))
}

/// Parsed and authorized.
async fn subscriptions(server: &Server, user: &User, request: WatchRequest) -> Result<Vec<Subscription>, Status> {
    if request.subscriptions.len() > MAX_SUBSCRIPTIONS {
        return Err(Status::bad_request(format!("a watch may have at most {MAX_SUBSCRIPTIONS} subscriptions")));
    }
    let mut subscriptions = Vec::new();
    for wanted in request.subscriptions {
        let filter = Filter::parse(&wanted.namespace, &wanted.label_selector, &wanted.field_selector)?;
        let mut target = target(wanted.resource, &wanted.namespace, filter.name().map_or("", Name::as_str));
        if target.plural == WILDCARD {
            target.group = Name::new_static(WILDCARD);
        }
        for verb in ["list", "watch"] {
            server.authorize(user, &filter.attributes(verb, &target)).await?;
        }
        subscriptions.push(Subscription { target, filter, metadata_only: wanted.metadata_only });
    }
    Ok(subscriptions)
}

fn list_again(why: &str) -> Status {
    Status::new(410, "Expired", format!("{why}; list again"))
}

/// Which kinds the subscriptions come to, as definitions come and go.
#[derive(Default)]
struct Kinds {
    subscriptions: Vec<Subscription>,
    followed: HashMap<TableName, Followed>,
    last_id: u32,
    unannounced: Vec<control::Kind>,
}

impl Kinds {
    /// Follows all that is served now, and returns what must wake the stream.
    fn resolve(&mut self, snapshot: &Snapshot) -> Result<Vec<Interest>, Status> {
        let (wildcards, named): (Vec<_>, Vec<_>) =
            self.subscriptions.iter().cloned().partition(|it| it.target.plural == WILDCARD);
        let mut interests = Vec::new();
        for subscription in named {
            let resource = subscription.target.resource(snapshot).map_err(|mut status| {
                status.message +=
                    &format!(" ({} in the group {:?})", subscription.target.plural, subscription.target.group);
                status
            })?;
            resource.endpoint("", "watch")?;
            subscription.filter.check(resource)?;
            interests.push(subscription.filter.interest(resource));
            let followed = self.follow(resource);
            if followed.resource.kind != resource.kind {
                return Err(Status::bad_request(format!("a watch can have only one version of {}", resource.kind)));
            }
            followed.subscriptions.push(subscription);
        }
        if wildcards.is_empty() {
            let definitions = Interest::Table(TableName::of(&kinds::CUSTOM_RESOURCE_DEFINITION), Scope::All);
            interests.extend(self.depend_on_definitions().then_some(definitions));
            return Ok(interests);
        }
        for resource in snapshot.catalog.stored() {
            if !self.followed.contains_key(&resource.table) {
                wildcards.iter().try_for_each(|wildcard| wildcard.filter.check(resource))?;
                self.follow(resource).subscriptions.clone_from(&wildcards);
            }
        }
        Ok(vec![Interest::Everything])
    }

    fn depend_on_definitions(&self) -> bool {
        self.subscriptions.iter().any(|subscription| subscription.target.plural == WILDCARD)
            || self.followed.values().any(|followed| followed.resource.definition().is_some())
    }

    fn follow(&mut self, resource: &Arc<Resource>) -> &mut Followed {
        self.followed.entry(resource.table.clone()).or_insert_with(|| {
            self.last_id += 1;
            let kelpie_api::Kind { group, version, kind, plural, namespaced } = resource.kind.clone();
            let named = control::Resource { group: group.into(), version: version.into(), plural: plural.into() };
            self.unannounced.push(control::Kind {
                id: self.last_id,
                resource: Some(named),
                kind: kind.into(),
                namespaced,
            });
            Followed { id: self.last_id, resource: resource.clone(), subscriptions: Vec::new() }
        })
    }

    /// Takes in a change to a definition. Returns the id of a kind that it retires.
    fn redefine(&mut self, change: &Change) -> Result<Option<u32>, Status> {
        let Some((plural, group)) = change.object().key.name.split_once('.') else { return Ok(None) };
        let table = TableName { group: group.into(), plural: plural.into() };
        let naming = |group: &str, plural: &str| -> Vec<Subscription> {
            self.subscriptions
                .iter()
                .filter(|it| it.target.group == group && it.target.plural == plural)
                .cloned()
                .collect()
        };
        let subscriptions =
            Some(naming(group, plural)).filter(|named| !named.is_empty()).unwrap_or_else(|| naming(WILDCARD, WILDCARD));
        let Some(first) = subscriptions.first() else { return Ok(None) };
        let any_version = first.target.version.is_empty() || first.target.plural == WILDCARD;
        let mut versions = change.new.iter().flat_map(Definition::resources);
        match (
            versions.find(|it| any_version || it.kind.version == first.target.version),
            self.followed.get_mut(&table),
        ) {
            (None, _) => return Ok(self.followed.remove(&table).map(|retired| retired.id)),
            (Some(resource), Some(followed)) if followed.resource.kind == resource.kind => followed.resource = resource,
            (Some(resource), None) if change.old.is_none() => self.follow(&resource).subscriptions = subscriptions,
            // The kind has objects already, which this stream has not sent in this version.
            (Some(resource), _) => {
                return Err(list_again(&format!("the served version of {} has changed", resource.kind)));
            }
        }
        Ok(None)
    }
}

struct Watch {
    server: Arc<Server>,
    kinds: Kinds,
    /// What is left of the initial list.
    existing: Vec<(TableName, std::vec::IntoIter<Arc<Object>>)>,
    /// Taken from the cursor, and not yet sent.
    changes: VecDeque<Change>,
    cursor: Cursor,
    /// The revision of the last message.
    told: Revision,
    pulse: Pulse,
    progress_due: Instant,
    own_writes: watch::Receiver<u64>,
    stop: CancellationToken,
    _held: (Slot, Arc<watch::Sender<u64>>),
}

impl Watch {
    async fn next_message(&mut self) -> Result<WatchResponse, Status> {
        tokio::task::consume_budget().await;
        loop {
            let written = Revision(*self.own_writes.borrow_and_update());
            let mut message =
                if self.existing.is_empty() { self.next_changes().await? } else { self.next_of_list().await? };
            message.kinds = std::mem::take(&mut self.kinds.unannounced);
            let (revision, now) = (Revision(message.revision), Instant::now());
            let has_news = !(message.events.is_empty() && message.kinds.is_empty() && message.retired_kinds.is_empty());
            if has_news || self.told.0 == 0 || now >= self.progress_due || (self.told < written && written <= revision)
            {
                (self.told, self.progress_due) = (revision, self.pulse.next(PROGRESS_INTERVAL));
                return Ok(message);
            }
            tokio::select! {
                () = self.cursor.changed() => {}
                _ = self.own_writes.changed() => {}
                _ = self.server.cache.reach(written), if written > revision => {}
                () = sleep_until(self.progress_due) => {}
                () = self.stop.cancelled() => return Err(Status::unavailable("the API server is stopping")),
            }
        }
    }

    async fn next_of_list(&mut self) -> Result<WatchResponse, Status> {
        let (mut message, mut bytes) = (WatchResponse::default(), 0);
        while let Some((table, objects)) = self.existing.last_mut() {
            for object in objects {
                let event = self.kinds.followed[&*table].event(&self.server, object, false).await?;
                bytes += event.object.len();
                message.events.push(event);
                if bytes >= MAX_LIST_MESSAGE_BYTES {
                    return Ok(message);
                }
            }
            self.existing.pop();
        }
        message.revision = self.cursor.position().0;
        Ok(message)
    }

    async fn next_changes(&mut self) -> Result<WatchResponse, Status> {
        if self.changes.is_empty() {
            self.changes = self.cursor.take()?.into();
        }
        let mut message = WatchResponse { revision: self.cursor.position().0, ..WatchResponse::default() };
        while let Some(change) = self.changes.pop_front() {
            if let Some(followed) = self.kinds.followed.get(&*change.table)
                && let Some((seen, object)) = see(&change, |object| followed.matches(object))
            {
                if message.events.is_empty() {
                    message.first_change_us = change.time_us;
                }
                let event = followed.event(&self.server, object, seen == Seen::Deleted).await?;
                message.events.push(Event { trace: change.trace.as_deref().copied(), ..event });
            }
            if change.table.is(&kinds::CUSTOM_RESOURCE_DEFINITION)
                && let Some(retired) = self.kinds.redefine(&change)?
            {
                // The message ends here, so that a kind which is defined anew is announced after this.
                message.retired_kinds.push(retired);
                message.revision = change.revision.0;
                break;
            }
        }
        Ok(message)
    }
}
