//! Deleting: grace periods, finalizers and propagation policies.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, Kind, Status, kinds};
use kelpie_fields::FieldValidation;
use serde_json::{Value, json};

use super::plan::{Plan, valid};
use super::{Done, Draft, Preconditions, Reply};
use crate::admission::Operation;
use crate::cache::Object;
use crate::catalog::{Resource, schema_of};

const DELETE_OPTIONS: Kind = Kind::cluster("meta.k8s.io", "v1", "DeleteOptions", "deleteoptions");
const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
const PROTECTED_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Propagation {
    Background,
    Foreground,
    Orphan,
}

#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    grace_seconds: Option<i64>,
    propagation: Option<Propagation>,
    preconditions: Preconditions,
    /// Callers who use `orphanDependents: false` expect 202 for an object that lingers.
    legacy_cascade: bool,
    pub dry_run: bool,
}

impl DeleteOptions {
    pub fn decode(content_type: &str, body: &[u8]) -> Result<Self, Status> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        let schema = schema_of(Kind { group: "".into(), ..DELETE_OPTIONS })?;
        Self::read(&schema.decode(content_type, body, FieldValidation::Ignore, &mut Vec::new())?)
    }

    fn check(&self, kind: &Kind, object: &Object) -> Result<(), Status> {
        let (field, wanted, found, guess) = match (&self.preconditions.uid, self.preconditions.revision) {
            (Some(uid), _) if *uid != object.uid => {
                ("UID", uid.to_string(), object.uid.to_string(), "deleted and then recreated")
            }
            (_, Some(wanted)) if wanted != object.revision => {
                ("ResourceVersion", wanted.to_string(), object.revision.to_string(), "modified")
            }
            _ => return Ok(()),
        };
        let why = format!(
            "the {field} in the precondition ({wanted}) does not match the {field} in record ({found}). \
             The object might have been {guess}"
        );
        Err(Status::conflict(&Kind { plural: kind.kind.clone(), ..kind.clone() }, &object.key.name, why))
    }

    /// From a well-typed `DeleteOptions`.
    pub fn read(options: &Value) -> Result<Self, Status> {
        let (policy, orphan, dry_run) =
            (&options["propagationPolicy"], &options["orphanDependents"], &options["dryRun"]);
        let mut causes = Vec::new();
        let propagation = match (policy.as_str(), orphan.as_bool()) {
            (None, None) => None,
            (Some("Background"), None) | (None, Some(false)) => Some(Propagation::Background),
            (Some("Foreground"), None) => Some(Propagation::Foreground),
            (Some("Orphan"), None) | (None, Some(true)) => Some(Propagation::Orphan),
            (Some(_), None) => {
                let detail = r#"supported values: "Foreground", "Background", "Orphan", "nil""#;
                causes.push(Cause::new(CauseKind::NotSupported, "propagationPolicy", Some(policy), detail));
                None
            }
            (Some(_), Some(_)) => {
                let detail = "orphanDependents and deletionPropagation cannot be both set";
                causes.push(Cause::new(CauseKind::Invalid, "propagationPolicy", Some(policy), detail));
                None
            }
        };
        if dry_run.items().iter().any(|stage| stage != "All") {
            causes.push(Cause::new(CauseKind::NotSupported, "dryRun", Some(dry_run), r#"supported values: "All""#));
        }
        valid(&DELETE_OPTIONS, "", causes)?;
        Ok(Self {
            grace_seconds: options["gracePeriodSeconds"].as_i64(),
            propagation,
            preconditions: Preconditions::stated(&options["preconditions"])?,
            legacy_cascade: *orphan == false,
            dry_run: !dry_run.items().is_empty(),
        })
    }
}

impl Plan<'_> {
    pub async fn delete(&self, options: &DeleteOptions, draft: &mut Draft) -> Result<Done, Status> {
        let (server, resource) = (self.server, &self.resource);
        if resource.is(&kinds::NAMESPACE) && PROTECTED_NAMESPACES.contains(&self.name()) {
            return Err(Status::forbidden(&resource.kind, self.name(), "this namespace may not be deleted"));
        }
        let current = self.existing(self.name(), draft)?;
        let stored = current.lean_value();
        // A conversion webhook that is down must not keep anything from being deleted.
        let shown = self.server.converted(resource, current.clone()).await.unwrap_or_else(|_| current.clone());
        let converted = (resource.is_alias() || resource.definition().is_some()).then(|| resource.open(&shown));
        let review = self.review(Operation::Delete, self.name(), Some(converted.as_ref().unwrap_or(&stored)));
        server.admission.mutate(&review, None, draft).await?;
        server.admission.validate(&review, None, draft).await?;
        let mut done = self.discard(&current, stored, options, draft)?;
        if let Reply::Stored(reply) = &mut done.reply
            && !Arc::ptr_eq(&shown, &current)
        {
            let mut marked = shown.lean_value();
            terminate(resource, &mut marked, options, self.now.into());
            reply.copies = vec![shown.encode_edited(&marked)?];
        }
        Ok(done)
    }

    /// Removes an object, or marks it as terminating if something holds it. `object` is its lean value.
    pub fn discard(
        &self,
        current: &Object,
        mut object: Value,
        options: &DeleteOptions,
        draft: &mut Draft,
    ) -> Result<Done, Status> {
        let resource = &self.resource;
        options.check(&resource.kind, current)?;
        if resource.is(&kinds::JOB) && options.propagation.is_none() {
            let warning = "child pods are preserved by default when jobs are deleted; \
                set propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning";
            draft.warnings.push(warning.to_owned());
        }
        let untouched = (!resource.is(&kinds::POD)).then(|| current.encode_edited(&object)).transpose()?;
        terminate(resource, &mut object, options, self.now.into());
        draft.transaction.exempt_from_quota = true;
        if is_held(resource, &object) {
            let stored = current.encode_edited(&object)?;
            if !current.is_stored_as(&stored) {
                draft.put(&resource.table, &current.key, stored.clone());
            }
            return Ok(self.show(if options.legacy_cascade { 202 } else { 200 }, vec![stored], current.revision));
        }
        self.remove(current, draft);
        if resource.rules().is_some_and(|rules| rules.returns_deleted) {
            let shown = untouched.map_or_else(|| current.encode_edited(&object), Ok)?;
            return Ok(self.show(200, vec![shown], current.revision));
        }
        let mut details = json!({"name": current.key.name, "kind": resource.kind.plural, "uid": current.uid});
        if !resource.kind.group.is_empty() {
            details["group"] = json!(resource.kind.group);
        }
        Ok(Done::json(
            200,
            json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details}),
        ))
    }

    /// Takes an object out of the store, with all that was allotted to it.
    pub fn remove(&self, current: &Object, draft: &mut Draft) {
        if self.resource.is(&kinds::SERVICE) {
            super::service::release(&current.lean_value(), draft);
        }
        draft.remove(self.resource.table.store_key(&current.key));
    }
}

/// Whether a terminating object must stay a while.
pub(super) fn is_held(resource: &Resource, object: &Value) -> bool {
    let metadata = &object["metadata"];
    !metadata["finalizers"].items().is_empty()
        || metadata["deletionGracePeriodSeconds"].int() > 0
        || (resource.is(&kinds::NAMESPACE) && !object["spec"]["finalizers"].items().is_empty())
}

/// Marks an object as terminating. On one that already is, this can only shorten the grace period or
/// change the policy.
fn terminate(resource: &Resource, object: &mut Value, options: &DeleteOptions, now: Time) {
    let metadata = &object["metadata"];
    let granted = metadata["deletionGracePeriodSeconds"].int();
    let deadline = Time::parse(metadata["deletionTimestamp"].text());
    // A negative period is a mistake, which must not turn into an immediate kill.
    let asked = options.grace_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let (deadline, grace) = match (deadline, asked) {
        (None, _) => {
            let grace = if resource.is(&kinds::POD) { pod_grace(object, asked) } else { 0 };
            begin_terminating(resource, object, now);
            (now.plus_seconds(grace), grace)
        }
        (Some(deadline), Some(asked)) if asked < granted => (deadline.plus_seconds(asked - granted), asked),
        (Some(_), _) if granted > 0 => return,
        (Some(deadline), _) => (deadline, 0),
    };
    let metadata = object.member_mut("metadata");
    *metadata.member_mut("deletionTimestamp") = json!(deadline);
    if !resource.is(&kinds::NAMESPACE) {
        *metadata.member_mut("deletionGracePeriodSeconds") = json!(grace);
    }
    match options.propagation {
        _ if resource.is(&kinds::EVENT) => {}
        Some(policy) => {
            set_finalizer(metadata, ORPHAN, policy == Propagation::Orphan);
            set_finalizer(metadata, FOREGROUND, policy == Propagation::Foreground);
        }
        None => {}
    }
}

/// What happens once, at the first delete.
fn begin_terminating(resource: &Resource, object: &mut Value, now: Time) {
    let metadata = object.member_mut("metadata");
    if let generation @ 1.. = metadata["generation"].int()
        && !resource.is(&kinds::CUSTOM_RESOURCE_DEFINITION)
    {
        *metadata.member_mut("generation") = json!(generation + 1);
    }
    // These two kinds predate garbage collection, and still leave their pods unless told otherwise.
    let orphans_by_default = resource.is(&kinds::JOB) || resource.is(&kinds::REPLICATION_CONTROLLER);
    if orphans_by_default && !metadata["finalizers"].items().contains(&json!(FOREGROUND)) {
        set_finalizer(metadata, ORPHAN, true);
    } else if resource.is(&kinds::NAMESPACE) {
        *object.member_mut("status").member_mut("phase") = json!("Terminating");
    } else if resource.is(&kinds::CUSTOM_RESOURCE_DEFINITION) {
        super::definition::begin_terminating(object, now);
    }
}

/// A pod that runs nowhere, or has finished, has nothing to stop.
fn pod_grace(pod: &Value, asked: Option<i64>) -> i64 {
    if pod["spec"]["nodeName"].text().is_empty() || matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed") {
        return 0;
    }
    let seconds = asked.unwrap_or_else(|| pod["spec"]["terminationGracePeriodSeconds"].int());
    if seconds < 0 { 1 } else { seconds }
}

pub(super) fn set_finalizer(metadata: &mut Value, finalizer: &str, wanted: bool) {
    if metadata["finalizers"].items().iter().any(|held| held == finalizer) == wanted {
        return;
    }
    let mut finalizers = metadata["finalizers"].items().to_vec();
    finalizers.retain(|held| held != finalizer);
    finalizers.extend(wanted.then(|| json!(finalizer)));
    metadata.remove("finalizers");
    if !finalizers.is_empty() {
        *metadata.member_mut("finalizers") = Value::Array(finalizers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;

    /// The metadata after each delete in turn, ten seconds apart from time 0.
    fn deleted(kind: &Kind, mut object: Value, deletes: &[Value]) -> Value {
        let resource = Catalog::default().find(&kind.group, "", &kind.plural).unwrap().clone();
        for (seconds, options) in (0..).step_by(10).zip(deletes) {
            terminate(&resource, &mut object, &DeleteOptions::read(options).unwrap(), Time::from_unix(seconds));
        }
        object["metadata"].take()
    }

    #[test]
    fn a_grace_period_can_only_be_shortened() {
        let grace = |seconds: i64| json!({"gracePeriodSeconds": seconds});
        for (case, node, phase, deletes, want) in [
            ("the pod's own", "n1", "Running", vec![json!({})], 30),
            ("the caller's", "n1", "Running", vec![grace(90)], 90),
            ("negative", "n1", "Running", vec![grace(-5)], 1),
            ("not bound", "", "Pending", vec![grace(90)], 0),
            ("finished", "n1", "Failed", vec![json!({})], 0),
            ("repeated", "n1", "Running", vec![json!({}), json!({})], 30),
            ("longer", "n1", "Running", vec![json!({}), grace(31)], 30),
            ("shorter", "n1", "Running", vec![json!({}), grace(20)], 20),
            ("cut", "n1", "Running", vec![json!({}), grace(0)], 0),
        ] {
            let pod =
                json!({"spec": {"nodeName": node, "terminationGracePeriodSeconds": 30}, "status": {"phase": phase}});
            let want = json!({"deletionGracePeriodSeconds": want, "deletionTimestamp": Time::from_unix(want)});
            assert_eq!(deleted(&kinds::POD, pod, &deletes), want, "{case}");
        }
    }

    #[test]
    fn the_policy_decides_the_collectors_finalizers_and_no_others() {
        let policy = |name: &str| json!({"propagationPolicy": name});
        for (kind, held, options, want) in [
            (kinds::DEPLOYMENT, json!(null), json!({}), json!(null)),
            (kinds::DEPLOYMENT, json!(["a/b"]), policy("Foreground"), json!(["a/b", FOREGROUND])),
            (kinds::DEPLOYMENT, json!([FOREGROUND]), policy("Orphan"), json!([ORPHAN])),
            (kinds::DEPLOYMENT, json!([ORPHAN]), json!({}), json!([ORPHAN])),
            (kinds::DEPLOYMENT, json!([ORPHAN, "a/b"]), policy("Background"), json!(["a/b"])),
            (kinds::DEPLOYMENT, json!(null), json!({"orphanDependents": true}), json!([ORPHAN])),
            (kinds::JOB, json!(null), json!({}), json!([ORPHAN])),
            (kinds::JOB, json!(null), policy("Background"), json!(null)),
            (kinds::EVENT, json!(null), policy("Foreground"), json!(null)),
        ] {
            let metadata = deleted(&kind, json!({"metadata": {"finalizers": held}}), std::slice::from_ref(&options));
            assert_eq!(metadata["finalizers"], want, "{kind} holding {held}, deleted with {options}");
        }
        assert_eq!(DeleteOptions::read(&policy("Sideways")).unwrap_err().code, 422);
    }
}
