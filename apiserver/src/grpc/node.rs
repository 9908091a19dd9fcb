//! Agents' heartbeats and usage reports, and the liveness that follows from the beats.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use kelpie_api::{Name, Status, kinds, names};
use kelpie_proto::control::Liveness;
use kelpie_proto::node::node_link_server::NodeLink;
use kelpie_proto::node::{Beat, BeatAck, UsageAck, UsageReports};
use kelpie_proto::store::{BeatChanges, WatchBeatsRequest};
use tonic::{Request, Response, Streaming};

use super::{Front, Stream, answer, open, to_grpc};
use crate::access::{Attributes, Pass, User};
use crate::filter::Filter;
use crate::server::{Server, Target};

const PREFIX: &str = "node/";
/// How many beats of one stream may wait for the store. Further ones wait in the connection.
const MAX_UNACKNOWLEDGED_BEATS: usize = 256;
/// The store speaks twice a second. A reader must not take a stalled stream to mean that nothing changed.
const MAX_LIVENESS_SILENCE: Duration = Duration::from_secs(2);

#[tonic::async_trait]
impl NodeLink for Front {
    type HeartbeatStream = Stream<BeatAck>;

    async fn heartbeat(&self, request: Request<Streaming<Beat>>) -> tonic::Result<Response<Self::HeartbeatStream>> {
        let (pass, beats) = super::open_stream(request)?;
        let (user, server) = (pass.user.clone(), self.server.clone());
        let stop = server.stop.child_token().cancelled_owned();
        let acknowledge = move |beat: Beat| {
            let (server, user) = (server.clone(), user.clone());
            async move {
                for node in &beat.nodes {
                    speaks_for(&server, &user, node).await.map_err(to_grpc)?;
                }
                let keys = beat.nodes.iter().map(|node| [PREFIX, node].concat()).collect();
                server.link.beat(keys, Vec::new()).await.map_err(to_grpc)?;
                Ok(BeatAck { sequence: beat.sequence })
            }
        };
        let acknowledgements =
            beats.map_ok(acknowledge).try_buffered(MAX_UNACKNOWLEDGED_BEATS).take_until(stop).boxed();
        Ok(Response::new(super::guarded(&self.server, pass, acknowledgements)))
    }

    async fn report_usage(&self, request: Request<UsageReports>) -> tonic::Result<Response<UsageAck>> {
        let (user, UsageReports { reports }) = open(request)?;
        let record = async {
            let _slot = self.server.limits.calls.enter()?;
            for report in &reports {
                speaks_for(&self.server, &user, report.node.as_ref().map_or("", |node| &node.name)).await?;
            }
            self.server.record_usage(&reports).await
        };
        answer(record.await.map(|()| UsageAck {}))
    }
}

pub async fn speaks_for(server: &Server, user: &User, node: &str) -> Result<(), Status> {
    if !names::is_dns_subdomain(node) {
        return Err(Status::bad_request("the node's name is missing, or is not a DNS subdomain"));
    }
    if user.agent().is_some_and(|agent| agent.runs(node)) {
        return Ok(());
    }
    server.authorize(user, &Attributes::of("update", &status_of(node))).await
}

/// An empty name stands for every node.
fn status_of(node: &str) -> Target {
    Target { subresource: Name::new_static("status"), ..Target::of(&kinds::NODE, "", node) }
}

pub async fn liveness(server: &Arc<Server>, mut pass: Pass, grace_ms: u64) -> Result<Stream<Liveness>, Status> {
    let slot = server.limits.streams.enter()?;
    server.authorize(&pass.user, &Attributes::of("update", &status_of(""))).await?;
    pass.needs("update", &status_of(""), &Filter::default());
    let changes = server.link.watch_beats(WatchBeatsRequest { prefix: PREFIX.to_owned(), grace_ms }).await?;
    let nodes = |keys: Vec<String>| keys.iter().filter_map(|key| key.strip_prefix(PREFIX)).map(str::to_owned).collect();
    let translate = move |message: Result<tonic::Result<BeatChanges>, _>| {
        let _held = &slot;
        match message {
            Ok(Ok(changes)) => Ok(Liveness { alive: nodes(changes.alive), silent: nodes(changes.silent) }),
            _ => Err(tonic::Status::unavailable("the store's leader has changed or stalled")),
        }
    };
    let stop = server.stop.child_token().cancelled_owned();
    let messages =
        tokio_stream::StreamExt::timeout(changes, MAX_LIVENESS_SILENCE).map(translate).take_until(stop).boxed();
    Ok(super::guarded(server, pass, messages))
}
