//! What a running server's supervisor watches: whether it is ready, and where the other machines are.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::Method;
use kelpie_client::Client;
use kelpie_node_agent::route_to_pods;
use kelpie_store::Admin;
use serde_json::Value;

use super::seat::Seat;
use crate::control_plane::ControlPlane;
use crate::join::distinct;
use crate::up::Role;

const READY_POLL: Duration = Duration::from_millis(20);
/// Starting takes less than this unless other servers are missing.
const REPORT_AFTER: Duration = Duration::from_secs(10);
/// Nothing tells of a change of the store's members.
const MEMBERS_POLL: Duration = Duration::from_secs(5);

pub struct Upkeep<'a> {
    plane: &'a ControlPlane,
    seat: &'a Seat,
    client: Client,
    store: Admin,
    /// The API servers in the kubeconfig.
    listed: RefCell<Vec<String>>,
}

impl<'a> Upkeep<'a> {
    pub fn new(plane: &'a ControlPlane, seat: &'a Seat) -> Result<Self> {
        Ok(Self {
            client: Client::new(&[seat.address.to_string()], &plane.credentials_of(Role::ControllerManager, 0)?)?,
            store: Admin::new(&seat.store.to_string(), &plane.credentials_of(Role::Store, 0)?),
            listed: RefCell::default(),
            plane,
            seat,
        })
    }

    /// It has no limit, since a server must outwait the others after a power cut.
    pub async fn until_ready(&self) {
        let mut report_at = Instant::now() + REPORT_AFTER;
        while let Err(why) = self.check_ready().await {
            if Instant::now() > report_at {
                tracing::warn!("not ready yet: {why:#}");
                report_at = Instant::now() + REPORT_AFTER * 6;
            }
            tokio::time::sleep(READY_POLL).await;
        }
    }

    async fn check_ready(&self) -> Result<()> {
        let status = self.store.status().await?;
        status.leader.context("the store has no leader; more than half of the servers must run")?;
        let is_voter = status.members.iter().any(|member| member.id == status.id && member.voter);
        anyhow::ensure!(is_voter, "this server's store member is still catching up");
        self.client.rest(Method::GET, "/readyz", "", &Value::Null).await.context("the API server")?;
        Ok(())
    }

    /// Those in the kubeconfig.
    pub fn apiservers(&self) -> Vec<String> {
        self.listed.borrow().clone()
    }

    /// Brings the record and the kubeconfig up to date, so that they are of use after a restart or a failure.
    pub async fn note_servers(&self) -> Result<()> {
        let members = self.store.status().await.map(|status| status.members).unwrap_or_default();
        let mut record = self.plane.folder.record()?;
        let before = serde_json::to_value(&record)?;
        record.members = Some(1);
        let server = record.server.as_mut().context("the folder is no longer a server's")?;
        server.peers = distinct(self.client.endpoints().addresses().into_iter().chain(server.peers.clone()));
        server.peers.retain(|peer| *peer != self.seat.address.to_string());
        if !members.is_empty() {
            // A server that is down stays known for as long as it is a member.
            let host = |address: &str| address.rsplit_once(':').map(|(host, _)| host.to_owned());
            server.peers.retain(|peer| members.iter().any(|member| host(&member.address) == host(peer)));
            let others = members.into_iter().filter(|member| member.id != self.seat.member_id);
            record.store_addresses =
                distinct([self.seat.store.to_string()].into_iter().chain(others.map(|it| it.address)));
        }
        server.peers.sort();
        let apiservers = [&[self.seat.address.to_string()], &server.peers[..]].concat();
        if serde_json::to_value(&record)? != before {
            self.plane.folder.save(&record)?;
        }
        if *self.listed.borrow() != apiservers {
            self.plane.write_kubeconfig(&apiservers)?;
            self.listed.replace(apiservers);
        }
        Ok(())
    }

    pub async fn follow_cluster(&self) -> Infallible {
        let note = async {
            loop {
                let known = self.client.endpoints().addresses();
                if let Err(error) = self.note_servers().await {
                    tracing::warn!("cannot note the other servers' addresses: {error:#}");
                }
                let _ = tokio::time::timeout(MEMBERS_POLL, self.client.endpoints().changed_from(&known)).await;
            }
        };
        let route = async {
            match self.seat.address.ip() {
                IpAddr::V4(own) if !own.is_loopback() => {
                    route_to_pods(self.client.clone(), &self.plane.cluster_id, own).await
                }
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            never = route => never,
            never = self.client.follow_servers() => never,
            never = note => never,
        }
    }
}
