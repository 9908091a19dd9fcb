//! Timestamps as Kubernetes writes them.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Name;

/// A wall-clock time in whole seconds: `2025-01-31T12:00:00Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// RFC 3339 has four digits for the year; later times stop a little short of its end.
    const LATEST: i64 = 253_402_000_000;
    const EARLIEST: i64 = -62_135_596_800;

    pub fn from_unix(seconds: i64) -> Self {
        Self(seconds.clamp(Self::EARLIEST, Self::LATEST))
    }

    pub fn unix(self) -> i64 {
        self.0
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.0).unwrap_or_default()
    }

    /// Saturates, since the seconds often come from a user.
    pub fn plus_seconds(self, seconds: i64) -> Self {
        Self::from_unix(self.0.saturating_add(seconds))
    }

    /// How long from `now` until this time; zero once it has come.
    pub fn from_now(self, now: Timestamp) -> Duration {
        self.timestamp().duration_since(now).try_into().unwrap_or_default()
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(Self::from)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_unix(timestamp.as_second())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Name::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| serde::de::Error::custom(format_args!("{text:?} is not an RFC 3339 time")))
    }
}

/// A `MicroTime`, as Leases and Events hold: always six decimals.
pub fn micro_time(timestamp: Timestamp) -> String {
    format!("{timestamp:.6}")
}

/// A duration as Go writes it, such as `90s` or `1h30m`. `None` if it is not one, or is negative.
pub fn parse_duration(text: &str) -> Option<Duration> {
    const UNITS: [(&str, f64); 7] =
        [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text, 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        seconds += number.parse::<f64>().ok()? * UNITS.iter().find(|(name, _)| *name == unit)?.1;
        if tail.is_empty() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, millis) in [("0", 0), ("1h30m", 5_400_000), ("1.5s", 1500), ("250ms", 250)] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1d", "1s2", "1 s", "99999999999999999999999h"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn times_print_in_utc_without_fractions() {
        assert_eq!(Time::parse("2025-01-31T21:00:00.75+09:00").unwrap().to_string(), "2025-01-31T12:00:00Z");
        assert_eq!(micro_time(Timestamp::from_second(1).unwrap()), "1970-01-01T00:00:01.000000Z");
    }

    #[test]
    fn a_huge_delay_stays_in_the_future() {
        let far = Time::from_unix(100).plus_seconds(i64::MAX);
        assert_eq!(Time::parse(&far.to_string()), Some(far));
        assert!(far.from_now(Timestamp::UNIX_EPOCH) > Duration::from_secs(1 << 37));
        assert_eq!(Time::from_unix(1).from_now(Timestamp::MAX), Duration::ZERO);
    }
}
