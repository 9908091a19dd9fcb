//! Pods, and the templates from which workloads make them.

mod columns;
mod container;
mod defaults;
mod environment;
mod placement;
mod prepare;
pub(crate) mod resources;
mod security;
mod spec;
mod update;
pub(crate) mod volume;
mod warnings;

use kelpie_api::json::Json;
use kelpie_api::{Cause, kinds};
use serde_json::Value;

use crate::built_in::{BuiltIn, Part, Selectable, Subresource};
use crate::check::{Field, inspect};
use crate::edit::Edit;
use crate::table::{self, Cell, NAME, NONE, column};
use crate::{metadata, selector};
pub(crate) use container::check_port_or_name;
pub(crate) use placement::check_tolerations;
pub(crate) use security::check_unprivileged;

pub(crate) const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

pub(crate) fn kinds() -> Vec<BuiltIn> {
    vec![pod(), pod_template()]
}

fn pod() -> BuiltIn {
    BuiltIn {
        short_names: &["po"],
        categories: &["all"],
        returns_deleted: true,
        subresources: &[
            Subresource {
                part: Part::EphemeralContainers,
                prepare: prepare::ephemeral_containers,
                validate: update::check_ephemeral_containers,
            },
            Subresource { part: Part::Resize, prepare: prepare::resize, validate: update::check_resize },
        ],
        pod_spec: Some("spec"),
        defaults: defaults::pod,
        first_status: None,
        on_create: prepare::create,

        on_status: prepare::status,
        check: spec::check_pod,
        check_create: spec::check_new_pod,
        check_update: update::check,
        check_status: update::check_status,
        warn: warnings::pod,
        selectable: &[
            Selectable::Text("spec.nodeName"),
            Selectable::Text("status.phase"),
            Selectable::Text("spec.restartPolicy"),
            Selectable::Text("spec.schedulerName"),
            Selectable::Text("spec.serviceAccountName"),
            Selectable::Flag("spec.hostNetwork"),
            Selectable::Text("status.podIP"),
            Selectable::Text("status.nominatedNodeName"),
        ],
        layout: columns::layout(),
        ..BuiltIn::controlled(kinds::POD)
    }
}

fn pod_template() -> BuiltIn {
    BuiltIn {
        generation: true,
        returns_deleted: true,
        pod_spec: Some("template.spec"),
        defaults: |object| default_template(object.member_mut("template")),
        check: |object| check_template(object.at("template")),
        warn: |object, old| warn_template(object.at("template"), &old["template"]),
        layout: vec![
            NAME,
            column("Containers", Cell::Computed(|object| of_containers(&object["template"], "name"))),
            column("Images", Cell::Computed(|object| of_containers(&object["template"], "image"))),
            column(
                "Pod Labels",
                Cell::Computed(|object| {
                    table::or(selector::labels_to_query(object.dig("template.metadata.labels")), NONE)
                }),
            ),
        ],
        ..BuiltIn::plain(kinds::POD_TEMPLATE)
    }
}

pub(crate) fn default_template(template: &mut Value) {
    defaults::spec(template.member_mut("spec"));
}

pub(crate) fn check_template(template: Field) {
    metadata::check_labels(template.at("metadata.labels").called("labels"));
    let annotations = template.at("metadata.annotations").called("annotations");
    metadata::check_annotations(annotations);
    let spec = template.at("spec");
    spec::check_annotations(annotations, &spec);
    spec::check(spec, false);
    spec.at("ephemeralContainers").forbid("ephemeral containers not allowed in pod template");
}

/// A template draws its warnings when it is written, and not again with each change of scale.
pub(crate) fn warn_template(template: Field, old: &Value) {
    if template.value != old {
        warnings::template(template);
    }
}

/// A cell that lists one member of each of a template's containers.
pub(crate) fn of_containers(template: &Value, key: &str) -> Value {
    table::join_members(&template["spec"]["containers"], key).into()
}

/// What is wrong with a request to bind a pod to a node.
pub fn validate_binding(binding: &Value) -> Vec<Cause> {
    inspect(binding, &|binding| {
        binding.at("target.kind").unless_blank().one_of(&["Node"]);
        binding.at("target.name").required();
    })
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec[list].items())
}

fn each_container<'v>(spec: Field<'v, '_>, check: &mut dyn FnMut(Field<'v, '_>)) {
    for list in CONTAINER_LISTS {
        spec.each(list, &mut *check);
    }
}

/// An init container that keeps running beside the others.
pub(crate) fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// `100m` of memory is a tenth of a byte; `100Mi` was meant.
pub(crate) fn warn_fractional_bytes(size: Field) {
    if size.quantity().is_some_and(|size| !size.is_whole()) {
        size.warn(&format!("fractional byte value {} is invalid, must be an integer", *size));
    }
}

pub(crate) fn is_controlled(object: &Value) -> bool {
    object["metadata"]["ownerReferences"].items().iter().any(|owner| owner["controller"].is_true())
}

/// For a new pod, or a new object whose pods are named after it.
pub(crate) fn warn_name(object: Field, old: &Value) {
    let name = object.at("metadata.name");
    if old.is_null() && !crate::format::DNS_LABEL.accepts(name.text()) {
        name.warn("this becomes a host name, so a DNS label is recommended: at most 63 characters, and no dots");
    }
}
