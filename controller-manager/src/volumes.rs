//! Persistent storage: binds claims to volumes, makes local volumes, and reclaims what is released.

mod model;

use kelpie_api::kinds;
use kelpie_client::{Manager, Subscription};

pub use self::model::{Claim, SELECTED_NODE, StorageClass, Volume, claims_of, offers};

pub fn add(manager: Manager) -> Manager {
    manager.watch(Subscription::to(&kinds::PERSISTENT_VOLUME)).watch(Subscription::to(&kinds::STORAGE_CLASS))
}
