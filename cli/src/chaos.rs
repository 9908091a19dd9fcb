//! `kelpie chaos`: a seeded run of faults with its checks, or one fault on request. `kelpie_lab::chaos` runs and
//! judges; this module gives it a cluster, either `local` (under `kelpie up`) or `compose`.

mod compose;
mod control_plane;
mod local;
mod seeded;
mod single;

use anyhow::Result;
use kelpie_lab::chaos::{Action, Role};

use self::compose::Compose;
use self::local::Local;
pub use self::local::hold_down;
use self::single::Request;
use crate::folder::{Folder, FolderArgs};
use crate::target::TargetArgs;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    seeded: seeded::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Cut a node's power: kill its agent and its containers, and keep it down.
    KillNode(NodeArgs),
    /// Start a node that was killed.
    ReviveNode(NodeArgs),
    /// Kill a service or a node, and keep it down.
    Kill(ServiceArgs),
    /// Freeze a service or a node.
    Pause(ServiceArgs),
    /// Drop the packets of a service or a node of the compose cluster.
    Partition(ServiceArgs),
    /// Undo every fault, or those of one service or node.
    Heal(HealArgs),
    /// Print what the containerd of the node on this machine holds, for a run that looks on from outside.
    #[command(hide = true)]
    Containers(FolderArgs),
}

#[derive(clap::Args)]
struct NodeArgs {
    /// The node, as `kubectl get nodes` names it.
    name: String,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
struct ServiceArgs {
    /// A node, a service such as apiserver-1, store-leader or controller-manager-leader.
    name: String,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
struct HealArgs {
    /// A node, or a service such as apiserver-1 [default: all].
    name: Option<String>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
struct ClusterArgs {
    /// The compose cluster with this project name, in place of one under `kelpie up`.
    #[arg(long, value_name = "PROJECT", num_args = 0..=1, default_missing_value = "kelpie")]
    compose: Option<String>,

    #[command(flatten)]
    local: TargetArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (request, cluster) = match args.command {
        None => return seeded::run(args.seeded).await,
        Some(Command::Containers(folder)) => return compose::print_containers(&folder.path()?).await,
        Some(Command::KillNode(it)) => (Request::Strike(Action::Kill, Some(Role::Node), it.name), it.cluster),
        Some(Command::Kill(it)) => (Request::Strike(Action::Kill, None, it.name), it.cluster),
        Some(Command::Pause(it)) => (Request::Strike(Action::Pause, None, it.name), it.cluster),
        Some(Command::Partition(it)) => (Request::Strike(Action::Partition, None, it.name), it.cluster),
        Some(Command::ReviveNode(it)) => (Request::Heal(Some(Role::Node), Some(it.name)), it.cluster),
        Some(Command::Heal(it)) => (Request::Heal(None, it.name), it.cluster),
    };
    let outcome = match &cluster.compose {
        Some(project) => request.carry_out(&Compose::find(project).await?).await?,
        None => request.carry_out(&Local::open(&cluster.local.folder()?)?).await?,
    };
    println!("{outcome}");
    Ok(())
}

pub async fn kill_node(folder: &Folder, name: &str) -> Result<()> {
    Request::Strike(Action::Kill, Some(Role::Node), name.to_owned()).carry_out(&Local::open(folder)?).await.map(drop)
}

pub async fn revive_node(folder: &Folder, name: &str) -> Result<()> {
    Request::Heal(Some(Role::Node), Some(name.to_owned())).carry_out(&Local::open(folder)?).await.map(drop)
}
