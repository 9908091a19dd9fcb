//! The steps that may change or refuse a write, besides the rules of its kind: upstream's default
//! admission plugins, and then the cluster's webhooks.

mod classes;
mod derived;
mod limit_range;
mod node;
mod pod;
mod webhook;

use kelpie_api::json::Json;
use kelpie_api::{Kind, Status, kinds};
use serde_json::{Value, json};

use self::pod::Pods;
pub use self::pod::{MOUNTED_TOKEN_SECONDS, system_priority_classes};
use self::webhook::Webhooks;
pub use self::webhook::{Connections, Location};
use crate::Config;
use crate::access::{User, check_escalation};
use crate::cache::Snapshot;
use crate::catalog::Resource;
use crate::write::Draft;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// An exec, an attach or a port-forward. Its object is its options.
    Connect,
}

/// A write that asks to be admitted.
pub struct Review<'a> {
    pub user: &'a User,
    pub operation: Operation,
    pub resource: &'a Resource,
    pub subresource: &'a str,
    /// The kind of the object: the resource's own, or that of a subresource, such as Scale.
    pub kind: &'a Kind,
    pub namespace: &'a str,
    /// Empty while a generated name has not been chosen.
    pub name: &'a str,
    pub old: Option<&'a Value>,
    pub dry_run: bool,
}

impl Review<'_> {
    /// Whether it is about an object of this kind, and not about a subresource of one.
    fn is(&self, kind: &Kind) -> bool {
        self.subresource.is_empty() && self.resource.is(kind)
    }

    fn creates(&self, kind: &Kind) -> bool {
        self.operation == Operation::Create && self.is(kind)
    }

    fn forbid(&self, object: Option<&Value>, why: impl std::fmt::Display) -> Status {
        let prefix = object.map_or("", |object| object["metadata"]["generateName"].text());
        Status::forbidden(&self.resource.kind, if self.name.is_empty() { prefix } else { self.name }, why)
    }
}

/// Steps read the cluster from the draft's snapshot, and add no condition to its commit: a pod that races
/// with a change to its ServiceAccount may see either version. A write may be planned more than once, and
/// its steps then run again.
pub struct Admission {
    pods: Pods,
    webhooks: Webhooks,
}

impl Admission {
    pub fn new(config: &Config) -> Self {
        Self { pods: Pods::new(config.eviction_delay), webhooks: Webhooks::default() }
    }

    /// Whether a create in this namespace may call a webhook. If so, copies are admitted one by one.
    pub fn may_call_webhooks(&self, snapshot: &Snapshot, resource: &Resource, namespace: &str) -> bool {
        self.webhooks.may_see_create(snapshot, resource, namespace)
    }

    /// Runs after defaults, and before a name is generated. The object is `None` for a delete. It is left
    /// conformed to its schema, with [`Resource::apply_defaults`] applied.
    pub async fn mutate(
        &self,
        review: &Review<'_>,
        mut object: Option<&mut Value>,
        draft: &mut Draft,
    ) -> Result<(), Status> {
        let complete = |snapshot: &Snapshot, object: &mut Value| {
            self.complete(snapshot, review, object).map_err(|why| review.forbid(Some(object), why))
        };
        if let Some(object) = object.as_deref_mut() {
            complete(&draft.snapshot, object)?;
        }
        self.webhooks.mutate(review, object, draft, &complete).await
    }

    /// Runs last, on the valid object as it would be stored.
    pub async fn validate(&self, review: &Review<'_>, object: Option<&Value>, draft: &mut Draft) -> Result<(), Status> {
        check(&draft.snapshot, review, object).map_err(|why| review.forbid(object, why))?;
        if let Some(object) = object {
            check_escalation(&draft.snapshot, review.user, review.kind, object, review.old)?;
            webhook::check_configuration(review, object)?;
        }
        self.webhooks.validate(review, object, draft).await
    }

    /// The built-in steps that change an object. They run again after webhooks, so each is idempotent.
    fn complete(&self, snapshot: &Snapshot, review: &Review, object: &mut Value) -> Result<(), String> {
        if review.creates(&kinds::POD) {
            limit_range::apply_defaults(snapshot, review.namespace, object);
            self.pods.complete_new(snapshot, review.namespace, object)?;
        } else if let Some(old) = review.old.filter(|_| review.is(&kinds::POD)) {
            self.pods.complete_update(object, old);
        } else if review.creates(&kinds::NODE) {
            node::taint_until_ready(object);
        } else if review.creates(&kinds::PERSISTENT_VOLUME_CLAIM) {
            classes::default_storage_class(snapshot, object);
            add_once(object.member_mut("metadata").member_mut("finalizers"), json!("kubernetes.io/pvc-protection"));
        } else if review.creates(&kinds::PERSISTENT_VOLUME) {
            add_once(object.member_mut("metadata").member_mut("finalizers"), json!("kubernetes.io/pv-protection"));
        } else if review.creates(&kinds::INGRESS) {
            classes::default_ingress_class(snapshot, object);
        }
        Ok(())
    }
}

/// The built-in steps that only refuse.
fn check(snapshot: &Snapshot, review: &Review, object: Option<&Value>) -> Result<(), String> {
    if let Some(agent) = review.user.agent() {
        node::restrict(snapshot, agent, review, object)?;
    }
    let Some(object) = object else {
        let is_system_class = review.is(&kinds::PRIORITY_CLASS) && review.name.starts_with("system-");
        return if is_system_class {
            Err("this is a system priority class and cannot be deleted".into())
        } else {
            Ok(())
        };
    };
    if review.creates(&kinds::POD) || (review.resource.is(&kinds::POD) && review.subresource == "resize") {
        pod::find_account(snapshot, review.namespace, &object["spec"])?;
        limit_range::check_pod(snapshot, review.namespace, object)
    } else if review.is(&kinds::PERSISTENT_VOLUME_CLAIM) {
        review.old.map_or(Ok(()), |old| classes::check_resize(snapshot, object, old))?;
        // A claim that is older than a limit must still be able to lose its finalizer.
        let is_resized = review.old.is_none_or(|old| old["spec"]["resources"] != object["spec"]["resources"]);
        if is_resized { limit_range::check_claim(snapshot, review.namespace, object) } else { Ok(()) }
    } else if review.is(&kinds::PRIORITY_CLASS) {
        pod::check_only_default(snapshot, object, review.old)
    } else {
        Ok(())
    }
}

/// Appends to a list, which may be null.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = Value::Array(vec![item]),
    }
}

fn add_once(list: &mut Value, item: Value) {
    if !list.items().contains(&item) {
        push(list, item);
    }
}
