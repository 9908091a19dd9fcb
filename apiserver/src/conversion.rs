//! Conversion between the versions of a custom kind by its definition's webhook.
//!
//! Every other conversion is a pure function, in [`crate::catalog`]. This one must be awaited, so objects
//! pass through here first, and reach the rest of the server already in the version that it wants. Watches
//! of metadata and deletes work without it, so a broken webhook does not stop garbage collection.

use std::sync::Arc;
use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::{Name, Status};
use kelpie_kinds::metadata;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::{Connections, Location};
use crate::cache::{MAX_OBJECT_BYTES, Object};
use crate::catalog::Resource;
use crate::server::Server;
use crate::write::new_uid;

const TIMEOUT_SECONDS: u64 = 30;
const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];
/// A long list is converted in several calls, so that each reply is one that the transport takes.
const MAX_CALL_BYTES: usize = MAX_OBJECT_BYTES;

/// A definition's `spec.conversion.webhook`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Converter {
    client_config: Location,
    conversion_review_versions: Vec<Name>,
    #[serde(skip)]
    connections: Connections,
}

impl Server {
    /// Brings stored objects into the resource's version, if that takes a webhook.
    pub async fn convert(&self, resource: &Resource, objects: &mut [Arc<Object>]) -> Result<(), Status> {
        let Some(converter) = resource.converter() else { return Ok(()) };
        for part in parts(objects, &resource.api_version) {
            let values = part.iter().map(|&index| objects[index].value()).collect();
            let converted = Box::pin(converter.call(self, resource, values, &resource.api_version)).await?;
            for (index, mut value) in part.into_iter().zip(converted) {
                resource.prune(&mut value);
                objects[index] = Arc::new(Object::of(&value, objects[index].revision)?);
            }
        }
        Ok(())
    }

    pub async fn converted(&self, resource: &Resource, object: Arc<Object>) -> Result<Arc<Object>, Status> {
        let mut objects = [object];
        self.convert(resource, &mut objects).await?;
        let [object] = objects;
        Ok(object)
    }

    /// The storage version of an object of the resource's version, if that takes a webhook.
    pub async fn convert_to_store(&self, resource: &Resource, object: &Value) -> Result<Option<Value>, Status> {
        let Some((definition, converter)) = resource.definition().zip(resource.converter()) else { return Ok(None) };
        if definition.storage_api_version == resource.api_version {
            return Ok(None);
        }
        let converted = Box::pin(converter.call(self, resource, vec![object.clone()], &definition.storage_api_version));
        let mut stored = converted.await?.pop();
        stored.iter_mut().for_each(|stored| definition.prune_stored(stored));
        Ok(stored)
    }
}

impl Converter {
    /// One result for each object.
    async fn call(
        &self,
        server: &Server,
        resource: &Resource,
        objects: Vec<Value>,
        wanted: &str,
    ) -> Result<Vec<Value>, Status> {
        let exchange = async {
            let version =
                self.conversion_review_versions.iter().find(|version| REVIEW_VERSIONS.contains(&version.as_str()));
            let version = version.ok_or("it accepts no known version of ConversionReview")?;
            let mut review = json!({"apiVersion": format!("apiextensions.k8s.io/{version}"), "kind": "ConversionReview",
                "request": {"uid": new_uid(), "desiredAPIVersion": wanted}});
            review["request"]["objects"] = objects.into();
            let destination = self.client_config.resolve(&server.cache.snapshot())?;
            let posted = self.connections.post(
                &destination,
                &self.client_config.ca_bundle,
                TIMEOUT_SECONDS,
                review.to_string().into(),
            );
            let reply = posted.await.map_err(|why| format!("cannot call {}: {why}", destination.authority))?;
            let mut reply: Value =
                serde_json::from_slice(&reply).map_err(|error| format!("its reply is not JSON: {error}"))?;
            accept(&review["request"], reply.member_mut("response").take())
        };
        let outcome = tokio::time::timeout(Duration::from_secs(TIMEOUT_SECONDS), exchange).await;
        let outcome = outcome.unwrap_or_else(|_| Err(format!("no answer within {TIMEOUT_SECONDS}s")));
        outcome.map_err(|why| {
            Status::internal(format_args!("conversion webhook for {} to {wanted} failed: {why}", resource.kind))
        })
    }
}

/// The positions of the objects that are in another version, grouped by call.
fn parts(objects: &[Arc<Object>], api_version: &str) -> Vec<Vec<usize>> {
    let (mut parts, mut bytes) = (Vec::<Vec<usize>>::new(), 0);
    for (index, object) in objects.iter().enumerate().filter(|(_, object)| !object.has_api_version(api_version)) {
        bytes += object.weight();
        match parts.last_mut() {
            Some(part) if bytes <= MAX_CALL_BYTES => part.push(index),
            _ => {
                parts.push(vec![index]);
                bytes = object.weight();
            }
        }
    }
    parts
}

/// A webhook may change labels and annotations, but not which object this is, nor the rest of its metadata.
fn accept(request: &Value, mut response: Value) -> Result<Vec<Value>, String> {
    if response["uid"] != request["uid"] {
        return Err("response.uid is not that of the request".to_owned());
    }
    if response["result"]["status"] != "Success" {
        return Err(format!("response.result.status is not Success: {:.1024}", response["result"]["message"].text()));
    }
    let sent = request["objects"].items();
    let converted = response.items_mut("convertedObjects");
    if converted.len() != sent.len() {
        return Err(format!("returned {} objects, expected {}", converted.len(), sent.len()));
    }
    let restore = |(new, old): (&mut Value, &Value)| {
        let identity = |it: &Value| {
            [&it["kind"], &it["metadata"]["namespace"], &it["metadata"]["name"], &it["metadata"]["uid"]]
                .map(Value::clone)
        };
        if new["apiVersion"] != request["desiredAPIVersion"] || identity(new) != identity(old) {
            return Err("returned an object of another apiVersion, kind, name or UID".to_owned());
        }
        let mut returned = std::mem::replace(new.member_mut("metadata"), old["metadata"].clone());
        for key in ["labels", "annotations"] {
            let map = returned.remove(key).filter(|map| !map.is_null());
            if map.as_ref().is_some_and(|map| !map.is_object() || map.entries().any(|(_, value)| !value.is_string())) {
                return Err(format!("returned metadata.{key} that are not a map of strings"));
            }
            new["metadata"].remove(key);
            new["metadata"].object_mut().extend(map.map(|map| (key.to_owned(), map)));
        }
        match metadata::validate_update(new, old).first() {
            Some(cause) => Err(format!("returned invalid {}: {}", cause.field, cause.message)),
            None => Ok(new.take()),
        }
    };
    converted.iter_mut().zip(sent).map(restore).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_cannot_swap_an_object_or_its_metadata() {
        let object =
            |version: &str, metadata: Value| json!({"apiVersion": version, "kind": "Orange", "metadata": metadata});
        let request = json!({"uid": "r", "desiredAPIVersion": "a.b/v2", "objects": [object("a.b/v1", json!({"name": "x", "generation": 1}))]});
        let answer = |objects: Value| {
            accept(&request, json!({"uid": "r", "result": {"status": "Success"}, "convertedObjects": objects}))
        };

        let relabelled =
            answer(json!([object("a.b/v2", json!({"name": "x", "finalizers": ["a/b"], "labels": {"k": "v"}}))]));
        assert_eq!(relabelled, Ok(vec![object("a.b/v2", json!({"name": "x", "generation": 1, "labels": {"k": "v"}}))]));
        for bad in [
            json!([]),
            json!([7]),
            json!([object("a.b/v1", json!({"name": "x"}))]),
            json!([object("a.b/v2", json!({"name": "y"}))]),
            json!([object("a.b/v2", json!({"name": "x", "labels": {"k": 1}}))]),
            json!([object("a.b/v2", json!({"name": "x", "labels": {"not a key": "v"}}))]),
        ] {
            assert!(answer(bad.clone()).is_err(), "{bad}");
        }
        assert!(accept(&request, json!({"uid": "r", "result": {"status": "Failure"}})).is_err());
    }
}
