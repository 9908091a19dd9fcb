//! The `format` keyword of strings. A format that is not known here accepts anything.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kelpie_api::names;

use crate::conform::scalar;

pub fn accepts(format: &str, text: &str) -> bool {
    let hex_groups = |separator: char| -> Option<Vec<usize>> {
        text.split(separator).map(|group| is_hex(group).then_some(group.len())).collect()
    };
    match format.replace('-', "").as_str() {
        "byte" => scalar::decode_base64(text).is_some(),
        "date" => text.len() == 10 && scalar::parse_time(&format!("{text}T00:00:00Z")).is_some(),
        "datetime" => scalar::parse_time(&text.to_ascii_uppercase()).is_some(),
        "duration" => scalar::parse_duration(text).is_some() || is_spelled_duration(text),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, bits)| is_network(address, bits)),
        "mac" => [':', '-']
            .into_iter()
            .filter_map(hex_groups)
            .any(|groups| matches!(groups.len(), 6 | 8 | 20) && groups.iter().all(|length| *length == 2)),
        "uuid" => is_uuid(text, None),
        "uuid3" => is_uuid(text, Some(b'3')),
        "uuid4" => is_uuid(text, Some(b'4')),
        "uuid5" => is_uuid(text, Some(b'5')),
        "bsonobjectid" => text.len() == 24 && is_hex(text),
        "hexcolor" => {
            text.strip_prefix('#').or(Some(text)).is_some_and(|hex| matches!(hex.len(), 3 | 6) && is_hex(hex))
        }
        "hostname" => text.len() <= 255 && text.split('.').all(is_host_label),
        "email" => text.rsplit_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty()),
        "uri" => is_uri(text),
        "k8sshortname" => names::is_dns_label(text),
        "k8slongname" => names::is_dns_subdomain(text),
        _ => true,
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_uuid(text: &str, version: Option<u8>) -> bool {
    let digits = text.replace('-', "");
    digits.len() == 32 && is_hex(&digits) && version.is_none_or(|version| digits.as_bytes()[12] == version)
}

fn is_network(address: &str, bits: &str) -> bool {
    let most = address.parse::<IpAddr>().map(|address| if address.is_ipv4() { 32 } else { 128 });
    matches!((bits.parse::<u8>(), most), (Ok(bits), Ok(most)) if bits <= most)
}

fn is_host_label(label: &str) -> bool {
    (1..=63).contains(&label.len())
        && label.trim_matches('-') == label
        && label.chars().all(|character| character.is_alphanumeric() || character == '-')
}

/// An absolute path, or anything with a scheme.
fn is_uri(text: &str) -> bool {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character))
    };
    !text.contains(char::is_control)
        && (text.starts_with('/') || text.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)))
}

/// Such as `3 days` or `1w`.
fn is_spelled_duration(text: &str) -> bool {
    const SHORT: [&str; 11] = ["ns", "us", "µs", "ms", "s", "m", "h", "hr", "d", "w", "wk"];
    const STEMS: [&str; 8] = ["nano", "micro", "milli", "sec", "min", "hour", "day", "week"];
    let text = text.to_lowercase();
    let mut units = text.split(|character: char| character.is_ascii_digit()).skip(1).map(str::trim);
    units.any(|unit| SHORT.contains(&unit) || STEMS.iter().any(|stem| unit.starts_with(stem)))
}
