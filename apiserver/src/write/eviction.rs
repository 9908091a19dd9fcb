//! Evicting a pod: a delete that a disruption budget must have room for.
//!
//! The budget's room is taken in the transaction that deletes the pod, so two evictions cannot share it.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, Name, Selector, Status, kinds};
use serde::Deserialize;
use serde_json::{Value, json};

use super::condition::set_condition;
use super::plan::Plan;
use super::{DeleteOptions, Done, Draft};
use crate::cache::{Object, TableName};
use crate::catalog::{EVICTION, schema_of};

/// Upstream's bound on evictions that the budget's controller has not yet seen.
const MAX_DISRUPTED_PODS: usize = 2000;
const STALE_BUDGET_RETRY_SECONDS: u32 = 10;

#[derive(Deserialize)]
struct Budget {
    spec: BudgetSpec,
}

#[derive(Deserialize)]
struct BudgetSpec {
    selector: Option<Selector>,
}

impl Plan<'_> {
    pub async fn evict(&self, draft: &mut Draft) -> Result<Done, Status> {
        let mut eviction = self.decode_eviction(draft)?;
        if eviction["metadata"]["name"].text().is_empty() {
            *eviction.member_mut("metadata").member_mut("name") = json!(self.name());
        }
        self.place(&mut eviction)?;
        let current = self.existing(self.name(), draft)?;
        self.admit_post(&EVICTION, self.name(), &mut eviction, draft).await?;
        let options = DeleteOptions::read(&eviction["deleteOptions"])?;

        let (mut pod, now) = (current.lean_value(), self.now.into());
        let serves =
            !current.terminating && !matches!(pod["status"]["phase"].text(), "Pending" | "Succeeded" | "Failed");
        if serves && let Some(budget) = budget_of(&current, draft)? {
            let mut value = budget.lean_value();
            if take_room(&mut value, &pod, now)? {
                draft.put(&TableName::of(&kinds::POD_DISRUPTION_BUDGET), &budget.key, budget.encode_edited(&value)?);
            }
        }
        let condition = json!({"type": "DisruptionTarget", "status": "True", "lastProbeTime": null,
            "reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting"});
        set_condition(&mut pod, condition, now);
        self.discard(&current, pod, &options, draft)?;
        if options.dry_run {
            draft.transaction.operations.clear();
        }
        Ok(Done::posted())
    }

    /// Upstream still takes the older version, which has the same fields, and tools still send it.
    fn decode_eviction(&self, draft: &mut Draft) -> Result<Value, Status> {
        let schema = schema_of(EVICTION)?;
        self.decode(&schema, draft).or_else(|refusal| {
            let older = serde_json::from_slice(&self.write.body)
                .ok()
                .filter(|body: &Value| body["apiVersion"] == "policy/v1beta1");
            let mut eviction = older.ok_or(refusal)?;
            eviction.remove("apiVersion");
            schema.conform(&mut eviction, self.write.validation, &mut draft.warnings).map(|()| eviction)
        })
    }
}

fn budget_of(pod: &Object, draft: &mut Draft) -> Result<Option<Arc<Object>>, Status> {
    let covers = |budget: &&Arc<Object>| {
        budget
            .project()
            .and_then(|budget: Budget| budget.spec.selector)
            .is_some_and(|selector| selector.matches(&pod.labels))
    };
    let budgets = draft.snapshot.list(&kinds::POD_DISRUPTION_BUDGET, &pod.key.namespace);
    let names: Vec<Name> = budgets.filter(covers).map(|budget| budget.key.name.clone()).collect();
    match &names[..] {
        [] => Ok(None),
        [name] => Ok(draft.depend(&kinds::POD_DISRUPTION_BUDGET, &pod.key.namespace, name)),
        _ => {
            let message =
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
            Err(Status::new(500, "", message))
        }
    }
}

/// Counts the pod against the budget. Returns false if it goes for free, being unready already.
fn take_room(budget: &mut Value, pod: &Value, now: Time) -> Result<bool, Status> {
    let (name, status) = (budget["metadata"]["name"].text(), &budget["status"]);
    let (healthy, needed) = (status["currentHealthy"].int(), status["desiredHealthy"].int());
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    let spares_unready =
        budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || (healthy >= needed && needed > 0);
    if spares_unready && !pod["status"]["conditions"].items().iter().any(is_ready) {
        return Ok(false);
    }
    let refusal = |why: String| {
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        let cause = Cause { reason: Name::new_static("DisruptionBudget"), message: why, field: String::new() };
        Status::new(429, "TooManyRequests", message).with_cause(cause)
    };
    let (room, generation) = (status["disruptionsAllowed"].int(), status["observedGeneration"].int());
    if generation < budget["metadata"]["generation"].int()
        || status["disruptedPods"].entries().count() > MAX_DISRUPTED_PODS
    {
        let why = format!("The disruption budget {name} is still being processed by the server.");
        return Err(refusal(why).retry_after(STALE_BUDGET_RETRY_SECONDS));
    }
    if room <= 0 {
        return Err(refusal(format!(
            "The disruption budget {name} needs {needed} healthy pods and has {healthy} currently"
        )));
    }
    let status = budget.member_mut("status");
    *status.member_mut("disruptionsAllowed") = json!(room - 1);
    *status.member_mut("disruptedPods").member_mut(pod["metadata"]["name"].text()) = json!(now);
    if room == 1 {
        let condition = json!({"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods",
            "message": "", "observedGeneration": generation});
        set_condition(budget, condition, now);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_gives_only_the_room_that_it_has() {
        for (case, ready, policy, observed, (healthy, room), want) in [
            ("room", "True", "", 2, (3, 1), Ok(true)),
            ("none left", "True", "", 2, (2, 0), Err(429)),
            ("not yet counted", "True", "", 1, (3, 1), Err(429)),
            ("unready, budget met", "False", "", 2, (2, 0), Ok(false)),
            ("unready, budget broken", "False", "", 2, (1, 0), Err(429)),
            ("unready, always allowed", "False", "AlwaysAllow", 2, (1, 0), Ok(false)),
        ] {
            let pod =
                json!({"metadata": {"name": "p"}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
            let mut budget = json!({"metadata": {"generation": 2}, "spec": {"unhealthyPodEvictionPolicy": policy}, "status": {
                "observedGeneration": observed, "currentHealthy": healthy, "desiredHealthy": 2, "disruptionsAllowed": room}});
            assert_eq!(take_room(&mut budget, &pod, Time::from_unix(0)).map_err(|status| status.code), want, "{case}");
            assert_eq!(budget["status"]["disruptionsAllowed"], room - i64::from(want == Ok(true)), "{case}");
        }
    }
}
