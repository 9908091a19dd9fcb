//! This server's own metrics, and its lines to the services that offer theirs. `docs/observability.md` lists them.

mod sources;

use std::sync::LazyLock;

use kelpie_proto::metrics::{self, Counter, Gauge, Histogram, Labelled};

pub use self::sources::{AGENT, CONTROLLER_MANAGER, Sources};

pub static REQUESTS: LazyLock<Labelled<Histogram>> = LazyLock::new(|| {
    metrics::durations_by(
        "verb",
        "request_duration_seconds",
        "From a REST request for a resource until its answer begins",
    )
});
pub static RESPONSES: LazyLock<Labelled<Counter>> =
    LazyLock::new(|| metrics::counters_by("code", "responses", "REST responses, by class of status"));
pub static SLOTS: LazyLock<Labelled<Gauge>> =
    LazyLock::new(|| metrics::gauges_by("pool", "slots_in_use", "Requests and watches in progress, by their bound"));
pub static QUEUE_DEPTH: LazyLock<Labelled<Gauge>> =
    LazyLock::new(|| metrics::gauges_by("call", "store_queue_depth", "Requests that wait for a call to the store"));
pub static QUEUE_WAIT: LazyLock<Labelled<Histogram>> = LazyLock::new(|| {
    metrics::durations_by("call", "store_queue_wait_seconds", "How long the first request of a batch has waited")
});
pub static STORE_CALLS: LazyLock<Labelled<Histogram>> = LazyLock::new(|| {
    metrics::durations_by("call", "store_call_duration_seconds", "From sending a batch to the store until its answer")
});
pub static CACHE_LAG: LazyLock<Histogram> = LazyLock::new(|| {
    metrics::durations("cache_lag_seconds", "From the start of a change's commit until this server's cache has it")
});
pub static WATCH_LAG: LazyLock<Histogram> = LazyLock::new(|| {
    metrics::durations("watch_lag_seconds", "From the start of a change's commit until a watch takes it")
});

/// 429 stands apart, since it means overload and no fault of the client's.
pub fn class_of(code: u16) -> &'static str {
    match code {
        ..400 => "ok",
        429 => "429",
        400..500 => "4xx",
        500.. => "5xx",
    }
}
