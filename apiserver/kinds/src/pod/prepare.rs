//! What the server decides about a pod, and what each of its subresources may change.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::names::is_label_value;
use kelpie_api::time::Time;
use serde_json::{Value, json};

use super::{resources, security};
use crate::edit::Edit;

pub(super) fn create(pod: &mut Value, now: Timestamp) {
    let mut status = json!({ "phase": "Pending", "qosClass": resources::qos_class(&pod["spec"]) });
    if !pod["spec"]["schedulingGates"].is_blank() {
        let gated = json!({
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastProbeTime": null,
            "lastTransitionTime": Time::from(now),
        });
        status.push("conditions", gated);
    }
    pod.set("status", status);
    let Some(mut spec) = pod.get_mut("spec").map(Value::take) else { return };

    narrow_selectors(&mut spec, &pod["metadata"]["labels"]);
    security::adopt_app_armor_annotations(&mut spec, &pod["metadata"]["annotations"]);
    pod.set("spec", spec);
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into requirements on this pod's own label values.
fn narrow_selectors(spec: &mut Value, labels: &Value) {
    // The labels are not validated yet, and a huge value must not be copied into every term.
    let has_valid = |key: &str| labels[key].as_str().is_some_and(is_label_value);
    let narrow = |term: &mut Value| {
        if !term.has("labelSelector") {
            return;
        }
        for (keys, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            let (listed, mut seen) = (term[keys].clone(), BTreeSet::new());
            for key in listed.items().iter().filter(|key| has_valid(key.text()) && seen.insert(key.text())) {
                let requirement = json!({ "key": key, "operator": operator, "values": [labels[key.text()]] });
                term.member_mut("labelSelector").push("matchExpressions", requirement);
            }
        }
    };
    for side in ["affinity.podAffinity", "affinity.podAntiAffinity"] {
        spec.with(side, |side| {
            side.each(super::placement::REQUIRED, narrow);
            side.each(super::placement::PREFERRED, |weighted| _ = weighted.with("podAffinityTerm", narrow));
        });
    }
    spec.each("topologySpreadConstraints", narrow);
}

/// A node reports status; it may not re-parent the pod, and need not know every field.
pub(super) fn status(new: &mut Value, old: &Value) {
    new.member_mut("metadata").keep("ownerReferences", &old["metadata"]);
    let (status, old) = (new.member_mut("status"), &old["status"]);
    for key in ["qosClass", "observedGeneration"] {
        if !status.has(key) {
            status.keep(key, old);
        }
    }
}

pub(super) fn ephemeral_containers(new: &mut Value, old: &Value) {
    let wanted = reset(new, old);
    new.member_mut("spec").keep("ephemeralContainers", &wanted);
}

pub(super) fn resize(new: &mut Value, old: &Value) {
    let wanted = reset(new, old);
    let spec = new.member_mut("spec");
    for list in ["containers", "initContainers"] {
        let names = |spec: &Value| spec[list].items().iter().map(|item| item["name"].clone()).collect::<Vec<_>>();
        if names(spec) != names(&wanted) {
            // Left for validation to refuse.
            spec.keep(list, &wanted);
        }
        for (container, wanted) in spec.items_mut(list).iter_mut().zip(wanted[list].items()) {
            container.keep("resources", wanted).keep("resizePolicy", wanted);
        }
    }
}

/// Undoes every change but the record of who made it, and returns the spec that was asked for.
fn reset(new: &mut Value, old: &Value) -> Value {
    let mut asked = std::mem::replace(new, old.clone());
    new.member_mut("metadata").keep("managedFields", &asked["metadata"]).keep("resourceVersion", &asked["metadata"]);
    asked.remove("spec").unwrap_or_default()
}
