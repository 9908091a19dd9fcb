//! Which objects a list or a watch is about.

use std::sync::Arc;

use kelpie_api::{FieldSelector, FieldTerm, Key, Name, Selector, Status, kinds};
use kelpie_proto::identity::{FLEET_FIELD, fleet_of};

use crate::access::Attributes;
use crate::cache::{Change, Interest, Object, Scope, Snapshot};
use crate::catalog::Resource;
use crate::server::Target;

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
const NODE: &str = "spec.nodeName";

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty for all.
    pub namespace: Name,
    labels: Selector,
    fields: FieldSelector,
}

/// What a change looks like from behind a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Added,
    Modified,
    /// Also when the object only ceased to match.
    Deleted,
}

impl Filter {
    pub fn parse(namespace: &str, labels: &str, fields: &str) -> Result<Self, Status> {
        let malformed = |error: kelpie_api::SelectorError| Status::bad_request(error.to_string());
        Ok(Self {
            namespace: namespace.into(),
            labels: labels.parse().map_err(malformed)?,
            fields: fields.parse().map_err(malformed)?,
        })
    }

    pub fn pin_name(&mut self, name: Name) {
        self.fields.terms.insert(0, FieldTerm { field: Name::new_static(NAME), equal: true, value: name });
    }

    pub fn name(&self) -> Option<&Name> {
        self.fields.required(NAME)
    }

    /// For a list or a watch through this filter.
    pub fn attributes<'a>(&'a self, verb: &'a str, target: &'a Target) -> Attributes<'a> {
        Attributes::Resource { verb, target, fields: Some(&self.fields), labels: Some(&self.labels) }
    }

    pub fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.terms.is_empty()
    }

    pub fn check(&self, resource: &Resource) -> Result<(), Status> {
        let mut fields = self.fields.terms.iter().map(|term| term.field.as_str());
        let is_common = |field| [NAME, NAMESPACE].contains(&field) || field == FLEET_FIELD && resource.is(&kinds::POD);
        match fields.find(|&field| !is_common(field) && !resource.is_selectable(field)) {
            Some(field) if resource.rules().is_some_and(|rules| rules.selectable_fields().next().is_none()) => Err(
                Status::bad_request(format!("{field:?} is not a known field selector: only {NAME:?}, {NAMESPACE:?}")),
            ),
            Some(field) => Err(Status::bad_request(format!("field label not supported: {field}"))),
            None => Ok(()),
        }
    }

    fn node(&self, resource: &Resource) -> Option<&Name> {
        self.fields.required(NODE).filter(|node| !node.is_empty() && resource.is(&kinds::POD))
    }

    pub fn interest(&self, resource: &Resource) -> Interest {
        let scope = match (self.name(), self.node(resource)) {
            (Some(name), _) => Scope::Name(name.clone()),
            (_, Some(node)) => Scope::Node(node.clone()),
            _ if self.namespace.is_empty() => Scope::All,
            _ => Scope::Namespace(self.namespace.clone()),
        };
        Interest::Table(resource.table.clone(), scope)
    }

    /// The matching objects after a key, in key order, found by the narrowest index.
    pub fn scan<'a>(
        &'a self,
        resource: &'a Resource,
        snapshot: &'a Snapshot,
        after: Option<Key>,
    ) -> impl Iterator<Item = &'a Arc<Object>> + Send {
        let name = self.name().filter(|_| resource.kind.namespaced != self.namespace.is_empty());
        let candidates: Box<dyn Iterator<Item = &Arc<Object>> + Send> = match (name, self.node(resource)) {
            (Some(name), _) => {
                Box::new(snapshot.find(&resource.table, &Key::new(self.namespace.clone(), name.clone())).into_iter())
            }
            (_, Some(node)) => Box::new(snapshot.pods_on(node)),
            _ => Box::new(snapshot.range(&resource.table, self.namespace.clone(), after.clone())),
        };
        candidates.filter(move |object| {
            after.as_ref().is_none_or(|after| object.key > *after) && self.matches(resource, object)
        })
    }

    pub fn matches(&self, resource: &Resource, object: &Object) -> bool {
        if !(self.namespace.is_empty() || object.key.namespace == self.namespace)
            || !self.labels.matches(&object.labels)
        {
            return false;
        }
        let mut deep = Vec::new();
        for term in &self.fields.terms {
            let value = match term.field.as_str() {
                NAME => object.key.name.as_str(),
                NAMESPACE => &object.key.namespace,
                NODE if resource.is(&kinds::POD) => &object.node,
                FLEET_FIELD if resource.is(&kinds::POD) => fleet_of(&object.node).unwrap_or_default(),
                _ if resource.rules().is_some() && cannot_hold(object, term) => return false,
                _ => {
                    deep.push(term);
                    continue;
                }
            };
            if (term.value == value) != term.equal {
                return false;
            }
        }
        let values = || resource.select(object, deep.iter().map(|term| &term.field));
        deep.is_empty() || values().iter().zip(&deep).all(|(value, term)| (term.value == *value) == term.equal)
    }
}

/// Spares most objects a parse: `describe` looks among all Events for the few that name one UID.
fn cannot_hold(object: &Object, term: &FieldTerm) -> bool {
    // An absent field reads as "false" or "0", and other characters may be escaped in JSON.
    let is_literal = term.value.len() > "false".len()
        && term.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-./".contains(&byte));
    term.equal && is_literal && str::from_utf8(object.lean()).is_ok_and(|json| !json.contains(term.value.as_str()))
}

/// The event that a change makes for a watcher, and the object to send with it.
pub fn see(change: &Change, matches: impl Fn(&Object) -> bool) -> Option<(Seen, Arc<Object>)> {
    let matching = |version: &Option<Arc<Object>>| version.clone().filter(|object| matches(object));
    match (matching(&change.old), matching(&change.new)) {
        (None, None) => None,
        (None, Some(new)) => Some((Seen::Added, new)),
        (Some(_), Some(new)) => Some((Seen::Modified, new)),
        (Some(old), None) => Some((Seen::Deleted, Arc::new(old.at(change.revision)))),
    }
}
