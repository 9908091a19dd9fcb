//! What is done to a machine's containers from outside, without their agents.

use std::path::{Path, PathBuf};

use crate::runtime::{Cri, Docker, ListedContainer, Owner, Runtime, RuntimeError, RuntimeKind};
use crate::{Error, network, volumes};

fn owner(cluster_id: &str, node_name: &str, data_dir: &Path) -> Owner {
    Owner {
        cluster: cluster_id.into(),
        node: node_name.into(),
        data_dir: data_dir.canonicalize().unwrap_or_else(|_| data_dir.into()),
        isolated: true,
        service_range: None,
    }
}

/// The runtime's name and version, if an agent could use it. The error names the cause and the remedy.
pub async fn check_runtime(runtime: RuntimeKind) -> Result<String, Error> {
    let nobody = owner("", "", Path::new(""));
    Ok(match runtime {
        RuntimeKind::Docker => Docker::connect(nobody).await?.version().await?,
        RuntimeKind::Cri => Cri::check(nobody).await?,
        RuntimeKind::Simulated => runtime.to_string(),
    })
}

/// All that a node's runtime holds, dead or alive. It starts and changes nothing. A containerd of the node's own holds
/// nobody else's, so for that the folder is enough.
pub async fn list_containers(
    runtime: RuntimeKind,
    cluster_id: &str,
    node_name: &str,
    data_dir: &Path,
) -> Result<Vec<ListedContainer>, Error> {
    let owner = owner(cluster_id, node_name, data_dir);
    Ok(match runtime {
        RuntimeKind::Docker => Docker::connect(owner).await?.list_all().await?,
        RuntimeKind::Cri => Cri::list_all(owner).await?,
        RuntimeKind::Simulated => Vec::new(),
    })
}

/// Kills all of one node's containers at once, as a power cut would. Stop its agent first.
pub async fn kill_node(runtime: RuntimeKind, cluster_id: &str, node_name: &str, data_dir: &Path) -> Result<(), Error> {
    let owner = owner(cluster_id, node_name, data_dir);
    match runtime {
        RuntimeKind::Docker => Docker::connect(owner).await?.kill_all().await?,
        RuntimeKind::Cri => Cri::connect(owner).await?.kill_all().await?,
        RuntimeKind::Simulated => {}
    }
    Ok(())
}

/// Removes a cluster's containers, networks, rules, mounts and pods' files from this machine. Persistent volumes
/// stay. Stop its agents first; `data_dirs` are theirs.
pub async fn remove_cluster(runtime: RuntimeKind, cluster_id: &str, data_dirs: &[PathBuf]) -> Result<(), Error> {
    if runtime == RuntimeKind::Docker {
        Docker::connect(owner(cluster_id, "", Path::new(""))).await?.remove_cluster().await?;
    }
    for data_dir in data_dirs {
        if runtime == RuntimeKind::Cri {
            Cri::remove_all(owner(cluster_id, "", data_dir)).await?;
        }
        let pods = volumes::pods_dir(data_dir);
        volumes::remove_tree(pods.clone()).await.map_err(Error::at(&pods))?;
    }
    // Last, so that no pod is ever left without the rules that fence it in.
    if runtime != RuntimeKind::Simulated {
        network::remove(cluster_id).await.map_err(RuntimeError::from)?;
    }
    Ok(())
}
