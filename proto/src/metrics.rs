//! This process's Prometheus metrics. Each service is a process of its own, so there is one registry.
//!
//! A metric is a static that registers itself on first use. Recording takes an atomic operation or an
//! uncontended lock, and nothing is formatted until somebody scrapes.

use std::fmt;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
pub use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
pub use prometheus_client::metrics::gauge::Gauge;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

pub use crate::generated::metrics::v1::*;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// From a plan that changes nothing to an image that is pulled.
const BUCKET_SECONDS: [f64; 18] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
/// The unit of CPU time in `/proc`, which Linux keeps at this whatever its own clock.
const TICKS_PER_SECOND: f64 = 100.0;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Process));
    Mutex::new(registry)
});

/// Metrics that differ in one label. Its values come from the code, so no user can add series.
pub struct Labelled<M> {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], M>,
}

impl<M: Clone> Labelled<M> {
    /// A handle, for a hot path to keep.
    pub fn get(&self, value: &'static str) -> M {
        self.family.get_or_create_owned(&[(self.label, value)])
    }
}

fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).register(format!("kelpie_{name}"), help, metric.clone());
    metric
}

fn new_durations() -> Histogram {
    Histogram::new(BUCKET_SECONDS)
}

/// Here and below, `name` gets the prefix `kelpie_`, and `help` a full stop.
pub fn durations(name: &str, help: &str) -> Histogram {
    register(name, help, new_durations())
}

pub fn durations_by(label: &'static str, name: &str, help: &str) -> Labelled<Histogram> {
    Labelled { label, family: register(name, help, Family::new_with_constructor(new_durations as fn() -> _)) }
}

pub fn gauge(name: &str, help: &str) -> Gauge {
    register(name, help, Gauge::default())
}

pub fn gauges_by(label: &'static str, name: &str, help: &str) -> Labelled<Gauge> {
    Labelled { label, family: register(name, help, Family::default()) }
}

/// `name` also gets the suffix `_total`.
pub fn counters_by(label: &'static str, name: &str, help: &str) -> Labelled<Counter> {
    Labelled { label, family: register(name, help, Family::default()) }
}

/// Everything, in the OpenMetrics format.
pub fn text() -> String {
    let (mut text, registry) = (String::new(), REGISTRY.lock().unwrap_or_else(PoisonError::into_inner));
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

/// Since the Unix epoch.
pub fn now_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// Records the time since a moment on another process's clock. 0 stands for an unknown moment.
pub fn observe_since(histogram: &Histogram, time_us: i64) {
    if time_us != 0 {
        histogram.observe(now_us().saturating_sub(time_us).max(0) as f64 / 1e6);
    }
}

/// What every Prometheus client reports of its process.
#[derive(Debug)]
struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let [stat, status] = ["stat", "status"].map(|file| std::fs::read_to_string(format!("/proc/self/{file}")));
        let (stat, status) = (stat.unwrap_or_default(), status.unwrap_or_default());
        let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        let cpu =
            ConstCounter::new(times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND);
        let help = "User and system CPU time.";
        cpu.encode(encoder.encode_descriptor("process_cpu_seconds", help, None, cpu.metric_type())?)?;

        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        let memory = ConstGauge::new(resident.and_then(|kib| kib.parse::<i64>().ok()).unwrap_or_default() * 1024);
        let help = "Resident memory.";
        memory.encode(encoder.encode_descriptor("process_resident_memory_bytes", help, None, memory.metric_type())?)
    }
}
