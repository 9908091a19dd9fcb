//! `Control.Write`: turns a batch into the core's writes, and their outcomes into results.

use std::sync::Arc;

use bytes::Bytes;
use kelpie_api::{Key, Name, Revision, Status, kinds};
use kelpie_proto::control::write::Verb;
use kelpie_proto::control::{self, WriteRequest, WriteResponse, WriteResult};

use super::target;
use crate::access::{Attributes, User};
use crate::cache::{MAX_OBJECT_BYTES, Snapshot};
use crate::server::{Server, Target};
use crate::view::{Form, View};
use crate::write::{
    Action, Caller, DeleteOptions, Fence, Guard, JSON, MAX_COPIES_PER_WRITE, Outcome, Preconditions, Write,
};

/// How many objects one call may write, copies counted.
const MAX_OBJECTS: u64 = 100_000;
/// How many bytes of bodies the copies of one transaction may add up to.
const MAX_COPIED_BYTES: usize = 1 << 20;
/// Replies beyond this are left out, since a response that is too large would lose every result.
const MAX_RETURNED_BYTES: usize = 48 << 20;

/// The part of the response that one entry of the request, or some of its copies, will fill.
struct Place {
    copies: u32,
    return_object: bool,
    /// Set if it never reached the core.
    refusal: Option<Status>,
}

pub async fn batch(server: &Server, user: Arc<User>, request: WriteRequest) -> Result<WriteResponse, Status> {
    if request.writes.iter().map(|write| u64::from(write.copies.max(1))).sum::<u64>() > MAX_OBJECTS {
        return Err(Status::bad_request(format!("a batch may write at most {MAX_OBJECTS} objects")));
    }
    let fence =
        request.fence.map(|fence| Fence { lease: Key::new(fence.namespace, fence.name), term: Revision(fence.term) });
    let manager = kelpie_fields::manager_name(&request.field_manager, "kelpie")?;
    let caller = Caller { user, manager, controller: Some(request.controller).filter(|name| !name.is_empty()), fence };

    if let Some(Fence { lease, .. }) = &caller.fence {
        // A fence's verdict tells whether the Lease has changed, and only a candidate has a term to show.
        let target = Target::of(&kinds::LEASE, &lease.namespace, &lease.name);
        server.authorize(&caller.user, &Attributes::of("update", &target)).await?;
    }
    let (mut snapshot, mut confirmed) = (server.trusted().await?, false);
    let (mut writes, mut places) = (Vec::with_capacity(request.writes.len()), Vec::with_capacity(request.writes.len()));
    for entry in request.writes {
        let (copies, return_object) = (entry.copies.max(1), entry.return_object);
        let mut write = translate(entry);
        let allowed = |snapshot: &Snapshot, write: &Write| authorize(server, snapshot, &caller.user, write);
        if let Some(denied) = write.as_ref().ok().filter(|write| allowed(&snapshot, write).is_err()) {
            if !std::mem::replace(&mut confirmed, true) {
                snapshot = server.latest().await?;
            }
            write = allowed(&snapshot, denied).and(write);
        }
        match write {
            Err(status) => places.push(Place { copies, return_object, refusal: Some(status) }),
            Ok(write) => {
                let together = if copies == 1 { 1 } else { copies_together(server, &snapshot, &write) };
                let counts = (0..copies).step_by(together as usize).map(|done| together.min(copies - done));
                for (count, write) in counts.zip(std::iter::repeat_n(write, copies.div_ceil(together) as usize)) {
                    places.push(Place { copies: count, return_object, refusal: None });
                    writes.push(Write { more_copies: count - 1, ..write });
                }
            }
        }
    }
    let outcomes = server.write(&caller, &writes).await?;
    Ok(respond(places, writes.iter().zip(outcomes), snapshot.revision))
}

fn translate(entry: control::Write) -> Result<Write, Status> {
    if entry.body.len() > MAX_OBJECT_BYTES {
        return Err(Status::new(
            413,
            "RequestEntityTooLarge",
            format!("Request entity too large: limit is {MAX_OBJECT_BYTES}"),
        ));
    }
    let (action, content_type) = match entry.verb() {
        Verb::Unspecified => return Err(Status::bad_request("the write has no verb that this server knows")),
        Verb::Create => (Action::Create, JSON),
        Verb::Update => (Action::Update, JSON),
        Verb::MergePatch => (Action::Patch { force: false }, "application/merge-patch+json"),
        Verb::StrategicPatch => (Action::Patch { force: false }, "application/strategic-merge-patch+json"),
        Verb::Apply => (Action::Patch { force: true }, "application/apply-patch+yaml"),
        Verb::Delete => (Action::Delete(Box::new(DeleteOptions::decode(JSON, &entry.body)?)), JSON),
        Verb::ReplaceStatus => (Action::ReplaceStatus, JSON),
    };
    if entry.copies > 1 && !(matches!(action, Action::Create) && entry.subresource.is_empty()) {
        return Err(Status::bad_request("only a create can have copies"));
    }
    let mut written = target(entry.resource, &entry.namespace, &entry.name);
    written.subresource =
        if matches!(action, Action::ReplaceStatus) { Name::new_static("status") } else { entry.subresource.into() };
    let revision = |revision: u64| (revision != 0).then_some(Revision(revision));
    let guard = |guard: control::Guard| Guard {
        target: target(guard.resource, &guard.namespace, &guard.name),
        uid: guard.uid.into(),
        revision: revision(guard.revision),
    };
    Ok(Write {
        target: written,
        dry_run: matches!(&action, Action::Delete(options) if options.dry_run),
        action,
        content_type: Name::new_static(content_type),
        body: entry.body,
        preconditions: Preconditions {
            uid: (!entry.uid.is_empty()).then(|| entry.uid.into()),
            revision: revision(entry.revision),
        },
        trace: entry.trace,
        guards: entry.guards.into_iter().map(guard).collect(),
        ..Write::default()
    })
}

fn authorize(server: &Server, snapshot: &Snapshot, user: &User, write: &Write) -> Result<(), Status> {
    let guards = write.guards.iter().map(|guard| Attributes::of("get", &guard.target));
    let mut wanted = [Attributes::of(write.action.verb(), &write.target)].into_iter().chain(guards);
    wanted.try_for_each(|attributes| server.access.authorize(snapshot, user, &attributes))
}

/// How many copies can be prepared once and then stamped. Only pods can: other kinds may put their name,
/// their UID or an address of their own in the rest of the object, and so may a webhook.
fn copies_together(server: &Server, snapshot: &Snapshot, write: &Write) -> u32 {
    match write.target.resource(snapshot) {
        Ok(resource)
            if resource.is(&kinds::POD)
                && !server.admission.may_call_webhooks(snapshot, resource, &write.target.namespace) =>
        {
            (MAX_COPIED_BYTES / write.body.len().max(1)).clamp(1, MAX_COPIES_PER_WRITE as usize) as u32
        }
        _ => 1,
    }
}

fn respond<'a>(
    places: Vec<Place>,
    mut outcomes: impl Iterator<Item = (&'a Write, Outcome)>,
    revision: Revision,
) -> WriteResponse {
    let mut response = WriteResponse { results: Vec::with_capacity(places.len()), revision: revision.0, fenced: false };
    let mut room = MAX_RETURNED_BYTES;
    let mut within_room =
        |body: Bytes| room.checked_sub(body.len()).map(|left| room = left).map(|()| body).unwrap_or_default();
    for Place { copies, return_object, refusal } in places {
        let (subresource, result) = match refusal {
            Some(status) => ("", Err(status)),
            None => {
                let (write, outcome) = outcomes.next().expect("the core gives an outcome for each write");
                response.revision = response.revision.max(outcome.revision.0);
                response.fenced |= outcome.fenced;
                (write.target.subresource.as_str(), outcome.result)
            }
        };
        let result = result.map_err(|status| (status.code, Bytes::from(status.to_json().to_string())));
        response.results.extend((0..copies as usize).map(|copy| match &result {
            Err((code, body)) => {
                WriteResult { code: (*code).into(), name: String::new(), body: within_room(body.clone()) }
            }
            Ok(done) => {
                let body = return_object.then(|| View::reply(done, copy, subresource, Form::Whole).ok()).flatten();
                let name = done.created.get(copy).map(Name::to_string).unwrap_or_default();
                WriteResult { code: done.code.into(), name, body: within_room(body.unwrap_or_default()) }
            }
        }));
    }
    response
}
