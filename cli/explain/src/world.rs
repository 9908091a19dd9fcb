//! What an explanation is made from: the objects that the caller may read, and the time.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind, Name, Resource, kinds};
use kelpie_client::{Object, View};
use serde::Deserialize;
use serde_json::Value;

use crate::why::Override;
use crate::words::{detail, list};

/// A kind that is missing from a world.
#[derive(Clone, PartialEq)]
pub struct Unread {
    pub kind: Arc<Kind>,
    /// `None` if the caller lacks the right.
    pub failure: Option<String>,
}

pub struct World {
    pub view: View,
    pub now: Time,
    pub overridden: Option<Override>,
    unread: Arc<[Unread]>,
    /// By the UID that they are about, oldest first.
    warnings: OnceLock<HashMap<Name, Vec<Arc<Object>>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Warning {
    pub reason: Name,
    pub message: String,
    involved_object: Involved,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Involved {
    uid: Name,
}

impl Resource for Warning {
    const KIND: Kind = kinds::EVENT;
}

/// The whole of an object, parsed once. Pods are too many for this, and have a projection of their own.
pub fn body(object: &Object) -> &Value {
    object.project().unwrap_or(&Value::Null)
}

impl World {
    pub fn new(view: View, unread: Arc<[Unread]>, now: Timestamp) -> Self {
        Self { view, now: now.into(), overridden: None, unread, warnings: OnceLock::new() }
    }

    pub fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Option<&Arc<Object>> {
        self.view.object(kind, &Key::new(if kind.namespaced { namespace } else { "" }, name))
    }

    /// Only then does an object's absence mean that it does not exist.
    pub fn sees(&self, kind: &Kind) -> bool {
        !self.unread.iter().any(|unread| unread.kind.is(kind))
    }

    /// Says which of the kinds that matter could not be read, and why.
    pub fn blind_spots(&self, matters: impl Fn(&Kind) -> bool) -> Vec<String> {
        let unread = || self.unread.iter().filter(|unread| matters(&unread.kind));
        let denied = list(unread().filter(|unread| unread.failure.is_none()).map(|unread| &unread.kind));
        let denied = (!denied.is_empty()).then(|| format!("You may not list {denied}, so they are left out."));
        let failed = unread().filter_map(|unread| {
            Some(format!("{} could not be listed{}.", unread.kind, detail(unread.failure.as_ref()?)))
        });
        denied.into_iter().chain(failed).collect()
    }

    /// In order of kind and name. A reference from another namespace does not count.
    pub fn dependents<'a>(&'a self, owner: &'a Object) -> Vec<&'a Arc<Object>> {
        let counts = |it: &&Arc<Object>| !owner.kind.namespaced || it.meta.namespace == owner.meta.namespace;
        let mut dependents: Vec<_> = self.view.dependents(&owner.meta.uid).filter(counts).collect();
        // Shorter names first, so that db-2 precedes db-10.
        dependents.sort_by_key(|it| (&it.kind.kind, it.meta.name.len(), &it.meta.name));
        dependents
    }

    pub fn dependents_of<'a>(&'a self, owner: &'a Object, kind: &Kind) -> Vec<&'a Arc<Object>> {
        self.dependents(owner).into_iter().filter(|dependent| dependent.kind.is(kind)).collect()
    }

    /// What a namespace holds, Events aside.
    pub fn contents<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        let kinds = self.view.kinds().filter(|kind| kind.namespaced && !kind.is(&kinds::EVENT));
        kinds.flat_map(move |kind| self.view.objects_in(kind, namespace))
    }

    /// The latest Warning about an object that has one of these reasons; any reason if there are none.
    pub fn warning(&self, object: &Object, reasons: &[&str]) -> Option<&Warning> {
        let index = self.warnings.get_or_init(|| {
            let mut events: Vec<_> = self.view.list::<Warning>().collect();
            events.sort_by_key(|event| event.meta.revision);
            let mut index = HashMap::<Name, Vec<_>>::new();
            for event in events {
                index.entry(event.involved_object.uid.clone()).or_default().push(event.object.clone());
            }
            index
        });
        let mut warnings = index.get(&object.meta.uid)?.iter().rev().filter_map(|event| event.project::<Warning>());
        warnings.find(|warning| reasons.is_empty() || reasons.contains(&warning.reason.as_str()))
    }

    /// 0 if the time is unknown or yet to come.
    pub fn seconds_since(&self, time: Option<Time>) -> i64 {
        time.map_or(0, |time| (self.now.unix() - time.unix()).max(0))
    }
}
