//! The four kinds of patch.

mod operations;
mod strategic;

use kelpie_api::{Cause, CauseKind, Kind, Status, manifest};
use serde_json::Value;

use crate::schema::{Form, media_type, unsupported_media_type};
use crate::{FieldValidation, Schema, Writer};

pub(crate) use operations::weight;

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// A parsed patch. It can be applied again if the object changes before the write commits.
pub struct Patch {
    schema: Schema,
    method: Method,
    document: manifest::Document,
    validation: FieldValidation,
}

enum Method {
    Operations(Vec<json_patch::PatchOperation>),
    Merge,
    Strategic(&'static kelpie_api::schema::Struct),
    Apply,
}

impl Schema {
    /// Custom kinds have no merge keys for a strategic patch.
    pub(crate) fn patch_types(&self) -> &'static [&'static str] {
        let all = &[JSON_PATCH, MERGE_PATCH, APPLY_PATCH, STRATEGIC_PATCH];
        if self.is_custom() { &all[..3] } else { all }
    }
}

impl Patch {
    pub fn parse(
        schema: &Schema,
        content_type: &str,
        body: &[u8],
        validation: FieldValidation,
    ) -> Result<Self, Status> {
        let unreadable = |problem: String| Status::bad_request(format!("error decoding patch: {problem}"));
        let media_type = media_type(content_type);
        if !schema.patch_types().contains(&media_type.as_str()) {
            return Err(unsupported_media_type(schema.patch_types()));
        }
        let read = if media_type == APPLY_PATCH { manifest::yaml_body } else { manifest::json_body };
        let document = read(body).map_err(|error| unreadable(error.to_string()))?;
        let method = match (media_type.as_str(), &schema.form) {
            (JSON_PATCH, _) => Method::Operations(operations::parse(&document.value)?),
            _ if !document.value.is_object() => return Err(unreadable("it must be an object".into())),
            (STRATEGIC_PATCH, Form::BuiltIn(of)) => Method::Strategic(of),
            (APPLY_PATCH, _) => Method::Apply,
            _ => Method::Merge,
        };
        Ok(Self { schema: schema.clone(), method, document, validation })
    }

    /// Whether this is a server-side apply, which takes [`Self::server_side_apply`] and may create its object.
    pub fn is_apply(&self) -> bool {
        matches!(self.method, Method::Apply)
    }

    pub fn body(&self) -> &Value {
        &self.document.value
    }

    /// The patched object, conformed.
    pub fn apply_to(&self, mut object: Value, warnings: &mut Vec<String>) -> Result<Value, Status> {
        match &self.method {
            Method::Operations(operations) => operations::apply(operations, &mut object)?,
            Method::Merge => json_patch::merge(&mut object, self.body()),
            Method::Strategic(of) => strategic::apply(of, &mut object, self.body()).map_err(Status::bad_request)?,
            Method::Apply => return Err(Status::bad_request("an apply patch is not supported on this resource")),
        }
        match self.schema.conform_with(&mut object, &self.document.duplicates, self.validation, warnings) {
            Ok(()) => Ok(object),
            Err(problem) => Err(self.invalid(&object, &problem)),
        }
    }

    /// The object after an apply, conformed and with its `managedFields`; or a conflict, unless forced.
    pub fn server_side_apply(
        &self,
        live: Option<&Value>,
        writer: &Writer<'_>,
        force: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Value, Status> {
        self.validation.judge(&[], &self.document.duplicates, warnings).map_err(Status::bad_request)?;
        self.schema.apply(live, self.body(), writer, force)
    }

    pub(crate) fn intent(&self) -> Result<Value, String> {
        self.schema.intent(self.body())
    }

    fn invalid(&self, object: &Value, problem: &str) -> Status {
        let (group, version) = Kind::split_api_version(&self.schema.api_version);
        let (group, version, kind) = (group.into(), version.into(), self.schema.kind.clone());
        let kind = Kind { group, version, kind, plural: "".into(), namespaced: false };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        Status::invalid(&kind, name, vec![Cause::new(CauseKind::Invalid, "patch", None, problem)])
    }
}
