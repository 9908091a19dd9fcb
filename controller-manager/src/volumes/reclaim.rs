//! Keeps each volume's phase true, and disposes of a volume whose claim is gone as its policy says.

use std::collections::BTreeSet;

use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Event, Now, Plan, Ref, View, Wake, Write};
use serde_json::json;

use super::model::{Claim, Volume};
use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY, local};
use crate::edit::remove_finalizer;

const PROTECTION: &str = "kubernetes.io/pv-protection";

#[derive(Default)]
pub struct Volumes {
    /// For each claim's UID, the volumes that point to it.
    pointers: BTreeSet<(Name, Name)>,
}

impl Controller for Volumes {
    type Key = Name;
    const NAME: &'static str = "persistentvolume-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Name>) {
        let meta = &change.object().meta;
        if change.is(&kinds::PERSISTENT_VOLUME) {
            let [old, new] = [change.before(), change.after()].map(|volume| {
                Some((volume?.cast::<Volume>()?.spec.claim_ref.as_ref()?.uid.clone(), meta.name.clone()))
            });
            old.into_iter().for_each(|pointer| _ = self.pointers.remove(&pointer));
            self.pointers.extend(new);
            wake.key(meta.name.clone());
        } else if change.is(&kinds::PERSISTENT_VOLUME_CLAIM) {
            let pointing = self.pointers.range((meta.uid.clone(), Name::default())..);
            wake.keys(pointing.take_while(|(uid, _)| *uid == meta.uid).map(|(_, name)| name.clone()));
        }
    }

    fn plan(&mut self, name: &Name, view: &View, now: Now) -> Plan {
        Plan::from_iter(view.get(&Key::cluster(name.clone())).and_then(|volume| next_write(volume, view, now)))
    }
}

fn next_write(volume: Ref<Volume>, view: &View, now: Now) -> Option<Write> {
    let holder = volume.spec.claim_ref.as_ref().filter(|claim| !claim.uid.is_empty());
    let claim =
        holder.and_then(|holder| view.get::<Claim>(&holder.key())).filter(|claim| volume.is_bound_to(claim.meta));
    let enter = |phase: &str, message: &str| {
        let status = json!({"phase": phase, "message": message, "lastPhaseTransitionTime": now.time()});
        (volume.status.phase != phase).then(|| Write::status(volume.object, status))
    };
    match claim.map(|claim| &claim.value.spec.volume_name) {
        Some(chosen) if *chosen == volume.meta.name => return enter("Bound", ""),
        Some(chosen) if chosen.is_empty() => return None,
        _ => {}
    }
    if volume.meta.is_terminating() {
        return volume.meta.has_finalizer(PROTECTION).then(|| remove_finalizer(volume.object, PROTECTION));
    }
    if holder.is_none() {
        return enter("Available", "");
    }
    let provisioner = volume.meta.annotations.get(PROVISIONED_BY);
    if claim.is_some() && provisioner.is_none() {
        // The claim went for another volume, so this one holds nothing of its.
        let by_controller = volume.meta.annotations.get(BOUND_BY_CONTROLLER).is_some();
        let pointer = (!by_controller).then(|| json!({"uid": null}));
        let patch = json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": pointer}});
        return Some(Write::patch(volume.object, patch).if_unchanged(volume.object));
    }
    match (volume.spec.persistent_volume_reclaim_policy.as_str(), provisioner) {
        // Unchanged, since somebody may just have chosen to retain it.
        ("Delete", Some(local::PROVISIONER)) => Some(Write::delete(volume.object).if_unchanged(volume.object)),
        (policy @ "Recycle", _) | (policy @ "Delete", None) => {
            let message =
                format!("Nothing can carry out the reclaim policy {policy} for this volume; its data is kept");
            let event = Event::warning(volume.object, "VolumeFailedDelete", &message);
            enter("Failed", &message).map(|write| write.on_success(event))
        }
        _ => enter("Released", ""),
    }
}
