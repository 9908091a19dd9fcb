//! A namespace's life: what it starts with, and how it is emptied.

mod defaults;
mod deletion;
#[cfg(test)]
mod tests;

use kelpie_api::{Conditions, Kind, Name, Resource, kinds};
use kelpie_client::{Manager, Subscription};
use serde::Deserialize;

use self::defaults::{Defaults, ROOT_CA};
use self::deletion::Deletion;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespace {
    spec: NamespaceSpec,
    status: NamespaceStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamespaceSpec {
    finalizers: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NamespaceStatus {
    conditions: Conditions,
}

impl Resource for Namespace {
    const KIND: Kind = kinds::NAMESPACE;
}

pub fn add(manager: Manager, ca_pem: String) -> Manager {
    manager
        .watch(Subscription::to(&kinds::CONFIG_MAP).fields(&format!("metadata.name={ROOT_CA}")))
        // Naming a kind takes it out of the wildcard.
        .watch(Subscription::to(&kinds::CONFIG_MAP).metadata_only())
        .controller(move || Defaults { ca_pem: ca_pem.clone() })
        .controller(Deletion::default)
}
