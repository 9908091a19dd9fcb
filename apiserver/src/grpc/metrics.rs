//! `Metrics.Offer`: who may speak as which source of metrics.

use std::time::Duration;

use futures_util::StreamExt;
use kelpie_api::{Name, Status};
use kelpie_proto::identity::CONTROLLER_MANAGER_USER;
use kelpie_proto::metrics::metrics_server::Metrics;
use kelpie_proto::metrics::offering::Item;
use kelpie_proto::metrics::source::Service;
use kelpie_proto::metrics::{Offering, Scrape, Source};
use tonic::{Request, Response, Streaming};

use super::node::speaks_for;
use super::{Front, Stream, guarded, open_stream, to_grpc};
use crate::access::User;
use crate::metrics::{AGENT, CONTROLLER_MANAGER};
use crate::server::Server;

/// A source names itself together with the request.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NAME_BYTES: usize = 300;

#[tonic::async_trait]
impl Metrics for Front {
    type OfferStream = Stream<Scrape>;

    async fn offer(&self, request: Request<Streaming<Offering>>) -> tonic::Result<Response<Self::OfferStream>> {
        let ((pass, mut offerings), server) = (open_stream(request)?, &self.server);
        let Ok(Ok(Some(Offering { item: Some(Item::Source(Source { service: Some(service) })) }))) =
            tokio::time::timeout(SOURCE_TIMEOUT, offerings.message()).await
        else {
            return Err(tonic::Status::invalid_argument("an offer must begin with its source"));
        };
        let key = identify(server, &pass.user, service).await.map_err(to_grpc)?;
        let slot = server.limits.streams.enter().map_err(to_grpc)?;
        let scrapes = server.sources.add(key, offerings).map(move |scrape| {
            let _held = &slot;
            Ok(scrape)
        });
        let stop = server.stop.child_token().cancelled_owned();
        Ok(Response::new(guarded(server, pass, scrapes.take_until(stop).boxed())))
    }
}

async fn identify(server: &Server, user: &User, service: Service) -> Result<(&'static str, Name), Status> {
    match service {
        Service::Agent(node) => {
            speaks_for(server, user, &node).await?;
            Ok((AGENT, user.agent().filter(|agent| agent.runs(&node)).map_or(&*node, |agent| agent.name()).into()))
        }
        Service::ControllerManager(_) if user.name != CONTROLLER_MANAGER_USER && !user.is_master() => {
            Err(Status::new(403, "Forbidden", "only a controller-manager may offer a controller-manager's metrics"))
        }
        Service::ControllerManager(name) if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('/') => {
            Err(Status::bad_request(format!("a source's name must have 1 to {MAX_NAME_BYTES} bytes, and no '/'")))
        }
        Service::ControllerManager(name) => Ok((CONTROLLER_MANAGER, name.into())),
    }
}
