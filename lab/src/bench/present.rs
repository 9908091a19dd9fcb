//! A run as tables and plots, alone or over another.

mod plots;
mod tables;
#[cfg(test)]
mod tests;

use super::{Measurement, Run, Scenario};
use crate::report::Page;

pub struct Report<'a> {
    /// The run, and then the one that it is compared with, if any.
    runs: Vec<&'a Run>,
    /// One for each run, and never equal.
    labels: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(run: &'a Run, other: Option<&'a Run>) -> Self {
        let runs: Vec<&Run> = [run].into_iter().chain(other).collect();
        let mut labels: Vec<String> = runs.iter().map(|run| run.label.clone()).collect();
        if other.is_some_and(|other| other.label == run.label) {
            labels = vec!["this run".to_owned(), "the other".to_owned()];
        }
        Self { runs, labels }
    }

    /// For a terminal.
    pub fn text(&self) -> String {
        let all: Vec<&Measurement> = self.runs[0].measurements.iter().collect();
        let tables = [self.latencies(&all), self.figures(&all), self.services(&all), self.failures(&all)];
        tables.iter().filter(|table| !table.is_empty()).map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }

    pub fn html(&self) -> String {
        let mut page = Page::new(&format!("Benchmark of {}", self.labels.join(" against ")));
        let run = self.runs[0];
        match run.measurements.iter().filter(|measurement| measurement.error.is_some()).count() {
            0 if run.interrupted => page.verdict(false, "The run was interrupted."),
            0 => &mut page,
            failed => page.verdict(false, &format!("{failed} of {} measurements failed.", run.measurements.len())),
        };
        page.table(&self.origins());
        for (run, label) in self.runs.iter().zip(&self.labels) {
            run.caveats.iter().for_each(|caveat| _ = page.text(&format!("{label}: {caveat}")));
        }
        page.text(
            "Each latency counts from when its operation was due, so a stall delays all that should have happened \
             during it. CPU and memory totals cover the control plane, without the benchmark and the simulated nodes.",
        );
        for scenario in Scenario::ALL {
            let measurements: Vec<_> = run.measurements.iter().filter(|it| it.scenario == scenario.name()).collect();
            if measurements.is_empty() {
                continue;
            }
            page.heading(scenario.name()).text(&format!("{}.", scenario.about().replace('`', "")));
            let tables = [self.failures(&measurements), self.latencies(&measurements), self.figures(&measurements)];
            tables.iter().filter(|table| !table.is_empty()).for_each(|table| _ = page.table(table));
            self.pictures(scenario).iter().for_each(|(_, picture)| picture.add_to(&mut page));
        }
        page.html()
    }

    /// Each plot of the page as SVG, with a name for its file.
    pub fn plots(&self) -> Vec<(String, String)> {
        let of = |scenario: Scenario| {
            let file = move |(name, picture): (String, plots::Picture)| {
                (format!("{}-{name}.svg", scenario.name()), picture.svg())
            };
            self.pictures(scenario).into_iter().map(file)
        };
        Scenario::ALL.into_iter().flat_map(of).collect()
    }

    /// The same scenario at the same size in the other run. A given cluster's members are unknown, and match any.
    fn counterpart(&self, ours: &Measurement) -> Option<&'a Measurement> {
        self.runs.get(1)?.measurements.iter().find(|theirs| {
            (&theirs.scenario, theirs.pods, theirs.nodes) == (&ours.scenario, ours.pods, ours.nodes)
                && theirs.members.zip(ours.members).is_none_or(|(theirs, ours)| theirs == ours)
        })
    }
}
