//! A caller, as authorizers and webhooks see it.

use std::collections::BTreeMap;

use kelpie_api::{Name, names};
use kelpie_proto::identity::{
    APISERVER_USER, FLEET_USER_PREFIX, MASTERS_GROUP, NODE_USER_PREFIX, NODES_GROUP, fleet_of,
};
use serde::Serialize;

pub const ANONYMOUS_USER: &str = "system:anonymous";
pub const AUTHENTICATED_GROUP: &str = "system:authenticated";
pub const UNAUTHENTICATED_GROUP: &str = "system:unauthenticated";
pub const ACCOUNTS_GROUP: &str = "system:serviceaccounts";
const ACCOUNT_USER_PREFIX: &str = "system:serviceaccount:";

/// It serializes as a `UserInfo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct User {
    #[serde(rename = "username")]
    pub name: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub uid: Name,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Name>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<Name, Vec<Name>>,
}

impl User {
    /// Adds the group that says whether the user is authenticated, unless `groups` already says so.
    pub(super) fn new(name: &str, mut groups: Vec<Name>) -> Self {
        if !groups.iter().any(|group| group == AUTHENTICATED_GROUP || group == UNAUTHENTICATED_GROUP) {
            groups.push(Name::new_static(if name == ANONYMOUS_USER {
                UNAUTHENTICATED_GROUP
            } else {
                AUTHENTICATED_GROUP
            }));
        }
        Self { name: name.into(), groups, ..Self::default() }
    }

    pub(super) fn of_account(namespace: &str, name: &str) -> Self {
        let groups = vec![Name::new_static(ACCOUNTS_GROUP), format!("{ACCOUNTS_GROUP}:{namespace}").into()];
        Self::new(&account_user(namespace, name), groups)
    }

    /// The API server itself, as it creates the objects that every cluster has.
    pub fn loopback() -> Self {
        Self::new(APISERVER_USER, vec![MASTERS_GROUP.into()])
    }

    fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    /// A master may do anything, whatever has become of the roles. That is the way back from a lock-out.
    pub fn is_master(&self) -> bool {
        self.is_in(MASTERS_GROUP)
    }

    pub fn agent(&self) -> Option<Agent<'_>> {
        let named = |prefix| self.name.strip_prefix(prefix).filter(|name| !name.is_empty() && self.is_in(NODES_GROUP));
        named(NODE_USER_PREFIX).map(Agent::Node).or_else(|| named(FLEET_USER_PREFIX).map(Agent::Fleet))
    }
}

/// Whom an agent speaks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent<'a> {
    Node(&'a str),
    /// The simulated nodes `NAME-0`, `NAME-1` and so on.
    Fleet(&'a str),
}

impl<'a> Agent<'a> {
    pub fn runs(self, node: &str) -> bool {
        match self {
            Self::Node(own) => own == node,
            Self::Fleet(own) => fleet_of(node) == Some(own),
        }
    }

    pub fn name(self) -> &'a str {
        let (Self::Node(name) | Self::Fleet(name)) = self;
        name
    }

    pub fn user(self) -> Name {
        let prefix = if let Self::Node(_) = self { NODE_USER_PREFIX } else { FLEET_USER_PREFIX };
        [prefix, self.name()].concat().into()
    }
}

pub fn account_user(namespace: &str, name: &str) -> Name {
    [ACCOUNT_USER_PREFIX, namespace, ":", name].concat().into()
}

/// The namespace and the name of the ServiceAccount that a user name stands for.
pub fn split_account_user(user: &str) -> Option<(&str, &str)> {
    let parts = user.strip_prefix(ACCOUNT_USER_PREFIX)?.split_once(':');
    parts.filter(|(namespace, name)| names::is_dns_label(namespace) && names::is_dns_subdomain(name))
}
