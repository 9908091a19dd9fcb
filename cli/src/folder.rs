//! The data folder of `kelpie up` or `kelpie server`. `docs/architecture.md` lists its contents.

use std::fs::{self, File, TryLockError};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kelpie_node_agent::RuntimeKind;
use kelpie_proto::pki::{self, Authority};
use serde::{Deserialize, Serialize};

use crate::exit::Failure;
use crate::files::{self, Durability};
use crate::process;

/// The version of the folder's layout and of `cluster.json`. The store's files carry their own.
const FORMAT: u64 = 1;
pub const RECORD: &str = "cluster.json";
/// What Kelpie makes in the folder, besides the record and the numbered folders of members and nodes.
const OWN_ENTRIES: [&str; 5] = ["kubeconfig", "logs", "pki", "replaced", "run"];

#[derive(clap::Args)]
pub struct FolderArgs {
    /// The cluster's data folder [default: ~/.local/share/kelpie].
    #[arg(long, env = "KELPIE_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

impl FolderArgs {
    pub fn path(&self) -> Result<PathBuf> {
        let shared = std::env::var_os("XDG_DATA_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let default = || Some(shared.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("kelpie"));
        self.data_dir.clone().or_else(default).context("there is no home folder; choose a data folder with --data-dir")
    }
}

/// What a cluster remembers between runs.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u64,
    /// Labels this cluster's containers.
    pub id: String,
    /// How many store members hold the data; none before the first start.
    pub members: Option<u16>,
    /// The first API server's port at the last start.
    pub port: Option<u16>,
    /// How many nodes the last start had.
    pub nodes: Option<u16>,
    /// Where the cluster may have containers; none after `kelpie down`.
    runtime: Option<String>,
    /// Where the store members were last known to listen.
    #[serde(default)]
    pub store_addresses: Vec<String>,
    /// The data has been restored into one member since the last start, so any number of others can join it.
    #[serde(default)]
    pub restored: bool,
    /// Only in the folder of `kelpie server`, which runs one of each service, with the index 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Server>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    pub member_id: u64,
    /// Names its controller-manager in the election.
    pub name: String,
    /// Where others reach its API server.
    pub address: SocketAddr,
    /// The other API servers, as last known.
    pub peers: Vec<String>,
    /// What a further server should be started with.
    pub flags: Vec<String>,
}

impl Record {
    /// One from a backup, unless it is of a newer format.
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|record: &Self| record.format <= FORMAT)
    }

    pub fn runtime(&self) -> Option<RuntimeKind> {
        self.runtime.as_ref()?.parse().ok()
    }

    /// The id of the member whose data is in `store-INDEX`.
    pub fn member_id(&self, index: u16) -> u64 {
        self.server.as_ref().filter(|_| !self.restored).map_or(index.into(), |server| server.member_id)
    }

    /// Those that run from this folder.
    pub fn apiservers(&self) -> Vec<String> {
        let local = |index| format!("127.0.0.1:{}", self.port.unwrap_or_default() + index);
        match &self.server {
            Some(server) => vec![server.address.to_string()],
            None => (0..self.members.unwrap_or_default()).map(local).collect(),
        }
    }

    pub fn set_runtime(&mut self, runtime: Option<RuntimeKind>) {
        self.runtime = runtime.map(|runtime| runtime.to_string());
    }
}

/// The sole right to run or change a cluster. The kernel releases it however its holder dies.
pub struct Lock(#[expect(dead_code, reason = "the lock lasts as long as the file is open")] File);

impl Lock {
    /// `None` while another process has the folder.
    pub fn try_on(folder: &Path) -> Result<Option<Self>> {
        let handle = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
        match handle.try_lock() {
            Ok(()) => Ok(Some(Self(handle))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", folder.display())),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Folder {
    root: PathBuf,
}

impl Folder {
    /// Locks a folder, and makes it a cluster's if it is not one yet.
    pub fn claim(path: &Path) -> Result<(Self, Lock)> {
        files::create_private_dir(path)?;
        let folder = Self { root: path.canonicalize().with_context(|| format!("cannot open {}", path.display()))? };
        let lock = folder.lock()?;
        if !Self::is_at(&folder.root) {
            if let Some(entry) = folder.own_entries()?.first() {
                bail!("{} is not Kelpie's, and would be overwritten; choose another --data-dir", entry.display());
            }
            let id = format!("{:012x}", fastrand::u64(..1 << 48));
            let record = Record {
                format: FORMAT,
                id,
                members: None,
                port: None,
                nodes: None,
                runtime: None,
                store_addresses: vec![],
                restored: false,
                server: None,
            };
            folder.save(&record)?;
        }
        folder.record()?;
        ["logs", "pki", "run"].iter().try_for_each(|name| files::create_private_dir(&folder.root.join(name)))?;
        Ok((folder, lock))
    }

    /// A cluster's folder, whether or not the cluster is running.
    pub fn open(path: &Path) -> Result<Self> {
        let advice = "start one with `kelpie up` or `kelpie server`, or name its folder with --data-dir";
        ensure!(
            Self::is_at(path),
            Failure::Unavailable.because(format!("{} holds no cluster; {advice}", path.display()))
        );
        let folder = Self { root: path.canonicalize()? };
        folder.record()?;
        Ok(folder)
    }

    pub fn is_at(path: &Path) -> bool {
        path.join(RECORD).exists()
    }

    pub fn lock(&self) -> Result<Lock> {
        self.try_lock()?.ok_or_else(|| {
            let root = self.root.display();
            let holder = process::read_pid(&self.pid_file("up")).map(|pid| format!(" (process {})", pid.as_raw_nonzero()));
            let holder = holder.unwrap_or_default();
            anyhow!("{root} is in use by a running cluster{holder}; stop it with `kelpie down --data-dir {root}`, or choose another --data-dir")
        })
    }

    /// Clears what the last supervisor left, and notes this process as the new one.
    pub fn begin_run(&self) -> Result<()> {
        files::remove(&self.kubeconfig())?;
        files::remove(&self.run_dir())?;
        files::create_private_dir(&self.run_dir())?;
        files::write_private(&self.pid_file("up"), format!("{}\n", std::process::id()), Durability::Disposable)
    }

    pub fn end_run(&self) -> Result<()> {
        files::remove(&self.kubeconfig())?;
        files::remove(&self.pid_file("up"))
    }

    pub fn ensure_running(&self) -> Result<()> {
        let command = if self.record()?.server.is_some() { "server" } else { "up" };
        let stopped =
            format!("the cluster in {} is not running; start it with `kelpie {command}`", self.root.display());
        ensure!(self.try_lock()?.is_none(), Failure::Unavailable.because(stopped));
        Ok(())
    }

    /// `None` while the cluster is running.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        Lock::try_on(&self.root)
    }

    pub fn record(&self) -> Result<Record> {
        let path = self.root.join(RECORD);
        let damaged = || format!("{} is damaged; restore it from a copy, or choose another --data-dir", path.display());
        let written: serde_json::Value = serde_json::from_str(&files::read_text(&path)?).with_context(damaged)?;
        if let Some(format) = written["format"].as_u64().filter(|format| *format > FORMAT) {
            let root = self.root.display();
            bail!(
                "{root} has format {format}, and this Kelpie reads up to {FORMAT}; use a newer Kelpie, or another --data-dir"
            );
        }
        serde_json::from_value(written).with_context(damaged)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        files::write_private(
            &self.root.join(RECORD),
            format!("{:#}\n", serde_json::to_value(record)?),
            Durability::Synced,
        )
    }

    /// The cluster's CA. It is generated, with the key that signs tokens, as long as no data depends on them.
    pub fn authority(&self) -> Result<Authority> {
        let (certificate, key) = (self.pki("ca.crt"), self.pki("ca.key"));
        if !certificate.exists() && self.record()?.members.is_none() {
            self.save_keys(&Authority::generate()?, &pki::generate_key_pem()?)?;
        }
        Ok(Authority { certificate_pem: files::read_text(&certificate)?, key_pem: files::read_text(&key)? })
    }

    pub fn save_keys(&self, authority: &Authority, token_key_pem: &str) -> Result<()> {
        files::write_private(&self.pki("token.key"), token_key_pem, Durability::Synced)?;
        files::write_private(&self.pki("ca.key"), &authority.key_pem, Durability::Synced)?;
        // Last, since its presence stands for all three.
        files::write_private(&self.pki("ca.crt"), &authority.certificate_pem, Durability::Synced)
    }

    /// Removes all that Kelpie made, and then the folder unless something else is in it.
    pub fn purge(&self) -> Result<()> {
        self.own_entries()?.iter().try_for_each(|entry| files::remove(entry))?;
        files::remove(&self.root.join(RECORD))?;
        let _ = fs::remove_dir(&self.root);
        Ok(())
    }

    fn own_entries(&self) -> Result<Vec<PathBuf>> {
        let mut entries = self.numbered("store")?;
        entries.extend(self.numbered("node")?);
        entries.extend(OWN_ENTRIES.iter().map(|name| self.root.join(name)).filter(|path| path.exists()));
        Ok(entries)
    }

    /// The folders `PREFIX-0`, `PREFIX-1` and so on that exist.
    pub fn numbered(&self, prefix: &str) -> Result<Vec<PathBuf>> {
        let is_numbered =
            |name: &str| name.split_once('-').is_some_and(|(a, b)| a == prefix && b.parse::<u16>().is_ok());
        let entries = fs::read_dir(&self.root).with_context(|| format!("cannot list {}", self.root.display()))?;
        Ok(entries
            .flatten()
            .filter(|entry| entry.file_name().to_str().is_some_and(is_numbered))
            .map(|e| e.path())
            .collect())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.root.join("kubeconfig")
    }

    pub fn pki(&self, file: &str) -> PathBuf {
        self.root.join("pki").join(file)
    }

    pub fn store_dir(&self, index: u16) -> PathBuf {
        self.root.join(format!("store-{index}"))
    }

    /// Where store folders go that have been replaced. They stay until the cluster is purged.
    pub fn replaced_dir(&self) -> PathBuf {
        self.root.join("replaced")
    }

    pub fn node_dir(&self, index: u16) -> PathBuf {
        self.root.join(node_name(index))
    }

    pub fn log_file(&self, service: &str) -> PathBuf {
        self.root.join(format!("logs/{service}.log"))
    }

    pub fn run_dir(&self) -> PathBuf {
        self.root.join("run")
    }

    pub fn pid_file(&self, service: &str) -> PathBuf {
        self.run_dir().join(format!("{service}.pid"))
    }

    /// While this file exists, the supervisor does not restart the service.
    pub fn hold_file(&self, service: &str) -> PathBuf {
        self.run_dir().join(format!("{service}.hold"))
    }
}

pub fn node_name(index: u16) -> String {
    format!("node-{index}")
}
