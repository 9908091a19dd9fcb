//! What is seen of a cluster without its API: whether the application answers, and what the runtimes are running.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use kelpie_api::json::Json;
use kelpie_api::kinds;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::Run;
use super::cluster::{Cluster, Entrance, Role, Service};
use super::history::Sighting;
use super::site::RETRY;
use super::workloads::{DB, WEB, WEB_PORT};

const VISIT_INTERVAL: Duration = Duration::from_millis(100);
const VISIT_TIMEOUT: Duration = Duration::from_secs(1);
/// More than can be waiting at once, so that slow answers do not thin out the requests.
const MAX_OPEN_VISITS: usize = 16;
const SIGHTING_INTERVAL: Duration = Duration::from_secs(1);

/// Sends requests to the Service's pods for ever, unless there are none to answer.
pub async fn visit(run: &Run<'_, impl Cluster>) {
    if !run.site.cluster.layout().has_containers() {
        return;
    }
    let doors = RefCell::new(find_doors(run).await.unwrap_or_default());
    let discovering = async {
        loop {
            // While the API is away, the last answer stands, as it does in the nodes' own rules.
            if let Some(found) = find_doors(run).await {
                doors.replace(found);
            }
            sleep(RETRY).await;
        }
    };
    let ticks = stream::iter(0..).then(async |turn: usize| {
        sleep(VISIT_INTERVAL).await;
        turn
    });
    let visiting = ticks.for_each_concurrent(MAX_OPEN_VISITS, async |turn| {
        let open: Vec<SocketAddr> =
            doors.borrow().iter().filter(|(node, _)| !is_struck(run, node)).map(|(_, address)| *address).collect();
        let began = run.now();
        let served = match open.get(turn % open.len().max(1)) {
            Some(address) => matches!(timeout(VISIT_TIMEOUT, fetch(*address)).await, Ok(Ok(true))),
            None => false,
        };
        run.record.borrow_mut().visits.push((began, served));
    });
    tokio::join!(discovering, visiting);
}

/// The addresses to send requests to. A node port comes with its node, which a load balancer would avoid while it is
/// broken; a pod comes with none, since withdrawing it is the cluster's job.
async fn find_doors(run: &Run<'_, impl Cluster>) -> Option<Vec<(Option<String>, SocketAddr)>> {
    let site = run.site;
    if let Entrance::Nodes(nodes) = &site.cluster.layout().entrance {
        let service = site.ask(async |server| server.get(&site.path(&kinds::SERVICE, WEB)).await).await.ok()?;
        let port = u16::try_from(service["spec"]["ports"][0]["nodePort"].int()).ok()?;
        return Some(nodes.iter().map(|(node, address)| (Some(node.clone()), (*address, port).into())).collect());
    }
    let endpoints = site.ask(async |server| server.get(&site.path(&kinds::ENDPOINTS, WEB)).await).await.ok()?;
    let ready = endpoints["subsets"].items().iter().flat_map(|subset| subset["addresses"].items());
    let addresses = ready.filter_map(|address| address["ip"].text().parse::<IpAddr>().ok());
    Some(addresses.map(|address| (None, (address, WEB_PORT).into())).collect())
}

fn is_struck(run: &Run<impl Cluster>, node: &Option<String>) -> bool {
    let record = run.record.borrow();
    let mut victims = record.strikes.iter().filter(|strike| strike.undone.is_none()).flat_map(|strike| &strike.victims);
    victims.any(|victim| Some(&victim.name) == node.as_ref())
}

async fn fetch(address: SocketAddr) -> std::io::Result<bool> {
    let (mut stream, mut start) = (TcpStream::connect(address).await?, [0; 12]);
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    stream.read_exact(&mut start).await?;
    Ok(start.ends_with(b" 200"))
}

/// Notes for ever which of the StatefulSet's containers are running, unless nodes are simulated.
pub async fn sight_containers(run: &Run<'_, impl Cluster>) {
    let (cluster, prefix) = (run.site.cluster, format!("{DB}-"));
    let look_at = async |node: &Service| {
        loop {
            let began = run.now();
            // The runtime of a node that is dead or frozen does not answer.
            if let Ok(mut containers) = cluster.containers(node).await {
                containers.retain(|it| it.serving && it.namespace == run.site.namespace && it.pod.starts_with(&prefix));
                let sighting = Sighting { node: node.name.as_str().into(), began, ended: run.now(), containers };
                run.record.borrow_mut().sightings.push(sighting);
            }
            sleep(SIGHTING_INTERVAL).await;
        }
    };
    if cluster.layout().has_containers() {
        join_all(cluster.layout().all(Role::Node).into_iter().map(look_at)).await;
    }
}
