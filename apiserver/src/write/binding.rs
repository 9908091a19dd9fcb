//! Binding a pod to a node. Every pod passes here, so its spec is copied and never parsed.

use std::collections::BTreeMap;

use bytes::Bytes;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Kind, Status, kinds};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::condition::set_condition;
use super::plan::{Plan, valid};
use super::{Done, Draft, Preconditions};
use crate::cache::{Object, TableName};
use crate::catalog::{BINDING, schema_of};

#[derive(Deserialize)]
struct Pod<'a> {
    metadata: Value,
    #[serde(borrow)]
    spec: BTreeMap<&'a str, &'a RawValue>,
    #[serde(default)]
    status: Value,
}

impl Plan<'_> {
    pub async fn bind(&self, draft: &mut Draft) -> Result<Done, Status> {
        let mut binding = self.decode(&schema_of(BINDING)?, draft)?;
        if binding["metadata"]["name"].text().is_empty() {
            *binding.member_mut("metadata").member_mut("name") = json!(self.name());
        }
        self.place(&mut binding)?;
        let name = binding["metadata"]["name"].text().to_owned();
        valid(&BINDING, &name, kelpie_kinds::validate_binding(&binding))?;
        let current = draft.depend(&kinds::POD, &self.write.target.namespace, &name);
        let current = current.ok_or_else(|| Status::not_found(&kinds::POD, &name))?;
        self.write.preconditions.check(&kinds::POD, &current)?;
        Preconditions::stated(&binding["metadata"])?.check(&kinds::POD, &current)?;
        self.admit_post(&BINDING, &name, &mut binding, draft).await?;

        draft.put(&TableName::of(&kinds::POD), &current.key, bound(&current, &binding, self.now.into())?);
        Ok(Done::posted())
    }
}

/// The stored form of the pod once it is bound.
fn bound(current: &Object, binding: &Value, now: Time) -> Result<Bytes, Status> {
    let node = to_raw_value(&binding["target"]["name"]).map_err(Status::internal)?;
    let Pod { metadata, mut spec, status } =
        current.project().ok_or_else(|| Status::internal("the pod has no spec"))?;
    let refuse = |why: &str| {
        let (kind, name) = (Kind { plural: "pods/binding".into(), ..kinds::POD }, &current.key.name);
        Err(Status::conflict(&kind, name, format_args!("pod {name} {why}")))
    };
    if current.terminating {
        return refuse("is being deleted, cannot be assigned to a host");
    } else if !current.node.is_empty() {
        return refuse(&format!("is already assigned to node {:?}", current.node));
    } else if spec.contains_key("schedulingGates") {
        return refuse("has non-empty .spec.schedulingGates");
    }
    spec.insert("nodeName", &node);

    let mut pod = json!({"kind": "Pod", "apiVersion": "v1"});
    (pod["metadata"], pod["status"]) = (metadata, status);
    for map in ["annotations", "labels"] {
        for (key, value) in binding["metadata"][map].entries() {
            *pod.member_mut("metadata").member_mut(map).member_mut(key) = value.clone();
        }
    }
    pod["status"].remove("nominatedNodeName");
    set_condition(&mut pod, json!({"type": "PodScheduled", "status": "True", "lastProbeTime": null}), now);
    current.encode_with_spec(&pod, &serde_json::to_vec(&spec).map_err(Status::internal)?)
}

#[cfg(test)]
mod tests {
    use kelpie_api::Revision;

    use super::*;
    use crate::cache::encode;

    /// Otherwise the next update that changes nothing would look like a change.
    #[test]
    fn a_bound_pod_is_stored_byte_for_byte_as_any_other_write_would_store_it() {
        let (binding, now) =
            (json!({"metadata": {"annotations": {"by": "me"}}, "target": {"name": "n1"}}), Time::from_unix(0));
        let mut pod = json!({"kind": "Pod", "apiVersion": "v1", "metadata": {"name": "p", "managedFields": [{"manager": "m"}]},
            "spec": {"containers": [{"name": "c"}], "priority": 0}, "status": {"phase": "Pending", "nominatedNodeName": "n2"}});
        let stored = bound(&Object::of(&pod, Revision(1)).unwrap(), &binding, now).unwrap();

        (pod["spec"]["nodeName"], pod["metadata"]["annotations"]) = (json!("n1"), json!({"by": "me"}));
        pod["status"] = json!({"phase": "Pending", "conditions": [
            {"type": "PodScheduled", "status": "True", "lastProbeTime": null, "lastTransitionTime": now}]});
        assert_eq!(stored, encode(&pod).unwrap());
        assert_eq!(bound(&Object::of(&pod, Revision(2)).unwrap(), &binding, now).unwrap_err().code, 409);
    }
}
