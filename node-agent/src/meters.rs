//! An agent's metrics, besides those of its client. `docs/observability.md` lists them.

use std::sync::LazyLock;

use kelpie_proto::metrics::{self, Gauge, Histogram, Labelled};

pub static WORKERS: LazyLock<Gauge> = LazyLock::new(|| metrics::gauge("pod_workers", "Pods that have a worker"));
pub static SYNCS: LazyLock<Histogram> = LazyLock::new(|| {
    metrics::durations(
        "pod_sync_duration_seconds",
        "From news of a pod until its status is reported, or found unchanged",
    )
});
pub static STEPS: LazyLock<Labelled<Histogram>> = LazyLock::new(|| {
    metrics::durations_by("step", "pod_step_duration_seconds", "Calls to the runtime, with their pulls and hooks")
});
