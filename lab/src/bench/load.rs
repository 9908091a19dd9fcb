//! Making operations happen on time, whatever became of the earlier ones.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

/// Beyond this many, an operation starts late. Its latency still counts from when it was due.
const MAX_OUTSTANDING: usize = 512;
/// For work that is all due at once. More would only queue in the server, or be refused by it.
const MAX_AT_ONCE: usize = 64;

/// A number of operations, evenly spaced.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub count: u64,
    pub interval: Duration,
}

impl Schedule {
    /// At least one operation.
    pub fn new(per_second: f64, duration: Duration) -> Self {
        let count = ((per_second * duration.as_secs_f64()) as u64).max(1);
        Self { count, interval: Duration::from_secs_f64(1.0 / per_second.max(0.01)) }
    }

    /// Calls `operation` with each number and the time at which it was due, without waiting for earlier calls.
    pub async fn run<F: Future<Output = Result<()>>>(self, operation: impl Fn(u64, Instant) -> F) -> Result<()> {
        self.ticks().map(Ok).try_for_each_concurrent(MAX_OUTSTANDING, |(number, due)| operation(number, due)).await
    }

    /// A thread keeps the time. The runtime's timers are up to two milliseconds late, which would count as latency.
    fn ticks(self) -> impl Stream<Item = (u64, Instant)> {
        let (sender, mut ticks) = mpsc::channel(MAX_OUTSTANDING);
        std::thread::spawn(move || {
            let start = Instant::now();
            for number in 0..self.count {
                let due = start + self.interval.mul_f64(number as f64);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                if sender.blocking_send((number, due)).is_err() {
                    return;
                }
            }
        });
        stream::poll_fn(move |context| ticks.poll_recv(context))
    }
}

pub async fn at_once<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    operation: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(MAX_AT_ONCE, operation).await
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn a_stall_moves_no_due_time_and_holds_back_no_operation() {
        let schedule = Schedule::new(1000.0, Duration::from_millis(20));
        // No operation ends until all have begun.
        let (all_begun, dues) = (&Barrier::new(20), &Mutex::new(Vec::new()));
        let operation = |number, due| async move {
            if number == 0 {
                std::thread::sleep(Duration::from_millis(50));
            }
            dues.lock().push(due);
            all_begun.wait().await;
            Ok(())
        };
        tokio::time::timeout(Duration::from_secs(60), schedule.run(operation)).await.unwrap().unwrap();
        let dues = dues.lock();
        assert_eq!((dues[19] - dues[0] + Duration::from_micros(1)).as_millis(), 19);
    }
}
