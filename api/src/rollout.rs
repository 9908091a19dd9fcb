//! What the Deployment controller and `kelpie rollout` must agree on.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Name;
use crate::json::Json;
use crate::time::Time;

/// Tells the pods of one version of a Deployment from those of the others.
pub const LABEL_TEMPLATE_HASH: &str = "pod-template-hash";
/// Numbers the versions of a Deployment. Going back to one gives it a new number.
pub const ANNOTATION_REVISION: &str = "deployment.kubernetes.io/revision";
/// Holds a [`Promotion`].
pub const ANNOTATION_PROMOTE: &str = "kelpie.dev/promote";
pub const ANNOTATION_AUTO_ROLLBACK: &str = "kelpie.dev/auto-rollback";
const ANNOTATION_CHANGE_CAUSE: &str = "kubernetes.io/change-cause";

/// A Deployment's `status.rollout`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub stable_hash: Name,
    pub revision: i64,
    pub step: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    /// The most recently replaced comes last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub standby: Vec<Standby>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Standby {
    pub hash: Name,
    pub until: Time,
}

/// Permission to go on, written `REVISION` or `REVISION/STEP`. It names what it permits, so it never
/// has to be cleared, and cannot promote a later version by accident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promotion {
    pub revision: i64,
    /// The last Canary step whose pause is lifted; `None` promotes the revision in full.
    pub through_step: Option<usize>,
}

impl Promotion {
    pub fn parse(text: &str) -> Option<Self> {
        let (revision, through_step) = match text.split_once('/') {
            Some((revision, step)) => (revision, Some(step.parse().ok()?)),
            None => (text, None),
        };
        Some(Self { revision: revision.parse().ok()?, through_step })
    }
}

impl fmt::Display for Promotion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.revision.fmt(f)?;
        self.through_step.map_or(Ok(()), |step| write!(f, "/{step}"))
    }
}

/// Makes a Deployment ask for the version that one of its ReplicaSets holds.
pub fn restore(deployment: &mut Value, replica_set: &Value) {
    let mut template = replica_set["spec"]["template"].clone();
    template.member_mut("metadata").member_mut("labels").object_mut().remove(LABEL_TEMPLATE_HASH);
    *deployment.member_mut("spec").member_mut("template") = template;

    let annotations = deployment.member_mut("metadata").member_mut("annotations").object_mut();
    match replica_set["metadata"]["annotations"].get(ANNOTATION_CHANGE_CAUSE) {
        Some(cause) => annotations.insert(ANNOTATION_CHANGE_CAUSE.to_owned(), cause.clone()),
        None => annotations.remove(ANNOTATION_CHANGE_CAUSE),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_promotion_reads_back_as_written() {
        for text in ["7", "7/0", "12/3"] {
            assert_eq!(Promotion::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "true", "7/", "7/-1", "/1"] {
            assert_eq!(Promotion::parse(text), None, "{text}");
        }
    }
}
