//! The schemas of custom kinds, and what they do to objects.

mod format;
mod limits;
mod node;
mod prune;
mod rules;
mod validate;

use std::sync::OnceLock;

use foldhash::HashMap;
use kelpie_api::json::Json;
use kelpie_api::schema::ListMerge;
use kelpie_api::{Cause, CauseKind, FieldPath};
use serde_json::Value;

pub use self::node::Node;
pub use self::rules::{Rule, relative_path};
use crate::conform::{Conformer, Mode};
use crate::definition::{ScalePaths, field_at};
use crate::faults::Faults;
use crate::managed::equal_apart_from;
use crate::shape::Shape;

/// One version of a CustomResourceDefinition.
pub struct Custom {
    /// Its `openAPIV3Schema`. Text is a fraction of the size of a tree, and many versions are never used.
    pub source: String,
    pub has_status: bool,
    scale: Option<ScalePaths>,
    root: OnceLock<Node>,
}

impl Custom {
    pub fn new(schema: &Value, has_status: bool, scale: Option<ScalePaths>) -> Self {
        Self { source: schema.to_string(), has_status, scale, root: OnceLock::new() }
    }

    pub fn schema(&self) -> Value {
        self.source.parse().unwrap_or_default()
    }

    pub fn root(&self) -> &Node {
        self.root.get_or_init(|| Node::root(&self.schema()))
    }

    pub fn conform(&self, conformer: &mut Conformer, object: &mut Value) -> Result<(), String> {
        if conformer.mode == Mode::Intent {
            return prune::prune(conformer, self.root(), object, &FieldPath::Root);
        }
        if object["metadata"].is_null() {
            object.member_mut("metadata").object_mut();
        }
        prune::prune(conformer, self.root(), object, &FieldPath::Root)?;
        prune::set_defaults(self.root(), object)
    }

    pub fn validate(&self, new: &Value, old: Option<&Value>) -> Vec<Cause> {
        let is_unchanged = old.is_some_and(|old| equal_apart_from("metadata", new, old));
        // No rule may keep a finalizer from being removed.
        if is_unchanged && !new["metadata"]["deletionTimestamp"].is_null() {
            return Vec::new();
        }
        let mut faults = Faults::default();
        if !is_unchanged {
            validate::value(self.root(), new, old, &FieldPath::Root, &mut faults);
            self.scale.iter().for_each(|paths| validate_scale(paths, new, &mut faults));
        }
        rules::check(self.root(), new, old, is_unchanged, &FieldPath::Root, &mut faults);
        faults.into_causes()
    }
}

/// Checks that a node's default is a value that the node would keep and accept.
pub fn validate_default(node: &Node, path: &FieldPath<'_>, faults: &mut Faults) {
    let Some(default) = &node.default else { return };
    let (mut conformer, mut value) = (Conformer::new(Mode::Whole), default.clone());
    let conformed = prune::prune(&mut conformer, node, &mut value, path);
    if let Err(problem) = conformed.and_then(|()| prune::set_defaults(node, &mut value)) {
        return faults.invalid(path, default, &problem);
    }
    if !conformer.into_unknown().is_empty() {
        faults.invalid(path, default, "must not have unknown fields");
    }
    let before = faults.len();
    validate::value(node, &value, None, path, faults);
    if faults.len() == before {
        rules::check_each(node, &value, path, faults);
    }
}

fn validate_scale(paths: &ScalePaths, object: &Value, faults: &mut Faults) {
    for path in [&paths.spec_replicas, &paths.status_replicas] {
        let count = field_at(object, path);
        if !count.is_null() && !count.as_i64().is_some_and(|count| (0..=i32::MAX.into()).contains(&count)) {
            faults.add(CauseKind::Invalid, path, Some(count), "should be a non-negative integer that fits in 32 bits");
        }
    }
    if let Some(path) = &paths.label_selector {
        let selector = field_at(object, path);
        if !selector.is_null() && !selector.is_string() {
            faults.add(CauseKind::Invalid, path, Some(selector), "should be a string");
        }
    }
}

/// Each item of a list with its earlier self. Only the items of a keyed list have one.
fn correlate<'v>(node: &Node, items: &'v [Value], old: Option<&'v Value>) -> Vec<(&'v Value, Option<&'v Value>)> {
    let shape = Shape::Custom(node);
    let old = old.filter(|_| matches!(node.list_merge, ListMerge::Keyed(_))).map_or(&[][..], Json::items);
    let earlier: HashMap<String, &Value> = old.iter().map(|item| (shape.identity(item), item)).collect();
    let find = |item| if earlier.is_empty() { None } else { earlier.get(&shape.identity(item)).copied() };
    items.iter().map(|item| (item, find(item))).collect()
}
