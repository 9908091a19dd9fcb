//! CustomResourceDefinitions: checking one, and reading from it the kinds that it defines.

mod json_path;
mod legacy;
mod names;
mod rules;
mod structural;
mod validate;

use std::sync::Arc;

use kelpie_api::Kind;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use serde_json::{Value, json};

use self::json_path::JsonPath;
pub use self::legacy::{from_v1beta1, to_v1beta1};
pub use self::names::name_clashes;
pub use self::validate::validate;
use crate::Schema;
use crate::custom::Custom;
use crate::schema::Form;

/// One version of a custom kind.
#[derive(Clone)]
pub struct Version {
    pub kind: Kind,
    pub served: bool,
    pub storage: bool,
    /// The warning for each request, if the version is deprecated.
    pub deprecation: Option<String>,
    pub schema: Schema,
    pub has_status: bool,
    pub scale: Option<ScalePaths>,
    /// Those besides the name. If there are none, a table shows the age.
    pub columns: Vec<Column>,
    /// Such as `spec.color`.
    pub selectable_fields: Vec<String>,
}

/// Where an object keeps what its `Scale` shows. Each is a path such as `.spec.replicas`.
#[derive(Clone, Debug)]
pub struct ScalePaths {
    pub spec_replicas: String,
    pub status_replicas: String,
    pub label_selector: Option<String>,
}

/// A column of a table.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// `string`, `integer`, `number`, `boolean` or `date`.
    pub kind: String,
    pub format: String,
    pub description: String,
    pub priority: i64,
    path: Option<JsonPath>,
}

impl Column {
    fn new(column: &Value) -> Self {
        let (text, path) = (|key: &str| column[key].text().to_owned(), column["jsonPath"].text());
        let fallback = || format!("Custom resource definition column (in JSONPath format): {path}");
        Self {
            name: text("name"),
            kind: text("type"),
            format: text("format"),
            description: column["description"].as_str().map_or_else(fallback, str::to_owned),
            priority: column["priority"].int(),
            path: JsonPath::parse(path),
        }
    }

    /// The first value at the column's path, or null if there is none of its type. A date stays a timestamp.
    pub fn cell(&self, object: &Value) -> Value {
        let Some(value) = self.path.as_ref().and_then(|path| path.first(object)) else { return Value::Null };
        match (self.kind.as_str(), value) {
            ("string" | "date", Value::String(_)) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => {
                value.clone()
            }
            ("integer", Value::Number(number)) => {
                number.as_i64().or(number.as_f64().map(|amount| amount as i64)).into()
            }
            ("string", _) if !value.is_null() => value.to_string().into(),
            _ => Value::Null,
        }
    }
}

/// The value at a path such as `.spec.replicas` or `spec.color`, or null.
pub fn field_at<'a>(object: &'a Value, dotted_path: &str) -> &'a Value {
    dotted_path.split('.').filter(|step| !step.is_empty()).fold(object, |value, step| &value[step])
}

/// The versions that a valid definition has. No schema is parsed until it is used.
pub fn versions(definition: &Value) -> Vec<Version> {
    let spec = &definition["spec"];
    spec["versions"].items().iter().map(|version| read_version(spec, version)).collect()
}

fn read_version(spec: &Value, version: &Value) -> Version {
    let kind = Kind {
        group: spec["group"].text().into(),
        version: version["name"].text().into(),
        kind: spec["names"]["kind"].text().into(),
        plural: spec["names"]["plural"].text().into(),
        namespaced: spec["scope"] == "Namespaced",
    };
    let has_status = version["subresources"]["status"].is_object();
    let scale = version["subresources"].get("scale").map(|scale| ScalePaths {
        spec_replicas: scale["specReplicasPath"].text().into(),
        status_replicas: scale["statusReplicasPath"].text().into(),
        label_selector: scale["labelSelectorPath"].as_str().filter(|path| !path.is_empty()).map(str::to_owned),
    });
    let custom = Custom::new(&version["schema"]["openAPIV3Schema"], has_status, scale.clone());
    let selectable = version["selectableFields"].items().iter().map(|field| field["jsonPath"].text());
    Version {
        served: version["served"].is_true(),
        storage: version["storage"].is_true(),
        deprecation: version["deprecated"].is_true().then(|| deprecation(spec, version, &kind)),
        schema: Schema {
            api_version: kind.api_version().into(),
            kind: kind.kind.clone(),
            form: Form::Custom(Arc::new(custom)),
        },
        has_status,
        scale,
        columns: version["additionalPrinterColumns"].items().iter().map(Column::new).collect(),
        selectable_fields: selectable.map(|path| path.trim_start_matches('.').to_owned()).collect(),
        kind,
    }
}

fn deprecation(spec: &Value, version: &Value, kind: &Kind) -> String {
    if let Some(warning) = version["deprecationWarning"].as_str() {
        return warning.to_owned();
    }
    let current =
        spec["versions"].items().iter().filter(|other| other["served"].is_true() && !other["deprecated"].is_true());
    let newest = current.map(|other| other["name"].text()).max_by_key(|name| maturity(name));
    let warning = format!("{} {} is deprecated", kind.api_version(), kind.kind);
    match newest.filter(|name| maturity(name) > maturity(&kind.version)) {
        Some(name) => format!("{warning}; use {}/{name} {}", kind.group, kind.kind),
        None => warning,
    }
}

/// Orders versions as Kubernetes does: stable above beta above alpha above any other name.
fn maturity(version: &str) -> Option<(u8, u64, u64)> {
    let numbers = version.strip_prefix('v')?;
    let stage = |stage: u8, word| numbers.split_once(word).map(|(major, minor)| (stage, major, minor));
    let (stage, major, minor) = stage(0, "alpha").or_else(|| stage(1, "beta")).unwrap_or((2, numbers, "0"));
    Some((stage, major.parse().ok()?, minor.parse().ok()?))
}

pub fn set_defaults(definition: &mut Value) {
    let spec = definition.member_mut("spec");
    let kind = spec["names"]["kind"].text().to_owned();
    if !kind.is_empty() {
        let names = spec.member_mut("names").object_mut();
        names.entry("singular").or_insert_with(|| kind.to_lowercase().into());
        names.entry("listKind").or_insert_with(|| format!("{kind}List").into());
    }
    let conversion = spec.object_mut().entry("conversion").or_insert_with(|| json!({"strategy": "None"}));
    if let Some(service) = conversion.pointer_mut("/webhook/clientConfig/service") {
        service.object_mut().entry("port").or_insert_with(|| 443.into());
    }
}

/// Writes the status of a definition that is about to be stored. A clash of names has been refused
/// by then, so no controller has anything left to decide, and the kind is usable at once.
pub fn establish(new: &mut Value, old: Option<&Value>, now: Time) {
    let mut status = if old.is_some() { new["status"].clone() } else { json!({}) };
    *status.member_mut("acceptedNames") = new["spec"]["names"].clone();

    let mut stored = status["storedVersions"].items().to_vec();
    let storage = new["spec"]["versions"].items().iter().find(|version| version["storage"].is_true());
    stored.extend(storage.map(|version| version["name"].clone()).filter(|name| !stored.contains(name)));
    status["storedVersions"] = stored.into();

    let mut conditions = status["conditions"].items().to_vec();
    let is_terminating = !new["metadata"]["deletionTimestamp"].is_null();
    for (kind, holds, reason, message) in [
        ("NamesAccepted", true, "NoConflicts", "no conflicts found"),
        ("Established", true, "InitialNamesAccepted", "the initial names have been accepted"),
        ("Terminating", is_terminating, "InstanceDeletionInProgress", "its objects are being deleted"),
    ] {
        if holds && !conditions.iter().any(|condition| condition["type"] == kind) {
            conditions.push(json!({
                "type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now,
            }));
        }
    }
    status["conditions"] = conditions.into();
    *new.member_mut("status") = status;
}
