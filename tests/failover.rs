//! Kills and pauses control-plane services under steady work, and counts what was lost, doubled or evicted.
//!
//! `KELPIE_FAULT_ROUNDS` sets the number of rounds, and `KELPIE_FAULT_SEED` repeats a run's choices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use kelpie_client::{Error, Kubeconfig};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Cluster, MERGE, config_map, deployment, is_ready, name, replica_set, until, wait_for};

const MEMBERS: usize = 3;
const FLAGS: [&str; 3] = ["--members=3", "--node-grace=5s", "--eviction-delay=2s"];
/// Longer than the grace and the eviction delay together, and than the 10 s in which pings find a dead peer.
const PAUSE: Duration = Duration::from_secs(11);
/// After this, a request is left to land or not, and the next goes to another server.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
enum Victim {
    Leading(&'static str),
    Any(&'static str),
}

const VICTIMS: [Victim; 5] = [
    Victim::Leading("store"),
    Victim::Leading("controller-manager"),
    Victim::Any("apiserver"),
    Victim::Any("store"),
    Victim::Any("controller-manager"),
];
/// The hardest cases come first, so that a short run has them. Later rounds are drawn at random.
const FIRST_ROUNDS: [(Victim, Signal); 5] = [
    (VICTIMS[0], Signal::KILL),
    (VICTIMS[1], Signal::KILL),
    (VICTIMS[2], Signal::KILL),
    (VICTIMS[0], Signal::STOP),
    (VICTIMS[1], Signal::STOP),
];

/// Sends each request to the next API server.
struct Servers {
    apis: Vec<Api>,
    turn: AtomicUsize,
}

impl Servers {
    fn of(cluster: &Cluster) -> Self {
        let mut kubeconfig = Kubeconfig::load(&cluster.kubeconfig()).unwrap();
        let apis = kubeconfig.addresses.clone().into_iter().map(|address| {
            kubeconfig.addresses = vec![address];
            Api::new(&kubeconfig)
        });
        Self { apis: apis.collect(), turn: AtomicUsize::new(0) }
    }

    /// `None` unless the request is known to have succeeded.
    fn request(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        let api = &self.apis[self.turn.fetch_add(1, Relaxed) % self.apis.len()];
        let content_type = if method == Method::PATCH { MERGE } else { "application/json" };
        let reply =
            async { tokio::time::timeout(REQUEST_TIMEOUT, api.client.rest(method, path, content_type, body)).await };
        match api.block_on(reply).ok()? {
            Ok(reply) => Some(reply.body),
            Err(Error::Refused(status)) if ![404, 409, 429, 503, 504].contains(&status.code) => {
                panic!("{path}: {status}")
            }
            Err(_) => None,
        }
    }

    fn get(&self, path: &str) -> Option<Value> {
        self.request(Method::GET, path, &Value::Null)
    }

    fn patch(&self, kind: &Kind, name: &str, patch: &Value) -> Option<Value> {
        self.request(Method::PATCH, &kind.path("default", name), patch)
    }
}

/// Counts the work that has been done, and says when to stop.
#[derive(Default)]
struct Work {
    writes: AtomicUsize,
    scalings: [AtomicUsize; 2],
    stop: AtomicBool,
}

impl Work {
    fn wait_for_progress(&self) {
        for counter in self.scalings.iter().chain([&self.writes]) {
            // Two, so that one of them began after this call.
            let wanted = counter.load(Relaxed) + 2;
            until("work to go on", || counter.load(Relaxed) >= wanted || self.stop.load(Relaxed));
        }
    }
}

/// Whichever thread ends first, by panic too, ends the others.
struct StopOnDrop<'a>(&'a Work);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}

/// Returns the objects whose creation was acknowledged, by name.
fn keep_writing(servers: &Servers, work: &Work) -> BTreeMap<String, Value> {
    let (_stop, mut acknowledged) = (StopOnDrop(work), BTreeMap::new());
    for name in (0..).map(|number| format!("write-{number}")).take_while(|_| !work.stop.load(Relaxed)) {
        if let Some(created) = servers.request(Method::POST, &kinds::CONFIG_MAP.path("default", ""), &config_map(&name))
        {
            acknowledged.insert(name, created);
            work.writes.fetch_add(1, Relaxed);
        }
        sleep(Duration::from_millis(50));
    }
    acknowledged
}

/// Scales a ReplicaSet up and down. Its pods carry a finalizer until they have been counted, so no pod can
/// come and go unseen, and there must be exactly as many as the increases add up to.
struct Scaler<'a> {
    servers: &'a Servers,
    name: String,
    replicas: usize,
    asked_for: usize,
    created: BTreeSet<String>,
}

impl<'a> Scaler<'a> {
    fn create(cluster: &Cluster, servers: &'a Servers, name: String) -> Self {
        let mut set = replica_set(&name, 0);
        set["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/counted"]);
        cluster.create(&kinds::REPLICA_SET, &set);
        Self { servers, name, replicas: 0, asked_for: 0, created: BTreeSet::new() }
    }

    fn scale(&mut self, replicas: usize) {
        self.asked_for += replicas.saturating_sub(self.replicas);
        self.replicas = replicas;
        // The version in the patch keeps one that timed out from landing after a later one.
        wait_for("the new size to be stored", || {
            let set = self.servers.get(&kinds::REPLICA_SET.path("default", &self.name))?;
            let version = &set["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}});
            self.servers.patch(&kinds::REPLICA_SET, &self.name, &patch)
        });
        until("the pods to follow", || self.count() == Some(replicas));
        assert_eq!(self.created.len(), self.asked_for, "{}", self.name);
    }

    /// The number of pods that are not terminating.
    fn count(&mut self) -> Option<usize> {
        let list =
            self.servers.get(&format!("{}?labelSelector=app%3D{}", kinds::POD.path("default", ""), self.name))?;
        let pods = list["items"].items();
        self.created.extend(pods.iter().map(|pod| pod["metadata"]["uid"].text().to_owned()));
        assert!(self.created.len() <= self.asked_for, "{} has a surplus or a replaced pod", self.name);
        let (live, terminating): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        for pod in terminating.iter().filter(|pod| !pod["metadata"]["finalizers"].is_null()) {
            self.servers.patch(&kinds::POD, name(pod), &json!({"metadata": {"finalizers": null}}));
        }
        Some(live.len())
    }
}

fn strike(cluster: &Cluster, (victim, signal): (Victim, Signal), random: &mut Rng) {
    let service = match victim {
        Victim::Leading(role) => cluster.leader(role),
        Victim::Any(role) => format!("{role}-{}", random.usize(..MEMBERS)),
    };
    println!("{signal:?} to {service} ({victim:?})");
    if signal == Signal::STOP {
        cluster.signal(&service, Signal::STOP);
        sleep(PAUSE);
        cluster.signal(&service, Signal::CONT);
    } else {
        cluster.hold_down(&service);
        // Sometimes it is back before it is missed, and sometimes it has been replaced by then.
        sleep(Duration::from_millis(random.u64(..3000)));
        cluster.release(&service);
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn faults_lose_no_write_create_no_surplus_pod_and_evict_nothing() {
    let seed = setting("KELPIE_FAULT_SEED").unwrap_or_else(|| fastrand::u64(..));
    let rounds = setting("KELPIE_FAULT_ROUNDS").map_or(FIRST_ROUNDS.len(), |rounds| rounds as usize);
    println!("KELPIE_FAULT_SEED={seed}");
    let (mut random, cluster) = (Rng::with_seed(seed), Cluster::start(&FLAGS));
    cluster.create(&kinds::DEPLOYMENT, &deployment("steady", 6, "app:1"));
    let steady = cluster.settled(6);
    let (servers, work) = (&Servers::of(&cluster), &Work::default());

    let (acknowledged, scalers) = thread::scope(|scope| {
        let stop = StopOnDrop(work);
        let writer = scope.spawn(|| keep_writing(servers, work));
        let scalers = [0, 1].map(|number| {
            let (mut scaler, mut random) =
                (Scaler::create(&cluster, servers, format!("scaled-{number}")), random.fork());
            scope.spawn(move || {
                let _stop = StopOnDrop(work);
                while !work.stop.load(Relaxed) {
                    scaler.scale(if scaler.replicas < 4 { random.usize(4..10) } else { random.usize(..4) });
                    work.scalings[number].fetch_add(1, Relaxed);
                }
                scaler
            })
        });
        for round in (0..rounds).take_while(|_| !work.stop.load(Relaxed)) {
            work.wait_for_progress();
            let drawn =
                (VICTIMS[random.usize(..VICTIMS.len())], if random.bool() { Signal::KILL } else { Signal::STOP });
            strike(&cluster, FIRST_ROUNDS.get(round).copied().unwrap_or(drawn), &mut random);
            cluster.healthy();
        }
        work.wait_for_progress();
        drop(stop);
        (writer.join().unwrap(), scalers.map(|scaler| scaler.join().unwrap()))
    });

    for api in &servers.apis {
        let stored = api.list(&kinds::CONFIG_MAP);
        let stored: BTreeMap<&str, &Value> = stored.iter().map(|object| (name(object), object)).collect();
        for (name, created) in &acknowledged {
            let found = stored.get(name.as_str()).map(|object| (&object["metadata"], &object["data"]));
            assert_eq!(found, Some((&created["metadata"], &created["data"])), "{name} was acknowledged");
        }
    }
    for pod in &steady {
        let now = cluster.get(&kinds::POD, name(pod)).unwrap_or_default();
        assert!(is_ready(&now) && now["metadata"]["uid"] == pod["metadata"]["uid"], "{} was evicted", name(pod));
    }
    let pods: usize = scalers
        .into_iter()
        .map(|mut scaler| wait_for("a last count", || scaler.count().map(|_| scaler.created.len())))
        .sum();
    println!(
        "{rounds} rounds: {} acknowledged writes kept, exactly {pods} pods created, none evicted",
        acknowledged.len()
    );
}
