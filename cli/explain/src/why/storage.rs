//! Claims and volumes.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_client::Object;

use super::finding::{Finding, Health};
use crate::nearest::nearest;
use crate::words::{argument, detail};
use crate::world::{World, body};

pub fn claim(world: &World, object: &Arc<Object>) -> Finding {
    let spec = &body(object)["spec"];
    let (volume, class) = (spec["volumeName"].text(), spec["storageClassName"].text());
    match body(object)["status"]["phase"].text() {
        "Bound" => return Finding::healthy(format!("is bound to persistentvolume/{volume}")),
        "Lost" => {
            return Finding::broken("VolumeLost", format!("has lost persistentvolume/{volume}"))
                .advise("Create that volume again, or replace the claim.");
        }
        _ => {}
    }
    let known = world.get(&kinds::STORAGE_CLASS, "", class).map(|class| body(class));
    if known.is_none() && !class.is_empty() && world.sees(&kinds::STORAGE_CLASS) {
        let others = world.view.objects_of(&kinds::STORAGE_CLASS).map(|other| other.meta.name.as_str());
        let hint = nearest(class, others).map(|name| format!(" (the nearest is {name})")).unwrap_or_default();
        return Finding::broken("ClassMissing", format!("is unbound, and storageclass/{class} does not exist{hint}"))
            .advise("Create the class or a matching volume, or make the claim again with another `storageClassName`.");
    }
    let has_node = object.meta.annotations.get("volume.kubernetes.io/selected-node").is_some();
    let health = Health::waiting_since(world, object.meta.creation_timestamp);
    match (world.warning(object, &[]), known) {
        (Some(warning), _) => Finding::broken("Unbound", format!("is unbound{}", detail(&warning.message)))
            .advise("Mend what that names."),
        (_, Some(class)) if class["volumeBindingMode"] == "WaitForFirstConsumer" && !has_node => {
            Finding::waiting("AwaitsConsumer", "is unbound until a pod that mounts it is given a node")
        }
        (_, Some(class)) => Finding::new(
            health,
            "Unbound",
            format!("is unbound, and waits for the provisioner {}", class["provisioner"].text()),
        )
        .advise("See that this provisioner runs, or create a matching volume."),
        (_, None) => Finding::new(health, "Unbound", "is unbound: no volume matches it")
            .advise("Create a volume of its class, size and access modes.")
            .admitting(world, |kind| kind.is(&kinds::STORAGE_CLASS)),
    }
}

pub fn volume(_: &World, object: &Arc<Object>) -> Finding {
    let status = &body(object)["status"];
    match status["phase"].text() {
        "Failed" => {
            Finding::broken("ReclaimFailed", format!("could not be reclaimed{}", detail(status["message"].text())))
                .advise(format!("Remove its data yourself, then `kubectl delete {}`.", argument(object)))
        }
        "Released" => Finding::waiting("Released", "has outlived its claim, and no other can bind to it")
            .advise("Delete it, or remove its `spec.claimRef` to offer it again with its data."),
        phase => Finding::healthy(format!("is {phase}")),
    }
}
