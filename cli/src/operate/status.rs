//! `kelpie status`: the store's leader, lag and size, and the health of each service.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_client::Client;
use kelpie_proto::identity;
use serde::Serialize;
use serde_json::Value;

use super::store::{HEALTHY, Member, StoreArgs, Survey, members_table};
use super::{size, table};
use crate::exit::Failure;
use crate::folder::{Folder, node_name};
use crate::output::{Format, OutputArgs};
use crate::process;
use crate::up::Role;

/// A paused server takes the connection and never answers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
pub const LEADER_LEASE: (&str, &str) = ("kube-system", "kelpie-controller-manager");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// `healthy`; `degraded` if it serves with something amiss; or `unavailable`.
    health: &'static str,
    store: StoreReport,
    controller_leader: Option<String>,
    services: Vec<Service>,
    nodes: Option<NodeCount>,
}

#[derive(Serialize)]
struct NodeCount {
    ready: usize,
    total: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct StoreReport {
    leader: Option<u64>,
    term: u64,
    revision: u64,
    keys: u64,
    used_bytes: u64,
    quota_bytes: u64,
    members: Vec<Member>,
}

#[derive(Serialize)]
struct Service {
    name: String,
    #[serde(skip)]
    role: Role,
    pid: Option<i32>,
    health: &'static str,
    detail: String,
}

pub async fn run(args: Args) -> Result<()> {
    let store = args.store.find()?;
    let services = async {
        match &store.folder {
            Some(folder) if store.stopped_folder()?.is_none() => services(folder).await,
            _ => Ok(Default::default()),
        }
    };
    let (survey, services) = tokio::join!(store.survey(), services);
    let (survey, (mut services, controller_leader, nodes)) = (survey?, services?);
    if store.folder.is_none() {
        survey.best()?;
    }
    let store_report = StoreReport::of(&survey);
    let record = store.folder.as_ref().map(Folder::record).transpose()?;
    for (index, service) in (0..).zip(&mut services).filter(|(_, service)| service.role == Role::Store) {
        let id = record.as_ref().map_or(index.into(), |record| record.member_id(index));
        let member = store_report.members.iter().find(|member| member.id == id);
        service.judge(member.map_or("not a member", |member| member.health));
    }

    let mut apiservers = services.iter().filter(|service| service.role == Role::Apiserver);
    let serves = store.folder.is_none() || apiservers.any(|service| service.health == HEALTHY);
    let mut healths =
        services.iter().map(|service| service.health).chain(store_report.members.iter().map(|member| member.health));
    let led = match &record {
        Some(record) if record.server.is_some() => controller_leader.is_some(),
        Some(_) => services.iter().any(|service| Some(&service.name) == controller_leader.as_ref()),
        None => true,
    };
    let health = match store_report.leader {
        Some(_) if healths.all(|health| health == HEALTHY) && led && !store_report.is_full() => HEALTHY,
        Some(_) if serves => "degraded",
        _ => "unavailable",
    };
    let report = Report { health, store: store_report, controller_leader, services, nodes };
    match args.output.output {
        Format::Json => println!("{:#}", serde_json::to_value(&report)?),
        Format::Text => report.print(),
    }
    ensure!(
        report.store.leader.is_some(),
        Failure::Unavailable.because(
            "the store has no leader; start more than half of its members, or if their data is lost, run \
             `kelpie backup --without-quorum` and `kelpie restore`"
        )
    );
    ensure!(serves, Failure::Unavailable.because("no API server is ready; see their logs in the data folder"));
    Ok(())
}

impl StoreReport {
    fn of(survey: &Survey) -> Self {
        let Ok(best) = survey.best().map(|best| &best.status) else { return Self::default() };
        Self {
            leader: survey.leader().map(|leader| leader.id),
            term: best.term,
            revision: best.revision,
            keys: best.keys,
            used_bytes: best.used_bytes,
            quota_bytes: best.quota_bytes,
            members: survey.members(),
        }
    }

    /// Writes are refused a little below the quota, as soon as one does not fit.
    fn is_full(&self) -> bool {
        self.used_bytes >= self.quota_bytes - self.quota_bytes / 20
    }
}

impl Report {
    fn print(&self) {
        let store = &self.store;
        println!("Cluster: {}", self.health);
        if let Some(NodeCount { ready, total }) = self.nodes {
            println!("Nodes:   {ready} of {total} ready");
        }
        if !store.members.is_empty() {
            let leader =
                store.leader.map_or("no leader".to_owned(), |id| format!("leader {id} in term {}", store.term));
            let (used, quota) = (size(store.used_bytes), size(store.quota_bytes));
            let warning = if store.is_full() { " (nearly full)" } else { "" };
            println!(
                "Store:   {leader}, revision {}, {} keys, {used} of a quota of {quota}{warning}",
                store.revision, store.keys
            );
            println!("\n{}", members_table(&store.members));
        }
        if !self.services.is_empty() {
            let rows = self.services.iter().map(|Service { name, pid, health, detail, .. }| {
                [name.clone(), pid.map_or("-".to_owned(), |pid| pid.to_string()), (*health).to_owned(), detail.clone()]
            });
            println!("\n{}", table(["SERVICE", "PID", "HEALTH", "DETAIL"], rows));
        }
    }
}

impl Service {
    /// As far as its process shows.
    fn observe(folder: &Folder, role: Role, index: u16) -> Self {
        let name = role.name(index);
        let pid = process::read_pid(&folder.pid_file(&name)).filter(|pid| process::works_in(*pid, folder.root()));
        let pid = pid.map(|pid| pid.as_raw_nonzero().get());
        let is_paused = |pid| {
            std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("State:\tT"))
        };
        let (health, detail) = match pid {
            None if folder.hold_file(&name).exists() => ("held down", String::new()),
            None => ("down", format!("see {}", folder.log_file(&name).display())),
            Some(pid) if is_paused(pid) => ("paused", String::new()),
            Some(_) => (HEALTHY, String::new()),
        };
        Self { name, role, pid, health, detail }
    }

    /// A fault of the process explains more than any that follows from it.
    fn judge(&mut self, health: &'static str) {
        if self.health == HEALTHY {
            self.health = health;
        }
    }

    fn describe(&mut self, detail: String) {
        if self.detail.is_empty() {
            self.detail = detail;
        }
    }
}

/// Every service that runs from a folder, store members first; the leading controller-manager; and all nodes.
async fn services(folder: &Folder) -> Result<(Vec<Service>, Option<String>, Option<NodeCount>)> {
    let record = folder.record()?;
    let addresses = record.apiservers();
    let (members, nodes) = (addresses.len() as u16, record.nodes.unwrap_or_default());
    let admin = folder.authority()?.issue(identity::ADMIN_USER, Some(identity::MASTERS_GROUP), &[])?;
    let clients = addresses.chunks(1).map(|address| Client::new(address, &admin)).collect::<Result<Vec<_>, _>>()?;
    let ready = join_all(clients.iter().map(async |client| get(client, "/readyz").await.is_ok())).await;

    let (mut leader, mut node_list) = (None, Value::Null);
    if let Some((client, _)) = clients.iter().zip(&ready).find(|(_, ready)| **ready) {
        let paths = (kinds::LEASE.path(LEADER_LEASE.0, LEADER_LEASE.1), kinds::NODE.path("", ""));
        let (lease, listed) = tokio::join!(get(client, &paths.0), get(client, &paths.1));
        leader = lease.ok().and_then(|lease| Some(lease["spec"]["holderIdentity"].as_str()?.to_owned()));
        node_list = listed.unwrap_or_default();
    }

    let roles =
        [(Role::Store, members), (Role::Apiserver, members), (Role::ControllerManager, members), (Role::Agent, nodes)];
    let all = roles.into_iter().flat_map(|(role, count)| (0..count).map(move |index| (role, index)));
    let services = all.map(|(role, index)| {
        let mut service = Service::observe(folder, role, index);
        match role {
            Role::Store => {}
            Role::Apiserver => {
                service.judge(if ready[usize::from(index)] { HEALTHY } else { "not ready" });
                service.describe(format!("https://{}", addresses[usize::from(index)]));
            }
            Role::ControllerManager => {
                let name = record.server.as_ref().map_or(&service.name, |server| &server.name);
                let part = leader.as_ref().map(|leader| if leader == name { "leader" } else { "standby" });
                service.describe(part.unwrap_or_default().to_owned());
            }
            Role::Agent => {
                service.judge(node_health(&node_list, &node_name(index)));
                service.describe(node_name(index));
            }
        }
        service
    });
    let count =
        |all: &Vec<Value>| NodeCount { ready: all.iter().filter(|node| is_ready(node)).count(), total: all.len() };
    Ok((services.collect(), leader, node_list["items"].as_array().map(count)))
}

fn is_ready(node: &Value) -> bool {
    node["status"]["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn node_health(node_list: &Value, name: &str) -> &'static str {
    let node = node_list["items"].items().iter().find(|node| node["metadata"]["name"] == name);
    match node.is_some_and(is_ready) {
        true => HEALTHY,
        false if node_list.is_null() => "unknown",
        false => "not ready",
    }
}

async fn get(client: &Client, path: &str) -> Result<Value> {
    let reply = tokio::time::timeout(PROBE_TIMEOUT, client.rest(Method::GET, path, "", &Value::Null)).await;
    Ok(reply.map_err(|_| anyhow!("no answer"))??.body)
}
