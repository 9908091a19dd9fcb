//! Pods' volumes: making them, keeping them up to date, and removing them.
//!
//! ```text
//! DATA_DIR/pods/UID/                   hosts files and termination messages
//! DATA_DIR/pods/UID/volumes/NAME       a volume that lives as long as the pod
//! DATA_DIR/pods/UID/volumes/.sub/      subPaths, pinned by bind mounts
//! DATA_DIR/volumes/HANDLE              a provisioned persistent volume
//! DATA_DIR/volumes/.HANDLE.retain      says that its data outlives it
//! ```

mod atomic;
mod claims;
mod paths;
mod projection;
mod reclaim;
pub mod spec;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kelpie_api::Name;
use rustix::mount::MountFlags;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::paths::{absolute, inner_path, is_file_name, names_in, remove_tree};
use self::projection::Tokens;
pub use self::reclaim::reclaim;
use self::spec::{EmptyDir, HostPath, Volume};
use crate::pod::spec::VolumeMount;
use crate::pod::{Context, RETRY};
use crate::runtime::Mount;

pub fn pods_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("pods")
}

pub fn dir(context: &Context) -> PathBuf {
    context.dir().join("volumes")
}

/// Written by the pod's [`Keeper`].
#[derive(Default)]
pub struct Progress {
    places: BTreeMap<Name, Place>,
    /// Once true it stays so: a volume whose source goes keeps its last contents.
    is_complete: bool,
    fault: Name,
}

impl Progress {
    /// Why containers must wait, if they must. It is empty while nothing is wrong.
    pub fn awaited(&self) -> Option<Name> {
        (!self.is_complete).then(|| self.fault.clone())
    }
}

/// Where a volume is on the node.
#[derive(Clone)]
struct Place {
    path: PathBuf,
    read_only: bool,
    /// Only the agent can change what is in it.
    is_projected: bool,
}

/// `slot` names this mount among the pod's.
pub fn mount(context: &Context, wanted: &VolumeMount, sub_path: &str, slot: &str) -> Result<Mount, String> {
    let place = context.volumes.lock().places.get(&wanted.name).cloned();
    let place = place.ok_or_else(|| format!("the pod has no volume {:?}", wanted.name))?;
    let source = if sub_path.is_empty() {
        place.path
    } else {
        let pin = (!place.is_projected).then(|| dir(context).join(".sub").join(slot));
        paths::sub_path(&place.path, &inner_path(sub_path)?, pin.as_deref())
            .map_err(|error| format!("failed to prepare subPath {sub_path:?} of volume {:?}: {error}", wanted.name))?
    };
    let read_only = wanted.read_only || place.read_only;
    Ok(Mount { source, target: absolute(&wanted.mount_path), read_only, propagation: wanted.mount_propagation })
}

/// The task that looks after one pod's volumes.
pub struct Keeper {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Keeper {
    pub fn start(context: Arc<Context>) -> Self {
        let stop = CancellationToken::new();
        Self { task: AbortOnDropHandle::new(tokio::spawn(keep(context, stop.clone()))), stop }
    }

    /// Returns once nothing more will be written.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

async fn keep(context: Arc<Context>, stop: CancellationToken) {
    let (version, mut tokens, mut failures) = (context.latest(), Tokens::default(), 0u32);
    loop {
        let mut fault = None;
        for volume in &version.spec().volumes {
            let Some(content) = stop.run_until_cancelled(gather(&context, volume, &mut tokens)).await else { return };
            let group =
                version.spec().security_context.as_ref().and_then(|security| security.fs_group?.try_into().ok());
            let path = dir(&context).join(volume.name.as_str());
            let placed = match content {
                Ok(content) => {
                    paths::blocking(move || content.place(path, group)).await.map_err(|error| error.to_string())
                }
                Err(fault) => Err(fault),
            };
            match placed {
                Ok(place) => drop(context.volumes.lock().places.insert(volume.name.clone(), place)),
                Err(error) => {
                    let message = format!("MountVolume.SetUp failed for volume {:?} : {error}", volume.name);
                    context.warn("", "FailedMount", &message);
                    fault = Some(message);
                }
            }
        }
        failures = if fault.is_some() || tokens.is_renewal_late() { failures.saturating_add(1) } else { 0 };
        {
            let mut progress = context.volumes.lock();
            progress.is_complete |= fault.is_none();
            progress.fault = fault.unwrap_or_default().into();
        }
        context.wake.notify_one();
        let pause = if failures > 0 { RETRY.after(failures) } else { tokens.until_renewal().unwrap_or(Duration::MAX) };
        if stop.run_until_cancelled(tokio::time::timeout(pause, context.reader.changed.notified())).await.is_none() {
            return;
        }
    }
}

/// All that is needed to make a volume without asking anybody.
enum Content {
    Empty(EmptyDir),
    Files { files: atomic::Files, is_secret: bool },
    Host { source: HostPath, read_only: bool },
    Provisioned { path: PathBuf, read_only: bool },
}

async fn gather(context: &Context, volume: &Volume, tokens: &mut Tokens) -> Result<Content, String> {
    if !is_file_name(&volume.name) {
        Err("its name cannot be that of a folder".into())
    } else if let Some(empty) = &volume.empty_dir {
        Ok(Content::Empty((**empty).clone()))
    } else if let Some(source) = &volume.host_path {
        Ok(Content::Host { source: (**source).clone(), read_only: false })
    } else if let Some(claim) = &volume.persistent_volume_claim {
        claims::resolve(context, claim).await
    } else {
        let files = projection::files(context, volume, tokens).await?;
        Ok(Content::Files { files, is_secret: volume.is_secret() })
    }
}

impl Content {
    /// Doing it again changes nothing. `own` is the place for a volume that lives as long as the pod.
    fn place(self, own: PathBuf, group: Option<u32>) -> io::Result<Place> {
        let (path, read_only, is_projected) = match self {
            Self::Files { files, is_secret } => {
                if is_secret {
                    keep_off_disk(&own)?;
                }
                atomic::write(&own, &files, group).map(|()| (own, true, true))?
            }
            Self::Empty(empty) => make_empty(&own, &empty, group).map(|()| (own, false, false))?,
            Self::Provisioned { path, read_only } => make_shared(&path, group).map(|()| (path, read_only, false))?,
            Self::Host { source, read_only } => (check_host_path(&source)?, read_only, false),
        };
        Ok(Place { path, read_only, is_projected })
    }
}

/// Makes a folder that any user in a container may write to. Once in use, its mode is the pod's business.
fn make_shared(path: &Path, group: Option<u32>) -> io::Result<()> {
    const INHERIT_GROUP: u32 = 0o2000;
    std::fs::create_dir_all(path)?;
    if std::fs::read_dir(path)?.next().is_some() {
        return Ok(());
    }
    // Without the right to give it away, the folder is still open to all.
    let has_group = group.is_some() && std::os::unix::fs::chown(path, None, group).is_ok();
    std::fs::set_permissions(path, Permissions::from_mode(if has_group { INHERIT_GROUP | 0o777 } else { 0o777 }))
}

fn make_empty(path: &Path, empty: &EmptyDir, group: Option<u32>) -> io::Result<()> {
    match empty.medium.as_str() {
        "" => {}
        "Memory" => {
            let size = Some(empty.size_limit.units()).filter(|size| *size > 0);
            mount_tmpfs(path, &size.map(|size| format!("size={size}")).unwrap_or_default()).map_err(|error| {
                io::Error::other(format!("cannot mount a tmpfs, for which the agent must be root: {error}"))
            })?;
        }
        other => return Err(io::Error::other(format!("the medium {other:?} is not supported"))),
    }
    make_shared(path, group)
}

/// An agent without the right to mount leaves the folder on the disk.
fn keep_off_disk(path: &Path) -> io::Result<()> {
    // Containers may be using files that are there, and would never see another update.
    if !names_in(path).is_empty() {
        return Ok(());
    }
    match mount_tmpfs(path, "mode=755") {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        mounted => mounted,
    }
}

/// Makes the folder, and mounts a tmpfs on it unless it has one.
fn mount_tmpfs(path: &Path, options: &str) -> io::Result<()> {
    std::fs::create_dir_all(path)?;
    if path.metadata()?.dev() == path.join("..").metadata()?.dev() {
        rustix::mount::mount("tmpfs", path, "tmpfs", MountFlags::NODEV, &*std::ffi::CString::new(options)?)?;
    }
    Ok(())
}

fn check_host_path(source: &HostPath) -> io::Result<PathBuf> {
    let path = Path::new("/").join(inner_path(source.path.trim_start_matches('/')).map_err(io::Error::other)?);
    let kind = source.kind.as_str();
    match kind {
        "" | "DirectoryOrCreate" if !path.exists() => std::fs::create_dir_all(&path)?,
        "FileOrCreate" if !path.exists() => std::fs::write(&path, "")?,
        _ => {}
    }
    let is_right = path.metadata().map(|metadata| metadata.file_type()).is_ok_and(|found| match kind {
        "Directory" | "DirectoryOrCreate" => found.is_dir(),
        "File" | "FileOrCreate" => found.is_file(),
        "Socket" => found.is_socket(),
        "CharDevice" => found.is_char_device(),
        "BlockDevice" => found.is_block_device(),
        _ => true,
    });
    let wrong = || io::Error::other(format!("hostPath type check failed: {} is not a {kind}", source.path));
    is_right.then_some(path).ok_or_else(wrong)
}
