//! The files of the volumes that show API objects: configMap, secret, downwardAPI and projected.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind, kinds};
use kelpie_client::{Outcome, Verb, Write};
use serde_json::json;

use super::atomic::Files;
use super::spec::{Keys, Token, Volume};
use crate::pod::{Context, until};

const DEFAULT_MODE: u32 = 0o644;
/// A token is renewed after four fifths of its life, and at least this often.
const LONGEST_TOKEN_USE_SECONDS: i64 = 24 * 3600;

pub async fn files(context: &Context, volume: &Volume, tokens: &mut Tokens) -> Result<Files, String> {
    let mut projector = Projector { context, files: Files::default(), default_mode: None };
    match &volume.projected {
        Some(projected) => {
            projector.default_mode = projected.default_mode;
            for source in &projected.sources {
                match &source.service_account_token {
                    Some(token) => projector.add(&token.path, tokens.get(context, token).await?.into(), None)?,
                    None => projector.add_keys([&source.config_map, &source.secret, &source.downward_api]).await?,
                }
            }
        }
        None => projector.add_keys([&volume.config_map, &volume.secret, &volume.downward_api]).await?,
    }
    Ok(projector.files)
}

struct Projector<'a> {
    context: &'a Context,
    files: Files,
    default_mode: Option<u32>,
}

impl Projector<'_> {
    fn add(&mut self, path: &str, content: Vec<u8>, mode: Option<u32>) -> Result<(), String> {
        self.files.add(path, content, mode.or(self.default_mode).unwrap_or(DEFAULT_MODE))
    }

    async fn add_keys(&mut self, sources: [&Option<Box<Keys>>; 3]) -> Result<(), String> {
        match sources {
            [Some(keys), _, _] => self.add_data(&kinds::CONFIG_MAP, keys).await,
            [_, Some(keys), _] => self.add_data(&kinds::SECRET, keys).await,
            [_, _, Some(keys)] => self.add_facts(keys),
            _ => Err("this kind of volume is not supported; use emptyDir, hostPath, configMap, secret, downwardAPI, \
                      projected or persistentVolumeClaim"
                .into()),
        }
    }

    async fn add_data(&mut self, kind: &Kind, keys: &Keys) -> Result<(), String> {
        let what = format!("{} {:?}", kind.kind.to_lowercase(), keys.name);
        let Some(data) = self.context.data(kind, &keys.name).await? else {
            return if keys.optional { Ok(()) } else { Err(format!("{what} not found")) };
        };
        if keys.items.is_empty() {
            return data.into_iter().try_for_each(|(key, content)| self.add(&key, content, keys.default_mode));
        }
        keys.items.iter().try_for_each(|item| match data.get(item.key.as_str()) {
            Some(content) => self.add(&item.path, content.clone(), item.mode.or(keys.default_mode)),
            None if keys.optional => Ok(()),
            None => Err(format!("{what} has no key {:?}", item.key)),
        })
    }

    fn add_facts(&mut self, keys: &Keys) -> Result<(), String> {
        let version = self.context.latest();
        let facts = version.facts(&self.context.node, None);
        keys.items.iter().try_for_each(|item| {
            let text = match (&item.field_ref, &item.resource_field_ref) {
                (Some(field), _) => facts.field(&field.field_path)?,
                (None, Some(resource)) => facts.resource(resource, "")?,
                (None, None) => String::new(),
            };
            self.add(&item.path, text.into(), item.mode.or(keys.default_mode))
        })
    }
}

/// A pod's ServiceAccount tokens, each with the time to renew it.
#[derive(Default)]
pub struct Tokens(BTreeMap<Token, (String, Timestamp)>);

impl Tokens {
    pub fn until_renewal(&self) -> Option<Duration> {
        self.0.values().map(|(_, renew_at)| until(*renew_at)).min()
    }

    pub fn is_renewal_late(&self) -> bool {
        self.until_renewal().is_some_and(|wait| wait.is_zero())
    }

    /// While the API is away, the old token is the best there is.
    async fn get(&mut self, context: &Context, wanted: &Token) -> Result<String, String> {
        let held = self.0.get(wanted).cloned();
        let (token, renew_at) = match held {
            Some(held) if Timestamp::now() < held.1 => held,
            held => request(context, wanted).await.or_else(|error| held.ok_or(error))?,
        };
        self.0.insert(wanted.clone(), (token.clone(), renew_at));
        Ok(token)
    }
}

/// The token is bound to the pod, so it is void once the pod has gone.
async fn request(context: &Context, wanted: &Token) -> Result<(String, Timestamp), String> {
    let account = context.latest().spec().service_account_name.clone();
    let key = Key::new(context.id.namespace.clone(), if account.is_empty() { "default".into() } else { account });
    let audiences: Vec<_> = Some(&wanted.audience).into_iter().filter(|audience| !audience.is_empty()).collect();
    let body = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {
            "audiences": audiences,
            "expirationSeconds": wanted.expiration_seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": context.id.name, "uid": context.id.uid},
        },
    });
    let write = Write::new(Verb::Create, &kinds::SERVICE_ACCOUNT, key, body).subresource("token").returning();
    match context.node.writer.write(write).await {
        Outcome::Done { reply, .. } => {
            // By the length of its life, since the server's clock need not agree with this one.
            let life_seconds =
                Some(reply["spec"]["expirationSeconds"].int()).filter(|seconds| *seconds > 0).unwrap_or(3600);
            let renew_at =
                Time::from(Timestamp::now()).plus_seconds((life_seconds / 5 * 4).clamp(1, LONGEST_TOKEN_USE_SECONDS));
            Ok((reply["status"]["token"].text().into(), renew_at.timestamp()))
        }
        Outcome::Refused(status) => Err(format!("failed to fetch token: {status}")),
        Outcome::Unknown => Err("failed to fetch token: no API server answers".into()),
    }
}
