//! The tables. With two runs, each has the other's figures too, and the ratio of this run's to them.

use super::Report;
use crate::bench::Measurement;
use crate::report::{Cell, Table};

impl Report<'_> {
    pub(super) fn origins(&self) -> Table {
        let mut table = Table::new(["Run", "Server", "Started", "Measured from", "Nodes simulated by"]);
        for (run, label) in self.runs.iter().zip(&self.labels) {
            let nodes = if run.simulated_by == "agent" { "Kelpie's agent" } else { "the REST API" };
            table.row([label.as_str(), &run.server_version, &run.started, &run.machine, nodes].map(Cell::from));
        }
        table
    }

    pub(super) fn latencies(&self, measurements: &[&Measurement]) -> Table {
        let compared =
            self.labels.get(1).map(|it| [format!("p50 of {it}"), format!("p99 of {it}"), "p99 ratio".into()]);
        let columns = ["Scenario", "Stage", "Count", "p50 ms", "p99 ms", "max ms"].map(String::from);
        let mut table = Table::new(columns.into_iter().chain(compared.into_iter().flatten()));
        for measurement in measurements {
            for (row, stage) in measurement.stages.iter().enumerate() {
                let ours = [stage.count as f64, stage.p50_ms, stage.p99_ms, stage.max_ms];
                let theirs =
                    self.counterpart(measurement).and_then(|it| it.stages.iter().find(|it| it.name == stage.name));
                let theirs = theirs.map(|theirs| [theirs.p50_ms, theirs.p99_ms, stage.p99_ms / theirs.p99_ms]);
                let figures = ours.into_iter().chain(theirs.into_iter().flatten()).map(Cell::from);
                table.row([title(measurement, row), stage.name.as_str().into()].into_iter().chain(figures));
            }
        }
        table
    }

    pub(super) fn figures(&self, measurements: &[&Measurement]) -> Table {
        let compared = self.labels.get(1).map(|label| [label.as_str(), "Ratio"]);
        let mut table = Table::new(["Scenario", "Figure", "Value"].into_iter().chain(compared.into_iter().flatten()));
        for measurement in measurements {
            for (row, (name, &ours)) in measurement.figures.iter().enumerate() {
                let theirs = self.counterpart(measurement).and_then(|it| it.figures.get(name));
                let theirs = theirs.into_iter().flat_map(|&theirs| [theirs, ours / theirs]).map(Cell::from);
                table.row([title(measurement, row), name.as_str().into(), ours.into()].into_iter().chain(theirs));
            }
        }
        table
    }

    /// A column for each service, with its CPU seconds and its memory.
    pub(super) fn services(&self, measurements: &[&Measurement]) -> Table {
        let mut names: Vec<_> =
            measurements.iter().flat_map(|it| &it.services).map(|it| (!it.control_plane, it.name.as_str())).collect();
        names.sort_unstable();
        names.dedup();
        let mut table = Table::new(["CPU s / MiB"].into_iter().chain(names.iter().map(|(_, name)| *name)));
        for measurement in measurements.iter().filter(|it| !it.services.is_empty()) {
            let cell = |(_, name): &(bool, &str)| {
                let service = measurement.services.iter().find(|service| service.name == *name);
                Cell::Number(
                    service.map(|it| format!("{:.2} / {:.0}", it.cpu_seconds, it.memory_mib)).unwrap_or_default(),
                )
            };
            table.row([title(measurement, 0)].into_iter().chain(names.iter().map(cell)));
        }
        table
    }

    pub(super) fn failures(&self, measurements: &[&Measurement]) -> Table {
        let mut table = Table::new(["Failed", "Why"]);
        for (measurement, error) in measurements.iter().filter_map(|it| Some((it, it.error.clone()?))) {
            table.row([title(measurement, 0), Cell::Bad(error)]);
        }
        table
    }
}

/// Only a measurement's first row names it.
fn title(measurement: &Measurement, row: usize) -> Cell {
    if row == 0 { measurement.title().into() } else { "".into() }
}
