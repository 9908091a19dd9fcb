//! Creating objects.

use std::fmt::Write;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, Name, Revision, Status, kinds, random_suffix};
use kelpie_fields::definition;
use kelpie_kinds::Part;
use serde_json::{Value, json};

use super::plan::Plan;
use super::{Done, Draft};
use crate::admission::Operation;
use crate::cache;

/// The copies of a write are one transaction, which every watcher takes in one piece.
pub const MAX_COPIES_PER_WRITE: u32 = 128;
/// With five more characters, a generated name still fits in a DNS label.
const MAX_PREFIX_BYTES: usize = 58;
/// There are fourteen million suffixes, so this many misses mean that nearly all are taken.
const MAX_NAME_TRIES: usize = 32;
/// What only the server sets.
const SYSTEM_FIELDS: [&str; 5] =
    ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"];

impl Plan<'_> {
    pub async fn create(&self, draft: &mut Draft) -> Result<Done, Status> {
        let schema = self.requested.schema()?;
        let mut object = self.decode(&schema, draft)?;
        self.place(&mut object)?;
        self.requested.apply_defaults(&mut object);
        schema.record_update(None, &mut object, &self.writer());
        self.insert(object, draft).await
    }

    /// Creates an object that has its defaults and its `managedFields`.
    pub async fn insert(&self, mut object: Value, draft: &mut Draft) -> Result<Done, Status> {
        let (server, resource) = (self.server, &self.resource);
        self.leave_legacy_form(&mut object, draft);
        let written = Name::new(object["metadata"]["name"].text());
        self.check_containers(&written, draft)?;
        server.admission.mutate(&self.review(Operation::Create, &written, None), Some(&mut object), draft).await?;
        self.place(&mut object)?;

        let metadata = object.member_mut("metadata");
        let names = self.names(metadata, draft)?;
        let name = &names[0];
        for field in SYSTEM_FIELDS {
            metadata.remove(field);
        }
        let stale_version =
            metadata.remove("resourceVersion").is_some_and(|version| !matches!(version.text(), "" | "0"));
        *metadata.member_mut("name") = json!(name);
        *metadata.member_mut("uid") = json!(new_uid());
        *metadata.member_mut("creationTimestamp") = json!(Time::from(self.now));
        resource.prepare_create(&mut object, self.now, &mut draft.warnings);
        let taken = draft.depend_on(&resource.table, &self.key(name));
        self.complete(Part::Main, &mut object, None, draft)?;
        server.admission.validate(&self.review(Operation::Create, name, None), Some(&object), draft).await?;
        if stale_version {
            return Err(Status::new(500, "", "resourceVersion should not be set on objects to be created"));
        }
        if let Some(taken) = taken {
            let mut status = Status::already_exists(&resource.kind, name);
            status.message.insert_str(0, if taken.terminating { "object is being deleted: " } else { "" });
            return Err(status);
        }

        if self.write.dry_run && resource.is(&kinds::CUSTOM_RESOURCE_DEFINITION) {
            super::definition::leave_unestablished(&mut object);
        }
        let (stored, shown) = self.encode(object).await?;
        let mut copies = vec![shown];
        draft.put(&resource.table, &self.key(name), stored.clone());
        for name in &names[1..] {
            let (key, copy) = (self.key(name), cache::stamp(&stored, &new_uid(), name));
            draft.depend_on(&resource.table, &key);
            draft.put(&resource.table, &key, copy.clone());
            copies.push(copy);
        }
        Ok(Done { created: names, ..self.show(201, copies, Revision(0)) })
    }

    /// From here on, a definition is handled as if it had been sent in the current form.
    pub fn leave_legacy_form(&self, object: &mut Value, draft: &mut Draft) {
        if self.requested.is_legacy_definition() {
            definition::from_v1beta1(object, &mut draft.warnings);
            self.resource.apply_defaults(object);
        }
    }

    /// The namespace and the definition must exist and stay, or their clean-up could miss the new object.
    fn check_containers(&self, name: &str, draft: &mut Draft) -> Result<(), Status> {
        let (kind, namespace) = (&self.resource.kind, &self.write.target.namespace);
        if self.resource.definition().is_some_and(|definition| definition.object.terminating) {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Status::forbidden(kind, name, why));
        }
        if !kind.namespaced {
            return Ok(());
        }
        let container = draft.depend(&kinds::NAMESPACE, "", namespace);
        if container.ok_or_else(|| Status::not_found(&kinds::NAMESPACE, namespace))?.terminating {
            let why = format!("unable to create new content in namespace {namespace} because it is being terminated");
            return Err(Status::forbidden(kind, name, why).with_cause(Cause {
                reason: Name::new_static("NamespaceTerminating"),
                message: format!("namespace {namespace} is being terminated"),
                field: "metadata.namespace".to_owned(),
            }));
        }
        Ok(())
    }

    /// The name of each copy. Generated ones are free in the snapshot; if one is taken by the time of the
    /// commit, the next plan draws again.
    fn names(&self, metadata: &Value, draft: &Draft) -> Result<Vec<Name>, Status> {
        let (written, prefix) = (metadata["name"].text(), metadata["generateName"].text());
        let count = self.write.more_copies as usize + 1;
        if !written.is_empty() || prefix.is_empty() {
            let needless = || Status::bad_request("copies need metadata.generateName, and no metadata.name");
            return if count == 1 { Ok(vec![written.into()]) } else { Err(needless()) };
        }
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
        let mut names: Vec<Name> = Vec::with_capacity(count);
        for _ in 0..count + MAX_NAME_TRIES {
            let name = Name::from([prefix, &random_suffix(fastrand::u64(..))].concat());
            if !names.contains(&name) && draft.snapshot.find(&self.resource.table, &self.key(&name)).is_none() {
                names.push(name);
            }
            if names.len() == count {
                return Ok(names);
            }
        }
        let message = format!("the server was not able to generate a unique name from {prefix:?}");
        Err(Status::new(409, "AlreadyExists", message).retry_after(1))
    }
}

/// A version 4 UUID.
pub fn new_uid() -> String {
    let bits = fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let mut uid = String::with_capacity(36);
    let _ = write!(uid, "{bits:032x}");
    for position in [8, 13, 18, 23] {
        uid.insert(position, '-');
    }
    uid
}
