//! Empties a terminating namespace, says what remains, and then lets it go.
//!
//! The API server creates nothing in a namespace once it is terminating, and the view is ordered. So a
//! view that shows it terminating shows all that it will ever hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::{Condition, Key, Name, kinds};
use kelpie_client::{Change, Controller, Now, Object, Outcome, Plan, Propagation, Ref, Verb, View, Wake, Write};
use serde_json::json;

use super::Namespace;
use crate::edit::status_with;

/// The entry of `spec.finalizers` that stands for this controller.
const FINALIZER: &str = "kubernetes";
const MAX_DELETES_PER_PLAN: usize = 2000;
/// While objects are on their way out, the whole namespace is counted only this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Deletion {
    terminating: HashMap<Name, Progress>,
}

#[derive(Default)]
struct Progress {
    next_report: Duration,
    /// Why a delete of the last round was refused.
    refusal: Option<String>,
}

impl Controller for Deletion {
    /// A namespace.
    type Key = Name;
    const NAME: &'static str = "namespace-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Name>) {
        let meta = &change.object().meta;
        if !change.is(&kinds::NAMESPACE) {
            if self.terminating.contains_key(&meta.namespace) {
                wake.key(meta.namespace.clone());
            }
        } else if change.after().is_some() && meta.is_terminating() {
            self.terminating.entry(meta.name.clone()).or_default();
            wake.key(meta.name.clone());
        } else {
            self.terminating.remove(&meta.name);
        }
    }

    fn plan(&mut self, name: &Name, view: &View, now: Now) -> Plan {
        let namespace = view.get::<Namespace>(&Key::cluster(name.clone()));
        let (Some(namespace), Some(progress)) = (namespace, self.terminating.get_mut(name)) else {
            return Plan::default();
        };
        // Pods go first, so that none runs on without its network policies, Secrets or claims.
        let pods_remain = view.objects_in(&kinds::POD, name).next().is_some();
        let mut due = content(view, name).filter(|object| !pods_remain || object.kind.is(&kinds::POD)).peekable();
        let Some(first) = due.peek() else { return Plan::from_iter(finish(namespace, view, now)) };
        if first.meta.is_terminating() && now.uptime < progress.next_report {
            return Plan { wake_in: Some(progress.next_report - now.uptime), ..Plan::default() };
        }
        let mut plan: Plan = (due.filter(|object| !object.meta.is_terminating()).take(MAX_DELETES_PER_PLAN))
            .map(|object| Write::delete(object).propagation(Propagation::Background))
            .collect();
        if plan.writes.len() < MAX_DELETES_PER_PLAN {
            progress.next_report = now.uptime + REPORT_INTERVAL;
        }
        let refusal = progress.refusal.as_deref().filter(|_| !plan.writes.is_empty());
        if plan.writes.is_empty() || refusal.is_some() {
            plan.writes.extend(report(namespace, refusal, view, now));
        }
        plan
    }

    fn settled(&mut self, name: &Name, writes: &[Write], outcomes: &[Outcome], _: &mut Wake<Name>) {
        if let Some(progress) = self.terminating.get_mut(name) {
            progress.refusal = writes.iter().zip(outcomes).find_map(|(write, outcome)| match outcome {
                Outcome::Refused(status) if write.verb == Verb::Delete && !outcome.is_stale() => {
                    Some(format!("Failed to delete {} {}: {}", write.kind, write.key.name, status.message))
                }
                _ => None,
            });
        }
    }
}

fn content<'a>(view: &'a View, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
    view.kinds().filter(|kind| kind.namespaced).flat_map(move |kind| view.objects_in(kind, namespace))
}

/// The next step for an empty namespace.
fn finish(namespace: Ref<Namespace>, view: &View, now: Now) -> Option<Write> {
    let others: Vec<&Name> = namespace.spec.finalizers.iter().filter(|held| *held != FINALIZER).collect();
    let will_linger = !others.is_empty() || !namespace.meta.finalizers.is_empty();
    if will_linger && let Some(write) = report(namespace, None, view, now) {
        return Some(write);
    }
    if others.len() == namespace.spec.finalizers.len() {
        return (!will_linger).then(|| Write::delete(namespace.object));
    }
    let mut body = namespace.object.to_value();
    body["spec"]["finalizers"] = json!(others);
    Some(Write::update(namespace.object, body).subresource("finalize"))
}

/// Brings the conditions up to date, unless they are.
fn report(namespace: Ref<Namespace>, refusal: Option<&str>, view: &View, now: Now) -> Option<Write> {
    let (mut resources, mut finalizers) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    for object in content(view, &namespace.meta.name) {
        *resources.entry((&object.kind.plural, &object.kind.group)).or_default() += 1;
        object.meta.finalizers.iter().for_each(|finalizer| *finalizers.entry(finalizer).or_default() += 1);
    }
    let resources = resources.iter().map(|((plural, group), count)| format!("{plural}.{group} has {count}"));
    let finalizers = finalizers.iter().map(|(finalizer, count)| format!("{finalizer} in {count}"));
    let list = |intro: &str, counts: Vec<String>| {
        (!counts.is_empty()).then(|| format!("{intro}: {} resource instances", counts.join(" resource instances, ")))
    };
    let mut conditions = namespace.status.conditions.clone();
    for (kind, problem, (calm_reason, calm_message)) in [
        ("NamespaceDeletionDiscoveryFailure", None, ("ResourcesDiscovered", "All resources successfully discovered")),
        (
            "NamespaceDeletionGroupVersionParsingFailure",
            None,
            ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
        ),
        (
            "NamespaceDeletionContentFailure",
            Some("ContentDeletionFailed").zip(refusal.map(str::to_owned)),
            ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
        ),
        (
            "NamespaceContentRemaining",
            Some("SomeResourcesRemain").zip(list("Some resources are remaining", resources.collect())),
            ("ContentRemoved", "All content successfully removed"),
        ),
        (
            "NamespaceFinalizersRemaining",
            Some("SomeFinalizersRemain")
                .zip(list("Some content in the namespace has finalizers remaining", finalizers.collect())),
            ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
        ),
    ] {
        let condition = match problem {
            Some((reason, message)) => Condition::new(kind, true, reason, message),
            None => Condition::new(kind, false, calm_reason, calm_message),
        };
        conditions.set(condition, now.time());
    }
    (conditions != namespace.status.conditions)
        .then(|| Write::status(namespace.object, status_with(namespace.object, &conditions)))
}
