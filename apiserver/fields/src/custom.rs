//! The schemas of custom kinds, and what they do to objects.

mod node;
mod prune;

use std::sync::OnceLock;

use kelpie_api::FieldPath;
use kelpie_api::json::Json;
use serde_json::Value;

pub use self::node::Node;
use crate::conform::{Conformer, Mode};

/// One version of a CustomResourceDefinition.
pub struct Custom {
    /// Its `openAPIV3Schema`. Text is a tenth the size of a tree, and many versions are never used.
    pub source: String,
    pub has_status: bool,
    root: OnceLock<Node>,
}

impl Custom {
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

    pub fn apply_defaults(&self, object: &mut Value) {
        // An object that its defaults would blow up is still shown, with as many as fit.
        let _ = prune::set_defaults(self.root(), object);
    }
}
