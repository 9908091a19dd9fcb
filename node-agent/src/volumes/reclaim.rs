//! Removes the folders of provisioned volumes that have been deleted, and no others.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kelpie_api::{Key, kinds, names};
use kelpie_client::{Feed, Object, Subscription, View};
use tokio::time::Instant;

use super::claims::provisioned_dir;
use super::{is_file_name, names_in, remove_tree};
use crate::node::Node;

/// The controller-manager puts it on each volume that it provisions. Anybody may take it off, so it only says
/// where to look.
const NODE_LABEL: &str = "kelpie.dev/node";
/// For a removal that failed, and for volumes that the watch does not see.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub async fn reclaim(node: &Node) {
    let (folder, mut due) = (provisioned_dir(node), Instant::now());
    if !names::is_label_value(node.name()) {
        loop {
            sweep(node, &View::default()).await;
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
    let own = Subscription::to(&kinds::PERSISTENT_VOLUME).labels(&format!("{NODE_LABEL}={}", node.name()));
    let mut feed = Feed::new(node.client.clone(), [own]);
    loop {
        let update = feed.next().await;
        for volume in update.changes.iter().filter_map(|change| change.after()) {
            if let Err(error) = note_policy(&folder, volume) {
                tracing::warn!(volume = %volume.meta.name, %error, "cannot note a volume's reclaim policy");
            }
        }
        if !update.changes.is_empty() || Instant::now() >= due {
            due = Instant::now() + SWEEP_INTERVAL;
            sweep(node, &update.view).await;
        }
    }
}

/// While this file exists, the volume's folder stays.
fn retain_mark(folder: &Path, volume: &str) -> PathBuf {
    folder.join(format!(".{volume}.retain"))
}

/// A deleted volume has no policy to read, so the last one is kept on the disk.
fn note_policy(folder: &Path, volume: &Object) -> io::Result<()> {
    let mark = retain_mark(folder, &volume.meta.name);
    match (volume.to_value()["spec"]["persistentVolumeReclaimPolicy"] == "Delete", mark.exists()) {
        (true, true) => std::fs::remove_file(mark),
        (false, false) => std::fs::create_dir_all(folder).and_then(|()| std::fs::write(mark, "")),
        _ => Ok(()),
    }
}

async fn sweep(node: &Node, view: &View) {
    let folder = provisioned_dir(node);
    for name in names_in(&folder) {
        let key = Key::cluster(name.clone());
        let is_wanted = view.object(&kinds::PERSISTENT_VOLUME, &key).is_some() || retain_mark(&folder, &name).exists();
        // The view may be older than the folder, or lack a volume that has lost its label. Only the API's own
        // word that there is no such volume may cost data.
        if is_file_name(&name)
            && !is_wanted
            && matches!(node.client.get(&kinds::PERSISTENT_VOLUME, &key).await, Ok(None))
            && let Err(error) = remove_tree(folder.join(name.as_str())).await
        {
            tracing::warn!(volume = %name, %error, "cannot remove a deleted volume's folder");
        }
    }
}
