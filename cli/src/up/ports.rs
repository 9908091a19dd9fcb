//! Finding runs of free ports on loopback.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::process;

const DEFAULT_PORT: u16 = 6443;
/// Below the kernel's range for outgoing connections, and below NodePorts, so that nothing takes a port
/// by chance while its service restarts.
const RANDOM_PORTS: Range<u32> = 20_000..29_990;
const MAX_TRIES: usize = 100;
/// The services of a supervisor that was just killed may take a moment to die.
const RELEASE_WAIT: Duration = Duration::from_millis(500);

pub async fn for_apiservers(asked: Option<u16>, last: Option<u16>, count: u16) -> Result<Range<u32>> {
    let first = match (asked, last) {
        (Some(0), None) => return any_free(count, &(0..0)),
        (Some(0) | None, Some(last)) => last,
        (asked, _) => asked.unwrap_or(DEFAULT_PORT),
    };
    let ports = u32::from(first)..u32::from(first) + u32::from(count);
    ensure!(
        ports.end <= 1 << 16,
        "{count} API servers do not fit between port {first} and 65535; choose a lower --port"
    );
    process::poll(RELEASE_WAIT, || first_taken(ports.clone()).is_none().then_some(())).await;
    match first_taken(ports.clone()) {
        None => Ok(ports),
        Some(_) if asked == Some(0) => any_free(count, &(0..0)),
        Some((port, error)) if error.kind() == io::ErrorKind::AddrInUse => {
            bail!("port {port} is already in use; stop the program that listens there, or choose another with --port")
        }
        Some((port, error)) => bail!("cannot listen on port {port}: {error}; choose another with --port"),
    }
}

pub fn any_free(count: u16, except: &Range<u32>) -> Result<Range<u32>> {
    std::iter::repeat_with(|| fastrand::u32(RANDOM_PORTS))
        .take(MAX_TRIES)
        .map(|first| first..first + u32::from(count))
        .find(|ports| !ports.clone().any(|port| except.contains(&port)) && first_taken(ports.clone()).is_none())
        .with_context(|| format!("found no free ports on 127.0.0.1 in {RANDOM_PORTS:?}"))
}

fn first_taken(mut ports: Range<u32>) -> Option<(u32, io::Error)> {
    ports.find_map(|port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port as u16)).err()?)))
}
