//! How long reconciles take, summed up second by second for `kelpie dashboard`.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::Key;
use kelpie_proto::Pulse;
use kelpie_proto::control::{ReconcileSecond, Reconciles, ReportReconcilesRequest};

use crate::Client;

const PERIOD: Duration = Duration::from_secs(1);
const WINDOW_SECONDS: i64 = 120;
/// A report is dropped after a minute, or when the store elects a leader, so one without news is repeated this often.
const REPEAT_PERIODS: u64 = 20;
/// Further reconciles in the same period are not measured.
const MAX_SAMPLES: usize = 1 << 16;

/// The current period's reconciles, each with its controller. Actors add to it, and `report` empties it.
#[derive(Default)]
pub(crate) struct Latencies(Mutex<Vec<(Duration, &'static str)>>);

impl Latencies {
    pub fn record(&self, controller: &'static str, latencies: Vec<Duration>) {
        if !latencies.is_empty() {
            let mut samples = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let room = MAX_SAMPLES - samples.len();
            samples.extend(latencies.into_iter().take(room).map(|latency| (latency, controller)));
        }
    }

    /// Sends the recent past to an API server, for ever. An idle manager sends nothing.
    pub async fn report(&self, client: &Client, lease: &Key) {
        let mut window = VecDeque::<ReconcileSecond>::new();
        let mut has_news = false;
        for period in 0_u64.. {
            Pulse::of_machine().tick(PERIOD).await;
            let now = Timestamp::now().as_second();
            window.retain(|second| (now - WINDOW_SECONDS..=now).contains(&second.time_s));
            let samples = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
            has_news |= !samples.is_empty();
            window.extend(sum_up(samples, now));
            if !window.is_empty() && (has_news || period.is_multiple_of(REPEAT_PERIODS)) {
                let request = ReportReconcilesRequest {
                    namespace: lease.namespace.to_string(),
                    name: lease.name.to_string(),
                    reconciles: Some(Reconciles { seconds: window.iter().cloned().collect() }),
                };
                has_news = client.report_reconciles(request).await.is_err();
            }
        }
    }
}

fn sum_up(mut samples: Vec<(Duration, &str)>, time_s: i64) -> Option<ReconcileSecond> {
    samples.sort_unstable();
    let (_, slowest) = *samples.last()?;
    let percentile = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].0.as_micros() as u64;
    Some(ReconcileSecond {
        time_s,
        count: samples.len() as u32,
        median_us: percentile(50),
        p99_us: percentile(99),
        slowest_controller: slowest.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        for (count, want) in [(0, None), (1, Some((1, 1))), (2, Some((1, 2))), (200, Some((100, 198)))] {
            let sample = |micros| (Duration::from_micros(micros), if micros == count { "slow" } else { "quick" });
            let second = sum_up((1..=count).rev().map(sample).collect(), 7);
            assert_eq!(second.as_ref().map(|second| (second.median_us, second.p99_us)), want);
            assert!(second.is_none_or(|second| second.slowest_controller == "slow"));
        }
    }
}
