//! Checks that a schema is structural: that every value's type can be told from its path alone.
//!
//! Pruning, defaults, merging and typed rules all rest on that. `allOf`, `anyOf`, `oneOf` and `not`
//! may only restrict values whose structure is given outside them.

use foldhash::HashMap;
use kelpie_api::FieldPath;
use kelpie_api::json::Json;
use serde_json::{Value, json};

use crate::faults::Faults;
use crate::pattern;

const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const UNSUPPORTED: [&str; 7] =
    ["id", "$ref", "$schema", "definitions", "dependencies", "patternProperties", "additionalItems"];

pub fn validate(schema: &Value, has_status: bool, path: &FieldPath<'_>, faults: &mut Faults) {
    if schema["type"].as_str().is_some_and(|name| name != "object") {
        faults.invalid(&path.member("type"), &schema["type"], "must be object at the root");
    }
    if schema["nullable"].is_true() {
        faults.forbidden(&path.member("nullable"), "nullable cannot be true at the root");
    }
    // The status is written alone, so nothing may tie it to the rest but a rule.
    let ties = ["allOf", "anyOf", "oneOf", "not", "enum", "default", "minProperties", "maxProperties"];
    if let Some(keyword) = ties.into_iter().find(|keyword| has_status && schema.get(keyword).is_some()) {
        faults.add(
            kelpie_api::CauseKind::Invalid,
            path,
            None,
            &format!("{keyword} is not allowed at the root if the status subresource is enabled"),
        );
    }
    let (metadata, properties) = (&schema["properties"]["metadata"], path.member("properties"));
    let is_allowed = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "properties" => value
            .entries()
            .all(|(name, inner)| (name == "name" || name == "generateName") && inner.get("default").is_none()),
        keyword => keyword == "type",
    };
    if !metadata.entries().all(is_allowed) {
        let detail = "must not specify anything other than name and generateName, but metadata is implicitly specified";
        faults.forbidden(&properties.key("metadata"), detail);
    }
    each_junctor(schema, path, &mut |inner, inner_path| completeness(schema, path, inner, inner_path, faults));
    Checker { faults, patterns: HashMap::default() }.structure(schema, "at the root", path);
}

fn each_junctor(schema: &Value, path: &FieldPath<'_>, visit: &mut dyn FnMut(&Value, &FieldPath<'_>)) {
    for keyword in ["allOf", "anyOf", "oneOf"] {
        (0..).zip(schema[keyword].items()).for_each(|(index, inner)| visit(inner, &path.member(keyword).index(index)));
    }
    if let Some(inner) = schema.get("not") {
        visit(inner, &path.member("not"));
    }
}

/// Checks that whatever a junctor restricts is also given outside it. As upstream, only the root's are checked.
fn completeness(outer: &Value, path: &FieldPath<'_>, inner: &Value, inner_path: &FieldPath<'_>, faults: &mut Faults) {
    if outer.is_null() {
        return faults.required(path, &format!("because it is defined in {inner_path}"));
    }
    each_junctor(inner, inner_path, &mut |nested, nested_path| completeness(outer, path, nested, nested_path, faults));
    let (properties, inner_properties) = (path.member("properties"), inner_path.member("properties"));
    for (name, nested) in inner["properties"].entries() {
        let given = outer["properties"].get(name).unwrap_or(&outer["additionalProperties"]);
        completeness(given, &properties.key(name), nested, &inner_properties.key(name), faults);
    }
    if let Some(nested) = inner.get("items") {
        completeness(&outer["items"], &path.member("items"), nested, &inner_path.member("items"), faults);
    }
}

struct Checker<'a> {
    faults: &'a mut Faults,
    /// Why each pattern seen so far does not compile. Generated schemas repeat a few of them hundreds of times.
    patterns: HashMap<&'a str, Option<String>>,
}

impl<'a> Checker<'a> {
    fn structure(&mut self, schema: &'a Value, place: &str, path: &FieldPath<'_>) {
        let is_root = place == "at the root";
        self.keywords(schema, path);
        self.types(schema, place, path);
        self.merging(schema, path);
        if is_root || schema[EMBEDDED].is_true() {
            self.resource(schema, path);
        }
        for (name, inner) in schema["properties"].entries() {
            self.structure(inner, "for specified object fields", &path.member("properties").key(name));
        }
        for (keyword, place) in
            [("additionalProperties", "for specified object fields"), ("items", "for specified array items")]
        {
            if schema[keyword].is_object() {
                self.structure(&schema[keyword], place, &path.member(keyword));
            }
        }
        self.junctors(schema, path);
    }

    /// What holds for every schema, inside a junctor or not.
    fn keywords(&mut self, schema: &'a Value, path: &FieldPath<'_>) {
        for keyword in UNSUPPORTED.into_iter().filter(|keyword| schema.get(keyword).is_some()) {
            self.faults.forbidden(&path.member(keyword), &format!("{keyword} is not supported"));
        }
        if schema["uniqueItems"].is_true() {
            let detail =
                format!("uniqueItems cannot be set to true since it takes quadratic time; use {LIST_TYPE}: set");
            self.faults.forbidden(&path.member("uniqueItems"), &detail);
        }
        if schema["items"].is_array() {
            self.faults.forbidden(&path.member("items"), "items must be a schema object and not an array");
        }
        if schema.get("additionalProperties").is_some_and(|inner| *inner != true) && schema.get("properties").is_some()
        {
            self.faults.forbidden(
                &path.member("additionalProperties"),
                "additionalProperties and properties are mutual exclusive",
            );
        }
        if schema[PRESERVE_UNKNOWN] == false {
            self.faults.invalid(&path.member(PRESERVE_UNKNOWN), &false.into(), "must be true or undefined");
        }
        if let Some(source) = schema["pattern"].as_str()
            && let Some(problem) = self.patterns.entry(source).or_insert_with(|| pattern::compile(source).err())
        {
            let detail = format!("must be a valid regular expression, but isn't: {problem}");
            self.faults.invalid(&path.member("pattern"), &schema["pattern"], &detail);
        }
    }

    fn types(&mut self, schema: &Value, place: &str, path: &FieldPath<'_>) {
        let (ty, type_path) = (&schema["type"], path.member("type"));
        self.faults.one_of(&type_path, ty, &["array", "boolean", "integer", "number", "object", "string"]);
        if ty == "null" {
            self.faults.forbidden(&type_path, "type cannot be set to null, use nullable as an alternative");
        }
        if schema[EMBEDDED].is_true() {
            self.needs_type(schema, "object", &format!("{EMBEDDED} is true"), path);
            if schema.get("properties").is_none() && !schema[PRESERVE_UNKNOWN].is_true() {
                let detail = format!("must not be empty if {EMBEDDED} is true without {PRESERVE_UNKNOWN}");
                self.faults.required(&path.member("properties"), &detail);
            }
        } else if ty.is_null() && !schema[INT_OR_STRING].is_true() && !schema[PRESERVE_UNKNOWN].is_true() {
            self.faults.required(&type_path, &format!("must not be empty {place}"));
        }
        if ty == "array" && schema.get("items").is_none() {
            self.faults.required(&path.member("items"), "must be specified");
        }
        for keyword in [PRESERVE_UNKNOWN, EMBEDDED] {
            if schema[INT_OR_STRING].is_true() && schema[keyword].is_true() {
                self.faults.invalid(
                    &path.member(keyword),
                    &true.into(),
                    &format!("must be false if {INT_OR_STRING} is true"),
                );
            }
        }
    }

    fn needs_type(&mut self, schema: &Value, wanted: &str, because: &str, path: &FieldPath<'_>) {
        let (path, detail) = (path.member("type"), format!("must be {wanted} if {because}"));
        match schema.get("type") {
            None => self.faults.required(&path, &detail),
            Some(ty) if ty != wanted => self.faults.invalid(&path, ty, &detail),
            Some(_) => {}
        }
    }

    fn resource(&mut self, schema: &Value, path: &FieldPath<'_>) {
        if schema.get("additionalProperties").is_some() {
            self.faults.forbidden(
                &path.member("additionalProperties"),
                "must not be used at the root or in an embedded resource",
            );
        }
        for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            if let Some(inner) = schema["properties"].get(name).filter(|inner| inner["type"] != wanted) {
                let path = format!("{}.type", path.member("properties").key(name));
                self.faults.invalid(&path, &inner["type"].text().into(), &format!("must be {wanted}"));
            }
        }
    }

    fn merging(&mut self, schema: &Value, path: &FieldPath<'_>) {
        for (keyword, ty, allowed) in
            [(MAP_TYPE, "object", &["atomic", "granular"][..]), (LIST_TYPE, "array", &["atomic", "set", "map"])]
        {
            if schema.get(keyword).is_some() {
                self.needs_type(schema, ty, &format!("{keyword} is specified"), path);
                self.faults.one_of(&path.member(keyword), &schema[keyword], allowed);
            }
        }
        let (list_type, item, items_path) = (schema[LIST_TYPE].text(), &schema["items"], path.member("items"));
        if list_type != "map" && schema.get(LIST_KEYS).is_some() {
            let detail = format!("must be map if {LIST_KEYS} is non-empty");
            match list_type {
                "" => self.faults.required(&path.member(LIST_TYPE), &detail),
                _ => self.faults.invalid(&path.member(LIST_TYPE), &schema[LIST_TYPE], &detail),
            }
        }
        if matches!(list_type, "set" | "map") && item["nullable"].is_true() {
            self.faults.forbidden(
                &items_path.member("nullable"),
                &format!("cannot be nullable when {LIST_TYPE} is {list_type}"),
            );
        }
        let granular = match item["type"].text() {
            "object" => Some(MAP_TYPE).filter(|_| item[MAP_TYPE] != "atomic"),
            _ => Some(LIST_TYPE).filter(|_| matches!(item[LIST_TYPE].text(), "set" | "map")),
        };
        if let Some(keyword) = granular.filter(|_| list_type == "set") {
            self.faults.invalid(
                &items_path.member(keyword),
                &item[keyword],
                &format!("must be atomic as item of a list with {LIST_TYPE}=set"),
            );
        }
        if list_type == "map" {
            self.list_keys(schema, path);
        }
    }

    fn list_keys(&mut self, schema: &Value, path: &FieldPath<'_>) {
        let (keys, item, items_path) = (&schema[LIST_KEYS], &schema["items"], path.member("items"));
        if keys.items().is_empty() {
            self.faults.required(&path.member(LIST_KEYS), &format!("must not be empty if {LIST_TYPE} is map"));
        }
        if item["type"] != "object" {
            return self.needs_type(item, "object", &format!("parent array's {LIST_TYPE} is map"), &items_path);
        }
        let (properties, mut seen) = (items_path.member("properties"), foldhash::HashSet::default());
        for key in keys.items() {
            let (property, key_path) = (&item["properties"][key.text()], properties.key(key.text()));
            if property.is_null() || !seen.insert(key) {
                self.faults.invalid(
                    &path.member(LIST_KEYS),
                    keys,
                    "entries must all be names of item properties, each given once",
                );
            } else if matches!(property["type"].text(), "array" | "object") {
                self.faults.invalid(
                    &key_path.member("type"),
                    &property["type"],
                    &format!("must be a scalar type if parent array's {LIST_TYPE} is map"),
                );
            } else if property.get("default").is_none() && !item["required"].items().contains(key) {
                let detail =
                    format!("this property is in {LIST_KEYS}, so it must have a default or be a required property");
                self.faults.required(&key_path.member("default"), &detail);
            } else if property["nullable"].is_true() {
                self.faults.forbidden(
                    &key_path.member("nullable"),
                    &format!("this property is in {LIST_KEYS}, so it cannot be nullable"),
                );
            }
        }
    }

    fn junctors(&mut self, schema: &'a Value, path: &FieldPath<'_>) {
        for keyword in ["allOf", "anyOf", "oneOf"] {
            // The one use of types in a junctor: saying "integer or string" to tools that know no extensions.
            if keyword == "anyOf"
                && schema[keyword].is_array()
                && schema[keyword] == json!([{"type": "integer"}, {"type": "string"}])
            {
                continue;
            }
            for (index, inner) in schema[keyword].items().iter().enumerate() {
                self.restriction(inner, &path.member(keyword).index(index));
            }
        }
        if let Some(inner) = schema.get("not") {
            self.restriction(inner, &path.member("not"));
        }
    }

    /// A schema inside a junctor.
    fn restriction(&mut self, schema: &'a Value, path: &FieldPath<'_>) {
        self.keywords(schema, path);
        for (keyword, _) in schema.entries() {
            let gives_structure = ["type", "additionalProperties", "default", "title", "description", "nullable"]
                .contains(&keyword.as_str());
            if gives_structure || keyword.starts_with("x-kubernetes-") {
                self.faults.forbidden(&path.member(keyword), "must be empty to be structural");
            }
        }
        for (name, inner) in schema["properties"].entries() {
            self.restriction(inner, &path.member("properties").key(name));
        }
        if schema["items"].is_object() {
            self.restriction(&schema["items"], &path.member("items"));
        }
        self.junctors(schema, path);
    }
}
