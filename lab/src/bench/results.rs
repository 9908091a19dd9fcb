//! What a run has measured. As JSON, this is the format of `run.json`.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{Settings, Target, usage};
use crate::report::figure;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub(super) format: u32,
    pub(super) label: String,
    pub(super) started: String,
    pub(super) server_version: String,
    pub(super) machine: String,
    /// `agent` or `rest`.
    pub(super) simulated_by: String,
    /// Reasons to distrust the figures.
    pub(super) caveats: Vec<String>,
    pub interrupted: bool,
    pub measurements: Vec<Measurement>,
}

impl Run {
    pub(super) fn begin(settings: &Settings) -> Self {
        let own = if let Target::Own(own) = &settings.target { Some(own) } else { None };
        let caveats = [
            (cfg!(debug_assertions), "The kelpie binary is a debug build, which is many times slower than a release."),
            (
                own.is_some_and(|own| usage::is_in_memory(&own.scratch)),
                "The scratch folder is in memory, so syncing to disk costs nothing.",
            ),
        ];
        Self {
            format: FORMAT,
            started: format!("{:.0}", jiff::Timestamp::now()),
            machine: usage::describe_machine(),
            simulated_by: if own.is_some_and(|own| !own.rest_nodes) { "agent" } else { "rest" }.to_owned(),
            caveats: caveats.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()).collect(),
            ..Self::default()
        }
    }

    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let Head { format } = serde_json::from_slice(json).context("it is not the JSON of a benchmark run")?;
        ensure!(format == FORMAT, "it has format {format}, and this version reads format {FORMAT}");
        serde_json::from_slice(json).context("it is not the JSON of a benchmark run")
    }
}

/// One scenario on one cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub(super) scenario: String,
    pub(super) members: Option<u16>,
    pub(super) nodes: u32,
    pub(super) pods: u32,
    pub(super) seconds: f64,
    pub(super) stages: Vec<Stage>,
    /// Each name ends in its unit.
    pub(super) figures: BTreeMap<String, f64>,
    pub(super) services: Vec<Service>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) timeline: Vec<Moment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Measurement {
    pub(super) fn failed(self, error: &anyhow::Error) -> Self {
        Self { error: Some(format!("{error:#}")), ..self }
    }

    /// JSON has no infinity, so a figure that is not finite is left out.
    pub(super) fn set(&mut self, name: &str, value: f64) {
        self.figures.extend(value.is_finite().then(|| (name.to_owned(), value)));
    }

    /// As in `burst, 10,000 pods, 3 members`.
    pub(super) fn title(&self) -> String {
        let pods = if self.pods > 0 { format!(", {} pods", figure(self.pods.into())) } else { String::new() };
        format!("{}{pods}{}", self.scenario, self.members_suffix())
    }

    pub(super) fn members_suffix(&self) -> String {
        self.members.filter(|count| *count > 1).map(|count| format!(", {count} members")).unwrap_or_default()
    }

    /// One line on how it went.
    pub fn summary(&self) -> String {
        let outcome = match (&self.error, self.stages.last()) {
            (Some(error), _) => format!("FAILED: {error}"),
            (None, Some(last)) => {
                format!("{} p50 {} ms, p99 {} ms", last.name, figure(last.p50_ms), figure(last.p99_ms))
            }
            (None, None) => "measured".to_owned(),
        };
        let rates = self.figures.iter().filter_map(|(name, value)| Some((name.strip_suffix("_per_s")?, *value)));
        let rates: String =
            rates.map(|(name, rate)| format!("; {} {}/s", figure(rate), name.replace('_', " "))).collect();
        format!("{}: {outcome}{rates}", self.title())
    }
}

/// The time from when an operation was due until it had got this far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub count: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
    /// Pairs of a percentile and its milliseconds.
    pub percentiles: Vec<(f64, f64)>,
}

/// All the processes of one kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    /// False for the benchmark itself and the simulated nodes.
    pub control_plane: bool,
    pub cpu_seconds: f64,
    /// Proportional set size at the end, so that shared pages count once.
    pub memory_mib: f64,
}

/// One window of a long scenario.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub second: f64,
    pub ready_p99_ms: Option<f64>,
    pub disk_mib: Option<f64>,
    /// By service of the control plane.
    pub memory_mib: BTreeMap<String, f64>,
}
