//! CronJob, and the syntax of its schedule.

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::Value;

use super::job;
use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::table::{self, AGE, Cell, NAME, NONE, column};
use crate::{format, pod, selector};

const TEMPLATE: &str = "spec.jobTemplate.spec.template";
/// A Job's name is a label's value, 63 characters at most, and adds eleven to this one.
const MAX_NAME_LEN: usize = 52;

pub(super) fn cron_job() -> BuiltIn {
    let suspend = |cron: &Value| if cron["spec"]["suspend"].is_true() { "True" } else { "False" }.into();
    let selector = |cron: &Value| table::or(selector::to_query(cron.dig("spec.jobTemplate.spec.selector")), NONE);
    BuiltIn {
        short_names: &["cj"],
        categories: &["all"],
        defaults: |cron| {
            let spec = cron.member_mut("spec").or("concurrencyPolicy", "Allow").or("suspend", false);
            spec.or("successfulJobsHistoryLimit", 3).or("failedJobsHistoryLimit", 1);
            spec.with("jobTemplate.spec", job::default_nested);
        },
        check: |cron| check(cron.at("spec")),
        check_create: |cron| {
            let name = cron.at("metadata.name");
            if name.text().len() > MAX_NAME_LEN {
                name.invalid(&format!("must be no more than {MAX_NAME_LEN} characters"));
            }
        },
        warn: |cron, old| pod::warn_template(cron.at(TEMPLATE), old.dig(TEMPLATE)),
        layout: vec![
            NAME,
            column("Schedule", Cell::Text("spec.schedule")),
            column("Timezone", Cell::TextOr("spec.timeZone", NONE)),
            column("Suspend", Cell::Computed(suspend)).typed("boolean"),
            column("Active", Cell::Count("status.active")),
            column("Last Schedule", Cell::Timed(last_schedule)),
            AGE,
            column("Containers", Cell::Computed(|cron| pod::of_containers(cron.dig(TEMPLATE), "name"))).wide(),
            column("Images", Cell::Computed(|cron| pod::of_containers(cron.dig(TEMPLATE), "image"))).wide(),
            column("Selector", Cell::Computed(selector)).wide(),
        ],
        ..BuiltIn::controlled(kinds::CRON_JOB)
    }
}

fn last_schedule(cron: &Value, now: Timestamp) -> String {
    let last = &cron["status"]["lastScheduleTime"];
    if last.is_null() { NONE.into() } else { table::age(last, now) }
}

fn check(spec: Field) {
    let schedule = spec.at("schedule").required();
    if let Some(Err(fault)) = schedule.as_str().map(check_schedule) {
        schedule.invalid(&fault);
    }
    spec.with("timeZone", |zone| {
        // Look-ups ignore case here, and not upstream.
        if !jiff::tz::TimeZone::get(zone.text()).is_ok_and(|found| found.iana_name() == Some(zone.text())) {
            zone.invalid("unknown time zone; use an IANA name such as Europe/Paris");
        }
    });
    spec.at("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"]);
    spec.all_non_negative(&["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"]);
    let job = spec.at("jobTemplate.spec");
    job::check_spec(job);
    job.with("selector", |selector| selector.invalid("`selector` will be auto-generated"));
    if job["manualSelector"].is_true() {
        job.at("manualSelector").unsupported(&["nil", "false"]);
    }
}

/// One of the five fields of a schedule.
struct Unit {
    name: &'static str,
    least: i64,
    most: i64,
    /// Names for the values from `least` on.
    words: &'static [&'static str],
}

const UNITS: [Unit; 5] = [
    Unit { name: "minute", least: 0, most: 59, words: &[] },
    Unit { name: "hour", least: 0, most: 23, words: &[] },
    Unit { name: "day of the month", least: 1, most: 31, words: &[] },
    Unit {
        name: "month",
        least: 1,
        most: 12,
        words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Unit { name: "day of the week", least: 0, most: 6, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

impl Unit {
    fn value(&self, text: &str) -> Option<i64> {
        let named = (self.least..).zip(self.words).find(|(_, word)| word.eq_ignore_ascii_case(text));
        named
            .map(|(value, _)| value)
            .or_else(|| format::digits(text))
            .filter(|value| (self.least..=self.most).contains(value))
    }

    /// `*`, `5` or `1-5`, with an optional `/step`.
    fn accepts(&self, item: &str) -> bool {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let is_range = self.value(first).zip(self.value(last)).is_some_and(|(first, last)| first <= last);
        (is_range || matches!(range, "*" | "?")) && format::digits(step).is_some_and(|step| step > 0)
    }
}

fn check_schedule(schedule: &str) -> Result<(), String> {
    const SHORTHANDS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
    if schedule.contains("TZ") {
        return Err("cannot use TZ or CRON_TZ in schedule, use timeZone field instead".into());
    }
    if SHORTHANDS.contains(&schedule) || schedule.strip_prefix("@every ").is_some_and(format::is_duration) {
        return Ok(());
    }
    let count = schedule.split_whitespace().count();
    if count != UNITS.len() {
        return Err(format!("expected exactly 5 fields, found {count}; or a shorthand such as @daily or @every 5m"));
    }
    let mut fields = schedule.split_whitespace().zip(&UNITS);
    match fields.find(|(field, unit)| !field.split(',').all(|item| item.is_empty() || unit.accepts(item))) {
        Some((_, Unit { name, least, most, .. })) => {
            Err(format!("the {name} must be '*', or values and ranges from {least} to {most}, with an optional /step"))
        }
        None => Ok(()),
    }
}
