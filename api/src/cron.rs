//! The schedule of a CronJob. Validation and the controller share it, so whatever is accepted also runs.

use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::time::{Time, parse_duration};

/// The longest gap between two 29ths of February. A schedule with no time in so many days has none at all.
const MAX_DAYS_SEARCHED: usize = 8 * 366;
const SHORTHANDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ScheduleError(String);

/// Five fields, a shorthand such as `@daily`, or `@every 5m`.
#[derive(Clone, Debug)]
pub struct Schedule(Rule);

#[derive(Clone, Debug)]
enum Rule {
    EverySeconds(i64),
    Calendar(Calendar),
}

impl Schedule {
    /// The last time that is due after `since` and no later than `now`, however many came before it.
    pub fn latest(&self, since: Time, now: Time, zone: &TimeZone) -> Option<Time> {
        let latest = match &self.0 {
            Rule::EverySeconds(period) => now.plus_seconds(-(now.unix() - since.unix()).rem_euclid(*period)),
            Rule::Calendar(calendar) => std::iter::successors(Some(date_of(now, zone)), |day| day.yesterday().ok())
                .take(MAX_DAYS_SEARCHED)
                .find_map(|day| calendar.times_on(day, zone).filter(|time| *time <= now).max())?,
        };
        (latest > since).then_some(latest)
    }

    /// The first time that is due after both `since` and `now`.
    pub fn next(&self, since: Time, now: Time, zone: &TimeZone) -> Option<Time> {
        let after = since.max(now);
        match &self.0 {
            Rule::EverySeconds(period) => Some(after.plus_seconds(period - (after.unix() - since.unix()) % period)),
            // A change of clocks can push one of yesterday's times into today.
            Rule::Calendar(calendar) => {
                std::iter::successors(date_of(after, zone).yesterday().ok(), |day| day.tomorrow().ok())
                    .take(MAX_DAYS_SEARCHED)
                    .find_map(|day| calendar.times_on(day, zone).filter(|time| *time > after).min())
            }
        }
    }
}

fn date_of(time: Time, zone: &TimeZone) -> Date {
    zone.to_datetime(time.timestamp()).date()
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        if text.contains("TZ") {
            return Err(ScheduleError("cannot use TZ or CRON_TZ in schedule, use timeZone field instead".into()));
        }
        if let Some(period) = text.strip_prefix("@every ").and_then(parse_duration) {
            return Ok(Self(Rule::EverySeconds(period.as_secs().try_into().unwrap_or(i64::MAX).max(1))));
        }
        let text = SHORTHANDS.iter().find(|(name, _)| *name == text).map_or(text, |(_, fields)| fields);
        let fields: Vec<&str> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            let count = fields.len();
            let fault = format!("expected exactly 5 fields, found {count}; or a shorthand such as @daily or @every 5m");
            return Err(ScheduleError(fault));
        };
        Ok(Self(Rule::Calendar(Calendar {
            minutes: MINUTE.parse(minutes)?,
            hours: HOUR.parse(hours)?,
            days: DAY.parse(days)?,
            months: MONTH.parse(months)?,
            weekdays: WEEKDAY.parse(weekdays)?,
        })))
    }
}

#[derive(Clone, Debug)]
struct Calendar {
    minutes: Values,
    hours: Values,
    days: Values,
    months: Values,
    weekdays: Values,
}

impl Calendar {
    fn has_day(&self, day: Date) -> bool {
        let (by_date, by_weekday) =
            (self.days.has(day.day()), self.weekdays.has(day.weekday().to_sunday_zero_offset()));
        // Cron's old oddity: if both are restricted, either will do.
        let matches = if self.days.any || self.weekdays.any { by_date && by_weekday } else { by_date || by_weekday };
        matches && self.months.has(day.month())
    }

    /// A time of day that a change of clocks repeats comes once, and one that it skips comes as much
    /// later as the clocks moved. A schedule for every hour just follows real time.
    fn times_on(&self, day: Date, zone: &TimeZone) -> impl Iterator<Item = Time> {
        let is_hourly = self.hours.iter().count() == 24;
        let hours = self.has_day(day).then(|| self.hours.iter()).into_iter().flatten();
        let clock_times = hours.flat_map(move |hour| self.minutes.iter().map(move |minute| day.at(hour, minute, 0, 0)));
        clock_times.flat_map(move |clock_time| {
            let instant = zone.to_ambiguous_timestamp(clock_time);
            [instant.compatible().ok(), instant.later().ok().filter(|_| is_hourly)]
                .into_iter()
                .flatten()
                .map(Time::from)
        })
    }
}

/// What one field allows.
#[derive(Clone, Copy, Debug, Default)]
struct Values {
    bits: u64,
    /// It was written as a plain `*`.
    any: bool,
}

impl Values {
    fn has(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }

    fn iter(self) -> impl Iterator<Item = i8> {
        (0..60).filter(move |value| self.has(*value))
    }
}

/// One of the five fields.
struct Unit {
    name: &'static str,
    least: usize,
    most: usize,
    /// Names for the values from `least` on.
    words: &'static [&'static str],
}

const MINUTE: Unit = Unit { name: "minute", least: 0, most: 59, words: &[] };
const HOUR: Unit = Unit { name: "hour", least: 0, most: 23, words: &[] };
const DAY: Unit = Unit { name: "day of the month", least: 1, most: 31, words: &[] };
const MONTH: Unit = Unit {
    name: "month",
    least: 1,
    most: 12,
    words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const WEEKDAY: Unit =
    Unit { name: "day of the week", least: 0, most: 6, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

impl Unit {
    fn parse(&self, field: &str) -> Result<Values, ScheduleError> {
        let Self { name, least, most, .. } = self;
        let mut items = field.split(',').filter(|item| !item.is_empty());
        items.try_fold(Values::default(), |values, item| self.add(item, values)).ok_or_else(|| {
            ScheduleError(format!(
                "the {name} must be '*', or values and ranges from {least} to {most}, with an optional /step"
            ))
        })
    }

    /// `*`, `5` or `1-5`, with an optional `/step`. With a step, a lone value is the start of a range.
    fn add(&self, item: &str, values: Values) -> Option<Values> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let is_star = matches!(range, "*" | "?");
        let (first, last) = match range.split_once('-') {
            _ if is_star => (self.least, self.most),
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if step.is_some() => (self.value(range)?, self.most),
            None => (self.value(range)?, self.value(range)?),
        };
        let step = step.map_or(Some(1), |step| step.parse().ok()).filter(|step| *step > 0 && first <= last)?;
        let bits = (first..=last).step_by(step).fold(values.bits, |bits, value| bits | 1 << value);
        Some(Values { bits, any: values.any || (is_star && step == 1) })
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.words.iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| self.least + index);
        named.or_else(|| text.parse().ok()).filter(|value| (self.least..=self.most).contains(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        Time::parse(&format!("{text}:00Z")).unwrap()
    }

    #[test]
    fn times_follow_the_fields_and_the_zone() {
        let cases: [(&str, &str, &str, &[&str]); 11] = [
            ("5/20 * * * *", "UTC", "2025-01-01T00:30", &["2025-01-01T00:45", "2025-01-01T01:05"]),
            ("0 9 * * MON-tue", "Asia/Seoul", "2025-01-01T00:00", &["2025-01-06T00:00", "2025-01-07T00:00"]),
            ("0 0 2 * 5", "UTC", "2025-01-01T00:00", &["2025-01-02T00:00", "2025-01-03T00:00", "2025-01-10T00:00"]),
            ("0 0 29 feb ?", "UTC", "2096-03-01T00:00", &["2104-02-29T00:00"]),
            ("@weekly", "UTC", "2025-01-01T00:00", &["2025-01-05T00:00", "2025-01-12T00:00"]),
            ("@every 90m", "UTC", "2025-01-01T00:07", &["2025-01-01T01:37", "2025-01-01T03:07"]),
            // In Paris there is no 02:30 on 30 March, and there are two on 26 October.
            ("30 2 * * *", "Europe/Paris", "2025-03-29T12:00", &["2025-03-30T01:30", "2025-03-31T00:30"]),
            ("30 2 * * *", "Europe/Paris", "2025-10-25T12:00", &["2025-10-26T00:30", "2025-10-27T01:30"]),
            (
                "30 * * * *",
                "Europe/Paris",
                "2025-03-30T00:00",
                &["2025-03-30T00:30", "2025-03-30T01:30", "2025-03-30T02:30"],
            ),
            (
                "30 * * * *",
                "Europe/Paris",
                "2025-10-26T00:00",
                &["2025-10-26T00:30", "2025-10-26T01:30", "2025-10-26T02:30"],
            ),
            ("30 23 * * *", "America/Nuuk", "2024-03-31T01:10", &["2024-03-31T01:30", "2024-04-01T00:30"]),
        ];
        for (text, zone, start, want) in cases {
            let (schedule, zone): (Schedule, _) = (text.parse().unwrap(), TimeZone::get(zone).unwrap());
            let mut last = time(start);
            for due in want.iter().map(|due| time(due)) {
                assert_eq!(schedule.next(last, last, &zone), Some(due), "{text} after {last}");
                assert_eq!(schedule.latest(last, due.plus_seconds(-1), &zone), None, "{text} before {due}");
                assert_eq!(schedule.latest(time(start), due.plus_seconds(59), &zone), Some(due), "{text} at {due}");
                last = due;
            }
        }
    }

    #[test]
    fn a_day_that_never_comes_ends_the_search() {
        let (never, now): (Schedule, _) = ("0 0 31 2 *".parse().unwrap(), time("2025-01-01T00:00"));
        assert_eq!(never.latest(Time::from_unix(0), now, &TimeZone::UTC), None);
        assert_eq!(never.next(now, now, &TimeZone::UTC), None);
    }

    #[test]
    fn faults_name_the_field() {
        for (text, fault) in [
            ("60 * * * *", "the minute"),
            ("* 5-1 * * *", "the hour"),
            ("* * L * *", "the day of the month"),
            ("* * * */0 *", "the month"),
            ("* * * * 7", "the day of the week"),
            ("* * * * * *", "found 6"),
            ("@every day", "found 2"),
            ("TZ=UTC * * * * *", "timeZone"),
        ] {
            assert!(text.parse::<Schedule>().unwrap_err().0.contains(fault), "{text}");
        }
    }
}
