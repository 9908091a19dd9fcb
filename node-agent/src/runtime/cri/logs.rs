//! Containers' logs. containerd writes them, and leaves rotating and removing them to the agent.
//!
//! Each line is `TIME STREAM TAG TEXT`. The tag is `P` if the next line continues the text, else `F`.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::runtime::{Owner, PodId, Run};

/// Upstream's defaults: five files of 10 MiB.
const MAX_BYTES: u64 = 10 << 20;
const OLDER_FILES: u32 = 4;
/// How much of a log's end is searched for its last lines.
const TAIL_BYTES: u64 = 64 << 10;

pub fn dir(owner: &Owner) -> PathBuf {
    owner.data_dir.join("logs")
}

pub fn name(pod: &PodId, run: &Run) -> String {
    format!("{}_{}_{}.log", pod.uid, run.name, run.attempt)
}

fn generation(log: &Path, age: u32) -> PathBuf {
    if age == 0 { log.into() } else { log.with_added_extension(age.to_string()) }
}

/// Moves a full log aside. Returns whether a new one must be opened.
pub fn rotate(log: &Path) -> bool {
    if log.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        for age in (0..OLDER_FILES).rev() {
            let _ = fs::rename(generation(log, age), generation(log, age + 1));
        }
    }
    !log.exists()
}

pub fn remove(log: &Path) {
    for age in 0..=OLDER_FILES {
        let _ = fs::remove_file(generation(log, age));
    }
}

pub fn tail(log: &Path, count: usize) -> io::Result<Vec<u8>> {
    let (mut file, mut end) = (File::open(log)?, Vec::new());
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut end)?;
    // A read that starts in the middle of the file starts in the middle of a line.
    let lines: Vec<&[u8]> = end.split_inclusive(|byte| *byte == b'\n').skip(usize::from(start > 0)).collect();
    let mut text = Vec::new();
    for line in &lines[lines.len().saturating_sub(count)..] {
        match line.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..] {
            [_, _, b"P", part] => text.extend(part.strip_suffix(b"\n").unwrap_or(part)),
            [_, _, _, rest] => text.extend(rest),
            _ => {}
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::names_in;

    #[test]
    fn a_log_is_bounded_and_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("a.log");
        for _ in 0..7 {
            File::create(&log).unwrap().set_len(MAX_BYTES + 1).unwrap();
            assert!(rotate(&log));
        }
        fs::write(&log, "t stdout F one\nt stdout P tw\nt stdout F o and three\n").unwrap();
        assert!(!rotate(&log));
        assert_eq!((names_in(folder.path()).len(), tail(&log, 2).unwrap()), (5, b"two and three\n".into()));
        remove(&log);
        assert_eq!(names_in(folder.path()).len(), 0);
    }
}
