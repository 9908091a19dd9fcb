//! A joining machine's side of enrolment: the flags, and asking servers until one decides.

use std::error::Error;
use std::io;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use kelpie_client::Backoff;
use kelpie_proto::enrolment::enrolment_client::EnrolmentClient;
use kelpie_proto::identity::APISERVER_HOST;
use kelpie_proto::token::Token;
use kelpie_proto::{Credentials, version};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::exit::Failure;
use crate::files;

pub const DEFAULT_PORT: u16 = 6443;
/// For a first join: long enough for servers that start at the same time, short enough to report a wrong address.
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than a server takes to give up by itself.
const CALL_TIMEOUT: Duration = Duration::from_secs(12);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), most: Duration::from_secs(2) };
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub type Server = EnrolmentClient<Channel>;

#[derive(clap::Args)]
pub struct JoinArgs {
    /// A server of the cluster to join, or several. It is needed only the first time.
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = parse_address)]
    pub join: Vec<String>,

    /// From `kelpie token`. It is needed only the first time.
    #[arg(long, conflicts_with = "token_file")]
    token: Option<String>,

    /// A file that holds the token, which keeps it out of the list of processes.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl JoinArgs {
    pub fn token(&self) -> Result<Option<Token>> {
        let from_file = self.token_file.as_deref().map(files::read_text).transpose();
        let text = from_file.map_err(|error| Failure::BadInput.because(error))?.or_else(|| self.token.clone());
        text.map(|text| text.parse().map_err(|malformed| Failure::BadInput.because(malformed))).transpose()
    }
}

fn parse_address(text: &str) -> Result<String, String> {
    let text = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').map_or((text, Ok(DEFAULT_PORT)), |(host, port)| (host, port.parse()));
    let is_name = !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
    let is_ipv6 = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')?.parse::<Ipv6Addr>().ok()).is_some();
    match port {
        Ok(port @ 1..) if is_name || is_ipv6 => Ok(format!("{host}:{port}")),
        _ => Err("expected a server's address, such as 10.0.0.1:6443".to_owned()),
    }
}

/// How a machine knows the cluster.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    Token(&'a Token),
    /// It has joined before, so it waits out an outage of any length.
    Member(&'a Credentials),
}

/// Why one server did not grant a request.
pub enum Denial {
    Refused(String),
    Distrusted(String),
    Unavailable(String),
}

impl Denial {
    fn of(address: &str, status: &Status) -> Self {
        let causes = || std::iter::successors(Some(status as &dyn Error), |cause| (*cause).source());
        let is_distrust = |error: &&io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        if let Some(error) = causes().filter_map(|cause| cause.downcast_ref::<io::Error>()).find(is_distrust) {
            return Self::Distrusted(error.to_string());
        }
        let cause = causes().skip(1).last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        let cause = cause.trim_start_matches(&format!("{address}: "));
        match status.code() {
            Code::FailedPrecondition => Self::Refused(format!("refused by {address}: {cause}")),
            Code::Unimplemented => {
                Self::Refused(format!("the version of {address} is incompatible with this one, {}", version::ours()))
            }
            _ => Self::Unavailable(format!("{address}: {cause}")),
        }
    }
}

/// Asks one server once, on a new connection.
pub async fn ask_one<T>(
    address: &str,
    trust: Trust<'_>,
    call: impl AsyncFn(Server) -> tonic::Result<Response<T>>,
) -> Result<T, Denial> {
    let channel = match trust {
        Trust::Token(token) => kelpie_proto::pinned_channel(address, APISERVER_HOST, &token.pin),
        Trust::Member(credentials) => kelpie_proto::channel(address, APISERVER_HOST, credentials),
    };
    let channel = channel.map_err(|error| Denial::Refused(error.to_string()))?;
    let answer = tokio::time::timeout(CALL_TIMEOUT, call(EnrolmentClient::new(channel))).await;
    let answer = answer.map_err(|_| Denial::Unavailable(format!("{address}: it does not answer")))?;
    answer.map(Response::into_inner).map_err(|status| Denial::of(address, &status))
}

/// Asks the servers in turn until one grants or refuses. Returns its address too.
pub async fn ask<T>(
    addresses: &[String],
    trust: Trust<'_>,
    call: impl AsyncFn(Server) -> tonic::Result<Response<T>>,
) -> Result<(String, T)> {
    let (started, is_new) = (Instant::now(), matches!(trust, Trust::Token(_)));
    let (mut reported, mut rounds) = (None::<Instant>, 0_u32);
    loop {
        let mut causes = Vec::new();
        for address in addresses {
            match ask_one(address, trust, &call).await {
                Ok(grant) => return Ok((address.clone(), grant)),
                Err(Denial::Refused(reason)) => return Err(Failure::Denied.because(reason)),
                Err(Denial::Distrusted(reason)) if is_new => {
                    let advice = "check that --join and the token are of the same cluster";
                    return Err(Failure::Denied.because(format!("cannot trust {reason}; {advice}")));
                }
                Err(Denial::Distrusted(cause) | Denial::Unavailable(cause)) => causes.push(cause),
            }
        }
        let causes = causes.join("; ");
        if is_new && started.elapsed() > PATIENCE {
            let advice = "check --join, the firewall, and that most servers are running";
            return Err(Failure::Unavailable.because(format!("cannot join after {PATIENCE:?}: {causes}; {advice}")));
        }
        if reported.is_none_or(|at| at.elapsed() > REPORT_INTERVAL) {
            tracing::warn!("waiting for a server: {causes}");
            reported = Some(Instant::now());
        }
        rounds = rounds.saturating_add(1);
        tokio::time::sleep(RETRY.after(rounds)).await;
    }
}

/// Each address once, in order.
pub fn distinct(addresses: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    addresses.into_iter().filter(|address| seen.insert(address.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_or_refused() {
        for (text, wanted) in [
            ("10.0.0.1", Some("10.0.0.1:6443")),
            ("https://server-1.example:443/", Some("server-1.example:443")),
            ("[::1]:7000", Some("[::1]:7000")),
            ("http://server-1", None),
            ("server-1:0", None),
            ("server-1:70000", None),
            (":6443", None),
            ("two words", None),
        ] {
            assert_eq!(parse_address(text).ok().as_deref(), wanted, "{text}");
        }
    }
}
