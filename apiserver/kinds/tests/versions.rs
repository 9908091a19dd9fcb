//! The two kinds that are served in two forms.

use kelpie_api::json::Json;
use serde_json::{Value, json};

use crate::{conform, create, edited, example, rules_of, yaml};

#[test]
fn an_event_is_the_same_in_both_groups() {
    let served = create(example("Event/web.2", "")).valid();
    let (rules, mut stored) = (rules_of(&served), served.clone());
    rules.to_stored(&mut stored);
    assert_eq!((stored["apiVersion"].text(), stored["message"].text()), ("v1", "Started it"));
    assert_eq!(rules.field_value(&stored, "regarding.name"), "web");
    assert_eq!(rules_of(&stored).field_value(&stored, "source"), "example.com/agent");

    let mut shown = stored.clone();
    assert!(conform(&mut shown) && shown == stored);
    rules.from_stored(&mut shown);
    assert_eq!(shown, served);
}

#[test]
fn an_autoscaler_loses_nothing_on_its_way_through_v1() {
    let v1 = kelpie_kinds::find("autoscaling", "v1", "horizontalpodautoscalers").unwrap();
    let status = "status.currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 7}}}],
        status.conditions: [{type: AbleToScale, status: 'True', lastTransitionTime: '2025-01-01T00:00:00Z'}]";
    let mut stored =
        edited(&create(example("HorizontalPodAutoscaler/web", "")).valid(), &yaml(&status.replace('\n', "")));
    // v1 holds the CPU target apart, and gives it back last.
    stored["spec"].items_mut("metrics").rotate_left(1);

    let mut shown = stored.clone();
    v1.from_stored(&mut shown);
    assert!(conform(&mut shown));
    assert_eq!(shown["spec"]["targetCPUUtilizationPercentage"], 50);
    assert_eq!(shown["status"]["currentCPUUtilizationPercentage"], 7);
    v1.to_stored(&mut shown);
    assert_eq!(shown, stored);
}

#[test]
fn a_mistyped_annotation_of_v1_is_never_stored() {
    let annotations = [
        ("behavior", json!({ "ScaleUp": { "Policies": [{ "Type": "Pods", "Value": "many" }] } })),
        ("behavior", json!({ "ScaleUp": 5 })),
        ("conditions", json!([{ "type": 1 }])),
        (
            "metrics",
            json!([{ "type": "Pods", "pods": { "metricName": "a", "targetAverageValue": "1", "selector": { "matchLabels": 1 } } }]),
        ),
    ];
    for (name, value) in annotations {
        let mut object = create(example("HorizontalPodAutoscaler/simple", "")).valid();
        object["metadata"]["annotations"][format!("autoscaling.alpha.kubernetes.io/{name}")] =
            Value::from(value.to_string());
        rules_of(&object).to_stored(&mut object);
        assert!(conform(&mut object), "{name}: {value}");
    }
}
