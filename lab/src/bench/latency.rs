//! Histograms of latency.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::results::Stage;

const PERCENTILES: [f64; 15] =
    [0.0, 10.0, 25.0, 50.0, 65.0, 75.0, 85.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.8, 99.9, 99.99];

/// In microseconds, to three significant digits.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within its limit"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        // It grows to fit, so this fails only beyond a hundred thousand years.
        let _ = self.0.record(latency.as_micros().try_into().unwrap_or(u64::MAX));
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn milliseconds_at(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64 / 1000.0
    }

    pub fn stage(&self, name: &str) -> Stage {
        // A percentile beyond the last sample would only repeat the maximum.
        let is_backed = |percentile: &f64| (100.0 - percentile) * self.count() as f64 >= 99.9;
        Stage {
            name: name.to_owned(),
            count: self.count(),
            p50_ms: self.milliseconds_at(50.0),
            p99_ms: self.milliseconds_at(99.0),
            max_ms: self.milliseconds_at(100.0),
            percentiles: PERCENTILES.into_iter().filter(is_backed).map(|it| (it, self.milliseconds_at(it))).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_right_to_three_digits_and_end_where_the_samples_do() {
        let mut latencies = Latencies::default();
        (1..=999).chain([3_600_000]).for_each(|ms| latencies.record(Duration::from_millis(ms)));
        let stage = latencies.stage("ready");
        for (got, want) in [(stage.p50_ms, 500.0), (stage.p99_ms, 990.0), (stage.max_ms, 3_600_000.0)] {
            assert!((got / want - 1.0).abs() < 0.002, "{got} for {want}");
        }
        assert_eq!((stage.count, stage.percentiles.last().unwrap().0), (1000, 99.9));
    }
}
