//! Answers a TokenRequest.

use std::ops::RangeInclusive;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, Kind, Name, Status, kinds};
use serde_json::{Value, json};

use super::{Bound, Claims, ISSUER, Reference};
use crate::access::Access;
use crate::access::user::account_user;
use crate::admission::MOUNTED_TOKEN_SECONDS;
use crate::cache::{Object, Snapshot};
use crate::catalog::TOKEN_REQUEST;
use crate::write::new_uid;

const DEFAULT_SECONDS: i64 = 3600;
const ALLOWED_SECONDS: RangeInclusive<i64> = 600..=1 << 32;
/// Many programs read their mounted token once. It is replaced hourly, but works this long while its pod lives.
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

impl Access {
    /// The request has passed admission.
    pub fn issue_token(
        &self,
        snapshot: &Snapshot,
        account: &Object,
        mut request: Value,
        now: Time,
    ) -> Result<Value, Status> {
        let metadata = request.member_mut("metadata");
        for (field, value) in
            [("name", &account.key.name), ("namespace", &account.key.namespace), ("uid", &account.uid)]
        {
            if !matches!(metadata[field].text(), stated if stated.is_empty() || stated == value) {
                return Err(Status::bad_request(format!(
                    "metadata.{field} must match the service account's, if specified"
                )));
            }
            *metadata.member_mut(field) = json!(value);
        }
        *metadata.member_mut("creationTimestamp") = json!(now);
        let spec = request.member_mut("spec");
        let seconds = lifetime(&spec["expirationSeconds"])?;
        *spec.member_mut("expirationSeconds") = json!(seconds);
        if spec["audiences"].items().is_empty() {
            *spec.member_mut("audiences") = json!([ISSUER]);
        }
        let aud: Vec<Name> = spec["audiences"].items().iter().map(|audience| audience.text().into()).collect();
        let bound = bind(snapshot, account, &spec["boundObjectRef"])?;
        let is_mounted = bound.pod.is_some() && seconds == MOUNTED_TOKEN_SECONDS && aud == [ISSUER];
        let claims = Claims {
            aud,
            exp: now.unix() + if is_mounted { EXTENDED_SECONDS } else { seconds },
            iat: now.unix(),
            iss: ISSUER.into(),
            jti: new_uid().into(),
            bound,
            nbf: now.unix(),
            sub: account_user(&account.key.namespace, &account.key.name),
        };
        let token = self.tokens.key.sign(json!(claims).to_string().as_bytes());
        let token = token.ok_or_else(|| Status::internal("the token cannot be signed"))?;
        *request.member_mut("status") = json!({"token": token, "expirationTimestamp": now.plus_seconds(seconds)});
        Ok(request)
    }
}

fn lifetime(asked: &Value) -> Result<i64, Status> {
    let fault = match asked.as_i64().unwrap_or(DEFAULT_SECONDS) {
        seconds if ALLOWED_SECONDS.contains(&seconds) => return Ok(seconds),
        seconds if seconds < *ALLOWED_SECONDS.start() => "may not specify a duration less than 10 minutes",
        _ => "may not specify a duration larger than 2^32 seconds",
    };
    Err(Status::invalid(
        &TOKEN_REQUEST,
        "",
        vec![Cause::new(CauseKind::Invalid, "spec.expirationSeconds", Some(asked), fault)],
    ))
}

/// The objects with which the token will die.
fn bind(snapshot: &Snapshot, account: &Object, wanted: &Value) -> Result<Bound, Status> {
    let reference = |object: &Object| Reference { name: object.key.name.clone(), uid: object.uid.clone() };
    let mut bound =
        Bound { namespace: account.key.namespace.clone(), serviceaccount: reference(account), ..Bound::default() };
    if wanted.is_null() {
        return Ok(bound);
    }
    let [api_version, kind, name, uid] = ["apiVersion", "kind", "name", "uid"].map(|field| wanted[field].text());
    let (group, version) = Kind::split_api_version(api_version);
    let known =
        [kinds::POD, kinds::SECRET, kinds::NODE].into_iter().find(|known| group.is_empty() && known.kind == kind);
    let kind = known.ok_or_else(|| {
        Status::bad_request(format!("cannot bind token to object of type {group}/{version}, Kind={kind}"))
    })?;
    let namespace = if kind.namespaced { account.key.namespace.as_str() } else { "" };
    let object = snapshot.get(&kind, namespace, name).ok_or_else(|| Status::not_found(&kind, name))?;
    if !uid.is_empty() && uid != object.uid {
        let why = format!("the UID in the bound object reference ({uid}) does not match the UID in record");
        return Err(Status::conflict(&kind, name, why));
    }
    if kind == kinds::SECRET {
        bound.secret = Some(reference(object));
    } else if kind == kinds::NODE {
        bound.node = Some(reference(object));
    } else if object.lean_value()["spec"]["serviceAccountName"] == account.key.name.as_str() {
        bound.pod = Some(reference(object));
        let uid = snapshot.get(&kinds::NODE, "", &object.node).map(|node| node.uid.clone()).unwrap_or_default();
        bound.node = (!object.node.is_empty()).then(|| Reference { name: object.node.clone(), uid });
    } else {
        let account = &account.key.name;
        return Err(Status::bad_request(format!(
            "cannot bind token for serviceaccount {account:?} to pod running with different serviceaccount name."
        )));
    }
    Ok(bound)
}
