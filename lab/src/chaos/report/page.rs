//! A report for people: as text for a terminal, and as `report.html`.

use super::timings::Second;
use super::{Check, Report};
use crate::chaos::cluster::Role;
use crate::report::{Axis, Cell, Lane, Page, Plot, Series, Span, Table, Timeline};

/// A terminal gets fewer than the files.
const MAX_VIOLATIONS_PRINTED: usize = 5;

impl Report {
    /// The checks, and the first violations of each.
    pub fn text(&self) -> String {
        let failed = self.checks.iter().filter(|check| !check.passed);
        let details: String =
            failed.map(|check| format!("\n{}:\n{}", check.name, check.lines(MAX_VIOLATIONS_PRINTED))).collect();
        if self.checks.is_empty() { String::new() } else { format!("{}{details}", self.checks_table()) }
    }

    pub fn html(&self) -> String {
        let mut page = Page::new(&format!("Chaos run, seed {}", self.seed));
        page.verdict(self.passed, &format!("The run with {}.", self.verdict()));
        page.text(&format!("{} s of faults against {}.", self.duration_seconds, self.cluster));
        page.facts(self.facts());
        if !self.checks.is_empty() {
            page.heading("Checks").table(&self.checks_table());
        }
        for check in self.checks.iter().filter(|check| !check.passed) {
            page.heading(&format!("Violations of {}", check.name)).code(&check.lines(usize::MAX));
        }
        page.heading("Timeline")
            .text("Kills are blue, pauses orange and partitions green. Point at one for its details.");
        page.timeline(&self.timeline());
        page.heading("Faults and recovery").text(
            "Seconds from each fault until a new write was acknowledged, until a controller had acted on a new change, \
             and until a Deployment that lost a pod to it was whole again. Faults overlap, so one may be charged with \
             another's delay. None of these times is judged.",
        );
        page.table(&self.faults_table()).html()
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let sum = |count: fn(&Second) -> u32| self.requests.iter().map(count).sum::<u32>();
        let mut facts = vec![
            ("Faults", self.faults.len().to_string()),
            ("API errors", format!("{} of {}", sum(|it| it.api_errors), sum(|it| it.api))),
        ];
        if let visits @ 1.. = sum(|it| it.application) {
            facts.push(("Application errors", format!("{} of {visits}", sum(|it| it.application_errors))));
        }
        facts.extend(self.settled_after_seconds.map(|after| ("At rest after", format!("{after:.1} s"))));
        facts
    }

    fn checks_table(&self) -> Table {
        let mut table = Table::new(["Check", "Result", "Judged"]);
        for check in &self.checks {
            let result = match check.violation_count {
                0 => Cell::Good("holds".to_owned()),
                count => Cell::Bad(format!("FAILS ({count})")),
            };
            table.row([check.name.into(), result, check.evidence.as_str().into()]);
        }
        table
    }

    fn faults_table(&self) -> Table {
        let mut table = Table::new(["At", "Fault", "Target", "Victims", "Lasted", "Writes", "Controllers", "Replicas"]);
        let time = |time: Option<f64>| Cell::Number(time.map(|time| format!("{time:.2}")).unwrap_or_default());
        for fault in &self.faults {
            table.row([
                time(Some(fault.start_seconds)),
                fault.action.name().into(),
                fault.target.as_str().into(),
                fault.victims.join(", ").into(),
                time(Some(fault.end_seconds - fault.start_seconds)),
                time(fault.recovery.writes_seconds),
                time(fault.recovery.controllers_seconds),
                time(fault.recovery.replicas_seconds),
            ]);
        }
        table
    }

    fn timeline(&self) -> Timeline {
        let last_fault = self.faults.iter().map(|fault| fault.end_seconds).fold(self.requests.len() as f64, f64::max);
        let end = last_fault + self.settled_after_seconds.unwrap_or_default();
        let lane = |role: Role| {
            let spans = self.faults.iter().filter(|fault| fault.role == role).map(|fault| Span {
                from_s: fault.start_seconds,
                to_s: fault.end_seconds,
                label: format!("{} {}", fault.action.name(), fault.victims.join(", ")),
                colour: fault.action as usize,
            });
            Lane { name: role.name().to_owned(), spans: spans.collect(), shades: role == Role::Node }
        };
        let plot = |title: &str, unit: &str| Plot::new(title, Axis::linear("seconds"), Axis::linear(unit));
        let replicas = self.ready_replicas.iter().fold(plot("Ready replicas", "pods"), |plot, (app, points)| {
            let shown = || points.iter().filter(|(at, _)| *at <= end).map(|(at, count)| (*at, *count as f64));
            plot.with(Series::steps(app, shown().chain(shown().next_back().map(|(_, count)| (end, count)))))
        });
        let rate = |name: &str, count: fn(&Second) -> u32| {
            Series::steps(name, self.requests.iter().enumerate().map(|(at, it)| (at as f64, count(it).into())))
        };
        let api =
            plot("API requests", "a second").with(rate("sent", |it| it.api)).with(rate("errors", |it| it.api_errors));
        let mut plots = vec![replicas, api];
        if self.requests.iter().any(|second| second.application > 0) {
            let visits = plot("Requests to the application", "a second").with(rate("sent", |it| it.application));
            plots.push(visits.with(rate("errors", |it| it.application_errors)));
        }
        Timeline { title: "Faults".to_owned(), duration_s: end.max(1.0), lanes: Role::ALL.map(lane).into(), plots }
    }
}

impl Check {
    fn lines(&self, most: usize) -> String {
        let shown = self.violations.iter().take(most).map(|violation| violation.replace(char::is_control, " "));
        let left_out = self.violation_count - shown.len();
        let lines = shown.chain((left_out > 0).then(|| format!("and {left_out} more")));
        lines.map(|line| format!("  {line}\n")).collect()
    }
}
