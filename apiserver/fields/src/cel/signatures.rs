//! The functions that a rule may call: what each works on, what it gives and what it costs.

use super::types::Typed;

/// How the cost of a call grows.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    Constant,
    /// With its first operand.
    Linear,
    /// With its last operand.
    Prefix,
    /// With the product of its first and last operands.
    Product,
    /// With the product of a text and a pattern.
    Regex,
}

pub struct Signature {
    /// The families that the receiver or first argument may be of; any if empty.
    pub subject: &'static [&'static str],
    /// A family, or `same` as the first operand, its `element`, an `optional` of that, or a list of `strings`.
    pub result: &'static str,
    pub growth: Growth,
}

/// Whether the common functions take these operands after their first. The others check when they run.
pub fn takes(name: &str, rest: &[Typed<'_>]) -> bool {
    let (families, required): (&[&str], _) = match name {
        "size" | "lowerAscii" | "upperAscii" | "trim" | "isSorted" | "sum" | "hasValue" | "value" | "int"
        | "string" => (&[], 0),
        "startsWith" | "endsWith" | "contains" | "matches" | "find" => (&["string"], 1),
        "split" | "findAll" => (&["string", "int"], 1),
        "replace" => (&["string", "string", "int"], 2),
        "substring" => (&["int", "int"], 1),
        "join" => (&["string"], 0),
        "sets.contains" | "sets.equivalent" | "sets.intersects" => (&["list"], 1),
        _ => return true,
    };
    (required..=families.len()).contains(&rest.len())
        && rest.iter().zip(families).all(|(operand, family)| operand.may_be(&[family]))
}

pub fn find(name: &str) -> Option<Signature> {
    use Growth::{Constant, Linear, Prefix, Product, Regex};
    const ANY: &[&str] = &[];
    const STRING: &[&str] = &["string"];
    const LIST: &[&str] = &["list"];
    const SEQUENCE: &[&str] = &["string", "list"];
    const ORDERED: &[&str] = &["Quantity", "Semver"];
    let (subject, result, growth): (&[&str], _, _) = match name {
        "size" => (&["string", "bytes", "list", "map"], "int", Constant),
        "int" => (ANY, "int", Constant),
        "uint" => (ANY, "uint", Constant),
        "double" => (ANY, "double", Constant),
        "bool" => (ANY, "bool", Constant),
        "string" => (ANY, "string", Constant),
        "bytes" | "base64.decode" => (ANY, "bytes", Linear),
        "duration" => (ANY, "duration", Constant),
        "timestamp" => (ANY, "timestamp", Constant),
        "type" => (ANY, "type", Constant),
        "dyn" => (ANY, "dyn", Constant),

        "startsWith" | "endsWith" => (STRING, "bool", Prefix),
        "contains" => (STRING, "bool", Product),
        "matches" => (STRING, "bool", Regex),
        "find" => (STRING, "string", Regex),
        "findAll" => (STRING, "strings", Regex),
        "split" => (STRING, "strings", Linear),
        "charAt" => (STRING, "string", Constant),
        "lowerAscii" | "upperAscii" | "trim" | "substring" | "replace" | "strings.quote" => (STRING, "same", Linear),
        "format" => (STRING, "same", Linear),
        "base64.encode" => (&["bytes"], "string", Linear),
        "indexOf" | "lastIndexOf" => (SEQUENCE, "int", Linear),
        "reverse" => (SEQUENCE, "same", Linear),

        "join" => (LIST, "string", Linear),
        "isSorted" => (LIST, "bool", Linear),
        "sum" | "min" | "max" => (LIST, "element", Linear),
        "first" | "last" => (LIST, "optional", Constant),
        "slice" | "sort" => (LIST, "same", Linear),
        "distinct" => (LIST, "same", Product),
        "flatten" | "optional.unwrap" | "unwrapOpt" => (LIST, "dyn", Linear),
        "lists.range" => (&["int"], "dyn", Constant),
        "sets.contains" | "sets.equivalent" | "sets.intersects" => (LIST, "bool", Product),

        "hasValue" => (&["optional"], "bool", Constant),
        "value" | "orValue" => (&["optional"], "element", Constant),
        "or" => (&["optional"], "same", Constant),
        "optional.of" | "optional.ofNonZeroValue" | "optional.none" => (ANY, "dyn", Constant),

        "getFullYear" | "getMonth" | "getDate" | "getDayOfMonth" | "getDayOfWeek" | "getDayOfYear" | "getHours"
        | "getMinutes" | "getSeconds" | "getMilliseconds" => (&["timestamp", "duration"], "int", Constant),

        "isURL" | "isIP" | "isCIDR" | "isQuantity" | "isSemver" | "ip.isCanonical" => (STRING, "bool", Linear),
        "url" => (STRING, "URL", Linear),
        "getScheme" | "getHost" | "getHostname" | "getPort" | "getEscapedPath" => (&["URL"], "string", Constant),
        "getQuery" => (&["URL"], "dyn", Constant),
        "ip" => (&["string", "CIDR"], "IP", Linear),
        "cidr" => (STRING, "CIDR", Linear),
        "masked" => (&["CIDR"], "CIDR", Constant),
        "family" | "prefixLength" => (&["IP", "CIDR"], "int", Constant),
        "containsIP" | "containsCIDR" => (&["CIDR"], "bool", Constant),
        "isUnspecified" | "isLoopback" | "isLinkLocalMulticast" | "isLinkLocalUnicast" | "isGlobalUnicast" => {
            (&["IP"], "bool", Constant)
        }
        "quantity" => (STRING, "Quantity", Linear),
        "add" | "sub" => (&["Quantity"], "Quantity", Constant),
        "isInteger" => (&["Quantity"], "bool", Constant),
        "asInteger" | "sign" => (&["Quantity"], "int", Constant),
        "asApproximateFloat" => (&["Quantity"], "double", Constant),
        "semver" => (STRING, "Semver", Linear),
        "major" | "minor" | "patch" => (&["Semver"], "int", Constant),
        "isLessThan" | "isGreaterThan" => (ORDERED, "bool", Constant),
        "compareTo" => (ORDERED, "int", Constant),

        "format.named"
        | "format.byte"
        | "format.date"
        | "format.datetime"
        | "format.dns1035Label"
        | "format.dns1035LabelPrefix"
        | "format.dns1123Label"
        | "format.dns1123LabelPrefix"
        | "format.dns1123Subdomain"
        | "format.dns1123SubdomainPrefix"
        | "format.labelValue"
        | "format.qualifiedName"
        | "format.uri"
        | "format.uuid" => (ANY, "dyn", Constant),
        "validate" => (ANY, "dyn", Prefix),
        _ => return None,
    };
    Some(Signature { subject, result, growth })
}
