//! Server-side apply.

use kelpie_api::json::Json;
use kelpie_api::{Cause, Status, manifest};
use serde_json::{Value, json};

use super::changes::Changes;
use super::entries::{Entries, Entry};
use super::set::{self, FieldSet};
use super::{MANAGED_FIELDS, Writer, merge};
use crate::conform::Mode;
use crate::{Patch, Schema};

/// Where client-side apply keeps its last configuration.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The manager of `kubectl apply --server-side`, for which moving from client-side apply is made easy.
const KUBECTL: &str = "kubectl";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// More would only lengthen the reply.
const MAX_CONFLICTS_REPORTED: usize = 1000;

impl Schema {
    pub(crate) fn apply(
        &self,
        live: Option<&Value>,
        written: &Value,
        writer: &Writer<'_>,
        force: bool,
    ) -> Result<Value, Status> {
        let refuse = |problem: String| {
            let (name, kind) = (written["metadata"]["name"].text(), &self.kind);
            Status::bad_request(format!("failed to create typed patch object ({kind} {name:.253}): {problem}"))
        };
        let config = self.intent(written).map_err(refuse)?;
        let claims = self.claims(&config, writer).map_err(refuse)?;

        let mut entries = live.map(Entries::of).unwrap_or_default();
        let mut before = live.cloned().unwrap_or_else(|| self.empty_object());
        before.member_mut("metadata").remove(MANAGED_FIELDS);
        if live.is_some() && entries.is_empty() {
            let unknown = Writer { manager: "before-first-apply", ..*writer };
            entries.update(self.changes(&self.empty_object(), &before, &unknown), &unknown, &self.api_version);
        }
        let mut own = entries.take(writer, true, &self.api_version);
        let given_up = std::mem::replace(&mut own.fields, claims);

        let mut object = before.clone();

        merge::prune(self.shape(), &mut object, &given_up.into_value(), &all_owned(&entries, &own));
        merge::merge(self.shape(), &mut object, &config);

        let changes = self.changes(&before, &object, writer);
        if !force {
            self.refuse_conflicts(&entries, &changes, &before, writer)?;
        }
        entries.disown(&changes);
        if object != before {
            own.touch(writer.now);
        }
        own.api_version = self.api_version.to_string();
        entries.push(own);

        if writer.manager == KUBECTL && writer.subresource.is_empty() {
            refresh_last_applied(&mut object, written);
        }
        self.walk(&mut object, Mode::Whole).map_err(refuse)?;
        entries.store(&mut object);
        Ok(object)
    }

    /// Applies a `Scale` to the object that it stands for, whose count is at a path such as `.spec.replicas`.
    pub fn apply_replicas(
        &self,
        live: &Value,
        scale: &Patch,
        replicas_path: &str,
        writer: &Writer<'_>,
        force: bool,
    ) -> Result<Value, Status> {
        let scale = scale.intent().map_err(Status::bad_request)?;
        let mut config = json!({"apiVersion": self.api_version.as_str(), "kind": self.kind.as_str(), "metadata": {}});
        for precondition in ["name", "resourceVersion", "uid"] {
            if let Some(value) = scale["metadata"].get(precondition) {
                config["metadata"][precondition] = value.clone();
            }
        }
        if let Some(replicas) = scale["spec"].get("replicas") {
            let steps = replicas_path.split('.').filter(|step| !step.is_empty());
            *steps.fold(&mut config, Json::member_mut) = replicas.clone();
        }
        self.apply(Some(live), &config, writer, force)
    }

    /// A configuration, checked and with its scalars canonical, so that `0.1` is no change from `100m`.
    pub(crate) fn intent(&self, written: &Value) -> Result<Value, String> {
        if written["apiVersion"].text().is_empty() || written["kind"].text().is_empty() {
            return Err("invalid object type: apiVersion and kind must be set".into());
        }
        if !written["metadata"][MANAGED_FIELDS].is_null() {
            return Err("metadata.managedFields must be nil".into());
        }
        let mut config = written.clone();
        self.identify(&mut config)?;
        let unknown = self.walk(&mut config, Mode::Intent)?;
        if !unknown.is_empty() {
            let faults: Vec<_> = unknown.iter().map(|path| format!(".{path}: field not declared in schema")).collect();
            return Err(faults.join(", "));
        }
        if let Some(metadata) = config.get_mut("metadata").and_then(Value::as_object_mut) {
            // Generated manifests often say `creationTimestamp: null`, which is no wish to change it.
            metadata.retain(|key, value| !value.is_null() || super::is_ownable(key));
        }
        Ok(config)
    }

    fn refuse_conflicts(
        &self,
        others: &Entries,
        changes: &Changes,
        live: &Value,
        writer: &Writer<'_>,
    ) -> Result<(), Status> {
        let mut contested = changes.changed.clone();
        if writer.manager == KUBECTL {
            contested.subtract(&self.left_by_client_side_apply(live, writer).unwrap_or_default());
        }
        let mut others: Vec<&Entry> = others.iter().collect();
        others.sort_by_key(|entry| &entry.manager);
        let (mut causes, mut lines) = (Vec::new(), Vec::new());
        for entry in others {
            let paths = entry.fields.intersection(&contested).paths(MAX_CONFLICTS_REPORTED - causes.len());
            let owner = describe(entry);
            lines.extend(paths.first().map(|_| format!("conflicts with {owner}:")));
            lines.extend(paths.iter().map(|path| format!("- {path}")));
            let message = format!("conflict with {owner}");
            let cause = |field| Cause { reason: "FieldManagerConflict".into(), message: message.clone(), field };
            causes.extend(paths.into_iter().map(cause));
        }
        let message = match &causes[..] {
            [] => return Ok(()),
            [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
            _ => format!("Apply failed with {} conflicts: {}", causes.len(), lines.join("\n")),
        };
        Err(causes.into_iter().fold(Status::new(409, "Conflict", message), Status::with_cause))
    }

    /// The fields that still have the values that client-side apply gave them. They are the same user's.
    fn left_by_client_side_apply(&self, live: &Value, writer: &Writer<'_>) -> Option<FieldSet> {
        let last = manifest::json_body(live["metadata"]["annotations"][LAST_APPLIED].as_str()?.as_bytes()).ok()?;
        let last = self.intent(&last.value).ok()?;
        let mut fields = self.claims(&last, writer).ok()?;
        let since = self.changes(&last, live, writer);
        fields.subtract(&since.changed);
        fields.subtract(&since.removed);
        Some(fields)
    }
}

fn all_owned(others: &Entries, own: &Entry) -> Value {
    let mut owned = FieldSet::default();
    // An applier that gives up its last label does not give up the object's name with it.
    owned.insert(|| set::member("metadata"), true, FieldSet::default());
    for entry in others.iter().chain([own]) {
        owned.add(entry.fields.clone());
    }
    owned.into_value()
}

fn describe(entry: &Entry) -> String {
    let mut owner = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        owner += &format!(" with subresource {:?}", entry.subresource);
    }
    if entry.is_apply { owner } else { format!("{owner} using {}", entry.api_version) }
}

/// Keeps the annotation of client-side apply true, if there is one, so that its user can go back.
fn refresh_last_applied(object: &mut Value, written: &Value) {
    if object["metadata"]["annotations"][LAST_APPLIED].text().is_empty() {
        return;
    }
    let mut config = written.clone();
    if let Some(annotations) = config.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    let annotations = &mut object["metadata"]["annotations"];
    annotations[LAST_APPLIED] = format!("{config}\n").into();
    if annotations.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        annotations.remove(LAST_APPLIED);
    }
}
