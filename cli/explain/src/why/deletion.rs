//! An object that has been deleted and is still there.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use kelpie_client::Object;
use serde_json::json;

use super::finding::{CHECK_CONTROLLERS, Finding, Health, conditions};
use super::pod::{self, Pod};
use crate::words::{Subject, argument, count, detail, label, list, quoted, span};
use crate::world::{World, body};

const FOREGROUND: &str = "foregroundDeletion";
const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
const VOLUME_PROTECTION: &str = "kubernetes.io/pv-protection";
const DEFINITION_CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
/// Kelpie's own controllers remove these.
const BUILT_IN: [&str; 6] =
    [FOREGROUND, "orphan", CLAIM_PROTECTION, VOLUME_PROTECTION, DEFINITION_CLEANUP, "batch.kubernetes.io/job-tracking"];

/// A pod's `deletionTimestamp` is the end of its grace period, so patience starts there.
pub fn health(world: &World, object: &Object) -> Health {
    if is_stranded(world, object) {
        Health::Broken
    } else {
        Health::waiting_since(world, object.meta.deletion_timestamp)
    }
}

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    let grace = object.meta.deletion_grace_period_seconds.unwrap_or(0);
    let asked = object.meta.deletion_timestamp.map(|time| time.plus_seconds(grace.saturating_neg()));
    let state = format!("has been terminating for {}", span(world.seconds_since(asked)));
    let inner = match (object.kind.group.as_str(), object.kind.kind.as_str()) {
        ("", "Namespace") => namespace(world, object, &state),
        ("", "Pod") => stopping(world, object, &state),
        ("", "PersistentVolumeClaim") => mounted(world, object, &state),
        ("", "PersistentVolume") => claimed(world, object, &state),
        ("apiextensions.k8s.io", _) => defined(world, object, &state),
        _ => None,
    };
    let own = foreign_finalizers(object);
    let finding = match inner.or_else(|| foreground(world, object, &state)) {
        Some(finding) if own.is_empty() => finding,
        Some(finding) => finding.note(format!("{} is also held by its own finalizer {}.", label(object), list(own))),
        None if !own.is_empty() => held(object, &own, &state),
        None => {
            let finalizers = list(&object.meta.finalizers);
            let by = if finalizers.is_empty() { finalizers } else { format!(", held by the finalizer {finalizers}") };
            let unexplained = Finding::waiting("Terminating", format!("{state}{by}"));
            let unexplained = unexplained.admitting(world, |kind| kind.namespaced || !object.kind.namespaced);
            if unexplained.notes.is_empty() { unexplained.advise(CHECK_CONTROLLERS) } else { unexplained }
        }
    };
    Finding { health: health(world, object), ..finding }
}

fn foreign_finalizers(object: &Object) -> Vec<&str> {
    object.meta.finalizers.iter().map(|name| name.as_str()).filter(|name| !BUILT_IN.contains(name)).collect()
}

/// A pod whose grace period only its lost node can end.
fn is_stranded(world: &World, object: &Object) -> bool {
    is_stopping(object) && Pod::of(object).is_on_lost_node(world)
}

/// A node that has stopped a pod deletes it again, with no grace.
fn is_stopping(object: &Object) -> bool {
    object.kind.is(&kinds::POD) && object.meta.deletion_grace_period_seconds.is_some_and(|grace| grace > 0)
}

fn held(object: &Object, finalizers: &[&str], state: &str) -> Finding {
    let first = finalizers[0];
    let path = format!("/metadata/finalizers/{}", object.meta.finalizers.iter().take_while(|it| *it != first).count());
    let patch = json!([{"op": "test", "path": path, "value": first}, {"op": "remove", "path": path}]).to_string();
    let noun = if finalizers.len() == 1 { "finalizer" } else { "finalizers" };
    Finding::waiting("Finalizer", format!("{state}, held by the {noun} {}", list(finalizers)))
        .advise(format!("Start or mend the controller that removes {first}."))
        .advise(format!(
            "Skip its clean-up for good: `kubectl patch {} --type=json -p {}`.",
            argument(object),
            quoted(&patch)
        ))
}

/// Blames whichever of the remaining objects is least likely to go by itself.
fn waiting_for(world: &World, state: &str, what: &str, remaining: Vec<&Arc<Object>>) -> Option<Finding> {
    let rank = |object: &Object| {
        let is_held = !foreign_finalizers(object).is_empty() || is_stranded(world, object);
        (!object.meta.is_terminating(), !is_held, object.meta.finalizers.is_empty())
    };
    let culprit = *remaining.iter().min_by_key(|object| rank(object))?;
    let text = format!("{state}, and waits for {}", count(remaining.len(), what));
    Some(if culprit.meta.is_terminating() {
        Finding::waiting("AwaitsDependents", text).leading_to(culprit)
    } else {
        let text = format!("{text}; {} has not been deleted yet", Subject::of(culprit).seen_from(""));
        Finding::waiting("AwaitsDependents", text)
            .advise(format!(
                "If this lasts, see whether a webhook refuses: `kubectl delete {} --dry-run=server`.",
                argument(culprit)
            ))
            .advise(CHECK_CONTROLLERS)
    })
}

fn foreground(world: &World, owner: &Object, state: &str) -> Option<Finding> {
    let blocks = |dependent: &&Arc<Object>| {
        dependent.meta.owner_references.iter().any(|it| it.uid == owner.meta.uid && it.blocks_deletion())
    };
    let dependents = owner.meta.has_finalizer(FOREGROUND).then(|| world.dependents(owner))?;
    waiting_for(world, state, "dependent", dependents.into_iter().filter(blocks).collect())
}

fn namespace(world: &World, object: &Object, state: &str) -> Option<Finding> {
    let conditions = conditions(object);
    let said = |kind| conditions.get(kind).filter(|it| it.is_true()).map(|it| detail(&it.message));
    if let Some(refusal) = said("NamespaceDeletionContentFailure") {
        let finding = Finding::broken("DeletionRefused", format!("{state}, and cannot be emptied{refusal}"));
        return Some(finding.advise("Mend or remove the admission webhook that refuses."));
    }
    let seen = waiting_for(world, state, "object", world.contents(&object.meta.name).collect());
    // Its own conditions know of kinds that the caller may not list.
    let told = || {
        let remaining = said("NamespaceFinalizersRemaining").or_else(|| said("NamespaceContentRemaining"))?;
        let finding = Finding::waiting("AwaitsDependents", format!("{state}, and is not empty{remaining}"));
        Some(finding.admitting(world, |kind| kind.namespaced))
    };
    let in_spec = || {
        let finalizers = body(object)["spec"]["finalizers"].items().iter().map(Json::text);
        let foreign = Some(list(finalizers.filter(|name| *name != "kubernetes"))).filter(|names| !names.is_empty())?;
        let finding = Finding::waiting("Finalizer", format!("{state}, held by {foreign} in its `spec.finalizers`"));
        Some(
            finding.advise(
                "Start or mend the controller that removes it, through the namespace's `finalize` subresource.",
            ),
        )
    };
    seen.or_else(told).or_else(in_spec)
}

fn stopping(world: &World, object: &Object, state: &str) -> Option<Finding> {
    if is_stranded(world, object) {
        return Some(pod::on_lost_node(world, object, state));
    }
    let node = &is_stopping(object).then(|| Pod::of(object))?.spec.node_name;
    let left = object.meta.deletion_timestamp.map_or(0, |end| end.unix() - world.now.unix());
    Some(match world.warning(object, &["FailedKillPod", "FailedSync"]) {
        Some(warning) => {
            Finding::broken("CannotStop", format!("{state}, and {node} cannot stop it{}", detail(&warning.message)))
                .advise("Check that node's container runtime.")
        }
        None if left > 0 => {
            Finding::waiting("Stopping", format!("{state}; its containers have {} left to stop", span(left)))
                .advise("Wait. A container that handles SIGTERM stops sooner.")
        }
        None => Finding::waiting("Stopping", format!("{state}, and {node} has not confirmed that it stopped"))
            .advise(format!("If this lasts, ask `kelpie why node/{node}`, and read its agent's log.")),
    })
}

fn mounted(world: &World, claim: &Object, state: &str) -> Option<Finding> {
    let mounts = |pod: &kelpie_api::pod::Pod| {
        let mut sources = pod.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        !pod.spec.node_name.is_empty() && sources.any(|source| source.claim_name == claim.meta.name)
    };
    let pod = world.view.in_namespace::<kelpie_api::pod::Pod>(&claim.meta.namespace).find(|pod| mounts(pod))?.object;
    in_use(claim, CLAIM_PROTECTION, pod, state)
}

fn claimed(world: &World, volume: &Object, state: &str) -> Option<Finding> {
    let claim = world.view.by_uid(body(volume)["spec"]["claimRef"]["uid"].text())?;
    in_use(volume, VOLUME_PROTECTION, claim, state)
}

fn in_use(object: &Object, finalizer: &str, user: &Arc<Object>, state: &str) -> Option<Finding> {
    let name = Subject::of(user).seen_from(&object.meta.namespace);
    let finding = Finding::waiting("InUse", format!("{state}, held by the finalizer {finalizer} while {name} uses it"));
    object.meta.has_finalizer(finalizer).then(|| match user.meta.is_terminating() {
        true => finding.leading_to(user),
        false => finding.advise(format!("Delete that, or what owns it: `kubectl delete {}`.", argument(user))),
    })
}

fn defined(world: &World, definition: &Object, state: &str) -> Option<Finding> {
    let is_defined = |kind: &&Arc<Kind>| kind.to_string() == definition.meta.name;
    waiting_for(world, state, "object", world.view.objects_of(world.view.kinds().find(is_defined)?).collect())
}
