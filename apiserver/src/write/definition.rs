//! What is special about writing a CustomResourceDefinition. It is established by its own write, with
//! no controller, so its kind can be used as soon as that returns.

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, kinds};
use kelpie_fields::definition;
use kelpie_kinds::Part;
use serde_json::{Value, json};

use super::Draft;
use super::condition::set_condition;
use super::delete::set_finalizer;
use crate::cache::CLAIM_PREFIX;

/// The controller-manager removes it once the definition's objects are gone.
const CLEAN_UP: &str = "customresourcecleanup.apiextensions.k8s.io";

/// Sets the definition's status, and returns what is wrong with it.
pub(super) fn establish(part: Part, new: &mut Value, old: Option<&Value>, now: Time, draft: &mut Draft) -> Vec<Cause> {
    if part != Part::Main {
        return definition::validate(new, old);
    }
    definition::establish(new, old, now);
    if old.is_some_and(|old| old["spec"] == new["spec"]) {
        return Vec::new();
    }
    let mut causes = definition::validate(new, old);
    if causes.is_empty() && old.is_none_or(|old| old["spec"]["names"] != new["spec"]["names"]) {
        causes = reserve_names(new, draft);
    }
    causes
}

/// A dry run serves no new kind, and its reply does not claim to.
pub(super) fn leave_unestablished(definition: &mut Value) {
    let status = definition.member_mut("status");
    *status.member_mut("acceptedNames") = json!({"plural": "", "kind": ""});
    *status.member_mut("conditions") = Value::Null;
}

fn reserve_names(new: &Value, draft: &mut Draft) -> Vec<Cause> {
    let (name, group, plural) =
        (new["metadata"]["name"].text(), new["spec"]["group"].text(), &new["spec"]["names"]["plural"]);
    // Every change of names in a group writes this one key, so two that clash cannot both commit.
    draft.claim(format!("{CLAIM_PREFIX}group/{group}"), name);
    let catalog = &draft.snapshot.catalog;
    if catalog.find(group, "", plural.text()).is_some_and(|served| served.definition().is_none()) {
        return vec![Cause::new(
            CauseKind::Invalid,
            "spec.names.plural",
            Some(plural),
            "is the name of a built-in resource",
        )];
    }
    let others = draft.snapshot.list(&kinds::CUSTOM_RESOURCE_DEFINITION, "");
    let others = others
        .filter(|other| other.key.name != name && other.key.name.split_once('.').is_some_and(|(_, its)| its == group));
    let others: Vec<Value> = others.map(|other| other.lean_value()).collect();
    definition::name_clashes(new, &others.iter().collect::<Vec<_>>())
}

pub(super) fn begin_terminating(definition: &mut Value, now: Time) {
    set_finalizer(definition.member_mut("metadata"), CLEAN_UP, true);
    let condition = json!({"type": "Terminating", "status": "True", "reason": "InstanceDeletionPending",
        "message": "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon"});
    set_condition(definition, condition, now);
}
