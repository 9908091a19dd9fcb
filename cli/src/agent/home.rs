//! A joined agent's own folder, inside the data folder. A server may share that.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kelpie_apiserver::Ipv4Net;
use kelpie_node_agent::RuntimeKind;
use kelpie_proto::token::Token;
use kelpie_proto::{Credentials, pki};
use serde::{Deserialize, Serialize};

use crate::down;
use crate::exit::Failure;
use crate::files::{self, Durability};
use crate::folder::Lock;
use crate::services::read_credentials;

pub const FORMAT: u64 = 1;
const MACHINE_DIR: &str = "agent";
/// It holds `NAME/PIN`, so that any number of simulations, of any clusters, can use the default data folder.
const SIMULATIONS_DIR: &str = "simulated";
const PIN_DIGITS: usize = 16;
const MEMBERSHIP: &str = "membership.json";
/// Is written first, so it marks a folder as an agent's.
const PID: &str = "agent.pid";
const SECRET_DIGITS: usize = 64;

/// What an agent remembers of its cluster.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub format: u64,
    pub name: String,
    pub cluster_id: String,
    pub service_range: Ipv4Net,
    /// In the order in which to try them.
    pub apiservers: Vec<String>,
    /// Where the node may have containers; none after `kelpie down`.
    pub runtime: Option<String>,
}

impl Membership {
    pub fn runtime(&self) -> Option<RuntimeKind> {
        self.runtime.as_ref()?.parse().ok()
    }
}

pub struct Home {
    path: PathBuf,
    _lock: Lock,
}

impl Home {
    pub fn of_machine(data_dir: &Path) -> Result<Self> {
        Self::claim(&data_dir.join(MACHINE_DIR), "this machine's node")
    }

    /// Without a token, it is the one that was last used under this name.
    pub fn of_simulation(data_dir: &Path, name: &str, token: Option<&Token>) -> Result<Self> {
        let named = data_dir.join(SIMULATIONS_DIR).join(name);
        let used_at = |path: &PathBuf| path.join(MEMBERSHIP).metadata().and_then(|file| file.modified()).ok();
        let path = token.map(|token| named.join(&token.pin[..PIN_DIGITS]));
        let path = path.or_else(|| entries(&named).max_by_key(used_at)).ok_or_else(never_joined)?;
        Self::claim(&path, &format!("the node name {name:?}"))
    }

    fn claim(path: &Path, what: &str) -> Result<Self> {
        files::create_private_dir(path)?;
        let shown = path.display();
        let taken = || Failure::Denied.because(format!("{what} is already taken by an agent that runs from {shown}"));
        let home = Self { _lock: Lock::try_on(path)?.ok_or_else(taken)?, path: path.canonicalize()? };
        ensure!(
            path.join(PID).exists() || entries(path).next().is_none(),
            Failure::BadInput
                .because(format!("{shown} is not Kelpie's, and would be overwritten; choose another --data-dir"))
        );
        files::write_private(&path.join(PID), format!("{}\n", std::process::id()), Durability::Synced)?;
        Ok(home)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// It exists before the first request, so a machine that dies just after taking its name can have it again.
    pub fn secret(&self) -> Result<String> {
        let file = self.path.join("secret");
        if !file.exists() {
            files::write_private(&file, pki::random_hex(SECRET_DIGITS)?, Durability::Synced)?;
        }
        files::read_text(&file)
    }

    /// `None` until the agent has joined.
    pub fn membership(&self) -> Result<Option<Membership>> {
        let file = self.path.join(MEMBERSHIP);
        if !file.exists() {
            return Ok(None);
        }
        let damaged = || format!("{} is damaged; delete it, and join again with a token", file.display());
        let written: serde_json::Value = serde_json::from_str(&files::read_text(&file)?).with_context(damaged)?;
        let is_newer = written["format"].as_u64().is_some_and(|format| format > FORMAT);
        ensure!(!is_newer, "{} is of a newer format than this Kelpie reads; use a newer Kelpie", file.display());
        serde_json::from_value(written).with_context(damaged)
    }

    pub fn save(&self, membership: &Membership) -> Result<()> {
        let text = format!("{:#}\n", serde_json::to_value(membership)?);
        files::write_private(&self.path.join(MEMBERSHIP), text, Durability::Synced)
    }

    pub fn credentials(&self) -> Result<Credentials> {
        read_credentials(&self.path.join("ca.crt"), &self.path.join("identity.pem"))
    }

    pub fn save_credentials(&self, ca_pem: &str, identity_pem: &str) -> Result<()> {
        files::write_private(&self.path.join("ca.crt"), ca_pem, Durability::Synced)?;
        files::write_private(&self.path.join("identity.pem"), identity_pem, Durability::Synced)
    }
}

pub fn never_joined() -> anyhow::Error {
    Failure::BadInput.because(
        "this agent has not joined a cluster yet; give --join and --token, as `kelpie token` on a server prints them",
    )
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Stops the agents of a data folder, and removes their containers. Returns whether there were any.
pub async fn take_down(data_dir: &Path, purge: bool) -> Result<bool> {
    let simulations = entries(&data_dir.join(SIMULATIONS_DIR)).flat_map(|named| entries(&named));
    let paths: Vec<_> =
        simulations.chain([data_dir.join(MACHINE_DIR)]).filter(|path| path.join(PID).exists()).collect();
    for path in &paths {
        let home = Home { _lock: down::stop_holder(path, &path.join(PID)).await?, path: path.canonicalize()? };
        if let Some(membership) = home.membership()? {
            if let Some(runtime) = membership.runtime() {
                kelpie_node_agent::remove_cluster(runtime, &membership.cluster_id, std::slice::from_ref(&home.path))
                    .await?;
            }
            println!("Stopped the agent of {}, and removed its containers.", membership.name);
            home.save(&Membership { runtime: None, ..membership })?;
        }
        if purge {
            files::remove(path)?;
            path.ancestors()
                .skip(1)
                .take_while(|above| above.starts_with(data_dir))
                .for_each(|above| _ = fs::remove_dir(above));
        }
    }
    Ok(!paths.is_empty())
}
