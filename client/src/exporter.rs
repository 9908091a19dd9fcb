//! Lets API servers scrape a process that opens no port.

use std::time::Duration;

use futures_util::future::join_all;
use kelpie_proto::Endpoints;
use kelpie_proto::metrics::metrics_client::MetricsClient;
use kelpie_proto::metrics::offering::Item;
use kelpie_proto::metrics::source::Service;
use kelpie_proto::metrics::{self, Exposition, Offering, Source};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::{Backoff, Client};

/// Nothing waits for it, so it need not come back as fast as a watch.
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(5) };

impl Client {
    /// Answers scrapes on a stream to each API server, for ever. Between scrapes it does nothing.
    pub async fn offer_metrics(&self, service: Service) {
        let (servers, service) = (self.endpoints(), &service);
        let offer_to = async |address: &String| {
            let mut failures = 0_u32;
            loop {
                let started = Instant::now();
                let error = offer(servers, address, service.clone()).await.err();
                tracing::debug!(address, ?error, "no longer offering metrics");
                failures = if started.elapsed() > RETRY.most { 1 } else { failures.saturating_add(1) };
                sleep(RETRY.after(failures.saturating_add(1))).await;
            }
        };
        let mut addresses = servers.addresses();
        loop {
            addresses = tokio::select! {
                changed = servers.changed_from(&addresses) => changed,
                _ = join_all(addresses.iter().map(offer_to)) => return,
            };
        }
    }
}

async fn offer(servers: &Endpoints, address: &str, service: Service) -> Result<(), tower::BoxError> {
    let channel = servers.channel_to(address).ok_or("the address is not an API server's")?;
    let (sender, mut offerings) = mpsc::channel(1);
    let send = |item| sender.send(Offering { item: Some(item) });
    send(Item::Source(Source { service: Some(service) })).await?;
    let offerings = futures_util::stream::poll_fn(move |context| offerings.poll_recv(context));
    let mut scrapes = MetricsClient::new(channel).offer(offerings).await?.into_inner();
    while let Some(scrape) = scrapes.message().await? {
        send(Item::Exposition(Exposition { scrape_id: scrape.id, text: metrics::text() })).await?;
    }
    Ok(())
}
