//! The flags that set a cluster's behaviour, whichever command runs its control plane.

use std::time::Duration;

use clap::Parser;
use kelpie_controller_manager::{Config, Ipv4Net};

use crate::services::{
    DEFAULT_EVICTION_DELAY, DEFAULT_NODE_GRACE, parse_duration, parse_lifetime, parse_node_grace, parse_pod_range,
};
use crate::up::Role;

pub const DEFAULT_CERTIFICATE_LIFETIME: &str = "365d";
/// Certificates count in whole seconds, and one must outlast its own renewal.
const MIN_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// How long an agent may be silent before its node is not ready.
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_NODE_GRACE, value_parser = parse_node_grace)]
    node_grace: Duration,

    /// The addresses that are divided among nodes for their pods, a /24 each.
    #[arg(long, value_name = "CIDR", default_value_t = Config::DEFAULT_POD_RANGE, value_parser = parse_pod_range)]
    pod_range: Ipv4Net,

    /// How long new pods stay on a node that is not ready, unless they say otherwise.
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_EVICTION_DELAY, value_parser = parse_duration)]
    eviction_delay: Duration,

    /// Admit privileged containers, which are root on their node.
    #[arg(long)]
    allow_privileged: bool,

    /// Above this size, the store takes only writes that free space.
    #[arg(long, value_name = "BYTES", default_value_t = kelpie_store::DEFAULT_QUOTA_BYTES)]
    quota_bytes: u64,

    /// How long the certificates of services and nodes last. They are renewed after a third of that.
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_CERTIFICATE_LIFETIME, value_parser = parse_certificate_lifetime)]
    pub(super) certificate_lifetime: Duration,
}

pub fn parse_certificate_lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = parse_lifetime(text)?;
    if lifetime < MIN_CERTIFICATE_LIFETIME {
        Err(format!("it must be at least {MIN_CERTIFICATE_LIFETIME:?}"))
    } else {
        Ok(lifetime)
    }
}

impl Settings {
    /// Each as `--flag=value`, with the service that takes it.
    fn flags(&self) -> Vec<(Role, String)> {
        let time = |duration: Duration| match duration.subsec_millis() {
            0 => format!("{}s", duration.as_secs()),
            _ => format!("{}ms", duration.as_millis()),
        };
        let mut flags = vec![
            (Role::Store, format!("--quota-bytes={}", self.quota_bytes)),
            (Role::Apiserver, format!("--eviction-delay={}", time(self.eviction_delay))),
            (Role::Apiserver, format!("--certificate-lifetime={}", time(self.certificate_lifetime))),
            (Role::ControllerManager, format!("--node-grace={}", time(self.node_grace))),
            (Role::ControllerManager, format!("--pod-range={}", self.pod_range)),
        ];
        flags.extend(self.allow_privileged.then(|| (Role::Apiserver, "--allow-privileged".to_owned())));
        flags
    }

    pub(super) fn flags_for(&self, role: Role) -> impl Iterator<Item = String> {
        self.flags().into_iter().filter(move |(taker, _)| *taker == role).map(|(_, flag)| flag)
    }

    /// The flags that a further server needs in order to behave as this one does.
    pub fn unusual_flags(&self) -> Vec<String> {
        let usual = Self::usual().flags();
        self.flags().into_iter().filter(|flag| !usual.contains(flag)).map(|(_, flag)| flag).collect()
    }

    /// The variables are added to flags only in `main`, so the environment plays no part here.
    fn usual() -> Self {
        Alone::parse_from(["kelpie"]).settings
    }
}

#[derive(Parser)]
struct Alone {
    #[command(flatten)]
    settings: Settings,
}
