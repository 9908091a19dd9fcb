//! A member's metrics. `docs/observability.md` lists them. They read the real clock, and decide nothing.

use std::sync::LazyLock;

use kelpie_proto::metrics::{self, Gauge, Histogram};

use crate::wire::StatusResponse;

pub static COMMITS: LazyLock<Histogram> = LazyLock::new(|| {
    metrics::durations("commit_duration_seconds", "From a commit's arrival until a quorum has it and it is applied")
});
pub static SYNCS: LazyLock<Histogram> =
    LazyLock::new(|| metrics::durations("log_sync_duration_seconds", "Writing one batch to the log and syncing it"));

type Reading = fn(&StatusResponse) -> u64;

const READINGS: [(&str, &str, Reading); 7] = [
    ("leader", "1 while this process leads", |it| it.member.iter().any(|own| Some(own.id) == it.leader).into()),
    ("store_term", "The Raft term, which each election raises", |it| it.term),
    ("store_revision", "The last revision that this member has applied", |it| it.revision),
    ("store_keys", "Stored keys", |it| it.keys),
    ("store_used_bytes", "The size of all keys and values", |it| it.used_bytes),
    ("store_quota_bytes", "Above this size, only writes that free space are taken", |it| it.quota_bytes),
    ("store_disk_bytes", "The size of the log and the snapshot", |it| it.disk_bytes),
];

static GAUGES: LazyLock<[Gauge; 7]> = LazyLock::new(|| READINGS.map(|(name, help, _)| metrics::gauge(name, help)));
static QUEUED: LazyLock<Gauge> =
    LazyLock::new(|| metrics::gauge("commit_queue_bytes", "The size of the commits that wait for a quorum"));

pub fn text(status: &StatusResponse, proposing_bytes: usize) -> String {
    for (gauge, (.., read)) in GAUGES.iter().zip(READINGS) {
        gauge.set(read(status) as i64);
    }
    QUEUED.set(proposing_bytes as i64);
    metrics::text()
}
