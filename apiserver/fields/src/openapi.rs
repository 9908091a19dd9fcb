//! OpenAPI documents, built when first asked for.
//!
//! kubectl needs more of them than their schemas: `explain` finds a kind through its paths, and `apply`
//! leaves validation to the server, and trusts the merge keys, only if the PATCH operation says so.

mod paths;
mod schemas;
mod v2;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use kelpie_api::Kind;
use serde_json::{Map, Value, json};

use self::schemas::Schemas;
use crate::Schema;
use crate::schema::Form;

/// The `Content-Type` of [`OpenApi::v2_protobuf`]. Clients ask with `@` for the last dot, but cannot read that.
pub const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// Something that the server serves.
pub struct Resource {
    pub kind: Kind,
    pub schema: Schema,
    pub verbs: Vec<String>,
    /// Each with the schema of its own body.
    pub subresources: Vec<(String, Schema)>,
}

/// The documents for one set of resources.
pub struct OpenApi {
    groups: BTreeMap<String, Group>,
    v2_json: OnceLock<Vec<u8>>,
    v2_protobuf: OnceLock<Vec<u8>>,
}

#[derive(Default)]
struct Group {
    resources: Vec<Resource>,
    hash: OnceLock<u64>,
    document: OnceLock<Vec<u8>>,
}

impl OpenApi {
    pub fn new(resources: Vec<Resource>) -> Self {
        let mut groups: BTreeMap<String, Group> = BTreeMap::new();
        for resource in resources {
            groups.entry(paths::prefix(&resource.kind)).or_default().resources.push(resource);
        }
        Self { groups, v2_json: OnceLock::new(), v2_protobuf: OnceLock::new() }
    }

    /// The body of `/openapi/v3`.
    pub fn index(&self) -> Vec<u8> {
        let link = |path, hash: u64| json!({"serverRelativeURL": format!("/openapi/v3/{path}?hash={hash:016X}")});
        let paths: Value = self.groups.iter().map(|(path, group)| (path, link(path, group.hash()))).collect();
        json!({"paths": paths}).to_string().into()
    }

    /// The v3 document at a path such as `apis/apps/v1`.
    pub fn group(&self, path: &str) -> Option<&[u8]> {
        let group = self.groups.get(path)?;
        Some(group.document.get_or_init(|| {
            let (paths, schemas) = describe(&group.resources);
            let mut document = json!({"openapi": "3.0.0", "info": info()});
            (document["paths"], document["components"]["schemas"]) = (paths.into(), schemas.into());
            document.to_string().into()
        }))
    }

    pub fn v2_json(&self) -> &[u8] {
        self.v2_json.get_or_init(|| self.v2().to_string().into())
    }

    pub fn v2_protobuf(&self) -> &[u8] {
        self.v2_protobuf.get_or_init(|| v2::to_protobuf(&self.v2()))
    }

    fn v2(&self) -> Value {
        let mut document = json!({"swagger": "2.0", "info": info(), "paths": {}, "definitions": {}});
        for group in self.groups.values() {
            let (paths, schemas) = describe(&group.resources);
            v2::add(&mut document, paths, schemas);
        }
        document
    }
}

impl Group {
    /// Changes whenever the document does, without building it: clients cache each address for ever.
    fn hash(&self) -> u64 {
        *self.hash.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            env!("CARGO_PKG_VERSION").hash(&mut hasher);
            for resource in &self.resources {
                (&resource.kind, &resource.verbs).hash(&mut hasher);
                resource.subresources.iter().for_each(|(name, _)| name.hash(&mut hasher));
                if let Form::Custom(custom) = &resource.schema.form {
                    custom.source.hash(&mut hasher);
                }
            }
            hasher.finish()
        })
    }
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": "1.34"})
}

/// The v3 paths of some resources, and the schemas that they refer to.
fn describe(resources: &[Resource]) -> (Map<String, Value>, Map<String, Value>) {
    let (mut paths, mut schemas) = (Map::new(), Schemas::default());
    for resource in resources {
        paths::add(resource, &mut paths, &mut schemas);
    }
    (paths, schemas.into_map())
}
