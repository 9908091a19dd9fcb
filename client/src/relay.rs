//! Hands each update of a manager's one watch to its actors, the urgent ones first.

use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use kelpie_api::Revision;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use crate::{Update, View};

/// An actor that falls this many updates behind is restarted from the newest view.
const MAILBOX_UPDATES: usize = 4096;
/// A chain of urgent writes has ended once none is in flight and no update has come for this long.
const LULL: Duration = Duration::from_millis(2);
/// After this long the other actors get their updates, even if the chain goes on.
const MAX_HOLD: Duration = Duration::from_millis(15);
/// Time for one write. In a burst there is always another, and a status must not wait for them all.
const MAX_GIVE_WAY: Duration = Duration::from_millis(3);

pub(crate) struct Relay {
    pub urgent: Outlet,
    pub others: Outlet,
    /// Has a token for each urgent plan that awaits its answer, unless it only reports a status.
    pub urgent_writes: TaskTracker,
}

impl Default for Relay {
    fn default() -> Self {
        let urgent_writes = TaskTracker::new();
        // It still hands out tokens. Only a closed tracker can be waited for.
        urgent_writes.close();
        Self { urgent: Outlet::default(), others: Outlet::default(), urgent_writes }
    }
}

impl Relay {
    /// Lets the urgent writes that follow from the same update go first. No new pod waits for a status, and
    /// a status that got to the disk before a binding would delay it by a whole sync.
    pub async fn give_way(&self) {
        tokio::task::yield_now().await;
        let _ = timeout(MAX_GIVE_WAY, self.urgent_writes.wait()).await;
    }

    /// While the urgent actors work through a chain of writes, the others' updates are held back. Those
    /// then wake once for the whole chain, and not in the middle of it.
    pub async fn run(&self, updates: impl Stream<Item = Update>) {
        let (mut updates, mut held, mut held_since) = (pin!(updates), Vec::new(), Instant::now());
        loop {
            let update = if held.is_empty() {
                let Some(update) = updates.next().await else { return };
                held_since = Instant::now();
                Some(update)
            } else {
                timeout(LULL, updates.next()).await.ok().flatten()
            };
            let chain_goes_on = update.is_some() && !held.is_empty();
            held.extend(update.inspect(|update| self.urgent.send(update.clone())));
            // The actors that are ready run first. In a burst there is always an update, which would starve them.
            tokio::task::yield_now().await;
            if (!chain_goes_on && self.urgent_writes.is_empty()) || held_since.elapsed() >= MAX_HOLD {
                held.drain(..).for_each(|update| self.others.send(update));
            }
        }
    }
}

/// Where some of the actors get their updates.
pub(crate) struct Outlet {
    /// The mailboxes are sent to under this one's lock.
    view: watch::Sender<View>,
    mailboxes: broadcast::Sender<Update>,
}

impl Default for Outlet {
    fn default() -> Self {
        Self { view: watch::Sender::default(), mailboxes: broadcast::Sender::new(MAILBOX_UPDATES) }
    }
}

impl Outlet {
    fn send(&self, update: Update) {
        self.view.send_modify(|view| {
            *view = update.view.clone();
            // A standby has no actors to receive it.
            let _ = self.mailboxes.send(update);
        });
    }

    /// A complete view that has reached `revision`, and a mailbox for exactly the updates that follow it.
    pub async fn subscribe_from(&self, revision: Revision) -> (View, broadcast::Receiver<Update>) {
        let mut views = self.view.subscribe();
        let view = views.wait_for(|view| view.revision() >= revision.max(Revision(1))).await;
        let view = view.expect("the sender is a field of self");
        (view.clone(), self.mailboxes.subscribe())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use tokio::time::sleep_until;

    use super::*;

    /// The simulated millisecond at which the other actors get each update, if urgent writes take until `busy_until`.
    async fn delivered(arrivals: &[u64], busy_until: u64) -> Vec<u128> {
        let (relay, start) = (Relay::default(), Instant::now());
        let at = |millisecond: u64| sleep_until(start + Duration::from_millis(millisecond));
        let (mut mailbox, writing) = (relay.others.mailboxes.subscribe(), relay.urgent_writes.token());
        let updates = stream::iter(arrivals).then(|arrival| async move {
            at(*arrival).await;
            Update { view: View::default(), changes: [].into(), traces: None }
        });
        let write = async {
            at(busy_until).await;
            drop(writing);
            std::future::pending::<()>().await;
        };
        let mut times = Vec::new();
        let receive = async {
            while times.len() < arrivals.len() && mailbox.recv().await.is_ok() {
                times.push(start.elapsed().as_millis());
            }
        };
        tokio::select! {
            biased;
            () = write => {}
            () = relay.run(updates.chain(stream::pending())) => {}
            () = receive => {}
        }
        times
    }

    #[tokio::test(start_paused = true)]
    async fn a_status_waits_for_urgent_writes_but_not_for_long() {
        for (busy_ms, waited_ms) in [(0, 0), (1, 1), (60_000, MAX_GIVE_WAY.as_millis())] {
            let (relay, start) = (Relay::default(), Instant::now());
            let writing = relay.urgent_writes.token();
            tokio::spawn(async move {
                sleep_until(start + Duration::from_millis(busy_ms)).await;
                drop(writing);
            });
            relay.give_way().await;
            assert_eq!(start.elapsed().as_millis(), waited_ms, "busy for {busy_ms} ms");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn other_actors_wait_only_for_a_chain_of_urgent_writes_and_not_for_long() {
        assert_eq!(delivered(&[1, 2], 0).await, [1, 2], "nothing is urgent");
        assert_eq!(delivered(&[1, 2, 3, 9], 3).await, [5, 5, 5, 9], "a chain");
        assert_eq!(delivered(&[1], 60_000).await, [17], "a write that hangs");
        assert_eq!(delivered(&Vec::from_iter(1..=20), 2).await[..17], [[16; 16].as_slice(), &[17]].concat(), "a flood");
    }
}
