//! What identifies a kind of object, in paths and in bodies.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::Name;

/// One version of one kind. The built-in ones are in [`crate::kinds`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// Empty for the core group.
    pub group: Name,
    pub version: Name,
    pub kind: Name,
    pub plural: Name,
    pub namespaced: bool,
}

impl Kind {
    pub const fn namespaced(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
    ) -> Self {
        Self::new(group, version, kind, plural, true)
    }

    pub const fn cluster(group: &'static str, version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self::new(group, version, kind, plural, false)
    }

    const fn new(
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        plural: &'static str,
        namespaced: bool,
    ) -> Self {
        Self {
            group: Name::new_static(group),
            version: Name::new_static(version),
            kind: Name::new_static(kind),
            plural: Name::new_static(plural),
            namespaced,
        }
    }

    /// `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The REST path of an object; of the collection if `name` is empty; over all namespaces if that is too.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope =
            if self.namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        let slash = if name.is_empty() { "" } else { "/" };
        format!("/{root}/{}{scope}/{}{slash}{name}", self.api_version(), self.plural)
    }

    /// The group and the version in an `apiVersion`.
    pub fn split_api_version(api_version: &str) -> (&str, &str) {
        api_version.split_once('/').unwrap_or(("", api_version))
    }

    /// Whether both are versions of one kind.
    pub fn is(&self, other: &Kind) -> bool {
        self.kind == other.kind && self.group == other.group
    }
}

/// `pods` or `deployments.apps`, as messages name a resource.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// A projection of one kind: the fields, other than `metadata`, that its reader needs.
pub trait Resource: DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;
}
