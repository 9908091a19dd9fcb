//! Replacing and patching objects.

use kelpie_api::json::Json;
use kelpie_api::{Cause, CauseKind, Kind, Status};
use kelpie_fields::{Patch, Schema};
use kelpie_kinds::Part;
use serde_json::{Value, json};

use super::plan::{Plan, valid};
use super::{Action, Done, Draft, Preconditions, delete};
use crate::access::Attributes;
use crate::admission::Operation;
use crate::cache::Object;

impl Plan<'_> {
    pub async fn update(&self, part: Part, draft: &mut Draft) -> Result<Done, Status> {
        let schema = self.requested.schema()?;
        let patch = self.patch(&schema)?;
        let applies = patch.as_ref().is_some_and(Patch::is_apply);
        let creates = match self.write.action {
            Action::Update => self.resource.rules().is_some_and(|rules| rules.create_on_update),
            _ => applies,
        };
        let current = match self.existing(self.name(), draft) {
            Err(status) if status.code == 404 && creates && part == Part::Main && self.is_unconditional() => None,
            found => Some(found?),
        };
        let old = match &current {
            Some(current) => Some(self.open(current).await?),
            None => None,
        };

        let mut new = self.proposed(&schema, patch.as_ref(), old.as_ref(), draft)?;
        self.place(&mut new)?;
        if let Some(old) = old.as_ref().filter(|_| part == Part::Main) {
            self.respect_autoscaler(&mut new, old, patch.as_ref(), draft);
        }
        self.requested.apply_defaults(&mut new);
        if !applies {
            schema.record_update(old.as_ref(), &mut new, &self.writer());
        }
        let (Some(current), Some(mut old)) = (current, old) else { return self.create_instead(new, draft).await };
        self.check_version(&new, &current)?;
        if self.requested.is_legacy_definition() {
            self.leave_legacy_form(&mut new, draft);
            old = self.resource.open(&current);
        }

        let (server, review) = (self.server, self.review(Operation::Update, self.name(), Some(&old)));
        server.admission.mutate(&review, Some(&mut new), draft).await?;
        self.prepare(part, &mut new, &old, draft)?;
        server.admission.validate(&review, Some(&new), draft).await?;
        self.replace(&current, &old, new, draft).await
    }

    fn is_unconditional(&self) -> bool {
        self.write.preconditions.uid.is_none() && self.write.preconditions.revision.is_none()
    }

    /// The body as a patch, if the write is one.
    pub fn patch(&self, schema: &Schema) -> Result<Option<Patch>, Status> {
        let write = self.write;
        let parse = || Patch::parse(schema, &write.content_type, &write.body, write.validation);
        matches!(write.action, Action::Patch { .. }).then(parse).transpose()
    }

    /// The object as the caller wants it.
    fn proposed(
        &self,
        schema: &Schema,
        patch: Option<&Patch>,
        old: Option<&Value>,
        draft: &mut Draft,
    ) -> Result<Value, Status> {
        match (&self.write.action, patch, old) {
            (Action::Patch { force }, Some(patch), _) if patch.is_apply() => {
                patch.server_side_apply(old, &self.writer(), *force, &mut draft.warnings)
            }
            (_, Some(patch), Some(old)) => patch.apply_to(old.clone(), &mut draft.warnings),
            (Action::ReplaceStatus, _, Some(old)) => {
                let malformed = |error| Status::bad_request(format!("the status is not valid JSON: {error}"));
                let status = serde_json::from_slice(&self.write.body).map_err(malformed)?;
                let kept =
                    old.entries().filter(|(key, _)| *key != "status").map(|(key, value)| (key.clone(), value.clone()));
                let mut new = Value::Object(kept.chain([("status".to_owned(), status)]).collect());
                schema.conform(&mut new, self.write.validation, &mut draft.warnings)?;
                Ok(new)
            }
            _ => self.decode(schema, draft),
        }
    }

    /// An apply, or for some kinds a PUT, creates what is missing, if the caller may create.
    async fn create_instead(&self, mut new: Value, draft: &mut Draft) -> Result<Done, Status> {
        let attributes = Attributes::of("create", &self.write.target);
        self.server.access.authorize(&draft.snapshot, &self.caller.user, &attributes)?;
        if let Some(uid) = Preconditions::stated(&new["metadata"])?.uid {
            let why =
                format!("uid mismatch: the provided object specified uid {uid}, and no existing object was found");
            return Err(self.conflict(why));
        }
        new.member_mut("metadata").remove("resourceVersion");
        Box::pin(self.insert(new, draft)).await
    }

    fn check_version(&self, new: &Value, current: &Object) -> Result<(), Status> {
        let mut stated = Preconditions::stated(&new["metadata"])?;
        if !matches!(self.write.action, Action::Update) {
            // A patch that changes the UID is refused by validation, as a change to an immutable field.
            stated.uid = None;
        } else if stated.revision.or(self.write.preconditions.revision).is_none()
            && !self.resource.rules().is_some_and(|rules| rules.unconditional_update)
        {
            let detail = "must be specified for an update";
            let cause = Cause::new(CauseKind::Invalid, "metadata.resourceVersion", Some(&json!(0)), detail);
            let kind = &self.resource.kind;
            return valid(&Kind { kind: kind.plural.clone(), ..kind.clone() }, self.name(), vec![cause]);
        }
        stated.check(&self.resource.kind, current)
    }

    /// Restores what the caller may not change, and validates the result.
    pub fn prepare(&self, part: Part, new: &mut Value, old: &Value, draft: &mut Draft) -> Result<(), Status> {
        let (metadata, before) = (new.member_mut("metadata").object_mut(), &old["metadata"]);
        metadata.remove("selfLink");
        metadata.remove("generation");
        for field in ["generation", "resourceVersion", "creationTimestamp", "deletionTimestamp"] {
            metadata.extend(before.get(field).map(|value| (field.to_owned(), value.clone())));
        }
        for field in ["uid", "deletionGracePeriodSeconds"] {
            if let Some(value) = before.get(field) {
                metadata.entry(field).or_insert_with(|| value.clone());
            }
        }
        self.resource.prepare_update(part, new, old, &mut draft.warnings);
        self.complete(part, new, Some(old), draft)
    }

    /// Stores the new version, unless it is the same, or it was only a finalizer that kept the object.
    pub async fn replace(
        &self,
        current: &Object,
        old: &Value,
        mut new: Value,
        draft: &mut Draft,
    ) -> Result<Done, Status> {
        kelpie_fields::keep_times_if_unchanged(old, &mut new);
        let finalizers = |object: &Value| object["metadata"]["finalizers"].items().len();
        draft.transaction.exempt_from_quota |= current.terminating || finalizers(&new) < finalizers(old);
        let released = current.terminating && !delete::is_held(&self.resource, &new);
        if released {
            self.remove(current, draft);
        }
        let (stored, shown) = self.encode(new).await?;
        if !released && !current.is_stored_as(&stored) {
            draft.put(&self.resource.table, &current.key, stored);
        }
        Ok(self.show(200, vec![shown], current.revision))
    }
}
