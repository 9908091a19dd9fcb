//! `kelpie down`: stops a local cluster, and removes what it left running.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::folder::{Folder, FolderArgs, Lock, Record, node_name};
use crate::{files, process};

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
    if !Folder::is_at(&path) {
        println!("{} holds no cluster, so there is nothing to stop.", path.display());
        return Ok(());
    }
    let folder = Folder::open(&path)?;
    let _lock = stop_supervisor(&folder).await?;
    remove_containers(&folder).await?;
    if args.purge {
        folder.purge()?;
        println!("Stopped the cluster, and removed its containers and its data.");
    } else {
        files::remove(&folder.kubeconfig())?;
        println!("Stopped the cluster, and removed its containers. Its data stays in {}.", path.display());
    }
    Ok(())
}

async fn stop_supervisor(folder: &Folder) -> Result<Lock> {
    let mut signalled = false;
    let locked = process::poll(STOP_TIMEOUT, || {
        let lock = folder.try_lock().transpose();
        // A supervisor removes any stale id as soon as it has the lock, so this one is the holder's.
        if let Some(pid) = process::read_pid(&folder.pid_file("up")).filter(|_| lock.is_none() && !signalled) {
            signalled = process::is_kelpie(pid) && rustix::process::kill_process(pid, Signal::TERM).is_ok();
        }
        lock
    });
    locked.await.with_context(|| {
        format!(
            "the cluster in {} has not stopped after {STOP_TIMEOUT:?}; stop `kelpie up` by hand",
            folder.root().display()
        )
    })?
}

/// The cluster must not be running.
pub async fn remove_containers(folder: &Folder) -> Result<()> {
    let mut record = folder.record()?;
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
