//! Who is calling, and what they may do.
//!
//! [`authenticate`] turns a request into a [`User`]. Three authorizers are then asked in turn, and any
//! one can allow: the group `system:masters`, the rules for [`node`]s, and the roles in [`grants`].

mod authenticate;
pub mod bootstrap;
mod escalation;
mod gate;
mod grants;
mod node;
mod review;
mod rule;
#[cfg(test)]
pub mod tests;
mod token;
mod user;

use std::fmt;

use kelpie_api::{FieldSelector, Kind, Name, Selector, Status, kinds};

pub use self::escalation::check_escalation;
pub use self::gate::Pass;
pub use self::grants::Grants;
pub use self::review::REVIEWS;
use self::token::Tokens;
pub use self::user::{Agent, User};
use crate::cache::Snapshot;
use crate::server::Target;
use crate::{Config, Error};

/// What a caller wants to do.
#[derive(Clone, Copy, Debug)]
pub enum Attributes<'a> {
    /// The selectors are those of a list or a watch. If they pin `metadata.name`, the target has that name.
    /// A gRPC watch of every kind has the group and the plural `*`.
    Resource { verb: &'a str, target: &'a Target, fields: Option<&'a FieldSelector>, labels: Option<&'a Selector> },
    /// The verb is the HTTP method in lower case.
    Path { verb: &'a str, path: &'a str },
}

impl<'a> Attributes<'a> {
    pub fn of(verb: &'a str, target: &'a Target) -> Self {
        Self::Resource { verb, target, fields: None, labels: None }
    }

    /// The namespace whose RoleBindings count.
    fn namespace(&self) -> &'a str {
        match *self {
            // A Namespace lies in itself, so that those who work in one can be allowed to read it.
            Self::Resource { verb, target, .. }
                if target.is(&kinds::NAMESPACE) && !matches!(verb, "list" | "watch") =>
            {
                &target.name
            }
            Self::Resource { target, .. } => &target.namespace,
            Self::Path { .. } => "",
        }
    }
}

/// The answer of the authorizers.
#[derive(Debug)]
enum Decision<'a> {
    Master,
    Node,
    Granted(grants::Grant<'a>),
    /// With a hint at the cause, which may be empty.
    Refused(String),
}

impl Decision<'_> {
    fn is_allowed(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }
}

/// The `reason` of an access review.
impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Master | Self::Node => Ok(()),
            Self::Granted(grant) => write!(f, "RBAC: allowed by {grant}"),
            Self::Refused(hint) => f.write_str(hint),
        }
    }
}

fn decide<'a>(snapshot: &'a Snapshot, user: &User, attributes: &Attributes) -> Decision<'a> {
    if user.is_master() {
        return Decision::Master;
    }
    let node_hint = match user.agent().map(|agent| node::authorize(snapshot, agent, attributes)) {
        Some(Ok(())) => return Decision::Node,
        Some(Err(hint)) => hint,
        None => "",
    };
    let mut missing_roles = Vec::new();
    for grant in snapshot.grants.held_by(user, attributes.namespace()) {
        match grant.rules {
            Some(rules) if rules.iter().any(|rule| rule.allows(attributes)) => return Decision::Granted(grant),
            Some(_) => {}
            None => missing_roles.push(grant.missing_role()),
        }
    }
    Decision::Refused(if missing_roles.is_empty() {
        node_hint.into()
    } else {
        format!("RBAC: {}", one_or_list(&missing_roles))
    })
}

/// How upstream joins several faults in one message.
pub fn one_or_list(faults: &[String]) -> String {
    if let [only] = faults { only.clone() } else { format!("[{}]", faults.join(", ")) }
}

/// Every check reads one snapshot and waits for nothing. [`gate`] chooses the snapshot.
pub struct Access {
    tokens: Tokens,
}

impl Access {
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self { tokens: Tokens::new(&config.token_key_pem).map_err(Error::Config)? })
    }

    pub fn authorize(&self, snapshot: &Snapshot, user: &User, attributes: &Attributes) -> Result<(), Status> {
        let Decision::Refused(hint) = decide(snapshot, user, attributes) else { return Ok(()) };
        let (who, colon) = (&user.name, if hint.is_empty() { "" } else { ": " });
        Err(match *attributes {
            Attributes::Path { verb, path } => {
                let message = format!("forbidden: User {who:?} cannot {verb} path {path:?}{colon}{hint}");
                Status { details: Some(Box::default()), ..Status::new(403, "Forbidden", message) }
            }
            Attributes::Resource { verb, target, .. } => {
                let slash = if target.subresource.is_empty() { "" } else { "/" };
                let resource = format!("{}{slash}{}", target.plural, target.subresource);
                let place = match attributes.namespace() {
                    "" => "at the cluster scope".to_owned(),
                    namespace => format!("in the namespace {namespace:?}"),
                };
                let group = &target.group;
                let why = format!(
                    "User {who:?} cannot {verb} resource {resource:?} in API group {group:?} {place}{colon}{hint}"
                );
                let (group, plural, unknown) = (group.clone(), target.plural.clone(), Name::default());
                let kind = Kind { group, plural, version: unknown.clone(), kind: unknown, namespaced: false };
                Status::forbidden(&kind, &target.name, why)
            }
        })
    }
}
