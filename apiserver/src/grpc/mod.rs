//! The gRPC services of `control.proto`, `metrics.proto`, `node.proto` and `stream.proto`.

mod history;
mod lead;
mod metrics;
mod node;
mod reconciles;
mod stream;
mod watch;
mod write;

use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::stream::BoxStream;
use hyper::body::Incoming;
use kelpie_api::Status;
use kelpie_proto::MAX_MESSAGE_BYTES;
use kelpie_proto::control::control_server::{Control, ControlServer};
use kelpie_proto::control::{
    self, History, LeadRequest, LeadResponse, Liveness, ReadHistoryRequest, ReadRequest, ReadResponse,
    ReadUsageRequest, Usage,
};
use kelpie_proto::control::{ReadReconcilesRequest, Reconciles, ReportReconcilesRequest, ReportReconcilesResponse};
use kelpie_proto::control::{WatchLivenessRequest, WatchRequest, WatchResponse, WriteRequest, WriteResponse};
use kelpie_proto::lines::answer_each;
use kelpie_proto::metrics::metrics_server::{MetricsServer, SERVICE_NAME as METRICS};
use kelpie_proto::node::node_link_server::{NodeLinkServer, SERVICE_NAME as NODE_LINK};
use kelpie_proto::store::{MembersRequest, MembersResponse};
use kelpie_proto::stream::streams_server::{SERVICE_NAME as STREAMS, StreamsServer};
use tonic::body::Body;
use tonic::{Code, Request, Response, Streaming};
use tower::ServiceExt;

use self::watch::Progress;
use crate::access::{Attributes, Pass, User};
use crate::filter::Filter;
use crate::read::{Freshness, Paging};
use crate::server::{Server, Target};
use crate::usage::POD_METRICS;
use crate::view::{Form, View};

/// Agents send only beats, usage reports and small pieces of output.
const MAX_NODE_MESSAGE_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub struct Front {
    server: Arc<Server>,
    progress: Arc<Progress>,
}

impl Front {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, progress: Arc::default() }
    }

    pub fn takes(request: &http::Request<Incoming>) -> bool {
        request.uri().path().starts_with("/kelpie.")
    }

    /// Authenticates before a byte of the message is read.
    pub async fn handle(self, request: http::Request<Incoming>) -> http::Response<Body> {
        let (mut head, body) = request.into_parts();
        match self.server.authenticate(&head).await {
            Ok(user) => {
                let pass = Pass::new(user, &head);
                head.extensions.insert(pass)
            }
            Err(status) => return to_grpc(status).into_http(),
        };
        let request = http::Request::from_parts(head, body);
        let Ok(response) = if request.uri().path()[1..].starts_with(NODE_LINK) {
            NodeLinkServer::new(self).max_decoding_message_size(MAX_NODE_MESSAGE_BYTES).oneshot(request).await
        } else if request.uri().path()[1..].starts_with(STREAMS) {
            StreamsServer::new(self).max_decoding_message_size(MAX_NODE_MESSAGE_BYTES).oneshot(request).await
        } else if request.uri().path()[1..].starts_with(METRICS) {
            MetricsServer::new(self).max_decoding_message_size(MAX_NODE_MESSAGE_BYTES).oneshot(request).await
        } else {
            ControlServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES).oneshot(request).await
        };
        response
    }

    async fn write_batch(&self, user: Arc<User>, request: WriteRequest) -> Result<WriteResponse, Status> {
        let _slot = self.server.limits.calls.enter()?;
        let response = write::batch(&self.server, user.clone(), request).await?;
        self.progress.announce(&user, response.revision);
        Ok(response)
    }

    /// The body that REST would give.
    async fn get_or_list(&self, user: &User, request: ReadRequest) -> Result<bytes::Bytes, Status> {
        let server = &self.server;
        let mut target = target(request.resource, &request.namespace, &request.name);
        target.subresource = request.subresource.into();
        if !target.name.is_empty() {
            server.authorize(user, &Attributes::of("get", &target)).await?;
            let (resource, object) = server.get(&target, Freshness::Latest).await?;
            return View::new(resource, &target.subresource, Form::Whole).body(&object);
        }
        let filter = Filter::parse(&target.namespace, &request.label_selector, &request.field_selector)?;
        target.name = filter.name().cloned().unwrap_or_default();
        server.authorize(user, &filter.attributes("list", &target)).await?;
        let mut body = Vec::new();
        for chunk in
            View::list(server.list(&target, &filter, Freshness::Latest, &Paging::default()).await?, Form::Whole)
        {
            body.extend_from_slice(&chunk?);
            if body.len() > MAX_MESSAGE_BYTES - crate::view::CHUNK_BYTES {
                return Err(Status::new(
                    413,
                    "RequestEntityTooLarge",
                    "the list does not fit in one message; watch it instead",
                ));
            }
        }
        Ok(body.into())
    }
}

type Stream<T> = BoxStream<'static, tonic::Result<T>>;

#[tonic::async_trait]
impl Control for Front {
    type WatchStream = Stream<WatchResponse>;
    type WriteEachStream = Stream<WriteResponse>;
    type WatchLivenessStream = Stream<Liveness>;

    async fn watch(&self, request: Request<WatchRequest>) -> tonic::Result<Response<Self::WatchStream>> {
        let (pass, request) = open_stream(request)?;
        answer(watch::start(self, pass, request).await)
    }

    async fn write(&self, request: Request<WriteRequest>) -> tonic::Result<Response<WriteResponse>> {
        let (user, request) = open(request)?;
        answer(self.write_batch(user, request).await)
    }

    async fn write_each(
        &self,
        request: Request<Streaming<WriteRequest>>,
    ) -> tonic::Result<Response<Self::WriteEachStream>> {
        let (pass, requests) = open_stream(request)?;
        let slot = self.server.limits.streams.enter().map_err(to_grpc)?;
        let line = Arc::new((self.clone(), pass, slot));
        let write = move |request| {
            let line = line.clone();
            async move {
                let (front, pass, _) = &*line;
                front.write_batch(pass.user_now(&front.server).await?, request).await
            }
            .map_err(to_grpc)
        };
        Ok(Response::new(answer_each(requests, self.server.stop.child_token(), write)))
    }

    async fn read(&self, request: Request<ReadRequest>) -> tonic::Result<Response<ReadResponse>> {
        let (user, request) = open(request)?;
        let _slot = self.server.limits.calls.enter().map_err(to_grpc)?;
        answer(match self.get_or_list(&user, request).await {
            Ok(body) => Ok(ReadResponse { code: 200, body }),
            // Another API server may do better.
            Err(status) if status.code == 503 => Err(status),
            Err(status) => Ok(ReadResponse { code: status.code.into(), body: status.to_json().to_string().into() }),
        })
    }

    async fn lead(&self, request: Request<LeadRequest>) -> tonic::Result<Response<LeadResponse>> {
        let (user, request) = open(request)?;
        let response = lead::lead(&self.server, user.clone(), &request).await.map_err(to_grpc)?;
        if response.term != request.term {
            self.progress.announce(&user, response.term);
        }
        Ok(Response::new(response))
    }

    async fn watch_liveness(
        &self,
        request: Request<WatchLivenessRequest>,
    ) -> tonic::Result<Response<Self::WatchLivenessStream>> {
        let (pass, request) = open_stream(request)?;
        answer(node::liveness(&self.server, pass, request.grace_ms).await)
    }

    async fn read_usage(&self, request: Request<ReadUsageRequest>) -> tonic::Result<Response<Usage>> {
        let (user, ReadUsageRequest { namespace }) = open(request)?;
        let server = &self.server;
        let read = async {
            let _slot = server.limits.calls.enter()?;
            server.authorize(&user, &Attributes::of("list", &Target::of(&POD_METRICS, &namespace, ""))).await?;
            server.usage(&*server.recent().await?, &namespace).await
        };
        answer(read.await)
    }

    async fn read_history(&self, request: Request<ReadHistoryRequest>) -> tonic::Result<Response<History>> {
        let (user, request) = open(request)?;
        let _slot = self.server.limits.calls.enter().map_err(to_grpc)?;
        answer(history::read(&self.server, &user, request).await)
    }

    async fn read_members(&self, request: Request<MembersRequest>) -> tonic::Result<Response<MembersResponse>> {
        let (user, MembersRequest {}) = open(request)?;
        let _slot = self.server.limits.calls.enter().map_err(to_grpc)?;
        self.server.authorize(&user, &Attributes::Path { verb: "get", path: "/metrics" }).await.map_err(to_grpc)?;
        answer(self.server.link.store_members().await)
    }

    async fn report_reconciles(
        &self,
        request: Request<ReportReconcilesRequest>,
    ) -> tonic::Result<Response<ReportReconcilesResponse>> {
        let (user, request) = open(request)?;
        let _slot = self.server.limits.calls.enter().map_err(to_grpc)?;
        answer(reconciles::report(&self.server, &user, request).await.map(|()| ReportReconcilesResponse {}))
    }

    async fn read_reconciles(&self, request: Request<ReadReconcilesRequest>) -> tonic::Result<Response<Reconciles>> {
        let (user, request) = open(request)?;
        let _slot = self.server.limits.calls.enter().map_err(to_grpc)?;
        answer(reconciles::read(&self.server, &user, request).await)
    }
}

/// The caller and the message.
fn open<T>(request: Request<T>) -> tonic::Result<(Arc<User>, T)> {
    open_stream(request).map(|(pass, message)| (pass.user, message))
}

fn open_stream<T>(mut request: Request<T>) -> tonic::Result<(Pass, T)> {
    let pass = request.extensions_mut().remove::<Pass>();
    Ok((pass.ok_or_else(|| tonic::Status::unauthenticated("Unauthorized"))?, request.into_inner()))
}

fn guarded<T: 'static>(server: &Arc<Server>, pass: Pass, messages: Stream<T>) -> Stream<T> {
    Box::pin(pass.guard(server.clone(), messages, |refusal| Err(to_grpc(refusal))))
}

fn answer<T>(result: Result<T, Status>) -> tonic::Result<Response<T>> {
    result.map(Response::new).map_err(to_grpc)
}

fn target(resource: Option<control::Resource>, namespace: &str, name: &str) -> Target {
    let control::Resource { group, version, plural } = resource.unwrap_or_default();
    let (group, version, plural) = (group.into(), version.into(), plural.into());
    Target { group, version, plural, namespace: namespace.into(), name: name.into(), ..Target::default() }
}

pub fn to_grpc(status: Status) -> tonic::Status {
    let code = match status.code {
        400 | 405 | 413 | 422 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        409 => Code::Aborted,
        410 | 504 => Code::OutOfRange,
        429 | 507 => Code::ResourceExhausted,
        503 => Code::Unavailable,
        _ => Code::Internal,
    };
    tonic::Status::new(code, status.message)
}
