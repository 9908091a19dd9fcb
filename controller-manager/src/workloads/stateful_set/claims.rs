//! The claims of a StatefulSet's pods. The controller never deletes one: it names an owner, as the
//! retention policy says, and the garbage collector does the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, OwnerReference, kinds};
use kelpie_client::{Event, Object, Plan, Ref, View, Write};
use serde_json::{Value, json};

use super::model::{self, ClaimTemplate, Fate, StatefulSet};
use crate::workloads::pods::MAX_WRITES_PER_PLAN;
use crate::workloads::{adoption, template};

pub struct Claims<'a> {
    pub set: Ref<'a, StatefulSet>,
    pub view: &'a View,
}

impl Claims<'_> {
    fn of(&self, ordinal: i64) -> impl Iterator<Item = (&ClaimTemplate, Key)> {
        let set = self.set.meta;
        self.set.value.spec.volume_claim_templates.iter().map(move |template| {
            (template, Key::new(set.namespace.clone(), format!("{}-{}-{ordinal}", template.metadata.name, set.name)))
        })
    }

    fn find(&self, key: &Key) -> Option<&Arc<Object>> {
        self.view.object(&kinds::PERSISTENT_VOLUME_CLAIM, key)
    }

    /// Gives a pod's spec a volume for each claim, in place of any of the same name.
    pub fn mount(&self, ordinal: i64, spec: &mut Value) {
        let volume = |(template, key): (&ClaimTemplate, Key)| json!({"name": template.metadata.name, "persistentVolumeClaim": {"claimName": key.name}});
        let claimed: Vec<Value> = self.of(ordinal).map(volume).collect();
        if !claimed.is_empty() {
            let own =
                spec["volumes"].items().iter().filter(|own| claimed.iter().all(|claim| claim["name"] != own["name"]));
            *spec.member_mut("volumes") = claimed.iter().chain(own).cloned().collect();
        }
    }

    /// Creates those of a pod's claims that are missing. Returns whether all are there to stay.
    pub fn provide(&self, ordinal: i64, plan: &mut Plan) -> bool {
        let mut usable = true;
        for (template, key) in self.of(ordinal) {
            // One that an earlier pod owned is about to be collected, and the new pod must not get it.
            let is_doomed = |claim: &Object| {
                let owner = claim.meta.controller().filter(|owner| self.is_member(owner));
                claim.meta.is_terminating() || owner.is_some_and(|pod| self.view.by_uid(&pod.uid).is_none())
            };
            match self.find(&key) {
                Some(claim) if !is_doomed(claim) => continue,
                Some(_) => {}
                None => plan.write(self.create(template, &key, ordinal)),
            }
            usable = false;
        }
        usable
    }

    fn create(&self, template: &ClaimTemplate, key: &Key, ordinal: i64) -> Write {
        let (set, meta) = (self.set, &template.metadata);
        let owners: Vec<OwnerReference> = self.owner(None).into_iter().collect();
        let mut claim = json!({
            "metadata": {
                "name": key.name, "labels": meta.labels, "annotations": meta.annotations,
                "finalizers": meta.finalizers, "ownerReferences": owners,
            },
            "spec": template.spec,
        });
        for (label, value) in set.object.to_value()["spec"]["selector"]["matchLabels"].entries() {
            template::mark(&mut claim, "labels", label, value.text());
        }
        let what = format!("create Claim {} Pod {1}-{ordinal} in StatefulSet {1}", key.name, set.meta.name);
        Write::create(&kinds::PERSISTENT_VOLUME_CLAIM, &key.namespace, claim)
            .while_alive(set.object)
            .on_success(Event::normal(set.object, "SuccessfulCreate", format!("{what} success")))
            .on_failure(Event::warning(set.object, "FailedCreate", format!("{what} failed error: ")))
    }

    /// The writes that bring the owners of claims in line with the policy.
    pub fn reassign(&self, pods: &BTreeMap<i64, Ref<Pod>>) -> Vec<Write> {
        let (wanted, mut claims) = (self.set.spec.ordinals(), BTreeMap::new());
        // Claims that a scale-down left behind follow a change of policy too.
        for claim in
            self.view.dependents(&self.set.meta.uid).filter(|claim| claim.kind.is(&kinds::PERSISTENT_VOLUME_CLAIM))
        {
            let ordinal = model::split_ordinal(&claim.meta.name).map(|(_, ordinal)| ordinal);
            if ordinal.is_some_and(|ordinal| self.of(ordinal).any(|(_, key)| key == claim.meta.key())) {
                claims.insert(&claim.meta.name, (claim, None));
            }
        }
        for (ordinal, pod) in pods {
            for claim in self.of(*ordinal).filter_map(|(_, key)| self.find(&key)) {
                claims.insert(&claim.meta.name, (claim, Some(*pod).filter(|_| !wanted.contains(ordinal))));
            }
        }
        let writes = claims.into_values().filter_map(|(claim, surplus)| self.set_owner(claim, self.owner(surplus)));
        writes.take(MAX_WRITES_PER_PLAN).collect()
    }

    /// Whose deletion should take a claim with it. `surplus` is its pod, if that is being scaled away.
    fn owner(&self, surplus: Option<Ref<Pod>>) -> Option<OwnerReference> {
        let retention = &self.set.spec.retention;
        let pod = surplus.filter(|_| retention.when_scaled == Fate::Delete).map(|pod| pod.object);
        pod.or((retention.when_deleted == Fate::Delete).then_some(self.set.object)).map(|owner| owner.as_controller())
    }

    /// A claim that something else controls is left to that.
    fn set_owner(&self, claim: &Object, owner: Option<OwnerReference>) -> Option<Write> {
        let is_ours = |reference: &&OwnerReference| reference.uid == self.set.meta.uid || self.is_member(reference);
        let (ours, others): (Vec<_>, Vec<_>) = claim.meta.owner_references.iter().partition(is_ours);
        let owner = owner.filter(|_| !others.iter().any(|other| other.is_controller()));
        if claim.meta.is_terminating() || ours.into_iter().eq(&owner) {
            return None;
        }
        let owners = others.into_iter().cloned().chain(owner).collect();
        Some(adoption::set_owners(claim, owners).while_alive(self.set.object))
    }

    fn is_member(&self, owner: &OwnerReference) -> bool {
        owner.is_kind(&kinds::POD)
            && model::split_ordinal(&owner.name).is_some_and(|(set, _)| set == self.set.meta.name)
    }
}
