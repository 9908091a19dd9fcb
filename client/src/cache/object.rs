//! One cached object, and typed ways to look at it.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use kelpie_api::{Kind, Meta, OwnerReference, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// One version of one object. Only its metadata is parsed up front.
pub struct Object {
    pub kind: Arc<Kind>,
    pub meta: Meta,
    json: Box<[u8]>,
    projections: Projections,
}

/// The types that this object has been parsed into so far: a list that only grows, so that it can be
/// shared between actors without a lock. It rarely has more than one entry.
#[derive(Default)]
struct Projections(OnceLock<Box<(Box<dyn Any + Send + Sync>, Projections)>>);

impl Object {
    pub fn parse(kind: Arc<Kind>, json: &[u8]) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Meta,
        }
        let meta = serde_json::from_slice::<Envelope>(json)?.metadata;
        Ok(Self { kind, meta, json: json.into(), projections: Projections::default() })
    }

    /// The whole object, less `managedFields`; only its metadata if no more was subscribed to.
    /// It is parsed on each call.
    pub fn to_value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    /// This object as a `T`, if it is of that kind.
    pub fn cast<T: Resource>(self: &Arc<Self>) -> Option<Ref<'_, T>> {
        let value = self.kind.is(&T::KIND).then(|| self.project())??;
        Some(Ref { object: self, meta: &self.meta, value })
    }

    /// The fields that `T` names, whatever the kind; parsed once. `None`, with a log line, if they do not fit `T`.
    pub fn project<T: DeserializeOwned + Send + Sync + 'static>(&self) -> Option<&T> {
        let mut list = &self.projections;
        loop {
            let (entry, rest) = &**list.0.get_or_init(|| {
                let parsed = serde_json::from_slice::<T>(&self.json).inspect_err(|error| {
                    // Not the error itself: it may quote a value, and the object may be a Secret.
                    let (wanted, at_byte) = (std::any::type_name::<T>(), error.column());
                    tracing::warn!(object = ?self, wanted, at_byte, "an object does not have the expected shape");
                });
                Box::new((Box::new(parsed.ok()), Projections::default()))
            });
            match entry.downcast_ref::<Option<T>>() {
                Some(parsed) => return parsed.as_ref(),
                None => list = rest,
            }
        }
    }

    /// The reference by which a dependent names this object as its controller.
    pub fn as_controller(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api_version().into(),
            kind: self.kind.kind.clone(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}@{}", self.kind.kind, self.meta.key(), self.meta.revision)
    }
}

/// An object together with its projection `T`, to which it dereferences.
#[derive(Debug)]
pub struct Ref<'a, T> {
    pub object: &'a Arc<Object>,
    pub meta: &'a Meta,
    pub value: &'a T,
}

impl<T> Clone for Ref<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<'_, T> {}

impl<T> Deref for Ref<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

/// An object was added, changed or removed. Both sides have the same UID: a replacement under the same
/// name is a removal and then an addition.
#[derive(Clone, Debug)]
pub enum Change {
    Added(Arc<Object>),
    Updated { old: Arc<Object>, new: Arc<Object> },
    Removed(Arc<Object>),
}

impl Change {
    pub fn before(&self) -> Option<&Arc<Object>> {
        match self {
            Self::Added(_) => None,
            Self::Updated { old, .. } | Self::Removed(old) => Some(old),
        }
    }

    pub fn after(&self) -> Option<&Arc<Object>> {
        match self {
            Self::Added(new) | Self::Updated { new, .. } => Some(new),
            Self::Removed(_) => None,
        }
    }

    /// The last known version.
    pub fn object(&self) -> &Arc<Object> {
        match self {
            Self::Added(object) | Self::Updated { new: object, .. } | Self::Removed(object) => object,
        }
    }

    /// The old version, then the new one, as far as they exist.
    pub fn versions(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.before().into_iter().chain(self.after())
    }

    pub fn is(&self, kind: &Kind) -> bool {
        self.object().kind.is(kind)
    }
}
