//! A Kelpie of the benchmark's own: `kelpie up` and its simulated nodes, as child processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kelpie_client::Kubeconfig;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::nodes::Group;
use super::{OwnTarget, usage};

/// The resolution of a start-up time.
const READY_POLL: Duration = Duration::from_millis(1);
/// Then it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// A block for each of 16,384 nodes. The default has 1,024.
const POD_RANGE: &str = "10.128.0.0/10";

/// Dropping it kills the processes and removes their data.
pub struct Own {
    kelpie: fn() -> std::process::Command,
    members: u16,
    up: Option<Child>,
    /// By the name of their group.
    fleets: Vec<(String, Child)>,
    folder: TempDir,
}

impl Own {
    pub fn new(target: &OwnTarget, members: u16) -> Result<Self> {
        let folder = tempfile::tempdir_in(&target.scratch).context("cannot make a folder for the cluster")?;
        Ok(Self { kelpie: target.kelpie, members, up: None, fleets: Vec::new(), folder })
    }

    /// With an agent process for each of `nodes`. Returns how long it took to be ready.
    pub async fn start(&mut self, nodes: u32) -> Result<Duration> {
        let mut command = self.command("up", "up")?;
        command.arg("--data-dir").arg(self.data_dir());
        command.args(["--port=0", "--runtime=simulated", "--isolated", "--pod-range", POD_RANGE]);
        command.args([format!("--members={}", self.members), format!("--nodes={nodes}")]);
        let (kubeconfig, started) = (self.data_dir().join("kubeconfig"), Instant::now());
        let up = self.up.insert(command.spawn().context("cannot run `kelpie up`")?);
        // It has a deadline of its own.
        while !kubeconfig.exists() {
            if let Some(status) = up.try_wait()? {
                bail!("`kelpie up` ended ({status}): {}", last_line(&self.log("up")));
            }
            tokio::time::sleep(READY_POLL).await;
        }
        Ok(started.elapsed())
    }

    pub fn kubeconfig(&self) -> Result<Kubeconfig> {
        Ok(Kubeconfig::load(&self.data_dir().join("kubeconfig"))?)
    }

    /// One process simulates the whole group.
    pub async fn add_fleet(&mut self, group: &Group) -> Result<()> {
        // Only its owner can enter the data folder, while anybody can read a command line.
        let token_file = self.data_dir().join(format!("run/{}.token", group.name));
        let mut token = self.command("token", "token")?;
        token.arg("--data-dir").arg(self.data_dir()).stdout(File::create(&token_file)?);
        ensure!(token.status().await?.success(), "`kelpie token` failed: {}", last_line(&self.log("token")));
        let mut agent = self.command("agent", &group.name)?;
        agent.args(["--runtime=simulated", "--name", &group.name, "--count", &group.count.to_string()]);
        agent.args(["--join", &self.kubeconfig()?.addresses[0]]);
        agent.arg("--token-file").arg(token_file);
        agent.arg("--data-dir").arg(self.folder.path().join(&group.name));
        self.fleets.push((group.name.clone(), agent.spawn().context("cannot run `kelpie agent`")?));
        Ok(())
    }

    pub fn signal_fleet(&self, group: &Group, signal: Signal) -> Result<()> {
        let fleet = self.fleets.iter().find(|(name, _)| *name == group.name).and_then(|(_, fleet)| pid_of(fleet));
        Ok(rustix::process::kill_process(fleet.context("the nodes' process has ended")?, signal)?)
    }

    /// Fails if a process has ended by itself.
    pub fn check(&self) -> Result<()> {
        let fleets = self.fleets.iter().map(|(name, fleet)| (name.as_str(), fleet));
        for (name, child) in fleets.chain(self.up.iter().map(|up| ("up", up))) {
            ensure!(child.id().is_some_and(usage::is_running), "{name} has ended: {}", last_line(&self.log(name)));
        }
        Ok(())
    }

    pub fn pids(&self) -> Vec<u32> {
        self.up.iter().chain(self.fleets.iter().map(|(_, fleet)| fleet)).filter_map(Child::id).collect()
    }

    /// Of all the store's members.
    pub fn disk_bytes(&self) -> u64 {
        (0..self.members).map(|member| usage::disk_bytes(&self.data_dir().join(format!("store-{member}")))).sum()
    }

    /// The data stays.
    pub async fn stop(&mut self) -> Result<()> {
        for (_, mut fleet) in self.fleets.drain(..) {
            fleet.kill().await?;
        }
        let Some(mut up) = self.up.take() else { return Ok(()) };
        if let Some(pid) = pid_of(&up) {
            rustix::process::kill_process(pid, Signal::TERM)?;
        }
        tokio::time::timeout(STOP_TIMEOUT, up.wait()).await.context("`kelpie up` did not stop, and was killed")??;
        Ok(())
    }

    fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn log(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.log"))
    }

    fn command(&self, subcommand: &str, log: &str) -> Result<Command> {
        let mut command = Command::from((self.kelpie)());
        command.arg(subcommand).stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(self.log(log))?);
        // A group of its own keeps Ctrl-C from it, so that the run ends in order.
        command.process_group(0).kill_on_drop(true);
        Ok(command)
    }
}

fn last_line(log: &Path) -> String {
    fs::read_to_string(log).unwrap_or_default().lines().last().unwrap_or("it gave no reason").to_owned()
}

fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
