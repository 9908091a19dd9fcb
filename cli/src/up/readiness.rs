//! When a starting cluster is ready for its first manifest.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow};
use http::Method;
use kelpie_api::node::{Node, TAINT_NOT_READY, TAINT_UNREACHABLE};
use kelpie_api::{Key, kinds};
use kelpie_client::{Client, Feed, Subscription, View};
use serde_json::Value;

use super::layout::Layout;
use crate::folder::node_name;

/// Enough to load a very large store on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(5);

/// Also deletes the Nodes that this run no longer has.
pub async fn wait(client: &Client, layout: &Layout, retired_nodes: Range<u16>) -> Result<()> {
    let mut awaited = String::new();
    let waiting = async {
        for address in &layout.apiservers {
            let server = Client::new(std::slice::from_ref(address), &layout.plane.admin()?)?;
            awaited = format!("the API server at {address}");
            while let Err(error) = server.rest(Method::GET, "/readyz", "", &Value::Null).await {
                awaited = format!("the API server at {address} ({error})");
                tokio::time::sleep(RETRY).await;
            }
        }
        for node in retired_nodes.map(node_name) {
            // It may be gone already. If it stays, it is marked as lost, which is true too.
            let _ = client.rest(Method::DELETE, &kinds::NODE.path("", &node), "", &Value::Null).await;
        }
        let accounts = Subscription::to(&kinds::SERVICE_ACCOUNT).namespace("default").metadata_only();
        let mut feed = Feed::new(client.clone(), [Subscription::to(&kinds::NODE), accounts]);
        while let Some(missing) = first_missing(&feed.next().await.view, layout.nodes) {
            awaited = missing;
        }
        Ok(())
    };
    tokio::time::timeout(START_TIMEOUT, waiting).await.unwrap_or_else(|_| {
        let logs = layout.plane.folder.log_file("*");
        Err(anyhow!("{awaited} is not ready after {START_TIMEOUT:?}; see {}", logs.display()))
    })
}

fn first_missing(view: &View, nodes: u16) -> Option<String> {
    if view.object(&kinds::SERVICE_ACCOUNT, &Key::new("default", "default")).is_none() {
        return Some("the controller-manager".to_owned());
    }
    (0..nodes).map(node_name).find(|name| {
        !view.get::<Node>(&Key::cluster(name)).is_some_and(|node| {
            node.is_ready()
                && !node.spec.taints.iter().any(|taint| [TAINT_NOT_READY, TAINT_UNREACHABLE].contains(&&*taint.key))
        })
    })
}
