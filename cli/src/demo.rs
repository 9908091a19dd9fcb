//! `kelpie demo`: a scratch cluster is given work, is broken, and heals. Every time shown is measured.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use kelpie_api::node::Node;
use kelpie_api::pod::Pod;
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Feed, Outcome, Ref, Subscription, View, Write, Writer};
use kelpie_node_agent::RuntimeKind;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::folder::Folder;
use crate::up::{self, Cluster, RuntimeChoice};
use crate::{chaos, down, process};

const REPLICAS: usize = 3;
const PORT: u16 = 8080;
const STEP_TIMEOUT: Duration = Duration::from_secs(120);
/// A container counts as ready once it has started, which is a moment before its server listens.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_RETRY: Duration = Duration::from_millis(20);
const MAX_PAGE_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// What runs the pods.
    #[arg(long, env = "KELPIE_RUNTIME", default_value = "auto")]
    runtime: RuntimeChoice,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = process::stop_signal()?;
    let scratch = tempfile::Builder::new().prefix("kelpie-demo-").tempdir().context("cannot make a scratch folder")?;
    let runtime = args.runtime.to_possible_value().context("the runtime has no name")?;
    let flags =
        ["up", "--port=0", "--members=1", "--nodes=3", "--isolated", "--runtime", runtime.get_name(), "--data-dir"];
    let flags = up::Args::try_parse_from(flags.map(OsStr::new).into_iter().chain([scratch.path().as_os_str()]))?;

    println!("1. Start a cluster");
    let started = Instant::now();
    let told = match Cluster::start(&flags, &stop).await {
        Ok(Some(cluster)) => {
            report(started, &format!("ready: {}", cluster.summary));
            let told = stop.run_until_cancelled(Tour::new(&cluster).tell()).await;
            cluster.stop().await.and(told.context("interrupted").flatten())
        }
        Ok(None) => Err(anyhow::anyhow!("interrupted")),
        Err(error) => Err(error),
    };

    if Folder::is_at(scratch.path()) {
        println!("\nCleaning up");
        down::remove_containers(&Folder::open(scratch.path())?).await?;
    }
    told.inspect(|()| println!("Done. `kelpie up` starts a cluster to keep."))
}

fn report(since: Instant, what: &str) {
    println!("   {:>7.3} s  {what}", since.elapsed().as_secs_f64());
}

struct Tour<'a> {
    cluster: &'a Cluster,
    writer: Writer,
    feed: Feed,
    view: View,
}

impl<'a> Tour<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let watched = [Subscription::to(&kinds::POD).namespace("default"), Subscription::to(&kinds::NODE)];
        let (writer, feed) =
            (Writer::new(cluster.client.clone(), "kelpie"), Feed::new(cluster.client.clone(), watched));
        Self { cluster, writer, feed, view: View::default() }
    }

    async fn tell(mut self) -> Result<()> {
        println!("\n2. Deploy {REPLICAS} replicas of a web server");
        self.deploy("v1").await?;
        self.kill_a_pod().await?;
        self.kill_a_node().await?;
        println!("\n5. Roll out a new version, one pod at a time");
        self.deploy("v2").await
    }

    async fn deploy(&mut self, version: &str) -> Result<()> {
        let started = Instant::now();
        let container = json!({"name": "web", "image": kelpie_node_agent::local_image(), "args": ["serve", PORT.to_string(), version]});
        let template =
            json!({"metadata": {"labels": {"app": "web", "version": version}}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        let deployment = json!({"metadata": {"name": "web"}, "spec": spec});
        self.write(Write::apply(&kinds::DEPLOYMENT, Key::new("default", "web"), deployment)).await?;
        let is_current = |pod: Ref<Pod>| pod.meta.labels.get("version") == Some(version);
        self.until(started, &format!("{REPLICAS} pods of {version} are ready, and no others are left"), |view| {
            serving(view).count() == REPLICAS && view.list::<Pod>().all(is_current)
        })
        .await?;
        self.show_pods().await
    }

    async fn kill_a_pod(&mut self) -> Result<()> {
        let victim = serving(&self.view).next().context("no pod is serving")?.object.clone();
        println!("\n3. Kill the pod {}", victim.meta.name);
        let before: BTreeSet<Name> = self.view.list::<Pod>().map(|pod| pod.meta.uid.clone()).collect();
        let started = Instant::now();
        self.write(Write::delete(&victim).grace_seconds(0)).await?;
        let is_replacement = |pod: Ref<Pod>| !before.contains(&pod.meta.uid) && !pod.spec.node_name.is_empty();
        self.until(started, "its replacement has a node", |view| view.list::<Pod>().any(is_replacement)).await?;
        self.until(started, "healed: all replicas are ready", |view| serving(view).count() == REPLICAS).await?;
        self.show_pods().await
    }

    async fn kill_a_node(&mut self) -> Result<()> {
        let node = serving(&self.view).next().context("no pod is serving")?.spec.node_name.clone();
        println!("\n4. Cut the power of {node}. It has 5 s to show life, and its pods 10 s more");
        let (folder, key, started) = (&self.cluster.folder, Key::cluster(node.clone()), Instant::now());
        chaos::kill_node(folder, &node).await?;
        let is_ready = |view: &View| view.get::<Node>(&key).is_some_and(|node| node.is_ready());
        self.until(started, &format!("{node} is not ready"), |view| !is_ready(view)).await?;
        self.until(started, "healed: all replicas are ready on other nodes", |view| {
            serving(view).filter(|pod| pod.spec.node_name != node).count() == REPLICAS
        })
        .await?;
        self.show_pods().await?;

        chaos::revive_node(folder, &node).await?;
        self.until(started, &format!("{node} has its power back, and has cleared away its old pods"), |view| {
            is_ready(view) && view.list::<Pod>().count() == REPLICAS
        })
        .await
    }

    async fn write(&self, write: Write) -> Result<()> {
        match self.writer.write(write).await {
            Outcome::Done { .. } => Ok(()),
            Outcome::Refused(status) => Err(status.into()),
            Outcome::Unknown => bail!("the API server did not answer"),
        }
    }

    async fn until(&mut self, started: Instant, what: &str, holds: impl Fn(&View) -> bool) -> Result<()> {
        let waiting = async {
            while !holds(&self.view) {
                self.view = self.feed.next().await.view;
            }
        };
        let waited = tokio::time::timeout(STEP_TIMEOUT, waiting).await;
        waited.ok().with_context(|| format!("this did not happen within {STEP_TIMEOUT:?}: {what}"))?;
        report(started, what);
        Ok(())
    }

    async fn show_pods(&self) -> Result<()> {
        for pod in serving(&self.view) {
            let (name, node, address) = (&pod.meta.name, &pod.spec.node_name, &pod.status.pod_ip);
            if self.cluster.runtime == RuntimeKind::Simulated {
                println!("{:14}{name} on {node} (simulated)", "");
            } else {
                println!("{:14}{node}  http://{address}:{PORT} answers {:?}", "", fetch(address).await?);
            }
        }
        Ok(())
    }
}

fn serving(view: &View) -> impl Iterator<Item = Ref<'_, Pod>> {
    view.list::<Pod>().filter(|pod| pod.is_active(pod.meta) && pod.is_ready())
}

async fn fetch(address: &str) -> Result<String> {
    let fetching = async {
        let mut stream = loop {
            match TcpStream::connect((address, PORT)).await {
                Ok(stream) => break stream,
                Err(_) => tokio::time::sleep(FETCH_RETRY).await,
            }
        };
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        let mut reply = String::new();
        stream.take(MAX_PAGE_BYTES).read_to_string(&mut reply).await?;
        Ok(reply.split_once("\r\n\r\n").context("the reply is not HTTP")?.1.trim().to_owned())
    };
    let page: Result<String> =
        tokio::time::timeout(FETCH_TIMEOUT, fetching).await.unwrap_or_else(|late| Err(late.into()));
    page.with_context(|| format!("cannot fetch a page from the pod at {address}"))
}
