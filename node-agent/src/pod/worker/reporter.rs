//! A worker's writes to the API, one at a time.
//!
//! Each names the revision that it was made from. So one of unknown outcome can never land on top of a
//! later one, and conditions that others set in between are never lost.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use kelpie_api::Revision;
use kelpie_client::{Backoff, Outcome, Write};

use crate::pod::RETRY;
use crate::pod::context::{Context, Version};
use crate::pod::status::PodStatus;

#[derive(Default)]
pub struct Reporter {
    sending: Option<Pin<Box<dyn Future<Output = Outcome> + Send + Sync>>>,
    /// The revision that the last write was made from.
    base: Revision,
    /// The pod is known to have moved on from `base`.
    is_base_stale: bool,
    /// Kept until the watch shows it. If the server stores something else, it is not sent over and over.
    sent: Option<Box<PodStatus>>,
    has_deleted: bool,
    failures: u32,
}

impl Reporter {
    /// Waits for the write under way, or for ever if there is none. It is cancel safe.
    pub async fn settle(&mut self) {
        let Some(sending) = &mut self.sending else { return std::future::pending().await };
        let outcome = sending.await;
        (self.sending, self.is_base_stale) = (None, outcome.is_stale());
        if outcome.is_done() || outcome.is_stale() {
            self.failures = 0;
        } else {
            (self.failures, self.sent, self.has_deleted) = (self.failures.saturating_add(1), None, false);
        }
    }

    pub fn is_free(&mut self, version: &Version) -> bool {
        if self.base < version.meta().revision {
            (self.is_base_stale, self.sent) = (false, None);
        }
        self.sending.is_none() && !self.is_base_stale
    }

    pub fn write(&mut self, context: &Arc<Context>, version: &Version, status: PodStatus) {
        if status != *self.sent.as_deref().unwrap_or(&version.pod().status) {
            self.send(context, version, Write::status(&version.0, serde_json::json!(status)));
            self.sent = Some(Box::new(status));
        }
    }

    /// Tells the API that the node has let go of the pod. Finalizers may still keep it there.
    pub fn delete(&mut self, context: &Arc<Context>, version: &Version) {
        if !self.has_deleted && version.meta().deletion_grace_period_seconds != Some(0) {
            self.has_deleted = true;
            self.send(context, version, Write::delete(&version.0).grace_seconds(0));
        }
    }

    fn send(&mut self, context: &Arc<Context>, version: &Version, mut write: Write) {
        let news = context.news.lock();
        let span = news.trace.as_ref().and_then(|trace| {
            let pod = format!("{}/{}", context.id.namespace, context.id.name);
            trace.span("agent", &pod, news.unanswered_since.unwrap_or_else(Instant::now)).map(Box::new)
        });
        drop(news);
        write.trace = span.as_ref().map(|span| span.trace());
        let (context, failures) = (context.clone(), self.failures.saturating_add(1));
        self.base = version.meta().revision;
        self.sending = Some(Box::pin(async move {
            let outcome = context.node.writer.write(write).await;
            drop(span);
            match &outcome {
                Outcome::Unknown => tokio::time::sleep(Backoff::RECONNECT.after(failures)).await,
                Outcome::Refused(status) if !outcome.is_stale() => {
                    tracing::warn!(pod = %context.id.name, error = %status, "the API refused a pod's status or deletion");
                    tokio::time::sleep(RETRY.after(failures)).await;
                }
                Outcome::Refused(_) | Outcome::Done { .. } => {}
            }
            outcome
        }));
    }
}
