//! Fills each aggregated ClusterRole with the rules of the roles that it selects.

use std::collections::BTreeSet;

use kelpie_api::json::null_as_default;
use kelpie_api::{Kind, Name, Resource, Selector, kinds};
use kelpie_client::{Change, Controller, Now, Plan, Ref, View, Wake, Write};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Role {
    #[serde(deserialize_with = "null_as_default")]
    rules: Vec<Value>,
    aggregation_rule: Option<Sources>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sources {
    cluster_role_selectors: Vec<Selector>,
}

impl Resource for Role {
    const KIND: Kind = kinds::CLUSTER_ROLE;
}

pub struct Aggregation;

impl Controller for Aggregation {
    type Key = ();
    const NAME: &'static str = "clusterrole-aggregation-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<()>) {
        if change.is(&Role::KIND) {
            wake.key(());
        }
    }

    fn plan(&mut self, (): &(), view: &View, _: Now) -> Plan {
        let roles: Vec<Ref<Role>> = view.list().collect();
        let aggregated = roles.iter().filter(|role| role.aggregation_rule.is_some());
        let stale = aggregated.map(|role| (role, gather(*role, &roles))).filter(|(role, rules)| role.rules != *rules);
        stale
            .map(|(role, rules)| Write::patch(role.object, json!({"rules": rules})).if_unchanged(role.object))
            .collect()
    }
}

/// Rules come only from roles that have their own, so two that select each other cannot keep a revoked rule alive.
fn gather(root: Ref<Role>, roles: &[Ref<Role>]) -> Vec<Value> {
    let (mut rules, mut seen, mut unexplored) = (Vec::new(), BTreeSet::<&Name>::new(), vec![root]);
    while let Some(role) = unexplored.pop() {
        if !seen.insert(&role.meta.name) {
            continue;
        }
        let Some(sources) = &role.value.aggregation_rule else {
            for rule in &role.rules {
                if !rules.contains(rule) {
                    rules.push(rule.clone());
                }
            }
            continue;
        };
        for selector in sources.cluster_role_selectors.iter().rev() {
            unexplored.extend(roles.iter().rev().filter(|other| selector.matches(&other.meta.labels)));
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use kelpie_client::testing::{Driver, Model, settle};

    use super::*;

    #[test]
    fn rules_flow_through_a_cycle_and_leave_it_when_revoked() {
        let mut model = Model::default();
        let mut role = |name: &str, label: &str, rest: (&str, Value)| {
            model.create(&Role::KIND, json!({"metadata": {"name": name, "labels": {"to": label}}, rest.0: rest.1}))
        };
        let from = |label| ("aggregationRule", json!({"clusterRoleSelectors": [{"matchLabels": {"to": label}}]}));
        let (read, write) = (json!({"verbs": ["get"]}), json!({"verbs": ["update"]}));
        let ends = [role("a", "b", from("a")), role("b", "a", from("b"))];
        role("reader", "b", ("rules", json!([read])));
        let writer = role("writer", "b", ("rules", json!([read, write])));
        let mut aggregation = Driver::new(Aggregation, &model);
        for want in [json!([read, write]), json!([read])] {
            settle(&mut model, &mut [&mut aggregation]);
            for role in &ends {
                assert_eq!(model.view().by_uid(&role.meta.uid).unwrap().to_value()["rules"], want);
            }
            model.apply(&Write::delete(&writer));
        }
    }
}
