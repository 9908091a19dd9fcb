//! Pinning a Service to one version, by adding that version's hash to its selector.

use std::collections::BTreeSet;

use kelpie_api::rollout::LABEL_TEMPLATE_HASH;
use kelpie_api::{Key, Kind, Labels, Name, Resource, Selector, kinds};
use kelpie_client::{Change, Event, Object, Ref, View, Wake, Write};
use serde::Deserialize;
use serde_json::json;

use super::model::Deployment;
use super::progress::Stall;
use super::{Step, rolling};
use crate::workloads::replica_set::ReplicaSet;

/// Names the Deployment that pinned a Service, so that the pin goes when its reason does.
const PINNED_BY: &str = "kelpie.dev/pinned-by";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    spec: ServiceSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: Labels,
}

impl Resource for Service {
    const KIND: Kind = kinds::SERVICE;
}

impl Service {
    /// Empty if it is not pinned.
    pub fn pinned_hash(&self) -> &str {
        self.spec.selector.get(LABEL_TEMPLATE_HASH).unwrap_or_default()
    }
}

/// Which Deployments and Services concern each other.
#[derive(Default)]
pub struct Routing {
    /// A Service, and a Deployment whose strategy names it.
    named: BTreeSet<(Key, Name)>,
    /// A Deployment, and a Service that it has pinned.
    pinned: BTreeSet<(Key, Name)>,
}

fn partners<'a>(pairs: &'a BTreeSet<(Key, Name)>, of: &'a Key) -> impl Iterator<Item = Key> + 'a {
    let pairs = pairs.range((of.clone(), Name::default())..).take_while(move |(key, _)| key == of);
    pairs.map(|(key, name)| Key::new(key.namespace.clone(), name.clone()))
}

impl Routing {
    pub fn observe_deployment(&mut self, change: &Change) {
        let pairs = |side: Option<&std::sync::Arc<Object>>| -> Vec<(Key, Name)> {
            let Some(deployment) = side.and_then(|object| object.cast::<Deployment>()) else { return Vec::new() };
            let pair = |name: &Name| Key::new(deployment.meta.namespace.clone(), name.clone());
            deployment.spec.strategy.services().map(|name| (pair(name), deployment.meta.name.clone())).collect()
        };
        for pair in pairs(change.before()) {
            self.named.remove(&pair);
        }
        self.named.extend(pairs(change.after()));
    }

    pub fn observe_service(&mut self, change: &Change, wake: &mut Wake<Key>) {
        let service = change.object().meta.key();
        if let Some(old) = change.before().and_then(|old| pinner(old)) {
            self.pinned.remove(&(old, service.name.clone()));
        }
        if let Some(new) = change.after().and_then(|new| pinner(new)) {
            wake.key(new.clone());
            self.pinned.insert((new, service.name.clone()));
        }
        wake.keys(partners(&self.named, &service));
    }

    /// Unpins the Services that a Deployment no longer steers: its next rollout would leave them no pods.
    /// If the Deployment is gone, a pin stays for as long as the version that it names.
    pub fn unpin_unused(&self, key: &Key, deployment: Option<&Deployment>, view: &View) -> Vec<Write> {
        let is_used = |service: &Ref<Service>| match deployment {
            Some(deployment) => deployment.spec.strategy.services().any(|name| *name == service.meta.name),
            None => {
                let version: Labels = [(LABEL_TEMPLATE_HASH, service.pinned_hash())].into_iter().collect();
                !view.select::<ReplicaSet>(&key.namespace, &Selector::from(&version)).is_empty()
            }
        };
        let services = partners(&self.pinned, key).filter_map(|service| view.get::<Service>(&service));
        services.filter(|service| !is_used(service)).map(|service| set_pin(service, None, None)).collect()
    }
}

fn pinner(service: &Object) -> Option<Key> {
    Some(Key::new(service.meta.namespace.clone(), service.meta.annotations.get(PINNED_BY)?))
}

fn set_pin(service: Ref<Service>, by: Option<&str>, hash: Option<&str>) -> Write {
    let patch =
        json!({"metadata": {"annotations": {PINNED_BY: by}}, "spec": {"selector": {LABEL_TEMPLATE_HASH: hash}}});
    Write::patch(service.object, patch).if_unchanged(service.object)
}

impl<'a> Step<'a> {
    /// The two Services that the strategy names, either of which may be left out. If they cannot be used,
    /// the rollout stalls, and the plan does no more than follow a change of size.
    pub(super) fn services(&mut self, names: [&Name; 2]) -> Option<[Option<Ref<'a, Service>>; 2]> {
        let stall = match names.map(|name| (!name.is_empty()).then(|| self.service(name)).transpose()) {
            [Err(stall), _] | [_, Err(stall)] => stall,
            [Ok(Some(_)), _] if names[0] == names[1] => Stall::bad_service(names[0], "is named twice"),
            [Ok(first), Ok(second)] => return Some([first, second]),
        };
        self.stall = Some(stall);
        rolling::follow_scale(&mut self.versions);
        None
    }

    fn service(&self, name: &Name) -> Result<Ref<'a, Service>, Stall> {
        let deployment = self.deployment;
        let key = Key::new(deployment.meta.namespace.clone(), name.clone());
        let service = self.view.get::<Service>(&key).ok_or_else(|| Stall::no_service(name))?;
        let own: Labels = (service.spec.selector.iter().filter(|(key, _)| *key != LABEL_TEMPLATE_HASH))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        if own.is_empty() || !deployment.spec.template.labels.includes(&own) {
            return Err(Stall::bad_service(name, "does not select the pods of this Deployment's template"));
        }
        match pinner(service.object).filter(|other| other.name != deployment.meta.name) {
            Some(other) if self.view.object(&kinds::DEPLOYMENT, &other).is_some() => {
                Err(Stall::bad_service(name, &format!("is steered by Deployment {:?}", other.name)))
            }
            _ => Ok(service),
        }
    }

    /// Moves a Service to a version, unless it is there. Returns whether it was.
    pub(super) fn pin(&mut self, service: Option<Ref<Service>>, version: usize) -> bool {
        let (deployment, version) = (self.deployment, &self.versions[version]);
        let (name, hash) = (deployment.meta.name.as_str(), version.hash());
        let is_there = |service: &Ref<Service>| {
            service.pinned_hash() == hash && service.meta.annotations.get(PINNED_BY) == Some(name)
        };
        let Some(service) = service.filter(|service| !hash.is_empty() && !is_there(service)) else { return true };
        let message = format!("Switched Service {} to replica set {}", service.meta.name, version.set.meta.name);
        let write = set_pin(service, Some(name), Some(hash))
            // The move was decided on this spec, and on this many available pods.
            .while_unchanged(deployment.object)
            .while_unchanged(version.set.object)
            .on_success(Event::normal(deployment.object, "SwitchService", message));
        self.plan.write(write);
        false
    }
}
