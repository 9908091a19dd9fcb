//! The objects that every cluster has, and this server's place among the `kubernetes` Service's endpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind, Status, kinds};
use kelpie_proto::Pulse;
use serde_json::{Value, json};

use crate::access::{self, User};
use crate::admission::system_priority_classes;
use crate::cache::{self, Snapshot, TableName};
use crate::server::{Server, Target};
use crate::write::{Action, Caller, Draft, Write, new_uid};

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
pub const MANAGER: &str = "kelpie-apiserver";
const SERVICE: &str = "kubernetes";
const SLICE_LABEL: &str = "kubernetes.io/service-name";
const SKIP_MIRROR_LABEL: &str = "endpointslice.kubernetes.io/skip-mirror";
/// How often a server shows that it lives, restores what somebody has deleted, and looks for new store members.
const INTERVAL: Duration = Duration::from_secs(3);
/// A server that is silent for this long is taken out of the endpoints by the others.
const MAX_SILENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Never returns.
pub async fn maintain(server: &Server, advertise: SocketAddr) {
    let mut reported = None;
    loop {
        let outcome = pass(server, advertise).await;
        match &outcome {
            Ok(()) => server.bootstrapped.cancel(),
            Err(_) if outcome.as_ref().err() == reported.as_ref() => {}
            Err(status) => tracing::warn!(%status, "cannot yet ensure the cluster's built-in objects"),
        }
        reported = outcome.err();
        // If the store does not answer, the next pass says so.
        let _ = server.link.members().await;
        Pulse::of_machine().tick(if server.bootstrapped.is_cancelled() { INTERVAL } else { RETRY_PAUSE }).await;
    }
}

async fn pass(server: &Server, advertise: SocketAddr) -> Result<(), Status> {
    let namespaces = NAMESPACES.map(|name| (kinds::NAMESPACE, json!({"metadata": {"name": name}})));
    let service = json!({
        "metadata": {"name": SERVICE, "namespace": "default", "labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"clusterIP": server.service_range.hosts().next(), "ports": [{"name": "https", "port": 443, "targetPort": advertise.port()}]}});
    let mut objects: Vec<_> = namespaces.into_iter().chain([(kinds::SERVICE, service)]).collect();
    if !server.bootstrapped.is_cancelled() {
        objects.extend(access::bootstrap::objects().into_iter().chain(system_priority_classes()));
    }
    restore(server, objects).await?;
    publish_endpoints(server, advertise).await
}

/// The API servers that are running.
pub fn apiservers(snapshot: &Snapshot) -> Vec<SocketAddr> {
    let endpoints = snapshot.get(&kinds::ENDPOINTS, "default", SERVICE).map(|endpoints| endpoints.lean_value());
    endpoints.iter().flat_map(addresses).collect()
}

/// Creates what is missing, and gives roles and bindings back what they have lost.
async fn restore(server: &Server, objects: Vec<(Kind, Value)>) -> Result<(), Status> {
    let snapshot = server.recent().await?;
    let mend = |(kind, object): &(Kind, Value)| {
        let (namespace, name) = (object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
        let Some(stored) = snapshot.get(kind, namespace, name) else {
            return Some(Write::json(Target::of(kind, namespace, ""), Action::Create, object));
        };
        let repaired =
            (kind.group == kinds::ROLE.group).then(|| access::bootstrap::repair(&stored.lean_value(), object))??;
        Some(Write::json(Target::of(kind, namespace, name), Action::Update, &repaired))
    };
    let writes: Vec<Write> = objects.iter().filter_map(mend).collect();
    let caller =
        Caller { user: Arc::new(User::loopback()), manager: MANAGER.to_owned(), controller: None, fence: None };
    let mut refusals = server.write(&caller, &writes).await?.into_iter().filter_map(|outcome| outcome.result.err());
    // Another server may have been quicker. A full store must still get an API through which to empty it.
    refusals.find(|status| !matches!(status.code, 409 | 507)).map_or(Ok(()), Err)
}

async fn publish_endpoints(server: &Server, advertise: SocketAddr) -> Result<(), Status> {
    let mut draft = Draft::new(server.recent().await?);
    let current = draft.depend(&kinds::ENDPOINTS, "default", SERVICE).map(|endpoints| endpoints.lean_value());
    let listed: BTreeSet<SocketAddr> = current.iter().flat_map(addresses).collect();
    let beat_key = |address: &SocketAddr| format!("apiserver/{address}");
    let silences = server.link.beat(vec![beat_key(&advertise)], listed.iter().map(beat_key).collect()).await?;
    let living = listed.iter().zip(silences).filter(|(_, silence)| *silence < MAX_SILENCE).map(|(address, _)| *address);
    let living: BTreeSet<SocketAddr> = living.chain([advertise]).collect();
    let subsets = subsets(&living);
    // A slice has one set of ports, so there is one for each subset.
    for index in 0.. {
        let name = if index == 0 { SERVICE.to_owned() } else { format!("{SERVICE}-{index}") };
        match subsets.get(index) {
            Some(subset) => publish(&mut draft, &kinds::ENDPOINT_SLICE, &name, (SLICE_LABEL, SERVICE), &slice(subset))?,
            None if draft.depend(&kinds::ENDPOINT_SLICE, "default", &name).is_none() => break,
            None => draft.remove(TableName::of(&kinds::ENDPOINT_SLICE).store_key(&Key::new("default", name))),
        }
    }
    publish(&mut draft, &kinds::ENDPOINTS, SERVICE, (SKIP_MIRROR_LABEL, "true"), &json!({"subsets": subsets}))?;
    let transaction = draft.into_transaction();
    // If another server has just written them, the next pass adds this one.
    if transaction.operations.is_empty() {
        Ok(())
    } else {
        server.link.commit(vec![transaction], &User::loopback().name, MANAGER).await.map(drop)
    }
}

/// Gives an object a label and some top-level fields, unless it has them. It goes straight to the store,
/// since validation would refuse the loopback address of a cluster on one machine.
fn publish(
    draft: &mut Draft,
    kind: &Kind,
    name: &str,
    (key, label): (&str, &str),
    fields: &Value,
) -> Result<(), Status> {
    let current = draft.depend(kind, "default", name).map(|object| object.lean_value());
    let mut wanted = current.clone().unwrap_or_else(|| {
        let created = Time::from(Timestamp::now());
        json!({"kind": kind.kind, "apiVersion": kind.api_version(),
            "metadata": {"name": name, "namespace": "default", "uid": new_uid(), "creationTimestamp": created}})
    });
    *wanted.member_mut("metadata").member_mut("labels").member_mut(key) = json!(label);
    wanted.object_mut().extend(fields.entries().map(|(field, value)| (field.clone(), value.clone())));
    if current.as_ref() != Some(&wanted) {
        draft.put(&TableName::of(kind), &Key::new("default", name), cache::encode(&wanted)?);
    }
    Ok(())
}

fn slice(subset: &Value) -> Value {
    let addresses = subset["addresses"].items();
    let family = if addresses.iter().any(|address| address["ip"].text().contains(':')) { "IPv6" } else { "IPv4" };
    let endpoint = |address: &Value| json!({"addresses": [address["ip"]], "conditions": {"ready": true}});
    json!({"addressType": family, "endpoints": addresses.iter().map(endpoint).collect::<Value>(), "ports": subset["ports"]})
}

fn addresses(endpoints: &Value) -> impl Iterator<Item = SocketAddr> {
    endpoints["subsets"].items().iter().flat_map(|subset| {
        let port = u16::try_from(subset["ports"][0]["port"].int()).ok();
        subset["addresses"]
            .items()
            .iter()
            .filter_map(move |address| Some(SocketAddr::new(address["ip"].text().parse().ok()?, port?)))
    })
}

/// One for each port, since several servers on one machine differ only in that.
fn subsets(servers: &BTreeSet<SocketAddr>) -> Value {
    let mut by_port = BTreeMap::<u16, Vec<Value>>::new();
    for server in servers {
        by_port.entry(server.port()).or_default().push(json!({"ip": server.ip()}));
    }
    let subset = |(port, addresses)| json!({"addresses": addresses, "ports": [{"name": "https", "port": port, "protocol": "TCP"}]});
    by_port.into_iter().map(subset).collect()
}
