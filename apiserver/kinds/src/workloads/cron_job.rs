//! CronJob.

use jiff::Timestamp;
use kelpie_api::cron::Schedule;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::Value;

use super::job;
use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::edit::Edit;
use crate::table::{self, AGE, Cell, NAME, NONE, column};
use crate::{pod, selector};

const TEMPLATE: &str = "spec.jobTemplate.spec.template";
/// A Job's name is a label's value, 63 characters at most, and adds eleven to this one.
const MAX_NAME_LEN: usize = 52;

pub(super) fn cron_job() -> BuiltIn {
    let suspend = |cron: &Value| if cron["spec"]["suspend"].is_true() { "True" } else { "False" }.into();
    let selector = |cron: &Value| table::or(selector::to_query(cron.dig("spec.jobTemplate.spec.selector")), NONE);
    BuiltIn {
        short_names: &["cj"],
        categories: &["all"],
        pod_spec: Some("spec.jobTemplate.spec.template.spec"),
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
    if let Some(Err(fault)) = schedule.as_str().map(str::parse::<Schedule>) {
        schedule.invalid(&fault.to_string());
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
