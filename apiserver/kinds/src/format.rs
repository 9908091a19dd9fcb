//! The syntax of strings: names, addresses and paths.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use kelpie_api::names;

#[derive(Clone, Copy)]
pub(crate) struct Format {
    max_len: usize,
    accepts: fn(&str) -> bool,
    rule: &'static str,
}

impl Format {
    pub const fn new(accepts: fn(&str) -> bool, rule: &'static str) -> Self {
        Self { max_len: usize::MAX, accepts, rule }
    }

    pub const fn up_to(self, max_len: usize) -> Self {
        Self { max_len, ..self }
    }

    pub fn accepts(self, text: &str) -> bool {
        text.len() <= self.max_len && (self.accepts)(text)
    }

    /// The rule that `text` breaks.
    pub fn fault(self, text: &str) -> Option<Cow<'static, str>> {
        if text.len() > self.max_len {
            return Some(format!("must be no more than {} characters", self.max_len).into());
        }
        (!(self.accepts)(text)).then_some(self.rule.into())
    }
}

pub(crate) const DNS_LABEL: Format = Format::new(
    names::is_dns_label,
    "a lowercase RFC 1123 label must be made of a-z, 0-9 and '-', with no '-' at either end",
)
.up_to(63);
pub(crate) const DNS_1035_LABEL: Format = Format::new(
    |text| names::is_dns_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase()),
    "a DNS-1035 label must be made of a-z, 0-9 and '-', start with a letter and not end with '-'",
)
.up_to(63);
pub(crate) const DNS_SUBDOMAIN: Format = Format::new(
    names::is_dns_subdomain,
    "a lowercase RFC 1123 subdomain must be made of a-z, 0-9, '-' and '.', with a letter or digit at each end of each part",
)
.up_to(253);
pub(crate) const FULLY_QUALIFIED: Format = Format::new(
    |text| {
        text.strip_suffix('.')
            .or(Some(text))
            .is_some_and(|name| name.contains('.') && name.split('.').all(names::is_dns_label))
    },
    "must be a lowercase domain name of at least two parts",
)
.up_to(254);
pub(crate) const WILDCARD_DOMAIN: Format = Format::new(
    |text| text.strip_prefix("*.").is_some_and(names::is_dns_subdomain),
    "a wildcard must be '*.' and then a lowercase RFC 1123 subdomain",
)
.up_to(253);
pub(crate) const DRIVER_NAME: Format = Format::new(
    |text| names::is_dns_subdomain(&text.to_lowercase()),
    "must be a domain name, such as disk.example.com",
);
pub(crate) const QUALIFIED_NAME: Format = Format::new(
    names::is_label_key,
    "must be a name of at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end, \
     and optionally a DNS subdomain and '/' before it, as in example.com/MyName",
);
pub(crate) const ANY_CASE_QUALIFIED_NAME: Format =
    Format::new(|text| names::is_label_key(text) || names::is_label_key(&text.to_lowercase()), QUALIFIED_NAME.rule);
pub(crate) const LABEL_VALUE: Format = Format::new(
    names::is_label_value,
    "a valid label must be empty, or letters, digits, '-', '_' and '.' with a letter or digit at each end",
)
.up_to(63);
pub(crate) const DOMAIN_PATH: Format = Format::new(
    |text| {
        let is_path = |path: &str| !path.is_empty() && is_made_of(path, b"/-._~%!$&'()*+,;=:");
        text.split_once('/').is_some_and(|(domain, path)| names::is_dns_subdomain(domain) && is_path(path))
    },
    "must be a domain-prefixed path, such as example.com/controller",
);
pub(crate) const PATH_SEGMENT: Format = Format::new(
    |text| text != "." && text != ".." && !text.contains(['/', '%']),
    "may not be '.' or '..', nor contain '/' or '%'",
);
pub(crate) const CONFIG_KEY: Format = Format::new(
    |text| !text.is_empty() && text != "." && !text.starts_with("..") && is_made_of(text, b"-_."),
    "a valid config key must be made of letters, digits, '-', '_' and '.', and may not be '.' or start with '..'",
)
.up_to(253);
pub(crate) const PORT_NAME: Format = Format::new(
    |text| names::is_dns_label(text) && !text.contains("--") && text.contains(|c: char| c.is_ascii_lowercase()),
    "must be made of a-z, 0-9 and single inner hyphens, and contain at least one letter",
)
.up_to(15);
pub(crate) const ENV_NAME: Format = Format::new(
    |text| !text.is_empty() && text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'='),
    "a variable's name must be printable ASCII other than '='",
);
pub(crate) const HEADER_NAME: Format = Format::new(
    |text| !text.is_empty() && is_made_of(text, b"-"),
    "an HTTP header's name must be letters, digits and '-'",
);
pub(crate) const PERCENT: Format =
    Format::new(|text| percent(text).is_some(), "must be a whole percentage, such as 25%");
pub(crate) const NO_BACKSTEPS: Format = Format::new(has_no_backsteps, "must not contain '..'");
pub(crate) const DESCENDING_PATH: Format =
    Format::new(|text| !text.starts_with('/') && has_no_backsteps(text), "must be a relative path without '..'");
/// Names that start with `..` are the agent's own, for swapping a volume's files in one step.
pub(crate) const VOLUME_FILE: Format = Format::new(
    |text| DESCENDING_PATH.accepts(text) && !text.starts_with(".."),
    "must be a relative path that neither contains nor starts with '..'",
);
pub(crate) const ABSOLUTE_PATH: Format = Format::new(|text| text.starts_with('/'), "must be an absolute path");
pub(crate) const IP: Format =
    Format::new(|text| ip(text).is_some(), "must be a valid IP address, such as 10.9.8.7 or 2001:db8::ffff");
pub(crate) const CIDR: Format =
    Format::new(|text| cidr(text).is_some(), "must be a valid CIDR value, such as 10.9.8.0/24 or 2001:db8::/64");
/// An endpoint in these ranges would send a Service's traffic to the node itself.
pub(crate) const ENDPOINT_IP: Format = Format::new(
    |text| ip(text).is_some_and(|ip| !is_node_local(ip)),
    "must be a valid IP address that is not unspecified, loopback or link-local",
);
pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

pub(crate) fn is_made_of(text: &str, punctuation: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

fn has_no_backsteps(path: &str) -> bool {
    !path.split('/').any(|segment| segment == "..")
}

/// Digits alone: `parse` would also take a sign.
pub(crate) fn digits(text: &str) -> Option<i64> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

pub(crate) fn percent(text: &str) -> Option<i64> {
    digits(text.strip_suffix('%')?)
}

/// Like upstream, this reads leading zeros in an IPv4 address as decimal.
pub(crate) fn ip(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|ip: IpAddr| ip.to_canonical()).or_else(|| {
        let octets: Option<Vec<u8>> = text.splitn(5, '.').map(|octet| digits(octet)?.try_into().ok()).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets?).ok()?).into())
    })
}

pub(crate) fn cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    IpNet::new(ip(address)?, digits(length)?.try_into().ok()?).ok()
}

fn is_node_local(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.octets()[..3] == [224, 0, 0],
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[0] & 0xff0f == 0xff02,
    };
    link_local || ip.is_unspecified() || ip.is_loopback()
}
