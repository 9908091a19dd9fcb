//! JSON patch (RFC 6902), with upstream's leniencies and with bounds on what a small patch can cause.

use json_patch::{AddOperation, PatchOperation};
use kelpie_api::{Status, json, manifest};
use serde::Deserialize;
use serde_json::Value;

const MAX_OPERATIONS: usize = 10_000;
/// Each copy can double the object. This is the memory, roughly, that all of a patch's may take.
const MAX_COPIED_BYTES: usize = 16 << 20;
/// An insertion or removal moves the rest of its list. This many moved items take a fraction of a second.
const MAX_SHIFTED_ITEMS: usize = 100_000_000;

pub fn parse(body: &Value) -> Result<Vec<PatchOperation>, Status> {
    let unreadable = |problem: &str| Status::bad_request(format!("error decoding patch: {problem}"));
    let operations = body.as_array().ok_or_else(|| unreadable("a JSON patch must be a list of operations"))?;
    if operations.len() > MAX_OPERATIONS {
        let message = format!("a JSON patch may have {MAX_OPERATIONS} operations, and this has {}", operations.len());
        return Err(Status::new(413, "RequestEntityTooLarge", message));
    }
    let read = |(index, operation)| {
        PatchOperation::deserialize(operation).map_err(|_| {
            unreadable(&format!("operation {index} needs a known op, a path that starts with /, and its value or from"))
        })
    };
    operations.iter().enumerate().map(read).collect()
}

/// On an error the object is left half patched.
pub fn apply(operations: &[PatchOperation], object: &mut Value) -> Result<(), Status> {
    let mut spent = Spent::default();
    for (index, operation) in operations.iter().enumerate() {
        spent.charge(operation, object).and_then(|()| apply_one(operation, object)).map_err(|problem| {
            let path = operation.path().as_str();
            Status::new(422, "Invalid", format!("operation {index} of the JSON patch failed at {path:.300}: {problem}"))
        })?;
    }
    Ok(())
}

fn apply_one(operation: &PatchOperation, object: &mut Value) -> Result<(), String> {
    let parent = operation.path().parent().and_then(|parent| object.pointer(parent.as_str()));
    let is_missing_member = parent.is_some_and(Value::is_object) && object.pointer(operation.path().as_str()).is_none();
    let result = match operation {
        // Clients rely on both: kopf tests for absence with null, and charts replace what may not be there.
        PatchOperation::Test(test) if is_missing_member && test.value.is_null() => Ok(()),
        PatchOperation::Replace(replace) if is_missing_member => {
            let add = AddOperation { path: replace.path.clone(), value: replace.value.clone() };
            json_patch::patch_unsafe(object, &[PatchOperation::Add(add)])
        }
        _ => json_patch::patch_unsafe(object, std::slice::from_ref(operation)),
    };
    result.map_err(|error| error.kind.to_string())
}

#[derive(Default)]
struct Spent {
    copied_bytes: usize,
    shifted_items: usize,
}

impl Spent {
    fn charge(&mut self, operation: &PatchOperation, object: &Value) -> Result<(), String> {
        let path = operation.path();
        let (from, given) = match operation {
            PatchOperation::Add(add) => (None, Some(&add.value)),
            PatchOperation::Replace(replace) => (None, Some(&replace.value)),
            PatchOperation::Copy(copy) => (Some(&copy.from), None),
            PatchOperation::Move(moved) => (Some(&moved.from), None),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => (None, None),
        };
        let taken = from.and_then(|from| object.pointer(from.as_str()));
        self.copied_bytes += taken.map_or(0, weight);
        for end in from.map(|from| from.as_ptr()).into_iter().chain([path]) {
            let list = end.parent().and_then(|parent| object.pointer(parent.as_str())?.as_array());
            self.shifted_items += list.map_or(0, Vec::len);
        }
        let depth = given.or(taken).map_or(0, |value| path.count() + json::depth(value));
        if self.copied_bytes > MAX_COPIED_BYTES || self.shifted_items > MAX_SHIFTED_ITEMS {
            Err("the patch copies or moves too much".into())
        } else if depth > manifest::MAX_DEPTH {
            Err(format!("values would be nested more than {} levels deep", manifest::MAX_DEPTH))
        } else {
            Ok(())
        }
    }
}

/// About how much memory a value takes.
pub fn weight(value: &Value) -> usize {
    const MAP_NODE_BYTES: usize = 640;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(members) => {
                MAP_NODE_BYTES + members.iter().map(|(key, member)| key.len() + weight(member)).sum::<usize>()
            }
            _ => 0,
        }
}
