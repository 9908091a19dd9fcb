//! Routes to pods on a machine that runs none, so that its API server can call webhooks.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;

use futures_util::FutureExt;
use kelpie_api::kinds;
use kelpie_client::{Client, Feed, Subscription};
use kelpie_proto::identity::FLEET_LABEL;

use super::routes::{self, Machines};
use super::{CHECK_INTERVAL, take_ownership};

/// Runs for ever. While an agent is on the same machine, the routes are left to that.
pub async fn route_to_pods(client: Client, cluster: &str, own_address: Ipv4Addr) -> Infallible {
    let mut feed = Feed::new(client, [Subscription::to(&kinds::NODE).labels(&format!("!{FLEET_LABEL}"))]);
    let (mut view, mut has_routed, mut has_warned) = (feed.next().await.view, false, false);
    loop {
        let machines = Machines::seen_from(&view, Some(own_address), None);
        has_routed |= machines.has_remote();
        if has_routed
            && let Ok(_ownership) = take_ownership(cluster)
            && let Err(error) = routes::install(cluster, &machines).await
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!(%error, "cannot add routes to pods, so this server cannot call webhooks that run in them");
        }
        let until_a_node_moves = async {
            loop {
                let update = feed.next().await;
                view = update.view;
                if update.changes.iter().any(routes::is_relevant) {
                    break;
                }
            }
        };
        let _ = tokio::time::timeout(CHECK_INTERVAL, until_a_node_moves).await;
        while let Some(update) = feed.next().now_or_never() {
            view = update.view;
        }
    }
}

/// Undoes [`route_to_pods`].
pub async fn remove_routes(cluster: &str) -> io::Result<()> {
    let Ok(_ownership) = take_ownership(cluster) else { return Ok(()) };
    match routes::remove(cluster).await {
        // Without `ip`, none was added.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
