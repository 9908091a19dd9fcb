//! Reads a log for a user: across its rotated files, from some line on, and while it grows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use kelpie_proto::stream::Logs;

use super::{OLDER_FILES, generation};

/// Of one read. containerd cuts lines at 16 KiB, so a longer one is damage, and is dropped.
const CHUNK_BYTES: usize = 64 << 10;

pub struct Reader {
    path: PathBuf,
    /// Oldest first. Each stays readable when it is renamed or removed.
    files: VecDeque<File>,
    unfinished_line: Vec<u8>,
    /// The last line was tagged as continued, so the next gets no timestamp.
    continues: bool,
    options: Logs,
}

impl Reader {
    pub fn open(path: &Path, options: Logs) -> io::Result<Self> {
        let mut files: VecDeque<File> =
            (0..=OLDER_FILES).rev().filter_map(|age| File::open(generation(path, age)).ok()).collect();
        if let Some(lines) = options.tail_lines {
            keep_last_lines(&mut files, lines)?;
        }
        Ok(Self { path: path.to_owned(), files, unfinished_line: Vec::new(), continues: false, options })
    }

    /// Some more text, perhaps none; `None` if all that has been written so far has been read.
    pub fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        // Before reading: once a newer file exists, the older one is complete.
        self.notice_rotation();
        let Some(file) = self.files.front_mut() else { return Ok(None) };
        let mut lines = std::mem::take(&mut self.unfinished_line);
        let has_read = file.take(CHUNK_BYTES as u64).read_to_end(&mut lines)? > 0;
        let whole = lines.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        self.unfinished_line = Some(lines.split_off(whole)).filter(|rest| rest.len() < CHUNK_BYTES).unwrap_or_default();
        if !has_read && self.files.len() == 1 {
            return Ok(None);
        } else if !has_read {
            self.files.pop_front();
        }
        let mut text = Vec::new();
        lines.split_inclusive(|byte| *byte == b'\n').for_each(|line| self.render(line, &mut text));
        Ok(Some(text))
    }

    fn notice_rotation(&mut self) {
        let inode = |file: &File| file.metadata().map(|about| about.ino()).ok();
        if self.files.len() <= 1 {
            let newest =
                File::open(&self.path).ok().filter(|newest| inode(newest) != self.files.back().and_then(inode));
            self.files.extend(newest);
        }
    }

    fn render(&mut self, line: &[u8], text: &mut Vec<u8>) {
        let [time, _, tag, part] = line.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..] else { return };
        let time = || std::str::from_utf8(time).ok()?.parse::<Timestamp>().ok();
        if self.options.since.is_some_and(|since| time().is_some_and(|time| time.as_second() < since)) {
            return;
        }
        if self.options.timestamps && !self.continues {
            text.extend(format!("{:.9} ", time().unwrap_or_default()).bytes());
        }
        self.continues = tag == b"P";
        text.extend(if self.continues { &part[..part.len() - 1] } else { part });
    }
}

/// Searches backwards, so that the cost follows the tail and not the log.
fn keep_last_lines(files: &mut VecDeque<File>, lines: u64) -> io::Result<()> {
    let mut ends_to_pass = lines;
    for index in (0..files.len()).rev() {
        let mut end = files[index].metadata()?.len();
        while end > 0 {
            let start = end.saturating_sub(CHUNK_BYTES as u64);
            let mut chunk = vec![0; (end - start) as usize];
            files[index].read_exact_at(&mut chunk, start)?;
            for (offset, _) in chunk.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
                if ends_to_pass == 0 {
                    files[index].seek(SeekFrom::Start(start + offset as u64 + 1))?;
                    files.drain(..index);
                    return Ok(());
                }
                ends_to_pass -= 1;
            }
            end = start;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn drain(reader: &mut Reader) -> String {
        String::from_utf8(std::iter::from_fn(|| reader.read().unwrap()).flatten().collect()).unwrap()
    }

    fn line(second: u8, tag: &str, text: &str) -> String {
        format!("1970-01-01T00:00:0{second}Z stdout {tag} {text}\n")
    }

    #[test]
    fn options_apply_across_rotated_files() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("a.log");
        fs::write(generation(&log, 1), line(1, "F", "one") + &line(2, "F", "two")).unwrap();
        fs::write(&log, line(3, "P", "th") + &line(3, "F", "ree")).unwrap();
        let all = Logs::default();
        for (options, want) in [
            (all, "one\ntwo\nthree\n"),
            (Logs { tail_lines: Some(0), ..all }, ""),
            (Logs { tail_lines: Some(3), ..all }, "two\nthree\n"),
            (Logs { tail_lines: Some(9), ..all }, "one\ntwo\nthree\n"),
            (Logs { since: Some(3), timestamps: true, ..all }, "1970-01-01T00:00:03.000000000Z three\n"),
        ] {
            assert_eq!(drain(&mut Reader::open(&log, options).unwrap()), want, "{options:?}");
        }
    }

    #[test]
    fn a_follower_misses_nothing_at_a_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("a.log");
        let whole = line(1, "F", "one") + &line(2, "F", "two");
        fs::write(&log, &whole[..whole.len() - 2]).unwrap();
        let mut reader = Reader::open(&log, Logs::default()).unwrap();
        assert_eq!(drain(&mut reader), "one\n");
        fs::write(&log, whole).unwrap();
        fs::rename(&log, generation(&log, 1)).unwrap();
        fs::write(&log, line(3, "F", "three")).unwrap();
        assert_eq!(drain(&mut reader), "two\nthree\n");
    }
}
