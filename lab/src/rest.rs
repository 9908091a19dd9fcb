//! A REST and watch client for any Kubernetes API server.
//!
//! `kelpie-client` hides faults: it retries, and moves between servers. Experiments must see them, so each
//! request here is one try on one server, and its error says whether it may have taken effect. Bodies stay
//! bytes until a caller asks for more, since the client shares its machine with what it measures.

mod connection;
mod trust;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, Uri};
use kelpie_api::Status;
use kelpie_client::Kubeconfig;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use self::connection::{Connection, Dialer};
pub use self::watch::{Event, EventType, Watch};

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
/// For [`Rest::accepting`]: a watch's objects without their spec and status.
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// Likewise for a list.
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// As long as an API server gives a request.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A list of a few hundred thousand pods.
const MAX_BODY_BYTES: usize = 2 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with a failure. After a 5xx, a write may still take effect.
    #[error(transparent)]
    Refused(#[from] Status),
    /// The request never left, so it has no effect.
    #[error("cannot reach the API server: {0}")]
    Unsent(String),
    /// The request left, and no usable answer came. A write may take effect at any later time.
    #[error("the API server did not answer: {0}")]
    Unanswered(String),
}

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            Self::Unsent(_) | Self::Unanswered(_) => None,
        }
    }
}

/// The body of a successful answer.
#[derive(Clone, Debug)]
pub struct Reply(pub Bytes);

impl Reply {
    /// As a [`Value`], or as a struct of the few fields that are needed, which is several times cheaper.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        parse(&self.0)
    }
}

/// One HTTP/2 connection to one API server, opened on first use and again after a failure. Clones share it.
#[derive(Clone)]
pub struct Rest {
    connection: Arc<Connection>,
    authorization: Option<HeaderValue>,
    accept: &'static str,
    timeout: Duration,
}

impl Rest {
    /// For the server of the current context. [`Self::to`] reaches the others in `config.addresses`.
    pub fn new(config: &Kubeconfig) -> anyhow::Result<Self> {
        let dialer = Dialer::new(trust::client_config(&config.credentials)?, config.server_name.clone());
        let token = config.token()?.map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
        let mut authorization =
            token.transpose().map_err(|_| anyhow::anyhow!("the token holds characters that no token has"))?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let connection = Arc::new(Connection::new(dialer, &config.addresses[0]));
        Ok(Self { connection, authorization, accept: JSON, timeout: DEFAULT_TIMEOUT })
    }

    /// The same user, on a connection of its own to `address` (`HOST:PORT`).
    pub fn to(&self, address: &str) -> Self {
        Self { connection: Arc::new(self.connection.sibling(address)), ..self.clone() }
    }

    pub fn address(&self) -> &str {
        self.connection.address()
    }

    /// Bounds each request from its start to the end of its answer, and each watch until it is open.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Asks for answers in another form than [`JSON`].
    pub fn accepting(&self, accept: &'static str) -> Self {
        Self { accept, ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Result<Reply, Error> {
        self.send(Method::GET, path, JSON, Bytes::new()).await
    }

    pub async fn post(&self, path: &str, object: &Value) -> Result<Reply, Error> {
        self.send(Method::POST, path, JSON, object.to_string().into()).await
    }

    pub async fn put(&self, path: &str, object: &Value) -> Result<Reply, Error> {
        self.send(Method::PUT, path, JSON, object.to_string().into()).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Reply, Error> {
        self.send(Method::PATCH, path, MERGE_PATCH, patch.to_string().into()).await
    }

    /// Options go in the query; for preconditions, [`Self::send`] a `DeleteOptions` body.
    pub async fn delete(&self, path: &str) -> Result<Reply, Error> {
        self.send(Method::DELETE, path, JSON, Bytes::new()).await
    }

    /// One try at any request. `path` may have a query, which must already be escaped.
    pub async fn send(&self, method: Method, path: &str, form: &'static str, body: Bytes) -> Result<Reply, Error> {
        let deadline = Instant::now() + self.timeout;
        let answer = self.open(method, path, form, body, deadline).await?;
        self.collect(answer, deadline).await.map(Reply)
    }

    /// Opens a watch on a collection. `query` is whatever goes with `watch=true`, such as `resourceVersion=7`.
    pub async fn watch(&self, collection: &str, query: &str) -> Result<Watch, Error> {
        let (path, deadline) = (format!("{collection}?watch=true&{query}"), Instant::now() + self.timeout);
        self.open(Method::GET, &path, JSON, Bytes::new(), deadline).await.map(Watch::new)
    }

    /// The body of a successful answer, still to be read.
    async fn open(
        &self,
        method: Method,
        path: &str,
        form: &'static str,
        body: Bytes,
        deadline: Instant,
    ) -> Result<RecvStream, Error> {
        let request = self.request(method, path, (!body.is_empty()).then_some(form));
        let request = request.map_err(|error| Error::Unsent(format!("{path:?} cannot be requested: {error}")))?;
        let sender = timeout_at(deadline, self.connection.ready()).await;
        let mut sender = sender.unwrap_or_else(|_| Err(self.silence())).map_err(Error::Unsent)?;
        let (answer, mut stream) =
            sender.send_request(request, body.is_empty()).map_err(|error| Error::Unsent(error.to_string()))?;
        if !body.is_empty() {
            // If this fails, the answer says why.
            let _ = stream.send_data(body, true);
        }
        let answer: Response<RecvStream> = match timeout_at(deadline, answer).await {
            Ok(answer) => answer.map_err(|error| Error::Unanswered(error.to_string()))?,
            Err(_) => return Err(Error::Unanswered(self.silence())),
        };
        if answer.status().is_success() {
            return Ok(answer.into_body());
        }
        let code = answer.status().as_u16();
        let body = self.collect(answer.into_body(), deadline).await?;
        let status = parse(&body).unwrap_or_else(|_| Status::new(0, "", String::from_utf8_lossy(&body).trim()));
        Err(Status { code, ..status }.into())
    }

    fn request(&self, method: Method, path: &str, form: Option<&'static str>) -> Result<Request<()>, http::Error> {
        let uri = Uri::builder().scheme("https").authority(self.address()).path_and_query(path).build()?;
        let mut request = Request::builder().method(method).uri(uri).body(())?;
        let headers = request.headers_mut();
        headers.insert(ACCEPT, HeaderValue::from_static(self.accept));
        headers.insert(USER_AGENT, HeaderValue::from_static("kelpie-lab"));
        headers.extend(form.map(|form| (CONTENT_TYPE, HeaderValue::from_static(form))));
        headers.extend(self.authorization.clone().map(|token| (AUTHORIZATION, token)));
        Ok(request)
    }

    async fn collect(&self, mut body: RecvStream, deadline: Instant) -> Result<Bytes, Error> {
        let reading = async {
            let Some(first) = next_chunk(&mut body).await? else { return Ok(Bytes::new()) };
            let Some(second) = next_chunk(&mut body).await?.filter(|it| !it.is_empty() || !body.is_end_stream()) else {
                return Ok(first);
            };
            let mut all = BytesMut::from(&first[..]);
            all.extend_from_slice(&second);
            while let Some(chunk) = next_chunk(&mut body).await? {
                if all.len() + chunk.len() > MAX_BODY_BYTES {
                    return Err(Error::Unanswered(format!("its answer is over {MAX_BODY_BYTES} bytes")));
                }
                all.extend_from_slice(&chunk);
            }
            Ok(all.freeze())
        };
        timeout_at(deadline, reading).await.unwrap_or_else(|_| Err(Error::Unanswered(self.silence())))
    }

    fn silence(&self) -> String {
        format!("{} was silent for {:?}", self.address(), self.timeout)
    }
}

async fn next_chunk(body: &mut RecvStream) -> Result<Option<Bytes>, Error> {
    let chunk = body.data().await.transpose().map_err(|error| Error::Unanswered(error.to_string()))?;
    // This fails only on a stream that has broken, which the next read reports.
    let _ = body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
    Ok(chunk)
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::Unanswered(format!("its answer cannot be read: {error}")))
}
