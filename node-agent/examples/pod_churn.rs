//! Starts and deletes pods, one at a time, on a cluster that `kelpie up --nodes 1` runs on this machine.
//!
//! It reports how long a start takes, beside what containerd needs alone, and whether anything is left.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, kinds};
use kelpie_client::{Feed, Kubeconfig, Outcome, Subscription, Verb, Write, Writer};
use kelpie_node_agent::local_image;
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};

#[allow(clippy::all, reason = "generated code")]
pub mod cri {
    tonic::include_proto!("runtime.v1");
}

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Containerd = cri::runtime_service_client::RuntimeServiceClient<Channel>;

/// The first pods import the image, make the network and fill the allocator's pools.
const WARM_UP_PODS: usize = 20;
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// Interfaces and mounts go a moment after their containers.
const SETTLE_DELAY: Duration = Duration::from_secs(2);

struct Cluster {
    feed: Feed,
    writer: Writer,
}

impl Cluster {
    /// Returns the time from create to Ready.
    async fn cycle(&mut self, name: &str) -> Result<Duration> {
        let key = Key::new("default", name);
        let pod =
            json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": local_image()}]}});
        let began = Instant::now();
        self.write_and_wait(Write::create(&kinds::POD, "default", pod), &key, Some(true)).await?;
        let took = began.elapsed();
        self.write_and_wait(Write::new(Verb::Delete, &kinds::POD, key.clone(), Value::Null), &key, None).await?;
        Ok(took)
    }

    /// `readiness` is `None` for a pod that is gone.
    async fn write_and_wait(&mut self, write: Write, key: &Key, readiness: Option<bool>) -> Result<()> {
        if let failed @ (Outcome::Refused(_) | Outcome::Unknown) = self.writer.write(write).await {
            return Err(format!("cannot write {key}: {failed:?}").into());
        }
        let waiting =
            async { while self.feed.next().await.view.get::<Pod>(key).map(|pod| pod.is_ready()) != readiness {} };
        Ok(tokio::time::timeout(STEP_TIMEOUT, waiting).await.map_err(|_| format!("{key} is stuck; describe it"))?)
    }
}

async fn connect(socket: PathBuf) -> Option<Containerd> {
    let dial = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { tokio::net::UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://containerd").connect_with_connector(dial).await.ok().map(Containerd::new)
}

/// The same pod without Kelpie. It has no labels, so the agent leaves it alone.
async fn cycle_alone(containerd: &mut Containerd, name: &str) -> Result<Duration> {
    let metadata =
        cri::sandbox_config::Metadata { name: name.into(), uid: name.into(), namespace: "alone".into(), attempt: 0 };
    let sandbox_config = Some(cri::SandboxConfig { metadata: Some(metadata), ..Default::default() });
    let config = Some(cri::ContainerConfig {
        metadata: Some(cri::container_config::Metadata { name: "main".into(), attempt: 0 }),
        image: Some(cri::Id { id: local_image().into() }),
        ..Default::default()
    });
    let began = Instant::now();
    let sandbox = containerd.run_pod_sandbox(cri::RunSandbox { config: sandbox_config.clone() }).await?.into_inner();
    let container =
        containerd.create_container(cri::Create { sandbox_id: sandbox.id.clone(), config, sandbox_config }).await?;
    containerd.start_container(container.into_inner()).await?;
    let took = began.elapsed();
    containerd.stop_pod_sandbox(sandbox.clone()).await?;
    containerd.remove_pod_sandbox(sandbox).await?;
    Ok(took)
}

/// All that pods could leave behind. A program that this machine lacks has nothing to show.
async fn take_stock(node: &Path) -> BTreeMap<&'static str, usize> {
    tokio::time::sleep(SETTLE_DELAY).await;
    let lines = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).current_dir(node).output();
        output.map_or(0, |output| String::from_utf8_lossy(&output.stdout).lines().count())
    };
    let of_containerd =
        || lines("ctr", &["--address=containerd.sock", "--namespace=k8s.io", "containers", "list", "--quiet"]);
    let of_docker = || lines("docker", &["ps", "--all", "--quiet", "--filter=label=kelpie.dev/cluster"]);
    BTreeMap::from([
        ("containers", if node.join("containerd.sock").exists() { of_containerd() } else { of_docker() }),
        ("files", lines("find", &["pods", "logs", "-mindepth", "1"])),
        ("interfaces", lines("ls", &["/sys/class/net"])),
        ("mounts", lines("cat", &["/proc/self/mountinfo"])),
        ("lines of rules", lines("nft", &["list", "ruleset"])),
    ])
}

fn print_agent_size(data_dir: &Path, after_pods: usize) -> Result<()> {
    let process = Path::new("/proc").join(std::fs::read_to_string(data_dir.join("run/agent-0.pid"))?.trim());
    let status = std::fs::read_to_string(process.join("status"))?;
    let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap_or_default().trim();
    println!(
        "after {after_pods} pods the agent holds {heap} and {} open files",
        process.join("fd").read_dir()?.count()
    );
    Ok(())
}

fn print_times(what: &str, mut times: Vec<Duration>) {
    times.sort();
    if let Some(slowest) = times.last() {
        println!("{what}: median {:.0?}, slowest {slowest:.0?}", times[times.len() / 2]);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data_dir, count] = &arguments[..] else { return Err("usage: pod_churn DATA_DIR COUNT".into()) };
    let (data_dir, count) = (Path::new(data_dir), count.parse::<usize>()?);
    let (client, node) = (Kubeconfig::load(&data_dir.join("kubeconfig"))?.client()?, data_dir.join("node-0"));
    let feed = Feed::new(client.clone(), [Subscription::to(&kinds::POD).namespace("default")]);
    let mut cluster = Cluster { feed, writer: Writer::new(client, "pod-churn") };
    let mut containerd = connect(node.join("containerd.sock")).await;
    for index in 0..WARM_UP_PODS.min(count) {
        cluster.cycle(&format!("warm-up-{index}")).await?;
    }
    let before = take_stock(&node).await;
    let (mut through_kelpie, mut alone) = (Vec::new(), Vec::new());
    for index in 0..count {
        if index % 100 == 0 {
            print_agent_size(data_dir, index)?;
        }
        // In turns, so that both meet the same load on the machine.
        through_kelpie.push(cluster.cycle(&format!("churn-{index}")).await?);
        if let Some(containerd) = &mut containerd {
            alone.push(cycle_alone(containerd, &format!("alone-{index}")).await?);
        }
    }
    let after = take_stock(&node).await;
    print_agent_size(data_dir, count)?;
    print_times("create to Ready", through_kelpie);
    print_times("containerd alone", alone);
    println!("before: {before:?}\nafter:  {after:?}");
    if after.iter().any(|(what, left)| *left > before[what]) { Err("something was left behind".into()) } else { Ok(()) }
}
