//! What is served: the built-in kinds, and those that CustomResourceDefinitions add.

mod custom;
mod resource;
mod rules;

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock, OnceLock};

use imbl::OrdMap;
use kelpie_api::{Name, Status};
use kelpie_fields::openapi::{self, OpenApi};

pub use self::custom::Definition;
pub use self::resource::{BINDING, Backing, EVICTION, Resource, SCALE, Subresource, TOKEN_REQUEST, schema_of};
use crate::cache::Object;

/// Within a group, preferred versions come first.
static BUILT_IN: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
    let mut resources: Vec<_> = Resource::built_in().map(Arc::new).collect();
    resources.sort_by_cached_key(|resource| version_rank(&resource.kind.version));
    resources
});

/// Part of a [`crate::cache::Snapshot`], so a kind is served from the very revision that defines it.
#[derive(Default)]
pub struct Catalog {
    /// The served versions of each definition, by its name, the preferred one first.
    custom: OrdMap<Name, Arc<[Arc<Resource>]>>,
    openapi: OnceLock<OpenApi>,
}

impl Catalog {
    pub fn built_in() -> Arc<Self> {
        Arc::default()
    }

    /// This catalog after a definition was written or removed.
    pub fn with_definition(&self, name: &Name, definition: Option<&Arc<Object>>) -> Self {
        let mut custom = self.custom.clone();
        match definition {
            Some(definition) => custom.insert(name.clone(), Definition::resources(definition).into()),
            None => custom.remove(name),
        };
        Self { custom, openapi: OnceLock::new() }
    }

    /// An empty version means the preferred one.
    pub fn find(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Resource>> {
        let wanted = |resource: &&Arc<Resource>| {
            let kind = &resource.kind;
            kind.plural == plural && kind.group == group && (version.is_empty() || kind.version == version)
        };
        BUILT_IN
            .iter()
            .find(wanted)
            .or_else(|| self.custom.get(format!("{plural}.{group}").as_str())?.iter().find(wanted))
    }

    /// Every version of every resource, built-in ones first.
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        BUILT_IN.iter().chain(self.custom.values().flat_map(|versions| versions.iter()))
    }

    /// Every version in which the objects of a resource are served.
    pub fn versions_of<'a>(&'a self, resource: &'a Resource) -> impl Iterator<Item = &'a Arc<Resource>> {
        let custom = resource.definition().and_then(|definition| self.custom.get(&definition.object.key.name));
        custom.map_or(&BUILT_IN[..], Arc::as_ref).iter().filter(|other| other.table == resource.table)
    }

    /// Each stored kind once, in its preferred version.
    pub fn stored(&self) -> impl Iterator<Item = &Arc<Resource>> {
        let built_in = BUILT_IN.iter().filter(|resource| resource.is_stored() && !resource.is_alias());
        built_in.chain(self.custom.values().filter_map(|versions| versions.first()))
    }

    pub fn openapi(&self) -> &OpenApi {
        let describe = |resource: &Arc<Resource>| {
            let subresources = resource.subresources().into_iter().filter_map(|(name, subresource)| {
                Some((name.to_owned(), subresource.kind().map_or_else(|| resource.schema(), schema_of).ok()?))
            });
            Some(openapi::Resource {
                kind: resource.kind.clone(),
                schema: resource.schema().ok()?,
                verbs: resource.verbs().iter().map(|&verb| verb.to_owned()).collect(),
                subresources: subresources.collect(),
            })
        };
        self.openapi.get_or_init(|| OpenApi::new(self.resources().filter_map(describe).collect()))
    }
}

/// The answer to a path that names nothing.
pub fn no_such_resource() -> Status {
    let mut status = Status::new(404, "NotFound", "the server could not find the requested resource");
    status.details = Some(Box::default());
    status
}

pub fn no_such_method() -> Status {
    let mut status =
        Status::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource");
    status.details = Some(Box::default());
    status
}

/// Sorts versions by preference: stable, beta, alpha, each with the highest number first; then the rest by name.
pub fn version_rank(version: &str) -> (u8, Reverse<(u64, u64)>, Name) {
    let parse = || {
        let numbered = version.strip_prefix('v')?;
        let unstable = |(stage, word)| numbered.split_once(word).map(|(major, minor)| (stage, major, minor));
        let (stage, major, minor) =
            [(1, "beta"), (2, "alpha")].into_iter().find_map(unstable).unwrap_or((0, numbered, "0"));
        Some((stage, (major.parse().ok()?, minor.parse().ok()?)))
    };
    let (stage, numbers) = parse().unwrap_or((3, (0, 0)));
    (stage, Reverse(numbers), version.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_clients_expect() {
        let want = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "foo1", "foo10"];
        let mut versions = want;
        versions.sort_unstable();
        versions.sort_by_key(|version| version_rank(version));
        assert_eq!(versions, want);
    }

    #[test]
    fn each_table_is_listed_once_in_its_preferred_version() {
        let catalog = Catalog::default();
        let mut tables: Vec<_> = catalog.stored().map(|resource| &resource.table).collect();
        let count = tables.len();
        tables.sort();
        tables.dedup();
        assert_eq!(tables.len(), count);
        assert_eq!(catalog.find("autoscaling", "", "horizontalpodautoscalers").unwrap().kind.version, "v2");
    }
}
