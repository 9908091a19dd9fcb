//! Object metadata, and the small types that it is made of.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::null_as_default;
use crate::time::Time;

/// A string that is cheap to clone, and needs no allocation up to 23 bytes.
pub type Name = smol_str::SmolStr;

/// A position in the one order of all changes. In JSON it is `resourceVersion`, a decimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Revision {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Name::deserialize(deserializer)?.as_str() {
            "" => Ok(Self(0)),
            digits => digits.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
}

/// Names an object within its kind. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster(name: impl Into<Name>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// Labels or annotations: a sorted slice, which for a handful of entries is a tenth the size of a map.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Box<[(Name, Name)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|(candidate, _)| candidate.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    /// In key order.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every entry of `wanted` is here.
    pub fn includes(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }
}

/// Of two entries with one key, the later wins.
impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries: Vec<(Name, Name)> = entries.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries.into())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let map: BTreeMap<Name, Name> = null_as_default(deserializer)?;
        Ok(Self(map.into_iter().collect()))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl OwnerReference {
    pub fn is_controller(&self) -> bool {
        self.controller == Some(true)
    }

    pub fn blocks_deletion(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }

    /// Whether the owner is of this kind, in any version.
    pub fn is_kind(&self, kind: &crate::Kind) -> bool {
        self.kind == kind.kind && crate::Kind::split_api_version(&self.api_version).0 == kind.group
    }
}

/// An object's `metadata`, less `managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Name,
    pub namespace: Name,
    pub uid: Name,
    #[serde(rename = "resourceVersion")]
    pub revision: Revision,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: Labels,
    #[serde(deserialize_with = "null_as_default")]
    pub owner_references: Box<[OwnerReference]>,
    #[serde(deserialize_with = "null_as_default")]
    pub finalizers: Box<[Name]>,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The one owner that manages this object.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.is_controller())
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }
}

/// A port number or name; a count or a percentage.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(Name),
}

impl IntOrString {
    /// The count itself, or the percentage of `total`, rounded up. `None` for a string like neither.
    pub fn scaled_up(&self, total: i64) -> Option<i64> {
        self.scaled(total, 99)
    }

    /// As [`Self::scaled_up`], rounded down.
    pub fn scaled_down(&self, total: i64) -> Option<i64> {
        self.scaled(total, 0)
    }

    fn scaled(&self, total: i64, bias: i64) -> Option<i64> {
        match self {
            Self::Int(count) => Some(*count),
            Self::String(text) => {
                let percent: i64 = text.strip_suffix('%')?.parse().ok()?;
                Some(percent.saturating_mul(total).saturating_add(bias) / 100)
            }
        }
    }
}

/// The five characters that `generateName` appends, drawn from `random`. No vowels, so that they spell no word.
pub fn random_suffix(mut random: u64) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let base = ALPHABET.len() as u64;
    (0..5)
        .map(|_| {
            let digit = random % base;
            random /= base;
            char::from(ALPHABET[digit as usize])
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn null_collections_are_empty() {
        let meta = json!({"name": "a", "resourceVersion": "7", "labels": null, "finalizers": null});
        let meta = Meta::deserialize(meta).unwrap();
        assert_eq!(meta, Meta { name: "a".into(), revision: Revision(7), ..Meta::default() });
    }

    #[test]
    fn the_later_of_two_labels_wins() {
        let labels: Labels = [("b", "1"), ("a", "2"), ("b", "3")].into_iter().collect();
        assert_eq!(json!(labels), json!({"a": "2", "b": "3"}));
    }

    #[test]
    fn percentages_round_as_asked() {
        for (text, total, up, down) in [("25%", 10, 3, 2), ("25%", 4, 1, 1), ("1%", 1, 1, 0), ("0%", 9, 0, 0)] {
            let share = IntOrString::String(text.into());
            assert_eq!((share.scaled_up(total), share.scaled_down(total)), (Some(up), Some(down)), "{text} of {total}");
        }
        assert_eq!(IntOrString::String("25".into()).scaled_up(4), None);
    }
}
