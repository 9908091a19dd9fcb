//! One pod's life on the node.
//!
//! [`worker`] is the loop. It keeps [`memory`] up to date with the runtime, asks [`plan`] for steps and
//! [`status`] for what to report; those three are pure. [`steps`] carries the steps out.

mod context;
pub mod downward;
mod handler;
mod launch;
mod memory;
mod plan;
mod probes;
pub mod spec;
mod status;
mod steps;
mod worker;

use std::time::Duration;

use jiff::Timestamp;

pub use self::context::Context;
pub use self::memory::RETRY;
pub use self::worker::work;

/// Timers cannot be set arbitrarily far ahead.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A number of seconds that came from a user.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or_default()).min(LONGEST_WAIT)
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(Timestamp::MAX)
}

/// Zero once the time has come.
pub fn until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_WAIT)
}
