//! The steps that may change or refuse a write, besides the rules of its kind.

use kelpie_api::{Kind, Status};
use serde_json::Value;

use crate::Config;
use crate::access::User;
use crate::cache::Snapshot;
use crate::catalog::Resource;
use crate::server::Server;
use crate::write::Draft;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// A write that asks to be admitted.
pub struct Review<'a> {
    pub user: &'a User,
    pub operation: Operation,
    pub resource: &'a Resource,
    pub subresource: &'a str,
    /// The kind of the object: the resource's own, or Scale, Binding, Eviction or TokenRequest.
    pub kind: &'a Kind,
    pub namespace: &'a str,
    /// Empty while a generated name has not been chosen.
    pub name: &'a str,
    pub old: Option<&'a Value>,
    pub dry_run: bool,
    /// How many pods, alike but for name and UID, this one review stands for.
    pub copies: u32,
}

/// A step reads the cluster through the draft. What it reads with [`Draft::depend`] becomes a condition of
/// the commit. A write may be planned more than once, and its steps then run again.
pub struct Admission;

impl Admission {
    pub fn new(_config: &Config) -> Self {
        Self
    }

    /// Whether the creation of a pod in this namespace may call a webhook. If so, copies are admitted one by one.
    pub fn may_call_webhooks(&self, _snapshot: &Snapshot, _resource: &Resource, _namespace: &str) -> bool {
        false
    }

    /// Runs after defaults, and before a name is generated. The object is `None` for a delete. A step that
    /// changes it must leave it conformed to its schema, with [`Resource::apply_defaults`] applied.
    pub async fn mutate(
        &self,
        _server: &Server,
        _review: &Review<'_>,
        _object: Option<&mut Value>,
        _draft: &mut Draft,
    ) -> Result<(), Status> {
        Ok(())
    }

    /// Runs last, on the valid object as it would be stored.
    pub async fn validate(
        &self,
        _server: &Server,
        _review: &Review<'_>,
        _object: Option<&Value>,
        _draft: &mut Draft,
    ) -> Result<(), Status> {
        Ok(())
    }
}
