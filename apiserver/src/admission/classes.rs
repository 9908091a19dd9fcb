//! Storage and ingress classes: the default ones, and which claims may grow.

use std::cmp::Reverse;

use kelpie_api::json::Json;
use kelpie_api::{Kind, Meta, Name, kinds};
use serde::Deserialize;
use serde_json::{Value, json};

use super::limit_range::quantity;
use crate::cache::Snapshot;

/// How a claim named its class before there was a field.
const STORAGE_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub fn default_storage_class(snapshot: &Snapshot, claim: &mut Value) {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    fill_in(claim, "storageClassName", STORAGE_CLASS_ANNOTATION, || {
        default_class(snapshot, &kinds::STORAGE_CLASS, &marks)
    });
}

pub fn default_ingress_class(snapshot: &Snapshot, ingress: &mut Value) {
    let marks = ["ingressclass.kubernetes.io/is-default-class"];
    fill_in(ingress, "ingressClassName", "kubernetes.io/ingress.class", || {
        default_class(snapshot, &kinds::INGRESS_CLASS, &marks)
    });
}

/// An empty name is a choice too: of no class.
fn fill_in(object: &mut Value, field: &str, annotation: &str, default: impl FnOnce() -> Option<Name>) {
    if object["spec"][field].is_null()
        && object["metadata"]["annotations"][annotation].is_null()
        && let Some(class) = default()
    {
        *object.member_mut("spec").member_mut(field) = json!(class);
    }
}

/// Of several defaults the newest wins, so that one can be replaced without a gap.
fn default_class(snapshot: &Snapshot, kind: &Kind, marks: &[&str]) -> Option<Name> {
    #[derive(Deserialize)]
    struct Class {
        metadata: Meta,
    }
    let classes = snapshot.list(kind, "").filter_map(|class| Some(class.project::<Class>()?.metadata));
    let defaults = classes.filter(|class| marks.iter().any(|mark| class.annotations.get(mark) == Some("true")));
    defaults.map(|class| (Reverse(class.creation_timestamp), class.name)).min().map(|(_, name)| name)
}

pub fn check_resize(snapshot: &Snapshot, new: &Value, old: &Value) -> Result<(), String> {
    let size = |claim: &Value| quantity(&claim["spec"]["resources"]["requests"]["storage"]);
    if size(new) <= size(old) {
        return Ok(());
    }
    let name = old["metadata"]["annotations"][STORAGE_CLASS_ANNOTATION]
        .as_str()
        .unwrap_or(old["spec"]["storageClassName"].text());
    match snapshot.get(&kinds::STORAGE_CLASS, "", name) {
        Some(class) if class.lean_value()["allowVolumeExpansion"].is_true() => Ok(()),
        _ => Err("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize".into()),
    }
}
