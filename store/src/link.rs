//! Reaching other members: where each is now, and a channel to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use kelpie_proto::identity::STORE_HOST;
use kelpie_proto::store::store_client::StoreClient;
use kelpie_proto::{Credentials, MAX_MESSAGE_BYTES};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::wire::{self, admin_client::AdminClient, raft_client::RaftClient};

/// Names the data folder that a call is meant for. Only members send it.
pub const FOLDER_HEADER: &str = "kelpie-folder";
/// The largest commit, wrapped in an entry that follows a full message's worth of smaller ones.
pub const MAX_PEER_MESSAGE_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
/// Channels to addresses that members have left are dropped when there are this many.
const MAX_CHANNELS: usize = 64;

/// On a busy machine a heartbeat waits its turn this many times on its way, each about as long as a timer.
const TURNS_PER_HEARTBEAT: u32 = 10;
/// So that a member that was paused is soon ready to stand for election again.
const MAX_LATENESS: Duration = Duration::from_millis(500);

pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, CallError>;

/// Wraps the boxed error, which the compiler cannot prove `Send` across `await` when it is bare.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CallError(#[source] pub BoxError);

pub trait Network: Send + Sync {
    /// Connects when first used, and again after a failure.
    fn channel(&self, address: &str) -> Channel;
}

pub struct Tls(pub Credentials);

impl Network for Tls {
    fn channel(&self, address: &str) -> Channel {
        match kelpie_proto::channel(address, STORE_HOST, &self.0) {
            Ok(channel) => Channel::new(channel.map_err(|error| CallError(error.into()))),
            Err(error) => {
                let message = error.to_string();
                Channel::new(tower::service_fn(move |_| std::future::ready(Err(CallError(message.clone().into())))))
            }
        }
    }
}

/// The three services of one member.
#[derive(Clone)]
pub struct Link(pub Channel);

impl Link {
    pub fn store(&self) -> StoreClient<Channel> {
        StoreClient::new(self.0.clone()).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
    }

    pub fn raft(&self) -> RaftClient<Channel> {
        RaftClient::new(self.0.clone())
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.0.clone()).max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)
    }
}

pub struct Peers {
    network: Arc<dyn Network>,
    /// Addresses from this start's configuration, by member id.
    configured: BTreeMap<u64, String>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// What members have said about themselves since this start, by member id.
    introduced: BTreeMap<u64, wire::Seat>,
    short_of_space: BTreeSet<u64>,
    /// This member leads, but sends nothing, so that the others can elect someone else.
    muted: bool,
    /// When a leader last reached this member.
    heard_at: Option<Instant>,
    /// How late this member's own timers have been firing.
    lateness: Duration,
    channels: BTreeMap<String, Channel>,
}

impl Peers {
    pub fn new(network: Arc<dyn Network>, configured: &[(u64, String)]) -> Self {
        Self { network, configured: configured.iter().cloned().collect(), known: Mutex::default() }
    }

    /// The freshest address for a seat: the member's own word, then the configuration, then the log's.
    pub fn address(&self, id: u64, seat: &wire::Seat) -> String {
        let known = self.known.lock();
        let introduced = known.introduced.get(&id).filter(|introduced| introduced.folder == seat.folder);
        introduced.map(|seat| &seat.address).or(self.configured.get(&id)).unwrap_or(&seat.address).clone()
    }

    pub fn introduce(&self, id: u64, seat: wire::Seat) {
        self.known.lock().introduced.insert(id, seat);
    }

    pub fn introduced(&self, id: u64) -> Option<wire::Seat> {
        self.known.lock().introduced.get(&id).cloned()
    }

    /// A link to whoever is at `address`.
    pub fn at(&self, address: &str) -> Link {
        let channels = &mut self.known.lock().channels;
        if channels.len() >= MAX_CHANNELS {
            channels.clear();
        }
        Link(channels.entry(address.to_owned()).or_insert_with(|| self.network.channel(address)).clone())
    }

    /// A link that only the holder of this seat answers.
    pub fn link(&self, id: u64, seat: &wire::Seat) -> Link {
        let folder = HeaderValue::from(seat.folder);
        let addressed = self.at(&self.address(id, seat)).0.map_request(move |mut request: http::Request<Body>| {
            request.headers_mut().insert(FOLDER_HEADER, folder.clone());
            request
        });
        Link(Channel::new(addressed))
    }

    pub fn heard_from_leader(&self) {
        self.known.lock().heard_at = Some(Instant::now());
    }

    pub fn heard_within(&self, period: Duration) -> bool {
        self.known.lock().heard_at.is_some_and(|at| at.elapsed() < period)
    }

    /// A late timer counts at once, and is forgotten over the next few.
    pub fn note_lateness(&self, lateness: Duration) {
        let known = &mut self.known.lock().lateness;
        *known = lateness.min(MAX_LATENESS).max(*known * 7 / 8);
    }

    /// Whether the load on this machine is enough to explain the leader's silence.
    pub fn leader_may_be_late(&self) -> bool {
        let lateness = self.known.lock().lateness;
        self.heard_within(lateness * TURNS_PER_HEARTBEAT)
    }

    pub fn set_muted(&self, muted: bool) {
        self.known.lock().muted = muted;
    }

    pub fn is_muted(&self) -> bool {
        self.known.lock().muted
    }

    pub fn note_space(&self, id: u64, short: bool) {
        let members = &mut self.known.lock().short_of_space;
        if short {
            members.insert(id)
        } else {
            members.remove(&id)
        };
    }

    pub fn is_short_of_space(&self, id: u64) -> bool {
        self.known.lock().short_of_space.contains(&id)
    }
}
