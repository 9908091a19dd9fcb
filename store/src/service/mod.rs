//! The gRPC front: who may call, and which service answers.

mod raft;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderValue;
use kelpie_proto::identity::SERVERS_GROUP;
use kelpie_proto::lines::answer_each;
use kelpie_proto::store::store_server::{Store, StoreServer};
use kelpie_proto::store::{
    BeatChanges, BeatRequest, BeatResponse, CommitRequest, CommitResponse, MembersRequest, MembersResponse,
    MetricsRequest, MetricsResponse, RevisionRequest, RevisionResponse, WatchBeatsRequest, WatchRequest, WatchResponse,
};
use kelpie_proto::{MAX_MESSAGE_BYTES, Peer};
use tonic::body::Body;
use tonic::{Request, Response, Status, Streaming};
use tower::{BoxError, Service};

use crate::link::{FOLDER_HEADER, MAX_PEER_MESSAGE_BYTES};
use crate::member::{Caller, Member, Messages};
use crate::wire::admin_server::{self, Admin, AdminServer};
use crate::wire::raft_server::{self, RaftServer};
use crate::{meters, wire};

type Reply<T> = Result<Response<T>, Status>;

struct Front(Arc<Member>);

#[derive(Clone)]
pub struct Router {
    member: Arc<Member>,
    folder: HeaderValue,
    store: StoreServer<Front>,
    raft: RaftServer<Front>,
    admin: AdminServer<Front>,
}

impl Router {
    pub fn new(member: &Arc<Member>) -> Self {
        let front = Arc::new(Front(member.clone()));
        Self {
            member: member.clone(),
            folder: member.folder.into(),
            store: StoreServer::from_arc(front.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            raft: RaftServer::from_arc(front.clone()).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES),
            admin: AdminServer::from_arc(front),
        }
    }

    fn route(
        &mut self,
        request: http::Request<Body>,
    ) -> Result<<Self as Service<http::Request<Body>>>::Future, Status> {
        let identity = request.extensions().get::<Peer>().and_then(|peer| peer.identity.as_ref());
        if !identity.is_some_and(|identity| identity.is_in(SERVERS_GROUP)) {
            return Err(Status::permission_denied(format!("the store serves only the group {SERVERS_GROUP}")));
        }
        let service = request.uri().path().split('/').nth(1).unwrap_or_default();
        let misdirected = match request.headers().get(FOLDER_HEADER) {
            Some(folder) => *folder != self.folder,
            None => service == raft_server::SERVICE_NAME,
        };
        if misdirected {
            if request.headers().contains_key(FOLDER_HEADER) && request.uri().path().ends_with("/Heartbeat") {
                self.member.mistaken_for_another();
            }
            return Err(Status::unavailable("this call is meant for a store member with another data folder"));
        }
        Ok(match service {
            raft_server::SERVICE_NAME => self.raft.call(request),
            admin_server::SERVICE_NAME => self.admin.call(request),
            _ => self.store.call(request),
        })
    }
}

impl<B> Service<http::Request<B>> for Router
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        self.route(request.map(Body::new)).unwrap_or_else(|refusal| std::future::ready(Ok(refusal.into_http())).boxed())
    }
}

fn split<T>(request: Request<T>) -> (T, Caller) {
    let caller = if request.metadata().contains_key(FOLDER_HEADER) { Caller::Member } else { Caller::Client };
    (request.into_inner(), caller)
}

async fn commit(member: Arc<Member>, request: CommitRequest, caller: Caller) -> Result<CommitResponse, Status> {
    let arrived = Instant::now();
    let traces = request.transactions.iter().filter_map(|transaction| transaction.origin.as_ref()?.trace);
    let _spans: Vec<_> = traces.filter_map(|trace| trace.span("commit", "", arrived)).collect();
    let response = member.commit(request, caller).await?;
    meters::COMMITS.observe(arrived.elapsed().as_secs_f64());
    Ok(response)
}

#[tonic::async_trait]
impl Store for Front {
    type CommitEachStream = Messages<CommitResponse>;
    type BeatEachStream = Messages<BeatResponse>;
    type WatchStream = Messages<WatchResponse>;
    type WatchBeatsStream = Messages<BeatChanges>;

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        let (request, caller) = split(request);
        commit(self.0.clone(), request, caller).await.map(Response::new)
    }

    async fn commit_each(&self, request: Request<Streaming<CommitRequest>>) -> Reply<Self::CommitEachStream> {
        let ((requests, caller), member) = (split(request), self.0.clone());
        Ok(Response::new(answer_each(requests, member.closed(), move |each| commit(member.clone(), each, caller))))
    }

    async fn revision(&self, request: Request<RevisionRequest>) -> Reply<RevisionResponse> {
        self.0.revision(split(request).1).await.map(Response::new)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        self.0.clone().watch(request.into_inner().after_revision).await.map(Response::new)
    }

    async fn beat(&self, request: Request<BeatRequest>) -> Reply<BeatResponse> {
        let (request, caller) = split(request);
        self.0.beat(request, caller).await.map(Response::new)
    }

    async fn beat_each(&self, request: Request<Streaming<BeatRequest>>) -> Reply<Self::BeatEachStream> {
        let ((requests, caller), member) = (split(request), self.0.clone());
        let beat = move |each| {
            let member = member.clone();
            async move { member.beat(each, caller).await }
        };
        Ok(Response::new(answer_each(requests, self.0.closed(), beat)))
    }

    async fn watch_beats(&self, request: Request<WatchBeatsRequest>) -> Reply<Self::WatchBeatsStream> {
        let (request, caller) = split(request);
        self.0.clone().watch_beats(request, caller).await.map(Response::new)
    }

    async fn metrics(&self, _: Request<MetricsRequest>) -> Reply<MetricsResponse> {
        Ok(Response::new(MetricsResponse { text: meters::text(&self.0.status(None), self.0.proposing_bytes()) }))
    }

    async fn members(&self, _: Request<MembersRequest>) -> Reply<MembersResponse> {
        Ok(Response::new(MembersResponse { members: self.0.roll_call().await }))
    }
}

#[tonic::async_trait]
impl Admin for Front {
    type BackupStream = Messages<wire::ImagePart>;

    async fn status(&self, request: Request<wire::StatusRequest>) -> Reply<wire::StatusResponse> {
        Ok(Response::new(self.0.status(request.into_inner().from)))
    }

    async fn change_members(&self, request: Request<wire::MemberChange>) -> Reply<wire::Empty> {
        let (request, caller) = split(request);
        self.0.change_members(request, caller).await.map(|()| Response::new(wire::Empty {}))
    }

    async fn backup(&self, request: Request<wire::BackupRequest>) -> Reply<Self::BackupStream> {
        self.0.backup(request.into_inner().without_quorum).await.map(Response::new)
    }
}
