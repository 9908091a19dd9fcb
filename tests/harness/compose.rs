//! The cluster of `deploy/compose`, with no route out.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use kelpie_client::Kubeconfig;
use tempfile::TempDir;

use super::{Api, checkout, copy_binary, shielded, succeeds};

/// It dereferences to an [`Api`], and is purged when dropped.
pub struct Compose {
    pub project: String,
    scratch: TempDir,
    api: Option<Api>,
}

impl Compose {
    /// Three servers and three nodes.
    pub fn start() -> Self {
        let project = format!("kelpie-test-{}", std::process::id());
        let mut cluster = Self { project, scratch: tempfile::tempdir().unwrap(), api: None };
        let binary = cluster.scratch.path().join("kelpie");
        copy_binary(0, &binary);
        succeeds(cluster.script("up").args(["--isolated", "--binary"]).arg(binary));
        cluster.api = Some(Api::new(&Kubeconfig::load(&cluster.kubeconfig()).unwrap()));
        cluster
    }

    pub fn script(&self, action: &str) -> Command {
        let mut command = shielded(checkout().join("deploy/compose"));
        command.args([action, "--project", &self.project, "--kubeconfig"]).arg(self.kubeconfig());
        command
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.path().join("kubeconfig")
    }

    /// Of a machine such as `server-1` or `node-2`. The two kinds of compose name it differently.
    pub fn container(&self, machine: &str) -> String {
        let (service, number) = machine.strip_prefix("node-").map_or((machine, "1"), |number| ("node", number));
        let labels = [("project", self.project.as_str()), ("service", service), ("container-number", number)];
        let filters = labels.map(|(label, value)| format!("--filter=label=com.docker.compose.{label}={value}"));
        succeeds(Command::new("docker").args(["ps", "--all", "--format={{.Names}}"]).args(filters)).trim().to_owned()
    }

    /// Such as `kill` or `start`.
    pub fn docker(&self, verb: &str, machines: &[&str]) {
        succeeds(Command::new("docker").arg(verb).args(machines.iter().map(|machine| self.container(machine))));
    }

    pub fn exec(&self, machine: &str, script: &str) -> Command {
        let mut command = Command::new("docker");
        command.args(["exec", &self.container(machine), "sh", "-c", script]);
        command
    }
}

impl Deref for Compose {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.api.as_ref().expect("the cluster has been started")
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for machine in ["server-1", "server-2", "server-3", "node-1", "node-2", "node-3"] {
                if let Ok(log) = Command::new("docker").args(["logs", "--tail=25", &self.container(machine)]).output() {
                    eprintln!("--- {machine}\n{}", String::from_utf8_lossy(&[log.stdout, log.stderr].concat()));
                }
            }
        }
        let down = self.script("down").arg("--purge").output();
        assert!(std::thread::panicking() || down.as_ref().is_ok_and(|down| down.status.success()), "{down:?}");
    }
}
