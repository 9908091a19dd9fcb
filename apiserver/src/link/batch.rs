//! Batching without timers: whatever arrives while calls are in flight forms the next one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use kelpie_api::Status;
use kelpie_proto::metrics::{Gauge, Histogram};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::metrics::{QUEUE_DEPTH, QUEUE_WAIT, STORE_CALLS};

/// A batch is closed once it weighs this much, so that one call never holds up the store for long.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// A call to the store that can answer many askers at once.
pub trait Call: Send + Sync + 'static {
    type Ask: Send;
    type Answer: Send;
    /// In metrics.
    const NAME: &'static str;
    const MAX_IN_FLIGHT: usize;

    fn weight(ask: &Self::Ask) -> usize;
    /// One answer for each ask, in order.
    fn send(&self, asks: Vec<Self::Ask>) -> impl Future<Output = Result<Vec<Self::Answer>, Status>> + Send;
}

type Asker<C> = oneshot::Sender<Result<<C as Call>::Answer, Status>>;
type Batch<C> = (Vec<<C as Call>::Ask>, Vec<Asker<C>>);

/// The queue has no bound of its own: each entry is a request that already holds a slot in [`crate::limits`].
struct Queue<C: Call> {
    waiting: VecDeque<(C::Ask, Asker<C>, Instant)>,
    senders: usize,
}

pub struct Batcher<C: Call> {
    call: C,
    queue: Mutex<Queue<C>>,
    depth: Gauge,
    waits: Histogram,
    calls: Histogram,
}

impl<C: Call> Batcher<C> {
    pub fn new(call: C) -> Arc<Self> {
        Arc::new(Self {
            call,
            queue: Mutex::new(Queue { waiting: VecDeque::new(), senders: 0 }),
            depth: QUEUE_DEPTH.get(C::NAME),
            waits: QUEUE_WAIT.get(C::NAME),
            calls: STORE_CALLS.get(C::NAME),
        })
    }

    /// The answer comes from a call that began after this one did, which is what makes a read linearizable.
    pub async fn ask(self: &Arc<Self>, ask: C::Ask) -> Result<C::Answer, Status> {
        let (asker, answer) = oneshot::channel();
        {
            let mut queue = self.queue.lock();
            queue.waiting.push_back((ask, asker, Instant::now()));
            self.depth.set(queue.waiting.len() as i64);
            if queue.senders < C::MAX_IN_FLIGHT {
                queue.senders += 1;
                // A task of its own, so that an asker who hangs up does not cancel the others' call.
                tokio::spawn(self.clone().send_until_empty());
            }
        }
        answer.await.unwrap_or_else(|_| Err(Status::unavailable("the store gave no answer")))
    }

    async fn send_until_empty(self: Arc<Self>) {
        while let Some((asks, askers)) = self.next_batch() {
            let sent = Instant::now();
            let answers = self.call.send(asks).await;
            self.calls.observe(sent.elapsed().as_secs_f64());
            match answers {
                Ok(answers) => askers.into_iter().zip(answers).for_each(|(asker, answer)| drop(asker.send(Ok(answer)))),
                Err(status) => askers.into_iter().for_each(|asker| drop(asker.send(Err(status.clone())))),
            }
        }
    }

    fn next_batch(&self) -> Option<Batch<C>> {
        let mut queue = self.queue.lock();
        if let Some((.., queued)) = queue.waiting.front() {
            self.waits.observe(queued.elapsed().as_secs_f64());
        }
        let (mut asks, mut askers, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < MAX_BATCH_BYTES
            && let Some((ask, asker, _)) = queue.waiting.pop_front()
        {
            if !asker.is_closed() {
                bytes += C::weight(&ask);
                asks.push(ask);
                askers.push(asker);
            }
        }
        self.depth.set(queue.waiting.len() as i64);
        if asks.is_empty() {
            queue.senders -= 1;
            return None;
        }
        Some((asks, askers))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    /// Answers each ask with the size of the batch that it travelled in.
    struct Count;

    impl Call for Count {
        type Ask = usize;
        type Answer = usize;
        const NAME: &'static str = "count";
        const MAX_IN_FLIGHT: usize = 1;

        fn weight(bytes: &usize) -> usize {
            *bytes
        }

        async fn send(&self, asks: Vec<usize>) -> Result<Vec<usize>, Status> {
            Ok(vec![asks.len(); asks.len()])
        }
    }

    #[tokio::test]
    async fn waiting_asks_share_a_call_until_it_is_full() {
        let batcher = Batcher::new(Count);
        let answers = join_all([1, 1, MAX_BATCH_BYTES, 1, 1].map(|bytes| batcher.ask(bytes))).await;
        assert_eq!(answers, [3, 3, 3, 2, 2].map(Ok));
        assert_eq!(batcher.ask(1).await, Ok(1));
    }
}
