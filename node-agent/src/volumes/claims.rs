//! Persistent volumes, which here are folders on one node.

use std::path::PathBuf;

use kelpie_api::json::Json;
use kelpie_api::{Name, kinds};
use serde_json::Value;

use super::spec::{Claim, HostPath};
use super::{Content, is_file_name};
use crate::node::Node;
use crate::pod::Context;

/// The controller-manager provisions volumes under this driver's name.
const DRIVER: &str = "local.kelpie.dev";

pub(super) fn provisioned_dir(node: &Node) -> PathBuf {
    node.owner.data_dir.join("volumes")
}

pub(super) async fn resolve(context: &Context, wanted: &Claim) -> Result<Content, String> {
    let name = &wanted.claim_name;
    let claim = context.get(&kinds::PERSISTENT_VOLUME_CLAIM, name).await?;
    let claim = claim.ok_or_else(|| format!("persistentvolumeclaim {name:?} not found"))?.to_value();
    let volume = context.get(&kinds::PERSISTENT_VOLUME, &Name::from(claim["spec"]["volumeName"].text())).await?;
    let volume = volume.ok_or_else(|| format!("persistentvolumeclaim {name:?} is not bound"))?;
    let (spec, read_only) = (&volume.to_value()["spec"], wanted.read_only);
    // A claim can name any volume. It has one only if the volume names it back.
    if spec["claimRef"]["uid"] != claim["metadata"]["uid"] {
        return Err(format!("persistentvolumeclaim {name:?} is not bound"));
    }
    let handle = spec["csi"]["volumeHandle"].text();
    if spec["csi"]["driver"] == DRIVER && is_file_name(handle) && handle == volume.meta.name {
        if home(spec) != context.node.name() {
            return Err(format!("persistentvolumeclaim {name:?} has its data on another node"));
        }
        return Ok(Content::Provisioned { path: provisioned_dir(&context.node).join(handle), read_only });
    }
    let source = match (spec["hostPath"]["path"].as_str(), spec["local"]["path"].as_str()) {
        (Some(path), _) => HostPath { path: path.into(), kind: spec["hostPath"]["type"].text().into() },
        (None, Some(path)) => HostPath { path: path.into(), kind: "Directory".into() },
        (None, None) => {
            return Err(format!("persistentvolume {:?} is not provisioned here, hostPath or local", volume.meta.name));
        }
    };
    Ok(Content::Host { source, read_only })
}

/// A provisioned volume's affinity names its node, and cannot be changed as a label can.
fn home(spec: &Value) -> &str {
    let term = &spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    term.get("matchFields").unwrap_or(&term["matchExpressions"])[0]["values"][0].text()
}
