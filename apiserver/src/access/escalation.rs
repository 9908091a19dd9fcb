//! Nobody can put in a role, or bind, a right that they do not hold, unless they may `escalate` or `bind`.

use std::collections::BTreeMap;

use kelpie_api::json::Json;
use kelpie_api::{Key, Kind, Status, kinds};
use serde::Deserialize;
use serde_json::Value;

use super::grants::{Binding, Role};
use super::rule::{Right, Rule};
use super::{Attributes, User, decide};
use crate::cache::Snapshot;
use crate::server::Target;

/// The rules of a small role can multiply into billions of rights. The largest operators' have a few thousand.
const MAX_RIGHTS: usize = 50_000;
const MAX_SHOWN_RIGHTS: usize = 200;
const EVERYTHING: [Right; 2] = [
    Right::Resource { group: "*", plural: "*", subresource: "", name: None, verb: "*" },
    Right::Path { path: "*", verb: "*" },
];

/// Checks the write of an object of any kind.
pub fn check_escalation(
    snapshot: &Snapshot,
    user: &User,
    kind: &Kind,
    new: &Value,
    old: Option<&Value>,
) -> Result<(), Status> {
    // The garbage collector must be able to edit the finalizers and owners of roles that it could not grant.
    let grants_the_same = |old: &Value| {
        ["rules", "aggregationRule", "subjects", "roleRef"].iter().all(|field| new[field] == old[field])
            && new["metadata"]["labels"] == old["metadata"]["labels"]
    };
    if kind.group != kinds::ROLE.group || user.is_master() || old.is_some_and(grants_the_same) {
        return Ok(());
    }
    let (namespace, name) = (new["metadata"]["namespace"].text(), new["metadata"]["name"].text());
    let may = |verb, kind: &Kind, name| {
        decide(snapshot, user, &Attributes::of(verb, &Target::of(kind, namespace, name))).is_allowed()
    };
    let held: Vec<&Rule> = snapshot.grants.held_by(user, namespace).filter_map(|grant| grant.rules).flatten().collect();
    let verdict = if kind.is(&kinds::ROLE) || kind.is(&kinds::CLUSTER_ROLE) {
        if may("escalate", kind, name) {
            return Ok(());
        }
        // An aggregation rule can gather any role that exists or ever will.
        let aggregates = [Some(new), old].into_iter().flatten().any(|role| !role["aggregationRule"].is_null());
        if aggregates && !EVERYTHING.into_iter().all(|right| holds(&held, right)) {
            return Err(Status::forbidden(kind, name, "must have cluster-admin privileges to use the aggregationRule"));
        }
        confirm(user, &held, &Role::deserialize(new).map_err(Status::internal)?.rules)
    } else {
        let role: Key = Binding::deserialize(new).map_err(Status::internal)?.role(namespace);
        let role_kind = if role.namespace.is_empty() { kinds::CLUSTER_ROLE } else { kinds::ROLE };
        if may("bind", &role_kind, &role.name) {
            return Ok(());
        }
        confirm(user, &held, snapshot.grants.rules_of(&role).ok_or_else(|| Status::not_found(kind, &role.name))?)
    };
    verdict.map_err(|why| Status::forbidden(kind, name, why))
}

fn holds(held: &[&Rule], right: Right) -> bool {
    held.iter().any(|rule| rule.grants(right))
}

fn confirm(user: &User, held: &[&Rule], wanted: &[Rule]) -> Result<(), String> {
    let rights = || wanted.iter().flat_map(Rule::rights);
    if rights().nth(MAX_RIGHTS).is_some() {
        return Err(format!(
            "the role has over {MAX_RIGHTS} combinations of verb, resource and name, too many to check; it needs the verb escalate or bind"
        ));
    }
    let mut missing = BTreeMap::<String, Vec<&str>>::new();
    for right in rights().filter(|&right| !holds(held, right)).take(MAX_SHOWN_RIGHTS) {
        let (Right::Resource { verb, .. } | Right::Path { verb, .. }) = right;
        missing.entry(describe_target(right)).or_default().push(verb);
    }
    if missing.is_empty() {
        return Ok(());
    }
    let lines: String =
        missing.iter().map(|(target, verbs)| format!("\n{{{target}, Verbs:{}}}", quoted(verbs))).collect();
    let (name, groups) = (&user.name, quoted(&user.groups));
    Err(format!("user {name:?} (groups={groups}) is attempting to grant RBAC permissions not currently held:{lines}"))
}

fn describe_target(right: Right) -> String {
    match right {
        Right::Path { path, .. } => format!("NonResourceURLs:[{path:?}]"),
        Right::Resource { group, plural, subresource, name, .. } => {
            let resource = [plural, if subresource.is_empty() { "" } else { "/" }, subresource].concat();
            let names = name.map(|name| format!(", ResourceNames:[{name:?}]")).unwrap_or_default();
            format!("APIGroups:[{group:?}], Resources:[{resource:?}]{names}")
        }
    }
}

fn quoted(words: &[impl AsRef<str>]) -> String {
    format!("[{}]", words.iter().map(|word| format!("{:?}", word.as_ref())).collect::<Vec<_>>().join(" "))
}
