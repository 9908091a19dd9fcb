//! Starts and stops members, and talks to them as an API server would.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use kelpie_proto::identity::{SERVERS_GROUP, STORE_HOST, STORE_USER};
use kelpie_proto::pki::Authority;
use kelpie_proto::store::store_client::StoreClient;
use kelpie_proto::store::{CommitRequest, Operation, Transaction, TransactionResult, WatchRequest};
use kelpie_proto::{Credentials, MAX_MESSAGE_BYTES};
use kelpie_store::{Admin, Config, DEFAULT_QUOTA_BYTES, Error, MemberStatus};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub folder: TempDir,
    pub authority: Authority,
    pub credentials: Credentials,
    /// Bound but not listening, which keeps each port from other tests while its member is down.
    ports: Vec<TcpSocket>,
    listed: u64,
    running: BTreeMap<u64, (CancellationToken, JoinHandle<Result<(), Error>>)>,
}

/// Members that are not listed can join.
const MAX_MEMBERS: usize = 6;

pub fn credentials(authority: &Authority) -> Credentials {
    authority.issue(STORE_USER, Some(SERVERS_GROUP), &[STORE_HOST.to_owned()]).unwrap()
}

impl Cluster {
    /// Starts nothing yet.
    pub fn new(listed: u64) -> Self {
        let authority = Authority::generate().unwrap();
        let (folder, credentials) = (tempfile::tempdir().unwrap(), credentials(&authority));
        let mut cluster = Self { folder, authority, credentials, ports: Vec::new(), listed, running: BTreeMap::new() };
        cluster.choose_ports();
        cluster
    }

    pub async fn of(members: u64) -> Self {
        let mut cluster = Self::new(members);
        (0..members).for_each(|id| cluster.start(id));
        cluster.leader().await;
        cluster
    }

    pub fn choose_ports(&mut self) {
        self.ports = std::iter::repeat_with(port).take(MAX_MEMBERS).collect();
    }

    pub fn move_member(&mut self, id: u64) {
        self.ports[id as usize] = port();
    }

    pub fn address(&self, id: u64) -> String {
        self.ports[id as usize].local_addr().unwrap().to_string()
    }

    pub fn data_dir(&self, id: u64) -> PathBuf {
        self.folder.path().join(format!("store-{id}"))
    }

    pub fn config(&self, id: u64) -> Config {
        let listed = if id < self.listed { 0..self.listed } else { 0..0 };
        Config {
            data_dir: self.data_dir(id),
            id,
            listen: self.address(id).parse().unwrap(),
            advertise: self.address(id),
            members: listed.map(|id| (id, self.address(id))).collect(),
            join: (id >= self.listed).then(|| self.address(0)),
            learner: false,
            credentials: self.credentials.clone(),
            quota_bytes: DEFAULT_QUOTA_BYTES,
        }
    }

    pub fn start(&mut self, id: u64) {
        self.start_with(self.config(id));
    }

    pub fn start_with(&mut self, config: Config) {
        let stop = CancellationToken::new();
        self.running.insert(config.id, (stop.clone(), tokio::spawn(kelpie_store::run(config, stop))));
    }

    pub async fn stop(&mut self, id: u64) {
        self.running[&id].0.cancel();
        self.ended(id).await.unwrap();
    }

    pub async fn stop_all(&mut self) {
        while let Some(id) = self.running.keys().next().copied() {
            self.stop(id).await;
        }
    }

    pub async fn ended(&mut self, id: u64) -> Result<(), Error> {
        timeout(DEADLINE, self.running.remove(&id).unwrap().1).await.expect("the member still runs").unwrap()
    }

    pub fn admin(&self, id: u64) -> Admin {
        Admin::new(&self.address(id), &self.credentials)
    }

    pub fn client(&self, id: u64) -> StoreClient<Channel> {
        let channel = kelpie_proto::channel(&self.address(id), STORE_HOST, &self.credentials).unwrap();
        StoreClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn status_when(&self, id: u64, wanted: impl Fn(&MemberStatus) -> bool) -> MemberStatus {
        let admin = self.admin(id);
        eventually(async || admin.status().await.ok().filter(&wanted)).await
    }

    /// Waits until all running members agree on a running leader.
    pub async fn leader(&self) -> u64 {
        eventually(async || {
            let mut leaders = Vec::new();
            for id in self.running.keys() {
                leaders.push(self.admin(*id).status().await.ok()?.leader?);
            }
            leaders.dedup();
            (leaders.len() == 1 && self.running.contains_key(&leaders[0])).then(|| leaders[0])
        })
        .await
    }

    /// Sends the request until it is answered.
    pub async fn commit(&self, id: u64, request: &CommitRequest) -> Vec<TransactionResult> {
        let client = self.client(id);
        eventually(async || client.clone().commit(request.clone()).await.ok()).await.into_inner().results
    }

    pub async fn put(&self, id: u64, key: &str, value: &str) -> u64 {
        let sent_after_revision =
            self.status_when(id, |status| status.leader.is_some() && status.revision > 0).await.revision;
        self.commit(id, &CommitRequest { sent_after_revision, ..request(vec![put(key, value)]) }).await[0].revision
    }

    /// All keys and values, as a new watcher sees them.
    pub async fn contents(&self, id: u64) -> BTreeMap<String, Bytes> {
        eventually(async || {
            let mut watch = self.client(id).watch(WatchRequest { after_revision: 0 }).await.ok()?.into_inner();
            let mut contents = BTreeMap::new();
            loop {
                let part = watch.message().await.ok()??.snapshot.unwrap();
                contents.extend(part.entries.into_iter().map(|entry| (entry.key, entry.value.unwrap())));
                if part.last {
                    return Some(contents);
                }
            }
        })
        .await
    }
}

fn port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

pub async fn eventually<T>(attempt: impl AsyncFn() -> Option<T>) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    timeout(DEADLINE, attempts).await.expect("the condition never came true")
}

pub fn put(key: &str, value: &str) -> Transaction {
    let operation = Operation { key: key.into(), value: Some(value.to_owned().into()) };
    Transaction { operations: vec![operation], ..Transaction::default() }
}

pub fn request(transactions: Vec<Transaction>) -> CommitRequest {
    CommitRequest { request_id: fastrand::u128(..).to_le_bytes().to_vec().into(), sent_after_revision: 0, transactions }
}
