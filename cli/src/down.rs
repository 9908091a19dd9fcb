//! `kelpie down`: stops a local cluster, a server or an agent, and removes what it left running.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::folder::{Folder, FolderArgs, Lock, Record, node_name};
use crate::{agent, files, process};

/// Longer than a supervisor takes even if it must kill every service.
const STOP_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,

    /// Also delete the cluster's data.
    #[arg(long, env = "KELPIE_PURGE")]
    purge: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let path = args.folder.path()?;
    let had_agents = agent::take_down(&path, args.purge).await?;
    if !Folder::is_at(&path) {
        if !had_agents {
            println!("{} holds no cluster, so there is nothing to stop.", path.display());
        }
        return Ok(());
    }
    let folder = Folder::open(&path)?;
    let _lock = stop_holder(folder.root(), &folder.pid_file("up")).await?;
    remove_containers(&folder).await?;
    let what = if folder.record()?.server.is_some() { "server" } else { "cluster" };
    if args.purge {
        folder.purge()?;
        println!("Stopped the {what}, and removed its containers and its data.");
    } else {
        files::remove(&folder.kubeconfig())?;
        println!("Stopped the {what}, and removed its containers. Its data stays in {}.", path.display());
    }
    Ok(())
}

/// Stops the supervisor or the agent that has a folder, and takes its place.
pub async fn stop_holder(folder: &Path, pid_file: &Path) -> Result<Lock> {
    let mut signalled = false;
    let locked = process::poll(STOP_TIMEOUT, || {
        let lock = Lock::try_on(folder).transpose();
        // A holder replaces any stale id as soon as it has the lock, so this one is its own.
        if let Some(pid) = process::read_pid(pid_file).filter(|_| lock.is_none() && !signalled) {
            signalled = process::is_kelpie(pid) && rustix::process::kill_process(pid, Signal::TERM).is_ok();
        }
        lock
    });
    let late =
        || format!("what runs from {} has not stopped after {STOP_TIMEOUT:?}; stop it by hand", folder.display());
    locked.await.with_context(late)?
}

/// The cluster must not be running.
pub async fn remove_containers(folder: &Folder) -> Result<()> {
    let mut record = folder.record()?;
    if record.server.as_ref().is_some_and(|server| !server.address.ip().is_loopback()) {
        kelpie_node_agent::remove_routes(&record.id).await.context("cannot remove the routes to pods")?;
    }
    if let Some(runtime) = record.runtime() {
        kelpie_node_agent::remove_cluster(runtime, &record.id, &folder.numbered("node")?).await?;
        record.set_runtime(None);
        folder.save(&record)?;
    }
    Ok(())
}

/// Kills the containers of these nodes, as a power cut would. Their agents must not be running.
pub async fn kill_nodes(folder: &Folder, record: &Record, nodes: Range<u16>) -> Result<()> {
    let Some(runtime) = record.runtime() else { return Ok(()) };
    for index in nodes {
        kelpie_node_agent::kill_node(runtime, &record.id, &node_name(index), &folder.node_dir(index)).await?;
    }
    Ok(())
}
