//! Channels to a set of equivalent servers, and the choice of which to use.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{Credentials, TlsError};

/// A batch of a few MiB flows without waiting for window updates.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Several streams' worth, so that one stalled reader does not stop the others on its connection.
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// The default of 16 KiB would cost a system call for every few objects.
pub(crate) const MAX_FRAME_BYTES: u32 = 1 << 20;
/// A paused server still completes the TCP handshake, so this covers TLS too.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// After a partition, TCP alone could take minutes to notice. Callers have shorter deadlines of their
/// own; this is what gets them a fresh connection.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// A channel to `address` (`HOST:PORT`), whose certificate must name `server_name`. It connects when
/// first used, and again after a failure.
pub fn channel(address: &str, server_name: &str, credentials: &Credentials) -> Result<Channel, TlsError> {
    let mut config = credentials.client_config()?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (connector, address, server_name) =
        (TlsConnector::from(Arc::new(config)), address.to_owned(), server_name.to_owned());
    let connect = tower::service_fn(move |_| {
        let (connector, address, server_name) = (connector.clone(), address.clone(), server_name.clone());
        async move {
            let connecting = async {
                let socket = TcpStream::connect(&address).await?;
                socket.set_nodelay(true)?;
                connector.connect(ServerName::try_from(server_name).map_err(io::Error::other)?, socket).await
            };
            let stream =
                tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
            stream.map(TokioIo::new).map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
        }
    });
    // The connector does the TLS and knows the address; tonic needs a URI only for the request headers.
    Ok(Endpoint::from_static("http://kelpie")
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .connect_with_connector_lazy(connect))
}

/// Servers of which any can answer. All clones share one choice, so that one caller's failure moves them all.
#[derive(Clone, Debug)]
pub struct Endpoints {
    servers: Arc<[(String, Channel)]>,
    current: Arc<AtomicUsize>,
}

impl Endpoints {
    /// Starts with the first address.
    ///
    /// # Panics
    /// If there is no address.
    pub fn new(addresses: &[String], server_name: &str, credentials: &Credentials) -> Result<Self, TlsError> {
        assert!(!addresses.is_empty(), "at least one address is needed");
        let connect = |address: &String| Ok((address.clone(), channel(address, server_name, credentials)?));
        Ok(Self { servers: addresses.iter().map(connect).collect::<Result<_, TlsError>>()?, current: Arc::default() })
    }

    /// The server to use now: its index, for [`Self::failed`], and its channel.
    pub fn current(&self) -> (usize, Channel) {
        let index = self.current.load(Ordering::Relaxed);
        (index, self.servers[index].1.clone())
    }

    /// Moves on to the next server, unless another caller already has.
    pub fn failed(&self, index: usize) {
        let next = (index + 1) % self.servers.len();
        let _ = self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Moves to this server, if it is one of the set.
    pub fn prefer(&self, address: &str) {
        if let Some(index) = self.addresses().position(|known| known == address) {
            self.current.store(index, Ordering::Relaxed);
        }
    }

    /// The channel to one server of the set, whichever is current.
    pub fn channel_to(&self, address: &str) -> Option<Channel> {
        self.servers.iter().find(|(known, _)| known == address).map(|(_, channel)| channel.clone())
    }

    pub fn addresses(&self) -> impl ExactSizeIterator<Item = &str> {
        self.servers.iter().map(|(address, _)| address.as_str())
    }
}
