//! A cluster for one test, and short ways to act on it. Everything here blocks, and panics on failure.

mod api;
mod cluster;
mod compose;
mod containers;
mod machine;
mod objects;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use self::api::{Api, MERGE, Watch};
pub use self::cluster::Cluster;
pub use self::compose::Compose;
pub use self::containers::{BUSYBOX, RealCluster};
pub use self::machine::{Machine, copy_binary};
pub use self::objects::{config_map, deployment, is_ready, name, named, overlaid, pod, replica_set};

/// Only a failing test waits this long, so it can be generous enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Waits until `check` yields something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let began = Instant::now();
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "not within {PATIENCE:?}: {what}");
        // A check that starts a program would otherwise take a core from the cluster that it waits for.
        std::thread::sleep((3 * began.elapsed()).clamp(POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// The binary under test.
pub fn kelpie() -> Command {
    shielded(env!("CARGO_BIN_EXE_kelpie"))
}

/// A program that is deaf to the settings of whoever runs the tests.
pub fn shielded(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("KELPIE_")) {
        command.env_remove(name);
    }
    command.env_remove("KUBECONFIG").env("RUST_BACKTRACE", "0");
    command
}

/// Runs a command that must succeed; returns all that it printed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let (succeeded, printed) = run(command);
    assert!(succeeded, "{command:?} failed:\n{printed}");
    printed
}

/// Runs a command that must fail; returns all that it printed.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let (succeeded, printed) = run(command);
    assert!(!succeeded, "{command:?} succeeded:\n{printed}");
    printed
}

#[track_caller]
fn run(command: &mut Command) -> (bool, String) {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// The root of the repository.
pub fn checkout() -> PathBuf {
    concat!(env!("CARGO_MANIFEST_DIR"), "/..").into()
}

/// The folder with the acceptance scenarios and upstream's fixtures, which is not part of the repository.
pub fn shared() -> PathBuf {
    std::env::var_os("KELPIE_SHARED").expect("KELPIE_SHARED must name the folder of shared material").into()
}
