//! A member's data folder as a whole: whose it is, and whether its parts fit together.

use std::sync::Arc;

use fastrand::Rng;

use crate::config::Limits;
use crate::disk::frame::{self, Magic};
use crate::disk::{DRAFT_SUFFIX, Disk};
use crate::error::Failure;
use crate::log::{self, Log};
use crate::state::{Image, Machine, snapshot};
use crate::{Error, wire};

pub const OWNER_FILE: &str = "member";
const OWNER_MAGIC: &Magic = b"KELPIEME";
/// Exists from before a folder's first file is made until after its last. Without it, a folder that has
/// lost its owner file could not be told from one that was never finished and is safe to clear.
const UNFINISHED_FILE: &str = "unfinished";

pub struct Folder {
    pub owner: wire::Owner,
    pub log: Log,
    pub writer: log::Writer,
    pub machine: Machine,
}

/// The owner of a folder that is about to be made.
pub fn new_owner(member: u64, ca_pem: &str, random: &mut Rng) -> wire::Owner {
    wire::Owner { member, folder: random.u64(1..), authority: frame::checksum(&[ca_pem.trim().as_bytes()]) }
}

/// Opens the folder, or makes it for `claimant` if it is empty. Blocks.
pub fn open(
    disk: &Arc<dyn Disk>,
    claimant: wire::Owner,
    limits: Limits,
    mut random: Rng,
    failure: &Failure,
) -> Result<Folder, Error> {
    let names = disk.list()?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if has(UNFINISHED_FILE) || !names.iter().any(|name| is_data(name)) {
        create(disk, claimant, None, limits, &mut random)?;
    } else if !has(OWNER_FILE) {
        return Err(Error::Damaged { path: disk.path().join(OWNER_FILE), detail: "it is missing".into() });
    }
    let owner: wire::Owner = frame::Reader::new(disk.open(OWNER_FILE)?, OWNER_MAGIC)?.take()?;
    if owner.authority != claimant.authority {
        return Err(Error::OtherCluster { path: disk.path(), evidence: "it was made under another CA" });
    }
    if owner.member != claimant.member {
        return Err(Error::OtherMember { path: disk.path(), owner: owner.member });
    }
    for draft in names.iter().filter(|name| name.strip_suffix(DRAFT_SUFFIX).is_some_and(is_data)) {
        disk.remove(draft)?;
    }
    // After `kill -9`, what is listed may be only in the kernel's memory, and it is about to be relied on.
    disk.sync()?;

    let machine = Machine::open(disk.clone(), limits, failure.clone())?;
    let (log, writer) = Log::open(disk.clone(), limits, random, failure.clone())?;
    if log.purged() > machine.snapshot_position() {
        let detail = "the snapshot that the log continues from is missing".into();
        return Err(Error::Damaged { path: disk.path(), detail });
    }
    Ok(Folder { owner, log, writer, machine })
}

/// Replaces the folder's data with a new member's, which starts from `image` if there is one.
pub fn create(
    disk: &Arc<dyn Disk>,
    owner: wire::Owner,
    image: Option<&Image>,
    limits: Limits,
    random: &mut Rng,
) -> Result<(), Error> {
    disk.create(UNFINISHED_FILE)?;
    disk.sync()?;
    for name in disk.list()?.iter().filter(|name| is_data(name)) {
        disk.remove(name)?;
    }
    if let Some(image) = image {
        snapshot::write(&**disk, image, limits)?;
    }
    log::create(&**disk, image.and_then(|image| image.applied), limits, random)?;
    disk.publish(OWNER_FILE, |file| frame::Writer::new(file, OWNER_MAGIC).put(&owner).map(drop))?;
    disk.remove(UNFINISHED_FILE)?;
    disk.sync()
}

fn is_data(name: &str) -> bool {
    name == OWNER_FILE || name.starts_with(log::PREFIX) || name.starts_with(snapshot::PREFIX)
}
