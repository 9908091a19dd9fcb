//! The controller-managers and agents that have a stream open to this server, to be scraped over it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use futures_util::{Stream, stream};
use kelpie_api::{Name, Status};
use kelpie_proto::metrics::offering::Item;
use kelpie_proto::metrics::{Offering, Scrape};
use tokio::sync::{Mutex, mpsc};
use tonic::Streaming;

pub const AGENT: &str = "agent";
pub const CONTROLLER_MANAGER: &str = "controller-manager";
/// Within the ten seconds that Prometheus gives a scrape.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(8);

/// A service and a name.
type Key = (&'static str, Name);

/// Each stream adds and removes its own entry.
#[derive(Default)]
pub struct Sources(DashMap<Key, Weak<Line>>);

struct Line {
    sources: Arc<Sources>,
    key: Key,
    scrapes: mpsc::Sender<Scrape>,
    /// Scrapes take turns, each holding this from its question to its answer.
    offerings: Mutex<Streaming<Offering>>,
}

impl Drop for Line {
    fn drop(&mut self) {
        // A newer line may have taken the place.
        self.sources.0.remove_if(&self.key, |_, line| line.strong_count() == 0);
    }
}

impl Sources {
    /// The source is listed for as long as the returned stream lives.
    pub fn add(self: &Arc<Self>, key: Key, offerings: Streaming<Offering>) -> impl Stream<Item = Scrape> + use<> {
        let (scrapes, mut asked) = mpsc::channel(1);
        let line = Arc::new(Line { sources: self.clone(), key: key.clone(), scrapes, offerings: offerings.into() });
        self.0.insert(key, Arc::downgrade(&line));
        stream::poll_fn(move |context| {
            let _until_dropped = &line;
            asked.poll_recv(context)
        })
    }

    pub fn list(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.0.iter().map(|entry| entry.key().clone()).collect();
        keys.sort_unstable();
        keys
    }

    pub async fn scrape(&self, service: &'static str, name: &str) -> Result<String, Status> {
        let line = self.0.get(&(service, name.into())).and_then(|line| line.upgrade());
        let absent = || format!("no {service} named {name:?} is connected; /metrics/services lists those that are");
        let line = line.ok_or_else(|| Status::new(404, "NotFound", absent()))?;
        let asking = async {
            let (mut offerings, id) = (line.offerings.lock().await, fastrand::u64(..));
            line.scrapes.send(Scrape { id }).await.ok()?;
            // Answers to scrapes that were given up may come first.
            loop {
                if let Some(Item::Exposition(answer)) = offerings.message().await.ok()??.item
                    && answer.scrape_id == id
                {
                    return Some(answer.text);
                }
            }
        };
        let text = tokio::time::timeout(SCRAPE_TIMEOUT, asking).await.ok().flatten();
        text.ok_or_else(|| Status::unavailable(format!("the {service} named {name:?} does not answer")))
    }
}
