//! A containerd of the node's own.
//!
//! Its settings decide the sandbox's image and the pods' network, which the CRI cannot. Running its own
//! lets an agent choose those without touching the machine's. It is not a child that dies with the agent.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use ipnet::IpNet;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::settle;
use crate::image::{local_image, sha256};
use crate::machine;
use crate::runtime::{CALL_TIMEOUT, Owner, Result, RuntimeError};

const PLUGIN_DIRS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
/// Leaves room for a VXLAN header within the usual 1500.
const MTU: u32 = 1450;
const MAX_LOG_BYTES: u64 = 10 << 20;
const OVERLAYFS_MAGIC: u64 = 0x794c_7630;

pub struct Daemon {
    /// What must survive a reboot: settings, images and the record of containers.
    home: PathBuf,
    /// What must not. It is also short enough for a socket's path.
    run_dir: PathBuf,
    bridge: String,
    is_bridge_prepared: OnceCell<()>,
    range: Mutex<Option<IpNet>>,
}

fn plugin_dir() -> Result<&'static Path> {
    let is_complete = |dir: &&Path| ["bridge", "host-local", "loopback"].iter().all(|plugin| dir.join(plugin).exists());
    PLUGIN_DIRS.into_iter().map(Path::new).find(is_complete).ok_or_else(|| {
        RuntimeError(format!(
            "the CNI plugins are in none of {}; install containernetworking-plugins",
            PLUGIN_DIRS.join(", ")
        ))
    })
}

async fn run(command: &mut Command, input: &[u8]) -> Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let running = async {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // If it has stopped reading, its exit status will say why.
            let _ = stdin.write_all(input).await;
        }
        child.wait_with_output().await
    };
    match tokio::time::timeout(CALL_TIMEOUT, running).await {
        Ok(Ok(Output { status, stdout, .. })) if status.success() => Ok(String::from_utf8_lossy(&stdout).into()),
        Ok(Ok(Output { stderr, .. })) => {
            Err(RuntimeError(format!("{program}: {}", String::from_utf8_lossy(&stderr).trim())))
        }
        Ok(Err(error)) => Err(RuntimeError(format!("cannot run {program}: {error}; install it"))),
        Err(_) => Err(RuntimeError(format!("{program} did not finish in time"))),
    }
}

/// Whether this machine has what a daemon needs. Returns containerd's version.
pub async fn check_machine() -> Result<String> {
    let version = run(Command::new("containerd").arg("--version"), &[]).await?;
    plugin_dir()?;
    if !rustix::process::geteuid().is_root() {
        return Err(RuntimeError("only root can start containerd; run as root, or use Docker".into()));
    }
    Ok(format!("containerd://{}", version.split_whitespace().nth(2).unwrap_or_default()))
}

/// The CRI has no call for this.
pub async fn import(socket: &Path, daemon: Option<&Daemon>, archive: &[u8]) -> Result<()> {
    let mut ctr = Command::new("ctr");
    ctr.arg("--address").arg(socket).args(["--namespace", "k8s.io", "images", "import"]);
    ctr.args(daemon.map(|daemon| format!("--snapshotter={}", daemon.snapshotter()))).arg("-");
    run(&mut ctr, archive).await.map(drop)
}

impl Daemon {
    pub fn new(owner: &Owner) -> Self {
        let tag = sha256(owner.data_dir.as_os_str().as_encoded_bytes());
        Self {
            home: owner.data_dir.join("containerd"),
            run_dir: Path::new("/run/kelpie").join(&tag[..16]),
            bridge: owner.interface(&tag[..5]),
            is_bridge_prepared: OnceCell::new(),
            range: Mutex::default(),
        }
    }

    pub fn socket(&self) -> PathBuf {
        self.run_dir.join("containerd.sock")
    }

    pub fn has_run(&self) -> bool {
        self.home.exists()
    }

    /// The daemon holds a lock on this file, so the id in it is never that of some later process.
    fn pid_file(&self) -> std::io::Result<File> {
        File::options().create(true).read(true).append(true).open(self.run_dir.join("pid"))
    }

    pub fn is_running(&self) -> bool {
        self.pid_file().is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Overlays cannot be stacked, as they would be on a node that is itself a container.
    fn snapshotter(&self) -> &'static str {
        let is_overlay = rustix::fs::statfs(&self.home).is_ok_and(|disk| disk.f_type as u64 == OVERLAYFS_MAGIC);
        if is_overlay { "native" } else { "overlayfs" }
    }

    /// Does nothing if it is running.
    pub async fn start(&self) -> Result<()> {
        if self.is_running() {
            return Ok(());
        }
        check_machine().await?;
        fs::create_dir_all(self.home.join("cni"))?;
        fs::create_dir_all(&self.run_dir)?;
        let pid_file = self.pid_file()?;
        if pid_file.try_lock().is_err() {
            return Ok(());
        }
        let (settings, shortcut) = (self.home.join("config.toml"), self.home.with_extension("sock"));
        fs::write(&settings, self.settings()?)?;
        let _ = fs::remove_file(&shortcut);
        std::os::unix::fs::symlink(self.socket(), shortcut)?;
        // Opened for appending, so that it can be emptied under the daemon.
        let log = File::options().create(true).append(true).open(self.home.join("log"))?;
        // The allocator has switched huge pages off for this process, and every pod would inherit that.
        let _ = rustix::thread::disable_transparent_huge_pages(false);
        // The shell notes its id and becomes containerd, which inherits the lock as its standard input.
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ >"$1" && exec containerd --log-level warn --config "$2""#, "sh"]);
        command
            .arg(self.run_dir.join("pid"))
            .arg(settings)
            .current_dir("/")
            .process_group(0)
            .env_remove("NOTIFY_SOCKET");
        let mut child = command.stdin(pid_file).stdout(Stdio::null()).stderr(log).spawn()?;
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    /// It gains a few lines with every pod.
    pub fn bound_log(&self) {
        let log = self.home.join("log");
        if log.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
            let _ = File::create(log);
        }
    }

    pub fn failure(&self) -> RuntimeError {
        let log = self.home.join("log");
        let text = fs::read_to_string(&log).unwrap_or_default();
        RuntimeError(format!(
            "containerd does not start: {}; see {}",
            text.lines().last().unwrap_or("it is silent"),
            log.display()
        ))
    }

    /// Version 2 of the format is read by containerd 1.6 to 2.x. A JSON string is also a TOML string.
    fn settings(&self) -> Result<String> {
        let quoted = |path: &Path| json!(path.to_string_lossy());
        let [root, networks] = ["root", "cni"].map(|name| quoted(&self.home.join(name)));
        let [state, runc] = ["state", "runc"].map(|name| quoted(&self.run_dir.join(name)));
        let (socket, plugins, image, snapshotter) =
            (quoted(&self.socket()), quoted(plugin_dir()?), local_image(), self.snapshotter());
        let restrict_oom_score = !machine::can_raise_limits();
        Ok(format!(
            r#"version = 2
root = {root}
state = {state}
disabled_plugins = ["io.containerd.internal.v1.opt"]
[grpc]
address = {socket}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = {restrict_oom_score}
netns_mounts_under_state_dir = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {plugins}
conf_dir = {networks}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "{snapshotter}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
Root = {runc}
"#
        ))
    }

    pub fn range(&self) -> Option<IpNet> {
        *self.range.lock()
    }

    /// Makes pods take their addresses from the node's `podCIDR`. Returns whether containerd must first read that.
    pub fn use_range(&self, pod_cidr: &str) -> Result<bool> {
        let range: IpNet = pod_cidr.parse().map_err(|_| RuntimeError("the node has no podCIDR yet".into()))?;
        if self.range() == Some(range) {
            return Ok(false);
        }
        if let Some(other) = machine::interface_for(range).filter(|interface| *interface != self.bridge) {
            return Err(RuntimeError(format!(
                "the node's podCIDR {range} is in use on the interface {other}; if that is another cluster's, take it down"
            )));
        }
        let bridge = json!({
            "type": "bridge", "bridge": self.bridge, "isGateway": true, "forceAddress": true, "hairpinMode": true, "mtu": MTU,
            "ipam": {"type": "host-local", "subnet": range, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": self.run_dir.join("leases")},
        });
        let host_ports = plugin_dir()?
            .join("portmap")
            .exists()
            .then(|| json!({"type": "portmap", "capabilities": {"portMappings": true}}));
        let plugins: Vec<_> = std::iter::once(bridge).chain(host_ports).collect();
        let network = json!({"cniVersion": "1.0.0", "name": self.bridge, "plugins": plugins});
        let draft = self.home.join("network.draft");
        fs::write(&draft, network.to_string())?;
        // containerd reloads on a write, not on the arrival of a file by rename. It must never see half of one.
        let list = self.home.join("cni/kelpie.conflist");
        fs::rename(draft, &list)?;
        fs::write(list.with_extension("touched"), "\n")?;
        *self.range.lock() = Some(range);
        Ok(true)
    }

    pub async fn open_to_services(&self) -> std::io::Result<()> {
        self.is_bridge_prepared.get_or_try_init(|| crate::network::prepare_bridge(&self.bridge)).await.copied()
    }

    /// Stops the daemon and takes its bridge away. Its pods must have been removed.
    pub async fn remove(&self) -> Result<()> {
        let pid =
            fs::read_to_string(self.run_dir.join("pid")).ok().and_then(|text| Pid::from_raw(text.trim().parse().ok()?));
        if let Some(pid) = pid.filter(|_| self.is_running()) {
            let _ = rustix::process::kill_process(pid, Signal::TERM);
        }
        settle(|| async {
            if self.is_running() { Err(RuntimeError("containerd does not stop".into())) } else { Ok(()) }
        })
        .await?;
        if Path::new("/sys/class/net").join(&self.bridge).exists() {
            run(Command::new("ip").args(["link", "delete", &self.bridge]), &[]).await?;
        }
        let _ = fs::remove_file(self.home.with_extension("sock"));
        Ok(crate::volumes::remove_tree(self.run_dir.clone()).await?)
    }
}
