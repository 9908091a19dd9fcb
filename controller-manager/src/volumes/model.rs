//! Claims, volumes and their classes, and the rule for which volume suits which claim.

use kelpie_api::pod::{Amounts, NodeSelector, Pod, Resources};
use kelpie_api::{Key, Kind, Meta, Name, Resource, Selector, kinds};
use kelpie_client::{Ref, View};
use serde::Deserialize;
use serde_json::{Value, json};

pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// On a claim: the node that the scheduler chose for its first pod.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub spec: ClaimSpec,
    pub status: Phased,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<Name>,
    pub resources: Resources,
    pub selector: Option<Selector>,
    /// Absent asks for the default class; empty, for a volume of no class.
    pub storage_class_name: Option<Name>,
    pub volume_mode: Option<Name>,
    pub volume_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Phased {
    pub phase: Name,
}

impl Resource for Claim {
    const KIND: Kind = kinds::PERSISTENT_VOLUME_CLAIM;
}

impl Claim {
    pub fn class<'a>(&self, view: &'a View) -> Option<Ref<'a, StorageClass>> {
        view.get(&Key::cluster(self.spec.storage_class_name.clone()?))
    }
}

/// The claims that a pod mounts.
pub fn claims_of(pod: Ref<'_, Pod>) -> impl Iterator<Item = Key> {
    let sources = pod.value.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    sources.map(move |source| Key::new(pod.meta.namespace.clone(), source.claim_name.clone()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub spec: VolumeSpec,
    pub status: Phased,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<Name>,
    pub capacity: Amounts,
    pub claim_ref: Option<ClaimRef>,
    pub node_affinity: VolumeAffinity,
    pub persistent_volume_reclaim_policy: Name,
    pub storage_class_name: Name,
    pub volume_mode: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: Name,
    pub name: Name,
    /// Empty while the volume is only reserved for a claim of that name.
    pub uid: Name,
}

/// A `claimRef`.
pub fn reference_to(claim: &Meta) -> Value {
    let kind = Claim::KIND;
    json!({"apiVersion": kind.version, "kind": kind.kind, "namespace": claim.namespace, "name": claim.name, "uid": claim.uid})
}

impl ClaimRef {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

impl Resource for Volume {
    const KIND: Kind = kinds::PERSISTENT_VOLUME;
}

impl Volume {
    pub fn size(&self) -> i64 {
        self.spec.capacity.get("storage").unwrap_or_default()
    }

    pub fn is_large_enough(&self, claim: &Claim) -> bool {
        self.size() >= claim.spec.resources.requests.get("storage").unwrap_or_default()
    }

    pub fn is_bound_to(&self, claim: &Meta) -> bool {
        self.spec.claim_ref.as_ref().is_some_and(|holder| holder.uid == claim.uid && holder.key() == claim.key())
    }

    /// Bound to this claim, or kept for any claim of its name.
    pub fn is_for(&self, claim: &Meta) -> bool {
        let holder = self.spec.claim_ref.as_ref().filter(|holder| holder.key() == claim.key());
        holder.is_some_and(|holder| holder.uid.is_empty() || holder.uid == claim.uid)
    }

    pub fn is_reachable_from(&self, node: &Meta) -> bool {
        self.spec.node_affinity.required.as_ref().is_none_or(|required| required.matches(node))
    }

    /// Why the volume cannot serve the claim, whoever holds it now.
    pub fn mismatch(&self, claim: &Claim) -> Option<&'static str> {
        let is_block = |mode: &Option<Name>| mode.as_deref() == Some("Block");
        if !self.is_large_enough(claim) {
            Some("requested PV is too small")
        } else if self.spec.storage_class_name != claim.spec.storage_class_name.as_deref().unwrap_or_default() {
            Some("storageClassName does not match")
        } else if is_block(&self.spec.volume_mode) != is_block(&claim.spec.volume_mode) {
            Some("incompatible volumeMode")
        } else if !claim.spec.access_modes.iter().all(|mode| self.spec.access_modes.contains(mode)) {
            Some("incompatible accessMode")
        } else {
            None
        }
    }
}

/// Those of `volumes` that nobody holds and that would serve the claim, the smallest first.
pub fn offers<'a>(claim: Ref<Claim>, volumes: impl Iterator<Item = Ref<'a, Volume>>) -> Vec<Ref<'a, Volume>> {
    let mut offers: Vec<_> = volumes
        .filter(|volume| volume.spec.claim_ref.is_none() && !volume.meta.is_terminating())
        .filter(|volume| volume.mismatch(&claim).is_none())
        .filter(|volume| claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.meta.labels)))
        .collect();
    offers.sort_by_key(|volume| (volume.spec.access_modes.len(), volume.size()));
    offers
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub provisioner: Name,
    pub reclaim_policy: Option<Name>,
    pub volume_binding_mode: Name,
    allowed_topologies: Vec<Topology>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologyLabel {
    key: Name,
    values: Vec<Name>,
}

impl Resource for StorageClass {
    const KIND: Kind = kinds::STORAGE_CLASS;
}

impl StorageClass {
    pub fn waits_for_pod(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn provisions(&self) -> bool {
        self.provisioner != "kubernetes.io/no-provisioner"
    }

    pub fn provisions_on(&self, node: &Meta) -> bool {
        let has = |label: &TopologyLabel| label.values.iter().any(|value| node.labels.get(&label.key) == Some(value));
        let allows = |topology: &Topology| topology.match_label_expressions.iter().all(has);
        self.provisions() && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(allows))
    }
}
