//! Persistent volumes, which here are folders on one node.

use std::path::PathBuf;
use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::{Name, kinds};
use kelpie_client::{Feed, Subscription};
use tokio::time::Instant;

use super::spec::{Claim, HostPath};
use super::{Content, is_file_name, names_in, remove_tree};
use crate::node::Node;
use crate::pod::Context;

/// The controller-manager provisions volumes under this driver's name, and labels each with its node.
const DRIVER: &str = "local.kelpie.dev";
const NODE_LABEL: &str = "kelpie.dev/node";
/// For a removal that failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

fn provisioned_dir(node: &Node) -> PathBuf {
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
        return match volume.meta.labels.get(NODE_LABEL) {
            Some(home) if home == context.node.name() => {
                Ok(Content::Provisioned { path: provisioned_dir(&context.node).join(handle), read_only })
            }
            _ => Err(format!("persistentvolumeclaim {name:?} has its data on another node")),
        };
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

/// Removes the folders of provisioned volumes that have been deleted.
pub async fn reclaim(node: &Node) {
    let selector = format!("{NODE_LABEL}={}", node.name());
    let subscription = Subscription::to(&kinds::PERSISTENT_VOLUME).labels(&selector).metadata_only();
    let (mut feed, mut due) = (Feed::new(node.client.clone(), [subscription]), Instant::now());
    loop {
        if feed.next().await.changes.is_empty() && Instant::now() < due {
            continue;
        }
        due = Instant::now() + RETRY_INTERVAL;
        let folders = names_in(&provisioned_dir(node));
        if folders.is_empty() {
            continue;
        }
        // The watch may be older than a folder. Only a list made after the folder was seen may cost data.
        let Ok(volumes) = node.client.list(&kinds::PERSISTENT_VOLUME, "", &selector).await else { continue };
        for name in
            folders.iter().filter(|name| volumes.iter().all(|volume| volume["metadata"]["name"].text() != *name))
        {
            if let Err(error) = remove_tree(provisioned_dir(node).join(name.as_str())).await {
                tracing::warn!(volume = %name, %error, "cannot remove a deleted volume's folder");
            }
        }
    }
}
