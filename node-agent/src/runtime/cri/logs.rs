//! Containers' logs. containerd writes them, and leaves rotating and removing them to the agent.
//!
//! Each line is `TIME STREAM TAG TEXT`. The tag is `P` if the next line continues the text, else `F`.

mod reader;

use std::path::{Path, PathBuf};
use std::{fs, io};

use kelpie_proto::stream::Logs;

pub use self::reader::Reader;
use crate::runtime::{Owner, PodId, Run};

/// Upstream's defaults: five files of 10 MiB.
const MAX_BYTES: u64 = 10 << 20;
const OLDER_FILES: u32 = 4;
/// Bounds the tail of a log that is still growing, at a few MiB.
const MAX_TAIL_READS: usize = 32;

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

pub fn tail(log: &Path, lines: usize) -> io::Result<Vec<u8>> {
    let mut reader = Reader::open(log, Logs { tail_lines: Some(lines as u64), ..Logs::default() })?;
    std::iter::from_fn(|| reader.read().transpose())
        .take(MAX_TAIL_READS)
        .collect::<io::Result<Vec<_>>>()
        .map(|parts| parts.concat())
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
            fs::File::create(&log).unwrap().set_len(MAX_BYTES + 1).unwrap();
            assert!(rotate(&log));
        }
        fs::write(&log, "t stdout F one\nt stdout P tw\nt stdout F o and three\n").unwrap();
        assert!(!rotate(&log));
        assert_eq!((names_in(folder.path()).len(), tail(&log, 2).unwrap()), (5, b"two and three\n".into()));
        remove(&log);
        assert_eq!(names_in(folder.path()).len(), 0);
    }
}
