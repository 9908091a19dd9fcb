//! Follows the steps of `docs/deploy.md`, word for word, on hosts made of namespaces. Their network has no way out.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use kelpie_api::json::Json;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

const MANUAL: &str = include_str!("../docs/deploy.md");
const HOSTS: [(&str, u8); 6] =
    [("server-1", 11), ("server-2", 12), ("server-3", 13), ("server-4", 14), ("node-1", 21), ("node-2", 22)];

#[test]
#[ignore = "needs root, containerd, kubectl and systemd-analyze"]
fn the_documented_steps_build_repair_and_upgrade_a_cluster() {
    let mut site = Site::new();
    site.follow("Install");
    let units =
        "systemd-analyze verify /etc/systemd/system/kelpie-server.service /etc/systemd/system/kelpie-agent.service";
    assert!(!site.run("node-1", units).contains("kelpie"), "systemd has something to say about a unit");
    site.follow("Start the servers");
    site.follow("Add nodes");
    until("both nodes", || site.run("server-3", "kubectl get nodes").matches(" Ready ").count() == 2);
    site.run(
        "server-3",
        "kubectl create deployment web --replicas 4 --image localhost/kelpie-pod:1 -- /kelpie-pod serve 8080",
    );
    site.run("server-3", "kubectl expose deployment web --port 80 --target-port 8080 --cluster-ip 10.96.7.7");
    let before = site.serving_pods(4);
    assert!(["node-1", "node-2"].iter().all(|node| before.values().any(|(on, _)| on == node)), "{before:?}");

    site.cut_power("server-1");
    site.follow("Replace a server");
    assert_eq!(site.run("server-4", "kelpie member list").matches("healthy").count(), 3);

    fs::remove_file(site.delivery().join("kelpie")).unwrap();
    copy_binary(1, &site.delivery().join("kelpie"));
    site.follow("Upgrade");
    for host in ["server-2", "server-3", "server-4", "node-1", "node-2"] {
        let is_new = "cmp kelpie /proc/$(cat /run/kelpie-*.pid)/exe";
        until(host, || site.shell(host, is_new).output().unwrap().status.success());
    }
    for node in ["node-1", "node-2"] {
        until(node, || site.journal(node).matches("running the node").count() == 2);
    }
    assert_eq!(site.serving_pods(4), before);

    site.follow("Remove a node");
    assert!(site.serving_pods(4).values().all(|(node, _)| node == "node-1"));
    assert_eq!(site.run("server-4", "kubectl get nodes -o name").trim(), "node/node-1");
    let left = site.run("node-2", "nft list tables; ip route; ls /var/lib");
    assert!(!left.contains("kelpie") && !left.contains("10.244."), "{left}");
}

struct Site {
    /// The namespace of the bridge that joins the hosts.
    switch: Child,
    hosts: BTreeMap<&'static str, Child>,
    /// The last that a step has printed.
    token: String,
    scratch: TempDir,
}

/// Returns once it has printed a line. It ends when its input is closed.
fn boot(command: &mut Command) -> Child {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some(), "{command:?} failed");
    child
}

impl Site {
    fn new() -> Self {
        let bridge = "ip link add lan up type bridge && echo made && read -r _";
        let switch = boot(Command::new("unshare").args(["--net", "sh", "-c", bridge]));
        let mut site =
            Self { switch, hosts: BTreeMap::new(), token: String::new(), scratch: tempfile::tempdir().unwrap() };
        fs::create_dir(site.delivery()).unwrap();
        copy_binary(0, &site.delivery().join("kelpie"));
        std::os::unix::fs::symlink(checkout().join("deploy/systemd"), site.delivery().join("systemd")).unwrap();
        for (name, number) in HOSTS {
            let mut unshare = Command::new("unshare");
            unshare.args(["--net", "--uts", "--mount", "--pid", "--kill-child", "--mount-proc"]);
            let host =
                boot(unshare.arg(checkout().join("tests/hosts/init")).arg(name).arg(site.scratch.path().join(name)));
            let cable = format!("ip link add {name} up master lan type veth peer name eth0 netns {}", host.id());
            site.hosts.insert(name, host);
            succeeds(Command::new("nsenter").args([
                "--net",
                "--target",
                &site.switch.id().to_string(),
                "sh",
                "-c",
                &cable,
            ]));
            // Its gateway does not exist.
            site.run(
                name,
                &format!(
                    "ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.0.1"
                ),
            );
        }
        site
    }

    /// What has been copied to every host.
    fn delivery(&self) -> PathBuf {
        self.scratch.path().join("delivery")
    }

    fn shell(&self, host: &str, script: &str) -> Command {
        let (pid, mut command) = (self.hosts[host].id(), Command::new("nsenter"));
        command.args([
            "--net",
            "--uts",
            "--mount",
            &format!("--target={pid}"),
            &format!("--pid=/proc/{pid}/ns/pid_for_children"),
        ]);
        let login = format!("cd \"$HOME\"; [ ! -e /etc/profile.d/kelpie.sh ] || . /etc/profile.d/kelpie.sh\n{script}");
        command.args(["timeout", &PATIENCE.as_secs().to_string(), "bash", "-ec", &login]).env_clear();
        command.env("PATH", format!("/usr/local/bin:{}", std::env::var("PATH").unwrap()));
        command.env("HOME", self.delivery()).env("TOKEN", &self.token).stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn run(&self, host: &str, script: &str) -> String {
        succeeds(&mut self.shell(host, script))
    }

    /// Runs each block of a section on the hosts that its first line names.
    fn follow(&mut self, heading: &str) {
        let (_, section) = MANUAL.split_once(&format!("\n### {heading}\n")).expect(heading);
        let blocks: Vec<&str> = section.split("\n##").next().unwrap().split("```sh\n").skip(1).collect();
        assert!(!blocks.is_empty(), "{heading} has no steps");
        for block in blocks {
            let (place, script) = block.split("```").next().unwrap().split_once('\n').unwrap();
            let hosts = HOSTS
                .map(|(name, _)| name)
                .into_iter()
                .filter(|name| place.contains(name) || place == "# On every machine");
            let hosts: Vec<&str> = hosts.collect();
            assert!(!hosts.is_empty(), "no host is meant by {place:?}");
            for host in hosts {
                if let Some(token) = self.run(host, script).lines().find(|line| line.starts_with("kelpie1.")) {
                    self.token = token.to_owned();
                }
            }
        }
    }

    fn cut_power(&mut self, host: &str) {
        let mut unshare = self.hosts.remove(host).unwrap();
        unshare.kill().and_then(|()| unshare.wait()).unwrap();
    }

    fn journal(&self, host: &str) -> String {
        fs::read_to_string(self.scratch.path().join(host).join("var/lib/journal")).unwrap_or_default()
    }

    /// Waits until so many pods answer `node-1` through their Service. Returns the node and the container of each.
    fn serving_pods(&self, count: usize) -> BTreeMap<String, (String, String)> {
        let pods = wait_for("the pods", || {
            let listed = self.shell("server-3", "kubectl get pods -o json").output().unwrap().stdout;
            let pods = serde_json::from_slice::<Value>(&listed).ok()?["items"].items().to_vec();
            (pods.len() == count && pods.iter().all(is_ready)).then_some(pods)
        });
        let mut answers = String::new();
        until("every pod to answer", || {
            let asked = self
                .shell("node-1", "for _ in 1 2 3 4 5 6 7 8; do busybox timeout 2 busybox wget -q -O - 10.96.7.7; done")
                .output();
            answers += &String::from_utf8_lossy(&asked.unwrap().stdout);
            pods.iter().all(|pod| answers.contains(name(pod)))
        });
        let place = |pod: &Value| {
            (
                pod["spec"]["nodeName"].text().to_owned(),
                pod["status"]["containerStatuses"][0]["containerID"].text().to_owned(),
            )
        };
        pods.iter().map(|pod| (name(pod).to_owned(), place(pod))).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for host in self.hosts.keys().copied().collect::<Vec<_>>() {
            if std::thread::panicking() {
                eprintln!("--- {host}\n{}", self.journal(host));
            }
            // The pods' cgroups are in no namespace.
            if host.starts_with("node") {
                let _ = self.shell(host, "kelpie down").output();
            }
            self.cut_power(host);
        }
        let _ = self.switch.kill().and_then(|()| self.switch.wait());
    }
}
