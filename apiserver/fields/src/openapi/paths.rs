//! The `paths` of a v3 document.

use kelpie_api::Kind;
use kelpie_api::json::Json;
use serde_json::{Map, Value, json};

use super::Resource;
use super::schemas::{GROUP_VERSION_KIND, Schemas, group_version_kind};
use crate::Schema;

/// `api/v1` or `apis/apps/v1`.
pub fn prefix(kind: &Kind) -> String {
    format!("{}/{}", if kind.group.is_empty() { "api" } else { "apis" }, kind.api_version())
}

pub fn add(resource: &Resource, paths: &mut Map<String, Value>, schemas: &mut Schemas) {
    let Resource { kind, schema, .. } = resource;
    let (prefix, plural) = (prefix(kind), &kind.plural);
    let everywhere = format!("/{prefix}/{plural}");
    let collection =
        if kind.namespaced { format!("/{prefix}/namespaces/{{namespace}}/{plural}") } else { everywhere.clone() };
    let one = format!("{collection}/{{name}}");
    let scope = if kind.namespaced { "Namespaced" } else { "" };
    let subject = format!("{}{scope}{}", capitalised(&kind.api_version()), kind.kind);

    let mut add = |path: &str, verb: &str, schema: &Schema, subject: &str| {
        if let Some((method, operation)) = operation(verb, schema, subject, schemas) {
            *paths.entry(path).or_insert_with(|| path_item(path)).member_mut(method) = operation;
        }
    };
    for verb in &resource.verbs {
        let is_for_many = matches!(verb.as_str(), "list" | "create" | "deletecollection");
        add(if is_for_many { &collection } else { &one }, verb, schema, &subject);
        if verb == "list" && kind.namespaced {
            add(&everywhere, verb, schema, &format!("{}ForAllNamespaces", subject.replacen(scope, "", 1)));
        }
    }
    for (name, schema) in &resource.subresources {
        let verbs: &[&str] = match name.as_str() {
            "binding" | "eviction" | "token" => &["create"],
            "finalize" => &["update"],
            "log" | "exec" | "attach" | "portforward" | "proxy" => &[],
            _ => &["get", "update", "patch"],
        };
        for verb in verbs {
            add(&format!("{one}/{name}"), verb, schema, &format!("{subject}{}", capitalised(name)));
        }
    }
}

/// `AppsV1`, for `apps/v1`.
fn capitalised(text: &str) -> String {
    let words = text.split(['.', '/', '-']).filter_map(|word| word.split_at_checked(1));
    words.map(|(first, rest)| first.to_uppercase() + rest).collect()
}

fn path_item(path: &str) -> Value {
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    json!({"parameters": names.map(parameter).collect::<Value>()})
}

/// The HTTP method of a verb, and its description. A watch is a list with a parameter.
fn operation(verb: &str, of: &Schema, subject: &str, schemas: &mut Schemas) -> Option<(&'static str, Value)> {
    const WRITE: &[&str] = &["dryRun", "fieldManager", "fieldValidation"];
    const DELETE: &[&str] = &["dryRun", "gracePeriodSeconds", "propagationPolicy"];
    const SELECT: &[&str] = &["labelSelector", "fieldSelector"];
    const PAGE: &[&str] = &["limit", "continue", "resourceVersion", "resourceVersionMatch"];
    const WATCH: &[&str] = &["watch", "allowWatchBookmarks", "sendInitialEvents", "timeoutSeconds"];
    let (method, action, name, parameters): (_, _, _, &[&[&str]]) = match verb {
        "get" => ("get", "get", "read", &[]),
        "list" => ("get", "list", "list", &[SELECT, PAGE, WATCH]),
        "create" => ("post", "post", "create", &[WRITE]),
        "update" => ("put", "put", "replace", &[WRITE]),
        "patch" => ("patch", "patch", "patch", &[WRITE, &["force"]]),
        "delete" => ("delete", "delete", "delete", &[DELETE]),
        "deletecollection" => ("delete", "deletecollection", "deleteCollection", &[SELECT, DELETE]),
        _ => return None,
    };
    let content = |types: &[&str], schema: Value| -> Value {
        types.iter().map(|media_type| (*media_type, json!({"schema": schema}))).collect()
    };
    let reply = match action {
        "list" => schemas.list(of),
        "delete" | "deletecollection" => schemas.meta("Status"),
        _ => schemas.object(of),
    };
    let code = if method == "post" { "201" } else { "200" };
    let mut operation = json!({
        "operationId": format!("{name}{subject}"),
        "parameters": parameters.concat().into_iter().map(query_parameter).collect::<Value>(),
        "responses": {code: {"description": "OK", "content": content(&["application/json"], reply)}},
        "x-kubernetes-action": action,
        GROUP_VERSION_KIND: group_version_kind(&of.api_version, &of.kind),
    });
    let body = match method {
        "post" | "put" => content(of.media_types(), schemas.object(of)),
        "patch" => content(&advertised_patch_types(of), json!({"type": "object"})),
        "delete" => content(of.media_types(), schemas.meta("DeleteOptions")),
        _ => return Some((method, operation)),
    };
    operation["requestBody"] = json!({"content": body, "required": method != "delete"});
    Some((method, operation))
}

/// kubectl cannot compute a strategic patch through a map of structs, which the old form of a definition has
/// outside any list. It would print its failures before falling back to a merge patch.
fn advertised_patch_types(of: &Schema) -> Vec<&'static str> {
    let is_old_definition = of.api_version == "apiextensions.k8s.io/v1beta1";
    of.patch_types().iter().copied().filter(|name| !(is_old_definition && name.contains("strategic"))).collect()
}

fn query_parameter(name: &str) -> Value {
    let json_type = match name {
        "force" | "watch" | "allowWatchBookmarks" | "sendInitialEvents" => "boolean",
        "limit" | "timeoutSeconds" | "gracePeriodSeconds" => "integer",
        _ => "string",
    };
    json!({"name": name, "in": "query", "schema": {"type": json_type}})
}
