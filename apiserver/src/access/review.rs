//! The kinds that are questions about access: answered, and never stored.

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, FieldSelector, FieldTerm, Kind, Name, Selector, Status};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rule::Rule;
use super::token::ISSUER;
use super::{Access, Attributes, User, decide, one_or_list};
use crate::cache::Snapshot;
use crate::server::Target;

const AUTHENTICATION: &str = "authentication.k8s.io";
const AUTHORIZATION: &str = "authorization.k8s.io";
const TOKEN: Kind = Kind::cluster(AUTHENTICATION, "v1", "TokenReview", "tokenreviews");
const SELF: Kind = Kind::cluster(AUTHENTICATION, "v1", "SelfSubjectReview", "selfsubjectreviews");
const ACCESS: Kind = Kind::cluster(AUTHORIZATION, "v1", "SubjectAccessReview", "subjectaccessreviews");
const LOCAL_ACCESS: Kind =
    Kind::namespaced(AUTHORIZATION, "v1", "LocalSubjectAccessReview", "localsubjectaccessreviews");
const OWN_ACCESS: Kind = Kind::cluster(AUTHORIZATION, "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
const OWN_RULES: Kind = Kind::cluster(AUTHORIZATION, "v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews");

/// The kinds that [`Access::review`] answers.
pub const REVIEWS: [Kind; 6] = [SELF, TOKEN, LOCAL_ACCESS, OWN_ACCESS, OWN_RULES, ACCESS];

impl Access {
    /// Fills in the status of a review, which was posted to `namespace`.
    pub fn review(
        &self,
        snapshot: &Snapshot,
        user: &User,
        kind: &Kind,
        namespace: &str,
        mut review: Value,
        now: Time,
    ) -> Result<Value, Status> {
        let spec = &review["spec"];
        *review.member_mut("status") = if *kind == SELF {
            *review.member_mut("metadata") = json!({"creationTimestamp": now});
            json!({"userInfo": user})
        } else if *kind == TOKEN {
            self.token_status(snapshot, spec, now)?
        } else if *kind == OWN_RULES {
            rules_status(snapshot, user, spec["namespace"].text())?
        } else {
            let causes = access_faults(kind, namespace, spec);
            if !causes.is_empty() {
                return Err(Status::invalid(kind, "", causes));
            }
            let named = User { name: spec["user"].text().into(), groups: words(&spec["groups"]), ..User::default() };
            access_status(snapshot, if *kind == OWN_ACCESS { user } else { &named }, spec)
        };
        Ok(review)
    }

    fn token_status(&self, snapshot: &Snapshot, spec: &Value, now: Time) -> Result<Value, Status> {
        let token = spec["token"].text();
        if token.is_empty() {
            return Err(Status::bad_request("token is required for TokenReview in authentication"));
        }
        let audiences =
            Some(words(&spec["audiences"])).filter(|asked| !asked.is_empty()).unwrap_or_else(|| vec![ISSUER.into()]);
        Ok(match self.tokens.review(snapshot, token.as_bytes(), &audiences, now) {
            Ok((user, audiences)) => json!({"authenticated": true, "user": user, "audiences": audiences}),
            Err(error) => json!({"user": {}, "error": error}),
        })
    }
}

fn words(list: &Value) -> Vec<Name> {
    list.items().iter().map(|word| word.text().into()).collect()
}

fn access_faults(kind: &Kind, namespace: &str, spec: &Value) -> Vec<Cause> {
    let (resource, path) = (&spec["resourceAttributes"], &spec["nonResourceAttributes"]);
    let is_local = *kind == LOCAL_ACCESS;
    let faults = [
        (
            resource.is_null() && path.is_null(),
            "resourceAttributes",
            "exactly one of nonResourceAttributes or resourceAttributes must be specified",
        ),
        (
            !resource.is_null() && !path.is_null(),
            "nonResourceAttributes",
            "cannot be specified in combination with resourceAttributes",
        ),
        (
            *kind != OWN_ACCESS && spec["user"].is_null() && spec["groups"].is_null(),
            "user",
            "at least one of user or group must be specified",
        ),
        (
            is_local && !resource.is_null() && resource["namespace"] != namespace,
            "resourceAttributes.namespace",
            "must match metadata.namespace",
        ),
        (is_local && !path.is_null(), "nonResourceAttributes", "disallowed on this kind of request"),
    ];
    let cause = |(_, field, detail): (bool, &str, &str)| {
        let value = field.split('.').fold(spec, |value, step| &value[step]);
        Cause::new(CauseKind::Invalid, format_args!("spec.{field}"), Some(value), detail)
    };
    faults.into_iter().filter(|(holds, ..)| *holds).map(cause).collect()
}

fn access_status(snapshot: &Snapshot, user: &User, spec: &Value) -> Value {
    let (asked, path) = (&spec["resourceAttributes"], &spec["nonResourceAttributes"]);
    let [group, version, plural, subresource, namespace, name] =
        ["group", "version", "resource", "subresource", "namespace", "name"]
            .map(|field| Name::new(asked[field].text()));
    let target = Target { group, version, plural, subresource, namespace, name };
    let (fields, labels) = (field_selector(&asked["fieldSelector"]), label_selector(&asked["labelSelector"]));
    let attributes = match asked {
        Value::Null => Attributes::Path { verb: path["verb"].text(), path: path["path"].text() },
        _ => Attributes::Resource {
            verb: asked["verb"].text(),
            target: &target,
            fields: fields.as_ref(),
            labels: labels.as_ref(),
        },
    };
    let decision = decide(snapshot, user, &attributes);
    match decision.to_string() {
        reason if reason.is_empty() => json!({"allowed": decision.is_allowed()}),
        reason => json!({"allowed": decision.is_allowed(), "reason": reason}),
    }
}

/// Selectors only narrow a request, so it is safe to leave out whatever of one cannot be read.
fn field_selector(asked: &Value) -> Option<FieldSelector> {
    if let Some(raw) = asked["rawSelector"].as_str() {
        return raw.parse().ok();
    }
    let term = |term: &Value| match term["values"].items() {
        [value] if term["operator"] == "In" => {
            Some(FieldTerm { field: term["key"].text().into(), equal: true, value: value.text().into() })
        }
        _ => None,
    };
    Some(FieldSelector { terms: asked["requirements"].items().iter().filter_map(term).collect() })
}

fn label_selector(asked: &Value) -> Option<Selector> {
    match asked["rawSelector"].as_str() {
        Some(raw) => raw.parse().ok(),
        None => Selector::deserialize(json!({"matchExpressions": asked["requirements"]})).ok(),
    }
}

fn rules_status(snapshot: &Snapshot, user: &User, namespace: &str) -> Result<Value, Status> {
    if namespace.is_empty() {
        return Err(Status::bad_request("no namespace on request"));
    }
    let grants = || snapshot.grants.held_by(user, namespace);
    let (on_resources, on_paths): (Vec<&Rule>, Vec<&Rule>) =
        grants().filter_map(|grant| grant.rules).flatten().partition(|rule| rule.paths.is_empty());
    // What a node may do depends on its pods, and cannot be put as rules.
    let mut status =
        json!({"resourceRules": on_resources, "nonResourceRules": on_paths, "incomplete": user.agent().is_some()});
    let missing: Vec<String> =
        grants().filter(|grant| grant.rules.is_none()).map(|grant| grant.missing_role()).collect();
    if !missing.is_empty() {
        status["evaluationError"] = json!(one_or_list(&missing));
    }
    Ok(status)
}
