//! Persistent storage: binds claims to volumes, makes local volumes, and reclaims what is released.
//!
//! A binding is two pointers. The volume's `claimRef` is written first, and only if the volume is
//! unchanged: that write decides who gets it. All the rest follows from it, after any crash.

mod claims;
mod local;
mod model;
mod reclaim;
#[cfg(test)]
mod tests;

use kelpie_api::kinds;
use kelpie_client::{Manager, Subscription};

pub use self::model::{Claim, SELECTED_NODE, StorageClass, Volume, claims_of, offers};

/// On a volume or a claim: its pointer was set by a controller, not by its author.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub fn add(manager: Manager) -> Manager {
    manager
        .watch(Subscription::to(&kinds::PERSISTENT_VOLUME))
        .watch(Subscription::to(&kinds::STORAGE_CLASS))
        .controller(claims::Claims::default)
        .controller(reclaim::Volumes::default)
        .controller(|| local::DefaultClass)
}
