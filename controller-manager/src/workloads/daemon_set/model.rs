//! A DaemonSet as its controller reads it.

use kelpie_api::pod::PodSpec;
use kelpie_api::{IntOrString, Kind, Name, Resource, Selector, kinds};
use serde::{Deserialize, Serialize};

use crate::workloads::is_zero;
use crate::workloads::template::Template;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub spec: Spec,
    pub status: Status,
}

impl Resource for DaemonSet {
    const KIND: Kind = kinds::DAEMON_SET;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub selector: Selector,
    pub template: Template,
    pub min_ready_seconds: i64,
    pub revision_history_limit: Option<usize>,
    update_strategy: UpdateStrategy,
}

/// How outdated pods are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    OnDelete,
    /// The old pod goes, and then the new one comes.
    Replace,
    /// The new pod comes, and the old one goes once that is available.
    Surge,
}

impl Spec {
    pub fn update(&self) -> Update {
        match &self.update_strategy {
            UpdateStrategy { kind, .. } if kind == "OnDelete" => Update::OnDelete,
            _ if self.max_surge(1) > 0 => Update::Surge,
            _ => Update::Replace,
        }
    }

    /// On how many of `nodes` an update may be under way. Percentages round up, so that it always moves.
    pub fn max_in_progress(&self, nodes: i64) -> i64 {
        let unavailable = self.update_strategy.rolling_update.max_unavailable.as_ref();
        match self.update() {
            Update::OnDelete => 0,
            Update::Replace => unavailable.and_then(|most| most.scaled_up(nodes)).unwrap_or(1).max(1),
            Update::Surge => self.max_surge(nodes),
        }
    }

    fn max_surge(&self, nodes: i64) -> i64 {
        self.update_strategy.rolling_update.max_surge.as_ref().and_then(|most| most.scaled_up(nodes)).unwrap_or(0)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    #[serde(rename = "type")]
    kind: Name,
    rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: Option<IntOrString>,
    max_surge: Option<IntOrString>,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub desired_number_scheduled: i64,
    pub current_number_scheduled: i64,
    pub number_misscheduled: i64,
    pub number_ready: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub updated_number_scheduled: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub number_available: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub number_unavailable: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub collision_count: i64,
}

/// A second view of a DaemonSet: its template as the scheduler would read it.
#[derive(Debug, Deserialize)]
pub struct Placement {
    spec: PlacementSpec,
}

#[derive(Debug, Deserialize)]
struct PlacementSpec {
    template: PlacementTemplate,
}

#[derive(Debug, Deserialize)]
struct PlacementTemplate {
    spec: PodSpec,
}

impl Placement {
    pub fn pod(&self) -> &PodSpec {
        &self.spec.template.spec
    }
}
