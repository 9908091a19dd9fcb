//! What every controller of pods needs: whose pod it is, which to give up first, and the writes.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use kelpie_api::pod::{Phase, Pod};
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind, Meta, Name, kinds};
use kelpie_client::{Change, Event, Object, Ref, View, Write};
use serde_json::Value;

/// One batch of the API server. The rest follows in the next plan, so that other keys get their turn.
pub const MAX_WRITES_PER_PLAN: usize = 500;

/// One incarnation of a controlling object. A reference from another namespace yields another owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub key: Key,
    pub uid: Name,
}

impl Owner {
    fn new(meta: &Meta) -> Self {
        Self { key: meta.key(), uid: meta.uid.clone() }
    }

    /// The controller of `dependent`, if that is of this kind.
    pub fn of(dependent: &Meta, kind: &Kind) -> Option<Self> {
        let owner = dependent.controller().filter(|owner| owner.is_kind(kind))?;
        Some(Self { key: Key::new(dependent.namespace.clone(), owner.name.clone()), uid: owner.uid.clone() })
    }
}

/// What a controller remembers about the pods of each of its objects, for as long as that object exists.
pub struct Memories<T>(HashMap<Owner, T>);

impl<T> Default for Memories<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Default> Memories<T> {
    pub fn of(&mut self, owner: &Meta) -> &mut T {
        self.0.entry(Owner::new(owner)).or_default()
    }

    /// `None` if the owner is gone, as it is while its pods are being collected.
    pub fn find(&mut self, owner: &Owner, kind: &Kind, view: &View) -> Option<&mut T> {
        if !self.0.contains_key(owner) {
            view.object(kind, &owner.key).filter(|found| found.meta.uid == owner.uid)?;
            self.0.insert(owner.clone(), T::default());
        }
        self.0.get_mut(owner)
    }

    /// Forgets an owner if this change removes it.
    pub fn observe_owner(&mut self, change: &Change) {
        if let Change::Removed(owner) = change {
            self.0.remove(&Owner::new(&owner.meta));
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Owner, &mut T)> {
        self.0.iter_mut()
    }
}

/// A change to a pod, as one of its owners sees it. A side is missing if the pod was not, or is no
/// longer, that owner's.
pub struct Transition<'a> {
    pub owner: Owner,
    pub old: Option<Ref<'a, Pod>>,
    pub new: Option<Ref<'a, Pod>>,
}

impl<'a> Transition<'a> {
    /// One for each object of this kind that controlled the pod before or after: two, if it changed hands.
    pub fn of(change: &'a Change, kind: &Kind) -> impl Iterator<Item = Self> + use<'a> {
        let side = |object: Option<&'a Arc<Object>>| Some((Owner::of(&object?.meta, kind)?, object?.cast::<Pod>()?));
        let both = match (side(change.before()), side(change.after())) {
            (Some((was, old)), Some((owner, new))) if was == owner => {
                [Some(Self { owner, old: Some(old), new: Some(new) }), None]
            }
            (old, new) => [
                old.map(|(owner, old)| Self { owner, old: Some(old), new: None }),
                new.map(|(owner, new)| Self { owner, old: None, new: Some(new) }),
            ],
        };
        both.into_iter().flatten()
    }

    /// Whether anything changed that is counted. Being bound, starting and getting an address are not.
    pub fn is_notable(&self) -> bool {
        let standing =
            |pod: Ref<'a, Pod>| (pod.is_finished(), pod.is_ready(), pod.meta.is_terminating(), &pod.meta.labels);
        self.old.map(standing) != self.new.map(standing)
    }

    /// The pod, if it has just finished by itself.
    pub fn just_finished(&self) -> Option<Ref<'a, Pod>> {
        let was_active = self.old.is_some_and(|old| old.is_active(old.meta));
        self.new.filter(|new| was_active && new.is_finished() && !new.meta.is_terminating())
    }
}

/// Ready, and not on its way out.
pub fn is_serving(pod: Ref<Pod>) -> bool {
    pod.is_active(pod.meta) && pod.is_ready()
}

/// Whether the pod was ended by something other than a fault of its own.
pub fn was_disrupted(pod: &Pod) -> bool {
    pod.status.reason == "Evicted" || pod.status.conditions.is_true("DisruptionTarget")
}

/// When the node says that the pod became ready. Good for ordering pods, but not for timing them.
pub fn ready_stamp(pod: &Pod) -> Option<Time> {
    pod.status.conditions.get("Ready").filter(|ready| ready.is_true())?.last_transition_time
}

pub fn create(owner: &Object, pod: Value) -> Write {
    Write::create(&kinds::POD, &owner.meta.namespace, pod)
        .while_alive(owner)
        .on_success(Event::normal(owner, "SuccessfulCreate", "Created pod: "))
        .on_failure(Event::warning(owner, "FailedCreate", "Error creating: "))
}

pub fn delete(owner: &Object, pod: &Object) -> Write {
    Write::delete(pod)
        .on_success(Event::normal(owner, "SuccessfulDelete", format!("Deleted pod: {}", pod.meta.name)))
        .on_failure(Event::warning(owner, "FailedDelete", "Error deleting: "))
}

/// How much is lost with a pod. The fields are compared in order, and the least is deleted first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Worth {
    bound: bool,
    phase: u8,
    ready: bool,
    pub available: bool,
    deletion_cost: i32,
    /// How many pods of the same workload share its node.
    pub crowding: Reverse<usize>,
    ready_since: Reverse<Option<Time>>,
    restarts: Reverse<i32>,
    created: Reverse<Option<Time>>,
}

impl Worth {
    pub fn of(pod: Ref<Pod>) -> Self {
        let cost = pod.meta.annotations.get("controller.kubernetes.io/pod-deletion-cost");
        let restarts = pod.status.container_statuses.iter().map(|container| container.restart_count).max();
        Self {
            bound: !pod.spec.node_name.is_empty(),
            phase: match pod.status.phase {
                Phase::Running => 2,
                Phase::Unknown => 1,
                Phase::Pending | Phase::Succeeded | Phase::Failed => 0,
            },
            ready: pod.is_ready(),
            available: false,
            deletion_cost: cost.and_then(|cost| cost.parse().ok()).unwrap_or(0),
            crowding: Reverse(0),
            ready_since: Reverse(ready_stamp(&pod)),
            restarts: Reverse(restarts.unwrap_or(0)),
            created: Reverse(pod.meta.creation_timestamp),
        }
    }
}
