//! The `components.schemas` of a v3 document.

use kelpie_api::Kind;
use kelpie_api::json::Json;
use kelpie_api::schema::{self, Field, ListMerge, Presence, Struct, Type};
use serde_json::{Map, Value, json};

use crate::schema::Form;
use crate::shape::object_meta;
use crate::{Schema, conform};

pub const REFERENCE_PREFIX: &str = "#/components/schemas/";
pub const GROUP_VERSION_KIND: &str = "x-kubernetes-group-version-kind";

/// Every schema that has been referred to.
#[derive(Default)]
pub struct Schemas(Map<String, Value>);

pub fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = Kind::split_api_version(api_version);
    json!({"group": group, "version": version, "kind": kind})
}

/// In v3 a reference can have nothing beside it, so one that needs company is wrapped.
fn wrapped(reference: Value) -> Value {
    json!({"allOf": [reference]})
}

impl Schemas {
    pub fn into_map(self) -> Map<String, Value> {
        self.0
    }

    /// A reference to the schema of this name, which `build` makes if it is new.
    fn refer(&mut self, name: String, build: impl FnOnce(&mut Self) -> Value) -> Value {
        let reference = json!({"$ref": format!("{REFERENCE_PREFIX}{name}")});
        // The placeholder ends the recursion of a type that holds itself.
        if !self.0.contains_key(&name) {
            self.0.insert(name.clone(), Value::Null);
            let schema = build(self);
            self.0.insert(name, schema);
        }
        reference
    }

    pub fn object(&mut self, of: &Schema) -> Value {
        match &of.form {
            Form::BuiltIn(built_in) => self.structure(built_in),
            Form::Custom(custom) => self.refer(custom_name(of, ""), |schemas| {
                let mut schema = custom.schema();
                schemas.describe_resources(&mut schema, true);
                *schema.member_mut(GROUP_VERSION_KIND) = json!([group_version_kind(&of.api_version, &of.kind)]);
                schema
            }),
        }
    }

    pub fn list(&mut self, of: &Schema) -> Value {
        let kind = format!("{}List", of.kind);
        if let Some(list) = schema::of_kind(&of.api_version, &kind).filter(|_| !of.is_custom()) {
            return self.structure(list);
        }
        self.refer(custom_name(of, "List"), |schemas| {
            let mut properties = json!({"apiVersion": {"type": "string"}, "kind": {"type": "string"}});
            properties["items"] = json!({"type": "array", "items": schemas.object(of)});
            properties["metadata"] = wrapped(schemas.meta("ListMeta"));
            let kinds = [group_version_kind(&of.api_version, &kind)];
            json!({"type": "object", "required": ["items"], "properties": properties, GROUP_VERSION_KIND: kinds})
        })
    }

    /// A struct that all groups share, such as `Status`.
    pub fn meta(&mut self, name: &str) -> Value {
        self.structure(schema::named(&format!("meta.v1.{name}")).expect("callers name structs of the table"))
    }

    /// Adds to the root of a custom schema, and to each embedded resource, the fields that go without saying.
    fn describe_resources(&mut self, schema: &mut Value, is_root: bool) {
        let Value::Object(keywords) = schema else { return };
        for (keyword, inner) in keywords {
            match (keyword.as_str(), inner) {
                ("properties", Value::Object(properties)) => {
                    properties.values_mut().for_each(|inner| self.describe_resources(inner, false));
                }
                ("items" | "additionalProperties", inner) => self.describe_resources(inner, false),
                _ => {}
            }
        }
        if is_root || schema["x-kubernetes-embedded-resource"].is_true() {
            let properties = schema.member_mut("properties").object_mut();
            for name in ["apiVersion", "kind"] {
                properties.entry(name).or_insert_with(|| json!({"type": "string"}));
            }
            properties.insert("metadata".into(), wrapped(self.structure(object_meta())));
        }
    }

    fn structure(&mut self, of: &'static Struct) -> Value {
        self.refer(of.openapi_name(), |schemas| {
            let mut schema = json!({"type": "object"});
            for field in of.members() {
                schema["properties"][field.name] = schemas.field(field);
            }
            let required: Vec<&str> =
                of.members().iter().filter(|field| field.required).map(|field| field.name).collect();
            if !required.is_empty() {
                schema["required"] = required.into();
            }
            if of.atomic {
                schema["x-kubernetes-map-type"] = "atomic".into();
            }
            if of.is_kind {
                let api_version = if of.name.starts_with("meta.") { "v1" } else { of.api_version() };
                schema[GROUP_VERSION_KIND] = json!([group_version_kind(api_version, of.short_name())]);
            }
            schema
        })
    }

    fn field(&mut self, field: &'static Field) -> Value {
        let mut schema = self.of_type(&field.ty);
        let has_zero = matches!(field.ty, Type::String | Type::Bool | Type::Int32 | Type::Int64);
        let zero = (has_zero && field.presence == Presence::Always).then(|| conform::zero(&field.ty));
        if let Some(default) = field.default.clone().or(zero) {
            schema["default"] = default;
        }
        for (keyword, text) in [
            ("description", field.description),
            ("x-kubernetes-patch-strategy", field.patch_strategy),
            ("x-kubernetes-patch-merge-key", field.patch_key.unwrap_or_default()),
        ] {
            if !text.is_empty() {
                schema[keyword] = text.into();
            }
        }
        let allowed = field.allowed_values();
        if !allowed.is_empty() {
            let holder = if matches!(field.ty, Type::List(_)) { &mut schema["items"] } else { &mut schema };
            holder["enum"] = allowed.into();
        }
        schema
    }

    fn of_type(&mut self, ty: &'static Type) -> Value {
        let scalar = |json_type: &str, format: &str| json!({"type": json_type, "format": format});
        let string_or = |other: &str| json!({"oneOf": [{"type": "string"}, {"type": other}]});
        let mut shared = |name, schema| wrapped(self.refer(format!("io.k8s.apimachinery.pkg.{name}"), |_| schema));
        match ty {
            Type::String | Type::Duration => json!({"type": "string"}),
            Type::Bool => json!({"type": "boolean"}),
            Type::Int32 => scalar("integer", "int32"),
            Type::Int64 => scalar("integer", "int64"),
            Type::Double => scalar("number", "double"),
            Type::Bytes => scalar("string", "byte"),
            Type::Time => shared("apis.meta.v1.Time", scalar("string", "date-time")),
            Type::MicroTime => shared("apis.meta.v1.MicroTime", scalar("string", "date-time")),
            Type::Quantity => shared("api.resource.Quantity", string_or("number")),
            Type::IntOrString => {
                let mut schema = string_or("integer");
                schema["format"] = "int-or-string".into();
                shared("util.intstr.IntOrString", schema)
            }
            Type::Struct(of) if !of.union => wrapped(self.structure(of)),
            Type::Struct(of) if of.fields().len() == 1 => self.of_type(&of.fields()[0].ty),
            Type::Raw | Type::Struct(_) => shared("runtime.RawExtension", json!({"description": "Any JSON."})),
            Type::Map { values, atomic } => {
                let mut schema = json!({"type": "object", "additionalProperties": self.of_type(values)});
                if *atomic {
                    schema["x-kubernetes-map-type"] = "atomic".into();
                }
                schema
            }
            Type::List(list) => {
                let mut schema = json!({"type": "array", "items": self.of_type(&list.item)});
                schema["x-kubernetes-list-type"] = match &list.merge {
                    ListMerge::Atomic => "atomic".into(),
                    ListMerge::Set => "set".into(),
                    ListMerge::Keyed(keys) => {
                        schema["x-kubernetes-list-map-keys"] = keys.clone().into();
                        "map".into()
                    }
                };
                schema
            }
        }
    }
}

/// `com.example.v1.Widget`, for `example.com/v1`.
fn custom_name(of: &Schema, suffix: &str) -> String {
    let (group, version) = Kind::split_api_version(&of.api_version);
    format!("{}.{version}.{}{suffix}", group.rsplit('.').collect::<Vec<_>>().join("."), of.kind)
}
