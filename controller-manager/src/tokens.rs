//! Fills in Secrets of type `kubernetes.io/service-account-token`, the way to get a token that does not expire.
//!
//! The API server signs it, bound to the Secret, so deleting the Secret or the account revokes it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashMap;
use kelpie_api::json::Json;
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Manager, Now, Object, Outcome, Plan, Subscription, View, Wake, Write};
use serde_json::json;

const TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// Over a century, which is the most that the API allows.
const LIFETIME_SECONDS: u64 = 1 << 32;

pub fn add(manager: Manager, ca_pem: String) -> Manager {
    manager
        .watch(Subscription::to(&kinds::SECRET).fields(&format!("type={TYPE}")))
        // Naming a kind takes it out of the wildcard.
        .watch(Subscription::to(&kinds::SECRET).metadata_only())
        .controller(move || Tokens { ca_pem: ca_pem.clone(), ..Tokens::default() })
}

#[derive(Default)]
struct Tokens {
    ca_pem: String,
    /// For each account, the Secrets that name it.
    secrets: BTreeSet<(Key, Name)>,
    /// Tokens on their way to their Secret, by its UID. After a crash another is asked for.
    issued: HashMap<Name, String>,
}

fn account_of(secret: &Object) -> Option<Key> {
    Some(Key::new(secret.meta.namespace.clone(), secret.meta.annotations.get(ACCOUNT_NAME)?))
}

impl Controller for Tokens {
    type Key = Key;
    const NAME: &'static str = "serviceaccount-token-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        let meta = &change.object().meta;
        if change.is(&kinds::SECRET) {
            let [old, new] = [change.before(), change.after()].map(|one| Some((account_of(one?)?, meta.name.clone())));
            old.into_iter().for_each(|entry| _ = self.secrets.remove(&entry));
            match new {
                Some(entry) => {
                    self.secrets.insert(entry);
                    wake.key(meta.key());
                }
                None => _ = self.issued.remove(&meta.uid),
            }
        } else if change.is(&kinds::SERVICE_ACCOUNT) {
            let secrets = self.secrets.range((meta.key(), Name::default())..).take_while(|(of, _)| *of == meta.key());
            wake.keys(secrets.map(|(_, name)| Key::new(meta.namespace.clone(), name.clone())));
        }
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        Plan::from_iter(view.object(&kinds::SECRET, key).and_then(|secret| self.next_write(secret, view)))
    }

    fn settled(&mut self, key: &Key, writes: &[Write], outcomes: &[Outcome], wake: &mut Wake<Key>) {
        if let ([write], [Outcome::Done { reply, .. }]) = (writes, outcomes)
            && let Some(token) = reply["status"]["token"].as_str()
        {
            self.issued.insert(write.body["spec"]["boundObjectRef"]["uid"].text().into(), token.to_owned());
            wake.key(key.clone());
        }
    }
}

impl Tokens {
    fn next_write(&mut self, secret: &Object, view: &View) -> Option<Write> {
        let (meta, body) = (&secret.meta, secret.to_value());
        if body["type"] != TYPE || meta.is_terminating() {
            return None;
        }
        let account = view.object(&kinds::SERVICE_ACCOUNT, &account_of(secret)?);
        let made_for = meta.annotations.get(ACCOUNT_UID);
        let Some(account) = account.filter(|account| made_for.is_none_or(|uid| uid == account.meta.uid)) else {
            // One that never had a token waits: its account may come next in the same manifest.
            return made_for.map(|_| Write::delete(secret).if_unchanged(secret));
        };
        let mut data = json!({
            "ca.crt": BASE64_STANDARD.encode(&self.ca_pem),
            "namespace": BASE64_STANDARD.encode(meta.namespace.as_str()),
        });
        if body["data"]["token"].text().is_empty() {
            let Some(token) = self.issued.get(&meta.uid) else {
                let bound = json!({"apiVersion": "v1", "kind": "Secret", "name": meta.name, "uid": meta.uid});
                let spec = json!({"expirationSeconds": LIFETIME_SECONDS, "boundObjectRef": bound});
                let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
                return Some(Write::post(account, "token", request).returning());
            };
            data["token"] = json!(BASE64_STANDARD.encode(token));
        } else {
            self.issued.remove(&meta.uid);
        }
        let patch = json!({"metadata": {"annotations": {ACCOUNT_UID: account.meta.uid}}, "data": data});
        let stale = data.entries().any(|(key, value)| body["data"][key] != *value);
        stale.then(|| Write::patch(secret, patch).if_unchanged(secret))
    }
}
