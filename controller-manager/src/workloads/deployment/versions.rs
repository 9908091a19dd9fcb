//! The ReplicaSets of one Deployment, the sizes that a plan gives them, and the writes that follow.

use std::ops::{Index, IndexMut, Range};

use kelpie_api::json::Json;
use kelpie_api::rollout::{ANNOTATION_PROMOTE, ANNOTATION_REVISION, LABEL_TEMPLATE_HASH, RolloutStatus};
use kelpie_api::{Name, kinds};
use kelpie_client::{Event, Ref, View, Write};
use serde_json::{Map, Value, json};

use super::model::{self, Deployment};
use super::progress;
use crate::workloads::replica_set::ReplicaSet;

/// What the Deployment asked for when a set was last sized, without and with the surge. If the first no
/// longer matches, the Deployment has been scaled.
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
/// The revisions that a set has had before.
const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
const MAX_HISTORY_BYTES: usize = 2000;
/// Every other annotation of a Deployment is copied to its current set.
const NOT_COPIED: [&str; 7] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.deployment.rollback.to",
    ANNOTATION_REVISION,
    ANNOTATION_PROMOTE,
    REVISION_HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
];

pub struct Version<'a> {
    pub set: Ref<'a, ReplicaSet>,
    pub revision: i64,
    /// The size that it is to have.
    pub size: i64,
    /// A plan is waiting for its terminating pods.
    pub awaited: bool,
}

impl<'a> Version<'a> {
    /// Empty for an adopted set that no Deployment made.
    pub fn hash(&self) -> &'a str {
        self.set.value.spec.template.labels.get(LABEL_TEMPLATE_HASH).unwrap_or_default()
    }

    /// How many available pods it will keep. A set gives up its unavailable pods first.
    pub fn available(&self) -> i64 {
        self.set.status.available_replicas.min(self.size)
    }

    pub fn is_in_use(&self) -> bool {
        self.size > 0 || self.set.status.replicas > 0
    }
}

/// Indexed from the oldest revision to the newest. The current one, if any, is last.
pub struct Versions<'a> {
    pub deployment: Ref<'a, Deployment>,
    all: Vec<Version<'a>>,
    has_current: bool,
    /// The sizes have been fitted to the Deployment's `replicas`.
    pub scaled: bool,
}

impl<'a> Versions<'a> {
    pub fn of(deployment: Ref<'a, Deployment>, view: &'a View) -> Self {
        let version = |set: Ref<'a, ReplicaSet>| Version {
            set,
            revision: model::revision(set.meta),
            size: set.spec.replicas,
            awaited: false,
        };
        let mut all: Vec<Version> = view.controlled_by(deployment.object).map(version).collect();
        all.sort_by_key(|version| (version.revision, version.set.meta.creation_timestamp, &version.set.meta.name));
        let current =
            all.iter().rposition(|version| version.set.spec.template.digest == deployment.spec.template.digest);
        if let Some(current) = current {
            all[current..].rotate_left(1);
        }
        Self { deployment, all, has_current: current.is_some(), scaled: false }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Version<'a>> {
        self.all.iter()
    }

    pub fn indexes(&self) -> Range<usize> {
        0..self.all.len()
    }

    pub fn has_current(&self) -> bool {
        self.has_current
    }

    /// The version whose template is the Deployment's.
    pub fn current(&self) -> Option<&Version<'a>> {
        self.all.last().filter(|_| self.has_current)
    }

    pub fn is_current(&self, index: usize) -> bool {
        self.has_current && Some(index) == self.head()
    }

    /// The version being rolled out: the current one, or while a pause holds that back, the one before.
    pub fn head(&self) -> Option<usize> {
        self.indexes().last()
    }

    pub fn with_hash(&self, hash: &str) -> Option<usize> {
        self.all.iter().rposition(|version| !hash.is_empty() && version.hash() == hash)
    }

    pub fn total(&self) -> i64 {
        self.iter().map(|version| version.size).sum()
    }

    pub fn awaited(&self) -> impl Iterator<Item = Ref<'a, ReplicaSet>> {
        self.iter().filter(|version| version.awaited).map(|version| version.set)
    }

    pub fn are_observed(&self) -> bool {
        self.iter().all(|version| version.set.status.observed_generation >= version.set.meta.generation)
    }

    /// Whether the sizes can stand for the pods: no set that shares the surge still has pods to delete.
    pub fn are_drained(&self) -> bool {
        self.iter().all(|version| version.set.status.replicas <= version.set.spec.replicas)
            || self.iter().filter(|version| version.is_in_use()).count() == 1
    }

    /// The number that the Deployment's template has, or is about to get.
    fn current_revision(&self) -> i64 {
        let old = self.indexes().filter(|index| !self.is_current(*index)).map(|index| self[index].revision);
        old.max().unwrap_or(0).saturating_add(1).max(self.current().map_or(0, |current| current.revision))
    }

    /// False between a return to an earlier version and that version's getting a new number.
    pub fn is_numbered(&self) -> bool {
        self.current().is_none_or(|current| current.revision == self.current_revision())
    }

    /// The recorded state of the rollout, brought up to date with the versions that exist.
    pub fn recall(&self) -> RolloutStatus {
        let mut rollout = self.deployment.status.rollout.clone().unwrap_or_default();
        let revision = self.all.last().map_or(0, |head| head.revision);
        if rollout.revision != revision {
            rollout = RolloutStatus { revision, step: 0, waiting_since: None, ..rollout };
        }
        if self.with_hash(&rollout.stable_hash).is_none() {
            rollout.stable_hash = self.last_healthy().map(|version| version.hash().into()).unwrap_or_default();
        }
        rollout
    }

    /// For a Deployment that has only just asked for a strategy that needs to know.
    fn last_healthy(&self) -> Option<&Version<'a>> {
        let reported = model::revision(self.deployment.meta);
        let completed = progress::was_complete(&self.deployment.status);
        self.iter().find(|version| completed && version.revision == reported).or_else(|| {
            let old = self.all[..self.all.len() - usize::from(self.has_current)].iter();
            old.filter(|version| version.available() > 0).max_by_key(|version| version.available())
        })
    }

    pub fn create(&self, name: &Name, hash: &Name, size: i64) -> Write {
        let owner = self.deployment.object;
        let mut spec = owner.to_value().member_mut("spec").take();
        let (mut template, mut selector) = (spec.member_mut("template").take(), spec.member_mut("selector").take());
        let labels = template.member_mut("metadata").member_mut("labels");
        *labels.member_mut(LABEL_TEMPLATE_HASH) = json!(hash);
        *selector.member_mut("matchLabels").member_mut(LABEL_TEMPLATE_HASH) = json!(hash);
        let mut annotations = self.inherited_annotations();
        annotations.extend(self.size_annotations());
        let metadata = json!({
            "name": name, "labels": labels, "annotations": annotations, "ownerReferences": [owner.as_controller()],
        });
        let min_ready = self.deployment.spec.min_ready_seconds;
        let spec = json!({"replicas": size, "minReadySeconds": min_ready, "selector": selector, "template": template});
        let write =
            Write::create(&kinds::REPLICA_SET, &owner.meta.namespace, json!({"metadata": metadata, "spec": spec}));
        let failure = format!("Failed to create new replica set {name:?}: ");
        let write = write.while_alive(owner).on_failure(Event::warning(owner, "ReplicaSetCreateError", failure));
        if size == 0 { write } else { write.on_success(self.scaling_event(name, 0, size)) }
    }

    /// One patch for each set that is not as it should be.
    pub fn patches(&self) -> Vec<Write> {
        self.indexes().rev().filter_map(|index| self.patch(index)).collect()
    }

    fn patch(&self, index: usize) -> Option<Write> {
        let Version { set, size, revision, .. } = self[index];
        let (mut annotations, mut spec) = (Map::new(), Map::new());
        if self.is_current(index) {
            annotations = self.inherited_annotations();
            if !self.is_numbered() && revision != 0 {
                annotations.insert(REVISION_HISTORY.to_owned(), history(set, revision).into());
            }
            if set.spec.min_ready_seconds != self.deployment.spec.min_ready_seconds {
                spec.insert("minReadySeconds".to_owned(), self.deployment.spec.min_ready_seconds.into());
            }
        }
        if size != set.spec.replicas {
            spec.insert("replicas".to_owned(), size.into());
        }
        if size != set.spec.replicas || (self.scaled && size > 0) {
            annotations.extend(self.size_annotations());
        }
        annotations.retain(|key, value| set.meta.annotations.get(key) != value.as_str());
        if annotations.is_empty() && spec.is_empty() {
            return None;
        }
        // It needs no condition on the set's revision: only this key writes these fields.
        let write = Write::patch(set.object, json!({"metadata": {"annotations": annotations}, "spec": spec}));
        let write = write.while_alive(self.deployment.object);
        let event = (size != set.spec.replicas).then(|| self.scaling_event(&set.meta.name, set.spec.replicas, size));
        Some(event.into_iter().fold(write, Write::on_success))
    }

    /// Deletes the oldest unused sets beyond `revisionHistoryLimit`.
    pub fn trim(&self, rollout: &RolloutStatus) -> Vec<Write> {
        let Some(limit) = self.deployment.spec.revision_history_limit else { return Vec::new() };
        let old = self.iter().rev().skip(usize::from(self.has_current));
        (old.filter(|version| !version.set.meta.is_terminating()).skip(limit))
            .filter(|version| !version.is_in_use() && version.set.spec.replicas == 0)
            .filter(|version| rollout.stable_hash.is_empty() || version.hash() != rollout.stable_hash)
            .map(|version| Write::delete(version.set.object).if_unchanged(version.set.object))
            .collect()
    }

    fn inherited_annotations(&self) -> Map<String, Value> {
        let copied = self.deployment.meta.annotations.iter().filter(|(key, _)| !NOT_COPIED.contains(&key.as_str()));
        let revision = (ANNOTATION_REVISION.to_owned(), self.current_revision().to_string().into());
        copied.map(|(key, value)| (key.to_string(), json!(value))).chain([revision]).collect()
    }

    fn size_annotations(&self) -> [(String, Value); 2] {
        let spec = &self.deployment.spec;
        [(DESIRED_REPLICAS, spec.replicas), (MAX_REPLICAS, spec.replicas + spec.max_surge())]
            .map(|(key, count)| (key.to_owned(), count.to_string().into()))
    }

    fn scaling_event(&self, name: &str, from: i64, to: i64) -> Event {
        let direction = if to > from { "up" } else { "down" };
        let message = format!("Scaled {direction} replica set {name} from {from} to {to}");
        Event::normal(self.deployment.object, "ScalingReplicaSet", message)
    }
}

fn history(set: Ref<ReplicaSet>, revision: i64) -> String {
    let earlier = set.meta.annotations.get(REVISION_HISTORY).map(|earlier| format!("{earlier},"));
    let all = format!("{}{revision}", earlier.unwrap_or_default());
    let mut kept = all.as_str();
    while let Some((_, rest)) = kept.split_once(',').filter(|_| kept.len() > MAX_HISTORY_BYTES) {
        kept = rest;
    }
    kept.to_owned()
}

impl<'a> Index<usize> for Versions<'a> {
    type Output = Version<'a>;

    fn index(&self, index: usize) -> &Version<'a> {
        &self.all[index]
    }
}

impl IndexMut<usize> for Versions<'_> {
    fn index_mut(&mut self, index: usize) -> &mut Self::Output {
        &mut self.all[index]
    }
}
