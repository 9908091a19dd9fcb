//! One rhythm for the periodic work of all the services on a machine.
//!
//! At rest, most of the cost of a heartbeat is to wake a core and to refill its caches. Work that falls on the
//! same instant pays for that once, and its messages share packets. Machines are not in step with each other,
//! because each counts from its own boot.

use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Clone, Copy, Debug)]
pub struct Pulse {
    origin: Instant,
}

impl Pulse {
    pub fn of_machine() -> Self {
        static BOOT: LazyLock<std::time::Instant> = LazyLock::new(|| {
            let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
            std::time::Instant::now() - uptime
        });
        Self { origin: Instant::from_std(*BOOT) }
    }

    /// For simulated time, in which nothing may depend on the machine.
    pub fn starting_now() -> Self {
        Self { origin: Instant::now() }
    }

    /// The same rhythm, but each beat comes this much sooner.
    pub fn ahead_by(self, lead: Duration) -> Self {
        Self { origin: self.origin - lead }
    }

    /// The next multiple of `period`, which is at most that far off. Periods should be multiples of each other.
    pub fn next(self, period: Duration) -> Instant {
        let now = Instant::now();
        now + period - Duration::from_nanos_u128((now - self.origin).as_nanos() % period.as_nanos())
    }

    pub fn tick(self, period: Duration) -> Sleep {
        sleep_until(self.next(period))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_that_begin_apart_end_together() {
        let (pulse, start, ms) = (Pulse::starting_now(), Instant::now(), Duration::from_millis);
        for (at, half, whole) in [(0, 500, 1000), (499, 500, 1000), (500, 1000, 1000), (2100, 2500, 3000)] {
            sleep_until(start + ms(at)).await;
            assert_eq!([500, 1000].map(|period| pulse.next(ms(period)) - start), [half, whole].map(ms), "at {at}");
        }
        assert_eq!(pulse.ahead_by(ms(30)).next(ms(500)) - start, ms(2470));
    }

    #[test]
    fn the_machines_pulse_follows_the_clock_that_all_processes_share() {
        const DAY: Duration = Duration::from_secs(86_400);
        let uptime = || Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
        let (pulse, before) = (Pulse::of_machine(), uptime());
        let since_origin = Instant::now() - pulse.origin;
        assert!(before / 2 < since_origin && since_origin <= uptime());
        assert_eq!((pulse.next(DAY) - pulse.origin).as_nanos() % DAY.as_nanos(), 0);
    }
}
