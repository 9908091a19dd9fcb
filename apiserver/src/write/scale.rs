//! The scale subresource, and what an autoscaler means for a workload's count.

use kelpie_api::json::Json;
use kelpie_api::{Kind, Name, Status, kinds};
use kelpie_fields::Patch;
use kelpie_kinds::Part;
use serde::Deserialize;
use serde_json::Value;

use super::plan::{Plan, valid};
use super::{Action, Done, Draft, Preconditions};
use crate::admission::{Operation, Review};
use crate::catalog::{SCALE, schema_of};

#[derive(Deserialize)]
struct Autoscaler {
    spec: AutoscalerSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: Name,
    kind: Name,
    name: Name,
}

impl Plan<'_> {
    pub async fn scale(&self, draft: &mut Draft) -> Result<Done, Status> {
        let (server, resource) = (self.server, &self.resource);
        let (schema, parent_schema) = (schema_of(SCALE)?, resource.schema()?);
        let patch = self.patch(&schema)?;
        let current = self.existing(self.name(), draft)?;
        let old = self.open(&current).await?;
        let old_scale = resource.scale(&old);

        let mut applied = None;
        let mut scale = match (&patch, &self.write.action, resource.replicas_path()) {
            (Some(patch), Action::Patch { force }, Some(path)) if patch.is_apply() => {
                Preconditions::stated(&patch.body()["metadata"])?.check(&resource.kind, &current)?;
                resource.scale(applied.insert(parent_schema.apply_replicas(
                    &old,
                    patch,
                    path,
                    &self.writer(),
                    *force,
                )?))
            }
            (Some(patch), ..) => patch.apply_to(old_scale.clone(), &mut draft.warnings)?,
            (None, ..) => self.decode(&schema, draft)?,
        };
        self.place(&mut scale)?;
        Preconditions::stated(&scale["metadata"])?.check(&resource.kind, &current)?;
        let kind = SCALE;
        let review = Review { kind: &kind, ..self.review(Operation::Update, self.name(), Some(&old_scale)) };
        server.admission.mutate(&review, Some(&mut scale), draft).await?;
        let causes = kelpie_kinds::validate_scale(&scale).into_iter();
        // A cluster-scoped object's Scale rightly has no namespace.
        valid(&kind, self.name(), causes.filter(|cause| cause.field != "metadata.namespace").collect())?;
        server.admission.validate(&review, Some(&scale), draft).await?;

        let was_applied = applied.is_some();
        let mut new = applied.unwrap_or_else(|| old.clone());
        resource.set_replicas(&mut new, scale["spec"]["replicas"].int());
        if !was_applied {
            parent_schema.record_update(Some(&old), &mut new, &self.writer());
        }
        let warned = draft.warnings.len();
        self.prepare(Part::Main, &mut new, &old, draft)?;
        // Warnings about the rest of the object are not this caller's business.
        draft.warnings.truncate(warned);
        self.replace(&current, &old, new, draft).await
    }

    /// While an autoscaler owns the count, a manifest that leaves it out keeps the live value in place of
    /// the default, and one that sets it is told that the two will fight.
    pub fn respect_autoscaler(&self, new: &mut Value, old: &Value, patch: Option<&Patch>, draft: &mut Draft) {
        let resource = &self.resource;
        let (Some(path), Some(live)) = (resource.replicas_path(), resource.replicas(old).as_i64()) else { return };
        let wanted = resource.replicas(new).as_i64();
        if wanted == Some(live) && patch.is_none_or(|patch| resource.replicas(patch.body()).is_null()) {
            return;
        }
        let Some(autoscaler) = self.autoscaler(draft) else { return };
        match wanted {
            None => resource.set_replicas(new, live),
            Some(_) => draft.warnings.push(format!(
                "{}: the HorizontalPodAutoscaler {autoscaler:?} sets this count and will override it; \
                 remove the field from the manifest to keep the live count",
                path.trim_start_matches('.')
            )),
        }
    }

    fn autoscaler(&self, draft: &Draft) -> Option<Name> {
        let kind = &self.resource.kind;
        let targets_this = |Reference { api_version, kind: named, name }: Reference| {
            let group = Kind::split_api_version(&api_version).0;
            name == self.name() && named == kind.kind && (api_version.is_empty() || group == kind.group)
        };
        let mut autoscalers = draft.snapshot.list(&kinds::HORIZONTAL_POD_AUTOSCALER, &self.write.target.namespace);
        let found = autoscalers
            .find(|object| object.project().is_some_and(|it: Autoscaler| targets_this(it.spec.scale_target_ref)));
        found.map(|object| object.key.name.clone())
    }
}
