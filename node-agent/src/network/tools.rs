//! Runs the system's network tools. No shell is involved, and their input is made of numbers and
//! addresses alone: no name that a user chose ever reaches one.

use std::io;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Enough to load the rules of tens of thousands of Services.
const TOOL_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_COMPLAINT_BYTES: usize = 1000;

pub async fn run(program: &str, arguments: &[&str]) -> io::Result<Vec<u8>> {
    run_with_input(program, arguments, "").await
}

/// Applies a script as one transaction.
pub async fn nft(script: &str) -> io::Result<()> {
    run_with_input("nft", &["-f", "-"], script).await.map(drop)
}

/// Runs each line as a command of `ip` or `bridge`.
pub async fn batch(program: &str, lines: &str) -> io::Result<()> {
    if lines.is_empty() { Ok(()) } else { run_with_input(program, &["-force", "-batch", "-"], lines).await.map(drop) }
}

pub async fn ip_query<T: DeserializeOwned>(words: &str) -> io::Result<Vec<T>> {
    let arguments: Vec<&str> = ["-json", "-4"].into_iter().chain(words.split_whitespace()).collect();
    Ok(serde_json::from_slice(&run("ip", &arguments).await?)?)
}

/// Of one device, or of all.
pub async fn addresses(device: Option<&str>) -> io::Result<Vec<Ipv4Net>> {
    #[derive(Deserialize)]
    struct Device {
        #[serde(default)]
        addr_info: Vec<Address>,
    }
    #[derive(Deserialize)]
    struct Address {
        local: Ipv4Addr,
        prefixlen: u8,
    }
    let devices = ip_query::<Device>(&format!("address show {}", device.unwrap_or_default())).await?;
    let all = devices.iter().flat_map(|device| &device.addr_info);
    Ok(all.filter_map(|own| Ipv4Net::new(own.local, own.prefixlen).ok()).collect())
}

async fn run_with_input(program: &str, arguments: &[&str], input: &str) -> io::Result<Vec<u8>> {
    // These tools live in folders that an ordinary PATH may lack.
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".to_owned()));
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", path).kill_on_drop(true);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
    let stdin = child.stdin.take();
    // If the tool stops reading, its own complaint says why.
    let feed = async { stdin?.write_all(input.as_bytes()).await.ok() };
    let finished = tokio::time::timeout(TOOL_TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 });
    let output =
        finished.await.map_err(|_| io::Error::other(format!("{program} did not finish in {TOOL_TIMEOUT:?}")))??;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr[..output.stderr.len().min(MAX_COMPLAINT_BYTES)]);
    Err(io::Error::other(format!("{program} {} failed: {}", arguments.join(" "), complaint.trim())))
}
