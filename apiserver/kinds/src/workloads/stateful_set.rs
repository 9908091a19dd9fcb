//! StatefulSet, and the ControllerRevisions in which it and DaemonSet keep their history.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use super::{CONTAINERS, IMAGES, READY};
use crate::built_in::{BuiltIn, Scale};
use crate::check::Field;
use crate::edit::{Edit, same_except};
use crate::format::DNS_LABEL;
use crate::table::{AGE, Cell, NAME, NONE, column};
use crate::{pod, selector, storage};

const MUTABLE: [&str; 7] = [
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
];

pub(super) fn stateful_set() -> BuiltIn {
    BuiltIn {
        short_names: &["sts"],
        categories: &["all"],
        pod_spec: Some("spec.template.spec"),
        scale: Some(Scale::REPLICAS),
        name: DNS_LABEL,
        gated: &["spec.updateStrategy.rollingUpdate.maxUnavailable"],
        defaults: |set| defaults(set.member_mut("spec")),
        first_status: Some(|| json!({ "replicas": 0, "availableReplicas": 0 })),
        check: |set| check(set.at("spec")),
        check_create: |set| {
            _ = set.each("spec.volumeClaimTemplates", |claim| storage::check_claim_spec(claim.at("spec")))
        },
        check_update: |set, old| {
            if !same_except(&set["spec"], &old["spec"], &MUTABLE) {
                let mutable = MUTABLE.join("', '");
                set.at("spec")
                    .forbidden(&format!("updates to statefulset spec for fields other than '{mutable}' are forbidden"));
            }
        },
        check_status: super::check_replica_counts,
        warn: |set, old| {
            super::warn_template(set, old);
            set.each("spec.volumeClaimTemplates", |claim| storage::warn_claim_spec(claim.at("spec")));
        },
        layout: vec![NAME, READY, AGE, CONTAINERS, IMAGES],
        ..BuiltIn::controlled(kinds::STATEFUL_SET)
    }
}

fn defaults(spec: &mut Value) {
    spec.or("replicas", 1).or("revisionHistoryLimit", 10).or("podManagementPolicy", "OrderedReady");
    spec.member_mut("persistentVolumeClaimRetentionPolicy").or("whenDeleted", "Retain").or("whenScaled", "Retain");
    spec.with("template", pod::default_template).each("volumeClaimTemplates", |claim| {
        claim.set("apiVersion", "v1").set("kind", "PersistentVolumeClaim");
        storage::default_claim(claim);
    });
    let strategy = spec.member_mut("updateStrategy");
    if !strategy.has("type") {
        strategy.set("type", "RollingUpdate").or("rollingUpdate", json!({}));
    }
    if strategy["type"] == "RollingUpdate" {
        strategy.with("rollingUpdate", |settings| _ = settings.or("partition", 0));
    }
}

fn check(spec: Field) {
    spec.all_non_negative(&["replicas", "minReadySeconds", "ordinals.start"]);
    spec.at("serviceName").unless_blank().is(DNS_LABEL);
    spec.at("podManagementPolicy").among(&["OrderedReady", "Parallel"]);
    for when in ["whenDeleted", "whenScaled"] {
        spec.at("persistentVolumeClaimRetentionPolicy").at(when).one_of(&["Retain", "Delete"]);
    }
    let strategy = spec.at("updateStrategy");
    let settings = strategy.at("rollingUpdate");
    match strategy["type"].text() {
        "RollingUpdate" => _ = settings.at("partition").non_negative(),
        "OnDelete" if settings.is_null() => {}
        "OnDelete" => settings.invalid("only allowed for updateStrategy 'RollingUpdate'"),
        _ => strategy.invalid("must be 'RollingUpdate' or 'OnDelete'"),
    }

    let selector = spec.at("selector");
    if selector.is_null() {
        selector.missing("");
    } else if selector::is_empty(&selector) {
        selector.invalid("empty selector is invalid");
    }
    if selector.passes(selector::check) {
        super::check_selects_template(spec);
        pod::check_template(spec.at("template").holding(&as_made(&spec)));
    } else {
        selector.invalid("invalid label selector");
    }
    super::check_never_ends(spec.at("template.spec"));
}

/// The template as the controller uses it: with a volume for each claim, and its own host name.
fn as_made(spec: &Value) -> Value {
    let names = spec["volumeClaimTemplates"].items().iter().map(|claim| claim["metadata"]["name"].text());
    let claims: BTreeSet<&str> = names.clone().collect();
    let own = spec.dig("template.spec.volumes").items().iter().filter(|volume| !claims.contains(volume["name"].text()));
    let claimed = names.map(|name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }));
    let mut template = spec["template"].clone();
    template
        .member_mut("spec")
        .set("volumes", claimed.chain(own.cloned()).collect::<Value>())
        .omit("hostname")
        .omit("subdomain");
    template
}

pub(super) fn controller_revision() -> BuiltIn {
    BuiltIn {
        check: |revision| _ = revision.at("revision").non_negative(),
        check_create: |revision| {
            if !revision["data"].is_object() {
                revision.at("data").missing("must be an object");
            }
        },
        check_update: |revision, old| _ = revision.immutable(old, &["data"]),
        layout: vec![
            NAME,
            column("Controller", Cell::Computed(controller)),
            column("Revision", Cell::Int("revision")).typed("string"),
            AGE,
        ],
        ..BuiltIn::plain(kinds::CONTROLLER_REVISION)
    }
}

fn controller(revision: &Value) -> Value {
    let mut owners = revision["metadata"]["ownerReferences"].items().iter();
    owners.find(|owner| owner["controller"].is_true()).map_or(NONE.into(), |owner| {
        let (group, _) = Kind::split_api_version(owner["apiVersion"].text());
        let kind = format!("{}.{group}", owner["kind"].text().to_lowercase());
        format!("{}/{}", kind.trim_end_matches('.'), owner["name"].text()).into()
    })
}
