//! An in-memory stand-in for the API server.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Key, Kind, Name, Revision, Status, kinds, random_suffix};
use serde_json::{Value, json};

use crate::{Change, Event, Now, Object, Outcome, Update, Verb, View, Write};

/// Objects, their history and a clock.
///
/// It has revisions, UIDs, generations, preconditions, finalizers, graceful pod deletion, binding and
/// scaling. It has no defaults or validation, and treats every kind of patch as a merge patch: test what
/// depends on those against a real API server.
#[derive(Clone, Debug)]
pub struct Model {
    view: View,
    history: Vec<Update>,
    now: Now,
    /// Every Event that controllers have recorded.
    pub events: Vec<Event>,
}

impl Default for Model {
    fn default() -> Self {
        let wall = Timestamp::from_second(1_700_000_000).expect("it is in range");
        Self {
            view: View::default(),
            history: Vec::new(),
            now: Now { wall, uptime: Duration::ZERO },
            events: Vec::new(),
        }
    }
}

impl Model {
    pub fn view(&self) -> &View {
        &self.view
    }

    /// One update for each revision so far.
    pub fn history(&self) -> &[Update] {
        &self.history
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn advance(&mut self, by: Duration) {
        self.now = Now { wall: self.now.wall + by, uptime: self.now.uptime + by };
    }

    /// Makes a kind known before it has objects.
    pub fn serve(&mut self, kind: &Kind) {
        self.view.add_kind(Arc::new(kind.clone()));
    }

    /// Creates an object, status included, in its own namespace or else in `default`.
    ///
    /// # Panics
    /// If the name is taken.
    pub fn create(&mut self, kind: &Kind, object: Value) -> Arc<Object> {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let namespace = Name::new(if kind.namespaced { namespace } else { "" });
        let name = self.try_apply(&Write::create(kind, &namespace, object)).expect("the name is free");
        self.view.object(kind, &Key::new(namespace, name)).expect("it was just made").clone()
    }

    /// Changes any part of an object, status included, by a merge patch. Does nothing if it is gone.
    pub fn merge(&mut self, object: &Object, patch: &Value) {
        if let Some(current) = self.view.by_uid(&object.meta.uid).cloned() {
            let mut value = current.to_value();
            json_patch::merge(&mut value, patch);
            self.replace(&current, value);
        }
    }

    /// Applies a write as the API server would; returns an outcome for each copy.
    pub fn apply(&mut self, write: &Write) -> Vec<Outcome> {
        let done = |name| Outcome::Done { name, reply: Value::Null };
        (0..write.copies).map(|_| self.try_apply(write).map_or_else(Outcome::Refused, done)).collect()
    }

    fn try_apply(&mut self, write: &Write) -> Result<Name, Status> {
        let Write { kind, key, body, .. } = write;
        for guard in &write.guards {
            let holds = self.view.object(&guard.kind, &guard.key).is_some_and(|other| {
                let meta = &other.meta;
                meta.uid == guard.uid && guard.revision.map_or(!meta.is_terminating(), |seen| seen == meta.revision)
            });
            if !holds {
                return Err(Status::conflict(kind, &key.name, format_args!("{} has changed", guard.key)));
            }
        }
        let old = match self.view.object(kind, key) {
            Some(old) => old.clone(),
            None if key.name.is_empty() || write.verb == Verb::Apply => return self.insert(write),
            None => return Err(Status::not_found(kind, &key.name)),
        };
        if write.if_uid.as_ref().is_some_and(|uid| *uid != old.meta.uid)
            || write.if_revision.is_some_and(|seen| seen != old.meta.revision)
        {
            return Err(Status::conflict(kind, &key.name, "the object has been modified"));
        }
        let mut new = old.to_value();
        match (write.verb, write.subresource) {
            (Verb::Delete, _) => return Ok(self.delete(&old, body)),
            (Verb::Create, "binding") if new["spec"]["nodeName"].text().is_empty() && !old.meta.is_terminating() => {
                new["spec"]["nodeName"] = body["target"]["name"].clone();
            }
            (Verb::Create, other) => return Err(Status::conflict(kind, &key.name, format_args!("{other} is refused"))),
            (Verb::ReplaceStatus, _) => new["status"] = body.clone(),
            (Verb::Update, "status") => {
                let spec = new["spec"].take();
                new = body.clone();
                new["spec"] = spec;
            }
            (_, "status") => json_patch::merge(&mut new["status"], body.get("status").unwrap_or(&json!({}))),
            (_, "scale") => new["spec"]["replicas"] = body["spec"]["replicas"].int().into(),
            (verb, _) => {
                let status = new.remove("status");
                if verb == Verb::Update {
                    new = body.clone()
                } else {
                    json_patch::merge(&mut new, body)
                }
                new.remove("status");
                new.object_mut().extend(status.map(|status| ("status".to_owned(), status)));
            }
        }
        self.replace(&old, new);
        Ok(Name::default())
    }

    fn insert(&mut self, write: &Write) -> Result<Name, Status> {
        let (mut object, serial) = (write.body.clone(), self.view.revision().0 + 1);
        let meta = &mut object["metadata"];
        let name = match meta["name"].as_str().filter(|name| !name.is_empty()) {
            Some(name) => name.to_owned(),
            // The multiplier scrambles the order of names without ever repeating one.
            None => format!("{}{}", meta["generateName"].text(), random_suffix(serial * 7_368_787)),
        };
        if self.view.object(&write.kind, &Key::new(write.key.namespace.clone(), &name)).is_some() {
            return Err(Status::already_exists(&write.kind, &name));
        }
        let assigned = json!({
            "name": name, "namespace": write.key.namespace, "uid": format!("uid-{serial}"),
            "generation": 1, "creationTimestamp": self.now.time(),
        });
        json_patch::merge(meta, &assigned);
        self.store(&write.kind, object);
        Ok(name.into())
    }

    fn delete(&mut self, old: &Object, options: &Value) -> Name {
        let mut new = old.to_value();
        let runs = old.kind.is(&kinds::POD)
            && !new["spec"]["nodeName"].text().is_empty()
            && !matches!(new["status"]["phase"].text(), "Succeeded" | "Failed");
        let asked = options["gracePeriodSeconds"].as_i64().or(new["spec"]["terminationGracePeriodSeconds"].as_i64());
        let grace = if runs { asked.unwrap_or(30) } else { 0 };
        let mut finalizers = old.meta.finalizers.to_vec();
        if let Some(policy) = options["propagationPolicy"].as_str() {
            for (wanted_by, finalizer) in [("Foreground", "foregroundDeletion"), ("Orphan", "orphan")] {
                if policy != wanted_by {
                    finalizers.retain(|held| held != finalizer);
                } else if !old.meta.has_finalizer(finalizer) {
                    finalizers.push(finalizer.into());
                }
            }
        }
        let meta = &mut new["metadata"];
        if old.meta.deletion_grace_period_seconds.is_none_or(|earlier| grace < earlier) {
            meta["deletionTimestamp"] = json!(self.now.time().plus_seconds(grace));
            meta["deletionGracePeriodSeconds"] = json!(grace);
        }
        if *finalizers != *old.meta.finalizers {
            meta["finalizers"] = json!(finalizers);
        }
        self.replace(old, new);
        Name::default()
    }

    fn replace(&mut self, old: &Object, mut new: Value) {
        let before = old.to_value();
        if new == before {
            return;
        }
        let meta = &new["metadata"];
        if meta["deletionGracePeriodSeconds"] == 0 && meta["finalizers"].items().is_empty() {
            return self.commit(|view, changes| view.remove(&old.kind, &old.meta.key(), changes));
        }
        if new["spec"] != before["spec"] {
            new["metadata"]["generation"] = json!(old.meta.generation + 1);
        }
        self.store(&old.kind, new);
    }

    fn store(&mut self, kind: &Kind, mut value: Value) {
        value["metadata"]["resourceVersion"] = (self.view.revision().0 + 1).to_string().into();
        let object = Object::parse(Arc::new(kind.clone()), value.to_string().as_bytes());
        let object = Arc::new(object.expect("a test writes well-formed metadata"));
        self.commit(|view, changes| view.put(object, changes));
    }

    fn commit(&mut self, edit: impl FnOnce(&mut View, &mut Vec<Change>)) {
        let mut changes = Vec::new();
        edit(&mut self.view, &mut changes);
        self.view.set_revision(Revision(self.view.revision().0 + 1));
        self.history.push(Update { view: self.view.clone(), changes: changes.into(), traces: None });
    }
}
