//! What merging and field ownership need to know of a value, whether its kind is built in or custom.

use std::fmt::Write;

use kelpie_api::schema::{self, List, ListMerge, Presence, Struct, Type};
use serde_json::{Map, Value};

use crate::conform;
use crate::custom::Node;

#[derive(Clone, Copy)]
pub enum Shape<'a> {
    /// Owned and replaced whole.
    Atom,
    /// Without a schema: maps merge by key, and lists are atoms.
    Untyped,
    Struct(&'static Struct),
    Map(&'static Type),
    List(&'static List),
    Custom(&'a Node),
}

pub fn object_meta() -> &'static Struct {
    schema::named("meta.v1.ObjectMeta").expect("the table has ObjectMeta")
}

impl<'a> Shape<'a> {
    fn of(ty: &'static Type) -> Self {
        match ty {
            Type::Struct(of) if !of.atomic && !of.union => Self::Struct(of),
            Type::Map { values, atomic: false } => Self::Map(values),
            Type::List(list) => Self::List(list),
            Type::Raw => Self::Untyped,
            _ => Self::Atom,
        }
    }

    /// The value's members, if it has any that can be owned one by one.
    pub fn members(self, value: &Value) -> Option<&Map<String, Value>> {
        let is_granular = match self {
            Self::Atom | Self::List(_) => false,
            Self::Custom(node) => !node.atomic,
            Self::Untyped | Self::Struct(_) | Self::Map(_) => true,
        };
        value.as_object().filter(|_| is_granular)
    }

    /// The value's items, if it has any that can be owned one by one.
    pub fn items(self, value: &Value) -> Option<&[Value]> {
        value.as_array().filter(|_| *self.list_merge() != ListMerge::Atomic).map(Vec::as_slice)
    }

    /// How many parts the value has, unless it is an atom.
    pub fn parts(self, value: &Value) -> Option<usize> {
        self.members(value).map(Map::len).or_else(|| self.items(value).map(<[Value]>::len))
    }

    pub fn member(self, name: &str) -> Self {
        match self {
            Self::Struct(of) => of.member(name).map_or(Self::Untyped, |field| Self::of(&field.ty)),
            Self::Map(values) => Self::of(values),
            Self::Custom(node) if node.is_resource && name == "metadata" => Self::Struct(object_meta()),
            Self::Custom(node) => node.member(name).map_or(Self::Untyped, Self::Custom),
            Self::Atom | Self::Untyped | Self::List(_) => Self::Untyped,
        }
    }

    /// Whether the schema names this member, as opposed to allowing any key.
    pub fn declares(self, name: &str) -> bool {
        match self {
            Self::Struct(of) => of.member(name).is_some(),
            Self::Custom(node) => node.properties.contains_key(name) || node.is_resource_field(name),
            _ => false,
        }
    }

    pub fn item(self) -> Self {
        match self {
            _ if *self.list_merge() == ListMerge::Set => Self::Atom,
            Self::List(list) => Self::of(&list.item),
            Self::Custom(node) => node.items.as_deref().map_or(Self::Untyped, Self::Custom),
            _ => Self::Untyped,
        }
    }

    /// What tells an item from the others of this list, as `managedFields` spells it.
    pub fn identity(self, item: &Value) -> String {
        let ListMerge::Keyed(keys) = self.list_merge() else { return format!("v:{item}") };
        let mut keys: Vec<&str> = keys.iter().map(String::as_str).collect();
        keys.sort_unstable();
        let mut identity = String::with_capacity(48) + "k:{";
        for key in keys {
            let given = item.get(key).filter(|value| !value.is_null());
            let default = if given.is_none() { self.key_default(key) } else { None };
            if let Some(value) = given.or(default.as_ref()) {
                let comma = if identity.ends_with('{') { "" } else { "," };
                // Writing to a string cannot fail.
                let _ = write!(identity, "{comma}{}:{value}", Value::from(key));
            }
        }
        identity + "}"
    }

    fn key_default(self, key: &str) -> Option<Value> {
        match self {
            Self::List(List { item: Type::Struct(of), .. }) => {
                let field = of.member(key)?;
                field.default.clone().or_else(|| (field.presence == Presence::Always).then(|| conform::zero(&field.ty)))
            }
            Self::Custom(node) => node.items.as_ref()?.properties.get(key)?.default.clone(),
            _ => None,
        }
    }

    fn list_merge(self) -> &'a ListMerge {
        match self {
            Self::List(list) => &list.merge,
            Self::Custom(node) => &node.list_merge,
            _ => &ListMerge::Atomic,
        }
    }
}
