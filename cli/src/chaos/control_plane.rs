//! Asks a cluster's store members and API servers who leads and how they are. Some may be frozen, so the first good
//! answer counts.

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use kelpie_api::kinds;
use kelpie_client::Kubeconfig;
use kelpie_lab::chaos::{Layout, Role, Service};
use kelpie_lab::rest::Rest;
use kelpie_proto::Credentials;
use kelpie_store::Admin;
use serde_json::Value;

use crate::operate::status::LEADER_LEASE;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Each list is in the order of its services' indexes.
pub struct ControlPlane {
    pub kubeconfig: Kubeconfig,
    stores: Vec<Admin>,
    apiservers: Vec<Rest>,
    /// The names under which the controller-managers take the Lease, up to any `_`.
    managers: Vec<String>,
}

impl ControlPlane {
    pub fn new(kubeconfig: Kubeconfig, stores: &[String], peer: &Credentials, managers: Vec<String>) -> Result<Self> {
        let rest = Rest::new(&kubeconfig)?.with_timeout(TIMEOUT);
        let apiservers = kubeconfig.addresses.iter().map(|address| rest.to(address)).collect();
        let stores = stores.iter().map(|address| Admin::new(address, peer)).collect();
        Ok(Self { kubeconfig, stores, apiservers, managers })
    }

    pub async fn leader(&self, layout: &Layout, role: Role) -> Option<Service> {
        let index = match role {
            Role::Store => self.leading_store().await,
            Role::ControllerManager => self.leading_manager().await,
            Role::Node | Role::Apiserver => None,
        };
        layout.all(role).get(index?).copied().cloned()
    }

    async fn leading_store(&self) -> Option<usize> {
        first(self.stores.iter().enumerate().map(async |(index, store)| {
            store.status().await.ok().filter(|status| status.leader == Some(status.id)).map(|_| index)
        }))
        .await
    }

    async fn leading_manager(&self) -> Option<usize> {
        let path = &kinds::LEASE.path(LEADER_LEASE.0, LEADER_LEASE.1);
        let lease =
            first(self.apiservers.iter().map(async |it| it.get(path).await.ok()?.parse::<Value>().ok())).await?;
        let holder = lease["spec"]["holderIdentity"].as_str()?.split('_').next()?;
        self.managers.iter().position(|name| name == holder)
    }

    pub async fn ailments(&self, layout: &Layout) -> Vec<String> {
        let stores =
            self.stores.iter().zip(layout.all(Role::Store)).map(async |(store, name)| match store.status().await {
                Ok(status) => status.leader.is_none().then(|| format!("{name} knows of no leader")),
                Err(error) => Some(format!("{name} does not answer: {error}")),
            });
        let apiservers = self.apiservers.iter().zip(layout.all(Role::Apiserver)).map(async |(server, name)| {
            server.get("/readyz").await.err().map(|error| format!("{name} is not ready: {error}"))
        });
        let (stores, apiservers, manager) =
            tokio::join!(join_all(stores), join_all(apiservers), self.leading_manager());
        let leaderless = manager.is_none().then(|| "no controller-manager leads".to_owned());
        stores.into_iter().chain(apiservers).chain([leaderless]).flatten().collect()
    }
}

async fn first<T>(tries: impl Iterator<Item = impl Future<Output = Option<T>>>) -> Option<T> {
    tries.collect::<FuturesUnordered<_>>().filter_map(std::future::ready).next().await
}
