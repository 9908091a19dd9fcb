//! Tells the control plane, once a second, that the node is alive.

use std::time::Duration;

use kelpie_client::Backoff;
use kelpie_proto::node::Beat;
use kelpie_proto::node::node_link_client::NodeLinkClient;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

use super::Node;

pub const INTERVAL: Duration = Duration::from_secs(1);
/// This leaves time to find another server within a node's grace of 5 s.
const MAX_MISSES: u32 = 2;

/// `acknowledged` gets the time of each acknowledgement.
pub async fn beat(node: &Node, acknowledged: &watch::Sender<Option<Instant>>) {
    let (endpoints, mut failures) = (node.client.endpoints(), 0u32);
    loop {
        let (server, channel) = endpoints.current();
        let before = *acknowledged.borrow();
        let Err(error) = beat_at(node, channel, acknowledged).await;
        // The watch and the writes move along, since a server that cannot pass a beat on is of no use to them.
        endpoints.failed(server);
        failures = if *acknowledged.borrow() == before { failures.saturating_add(1) } else { 1 };
        if failures == 10 {
            tracing::warn!(
                node = node.name(),
                error = error.message(),
                "no API server takes heartbeats; pods keep running"
            );
        }
        tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
    }
}

async fn beat_at(
    node: &Node,
    channel: Channel,
    acknowledged: &watch::Sender<Option<Instant>>,
) -> Result<std::convert::Infallible, Status> {
    let missed = || Status::deadline_exceeded("two heartbeats went unanswered");
    let (beats, queue) = mpsc::channel(MAX_MISSES as usize + 1);
    let send = async {
        let mut ticks = tokio::time::interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for sequence in 1.. {
            ticks.tick().await;
            if beats.try_send(Beat { node: node.name().into(), sequence }).is_err() {
                break;
            }
        }
        Err(Status::unavailable("the server has stopped reading heartbeats"))
    };
    let receive = async {
        let mut link = NodeLinkClient::new(channel);
        let mut deadline = Instant::now() + INTERVAL * MAX_MISSES;
        let opened = tokio::time::timeout_at(deadline, link.heartbeat(ReceiverStream::new(queue))).await;
        let mut acknowledgements = opened.map_err(|_| missed())??.into_inner();
        while tokio::time::timeout_at(deadline, acknowledgements.message()).await.map_err(|_| missed())??.is_some() {
            acknowledged.send_replace(Some(Instant::now()));
            // The second of the next two beats gets half an interval to come back.
            deadline = Instant::now() + INTERVAL * MAX_MISSES + INTERVAL / 2;
        }
        Err(Status::unavailable("the server ended the stream of heartbeats"))
    };
    tokio::select! {
        biased;
        failed = receive => failed,
        failed = send => failed,
    }
}
