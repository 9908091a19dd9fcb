//! What the author of a controller writes.

use std::fmt::Debug;
use std::hash::Hash;
use std::pin::Pin;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind};
use tokio::sync::mpsc;

use crate::{Change, Client, Event, Outcome, View, Write};

/// A control loop, as synchronous functions. They must not block, read a clock or depend on hash order.
///
/// A controller may keep state, provided that `observe` can rebuild it. It is made afresh, and shown
/// every object as added, when its manager becomes the leader and after a panic.
pub trait Controller: Sized + Send + 'static {
    /// What is reconciled, one at a time: usually the [`Key`] of an object.
    type Key: Clone + Debug + Ord + Hash + Send + Sync + 'static;

    /// Names the controller in logs and Events, such as `replicaset-controller`.
    const NAME: &'static str;

    /// Whether new pods wait for this controller. While an urgent controller is writing, the others may
    /// hear of changes up to 20 ms late, and an urgent plan that writes only statuses waits up to 3 ms.
    const URGENT: bool = false;

    /// Wakes the keys that a change concerns. Every change is shown once, in order, before any plan that
    /// could see it. `view` may already hold later changes too.
    fn observe(&mut self, change: &Change, view: &View, now: Now, wake: &mut Wake<Self::Key>);

    /// Decides what to do about one key, from the view alone: never from what woke it. The view holds all
    /// of this key's earlier writes, though not always those of other keys.
    ///
    /// The writes are tried once, in order. If any fails, the key is planned again, with back-off.
    fn plan(&mut self, key: &Self::Key, view: &View, now: Now) -> Plan;

    /// Called once for each plan that had writes, as soon as the view reflects them. There is one outcome
    /// for each copy of each write.
    fn settled(&mut self, _key: &Self::Key, _writes: &[Write], _outcomes: &[Outcome], _wake: &mut Wake<Self::Key>) {}

    /// A task that runs as long as this controller does, and tells it of things that are not objects.
    fn companion(&self, _client: &Client, _inbox: Inbox<Self>) -> Option<Companion> {
        None
    }
}

pub type Companion = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The time, as an argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// For timestamps in objects. It may jump.
    pub wall: Timestamp,
    /// For waiting: a monotonic clock that starts with the manager.
    pub uptime: Duration,
}

impl Now {
    pub fn time(self) -> Time {
        self.wall.into()
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub writes: Vec<Write>,
    /// Recorded whatever becomes of the writes. See also [`Write::on_success`].
    pub events: Vec<Event>,
    /// When to plan this key again even if nothing changes. It replaces the timer of the previous plan.
    pub wake_in: Option<Duration>,
}

impl Plan {
    pub fn write(&mut self, write: Write) {
        self.writes.push(write);
    }

    /// Plans again after `delay` at the latest.
    pub fn wake_within(&mut self, delay: Duration) {
        self.wake_in = Some(self.wake_in.map_or(delay, |earlier| earlier.min(delay)));
    }
}

impl FromIterator<Write> for Plan {
    fn from_iter<I: IntoIterator<Item = Write>>(writes: I) -> Self {
        Self { writes: writes.into_iter().collect(), ..Self::default() }
    }
}

/// Collects the keys that need planning.
#[derive(Debug)]
pub struct Wake<K>(pub(crate) Vec<K>);

impl<K> Default for Wake<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K> Wake<K> {
    pub fn key(&mut self, key: K) {
        self.0.push(key);
    }

    pub fn keys(&mut self, keys: impl IntoIterator<Item = K>) {
        self.0.extend(keys);
    }
}

impl Wake<Key> {
    /// The usual rule for a controller of `kind`: wakes the changed object if it is one, and the one that
    /// controls it, or did until now.
    pub fn itself_or_controller(&mut self, kind: &Kind, change: &Change) {
        if change.is(kind) {
            self.key(change.object().meta.key());
        }
        for object in change.versions() {
            if let Some(owner) = object.meta.controller().filter(|owner| owner.is_kind(kind)) {
                let namespace = if kind.namespaced { object.meta.namespace.clone() } else { Default::default() };
                self.key(Key::new(namespace, owner.name.clone()));
            }
        }
    }
}

pub(crate) type Message<C> = Box<dyn FnOnce(&mut C, &View, Now, &mut Wake<<C as Controller>::Key>) + Send>;

/// A companion's way to its controller.
pub struct Inbox<C: Controller>(pub(crate) mpsc::Sender<Message<C>>);

impl<C: Controller> Inbox<C> {
    /// Has the actor run `message` between two plans. Waits if the inbox is full.
    pub async fn tell(&self, message: impl FnOnce(&mut C, &View, Now, &mut Wake<C::Key>) + Send + 'static) {
        // The receiver outlives the companion.
        let _ = self.0.send(Box::new(message)).await;
    }
}
