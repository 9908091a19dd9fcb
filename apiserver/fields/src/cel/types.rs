//! The static types of CEL values, each with the greatest size that such a value can have.

use std::fmt;

use kelpie_api::json::Json;

use super::unescape;
use crate::custom::Node;

/// Where a schema sets no bound, this does.
const MAX_REQUEST_BYTES: u64 = 3 << 20;

#[derive(Clone)]
pub enum Type<'a> {
    /// Known only when the rule runs.
    Dyn,
    /// `int`, `bool`, `timestamp`, `Quantity` and all else without parts.
    Scalar(&'static str),
    String,
    Bytes,
    List(Box<Typed<'a>>),
    Map(Box<Typed<'a>>),
    Optional(Box<Typed<'a>>),
    Object(&'a Node),
    /// A resource's `metadata`, of which rules see only the names.
    Metadata(Option<&'a Node>),
}

#[derive(Clone)]
pub struct Typed<'a> {
    pub ty: Type<'a>,
    /// The most bytes, items or entries.
    pub size: u64,
}

impl<'a> Typed<'a> {
    pub const DYN: Self = Self { ty: Type::Dyn, size: 1 };
    pub const BOOL: Self = Self::scalar("bool");
    pub const INT: Self = Self::scalar("int");

    pub const fn scalar(name: &'static str) -> Self {
        Self { ty: Type::Scalar(name), size: 1 }
    }

    pub fn string(size: u64) -> Self {
        Self { ty: Type::String, size }
    }

    pub fn list(item: Self, size: u64) -> Self {
        Self { ty: Type::List(Box::new(item)), size }
    }

    pub fn map(value: Self, size: u64) -> Self {
        Self { ty: Type::Map(Box::new(value)), size }
    }

    pub fn optional(self) -> Self {
        Self { size: self.size, ty: Type::Optional(Box::new(self)) }
    }

    pub fn of(node: &'a Node) -> Self {
        let most = |keyword, inner: &Node, overhead| {
            node.bound(keyword).unwrap_or((MAX_REQUEST_BYTES - 2) / (least_bytes(inner) + overhead))
        };
        match (node.ty.as_str(), node.format.as_str(), node.items.as_deref(), node.additional.as_deref()) {
            _ if node.int_or_string => Self { ty: Type::Dyn, size: most_string_bytes(node) },
            ("boolean", ..) => Self::BOOL,
            ("integer", ..) => Self::INT,
            ("number", ..) => Self::scalar("double"),
            ("string", "date" | "date-time", ..) => Self::scalar("timestamp"),
            ("string", "duration", ..) => Self::scalar("duration"),
            ("string", "byte", ..) => {
                Self { ty: Type::Bytes, size: node.bound("maxLength").unwrap_or(MAX_REQUEST_BYTES - 2) }
            }
            ("string", ..) => Self::string(most_string_bytes(node)),
            ("array", _, Some(item), _) => Self::list(Self::of(item), most("maxItems", item, 1)),
            ("object", _, _, Some(value)) if node.properties.is_empty() => {
                Self::map(Self::of(value), most("maxProperties", value, 6))
            }
            ("object", ..) => Self { ty: Type::Object(node), size: 0 },
            _ => Self::DYN,
        }
    }

    /// The type of `self.field`.
    pub fn field(&self, field: &str) -> Result<Self, String> {
        let property = |node: &'a Node| node.properties.get(field).or_else(|| node.properties.get(&unescape(field)));
        let any_string = || Self::string(MAX_REQUEST_BYTES - 2);
        let found = match &self.ty {
            Type::Dyn => Some(Self::DYN),
            Type::Map(value) => Some((**value).clone()),
            Type::Optional(inner) => Some(inner.field(field)?.optional()),
            Type::Object(node) if node.is_resource && field == "metadata" => {
                Some(Self { ty: Type::Metadata(property(node)), size: 0 })
            }
            Type::Object(node) => {
                property(node).map(Self::of).or_else(|| node.is_resource_field(field).then(any_string))
            }
            Type::Metadata(node) => node
                .and_then(property)
                .map(Self::of)
                .or_else(|| matches!(field, "name" | "generateName").then(any_string)),
            _ => return Err(format!("type '{self}' does not support field selection")),
        };
        found.ok_or_else(|| format!("undefined field '{field}'"))
    }

    /// The item of a list, the value of a map or the content of an optional.
    pub fn element(&self) -> Self {
        match &self.ty {
            Type::List(inner) | Type::Map(inner) | Type::Optional(inner) => (**inner).clone(),
            _ => Self::DYN,
        }
    }

    /// `int`, `string`, `list` and so on.
    pub fn family(&self) -> &'static str {
        match self.ty {
            Type::Dyn => "dyn",
            Type::Scalar(name) => name,
            Type::String => "string",
            Type::Bytes => "bytes",
            Type::List(_) => "list",
            Type::Map(_) => "map",
            Type::Optional(_) => "optional",
            Type::Object(_) | Type::Metadata(_) => "object",
        }
    }

    /// Whether a value of this type may be of one of these families.
    pub fn may_be(&self, families: &[&str]) -> bool {
        matches!(self.ty, Type::Dyn) || families.contains(&self.family())
    }

    /// Whether values of both types can be compared for equality.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (&self.ty, &other.ty) {
            (Type::Dyn | Type::Scalar("null"), _) | (_, Type::Dyn | Type::Scalar("null")) => true,
            (Type::List(ours), Type::List(theirs))
            | (Type::Map(ours), Type::Map(theirs))
            | (Type::Optional(ours), Type::Optional(theirs)) => ours.agrees_with(theirs),
            _ => self.family() == other.family(),
        }
    }

    /// The type of a value that is one or the other.
    pub fn or(self, other: Self) -> Self {
        let size = self.size.max(other.size);
        let ty = match (self.agrees_with(&other), self.ty, other.ty) {
            (false, ..) | (_, Type::Dyn, _) | (_, _, Type::Dyn) => Type::Dyn,
            // An empty list says nothing about its items.
            (_, Type::List(_), theirs) if self.size == 0 => theirs,
            (_, Type::Scalar("null"), theirs) => theirs,
            (_, ours, _) => ours,
        };
        Self { ty, size }
    }
}

impl fmt::Display for Typed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.ty {
            Type::List(inner) | Type::Map(inner) | Type::Optional(inner) => write!(f, "{}({inner})", self.family()),
            _ => f.write_str(self.family()),
        }
    }
}

fn most_string_bytes(node: &Node) -> u64 {
    const BYTES_PER_CHAR: u64 = 4;
    let longest_option = node.listed("enum").iter().map(|option| option.text().len() as u64).max();
    let bounded = node.bound("maxLength").map(|length| length.saturating_mul(BYTES_PER_CHAR));
    bounded.or(longest_option).unwrap_or(MAX_REQUEST_BYTES - 2)
}

/// The length of the shortest JSON that a schema accepts.
fn least_bytes(node: &Node) -> u64 {
    match (node.ty.as_str(), node.format.as_str()) {
        ("boolean", _) => 4,
        ("string", "date-time") => 21,
        ("string", "date") => 12,
        ("string", "duration") => 3,
        ("string" | "array", _) => 2,
        ("object", _) => {
            let required = node.listed("required").iter().filter_map(|name| node.properties.get_key_value(name.text()));
            let written = required.filter(|(_, inner)| inner.default.is_none());
            2 + written.map(|(name, inner)| name.len() as u64 + least_bytes(inner) + 4).sum::<u64>()
        }
        _ => 1,
    }
}

/// How many values of a schema one request can hold.
pub fn most_occurrences(node: &Node) -> u64 {
    MAX_REQUEST_BYTES / (least_bytes(node) + 1)
}
