//! The documents that say what is served: discovery in its legacy and aggregated forms, and OpenAPI.

use std::sync::Arc;

use http::Response;
use http::header::{ACCEPT, HOST, VARY};
use http::request::Parts;
use kelpie_api::{Kind, Name, Status};
use kelpie_fields::openapi::V2_PROTOBUF;
use serde_json::{Value, json};
use tonic::body::Body;

use super::route::Document;
use super::{negotiate, reply};
use crate::catalog::{Catalog, Resource, no_such_resource, version_rank};
use crate::server::Server;
use crate::streams;
use crate::write::JSON;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// In upstream's order, which is also that of `kubectl get all`.
const FIRST_GROUPS: [&str; 6] = ["", "apps", "events.k8s.io", "autoscaling", "batch", "networking.k8s.io"];

struct Group<'a> {
    name: &'a str,
    /// The preferred one first.
    versions: Vec<Version<'a>>,
}

struct Version<'a> {
    name: &'a str,
    resources: Vec<&'a Resource>,
}

pub async fn serve(server: &Server, document: &Document, request: &Parts) -> Result<Response<Body>, Status> {
    // Linearizable, so that a kind can be found as soon as its definition's create has returned.
    let catalog = server.latest().await?.catalog.clone();
    let groups = groups(&catalog);
    let (core, named): (Vec<&Group>, Vec<&Group>) = groups.iter().partition(|group| group.name.is_empty());
    let aggregated = negotiate::wishes(&request.headers).into_iter().find_map(|wish| match (wish.kind, wish.version) {
        ("APIGroupDiscoveryList", "v2") => Some(true),
        (kind, _) => kind.is_empty().then_some(false),
    });
    let find = |name: &Name| groups.iter().find(|group| group.name == name).ok_or_else(no_such_resource);
    let body = match document {
        Document::CoreVersions if aggregated == Some(true) => return Ok(aggregate(&core)),
        Document::Groups if aggregated == Some(true) => return Ok(aggregate(&named)),
        Document::CoreVersions => {
            let host =
                request.uri.authority().map(|it| it.as_str()).or_else(|| request.headers.get(HOST)?.to_str().ok());
            json!({"kind": "APIVersions", "versions": ["v1"],
                "serverAddressByClientCIDRs": [{"clientCIDR": "0.0.0.0/0", "serverAddress": host.unwrap_or_default()}]})
        }
        Document::Groups => {
            typed("APIGroupList", json!({"groups": named.iter().map(|group| group.legacy()).collect::<Value>()}))
        }
        Document::Group(name) => typed("APIGroup", find(name)?.legacy()),
        Document::Resources { group, version } => {
            let version = find(group)?.versions.iter().find(|served| served.name == version);
            typed("APIResourceList", version.ok_or_else(no_such_resource)?.legacy())
        }
        Document::Paths => paths(&groups),
        Document::OpenApiV2 | Document::OpenApiIndex | Document::OpenApiGroup(_) => {
            return openapi(catalog.clone(), document.clone(), request).await;
        }
    };
    Ok(reply::json(200, &body))
}

async fn openapi(catalog: Arc<Catalog>, document: Document, request: &Parts) -> Result<Response<Body>, Status> {
    let accept = request.headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    let protobuf = accept.contains("proto-openapi");
    let build = move || match (document, catalog.openapi()) {
        (Document::OpenApiGroup(path), openapi) => Some(reply::bytes(200, JSON, openapi.group(&path)?.to_vec())),
        (Document::OpenApiV2, openapi) if protobuf => {
            Some(reply::bytes(200, V2_PROTOBUF, openapi.v2_protobuf().to_vec()))
        }
        (Document::OpenApiV2, openapi) => Some(reply::bytes(200, JSON, openapi.v2_json().to_vec())),
        (_, openapi) => Some(reply::bytes(200, JSON, openapi.index())),
    };
    // The first request for a document builds it, which must not hold up heartbeats.
    tokio::task::spawn_blocking(build).await.map_err(Status::internal)?.ok_or_else(no_such_resource)
}

/// Clients resolve a short or an ambiguous name by this order, so built-in groups precede custom ones,
/// and `metrics.k8s.io`, which also has `pods`, follows the core group.
fn groups(catalog: &Catalog) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    for resource in catalog.resources() {
        let Kind { group: group_name, version: version_name, .. } = &resource.kind;
        let group = find_or_add(
            &mut groups,
            |group| group.name == group_name,
            Group { name: group_name, versions: Vec::new() },
        );
        let version = Version { name: version_name, resources: Vec::new() };
        find_or_add(&mut group.versions, |version| version.name == version_name, version).resources.push(resource);
    }
    groups.sort_by_key(|group| FIRST_GROUPS.iter().position(|&first| first == group.name).unwrap_or(usize::MAX));
    for group in &mut groups {
        group.versions.sort_by_key(|version| version_rank(version.name));
        group.versions.iter_mut().for_each(|version| version.resources.sort_by_key(|resource| &resource.kind.plural));
    }
    groups
}

fn find_or_add<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, fresh: T) -> &mut T {
    let index = items.iter().position(is_it).unwrap_or_else(|| {
        items.push(fresh);
        items.len() - 1
    });
    &mut items[index]
}

fn typed(kind: &str, mut body: Value) -> Value {
    (body["kind"], body["apiVersion"]) = (json!(kind), json!("v1"));
    body
}

fn with_names(mut entry: Value, resource: &Resource) -> Value {
    for (key, names) in [("shortNames", &resource.short_names), ("categories", &resource.categories)] {
        if !names.is_empty() {
            entry[key] = json!(names);
        }
    }
    entry
}

impl Group<'_> {
    fn legacy(&self) -> Value {
        let describe =
            |version: &Version| json!({"groupVersion": version.resources[0].api_version, "version": version.name});
        let versions: Vec<Value> = self.versions.iter().map(describe).collect();
        json!({"name": self.name, "preferredVersion": versions[0], "versions": versions})
    }
}

impl Version<'_> {
    fn legacy(&self) -> Value {
        let mut entries = Vec::new();
        for resource in &self.resources {
            let Kind { plural, kind, namespaced, .. } = &resource.kind;
            let entry = |name: &str, singular: &str, verbs: &[&str]| json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verbs});
            entries.push(with_names(entry(plural, &resource.singular, resource.verbs()), resource));
            for (name, kind, verbs) in streams::subresources_of(&resource.kind) {
                entries.push(entry(&format!("{plural}/{name}"), "", verbs));
                entries.last_mut().into_iter().for_each(|entry| entry["kind"] = json!(kind));
            }
            for (name, subresource) in resource.subresources() {
                let mut entry = entry(&format!("{plural}/{name}"), "", subresource.verbs());
                if let Some(other) = subresource.kind() {
                    entry["kind"] = json!(other.kind);
                    // `kubectl drain` evicts, in place of deleting, only if it finds these.
                    if !other.group.is_empty() {
                        (entry["group"], entry["version"]) = (json!(other.group), json!(other.version));
                    }
                }
                entries.push(entry);
            }
        }
        json!({"groupVersion": self.resources[0].api_version, "resources": entries})
    }

    fn aggregated(&self) -> Value {
        let response_kind = |kind: &Kind| json!({"group": kind.group, "version": kind.version, "kind": kind.kind});
        let describe = |resource: &&Resource| {
            let subresources = resource.subresources().into_iter().map(|(name, subresource)| {
                let kind = response_kind(subresource.kind().as_ref().unwrap_or(&resource.kind));
                json!({"subresource": name, "responseKind": kind, "verbs": subresource.verbs()})
            });
            let subresources = subresources.chain(streams::subresources_of(&resource.kind).iter().map(|(name, kind, verbs)| {
                json!({"subresource": name, "responseKind": {"group": "", "version": "v1", "kind": kind}, "verbs": verbs})
            }));
            let entry = json!({
                "resource": resource.kind.plural, "responseKind": response_kind(&resource.kind),
                "scope": if resource.kind.namespaced { "Namespaced" } else { "Cluster" },
                "singularResource": resource.singular, "verbs": resource.verbs(), "subresources": subresources.collect::<Value>(),
            });
            with_names(entry, resource)
        };
        json!({"version": self.name, "resources": self.resources.iter().map(describe).collect::<Value>(), "freshness": "Current"})
    }
}

fn aggregate(groups: &[&Group]) -> Response<Body> {
    let describe = |group: &&Group| json!({"metadata": {"name": group.name}, "versions": group.versions.iter().map(Version::aggregated).collect::<Value>()});
    let items: Value = groups.iter().map(describe).collect();
    let body = json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items});
    let mut response = reply::bytes(200, AGGREGATED, body.to_string());
    response.headers_mut().insert(VARY, ACCEPT.into());
    response
}

fn paths(groups: &[Group]) -> Value {
    let fixed = ["/apis", "/healthz", "/livez", "/openapi/v2", "/openapi/v3", "/readyz", "/version"];
    let mut paths = Vec::from(fixed.map(str::to_owned));
    for group in groups {
        let root = if group.name.is_empty() { "/api".to_owned() } else { format!("/apis/{}", group.name) };
        paths.extend(group.versions.iter().map(|version| format!("{root}/{}", version.name)));
        paths.push(root);
    }
    paths.sort();
    json!({"paths": paths})
}
