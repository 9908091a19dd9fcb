//! Keeps the cache fed from the store's one watch.

use std::time::Duration;

use kelpie_api::Revision;
use kelpie_proto::store::{WatchRequest, WatchResponse};
use tokio::time::{sleep, timeout};

use super::Link;
use super::members::{Client, RETRY_PAUSE};
use crate::cache::{Cache, Snapshot};

/// How often a silent stream is judged.
const TICK: Duration = Duration::from_millis(250);
/// The store sends progress every second, so a stream that is silent for this many ticks is dead.
const MAX_SILENT_TICKS: u32 = 12;
/// Patience is shorter when we know of revisions that the stream has not brought: readers are waiting.
const MAX_TICKS_BEHIND: u32 = 3;

/// Why a stream was left.
enum Ended {
    Failed(String),
    /// Calls now go to another member, which hears of commits sooner.
    Moved,
}

impl Link {
    /// Never returns.
    pub async fn follow(&self, cache: &Cache) {
        let mut reported = String::new();
        loop {
            let (member, client) = self.members.current();
            let before = cache.snapshot().revision;
            if let Ended::Failed(cause) = self.follow_member(member, client, cache).await {
                // One line for an outage, not forty a second.
                if cache.is_loaded() && (reported.is_empty() || cache.snapshot().revision > before) {
                    tracing::warn!(%cause, "lost the store's watch; reconnecting");
                    reported = cause;
                }
                self.members.failed(member);
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn follow_member(&self, member: usize, mut client: Client, cache: &Cache) -> Ended {
        let request = WatchRequest { after_revision: cache.snapshot().revision.0 };
        let mut stream = match self.patiently(member, cache, false, client.watch(request)).await {
            Ok(stream) => stream.into_inner(),
            Err(ended) => return ended,
        };
        let mut loading = None;
        loop {
            match self.patiently(member, cache, loading.is_some(), stream.message()).await {
                Ok(Some(message)) => self.absorb(message, &mut loading, cache),
                Ok(None) => return Ended::Failed("the store ended it".to_owned()),
                Err(ended) => return ended,
            }
            if loading.is_none() && self.members.current().0 != member {
                return Ended::Moved;
            }
        }
    }

    fn absorb(&self, message: WatchResponse, loading: &mut Option<Snapshot>, cache: &Cache) {
        let revision = Revision(message.revision);
        if let Some(part) = message.snapshot {
            loading.get_or_insert_with(Snapshot::new).load(part.entries);
            // What readers have seen must never be taken back, whichever member speaks.
            if let Some(loaded) = loading.take_if(|_| part.last).filter(|_| revision >= cache.snapshot().revision) {
                cache.replace(loaded, revision);
            }
        } else if loading.is_none() {
            cache.apply(message.changes, message.origins, revision);
        }
        self.known.raise(revision.0);
    }

    /// Waits for the member's next word, unless there is reason to go elsewhere.
    async fn patiently<T>(
        &self,
        member: usize,
        cache: &Cache,
        loading: bool,
        next: impl Future<Output = tonic::Result<T>>,
    ) -> Result<T, Ended> {
        let mut next = std::pin::pin!(next);
        let mut ticks_behind = 0;
        // With nowhere else to go there is nothing to judge before the end, and so no reason to wake.
        let stride = if loading || self.members.is_single() { MAX_SILENT_TICKS } else { 1 };
        for _ in 0..MAX_SILENT_TICKS / stride {
            if let Ok(answer) = timeout(TICK * stride, &mut next).await {
                return answer.map_err(|status| Ended::Failed(status.message().to_owned()));
            }
            if !loading && self.members.current().0 != member {
                return Err(Ended::Moved);
            }
            ticks_behind += u32::from(cache.is_loaded() && self.known_revision() > cache.snapshot().revision);
            if ticks_behind == MAX_TICKS_BEHIND {
                break;
            }
        }
        Err(Ended::Failed("the member fell silent".to_owned()))
    }
}
