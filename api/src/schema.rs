//! The table of facts about built-in types: JSON names, protobuf numbers, presence and merge keys.
//!
//! The facts are text, and a struct's lines are parsed when it is first used, so a process pays only
//! for the kinds that it meets. `schema/upstream.txt` is generated; `schema/additions.txt` is ours.
//!
//! ```text
//! @PACKAGE OPENAPI-PREFIX API-VERSION
//! PACKAGE.Struct [kind] [atomic] [union]
//!  NAME NUMBER TYPE PRESENCE [required] [atomic] [list=] [keys=] [patch=] [patch-key=] [default=] [enum=] [# TEXT]
//! ```
//!
//! `[]T` is a list and `{}T` a map with string keys. Several values are joined with `|`.

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;
use serde_json::Value;

const SOURCES: [&str; 2] = [include_str!("schema/upstream.txt"), include_str!("schema/additions.txt")];

static TABLE: LazyLock<Table> = LazyLock::new(Table::index);

#[derive(Default)]
struct Table {
    packages: Vec<Package>,
    structs: HashMap<&'static str, Struct>,
}

struct Package {
    name: &'static str,
    openapi_prefix: &'static str,
    api_version: &'static str,
}

pub enum Type {
    String,
    Bool,
    Int32,
    Int64,
    Double,
    /// Base64 in JSON.
    Bytes,
    Quantity,
    Time,
    MicroTime,
    Duration,
    IntOrString,
    /// Any JSON.
    Raw,
    List(Box<List>),
    Map {
        values: Box<Type>,
        atomic: bool,
    },
    Struct(&'static Struct),
}

pub struct List {
    pub item: Type,
    /// How server-side apply merges it.
    pub merge: ListMerge,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ListMerge {
    /// It is owned and replaced whole.
    #[default]
    Atomic,
    /// Each item is its own identity.
    Set,
    /// Items are told apart by these fields.
    Keyed(Vec<String>),
}

/// What becomes of a field that is absent, null or zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// It is always written; its zero stands in for absence.
    Always,
    /// Zero and absence are the same, and are not written.
    OmitZero,
    /// Zero is a value of its own, and absence is not written.
    Optional,
    /// Zero is a value of its own, and absence is written as null.
    Nullable,
    /// A struct whose fields JSON shows as those of its parent.
    Inline,
}

pub struct Field {
    pub name: &'static str,
    /// Zero if protobuf does not carry it.
    pub number: u32,
    pub ty: Type,
    pub presence: Presence,
    pub required: bool,
    /// How a strategic merge patch treats it: `merge`, `retainKeys`, both, `replace`, or empty.
    pub patch_strategy: &'static str,
    /// What identifies an item in a strategic merge patch, which is not always what does in an apply.
    pub patch_key: Option<&'static str>,
    /// The default that upstream declares. It stands in for a list key that an item leaves out.
    pub default: Option<Value>,
    pub description: &'static str,
    allowed: &'static str,
}

#[derive(Default)]
pub struct Struct {
    /// Such as `apps.v1.Deployment`.
    pub name: &'static str,
    /// Whether it has `apiVersion` and `kind` of its own.
    pub is_kind: bool,
    /// Whether it is owned and replaced whole.
    pub atomic: bool,
    /// Whether JSON shows it as the value of whichever one field is set.
    pub union: bool,
    sources: Vec<&'static str>,
    fields: OnceLock<Vec<Field>>,
    members: OnceLock<Members>,
}

struct Members {
    sorted: Vec<&'static Field>,
    by_name: HashMap<&'static str, &'static Field>,
    always_written: Vec<&'static Field>,
}

/// The struct of a kind. Options and `Status` are part of every group.
pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Struct> {
    let in_package = |package: &str| named(&format!("{package}.{kind}")).filter(|found| found.is_kind);
    let package = TABLE.packages.iter().find(|package| package.api_version == api_version)?;
    in_package(package.name).or_else(|| in_package("meta.v1"))
}

/// The struct with a name such as `meta.v1.ObjectMeta`.
pub fn named(name: &str) -> Option<&'static Struct> {
    TABLE.structs.get(name)
}

impl Table {
    fn index() -> Self {
        let mut table = Self::default();
        for mut rest in SOURCES {
            while let Some((header, after)) = rest.split_once('\n') {
                let lines = after.split_inclusive('\n').take_while(|line| line.starts_with(' '));
                let (body, after) = after.split_at(lines.map(str::len).sum());
                table.add(header, body);
                rest = after;
            }
        }
        table
    }

    fn add(&mut self, header: &'static str, body: &'static str) {
        let words: Vec<&str> = header.split(' ').collect();
        if let Some(name) = words[0].strip_prefix('@') {
            self.packages.push(Package { name, openapi_prefix: words[1], api_version: words[2] });
        } else if words[0] != "#" {
            let entry = self.structs.entry(words[0]).or_insert_with(|| Struct {
                name: words[0],
                is_kind: words.contains(&"kind"),
                atomic: words.contains(&"atomic"),
                union: words.contains(&"union"),
                ..Struct::default()
            });
            entry.sources.push(body);
        }
    }
}

impl Struct {
    /// The fields as protobuf has them, with inline structs as fields of their own.
    pub fn fields(&self) -> &[Field] {
        self.fields.get_or_init(|| {
            let mut fields: Vec<Field> = Vec::new();
            for field in self.sources.iter().flat_map(|source| source.lines()).map(Field::parse) {
                fields.retain(|earlier| earlier.presence == Presence::Inline || earlier.name != field.name);
                fields.push(field);
            }
            fields
        })
    }

    /// The fields as JSON has them, by name.
    pub fn members(&'static self) -> &'static [&'static Field] {
        &self.flattened().sorted
    }

    pub fn member(&'static self, name: &str) -> Option<&'static Field> {
        self.flattened().by_name.get(name).copied()
    }

    /// The members that appear in JSON even when they were not given.
    pub fn always_written(&'static self) -> &'static [&'static Field] {
        &self.flattened().always_written
    }

    /// Such as `io.k8s.api.apps.v1.Deployment`.
    pub fn openapi_name(&self) -> String {
        format!("{}.{}", self.package().openapi_prefix, self.short_name())
    }

    pub fn api_version(&self) -> &'static str {
        self.package().api_version
    }

    /// Such as `Deployment`.
    pub fn short_name(&self) -> &'static str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    fn package(&self) -> &'static Package {
        let name = self.name.rsplit_once('.').unwrap_or_default().0;
        TABLE.packages.iter().find(|package| package.name == name).expect("a test reads the whole table")
    }

    fn flattened(&'static self) -> &'static Members {
        self.members.get_or_init(|| {
            let mut sorted = Vec::new();
            for field in self.fields() {
                match field.ty {
                    Type::Struct(inner) if field.presence == Presence::Inline => sorted.extend(inner.members()),
                    _ => sorted.push(field),
                }
            }
            sorted.sort_by_key(|field| field.name);
            let is_written = |field: &&Field| matches!(field.presence, Presence::Always | Presence::Nullable);
            Members {
                by_name: sorted.iter().map(|field| (field.name, *field)).collect(),
                always_written: sorted.iter().copied().filter(is_written).collect(),
                sorted,
            }
        })
    }
}

impl Field {
    /// The values of an enumeration; none for any other field.
    pub fn allowed_values(&self) -> Vec<&'static str> {
        if self.allowed.is_empty() { Vec::new() } else { self.allowed.split('|').collect() }
    }

    pub fn has_patch_strategy(&self, strategy: &str) -> bool {
        self.patch_strategy.split(',').any(|listed| listed == strategy)
    }

    fn parse(line: &'static str) -> Self {
        let (facts, description) = line.split_once(" # ").unwrap_or((line, ""));
        let (facts, allowed) = facts.split_once(" enum=").unwrap_or((facts, ""));
        let words: Vec<&str> = facts.split_whitespace().collect();
        let (name, flags) = (words[0], &words[4..]);
        let fact = |key: &str| flags.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        let merge = match (fact("list"), fact("keys")) {
            (Some("set"), _) => ListMerge::Set,
            (Some("map"), Some(keys)) => ListMerge::Keyed(keys.split('|').map(str::to_owned).collect()),
            _ => ListMerge::Atomic,
        };
        Self {
            name,
            number: words[1].parse().expect("a test reads the whole table"),
            ty: Type::parse(words[2], merge, flags.contains(&"atomic")),
            presence: match words[3] {
                "always" => Presence::Always,
                "omit-zero" => Presence::OmitZero,
                "nullable" => Presence::Nullable,
                "inline" => Presence::Inline,
                _ => Presence::Optional,
            },
            required: flags.contains(&"required"),
            patch_strategy: fact("patch").unwrap_or_default(),
            patch_key: fact("patch-key"),
            default: fact("default").map(|json| json.parse().expect("a test reads the whole table")),
            description,
            allowed,
        }
    }
}

impl Type {
    fn parse(word: &str, merge: ListMerge, atomic: bool) -> Self {
        let inner = |word| Self::parse(word, ListMerge::Atomic, false);
        match word {
            "string" => Self::String,
            "bool" => Self::Bool,
            "int32" => Self::Int32,
            "int64" => Self::Int64,
            "double" => Self::Double,
            "bytes" => Self::Bytes,
            "quantity" => Self::Quantity,
            "time" => Self::Time,
            "micro-time" => Self::MicroTime,
            "duration" => Self::Duration,
            "int-or-string" => Self::IntOrString,
            "raw" => Self::Raw,
            _ => match word.split_at(2) {
                ("[]", item) => Self::List(Box::new(List { item: inner(item), merge })),
                ("{}", values) => Self::Map { values: Box::new(inner(values)), atomic },
                _ => Self::Struct(named(word).expect("a test reads the whole table")),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_table_parses_and_its_list_keys_exist() {
        assert!(TABLE.structs.len() > 500);
        for of in TABLE.structs.values() {
            assert!(of.openapi_name().starts_with("io.k8s."));
            for field in of.members() {
                let Type::List(list) = &field.ty else { continue };
                let (Type::Struct(item), ListMerge::Keyed(keys)) = (&list.item, &list.merge) else { continue };
                assert!(keys.iter().all(|key| item.member(key).is_some()), "{}.{}", of.name, field.name);
            }
        }
    }

    #[test]
    fn ports_patch_by_one_key_and_apply_by_two() {
        let ports = named("core.v1.Container").unwrap().member("ports").unwrap();
        let Type::List(list) = &ports.ty else { panic!("ports are a list") };
        assert_eq!(ports.patch_key, Some("containerPort"));
        assert_eq!(list.merge, ListMerge::Keyed(vec!["containerPort".into(), "protocol".into()]));
    }

    #[test]
    fn additions_extend_and_replace_upstream_fields() {
        let strategy = named("apps.v1.DeploymentStrategy").unwrap();
        let names: Vec<&str> = strategy.members().iter().map(|field| field.name).collect();
        assert_eq!(names, ["blueGreen", "canary", "rollingUpdate", "type"]);
        assert!(strategy.member("type").unwrap().allowed_values().contains(&"Canary"));
    }

    #[test]
    fn only_kinds_are_found_by_version() {
        assert_eq!(of_kind("apps/v1", "DeleteOptions").unwrap().name, "meta.v1.DeleteOptions");
        assert!(of_kind("v1", "Container").is_none() && of_kind("apps/v2", "Deployment").is_none());
    }
}
