//! A StatefulSet as its controller reads it.

use std::ops::Range;

use kelpie_api::{Kind, Meta, Name, Resource, Selector, kinds};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::workloads::is_zero;
use crate::workloads::template::Template;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct StatefulSet {
    pub spec: Spec,
    pub status: Status,
}

impl Resource for StatefulSet {
    const KIND: Kind = kinds::STATEFUL_SET;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replicas: i64,
    pub selector: Selector,
    pub template: Template,
    pub service_name: Name,
    pub volume_claim_templates: Vec<ClaimTemplate>,
    pub min_ready_seconds: i64,
    pub revision_history_limit: Option<usize>,
    #[serde(rename = "persistentVolumeClaimRetentionPolicy")]
    pub retention: Retention,
    pod_management_policy: Name,
    update_strategy: UpdateStrategy,
    ordinals: Ordinals,
}

impl Spec {
    pub fn ordinals(&self) -> Range<i64> {
        self.ordinals.start..self.ordinals.start + self.replicas
    }

    /// Whether each pod waits for those before it.
    pub fn is_ordered(&self) -> bool {
        self.pod_management_policy != "Parallel"
    }

    /// The lowest ordinal that a rolling update reaches; `None` under OnDelete.
    pub fn partition(&self) -> Option<i64> {
        let strategy = &self.update_strategy;
        (strategy.kind != "OnDelete").then_some(self.ordinals.start + strategy.rolling_update.partition)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimTemplate {
    pub metadata: Meta,
    pub spec: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    pub when_deleted: Fate,
    pub when_scaled: Fate,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
pub enum Fate {
    #[default]
    Retain,
    Delete,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    #[serde(rename = "type")]
    kind: Name,
    rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: i64,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub ready_replicas: i64,
    pub available_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub updated_replicas: i64,
    pub current_revision: Name,
    pub update_revision: Name,
    pub collision_count: i64,
}

/// `web-2` as `web` and 2. `web-02` is no such name, or two pods could have one ordinal.
pub fn split_ordinal(name: &str) -> Option<(&str, i64)> {
    let (stem, digits) = name.rsplit_once('-').filter(|(_, digits)| *digits == "0" || !digits.starts_with('0'))?;
    Some((stem, digits.parse().ok()?))
}

/// The pod's place in the set, if it is named as a member.
pub fn ordinal(set: &Meta, pod: &Meta) -> Option<i64> {
    split_ordinal(&pod.name).filter(|(stem, _)| *stem == set.name).map(|(_, ordinal)| ordinal)
}
