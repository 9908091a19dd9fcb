//! Where a pod's claims let it run.

use kelpie_api::pod::{NodeSelector, Pod};
use kelpie_api::{Key, Meta, Revision, kinds};
use kelpie_client::{Change, Ref, View, Write};
use serde_json::json;

use super::cluster::Cluster;
use super::obstacle::Obstacle;
use crate::volumes::{Claim, SELECTED_NODE, StorageClass, Volume, claims_of, offers};

pub fn is_concerned(change: &Change) -> bool {
    [kinds::PERSISTENT_VOLUME_CLAIM, kinds::PERSISTENT_VOLUME, kinds::STORAGE_CLASS].iter().any(|kind| change.is(kind))
}

pub fn claim_revisions(pod: Ref<Pod>, view: &View) -> Vec<Revision> {
    claims_of(pod).filter_map(|key| Some(view.get::<Claim>(&key)?.meta.revision)).collect()
}

#[derive(Default)]
pub struct Storage<'a> {
    volumes: Vec<Ref<'a, Volume>>,
    unbound: Vec<Unbound<'a>>,
    /// Claims that only one pod may use.
    exclusive: Vec<Key>,
}

/// A claim that gets its volume once a node is chosen.
struct Unbound<'a> {
    claim: Ref<'a, Claim>,
    class: Ref<'a, StorageClass>,
    selected_node: Option<&'a str>,
    /// For a class that cannot make volumes: those that there are.
    offers: Vec<Ref<'a, Volume>>,
}

impl<'a> Storage<'a> {
    /// The error says why no node will do.
    pub fn of(pod: Ref<Pod>, view: &'a View) -> Result<Self, String> {
        let mut storage = Self::default();
        let mut keys: Vec<Key> = claims_of(pod).collect();
        keys.sort();
        keys.dedup();
        for key in keys {
            let name = &key.name;
            let claim = view.get::<Claim>(&key).ok_or_else(|| format!("persistentvolumeclaim {name:?} not found"))?;
            if claim.meta.is_terminating() {
                return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
            }
            if matches!(claim.status.phase.as_str(), "Bound" | "Lost") {
                let volume = &claim.spec.volume_name;
                storage.volumes.push(view.get(&Key::cluster(volume.clone())).ok_or_else(|| {
                    format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}")
                })?);
            } else {
                storage
                    .unbound
                    .push(Unbound::of(claim, view).ok_or("pod has unbound immediate PersistentVolumeClaims")?);
            }
            if claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
                storage.exclusive.push(key);
            }
        }
        Ok(storage)
    }

    pub fn selected_node(&self) -> Option<&'a str> {
        self.unbound.iter().find_map(|unbound| unbound.selected_node)
    }

    pub fn node_affinities(&self) -> impl Iterator<Item = &NodeSelector> {
        self.volumes.iter().filter_map(|volume| volume.spec.node_affinity.required.as_ref())
    }

    pub fn allows(&self, node: &Meta, cluster: &Cluster) -> Result<(), Obstacle> {
        if self.exclusive.iter().any(|claim| cluster.is_claim_used(claim)) {
            return Err(Obstacle::ClaimInUse);
        }
        if !self.volumes.iter().all(|volume| volume.is_reachable_from(node)) {
            return Err(Obstacle::VolumeElsewhere);
        }
        let mut taken = Vec::new();
        for Unbound { class, selected_node, offers, .. } in &self.unbound {
            if selected_node.map_or_else(|| class.provisions_on(node), |selected| selected == node.name) {
                continue;
            }
            let offer = offers.iter().find(|offer| offer.is_reachable_from(node) && !taken.contains(&&offer.meta.uid));
            taken.push(&offer.ok_or(Obstacle::NoVolume)?.meta.uid);
        }
        Ok(())
    }

    /// `None` if the pod can be bound. Otherwise it must wait, and these writes ask for its volumes.
    pub fn requests(&self, node: &str) -> Option<Vec<Write>> {
        let unasked = self.unbound.iter().filter(|unbound| unbound.selected_node.is_none());
        let ask = |Unbound { claim, .. }: &Unbound| {
            Write::patch(claim.object, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
                .if_unchanged(claim.object)
        };
        (!self.unbound.is_empty()).then(|| unasked.map(ask).collect())
    }
}

impl<'a> Unbound<'a> {
    fn of(claim: Ref<'a, Claim>, view: &'a View) -> Option<Self> {
        let class = claim.class(view).filter(|class| class.waits_for_pod())?;
        let selected_node = claim.meta.annotations.get(SELECTED_NODE);
        let offers = match selected_node {
            None if !claim.spec.volume_name.is_empty() => return None,
            None if !class.provisions() => offers(claim, view.list()),
            _ => Vec::new(),
        };
        Some(Self { claim, class, selected_node, offers })
    }
}
