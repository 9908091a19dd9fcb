//! Tells the control plane, once a second, that the node is alive.

use std::time::Duration;

use kelpie_client::Backoff;
use kelpie_proto::node::Beat;
use kelpie_proto::node::node_link_client::NodeLinkClient;
use kelpie_proto::{Endpoints, Pulse};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::transport::Channel;

pub const INTERVAL: Duration = Duration::from_secs(1);
/// This leaves time to find another server within a node's grace of 5 s.
const MAX_MISSES: u32 = 2;

/// `acknowledged` gets the time of each acknowledgement.
pub async fn beat(endpoints: &Endpoints, nodes: Vec<String>, acknowledged: watch::Sender<Option<Instant>>) {
    if nodes.len() == 1 {
        return beat_for_ever(endpoints, &nodes, &acknowledged).await;
    }
    // A fleet's beats would wait behind the workers of thousands of pods, so they get a thread and a connection.
    let (endpoints, stop) = (endpoints.clone(), CancellationToken::new());
    let _stop_with_caller = stop.clone().drop_guard();
    let beating = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::io::Result::Ok(runtime.block_on(stop.run_until_cancelled(beat_for_ever(
            &endpoints,
            &nodes,
            &acknowledged,
        ))))
    });
    let cause = beating.await;
    tracing::error!(?cause, "the heartbeats have stopped");
}

async fn beat_for_ever(endpoints: &Endpoints, nodes: &[String], acknowledged: &watch::Sender<Option<Instant>>) {
    let mut failures = 0u32;
    loop {
        let (server, shared) = endpoints.current();
        let apart = endpoints.address_of(server).filter(|_| nodes.len() > 1).map(|it| endpoints.own_channel(&it));
        let before = *acknowledged.borrow();
        let Err(error) = beat_at(nodes, apart.unwrap_or(shared), acknowledged).await;
        // The watch and the writes move along, since a server that cannot pass a beat on is of no use to them.
        endpoints.failed(server);
        failures = if *acknowledged.borrow() == before { failures.saturating_add(1) } else { 1 };
        if failures == 10 {
            tracing::warn!(error = error.message(), "no API server takes heartbeats; pods keep running");
        }
        tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
    }
}

async fn beat_at(
    nodes: &[String],
    channel: Channel,
    acknowledged: &watch::Sender<Option<Instant>>,
) -> Result<std::convert::Infallible, Status> {
    let missed = || Status::deadline_exceeded("two heartbeats went unanswered");
    let (beats, queue) = mpsc::channel(MAX_MISSES as usize + 1);
    let send = async {
        for sequence in 1.. {
            if beats.try_send(Beat { nodes: nodes.to_vec(), sequence }).is_err() {
                break;
            }
            Pulse::of_machine().tick(INTERVAL).await;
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
