//! HorizontalPodAutoscaler in `autoscaling/v2`, the form in which it is stored.

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_LABEL, PATH_SEGMENT};
use crate::pod::resources;
use crate::table::{self, AGE, Cell, NAME, NONE, UNSET, column};

/// Each type of metric, and the member that describes it.
pub(super) const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

pub(super) fn autoscaler() -> BuiltIn {
    let reference = |scaler: &Value| {
        let target = &scaler["spec"]["scaleTargetRef"];
        format!("{}/{}", target["kind"].text(), target["name"].text()).into()
    };
    BuiltIn {
        short_names: &["hpa"],
        categories: &["all"],
        generation: false,
        gated: &["spec.behavior.scaleUp.tolerance", "spec.behavior.scaleDown.tolerance"],
        defaults,
        first_status: Some(|| json!({ "desiredReplicas": 0, "currentMetrics": null })),
        check: |scaler| check(scaler.at("spec")),
        check_status: |scaler, _| _ = scaler.all_non_negative(&["status.currentReplicas", "status.desiredReplicas"]),
        warn: |scaler, _| _ = scaler.each("spec.metrics", warn_metric),
        layout: vec![
            NAME,
            column("Reference", Cell::Computed(reference)),
            column("Targets", Cell::Computed(targets)),
            column("MinPods", Cell::Computed(|scaler| table::or(table::plain(&scaler["spec"]["minReplicas"]), UNSET))),
            column("MaxPods", Cell::Int("spec.maxReplicas")).typed("string"),
            column("Replicas", Cell::Int("status.currentReplicas")).typed("string"),
            AGE,
        ],
        ..BuiltIn::controlled(kinds::HORIZONTAL_POD_AUTOSCALER)
    }
}

pub(super) fn cpu_metric(percent: &Value) -> Value {
    let target = json!({ "type": "Utilization", "averageUtilization": percent });
    json!({ "type": "Resource", "resource": { "name": "cpu", "target": target } })
}

pub(super) fn defaults(scaler: &mut Value) {
    let policy = |kind: &str, value: i64| json!({ "type": kind, "value": value, "periodSeconds": 15 });
    let spec = scaler.member_mut("spec").or("minReplicas", 1).or("metrics", vec![cpu_metric(&80.into())]);
    spec.with("behavior", |behavior| {
        let up = behavior.member_mut("scaleUp").or("stabilizationWindowSeconds", 0).or("selectPolicy", "Max");
        up.or("policies", vec![policy("Pods", 4), policy("Percent", 100)]);
        let down = behavior.member_mut("scaleDown").or("selectPolicy", "Max");
        down.or("policies", vec![policy("Percent", 100)]);
    });
}

fn check(spec: Field) {
    spec.at("minReplicas").at_least(1);
    spec.at("maxReplicas").at_least(spec["minReplicas"].int().max(1));
    let target = spec.at("scaleTargetRef");
    check_reference(target);
    let (group, version) = Kind::split_api_version(target["apiVersion"].text());
    if version.contains('/') || (group.is_empty() && target["kind"] != "ReplicationController") {
        target.at("apiVersion").invalid("must name an API group and a version, such as apps/v1");
    }
    spec.each("metrics", check_metric);
    if spec["minReplicas"] == 0
        && !spec["metrics"].items().iter().any(|metric| metric.has("object") || metric.has("external"))
    {
        spec.at("metrics").forbidden("scaling to zero needs an Object or an External metric");
    }
    for direction in ["behavior.scaleUp", "behavior.scaleDown"] {
        spec.with(direction, |rules| {
            rules.at("stabilizationWindowSeconds").between(0..=3600);
            rules.at("selectPolicy").one_of(&["Disabled", "Max", "Min"]);
            rules.requires(&["policies"]).each("policies", |policy| {
                policy.at("type").one_of(&["Percent", "Pods"]);
                policy.at("value").at_least(1);
                policy.at("periodSeconds").between(1..=1800);
            });
        });
    }
}

fn check_reference(reference: Field) {
    reference.at("kind").required().is(PATH_SEGMENT);
    reference.at("name").required().is(PATH_SEGMENT);
}

fn check_metric(metric: Field) {
    metric.at("type").required();
    metric.at("type").must_be_one_of(&SOURCES.map(|(kind, _)| kind));
    let mut present = SOURCES.into_iter().filter(|(_, member)| metric.has(member));
    if let Some((_, first)) = present.next() {
        check_source(first, metric.at(first));
    }
    let has_several = present.next().is_some();
    for (kind, member) in SOURCES {
        if metric["type"] == kind {
            metric.at(member).required();
        } else if has_several {
            metric.at(member).forbid("must populate the given metric source only");
        }
    }
}

fn check_source(member: &str, source: Field) {
    let target = source.at("target");
    target.at("type").required();
    target.at("type").among(&["Utilization", "Value", "AverageValue"]);
    let (value, average) = (target.at("value").positive_amount(), target.at("averageValue").positive_amount());
    let utilization = target.at("averageUtilization").at_least(1);
    if matches!(member, "resource" | "containerResource") {
        let name = source.at("name").required();
        if member == "containerResource" {
            source.at("container").required().is(DNS_LABEL);
            name.as_str().into_iter().for_each(|text| resources::check_container_resource(text, name));
        }
        return match (utilization.is_null(), average.is_null()) {
            (true, true) => utilization.missing("must set either a target raw value or a target utilization"),
            (false, false) => average.forbidden("may not set both a target raw value and a target utilization"),
            _ => {}
        };
    }
    source.at("metric.name").required().is(PATH_SEGMENT);
    source.with("describedObject", check_reference);
    if average.is_null() && (value.is_null() || member == "pods") {
        average.missing("must set a target value");
    } else if member == "external" && !average.is_null() {
        value.forbid("may not set both a target value and a per-pod target");
    }
}

fn warn_metric(metric: Field) {
    let resource = metric["resource"]["name"].as_str().or(metric["containerResource"]["name"].as_str());
    if !matches!(resource, Some("cpu" | "memory")) {
        metric.only_stored("only CPU and memory are measured");
    }
}

fn targets(scaler: &Value) -> Value {
    let metrics = scaler["spec"]["metrics"].items();
    let shown = metrics.iter().take(2).enumerate();
    let shown: Vec<String> =
        shown.map(|(index, metric)| target(metric, &scaler["status"]["currentMetrics"][index])).collect();
    match metrics.len() - shown.len() {
        0 => table::or(shown.join(", "), NONE),
        more => format!("{} + {more} more...", shown.join(", ")).into(),
    }
}

/// `cpu: 40%/80%`.
fn target(metric: &Value, status: &Value) -> String {
    let Some((_, member)) = SOURCES.into_iter().find(|(kind, _)| metric["type"] == *kind) else {
        return "<unknown type>".into();
    };
    let (source, current) = (&metric[member], &status[member]["current"]);
    let key =
        ["averageValue", "averageUtilization"].into_iter().find(|key| source["target"].has(key)).unwrap_or("value");
    let show = |figure: &Value| match figure {
        Value::Null => "<unknown>".into(),
        Value::Number(percent) => format!("{percent}%"),
        _ => figure.text().to_owned(),
    };
    let label = source["name"].as_str().map(|name| format!("{name}: ")).unwrap_or_default();
    let note = if key == "averageValue" && matches!(member, "external" | "object") { " (avg)" } else { "" };
    format!("{label}{}/{}{note}", show(&current[key]), show(&source["target"][key]))
}
