//! A Deployment as its controller reads it.

use kelpie_api::rollout::{
    ANNOTATION_AUTO_ROLLBACK, ANNOTATION_PROMOTE, ANNOTATION_REVISION, Promotion, RolloutStatus,
};
use kelpie_api::{Conditions, IntOrString, Kind, Meta, Name, Resource, Selector, kinds};
use serde::{Deserialize, Serialize};

use crate::workloads::is_zero;
use crate::workloads::template::Template;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub spec: Spec,
    pub status: Status,
}

impl Resource for Deployment {
    const KIND: Kind = kinds::DEPLOYMENT;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replicas: i64,
    pub selector: Selector,
    pub template: Template,
    pub strategy: Strategy,
    pub min_ready_seconds: i64,
    pub revision_history_limit: Option<usize>,
    pub paused: bool,
    progress_deadline_seconds: Option<i64>,
}

impl Spec {
    /// The largest value means none.
    pub fn deadline_seconds(&self) -> Option<i64> {
        self.progress_deadline_seconds.filter(|seconds| *seconds != i64::from(i32::MAX))
    }

    /// How many pods there may be beyond `replicas`.
    pub fn max_surge(&self) -> i64 {
        self.rolling().and_then(|rolling| rolling.max_surge.as_ref()?.scaled_up(self.replicas)).unwrap_or(0)
    }

    /// How many pods must stay available.
    pub fn min_available(&self) -> i64 {
        let Some(rolling) = self.rolling() else { return self.replicas };
        let unavailable = rolling.max_unavailable.as_ref().and_then(|most| most.scaled_down(self.replicas));
        // Rounding can leave no room on either side, and then nothing could ever move.
        (self.replicas - unavailable.unwrap_or(0).max(i64::from(self.max_surge() == 0))).max(0)
    }

    fn rolling(&self) -> Option<&RollingUpdate> {
        (self.strategy.kind == StrategyType::RollingUpdate).then_some(&self.strategy.rolling_update)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum StrategyType {
    #[default]
    RollingUpdate,
    Recreate,
    BlueGreen,
    Canary,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    #[serde(rename = "type")]
    pub kind: StrategyType,
    rolling_update: RollingUpdate,
    pub blue_green: BlueGreen,
    pub canary: Canary,
}

impl Strategy {
    /// The Services that this strategy steers.
    pub fn services(&self) -> impl Iterator<Item = &Name> {
        let named = match self.kind {
            StrategyType::BlueGreen => Some([&self.blue_green.active_service, &self.blue_green.preview_service]),
            StrategyType::Canary => Some([&self.canary.stable_service, &self.canary.canary_service]),
            StrategyType::RollingUpdate | StrategyType::Recreate => None,
        };
        named.into_iter().flatten().filter(|name| !name.is_empty())
    }

    /// Whether a new version waits to be promoted, rather than replacing the old one as fast as it can.
    pub fn is_gated(&self) -> bool {
        matches!(self.kind, StrategyType::BlueGreen | StrategyType::Canary)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BlueGreen {
    pub active_service: Name,
    pub preview_service: Name,
    pub auto_promotion_enabled: Option<bool>,
    pub auto_promotion_seconds: i64,
    pub scale_down_delay_seconds: Option<i64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Canary {
    pub steps: Vec<CanaryStep>,
    pub stable_service: Name,
    pub canary_service: Name,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryStep {
    pub set_weight: Option<i64>,
    pub pause: Option<Pause>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub duration: Option<IntOrString>,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub updated_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub ready_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub available_replicas: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub unavailable_replicas: i64,
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_count: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
}

/// An annotation that holds a number.
pub fn number(meta: &Meta, annotation: &str) -> Option<i64> {
    meta.annotations.get(annotation)?.parse().ok()
}

/// The revision of a Deployment or of a ReplicaSet; 0 if it has none.
pub fn revision(meta: &Meta) -> i64 {
    number(meta, ANNOTATION_REVISION).unwrap_or(0)
}

pub fn wants_auto_rollback(meta: &Meta) -> bool {
    meta.annotations.get(ANNOTATION_AUTO_ROLLBACK) == Some("true")
}

/// The permission that `kelpie rollout promote` has given to this revision.
pub fn promotion(meta: &Meta, revision: i64) -> Option<Promotion> {
    Promotion::parse(meta.annotations.get(ANNOTATION_PROMOTE)?).filter(|promotion| promotion.revision == revision)
}
