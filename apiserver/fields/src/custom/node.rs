//! A structural schema as a tree.

use std::collections::BTreeMap;

use kelpie_api::Name;
use kelpie_api::json::Json;
use kelpie_api::schema::ListMerge;
use serde_json::Value;

use super::limits::Limits;
use super::rules::Rule;

#[derive(Default)]
pub struct Node {
    /// The `type` keyword, which is empty if any will do.
    pub ty: Name,
    pub format: Name,
    pub int_or_string: bool,
    pub nullable: bool,
    pub preserves_unknown: bool,
    /// Whether it has `apiVersion`, `kind` and `metadata` of its own: the root, or an embedded resource.
    pub is_resource: bool,
    pub atomic: bool,
    pub list_merge: ListMerge,
    pub properties: BTreeMap<String, Node>,
    /// The schema of members that `properties` does not name.
    pub additional: Option<Box<Node>>,
    /// Whether it may have no members at all.
    pub is_closed: bool,
    pub items: Option<Box<Node>>,
    pub default: Option<Value>,
    /// Whether it or any node below it has a default.
    pub has_defaults: bool,
    /// Absent on the many nodes that only have a type.
    pub limits: Option<Box<Limits>>,
    pub rules: Vec<Rule>,
    /// Whether it or any node below it has rules.
    pub has_rules: bool,
}

impl Node {
    pub fn root(schema: &Value) -> Self {
        Self { is_resource: true, atomic: false, ..Self::new(schema) }
    }

    pub fn new(schema: &Value) -> Self {
        let child = |key| schema.get(key).map(|child| Box::new(Self::new(child)));
        let keys = schema["x-kubernetes-list-map-keys"].items();
        let mut node = Self {
            ty: schema["type"].text().into(),
            format: schema["format"].text().into(),
            int_or_string: schema["x-kubernetes-int-or-string"].is_true(),
            nullable: schema["nullable"].is_true(),
            preserves_unknown: schema["x-kubernetes-preserve-unknown-fields"].is_true(),
            is_resource: schema["x-kubernetes-embedded-resource"].is_true(),
            atomic: schema["x-kubernetes-map-type"] == "atomic",
            list_merge: match schema["x-kubernetes-list-type"].text() {
                "set" => ListMerge::Set,
                "map" => ListMerge::Keyed(keys.iter().map(|key| key.text().to_owned()).collect()),
                _ => ListMerge::Atomic,
            },
            properties: schema["properties"].entries().map(|(name, child)| (name.clone(), Self::new(child))).collect(),
            additional: child("additionalProperties"),
            is_closed: schema["additionalProperties"] == false,
            items: child("items"),
            default: schema.get("default").cloned(),
            limits: Limits::of(schema),
            rules: schema["x-kubernetes-validations"].items().iter().map(Rule::new).collect(),
            ..Self::default()
        };
        node.has_defaults = node.default.is_some() || node.children().any(|child| child.has_defaults);
        node.has_rules = !node.rules.is_empty() || node.children().any(|child| child.has_rules);
        node
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.properties.values().chain(self.additional.as_deref()).chain(self.items.as_deref())
    }

    pub fn member(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.additional.as_deref())
    }

    /// The value of a keyword that bounds a size, such as `maxItems`.
    pub fn bound(&self, keyword: &str) -> Option<u64> {
        self.limits.as_ref()?.keywords[keyword].as_u64()
    }

    /// The items of a keyword such as `required` or `enum`.
    pub fn listed(&self, keyword: &str) -> &[Value] {
        self.limits.as_ref().map_or(&[], |limits| limits.keywords[keyword].items())
    }

    /// Whether this is a member that every resource has, whatever its schema says.
    pub fn is_resource_field(&self, name: &str) -> bool {
        self.is_resource && matches!(name, "apiVersion" | "kind" | "metadata")
    }
}
