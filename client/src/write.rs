//! A write as plain data, so that planners can return it and tests can look at it.

use kelpie_api::{Key, Kind, Name, Revision, Status, kinds};
use kelpie_proto::control;
use serde_json::{Value, json};

use crate::connection::resource;
use crate::{Event, Object, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    MergePatch,
    StrategicPatch,
    Apply,
    Delete,
    ReplaceStatus,
}

/// What becomes of the dependents of a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// A condition on an object other than the one written, checked in the same transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub kind: Kind,
    pub key: Key,
    pub uid: Name,
    /// If set, the object must be unchanged. Otherwise it must not be terminating.
    pub revision: Option<Revision>,
}

/// One transaction. A write made from a cached object is refused if that object has since been replaced
/// by another of the same name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Write {
    pub verb: Verb,
    pub kind: Kind,
    /// For a create, the name is empty: it is in the body.
    pub key: Key,
    pub subresource: &'static str,
    pub body: Value,
    pub if_uid: Option<Name>,
    pub if_revision: Option<Revision>,
    pub guards: Vec<Guard>,
    pub copies: u32,
    pub return_object: bool,
    pub on_success: Option<Box<Event>>,
    pub on_failure: Option<Box<Event>>,
    /// Of the change that led to this write. A controller leaves it to its actor.
    pub trace: Option<Trace>,
}

impl Write {
    /// A write to whichever object has this key. The other constructors are shorter and safer.
    pub fn new(verb: Verb, kind: &Kind, key: Key, body: Value) -> Self {
        Self {
            verb,
            kind: kind.clone(),
            key,
            subresource: "",
            body,
            if_uid: None,
            if_revision: None,
            guards: Vec::new(),
            copies: 1,
            return_object: false,
            on_success: None,
            on_failure: None,
            trace: None,
        }
    }

    fn to(verb: Verb, object: &Object, body: Value) -> Self {
        Self { if_uid: Some(object.meta.uid.clone()), ..Self::new(verb, &object.kind, object.meta.key(), body) }
    }

    /// `apiVersion` and `kind` are filled in.
    pub fn create(kind: &Kind, namespace: &str, body: Value) -> Self {
        Self::new(Verb::Create, kind, Key::new(namespace, ""), typed(kind, body))
    }

    /// Server-side apply, which creates the object or takes over the fields that `body` has.
    /// `apiVersion` and `kind` are filled in.
    pub fn apply(kind: &Kind, key: Key, body: Value) -> Self {
        Self::new(Verb::Apply, kind, key, typed(kind, body))
    }

    /// Replaces the object, if it is unchanged. Start from [`Object::to_value`], so that no field is lost.
    pub fn update(object: &Object, body: Value) -> Self {
        Self::to(Verb::Update, object, body).if_unchanged(object)
    }

    /// A JSON merge patch. It replaces lists whole, so add [`Self::if_unchanged`] if it holds one.
    pub fn patch(object: &Object, patch: Value) -> Self {
        Self::to(Verb::MergePatch, object, patch)
    }

    pub fn strategic_patch(object: &Object, patch: Value) -> Self {
        Self::to(Verb::StrategicPatch, object, patch)
    }

    /// Replaces `status` whole, if the object is unchanged.
    pub fn status(object: &Object, status: Value) -> Self {
        Self::to(Verb::ReplaceStatus, object, status).if_unchanged(object)
    }

    pub(crate) fn is_status(&self) -> bool {
        self.verb == Verb::ReplaceStatus || self.subresource == "status"
    }

    pub fn delete(object: &Object) -> Self {
        Self::to(Verb::Delete, object, Value::Null)
    }

    /// Creates in a subresource, such as `eviction` or `token`.
    pub fn post(object: &Object, subresource: &'static str, body: Value) -> Self {
        Self::to(Verb::Create, object, body).subresource(subresource)
    }

    pub fn bind(pod: &Object, node: &str) -> Self {
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod.meta.name},
            "target": {"kind": kinds::NODE.kind, "name": node},
        });
        Self::post(pod, "binding", binding)
    }

    pub fn subresource(self, subresource: &'static str) -> Self {
        Self { subresource, ..self }
    }

    /// Commits only if the target is still at the revision of `object`.
    pub fn if_unchanged(self, object: &Object) -> Self {
        Self { if_revision: Some(object.meta.revision), ..self }
    }

    /// Drops the condition on the target's revision, for a writer that alone owns what it writes.
    pub fn even_if_changed(self) -> Self {
        Self { if_revision: None, ..self }
    }

    /// Commits only while `other` exists and is not terminating.
    pub fn while_alive(self, other: &Object) -> Self {
        self.guard(other, None)
    }

    /// Commits only while `other` is unchanged.
    pub fn while_unchanged(self, other: &Object) -> Self {
        self.guard(other, Some(other.meta.revision))
    }

    fn guard(mut self, other: &Object, revision: Option<Revision>) -> Self {
        let (kind, key, uid) = ((*other.kind).clone(), other.meta.key(), other.meta.uid.clone());
        self.guards.push(Guard { kind, key, uid, revision });
        self
    }

    /// For a create with `generateName`: makes this many objects (at least one), each with its own outcome.
    pub fn copies(self, copies: u32) -> Self {
        Self { copies: copies.max(1), ..self }
    }

    /// For a delete.
    pub fn grace_seconds(mut self, seconds: i64) -> Self {
        self.body["gracePeriodSeconds"] = json!(seconds);
        self
    }

    /// For a delete.
    pub fn propagation(mut self, policy: Propagation) -> Self {
        self.body["propagationPolicy"] = json!(policy);
        self
    }

    /// Asks for the reply in [`Outcome::Done`].
    pub fn returning(self) -> Self {
        Self { return_object: true, ..self }
    }

    /// An Event for the manager to record if this commits. A generated name is appended to its message.
    pub fn on_success(self, event: Event) -> Self {
        Self { on_success: Some(Box::new(event)), ..self }
    }

    /// An Event for the manager to record if this is refused, other than as stale. The reason is appended.
    pub fn on_failure(self, event: Event) -> Self {
        Self { on_failure: Some(Box::new(event)), ..self }
    }

    pub(crate) fn encode(&self) -> control::Write {
        use control::write::Verb as Wire;
        let verb = match self.verb {
            Verb::Create => Wire::Create,
            Verb::Update => Wire::Update,
            Verb::MergePatch => Wire::MergePatch,
            Verb::StrategicPatch => Wire::StrategicPatch,
            Verb::Apply => Wire::Apply,
            Verb::Delete => Wire::Delete,
            Verb::ReplaceStatus => Wire::ReplaceStatus,
        };
        let guard = |guard: &Guard| control::Guard {
            resource: Some(resource(&guard.kind)),
            namespace: guard.key.namespace.to_string(),
            name: guard.key.name.to_string(),
            uid: guard.uid.to_string(),
            revision: guard.revision.unwrap_or_default().0,
        };
        control::Write {
            verb: verb.into(),
            resource: Some(resource(&self.kind)),
            namespace: self.key.namespace.to_string(),
            name: self.key.name.to_string(),
            subresource: self.subresource.to_owned(),
            body: if self.body.is_null() { Vec::new() } else { serde_json::to_vec(&self.body).unwrap_or_default() }
                .into(),
            uid: self.if_uid.as_deref().unwrap_or_default().to_owned(),
            revision: self.if_revision.unwrap_or_default().0,
            guards: self.guards.iter().map(guard).collect(),
            copies: self.copies,
            return_object: self.return_object,
            trace: self.trace,
        }
    }
}

fn typed(kind: &Kind, mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        fields.insert("apiVersion".to_owned(), kind.api_version().into());
        fields.insert("kind".to_owned(), kind.kind.as_str().into());
    }
    body
}

/// What became of one write, or of one of its copies.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `name` is that of a created object; `reply` is null unless the write was [`Write::returning`].
    Done {
        name: Name,
        reply: Value,
    },
    Refused(Status),
    /// No answer came. In [`crate::Controller::settled`], the view shows whether it committed, and it never
    /// will later. From a bare [`crate::Writer`], it still may.
    Unknown,
}

impl Outcome {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done { .. })
    }

    /// Refused only because the writer's view was out of date.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Refused(Status { code: 404 | 409, .. }))
    }
}
