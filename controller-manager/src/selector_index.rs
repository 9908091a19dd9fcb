//! Finds the selectors that may match an object, without trying them all.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;
use kelpie_api::{Labels, Name, Operator, Selector};

/// A namespace, and a label's key and value. The label is empty for selectors that require none.
type Anchor = (Name, Name, Name);

/// Files each selector under one label that it requires, so that a lookup costs as much as the object has labels.
pub struct SelectorIndex<K> {
    filed: HashMap<Anchor, BTreeSet<K>>,
    anchors: HashMap<K, Vec<Anchor>>,
}

impl<K> Default for SelectorIndex<K> {
    fn default() -> Self {
        Self { filed: HashMap::default(), anchors: HashMap::default() }
    }
}

impl<K: Clone + Ord + Hash> SelectorIndex<K> {
    /// Replaces what was filed for `owner`. The empty namespace stands for all of them.
    pub fn insert(&mut self, owner: K, namespace: &Name, selector: &Selector) {
        self.remove(&owner);
        let anchor = |key: &Name, value: &Name| (namespace.clone(), key.clone(), value.clone());
        let anchors = (selector.requirements.iter().filter(|term| term.operator == Operator::In))
            .map(|term| term.values.iter().map(|value| anchor(&term.key, value)).collect::<Vec<_>>())
            // A label that a whole chart shares would make one long list.
            .min_by_key(|anchors| {
                anchors.iter().filter_map(|one| self.filed.get(one)).map(BTreeSet::len).sum::<usize>()
            })
            .unwrap_or_else(|| vec![anchor(&Name::default(), &Name::default())]);
        for anchor in &anchors {
            self.filed.entry(anchor.clone()).or_default().insert(owner.clone());
        }
        self.anchors.insert(owner, anchors);
    }

    pub fn remove(&mut self, owner: &K) {
        for anchor in self.anchors.remove(owner).into_iter().flatten() {
            if self.filed.get_mut(&anchor).is_some_and(|owners| owners.remove(owner) && owners.is_empty()) {
                self.filed.remove(&anchor);
            }
        }
    }

    /// Every owner whose selector matches, once each, and perhaps some whose selector does not.
    pub fn candidates(&self, namespace: &Name, labels: &Labels) -> Vec<&K> {
        let mut found = Vec::new();
        if self.filed.is_empty() {
            return found;
        }
        let none = Name::default();
        for namespace in [namespace, &none] {
            for (key, value) in labels.iter().chain([(&none, &none)]) {
                found.extend(self.filed.get(&(namespace.clone(), key.clone(), value.clone())).into_iter().flatten());
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_found_by_what_it_matches_until_removed() {
        let mut index = SelectorIndex::default();
        let selectors =
            [("a", "app=web"), ("a", "app in (web,db),tier=x"), ("", "app"), ("b", "app=web"), ("a", "app=db")];
        for (owner, (namespace, text)) in selectors.into_iter().enumerate() {
            index.insert(owner, &namespace.into(), &text.parse().unwrap());
        }
        let labels = [("app", "web"), ("tier", "x")].into_iter().collect();
        assert_eq!(index.candidates(&"a".into(), &labels), [&0, &1, &2]);
        (0..selectors.len()).for_each(|owner| index.remove(&owner));
        assert!(index.filed.is_empty() && index.anchors.is_empty());
    }
}
