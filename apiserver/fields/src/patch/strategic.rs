//! Strategic merge patch: a merge patch in which some lists merge by a key, steered by `$` directives.

use foldhash::{HashMap, HashSet};
use kelpie_api::FieldPath;
use kelpie_api::json::Json;
use kelpie_api::schema::{Field, Struct, Type};
use serde_json::{Map, Value};

/// `replace` or `delete`, for the map or the list item that holds it.
const PATCH: &str = "$patch";
/// The only members that the map may keep. It lets a patch switch a volume from one source to another.
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER_PREFIX: &str = "$setElementOrder/";
const DELETE_PREFIX: &str = "$deleteFromPrimitiveList/";

pub fn apply(of: &'static Struct, object: &mut Value, patch: &Value) -> Result<(), String> {
    merge_map(Some(of), object.object_mut(), patch, &FieldPath::Root)
}

fn is_directive(key: &str) -> bool {
    key == PATCH || key == RETAIN_KEYS || key.starts_with(ORDER_PREFIX) || key.starts_with(DELETE_PREFIX)
}

/// What a part of a patch gives where there is nothing to merge it with.
fn literal(patch: &Value) -> Value {
    match patch {
        Value::Object(members) => {
            let kept = members.iter().filter(|(key, value)| !is_directive(key) && !value.is_null());
            kept.filter(|(_, value)| value[PATCH] != "delete").map(|(key, value)| (key, literal(value))).collect()
        }
        Value::Array(items) => items.iter().filter(|item| item.get(PATCH).is_none()).map(literal).collect(),
        scalar => scalar.clone(),
    }
}

fn directive_list<'a>(patch: &'a Value, key: &str, path: &FieldPath<'_>) -> Result<Option<&'a [Value]>, String> {
    let list = patch.get(key).map(|list| list.as_array().ok_or_else(|| format!("{} must be a list", path.member(key))));
    Ok(list.transpose()?.map(Vec::as_slice))
}

fn unknown_directive(path: &FieldPath<'_>) -> String {
    format!("unknown patch type in {}: it must be replace or delete", path.member(PATCH))
}

fn merge_map(
    of: Option<&'static Struct>,
    live: &mut Map<String, Value>,
    patch: &Value,
    path: &FieldPath<'_>,
) -> Result<(), String> {
    if let Some(directive) = patch.get(PATCH) {
        *live = match (directive.text(), literal(patch)) {
            ("replace", Value::Object(members)) => members,
            ("delete", _) => Map::new(),
            _ => return Err(unknown_directive(path)),
        };
        return Ok(());
    }
    if let Some(retained) = directive_list(patch, RETAIN_KEYS, path)? {
        let retained: HashSet<&str> = retained.iter().map(Json::text).collect();
        let mut set = patch.entries().filter(|(key, value)| !is_directive(key) && !value.is_null());
        if let Some((key, _)) = set.find(|(key, _)| !retained.contains(key.as_str())) {
            return Err(format!("{} is set by the patch but missing from {RETAIN_KEYS}", path.member(key)));
        }
        live.retain(|key, _| retained.contains(key.as_str()));
    }
    for (key, value) in patch.entries() {
        if let Some(name) = key.strip_prefix(DELETE_PREFIX) {
            let unwanted: HashSet<&Value> = directive_list(patch, key, path)?.into_iter().flatten().collect();
            if let Some(Value::Array(items)) = live.get_mut(name) {
                items.retain(|item| !unwanted.contains(item));
            }
        } else if let Some(name) = key.strip_prefix(ORDER_PREFIX) {
            // An order with no list beside it only rearranges what is there.
            if let (None, Some(Value::Array(items))) = (patch.get(name), live.get_mut(name)) {
                let list = List { field: of.and_then(|of| of.member(name)), path: &path.member(name) };
                list.merge(items, &[], directive_list(patch, key, path)?)?;
            }
        } else if value.is_null() {
            live.remove(key);
        } else if !is_directive(key) {
            let order = directive_list(patch, &format!("{ORDER_PREFIX}{key}"), path)?;
            merge_member(of.and_then(|of| of.member(key)), live, key, value, order, &path.member(key))?;
        }
    }
    Ok(())
}

fn merge_member(
    field: Option<&'static Field>,
    live: &mut Map<String, Value>,
    key: &str,
    patch: &Value,
    order: Option<&[Value]>,
    path: &FieldPath<'_>,
) -> Result<(), String> {
    let has_strategy = |strategy| field.is_some_and(|field| field.has_patch_strategy(strategy));
    match (live.get_mut(key), patch) {
        (Some(Value::Object(members)), Value::Object(_)) if !has_strategy("replace") => {
            merge_map(field.and_then(|field| struct_of(&field.ty)), members, patch, path)
        }
        (Some(Value::Array(items)), Value::Array(patch)) if has_strategy("merge") => {
            List { field, path }.merge(items, patch, order)
        }
        _ => {
            match patch[PATCH] == "delete" {
                true => live.remove(key),
                false => live.insert(key.into(), literal(patch)),
            };
            Ok(())
        }
    }
}

/// The struct that a field holds one or several of.
fn struct_of(ty: &'static Type) -> Option<&'static Struct> {
    match ty {
        Type::Struct(of) => Some(of),
        Type::List(list) => struct_of(&list.item),
        _ => None,
    }
}

struct List<'a> {
    field: Option<&'static Field>,
    path: &'a FieldPath<'a>,
}

impl List<'_> {
    fn key(&self) -> Option<&'static str> {
        self.field?.patch_key
    }

    fn identity<'v>(&self, item: &'v Value) -> &'v Value {
        self.key().map_or(item, |key| &item[key])
    }

    /// Where each identity first appears.
    fn positions<'v>(&self, items: impl Iterator<Item = &'v Value>) -> HashMap<Value, usize> {
        let mut positions = HashMap::default();
        for (position, item) in items.enumerate() {
            positions.entry(self.identity(item).clone()).or_insert(position);
        }
        positions
    }

    fn merge(&self, live: &mut Vec<Value>, patch: &[Value], order: Option<&[Value]>) -> Result<(), String> {
        let (mut changes, mut deleted, mut replaces) = (Vec::new(), HashSet::default(), false);
        for (index, item) in patch.iter().enumerate() {
            match (item.get(PATCH).map(Json::text), self.key()) {
                (Some("replace"), _) => replaces = true,
                (None | Some("delete"), Some(key)) if item.get(key).is_none() => {
                    return Err(format!("{} does not contain declared merge key: {key}", self.path.index(index)));
                }
                (Some("delete"), _) => drop(deleted.insert(self.identity(item))),
                (None, _) => changes.push(item),
                _ => return Err(unknown_directive(&self.path.index(index))),
            }
        }
        if replaces {
            *live = changes.into_iter().map(literal).collect();
            return Ok(());
        }
        let wanted = match order {
            Some(order) if !order.is_empty() => self.positions(order.iter()),
            _ => self.positions(changes.iter().copied()),
        };
        if changes.iter().any(|item| !wanted.contains_key(self.identity(item))) {
            return Err(format!("the patch of {} has an item that its {ORDER_PREFIX} list lacks", self.path));
        }

        live.retain(|item| !deleted.contains(self.identity(item)));
        let before = self.positions(live.iter());
        let mut positions = before.clone();
        for item in changes {
            let position = *positions.entry(self.identity(item).clone()).or_insert(live.len());
            match live.get_mut(position) {
                None => live.push(literal(item)),
                Some(Value::Object(members)) => {
                    merge_map(
                        self.field.and_then(|field| struct_of(&field.ty)),
                        members,
                        item,
                        &self.path.index(position),
                    )?;
                }
                Some(_) => {}
            }
        }
        self.arrange(live, &wanted, &before);
        Ok(())
    }

    /// Puts the items that the patch names in its order. Each of the others goes ahead of the first
    /// named item that it preceded before; a new item thus comes as early as the patch allows.
    fn arrange(&self, items: &mut Vec<Value>, wanted: &HashMap<Value, usize>, before: &HashMap<Value, usize>) {
        let (mut named, others): (Vec<_>, Vec<_>) =
            items.drain(..).partition(|item| wanted.contains_key(self.identity(item)));
        named.sort_by_cached_key(|item| wanted.get(self.identity(item)));
        let mut others = others.into_iter().peekable();
        for item in named {
            if let Some(position) = before.get(self.identity(&item)) {
                let precedes = |other: &Value| before.get(self.identity(other)) < Some(position);
                items.extend(std::iter::from_fn(|| others.next_if(precedes)));
            }
            items.push(item);
        }
        items.extend(others);
    }
}
