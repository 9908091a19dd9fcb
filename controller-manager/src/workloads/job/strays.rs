//! Takes the tracking finalizer off pods that no Job will ever count, which could otherwise never go.

use kelpie_api::{Key, Meta, kinds};
use kelpie_client::{Change, Controller, Now, Plan, View, Wake};

use super::{FINALIZER, Job};
use crate::edit;
use crate::workloads::pods::Owner;

/// Its keys are pods.
pub struct Strays;

impl Controller for Strays {
    type Key = Key;
    const NAME: &'static str = "job-finalizer-controller";

    fn observe(&mut self, change: &Change, view: &View, _: Now, wake: &mut Wake<Key>) {
        let object = change.object();
        if change.is(&kinds::POD) {
            if is_stray(&object.meta, view) {
                wake.key(object.meta.key());
            }
        } else if let Some(job) = object.cast::<Job>()
            && (change.after().is_none() || job.meta.is_terminating() || job.end().is_some())
        {
            let tracked = view.dependents(&job.meta.uid).filter(|pod| pod.meta.has_finalizer(FINALIZER));
            wake.keys(tracked.map(|pod| pod.meta.key()));
        }
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        let stray = view.object(&kinds::POD, key).filter(|pod| is_stray(&pod.meta, view));
        stray.map(|pod| edit::remove_finalizer(pod, FINALIZER)).into_iter().collect()
    }
}

fn is_stray(pod: &Meta, view: &View) -> bool {
    if !pod.has_finalizer(FINALIZER) {
        return false;
    }
    // Another kind of controller may use the same finalizer for its own count.
    let Some(owner) = Owner::of(pod, &kinds::JOB) else { return pod.controller().is_none() };
    let job = view.get::<Job>(&owner.key).filter(|job| job.meta.uid == owner.uid);
    job.is_none_or(|job| job.is_ours() && (job.meta.is_terminating() || job.end().is_some()))
}
