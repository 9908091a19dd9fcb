//! HTTPS to one webhook, over connections that are kept between calls.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::locate::Destination;
use super::trust;
use crate::cache::MAX_OBJECT_BYTES;
use crate::write::JSON;

/// Many hooks echo the request, with its two versions of the object, beside a patch in base64.
const MAX_REPLY_BYTES: usize = 4 * MAX_OBJECT_BYTES;
/// Beyond this, the connection that has been idle longest is closed.
const MAX_IDLE: usize = 32;

#[derive(Default)]
pub struct Connections {
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    address: (String, u16),
    sender: SendRequest<Full<Bytes>>,
    /// A call that times out drops its connection, which must close the socket.
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connections {
    /// The body of a successful reply. The caller enforces the time-out; `seconds` tells the hook of it.
    pub async fn post(&self, to: &Destination, ca_bundle: &str, seconds: u64, body: Bytes) -> Result<Bytes, BoxError> {
        let request = Request::post(format!("{}?timeout={seconds}s", to.path)).header(HOST, &to.authority);
        let request = request.header(CONTENT_TYPE, JSON).header(ACCEPT, JSON).body(Full::new(body))?;
        // The hook may have closed an idle connection just now. Calls are repeatable, so a new one is tried.
        let reused = match self.take_idle(&to.address) {
            Some(idle) => idle.send(request.clone()).await.ok(),
            None => None,
        };
        let (connection, response) = match reused {
            Some(answered) => answered,
            None => self.connect(to, ca_bundle).await?.send(request).await?,
        };
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                format!("its reply is over {MAX_REPLY_BYTES} bytes").into()
            } else {
                error
            }
        })?;
        let mut idle = self.idle.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push(connection);
        Ok(body.to_bytes())
    }

    fn take_idle(&self, address: &(String, u16)) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| !connection.sender.is_closed());
        let newest = idle.iter().rposition(|connection| connection.address == *address)?;
        Some(idle.remove(newest))
    }

    async fn connect(&self, to: &Destination, ca_bundle: &str) -> Result<Connection, BoxError> {
        let tls = self
            .tls
            .get_or_init(|| trust::client_config(ca_bundle).map(Arc::new).map_err(|error| error.to_string()))
            .clone()?;
        let socket = TcpStream::connect(&to.address).await?;
        socket.set_nodelay(true)?;
        let stream = TlsConnector::from(tls).connect(ServerName::try_from(to.server_name.clone())?, socket).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Connection { address: to.address.clone(), sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}

impl Connection {
    async fn send(mut self, request: Request<Full<Bytes>>) -> hyper::Result<(Self, Response<Incoming>)> {
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await?;
        Ok((self, response))
    }
}
