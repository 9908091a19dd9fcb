//! Roles and bindings, indexed by subject. A decision looks only at the caller's own bindings.

use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use kelpie_api::json::null_as_default;
use kelpie_api::{Key, Name, kinds};
use serde::Deserialize;

use super::User;
use super::rule::Rule;
use super::user::{account_user, split_account_user};
use crate::cache::{Object, TableName};

/// What is read of a Role or a ClusterRole.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Role {
    #[serde(deserialize_with = "null_as_default")]
    pub rules: Arc<[Rule]>,
}

/// What is read of a RoleBinding or a ClusterRoleBinding.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    subjects: Vec<Reference>,
    role_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: Name,
    namespace: Name,
    name: Name,
}

/// A ServiceAccount is indexed as the user that it authenticates as.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    User(Name),
    Group(Name),
}

impl Binding {
    /// The key of its role, for a binding in this namespace.
    pub fn role(&self, namespace: &str) -> Key {
        let is_local = self.role_ref.kind == kinds::ROLE.kind;
        Key::new(if is_local { namespace } else { "" }, self.role_ref.name.clone())
    }

    fn subjects(&self, namespace: &str) -> impl Iterator<Item = Subject> {
        self.subjects.iter().filter_map(move |subject| match subject.kind.as_str() {
            "User" => Some(Subject::User(subject.name.clone())),
            "Group" => Some(Subject::Group(subject.name.clone())),
            "ServiceAccount" => {
                let home = if subject.namespace.is_empty() { namespace } else { &subject.namespace };
                Some(Subject::User(account_user(home, &subject.name)))
            }
            _ => None,
        })
    }
}

/// Part of a [`crate::cache::Snapshot`], so a grant holds from the very revision that makes it. Cluster-wide
/// roles and bindings have the empty namespace.
#[derive(Clone, Default)]
pub struct Grants {
    roles: OrdMap<Key, Arc<[Rule]>>,
    /// From a subject and a binding to that binding's role.
    bindings: OrdMap<(Subject, Key), Key>,
}

/// One binding of one subject.
#[derive(Debug)]
pub struct Grant<'a> {
    subject: &'a Subject,
    binding: &'a Key,
    role: &'a Key,
    /// `None` if the role does not exist.
    pub rules: Option<&'a [Rule]>,
}

impl Grants {
    /// Follows a change to any object.
    pub fn update(&mut self, table: &TableName, key: &Key, old: Option<&Object>, new: Option<&Object>) {
        if table.is(&kinds::ROLE) || table.is(&kinds::CLUSTER_ROLE) {
            match new.and_then(Object::project::<Role>) {
                Some(role) => self.roles.insert(key.clone(), role.rules),
                None => self.roles.remove(key),
            };
        } else if table.is(&kinds::ROLE_BINDING) || table.is(&kinds::CLUSTER_ROLE_BINDING) {
            let [old, new] = [old, new].map(|object| object.and_then(Object::project::<Binding>).unwrap_or_default());
            for subject in old.subjects(&key.namespace) {
                self.bindings.remove(&(subject, key.clone()));
            }
            for subject in new.subjects(&key.namespace) {
                self.bindings.insert((subject, key.clone()), new.role(&key.namespace));
            }
        }
    }

    pub(super) fn rules_of(&self, role: &Key) -> Option<&[Rule]> {
        self.roles.get(role).map(Arc::as_ref)
    }

    /// The grants that count in a namespace, or outside any if it is empty. Cluster-wide ones come first.
    pub(super) fn held_by<'a>(&'a self, user: &User, namespace: &str) -> impl Iterator<Item = Grant<'a>> {
        let scopes = [""].into_iter().chain((!namespace.is_empty()).then_some(namespace));
        scopes.flat_map(move |scope| {
            let subjects =
                [Subject::User(user.name.clone())].into_iter().chain(user.groups.iter().cloned().map(Subject::Group));
            subjects.flat_map(move |wanted| {
                (self.bindings.range((wanted.clone(), Key::new(scope, ""))..))
                    .take_while(move |((subject, binding), _)| *subject == wanted && binding.namespace == scope)
                    .map(move |((subject, binding), role)| Grant { subject, binding, role, rules: self.rules_of(role) })
            })
        })
    }
}

impl Grant<'_> {
    pub fn missing_role(&self) -> String {
        let kind = if self.role.namespace.is_empty() { "clusterrole" } else { "role" };
        format!("{kind}.{} {:?} not found", kinds::ROLE.group, self.role.name)
    }
}

impl fmt::Display for Grant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.binding {
            Key { namespace, name } if namespace.is_empty() => write!(f, "ClusterRoleBinding {name:?}")?,
            Key { namespace, name } => write!(f, "RoleBinding \"{name}/{namespace}\"")?,
        }
        let scope = if self.role.namespace.is_empty() { "Cluster" } else { "" };
        write!(f, " of {scope}Role {:?} to ", self.role.name)?;
        match self.subject {
            Subject::Group(group) => write!(f, "Group {group:?}"),
            Subject::User(user) => match split_account_user(user) {
                Some((namespace, name)) => write!(f, "ServiceAccount \"{name}/{namespace}\""),
                None => write!(f, "User {user:?}"),
            },
        }
    }
}
