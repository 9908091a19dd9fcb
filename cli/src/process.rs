//! Signals, and the ties between a supervisor and its children.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Holds the supervisor's process id in the environment of each service that it starts.
pub const SUPERVISOR_VARIABLE: &str = "KELPIE_SUPERVISOR_PID";
/// For waits on other processes, which offer nothing to be woken by.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A token that SIGINT, SIGTERM or SIGHUP cancels.
pub fn stop_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        // Under `nohup`, a hang-up is meant to be survived.
        if kind == SignalKind::hangup() && is_ignored(kind) {
            continue;
        }
        let (mut signals, stop) = (signal(kind).context("cannot listen for signals")?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

fn is_ignored(signal: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw_value() - 1) & 1 == 1)
}

/// Services that outlived a killed supervisor would hold its ports and files, with nobody to stop them.
pub fn die_with_supervisor() -> Result<()> {
    let Ok(supervisor) = std::env::var(SUPERVISOR_VARIABLE) else { return Ok(()) };
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(std::os::unix::process::parent_id().to_string() == supervisor, "the supervisor has already exited");
    Ok(())
}

/// The usual soft limit of 1,024 is fewer than one connection for each node of a large cluster.
pub fn raise_open_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The running binary, even if the file that it came from has since been replaced or removed.
pub fn own_program() -> std::path::PathBuf {
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}

pub fn read_pid(file: &Path) -> Option<Pid> {
    Pid::from_raw(std::fs::read_to_string(file).ok()?.trim().parse().ok().filter(|pid| *pid > 0)?)
}

/// Whether the process lives and has a path under `folder` among its arguments. Process ids are reused, so
/// one from a file must be checked before it is signalled.
pub fn works_in(pid: Pid, folder: &Path) -> bool {
    let arguments = std::fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero())).unwrap_or_default();
    arguments
        .split(|byte| *byte == 0)
        .any(|argument| Path::new(std::ffi::OsStr::from_bytes(argument)).starts_with(folder))
}

/// Tries `check` until it yields something, or `limit` has passed.
pub async fn poll<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let found = check();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// By the wall clock, which unlike a timer goes on while the machine is suspended.
pub async fn sleep_until(time: SystemTime) {
    while let Ok(left) = time.duration_since(SystemTime::now()) {
        tokio::time::sleep(left.min(Duration::from_secs(600))).await;
    }
}

/// This machine's, in the lower case that names of objects need.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

/// Whether the process lives, and runs a program with the same file name as this one.
pub fn is_kelpie(pid: Pid) -> bool {
    let name = |process: &str| std::fs::read(format!("/proc/{process}/comm")).ok();
    name(&pid.as_raw_nonzero().to_string()).is_some_and(|theirs| Some(theirs) == name("self"))
}
