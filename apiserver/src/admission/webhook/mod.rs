//! Admission webhooks: mutating ones in turn, then validating ones all at once.

mod call;
mod conditions;
mod hook;
mod locate;
mod transport;
mod trust;

use std::sync::Arc;

use futures_util::future::join_all;
use kelpie_api::{Kind, Status, kinds};
use kelpie_proto::identity::{APISERVER_USER, CONTROLLER_MANAGER_USER};
use serde_json::Value;

pub use self::conditions::check_configuration;
use self::hook::Hook;
pub use self::locate::Location;
pub use self::transport::Connections;
use super::derived::Derived;
use super::{Operation, Review};
use crate::cache::Snapshot;
use crate::catalog::Resource;
use crate::write::Draft;

/// The built-in steps that change an object.
type Complete<'a> = dyn Fn(&Snapshot, &mut Value) -> Result<(), Status> + Sync + 'a;

/// The hooks of one kind of configuration, ordered by the configuration's name and then as listed in it.
struct Hooks {
    kind: Kind,
    parsed: Derived<Vec<Hook>>,
}

impl Hooks {
    fn new(kind: Kind) -> Self {
        Self { parsed: Derived::new(&kind), kind }
    }

    fn at(&self, snapshot: &Snapshot) -> Arc<Vec<Hook>> {
        self.parsed.get(snapshot, || snapshot.list(&self.kind, "").flat_map(|object| Hook::all_in(object)).collect())
    }
}

pub struct Webhooks {
    mutating: Hooks,
    validating: Hooks,
}

impl Default for Webhooks {
    fn default() -> Self {
        Self {
            mutating: Hooks::new(kinds::MUTATING_WEBHOOK_CONFIGURATION),
            validating: Hooks::new(kinds::VALIDATING_WEBHOOK_CONFIGURATION),
        }
    }
}

impl Webhooks {
    pub fn may_see_create(&self, snapshot: &Snapshot, resource: &Resource, namespace: &str) -> bool {
        let sees =
            |hook: &Hook| hook.covers(Operation::Create, resource, "") && hook.selects_namespace(snapshot, namespace);
        self.mutating.at(snapshot).iter().any(sees) || self.validating.at(snapshot).iter().any(sees)
    }

    pub async fn mutate(
        &self,
        review: &Review<'_>,
        object: Option<&mut Value>,
        draft: &mut Draft,
        complete: &Complete<'_>,
    ) -> Result<(), Status> {
        let hooks = self.mutating.at(&draft.snapshot);
        if hooks.is_empty() || is_exempt(review) {
            return Ok(());
        }
        // Boxed, so that a cluster without webhooks does not pay for the size of this future in every write.
        Box::pin(mutate_in_turn(&hooks, review, object, draft, complete)).await
    }

    pub async fn validate(&self, review: &Review<'_>, object: Option<&Value>, draft: &mut Draft) -> Result<(), Status> {
        let hooks = self.validating.at(&draft.snapshot);
        if hooks.is_empty() || is_exempt(review) {
            return Ok(());
        }
        let replies = join_all(hooks.iter().map(|hook| Box::pin(hook.consult(&draft.snapshot, review, object)))).await;
        let mut verdict = Ok(());
        for (hook, reply) in hooks.iter().zip(replies) {
            verdict = verdict.and(hook.judge(reply, &mut draft.warnings).map(drop));
        }
        verdict
    }
}

/// If any hook changes the object, there is a second pass: the built-in steps run again, and so does each hook
/// that asks for that and has not seen the latest change.
async fn mutate_in_turn(
    hooks: &[Hook],
    review: &Review<'_>,
    mut object: Option<&mut Value>,
    draft: &mut Draft,
    complete: &Complete<'_>,
) -> Result<(), Status> {
    let mut changes = 0_usize;
    // For each hook that has been called, how many changes there had been when it answered.
    let mut seen = vec![None; hooks.len()];
    for is_second_pass in [false, true] {
        if is_second_pass && let Some(object) = object.as_deref_mut().filter(|_| changes > 0) {
            let before = object.clone();
            complete(&draft.snapshot, object)?;
            changes += usize::from(*object != before);
        }
        for (hook, seen) in hooks.iter().zip(&mut seen) {
            if is_second_pass && !(hook.wants_reinvocation() && seen.is_some_and(|seen| seen < changes)) {
                continue;
            }
            let reply = hook.consult(&draft.snapshot, review, object.as_deref()).await;
            let Some(reply) = hook.judge(reply, &mut draft.warnings)? else { continue };
            let changed = hook.apply_patch(reply, review, object.as_deref_mut())?;
            changes += usize::from(changed);
            *seen = Some(changes);
        }
    }
    Ok(())
}

/// The writes without which a broken webhook could not be repaired or removed: of the configurations
/// themselves, of the objects that an API server needs to become ready, and of the controllers' Lease.
fn is_exempt(review: &Review) -> bool {
    review.resource.kind.group == kinds::MUTATING_WEBHOOK_CONFIGURATION.group
        || review.user.name == APISERVER_USER
        || (review.user.name == CONTROLLER_MANAGER_USER
            && review.is(&kinds::LEASE)
            && review.operation != Operation::Delete)
}
