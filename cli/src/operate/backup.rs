//! `kelpie backup` and `kelpie restore`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kelpie_store::{Backup, Freshness};

use super::store::{Store, StoreArgs};
use super::{rename, set_aside};
use crate::exit::Failure;
use crate::files::{self, Durability};
use crate::folder::{Folder, FolderArgs, RECORD, Record};

const CA: &str = "ca.crt";
/// From the data folder's `pki`. All other certificates are issued afresh at each start.
const KEYS: [&str; 3] = ["token.key", "ca.key", CA];

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Where to write it. It holds every Secret and the CA's key, so only its owner can read it.
    file: PathBuf,

    /// When most members are lost: take what the best of the rest holds, which may lack the last writes.
    #[arg(long, env = "KELPIE_WITHOUT_QUORUM")]
    without_quorum: bool,

    #[command(flatten)]
    store: StoreArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file made by `kelpie backup`.
    file: PathBuf,

    #[command(flatten)]
    folder: FolderArgs,

    /// For a store that does not run under `kelpie up`: make this new folder its first member's.
    #[arg(long, env = "KELPIE_MEMBER_DIR", value_name = "DIR")]
    member_dir: Option<PathBuf>,

    /// With --member-dir: that member's id [default: 0].
    #[arg(long, env = "KELPIE_ID", requires = "member_dir")]
    id: Option<u64>,
}

pub async fn backup(args: BackupArgs) -> Result<()> {
    let store = args.store.find()?;
    let mut backup = match store.stopped_folder()? {
        Some(folder) => of_stopped_cluster(folder, &store.credentials.ca_pem, args.without_quorum).await?,
        None => of_running_store(&store, args.without_quorum).await?,
    };
    backup.files.insert(CA.to_owned(), store.credentials.ca_pem.clone().into());
    if let Some(folder) = &store.folder {
        for name in KEYS {
            backup.files.insert(name.to_owned(), files::read_text(&folder.pki(name))?.into());
        }
        // It holds the id that labels the cluster's containers, by which agents find the pods that still run.
        backup.files.insert(RECORD.to_owned(), serde_json::to_vec(&folder.record()?)?);
    }
    backup.write(&args.file)?;
    println!("Saved {} keys at revision {} in {}.", backup.keys(), backup.revision(), args.file.display());
    match store.folder {
        Some(_) => println!("It holds every Secret and the CA's key; keep it private."),
        None => {
            println!("It holds every Secret, but neither the CA's key nor the token key; keep copies of those too.")
        }
    }
    Ok(())
}

async fn of_running_store(store: &Store, without_quorum: bool) -> Result<Backup> {
    let survey = store.survey().await?;
    let best = survey.best()?;
    // A quorum's word is better whenever it can be had.
    let is_cut_off = best.status.leader.is_none();
    let freshness = if without_quorum && is_cut_off { Freshness::WithoutQuorum } else { Freshness::Confirmed };
    best.admin.backup(freshness).await.map_err(|error| match freshness {
        Freshness::Confirmed if is_cut_off => {
            Failure::Unavailable.because(format!("{error}; if they are lost, add --without-quorum"))
        }
        _ => error.into(),
    })
}

async fn of_stopped_cluster(folder: &Folder, ca_pem: &str, without_quorum: bool) -> Result<Backup> {
    let _lock = folder.lock()?;
    let record = folder.record()?;
    let members = if record.restored { 1 } else { record.members.unwrap_or_default() };
    let (mut best, mut readable) = (None, 0);
    for index in 0..members {
        match Backup::of_stopped_member(&folder.store_dir(index), record.member_id(index), ca_pem).await {
            Ok(found) => {
                readable += 1;
                best = best.into_iter().chain([found]).max_by_key(|(_, position)| *position);
            }
            Err(error) => tracing::warn!("leaving out member {index}: {error}"),
        }
    }
    let (backup, _) = best.context("no member's data can be read; use an earlier backup")?;
    // A server's folder holds one member of however many there are.
    let members =
        if record.server.is_some() && !record.restored { record.store_addresses.len() } else { members.into() };
    ensure!(
        2 * readable > members || without_quorum,
        "only {readable} of {members} members can be read, so the last writes may be missing; to go on, add --without-quorum"
    );
    Ok(backup)
}

pub fn restore(args: RestoreArgs) -> Result<()> {
    // All of it is read and checked before anything is touched.
    let backup = Backup::read(&args.file)?;
    let ca_pem = String::from_utf8_lossy(attached(&backup, CA, &args.file)?).into_owned();
    let restored = format!("Restored {} keys from revision {}", backup.keys(), backup.revision());
    if let Some(dir) = &args.member_dir {
        let is_empty = fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
        ensure!(is_empty, "{} is not empty; move it away, or choose another --member-dir", dir.display());
        backup.restore(dir, args.id.unwrap_or(0), &ca_pem)?;
        println!("{restored}. Start this member, then the others with empty folders.");
        return Ok(());
    }

    let record = Record::parse(attached(&backup, RECORD, &args.file)?)
        .with_context(|| format!("{} is from a newer Kelpie; restore it with that", args.file.display()))?;
    let keys = KEYS.map(|name| attached(&backup, name, &args.file)).into_iter().collect::<Result<Vec<_>>>()?;
    let (folder, _lock) = Folder::claim(&args.folder.path()?)?;
    let (present, root) = (folder.record()?, folder.root().display());
    ensure!(
        present.id == record.id || present.members.is_none(),
        "{root} holds another cluster; remove it with `kelpie down --purge --data-dir {root}`, or choose another --data-dir"
    );

    // The slow step, and the one that may fill the disk, comes while the old data is still in place.
    let incoming = folder.replaced_dir().join("incoming");
    backup.restore(&incoming, 0, &ca_pem)?;
    let old = folder.numbered("store")?;
    if !old.is_empty() {
        println!("The data that was there is in {}.", set_aside(&folder, &old)?.display());
    }
    for (name, contents) in KEYS.iter().zip(keys) {
        files::write_private(&folder.pki(name), contents, Durability::Synced)?;
    }
    // The folder's own record knows better where the cluster's containers are.
    let mut record = if present.id == record.id { present } else { record };
    record.restored = true;
    folder.save(&record)?;
    rename(&incoming, &folder.store_dir(0))?;
    let command = if record.server.is_some() { "server" } else { "up" };
    println!("{restored}. Start the cluster with `kelpie {command} --data-dir {root}`.");
    Ok(())
}

fn attached<'a>(backup: &'a Backup, name: &str, path: &Path) -> Result<&'a [u8]> {
    backup.files.get(name).map(Vec::as_slice).with_context(|| {
        format!("{} has no {name}, as it was made with --store; restore it with --member-dir", path.display())
    })
}
