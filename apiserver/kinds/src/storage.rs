//! Persistent storage: volumes, the claims on them, and their classes.

mod claim;
mod class;
mod volume;

use kelpie_api::json::Json;
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::table;
pub(crate) use claim::{check_claim_spec, default_claim, default_claim_spec, warn_claim_spec};

/// Each access mode, and its short form in a table.
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];

pub(crate) fn kinds() -> Vec<BuiltIn> {
    [volume::volume(), claim::claim()].into_iter().chain(class::kinds()).collect()
}

/// What a volume offers, and a claim asks for, in the same words.
fn check_offer(spec: Field) {
    let modes = spec.at("accessModes").required();
    for mode in modes.items() {
        modes.holding(mode).one_of(&ACCESS_MODES.map(|(mode, _)| mode));
    }
    if modes.lists("ReadWriteOncePod") && ACCESS_MODES[..3].iter().any(|(mode, _)| modes.lists(mode)) {
        modes.forbidden("may not use ReadWriteOncePod with other access modes");
    }
    spec.at("volumeMode").one_of(&["Block", "Filesystem"]);
    spec.at("storageClassName").unless_blank().is(crate::format::DNS_SUBDOMAIN);
    spec.at("volumeAttributesClassName").unless_blank().is(crate::format::DNS_SUBDOMAIN);
}

fn access_modes(modes: &Value) -> Value {
    let listed = ACCESS_MODES.into_iter().filter(|(mode, _)| modes.lists(mode));
    listed.map(|(_, short)| short).collect::<Vec<_>>().join(",").into()
}

fn phase(object: &Value) -> Value {
    if table::is_terminating(object) { "Terminating" } else { object["status"]["phase"].text() }.into()
}

/// The annotation came before the field, and still overrides it.
fn class_name(object: &Value) -> Value {
    let annotated = object["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
    annotated.unwrap_or(object["spec"]["storageClassName"].text()).into()
}
