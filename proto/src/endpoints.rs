//! Channels to a set of equivalent servers, and the choice of which to use.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::tls::{distrust, pinned_config};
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
/// How many servers that have left a set are remembered.
const MAX_SPARES: usize = 8;

/// A channel to `address` (`HOST:PORT`), whose certificate must name `server_name`. It connects when
/// first used, and again after a failure.
pub fn channel(address: &str, server_name: &str, credentials: &Credentials) -> Result<Channel, TlsError> {
    Ok(connect(address, server_name, credentials.client_config()?))
}

/// As [`channel`], for a caller that has no certificate, and of the CA only its [`crate::pki::pin`].
pub fn pinned_channel(address: &str, server_name: &str, pin: &str) -> Result<Channel, TlsError> {
    Ok(connect(address, server_name, pinned_config(pin)?))
}

/// A handshake that fails for want of trust gives an I/O error of the kind `PermissionDenied`.
fn connect(address: &str, server_name: &str, mut config: ClientConfig) -> Channel {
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
            stream.map(TokioIo::new).map_err(|error| match distrust(&error) {
                Some(reason) => io::Error::new(io::ErrorKind::PermissionDenied, format!("{address}: {reason}")),
                None => io::Error::other(format!("{address}: {error}")),
            })
        }
    });
    // The connector does the TLS and knows the address; tonic needs a URI only for the request headers.
    Endpoint::from_static("http://kelpie")
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .connect_with_connector_lazy(connect)
}

/// Servers of which any can answer. All clones share one choice, so that one caller's failure moves them all.
#[derive(Clone, Debug)]
pub struct Endpoints(Arc<Set>);

#[derive(Debug)]
struct Set {
    server_name: String,
    tls: ClientConfig,
    /// In the order of trying, the current one first. Never empty. It notifies only of a change of members.
    servers: watch::Sender<VecDeque<Server>>,
}

#[derive(Debug)]
struct Server {
    id: usize,
    address: String,
    channel: Channel,
    /// It has left the set, but may be the one that is left to ask after an outage.
    is_spare: bool,
}

impl Endpoints {
    /// Starts with the first address.
    ///
    /// # Panics
    /// If there is no address.
    pub fn new(addresses: &[String], server_name: &str, credentials: &Credentials) -> Result<Self, TlsError> {
        assert!(!addresses.is_empty(), "at least one address is needed");
        let set = Set { server_name: server_name.into(), tls: credentials.client_config()?, servers: <_>::default() };
        let endpoints = Self(Arc::new(set));
        endpoints.update(addresses);
        Ok(endpoints)
    }

    /// The server to use now: its id, for [`Self::failed`], and its channel.
    pub fn current(&self) -> (usize, Channel) {
        let Server { id, channel, .. } = &self.0.servers.borrow()[0];
        (*id, channel.clone())
    }

    /// Moves on to the next server, unless another caller already has.
    pub fn failed(&self, id: usize) {
        self.turn(|servers| (servers[0].id == id).then_some(1));
    }

    /// Moves to a server that has just proved itself.
    pub fn answered(&self, id: usize) {
        self.turn(|servers| servers.iter().position(|server| server.id == id));
    }

    /// Moves to this server, if it is one of the set.
    pub fn prefer(&self, address: &str) {
        self.turn(|servers| servers.iter().position(|server| server.address == address));
    }

    fn turn(&self, places: impl FnOnce(&VecDeque<Server>) -> Option<usize>) {
        self.0.servers.send_if_modified(|servers| {
            servers.rotate_left(places(servers).unwrap_or(0));
            false
        });
    }

    /// Makes these the members of the set, unless there are none. The current server stays current.
    pub fn update(&self, addresses: &[String]) {
        if addresses.is_empty() {
            return;
        }
        self.0.servers.send_if_modified(|servers| {
            let mut changed = false;
            for server in &mut *servers {
                let is_spare = !addresses.contains(&server.address);
                changed |= std::mem::replace(&mut server.is_spare, is_spare) != is_spare;
            }
            for address in addresses {
                if servers.iter().all(|server| server.address != *address) {
                    let id = servers.iter().map(|server| server.id + 1).max().unwrap_or(0);
                    let (address, channel) = (address.clone(), self.own_channel(address));
                    servers.push_back(Server { id, address, channel, is_spare: false });
                    changed = true;
                }
            }
            servers.make_contiguous()[1..].sort_by_key(|server| server.is_spare);
            servers.truncate(addresses.len() + MAX_SPARES);
            changed
        });
    }

    /// Waits until the members are other than `known`, and returns them.
    pub async fn changed_from(&self, known: &[String]) -> Vec<String> {
        let _ = self.0.servers.subscribe().wait_for(|servers| members(servers) != known).await;
        self.addresses()
    }

    /// The members, in the order in which they became known.
    pub fn addresses(&self) -> Vec<String> {
        members(&self.0.servers.borrow())
    }

    pub fn address_of(&self, id: usize) -> Option<String> {
        self.0.servers.borrow().iter().find(|server| server.id == id).map(|server| server.address.clone())
    }

    /// The channel to one server of the set, whichever is current.
    pub fn channel_to(&self, address: &str) -> Option<Channel> {
        self.0.servers.borrow().iter().find(|server| server.address == address).map(|server| server.channel.clone())
    }

    /// A connection that nothing else can hold up. It is driven by the caller's runtime.
    pub fn own_channel(&self, address: &str) -> Channel {
        connect(address, &self.0.server_name, self.0.tls.clone())
    }
}

fn members(servers: &VecDeque<Server>) -> Vec<String> {
    let mut members: Vec<&Server> = servers.iter().filter(|server| !server.is_spare).collect();
    members.sort_by_key(|server| server.id);
    members.into_iter().map(|server| server.address.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::Authority;

    #[tokio::test]
    async fn servers_that_have_left_are_tried_last() {
        let set = |names: &str| names.chars().map(String::from).collect::<Vec<_>>();
        let credentials = Authority::generate().unwrap().issue("me", None, &[]).unwrap();
        let endpoints = Endpoints::new(&set("abc"), "server", &credentials).unwrap();
        let round = |tries| -> String {
            let fail = |_| {
                let (id, _) = endpoints.current();
                // A second caller's report of the same failure must not skip a server.
                endpoints.failed(id);
                endpoints.failed(id);
                endpoints.address_of(id).unwrap()
            };
            (0..tries).map(fail).collect()
        };
        assert_eq!(round(3), "abc");
        endpoints.update(&set("dca"));
        endpoints.update(&[]);
        assert_eq!(endpoints.changed_from(&set("abc")).await, set("acd"));
        assert_eq!(round(5), "acdba");
    }
}
