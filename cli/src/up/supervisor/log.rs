//! A service's output: all of it in a file of bounded size, and its errors on the terminal.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;

use crate::logs::Trouble;

/// A full file becomes `NAME.log.1`, replacing the one before.
const MAX_FILE_BYTES: u64 = 8 << 20;
/// A longer line is copied in pieces.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// What of a service's output also goes to the supervisor's.
#[derive(Clone, Copy, PartialEq)]
pub enum Echo {
    Errors,
    /// For the journal, or a container's log.
    Everything,
}

/// Copies until the service exits; returns its last words. A log that cannot be written never blocks the service.
pub async fn copy(output: ChildStderr, path: PathBuf, service: String, echo: Echo) -> String {
    let (mut output, mut file) = (BufReader::new(output), open(&path));
    let (mut line, mut last_words) = (Vec::new(), None);
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        if file.as_ref().and_then(|file| file.metadata().ok()).is_some_and(|about| about.len() > MAX_FILE_BYTES) {
            let _ = fs::rename(&path, path.with_extension("log.1"));
            file = open(&path);
        }
        let _ = file.as_mut().map(|file| file.write_all(&line));

        let text = String::from_utf8_lossy(&line);
        match Trouble::read(&text) {
            Some(Trouble::Fatal(message)) => last_words = Some(message),
            _ if echo == Echo::Everything => {
                let label = if text.starts_with('{') { String::new() } else { format!("{service}: ") };
                let _ = writeln!(std::io::stderr(), "{label}{}", text.trim_end());
            }
            Some(Trouble::Error(message)) => tracing::error!("{service}: {message}"),
            None => {}
        }
        line.clear();
    }
    last_words.unwrap_or_else(|| format!("it crashed; see {}", path.display()))
}

fn open(path: &Path) -> Option<File> {
    File::options().create(true).append(true).open(path).ok()
}
