//! Which services a local cluster has, and where each finds the others.

use std::fmt;

use anyhow::Result;
use kelpie_node_agent::RuntimeKind;

use super::Args;
use super::supervisor::{Role, Service};
use crate::control_plane::ControlPlane;
use crate::folder::{Record, node_name};

pub struct Layout {
    pub plane: ControlPlane,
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
        record.server = None;
        record.port = Some(self.port);
        record.nodes = Some(self.nodes);
        record.store_addresses.clone_from(&self.stores);
        record.set_runtime(Some(self.runtime));
    }

    fn members(&self) -> u16 {
        self.stores.len() as u16
    }

    pub fn services(&self, args: &Args) -> Result<Vec<Service>> {
        let peers: Vec<String> =
            self.stores.iter().enumerate().map(|(id, address)| format!("{id}={address}")).collect();
        let mut services = Vec::new();
        for index in 0..self.members() {
            services.push(self.plane.service(
                Role::Store,
                index,
                &[
                    ("--id", &index.to_string()),
                    ("--listen", &self.stores[usize::from(index)]),
                    ("--peers", &peers.join(",")),
                ],
            )?);
            services.push(self.plane.service(
                Role::Apiserver,
                index,
                &[("--listen", &self.apiservers[usize::from(index)]), ("--store", &starting_at(&self.stores, index))],
            )?);
            services.push(self.plane.service(
                Role::ControllerManager,
                index,
                &[
                    ("--name", &Role::ControllerManager.name(index)),
                    ("--apiserver", &starting_at(&self.apiservers, index)),
                ],
            )?);
        }
        for index in 0..self.nodes {
            let mut agent = self.plane.service(
                Role::Agent,
                index,
                &[
                    ("--name", &node_name(index)),
                    ("--apiserver", &starting_at(&self.apiservers, index)),
                    ("--runtime", &self.runtime.to_string()),
                ],
            )?;
            agent.arguments.extend(args.isolated.then(|| "--isolated".into()));
            agent.arguments.extend(args.no_dns_forwarding.then(|| "--no-dns-forwarding".into()));
            services.push(agent);
        }
        Ok(services)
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
