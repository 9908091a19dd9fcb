//! Spans that follow one change across services.
//!
//! A [`Trace`] travels with a write, into the store's log, out with the watch events that it causes, and on
//! into the writes that controllers and agents plan from those. Nearly all writes have none, and cost nothing.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::metrics::now_us;
use crate::store::Trace;

/// Changes can cause changes without end, so a trace is followed only this long.
const LIFETIME: Duration = Duration::from_secs(120);

impl Trace {
    pub fn start() -> Self {
        Self { id_high: random_id(), id_low: random_id(), parent: 0, started_us: now_us() }
    }

    /// Continues the trace of a W3C `traceparent` header, if that is valid and asks for sampling.
    pub fn from_header(header: &str) -> Option<Self> {
        let hex = |part: &str, digits: usize| {
            let is_plain = part.len() == digits && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(part, 16).ok().filter(|_| is_plain)
        };
        let ["00", id, parent, flags] = header.split('-').collect::<Vec<_>>()[..] else { return None };
        let (id, parent, is_sampled) = (hex(id, 32)?, hex(parent, 16)? as u64, hex(flags, 2)? & 1 == 1);
        let trace = Self { id_high: (id >> 64) as u64, id_low: id as u64, parent, started_us: now_us() };
        (id != 0 && parent != 0 && is_sampled).then_some(trace)
    }

    /// A span of this trace that began at `started`, unless the trace is too old to follow.
    pub fn span(self, operation: &str, object: &str, started: Instant) -> Option<Span> {
        let age_us = now_us().saturating_sub(self.started_us);
        if u128::from(age_us.unsigned_abs()) > LIFETIME.as_micros() {
            return None;
        }
        let id = random_id();
        let logged = tracing::info_span!(
            "trace",
            trace_id = %format_args!("{:016x}{:016x}", self.id_high, self.id_low),
            span_id = %format_args!("{id:016x}"),
            parent_id = %format_args!("{:016x}", self.parent),
            operation,
            object,
        );
        let start_us = age_us.saturating_sub(started.elapsed().as_micros() as i64).max(0);
        Some(Span { trace: Self { parent: id, ..self }, logged, started, start_us })
    }
}

/// It is logged when dropped.
pub struct Span {
    trace: Trace,
    logged: tracing::Span,
    started: Instant,
    /// Since the start of the trace.
    start_us: i64,
}

impl Span {
    /// For whatever this span causes.
    pub fn trace(&self) -> Trace {
        self.trace
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let duration_us = self.started.elapsed().as_micros() as u64;
        self.logged.in_scope(|| tracing::info!(start_us = self.start_us, duration_us, "span"));
    }
}

/// Never 0, which means none.
fn random_id() -> u64 {
    RandomState::new().hash_one(()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "000000000000000a000000000000000b";

    #[test]
    fn only_a_valid_and_sampled_header_is_followed() {
        let read = |header: &str| Trace::from_header(header).map(|it| (it.id_high, it.id_low, it.parent));
        assert_eq!(read(&format!("00-{ID}-000000000000000c-03")), Some((10, 11, 12)));
        for header in [
            format!("00-{ID}-000000000000000c-00"),
            format!("00-{ID}-0000000000000000-01"),
            format!("00-{ID}-+00000000000000c-01"),
            format!("00-{ID}-c-01"),
            format!("ff-{ID}-000000000000000c-01"),
            format!("00-{}-000000000000000c-01", "0".repeat(32)),
            String::new(),
        ] {
            assert_eq!(read(&header), None, "{header}");
        }
    }

    #[test]
    fn a_span_is_the_parent_of_what_it_causes_until_the_trace_is_too_old() {
        let trace = Trace::start();
        let caused = trace.span("write", "", Instant::now()).unwrap().trace();
        assert!(caused.parent != 0 && Trace { parent: 0, ..caused } == trace);
        for started_us in [trace.started_us - 121_000_000, i64::MIN, i64::MAX] {
            assert!(Trace { started_us, ..trace }.span("write", "", Instant::now()).is_none());
        }
    }
}
