//! The `kelpie` binary: flags, set-up, supervision and terminal output. The work is in the other crates.

mod agent;
mod bench;
mod chaos;
mod control_plane;
mod demo;
mod down;
mod exit;
mod explain;
mod files;
mod flags;
mod folder;
mod join;
mod logs;
mod operate;
mod output;
mod process;
mod progress;
mod rollout;
mod server;
mod services;
mod target;
mod token;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A control plane that speaks the Kubernetes API.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done, 1 failed, 2 bad input, 3 cluster unavailable, 4 not found, 5 denied."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    logs: logs::LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Start a scratch cluster, break it, watch it heal, and clean up.
    Demo(demo::Args),
    /// Run a whole cluster on this machine, in the foreground.
    Up(up::Args),
    /// Stop what runs from a data folder, and remove its containers.
    Down(down::Args),
    /// Run one machine's share of the control plane: found a cluster, or join one.
    Server(server::Args),
    /// Run this machine as a node of a cluster, or simulate many nodes.
    Agent(agent::Args),
    /// Make or revoke a token with which machines join.
    Token(token::Args),
    /// Follow an object to the root cause of its trouble, and say what to do next.
    Why(explain::ObjectArgs),
    /// Show an object's owners and dependents, with the health of each.
    Tree(explain::TreeArgs),
    /// Show an object's recent changes: when, by whom, and which fields.
    History(explain::HistoryArgs),
    /// Serve a live, read-only web page about the cluster, on loopback.
    Dashboard(explain::DashboardArgs),
    /// Show the store's leader, lag and size, and the health of each service.
    Status(operate::status::Args),
    /// List, promote, remove or replace the store's members.
    #[command(subcommand)]
    Member(operate::member::Command),
    /// Save a cluster's data and keys in one private file, while it runs or not.
    Backup(operate::backup::BackupArgs),
    /// Bring a cluster back from a backup.
    Restore(operate::backup::RestoreArgs),
    /// Measure a cluster: latency, throughput, CPU and memory.
    Bench(bench::Args),
    /// Promote or abort a Deployment's rollout.
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Break a cluster as a seed says, and check that it keeps its promises; or give it one fault.
    Chaos(chaos::Args),
    /// Run one member of the store.
    Store(services::StoreArgs),
    /// Run one API server.
    Apiserver(services::ApiserverArgs),
    /// Run one controller-manager.
    ControllerManager(services::ControllerManagerArgs),
    /// Print a script that completes commands and flags in a shell.
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
}

fn command_line() -> clap::Command {
    flags::from_environment(Cli::command())
}

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command_line().get_matches()).unwrap_or_else(|error| error.exit());
    logs::start(cli.logs);
    exit::quietly_on_closed_pipe();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logs::fatal(&exit::describe(&error));
            exit::code(&error)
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
            Command::Server(args) => server::run(args).await,
            Command::Agent(args) => agent::run(args).await,
            Command::Token(args) => token::run(args).await,
            Command::Why(args) => explain::why(args).await,
            Command::Tree(args) => explain::tree(args).await,
            Command::History(args) => explain::history(args).await,
            Command::Dashboard(args) => explain::dashboard(args).await,
            Command::Status(args) => operate::status::run(args).await,
            Command::Member(command) => operate::member::run(command).await,
            Command::Backup(args) => operate::backup::backup(args).await,
            Command::Restore(args) => operate::backup::restore(args),
            Command::Bench(args) => bench::run(args).await,
            Command::Rollout(command) => rollout::run(command).await,
            Command::Chaos(args) => chaos::run(args).await,
            Command::Store(args) => services::store(args).await,
            Command::Apiserver(args) => services::apiserver(args).await,
            Command::ControllerManager(args) => services::controller_manager(args).await,
            Command::Completions { shell } => print_completions(shell),
        }
    });
    // Each command has finished what must be finished; a blocked helper thread must not delay the exit.
    runtime.shutdown_background();
    result
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), "kelpie", &mut script);
    print!("{}", String::from_utf8(script)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        super::command_line().debug_assert();
    }
}
