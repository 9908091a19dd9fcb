//! Clusters whose pods are real containers.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::Value;

use super::{Cluster, is_ready, succeeds, until};

/// The machine's static busybox with all its commands. Every node of a [`RealCluster`] has it.
pub const BUSYBOX: &str = "localhost/kelpie-test-busybox:1";

/// containerd's bridges take their addresses from the nodes' ranges, which are the same in every cluster.
static POD_RANGE: Mutex<()> = Mutex::new(());

pub struct RealCluster {
    cluster: Cluster,
    /// Dropped after the cluster.
    pod_range: Option<MutexGuard<'static, ()>>,
}

impl RealCluster {
    /// `runtime` is `docker` or `cri`. Both need Docker, which builds the image.
    pub fn start(runtime: &str, flags: &[&str]) -> Self {
        static BUILD: Once = Once::new();
        BUILD.call_once(|| build_image(BUSYBOX, &[]));
        let pod_range = (runtime == "cri").then(|| POD_RANGE.lock().unwrap_or_else(PoisonError::into_inner));
        let cluster = Cluster::start(&[&[format!("--runtime={runtime}").as_str()], flags].concat());
        until("the nodes", || cluster.list(&kinds::NODE).iter().all(is_ready));
        let real = Self { cluster, pod_range };
        real.load(BUSYBOX);
        real
    }

    /// Gives every node an image that Docker has.
    pub fn load(&self, image: &str) {
        for node in self.list(&kinds::NODE).iter().filter(|_| self.pod_range.is_some()) {
            let archive = self.data_dir().with_file_name("image.tar");
            succeeds(Command::new("docker").args(["save", image, "--output"]).arg(&archive));
            succeeds(self.ctr(super::name(node)).args(["images", "import"]).arg(&archive));
        }
    }

    /// Gives every node an image of busybox and some of this machine's programs; returns its name.
    pub fn load_programs(&self, name: &str, programs: &[&str]) -> String {
        static BUILDING: Mutex<()> = Mutex::new(());
        let image = format!("localhost/kelpie-test-{name}:1");
        BUILDING.lock().map(|_turn| build_image(&image, programs)).unwrap();
        self.load(&image);
        image
    }

    pub fn node_dir(&self, node: &str) -> PathBuf {
        self.data_dir().join(node)
    }

    fn ctr(&self, node: &str) -> Command {
        let mut ctr = Command::new("ctr");
        ctr.arg("--address").arg(self.node_dir(node).join("containerd.sock")).args(["--namespace", "k8s.io"]);
        ctr
    }

    /// Kills a pod's first container behind its agent's back.
    pub fn kill_container(&self, pod: &Value) {
        let (_, id) = pod["status"]["containerStatuses"][0]["containerID"].text().split_once("://").unwrap();
        match self.pod_range {
            Some(_) => succeeds(self.ctr(pod["spec"]["nodeName"].text()).args(["tasks", "kill", "--signal=KILL", id])),
            None => succeeds(Command::new("docker").args(["kill", id])),
        };
    }

    /// How many of a pod's containers and sandboxes its node's runtime holds, dead or alive.
    pub fn count_containers(&self, pod: &Value) -> usize {
        let (label, uid) = ("kelpie.dev/pod-uid", pod["metadata"]["uid"].text());
        let ids = match self.pod_range {
            Some(_) => {
                let filter = format!("labels.{label:?}=={uid}");
                succeeds(self.ctr(pod["spec"]["nodeName"].text()).args(["containers", "list", "--quiet", &filter]))
            }
            None => succeeds(Command::new("docker").args([
                "ps",
                "--all",
                "--quiet",
                &format!("--filter=label={label}={uid}"),
            ])),
        };
        ids.lines().count()
    }
}

impl Deref for RealCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for RealCluster {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

fn build_image(image: &str, programs: &[&str]) {
    if Command::new("docker").args(["image", "inspect", image]).output().expect("install Docker").status.success() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let (root, archive) = (scratch.path().join("root"), scratch.path().join("root.tar"));
    for folder in ["bin", "tmp"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    fs::copy("/bin/busybox", root.join("bin/busybox")).expect("install busybox-static");
    for command in succeeds(Command::new("/bin/busybox").arg("--list")).lines().filter(|command| *command != "busybox")
    {
        std::os::unix::fs::symlink("busybox", root.join("bin").join(command)).unwrap();
    }
    for program in programs {
        let mut folders = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>().into_iter();
        let path = folders.find_map(|folder| Some(folder.join(program)).filter(|path| path.exists())).expect(program);
        fs::copy(&path, root.join("bin").join(program)).unwrap();
        // A program may need the loader although `ldd` calls it static. The shell always brings that.
        let needs = String::from_utf8(Command::new("ldd").arg(&path).arg("/bin/sh").output().unwrap().stdout).unwrap();
        for library in needs.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':')) {
            let copy = root.join(&library[1..]);
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(library, &copy)).unwrap();
        }
    }
    succeeds(Command::new("tar").arg("--create").arg("--file").arg(&archive).arg("--directory").arg(&root).arg("."));
    succeeds(Command::new("docker").arg("import").arg(&archive).arg(image));
}
