//! A HorizontalPodAutoscaler as its controller reads it.

use kelpie_api::time::Time;
use kelpie_api::{Conditions, Key, Kind, Name, Quantity, Resource, kinds};
use kelpie_client::Ref;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::workloads::is_zero;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Autoscaler {
    pub spec: Spec,
    pub status: Status,
}

impl Resource for Autoscaler {
    const KIND: Kind = kinds::HORIZONTAL_POD_AUTOSCALER;
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    scale_target_ref: TargetReference,
    pub min_replicas: i64,
    pub max_replicas: i64,
    pub metrics: Vec<Metric>,
    pub behavior: Option<Behavior>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TargetReference {
    api_version: Name,
    kind: Name,
    name: Name,
}

/// The object that an autoscaler scales, in whichever version is served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub group: Name,
    pub kind: Name,
    pub key: Key,
}

impl Target {
    pub fn of(autoscaler: Ref<Autoscaler>) -> Self {
        let TargetReference { api_version, kind, name } = &autoscaler.spec.scale_target_ref;
        let key = Key::new(autoscaler.meta.namespace.clone(), name.clone());
        Self { group: Kind::split_api_version(api_version).0.into(), kind: kind.clone(), key }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metric {
    #[serde(rename = "type")]
    pub kind: Name,
    pub resource: Option<ResourceMetric>,
    pub container_resource: Option<ResourceMetric>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceMetric {
    pub name: Name,
    /// `None` for the whole pod.
    pub container: Option<Name>,
    pub target: Goal,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Goal {
    /// As a percentage of the requests.
    pub average_utilization: Option<i64>,
    pub average_value: Option<Quantity>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    pub scale_up: Rules,
    pub scale_down: Rules,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    pub stabilization_window_seconds: Option<i64>,
    pub select_policy: Select,
    pub policies: Vec<Policy>,
}

/// Which policy counts: the one that allows the most change, or the least.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub enum Select {
    #[default]
    Max,
    Min,
    Disabled,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    /// `Pods` or `Percent`.
    #[serde(rename = "type")]
    pub kind: Name,
    pub value: i64,
    pub period_seconds: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "is_zero")]
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_replicas: i64,
    pub desired_replicas: i64,
    pub current_metrics: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
