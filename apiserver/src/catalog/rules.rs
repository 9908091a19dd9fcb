//! The steps of a request that depend on the kind. Built-in and custom kinds part ways only here.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Cause, Name, Status, kinds};
use kelpie_fields::definition::{self, Version, field_at};
use kelpie_kinds::{BuiltIn, Part, metadata, table};
use serde_json::{Value, json};

use super::{Backing, Resource, custom};
use crate::cache::Object;
use crate::conversion::Converter;

impl Resource {
    pub fn rules(&self) -> Option<&'static BuiltIn> {
        match self.backing {
            Backing::BuiltIn(rules) => Some(rules),
            _ => None,
        }
    }

    pub(super) fn custom(&self) -> Option<&Version> {
        self.definition()?.version(&self.kind.version)
    }

    /// Run after decoding, and again after a webhook's patch. Custom kinds get theirs from their schema.
    pub fn apply_defaults(&self, object: &mut Value) {
        if let Some(rules) = self.rules() {
            rules.apply_defaults(object);
        }
        if self.kind == kinds::CUSTOM_RESOURCE_DEFINITION {
            definition::set_defaults(object);
        }
    }

    pub fn prepare_create(&self, object: &mut Value, now: Timestamp, warnings: &mut Vec<String>) {
        if let Some(rules) = self.rules() {
            warnings.extend(rules.discard_gated(object));
            rules.prepare_create(object, now);
        } else if let Some(version) = self.custom() {
            custom::prepare_create(version, object);
        }
    }

    pub fn prepare_update(&self, part: Part, new: &mut Value, old: &Value, warnings: &mut Vec<String>) {
        if let Some(rules) = self.rules() {
            warnings.extend(rules.discard_gated(new));
            rules.prepare_update(part, new, old);
        } else if let Some(version) = self.custom() {
            custom::prepare_update(version, part, new, old);
        }
    }

    pub fn validate(&self, part: Part, new: &Value, old: Option<&Value>) -> Vec<Cause> {
        let mut causes = match (self.rules(), old) {
            (Some(rules), None) => rules.validate_create(new),
            (Some(rules), Some(old)) => rules.validate_update(part, new, old),
            (None, None) => metadata::validate_create(new, self.kind.namespaced),
            (None, Some(old)) => metadata::validate_update(new, old),
        };
        if let Some(version) = self.custom() {
            causes.extend(version.schema.validate(new, old));
        }
        causes
    }

    /// The warning that every request for this version gets.
    pub fn deprecation(&self) -> Option<&str> {
        if self.is_legacy_definition() {
            return Some(
                "apiextensions.k8s.io/v1beta1 CustomResourceDefinition is deprecated in v1.16+, unavailable in v1.22+; \
                 Kelpie converts it, but use apiextensions.k8s.io/v1 CustomResourceDefinition",
            );
        }
        self.rules().map_or_else(|| self.custom()?.deprecation.as_deref(), |rules| rules.deprecation())
    }

    pub fn converter(&self) -> Option<&Converter> {
        self.definition()?.converter.as_ref()
    }

    /// Prunes and defaults a custom object of this version.
    pub fn prune(&self, object: &mut Value) {
        if let Some(version) = self.custom() {
            custom::prune(version, object);
        }
    }

    /// Turns an object of this version into the form that is stored.
    pub fn store(&self, object: &mut Value) {
        if let Some(rules) = self.rules() {
            rules.to_stored(object);
        } else if let Some(definition) = self.definition() {
            *object.member_mut("apiVersion") = json!(definition.storage_api_version);
        }
    }

    /// A stored object in this version, to be edited.
    pub fn open(&self, object: &Object) -> Value {
        let mut value = object.value();
        if !self.needs_conversion(object) {
            return value;
        }
        if self.is_legacy_definition() {
            definition::to_v1beta1(&mut value);
        } else if let Some(rules) = self.rules() {
            rules.from_stored(&mut value);
        } else if let Some(version) = self.custom() {
            *value.member_mut("apiVersion") = json!(self.api_version);
            *value.member_mut("kind") = json!(self.kind.kind);
            custom::prune(version, &mut value);
        }
        value
    }

    /// A stored object in this version, to be sent. Nearly always that is the stored bytes themselves.
    pub fn serve(&self, object: &Arc<Object>) -> Result<Arc<Object>, Status> {
        if self.needs_conversion(object) {
            Object::of(&self.open(object), object.revision).map(Arc::new)
        } else {
            Ok(object.clone())
        }
    }

    pub fn needs_conversion(&self, object: &Object) -> bool {
        let Some(definition) = self.definition() else { return self.is_alias() };
        // An object that is older than its schema may lack the newer defaults.
        object.revision < definition.object.revision || !object.has_api_version(&self.api_version)
    }

    /// Where the scale subresource reads and writes the count, as in `.spec.replicas`.
    pub fn replicas_path(&self) -> Option<&str> {
        match self.rules() {
            Some(rules) => rules.scale.as_ref().map(|scale| scale.spec_replicas),
            None => self.custom()?.scale.as_ref().map(|scale| scale.spec_replicas.as_str()),
        }
    }

    /// The scale subresource of an object.
    pub fn scale(&self, object: &Value) -> Value {
        let (observed, selector) = match (self.rules().and_then(|rules| rules.scale.as_ref()), self.custom()) {
            (Some(scale), _) => (field_at(object, scale.status_replicas).int(), scale.selector(object)),
            (None, custom) => custom.and_then(|custom| custom.scale.as_ref()).map_or_else(Default::default, |scale| {
                let selector = scale.label_selector.as_ref().map_or("", |path| field_at(object, path).text());
                (field_at(object, &scale.status_replicas).int(), selector.to_owned())
            }),
        };
        let mut scale =
            json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "spec": {}, "status": {"replicas": observed}});
        for key in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            if let Some(value) = object["metadata"].get(key) {
                scale["metadata"][key] = value.clone();
            }
        }
        if let wanted @ 1.. = self.replicas(object).int() {
            scale["spec"]["replicas"] = json!(wanted);
        }
        if !selector.is_empty() {
            scale["status"]["selector"] = json!(selector);
        }
        scale
    }

    /// Null if the count is not set, or the kind has none.
    pub fn replicas<'a>(&self, object: &'a Value) -> &'a Value {
        self.replicas_path().map_or(&Value::Null, |path| field_at(object, path))
    }

    pub fn set_replicas(&self, object: &mut Value, replicas: i64) {
        if let Some(path) = self.replicas_path() {
            *path.split('.').filter(|step| !step.is_empty()).fold(object, |value, step| value.member_mut(step)) =
                json!(replicas);
        }
    }

    /// Whether a field selector may name this field, besides the name and the namespace.
    pub fn is_selectable(&self, field: &str) -> bool {
        match self.rules() {
            Some(rules) => rules.selectable_fields().any(|selectable| selectable == field),
            None => self.custom().is_some_and(|custom| custom.selectable_fields.iter().any(|known| known == field)),
        }
    }

    /// The values that a field selector sees of these fields.
    pub fn select<'a>(&self, object: &Object, fields: impl Iterator<Item = &'a Name>) -> Vec<String> {
        if let Some(rules) = self.rules() {
            let stored = object.lean_value();
            return fields.map(|field| rules.field_value(&stored, field)).map(Cow::into_owned).collect();
        }
        let value = self.open(object);
        let text = |found: &Value| {
            if found.is_string() || found.is_null() { found.text().to_owned() } else { found.to_string() }
        };
        fields.map(|field| text(field_at(&value, field))).collect()
    }

    /// A Table's `columnDefinitions`.
    pub fn columns(&self) -> Value {
        if let Some(rules) = self.rules() {
            return json!(rules.columns());
        }
        let Some(columns) = self.printer_columns() else { return json!(table::default_columns()) };
        let describe = |column: &definition::Column| {
            let definition::Column { name, kind, format, description, priority, .. } = column;
            json!({"name": name, "type": kind, "format": format, "description": description, "priority": priority})
        };
        [json!(table::name_column())].into_iter().chain(columns.iter().map(describe)).collect()
    }

    /// A row of a Table, for an object of this version.
    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        if let Some(rules) = self.rules() {
            return rules.cells(object, now);
        }
        let Some(columns) = self.printer_columns() else { return table::default_cells(object, now) };
        let cell = |column: &definition::Column| match column.cell(object) {
            time if column.kind == "date" && time.is_string() => json!(table::age(&time, now)),
            other => other,
        };
        [object["metadata"]["name"].clone()].into_iter().chain(columns.iter().map(cell)).collect()
    }

    fn printer_columns(&self) -> Option<&[definition::Column]> {
        self.custom().map(|custom| custom.columns.as_slice()).filter(|columns| !columns.is_empty())
    }
}
