//! Turns the CPU time that containers have used in all into their recent rates.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::Usage;
use super::labels::{self, Labels};

pub struct Reading {
    pub id: String,
    pub labels: Labels,
    pub at: Instant,
    pub cpu_total_nanos: u64,
    pub memory_bytes: u64,
}

#[derive(Default)]
pub struct Meter(Mutex<HashMap<String, (Instant, u64)>>);

impl Meter {
    /// Forgets the containers that are not among `readings`.
    pub fn rates(&self, readings: &[Reading]) -> Vec<Usage> {
        let latest = readings.iter().map(|reading| (reading.id.clone(), (reading.at, reading.cpu_total_nanos)));
        let earlier = std::mem::replace(&mut *self.0.lock(), latest.collect());
        let rate = |reading: &Reading| {
            let (then, total_then) = earlier.get(&reading.id)?;
            let used = u128::from(reading.cpu_total_nanos.checked_sub(*total_then)?);
            let nanocores = (used * 1_000_000_000).checked_div(reading.at.duration_since(*then).as_nanos())?;
            Some(Usage {
                pod: labels::pod(&reading.labels),
                container: labels::run(&reading.labels).name,
                cpu_nanocores: nanocores.try_into().ok()?,
                memory_bytes: reading.memory_bytes,
            })
        };
        readings.iter().filter_map(rate).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_rate_needs_two_readings_of_one_container() {
        let (meter, start) = (Meter::default(), Instant::now());
        for (id, second, cpu_total_nanos, want) in
            [("a", 0, 7, None), ("a", 10, 2_500_000_007, Some(250_000_000)), ("b", 20, 9_000_000_000, None)]
        {
            let at = start + Duration::from_secs(second);
            let reading = Reading { id: id.into(), labels: Labels::new(), at, cpu_total_nanos, memory_bytes: 1 };
            assert_eq!(meter.rates(&[reading]).first().map(|usage| usage.cpu_nanocores), want, "at {second} s");
        }
    }
}
