//! A chaos run: keep a cluster busy, break it as a seed says, and judge what its users were told.
//!
//! Recording and judging are kept apart. While the `faults` of a `schedule` strike, `workloads` keep the controllers
//! busy, and `clients`, `watchers` and `onlookers` write down a `history`. Once the cluster has been left to `settle`,
//! the `checks` read that history. They are pure functions, so each is tested on histories that break its promise.

mod checks;
mod clients;
mod cluster;
mod faults;
mod history;
mod journal;
mod onlookers;
mod report;
mod schedule;
mod settle;
mod site;
mod watchers;
mod workloads;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use kelpie_api::kinds;
use kelpie_client::Kubeconfig;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub use self::cluster::{Action, Cluster, Container, Entrance, Layout, Role, Service};
use self::faults::Strike;
use self::history::{Answer, Call, Sighting, Stream};
pub use self::report::Report;
use self::settle::Ending;
use self::site::Site;
use self::watchers::Watcher;

const TALLY_SECONDS: u64 = 10;

/// How a run is getting on.
pub enum News<'a> {
    Stage(&'a str),
    /// Of the time for faults.
    Elapsed(Duration),
    Line(&'a str),
}

pub struct Options {
    pub seed: u64,
    /// How long faults go on.
    pub duration: Duration,
    /// How long the cluster may take to come to rest, before the faults and after them.
    pub patience: Duration,
    pub actions: Vec<Action>,
    pub roles: Vec<Role>,
}

/// Returns with every fault undone, also on an error, and soon after `stop`.
pub async fn run(
    cluster: &impl Cluster,
    kubeconfig: &Kubeconfig,
    options: &Options,
    stop: &CancellationToken,
    tell: &dyn Fn(News),
) -> Result<Report> {
    let layout = cluster.layout();
    ensure!(!layout.all(Role::Node).is_empty(), "the cluster has no node to run the workloads on");
    let site = Site::new(cluster, kubeconfig, options.patience, tell)?;
    site.begin(&format!("Starting the workloads in the namespace {}.", site.namespace));
    let report = match stop.run_until_cancelled(prepare(&site)).await {
        Some(Ok(watchers)) => observe(&site, watchers, options, stop).await,
        Some(Err(error)) => Err(error),
        None => Ok(Report::of(options, layout, Record::default(), None)),
    };
    if !report.as_ref().is_ok_and(|report| !report.interrupted) {
        site.abandon().await;
    }
    report
}

async fn prepare(site: &Site<'_, impl Cluster>) -> Result<[Vec<Watcher>; 3]> {
    workloads::create(site).await?;
    settle::warm_up(site).await?;
    Ok([
        Watcher::start_all(site, &kinds::CONFIG_MAP).await?,
        Watcher::start_all(site, &kinds::POD).await?,
        Watcher::start_all(site, &kinds::REPLICA_SET).await?,
    ])
}

async fn observe(
    site: &Site<'_, impl Cluster>,
    watchers: [Vec<Watcher>; 3],
    options: &Options,
    stop: &CancellationToken,
) -> Result<Report> {
    let run = Run { site, started: Instant::now(), record: RefCell::default() };
    let all: Vec<&Watcher> = watchers.iter().flatten().collect();
    let mut random = Rng::with_seed(options.seed);
    let watching = join_all(all.iter().map(|watcher| watcher.follow(&run, random.fork())));
    let acting = async {
        run.disturb(options, stop, random).await?;
        anyhow::Ok(stop.run_until_cancelled(settle::finish(site, &all)).await)
    };
    let ending = tokio::select! {
        ending = acting => ending?,
        _ = async { tokio::join!(watching, onlookers::sight_containers(&run)) } => unreachable!("watchers never end"),
    };
    let mut record = run.record.into_inner();
    [record.config_maps, record.pods, record.replica_sets] =
        watchers.map(|watchers| watchers.into_iter().map(Watcher::into_stream).collect());
    let ending: Option<Ending> = match ending {
        Some(ending) => stop.run_until_cancelled(settle::tear_down(site, ending)).await,
        None => None,
    };
    Ok(Report::of(options, site.cluster.layout(), record, ending))
}

/// All that is written down while faults strike.
#[derive(Default)]
struct Record {
    strikes: Vec<Strike>,
    calls: Vec<Call>,
    /// Requests to the application: when each began, and whether it was served.
    visits: Vec<(Duration, bool)>,
    sightings: Vec<Sighting>,
    config_maps: Vec<Stream>,
    pods: Vec<Stream>,
    replica_sets: Vec<Stream>,
}

/// The parts of a run are futures of one task, so their times are of one clock, and in the order of their effects.
struct Run<'a, C> {
    site: &'a Site<'a, C>,
    started: Instant,
    record: RefCell<Record>,
}

impl<C: Cluster> Run<'_, C> {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn say(&self, what: &str) {
        self.site.say(&format!("{:>7.1} s  {what}", self.now().as_secs_f64()));
    }

    /// Keeps the cluster busy until the last fault is undone.
    async fn disturb(&self, options: &Options, stop: &CancellationToken, mut random: Rng) -> Result<()> {
        let calm = stop.child_token();
        let faults = async {
            let _over = calm.clone().drop_guard();
            faults::inflict(self, options, &calm).await
        };
        // A client must see its last call out, since the history needs it. The others can be dropped.
        let clients = clients::keep_calling(self, random.fork(), &calm);
        let work = async {
            tokio::join!(workloads::keep_changing(self.site, random), onlookers::visit(self), self.show_progress())
        };
        tokio::join!(faults, clients, calm.run_until_cancelled(work)).0
    }

    async fn show_progress(&self) {
        for second in 1.. {
            sleep_until(self.started + Duration::from_secs(second)).await;
            (self.site.tell)(News::Elapsed(self.now()));
            if second % TALLY_SECONDS != 0 {
                continue;
            }
            let Record { calls, visits, .. } = &*self.record.borrow();
            let unanswered = calls.iter().filter(|call| call.answer == Answer::Unknown).count();
            let mut line = format!("so far {} API requests, {unanswered} failed", calls.len());
            if !visits.is_empty() {
                let failed = visits.iter().filter(|(_, served)| !served).count();
                line += &format!("; {} to the application, {failed} failed", visits.len());
            }
            self.say(&line);
        }
    }
}
