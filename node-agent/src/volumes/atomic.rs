//! Replaces all the files of a folder in one step, so that a reader never sees a mix of two versions.
//!
//! The files are in a hidden folder that the link `..data` points to, and each visible name is a link
//! through `..data`. Programs that reload their configuration watch for that link, so the layout is upstream's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use super::inner_path;
use crate::image::sha256;

const CURRENT: &str = "..data";
const NEXT: &str = "..data_tmp";

/// Contents and modes, by paths that are known to stay inside the folder.
#[derive(Default)]
pub struct Files(BTreeMap<PathBuf, (Vec<u8>, u32)>);

impl Files {
    pub fn add(&mut self, path: &str, content: Vec<u8>, mode: u32) -> Result<(), String> {
        let inner = inner_path(path)?;
        if inner.as_os_str().is_empty() || inner.to_string_lossy().starts_with("..") {
            return Err(format!("{path:?} cannot be a file's name in a volume"));
        }
        self.0.insert(inner, (content, mode & 0o777));
        Ok(())
    }

    /// A version's folder is named after its contents, so even a new agent knows when there is nothing to do.
    fn folder_name(&self) -> String {
        let summary: String =
            self.0.iter().map(|(path, (content, mode))| format!("{path:?} {mode} {}\n", sha256(content))).collect();
        format!("..{}", &sha256(summary.as_bytes())[..20])
    }
}

/// It finishes the work of a call that was cut short. `group`, if given, may read every file.
pub fn write(folder: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let version = files.folder_name();
    if fs::read_link(folder.join(CURRENT)).ok().as_deref() != Some(Path::new(&version)) {
        make_folder(folder)?;
        fill(&folder.join(&version), files, group)?;
        let _ = fs::remove_file(folder.join(NEXT));
        symlink(&version, folder.join(NEXT))?;
        fs::rename(folder.join(NEXT), folder.join(CURRENT))?;
    }
    let visible: BTreeSet<&OsStr> = files.0.keys().filter_map(|path| path.iter().next()).collect();
    for entry in fs::read_dir(folder)? {
        let (name, entry) = entry.map(|entry| (entry.file_name(), entry))?;
        // Other folders are places where a runtime has mounted something.
        let is_ours = entry.file_type()?.is_symlink() || name.to_string_lossy().starts_with("..");
        if is_ours && name != CURRENT && name != *version && !visible.contains(&*name) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    for name in visible.into_iter().filter(|name| folder.join(name).symlink_metadata().is_err()) {
        symlink(Path::new(CURRENT).join(name), folder.join(name))?;
    }
    Ok(())
}

/// Open to all, whatever the umask.
fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn fill(folder: &Path, files: &Files, group: Option<u32>) -> io::Result<()> {
    let _ = fs::remove_dir_all(folder);
    make_folder(folder)?;
    for (path, (content, mode)) in &files.0 {
        path.ancestors().skip(1).try_for_each(|parent| make_folder(&folder.join(parent)))?;
        let file = folder.join(path);
        fs::write(&file, content)?;
        fs::set_permissions(&file, Permissions::from_mode(if group.is_some() { mode | 0o440 } else { *mode }))?;
        // An agent that is not root cannot give a file away, which matters only if not everybody may read it.
        match chown(&file, None, group) {
            Err(error) if mode & 0o004 == 0 => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::names_in;

    fn files(entries: &[(&str, &str)]) -> Files {
        let mut files = Files::default();
        entries.iter().for_each(|(path, text)| files.add(path, text.as_bytes().into(), 0o640).unwrap());
        files
    }

    #[test]
    fn a_new_version_replaces_the_old_one_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, second) = (folder.path(), files(&[("a", "2"), ("new/deep/c", "3")]));
        write(folder, &files(&[("a", "1"), ("old", "1")]), None).unwrap();
        // What a crash in the middle of the next write could leave.
        fs::create_dir(folder.join(second.folder_name())).unwrap();
        symlink("nowhere", folder.join(NEXT)).unwrap();
        write(folder, &second, None).unwrap();

        assert_eq!(["a", "new/deep/c"].map(|path| fs::read_to_string(folder.join(path)).unwrap()), ["2", "3"]);
        assert_eq!(folder.join("a").metadata().unwrap().permissions().mode() & 0o777, 0o640);
        let left: BTreeSet<String> = names_in(folder).into_iter().map(String::from).collect();
        assert_eq!(left, [CURRENT, "a", "new", &second.folder_name()].map(String::from).into());
    }

    #[test]
    fn no_path_leaves_the_folder() {
        for path in ["", ".", "/etc/passwd", "../a", "a/../../b", "..data", "./..data/a"] {
            assert!(Files::default().add(path, Vec::new(), 0o644).is_err(), "{path:?}");
        }
    }
}
