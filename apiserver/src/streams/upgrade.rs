//! Turns an HTTP/1.1 request into a WebSocket, a SPDY connection, or the one inside the other.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use kelpie_api::Status;
use kelpie_proto::spdy::{self, Codec};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::codec::Framed;
use tokio_util::either::Either;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use crate::limits::Slot;

/// Some clients send all of a file as one message.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const TUNNEL_BUFFER_BYTES: usize = 64 << 10;
/// Closing a socket with unread input resets it, which can cost the peer our last words. So we let the
/// peer close first, but do not wait longer than this.
pub const LINGER: Duration = Duration::from_secs(2);

pub type WebSocket = WebSocketStream<TokioIo<Upgraded>>;
pub type Spdy = Framed<Either<TokioIo<Upgraded>, DuplexStream>, Codec>;

pub enum Transport {
    WebSocket(Box<WebSocket>),
    Spdy(Spdy),
}

pub struct Upgrade {
    connection: OnUpgrade,
    /// `None` for plain SPDY.
    websocket_accept: Option<HeaderValue>,
    protocol: &'static str,
}

impl Upgrade {
    /// Picks the client's favourite among the protocols that each transport offers.
    pub fn negotiate(mut head: Parts, on_websocket: &[&'static str], on_spdy: &[&'static str]) -> Result<Self, Status> {
        let required = || Status::bad_request("Upgrade request required");
        let connection = head.extensions.remove::<OnUpgrade>().ok_or_else(required)?;
        let asks_for =
            |transport: &str| listed(&head.headers, UPGRADE.as_str()).any(|it| it.eq_ignore_ascii_case(transport));
        let (header, offered, websocket_accept) = match head.headers.get(SEC_WEBSOCKET_KEY) {
            Some(key) if asks_for("websocket") => {
                let accept = HeaderValue::try_from(derive_accept_key(key.as_bytes())).map_err(Status::internal)?;
                (SEC_WEBSOCKET_PROTOCOL.as_str(), on_websocket, Some(accept))
            }
            _ if asks_for(spdy::PROTOCOL) => (spdy::VERSION_HEADER, on_spdy, None),
            _ => return Err(required()),
        };
        let protocol = listed(&head.headers, header).find_map(|wanted| offered.iter().find(|it| **it == wanted));
        let protocol =
            protocol.ok_or_else(|| Status::bad_request(format!("the header {header} must name one of {offered:?}")))?;
        Ok(Self { connection, websocket_accept, protocol })
    }

    pub fn speaks_spdy(&self) -> bool {
        self.websocket_accept.is_none() || self.protocol.starts_with(spdy::PROTOCOL)
    }

    /// Returns the reply that completes the upgrade. `talk` runs after that has been sent.
    pub fn accept<F: Future<Output = ()> + Send>(
        self,
        slot: Slot,
        stop: CancellationToken,
        talk: impl FnOnce(Transport) -> F + Send + 'static,
    ) -> Response<Body> {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let (headers, protocol) = (response.headers_mut(), HeaderValue::from_static(self.protocol));
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        if let Some(accept) = self.websocket_accept.clone() {
            let websocket = HeaderValue::from_static("websocket");
            headers.extend([(UPGRADE, websocket), (SEC_WEBSOCKET_ACCEPT, accept), (SEC_WEBSOCKET_PROTOCOL, protocol)]);
        } else {
            headers.insert(UPGRADE, HeaderValue::from_static(spdy::PROTOCOL));
            headers.insert(spdy::VERSION_HEADER, protocol);
        }
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            let (_held, speaks_spdy) = (slot, self.speaks_spdy());
            let Ok(connection) = self.connection.await.map(TokioIo::new) else { return };
            let framed = |bytes| Transport::Spdy(Framed::new(bytes, Codec::default()));
            if self.websocket_accept.is_none() {
                return talk(framed(Either::Left(connection))).await;
            }
            let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
            let socket = WebSocketStream::from_raw_socket(connection, Role::Server, Some(limits)).await;
            if speaks_spdy {
                let (near, far) = tokio::io::duplex(TUNNEL_BUFFER_BYTES);
                tokio::join!(tunnel(socket, near), talk(framed(Either::Right(far))));
            } else {
                talk(Transport::WebSocket(Box::new(socket))).await;
            }
        }));
        response
    }
}

fn listed<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim)
}

/// Carries a byte stream in a WebSocket's messages, until either ends.
async fn tunnel(socket: WebSocket, bytes: DuplexStream) {
    let ((mut outgoing, mut incoming), (reader, mut writer)) = (socket.split(), tokio::io::split(bytes));
    let inward = async {
        loop {
            if let Message::Binary(data) = incoming.next().await?.ok()? {
                writer.write_all(&data).await.ok()?;
            }
        }
    };
    let outward = async {
        let mut chunks = ReaderStream::with_capacity(reader, TUNNEL_BUFFER_BYTES);
        loop {
            outgoing.send(Message::Binary(chunks.next().await?.ok()?)).await.ok()?;
        }
    };
    let _: Option<()> = tokio::select! { ended = inward => ended, ended = outward => ended };
}
