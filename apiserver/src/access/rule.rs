//! One rule of a role.

use kelpie_api::Name;
use kelpie_api::json::null_as_default;
use serde::{Deserialize, Serialize};

use super::Attributes;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(deserialize_with = "null_as_default")]
    pub verbs: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<Name>,
    /// `pods`, `pods/log`, `*/scale` or `*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Name>,
    /// Empty means all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<Name>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<Name>,
}

/// The least that a rule can grant. A `*` in it is matched only by a `*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right<'a> {
    /// No name means every object.
    Resource {
        group: &'a str,
        plural: &'a str,
        subresource: &'a str,
        name: Option<&'a str>,
        verb: &'a str,
    },
    Path {
        path: &'a str,
        verb: &'a str,
    },
}

impl Rule {
    pub fn allows(&self, attributes: &Attributes) -> bool {
        self.grants(match *attributes {
            Attributes::Path { verb, path } => Right::Path { path, verb },
            Attributes::Resource { verb, target, .. } => Right::Resource {
                group: &target.group,
                plural: &target.plural,
                subresource: &target.subresource,
                name: Some(&target.name),
                verb,
            },
        })
    }

    pub fn grants(&self, right: Right) -> bool {
        let lists = |list: &[Name], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
        match right {
            Right::Path { path, verb } => {
                let matches = |pattern: &Name| {
                    pattern == path || (pattern.ends_with('*') && path.starts_with(pattern.trim_end_matches('*')))
                };
                lists(&self.verbs, verb) && self.paths.iter().any(matches)
            }
            Right::Resource { group, plural, subresource, name, verb } => {
                let matches = |pattern: &Name| match pattern.split_once('/') {
                    Some((parent, part)) => {
                        !part.is_empty() && part == subresource && (parent == "*" || parent == plural)
                    }
                    None => pattern == "*" || (pattern == plural && subresource.is_empty()),
                };
                let names = &self.resource_names;
                lists(&self.verbs, verb)
                    && lists(&self.api_groups, group)
                    && self.resources.iter().any(matches)
                    && (names.is_empty() || names.iter().any(|listed| Some(listed.as_str()) == name))
            }
        }
    }

    /// Every combination of what the rule lists. A short rule can have very many.
    pub fn rights(&self) -> impl Iterator<Item = Right<'_>> {
        let verbs = || self.verbs.iter().map(Name::as_str);
        let names = || {
            let listed = self.resource_names.iter().map(|name| Some(name.as_str()));
            listed.chain(self.resource_names.is_empty().then_some(None))
        };
        let on_resources = self.api_groups.iter().flat_map(move |group| {
            self.resources.iter().flat_map(move |resource| {
                let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                let right = move |name, verb| Right::Resource { group, plural, subresource, name, verb };
                names().flat_map(move |name| verbs().map(move |verb| right(name, verb)))
            })
        });
        on_resources.chain(self.paths.iter().flat_map(move |path| verbs().map(move |verb| Right::Path { path, verb })))
    }
}
