//! Who is calling, and what they may do.

use std::sync::Arc;

use http::request::Parts;
use kelpie_api::{FieldSelector, Kind, Name, Status};
use kelpie_proto::Peer;
use kelpie_proto::identity::{APISERVER_USER, MASTERS_GROUP};
use serde_json::Value;

use crate::cache::{Object, Snapshot};
use crate::server::Target;
use crate::{Config, Error};

/// The kinds that [`Access::review`] answers.
pub const REVIEWS: [Kind; 0] = [];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: Name,
    pub groups: Vec<Name>,
}

impl User {
    /// The API server itself, as it creates the objects that every cluster has.
    pub fn loopback() -> Self {
        Self { name: APISERVER_USER.into(), groups: vec![MASTERS_GROUP.into()] }
    }
}

/// What a caller wants to do.
#[derive(Clone, Copy, Debug)]
pub enum Attributes<'a> {
    /// `fields` is the selector of a list or a watch. If it pins `metadata.name`, the target has that name.
    /// A gRPC watch of every kind has the group and the plural `*`.
    Resource { verb: &'a str, target: &'a Target, fields: Option<&'a FieldSelector> },
    /// The verb is the HTTP method in lower case.
    Path { verb: &'a str, path: &'a str },
}

impl<'a> Attributes<'a> {
    pub fn of(verb: &'a str, target: &'a Target) -> Self {
        Self::Resource { verb, target, fields: None }
    }
}

/// Every check reads one snapshot and waits for nothing. The server repeats a refusal on a linearizable one.
pub struct Access;

impl Access {
    pub fn new(_config: &Config) -> Result<Self, Error> {
        Ok(Self)
    }

    pub fn authenticate(&self, _snapshot: &Snapshot, request: &Parts) -> Result<Arc<User>, Status> {
        let identity = request.extensions.get::<Peer>().and_then(|peer| peer.identity.as_ref());
        let identity = identity.ok_or_else(|| Status::new(401, "Unauthorized", "Unauthorized"))?;
        Ok(Arc::new(User { name: Name::new(&identity.user), groups: identity.groups.iter().map(Name::new).collect() }))
    }

    /// Whoever holds a certificate of the cluster's CA may do anything.
    pub fn authorize(&self, _snapshot: &Snapshot, _user: &User, _attributes: &Attributes) -> Result<(), Status> {
        Ok(())
    }

    /// Fills in the status of one of [`REVIEWS`]. The snapshot is linearizable.
    pub fn review(
        &self,
        _snapshot: &Snapshot,
        _user: &User,
        _target: &Target,
        _review: Value,
    ) -> Result<Value, Status> {
        Err(crate::catalog::no_such_resource())
    }

    /// Answers a TokenRequest, which has passed admission. The snapshot is linearizable.
    pub fn issue_token(&self, _snapshot: &Snapshot, _account: &Object, _request: Value) -> Result<Value, Status> {
        Err(crate::catalog::no_such_resource())
    }

    /// Objects that each API server creates as it starts, unless they exist.
    pub fn bootstrap_objects() -> Vec<(Kind, Value)> {
        Vec::new()
    }
}
