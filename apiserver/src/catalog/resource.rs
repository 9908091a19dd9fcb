//! One version of one resource: its names, verbs and subresources.

use std::sync::Arc;

use kelpie_api::{Kind, Name, Status, kinds};
use kelpie_fields::Schema;
use kelpie_kinds::{BuiltIn, Part};

use super::Definition;
use crate::access;
use crate::cache::TableName;
use crate::usage::{NODE_METRICS, POD_METRICS};

pub const SCALE: Kind = Kind::namespaced("autoscaling", "v1", "Scale", "scales");
pub const BINDING: Kind = Kind::namespaced("", "v1", "Binding", "bindings");
pub const EVICTION: Kind = Kind::namespaced("policy", "v1", "Eviction", "evictions");
pub const TOKEN_REQUEST: Kind = Kind::namespaced("authentication.k8s.io", "v1", "TokenRequest", "tokenrequests");
/// The form of definition that upstream has dropped and tutorials still use.
const LEGACY_DEFINITION: Kind =
    Kind::cluster("apiextensions.k8s.io", "v1beta1", "CustomResourceDefinition", "customresourcedefinitions");

pub struct Resource {
    pub kind: Kind,
    pub api_version: String,
    pub table: TableName,
    pub singular: Name,
    pub list_kind: Name,
    pub short_names: Vec<Name>,
    pub categories: Vec<Name>,
    pub backing: Backing,
}

/// Where a resource's rules and objects come from.
pub enum Backing {
    BuiltIn(&'static BuiltIn),
    Custom(Arc<Definition>),
    /// A question to [`crate::access`], which is answered and not stored.
    Review,
    /// The older spelling of `pods/binding`.
    Binding,
    /// Made on request from [`crate::usage`].
    Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresource {
    /// The object itself, of which a write may change one part.
    Part(Part),
    Scale,
    Binding,
    Eviction,
    Token,
}

impl Subresource {
    const ALL: [(&str, Self); 8] = [
        ("binding", Self::Binding),
        ("ephemeralcontainers", Self::Part(Part::EphemeralContainers)),
        ("eviction", Self::Eviction),
        ("finalize", Self::Part(Part::Finalize)),
        ("resize", Self::Part(Part::Resize)),
        ("scale", Self::Scale),
        ("status", Self::Part(Part::Status)),
        ("token", Self::Token),
    ];

    /// The kind of its bodies, unless that is the resource's own.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Part(_) => None,
            Self::Scale => Some(SCALE),
            Self::Binding => Some(BINDING),
            Self::Eviction => Some(EVICTION),
            Self::Token => Some(TOKEN_REQUEST),
        }
    }

    pub fn verbs(self) -> &'static [&'static str] {
        match self {
            Self::Part(Part::Finalize) => &["update"],
            Self::Part(_) | Self::Scale => &["get", "patch", "update"],
            Self::Binding | Self::Eviction | Self::Token => &["create"],
        }
    }
}

impl Resource {
    pub(super) fn new(kind: Kind, backing: Backing) -> Self {
        Self {
            api_version: kind.api_version(),
            table: TableName::of(&kind),
            singular: kind.kind.to_lowercase().into(),
            list_kind: format!("{}List", kind.kind).into(),
            short_names: Vec::new(),
            categories: Vec::new(),
            kind,
            backing,
        }
    }

    pub(super) fn built_in() -> impl Iterator<Item = Self> {
        let names = |names: &[&str]| names.iter().map(Name::new).collect();
        let stored = move |kind: Kind, rules: &'static BuiltIn| Self {
            table: TableName::of(rules.stored_as.as_ref().unwrap_or(&kind)),
            short_names: names(rules.short_names),
            categories: names(rules.categories),
            ..Self::new(kind, Backing::BuiltIn(rules))
        };
        let definitions = kelpie_kinds::all().iter().filter(|rules| rules.kind == kinds::CUSTOM_RESOURCE_DEFINITION);
        (kelpie_kinds::all().iter().map(move |rules| stored(rules.kind.clone(), rules)))
            .chain(definitions.map(move |rules| stored(LEGACY_DEFINITION, rules)))
            .chain(access::REVIEWS.into_iter().map(|kind| Self::new(kind, Backing::Review)))
            .chain([Self::new(BINDING, Backing::Binding)])
            .chain(
                [NODE_METRICS, POD_METRICS]
                    .map(|kind| Self { singular: Name::default(), ..Self::new(kind, Backing::Metrics) }),
            )
    }

    /// Whether this is a version of a built-in kind. No definition can claim such a table.
    pub fn is(&self, kind: &Kind) -> bool {
        self.table.is(kind)
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.backing, Backing::BuiltIn(_) | Backing::Custom(_))
    }

    /// Whether it is another view of a built-in kind that is stored in a different form.
    pub fn is_alias(&self) -> bool {
        matches!(self.backing, Backing::BuiltIn(rules) if rules.stored_as.is_some()) || self.is_legacy_definition()
    }

    pub fn is_legacy_definition(&self) -> bool {
        self.kind == LEGACY_DEFINITION
    }

    pub fn definition(&self) -> Option<&Arc<Definition>> {
        match &self.backing {
            Backing::Custom(definition) => Some(definition),
            _ => None,
        }
    }

    pub fn verbs(&self) -> &'static [&'static str] {
        match self.backing {
            Backing::Review | Backing::Binding => &["create"],
            Backing::Metrics => &["get", "list"],
            _ if self.is(&kinds::NAMESPACE) => &["create", "delete", "get", "list", "patch", "update", "watch"],
            _ => &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
        }
    }

    pub fn subresources(&self) -> Vec<(&'static str, Subresource)> {
        Subresource::ALL.into_iter().filter(|&(_, subresource)| self.has(subresource)).collect()
    }

    /// What a path's subresource (empty for the object itself) stands for, if it takes this verb.
    pub fn endpoint(&self, subresource: &str, verb: &str) -> Result<Subresource, Status> {
        let (found, verbs) = if subresource.is_empty() {
            (Subresource::Part(Part::Main), self.verbs())
        } else {
            let found = Subresource::ALL.into_iter().find(|&(name, found)| name == subresource && self.has(found));
            let (_, found) = found.ok_or_else(super::no_such_resource)?;
            (found, found.verbs())
        };
        if verbs.contains(&verb) { Ok(found) } else { Err(super::no_such_method()) }
    }

    fn has(&self, subresource: Subresource) -> bool {
        match (subresource, &self.backing) {
            (Subresource::Part(part), Backing::BuiltIn(rules)) => rules.parts().contains(&part),
            (Subresource::Part(part), _) => {
                part == Part::Status && self.custom().is_some_and(|custom| custom.has_status)
            }
            (Subresource::Scale, _) => self.replicas_path().is_some(),
            (Subresource::Binding | Subresource::Eviction, _) => self.is(&kinds::POD),
            (Subresource::Token, _) => self.is(&kinds::SERVICE_ACCOUNT),
        }
    }

    pub fn schema(&self) -> Result<Schema, Status> {
        match self.custom() {
            Some(custom) => Ok(custom.schema.clone()),
            None => Schema::builtin(&self.api_version, &self.kind.kind).ok_or_else(|| no_schema(&self.kind)),
        }
    }
}

/// The schema of a built-in kind.
pub fn schema_of(kind: Kind) -> Result<Schema, Status> {
    Schema::builtin(&kind.api_version(), &kind.kind).ok_or_else(|| no_schema(&kind))
}

fn no_schema(kind: &Kind) -> Status {
    Status::internal(format_args!("{kind} has no usable schema in version {}", kind.version))
}
