//! Calls to whichever API server answers.

use std::time::Duration;

use kelpie_api::{Key, Kind, Status};
use kelpie_proto::control::control_client::ControlClient;
use kelpie_proto::control::{self, ReadRequest};
use kelpie_proto::identity::APISERVER_HOST;
use kelpie_proto::{Credentials, Endpoints, MAX_MESSAGE_BYTES, TlsError};
use serde_json::Value;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Streaming};

/// Longer than a server takes to find that the store has no quorum, so that its answer arrives.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Opening a stream takes one round trip.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);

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
            _ => {
                // The message of a transport error is generic; its innermost cause names the address and the fault.
                let causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
                Self::Unavailable(causes.last().map_or_else(|| message.to_owned(), ToString::to_string))
            }
        }
    }
}

/// A connection to a cluster. Clones share it, and move to another API server together.
#[derive(Clone, Debug)]
pub struct Client {
    endpoints: Endpoints,
    authorization: Option<MetadataValue<Ascii>>,
}

impl Client {
    /// Connects on first use. `addresses` are API servers as `HOST:PORT`; there must be at least one.
    pub fn new(addresses: &[String], credentials: &Credentials) -> Result<Self, TlsError> {
        Ok(Self { endpoints: Endpoints::new(addresses, APISERVER_HOST, credentials)?, authorization: None })
    }

    /// Authenticates with a bearer token, such as a ServiceAccount's.
    pub fn with_token(mut self, token: &str) -> Result<Self, Error> {
        let mut value = MetadataValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Status::bad_request("the token holds characters that no token has"))?;
        value.set_sensitive(true);
        self.authorization = Some(value);
        Ok(self)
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

    /// A read changes nothing, so it is tried on each server in turn.
    async fn read(&self, request: ReadRequest) -> Result<Value, Error> {
        let mut untried = self.endpoints.addresses().len();
        let response = loop {
            let read = |mut control: ControlClient<Channel>, request| async move { control.read(request).await };
            match self.call(READ_TIMEOUT, request.clone(), read).await {
                Err(Error::Unavailable(_)) if untried > 1 => untried -= 1,
                answer => break answer?,
            }
        };
        if response.code >= 400 {
            return Err(parse_status(response.code, &response.body).into());
        }
        serde_json::from_slice(&response.body).map_err(|error| Status::internal(error).into())
    }

    /// One try on the current server. If that is unavailable, the next call goes to another.
    pub(crate) async fn call<M, R, F>(
        &self,
        timeout: Duration,
        message: M,
        send: impl FnOnce(ControlClient<Channel>, Request<M>) -> F,
    ) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, tonic::Status>>,
    {
        let (server, channel) = self.endpoints.current();
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        let control = ControlClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let answer = match tokio::time::timeout(timeout, send(control, request)).await {
            Ok(answer) => answer.map(Response::into_inner).map_err(Error::from),
            Err(_) => Err(Error::Unavailable(format!("no answer within {timeout:?}"))),
        };
        if matches!(answer, Err(Error::Unavailable(_))) {
            self.endpoints.failed(server);
        }
        answer
    }
}

pub(crate) fn resource(kind: &Kind) -> control::Resource {
    control::Resource {
        group: kind.group.to_string(),
        version: kind.version.to_string(),
        plural: kind.plural.to_string(),
    }
}

pub(crate) fn parse_status(code: u32, body: &[u8]) -> Status {
    let status = serde_json::from_slice(body).unwrap_or_else(Status::internal);
    Status { code: code.try_into().unwrap_or(500), ..status }
}
