//! The handle to one version of one kind, and the way from a request body to a well-formed object.

use std::sync::Arc;

use kelpie_api::manifest::{self, Document};
use kelpie_api::schema::{self, Struct};
use kelpie_api::{Cause, CauseKind, Kind, Name, Status};
use serde_json::{Value, json};

use crate::conform::{Conformer, Mode};
use crate::custom::Custom;
use crate::protobuf;
use crate::shape::Shape;

/// What the objects of one version of one kind look like. Cheap to clone.
#[derive(Clone)]
pub struct Schema {
    pub(crate) api_version: Name,
    pub(crate) kind: Name,
    pub(crate) form: Form,
}

#[derive(Clone)]
pub(crate) enum Form {
    BuiltIn(&'static Struct),
    Custom(Arc<Custom>),
}

/// What to do about fields that are unknown or given twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

impl FieldValidation {
    /// Reads the query parameter of that name.
    pub fn parse(text: &str) -> Result<Self, Status> {
        match text {
            "Ignore" => Ok(Self::Ignore),
            "" | "Warn" => Ok(Self::Warn),
            "Strict" => Ok(Self::Strict),
            _ => {
                let detail = r#"supported values: "", "Ignore", "Strict", "Warn""#;
                Err(invalid_option(Cause::new(CauseKind::NotSupported, "fieldValidation", Some(&text.into()), detail)))
            }
        }
    }

    pub(crate) fn judge(
        self,
        unknown: &[String],
        duplicates: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        let unknown = unknown.iter().map(|path| format!("unknown field {path:?}"));
        let faults: Vec<String> =
            unknown.chain(duplicates.iter().map(|path| format!("duplicate field {path:?}"))).collect();
        match self {
            Self::Strict if !faults.is_empty() => return Err(format!("strict decoding error: {}", faults.join(", "))),
            Self::Warn => warnings.extend(faults),
            _ => {}
        }
        Ok(())
    }
}

pub(crate) fn invalid_option(cause: Cause) -> Status {
    Status::invalid(&Kind::cluster("meta.k8s.io", "v1", "CreateOptions", "createoptions"), "", vec![cause])
}

pub(crate) fn unsupported_media_type(accepted: &[&str]) -> Status {
    let message = "the body of the request was in an unknown format - accepted media types include";
    Status::new(415, "UnsupportedMediaType", format!("{message}: {}", accepted.join(", ")))
}

/// A `Content-Type` without its parameters.
pub(crate) fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

impl Schema {
    /// The schema of a stable built-in kind, or of options such as `DeleteOptions`.
    pub fn builtin(api_version: &str, kind: &str) -> Option<Self> {
        let form = Form::BuiltIn(schema::of_kind(api_version, kind)?);
        Some(Self { api_version: api_version.into(), kind: kind.into(), form })
    }

    pub fn is_custom(&self) -> bool {
        matches!(self.form, Form::Custom(_))
    }

    /// Reads a request body and [conforms](Self::conform) it. An empty `content_type` means JSON.
    pub fn decode(
        &self,
        content_type: &str,
        body: &[u8],
        validation: FieldValidation,
        warnings: &mut Vec<String>,
    ) -> Result<Value, Status> {
        let document = match (media_type(content_type).as_str(), &self.form) {
            ("" | JSON, _) => manifest::json_body(body).map_err(|error| format!("invalid JSON: {error}")),
            (YAML, _) => manifest::yaml_body(body).map_err(|error| format!("invalid YAML: {error}")),
            (PROTOBUF, Form::BuiltIn(of)) => {
                protobuf::decode(of, body).map(|value| Document { value, duplicates: Vec::new() })
            }
            _ => return Err(unsupported_media_type(self.media_types())),
        };
        let Document { mut value, duplicates } = document.map_err(|problem| self.unreadable(&problem))?;
        let conformed = self.conform_with(&mut value, &duplicates, validation, warnings);
        conformed.map(|()| value).map_err(|problem| self.unreadable(&problem))
    }

    /// Leaves an object as upstream would after decoding and encoding it, or refuses it by field.
    ///
    /// Unknown fields are removed, and `apiVersion` and `kind` are filled in. A built-in object becomes
    /// well typed and canonical, with exactly the zeros and nulls that Go writes. A custom one gets its defaults.
    pub fn conform(
        &self,
        object: &mut Value,
        validation: FieldValidation,
        warnings: &mut Vec<String>,
    ) -> Result<(), Status> {
        self.conform_with(object, &[], validation, warnings).map_err(|problem| self.unreadable(&problem))
    }

    pub(crate) fn conform_with(
        &self,
        object: &mut Value,
        duplicates: &[String],
        validation: FieldValidation,
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        self.identify(object)?;
        // An empty list asks to reset the field, as `[{}]` does, and would otherwise be dropped as a zero.
        let resets_ownership = object["metadata"]["managedFields"].as_array().is_some_and(Vec::is_empty);
        if resets_ownership {
            object["metadata"]["managedFields"] = json!([{}]);
        }
        let unknown = self.walk(object, Mode::Whole)?;
        validation.judge(&unknown, duplicates, warnings)
    }

    /// Conforms an object in the given mode, and returns the paths of the unknown fields that it removed.
    pub(crate) fn walk(&self, object: &mut Value, mode: Mode) -> Result<Vec<String>, String> {
        let mut conformer = Conformer::new(mode);
        match &self.form {
            Form::BuiltIn(of) => conformer.built_in(of, object)?,
            Form::Custom(custom) => custom.conform(&mut conformer, object)?,
        }
        Ok(conformer.into_unknown())
    }

    /// Fills in `apiVersion` and `kind`, or checks them.
    pub(crate) fn identify(&self, object: &mut Value) -> Result<(), String> {
        let Value::Object(members) = object else { return Err("the body must be an object".into()) };
        // Clients send options under whichever group they are talking to.
        let in_every_group = matches!(self.form, Form::BuiltIn(of) if of.name.starts_with("meta."));
        for (key, expected, any) in [("kind", &self.kind, false), ("apiVersion", &self.api_version, in_every_group)] {
            match members.get(key) {
                Some(Value::String(given)) if given == expected => {}
                Some(Value::String(given)) if !given.is_empty() && !any => {
                    let what = if key == "kind" { key } else { "API version" };
                    return Err(format!(
                        "the {what} in the data ({given:.100}) does not match the expected {what} ({expected})"
                    ));
                }
                None | Some(Value::Null | Value::String(_)) => {
                    drop(members.insert(key.into(), expected.as_str().into()))
                }
                Some(_) => return Err(format!("{key} must be a string")),
            }
        }
        Ok(())
    }

    fn unreadable(&self, problem: &str) -> Status {
        let (kind, version) = (&self.kind, Kind::split_api_version(&self.api_version).1);
        Status::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {problem}"))
    }

    pub(crate) fn media_types(&self) -> &'static [&'static str] {
        if self.is_custom() { &[JSON, YAML] } else { &[JSON, YAML, PROTOBUF] }
    }

    pub(crate) fn shape(&self) -> Shape<'_> {
        match &self.form {
            Form::BuiltIn(of) => Shape::Struct(of),
            Form::Custom(custom) => Shape::Custom(custom.root()),
        }
    }

    /// Whether `status` is written apart from the rest of the object.
    pub(crate) fn has_status(&self) -> bool {
        match &self.form {
            Form::BuiltIn(of) => of.member("status").is_some(),
            Form::Custom(custom) => custom.has_status,
        }
    }

    /// What there is before an object is created.
    pub(crate) fn empty_object(&self) -> Value {
        match self.form {
            Form::BuiltIn(of) => crate::conform::zero_struct(of),
            Form::Custom(_) => json!({}),
        }
    }

    /// What is wrong with a custom object by its schema and its rules. Built-in kinds have rules of their own.
    ///
    /// A value that `old` has too is not judged again, so that a stricter schema leaves old objects editable.
    pub fn validate(&self, new: &Value, old: Option<&Value>) -> Vec<Cause> {
        match &self.form {
            Form::BuiltIn(_) => Vec::new(),
            Form::Custom(custom) => custom.validate(new, old),
        }
    }
}
