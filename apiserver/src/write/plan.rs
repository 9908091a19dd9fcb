//! The start of every plan, and the steps that its verbs share.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Cause, Key, Kind, Name, Revision, Status, kinds};
use kelpie_fields::{Schema, Writer};
use kelpie_kinds::Part;
use serde_json::{Value, json};

use super::{Action, Caller, Done, Draft, Guard, Preconditions, Reply, Stored, Write};
use crate::admission::{Operation, Review};
use crate::cache::{self, Object};
use crate::catalog::{Backing, Resource, Subresource, TOKEN_REQUEST, no_such_method, schema_of};
use crate::server::Server;

pub(super) const MODIFIED: &str =
    "the object has been modified; please apply your changes to the latest version and try again";

pub(super) struct Plan<'a> {
    pub server: &'a Server,
    pub caller: &'a Caller,
    pub write: &'a Write,
    /// The version that the caller named, in which it is answered.
    pub requested: Arc<Resource>,
    /// The version whose rules apply. It differs only for the legacy form of a definition.
    pub resource: Arc<Resource>,
    pub now: Timestamp,
}

pub(super) async fn plan(server: &Server, caller: &Caller, write: &Write, draft: &mut Draft) -> Result<Done, Status> {
    let target = &write.target;
    let requested = target.resource(&draft.snapshot)?.clone();
    let subresource = requested.endpoint(&target.subresource, write.action.verb())?;
    let creates = matches!(write.action, Action::Create) && target.subresource.is_empty();
    if requested.kind.namespaced == target.namespace.is_empty() || creates != target.name.is_empty() {
        return Err(no_such_method());
    }
    let resource = match draft.snapshot.catalog.find(&target.group, "", &target.plural) {
        Some(current) if requested.is_legacy_definition() => current.clone(),
        _ => requested.clone(),
    };
    let plan = Plan { server, caller, write, requested, resource, now: Timestamp::now() };
    plan.check_fence(draft)?;
    write.guards.iter().try_for_each(|guard| plan.check_guard(guard, draft))?;
    if let Some(definition) = plan.resource.definition() {
        draft.depend(&kinds::CUSTOM_RESOURCE_DEFINITION, "", &definition.object.key.name);
    }
    // An election must be possible at the quota too.
    draft.transaction.exempt_from_quota = plan.resource.is(&kinds::LEASE);

    // Boxed, so that a plan is not as large as all the verbs together.
    match (&write.action, subresource, &plan.resource.backing) {
        (_, Subresource::Binding, _) | (_, _, Backing::Binding) => Box::pin(plan.bind(draft)).await,
        (_, Subresource::Eviction, _) => Box::pin(plan.evict(draft)).await,
        (_, Subresource::Scale, _) => Box::pin(plan.scale(draft)).await,
        (_, Subresource::Token, _) => Box::pin(plan.token(draft)).await,
        (_, _, Backing::Review) => plan.answer_review(draft),
        (Action::Create, ..) => Box::pin(plan.create(draft)).await,
        (Action::Delete(options), ..) => Box::pin(plan.delete(options, draft)).await,
        (_, Subresource::Part(part), _) => Box::pin(plan.update(part, draft)).await,
    }
}

impl Plan<'_> {
    fn check_fence(&self, draft: &mut Draft) -> Result<(), Status> {
        let Some(fence) = &self.caller.fence else { return Ok(()) };
        let lease = draft.depend(&kinds::LEASE, &fence.lease.namespace, &fence.lease.name);
        draft.fenced = lease.is_none_or(|lease| lease.revision != fence.term);
        if draft.fenced {
            return Err(self.conflict(format_args!("term {} of the Lease {} has ended", fence.term, fence.lease)));
        }
        Ok(())
    }

    fn check_guard(&self, guard: &Guard, draft: &mut Draft) -> Result<(), Status> {
        let target = &guard.target;
        let found = target.resource(&draft.snapshot).ok().cloned().and_then(|resource| {
            draft.depend_on(&resource.table, &Key::new(target.namespace.clone(), target.name.clone()))
        });
        let fault = match (found.filter(|object| object.uid == guard.uid), guard.revision) {
            (None, _) => "no longer exists",
            (Some(object), Some(revision)) if object.revision > revision => "has changed",
            (Some(object), None) if object.terminating => "is being deleted",
            _ => return Ok(()),
        };
        Err(self.conflict(format_args!("{} {:?}, on which this write depends, {fault}", target.plural, target.name)))
    }

    fn answer_review(&self, draft: &mut Draft) -> Result<Done, Status> {
        let review = self.decode(&self.resource.schema()?, draft)?;
        let answer = self.server.access.review(
            &draft.snapshot,
            &self.caller.user,
            &self.resource.kind,
            &self.write.target.namespace,
            review,
            self.now.into(),
        )?;
        Ok(Done::json(201, answer))
    }

    async fn token(&self, draft: &mut Draft) -> Result<Done, Status> {
        let mut request = self.decode(&schema_of(TOKEN_REQUEST)?, draft)?;
        let account = self.existing(self.name(), draft)?;
        self.admit_post(&TOKEN_REQUEST, self.name(), &mut request, draft).await?;
        Ok(Done::json(201, self.server.access.issue_token(&draft.snapshot, &account, request, self.now.into())?))
    }

    /// The name in the path.
    pub fn name(&self) -> &str {
        &self.write.target.name
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(self.write.target.namespace.clone(), name)
    }

    pub fn conflict(&self, why: impl std::fmt::Display) -> Status {
        Status::conflict(&self.resource.kind, self.name(), why)
    }

    pub fn writer(&self) -> Writer<'_> {
        Writer { manager: &self.caller.manager, subresource: &self.write.target.subresource, now: self.now.into() }
    }

    pub fn decode(&self, schema: &Schema, draft: &mut Draft) -> Result<Value, Status> {
        schema.decode(&self.write.content_type, &self.write.body, self.write.validation, &mut draft.warnings)
    }

    /// The target, on which the commit then depends.
    pub fn existing(&self, name: &str, draft: &mut Draft) -> Result<Arc<Object>, Status> {
        let object = draft.depend_on(&self.resource.table, &self.key(name));
        let object = object.ok_or_else(|| Status::not_found(&self.resource.kind, name))?;
        self.write.preconditions.check(&self.resource.kind, &object)?;
        Ok(object)
    }

    /// Makes the body agree with the path about the namespace and the name.
    pub fn place(&self, object: &mut Value) -> Result<(), Status> {
        let (metadata, target) = (object.member_mut("metadata"), &self.write.target);
        match metadata["namespace"].text() {
            _ if target.namespace.is_empty() => drop(metadata.remove("namespace")),
            "" => *metadata.member_mut("namespace") = json!(target.namespace),
            written if written == target.namespace => {}
            _ => {
                let message = "the namespace of the provided object does not match the namespace sent on the request";
                return Err(Status::bad_request(message));
            }
        }
        match metadata["name"].text() {
            written if target.name.is_empty() || written == target.name => Ok(()),
            "" => Err(Status::bad_request(format!(
                "the name of the object ({} based on URL) was undeterminable: name must be provided",
                target.name
            ))),
            written => Err(Status::bad_request(format!(
                "the name of the object ({written}) does not match the name on the URL ({})",
                target.name
            ))),
        }
    }

    pub fn review<'a>(&'a self, operation: Operation, name: &'a str, old: Option<&'a Value>) -> Review<'a> {
        Review {
            user: &self.caller.user,
            operation,
            resource: &self.resource,
            subresource: &self.write.target.subresource,
            kind: &self.resource.kind,
            namespace: &self.write.target.namespace,
            name,
            old,
            dry_run: self.write.dry_run,
        }
    }

    /// Both phases of admission, for a body that is posted to a subresource and not stored.
    pub async fn admit_post(&self, kind: &Kind, name: &str, body: &mut Value, draft: &mut Draft) -> Result<(), Status> {
        let review = Review { kind, ..self.review(Operation::Create, name, None) };
        self.server.admission.mutate(&review, Some(body), draft).await?;
        self.server.admission.validate(&review, Some(body), draft).await
    }

    /// Gives the object what the server allots to it, and then checks it by the rules of its kind.
    pub fn complete(&self, part: Part, new: &mut Value, old: Option<&Value>, draft: &mut Draft) -> Result<(), Status> {
        let resource = &self.resource;
        let mut causes = Vec::new();
        if resource.is(&kinds::SERVICE) && part == Part::Main {
            causes = super::service::allocate(self.server.service_range, new, old, draft)?;
        } else if resource.is(&kinds::CUSTOM_RESOURCE_DEFINITION) {
            causes = super::definition::establish(part, new, old, self.now.into(), draft);
        }
        let refused: Vec<String> = causes.iter().map(|cause| cause.field.clone()).collect();
        causes.extend(resource.validate(part, new, old).into_iter().filter(|cause| !refused.contains(&cause.field)));
        if let Some(rules) = resource.rules().filter(|_| !self.server.allow_privileged) {
            causes.extend(rules.validate_unprivileged(new, old));
        }
        valid(&resource.kind, new["metadata"]["name"].text(), causes)?;
        if let Some(rules) = resource.rules().filter(|_| part != Part::Status) {
            draft.warnings.extend(rules.warnings(new, old));
        }
        Ok(())
    }

    /// An object of the plan's version as it is stored, and as the reply shows it. They differ only if a
    /// webhook converts, which is not asked again once the write has committed.
    pub async fn encode(&self, mut object: Value) -> Result<(Bytes, Bytes), Status> {
        if let Some(converted) = self.server.convert_to_store(&self.resource, &object).await? {
            return Ok((cache::encode(&converted)?, cache::encode(&object)?));
        }
        self.resource.store(&mut object);
        cache::encode(&object).map(|stored| (stored.clone(), stored))
    }

    /// A stored object in the version that the caller named.
    pub async fn open(&self, object: &Arc<Object>) -> Result<Value, Status> {
        Ok(self.requested.open(&*self.server.converted(&self.requested, object.clone()).await?))
    }

    /// A reply that shows stored objects. If they are committed, they get the revision of that.
    pub fn show(&self, code: u16, copies: Vec<Bytes>, revision: Revision) -> Done {
        let reply = Reply::Stored(Stored { resource: self.requested.clone(), copies, revision });
        Done { code, created: Vec::new(), reply }
    }
}

impl Done {
    pub(super) fn json(code: u16, body: Value) -> Self {
        Self { code, created: Vec::new(), reply: Reply::Json(body) }
    }

    /// The reply to a binding or an eviction.
    pub(super) fn posted() -> Self {
        Self::json(201, json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}))
    }
}

impl Preconditions {
    /// Those that a body states in its metadata, or that `DeleteOptions` does.
    pub(super) fn stated(holder: &Value) -> Result<Self, Status> {
        let revision = match holder["resourceVersion"].text() {
            "" | "0" => None,
            text => Some(Revision(text.parse().map_err(|_| {
                Status::bad_request(format!("resourceVersion: Invalid value: {text:?}: must be a number"))
            })?)),
        };
        Ok(Self { uid: holder["uid"].as_str().filter(|uid| !uid.is_empty()).map(Name::new), revision })
    }

    pub(super) fn check(&self, kind: &Kind, object: &Object) -> Result<(), Status> {
        let why = match (&self.uid, self.revision) {
            (Some(uid), _) if *uid != object.uid => {
                format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {}", object.uid)
            }
            (_, Some(revision)) if revision != object.revision => MODIFIED.to_owned(),
            _ => return Ok(()),
        };
        Err(Status::conflict(kind, &object.key.name, why))
    }
}

pub(super) fn valid(kind: &Kind, name: &str, causes: Vec<Cause>) -> Result<(), Status> {
    if causes.is_empty() { Ok(()) } else { Err(Status::invalid(kind, name, causes)) }
}
