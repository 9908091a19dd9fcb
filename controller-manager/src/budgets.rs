//! Works out how many pods of each PodDisruptionBudget may be evicted now.
//!
//! The API server spends that allowance: an eviction lowers it and deletes the pod in one transaction.
//! Status is written only if the budget is unchanged, so a stale view cannot give back what was spent.

mod scales;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use kelpie_api::pod::Pod;
use kelpie_api::time::Time;
use kelpie_api::{Condition, Conditions, IntOrString, Key, Kind, Name, Resource, Selector, kinds};
use kelpie_client::{Change, Client, Companion, Controller, Event, Inbox, Now, Object, Plan, Ref, View, Wake, Write};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::scales::{Scales, Unknown};
use crate::pace::Pace;
use crate::selector_index::SelectorIndex;

/// A pod in `disruptedPods` that is still not terminating after this long counts as healthy again.
const DISRUPTION_SECONDS: i64 = 120;
const ALLOWED: &str = "DisruptionAllowed";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<Selector>,
    min_available: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    disrupted_pods: BTreeMap<Name, Time>,
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
    expected_pods: i64,
    conditions: Conditions,
}

impl Resource for Budget {
    const KIND: Kind = kinds::POD_DISRUPTION_BUDGET;
}

#[derive(Default)]
pub struct Budgets {
    selectors: SelectorIndex<Key>,
    scales: Scales,
    pace: Pace,
}

impl Controller for Budgets {
    type Key = Key;
    const NAME: &'static str = "disruption-controller";

    fn observe(&mut self, change: &Change, view: &View, _: Now, wake: &mut Wake<Key>) {
        let meta = &change.object().meta;
        if change.is(&kinds::POD) {
            let concerned =
                change.versions().flat_map(|pod| self.selectors.candidates(&meta.namespace, &pod.meta.labels));
            let concerned: Vec<Key> = concerned.cloned().collect();
            if !concerned.is_empty() && change.before().map(counted_facts) != change.after().map(counted_facts) {
                wake.keys(concerned);
            }
        } else if change.is(&kinds::POD_DISRUPTION_BUDGET) {
            match change.after().and_then(|budget| budget.cast::<Budget>()?.value.spec.selector.as_ref()) {
                Some(selector) => self.selectors.insert(meta.key(), &meta.namespace, selector),
                None => self.selectors.remove(&meta.key()),
            }
            wake.key(meta.key());
        } else if self.scales.observe(change) {
            wake_namespace(&meta.namespace, view, wake);
        }
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(budget) = view.get::<Budget>(key) else { return Plan::default() };
        if let Some(later) = self.pace.postpone(key, now) {
            return later;
        }
        let pods = budget.spec.selector.as_ref().map(|all| view.select::<Pod>(&key.namespace, all)).unwrap_or_default();
        self.pace.looked_at(pods.len(), key, now);
        let (mut plan, mut status) = (Plan::default(), budget.status.clone());
        let (condition, event) = match self.targets(budget, &pods, view) {
            Ok((expected, desired)) => {
                count(&mut status, &pods, now, &mut plan);
                (status.expected_pods, status.desired_healthy) = (expected, desired);
                status.disruptions_allowed = if expected > 0 { (status.current_healthy - desired).max(0) } else { 0 };
                status.observed_generation = budget.meta.generation;
                let allowed = status.disruptions_allowed > 0;
                let reason = if allowed { "SufficientPods" } else { "InsufficientPods" };
                (Condition::new(ALLOWED, allowed, reason, ""), remark(budget, &pods))
            }
            Err(Unknown::NotYet) => return Plan { wake_in: Some(scales::RETRY), ..plan },
            Err(Unknown::Because(cause)) => {
                status.disruptions_allowed = 0;
                let message = format!("Failed to calculate the number of expected pods: {cause}");
                let event = Event::warning(budget.object, "CalculateExpectedPodCountFailed", message);
                (Condition::new(ALLOWED, false, "SyncFailed", cause), Some(event))
            }
        };
        status
            .conditions
            .set(Condition { observed_generation: Some(status.observed_generation), ..condition }, now.time());
        if status != budget.status {
            plan.write(event.into_iter().fold(Write::status(budget.object, json!(status)), Write::on_success));
        }
        plan
    }

    fn companion(&self, client: &Client, inbox: Inbox<Self>) -> Option<Companion> {
        self.scales.reader(client.clone(), inbox)
    }
}

fn counted_facts(pod: &Arc<Object>) -> impl PartialEq {
    let ready = pod.cast::<Pod>().is_some_and(|pod| pod.is_ready());
    (&pod.meta.labels, pod.meta.is_terminating(), pod.meta.controller(), ready)
}

fn wake_namespace(namespace: &str, view: &View, wake: &mut Wake<Key>) {
    wake.keys(view.objects_in(&kinds::POD_DISRUPTION_BUDGET, namespace).map(|budget| budget.meta.key()));
}

impl Budget {
    /// Whether its numbers are relative to how many pods their controllers want.
    fn is_relative(&self) -> bool {
        self.spec.max_unavailable.is_some() || matches!(self.spec.min_available, Some(IntOrString::String(_)))
    }
}

impl Budgets {
    /// How many pods there should be, and how many of them must stay healthy.
    fn targets(&mut self, budget: Ref<Budget>, pods: &[Ref<Pod>], view: &View) -> Result<(i64, i64), Unknown> {
        let expected = if budget.is_relative() { self.scales.wanted_by_owners(pods, view)? } else { pods.len() as i64 };
        let of_expected = |amount: &IntOrString| {
            amount
                .scaled_up(expected)
                .ok_or_else(|| Unknown::Because("the budget is not a count or a percentage".into()))
        };
        match (&budget.spec.max_unavailable, &budget.spec.min_available) {
            (Some(most), _) => Ok((expected, (expected - of_expected(most)?).max(0))),
            (None, Some(least)) => Ok((expected, of_expected(least)?)),
            (None, None) => Ok((0, 0)),
        }
    }
}

/// Counts the healthy pods, and forgets the evictions that have taken effect or lapsed.
fn count(status: &mut Status, pods: &[Ref<Pod>], now: Now, plan: &mut Plan) {
    let evicted = std::mem::take(&mut status.disrupted_pods);
    status.current_healthy = 0;
    for pod in pods.iter().filter(|pod| !pod.meta.is_terminating()) {
        // A pod that is younger than the eviction is the evicted one's namesake.
        let evicted_at = evicted.get(&pod.meta.name).filter(|at| pod.meta.creation_timestamp <= Some(**at));
        match evicted_at.map(|at| (*at, at.plus_seconds(DISRUPTION_SECONDS).from_now(now.wall))) {
            Some((at, left)) if !left.is_zero() => {
                status.disrupted_pods.insert(pod.meta.name.clone(), at);
                plan.wake_within(left);
            }
            _ => status.current_healthy += i64::from(pod.is_ready()),
        }
    }
}

/// Points out a budget that cannot be doing what its author meant.
fn remark(budget: Ref<Budget>, pods: &[Ref<Pod>]) -> Option<Event> {
    if pods.is_empty() {
        return Some(Event::normal(budget.object, "NoPods", "No matching pods found"));
    }
    let unmanaged = pods.iter().find(|pod| budget.is_relative() && pod.meta.controller().is_none())?;
    let name = &unmanaged.meta.name;
    let message =
        format!("Pod {name} has no controller, so it is not among the expected pods; use a count in minAvailable");
    Some(Event::warning(budget.object, "UnmanagedPods", message))
}
