//! Keeps paths that users give, and links that containers make, from leading out of a volume.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use kelpie_api::Name;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

pub fn is_file_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}

/// A path within a container, where a relative one starts at the root.
pub fn absolute(path: &str) -> String {
    format!("/{}", path.trim_start_matches('/'))
}

/// A relative path without `..`.
pub fn inner_path(path: &str) -> Result<PathBuf, String> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let inner = parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect::<Option<PathBuf>>();
    inner.ok_or_else(|| format!("the path {path:?} must stay inside its folder"))
}

/// None if the folder cannot be read.
pub fn names_in(folder: &Path) -> Vec<Name> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn through(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Finds `inner` in a volume, making folders as needed, and returns a path to it for the runtime.
///
/// Another container could swap part of the path for a link between this check and the runtime's mount.
/// So what was checked is bind-mounted at `pin`, out of containers' reach, if the agent has the right.
pub fn sub_path(volume: &Path, inner: &Path, pin: Option<&Path>) -> io::Result<PathBuf> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(volume, flags, Mode::empty())?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&root)?.st_mode);
    let open = |path: &Path| {
        rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS)
    };
    let (mut path, mut found) = (PathBuf::new(), root.try_clone()?);
    for part in inner {
        path.push(part);
        let is_new = rustix::fs::mkdirat(&found, part, mode).is_ok();
        found = open(&path).map_err(|error| match error {
            Errno::XDEV => io::Error::other("it leads out of the volume"),
            other => other.into(),
        })?;
        if is_new {
            rustix::fs::chmod(through(&found), mode)?;
        }
    }
    let Some(pin) = pin else { return std::fs::read_link(through(&found)) };
    unmount_all(pin)?;
    let _ = std::fs::remove_dir(pin).or_else(|_| std::fs::remove_file(pin));
    std::fs::create_dir_all(pin.parent().unwrap_or(pin))?;
    if through(&found).is_dir() {
        std::fs::create_dir(pin)?
    } else {
        std::fs::write(pin, "")?
    }
    match rustix::mount::mount_bind(through(&found), pin) {
        Ok(()) => Ok(pin.into()),
        Err(Errno::PERM) => std::fs::read_link(through(&found)),
        Err(error) => Err(error.into()),
    }
}

/// The mount points at or below a path that has no links in it, oldest first.
fn mounts_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let unescape =
        |text: &str| text.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    let table = String::from_utf8_lossy(&table);
    let points = table.lines().filter_map(|line| line.split(' ').nth(4)).map(|point| PathBuf::from(unescape(point)));
    Ok(points.filter(|point| point.starts_with(path)).collect())
}

fn unmount_all(path: &Path) -> io::Result<()> {
    for point in mounts_under(path)?.iter().rev() {
        // One may have gone along with another. The second look at the table is the check.
        let _ = rustix::mount::unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    match mounts_under(path)?.first() {
        Some(point) => Err(io::Error::other(format!("cannot unmount {}", point.display()))),
        None => Ok(()),
    }
}

/// Removes a folder, if it exists. Nothing is deleted while anything is mounted in it, since a mount may
/// lead to a persistent volume or to the host's own files.
pub async fn remove_tree(folder: PathBuf) -> io::Result<()> {
    blocking(move || match folder.canonicalize() {
        Ok(real) => unmount_all(&real).and_then(|()| std::fs::remove_dir_all(folder)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_sub_path_follows_links_only_within_its_volume() {
        let scratch = tempfile::tempdir().unwrap();
        let (volume, outside) =
            ["volume", "outside"].map(|name| scratch.path().canonicalize().unwrap().join(name)).into();
        std::fs::create_dir_all(volume.join("real")).unwrap();
        std::fs::create_dir(&outside).unwrap();
        for (link, target) in [("near", Path::new("real")), ("up", Path::new("../outside")), ("far", &outside)] {
            symlink(target, volume.join(link)).unwrap();
        }
        assert_eq!(sub_path(&volume, Path::new("near/new/deep"), None).unwrap(), volume.join("real/new/deep"));
        for escaping in ["up", "up/new", "far/new"] {
            let error = sub_path(&volume, Path::new(escaping), None).unwrap_err();
            assert_eq!(error.to_string(), "it leads out of the volume", "{escaping}");
        }
        assert_eq!(names_in(&outside), Vec::<Name>::new());
    }
}
