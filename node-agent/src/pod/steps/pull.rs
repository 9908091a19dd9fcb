//! Gets a container's image onto the node, as its pull policy allows.

use std::time::{Duration, Instant};

use base64::Engine;
use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::Value;

use super::Refusal;
use crate::image::{Reference, local_image};
use crate::pod::memory::Pulls;
use crate::pod::plan::BACK_OFF;
use crate::pod::spec::{Container, PodSpec, PullPolicy};
use crate::pod::{Context, after};
use crate::runtime::{Image, Login, RuntimeError};
use crate::sources::Data;

/// Runtimes keep the layers that they have, so a pull that is cut short here still gains ground.
const PULL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub async fn ensure(context: &Context, pod: &PodSpec, wanted: &Container, pulls: &mut Pulls) -> Result<Image, Refusal> {
    let (name, policy) = (&wanted.image, wanted.image_pull_policy);
    let invalid = || Refusal { reason: "InvalidImageName", message: format!("{name:?} is not a valid image name") };
    let reference = Reference::parse(name).ok_or_else(invalid)?;
    let inspect = async || context.node.runtime.image(name).await.map_err(Refusal::because("ImageInspectError"));
    let is_own = name == local_image();
    let present = inspect().await?;
    if let Some(image) = present.clone().filter(|_| policy != PullPolicy::Always || is_own) {
        context.tell(&wanted.name, "Pulled", format!("Container image {name:?} already present on machine"));
        return Ok(image);
    }
    if policy == PullPolicy::Never && !is_own {
        let message = format!("Container image {name:?} is not present with pull policy of Never");
        return Err(Refusal { reason: "ErrImageNeverPull", message });
    }
    if pulls.image != *name {
        *pulls = Pulls { image: name.clone(), ..Pulls::default() };
    }
    if Timestamp::now() < pulls.not_before {
        let message = format!("Back-off pulling image {name:?}: {}", pulls.last_error);
        return Err(Refusal { reason: "ImagePullBackOff", message });
    }
    context.tell(&wanted.name, "Pulling", format!("Pulling image {name:?}"));
    let began = Instant::now();
    let pulled = tokio::time::timeout(PULL_TIMEOUT, pull(context, pod, name, &reference)).await;
    if let Err(error) = pulled.unwrap_or_else(|_| Err(RuntimeError(format!("not done after {PULL_TIMEOUT:?}")))) {
        let remedy = match present {
            Some(_) => "the node has an image of that name, which imagePullPolicy: IfNotPresent would use",
            None => "check its name and the pod's imagePullSecrets, or load it into the node's runtime",
        };
        (pulls.failures, pulls.last_error) = (pulls.failures.saturating_add(1), format!("{error}; {remedy}").into());
        pulls.not_before = after(Timestamp::now(), BACK_OFF.after(pulls.failures));
        return Err(Refusal {
            reason: "ErrImagePull",
            message: format!("Failed to pull image {name:?}: {}", pulls.last_error),
        });
    }
    *pulls = Pulls::default();
    context.tell(&wanted.name, "Pulled", format!("Successfully pulled image {name:?} in {:.3?}", began.elapsed()));
    inspect()
        .await?
        .ok_or_else(|| Refusal { reason: "ErrImagePull", message: format!("Image {name:?} vanished after its pull") })
}

async fn pull(context: &Context, pod: &PodSpec, name: &str, reference: &Reference<'_>) -> Result<(), RuntimeError> {
    let runtime = &context.node.runtime;
    if name == local_image() {
        return runtime.import_local_image().await;
    }
    let mut found = Vec::new();
    for secret in &pod.image_pull_secrets {
        match context.data(&kinds::SECRET, &secret.name).await {
            Ok(Some(data)) => found.extend(logins(&data, reference)),
            Ok(None) | Err(_) => {
                let message = format!("Unable to retrieve the image pull secret {:?}; the pull may fail", secret.name);
                context.warn("", "FailedToRetrieveImagePullSecret", message);
            }
        }
    }
    let mut result = runtime.pull(name, found.first()).await;
    for login in found.iter().skip(1) {
        if result.is_err() {
            result = runtime.pull(name, Some(login)).await;
        }
    }
    result
}

/// Those of a pull secret's logins that are meant for this image.
fn logins(secret: &Data, image: &Reference<'_>) -> Vec<Login> {
    let parse = |key: &str| serde_json::from_slice::<Value>(secret.get(key)?).ok();
    let entries = parse(".dockerconfigjson").map(|config| config["auths"].clone()).or_else(|| parse(".dockercfg"));
    let login = |entry: &Value| {
        let joined = base64::engine::general_purpose::STANDARD.decode(entry["auth"].text()).unwrap_or_default();
        let joined = String::from_utf8_lossy(&joined);
        let (username, password) =
            joined.split_once(':').unwrap_or((entry["username"].text(), entry["password"].text()));
        Login { username: username.into(), password: password.into() }
    };
    entries
        .unwrap_or_default()
        .entries()
        .filter(|(scope, _)| covers(scope, image))
        .map(|(_, entry)| login(entry))
        .collect()
}

/// A scope is a registry, in which `*` stands for one label, and perhaps the start of a path.
fn covers(scope: &str, image: &Reference<'_>) -> bool {
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest);
    let (host, prefix) = scope.split_once('/').unwrap_or((scope, ""));
    let host = if host == "index.docker.io" { "docker.io" } else { host };
    let (registry, path) = image.split();
    let is_same_host = host.split('.').count() == registry.split('.').count()
        && host.split('.').zip(registry.split('.')).all(|(pattern, label)| pattern == "*" || pattern == label);
    let prefix = prefix.trim_end_matches('/');
    is_same_host && (matches!(prefix, "" | "v1" | "v2") || std::path::Path::new(path).starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let auths = json!({"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="},
            "*.example.com": {"username": "any", "password": "p"},
            "example.org:5000/team": {"username": "team", "password": "p"},
        }});
        let secret = Data::from([(".dockerconfigjson".into(), auths.to_string().into())]);
        for (image, want) in [
            ("nginx", "hub a:b"),
            ("eu.example.com/app", "any p"),
            ("eu.example.com.test/app", ""),
            ("example.org:5000/team/app:1", "team p"),
            ("example.org:5000/teams/app", ""),
            ("example.org/team/app", ""),
        ] {
            let found = logins(&secret, &Reference::parse(image).unwrap());
            assert_eq!(
                found.iter().map(|login| [&*login.username, &login.password].join(" ")).collect::<String>(),
                want,
                "{image}"
            );
        }
    }
}
