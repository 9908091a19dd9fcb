//! Probes one run of one container: first whether it has started, then whether it is alive and ready.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::Name;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::handler::{Site, Verdict};
use super::memory::{Check, Health, Record};
use super::spec::{Container, Probe};
use super::{Context, after, seconds, until};
use crate::runtime::State;

/// Until a container first passes, it is also tried between periods: this soon, and then ever more slowly.
/// Only a pass counts there, so a quick start is seen at once and a slow one loses none of its allowance.
const FIRST_EXTRA_TRY: Duration = Duration::from_millis(50);

/// Probing ends when this is dropped.
pub struct Prober {
    pub id: Name,
    health: Arc<Mutex<Health>>,
    _task: AbortOnDropHandle<()>,
}

impl Prober {
    /// `None` if there is nothing to probe. It goes on from the record's health, so a new agent causes no flap.
    pub fn start(context: &Arc<Context>, container: &Container, record: &Record, ip: IpAddr) -> Option<Self> {
        container
            .startup_probe
            .as_ref()
            .or(container.liveness_probe.as_ref())
            .or(container.readiness_probe.as_ref())?;
        let current = record.current.as_ref()?;
        let State::Running { started_at } = current.state else { return None };
        let health = Arc::new(Mutex::new(record.health));
        let (context, name, id, shared) = (context.clone(), record.name.clone(), current.id.clone(), health.clone());
        let task = tokio::spawn(async move {
            let version = context.latest();
            if let Some(container) = version.spec().container(&name) {
                let site = Site { runtime: &*context.node.runtime, container, id: &id, ip };
                Probing { context: &context, site, started_at, health: &shared }.run().await;
            }
        });
        Some(Self { id: current.id.clone(), health, _task: AbortOnDropHandle::new(task) })
    }

    pub fn health(&self) -> Health {
        *self.health.lock()
    }
}

/// Counts equal results in a row.
#[derive(Default)]
struct Streak {
    passing: bool,
    length: u32,
}

impl Streak {
    /// The result, once it has come often enough to count.
    fn add(&mut self, passed: bool, probe: &Probe) -> Option<bool> {
        self.length = if passed == self.passing { self.length.saturating_add(1) } else { 1 };
        self.passing = passed;
        (self.length >= if passed { probe.success_threshold } else { probe.failure_threshold }).then_some(passed)
    }
}

struct Probing<'a> {
    context: &'a Context,
    site: Site<'a>,
    started_at: Timestamp,
    health: &'a Mutex<Health>,
}

impl Probing<'_> {
    async fn run(&self) {
        let (container, before) = (self.site.container, *self.health.lock());
        if let Some(probe) = container.startup_probe.as_deref().filter(|_| !before.started) {
            self.repeat("Startup", probe, true, |health, passed| {
                (health.started, health.failed) = (passed, (!passed).then_some(Check::Startup));
                false
            })
            .await;
        }
        if !self.health.lock().started {
            return;
        }
        let liveness = async {
            let judge = |health: &mut Health, passed: bool| {
                health.failed = (!passed).then_some(Check::Liveness);
                passed
            };
            self.repeat("Liveness", container.liveness_probe.as_deref()?, false, judge).await;
            Some(())
        };
        let readiness = async {
            let judge = |health: &mut Health, passed| {
                health.ready = passed;
                true
            };
            self.repeat("Readiness", container.readiness_probe.as_deref()?, !before.ready, judge).await;
            Some(())
        };
        tokio::join!(liveness, readiness);
    }

    /// Probes until `judge`, which is given each result that counts, returns false.
    async fn repeat(&self, kind: &str, probe: &Probe, mut is_eager: bool, judge: fn(&mut Health, bool) -> bool) {
        sleep(until(after(self.started_at, seconds(probe.initial_delay_seconds)))).await;
        let (period, timeout) = (seconds(probe.period_seconds.max(1)), seconds(probe.timeout_seconds.max(1)));
        let (mut streak, mut due, mut extra_pause) = (Streak::default(), Instant::now(), FIRST_EXTRA_TRY);
        // The very first try comes sooner than any program can be expected to listen.
        if Timestamp::now() < after(self.started_at, Duration::from_secs(1)) {
            due += if is_eager { period } else { period.min(Duration::from_secs(10)) };
        }
        loop {
            let is_extra = is_eager && Instant::now() + extra_pause < due;
            if is_extra {
                sleep(extra_pause).await;
                extra_pause = (extra_pause * 2).min(period);
            } else {
                sleep_until(due).await;
                due = Instant::now() + period;
            }
            let complaint = match self.site.run(&probe.handler, timeout).await {
                Verdict::Passed => None,
                _ if is_extra => continue,
                Verdict::Unknown(message) => {
                    self.context.warn(
                        &self.site.container.name,
                        "Unhealthy",
                        format!("{kind} probe errored: {message}"),
                    );
                    continue;
                }
                Verdict::BadStatus(code) => Some(format!("HTTP probe failed with statuscode: {code}")),
                Verdict::Failed(message) => Some(message),
            };
            match &complaint {
                Some(message) => {
                    self.context.warn(&self.site.container.name, "Unhealthy", format!("{kind} probe failed: {message}"))
                }
                None => is_eager = false,
            }
            if let Some(passed) = streak.add(complaint.is_none(), probe) {
                let mut health = self.health.lock();
                let (before, goes_on) = (*health, judge(&mut health, passed));
                if *health != before {
                    self.context.wake.notify_one();
                }
                if !goes_on {
                    return;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_counts_only_after_enough_in_a_row() {
        let (probe, mut streak) =
            (Probe { success_threshold: 2, failure_threshold: 3, ..Probe::default() }, Streak::default());
        let judge = |result| streak.add(result == '+', &probe).map_or('.', |passed| if passed { '+' } else { '-' });
        assert_eq!("--+---+++".chars().map(judge).collect::<String>(), ".....-.++");
    }
}
