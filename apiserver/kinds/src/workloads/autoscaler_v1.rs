//! HorizontalPodAutoscaler in `autoscaling/v1`, which has a field for one CPU target and no more.
//!
//! The rest travels in annotations, in upstream's formats, so that a client of v1 that reads an
//! autoscaler and writes it back loses nothing.

use kelpie_api::Kind;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use serde_json::{Value, json};

use super::autoscaler::{self, SOURCES, cpu_metric};
use crate::built_in::{BuiltIn, Conversion};
use crate::edit::Edit;

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

pub(super) fn autoscaler() -> BuiltIn {
    let stored = autoscaler::autoscaler();
    BuiltIn {
        kind: Kind { version: "v1".into(), ..stored.kind.clone() },
        stored_as: Some(stored.kind.clone()),
        conversion: Some(Conversion { to_stored, from_stored }),
        defaults: |scaler| _ = scaler.member_mut("spec").or("minReplicas", 1),
        first_status: Some(|| json!({ "currentReplicas": 0, "desiredReplicas": 0 })),
        on_create: |scaler, _| normalize(scaler, &Value::Null),
        on_update: normalize,
        on_status: |new, old| keep_annotations(new, old, [METRICS, BEHAVIOR]),
        ..stored
    }
}

/// A round trip shows the default target, as a read would.
fn normalize(scaler: &mut Value, old: &Value) {
    keep_annotations(scaler, old, [CURRENT_METRICS, CONDITIONS]);
    to_stored(scaler);
    from_stored(scaler);
}

/// For the annotations that stand for the half of the object that a write may not change.
fn keep_annotations(new: &mut Value, old: &Value, keys: [&str; 2]) {
    let metadata = new.member_mut("metadata");
    let mut annotations = metadata.remove("annotations").unwrap_or_default();
    for key in keys {
        annotations.keep(key, &old["metadata"]["annotations"]);
    }
    metadata.set_or_omit("annotations", annotations);
}

/// The members of a metric's source: the name in v1's spec, the name in its status, and the path in v2,
/// where `*` stands for `target` or `current`.
fn renamings(member: &str) -> &'static [(&'static str, &'static str, &'static str)] {
    const NAME: (&str, &str, &str) = ("metricName", "metricName", "metric.name");
    const SELECTOR: (&str, &str, &str) = ("selector", "selector", "metric.selector");
    const VALUE: (&str, &str, &str) = ("targetValue", "currentValue", "*.value");
    const AVERAGE: (&str, &str, &str) = ("targetAverageValue", "currentAverageValue", "*.averageValue");
    match member {
        "object" => &[
            NAME,
            SELECTOR,
            VALUE,
            ("target", "target", "describedObject"),
            ("averageValue", "averageValue", "*.averageValue"),
        ],
        "external" => &[NAME, VALUE, AVERAGE, ("metricSelector", "metricSelector", "metric.selector")],
        "pods" => &[NAME, SELECTOR, AVERAGE],
        _ => &[
            AVERAGE,
            ("name", "name", "name"),
            ("container", "container", "container"),
            ("targetAverageUtilization", "currentAverageUtilization", "*.averageUtilization"),
        ],
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToV1,
    ToV2,
}

/// `figures` is `target` for a metric of the spec, and `current` for one of the status.
fn convert_metric(metric: &Value, figures: &str, direction: Direction) -> Value {
    let mut converted = json!({ "type": metric["type"].text() });
    for (_, member) in SOURCES.into_iter().filter(|(_, member)| metric.has(member)) {
        let source = converted.member_mut(member);
        for (in_spec, in_status, pattern) in renamings(member) {
            let (in_v1, in_v2) =
                (if figures == "target" { *in_spec } else { *in_status }, pattern.replace('*', figures));
            let (from, to) = if direction == Direction::ToV1 { (&*in_v2, in_v1) } else { (in_v1, &*in_v2) };
            let value = metric[member].dig(from);
            if is_well_typed(pattern, value) {
                *to.split('.').fold(&mut *source, |holder, key| holder.member_mut(key)) = value.clone();
            }
        }
        if direction == Direction::ToV2 && figures == "target" {
            let kinds = [("averageUtilization", "Utilization"), ("averageValue", "AverageValue")];
            let kind = kinds.into_iter().find(|(key, _)| source["target"].has(key)).map_or("Value", |(_, kind)| kind);
            source.member_mut("target").set("type", kind);
        }
    }
    converted
}

/// An annotation's JSON has not been through the decoder, and a value of the wrong type, once stored, would
/// break every client that lists autoscalers. In these structures a member's name settles its type.
fn is_well_typed(name: &str, value: &Value) -> bool {
    match (name, value) {
        ("policies" | "conditions" | "matchExpressions", Value::Array(items)) => {
            items.iter().all(|item| is_well_typed("", item))
        }
        ("values", Value::Array(items)) => items.iter().all(Value::is_string),
        ("matchLabels", Value::Object(labels)) => labels.values().all(Value::is_string),
        ("" | "scaleUp" | "scaleDown" | "metric.selector" | "describedObject", Value::Object(members)) => {
            members.iter().all(|(key, member)| is_well_typed(key, member))
        }
        ("*.averageUtilization" | "value" | "periodSeconds" | "stabilizationWindowSeconds", _) => {
            value.as_i64().is_some_and(|number| i32::try_from(number).is_ok())
        }
        ("*.value" | "*.averageValue", _) => value.quantity().is_some(),
        ("lastTransitionTime", _) => value.is_null() || Time::parse(value.text()).is_some(),
        (_, Value::String(_)) => {
            let texts =
                "apiVersion container key kind message metric.name name operator reason selectPolicy status type";
            texts.split(' ').any(|known| known == name)
        }
        _ => false,
    }
}

/// Upstream writes the behaviour with Go's field names, and reads either case.
fn recase(value: &Value, first_letter: fn(&mut str)) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| recase(item, first_letter)).collect(),
        Value::Object(members) => {
            let members = members.iter().filter(|(_, member)| !member.is_null()).map(|(key, member)| {
                let mut key = key.clone();
                key.get_mut(..1).into_iter().for_each(first_letter);
                (key, recase(member, first_letter))
            });
            members.collect()
        }
        other => other.clone(),
    }
}

fn to_stored(scaler: &mut Value) {
    let metadata = scaler.member_mut("metadata");
    let mut annotations = metadata.remove("annotations").unwrap_or_default();
    let [metrics, current, conditions, behavior] = [METRICS, CURRENT_METRICS, CONDITIONS, BEHAVIOR].map(|key| {
        annotations.remove(key).and_then(|text| serde_json::from_str::<Value>(text.text()).ok()).unwrap_or_default()
    });
    metadata.set_or_omit("annotations", annotations);
    let to_v2 = |metrics: &Value, figures| -> Vec<Value> {
        metrics.items().iter().map(|metric| convert_metric(metric, figures, Direction::ToV2)).collect()
    };

    let spec = scaler.member_mut("spec");
    let mut metrics = to_v2(&metrics, "target");
    metrics.extend(spec.remove("targetCPUUtilizationPercentage").as_ref().map(cpu_metric));
    spec.set_or_omit("metrics", metrics);
    spec.set_or_omit(
        "behavior",
        Some(recase(&behavior, str::make_ascii_lowercase)).filter(|behavior| is_well_typed("", behavior)),
    );

    let status = scaler.member_mut("status");
    let mut current = to_v2(&current, "current");
    if let Some(percent) = status.remove("currentCPUUtilizationPercentage").filter(|_| current.is_empty()) {
        current.push(
            json!({ "type": "Resource", "resource": { "name": "cpu", "current": { "averageUtilization": percent } } }),
        );
    }
    status.set_or_omit("currentMetrics", current).or("currentMetrics", Value::Null);
    status.set_or_omit("conditions", Some(conditions).filter(|conditions| is_well_typed("conditions", conditions)));
    if status["currentReplicas"] == 0 {
        status.omit("currentReplicas");
    }
    autoscaler::defaults(scaler);
}

fn from_stored(scaler: &mut Value) {
    let cpu_percent = |metric: &Value, figures: &str| {
        metric["resource"][figures]["averageUtilization"].as_i64().filter(|_| metric["resource"]["name"] == "cpu")
    };
    let spec = scaler.member_mut("spec");
    let (metrics, behavior) = (spec.remove("metrics").unwrap_or_default(), spec.remove("behavior").unwrap_or_default());
    spec.set_or_omit(
        "targetCPUUtilizationPercentage",
        metrics.items().iter().find_map(|metric| cpu_percent(metric, "target")),
    );
    let others = metrics.items().iter().filter(|metric| cpu_percent(metric, "target").is_none());

    let status = scaler.member_mut("status").or("currentReplicas", 0);
    let (current, conditions) = (status.remove("currentMetrics").unwrap_or_default(), status.remove("conditions"));
    status.set_or_omit(
        "currentCPUUtilizationPercentage",
        current.items().iter().find_map(|metric| cpu_percent(metric, "current")),
    );

    let carried = [
        (METRICS, others.map(|metric| convert_metric(metric, "target", Direction::ToV1)).collect()),
        (
            CURRENT_METRICS,
            current.items().iter().map(|metric| convert_metric(metric, "current", Direction::ToV1)).collect(),
        ),
        (CONDITIONS, conditions.unwrap_or_default()),
        (BEHAVIOR, recase(&behavior, str::make_ascii_uppercase)),
    ];
    for (key, value) in carried.into_iter().filter(|(_, value)| !value.is_blank()) {
        scaler.member_mut("metadata").member_mut("annotations").set(key, value.to_string());
    }
}
