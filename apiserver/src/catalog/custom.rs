//! The resources that a CustomResourceDefinition adds.

use std::sync::{Arc, OnceLock};

use kelpie_api::json::Json;
use kelpie_api::{Kind, Name};
use kelpie_fields::FieldValidation;
use kelpie_fields::definition::{self, Version};
use kelpie_kinds::Part;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Backing, Resource, version_rank};
use crate::cache::Object;
use crate::conversion::Converter;

pub struct Definition {
    pub object: Arc<Object>,
    pub storage_api_version: String,
    /// `None` if versions differ only in name.
    pub converter: Option<Converter>,
    /// Compiled when first used: a schema can be a megabyte, and the cache must not wait for that.
    versions: OnceLock<Vec<Version>>,
}

/// The little of a definition that routing needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    group: Name,
    scope: Name,
    names: Names,
    versions: Vec<VersionOutline>,
    conversion: Conversion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conversion {
    webhook: Option<Converter>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    plural: Name,
    singular: Name,
    kind: Name,
    list_kind: Name,
    short_names: Vec<Name>,
    categories: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VersionOutline {
    name: Name,
    served: bool,
    storage: bool,
}

impl Definition {
    /// One for each served version, the preferred one first. None if the definition cannot be read.
    pub fn resources(object: &Arc<Object>) -> Vec<Arc<Resource>> {
        let Spec { group, scope, names, mut versions, conversion } =
            object.project::<Outline>().unwrap_or_default().spec;
        let Some(storage) = versions.iter().find(|version| version.storage) else { return Vec::new() };
        let storage_api_version = format!("{group}/{}", storage.name);
        let definition = Arc::new(Self {
            object: object.clone(),
            storage_api_version,
            converter: conversion.webhook,
            versions: OnceLock::new(),
        });
        // Objects that are not served could not be deleted, and would come back with the next definition.
        let must_serve = object.terminating && !versions.iter().any(|version| version.served);
        versions.retain(|version| version.served || (must_serve && version.storage));
        versions.sort_by_key(|version| version_rank(&version.name));
        let resource = |version: VersionOutline| {
            let kind = Kind {
                group: group.clone(),
                version: version.name,
                kind: names.kind.clone(),
                plural: names.plural.clone(),
                namespaced: scope == "Namespaced",
            };
            Arc::new(Resource {
                singular: names.singular.clone(),
                list_kind: names.list_kind.clone(),
                short_names: names.short_names.clone(),
                categories: names.categories.clone(),
                ..Resource::new(kind, Backing::Custom(definition.clone()))
            })
        };
        versions.into_iter().map(resource).collect()
    }

    /// Prunes and defaults an object of the storage version.
    pub fn prune_stored(&self, object: &mut Value) {
        if let Some(version) = self.version(Kind::split_api_version(&self.storage_api_version).1) {
            prune(version, object);
        }
    }

    pub(super) fn version(&self, name: &str) -> Option<&Version> {
        let versions = self.versions.get_or_init(|| definition::versions(&self.object.lean_value()));
        versions.iter().find(|version| version.kind.version == name)
    }
}

/// Also sets defaults. It refuses nothing: an object that today's schema dislikes must still be readable.
pub(super) fn prune(version: &Version, object: &mut Value) {
    let _ = version.schema.conform(object, FieldValidation::Ignore, &mut Vec::new());
}

pub(super) fn prepare_create(version: &Version, object: &mut Value) {
    if version.has_status {
        object.remove("status");
    }
    *object.member_mut("metadata").member_mut("generation") = json!(1);
}

pub(super) fn prepare_update(version: &Version, part: Part, new: &mut Value, old: &Value) {
    let set_status = |object: &mut Value, status: Option<Value>| match status {
        Some(status) => *object.member_mut("status") = status,
        None => drop(object.remove("status")),
    };
    if part == Part::Status {
        let mut written = std::mem::replace(new, old.clone());
        set_status(new, written.remove("status"));
        if let Some(entries) = written.member_mut("metadata").remove("managedFields") {
            *new.member_mut("metadata").member_mut("managedFields") = entries;
        }
        return;
    }
    if version.has_status {
        set_status(new, old.get("status").cloned());
    }
    let is_content = |(key, _): &(&String, &Value)| *key != "metadata";
    if new.entries().filter(is_content).ne(old.entries().filter(is_content)) {
        *new.member_mut("metadata").member_mut("generation") = json!(old["metadata"]["generation"].int() + 1);
    }
}
