//! Deletes the objects of a CustomResourceDefinition that is being deleted, and then lets it go.

use foldhash::HashSet;
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Now, Plan, View, Wake, Write};

use crate::edit::remove_finalizer;

const FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
const MAX_DELETES_PER_PLAN: usize = 2000;

#[derive(Default)]
pub struct Cleanup {
    terminating: HashSet<Name>,
}

impl Controller for Cleanup {
    /// A definition's name, which is always its plural and its group.
    type Key = Name;
    const NAME: &'static str = "crd-finalizer";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Name>) {
        let object = change.object();
        if change.is(&kinds::CUSTOM_RESOURCE_DEFINITION) {
            self.terminating.remove(&object.meta.name);
            if change.after().is_some() && object.meta.is_terminating() && object.meta.has_finalizer(FINALIZER) {
                self.terminating.insert(object.meta.name.clone());
                wake.key(object.meta.name.clone());
            }
        } else if !self.terminating.is_empty() {
            wake.keys(self.terminating.get(object.kind.to_string().as_str()).cloned());
        }
    }

    /// No object of a terminating definition can be created, so this view has all that are left.
    fn plan(&mut self, name: &Name, view: &View, _: Now) -> Plan {
        let definition = view.object(&kinds::CUSTOM_RESOURCE_DEFINITION, &Key::cluster(name.clone()));
        let Some(definition) = definition.filter(|_| self.terminating.contains(name)) else { return Plan::default() };
        let kind = view.kinds().find(|kind| name.split_once('.') == Some((&kind.plural, &kind.group)));
        let mut objects = kind.into_iter().flat_map(|kind| view.objects_of(kind)).peekable();
        if objects.peek().is_none() {
            return Plan::from_iter([remove_finalizer(definition, FINALIZER)]);
        }
        let live = objects.filter(|object| !object.meta.is_terminating());
        live.take(MAX_DELETES_PER_PLAN).map(|object| Write::delete(object)).collect()
    }
}

#[cfg(test)]
mod tests {
    use kelpie_api::Kind;
    use kelpie_client::testing::{Driver, Model, settle};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_definition_outlasts_its_objects_and_takes_no_others() {
        let [oranges, pears] = [("Orange", "oranges"), ("Pear", "pears")]
            .map(|(kind, plural)| Kind::namespaced("a.b", "v1", kind, plural));
        let mut model = Model::default();
        let metadata = json!({"name": "oranges.a.b", "finalizers": [FINALIZER]});
        let definition = model.create(&kinds::CUSTOM_RESOURCE_DEFINITION, json!({"metadata": metadata}));
        let plain = model.create(&oranges, json!({"metadata": {"name": "plain", "namespace": "other"}}));
        let held = model.create(&oranges, json!({"metadata": {"name": "held", "finalizers": ["a.b/hold"]}}));
        let pear = model.create(&pears, json!({"metadata": {"name": "pear"}}));
        let mut cleanup = Driver::new(Cleanup::default(), &model);
        let mut survivors = |model: &mut Model| {
            settle(model, &mut [&mut cleanup]);
            [&definition, &plain, &held, &pear].map(|object| model.view().by_uid(&object.meta.uid).is_some())
        };
        assert_eq!(survivors(&mut model), [true; 4]);
        model.apply(&Write::delete(&definition));
        assert_eq!(survivors(&mut model), [true, false, true, true]);
        model.merge(&held, &json!({"metadata": {"finalizers": null}}));
        assert_eq!(survivors(&mut model), [false, false, false, true]);
    }
}
