//! How much work a server takes on at once. Each class has its own pool, so a flood of one starves no other.
//!
//! Heartbeats and `Lead` calls take no slot at all, and are never refused.

use std::sync::Arc;

use kelpie_api::Status;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Held while the work lasts.
pub type Slot = OwnedSemaphorePermit;

pub struct Pool {
    room: Arc<Semaphore>,
    size: usize,
    what: &'static str,
}

impl Pool {
    fn new(size: usize, what: &'static str) -> Self {
        Self { room: Arc::new(Semaphore::new(size)), size, what }
    }

    pub fn in_use(&self) -> usize {
        self.size - self.room.available_permits()
    }

    pub fn enter(&self) -> Result<Slot, Status> {
        self.take(1)
    }

    /// Nothing queues: a client that waits holds memory here, and one that is told to retry does not.
    pub fn take(&self, units: usize) -> Result<Slot, Status> {
        let taken = self.room.clone().try_acquire_many_owned(units.try_into().unwrap_or(u32::MAX));
        let refusal =
            || Status::new(429, "TooManyRequests", format!("Too many {}, please try again later.", self.what));
        taken.map_err(|_| refusal().retry_after(1))
    }
}

pub struct Limits {
    pub reads: Pool,
    pub writes: Pool,
    /// REST requests for Leases, which are other programs' heartbeats and leadership.
    pub leases: Pool,
    /// The bytes of REST bodies that are being received or handled.
    pub body_bytes: Pool,
    pub watches: Pool,
    /// gRPC reads and batches of writes.
    pub calls: Pool,
    /// gRPC watches, and streams of writes.
    pub streams: Pool,
}

impl Limits {
    /// A request that waits costs a few kilobytes and no thread. The gRPC figures leave room for 5,000 agents.
    pub fn new() -> Self {
        Self {
            reads: Pool::new(1024, "requests"),
            writes: Pool::new(1024, "requests"),
            leases: Pool::new(1024, "requests"),
            body_bytes: Pool::new(64 << 20, "large requests"),
            watches: Pool::new(10_000, "watches"),
            calls: Pool::new(8192, "calls"),
            streams: Pool::new(65_536, "streams"),
        }
    }

    /// Brings the metrics of the pools up to date.
    pub fn publish(&self) {
        let Self { reads, writes, leases, watches, calls, streams, .. } = self;
        let names = ["reads", "writes", "leases", "watches", "calls", "streams"];
        for (name, pool) in names.into_iter().zip([reads, writes, leases, watches, calls, streams]) {
            crate::metrics::SLOTS.get(name).set(pool.in_use() as i64);
        }
    }
}
