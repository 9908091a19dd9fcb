//! `apiextensions.k8s.io/v1beta1`, which upstream no longer serves and tutorials still show.

use kelpie_api::json::Json;
use serde_json::{Value, json};

use crate::patch::weight;

/// What the old form may give once for all versions: its name there, and its name in a version.
pub const SHARED: [(&str, &str); 4] = [
    ("validation", "schema"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];
/// The memory that the copies of one shared member may take.
const MAX_COPIED_BYTES: usize = 64 << 20;
const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// Turns a conformed v1beta1 definition into the v1 one that treats objects the same.
pub fn from_v1beta1(definition: &mut Value, warnings: &mut Vec<String>) {
    *definition.member_mut("apiVersion") = "apiextensions.k8s.io/v1".into();
    let spec = definition.member_mut("spec");
    if spec["scope"].text().is_empty() {
        *spec.member_mut("scope") = "Namespaced".into();
    }
    match spec.remove("version") {
        Some(name) if spec["versions"].items().is_empty() => {
            spec["versions"] = json!([{"name": name, "served": true, "storage": true}]);
        }
        Some(name) if !spec["versions"].items().iter().any(|version| version["name"] == name) => {
            warnings.push(format!("spec.version {:.63} is ignored, since spec.versions does not list it", name.text()));
        }
        _ => {}
    }
    for (shared, own) in SHARED {
        let Some(value) = spec.remove(shared) else { continue };
        if weight(&value).saturating_mul(spec["versions"].items().len()) > MAX_COPIED_BYTES {
            // Without versions the definition is invalid, and the warning says why.
            warnings.push(format!("spec.{shared} is too large to repeat in so many versions"));
            spec["versions"] = json!([]);
        }
        for version in spec.items_mut("versions") {
            version.object_mut().entry(own).or_insert_with(|| value.clone());
        }
    }
    let preserves_unknown = spec.remove("preserveUnknownFields").is_none_or(|flag| flag.is_true());
    for version in spec.items_mut("versions") {
        rename_paths(version, "JSONPath", "jsonPath");
        let schema = version.member_mut("schema").member_mut("openAPIV3Schema");
        schema.object_mut().entry("type").or_insert_with(|| "object".into());
        make_structural(schema, preserves_unknown);
    }
    if let Some(conversion) = spec.get_mut("conversion") {
        let versions = conversion.remove("conversionReviewVersions").unwrap_or_else(|| json!(["v1beta1"]));
        if let Some(client) = conversion.remove("webhookClientConfig") {
            conversion["webhook"] = json!({"clientConfig": client, "conversionReviewVersions": versions});
        }
    }
}

/// Shows a v1 definition in the old form, so that writing it back changes nothing.
pub fn to_v1beta1(definition: &mut Value) {
    *definition.member_mut("apiVersion") = "apiextensions.k8s.io/v1beta1".into();
    let spec = definition.member_mut("spec");
    let preserves_unknown = spec["versions"].items().iter().all(|version| {
        let mut opened = version["schema"]["openAPIV3Schema"].clone();
        make_structural(&mut opened, true);
        opened == version["schema"]["openAPIV3Schema"]
    });
    *spec.member_mut("preserveUnknownFields") = preserves_unknown.into();
    spec["version"] = spec["versions"][0]["name"].clone();
    spec.items_mut("versions").iter_mut().for_each(|version| rename_paths(version, "jsonPath", "JSONPath"));
    for (shared, own) in SHARED {
        if is_shared(spec, own)
            && let Some(value) =
                spec.items_mut("versions").iter_mut().filter_map(|version| version.remove(own)).reduce(|first, _| first)
        {
            spec[shared] = value;
        }
    }
    if let Some(conversion) = spec.get_mut("conversion")
        && let Some(mut webhook) = conversion.remove("webhook")
    {
        conversion["webhookClientConfig"] = webhook.remove("clientConfig").unwrap_or_default();
        conversion["conversionReviewVersions"] = webhook.remove("conversionReviewVersions").unwrap_or_default();
    }
}

/// Whether all versions have the same value for a member.
pub fn is_shared(spec: &Value, member: &str) -> bool {
    spec["versions"].items().windows(2).all(|pair| pair[0][member] == pair[1][member])
}

fn rename_paths(version: &mut Value, from: &str, to: &str) {
    for column in version.items_mut("additionalPrinterColumns") {
        *column.member_mut(to) = column.remove(from).unwrap_or_default();
    }
}

/// Old schemas could leave types out, and by default kept the fields that they did not name.
fn make_structural(schema: &mut Value, preserves_unknown: bool) {
    let Value::Object(keywords) = schema else { return };
    let has = |keyword| keywords.contains_key(keyword);
    let implied =
        if has("properties") || has("additionalProperties") { Some("object") } else { has("items").then_some("array") };
    let (is_map, is_union) = (has("additionalProperties"), has("x-kubernetes-int-or-string"));
    if let Some(implied) = implied {
        keywords.entry("type").or_insert_with(|| implied.into());
    }
    match keywords.get("type").map(Json::text) {
        Some("array") => drop(keywords.entry("items").or_insert_with(|| json!({}))),
        Some("object") if preserves_unknown && !is_map => drop(keywords.insert(PRESERVE_UNKNOWN.into(), true.into())),
        None if !is_union => drop(keywords.insert(PRESERVE_UNKNOWN.into(), true.into())),
        _ => {}
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("items" | "additionalProperties", inner) => make_structural(inner, preserves_unknown),
            ("properties", Value::Object(properties)) => {
                for (name, inner) in properties {
                    // The root's `metadata` may say nothing but its type.
                    make_structural(inner, preserves_unknown && name != "metadata");
                }
            }
            _ => {}
        }
    }
}
