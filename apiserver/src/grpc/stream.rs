//! The agents' side of logs, exec, attach and port-forward.

use std::time::Duration;

use futures_util::StreamExt;
use kelpie_proto::stream::streams_server::Streams;
use kelpie_proto::stream::{Call, Input, ListenRequest, Output, output};
use tonic::{Request, Response, Streaming};

use super::node::speaks_for;
use super::{Front, Stream, guarded, open, open_stream, to_grpc};
use crate::access::Agent;

/// An agent sends its pickup together with the request.
const PICKUP_TIMEOUT: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl Streams for Front {
    type ListenStream = Stream<Call>;
    type AnswerStream = Stream<Input>;

    async fn listen(&self, request: Request<ListenRequest>) -> tonic::Result<Response<Self::ListenStream>> {
        let (pass, ListenRequest { node }) = open_stream(request)?;
        speaks_for(&self.server, &pass.user, &node).await.map_err(to_grpc)?;
        let stop = self.server.stop.child_token().cancelled_owned();
        let agent = pass.user.agent().filter(|agent| agent.runs(&node)).unwrap_or(Agent::Node(&node));
        let calls = self.server.agents.listen(agent).map(Ok).take_until(stop).boxed();
        Ok(Response::new(guarded(&self.server, pass, calls)))
    }

    async fn answer(&self, request: Request<Streaming<Output>>) -> tonic::Result<Response<Self::AnswerStream>> {
        let (user, mut outputs) = open(request)?;
        let Ok(Ok(Some(Output { item: Some(output::Item::Pickup(pickup)) }))) =
            tokio::time::timeout(PICKUP_TIMEOUT, outputs.message()).await
        else {
            return Err(tonic::Status::invalid_argument("an answer must begin with a pickup"));
        };
        speaks_for(&self.server, &user, &pickup.node).await.map_err(to_grpc)?;
        Ok(Response::new(self.server.agents.pick_up(pickup, outputs).map(Ok).boxed()))
    }
}
