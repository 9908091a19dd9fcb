//! Keeps each service running as a child process, and its output in a log file.

mod log;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kelpie_client::Backoff;
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::log::Echo;
use crate::files::{self, Durability};
use crate::folder::Folder;
use crate::process::SUPERVISOR_VARIABLE;

const RESTART: Backoff = Backoff { first: Duration::from_millis(50), most: Duration::from_secs(5) };
/// A service that ran this long before it died is not in a crash loop.
const HEALTHY_AFTER: Duration = Duration::from_secs(2);
/// After this, a service that was asked to stop is killed, which loses nothing.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const HOLD_POLL: Duration = Duration::from_millis(50);
const MAX_UNREPORTED_EXITS: usize = 256;

/// In the order of stopping: each before those that it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Agent,
    ControllerManager,
    Apiserver,
    Store,
}

impl Role {
    fn command(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::ControllerManager => "controller-manager",
            Self::Apiserver => "apiserver",
            Self::Store => "store",
        }
    }

    pub fn name(self, index: u16) -> String {
        format!("{}-{index}", self.command())
    }
}

pub struct Service {
    pub role: Role,
    pub index: u16,
    pub arguments: Vec<OsString>,
}

struct Exit {
    role: Role,
    name: String,
    /// What it said of why; none if it was killed.
    error: Option<String>,
    status: String,
}

impl Exit {
    fn report(&self) {
        match &self.error {
            Some(error) => tracing::error!("{} failed, and will be restarted: {error}", self.name),
            None => tracing::warn!("{} ended ({}), and will be restarted", self.name, self.status),
        }
    }
}

#[derive(Default)]
struct Group {
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

pub struct Supervisor {
    groups: BTreeMap<Role, Group>,
    exits: Option<mpsc::Receiver<Exit>>,
}

impl Supervisor {
    /// All start at once; each waits by itself for those that it needs.
    pub fn start(folder: &Folder, services: Vec<Service>, echo: Echo) -> Self {
        let (sender, exits) = mpsc::channel(MAX_UNREPORTED_EXITS);
        let mut groups = BTreeMap::<Role, Group>::new();
        for service in services {
            let group = groups.entry(service.role).or_default();
            group.tasks.spawn(keep_running(service, folder.clone(), echo, sender.clone(), group.stop.clone()));
        }
        Self { groups, exits: Some(exits) }
    }

    /// Returns if so many services report an error that the cluster cannot become ready: a majority of the
    /// store, or any other.
    pub async fn failure_to_start(&mut self) -> anyhow::Error {
        let members = self.groups.get(&Role::Store).map_or(0, |group| group.tasks.len());
        let mut failed_members = BTreeSet::new();
        while let Some(exit) = async { self.exits.as_mut()?.recv().await }.await {
            if let Some(error) = &exit.error {
                failed_members.extend((exit.role == Role::Store).then(|| exit.name.clone()));
                if exit.role != Role::Store || failed_members.len() * 2 > members {
                    return anyhow!("{} cannot start: {error}", exit.name);
                }
            }
            exit.report();
        }
        std::future::pending().await
    }

    /// From now on, says when a service dies. A crash loop is reported once.
    pub fn report_exits(&mut self) {
        let Some(mut exits) = self.exits.take() else { return };
        tokio::spawn(async move {
            let mut last_errors = BTreeMap::new();
            while let Some(exit) = exits.recv().await {
                let last = last_errors.insert(exit.name.clone(), exit.error.clone()).flatten();
                if exit.error.is_none() || exit.error != last {
                    exit.report();
                }
            }
        });
    }

    pub async fn stop(self) {
        for Group { stop, tasks } in self.groups.into_values() {
            stop.cancel();
            tasks.join_all().await;
        }
    }
}

async fn keep_running(
    service: Service,
    folder: Folder,
    echo: Echo,
    exits: mpsc::Sender<Exit>,
    stop: CancellationToken,
) {
    let name = service.role.name(service.index);
    let held = || folder.hold_file(&name).exists();
    let mut failures = 0_u32;
    while !stop.is_cancelled() {
        if held() {
            stop.run_until_cancelled(tokio::time::sleep(HOLD_POLL)).await;
            continue;
        }
        let started = Instant::now();
        let (status, error) = match run_once(&service, &folder, echo, &stop).await {
            Ok((status, error)) => (status.to_string(), error),
            Err(error) => (String::new(), Some(format!("{error:#}"))),
        };
        let _ = files::remove(&folder.pid_file(&name));
        if !stop.is_cancelled() && !held() {
            failures =
                if started.elapsed() > HEALTHY_AFTER || error.is_none() { 1 } else { failures.saturating_add(1) };
            let _ = exits.try_send(Exit { role: service.role, name: name.clone(), error, status });
            stop.run_until_cancelled(tokio::time::sleep(RESTART.after(failures))).await;
        }
    }
}

/// Returns how the process ended, and its last words if it failed by itself.
async fn run_once(
    service: &Service,
    folder: &Folder,
    echo: Echo,
    stop: &CancellationToken,
) -> Result<(ExitStatus, Option<String>)> {
    let name = service.role.name(service.index);
    let mut child = spawn(service).context("cannot start a process")?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the process has no id")?;
    files::write_private(&folder.pid_file(&name), format!("{}\n", pid.as_raw_nonzero()), Durability::Disposable)?;
    // Whoever holds a service writes the hold file and then reads the id. One of the two sees the other.
    if folder.hold_file(&name).exists() {
        child.start_kill()?;
    }
    let output = child.stderr.take().context("the process has no output")?;
    let last_words = tokio::spawn(log::copy(output, folder.log_file(&name), name, echo));
    let status = match stop.run_until_cancelled(child.wait()).await {
        Some(status) => status?,
        None => terminate(&mut child, pid).await?,
    };
    let last_words = tokio::time::timeout(STOP_TIMEOUT, last_words).await.ok().and_then(Result::ok).unwrap_or_default();
    Ok((status, status.code().filter(|code| *code != 0).map(|_| last_words)))
}

fn spawn(service: &Service) -> std::io::Result<Child> {
    let mut command = std::process::Command::new(crate::process::own_program());
    command.arg0("kelpie").arg(service.role.command()).args(&service.arguments);
    command.args(crate::logs::flags());
    // A process group of its own keeps Ctrl-C from it, so that services stop in order.
    command.env(SUPERVISOR_VARIABLE, std::process::id().to_string()).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    Command::from(command).kill_on_drop(true).spawn()
}

async fn terminate(child: &mut Child, pid: Pid) -> std::io::Result<ExitStatus> {
    // It may have been paused.
    for signal in [Signal::TERM, Signal::CONT] {
        let _ = rustix::process::kill_process(pid, signal);
    }
    if tokio::time::timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
        child.start_kill()?;
    }
    child.wait().await
}
