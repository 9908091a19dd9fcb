//! Faults in the compose cluster. A node is a container, and is killed or frozen whole. A server's services are
//! processes in one container, and are signalled one by one. A partition is a table of nftables rules.

mod docker;

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use kelpie_client::Kubeconfig;
use kelpie_lab::chaos::{Action, Cluster, Container, Entrance, Layout, Role, Service};
use kelpie_node_agent::RuntimeKind;
use kelpie_proto::identity;
use kelpie_proto::pki::Authority;
use tokio::sync::Mutex;

use self::docker::{Machine, docker};
use super::control_plane::ControlPlane;
use super::local;
use crate::exit::Failure;

const API_PORT: u16 = 6443;
const STORE_PORT: u16 = 7443;

const READ: &str = r#"cat "$KELPIE_DATA_DIR/$1""#;
/// These scripts take a role. A server's supervisor keeps the same files as that of `kelpie up`.
const KILL: &str = r#"cd "$KELPIE_DATA_DIR/run"; : >"$1-0.hold"; kill -KILL $(cat "$1-0.pid") || true"#;
const RELEASE: &str = r#"rm -f "$KELPIE_DATA_DIR/run/$1-0.hold""#;
const PAUSE: &str = r#"cd "$KELPIE_DATA_DIR/run"; until [ -e "$1-0.pid" ] || [ -e "$1-0.hold" ]; do sleep 0.1; done
    kill -STOP $(cat "$1-0.pid")"#;
const RESUME: &str = r#"kill -CONT $(cat "$KELPIE_DATA_DIR/run/$1-0.pid") || true"#;

pub struct Compose {
    servers: Vec<Machine>,
    /// Docker cannot freeze a container reliably while a command is entering it, so they take turns.
    nodes: Vec<Mutex<Machine>>,
    layout: Layout,
    pub control_plane: ControlPlane,
}

impl Compose {
    pub async fn find(project: &str) -> Result<Self> {
        let (servers, mut nodes): (Vec<_>, Vec<_>) =
            docker::machines(project).await?.into_iter().partition(|it| it.name.starts_with("server-"));
        nodes.retain(|machine| machine.name.starts_with("node-"));
        let unavailable = |why: &str| {
            Failure::Unavailable.because(format!("the compose project {project:?} {why}; run `deploy/compose up`"))
        };
        let first = servers.first().ok_or_else(|| unavailable("has no Kelpie servers"))?;
        let addresses = |port| {
            let address = |server: &Machine| Some(SocketAddr::new(server.address?, port).to_string());
            servers.iter().map(address).collect::<Option<Vec<_>>>().ok_or_else(|| unavailable("has a stopped server"))
        };
        let (apiservers, stores) = (addresses(API_PORT)?, addresses(STORE_PORT)?);
        let read =
            async |file| first.shell(READ, &[file]).await.with_context(|| format!("cannot read a server's {file}"));
        let (kubeconfig, certificate_pem, key_pem) =
            tokio::try_join!(read("kubeconfig"), read("pki/ca.crt"), read("pki/ca.key"))?;
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(kubeconfig.as_bytes())?;
        let mut kubeconfig = Kubeconfig::load(file.path())?;
        (kubeconfig.addresses, kubeconfig.server_name) = (apiservers, Some(identity::APISERVER_HOST.to_owned()));
        let peer =
            Authority { certificate_pem, key_pem }.issue(identity::ADMIN_USER, Some(identity::SERVERS_GROUP), &[])?;
        let managers = servers.iter().map(|server| server.name.clone()).collect();
        Ok(Self {
            control_plane: ControlPlane::new(kubeconfig, &stores, &peer, managers)?,
            layout: layout(project, &servers, &nodes),
            nodes: nodes.into_iter().map(Mutex::new).collect(),
            servers,
        })
    }
}

fn layout(project: &str, servers: &[Machine], nodes: &[Machine]) -> Layout {
    let of_role = |role: Role| {
        let machines = (0..).zip(if role == Role::Node { nodes } else { servers });
        machines.map(move |(index, it)| Service { role, name: it.name.replacen("server", role.name(), 1), index })
    };
    Layout {
        summary: format!("the compose project {project}, of {} servers and {} nodes", servers.len(), nodes.len()),
        services: Role::ALL.into_iter().flat_map(of_role).collect(),
        actions: Action::ALL.into(),
        image: kelpie_node_agent::local_image().to_owned(),
        entrance: Entrance::Nodes(nodes.iter().filter_map(|it| Some((it.name.clone(), it.address?))).collect()),
    }
}

/// The commands that remove a role's partition, whether or not it is there.
fn reconnect(role: Role) -> String {
    let table = format!("table inet kelpie-chaos-{}", role.name());
    format!("add {table}; delete {table}; ")
}

/// Packets are dropped as they arrive, so that their senders are told nothing. A store member keeps its own machine's
/// API server, which clients go on asking: that is where a stale read would come from.
fn disconnect(role: Role) -> String {
    let (incoming, outgoing) = match role {
        Role::Node => (r#"iifname "eth0" drop"#.to_owned(), r#"oifname "eth0" drop"#.to_owned()),
        Role::Store => {
            let between = |side| {
                format!(r#"{side} != "lo" tcp dport {STORE_PORT} drop; {side} != "lo" tcp sport {STORE_PORT} drop"#)
            };
            (between("iifname"), between("oifname"))
        }
        Role::Apiserver => (
            format!(r#"iifname != "lo" tcp dport {API_PORT} drop"#),
            format!(r#"oifname != "lo" tcp sport {API_PORT} drop"#),
        ),
        Role::ControllerManager => (format!("tcp sport {API_PORT} drop"), format!("tcp dport {API_PORT} drop")),
    };
    let chain = |hook, rules| format!("chain {hook} {{ type filter hook {hook} priority -100; {rules}; }};");
    let chains = [chain("prerouting", incoming), chain("postrouting", outgoing)].join(" ");
    format!("{}table inet kelpie-chaos-{} {{ {chains} }}", reconnect(role), role.name())
}

impl Cluster for Compose {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    async fn leader(&self, role: Role) -> Option<Service> {
        self.control_plane.leader(&self.layout, role).await
    }

    async fn strike(&self, action: Action, service: &Service) -> Result<()> {
        let (role, index) = (service.role, usize::from(service.index));
        if role != Role::Node {
            let server = &self.servers[index];
            return match action {
                Action::Kill => server.shell(KILL, &[role.name()]).await.map(drop),
                Action::Pause => server.shell(PAUSE, &[role.name()]).await.map(drop),
                Action::Partition => server.nft(&disconnect(role)).await,
            };
        }
        let node = self.nodes[index].lock().await;
        match (action, node.state().await?.as_str()) {
            (Action::Kill, "exited") | (Action::Pause, "paused") => Ok(()),
            (Action::Kill, _) => docker(&["kill", &node.id]).await.map(drop),
            (Action::Pause, _) => docker(&["pause", &node.id]).await.map(drop),
            (Action::Partition, _) => node.nft(&disconnect(role)).await,
        }
    }

    async fn undo(&self, action: Action, service: &Service) -> Result<()> {
        let (role, index) = (service.role, usize::from(service.index));
        if role != Role::Node {
            let server = &self.servers[index];
            return match action {
                Action::Kill => server.shell(RELEASE, &[role.name()]).await.map(drop),
                Action::Pause => server.shell(RESUME, &[role.name()]).await.map(drop),
                Action::Partition => server.nft(&reconnect(role)).await,
            };
        }
        let node = self.nodes[index].lock().await;
        match (action, node.state().await?.as_str()) {
            (Action::Kill, _) => docker(&["start", &node.id]).await.map(drop),
            (Action::Pause, "paused") => docker(&["unpause", &node.id]).await.map(drop),
            (Action::Partition, "running") => node.nft(&reconnect(role)).await,
            _ => Ok(()),
        }
    }

    async fn ailments(&self) -> Vec<String> {
        self.control_plane.ailments(&self.layout).await
    }

    async fn containers(&self, node: &Service) -> Result<Vec<Container>> {
        let node = self.nodes[usize::from(node.index)].lock().await;
        Ok(serde_json::from_str(&docker(&["exec", &node.id, "kelpie", "chaos", "containers"]).await?)?)
    }
}

/// The other end of [`Compose::containers`], in the node's container.
pub async fn print_containers(data_dir: &Path) -> Result<()> {
    let listed = kelpie_node_agent::list_containers(RuntimeKind::Cri, "", "", &data_dir.join("agent")).await?;
    println!("{}", serde_json::to_value(listed.into_iter().map(local::container).collect::<Vec<_>>())?);
    Ok(())
}
