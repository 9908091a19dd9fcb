//! The `kelpie` binary: flags, set-up, supervision and terminal output. The work is in the other crates.

mod chaos;
mod demo;
mod down;
mod files;
mod folder;
mod operate;
mod output;
mod process;
mod rollout;
mod services;
mod target;
mod up;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A control plane that speaks the Kubernetes API.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// What services log: error, warn, info or debug.
    #[arg(long, env = "KELPIE_LOG_LEVEL", global = true, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Start a scratch cluster, break it, watch it heal, and clean up.
    Demo(demo::Args),
    /// Run a whole cluster on this machine, in the foreground.
    Up(up::Args),
    /// Stop a cluster started by `up`, and remove its containers.
    Down(down::Args),
    /// Show the store's leader, lag and size, and the health of each service.
    Status(operate::status::Args),
    /// List, promote, remove or replace the store's members.
    #[command(subcommand)]
    Member(operate::member::Command),
    /// Save a cluster's data and keys in one private file, while it runs or not.
    Backup(operate::backup::BackupArgs),
    /// Bring a cluster back from a backup.
    Restore(operate::backup::RestoreArgs),
    /// Promote or abort a Deployment's rollout.
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Break a cluster on purpose.
    #[command(subcommand)]
    Chaos(chaos::Command),
    /// Run one member of the store.
    Store(services::StoreArgs),
    /// Run one API server.
    Apiserver(services::ApiserverArgs),
    /// Run one controller-manager.
    ControllerManager(services::ControllerManagerArgs),
    /// Run one node's agent.
    Agent(services::AgentArgs),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // openraft reports every lost election and unreachable peer as an error; the store logs what matters of that.
    let filter = Targets::new().with_default(LevelFilter::OFF).with_target("kelpie", cli.log_level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).with_ansi(false);
    tracing_subscriber::registry().with(format).with(filter).init();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{}{}", process::ERROR_PREFIX, describe(&error));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    process::die_with_supervisor()?;
    process::raise_open_file_limit();
    // Only the API server has enough to do in parallel to pay for handing tasks between threads.
    let mut builder = match command {
        Command::Apiserver(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Up(args) => up::run(args).await,
            Command::Down(args) => down::run(args).await,
            Command::Status(args) => operate::status::run(args).await,
            Command::Member(command) => operate::member::run(command).await,
            Command::Backup(args) => operate::backup::backup(args).await,
            Command::Restore(args) => operate::backup::restore(args),
            Command::Rollout(command) => rollout::run(command).await,
            Command::Chaos(command) => chaos::run(command).await,
            Command::Store(args) => services::store(args).await,
            Command::Apiserver(args) => services::apiserver(args).await,
            Command::ControllerManager(args) => services::controller_manager(args).await,
            Command::Agent(args) => services::agent(args).await,
        }
    });
    // Each command has finished what must be finished; a blocked helper thread must not delay the exit.
    runtime.shutdown_background();
    result
}

/// An error and its causes on one line, leaving out those that the text already includes.
fn describe(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
