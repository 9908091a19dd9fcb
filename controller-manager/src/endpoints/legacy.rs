//! The Endpoints object of a Service, for clients that predate slices.

use kelpie_api::json::Json;
use kelpie_api::{Key, Labels, kinds};
use kelpie_client::{Ref, View, Write};
use serde_json::json;

use super::model::{Address, Endpoint, Endpoints, Service, Subset, Wanted};

const MANAGED_BY: (&str, &str) = ("endpoints.kubernetes.io/managed-by", "endpoint-controller");
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// Ready addresses are kept first.
const MAX_ADDRESSES: usize = 1000;

/// For a Service that is gone. The object has no owner, as upstream, so the garbage collector leaves it.
pub fn withdraw(service: &Key, view: &View) -> Option<Write> {
    let endpoints = view.object(&kinds::ENDPOINTS, service).filter(|endpoints| !endpoints.meta.is_terminating())?;
    (endpoints.meta.labels.get(MANAGED_BY.0) == Some(MANAGED_BY.1)).then(|| Write::delete(endpoints))
}

pub fn publish(service: Ref<Service>, labels: &Labels, wanted: &Wanted, view: &View) -> Option<Write> {
    let labels: Labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([MANAGED_BY]).collect();
    let (subsets, truncated) = subsets(&service, wanted);
    let old = view.get::<Endpoints>(&service.meta.key());
    if old.is_some_and(|old| {
        old.subsets == subsets
            && old.meta.labels == labels
            && old.meta.annotations.get(OVER_CAPACITY).is_some() == truncated
    }) {
        return None;
    }
    let mut body = old.map_or_else(|| json!({"metadata": {"name": service.meta.name}}), |old| old.object.to_value());
    body["subsets"] = json!(subsets);
    body["metadata"]["labels"] = json!(labels);
    let annotations = body["metadata"]["annotations"].object_mut();
    annotations.remove(OVER_CAPACITY);
    annotations.extend(truncated.then(|| (OVER_CAPACITY.to_owned(), json!("truncated"))));
    Some(match old {
        Some(old) => Write::update(old.object, body),
        None => Write::create(&kinds::ENDPOINTS, &service.meta.namespace, body).while_alive(service.object),
    })
}

/// Also returns whether some addresses did not fit.
fn subsets(service: &Service, wanted: &Wanted) -> (Vec<Subset>, bool) {
    let usable = || wanted.iter().filter(|(shape, _)| !shape.ports.is_empty() || service.spec.ports.is_empty());
    let mut subsets: Vec<_> =
        usable().map(|(shape, _)| Subset { ports: shape.ports.clone(), ..Subset::default() }).collect();
    let (mut room, mut truncated) = (MAX_ADDRESSES, false);
    for ready in [true, false] {
        for (subset, (_, endpoints)) in subsets.iter_mut().zip(usable()) {
            let belongs = |endpoint: &&Endpoint| {
                endpoint.conditions.ready == Some(ready) && (ready || endpoint.conditions.terminating != Some(true))
            };
            let mut chosen: Vec<&Endpoint> = endpoints.iter().filter(belongs).collect();
            chosen.sort_unstable_by_key(|endpoint| endpoint.identity());
            truncated |= chosen.len() > room;
            chosen.truncate(room);
            room -= chosen.len();
            let list = if ready { &mut subset.addresses } else { &mut subset.not_ready_addresses };
            list.extend(chosen.into_iter().map(address));
        }
    }
    subsets.retain(|subset| !subset.addresses.is_empty() || !subset.not_ready_addresses.is_empty());
    (subsets, truncated)
}

fn address(endpoint: &Endpoint) -> Address {
    let Endpoint { addresses, hostname, node_name, target_ref, .. } = endpoint.clone();
    Address { ip: addresses.into_iter().next().unwrap_or_default(), hostname, node_name, target_ref }
}
