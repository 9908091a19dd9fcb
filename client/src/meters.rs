//! The metrics of watches, writes and actors. `docs/observability.md` lists them.

use std::sync::LazyLock;

use kelpie_proto::metrics::{self, Counter, Gauge, Histogram, Labelled};

const CONTROLLER: &str = "controller";

pub static WATCH_LAG: LazyLock<Histogram> = LazyLock::new(|| {
    metrics::durations("watch_lag_seconds", "From the start of a change's commit until this process's view has it")
});
pub static WRITE_WAIT: LazyLock<Histogram> =
    LazyLock::new(|| metrics::durations("write_queue_wait_seconds", "How long the first write of a batch has waited"));
pub static WRITE_CALL: LazyLock<Histogram> =
    LazyLock::new(|| metrics::durations("write_duration_seconds", "From sending a batch of writes until its answer"));
pub static LEADING: LazyLock<Gauge> = LazyLock::new(|| metrics::gauge("leader", "1 while this process leads"));

static DEPTH: LazyLock<Labelled<Gauge>> =
    LazyLock::new(|| metrics::gauges_by(CONTROLLER, "queue_depth", "Keys that are ready to be planned"));
static WAIT: LazyLock<Labelled<Histogram>> = LazyLock::new(|| {
    metrics::durations_by(CONTROLLER, "queue_wait_seconds", "From a key's wake-up until its plan begins")
});
static PLAN: LazyLock<Labelled<Histogram>> =
    LazyLock::new(|| metrics::durations_by(CONTROLLER, "plan_duration_seconds", "Computing one plan"));
static RECONCILE: LazyLock<Labelled<Histogram>> = LazyLock::new(|| {
    let help = "From a key's wake-up until the view shows its writes, for plans that write";
    metrics::durations_by(CONTROLLER, "reconcile_duration_seconds", help)
});
static RESTARTS: LazyLock<Labelled<Counter>> = LazyLock::new(|| {
    metrics::counters_by(CONTROLLER, "controller_restarts", "Restarts after a panic, or falling too far behind")
});

/// One controller's.
pub struct Meters {
    pub depth: Gauge,
    pub wait: Histogram,
    pub plan: Histogram,
    pub reconcile: Histogram,
    pub restarts: Counter,
}

impl Meters {
    pub fn of(controller: &'static str) -> Self {
        Self {
            depth: DEPTH.get(controller),
            wait: WAIT.get(controller),
            plan: PLAN.get(controller),
            reconcile: RECONCILE.get(controller),
            restarts: RESTARTS.get(controller),
        }
    }
}

/// A standby has no queue.
impl Drop for Meters {
    fn drop(&mut self) {
        self.depth.set(0);
    }
}
