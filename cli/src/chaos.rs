//! `kelpie chaos`: single faults in a cluster that runs under `kelpie up`.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::exit::Failure;
use crate::files::{self, Durability};
use crate::folder::{Folder, node_name};
use crate::target::TargetArgs;
use crate::up::Role;
use crate::{down, process};

const PROCESS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Cut a node's power: kill its agent and its containers, and keep it down.
    KillNode(NodeArgs),
    /// Start a node that was killed.
    ReviveNode(NodeArgs),
}

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The node, as `kubectl get nodes` names it.
    name: String,

    #[command(flatten)]
    target: TargetArgs,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::KillNode(NodeArgs { name, target }) => {
            kill_node(&target.folder()?, &name).await?;
            println!("{name} is down. `kelpie chaos revive-node {name}` brings it back.");
        }
        Command::ReviveNode(NodeArgs { name, target }) => {
            revive_node(&target.folder()?, &name).await?;
            println!("{name} is running.");
        }
    }
    Ok(())
}

pub async fn kill_node(folder: &Folder, name: &str) -> Result<()> {
    let index = running_node(folder, name)?;
    hold_down(folder, &Role::Agent.name(index)).await?;
    down::kill_nodes(folder, &folder.record()?, index..index + 1).await
}

/// Kills a service. The supervisor leaves it down until its hold file is removed.
pub async fn hold_down(folder: &Folder, service: &str) -> Result<()> {
    files::write_private(&folder.hold_file(service), "", Durability::Disposable)?;
    let pid = process::read_pid(&folder.pid_file(service)).filter(|pid| process::works_in(*pid, folder.root()));
    let Some(pid) = pid else { return Ok(()) };
    let _ = rustix::process::kill_process(pid, Signal::KILL);
    let dead = process::poll(PROCESS_TIMEOUT, || (!process::works_in(pid, folder.root())).then_some(()));
    dead.await.with_context(|| format!("{service} does not die"))
}

pub async fn revive_node(folder: &Folder, name: &str) -> Result<()> {
    let agent = Role::Agent.name(running_node(folder, name)?);
    files::remove(&folder.hold_file(&agent))?;
    let running = || process::read_pid(&folder.pid_file(&agent)).filter(|pid| process::works_in(*pid, folder.root()));
    let started = process::poll(PROCESS_TIMEOUT, running).await;
    started
        .map(drop)
        .with_context(|| format!("the agent of {name} does not start; see {}", folder.log_file(&agent).display()))
}

fn running_node(folder: &Folder, name: &str) -> Result<u16> {
    let root = folder.root().display();
    folder.ensure_running()?;
    let nodes = folder.record()?.nodes.unwrap_or_default();
    (0..nodes).find(|index| node_name(*index) == name).ok_or_else(|| {
        Failure::NotFound.because(match nodes {
            0 => format!("the cluster in {root} runs no nodes of its own"),
            _ => format!("the cluster in {root} runs no node {name:?}; it runs node-0 to {}", node_name(nodes - 1)),
        })
    })
}
