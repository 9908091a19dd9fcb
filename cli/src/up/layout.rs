//! Which services a local cluster has, and the flags and certificate of each.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::net::Ipv4Addr;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kelpie_apiserver::Ipv4Net;
use kelpie_node_agent::RuntimeKind;
use kelpie_proto::pki::Authority;
use kelpie_proto::{Credentials, identity};

use super::Args;
use super::supervisor::{Role, Service};
use crate::files::{self, Durability};
use crate::folder::{Folder, Record, node_name};
use crate::services::SERVICE_RANGE;

/// The names under which users and pods reach an API server.
const APISERVER_NAMES: [&str; 7] = [
    identity::APISERVER_HOST,
    "127.0.0.1",
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

pub struct Layout {
    pub folder: Folder,
    pub cluster_id: String,
    pub authority: Authority,
    pub port: u16,
    pub apiservers: Vec<String>,
    pub stores: Vec<String>,
    pub nodes: u16,
    pub runtime: RuntimeKind,
}

impl Layout {
    pub fn remember(&self, record: &mut Record) {
        record.members = Some(self.members());
        record.restored = false;
        record.port = Some(self.port);
        record.nodes = Some(self.nodes);
        record.store_addresses.clone_from(&self.stores);
        record.set_runtime(Some(self.runtime));
    }

    fn members(&self) -> u16 {
        self.stores.len() as u16
    }

    /// Also issues each service a fresh certificate, so none expires in a cluster that is restarted once a year.
    pub fn services(&self, args: &Args) -> Result<Vec<Service>> {
        let peers: Vec<String> =
            self.stores.iter().enumerate().map(|(id, address)| format!("{id}={address}")).collect();
        let milliseconds = |duration: std::time::Duration| format!("{}ms", duration.as_millis());
        let mut services = Vec::new();
        for index in 0..self.members() {
            services.push(self.service(
                Role::Store,
                index,
                &[
                    ("--data-dir", &self.folder.store_dir(index)),
                    ("--id", &index.to_string()),
                    ("--listen", &self.stores[usize::from(index)]),
                    ("--peers", &peers.join(",")),
                    ("--quota-bytes", &args.quota_bytes.to_string()),
                ],
            )?);
            services.push(self.service(
                Role::Apiserver,
                index,
                &[
                    ("--listen", &self.apiservers[usize::from(index)]),
                    ("--store", &starting_at(&self.stores, index)),
                    ("--token-key", &self.folder.pki("token.key")),
                    ("--service-range", &SERVICE_RANGE),
                    ("--eviction-delay", &milliseconds(args.eviction_delay)),
                    ("--allow-privileged", &args.allow_privileged.to_string()),
                ],
            )?);
            services.push(self.service(
                Role::ControllerManager,
                index,
                &[
                    ("--name", &Role::ControllerManager.name(index)),
                    ("--apiserver", &starting_at(&self.apiservers, index)),
                    ("--node-grace", &milliseconds(args.node_grace)),
                    ("--pod-range", &args.pod_range.to_string()),
                ],
            )?);
        }
        for index in 0..self.nodes {
            let mut agent = self.service(
                Role::Agent,
                index,
                &[
                    ("--name", &node_name(index)),
                    ("--cluster-id", &self.cluster_id),
                    ("--data-dir", &self.folder.node_dir(index)),
                    ("--apiserver", &starting_at(&self.apiservers, index)),
                    ("--runtime", &self.runtime.to_string()),
                    ("--service-range", &SERVICE_RANGE),
                ],
            )?;
            agent.arguments.extend(args.isolated.then(|| "--isolated".into()));
            agent.arguments.extend(args.no_dns_forwarding.then(|| "--no-dns-forwarding".into()));
            services.push(agent);
        }
        Ok(services)
    }

    fn service(&self, role: Role, index: u16, flags: &[(&str, &dyn AsRef<OsStr>)]) -> Result<Service> {
        let Credentials { certificate_pem, key_pem, .. } = self.credentials(role, index)?;
        let identity = self.folder.pki(&format!("{}.pem", role.name(index)));
        files::write_private(&identity, certificate_pem + &key_pem, Durability::Disposable)?;
        let tls: [(&str, &dyn AsRef<OsStr>); 2] = [("--ca", &self.folder.pki("ca.crt")), ("--identity", &identity)];
        let arguments =
            flags.iter().chain(&tls).flat_map(|(flag, value)| [OsString::from(flag), value.as_ref().to_owned()]);
        Ok(Service { role, index, arguments: arguments.collect() })
    }

    fn credentials(&self, role: Role, index: u16) -> Result<Credentials> {
        let (authority, servers) = (&self.authority, Some(identity::SERVERS_GROUP));
        Ok(match role {
            Role::Store => authority.issue(identity::STORE_USER, servers, &[identity::STORE_HOST.to_owned()]),
            Role::Apiserver => {
                let first_service = Ipv4Addr::from(u32::from(SERVICE_RANGE.parse::<Ipv4Net>()?.network()) + 1);
                let hosts = APISERVER_NAMES.map(str::to_owned).into_iter().chain([first_service.to_string()]);
                authority.issue(identity::APISERVER_USER, servers, &hosts.collect::<Vec<_>>())
            }
            Role::ControllerManager => authority.issue(identity::CONTROLLER_MANAGER_USER, None, &[]),
            Role::Agent => {
                let user = format!("{}{}", identity::NODE_USER_PREFIX, node_name(index));
                authority.issue(&user, Some(identity::NODES_GROUP), &[])
            }
        }?)
    }

    pub fn admin(&self) -> Result<Credentials> {
        Ok(self.authority.issue(identity::ADMIN_USER, Some(identity::MASTERS_GROUP), &[])?)
    }

    /// kubectl knows one server per context, so each API server gets one: `kelpie`, `kelpie-1` and so on.
    pub fn kubeconfig(&self, admin: &Credentials) -> String {
        let [ca, certificate, key] =
            [&admin.ca_pem, &admin.certificate_pem, &admin.key_pem].map(|pem| BASE64_STANDARD.encode(pem));
        let (mut clusters, mut contexts, user) = (String::new(), String::new(), identity::ADMIN_USER);
        for (index, address) in self.apiservers.iter().enumerate() {
            let name = if index == 0 { "kelpie".to_owned() } else { format!("kelpie-{index}") };
            let _ = write!(
                clusters,
                "- name: {name}\n  cluster:\n    server: https://{address}\n    certificate-authority-data: {ca}\n"
            );
            let _ = write!(contexts, "- name: {name}\n  context:\n    cluster: {name}\n    user: {user}\n");
        }
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: kelpie\nclusters:\n{clusters}contexts:\n{contexts}\
             users:\n- name: {user}\n  user:\n    client-certificate-data: {certificate}\n    client-key-data: {key}\n"
        )
    }
}

/// The same list for everyone, rotated so that the load starts out spread.
fn starting_at(addresses: &[String], index: u16) -> String {
    let mut addresses = addresses.to_vec();
    let turns = usize::from(index) % addresses.len();
    addresses.rotate_left(turns);
    addresses.join(",")
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |count: u16| if count == 1 { "" } else { "s" };
        let (members, nodes) = (self.members(), self.nodes);
        write!(f, "{members} control-plane member{} at https://{}, ", plural(members), self.apiservers[0])?;
        match self.runtime {
            _ if nodes == 0 => write!(f, "no nodes"),
            RuntimeKind::Simulated => write!(f, "{nodes} simulated node{} (no containers run)", plural(nodes)),
            runtime => write!(f, "{nodes} node{} on {runtime}", plural(nodes)),
        }
    }
}
