//! The commands that run one service alone. `kelpie up` and `kelpie server` start these as its children.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kelpie_apiserver::{Ipv4Net, Issuer};
use kelpie_proto::Credentials;
use kelpie_proto::pki::Authority;

use crate::control_plane::{DEFAULT_CERTIFICATE_LIFETIME, parse_certificate_lifetime};
use crate::files::read_text;
use crate::process::stop_signal;

pub const DEFAULT_NODE_GRACE: &str = "5s";
pub const DEFAULT_EVICTION_DELAY: &str = "10s";
pub const SERVICE_RANGE: &str = "10.96.0.0/16";

#[derive(clap::Args)]
struct TlsArgs {
    /// The cluster's CA certificate.
    #[arg(long, env = "KELPIE_CA", value_name = "FILE")]
    ca: PathBuf,

    /// This service's certificate and private key, in one PEM file.
    #[arg(long, env = "KELPIE_IDENTITY", value_name = "FILE")]
    identity: PathBuf,
}

impl TlsArgs {
    fn load(&self) -> Result<Credentials> {
        read_credentials(&self.ca, &self.identity)
    }
}

/// `identity` holds both a certificate and its key. It may be replaced at any time.
pub fn read_credentials(ca: &Path, identity: &Path) -> Result<Credentials> {
    let (pem, file) = (read_text(identity)?, Some(identity.to_owned()));
    Ok(Credentials { ca_pem: read_text(ca)?, certificate_pem: pem.clone(), key_pem: pem, file })
}

fn read_duration(text: &str) -> Option<Duration> {
    let written = text.parse().map(jiff::SignedDuration::from_secs).or_else(|_| text.parse::<jiff::SignedDuration>());
    written.ok()?.try_into().ok()
}

/// Of a token or a certificate: a duration, or days as in `30d`. No CA lasts longer than the limit.
pub fn parse_lifetime(text: &str) -> Result<Duration, String> {
    let days = |count: u32| Duration::from_secs(u64::from(count) * 24 * 3600);
    let lifetime = text.strip_suffix('d').map_or_else(|| read_duration(text), |count| count.parse().ok().map(days));
    let lifetime = lifetime.filter(|lifetime| (Duration::from_secs(1)..=days(3650)).contains(lifetime));
    lifetime.ok_or_else(|| "expected a duration such as 30m, 12h or 7d, from 1s to 3650d".to_owned())
}

/// `500ms`, `5s` or `1m30s`; a bare number is seconds. At most a day, which no timer overflows on.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = read_duration(text).filter(|duration| *duration <= Duration::from_secs(24 * 3600));
    duration.ok_or_else(|| "expected a duration such as 500ms, 5s or 2m, of a day at most".to_owned())
}

/// Agents beat once a second and change servers after two misses, so a shorter grace would lose healthy nodes.
pub fn parse_node_grace(text: &str) -> Result<Duration, String> {
    let grace = parse_duration(text)?;
    if grace < Duration::from_secs(2) { Err("the grace must be at least 2s".to_owned()) } else { Ok(grace) }
}

pub fn parse_pod_range(text: &str) -> Result<Ipv4Net, String> {
    let range = text.parse::<Ipv4Net>().ok().filter(|range| (8..=24).contains(&range.prefix_len()));
    let range = range.ok_or("expected an IPv4 range from /8 to /24, such as 10.244.0.0/14")?;
    match SERVICE_RANGE.parse::<Ipv4Net>() {
        Ok(services) if services.contains(&range) || range.contains(&services) => {
            Err(format!("it overlaps the Services' range, {services}"))
        }
        _ => Ok(range),
    }
}

fn parse_member(text: &str) -> Result<(u64, String), String> {
    let member = text.split_once('=').and_then(|(id, address)| Some((id.parse().ok()?, address.to_owned())));
    member.ok_or_else(|| "expected ID=HOST:PORT".to_owned())
}

#[derive(clap::Args)]
pub struct StoreArgs {
    /// This member's own folder.
    #[arg(long, env = "KELPIE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,

    /// This member's id, which it keeps for life.
    #[arg(long, env = "KELPIE_ID", default_value_t = 0)]
    id: u64,

    /// Where to listen.
    #[arg(long, env = "KELPIE_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:7443")]
    listen: SocketAddr,

    /// Where others reach this member [default: the address that it listens on].
    #[arg(long, env = "KELPIE_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,

    /// The members that found the cluster, and where they are now [default: this one alone].
    #[arg(long, env = "KELPIE_PEERS", value_name = "ID=HOST:PORT", value_delimiter = ',', value_parser = parse_member)]
    peers: Vec<(u64, String)>,

    /// Join a running store through this member of it.
    #[arg(long, env = "KELPIE_JOIN", value_name = "HOST:PORT")]
    join: Option<String>,

    /// After joining, do not vote until promoted.
    #[arg(long, env = "KELPIE_LEARNER", requires = "join")]
    learner: bool,

    /// Above this size, only writes that free space are taken.
    #[arg(long, env = "KELPIE_QUOTA_BYTES", value_name = "BYTES", default_value_t = kelpie_store::DEFAULT_QUOTA_BYTES)]
    quota_bytes: u64,

    #[command(flatten)]
    tls: TlsArgs,
}

pub async fn store(args: StoreArgs) -> Result<()> {
    let config = kelpie_store::Config {
        credentials: args.tls.load()?,
        data_dir: args.data_dir,
        id: args.id,
        listen: args.listen,
        advertise: args.advertise.unwrap_or_else(|| args.listen.to_string()),
        members: args.peers,
        join: args.join,
        learner: args.learner,
        quota_bytes: args.quota_bytes,
    };
    Ok(kelpie_store::run(config, stop_signal()?).await?)
}

#[derive(clap::Args)]
pub struct ApiserverArgs {
    /// Where to serve both REST and gRPC.
    #[arg(long, env = "KELPIE_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:6443")]
    listen: SocketAddr,

    /// Where others reach this server [default: the address that it listens on].
    #[arg(long, env = "KELPIE_ADVERTISE", value_name = "IP:PORT")]
    advertise: Option<SocketAddr>,

    /// The store's members.
    #[arg(
        long,
        env = "KELPIE_STORE",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "127.0.0.1:7443"
    )]
    store: Vec<String>,

    /// The P-256 key that signs ServiceAccount tokens; the same on every API server.
    #[arg(long, env = "KELPIE_TOKEN_KEY", value_name = "FILE")]
    token_key: PathBuf,

    /// The addresses that Services get.
    #[arg(long, env = "KELPIE_SERVICE_RANGE", value_name = "CIDR", default_value = SERVICE_RANGE)]
    service_range: Ipv4Net,

    /// How long new pods stay on a node that is not ready, unless they say otherwise.
    #[arg(long, env = "KELPIE_EVICTION_DELAY", value_name = "DURATION", default_value = DEFAULT_EVICTION_DELAY, value_parser = parse_duration)]
    eviction_delay: Duration,

    /// Admit privileged containers, which are root on their node.
    #[arg(long, env = "KELPIE_ALLOW_PRIVILEGED", value_name = "BOOL", num_args = 0..=1, default_value_t = false, default_missing_value = "true")]
    allow_privileged: bool,

    /// The CA's private key. With it, machines can join through this server.
    #[arg(long, value_name = "FILE", requires = "cluster_id")]
    ca_key: Option<PathBuf>,

    /// With --ca-key: the id with which joining nodes label their containers.
    #[arg(long, value_name = "ID", requires = "ca_key")]
    cluster_id: Option<String>,

    /// How long the certificates of joining nodes last.
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_CERTIFICATE_LIFETIME, value_parser = parse_certificate_lifetime)]
    certificate_lifetime: Duration,

    #[command(flatten)]
    tls: TlsArgs,
}

pub async fn apiserver(args: ApiserverArgs) -> Result<()> {
    let (credentials, ca_key) = (args.tls.load()?, args.ca_key.as_deref().map(read_text).transpose()?);
    let issuer = ca_key.zip(args.cluster_id).map(|(key_pem, cluster_id)| Issuer {
        cluster_id,
        authority: Authority { certificate_pem: credentials.ca_pem.clone(), key_pem },
        lifetime: args.certificate_lifetime,
    });
    let config = kelpie_apiserver::Config {
        credentials,
        issuer,
        listen: args.listen,
        advertise: args.advertise.unwrap_or(args.listen),
        store: args.store,
        token_key_pem: read_text(&args.token_key)?,
        service_range: args.service_range,
        eviction_delay: args.eviction_delay,
        allow_privileged: args.allow_privileged,
    };
    Ok(kelpie_apiserver::run(config, stop_signal()?).await?)
}

#[derive(clap::Args)]
pub struct ControllerManagerArgs {
    /// Names this one in the election of a leader; each needs its own.
    #[arg(long, env = "KELPIE_NAME")]
    name: String,

    /// The API servers.
    #[arg(
        long,
        env = "KELPIE_APISERVER",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "127.0.0.1:6443"
    )]
    apiserver: Vec<String>,

    /// How long an agent may be silent before its node is not ready.
    #[arg(long, env = "KELPIE_NODE_GRACE", value_name = "DURATION", default_value = DEFAULT_NODE_GRACE, value_parser = parse_node_grace)]
    node_grace: Duration,

    /// The addresses that are divided among nodes for their pods, a /24 each.
    #[arg(long, env = "KELPIE_POD_RANGE", value_name = "CIDR", default_value_t = kelpie_controller_manager::Config::DEFAULT_POD_RANGE, value_parser = parse_pod_range)]
    pod_range: Ipv4Net,

    #[command(flatten)]
    tls: TlsArgs,
}

pub async fn controller_manager(args: ControllerManagerArgs) -> Result<()> {
    let mut config = kelpie_controller_manager::Config::new(args.apiserver, args.tls.load()?, args.name);
    config.node_grace = args.node_grace;
    config.pod_range = args.pod_range;
    Ok(kelpie_controller_manager::run(config, stop_signal()?).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_or_refused() {
        for (text, millis) in [
            ("5", Some(5000)),
            ("500ms", Some(500)),
            ("1m30s", Some(90_000)),
            ("-1s", None),
            ("25h", None),
            ("soon", None),
        ] {
            assert_eq!(parse_duration(text).ok(), millis.map(Duration::from_millis), "{text}");
        }
        for (text, seconds) in
            [("7d", Some(604_800)), ("36h", Some(129_600)), ("0", None), ("3651d", None), ("d", None)]
        {
            assert_eq!(parse_lifetime(text).ok(), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
