//! The built-in provisioner: a volume is a folder that the agent of one node makes on first use.

use kelpie_api::{Meta, kinds};
use kelpie_client::{Change, Controller, Event, Now, Plan, Ref, View, Wake, Write};
use serde_json::json;

use super::model::{Claim, DEFAULT_CLASS, StorageClass, reference_to};
use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY};
use crate::nodes::HOSTNAME;

/// Also the name of the CSI driver, by which agents know these volumes.
pub const PROVISIONER: &str = "local.kelpie.dev";
/// Agents select their own volumes by this label.
const NODE_LABEL: &str = "kelpie.dev/node";

/// Gives a cluster that has no StorageClass a default one. With any other there, it may be deleted for good.
pub struct DefaultClass;

impl Controller for DefaultClass {
    type Key = ();
    const NAME: &'static str = "default-storage-class";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<()>) {
        // There is always a namespace, so this is also woken at the start.
        if change.is(&kinds::STORAGE_CLASS) || change.is(&kinds::NAMESPACE) {
            wake.key(());
        }
    }

    fn plan(&mut self, (): &(), view: &View, _: Now) -> Plan {
        if view.objects_of(&kinds::STORAGE_CLASS).next().is_some() {
            return Plan::default();
        }
        let class = json!({
            "metadata": {"name": "local", "annotations": {DEFAULT_CLASS: "true"}},
            "provisioner": PROVISIONER, "reclaimPolicy": "Delete", "volumeBindingMode": "WaitForFirstConsumer",
        });
        Plan::from_iter([Write::create(&kinds::STORAGE_CLASS, "", class)])
    }
}

/// The volume is named after the claim's UID, so no claim ever gets two. The error says what cannot be had.
pub fn provision(claim: Ref<Claim>, class: Ref<StorageClass>, node: Option<&Meta>) -> Result<Write, &'static str> {
    let node = node.ok_or("a class of local volumes needs volumeBindingMode WaitForFirstConsumer")?;
    let spec = claim.object.to_value()["spec"].take();
    if claim.spec.volume_mode.as_deref() == Some("Block") {
        return Err("a local volume is a folder, and cannot have volumeMode Block");
    }
    if ["selector", "dataSource", "dataSourceRef"].iter().any(|field| !spec[field].is_null()) {
        return Err("a local volume cannot be made for a claim with a selector or a data source");
    }
    let name = format!("pvc-{}", claim.meta.uid);
    let is = |key: &str| json!([{"key": key, "operator": "In", "values": [node.name]}]);
    let term = match node.labels.get(HOSTNAME) {
        Some(hostname) if hostname == node.name => json!({"matchExpressions": is(HOSTNAME)}),
        _ => json!({"matchFields": is("metadata.name")}),
    };
    // A node's name may be too long for a label.
    let label = kelpie_api::names::is_label_value(&node.name).then(|| json!({NODE_LABEL: node.name}));
    let volume = json!({
        "metadata": {"name": name, "labels": label, "annotations": {PROVISIONED_BY: PROVISIONER, BOUND_BY_CONTROLLER: "yes"}},
        "spec": {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": reference_to(claim.meta),
            "csi": {"driver": PROVISIONER, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "storageClassName": class.meta.name,
        },
    });
    let done = Event::normal(claim.object, "ProvisioningSucceeded", "Successfully provisioned volume ");
    let failed = Event::warning(claim.object, "ProvisioningFailed", "Failed to provision a volume: ");
    Ok(Write::create(&kinds::PERSISTENT_VOLUME, "", volume)
        .while_unchanged(claim.object)
        .on_success(done)
        .on_failure(failed))
}
