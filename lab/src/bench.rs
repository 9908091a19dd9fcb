//! Benchmarks of any Kubernetes control plane, through its public API.
//!
//! A run is a series of sessions. Each has one cluster with one set of simulated nodes, and takes some
//! scenarios in turn. Load is open-loop: every operation has a time at which it is due, and its latency
//! counts from then, so a stall costs every operation that should have happened during it.

mod api;
mod kubelet;
mod latency;
mod load;
mod mirror;
mod nodes;
mod own;
mod plan;
mod pods;
mod present;
mod results;
mod scenarios;
mod session;
mod usage;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use kelpie_client::Kubeconfig;
use tokio_util::sync::CancellationToken;

pub use self::plan::Scenario;
pub use self::present::Report;
pub use self::results::{Measurement, Run};
use self::session::Session;

pub struct Settings {
    pub label: Option<String>,
    pub target: Target,
    pub scenarios: Vec<Scenario>,
    pub sizes: Vec<Size>,
    /// Of each scenario that keeps up a rate.
    pub duration: Duration,
    pub soak_duration: Duration,
    /// Pods replaced each second in `churn` and `soak`.
    pub churn_rate: u32,
    pub watchers: u32,
    pub clients: u32,
    /// A scenario fails if nothing advances for this long.
    pub patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub pods: u32,
    pub nodes: u32,
}

pub enum Target {
    Own(OwnTarget),
    /// `pids` and their descendants are the control plane, if it runs on this machine.
    Given {
        kubeconfig: Kubeconfig,
        pids: Vec<u32>,
    },
}

/// A Kelpie that each session starts afresh.
pub struct OwnTarget {
    /// Makes a command that runs `kelpie` as a child which cannot outlive this process.
    pub kelpie: fn() -> Command,
    /// An empty folder for the clusters' data.
    pub scratch: PathBuf,
    /// Empty for one member, and for `burst` and `writes` also three.
    pub members: Vec<u16>,
    /// Simulate nodes through the REST API, as for a given cluster, in place of Kelpie's own agents.
    pub rest_nodes: bool,
}

/// Hears how a run advances.
pub trait Observer {
    fn step(&self, name: &str);
    fn advance(&self, done: u64, total: u64);
    fn measured(&self, measurement: &Measurement);
    fn warn(&self, message: &str);
}

/// A scenario that fails is recorded as such, and the run goes on. After `stop` it returns what it has.
/// Either way, what it made in a given cluster is removed.
pub async fn run(settings: &Settings, observer: &dyn Observer, stop: &CancellationToken) -> anyhow::Result<Run> {
    let mut run = Run::begin(settings);
    run.caveats.iter().for_each(|caveat| observer.warn(caveat));
    for sitting in plan::sittings(settings) {
        let mut session = match stop.run_until_cancelled(Session::open(settings, observer, &sitting)).await {
            None => break,
            Some(Ok(session)) => session,
            Some(Err(error)) if run.measurements.is_empty() => return Err(error),
            Some(Err(error)) => {
                run.measurements.extend(sitting.scenarios.iter().map(|it| sitting.blank(*it).failed(&error)));
                continue;
            }
        };
        run.server_version.clone_from(&session.server_version);
        stop.run_until_cancelled(session.measure_all(&mut run.measurements)).await;
        if let Err(error) = session.close().await {
            observer.warn(&format!("{error:#}"));
        }
    }
    let product = if run.server_version.contains("kelpie") { "Kelpie" } else { "Kubernetes" };
    run.label = settings.label.as_deref().unwrap_or(product).to_owned();
    run.interrupted = stop.is_cancelled();
    Ok(run)
}
