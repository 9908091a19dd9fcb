//! One AdmissionReview: the question, and what is made of the answer.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kelpie_api::json::Json;
use kelpie_api::{Kind, Name, Status, kinds};
use kelpie_fields::{FieldValidation, Patch};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::conditions;
use super::hook::Hook;
use crate::admission::{Operation, Review};
use crate::cache::Snapshot;
use crate::catalog::{Resource, schema_of};
use crate::write::new_uid;

const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
const MAX_TIMEOUT_SECONDS: u64 = 30;
const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];
/// Warnings become headers, of which clients and proxies take only so much.
const MAX_WARNINGS: usize = 16;
const MAX_WARNING_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 32 << 10;

/// What a hook answered.
pub struct Reply<'a> {
    /// The version in which it saw the object, and to which its patch applies.
    version: &'a Resource,
    response: Response,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Answer {
    api_version: String,
    kind: String,
    response: Option<Response>,
}

/// Hooks in other languages write null for what Go would leave out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    status: Value,
    patch: Option<String>,
    patch_type: Option<String>,
    warnings: Option<Vec<String>>,
}

impl Hook {
    /// `None` if the write is not one for this hook. An error is a failure to get an answer, not a denial.
    pub async fn consult<'a>(
        &self,
        snapshot: &'a Snapshot,
        review: &Review<'a>,
        object: Option<&Value>,
    ) -> Result<Option<Reply<'a>>, Status> {
        let Some(version) = self.version_for(snapshot, review, object) else { return Ok(None) };
        let request = request(review, version, object);
        if !conditions::all_hold(&self.match_conditions, &request).map_err(|why| review.forbid(object, why))? {
            return Ok(None);
        }
        let seconds = self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(1, MAX_TIMEOUT_SECONDS);
        let exchange = tokio::time::timeout(Duration::from_secs(seconds), self.exchange(snapshot, request, seconds));
        match exchange.await.unwrap_or_else(|_| Err(format!("no answer within {seconds}s: context deadline exceeded")))
        {
            Ok(response) => Ok(Some(Reply { version, response })),
            Err(why) => Err(Status::internal(format_args!("failed calling webhook {:?}: {why}", self.name))),
        }
    }

    async fn exchange(&self, snapshot: &Snapshot, request: Value, seconds: u64) -> Result<Response, String> {
        let version = self.admission_review_versions.iter().find(|version| REVIEW_VERSIONS.contains(&version.as_str()));
        let version = version.ok_or("it accepts no known version of AdmissionReview")?;
        let (api_version, uid) = (format!("admission.k8s.io/{version}"), request["uid"].text().to_owned());
        let mut question = json!({"apiVersion": api_version, "kind": "AdmissionReview"});
        question["request"] = request;
        let destination = self.client_config.resolve(snapshot)?;
        let posted =
            self.connections.post(&destination, &self.client_config.ca_bundle, seconds, question.to_string().into());
        let body = posted.await.map_err(|why| format!("failed to call webhook at {}: {why}", destination.authority))?;

        // Only the place of a fault is told: the reply may echo a Secret.
        let unreadable = |error: serde_json::Error| {
            format!("line {}, column {} is not part of an AdmissionReview", error.line(), error.column())
        };
        let check = |answer: Answer| match answer.response {
            None => Err("webhook response was absent".to_owned()),
            Some(response) if version == "v1beta1" => Ok(response),
            Some(response) if response.uid.as_ref() != Some(&uid) => Err(format!("expected response.uid={uid:?}")),
            Some(_) if answer.api_version != api_version || answer.kind != "AdmissionReview" => {
                Err(format!("expected webhook response of {api_version}, Kind=AdmissionReview"))
            }
            Some(response) if response.has_patch() && response.patch_type.as_deref() != Some("JSONPatch") => {
                Err("a response.patch needs the response.patchType JSONPatch".to_owned())
            }
            Some(response) => Ok(response),
        };
        let answer = serde_json::from_slice(&body).map_err(unreadable).and_then(check);
        answer.map_err(|why| format!("received invalid webhook response: {why}"))
    }

    /// Applies the failure policy, passes warnings on, and turns a denial into an error.
    pub fn judge<'a>(
        &self,
        reply: Result<Option<Reply<'a>>, Status>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Reply<'a>>, Status> {
        let reply = match reply {
            Ok(Some(reply)) => reply,
            Err(status) if self.ignores_failure() => {
                tracing::warn!(%status, "ignoring a webhook's failure, as its policy says");
                return Ok(None);
            }
            other => return other,
        };
        let Response { allowed, status, warnings: sent, .. } = &reply.response;
        for warning in sent.iter().flatten().take(MAX_WARNINGS).map(|warning| cut(warning, MAX_WARNING_BYTES)) {
            if !warnings.iter().any(|known| known == warning) {
                warnings.push(warning.to_owned());
            }
        }
        if *allowed == Some(true) {
            return Ok(Some(reply));
        }
        let reason = cut(status["reason"].text(), MAX_MESSAGE_BYTES);
        let why =
            match [cut(status["message"].text(), MAX_MESSAGE_BYTES), reason].into_iter().find(|why| !why.is_empty()) {
                Some(why) => format!(": {why}"),
                None => " without explanation".to_owned(),
            };
        Err(Status {
            code: u16::try_from(status["code"].int()).ok().filter(|code| (400..600).contains(code)).unwrap_or(400),
            reason: Name::new(reason),
            message: format!("admission webhook {:?} denied the request{why}", self.name),
            details: Option::deserialize(&status["details"]).unwrap_or_default(),
        })
    }

    /// Whether the object changed. A patch that cannot be applied fails the write under either failure policy,
    /// since the hook did answer, and wanted something else stored.
    pub fn apply_patch(&self, reply: Reply, review: &Review, object: Option<&mut Value>) -> Result<bool, Status> {
        let Some(encoded) = reply.response.patch.filter(|patch| !patch.is_empty()) else { return Ok(false) };
        let fault =
            |why: &str| Status::internal(format_args!("admission webhook {:?} returned a patch that {why}", self.name));
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| fault("is not base64"))?;
        let is_empty = |operations: Option<Vec<IgnoredAny>>| operations.is_none_or(|operations| operations.is_empty());
        if serde_json::from_slice(&bytes).is_ok_and(is_empty) {
            return Ok(false);
        }
        let object = object.filter(|_| review.operation != Operation::Connect);
        let object = object.ok_or_else(|| fault(&format!("cannot be applied to a {}", review.operation.word())))?;
        let is_own_kind = *review.kind == review.resource.kind;
        let schema = if is_own_kind { reply.version.schema() } else { schema_of(review.kind.clone()) }?;
        let patch = Patch::parse(&schema, "application/json-patch+json", &bytes, FieldValidation::Ignore);
        let patch = patch.map_err(|status| fault(&format!("cannot be read: {status}")))?;
        let patched = patch.apply_to(show(review, reply.version, object), &mut Vec::new());
        let mut patched = patched.map_err(|status| fault(&format!("cannot be applied: {status}")))?;
        if is_own_kind {
            reply.version.apply_defaults(&mut patched);
            convert(&mut patched, reply.version, review.resource);
        }
        let changed = patched != *object;
        *object = patched;
        Ok(changed)
    }
}

impl Response {
    fn has_patch(&self) -> bool {
        self.patch.as_ref().is_some_and(|patch| !patch.is_empty())
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn request(review: &Review, version: &Resource, object: Option<&Value>) -> Value {
    let kind = |kind: &Kind| json!({"group": kind.group, "version": kind.version, "kind": kind.kind});
    let resource = |kind: &Kind| json!({"group": kind.group, "version": kind.version, "resource": kind.plural});
    let options = match review.operation {
        Operation::Create => Some("CreateOptions"),
        Operation::Update => Some("UpdateOptions"),
        Operation::Delete => Some("DeleteOptions"),
        Operation::Connect => None,
    };
    let mut request = json!({
        "uid": new_uid(),
        "kind": kind(if *review.kind == review.resource.kind { &version.kind } else { review.kind }),
        "resource": resource(&version.kind),
        "requestKind": kind(review.kind),
        "requestResource": resource(&review.resource.kind),
        "operation": review.operation.word(),
        "userInfo": review.user,
        "dryRun": review.dry_run,
        "options": options.map(|kind| json!({"apiVersion": "meta.k8s.io/v1", "kind": kind})),
    });
    if review.dry_run {
        request["options"]["dryRun"] = json!(["All"]);
    }
    let namespace = if review.resource.is(&kinds::NAMESPACE) { review.name } else { review.namespace };
    let subresource = review.subresource;
    for (key, text) in [
        ("name", review.name),
        ("namespace", namespace),
        ("subResource", subresource),
        ("requestSubResource", subresource),
    ] {
        request.object_mut().extend((!text.is_empty()).then(|| (key.to_owned(), json!(text))));
    }
    for (key, value) in [("object", object), ("oldObject", review.old)] {
        request[key] = value.map(|value| show(review, version, value)).unwrap_or_default();
    }
    request
}

/// An object of the review, in the version that a hook wants. A Scale or an Eviction has only one.
fn show(review: &Review, version: &Resource, object: &Value) -> Value {
    let mut object = object.clone();
    if *review.kind == review.resource.kind {
        convert(&mut object, review.resource, version);
    }
    object
}

fn convert(object: &mut Value, from: &Resource, to: &Resource) {
    if from.kind != to.kind {
        from.store(object);
        match to.rules() {
            Some(rules) => rules.from_stored(object),
            None => *object.member_mut("apiVersion") = json!(to.api_version),
        }
    }
}
