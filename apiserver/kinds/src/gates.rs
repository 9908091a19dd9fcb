//! Fields that upstream 1.34 knows and, with its default feature gates, discards. Kelpie discards them too, and says so.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use serde_json::Value;

use crate::edit::Edit;
use crate::pod::{CONTAINER_LISTS, is_sidecar};

const OF_POD_SPEC: [&str; 3] =
    ["hostnameOverride", "volumes.projected.sources.clusterTrustBundle", "volumes.projected.sources.podCertificate"];
const OF_CONTAINER: [&str; 3] = ["restartPolicyRules", "env.valueFrom.fileKeyRef", "lifecycle.stopSignal"];

pub(crate) fn warning(path: &str) -> String {
    format!("{path}: discarded, as Kubernetes 1.34 does unless a feature gate is set")
}

/// Removes what is at `path`, in every item of each list on the way. Returns whether there was anything.
pub(crate) fn discard(value: &mut Value, path: &str) -> bool {
    match (value, path.split_once('.')) {
        (Value::Array(items), _) => items.iter_mut().filter_map(|item| discard(item, path).then_some(())).count() > 0,
        (value, Some((key, rest))) => value.get_mut(key).is_some_and(|member| discard(member, rest)),
        (value, None) => value.remove(path).is_some(),
    }
}

/// Returns the paths, within the spec, of what was there.
pub(crate) fn discard_in_pod_spec(spec: &mut Value) -> BTreeSet<String> {
    let mut found: BTreeSet<String> =
        OF_POD_SPEC.into_iter().filter(|path| discard(spec, path)).map(Into::into).collect();
    let images = remove_image_volumes(spec);
    found.extend((!images.is_empty()).then(|| "volumes.image".into()));
    for list in CONTAINER_LISTS {
        spec.each(list, |container| {
            let may_restart = list == "initContainers" && is_sidecar(container);
            for path in OF_CONTAINER.into_iter().chain((!may_restart).then_some("restartPolicy")) {
                if discard(container, path) {
                    found.insert(format!("{list}.{path}"));
                    if path.starts_with("lifecycle") && container["lifecycle"].is_blank() {
                        container.omit("lifecycle");
                    }
                }
            }
            if !images.is_empty() {
                retain(container, "volumeMounts", |mount| !images.contains(mount["name"].text()));
            }
        });
    }
    found
}

/// Returns their names.
fn remove_image_volumes(spec: &mut Value) -> BTreeSet<String> {
    let images = spec["volumes"].items().iter().filter(|volume| volume.has("image"));
    let names: BTreeSet<String> = images.map(|volume| volume["name"].text().into()).collect();
    if !names.is_empty() {
        retain(spec, "volumes", |volume| !volume.has("image"));
    }
    names
}

fn retain(holder: &mut Value, list: &str, keep: impl Fn(&Value) -> bool) {
    let kept: Value = holder[list].items().iter().filter(|item| keep(item)).cloned().collect();
    holder.set_or_omit(list, kept);
}
