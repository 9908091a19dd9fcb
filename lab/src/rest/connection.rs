//! An HTTP/2 connection that is made again when it has broken.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

/// A large list flows without waiting for window updates.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;
/// After a partition, TCP alone could take minutes to notice, and a watch would hang for as long.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// An overloaded server is slow to answer a ping, and must not be taken for a lost one.
const PING_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Dialer {
    connector: TlsConnector,
    server_name: Option<String>,
}

impl Dialer {
    pub fn new(mut config: ClientConfig, server_name: Option<String>) -> Self {
        config.alpn_protocols = vec![b"h2".to_vec()];
        Self { connector: Arc::new(config).into(), server_name }
    }

    async fn dial(&self, address: &str) -> anyhow::Result<SendRequest<Bytes>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(self.server_name.as_deref().unwrap_or(host).to_owned())?;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let stream = self.connector.connect(name, socket).await?;
        anyhow::ensure!(stream.get_ref().1.alpn_protocol().is_some(), "it does not speak HTTP/2");
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES)
            .enable_push(false)
            .handshake(stream)
            .await?;
        let pings = connection.ping_pong().expect("they are taken only here");
        // It ends once every sender and stream is dropped. A failure reaches whoever holds one.
        tokio::spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = until_silent(pings) => {}
            }
        });
        Ok(sender)
    }
}

async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

pub struct Connection {
    dialer: Dialer,
    address: String,
    /// Locked while dialling, so that callers who arrive meanwhile share the result.
    sender: Mutex<Option<SendRequest<Bytes>>>,
}

impl Connection {
    pub fn new(dialer: Dialer, address: &str) -> Self {
        Self { dialer, address: address.to_owned(), sender: Mutex::default() }
    }

    pub fn sibling(&self, address: &str) -> Self {
        Self::new(self.dialer.clone(), address)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn ready(&self) -> Result<SendRequest<Bytes>, String> {
        let mut held = self.sender.lock().await;
        // A fresh clone has no request waiting, so this only asks whether the connection lives.
        if let Some(sender) = held.clone()
            && let Ok(sender) = sender.ready().await
        {
            return Ok(sender);
        }
        let sender = self.dialer.dial(&self.address).await.map_err(|error| format!("{}: {error}", self.address))?;
        Ok(held.insert(sender).clone())
    }
}
