//! One cluster with its simulated nodes, and what all scenarios do with it: wait, and take readings.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kelpie_api::json::Json;
use kelpie_api::{kinds, random_suffix};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::api::{Api, found};
use super::kubelet::{Kubelets, MARK};
use super::mirror::Mirror;
use super::nodes::{Group, Nodes};
use super::own::Own;
use super::plan::Sitting;
use super::pods::Pods;
use super::results::Service;
use super::usage::{self, Processes};
use super::{Measurement, Observer, Settings, Target, scenarios};
use crate::rest::Rest;

/// Times are taken as events arrive, so this only decides how soon a wait ends.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A control plane that uses less of a core than this, over one window, has finished its bookkeeping.
const QUIET_SHARE: f64 = 0.2;
const QUIET_WINDOW: Duration = Duration::from_millis(200);
/// With enough nodes it is never that quiet.
const MAX_QUIET_WAIT: Duration = Duration::from_secs(15);

pub struct Session<'a> {
    pub settings: &'a Settings,
    pub observer: &'a dyn Observer,
    pub sitting: &'a Sitting,
    pub server_version: String,
    pub api: Api,
    /// Of every API server.
    pub addresses: Vec<String>,
    /// Of the namespace. It also starts the name of all else that the session makes.
    pub name: String,
    pub groups: [Group; 2],
    pub nodes: Mirror<Nodes>,
    pub pods: Mirror<Pods>,
    /// The Deployments that exist, with their replicas.
    pub deployments: Vec<(String, u32)>,
    /// What must be deleted from a given cluster, apart from the nodes.
    pub litter: Vec<String>,
    /// The control plane's memory before it had nodes.
    pub empty_mib: f64,
    pub kubelets: Option<Kubelets>,
    pub own: Option<Own>,
}

/// Readings from the start of a scenario's measured part.
pub struct Meter {
    pub started: Instant,
    pub processes: Processes,
    before: Vec<Service>,
}

impl Meter {
    pub fn finish(&self, measurement: &mut Measurement) -> Result<()> {
        measurement.seconds = self.started.elapsed().as_secs_f64();
        measurement.services = self.processes.since(&self.before)?;
        if self.processes.has_control_plane() {
            let cpu_seconds = usage::total(&measurement.services, |service| service.cpu_seconds);
            measurement.set("cpu_percent", 100.0 * cpu_seconds / measurement.seconds);
            measurement.set("memory_mib", usage::total(&measurement.services, |service| service.memory_mib));
        }
        Ok(())
    }
}

impl<'a> Session<'a> {
    /// Changes nothing in a given cluster, so it may be cancelled.
    pub async fn open(settings: &'a Settings, observer: &'a dyn Observer, sitting: &'a Sitting) -> Result<Self> {
        let (kubeconfig, own) = match &settings.target {
            Target::Given { kubeconfig, pids } => {
                Processes::find(pids)?.read()?;
                (kubeconfig.clone(), None)
            }
            Target::Own(target) => {
                observer.step("starting a cluster");
                let mut own = Own::new(target, sitting.members.unwrap_or(1))?;
                // Without pods there are only a few nodes, and each has an agent of its own, as users have it.
                let agents = if sitting.size.pods == 0 && !target.rest_nodes { sitting.size.nodes } else { 0 };
                own.start(agents).await?;
                (own.kubeconfig()?, Some(own))
            }
        };
        let api = Api::new(&Rest::new(&kubeconfig)?, settings.patience);
        let version: Value = api.get("/version").await?.parse()?;
        let name = format!("bench-{}", random_suffix(fastrand::u64(..)));
        let groups = Group::divide(&name, sitting.size.nodes);
        let (mut pods, mut kubelets, mut selector) = (Pods::default(), None, String::new());
        if !matches!(&settings.target, Target::Own(target) if !target.rest_nodes) {
            let (sender, bound) = mpsc::unbounded_channel();
            pods.kubelet = Some(sender);
            kubelets = Some(Kubelets::new(&api, &name, groups.clone(), bound));
            selector = format!("{MARK}%3D{name}");
        }
        // A burst of events must not hold up the answers to requests.
        let watching = api.apart().rest;
        Ok(Self {
            server_version: version["gitVersion"].text().to_owned(),
            nodes: Mirror::start(&watching, &kinds::NODE.path("", ""), &selector, Nodes::default()).await?,
            pods: Mirror::start(&watching, &kinds::POD.path(&name, ""), "", pods).await?,
            addresses: kubeconfig.addresses,
            deployments: Vec::new(),
            litter: Vec::new(),
            empty_mib: 0.0,
            settings,
            observer,
            sitting,
            api,
            name,
            groups,
            kubelets,
            own,
        })
    }

    pub async fn measure_all(&mut self, measurements: &mut Vec<Measurement>) {
        let furnished = self.furnish().await;
        let mut lost_before = 0;
        for &scenario in &self.sitting.scenarios {
            let mut measurement = self.sitting.blank(scenario);
            measurement = match &furnished {
                Err(error) => measurement.failed(error),
                Ok(()) => match scenarios::measure(scenario, self, &mut measurement).await {
                    Ok(()) => measurement,
                    Err(error) => measurement.failed(&error),
                },
            };
            if self.sitting.size.pods > 0 {
                let lost = self.nodes.lock().wrongly_lost;
                measurement.set("wrongly_lost_nodes", (lost - std::mem::replace(&mut lost_before, lost)) as f64);
            }
            self.observer.measured(&measurement);
            measurements.push(measurement);
        }
    }

    /// Makes the namespace and the nodes.
    async fn furnish(&mut self) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}});
        self.litter.push(kinds::NAMESPACE.path("", &self.name));
        self.api.create(&kinds::NAMESPACE.path("", ""), &namespace).await?;
        self.until_exists(&kinds::SERVICE_ACCOUNT.path(&self.name, "default")).await?;
        self.empty_mib = usage::total(&self.processes()?.read()?, |service| service.memory_mib);
        if self.sitting.size.nodes == 0 {
            return Ok(());
        }
        self.observer.step(&format!("registering {} nodes", self.sitting.size.nodes));
        match (&self.kubelets, &mut self.own) {
            (Some(kubelets), _) => kubelets.register().await?,
            (None, Some(own)) => {
                for group in self.groups.iter().filter(|group| group.count > 0 && self.sitting.size.pods > 0) {
                    own.add_fleet(group).await?;
                }
            }
            (None, None) => unreachable!("a given cluster has kubelets"),
        }
        self.until_nodes_are_ready().await
    }

    pub async fn close(mut self) -> Result<()> {
        if let Some(own) = &mut self.own {
            return own.stop().await;
        }
        self.observer.step("cleaning up");
        let name = &self.name;
        let cleaning = async {
            for path in &self.litter {
                found(self.api.delete(path).await)?;
            }
            // The nodes go last, or the control plane would try to move their pods.
            let emptied = self.until_gone(&self.litter).await;
            if let Some(kubelets) = self.kubelets.as_ref() {
                kubelets.remove().await?;
            }
            emptied
        };
        cleaning.await.with_context(|| format!("objects whose names start with {name} may be left in the cluster"))
    }

    pub async fn silence_nodes(&self, silent: bool) -> Result<()> {
        match (&self.kubelets, &self.own) {
            (Some(kubelets), _) => kubelets.set_silent(silent).await,
            (None, Some(own)) => own.signal_fleet(&self.groups[1], if silent { Signal::STOP } else { Signal::CONT }),
            (None, None) => unreachable!("a given cluster has kubelets"),
        }
    }

    fn processes(&self) -> Result<Processes> {
        match (&self.own, &self.settings.target) {
            (Some(own), _) => Processes::find(&own.pids()),
            (None, Target::Given { pids, .. }) => Processes::find(pids),
            (None, Target::Own(_)) => Processes::find(&[]),
        }
    }

    /// Lets the control plane come to rest, and begins the measured part of a scenario.
    pub async fn begin(&self, measurement: &Measurement) -> Result<Meter> {
        self.observer.step(&measurement.title());
        let processes = self.processes()?;
        let deadline = Instant::now() + MAX_QUIET_WAIT;
        while Instant::now() < deadline {
            let before = processes.cpu_seconds();
            sleep(QUIET_WINDOW).await;
            if processes.cpu_seconds() - before < QUIET_SHARE * QUIET_WINDOW.as_secs_f64() {
                break;
            }
        }
        self.pods.lock().take_timings();
        let before = processes.read()?;
        Ok(Meter { started: Instant::now(), processes, before })
    }

    /// Waits until `done` counts `total`. It fails if the count stands still for too long.
    pub async fn until(&self, what: &str, total: u64, done: impl Fn() -> u64) -> Result<()> {
        let (mut most, mut advanced) = (0, Instant::now());
        loop {
            let count = done();
            self.observer.advance(count, total);
            self.kubelets.iter().try_for_each(Kubelets::check)?;
            self.own.iter().try_for_each(Own::check)?;
            if count >= total {
                return Ok(());
            } else if count > most {
                (most, advanced) = (count, Instant::now());
            } else if advanced.elapsed() > self.settings.patience {
                bail!("only {count} of {total} {what}, and no more within {:?}", self.settings.patience);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn until_nodes_are_ready(&self) -> Result<()> {
        self.until("nodes are ready", self.sitting.size.nodes.into(), || self.nodes.lock().schedulable()).await
    }

    pub async fn until_exists(&self, path: &str) -> Result<()> {
        self.until_presence(path, true).await
    }

    async fn until_gone(&self, paths: &[String]) -> Result<()> {
        let pods = self.pods.lock().count();
        self.until("pods are gone", pods, || pods.saturating_sub(self.pods.lock().count())).await?;
        for path in paths {
            self.until_presence(path, false).await?;
        }
        Ok(())
    }

    async fn until_presence(&self, path: &str, present: bool) -> Result<()> {
        let started = Instant::now();
        while found(self.api.get(path).await)?.is_some() != present {
            if started.elapsed() > self.settings.patience {
                bail!("{path} is {} there after {:?}", if present { "not" } else { "still" }, self.settings.patience);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
