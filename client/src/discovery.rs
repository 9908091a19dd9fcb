//! Following the API servers as they come and go.

use std::convert::Infallible;
use std::net::SocketAddr;

use kelpie_api::json::Json;
use kelpie_api::kinds;

use crate::{Client, Feed, Object, Subscription};

impl Client {
    /// Keeps this client's servers equal to the endpoints of the `kubernetes` Service, which it must be able to read.
    pub async fn follow_servers(&self) -> Infallible {
        let slices = Subscription::to(&kinds::ENDPOINT_SLICE).labels("kubernetes.io/service-name=kubernetes");
        let mut feed = Feed::new(self.clone(), [slices.namespace("default")]);
        loop {
            // Also when nothing has changed, since a failover may have left a dead server next in line.
            let view = feed.next().await.view;
            self.endpoints().update(&view.objects().flat_map(|slice| addresses(slice)).collect::<Vec<_>>());
        }
    }
}

fn addresses(slice: &Object) -> Vec<String> {
    let slice = slice.to_value();
    let port = u16::try_from(slice["ports"][0]["port"].int()).ok();
    let ips = slice["endpoints"].items().iter().map(|endpoint| endpoint["addresses"][0].text());
    ips.filter_map(|ip| Some(SocketAddr::new(ip.parse().ok()?, port?).to_string())).collect()
}
