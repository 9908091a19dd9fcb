//! The bridge that all of a cluster's pods on this machine share.

use bollard::models::NetworkCreateRequest;
use bollard::query_parameters::ListNetworksOptions;

use super::{Docker, found, labelled};
use crate::network;
use crate::runtime::{Owner, Result, Streams, labels};

const BRIDGE: &str = "d";

async fn list(engine: &bollard::Docker, owner: &Owner) -> Result<Vec<String>> {
    let options = ListNetworksOptions { filters: labelled(&[(labels::CLUSTER, &owner.cluster)]) };
    Ok(engine.list_networks(Some(options)).await?.into_iter().filter_map(|network| network.id).collect())
}

/// The network's id. It is looked up every time, because `docker network prune` may have taken it.
pub async fn ensure(engine: &bollard::Docker, owner: &Owner) -> Result<String> {
    // Older engines allow two networks of one name, and the agents of a cluster start together.
    let _turn = crate::machine::lock(&format!("docker-network-{}", owner.cluster)).await?;
    if let Some(id) = list(engine, owner).await?.pop() {
        return Ok(id);
    }
    let request = NetworkCreateRequest {
        name: format!("kelpie-{}", owner.cluster),
        options: Some([("com.docker.network.bridge.name".to_owned(), owner.interface(BRIDGE))].into()),
        internal: Some(owner.isolated),
        labels: Some([(labels::CLUSTER.to_owned(), owner.cluster.clone())].into()),
        ..Default::default()
    };
    Ok(engine.create_network(request).await?.id)
}

/// Does for a sandbox that has just started what Docker does not.
pub async fn open_to_services(docker: &Docker, sandbox_id: &str) -> Result<()> {
    let Some(service_range) = docker.owner.service_range else { return Ok(()) };
    let bridge = docker.owner.interface(BRIDGE);
    network::prepare_bridge(&bridge).await?;
    network::allow_hairpins(&bridge)?;
    if docker.owner.isolated {
        network::route_services(docker.sandbox_pid(sandbox_id).await?, service_range, &bridge).await?;
    }
    Ok(())
}

pub async fn remove(engine: &bollard::Docker, owner: &Owner) -> Result<()> {
    for id in list(engine, owner).await? {
        found(engine.remove_network(&id).await)?;
    }
    Ok(())
}
