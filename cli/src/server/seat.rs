//! A server's place in its cluster: founded, joined, or taken again after a restart.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, select_ok};
use kelpie_proto::enrolment::{Greeting, ServerApplication};
use kelpie_proto::pki::{self, Authority};
use kelpie_proto::token::Token;
use kelpie_proto::{identity, version};
use kelpie_store::Admin;

use super::Args;
use crate::exit::Failure;
use crate::folder::{Folder, Record, Server};
use crate::join::{self, Denial, Trust};
use crate::process;

/// When a whole cluster starts, nobody answers, and each server must go ahead.
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
/// The services of a supervisor that was just killed may take a moment to die.
const PORT_RELEASE_WAIT: Duration = Duration::from_millis(500);

pub struct Seat {
    pub member_id: u64,
    pub name: String,
    /// The API server's.
    pub address: SocketAddr,
    pub store: SocketAddr,
    pub other_apiservers: Vec<String>,
    pub other_stores: Vec<String>,
}

impl Seat {
    /// All that can be checked without starting a service is checked here.
    pub async fn take(args: &Args, folder: &Folder) -> Result<Self> {
        let (mut record, token) = (folder.record()?, args.join.token()?);
        check_folder(folder, &record, token.as_ref())?;
        let ip = own_address(args, &record).await;
        check_ports(args, ip).await?;
        let [address, store] = args.ports().map(|port| SocketAddr::new(ip, port));
        let mut seat =
            Self { member_id: 0, name: String::new(), address, store, other_apiservers: vec![], other_stores: vec![] };
        match (&record.server, &token) {
            _ if record.restored => {}
            (Some(last), _) => {
                seat.member_id = last.member_id;
                seat.other_apiservers.clone_from(&last.peers);
                seat.other_stores = record.store_addresses.iter().skip(1).cloned().collect();
                seat.check_version(folder).await?;
            }
            (None, Some(token)) if !args.join.join.is_empty() => record.id = seat.join(args, folder, token).await?,
            (None, None) if args.join.join.is_empty() => _ = folder.authority()?,
            (None, _) => {
                let advice = "`kelpie token --role server` on a server prints both";
                return Err(Failure::BadInput.because(format!("joining needs both --join and --token; {advice}")));
            }
        }
        seat.name = format!("{}_{}", process::host_name(), seat.member_id);
        seat.other_apiservers.retain(|other| *other != address.to_string());
        seat.other_stores.retain(|other| *other != store.to_string());
        record.server = Some(Server {
            member_id: seat.member_id,
            name: seat.name.clone(),
            address,
            peers: seat.other_apiservers.clone(),
            flags: args.settings.unusual_flags(),
        });
        record.store_addresses = [&[store.to_string()], &seat.other_stores[..]].concat();
        record.members = record.members.map(|_| 1);
        (record.restored, record.nodes, record.port) = (false, None, Some(address.port()));
        folder.save(&record)?;
        Ok(seat)
    }

    /// Returns the cluster's id.
    async fn join(&mut self, args: &Args, folder: &Folder, token: &Token) -> Result<String> {
        let application = ServerApplication {
            version: version::ours().to_owned(),
            token: token.to_string(),
            store_address: self.store.to_string(),
        };
        let apply = async |mut server: join::Server| server.join_as_server(application.clone()).await;
        let (_, grant) = join::ask(&args.join.join, Trust::Token(token), apply).await?;
        let cluster = grant.cluster.context("the server's answer does not describe the cluster")?;
        let authority = Authority { certificate_pem: cluster.ca_pem, key_pem: grant.ca_key_pem };

        // The store joins through the first, so that must be one that is running.
        let credentials = &authority.issue(identity::ADMIN_USER, Some(identity::SERVERS_GROUP), &[])?;
        ensure!(!grant.store_addresses.is_empty(), "the server's answer names no store member");
        let probes = grant.store_addresses.iter().map(|address| {
            Box::pin(async move { Admin::new(address, credentials).status().await.map(|_| address.clone()) })
        });
        let (running, _) =
            select_ok(probes).await.context("cannot reach the other servers' store port; check the firewall")?;
        folder.save_keys(&authority, &grant.token_key_pem)?;
        self.other_stores = join::distinct([running].into_iter().chain(grant.store_addresses.iter().cloned()));
        (self.member_id, self.other_apiservers) = (grant.member_id, cluster.apiservers);
        Ok(cluster.id)
    }

    async fn check_version(&self, folder: &Folder) -> Result<()> {
        let credentials = folder.authority()?.issue(identity::APISERVER_USER, None, &[])?;
        let greet =
            async |mut server: join::Server| server.greet(Greeting { version: version::ours().to_owned() }).await;
        let greetings = self.other_apiservers.iter().map(|address| {
            tokio::time::timeout(GREETING_TIMEOUT, join::ask_one(address, Trust::Member(&credentials), &greet))
        });
        join_all(greetings).await.into_iter().try_for_each(|answer| match answer {
            Ok(Err(Denial::Refused(reason))) => Err(Failure::Denied.because(reason)),
            _ => Ok(()),
        })
    }
}

fn check_folder(folder: &Folder, record: &Record, token: Option<&Token>) -> Result<()> {
    let root = folder.root().display();
    let is_local_cluster = record.server.is_none() && record.members.is_some() && !record.restored;
    let advice = "choose another --data-dir, or move it with `kelpie backup` and `kelpie restore`";
    ensure!(!is_local_cluster, Failure::BadInput.because(format!("{root} holds a cluster of `kelpie up`; {advice}")));
    // Starting empty would have the agents remove every running pod.
    ensure!(
        record.members.is_none() || folder.store_dir(0).exists(),
        "{root} has lost the folder of its store member; run `kelpie member remove {}` on another server and join \
         afresh after `kelpie down --purge`, or run `kelpie restore` with a backup",
        record.member_id(0)
    );
    if let Some(token) = token.filter(|_| record.server.is_some() || record.restored) {
        let advice = "clear it with `kelpie down --purge`, or choose another --data-dir";
        ensure!(
            token.pin == pki::pin(&folder.authority()?.certificate_pem)?,
            Failure::Denied.because(format!("{root} belongs to a cluster with another CA than the token's; {advice}"))
        );
    }
    Ok(())
}

async fn own_address(args: &Args, record: &Record) -> IpAddr {
    let last = record.server.as_ref().filter(|_| !record.restored).map(|server| server.address.ip());
    let still_held = last.filter(|ip| TcpListener::bind((*ip, 0)).is_ok());
    let mut found = args.advertise.or(args.listen.filter(|ip| !ip.is_unspecified())).or(still_held);
    for server in &args.join.join {
        if found.is_none() {
            found = kelpie_node_agent::address_towards(server).await.ok().filter(IpAddr::is_ipv4);
        }
    }
    found.or_else(kelpie_node_agent::primary_address).unwrap_or(Ipv4Addr::LOCALHOST.into())
}

async fn check_ports(args: &Args, advertised: IpAddr) -> Result<()> {
    let (ip, ports) = (args.listen_ip(advertised), args.ports());
    ensure!(ports[0] != ports[1], Failure::BadInput.because("--port and --store-port must differ"));
    for (port, flag) in ports.into_iter().zip(["--port", "--store-port"]) {
        process::poll(PORT_RELEASE_WAIT, || TcpListener::bind((ip, port)).ok()).await;
        TcpListener::bind((ip, port)).map_err(|error| {
            anyhow::anyhow!("cannot listen on {ip}:{port}: {error}; choose another {flag} or --listen")
        })?;
    }
    Ok(())
}
