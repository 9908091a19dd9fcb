//! Roles and their bindings.

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_SUBDOMAIN, PATH_SEGMENT};
use crate::selector;
use crate::table::{AGE, CREATED_AT, Cell, NAME, column};

const GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn kinds() -> [BuiltIn; 4] {
    [role(kinds::ROLE), role(kinds::CLUSTER_ROLE), binding(kinds::ROLE_BINDING), binding(kinds::CLUSTER_ROLE_BINDING)]
}

fn role(kind: Kind) -> BuiltIn {
    BuiltIn {
        create_on_update: true,
        name: PATH_SEGMENT,
        check: check_role,
        layout: vec![NAME, CREATED_AT],
        ..BuiltIn::plain(kind)
    }
}

fn check_role(role: Field) {
    role.each("rules", |rule| {
        rule.at("verbs").required();
        let urls = rule.at("nonResourceURLs");
        if urls.is_null() {
            rule.requires(&["apiGroups", "resources"]);
        } else if role["kind"] == "Role" {
            urls.invalid("namespaced rules cannot apply to non-resource URLs");
        } else if rule.present(&["apiGroups", "resources", "resourceNames"]).next().is_some() {
            urls.invalid("rules cannot apply to both regular resources and non-resource URLs");
        }
    });
    role.with("aggregationRule", |rule| {
        for selector in rule.at("clusterRoleSelectors").required().list() {
            if !selector.passes(selector::check) {
                selector.invalid("invalid label selector");
            }
        }
    });
}

fn binding(kind: Kind) -> BuiltIn {
    let role =
        |binding: &Value| format!("{}/{}", binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text()).into();
    BuiltIn {
        create_on_update: true,
        name: PATH_SEGMENT,
        defaults: |binding| {
            binding.member_mut("roleRef").or_if_blank("apiGroup", GROUP);
            binding.each("subjects", |subject| {
                if matches!(subject["kind"].text(), "User" | "Group") {
                    subject.or("apiGroup", GROUP);
                }
            });
        },
        check: check_binding,
        check_update: |binding, old| {
            if binding["roleRef"] != old["roleRef"] {
                binding.at("roleRef").invalid("cannot change roleRef");
            }
        },
        layout: vec![
            NAME,
            column("Role", Cell::Computed(role)),
            AGE,
            column("Users", Cell::Computed(|binding| subjects(binding, "User"))).wide(),
            column("Groups", Cell::Computed(|binding| subjects(binding, "Group"))).wide(),
            column("ServiceAccounts", Cell::Computed(|binding| subjects(binding, "ServiceAccount"))).wide(),
        ],
        ..BuiltIn::plain(kind)
    }
}

fn check_binding(binding: Field) {
    let is_namespaced = binding["kind"] == "RoleBinding";
    binding.at("roleRef.apiGroup").one_of(&[GROUP]);
    binding.at("roleRef.kind").must_be_one_of(if is_namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    binding.at("roleRef.name").required().is(PATH_SEGMENT);
    binding.each("subjects", |subject| {
        let name = subject.at("name").required();
        match subject.at("kind").must_be_one_of(&["ServiceAccount", "User", "Group"]).text() {
            "ServiceAccount" => {
                name.is(DNS_SUBDOMAIN);
                subject.at("apiGroup").one_of(&[""]);
                if !is_namespaced {
                    subject.at("namespace").required();
                }
            }
            "User" | "Group" => _ = subject.at("apiGroup").one_of(&[GROUP]),
            _ => {}
        }
    });
}

fn subjects(binding: &Value, kind: &str) -> Value {
    let names =
        binding["subjects"].items().iter().filter(|subject| subject["kind"] == kind).map(|subject| match kind {
            "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
            _ => subject["name"].text().to_owned(),
        });
    names.collect::<Vec<_>>().join(", ").into()
}
