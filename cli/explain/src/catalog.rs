//! The kinds that a cluster stores, and the names that people call them by.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::Value;

use crate::Error;
use crate::nearest::nearest;

/// Their bodies are large or secret, and say nothing about health.
const METADATA_ONLY: [Kind; 8] = [
    kinds::SECRET,
    kinds::CONFIG_MAP,
    kinds::CONTROLLER_REVISION,
    kinds::CUSTOM_RESOURCE_DEFINITION,
    kinds::ENDPOINTS,
    kinds::LEASE,
    kinds::ROLE,
    kinds::CLUSTER_ROLE,
];

pub fn needs_only_metadata(kind: &Kind) -> bool {
    METADATA_ONLY.iter().any(|other| other.is(kind))
}

/// The part of a kind that explanations read.
pub fn field_selector(kind: &Kind) -> &'static str {
    if kind.is(&kinds::EVENT) { "type=Warning" } else { "" }
}

/// In the server's order, which settles a name that two groups share.
pub struct Catalog(Vec<Entry>);

struct Entry {
    kind: Arc<Kind>,
    /// In lower case; the singular comes first.
    names: Vec<String>,
}

impl Catalog {
    /// From aggregated discovery documents. Each kind is kept once, in its preferred version.
    pub fn new(documents: &[Value]) -> Self {
        let mut entries: Vec<Entry> = Vec::new();
        for group in documents.iter().flat_map(|document| document["items"].items()) {
            for version in group["versions"].items() {
                for resource in version["resources"].items() {
                    let kind = Kind {
                        group: group["metadata"]["name"].text().into(),
                        version: version["version"].text().into(),
                        kind: resource["responseKind"]["kind"].text().into(),
                        plural: resource["resource"].text().into(),
                        namespaced: resource["scope"] == "Namespaced",
                    };
                    let is_stored = resource["verbs"].items().iter().any(|verb| verb == "watch");
                    if is_stored && !entries.iter().any(|entry| entry.kind.is(&kind)) {
                        let names = [&kind.kind, resource["singularResource"].text(), &kind.plural].into_iter();
                        let names = names.chain(resource["shortNames"].items().iter().map(Json::text));
                        entries.push(Entry { names: names.map(str::to_lowercase).collect(), kind: kind.into() });
                    }
                }
            }
        }
        Self(entries)
    }

    /// Leaves out `events.k8s.io`, which shows the core group's Events a second time.
    pub fn kinds(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.0.iter().map(|entry| &entry.kind).filter(|kind| kind.group != "events.k8s.io")
    }

    /// Takes what kubectl takes: `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn resolve(&self, typed: &str) -> Result<Arc<Kind>, Error> {
        let lower = typed.to_lowercase();
        let (name, suffix) = lower.split_once('.').unwrap_or((&lower, ""));
        let is_in_group = |entry: &&Entry| {
            let Kind { group, version, .. } = &*entry.kind;
            suffix.is_empty()
                || suffix == group
                || suffix.trim_end_matches('.') == format!("{version}.{group}").trim_end_matches('.')
        };
        let called = |name: &str, entry: &Entry| entry.names.iter().any(|known| known == name);
        if let Some(entry) = self.0.iter().filter(is_in_group).find(|entry| called(name, entry)) {
            return Ok(entry.kind.clone());
        }
        let meant = nearest(name, self.0.iter().flat_map(|entry| &entry.names).map(String::as_str));
        let hint = match meant.and_then(|meant| self.0.iter().find(|entry| called(meant, entry))) {
            Some(entry) if suffix.is_empty() => format!("did you mean {}?", entry.names[0]),
            Some(entry) => format!("did you mean {}?", entry.kind),
            None => "`kubectl api-resources` lists them".to_owned(),
        };
        Err(Error::NotFound(format!("the cluster stores no kind called {typed:?}; {hint}")))
    }
}
