//! Sets of paths, held in the very form in which `fieldsV1` stores them, so that no write converts any.
//!
//! A set is a tree of objects. Each key is a step: `f:name` to a member, `k:{...}` to the list item with
//! those keys, `v:...` to the item with that value. A path is in the set if its node is empty or has `.`.

use kelpie_api::json::Json;
use serde_json::{Map, Value};

type Node = Map<String, Value>;

const ITSELF: &str = ".";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet(Node);

/// The step to a member.
pub fn member(name: &str) -> String {
    ["f:", name].concat()
}

/// Whether the path to a node is itself in the set, and not only paths below it.
pub fn is_present(node: &Value) -> bool {
    node.as_object().is_some_and(|node| node.is_empty() || node.contains_key(ITSELF))
}

/// Marks a node as present or not, and tells whether it is worth keeping.
fn settle(node: &mut Node, is_present: bool) -> bool {
    let has_children = node.len() > usize::from(node.contains_key(ITSELF));
    if !(is_present && has_children) {
        node.remove(ITSELF);
    } else if !node.contains_key(ITSELF) {
        node.insert(ITSELF.into(), Value::Object(Node::new()));
    }
    is_present || has_children
}

impl FieldSet {
    /// Takes a set that this module wrote.
    pub fn from_stored(fields: Value) -> Self {
        if let Value::Object(node) = fields { Self(node) } else { Self::default() }
    }

    /// Checks a set that a client wrote, and respells its steps as this module does.
    pub fn from_client(fields: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (step, node) in fields.as_object()?.iter().filter(|(step, _)| *step != ITSELF) {
            let step = match step.split_at_checked(2)? {
                ("f:" | "i:", _) => step.clone(),
                (prefix @ ("k:" | "v:"), json) => format!("{prefix}{}", json.parse::<Value>().ok()?),
                _ => return None,
            };
            set.insert(|| step, is_present(node), Self::from_client(node)?);
        }
        Some(set)
    }

    pub fn into_value(self) -> Value {
        Value::Object(self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the path of one step if `is_present`, and the paths below it.
    pub fn insert(&mut self, step: impl FnOnce() -> String, is_present: bool, mut below: Self) {
        if settle(&mut below.0, is_present) {
            self.0.insert(step(), below.into_value());
        }
    }

    pub fn add(&mut self, other: Self) {
        for (step, theirs) in other.0 {
            match self.0.get_mut(&step) {
                Some(ours) if step != ITSELF => {
                    let present = is_present(ours) || is_present(&theirs);
                    let mut below = Self::from_stored(ours.take());
                    below.add(Self::from_stored(theirs));
                    settle(&mut below.0, present);
                    *ours = below.into_value();
                }
                _ => drop(self.0.insert(step, theirs)),
            }
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        fn subtract(ours: &mut Node, theirs: &Node) {
            ours.retain(|step, ours| match theirs.get(step) {
                Some(node @ Value::Object(theirs)) if step != ITSELF => {
                    let present = is_present(ours) && !is_present(node);
                    subtract(ours.object_mut(), theirs);
                    settle(ours.object_mut(), present)
                }
                _ => true,
            });
        }
        if !other.is_empty() {
            subtract(&mut self.0, &other.0);
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (mut only_ours, mut common) = (self.clone(), self.clone());
        only_ours.subtract(other);
        common.subtract(&only_ours);
        common
    }

    /// The first paths, as conflicts name them: `.spec.containers[name="web"].image`.
    pub fn paths(&self, most: usize) -> Vec<String> {
        fn collect(node: &Node, prefix: &str, most: usize, paths: &mut Vec<String>) {
            let steps = || node.iter().filter(|(step, _)| *step != ITSELF);
            let present = steps().filter(|(_, below)| is_present(below)).take(most - paths.len());
            paths.extend(present.map(|(step, _)| format!("{prefix}{}", describe(step))));
            for (step, below) in steps() {
                if let Some(below) = below.as_object().filter(|below| !below.is_empty() && paths.len() < most) {
                    collect(below, &format!("{prefix}{}", describe(step)), most, paths);
                }
            }
        }
        let mut paths = Vec::new();
        collect(&self.0, "", most, &mut paths);
        paths
    }
}

/// One step, as messages show it.
pub fn describe(step: &str) -> String {
    match step.split_at_checked(2).unwrap_or_default() {
        ("f:", name) => format!(".{name:.320}"),
        ("k:", keys) => {
            let keys: Value = keys.parse().unwrap_or_default();
            format!(
                "[{:.320}]",
                keys.entries().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
            )
        }
        ("v:", value) => format!("[={value:.320}]"),
        (_, index) => format!("[{index:.20}]"),
    }
}
