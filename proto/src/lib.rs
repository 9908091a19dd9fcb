//! The gRPC messages, the mutual TLS that carries them, and the metrics and traces that all services share.
//!
//! This crate knows who a peer is, and how to reach one of several. It knows no policy: what a peer
//! may do is for the service to decide.

mod endpoints;
pub mod identity;
pub mod lines;
pub mod metrics;
pub mod pki;
mod pulse;
mod serve;
pub mod spdy;
mod tls;
pub mod token;
pub mod trace;
pub mod version;

pub use endpoints::{Endpoints, channel, pinned_channel};
pub use pulse::Pulse;
pub use serve::{ListenError, Peer, listen, serve};
pub use tls::{ClientAuth, Credentials, TlsError};

/// The largest gRPC message. Batches are cut at a few MiB; this leaves room for one that ends in a
/// transaction of several objects of the largest size.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Generated from the files in `kelpie/`.
#[allow(clippy::all, reason = "generated code")]
mod generated {
    pub mod store {
        pub mod v1 {
            tonic::include_proto!("kelpie.store.v1");
        }
    }
    pub mod control {
        pub mod v1 {
            tonic::include_proto!("kelpie.control.v1");
        }
    }
    pub mod stream {
        pub mod v1 {
            tonic::include_proto!("kelpie.stream.v1");
        }
    }
    pub mod enrolment {
        pub mod v1 {
            tonic::include_proto!("kelpie.enrolment.v1");
        }
    }
    pub mod metrics {
        pub mod v1 {
            tonic::include_proto!("kelpie.metrics.v1");
        }
    }
    pub mod node {
        pub mod v1 {
            tonic::include_proto!("kelpie.node.v1");
        }
    }
}

pub use generated::control::v1 as control;
pub use generated::enrolment::v1 as enrolment;
pub use generated::node::v1 as node;
pub use generated::store::v1 as store;
pub use generated::stream::v1 as stream;
