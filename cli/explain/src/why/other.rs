//! Disruption budgets, and the kinds that have no rules of their own, custom ones among them.

use std::collections::HashSet;
use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::{Selector, kinds};
use kelpie_client::Object;
use serde::Deserialize;

use super::finding::{Finding, Health, conditions, worst};
use super::workload::worst_pod;
use crate::words::{count, detail};
use crate::world::{World, body};

/// By convention these should hold, and the others should not.
const GOOD: [&str; 4] = ["Ready", "Available", "Healthy", "Synced"];
const BAD: [&str; 3] = ["Failed", "Degraded", "Stalled"];
/// How many objects below an unknown kind are looked at.
const MAX_DESCENDANTS: usize = 20_000;

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    let own = own_report(object);
    let culprit = worst(world.dependents(object), |dependent| health_below(world, dependent, object));
    match (own, culprit) {
        (Some(finding), None) => finding.advise("Read the log of the controller that manages this kind."),
        (Some(finding), _) => finding.blaming(culprit),
        (None, Some(_)) => {
            Finding::new(Health::Unknown, "DependentUnhealthy", "has a dependent that is not well").blaming(culprit)
        }
        (None, None) if conditions(object).is_empty() => Finding::healthy("exists, and nothing holds it up"),
        (None, None) => Finding::healthy("reports no trouble in its conditions"),
    }
}

fn own_report(object: &Object) -> Option<Finding> {
    let conditions = conditions(object);
    let condition = conditions
        .iter()
        .find(|it| if it.is_true() { BAD.contains(&it.kind.as_str()) } else { GOOD.contains(&it.kind.as_str()) })?;
    let health = if condition.status == "Unknown" { Health::Waiting } else { Health::Broken };
    let message = if condition.message.is_empty() { &condition.reason } else { &condition.message };
    Some(Finding::new(
        health,
        "Condition",
        format!("reports {}={}{}", condition.kind, condition.status, detail(message)),
    ))
}

/// The worst health at or below an object. It walks rather than recurses, since owners can form a cycle.
fn health_below(world: &World, top: &Arc<Object>, owner: &Object) -> Health {
    let (mut seen, mut pending, mut worst) = (HashSet::from([&owner.meta.uid]), vec![top], Health::Healthy);
    while let Some(object) = pending.pop().filter(|_| seen.len() < MAX_DESCENDANTS && worst < Health::Broken) {
        if !seen.insert(&object.meta.uid) {
            continue;
        }
        worst = worst.max(match super::known_health(world, object) {
            Some(health) => health,
            None => {
                pending.extend(world.dependents(object));
                own_report(object).map_or(Health::Healthy, |finding| finding.health)
            }
        });
    }
    worst
}

pub fn budget(world: &World, object: &Arc<Object>) -> Finding {
    let status = &body(object)["status"];
    let [allowed, healthy, needed] =
        ["disruptionsAllowed", "currentHealthy", "desiredHealthy"].map(|it| status[it].int());
    if allowed > 0 {
        return Finding::healthy(format!("allows {}", count(allowed, "eviction")));
    }
    if let Some(failure) = conditions(object).get("DisruptionAllowed").filter(|it| it.reason == "SyncFailed") {
        return Finding::broken("NoEvictions", format!("allows no eviction{}", detail(&failure.message)))
            .advise("Use a count in `minAvailable`.");
    }
    let selector = Option::<Selector>::deserialize(&body(object)["spec"]["selector"]).ok().flatten();
    let pods =
        selector.map(|it| world.view.select::<kelpie_api::pod::Pod>(&object.meta.namespace, &it)).unwrap_or_default();
    let finding = Finding::waiting(
        "NoEvictions",
        format!("allows no eviction: it needs {}, and has {healthy}", count(needed, "ready pod")),
    );
    match worst_pod(world, pods.iter().filter(|pod| !pod.is_finished()).map(|pod| pod.object)) {
        None => finding.advise("Add a replica, or loosen the budget.").admitting(world, |kind| kind.is(&kinds::POD)),
        culprit => finding.blaming(culprit),
    }
}
