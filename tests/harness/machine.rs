//! A server or an agent on loopback, with a data folder of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use kelpie_client::Kubeconfig;
use tempfile::TempDir;

use super::{Api, shielded, succeeds, until, wait_for};

/// Its process is killed when it is dropped.
pub struct Machine {
    /// One of loopback's, so that every server can have the usual ports.
    pub ip: String,
    pub binary: PathBuf,
    scratch: TempDir,
    process: Option<Child>,
}

impl Machine {
    pub fn fresh() -> Self {
        let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
        let (binary, scratch) = (env!("CARGO_BIN_EXE_kelpie").into(), tempfile::tempdir().unwrap());
        Self { ip: format!("127.{a}.{b}.{c}"), binary, scratch, process: None }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// `line` is split at spaces.
    pub fn kelpie(&self, line: &str) -> Command {
        let mut command = shielded(&self.binary);
        command.args(line.split_whitespace()).env("KELPIE_DATA_DIR", self.data_dir());
        command.env("KELPIE_RUNTIME", "simulated").env("KELPIE_ADVERTISE", &self.ip);
        command
    }

    /// Runs a command in the background, in place of the last one.
    pub fn start(&mut self, line: &str) -> &mut Self {
        self.kill();
        let output = File::create(self.scratch.path().join("output")).unwrap();
        let mut command = self.kelpie(line);
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        // A binary that has just been written is busy while another thread's child still has it open.
        self.process = Some(wait_for("the binary to start", || command.spawn().ok()));
        self
    }

    /// Waits until the command has printed this.
    #[track_caller]
    pub fn says(&mut self, text: &str) {
        until(text, || {
            let (ended, is_said) = (self.exit_code(), self.output().contains(text));
            assert!(is_said || ended.is_none(), "it ended without saying {text:?}");
            is_said
        });
    }

    /// Runs a command that must end with this code and this reason.
    #[track_caller]
    pub fn is_refused(&mut self, line: &str, code: i32, reason: &str) {
        self.start(line).says(reason);
        assert_eq!(wait_for("the command to end", || self.exit_code()), code, "{}", self.output());
    }

    fn exit_code(&mut self) -> Option<i32> {
        self.process.as_mut()?.try_wait().unwrap().map(|status| status.code().unwrap_or(-1))
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.scratch.path().join("output")).unwrap_or_default()
    }

    /// Waits until this server is ready.
    #[track_caller]
    pub fn api(&mut self) -> Api {
        self.says("makes tokens for joining");
        Api::new(&Kubeconfig::load(&self.data_dir().join("kubeconfig")).unwrap())
    }

    pub fn token(&self, flags: &str) -> String {
        succeeds(&mut self.kelpie(&format!("token {flags}"))).trim().to_owned()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the machine at {}\n{}", self.ip, self.output());
        }
    }
}

/// Writes a small copy of the binary under test, which takes itself for so many minor versions later.
pub fn copy_binary(minors_later: u8, copy: &Path) {
    succeeds(Command::new("strip").arg(env!("CARGO_BIN_EXE_kelpie")).arg("-o").arg(copy));
    let release = concat!("kelpie-release/", env!("CARGO_PKG_VERSION"));
    let mut grep = Command::new("grep");
    let found =
        succeeds(grep.env("LC_ALL", "C").args(["--text", "--byte-offset", "--only-matching", "-F", release]).arg(copy));
    let minor = env!("CARGO_PKG_VERSION_MINOR");
    let later = (minor.parse::<u8>().unwrap() + minors_later).to_string();
    assert_eq!(later.len(), minor.len(), "the version must keep its length");
    let file = File::options().write(true).open(copy).unwrap();
    for (offset, _) in found.lines().filter_map(|line| line.split_once(':')) {
        let at = offset.parse::<usize>().unwrap() + release.find('.').unwrap() + 1;
        std::os::unix::fs::FileExt::write_all_at(&file, later.as_bytes(), at as u64).unwrap();
    }
}
