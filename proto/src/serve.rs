//! Serves HTTP/1.1 and HTTP/2, and so gRPC, on one TLS port.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};

use crate::endpoints::{CONNECTION_WINDOW_BYTES, MAX_FRAME_BYTES, STREAM_WINDOW_BYTES};
use crate::identity::Identity;

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 16_384;
/// Enough for one process that simulates thousands of nodes.
const MAX_STREAMS_PER_CONNECTION: u32 = 32_768;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long an HTTP/1.1 connection may idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// An HTTP/2 peer that ignores a ping for this long is dropped, which frees its watches.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long requests in progress get to finish on a clean stop. Watches never finish, and are cut.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// Accepting fails when descriptors run out; trying again at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// A peer that is not trusted tries again and again. The log hears of each this often, and of this many at most.
const DISTRUST_REPORT_INTERVAL: Duration = Duration::from_secs(60);
const MAX_DISTRUST_REPORTS: usize = 64;

/// The other end of a connection. Every request carries one in its extensions.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// From a client certificate that the CA signed.
    pub identity: Option<Arc<Identity>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("{0} is already in use; stop the program that listens there, or choose another port")]
    InUse(SocketAddr),
    #[error("cannot listen on {0}: {1}; choose another address or port")]
    Other(SocketAddr, io::Error),
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, ListenError> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => ListenError::InUse(address),
        _ => ListenError::Other(address, error),
    })
}

/// Serves until `stop`, then lets requests in progress finish. HTTP/1.1 upgrades work.
pub async fn serve<S, B>(listener: TcpListener, tls: ServerConfig, service: S, stop: CancellationToken)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone + Send + Sync + 'static,
    S::Future: Send,
    B: http_body::Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            let connection = serve_connection(socket, address, acceptor.clone(), service.clone(), stop.clone());
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%address, %error, "a connection ended");
                }
                drop(slot);
            });
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, slots.acquire_many(MAX_CONNECTIONS as u32)).await;
}

async fn serve_connection<S, B>(
    socket: TcpStream,
    address: SocketAddr,
    acceptor: TlsAcceptor,
    service: S,
    stop: CancellationToken,
) -> Result<(), tower::BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone + Send + Sync + 'static,
    S::Future: Send,
    B: http_body::Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    socket.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await?;
    let stream = stream.inspect_err(|error| report_distrust(address.ip(), error))?;
    let session = stream.get_ref().1;
    let certificate = session.peer_certificates().and_then(<[_]>::first);
    let peer = Peer { address, identity: certificate.and_then(|der| Identity::of_certificate(der)).map(Arc::new) };

    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_frame_size(MAX_FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        service.clone().oneshot(request)
    });
    let mut connection = std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    if let Some(ended) = stop.run_until_cancelled(connection.as_mut()).await {
        return ended;
    }
    connection.as_mut().graceful_shutdown();
    timeout(DRAIN_TIMEOUT, connection).await?
}

fn report_distrust(peer: IpAddr, error: &io::Error) {
    static REPORTED: Mutex<BTreeMap<(IpAddr, &str), Instant>> = Mutex::new(BTreeMap::new());
    let Some(reason) = crate::tls::distrust(error) else { return };
    let mut reported = REPORTED.lock();
    reported.retain(|_, at| at.elapsed() < DISTRUST_REPORT_INTERVAL);
    if reported.len() < MAX_DISTRUST_REPORTS && !reported.contains_key(&(peer, reason)) {
        reported.insert((peer, reason), Instant::now());
        tracing::warn!("refused a connection from {peer}: {reason}");
    }
}
