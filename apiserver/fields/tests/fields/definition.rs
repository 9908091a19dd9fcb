use kelpie_api::time::Time;
use kelpie_fields::definition;
use serde_json::{Value, json};

use crate::{conformed, schema, summary, yaml};

const KIND: &str = "CustomResourceDefinition";

/// A definition of `Widget`, whose `spec` is an object with these keywords.
pub fn with_spec(keywords: &str) -> Value {
    let mut definition = yaml(
        "metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets, shortNames: [wd]}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]",
    );
    let mut spec = yaml(keywords);
    spec["type"] = "object".into();
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = spec;
    definition = conformed(&schema("apiextensions.k8s.io/v1", KIND), definition);
    definition::set_defaults(&mut definition);
    definition
}

fn edited(patch: &str) -> Value {
    let mut definition = with_spec("properties: {size: {type: integer}}");
    let mut patch = yaml(patch);
    json_patch::merge(
        &mut definition["spec"]["versions"][0],
        &patch.as_object_mut().unwrap().remove("version").unwrap_or(json!({})),
    );
    json_patch::merge(&mut definition["spec"], &patch);
    definition
}

#[test]
fn a_bad_schema_is_refused_by_field() {
    const RULE: &str = "x-kubernetes-validations[0].rule";
    let rule = |ty: &str, rule: &str| format!("{{{ty}, x-kubernetes-validations: [{{rule: '{rule}'}}]}}");
    let numbers = "type: array, items: {type: integer}";
    for (keywords, fault) in [
        ("{}".to_owned(), "type Required".to_owned()),
        ("{type: text}".into(), "type NotSupported".into()),
        ("{type: array}".into(), "items Required".into()),
        ("{type: object, $ref: x}".into(), "$ref Forbidden".into()),
        ("{type: string, pattern: '('}".into(), "pattern Invalid".into()),
        ("{type: string, anyOf: [{type: string}]}".into(), "anyOf[0].type Forbidden".into()),
        ("{type: integer, minimum: 1, default: 0}".into(), "default Invalid".into()),
        ("{type: object, default: {a: 1}}".into(), "default Invalid".into()),
        (
            "{type: array, x-kubernetes-list-type: map, items: {type: object}}".into(),
            "x-kubernetes-list-map-keys Required".into(),
        ),
        (
            "{type: array, x-kubernetes-list-type: set, items: {type: object}}".into(),
            "items.x-kubernetes-map-type Invalid".into(),
        ),
        (rule("type: integer", "self >"), format!("{RULE} Invalid")),
        (rule("type: integer", "self + 1"), format!("{RULE} Invalid")),
        (rule("type: object", "self.missing"), format!("{RULE} Invalid")),
        (rule(&format!("{numbers}, maxItems: 2000"), "self.all(a, self.all(b, a <= b))"), format!("{RULE} Forbidden")),
        (
            format!("{{type: array, items: {}}}", rule("type: integer", "self == oldSelf")),
            format!("items.{RULE} Invalid"),
        ),
    ] {
        let causes = definition::validate(&with_spec(&format!("properties: {{x: {keywords}}}")), None);
        assert_eq!(
            summary(&causes),
            [format!("spec.validation.openAPIV3Schema.properties[spec].properties[x].{fault}")],
            "{keywords}"
        );
    }
}

#[test]
fn the_rest_of_a_definition_is_refused_by_field() {
    for (patch, faults) in [
        ("group: example", &["metadata.name Invalid", "spec.group Invalid"][..]),
        ("names: {kind: My_Kind, shortNames: [W]}", &["spec.names.kind Invalid", "spec.names.shortNames[0] Invalid"]),
        ("scope: Global", &["spec.scope NotSupported"]),
        (
            "conversion: {strategy: Webhook}",
            &["spec.conversion.webhookClientConfig Required", "spec.conversion.conversionReviewVersions Required"],
        ),
        ("version: {storage: false}", &["spec.versions Invalid"]),
        ("version: {schema: null}", &["spec.versions[0].schema.openAPIV3Schema Required"]),
        (
            "version: {subresources: {scale: {specReplicasPath: .status.n}}}",
            &["spec.subresources.scale.specReplicasPath Invalid"],
        ),
        (
            "version: {additionalPrinterColumns: [{name: A, type: text, jsonPath: .a}]}",
            &["spec.additionalPrinterColumns[0].type Invalid"],
        ),
        (
            "version: {selectableFields: [{jsonPath: .spec.size}, {jsonPath: .spec}]}",
            &["spec.selectableFields[1].jsonPath Invalid"],
        ),
    ] {
        assert_eq!(summary(&definition::validate(&edited(patch), None)), faults, "{patch}");
    }
}

#[test]
fn an_established_definition_keeps_its_scope_and_its_stored_versions() {
    let mut old = edited("{}");
    definition::establish(&mut old, None, Time::from_unix(1));
    assert_eq!(
        (&old["status"]["storedVersions"], &old["status"]["acceptedNames"]["listKind"]),
        (&json!(["v1"]), &json!("WidgetList"))
    );
    let mut same = old.clone();
    definition::establish(&mut same, Some(&old), Time::from_unix(2));
    assert_eq!(same, old);

    let mut new = edited("{scope: Cluster, version: {name: v2}}");
    new["status"] = old["status"].clone();
    assert_eq!(
        summary(&definition::validate(&new, Some(&old))),
        ["spec.scope Invalid", "status.storedVersions[0] Invalid"]
    );
}

#[test]
fn names_clash_only_within_a_group() {
    let mut other = edited("names: {plural: gadgets, singular: wd, kind: Widget, listKind: Gadgets, shortNames: null}");
    other["metadata"]["name"] = "gadgets.example.com".into();
    let clashes = |other: &Value| summary(&definition::name_clashes(&edited("{}"), &[other, &edited("{}")]));
    assert_eq!(clashes(&other), ["spec.names.shortNames[0] Invalid", "spec.names.kind Invalid"]);
    other["spec"]["group"] = "example.org".into();
    assert_eq!(clashes(&other), [""; 0]);
}

#[test]
fn a_version_has_its_columns_scale_and_warning() {
    let version = definition::versions(&edited(
        "version: {deprecated: true,
          subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},
          additionalPrinterColumns: [{name: A, type: integer, jsonPath: .spec.size},
            {name: B, type: string, jsonPath: .spec}, {name: C, type: date, jsonPath: .spec}]}",
    ))
    .remove(0);
    let object = json!({"spec": {"size": -1}});
    assert_eq!(
        version.columns.iter().map(|column| column.cell(&object)).collect::<Value>(),
        json!([-1, r#"{"size":-1}"#, null])
    );
    assert_eq!(summary(&version.schema.validate(&object, None)), [".spec.size Invalid"]);
    assert_eq!(version.deprecation.unwrap(), "example.com/v1 Widget is deprecated");
}

#[test]
fn the_old_form_cannot_multiply_a_schema_without_bound() {
    let (mut legacy, mut warnings) = (edited("{}"), Vec::new());
    legacy["spec"]["validation"] = json!({"openAPIV3Schema": {"description": "x".repeat(1 << 20)}});
    legacy["spec"]["versions"] = vec![json!({"name": "v1"}); 1000].into();
    definition::from_v1beta1(&mut legacy, &mut warnings);
    assert!(warnings[0].contains("too large"));
    assert_eq!(summary(&definition::validate(&legacy, None)), ["spec.versions Invalid"]);
}

#[test]
fn the_old_form_becomes_a_definition_that_keeps_unknown_fields() {
    let head = "metadata: {name: oranges.example.com}
spec:
  group: example.com
  version: v1
  names: {kind: Orange, plural: oranges}
  subresources: {status: {}}
  additionalPrinterColumns: [{name: Size, type: integer, JSONPath: .spec.size}]
";
    for rest in
        ["", "  validation: {openAPIV3Schema: {properties: {spec: {properties: {size: {type: integer}, any: {}}}}}}"]
    {
        let (legacy, mut warnings) = (schema("apiextensions.k8s.io/v1beta1", KIND), Vec::new());
        let mut converted = conformed(&legacy, yaml(&format!("{head}{rest}")));
        definition::from_v1beta1(&mut converted, &mut warnings);
        converted = conformed(&schema("apiextensions.k8s.io/v1", KIND), converted);
        definition::set_defaults(&mut converted);
        assert_eq!((definition::validate(&converted, None), warnings.len()), (Vec::new(), 0));

        let version = definition::versions(&converted).remove(0);
        let object = conformed(&version.schema, yaml("spec: {size: 2, unlisted: {a: 1}}"));
        assert!(version.has_status && version.kind.namespaced && version.columns[0].cell(&object) == 2);

        let mut back = converted.clone();
        definition::to_v1beta1(&mut back);
        back = conformed(&legacy, back);
        definition::from_v1beta1(&mut back, &mut warnings);
        assert_eq!(back, converted);
    }
}
