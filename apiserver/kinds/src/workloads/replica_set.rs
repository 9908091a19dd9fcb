//! ReplicaSet, and ReplicationController, its forerunner.

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::{Value, json};

use super::{CONTAINERS, IMAGES, SELECTOR};
use crate::built_in::{BuiltIn, Scale, Selectable};
use crate::check::Field;
use crate::edit::Edit;
use crate::table::{self, AGE, Cell, Layout, NAME, NONE, column};
use crate::{pod, selector};

fn layout(selector: Layout) -> Vec<Layout> {
    vec![
        NAME,
        column("Desired", Cell::Int("spec.replicas")),
        column("Current", Cell::Int("status.replicas")),
        column("Ready", Cell::Int("status.readyReplicas")),
        AGE,
        CONTAINERS,
        IMAGES,
        selector,
    ]
}

pub(super) fn replica_set() -> BuiltIn {
    BuiltIn {
        short_names: &["rs"],
        categories: &["all"],
        pod_spec: Some("spec.template.spec"),
        scale: Some(Scale::REPLICAS),
        defaults: |set| _ = set.member_mut("spec").or("replicas", 1).with("template", pod::default_template),
        first_status: Some(|| json!({ "replicas": 0 })),
        check: |set| {
            set.at("spec.replicas").non_negative();
            super::check_pods(set.at("spec"));
        },
        check_update: |set, old| _ = set.immutable(old, &["spec.selector"]),
        check_status: super::check_replica_counts,
        warn: super::warn_template,
        layout: layout(SELECTOR),
        ..BuiltIn::controlled(kinds::REPLICA_SET)
    }
}

pub(super) fn replication_controller() -> BuiltIn {
    let selector = Cell::Computed(|object| table::or(selector::labels_to_query(&object["spec"]["selector"]), NONE));
    BuiltIn {
        short_names: &["rc"],
        returns_deleted: true,
        categories: &["all"],
        pod_spec: Some("spec.template.spec"),
        scale: Some(Scale { selector: selector::labels_to_query, ..Scale::REPLICAS }),
        defaults: default_controller,
        first_status: Some(|| json!({ "replicas": 0 })),
        check: |controller| check_controller(controller.at("spec")),
        check_status: super::check_replica_counts,
        warn: super::warn_template,
        only_stored: Some("no pods are made for it; use a Deployment"),
        selectable: &[Selectable::Computed("status.replicas", |object| {
            object["status"]["replicas"].int().to_string().into()
        })],
        layout: layout(column("Selector", selector).wide()),
        ..BuiltIn::controlled(kinds::REPLICATION_CONTROLLER)
    }
}

fn default_controller(controller: &mut Value) {
    super::inherit_labels(controller);
    let spec = controller.member_mut("spec").or("replicas", 1).with("template", pod::default_template);
    if !spec.has("selector") {
        spec.set_or_omit("selector", spec.dig("template.metadata.labels").clone());
    }
}

fn check_controller(spec: Field) {
    spec.all_non_negative(&["replicas", "minReadySeconds"]).requires(&["selector", "template"]);
    spec.with("template", |template| {
        let labels = template.at("metadata.labels");
        if spec["selector"].entries().any(|(key, value)| labels[key] != *value) {
            labels.invalid("`selector` does not match template `labels`");
        }
        super::check_lasting_template(template);
    });
}
