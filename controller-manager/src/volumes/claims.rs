//! Finds or makes a volume for each claim, and keeps a claim that a pod uses from being deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Meta, Name, kinds};
use kelpie_client::{Change, Controller, Event, Now, Object, Outcome, Plan, Ref, View, Wake, Write};
use serde_json::{Value, json};

use super::model::{Claim, DEFAULT_CLASS, SELECTED_NODE, StorageClass, Volume, claims_of, offers, reference_to};
use super::{BOUND_BY_CONTROLLER, local};
use crate::counts::adjust;
use crate::edit::remove_finalizer;

const PROTECTION: &str = "kubernetes.io/pvc-protection";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// Tells a provisioner outside the control plane that a claim is its to serve.
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";

#[derive(Default)]
pub struct Claims {
    /// Those that are not bound, and so may care about any volume, class or node.
    unbound: BTreeSet<Key>,
    /// For each claim, the volumes that point to it.
    pointers: BTreeSet<(Key, Name)>,
    /// Volumes that point to no claim.
    free: BTreeSet<Name>,
    /// Free volumes that a plan in flight is taking. Without this, a burst of claims would all go for the smallest.
    taken: BTreeMap<Name, Key>,
    users: HashMap<Key, u32>,
}

impl Controller for Claims {
    type Key = Key;
    const NAME: &'static str = "persistentvolume-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        if change.is(&kinds::POD) {
            let [old, new] = [change.before(), change.after()].map(|pod| pod.map(claims_in_use).unwrap_or_default());
            new.into_iter().for_each(|claim| _ = adjust(&mut self.users, claim, 1));
            wake.keys(old.into_iter().filter(|claim| adjust(&mut self.users, claim.clone(), -1) == 0));
        } else if change.is(&kinds::PERSISTENT_VOLUME_CLAIM) {
            let key = change.object().meta.key();
            self.unbound.remove(&key);
            let claim = change.after().and_then(|claim| claim.cast::<Claim>());
            self.unbound.extend(claim.is_some_and(|claim| claim.status.phase != "Bound").then(|| key.clone()));
            wake.key(key);
        } else if change.is(&kinds::PERSISTENT_VOLUME) {
            self.observe_volume(change, wake);
        } else if change.is(&kinds::STORAGE_CLASS) || change.is(&kinds::NODE) && change.after().is_none() {
            wake.keys(self.unbound.iter().cloned());
        }
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        let Some(claim) = view.get::<Claim>(key) else { return Plan::default() };
        if claim.meta.is_terminating() {
            let done = claim.meta.has_finalizer(PROTECTION) && !self.users.contains_key(key);
            return Plan::from_iter(done.then(|| remove_finalizer(claim.object, PROTECTION)));
        }
        let step =
            if claim.spec.volume_name.is_empty() { self.find_volume(claim, view) } else { follow_name(claim, view) };
        match step {
            Ok(write) => Plan::from_iter(write),
            Err(why_not) => Plan { events: vec![*why_not], ..Plan::default() },
        }
    }

    fn settled(&mut self, key: &Key, _: &[Write], outcomes: &[Outcome], wake: &mut Wake<Key>) {
        let before = self.taken.len();
        self.taken.retain(|_, taker| taker != key);
        // Another claim may have passed the volume over in the meantime.
        if self.taken.len() < before && !outcomes.iter().all(Outcome::is_done) {
            wake.keys(self.unbound.iter().filter(|other| *other != key).cloned());
        }
    }
}

/// The next write for a claim, if any; or the Event that says why it must wait.
type Step = Result<Option<Write>, Box<Event>>;

/// A finished pod still counts, since its node may not have let go. One that was deleted by force does not.
fn claims_in_use(pod: &Arc<Object>) -> Vec<Key> {
    let uses = |pod: &Ref<Pod>| !pod.spec.node_name.is_empty() && pod.meta.deletion_grace_period_seconds != Some(0);
    pod.cast::<Pod>().filter(uses).into_iter().flat_map(claims_of).collect()
}

impl Claims {
    fn observe_volume(&mut self, change: &Change, wake: &mut Wake<Key>) {
        let name = &change.object().meta.name;
        let [old, new] = [change.before(), change.after()].map(|volume| volume?.cast::<Volume>());
        let claim_of = |volume: Ref<Volume>| volume.spec.claim_ref.as_ref().map(|claim| claim.key());
        self.free.remove(name);
        if let Some(claim) = old.and_then(claim_of) {
            self.pointers.remove(&(claim.clone(), name.clone()));
            wake.key(claim);
        }
        if let Some(claim) = new.and_then(claim_of) {
            self.pointers.insert((claim.clone(), name.clone()));
            wake.key(claim);
        } else if new.is_some() {
            self.free.insert(name.clone());
            wake.keys(self.unbound.iter().cloned());
        }
    }

    fn find_volume(&mut self, claim: Ref<Claim>, view: &View) -> Step {
        let key = claim.meta.key();
        let volume = |name: &Name| view.get::<Volume>(&Key::cluster(name.clone()));
        let pointing = self.pointers.range((key.clone(), Name::default())..).take_while(|(to, _)| *to == key);
        let reserved = pointing
            .filter_map(|(_, name)| volume(name))
            .filter(|one| one.is_for(claim.meta) && one.is_large_enough(&claim));
        // One that was already given to this claim comes before one that is merely kept for its name.
        if let Some(reserved) = reserved.min_by_key(|volume| !volume.is_bound_to(claim.meta)) {
            return Ok(bind(claim, reserved));
        }
        let class = claim.class(view);
        let node = match claim
            .meta
            .annotations
            .get(SELECTED_NODE)
            .map(|name| view.object(&kinds::NODE, &Key::cluster(name)))
        {
            Some(Some(node)) => Some(&node.meta),
            Some(None) => return Ok(Some(annotate(claim, json!({SELECTED_NODE: null})))),
            None if class.is_some_and(|class| class.waits_for_pod()) => {
                let message = "waiting for first consumer to be created before binding";
                return Err(Event::normal(claim.object, "WaitForFirstConsumer", message).into());
            }
            None => None,
        };
        let free = self.free.iter().filter(|name| !self.taken.contains_key(*name)).filter_map(volume);
        match offers(claim, free).into_iter().find(|offer| node.is_none_or(|node| offer.is_reachable_from(node))) {
            Some(offer) => {
                self.taken.insert(offer.meta.name.clone(), key);
                Ok(bind(claim, offer))
            }
            None => provision(claim, class, node, view),
        }
    }
}

fn provision(claim: Ref<Claim>, class: Option<Ref<StorageClass>>, node: Option<&Meta>, view: &View) -> Step {
    let failed = |message: &str| Box::new(Event::warning(claim.object, "ProvisioningFailed", message));
    let Some(class) = class else {
        return match (claim.spec.storage_class_name.as_deref(), default_class(view)) {
            (None, Some(default)) => {
                let patch = json!({"spec": {"storageClassName": default}});
                Ok(Some(Write::patch(claim.object, patch).if_unchanged(claim.object)))
            }
            (None | Some(""), _) => {
                let message = "no persistent volumes available for this claim and no storage class is set";
                Err(Event::normal(claim.object, "FailedBinding", message).into())
            }
            (Some(name), _) => Err(failed(&format!("storageclass.storage.k8s.io {name:?} not found"))),
        };
    };
    let provisioner = class.provisioner.as_str();
    if provisioner == local::PROVISIONER {
        local::provision(claim, class, node).map(Some).map_err(failed)
    } else if !class.provisions() {
        // Another claim got the volume that the scheduler had in mind, so it must choose again.
        let retry = node.map(|_| annotate(claim, json!({SELECTED_NODE: null})));
        retry.map(Some).ok_or_else(|| failed("no volume of this class is free, and the class makes none"))
    } else if claim.meta.annotations.get(PROVISIONER) != Some(provisioner) {
        Ok(Some(annotate(claim, json!({PROVISIONER: provisioner}))))
    } else {
        let message = format!("Waiting for the external provisioner '{provisioner}' to create a volume");
        Err(Event::normal(claim.object, "ExternalProvisioning", message).into())
    }
}

/// The newest, if several say that they are.
fn default_class(view: &View) -> Option<&Name> {
    let classes = view.objects_of(&kinds::STORAGE_CLASS).map(|class| &class.meta);
    let defaults = classes.filter(|class| class.annotations.get(DEFAULT_CLASS) == Some("true"));
    defaults.max_by_key(|class| class.creation_timestamp).map(|class| &class.name)
}

/// For a claim that names its volume, by its author's wish or because it was bound.
fn follow_name(claim: Ref<Claim>, view: &View) -> Step {
    let name = &claim.spec.volume_name;
    let was_bound = claim.meta.annotations.get(BIND_COMPLETED).is_some();
    let warning = |reason, message: &str| Event::warning(claim.object, reason, message);
    let lost = |reason, message| {
        let write = Write::status(claim.object, json!({"phase": "Lost"})).on_success(warning(reason, message));
        Ok((claim.status.phase != "Lost").then_some(write))
    };
    match view.get::<Volume>(&Key::cluster(name.clone())) {
        None if was_bound => lost("ClaimLost", "The volume of this claim no longer exists"),
        None => Ok(None),
        Some(volume) if volume.is_for(claim.meta) => Ok(bind(claim, volume)),
        Some(volume) if volume.spec.claim_ref.is_none() => match volume.mismatch(&claim).filter(|_| !was_bound) {
            Some(why) => {
                Err(warning("VolumeMismatch", &format!("Cannot bind to requested volume {name:?}: {why}")).into())
            }
            None => Ok(bind(claim, volume)),
        },
        Some(_) if was_bound => lost("ClaimMisbound", "The volume of this claim is now bound to another"),
        Some(_) => {
            Err(warning("FailedBinding", &format!("volume {name:?} already bound to a different claim.")).into())
        }
    }
}

/// The next of the three writes that bind a claim.
fn bind(claim: Ref<Claim>, volume: Ref<Volume>) -> Option<Write> {
    if !volume.is_bound_to(claim.meta) {
        let mut patch = json!({"spec": {"claimRef": reference_to(claim.meta)}});
        if volume.spec.claim_ref.is_none() {
            patch["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
        }
        return Some(Write::patch(volume.object, patch).if_unchanged(volume.object).while_alive(claim.object));
    }
    if claim.meta.annotations.get(BIND_COMPLETED).is_none() || claim.spec.volume_name.is_empty() {
        let mut patch =
            json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "spec": {"volumeName": volume.meta.name}});
        if claim.spec.volume_name.is_empty() {
            patch["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
        }
        return Some(Write::patch(claim.object, patch).if_unchanged(claim.object));
    }
    (claim.status.phase != "Bound").then(|| {
        let capacity = volume.object.to_value()["spec"]["capacity"].take();
        Write::status(
            claim.object,
            json!({"phase": "Bound", "accessModes": volume.spec.access_modes, "capacity": capacity}),
        )
    })
}

fn annotate(claim: Ref<Claim>, annotations: Value) -> Write {
    Write::patch(claim.object, json!({"metadata": {"annotations": annotations}})).if_unchanged(claim.object)
}
