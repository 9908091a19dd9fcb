//! One webhook, and which writes it is shown.

use std::sync::Arc;

use kelpie_api::json::{Json, null_as_default};
use kelpie_api::{Labels, Name, Selector, kinds};
use serde::Deserialize;
use serde_json::Value;

use super::conditions::Condition;
use super::locate::Location;
use super::transport::Connections;
use crate::admission::{Operation, Review};
use crate::cache::{Object, Snapshot};
use crate::catalog::Resource;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub name: Name,
    pub client_config: Location,
    rules: Vec<Rule>,
    failure_policy: Name,
    match_policy: Name,
    reinvocation_policy: Name,
    namespace_selector: Selector,
    object_selector: Selector,
    pub match_conditions: Vec<Condition>,
    pub timeout_seconds: Option<u64>,
    #[serde(deserialize_with = "null_as_default")]
    pub admission_review_versions: Vec<Name>,
    #[serde(skip)]
    pub connections: Connections,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<Name>,
    api_groups: Vec<Name>,
    api_versions: Vec<Name>,
    resources: Vec<Name>,
    scope: Name,
}

impl Operation {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl Rule {
    fn covers(&self, operation: Operation, resource: &Resource, subresource: &str) -> bool {
        let kind = &resource.kind;
        let is = |pattern: &str, word: &str| pattern == word || pattern == "*";
        let lists = |list: &[Name], word: &str| list.iter().any(|pattern| is(pattern, word));
        // Unlike in a role, `*` leaves subresources out, and `pods/*` takes the pod itself in.
        let names_it = |pattern: &Name| {
            let (plural, part) = pattern.split_once('/').unwrap_or((pattern, ""));
            is(plural, &kind.plural) && is(part, subresource)
        };
        self.resources.iter().any(names_it)
            && lists(&self.operations, operation.word())
            && lists(&self.api_groups, &kind.group)
            && lists(&self.api_versions, &kind.version)
            && self.scope != if kind.namespaced { "Cluster" } else { "Namespaced" }
    }
}

impl Hook {
    pub fn all_in(configuration: &Object) -> Vec<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Configuration {
            webhooks: Vec<Hook>,
        }
        let parsed = configuration.project::<Configuration>();
        if parsed.is_none() {
            tracing::error!(name = %configuration.key, "a webhook configuration cannot be read, and is not applied");
        }
        parsed.unwrap_or_default().webhooks
    }

    pub fn ignores_failure(&self) -> bool {
        self.failure_policy == "Ignore"
    }

    pub fn wants_reinvocation(&self) -> bool {
        self.reinvocation_policy == "IfNeeded"
    }

    pub fn covers(&self, operation: Operation, resource: &Resource, subresource: &str) -> bool {
        self.rules.iter().any(|rule| rule.covers(operation, resource, subresource))
    }

    /// The version in which the hook wants to see this write, if its rules and selectors take it in at all.
    pub fn version_for<'a>(
        &self,
        snapshot: &'a Snapshot,
        review: &Review<'a>,
        object: Option<&Value>,
    ) -> Option<&'a Resource> {
        let covered = |resource: &&Resource| self.covers(review.operation, resource, review.subresource);
        let equivalents = || {
            let versions = snapshot.catalog.versions_of(review.resource).map(Arc::as_ref);
            versions.filter(|other| self.match_policy != "Exact" && !other.is_legacy_definition()).find(covered)
        };
        let version = Some(review.resource).filter(covered).or_else(equivalents)?;

        let matches = |selector: &Selector, object: &Value| {
            let labels = object["metadata"]["labels"].entries().map(|(key, value)| (key.as_str(), value.text()));
            selector.is_empty() || selector.matches(&labels.collect::<Labels>())
        };
        let in_namespace = match object.or(review.old) {
            Some(namespace) if review.resource.is(&kinds::NAMESPACE) => matches(&self.namespace_selector, namespace),
            _ => self.selects_namespace(snapshot, review.namespace),
        };
        // The old version counts too, or removing a label would get a change past the hook.
        let is_selected = object.into_iter().chain(review.old).any(|version| matches(&self.object_selector, version));
        (in_namespace && is_selected).then_some(version)
    }

    /// What lies in no namespace is always selected.
    pub fn selects_namespace(&self, snapshot: &Snapshot, namespace: &str) -> bool {
        let stored = || snapshot.get(&kinds::NAMESPACE, "", namespace);
        self.namespace_selector.is_empty()
            || stored().is_none_or(|stored| self.namespace_selector.matches(&stored.labels))
    }
}
