//! OpenAPI v2, derived from v3, and its protobuf form, which is the only one that Go clients read.

use kelpie_api::json::Json;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Map, Value, json};

use super::schemas::REFERENCE_PREFIX;

/// Adds the paths and schemas of a v3 document to a v2 one.
pub fn add(document: &mut Value, paths: Map<String, Value>, schemas: Map<String, Value>) {
    for (path, mut item) in paths {
        for (key, value) in item.object_mut() {
            if key == "parameters" { downgrade_parameters(value) } else { downgrade_operation(value) }
        }
        document["paths"][path] = item;
    }
    for (name, mut schema) in schemas {
        // Quantities and the like: v2 cannot say "or", and clients accept a number for a string.
        if name.starts_with("io.k8s.apimachinery.") && schema.get("oneOf").is_some() {
            schema["type"] = "string".into();
        }
        downgrade_schema(&mut schema);
        document["definitions"][name] = schema;
    }
}

fn downgrade_parameters(parameters: &mut Value) {
    for parameter in parameters.as_array_mut().into_iter().flatten() {
        parameter["type"] = parameter.remove("schema").unwrap_or_default()["type"].take();
    }
}

fn downgrade_operation(operation: &mut Value) {
    let schema_in = |content: &Value| {
        let mut schema = content.entries().next().map(|(_, media)| media["schema"].clone()).unwrap_or_default();
        downgrade_schema(&mut schema);
        schema
    };
    downgrade_parameters(&mut operation["parameters"]);
    if let (Some(body), Value::Array(parameters)) = (operation.remove("requestBody"), &mut operation["parameters"]) {
        let schema = schema_in(&body["content"]);
        parameters.push(json!({"name": "body", "in": "body", "required": body["required"], "schema": schema}));
        operation["consumes"] = body["content"].entries().map(|(media_type, _)| media_type.as_str()).collect();
    }
    for response in operation["responses"].object_mut().values_mut() {
        response["schema"] = schema_in(&response.remove("content").unwrap_or_default());
    }
}

/// Drops what v2 cannot say, so that a client's own validation never refuses what the server would take.
fn downgrade_schema(schema: &mut Value) {
    if let Some(target) = schema["allOf"][0].get("$ref").or(schema.get("$ref")) {
        schema["$ref"] = target.text().replace(REFERENCE_PREFIX, "#/definitions/").into();
    }
    let nullable = schema["properties"].entries().filter(|(_, inner)| inner["nullable"].is_true());
    let nullable: foldhash::HashSet<String> = nullable.map(|(name, _)| name.clone()).collect();
    let is_open = schema["nullable"].is_true() || schema["x-kubernetes-preserve-unknown-fields"].is_true();
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|keyword, inner| {
        match (keyword.as_str(), inner) {
            ("allOf" | "anyOf" | "oneOf" | "not" | "nullable" | "default", _) => return false,
            ("type" | "properties" | "items" | "additionalProperties" | "required", _) if is_open => return false,
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(downgrade_schema),
            ("items" | "additionalProperties", inner) => downgrade_schema(inner),
            ("required", Value::Array(names)) => {
                names.retain(|name| !nullable.contains(name.text()));
                return !names.is_empty();
            }
            _ => {}
        }
        true
    });
}

/// A message of gnostic's `openapi.v2` package. Only what clients read is written.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn bytes(mut self, number: u32, bytes: &[u8]) -> Self {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.len() as u64, &mut self.0);
        self.0.extend(bytes);
        self
    }

    fn text(self, number: u32, value: &Value) -> Self {
        if value.text().is_empty() { self } else { self.bytes(number, value.text().as_bytes()) }
    }

    fn texts(self, number: u32, values: &Value) -> Self {
        values.items().iter().fold(self, |message, value| message.text(number, value))
    }

    /// Zero or more messages in one field.
    fn each(self, number: u32, inner: impl IntoIterator<Item = Self>) -> Self {
        inner.into_iter().fold(self, |message, inner| message.bytes(number, &inner.0))
    }

    /// The `x-` members of an object.
    fn extensions(self, number: u32, object: &Value) -> Self {
        let extensions = object.entries().filter(|(name, _)| name.starts_with("x-"));
        self.each(number, extensions.map(|(name, value)| named(name, any(value))))
    }

    /// A message whose only field is this one.
    fn within(self, number: u32) -> Self {
        Self::default().bytes(number, &self.0)
    }
}

fn named(name: &str, value: Message) -> Message {
    Message::default().bytes(1, name.as_bytes()).bytes(2, &value.0)
}

/// An arbitrary value, which travels as YAML.
fn any(value: &Value) -> Message {
    Message::default().bytes(2, value.to_string().as_bytes())
}

pub fn to_protobuf(document: &Value) -> Vec<u8> {
    let info = Message::default().text(1, &document["info"]["title"]).text(2, &document["info"]["version"]);
    let paths =
        Message::default().each(2, document["paths"].entries().map(|(path, item)| named(path, path_item(item))));
    let definitions = named_schemas(&document["definitions"]);
    Message::default().text(1, &document["swagger"]).each(2, [info]).each(8, [paths]).each(9, [definitions]).0
}

fn path_item(item: &Value) -> Message {
    let methods = [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")];
    methods
        .into_iter()
        .fold(Message::default(), |message, (number, method)| message.each(number, item.get(method).map(operation)))
}

fn operation(operation: &Value) -> Message {
    let in_query = operation["parameters"].items().iter().filter(|parameter| parameter["in"] == "query");
    let parameters = in_query.map(|parameter| {
        let query =
            Message::default().text(2, &parameter["in"]).text(4, &parameter["name"]).text(6, &parameter["type"]);
        // A query parameter is one case of a non-body parameter, of a parameter, of a list item.
        query.within(3).within(2).within(1)
    });
    let message = Message::default().text(5, &operation["operationId"]).texts(7, &operation["consumes"]);
    message.each(8, parameters).extensions(13, operation)
}

fn named_schemas(schemas: &Value) -> Message {
    Message::default().each(1, schemas.entries().map(|(name, inner)| named(name, schema(inner))))
}

fn schema(keywords: &Value) -> Message {
    let inner = |keyword| keywords.get(keyword).filter(|inner| inner.is_object()).map(|inner| schema(inner).within(1));
    Message::default()
        .text(1, &keywords["$ref"])
        .text(2, &keywords["format"])
        .text(4, &keywords["description"])
        .texts(19, &keywords["required"])
        .each(20, keywords["enum"].items().iter().map(any))
        .each(21, inner("additionalProperties"))
        .each(22, keywords.get("type").map(|name| Message::default().text(1, name)))
        .each(23, inner("items"))
        .each(25, keywords.get("properties").map(named_schemas))
        .extensions(31, keywords)
}
