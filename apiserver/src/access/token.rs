//! ServiceAccount tokens. One is good while its signature, its times and the objects that it names all hold.
//!
//! No error here quotes a token.

mod jwt;
mod request;

use std::sync::Arc;

use foldhash::HashMap;
use kelpie_api::time::Time;
use kelpie_api::{Kind, Meta, Name, kinds};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use self::jwt::SigningKey;
use super::User;
use crate::cache::Snapshot;

/// Also the audience of tokens that are meant for the API server.
pub const ISSUER: &str = "https://kubernetes.default.svc";
/// For clocks that disagree, and for a pod that makes its last calls as its grace period ends.
const LEEWAY_SECONDS: i64 = 60;
/// Checking a signature costs more than a whole request. When this many are remembered, all are forgotten.
const MAX_REMEMBERED: usize = 8192;

/// The claims are upstream's, since other programs read them.
#[derive(Debug, Deserialize, Serialize)]
struct Claims {
    aud: Vec<Name>,
    exp: i64,
    iat: i64,
    iss: Name,
    jti: Name,
    #[serde(rename = "kubernetes.io")]
    bound: Bound,
    nbf: i64,
    sub: Name,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Bound {
    namespace: Name,
    /// Beside a pod, this only tells where the pod runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<Reference>,
    serviceaccount: Reference,
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Reference {
    name: Name,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    uid: Name,
}

/// A token whose signature is good.
struct Verified {
    claims: Claims,
    user: Arc<User>,
}

pub struct Tokens {
    key: SigningKey,
    /// By the token's digest, so that neither the time of a lookup nor a core dump gives a token away.
    verified: Mutex<HashMap<Vec<u8>, Arc<Verified>>>,
}

impl Tokens {
    pub fn new(key_pem: &str) -> Result<Self, String> {
        Ok(Self { key: SigningKey::from_pem(key_pem)?, verified: Mutex::default() })
    }

    /// The user of a token that is meant for the API server.
    pub fn authenticate(&self, snapshot: &Snapshot, token: &[u8], now: Time) -> Result<Arc<User>, String> {
        self.review(snapshot, token, &[Name::new_static(ISSUER)], now).map(|(user, _)| user)
    }

    /// The user of a token, and those of `audiences` for which it is meant: at least one.
    pub fn review(
        &self,
        snapshot: &Snapshot,
        token: &[u8],
        audiences: &[Name],
        now: Time,
    ) -> Result<(Arc<User>, Vec<Name>), String> {
        let invalid = |why: &str| format!("[invalid bearer token, {why}]");
        let verified = self.verify(token).ok_or("invalid bearer token")?;
        let Verified { claims, user } = &*verified;
        let shared: Vec<Name> = audiences.iter().filter(|audience| claims.aud.contains(audience)).cloned().collect();
        if shared.is_empty() {
            let meant = &claims.aud;
            return Err(invalid(&format!(
                "token audiences {meant:?} is invalid for the target audiences {audiences:?}"
            )));
        }
        claims.check(snapshot, now).map_err(invalid)?;
        Ok((user.clone(), shared))
    }

    fn verify(&self, token: &[u8]) -> Option<Arc<Verified>> {
        let digest = digest(&SHA256, token);
        if let Some(known) = self.verified.lock().get(digest.as_ref()) {
            return Some(known.clone());
        }
        let claims: Claims = serde_json::from_slice(&self.key.verify(token)?).ok()?;
        let verified = Arc::new(Verified { user: Arc::new(claims.user()), claims });
        let mut remembered = self.verified.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(digest.as_ref().to_vec(), verified.clone());
        Some(verified)
    }
}

impl Claims {
    fn check(&self, snapshot: &Snapshot, now: Time) -> Result<(), &'static str> {
        #[derive(Deserialize)]
        struct Terminating {
            metadata: Meta,
        }
        let (earliest, latest) = (now.unix() - LEEWAY_SECONDS, now.unix() + LEEWAY_SECONDS);
        if self.exp < earliest {
            return Err("service account token has expired");
        } else if self.nbf > latest {
            return Err("service account token is not valid yet");
        }
        let Bound { namespace, node, pod, secret, serviceaccount } = &self.bound;
        let lives = |kind: &Kind, namespace: &str, reference: &Reference| {
            let object = snapshot.get(kind, namespace, &reference.name).filter(|object| object.uid == reference.uid);
            object.is_some_and(|object| {
                let ended = || object.project::<Terminating>()?.metadata.deletion_timestamp;
                !object.terminating || ended().is_some_and(|ended| ended.unix() >= earliest)
            })
        };
        let holder_lives = match (pod, secret, node) {
            (Some(pod), ..) => lives(&kinds::POD, namespace, pod),
            (_, Some(secret), _) => lives(&kinds::SECRET, namespace, secret),
            (.., Some(node)) => lives(&kinds::NODE, "", node),
            _ => true,
        };
        let is_good = holder_lives && lives(&kinds::SERVICE_ACCOUNT, namespace, serviceaccount);
        if is_good { Ok(()) } else { Err("service account token has been invalidated") }
    }

    fn user(&self) -> User {
        let Bound { namespace, node, pod, serviceaccount, .. } = &self.bound;
        let mut user = User { uid: serviceaccount.uid.clone(), ..User::of_account(namespace, &serviceaccount.name) };
        let mut note = |key: String, value: Name| {
            user.extra.extend(
                (!value.is_empty()).then(|| (format!("authentication.kubernetes.io/{key}").into(), vec![value])),
            );
        };
        note("credential-id".to_owned(), format!("JTI={}", self.jti).into());
        for (what, reference) in [("pod", pod), ("node", node)] {
            if let Some(Reference { name, uid }) = reference {
                note(format!("{what}-name"), name.clone());
                note(format!("{what}-uid"), uid.clone());
            }
        }
        user
    }
}
