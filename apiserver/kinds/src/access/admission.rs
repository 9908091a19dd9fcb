//! The configurations of admission webhooks, and admission policies.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_1035_LABEL, DNS_SUBDOMAIN, Format, QUALIFIED_NAME};
use crate::selector;
use crate::table::{self, AGE, Cell, NAME, UNSET, column};

const GROUP: &str = "admissionregistration.k8s.io";
const NOT_EVALUATED: Option<&str> = Some("no request is checked against it");

pub(super) fn kinds() -> [BuiltIn; 4] {
    [
        configuration(kinds::MUTATING_WEBHOOK_CONFIGURATION),
        configuration(kinds::VALIDATING_WEBHOOK_CONFIGURATION),
        policy(),
        policy_binding(),
    ]
}

fn extension(kind: Kind) -> BuiltIn {
    BuiltIn {
        categories: &["api-extensions"],
        bare_finalizers: true,
        generation: true,
        unconditional_update: false,
        ..BuiltIn::plain(kind)
    }
}

fn configuration(kind: Kind) -> BuiltIn {
    BuiltIn {
        defaults: |configuration| {
            let mutates = configuration["kind"] == "MutatingWebhookConfiguration";
            configuration.each("webhooks", |webhook| {
                default_matching(webhook.or("failurePolicy", "Fail").or("timeoutSeconds", 10));
                webhook.with("clientConfig.service", |service| _ = service.or("port", 443));
                if mutates {
                    webhook.or("reinvocationPolicy", "Never");
                }
            });
        },
        check: |configuration| {
            let mut names = BTreeSet::new();
            configuration.each("webhooks", |webhook| {
                webhook.at("name").required().unique(&mut names);
                check_webhook(webhook);
            });
        },
        layout: vec![NAME, column("Webhooks", Cell::Count("webhooks")), AGE],
        ..extension(kind)
    }
}

const RULE_LISTS: [&str; 3] = ["rules", "resourceRules", "excludeResourceRules"];

fn default_matching(matching: &mut Value) {
    matching.or("matchPolicy", "Equivalent").or("namespaceSelector", json!({})).or("objectSelector", json!({}));
    for list in RULE_LISTS {
        matching.each(list, |rule| _ = rule.or("scope", "*"));
    }
}

fn check_webhook(webhook: Field) {
    const NAME: Format = Format::new(
        |name| DNS_SUBDOMAIN.accepts(name) && name.split('.').count() >= 3,
        "must be a domain name of at least three parts, such as check.example.com",
    );
    webhook.at("name").unless_blank().is(NAME);
    check_matching(webhook);
    check_conditions(webhook);
    webhook.at("sideEffects").needed().one_of(&["None", "NoneOnDryRun"]);
    webhook.at("timeoutSeconds").between(1..=30);
    webhook.at("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
    let (versions, mut seen) =
        (webhook.at("admissionReviewVersions").required().all_are(DNS_1035_LABEL), BTreeSet::new());
    versions
        .list()
        .filter(|version| !seen.insert(version.text()))
        .for_each(|version| version.invalid("duplicate version"));
    if !versions.is_null() && !versions.lists("v1") && !versions.lists("v1beta1") {
        versions.invalid("must include at least one of v1, v1beta1");
    }
    let client = webhook.at("clientConfig");
    if client.present(&["url", "service"]).count() != 1 {
        return client.missing("exactly one of url or service is required");
    }
    client.with("url", check_url).with("service", |service| {
        const PATH: Format = Format::new(
            |path| {
                path.strip_prefix('/')
                    .is_some_and(|path| path.split_terminator('/').all(|part| DNS_SUBDOMAIN.accepts(part)))
            },
            "must start with '/', and each part must be a lowercase RFC 1123 subdomain",
        );
        service.requires(&["name", "namespace"]).at("port").port();
        service.at("path").unless_blank().is(PATH);
    });
}

/// The address is not shown back, as it may hold a password.
fn check_url(url: Field) {
    let host = url.text().strip_prefix("https://").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    if host.is_empty() || host.contains(['@', ' ']) || url.text().contains(['?', '#']) {
        url.invalid_text("", "must be https://HOST[/PATH], with no user, query or fragment");
    }
}

fn check_matching(matching: Field) {
    matching.at("matchPolicy").one_of(&["Equivalent", "Exact"]);
    matching.with("namespaceSelector", selector::check).with("objectSelector", selector::check);
    for list in RULE_LISTS {
        matching.each(list, check_rule);
    }
}

fn check_rule(rule: Field) {
    rule.requires(&["operations", "apiGroups", "apiVersions", "resources"]).at("scope").one_of(&[
        "*",
        "Cluster",
        "Namespaced",
    ]);
    rule.each("operations", |operation| _ = operation.one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    rule.each("apiVersions", |version| _ = version.required()).each("resources", |resource| _ = resource.required());
    for (list, wildcard) in [("operations", "*"), ("apiGroups", "*"), ("apiVersions", "*"), ("resources", "*/*")] {
        if rule[list].lists(wildcard) && rule[list].items().len() > 1 {
            rule.at(list).invalid(&format!("if '{wildcard}' is present, it must be alone"));
        }
    }
    let resources = rule.at("resources");
    if resources.lists("*")
        && resources.items().iter().any(|resource| resource != "*" && !resource.text().contains('/'))
    {
        resources.invalid("if '*' is present, the others must be subresources");
    }
}

/// What decides whether a webhook or a policy applies, and what happens if it cannot answer.
fn check_conditions(holder: Field) {
    holder.at("failurePolicy").one_of(&["Fail", "Ignore"]);
    let mut names = BTreeSet::new();
    for condition in holder.at("matchConditions").max_items(64).list() {
        condition.requires(&["expression"]).at("name").required().is(QUALIFIED_NAME).unique(&mut names);
    }
}

fn policy() -> BuiltIn {
    let parameters = |policy: &Value| match &policy["spec"]["paramKind"] {
        Value::Null => UNSET.into(),
        kind => format!("{}/{}", kind["apiVersion"].text(), kind["kind"].text()).into(),
    };
    BuiltIn {
        status: true,
        first_status: Some(|| json!({})),
        defaults: |policy| {
            _ = policy.member_mut("spec").or("failurePolicy", "Fail").with("matchConstraints", default_matching)
        },
        check: |policy| {
            let spec = policy.at("spec");
            check_conditions(spec.requires(&["matchConstraints"]));
            spec.with("matchConstraints", |matching| check_matching(matching.requires(&["resourceRules"])));
            if !spec.has("validations") && !spec.has("auditAnnotations") {
                spec.requires(&["validations", "auditAnnotations"]);
            }
            spec.each("validations", |validation| _ = validation.requires(&["expression"]));
        },
        only_stored: NOT_EVALUATED,
        layout: vec![
            NAME,
            column("Validations", Cell::Count("spec.validations")),
            column("ParamKind", Cell::Computed(parameters)),
            AGE,
        ],
        ..extension(Kind::cluster(GROUP, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"))
    }
}

fn policy_binding() -> BuiltIn {
    let parameters = |binding: &Value| match &binding["spec"]["paramRef"] {
        named if named.has("name") => {
            format!("{}/{}", named["namespace"].as_str().unwrap_or("*"), named["name"].text()).into()
        }
        selected => table::or(selector::to_query(&selected["selector"]), UNSET),
    };
    BuiltIn {
        defaults: |binding| _ = binding.with("spec.matchResources", default_matching),
        check: |binding| {
            let spec = binding.at("spec");
            spec.with("matchResources", check_matching).at("policyName").required().is(DNS_SUBDOMAIN);
            let mut seen = BTreeSet::new();
            for action in spec.at("validationActions").required().list() {
                action.one_of(&["Audit", "Deny", "Warn"]).unique(&mut seen);
            }
            spec.with("paramRef", |reference| {
                reference.at("parameterNotFoundAction").required().one_of(&["Allow", "Deny"]);
                reference.at("name").is(crate::format::PATH_SEGMENT);
                if !reference.has("name") && !reference.has("selector") {
                    reference.missing("needs a name or a selector");
                }
            });
        },
        only_stored: NOT_EVALUATED,
        layout: vec![
            NAME,
            column("PolicyName", Cell::Text("spec.policyName")),
            column("ParamRef", Cell::Computed(parameters)),
            AGE,
        ],
        ..extension(Kind::cluster(GROUP, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"))
    }
}
