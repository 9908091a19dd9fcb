//! Calls to whichever API server answers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use kelpie_api::{Key, Kind, Status};
use kelpie_proto::control::control_client::ControlClient;
use kelpie_proto::control::{self, ReadRequest, WriteRequest, WriteResponse};
use kelpie_proto::identity::APISERVER_HOST;
use kelpie_proto::lines::{Lines, MAX_LINE_MESSAGE_BYTES};
use kelpie_proto::{Credentials, Endpoints, MAX_MESSAGE_BYTES, TlsError, store};
use prost::Message;
use serde_json::Value;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Streaming};

/// Longer than a server takes to find that the store has no quorum, so that its answer arrives.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Opening a stream takes one round trip.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
/// Agents replace a token when a fifth of its life, of ten minutes or more, is left.
const TOKEN_REFRESH: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server answered, and said no.
    #[error(transparent)]
    Refused(#[from] Status),
    /// Trying again may work.
    #[error("the API server is unavailable: {0}")]
    Unavailable(String),
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        let message = status.message();
        match status.code() {
            Code::Unauthenticated => Status::new(401, "Unauthorized", message).into(),
            Code::PermissionDenied => Status::new(403, "Forbidden", message).into(),
            Code::InvalidArgument => Status::bad_request(message).into(),
            Code::NotFound => Status::new(404, "NotFound", message).into(),
            Code::OutOfRange => Status::new(410, "Expired", message).into(),
            _ if std::error::Error::source(&status).is_some() => Self::Unavailable(root_cause(&status)),
            _ => Self::Unavailable(message.to_owned()),
        }
    }
}

/// The message of a transport error is generic; its innermost cause names the address and the fault.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// A connection to a cluster. Clones share it, and move to another API server together.
#[derive(Clone, Debug)]
pub struct Client {
    endpoints: Endpoints,
    authorization: Option<Arc<ArcSwap<HeaderValue>>>,
    lines: Arc<Lines<WriteRequest, WriteResponse>>,
}

impl Client {
    /// Connects on first use. `addresses` are API servers as `HOST:PORT`; there must be at least one.
    pub fn new(addresses: &[String], credentials: &Credentials) -> Result<Self, TlsError> {
        let endpoints = Endpoints::new(addresses, APISERVER_HOST, credentials)?;
        Ok(Self { endpoints, authorization: None, lines: Arc::default() })
    }

    /// Authenticates with a bearer token, such as a ServiceAccount's.
    pub fn with_token(mut self, token: &str) -> Result<Self, Error> {
        let header =
            bearer(token).ok_or_else(|| Status::bad_request("the token holds characters that no token has"))?;
        self.authorization = Some(Arc::new(ArcSwap::from_pointee(header)));
        Ok(self)
    }

    /// Keeps the token equal to a file's contents for as long as a clone of this client lives.
    pub(crate) fn follow_token_file(&self, path: PathBuf) {
        let Some(header) = self.authorization.as_ref().map(Arc::downgrade) else { return };
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TOKEN_REFRESH).await;
                let token = tokio::fs::read_to_string(&path).await;
                let Some(header) = header.upgrade() else { return };
                token.ok().and_then(|token| bearer(&token)).into_iter().for_each(|fresh| header.store(fresh.into()));
            }
        });
    }

    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        self.authorization.as_ref().map(|header| HeaderValue::clone(&header.load()))
    }

    /// For services other than `Control` on the same connection.
    pub fn endpoints(&self) -> &Endpoints {
        &self.endpoints
    }

    /// A linearizable read of one object; `None` if there is none. Controllers read a [`crate::View`] instead.
    pub async fn get(&self, kind: &Kind, key: &Key) -> Result<Option<Value>, Error> {
        self.get_subresource(kind, key, "").await
    }

    pub async fn get_subresource(&self, kind: &Kind, key: &Key, subresource: &str) -> Result<Option<Value>, Error> {
        let request = ReadRequest {
            resource: Some(resource(kind)),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            subresource: subresource.to_owned(),
            ..ReadRequest::default()
        };
        match self.read(request).await {
            Err(Error::Refused(status)) if status.code == 404 => Ok(None),
            read => read.map(Some),
        }
    }

    /// A linearizable list. An empty namespace means all of them, and an empty selector everything.
    pub async fn list(&self, kind: &Kind, namespace: &str, label_selector: &str) -> Result<Vec<Value>, Error> {
        let request = ReadRequest {
            resource: Some(resource(kind)),
            namespace: namespace.to_owned(),
            label_selector: label_selector.to_owned(),
            ..ReadRequest::default()
        };
        match self.read(request).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// Recent usage of the pods in a namespace; of all pods and nodes if it is empty.
    pub async fn usage(&self, namespace: &str) -> Result<control::Usage, Error> {
        let request = control::ReadUsageRequest { namespace: namespace.to_owned() };
        self.call(READ_TIMEOUT, request, |mut control, request| async move { control.read_usage(request).await }).await
    }

    /// Which agents have beaten within `grace`. See `Liveness` in `control.proto`.
    pub async fn watch_liveness(&self, grace: Duration) -> Result<Streaming<control::Liveness>, Error> {
        let request = control::WatchLivenessRequest { grace_ms: grace.as_millis().try_into().unwrap_or(u64::MAX) };
        self.call(OPEN_TIMEOUT, request, |mut control, request| async move { control.watch_liveness(request).await })
            .await
    }

    /// The latest changes to a name, as far as the API server's history reaches. See `History` in `control.proto`.
    pub async fn history(&self, kind: &Kind, key: &Key, limit: u32) -> Result<control::History, Error> {
        let (namespace, name) = (key.namespace.to_string(), key.name.to_string());
        let request = control::ReadHistoryRequest { resource: Some(resource(kind)), namespace, name, limit };
        self.ask_any(request, |mut control, request| async move { control.read_history(request).await }).await
    }

    /// The store's members, and which of them leads.
    pub async fn store_members(&self) -> Result<Vec<store::Member>, Error> {
        let request = store::MembersRequest {};
        Ok(self
            .ask_any(request, |mut control, request| async move { control.read_members(request).await })
            .await?
            .members)
    }

    /// How long the holder of a Lease has lately taken to reconcile.
    pub async fn reconciles(&self, lease: &Key) -> Result<control::Reconciles, Error> {
        let (namespace, name) = (lease.namespace.to_string(), lease.name.to_string());
        let request = control::ReadReconcilesRequest { namespace, name };
        self.ask_any(request, |mut control, request| async move { control.read_reconciles(request).await }).await
    }

    /// Unlike a call, a failure here moves nobody to another server: the report is not worth that.
    pub(crate) async fn report_reconciles(&self, report: control::ReportReconcilesRequest) -> Result<(), ()> {
        let mut control = ControlClient::new(self.endpoints.current().1);
        let answer = tokio::time::timeout(READ_TIMEOUT, control.report_reconciles(self.request(report))).await;
        answer.map_err(drop)?.map(drop).map_err(drop)
    }

    pub(crate) async fn write(&self, timeout: Duration, request: WriteRequest) -> Result<WriteResponse, Error> {
        // A line shows its token once, and tokens change.
        let fits_line = self.authorization.is_none() && request.encoded_len() <= MAX_LINE_MESSAGE_BYTES;
        let send = |server, mut control: ControlClient<Channel>| async move {
            if fits_line {
                self.lines.call(server, request, |requests| control.write_each(requests)).await
            } else {
                control.write(self.request(request)).await.map(Response::into_inner)
            }
        };
        self.try_current(timeout, send).await
    }

    fn request<M>(&self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        if let Some(header) = self.authorization() {
            *request.metadata_mut() = MetadataMap::from_headers(HeaderMap::from_iter([(AUTHORIZATION, header)]));
        }
        request
    }

    async fn read(&self, request: ReadRequest) -> Result<Value, Error> {
        let response = self.ask_any(request, |mut control, request| async move { control.read(request).await }).await?;
        if response.code >= 400 {
            return Err(parse_status(response.code, &response.body).into());
        }
        serde_json::from_slice(&response.body).map_err(|error| Status::internal(error).into())
    }

    /// A read changes nothing, so it is tried on each server in turn.
    async fn ask_any<M: Clone, R, F>(
        &self,
        message: M,
        send: impl Fn(ControlClient<Channel>, Request<M>) -> F,
    ) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, tonic::Status>>,
    {
        let mut untried = self.endpoints.addresses().len();
        loop {
            match self.call(READ_TIMEOUT, message.clone(), &send).await {
                Err(Error::Unavailable(_)) if untried > 1 => untried -= 1,
                answer => return answer,
            }
        }
    }

    pub(crate) async fn call<M, R, F>(
        &self,
        timeout: Duration,
        message: M,
        send: impl FnOnce(ControlClient<Channel>, Request<M>) -> F,
    ) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, tonic::Status>>,
    {
        self.try_current(timeout, |_, control| send(control, self.request(message))).await.map(Response::into_inner)
    }

    /// One try on the current server. If that is unavailable, the next call goes to another.
    async fn try_current<R, F>(
        &self,
        timeout: Duration,
        send: impl FnOnce(usize, ControlClient<Channel>) -> F,
    ) -> Result<R, Error>
    where
        F: Future<Output = Result<R, tonic::Status>>,
    {
        let (server, channel) = self.endpoints.current();
        let control = ControlClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let answer = match tokio::time::timeout(timeout, send(server, control)).await {
            Ok(answer) => answer.map_err(Error::from),
            Err(_) => Err(Error::Unavailable(format!("no answer within {timeout:?}"))),
        };
        if matches!(answer, Err(Error::Unavailable(_))) {
            self.endpoints.failed(server);
        }
        answer
    }
}

fn bearer(token: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim())).ok()?;
    header.set_sensitive(true);
    Some(header)
}

pub(crate) fn resource(kind: &Kind) -> control::Resource {
    control::Resource {
        group: kind.group.to_string(),
        version: kind.version.to_string(),
        plural: kind.plural.to_string(),
    }
}

pub(crate) fn parse_status(code: u32, body: &[u8]) -> Status {
    let status = serde_json::from_slice(body).unwrap_or_else(|_| Status::new(0, "", String::from_utf8_lossy(body)));
    Status { code: code.try_into().unwrap_or(500), ..status }
}
