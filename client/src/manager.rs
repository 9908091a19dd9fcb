//! Runs controllers on one shared watch, while this process leads.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::latency::Latencies;
use crate::leadership::{Leadership, Role};
use crate::relay::Relay;
use crate::{Client, Controller, Election, Feed, Now, Recorder, Subscription, actor, meters};

type Start = Box<dyn Fn(Arc<Shared>) -> BoxFuture<'static, ()> + Send + Sync>;

/// A set of controllers that share one cache and one leadership.
///
/// Any number of managers may enter one [`Election`]. All keep their caches warm; only the leader plans.
pub struct Manager {
    client: Client,
    field_manager: String,
    election: Election,
    subscriptions: Vec<Subscription>,
    controllers: Vec<Start>,
}

impl Manager {
    /// `field_manager` names this program in the `managedFields` of what it writes.
    pub fn new(client: Client, field_manager: &str, election: Election) -> Self {
        let field_manager = field_manager.to_owned();
        Self { client, field_manager, election, subscriptions: Vec::new(), controllers: Vec::new() }
    }

    /// Adds objects to the view that every controller sees.
    pub fn watch(mut self, subscription: Subscription) -> Self {
        self.subscriptions.push(subscription);
        self
    }

    /// Adds a controller. `make` is called each time that it starts.
    pub fn controller<C: Controller>(mut self, make: impl Fn() -> C + Send + Sync + 'static) -> Self {
        let make: Arc<dyn Fn() -> C + Send + Sync> = Arc::new(make);
        self.controllers.push(Box::new(move |shared| Box::pin(actor::supervise(make.clone(), shared))));
        self
    }

    /// Runs until `stop`, through any outage; then hands leadership on.
    pub async fn run(self, stop: CancellationToken) {
        let shared = Arc::new(Shared {
            recorder: Recorder::new(self.client.clone(), &self.field_manager, ""),
            client: self.client.clone(),
            field_manager: self.field_manager,
            leadership: Leadership::new(self.election.clone()),
            latencies: Latencies::default(),
            relay: Relay::default(),
            started: Instant::now(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().follow(Feed::new(self.client.clone(), self.subscriptions)));
        tasks.spawn(shared.clone().campaign());
        tokio::select! {
            () = stop.cancelled() => {}
            () = run_while_leading(&shared, &self.controllers) => {}
            () = shared.latencies.report(&self.client, &self.election.lease) => {}
            // Neither task returns. Without either, this process would hold leadership and do nothing.
            Some(Err(error)) = tasks.join_next() => std::panic::resume_unwind(Box::new(error)),
        }
        tasks.shutdown().await;
        shared.leadership.resign(&self.client).await;
    }
}

async fn run_while_leading(shared: &Arc<Shared>, controllers: &[Start]) {
    let mut roles = shared.leadership.watch();
    meters::LEADING.set(0);
    while roles.wait_for(|role| *role != Role::Standby).await.is_ok() {
        tracing::info!("leading");
        meters::LEADING.set(1);
        let _actors: JoinSet<()> = controllers.iter().map(|start| start(shared.clone())).collect();
        let _ = roles.wait_for(|role| *role == Role::Standby).await;
        tracing::info!("no longer leading");
        meters::LEADING.set(0);
    }
}

/// What the actors of one manager have in common.
pub(crate) struct Shared {
    pub client: Client,
    pub field_manager: String,
    pub recorder: Recorder,
    pub leadership: Arc<Leadership>,
    pub latencies: Latencies,
    pub relay: Relay,
    started: Instant,
}

impl Shared {
    async fn follow(self: Arc<Self>, feed: Feed) {
        self.relay.run(stream::unfold(feed, |mut feed| async move { Some((feed.next().await, feed)) })).await;
    }

    async fn campaign(self: Arc<Self>) {
        self.leadership.campaign(&self.client).await;
    }

    pub fn now(&self) -> Now {
        Now { wall: Timestamp::now(), uptime: self.started.elapsed() }
    }

    /// Waits for an uptime, or for ever. If it has passed, only yields: the shortest timer takes a millisecond.
    pub async fn wait_until(&self, uptime: Option<Duration>) {
        match uptime {
            None => std::future::pending().await,
            Some(uptime) if uptime <= self.started.elapsed() => tokio::task::yield_now().await,
            Some(uptime) => tokio::time::sleep_until(self.started + uptime).await,
        }
    }
}
