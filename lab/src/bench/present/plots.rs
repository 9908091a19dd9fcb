//! The plots of one scenario. The other run's lines have the colours of this one's, dashed.

use std::collections::BTreeSet;

use super::Report;
use crate::bench::results::{Moment, Service};
use crate::bench::{Measurement, Scenario};
use crate::report::{Axis, Bars, Page, Plot, Series, figure};

/// The figures that are plotted against size, each with the name of its plot and its title.
const SCALING: [(&str, &str, &str); 4] = [
    ("ready_pods_per_s", "throughput", "Pods ready per second"),
    ("gone_pods_per_s", "throughput", "Pods gone per second"),
    ("cpu_ms_per_pod", "cpu-per-pod", "CPU milliseconds per pod"),
    ("memory_growth_kib_per_pod", "memory-per-pod", "KiB of memory per pod"),
];
/// Fewer samples make no curve.
const MIN_PERCENTILES: usize = 6;

pub enum Picture {
    Plot(Plot),
    Bars(Bars),
}

impl Picture {
    pub fn svg(&self) -> String {
        match self {
            Self::Plot(plot) => plot.svg(),
            Self::Bars(bars) => bars.svg(),
        }
    }

    pub fn add_to(&self, page: &mut Page) {
        match self {
            Self::Plot(plot) => page.plot(plot),
            Self::Bars(bars) => page.bars(bars),
        };
    }
}

impl Report<'_> {
    /// Each has a name that is unique within the scenario.
    pub(super) fn pictures(&self, scenario: Scenario) -> Vec<(String, Picture)> {
        let all: Vec<_> = self.completed(0, scenario).collect();
        // The largest with the fewest members stands for the rest.
        let Some(ours) = all.iter().min_by_key(|it| (it.members, std::cmp::Reverse(it.pods))) else {
            return Vec::new();
        };
        let pair: Vec<&Measurement> = [*ours].into_iter().chain(self.counterpart(ours)).collect();

        let p99 = |it: &Measurement| Some(it.stages.last()?.p99_ms);
        let last_stage = ours.stages.last().map_or("", |stage| &stage.name);
        let mut pictures = vec![
            ("latency".to_owned(), self.percentiles(&pair)),
            (
                "scaling-latency".to_owned(),
                self.scaling(scenario, &format!("Milliseconds until {last_stage}, p99"), p99),
            ),
        ];
        for (figure, name, title) in SCALING {
            pictures
                .push((format!("scaling-{name}"), self.scaling(scenario, title, |it| it.figures.get(figure).copied())));
        }
        pictures.extend([
            ("throughput".to_owned(), self.write_rates(&all)),
            ("cpu".to_owned(), self.by_service(&pair, "CPU", "seconds", |service| service.cpu_seconds)),
            ("memory".to_owned(), self.by_service(&pair, "Memory", "MiB", |service| service.memory_mib)),
            ("memory-over-time".to_owned(), self.memory_over_time(&pair)),
            ("disk-over-time".to_owned(), self.over_time(&pair, "Disk", "MiB", |moment| moment.disk_mib)),
            ("latency-over-time".to_owned(), self.over_time(&pair, "Until ready, p99", "ms", |it| it.ready_p99_ms)),
        ]);
        pictures.into_iter().filter_map(|(name, picture)| Some((name, picture?))).collect()
    }

    fn completed(&self, run: usize, scenario: Scenario) -> impl Iterator<Item = &Measurement> {
        self.runs[run].measurements.iter().filter(move |it| it.scenario == scenario.name() && it.error.is_none())
    }

    fn line(&self, run: usize, name: &str, colour: usize, points: impl IntoIterator<Item = (f64, f64)>) -> Series {
        let name = if self.runs.len() > 1 { format!("{name}, {}", self.labels[run]) } else { name.to_owned() };
        Series::line(&name, points).colour(colour).dashed(run > 0)
    }

    /// The tail is stretched: each further nine takes as much room as the first.
    fn percentiles(&self, pair: &[&Measurement]) -> Option<Picture> {
        let stretch = |percentile: f64| 100.0 / (100.0 - percentile);
        let stages = || pair.iter().flat_map(|measurement| &measurement.stages);
        stages().find(|stage| stage.percentiles.len() >= MIN_PERCENTILES)?;
        let highest =
            stages().flat_map(|stage| &stage.percentiles).map(|(percentile, _)| *percentile).fold(0.0, f64::max);
        let ticks = [0.0, 50.0, 90.0, 99.0, 99.9, 99.99].into_iter().filter(|tick| *tick <= highest);
        let x = Axis::logarithmic("percentile").ticks(ticks.map(|tick| (stretch(tick), tick.to_string())));
        let mut plot = Plot::new(&format!("Latency: {}", pair[0].title()), x, Axis::logarithmic("ms"));
        for (run, measurement) in pair.iter().enumerate() {
            for (colour, stage) in measurement.stages.iter().enumerate() {
                let points = stage.percentiles.iter().map(|&(percentile, ms)| (stretch(percentile), ms));
                plot = plot.with(self.line(run, &stage.name, colour, points));
            }
        }
        Some(Picture::Plot(plot))
    }

    /// A line for each number of members. It takes two sizes to make one.
    fn scaling(&self, scenario: Scenario, title: &str, value: impl Fn(&Measurement) -> Option<f64>) -> Option<Picture> {
        let (mut lines, mut sizes) = (Vec::new(), BTreeSet::new());
        for run in 0..self.runs.len() {
            let counts: BTreeSet<_> = self.completed(run, scenario).map(|measurement| measurement.members).collect();
            for (colour, members) in counts.into_iter().enumerate() {
                let measurements = self.completed(run, scenario).filter(|it| it.members == members);
                let mut points: Vec<_> = measurements.filter_map(|it| Some((it.pods, value(it)?))).collect();
                points.sort_by_key(|(pods, _)| *pods);
                sizes.extend(points.iter().map(|(pods, _)| *pods));
                let line = points.iter().map(|&(pods, value)| (f64::from(pods), value));
                lines.extend((!points.is_empty()).then(|| self.line(run, &members_name(members), colour, line)));
            }
        }
        let ticks = sizes.iter().map(|&pods| (f64::from(pods), figure(pods.into())));
        // Two runs may be orders of magnitude apart.
        let y = if self.runs.len() > 1 { Axis::logarithmic(title) } else { Axis::linear(title) };
        let plot = Plot::new(&format!("{title}: {}", scenario.name()), Axis::logarithmic("pods").ticks(ticks), y);
        (sizes.len() > 1).then(|| Picture::Plot(lines.into_iter().fold(plot, Plot::with)))
    }

    fn write_rates(&self, all: &[&Measurement]) -> Option<Picture> {
        let mut bars = Bars::new("Highest rate of writes", Axis::linear("writes per second"), &self.labels);
        let rate = |measurement: &Measurement| measurement.figures.get("writes_per_s").copied();
        for ours in all.iter().filter(|measurement| rate(measurement).is_some()) {
            bars.group(&members_name(ours.members), [rate(ours), self.counterpart(ours).and_then(rate)]);
        }
        (!bars.is_empty()).then_some(Picture::Bars(bars))
    }

    fn by_service(&self, pair: &[&Measurement], what: &str, unit: &str, value: fn(&Service) -> f64) -> Option<Picture> {
        let mut bars = Bars::new(&format!("{what}: {}", pair[0].title()), Axis::linear(unit), &self.labels);
        let names: BTreeSet<_> =
            pair.iter().flat_map(|it| &it.services).map(|it| (!it.control_plane, &it.name)).collect();
        let sum = |measurement: &Measurement, chosen: &dyn Fn(&Service) -> bool| {
            measurement.services.iter().filter(|service| chosen(service)).map(value).reduce(|sum, it| sum + it)
        };
        names.first().filter(|(is_outside, _)| !is_outside)?;
        bars.group("control plane", pair.iter().map(|it| sum(it, &|service| service.control_plane)));
        for (_, name) in names {
            bars.group(name, pair.iter().map(|it| sum(it, &|service| service.name == *name)));
        }
        Some(Picture::Bars(bars))
    }

    fn over_time(
        &self,
        pair: &[&Measurement],
        what: &str,
        unit: &str,
        value: fn(&Moment) -> Option<f64>,
    ) -> Option<Picture> {
        pair[0].timeline.iter().find_map(value)?;
        let line = |(run, it): (usize, &&Measurement)| self.line(run, &what.to_lowercase(), run, history(it, value));
        Some(Picture::Plot(pair.iter().enumerate().map(line).fold(time_plot(pair[0], what, unit), Plot::with)))
    }

    fn memory_over_time(&self, pair: &[&Measurement]) -> Option<Picture> {
        pair[0].timeline.first().filter(|moment| !moment.memory_mib.is_empty())?;
        let mut plot = time_plot(pair[0], "Memory", "MiB");
        for (run, measurement) in pair.iter().enumerate() {
            let services = measurement.timeline.iter().take(1).flat_map(|moment| moment.memory_mib.keys());
            for (colour, name) in services.enumerate() {
                let points = history(measurement, |moment| moment.memory_mib.get(name).copied());
                plot = plot.with(self.line(run, name, colour, points));
            }
        }
        Some(Picture::Plot(plot))
    }
}

fn time_plot(measurement: &Measurement, what: &str, unit: &str) -> Plot {
    Plot::new(&format!("{what}: {}", measurement.title()), Axis::linear("minutes"), Axis::linear(unit))
}

fn history(measurement: &Measurement, value: impl Fn(&Moment) -> Option<f64>) -> Vec<(f64, f64)> {
    measurement.timeline.iter().filter_map(|moment| Some((moment.second / 60.0, value(moment)?))).collect()
}

fn members_name(members: Option<u16>) -> String {
    match members {
        None => "cluster".to_owned(),
        Some(1) => "1 member".to_owned(),
        Some(count) => format!("{count} members"),
    }
}
