//! Lets machines join: the service of `enrolment.proto`. Every refusal is logged here, and told to the caller.

mod node;
mod server;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::body::Incoming;
use jiff::Timestamp;
use kelpie_api::{Key, Status, kinds};
use kelpie_proto::enrolment::enrolment_server::{Enrolment, EnrolmentServer, SERVICE_NAME};
use kelpie_proto::enrolment::{Cluster, Greeting, NodeApplication, NodeGrant, ServerApplication, ServerGrant, Welcome};
use kelpie_proto::pki::Authority;
use kelpie_proto::token::{Role, Token};
use kelpie_proto::{Peer, version};
use tonic::body::Body;
use tonic::{Request, Response};
use tower::ServiceExt;

use crate::cache::Snapshot;
use crate::server::Server;
use crate::{bootstrap, grpc};

/// Anybody can call, and no honest message has a tenth of this.
const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// For receiving the message too, since a call holds a place in a pool.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Of a caller's text, no more than this is repeated in the log.
const MAX_QUOTED_CHARS: usize = 64;

/// What an API server needs to let machines join.
pub struct Issuer {
    pub cluster_id: String,
    pub authority: Authority,
    /// Of the certificates that it issues.
    pub lifetime: Duration,
}

/// The ConfigMap whose existence revokes a token.
pub fn revocation(token_id: &str) -> Key {
    Key::new("kube-system", format!("kelpie-revoked-token-{token_id}"))
}

enum Failure {
    /// Trying again cannot help.
    Refused(String),
    Unavailable(Status),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Unavailable(status)
    }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Refused(reason.into()))
}

fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(MAX_QUOTED_CHARS).collect::<String>())
}

pub struct Desk {
    server: Arc<Server>,
    issuer: Option<Issuer>,
    token_key_pem: String,
}

impl Desk {
    pub fn new(server: Arc<Server>, issuer: Option<Issuer>, token_key_pem: String) -> Self {
        Self { server, issuer, token_key_pem }
    }

    pub fn takes(request: &http::Request<Incoming>) -> bool {
        request.uri().path().get(1..).is_some_and(|path| path.starts_with(SERVICE_NAME))
    }

    pub async fn handle(self: Arc<Self>, request: http::Request<Incoming>) -> http::Response<Body> {
        // From the pool of REST reads, so that strangers cannot take the places of agents and controllers.
        let _slot = match self.server.limits.reads.enter() {
            Ok(slot) => slot,
            Err(status) => return grpc::to_grpc(status).into_http(),
        };
        let service = EnrolmentServer::from_arc(self).max_decoding_message_size(MAX_MESSAGE_BYTES);
        match tokio::time::timeout(CALL_TIMEOUT, service.oneshot(request)).await {
            Ok(Ok(response)) => response,
            Err(_) => tonic::Status::unavailable("the call took too long").into_http(),
        }
    }

    fn issuer(&self) -> Result<&Issuer, Failure> {
        let reason = "this API server has no --ca-key, so no machine can join through it";
        self.issuer.as_ref().map_or_else(|| refuse(reason), Ok)
    }

    /// Returns the token's id.
    async fn check_token(&self, text: &str, role: Role) -> Result<String, Failure> {
        let token = text.parse::<Token>().or_else(|malformed| refuse(malformed.to_string()))?;
        let (id, remedy) = (&token.id, format!("make another with `kelpie token --role {role}` on a server"));
        if !token.is_sealed_by(&self.issuer()?.authority) {
            return refuse(format!("the token is not valid: it is mistyped, or not from this cluster; {remedy}"));
        } else if token.has_expired(SystemTime::now()) {
            let time = Timestamp::from_second(token.expires_s.cast_signed()).unwrap_or_default();
            return refuse(format!("the token {id} expired at {time}; {remedy}"));
        } else if token.role != role {
            return refuse(format!("the token {id} is for {}s, not for {role}s; {remedy}", token.role));
        }
        match self.latest().await?.get(&kinds::CONFIG_MAP, &revocation(id).namespace, &revocation(id).name) {
            Some(_) => refuse(format!("the token {id} has been revoked; {remedy}")),
            None => Ok(token.id),
        }
    }

    async fn latest(&self) -> Result<Arc<Snapshot>, Status> {
        self.server.bootstrapped.cancelled().await;
        self.server.latest().await
    }

    fn describe(&self, issuer: &Issuer) -> Cluster {
        Cluster {
            id: issuer.cluster_id.clone(),
            ca_pem: issuer.authority.certificate_pem.clone(),
            service_range: self.server.service_range.to_string(),
            apiservers: bootstrap::apiservers(&self.server.cache.snapshot()).iter().map(ToString::to_string).collect(),
        }
    }
}

fn check_version(theirs: &str) -> Result<(), Failure> {
    if version::are_compatible(theirs, version::ours()) {
        return Ok(());
    }
    refuse(format!(
        "version {} is incompatible with this server's, {}; machines may be one minor version apart at most",
        quoted(theirs),
        version::ours()
    ))
}

fn open<T>(request: Request<T>) -> tonic::Result<(Peer, T)> {
    let peer = request.extensions().get::<Peer>().cloned();
    Ok((peer.ok_or_else(|| tonic::Status::internal("the caller is unknown"))?, request.into_inner()))
}

fn answer<T>(who: &str, peer: &Peer, result: Result<T, Failure>) -> tonic::Result<Response<T>> {
    result.map(Response::new).map_err(|failure| match failure {
        Failure::Refused(reason) => {
            tracing::warn!("refused {who} at {}: {reason}", peer.address.ip());
            tonic::Status::failed_precondition(reason)
        }
        Failure::Unavailable(status) => tonic::Status::unavailable(status.message),
    })
}

#[tonic::async_trait]
impl Enrolment for Desk {
    async fn greet(&self, request: Request<Greeting>) -> tonic::Result<Response<Welcome>> {
        let (peer, greeting) = open(request)?;
        answer("the machine", &peer, check_version(&greeting.version).map(|()| Welcome {}))
    }

    async fn join_as_node(&self, request: Request<NodeApplication>) -> tonic::Result<Response<NodeGrant>> {
        let (peer, application) = open(request)?;
        answer(&format!("the node {}", quoted(&application.name)), &peer, self.admit_node(&peer, &application).await)
    }

    async fn join_as_server(&self, request: Request<ServerApplication>) -> tonic::Result<Response<ServerGrant>> {
        let (peer, application) = open(request)?;
        answer("the server", &peer, self.admit_server(&application).await)
    }
}
