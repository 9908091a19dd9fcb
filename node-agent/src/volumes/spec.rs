//! The kinds of volume that an agent can make.

use kelpie_api::json::null_as_default;
use kelpie_api::{Name, Quantity};
use serde::Deserialize;

use crate::pod::spec::{FieldRef, ResourceRef};

/// If no source is set, the volume is of a kind that is not supported.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: Name,
    pub empty_dir: Option<Box<EmptyDir>>,
    pub host_path: Option<Box<HostPath>>,
    pub persistent_volume_claim: Option<Box<Claim>>,
    pub config_map: Option<Box<Keys>>,
    pub secret: Option<Box<Keys>>,
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<Box<Keys>>,
    pub projected: Option<Box<Projected>>,
}

impl Volume {
    /// Whether it shows a Secret. A token does not count: a mount for it would slow every pod, and the key with
    /// which the agent gets tokens is on the disk anyway.
    pub fn is_secret(&self) -> bool {
        let mut sources = self.projected.iter().flat_map(|projected| &projected.sources);
        self.secret.is_some() || sources.any(|source| source.secret.is_some())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EmptyDir {
    pub medium: Name,
    pub size_limit: Quantity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
    #[serde(rename = "type")]
    pub kind: Name,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claim {
    pub claim_name: Name,
    pub read_only: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projected {
    #[serde(deserialize_with = "null_as_default")]
    pub sources: Box<[Source]>,
    pub default_mode: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub config_map: Option<Box<Keys>>,
    pub secret: Option<Box<Keys>>,
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<Box<Keys>>,
    pub service_account_token: Option<Box<Token>>,
}

/// Files from a ConfigMap, a Secret or the pod itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    #[serde(alias = "secretName")]
    pub name: Name,
    /// Empty for every key, each under its own name.
    pub items: Box<[Item]>,
    pub optional: bool,
    pub default_mode: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    pub path: Name,
    pub mode: Option<u32>,
    pub key: Name,
    pub field_ref: Option<FieldRef>,
    pub resource_field_ref: Option<Box<ResourceRef>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Token {
    pub path: Name,
    pub audience: Name,
    pub expiration_seconds: Option<i64>,
}
