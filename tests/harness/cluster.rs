//! The processes of a test's cluster.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use kelpie_client::Kubeconfig;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use super::{Api, kelpie, wait_for};

/// Each applies unless the test gives that flag itself. Pods never have a route out.
const DEFAULT_FLAGS: [&str; 3] = ["--port=0", "--runtime=simulated", "--isolated"];
const LOG_LINES_ON_FAILURE: usize = 25;

/// `kelpie up` in a scratch folder. It dereferences to an [`Api`], and is purged when dropped.
pub struct Cluster {
    scratch: TempDir,
    flags: Vec<String>,
    supervisor: Option<Child>,
    api: Option<Api>,
}

impl Cluster {
    /// Flags are written `--name=value`.
    pub fn start(flags: &[&str]) -> Self {
        let mut cluster = Self::unstarted();
        cluster.start_with(flags);
        cluster
    }

    /// Its data folder does not exist yet.
    pub fn unstarted() -> Self {
        Self { scratch: tempfile::tempdir().unwrap(), flags: Vec::new(), supervisor: None, api: None }
    }

    /// Starts a stopped cluster with other flags than before.
    pub fn start_with(&mut self, flags: &[&str]) {
        let is_given = |default: &&str| flags.iter().any(|flag| flag.split('=').next() == default.split('=').next());
        let defaults = DEFAULT_FLAGS.into_iter().filter(|default| !is_given(default));
        self.flags = defaults.chain(flags.iter().copied()).map(str::to_owned).collect();
        self.start_again();
    }

    pub fn start_again(&mut self) {
        assert!(self.supervisor.is_none(), "the cluster is already running");
        let _ = fs::remove_file(self.kubeconfig());
        let output = File::options().create(true).append(true).open(self.scratch.path().join("up.log")).unwrap();
        let mut up = self.kelpie(&["up"]);
        up.args(&self.flags).stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        let kubeconfig = self.kubeconfig();
        let supervisor = self.supervisor.insert(up.spawn().unwrap());
        wait_for("the kubeconfig", || {
            assert_eq!(supervisor.try_wait().unwrap(), None, "`kelpie up` has exited");
            kubeconfig.exists().then_some(())
        });
        self.api = Some(Api::new(&Kubeconfig::load(&kubeconfig).unwrap()));
    }

    /// A clean stop, as by Ctrl-C.
    pub fn stop(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the cluster is running");
        rustix::process::kill_process(Pid::from_child(&supervisor), Signal::INT).unwrap();
        assert!(supervisor.wait().unwrap().success());
    }

    /// `kill -9` of the supervisor and of every service.
    pub fn kill_everything(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the cluster is running");
        let run_files = fs::read_dir(self.data_dir().join("run")).unwrap().flatten().map(|entry| entry.path());
        let services: Vec<Pid> = run_files.filter_map(|file| self.pid(file.file_stem()?.to_str()?)).collect();
        // The services die with it.
        supervisor.kill().unwrap();
        supervisor.wait().unwrap();
        for pid in services {
            let arguments = format!("/proc/{}/cmdline", pid.as_raw_nonzero());
            wait_for("a service to die", || fs::read(&arguments).unwrap_or_default().is_empty().then_some(()));
        }
    }

    /// Of a service such as `store-0`, if it is running.
    pub fn pid(&self, service: &str) -> Option<Pid> {
        let written = fs::read_to_string(self.data_dir().join(format!("run/{service}.pid"))).ok()?;
        Pid::from_raw(written.trim().parse().ok()?)
    }

    /// Returns the id of the process that got the signal.
    pub fn signal(&self, service: &str, signal: Signal) -> Pid {
        wait_for(service, || self.pid(service).filter(|pid| rustix::process::kill_process(*pid, signal).is_ok()))
    }

    /// `kill -9` of a service, which then stays down until it is released.
    pub fn hold_down(&self, service: &str) {
        fs::write(self.data_dir().join(format!("run/{service}.hold")), "").unwrap();
        self.signal(service, Signal::KILL);
    }

    pub fn release(&self, service: &str) {
        fs::remove_file(self.data_dir().join(format!("run/{service}.hold"))).unwrap();
    }

    /// What `kelpie status` says once every service is healthy.
    #[track_caller]
    pub fn healthy(&self) -> Value {
        wait_for("every service to be healthy", || {
            let printed = self.kelpie(&["status", "-o", "json"]).output().unwrap().stdout;
            serde_json::from_slice::<Value>(&printed).ok().filter(|status| status["health"] == "healthy")
        })
    }

    /// The name of the leading `store` or `controller-manager`, once every service is healthy.
    #[track_caller]
    pub fn leader(&self, role: &str) -> String {
        let status = self.healthy();
        match role {
            "store" => format!("store-{}", status["store"]["leader"]),
            _ => status["controllerLeader"].as_str().unwrap().to_owned(),
        }
    }

    /// A `kelpie` command about this cluster.
    pub fn kelpie(&self, arguments: &[&str]) -> Command {
        let mut command = kelpie();
        command.args(arguments).env("KELPIE_DATA_DIR", self.data_dir());
        command
    }

    /// Any program, with this cluster's `KUBECONFIG` and a scratch folder as its home.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.scratch.path()).current_dir(self.scratch.path());
        command
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.data_dir().join("kubeconfig")
    }

    /// All that `kelpie up` has printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.scratch.path().join("up.log")).unwrap_or_default()
    }

    fn print_logs(&self) {
        eprintln!("--- kelpie up\n{}", self.output());
        for file in fs::read_dir(self.data_dir().join("logs")).into_iter().flatten().flatten() {
            let log = fs::read_to_string(file.path()).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- {:?}\n{}",
                file.file_name(),
                lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..].join("\n")
            );
        }
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.api.as_ref().expect("the cluster has been started")
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        let down = self.kelpie(&["down", "--purge"]).output();
        if let Some(mut supervisor) = self.supervisor.take() {
            let _ = supervisor.kill().and_then(|()| supervisor.wait());
        }
        assert!(std::thread::panicking() || down.as_ref().is_ok_and(|down| down.status.success()), "{down:?}");
    }
}
