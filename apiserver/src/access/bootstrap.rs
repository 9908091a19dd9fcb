//! The roles and bindings that every cluster has. Each API server restores them as it starts.

mod roles;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde::Deserialize;
use serde_json::{Value, json};

use self::roles::{ROLES, Standard};
use super::grants::Role;
use super::rule::Rule;
use super::user::split_account_user;

/// An administrator sets this annotation to `false` to keep an edit across restarts.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";
const AGGREGATE_TO: &str = "rbac.authorization.k8s.io/aggregate-to-";

pub fn objects() -> Vec<(Kind, Value)> {
    ROLES.iter().flat_map(|standard| [Some(standard.role()), standard.binding()]).flatten().collect()
}

/// A stored object with whatever it lacks of the wanted one, or `None` if it can stay. Nothing is taken away.
pub fn repair(stored: &Value, wanted: &Value) -> Option<Value> {
    if stored["metadata"]["annotations"][AUTOUPDATE] == "false" || stored["roleRef"] != wanted["roleRef"] {
        return None;
    }
    let [held, rules] = [stored, wanted].map(|role| Role::deserialize(role).unwrap_or_default().rules);
    let is_lacking = |rule: &&Rule| !rule.rights().all(|right| held.iter().any(|own| own.grants(right)));
    let absent = |wanted: &Value, stored: &Value| -> Vec<Value> {
        wanted.items().iter().filter(|item| !stored.items().contains(item)).cloned().collect()
    };
    let selectors = |role: &Value| role["aggregationRule"]["clusterRoleSelectors"].clone();
    let mut repaired = stored.clone();
    for (path, missing) in [
        (&["rules"][..], rules.iter().filter(is_lacking).map(|rule| json!(rule)).collect()),
        (&["subjects"], absent(&wanted["subjects"], &stored["subjects"])),
        (&["aggregationRule", "clusterRoleSelectors"], absent(&selectors(wanted), &selectors(stored))),
    ] {
        if !missing.is_empty() {
            let list = path.iter().fold(&mut repaired, |value, step| value.member_mut(step));
            *list = [list.items(), &missing].concat().into();
        }
    }
    for (key, value) in wanted["metadata"]["labels"].entries() {
        *repaired.member_mut("metadata").member_mut("labels").member_mut(key) = value.clone();
    }
    (repaired != *stored).then_some(repaired)
}

impl Standard {
    fn object(&self, kind: Kind, mut body: Value) -> (Kind, Value) {
        body["apiVersion"] = json!(kind.api_version());
        body["kind"] = json!(kind.kind);
        body["metadata"]["name"] = json!(self.name);
        body["metadata"]["labels"]["kubernetes.io/bootstrapping"] = json!("rbac-defaults");
        body["metadata"]["annotations"] = json!({AUTOUPDATE: "true"});
        if kind.namespaced {
            body["metadata"]["namespace"] = json!(self.namespace);
        }
        (kind, body)
    }

    fn role(&self) -> (Kind, Value) {
        let mut role = json!({"rules": self.rules.iter().map(|rule| parse(rule)).collect::<Vec<_>>()});
        if !self.part_of.is_empty() {
            role["metadata"]["labels"][format!("{AGGREGATE_TO}{}", self.part_of)] = json!("true");
        }
        if self.rules.is_empty() {
            let labels = json!({format!("{AGGREGATE_TO}{}", self.name): "true"});
            role["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": labels}]});
        }
        self.object(if self.namespace.is_empty() { kinds::CLUSTER_ROLE } else { kinds::ROLE }, role)
    }

    fn binding(&self) -> Option<(Kind, Value)> {
        let group = kinds::ROLE.group;
        let groups = self.groups.iter().map(|name| json!({"apiGroup": group, "kind": "Group", "name": name}));
        let users = self.users.iter().map(|name| match split_account_user(name) {
            Some((namespace, name)) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
            None => json!({"apiGroup": group, "kind": "User", "name": name}),
        });
        let subjects: Vec<Value> = groups.chain(users).collect();
        let role = json!({"apiGroup": group, "kind": "ClusterRole", "name": self.name});
        (!subjects.is_empty())
            .then(|| self.object(kinds::CLUSTER_ROLE_BINDING, json!({"subjects": subjects, "roleRef": role})))
    }
}

/// Reads the short form in which [`roles`] has its rules.
fn parse(rule: &str) -> Rule {
    let expand = |word| match word {
        "READ" => vec!["get", "list", "watch"],
        "WRITE" => vec!["create", "delete", "deletecollection", "patch", "update"],
        "core" => vec![""],
        _ => vec![word],
    };
    let mut columns =
        rule.split('|').map(|column| column.split_whitespace().flat_map(expand).map(Into::into).collect());
    let [verbs, second, resources, resource_names]: [Vec<_>; 4] =
        std::array::from_fn(|_| columns.next().unwrap_or_default());
    if resources.is_empty() {
        Rule { verbs, paths: second, ..Rule::default() }
    } else {
        Rule { verbs, api_groups: second, resources, resource_names, ..Rule::default() }
    }
}
