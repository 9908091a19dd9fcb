//! From a request to its user: a client certificate, else a bearer token, else anonymous; then impersonation.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use http::request::Parts;
use jiff::Timestamp;
use kelpie_api::{Name, Status};
use kelpie_proto::Peer;
use kelpie_proto::identity::Identity;
use percent_encoding::percent_decode_str;

use super::user::{ANONYMOUS_USER, split_account_user};
use super::{Access, Attributes, User};
use crate::cache::Snapshot;
use crate::server::Target;

const IMPERSONATE_PREFIX: &str = "impersonate-";
const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";

impl Access {
    pub fn authenticate(&self, snapshot: &Snapshot, request: &Parts) -> Result<Arc<User>, Status> {
        let caller = match (certified(request), bearer_token(&request.headers)) {
            (Some(identity), _) => Arc::new(User::new(&identity.user, identity.groups.iter().map(Name::new).collect())),
            // Why a token is refused would tell its holder which objects exist.
            (None, Some(token)) => (self.tokens.authenticate(snapshot, token, Timestamp::now().into()))
                .map_err(|_| Status::new(401, "Unauthorized", "Unauthorized"))?,
            (None, None) => Arc::new(User::new(ANONYMOUS_USER, Vec::new())),
        };
        match Disguise::read(&request.headers)? {
            Some(disguise) => self.impersonate(snapshot, &caller, disguise).map(Arc::new),
            None => Ok(caller),
        }
    }

    /// Each part of the new identity needs its own right.
    fn impersonate(&self, snapshot: &Snapshot, caller: &User, disguise: Disguise) -> Result<User, Status> {
        let check = |group: &str, plural: &str, subresource: &str, namespace: &str, name: &str| {
            let [group, plural, subresource, namespace, name] =
                [group, plural, subresource, namespace, name].map(Name::new);
            let target = Target { group, plural, subresource, namespace, name, ..Target::default() };
            self.authorize(snapshot, caller, &Attributes::of("impersonate", &target))
        };
        let Disguise { name, uid, groups, extra } = disguise;
        let account = split_account_user(&name);
        match account {
            Some((namespace, account)) => check("", "serviceaccounts", "", namespace, account)?,
            None => check("", "users", "", "", &name)?,
        }
        groups.iter().try_for_each(|group| check("", "groups", "", "", group))?;
        for (key, values) in &extra {
            values.iter().try_for_each(|value| check(AUTHENTICATION_GROUP, "userextras", key, "", value))?;
        }
        if !uid.is_empty() {
            check(AUTHENTICATION_GROUP, "uids", "", "", &uid)?;
        }
        let user = match account {
            Some((namespace, account)) if groups.is_empty() => User::of_account(namespace, account),
            _ => User::new(&name, groups),
        };
        Ok(User { uid, extra, ..user })
    }
}

/// Whether the request's user could change with the cluster's objects. A certificate's alone cannot.
pub fn depends_on_objects(request: &Parts) -> bool {
    let impersonates = request.headers.keys().any(|name| name.as_str().starts_with(IMPERSONATE_PREFIX));
    impersonates || (certified(request).is_none() && bearer_token(&request.headers).is_some())
}

fn certified(request: &Parts) -> Option<&Identity> {
    request.extensions.get::<Peer>()?.identity.as_deref()
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().trim_ascii().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then_some(token.trim_ascii())
}

/// Whom the `Impersonate-*` headers ask to be.
#[derive(Default, PartialEq)]
struct Disguise {
    name: Name,
    uid: Name,
    groups: Vec<Name>,
    extra: BTreeMap<Name, Vec<Name>>,
}

impl Disguise {
    fn read(headers: &HeaderMap) -> Result<Option<Self>, Status> {
        let mut disguise = Self::default();
        for (header, value) in headers {
            let Some(part) = header.as_str().strip_prefix(IMPERSONATE_PREFIX) else { continue };
            let unreadable = |_| Status::bad_request(format!("the header {header} is not valid UTF-8"));
            let value = Name::new(str::from_utf8(value.as_bytes()).map_err(unreadable)?);
            match (part, part.strip_prefix("extra-")) {
                ("user", _) if disguise.name.is_empty() => disguise.name = value,
                ("uid", _) if disguise.uid.is_empty() => disguise.uid = value,
                ("group", _) => disguise.groups.push(value),
                (_, Some(key)) => {
                    disguise.extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(value);
                }
                _ => {}
            }
        }
        match disguise {
            _ if !disguise.name.is_empty() => Ok(Some(disguise)),
            _ if disguise == Self::default() => Ok(None),
            _ => Err(Status::bad_request("groups, a UID or extra fields were requested without impersonating a user")),
        }
    }
}
