//! Keeps an autoscaler from flapping or leaping: stabilization windows, and limits on the rate of change.

use std::collections::VecDeque;
use std::time::Duration;

use kelpie_api::time::Time;
use kelpie_client::Now;

use super::model::{Policy, Rules, Select, Spec};
use crate::workloads::seconds;

const DEFAULT_DOWN_WINDOW_SECONDS: i64 = 300;
/// No window or period may be longer, so nothing older is kept.
const MEMORY: Duration = Duration::from_secs(3600);

/// The reason and the message of a condition.
type Note = (&'static str, &'static str);

const STEADY: Note = ("ReadyForNewScale", "no recent recommendation holds the count back");
const HELD_UP: Note = ("ScaleDownStabilized", "a recent recommendation was higher, and the highest applies");
const HELD_DOWN: Note = ("ScaleUpStabilized", "a recent recommendation was lower, and the lowest applies");
pub const WITHIN_RANGE: Note = ("DesiredWithinRange", "the desired count is within the acceptable range");
const AT_MAX: Note = ("TooManyReplicas", "the desired count is above maxReplicas");
const AT_MIN: Note = ("TooFewReplicas", "the desired count is below minReplicas");
const RISING_FAST: Note = ("ScaleUpLimit", "the desired count is rising faster than the policies allow");
const FALLING_FAST: Note = ("ScaleDownLimit", "the desired count is falling faster than the policies allow");

pub struct Tempered {
    pub replicas: i64,
    pub stability: Note,
    pub limit: Note,
}

/// What one autoscaler has lately recommended and done, by uptime.
#[derive(Default)]
pub struct Record {
    recommendations: VecDeque<(Duration, i64)>,
    /// Changes of the count, and the `lastScaleTime` that each replaced.
    scalings: VecDeque<(Duration, i64, Option<Time>)>,
}

impl Record {
    /// A new leader does not know what was recommended before, so it waits out a window before scaling down.
    pub fn begin(&mut self, current: i64, now: Now) {
        self.recommendations.retain(|(time, _)| now.uptime < *time + MEMORY);
        self.scalings.retain(|(time, ..)| now.uptime < *time + MEMORY);
        if self.recommendations.is_empty() {
            self.recommendations.push_back((now.uptime, current));
        }
    }

    pub fn note_scaling(&mut self, change: i64, previous: Option<Time>, now: Now) {
        self.scalings.push_back((now.uptime, change, previous));
    }

    /// For one that was refused. Returns the time of the one before it.
    pub fn forget_last_scaling(&mut self) -> Option<Time> {
        self.scalings.pop_back()?.2
    }

    pub fn temper(&mut self, spec: &Spec, current: i64, proposed: i64, now: Now) -> Tempered {
        let (up, down) = spec.behavior.as_ref().map(|behavior| (&behavior.scale_up, &behavior.scale_down)).unzip();
        let recent = |rules: Option<&Rules>, default| {
            let window = seconds(rules.and_then(|rules| rules.stabilization_window_seconds).unwrap_or(default));
            self.recommendations.iter().filter(move |(time, _)| now.uptime < *time + window).map(|(_, count)| *count)
        };
        let (floor, ceiling) = (
            recent(up, 0).fold(proposed, i64::min),
            recent(down, DEFAULT_DOWN_WINDOW_SECONDS).fold(proposed, i64::max),
        );
        let stable = current.clamp(floor, ceiling);
        // A steady recommendation needs only its latest time.
        if self.recommendations.back().is_some_and(|(_, last)| *last == proposed) {
            self.recommendations.pop_back();
        }
        self.recommendations.push_back((now.uptime, proposed));

        let most = up.map_or((2 * current).max(4), |rules| self.reach(rules, current, 1, now));
        let least = down.map_or(0, |rules| self.reach(rules, current, -1, now));
        let (replicas, limit) = match stable {
            _ if stable > most && most < spec.max_replicas => (most, RISING_FAST),
            _ if stable > spec.max_replicas => (spec.max_replicas, AT_MAX),
            _ if stable < least && least > spec.min_replicas => (least, FALLING_FAST),
            _ if stable < spec.min_replicas => (spec.min_replicas, AT_MIN),
            _ => (stable, WITHIN_RANGE),
        };
        let stability = match stable.cmp(&proposed) {
            std::cmp::Ordering::Less => HELD_DOWN,
            std::cmp::Ordering::Equal => STEADY,
            std::cmp::Ordering::Greater => HELD_UP,
        };
        Tempered { replicas, stability, limit }
    }

    /// How far the policies let the count go now, upwards (1) or downwards (-1).
    fn reach(&self, rules: &Rules, current: i64, direction: i64, now: Now) -> i64 {
        let allowance = |policy: &Policy| {
            let in_period =
                self.scalings.iter().filter(|(time, ..)| now.uptime < *time + seconds(policy.period_seconds));
            let start = (current - in_period.map(|(_, change, _)| change).sum::<i64>()).max(0);
            let step = if policy.kind == "Percent" { (start * policy.value + 99) / 100 } else { policy.value };
            (start + direction * step - current) * direction
        };
        let allowed = match rules.select_policy {
            Select::Max => rules.policies.iter().map(allowance).max(),
            Select::Min => rules.policies.iter().map(allowance).min(),
            Select::Disabled => None,
        };
        current + direction * allowed.unwrap_or(0).max(0)
    }
}
