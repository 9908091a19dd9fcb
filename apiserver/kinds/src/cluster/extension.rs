//! The kinds that extend or tune an API server.

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_1035_LABEL, DNS_SUBDOMAIN, PATH_SEGMENT};
use crate::table::{self, AGE, CREATED_AT, Cell, NAME, NONE, column};

const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io";
const NO_PRIORITIES: Option<&str> = Some("requests are not sorted into priority levels");

pub(super) fn kinds() -> [BuiltIn; 4] {
    [custom_resource_definition(), api_service(), flow_schema(), priority_level()]
}

/// Its spec and status are defaulted and validated where its schema is compiled.
fn custom_resource_definition() -> BuiltIn {
    BuiltIn {
        short_names: &["crd", "crds"],
        categories: &["api-extensions"],
        unconditional_update: false,
        bare_finalizers: true,
        first_status: Some(
            || json!({ "conditions": null, "acceptedNames": { "plural": "", "kind": "" }, "storedVersions": null }),
        ),
        layout: vec![NAME, CREATED_AT],
        ..BuiltIn::controlled(kinds::CUSTOM_RESOURCE_DEFINITION)
    }
}

fn api_service() -> BuiltIn {
    let service = |api: &Value| match &api["spec"]["service"] {
        Value::Null => "Local".into(),
        service => format!("{}/{}", service["namespace"].text(), service["name"].text()).into(),
    };
    let available = |api: &Value| table::or(table::condition(api, "Available")["status"].text(), "Unknown");
    BuiltIn {
        categories: &["api-extensions"],
        generation: false,
        unconditional_update: false,
        bare_finalizers: true,
        name: PATH_SEGMENT,
        defaults: |api| _ = api.with("spec.service", |service| _ = service.or("port", 443)),
        check: check_api_service,
        only_stored: Some("no request is passed on to its Service"),
        layout: vec![
            NAME,
            column("Service", Cell::Computed(service)),
            column("Available", Cell::Computed(available)),
            AGE,
        ],
        ..BuiltIn::controlled(Kind::cluster("apiregistration.k8s.io", "v1", "APIService", "apiservices"))
    }
}

fn check_api_service(api: Field) {
    let spec = api.at("spec");
    api.at("metadata.name").among(&[&format!("{}.{}", spec["version"].text(), spec["group"].text())]);
    spec.at("group").is(DNS_SUBDOMAIN);
    spec.at("version").must_be(DNS_1035_LABEL);
    spec.at("groupPriorityMinimum").between(1..=20_000);
    spec.at("versionPriority").between(1..=1000);
    spec.with("service", |service| _ = service.requires(&["namespace", "name"]).at("port").port());
    if spec.has("caBundle") && spec["insecureSkipTLSVerify"].is_true() {
        spec.at("insecureSkipTLSVerify").invalid("may not be true if caBundle is present");
    }
}

fn flow_schema() -> BuiltIn {
    BuiltIn {
        defaults: |schema| {
            if schema["spec"]["matchingPrecedence"].int() == 0 {
                schema.member_mut("spec").set("matchingPrecedence", 1000);
            }
        },
        check: |schema| {
            schema.at("spec.matchingPrecedence").between(1..=10_000);
            schema.at("spec.priorityLevelConfiguration.name").required().is(DNS_SUBDOMAIN);
            schema.at("spec.distinguisherMethod.type").one_of(&["ByNamespace", "ByUser"]);
            schema.each("spec.rules", |rule| _ = rule.requires(&["subjects"]));
        },
        only_stored: NO_PRIORITIES,
        layout: vec![
            NAME,
            column("PriorityLevel", Cell::Text("spec.priorityLevelConfiguration.name")),
            column("MatchingPrecedence", Cell::Int("spec.matchingPrecedence")).typed("string"),
            column("DistinguisherMethod", Cell::TextOr("spec.distinguisherMethod.type", NONE)),
            AGE,
            column(
                "MissingPL",
                Cell::Computed(|schema| table::or(table::condition(schema, "Dangling")["status"].text(), "?")),
            ),
        ],
        ..BuiltIn::controlled(Kind::cluster(FLOW_CONTROL, "v1", "FlowSchema", "flowschemas"))
    }
}

fn priority_level() -> BuiltIn {
    BuiltIn {
        defaults: |level| {
            level.with("spec.exempt", |exempt| _ = exempt.or("nominalConcurrencyShares", 0).or("lendablePercent", 0));
            level.with("spec.limited", |limited| {
                limited.or("nominalConcurrencyShares", 30).or("lendablePercent", 0).with(
                    "limitResponse.queuing",
                    |queuing| {
                        for (key, default) in [("queues", 64), ("handSize", 8), ("queueLengthLimit", 50)] {
                            if queuing[key].int() == 0 {
                                queuing.set(key, default);
                            }
                        }
                    },
                );
            });
        },
        check: |level| {
            if *level.at("spec.type").must_be_one_of(&["Exempt", "Limited"]) == "Limited" {
                level.at("spec.limited").needed();
            }
            level.at("spec.limited.limitResponse.type").one_of(&["Queue", "Reject"]);
        },
        only_stored: NO_PRIORITIES,
        layout: vec![
            NAME,
            column("Type", Cell::Text("spec.type")),
            column("NominalConcurrencyShares", Cell::TextOr("spec.limited.nominalConcurrencyShares", NONE)),
            column("Queues", Cell::TextOr("spec.limited.limitResponse.queuing.queues", NONE)),
            column("HandSize", Cell::TextOr("spec.limited.limitResponse.queuing.handSize", NONE)),
            column("QueueLengthLimit", Cell::TextOr("spec.limited.limitResponse.queuing.queueLengthLimit", NONE)),
            AGE,
        ],
        ..BuiltIn::controlled(Kind::cluster(
            FLOW_CONTROL,
            "v1",
            "PriorityLevelConfiguration",
            "prioritylevelconfigurations",
        ))
    }
}
