//! Copies the hand-written Endpoints of a Service without a selector into slices, which are all that nodes read.

use foldhash::HashMap;
use kelpie_api::{Key, Labels, Name, kinds};
use kelpie_client::{Change, Controller, Now, Plan, View, Wake, Write};

use super::family_of;
use super::model::{Endpoint, Endpoints, Service, Shape, State, Wanted, service_of_slice};
use super::slices::{self, Publisher};

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The most that the API allows.
const MAX_PER_SLICE: usize = 1000;

#[derive(Default)]
pub struct Mirror {
    /// The UID of each Endpoints object, as of the change being observed.
    known: HashMap<Key, Name>,
    /// Those whose Service was deleted, and that go with it. One that is made before its Service stays.
    abandoned: HashMap<Key, Name>,
}

impl Controller for Mirror {
    type Key = Key;
    const NAME: &'static str = "endpoint-slice-mirroring-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        let meta = &change.object().meta;
        if change.is(&kinds::ENDPOINT_SLICE) {
            return wake.keys(change.versions().filter_map(|slice| service_of_slice(slice, MANAGER)));
        }
        match (change.is(&kinds::ENDPOINTS), change.is(&kinds::SERVICE), change.after().is_some()) {
            (true, _, true) => drop(self.known.insert(meta.key(), meta.uid.clone())),
            (true, _, false) => drop((self.known.remove(&meta.key()), self.abandoned.remove(&meta.key()))),
            (_, true, true) => drop(self.abandoned.remove(&meta.key())),
            (_, true, false) => self.abandoned.extend(self.known.get(&meta.key()).map(|uid| (meta.key(), uid.clone()))),
            _ => return,
        }
        wake.key(meta.key());
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        let endpoints = view.get::<Endpoints>(key).filter(|endpoints| !endpoints.meta.is_terminating());
        if let Some(endpoints) = endpoints.filter(|endpoints| self.abandoned.get(key) == Some(&endpoints.meta.uid)) {
            return Plan::from_iter([Write::delete(endpoints.object).if_unchanged(endpoints.object)]);
        }
        let by_hand = view.get::<Service>(key).is_some_and(|service| service.spec.selector.is_empty());
        let Some(endpoints) = endpoints.filter(|endpoints| by_hand && endpoints.meta.labels.get(SKIP) != Some("true"))
        else {
            return slices::withdraw(key, MANAGER, view).into_iter().collect();
        };
        let annotations = endpoints.meta.annotations.iter().filter(|(key, _)| *key != LAST_APPLIED);
        let annotations: Labels = annotations.map(|(key, value)| (key.clone(), value.clone())).collect();
        let publisher = Publisher {
            owner: endpoints.object,
            manager: MANAGER,
            labels: &endpoints.meta.labels,
            annotations: Some(&annotations),
            max_per_slice: MAX_PER_SLICE,
        };
        publisher.publish(&wanted(&endpoints), view).into_iter().collect()
    }
}

fn wanted(endpoints: &Endpoints) -> Wanted {
    let mut wanted = Wanted::new();
    for subset in &endpoints.subsets {
        for (addresses, ready) in [(&subset.addresses, true), (&subset.not_ready_addresses, false)] {
            for address in addresses {
                let Some(address_type) = family_of(&address.ip) else { continue };
                let shape = Shape { address_type: address_type.into(), ports: subset.ports.clone() };
                wanted.entry(shape).or_default().push(Endpoint {
                    addresses: vec![address.ip.clone()],
                    conditions: State { ready: Some(ready), ..State::default() },
                    hostname: address.hostname.clone(),
                    node_name: address.node_name.clone(),
                    zone: Name::default(),
                    target_ref: address.target_ref.clone(),
                });
            }
        }
    }
    // An address may be listed twice, and the slices must not flip between its two entries.
    for endpoints in wanted.values_mut() {
        endpoints.sort_by(|a, b| a.identity().cmp(&b.identity()));
        endpoints.dedup_by(|a, b| a.identity() == b.identity());
    }
    wanted
}
