//! The kinds that make up a cluster itself, and the data that it keeps for its workloads.

mod config;
mod device;
mod event;
mod extension;
mod limits;
mod node;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use crate::built_in::{BuiltIn, Part, Selectable, Subresource};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_LABEL, QUALIFIED_NAME};
use crate::table::{self, AGE, Cell, NAME, column};
use crate::{metadata, pod};

pub(crate) fn kinds() -> Vec<BuiltIn> {
    [
        namespace(),
        node::node(),
        config::config_map(),
        config::secret(),
        event::core_event(),
        event::event(),
        limits::limit_range(),
        limits::resource_quota(),
        lease(),
        priority_class(),
        runtime_class(),
    ]
    .into_iter()
    .chain(extension::kinds())
    .chain(device::kinds())
    .collect()
}

fn namespace() -> BuiltIn {
    fn check_finalizers(namespace: Field) {
        let finalizers = namespace.at("spec.finalizers");
        for finalizer in finalizers.items() {
            metadata::check_finalizer_domain(finalizers.holding(finalizer).must_be(QUALIFIED_NAME));
        }
    }
    BuiltIn {
        short_names: &["ns"],
        generation: false,
        returns_deleted: true,
        name: DNS_LABEL,
        subresources: &[Subresource {
            part: Part::Finalize,
            prepare: |new, old| _ = new.keep("status", old),
            validate: |namespace, _| check_finalizers(namespace),
        }],
        defaults: |namespace| {
            label_with_name(namespace);
            namespace.member_mut("status").or("phase", "Active");
        },
        first_status: Some(|| json!({ "phase": "Active" })),
        on_create: |namespace, _| {
            // A generated name was not known when the defaults were applied.
            label_with_name(namespace);
            if !namespace["spec"]["finalizers"].lists("kubernetes") {
                namespace.member_mut("spec").push("finalizers", "kubernetes".into());
            }
        },
        on_update: |new, old| _ = new.keep("spec", old),
        check_create: check_finalizers,
        check_status: |namespace, _| {
            let phase = if table::is_terminating(&namespace) { "Terminating" } else { "Active" };
            namespace.at("status.phase").called("status.Phase").among(&[phase]);
        },
        warn: |namespace, old| {
            let labels = namespace.at("metadata.labels");
            let is_new = |key: &str| labels[key] != old["metadata"]["labels"][key];
            for (_, level) in labels.map().filter(|(key, level)| {
                key.starts_with("pod-security.kubernetes.io/") && **level != "privileged" && is_new(key)
            }) {
                level.only_stored("Pod Security Standards are not checked");
            }
        },
        selectable: &[Selectable::Text("status.phase")],
        layout: vec![NAME, column("Status", Cell::Text("status.phase")), AGE],
        ..BuiltIn::controlled(kinds::NAMESPACE)
    }
}

/// Lets a label selector pick a namespace by name.
fn label_with_name(namespace: &mut Value) {
    let metadata = namespace.member_mut("metadata");
    if let Some(name) = metadata.get("name").cloned() {
        metadata.member_mut("labels").set("kubernetes.io/metadata.name", name);
    }
}

fn lease() -> BuiltIn {
    BuiltIn {
        create_on_update: true,
        unconditional_update: false,
        bare_finalizers: true,
        gated: &["spec.strategy", "spec.preferredHolder"],
        check: |lease| {
            lease.at("spec.leaseDurationSeconds").at_least(1);
            lease.at("spec.leaseTransitions").non_negative();
        },
        layout: vec![NAME, column("Holder", Cell::Text("spec.holderIdentity")), AGE],
        ..BuiltIn::plain(kinds::LEASE)
    }
}

fn priority_class() -> BuiltIn {
    BuiltIn {
        short_names: &["pc"],
        generation: true,
        defaults: |class| _ = class.or("preemptionPolicy", "PreemptLowerPriority"),

        check_create: check_priority,
        warn: |class, _| {
            if class["preemptionPolicy"] != "Never" {
                class
                    .at("preemptionPolicy")
                    .only_stored("pods are scheduled in order of priority, and none is evicted to make room");
            }
        },
        check_update: |class, old| {
            _ = class.frozen(old, &["value"], "may not be changed in an update").immutable(old, &["preemptionPolicy"])
        },
        layout: vec![
            NAME,
            column("Value", Cell::Int("value")),
            column("Global-Default", Cell::Flag("globalDefault")),
            AGE,
            column("PreemptionPolicy", Cell::Text("preemptionPolicy")),
        ],
        ..BuiltIn::plain(kinds::PRIORITY_CLASS)
    }
}

fn check_priority(class: Field) {
    const SYSTEM_CLASSES: [(&str, i64); 2] =
        [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
    const HIGHEST_FOR_USERS: i64 = 1_000_000_000;
    class.at("preemptionPolicy").required().one_of(&["PreemptLowerPriority", "Never"]);
    let (name, value) = (class.at("metadata.name"), class.at("value"));
    if !name.text().starts_with("system-") {
        if value.int() > HIGHEST_FOR_USERS {
            value.forbidden(&format!("a user-defined priority may be {HIGHEST_FOR_USERS} at most"));
        }
    } else if !SYSTEM_CLASSES.contains(&(name.text(), value.int())) || class["globalDefault"].is_true() {
        name.forbidden("names that start with 'system-' are reserved for the system's own classes");
    }
}

fn runtime_class() -> BuiltIn {
    BuiltIn {
        create_on_update: true,
        unconditional_update: false,
        bare_finalizers: true,
        check: |class| {
            class.at("handler").must_be(DNS_LABEL);
            class.with("overhead.podFixed", |amounts| pod::resources::check_overhead(amounts.called("overhead")));
            metadata::check_labels(class.at("scheduling.nodeSelector"));
            pod::check_tolerations(class.at("scheduling.tolerations").called("scheduling.tolerations.tolerations"));
        },
        check_update: |class, old| _ = class.immutable(old, &["handler"]),
        warn: |class, _| class.at("handler").only_stored("nodes have one runtime, and start no pod that names a class"),
        layout: vec![NAME, column("Handler", Cell::Text("handler")), AGE],
        ..BuiltIn::plain(Kind::cluster("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses"))
    }
}
