//! Fits endpoints into slices with the fewest writes. An endpoint stays in its slice for as long as it
//! exists, so a reader never sees it missing while it moves.

use foldhash::HashMap;
use kelpie_api::{Key, Labels, Selector, kinds};
use kelpie_client::{Object, Ref, View, Write};
use serde_json::{Value, json};

use super::model::{Endpoint, MANAGED_BY, SERVICE_NAME, Shape, Slice, Wanted};

/// Keeps the slices of one Service, or of one Endpoints object of the same name.
pub struct Publisher<'a> {
    pub owner: &'a Object,
    pub manager: &'static str,
    pub labels: &'a Labels,
    /// `None` leaves them to whoever sets them.
    pub annotations: Option<&'a Labels>,
    pub max_per_slice: usize,
}

/// A slice as it should become.
struct Draft<'a> {
    old: Option<Ref<'a, Slice>>,
    shape: &'a Shape,
    endpoints: Vec<&'a Endpoint>,
}

fn existing<'a>(service: &'a Key, manager: &str, view: &'a View) -> impl Iterator<Item = Ref<'a, Slice>> + use<'a> {
    let labels: Labels = [(SERVICE_NAME, service.name.as_str()), (MANAGED_BY, manager)].into_iter().collect();
    view.select(&service.namespace, &Selector::from(&labels)).into_iter().filter(|slice| !slice.meta.is_terminating())
}

/// For a Service that is gone: deletes the slices that the garbage collector will not.
pub fn withdraw_unowned(service: &Key, manager: &str, view: &View) -> Vec<Write> {
    let unowned = existing(service, manager, view).filter(|slice| slice.meta.owner_references.is_empty());
    unowned.map(|slice| Write::delete(slice.object)).collect()
}

pub fn withdraw(service: &Key, manager: &str, view: &View) -> Vec<Write> {
    existing(service, manager, view).map(|slice| Write::delete(slice.object)).collect()
}

impl Publisher<'_> {
    /// A shape without endpoints gets one empty slice.
    pub fn publish(&self, wanted: &Wanted, view: &View) -> Vec<Write> {
        let key = self.owner.meta.key();
        let is_ours =
            |slice: &Ref<Slice>| slice.meta.controller().is_some_and(|owner| owner.uid == self.owner.meta.uid);
        let (mut spare, foreign): (Vec<_>, Vec<_>) = existing(&key, self.manager, view).partition(is_ours);
        let mut drafts = Vec::new();
        for (shape, endpoints) in wanted {
            drafts.extend(self.pack(shape, endpoints, &mut spare));
        }
        let own = [(SERVICE_NAME, key.name.as_str()), (MANAGED_BY, self.manager)];
        let labels = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(own).collect();
        let mut writes = Vec::new();
        for mut draft in drafts {
            // Rewriting a slice that is no longer needed replaces its endpoints in one step.
            if draft.old.is_none() {
                let reusable = spare.iter().position(|slice| slice.address_type == draft.shape.address_type);
                draft.old = reusable.map(|index| spare.remove(index));
            }
            writes.extend(self.write(&draft, &labels));
        }
        writes.extend(spare.into_iter().chain(foreign).map(|slice| Write::delete(slice.object)));
        writes
    }

    /// Takes from `spare` the slices that already hold some of these endpoints.
    fn pack<'a>(&self, shape: &'a Shape, endpoints: &'a [Endpoint], spare: &mut Vec<Ref<'a, Slice>>) -> Vec<Draft<'a>> {
        let mut unplaced: HashMap<_, _> = endpoints.iter().map(|endpoint| (endpoint.identity(), endpoint)).collect();
        let mut drafts = Vec::new();
        spare.retain(|slice| {
            if (&slice.address_type, &slice.ports) != (&shape.address_type, &shape.ports) {
                return true;
            }
            let kept: Vec<_> =
                slice.value.endpoints.iter().filter_map(|old| unplaced.remove(&old.identity())).collect();
            let unused = kept.is_empty();
            drafts.extend((!unused).then_some(Draft { old: Some(*slice), shape, endpoints: kept }));
            unused
        });
        let mut rest = endpoints.iter().filter(|endpoint| unplaced.remove(&endpoint.identity()).is_some()).peekable();
        // Newcomers go first to slices that must be written anyway.
        drafts.sort_by_cached_key(Draft::is_as_it_was);
        for draft in &mut drafts {
            draft.endpoints.extend(rest.by_ref().take(self.max_per_slice.saturating_sub(draft.endpoints.len())));
        }
        while rest.peek().is_some() || drafts.is_empty() {
            drafts.push(Draft { old: None, shape, endpoints: rest.by_ref().take(self.max_per_slice).collect() });
        }
        drafts
    }

    fn write(&self, draft: &Draft, labels: &Labels) -> Option<Write> {
        let fill = |mut slice: Value| {
            slice["metadata"]["labels"] = json!(labels);
            self.annotations.into_iter().for_each(|annotations| slice["metadata"]["annotations"] = json!(annotations));
            slice["addressType"] = json!(draft.shape.address_type);
            slice["ports"] = json!(draft.shape.ports);
            slice["endpoints"] = json!(draft.endpoints);
            slice
        };
        let Some(old) = draft.old else {
            let meta = &self.owner.meta;
            let metadata =
                json!({"generateName": format!("{}-", meta.name), "ownerReferences": [self.owner.as_controller()]});
            let slice = fill(json!({"metadata": metadata}));
            return Some(Write::create(&kinds::ENDPOINT_SLICE, &meta.namespace, slice).while_alive(self.owner));
        };
        let same_metadata =
            old.meta.labels == *labels && self.annotations.is_none_or(|all| old.meta.annotations == *all);
        (!same_metadata || !draft.is_as_it_was()).then(|| Write::update(old.object, fill(old.object.to_value())))
    }
}

impl Draft<'_> {
    fn is_as_it_was(&self) -> bool {
        self.old
            .is_some_and(|old| old.ports == self.shape.ports && old.endpoints.iter().eq(self.endpoints.iter().copied()))
    }
}
