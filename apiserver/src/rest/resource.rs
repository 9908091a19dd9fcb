//! The verbs on resources.

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, USER_AGENT};
use http::request::Parts;
use http::{Method, Response};
use hyper::body::Incoming;
use kelpie_api::{Cause, CauseKind, Name, Status, kinds};
use kelpie_fields::FieldValidation;
use kelpie_proto::store::Trace;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;

use super::query::{self, Query};
use super::{body, negotiate, reply, watch};
use crate::access::{Attributes, User};
use crate::cache::Object;
use crate::catalog::{Resource, no_such_method, no_such_resource};
use crate::filter::Filter;
use crate::limits::{Pool, Slot};
use crate::read::{Freshness, Page, Paging, expired_page};
use crate::server::{Server, Target};
use crate::streams;
use crate::view::{Form, View};
use crate::write::{Action, Caller, DeleteOptions, JSON, Preconditions, Write};

const APPLY: &str = "application/apply-patch+yaml";
/// How long a client may take to read a list. It is upstream's time-out for requests.
const MAX_LIST_DURATION: Duration = Duration::from_secs(60);

/// An authenticated request about a resource.
pub struct Call {
    pub server: Arc<Server>,
    pub user: Arc<User>,
    pub head: Parts,
    pub query: Query,
    pub verb: &'static str,
    /// For a list or a watch, it has the name that the filter pins.
    pub target: Target,
    pub filter: Filter,
}

impl Call {
    pub fn new(
        server: Arc<Server>,
        user: Arc<User>,
        head: Parts,
        query: Query,
        mut target: Target,
        watch: bool,
    ) -> Result<Self, Status> {
        let named = !target.name.is_empty();
        let verb = match head.method {
            Method::GET if watch || (!named && query.flag("watch")) => "watch",
            _ if watch => return Err(no_such_method()),
            Method::GET if named => "get",
            Method::GET => "list",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if named => "delete",
            Method::DELETE => "deletecollection",
            _ => return Err(no_such_method()),
        };
        let mut filter = Filter::default();
        if matches!(verb, "list" | "watch" | "deletecollection") {
            filter = Filter::parse(&target.namespace, query.text("labelSelector"), query.text("fieldSelector"))?;
            if named {
                filter.pin_name(target.name.clone());
            } else if verb != "deletecollection" {
                target.name = filter.name().cloned().unwrap_or_default();
            }
        }
        Ok(Self { server, user, head, query, verb, target, filter })
    }

    pub fn attributes(&self) -> Attributes<'_> {
        self.filter.attributes(self.verb, &self.target)
    }

    pub fn pool(&self) -> &Pool {
        let limits = &self.server.limits;
        match self.verb {
            "watch" => &limits.watches,
            verb if streams::serves(&self.target, verb) => &limits.watches,
            "list" => &limits.reads,
            _ if self.target.plural == kinds::LEASE.plural && self.target.group == kinds::LEASE.group => &limits.leases,
            "get" => &limits.reads,
            _ => &limits.writes,
        }
    }

    pub async fn dispatch(
        self,
        resource: &Resource,
        body: Incoming,
        slot: Slot,
        warnings: &mut Vec<String>,
    ) -> Result<Response<Body>, Status> {
        if streams::serves(&self.target, self.verb) {
            streams::admit(&self.server, &self.user, &self.target, &self.query).await?;
            return streams::serve(&self.server, &self.target, self.head, &self.query, slot).await;
        }
        resource.endpoint(&self.target.subresource, self.verb)?;
        if resource.kind.namespaced && self.target.namespace.is_empty() && !matches!(self.verb, "list" | "watch") {
            return Err(if self.target.name.is_empty() { no_such_method() } else { no_such_resource() });
        }
        let is_list = matches!(self.verb, "list" | "deletecollection");
        let form = negotiate::form(&self.head.headers, self.query.text("includeObject"), is_list)?;
        match self.verb {
            "get" => self.get(form).await,
            "list" => self.list(form, slot).await,
            "watch" => watch::start(self, form, slot).await,
            _ => {
                let (body, _memory) = body::receive(body, &self.server.limits.body_bytes).await?;
                let (caller, write) = (self.caller()?, self.write(body)?);
                if is_list {
                    self.delete_all(&caller, &write, form, slot).await
                } else {
                    self.commit(&caller, write, form, warnings).await
                }
            }
        }
    }

    async fn get(&self, form: Form) -> Result<Response<Body>, Status> {
        let (resource, object) = self.server.get(&self.target, self.query.freshness()?).await?;
        Ok(reply::bytes(200, JSON, View::new(resource, &self.target.subresource, form).body(&object)?))
    }

    async fn list(&self, form: Form, slot: Slot) -> Result<Response<Body>, Status> {
        let (freshness, paging) = self.query.list_options()?;
        match (self.server.list(&self.target, &self.filter, freshness, &paging).await, paging.resume) {
            (Err(status), Some(resume)) if status.code == 410 => Ok(reply::json(410, &expired_page(resume))),
            (page, _) => send_list(page?, form, slot),
        }
    }

    async fn commit(
        &self,
        caller: &Caller,
        write: Write,
        form: Form,
        warnings: &mut Vec<String>,
    ) -> Result<Response<Body>, Status> {
        let outcome = self.server.write_one(caller, write).await?;
        warnings.extend(outcome.warnings);
        let done = outcome.result?;
        Ok(reply::bytes(done.code, JSON, View::reply(&done, 0, &self.target.subresource, form)?))
    }

    async fn delete_all(
        &self,
        caller: &Caller,
        write: &Write,
        form: Form,
        slot: Slot,
    ) -> Result<Response<Body>, Status> {
        let page = self.server.list(&self.target, &self.filter, Freshness::Latest, &Paging::default()).await?;
        let delete = |object: &Arc<Object>| Write {
            target: Target { name: object.key.name.clone(), ..self.target.clone() },
            // What has taken the name since the list may not match the selector.
            preconditions: Preconditions { uid: Some(object.uid.clone()), revision: None },
            ..write.clone()
        };
        let outcomes = self.server.write(caller, &page.objects.iter().map(delete).collect::<Vec<_>>()).await?;
        let now = self.server.recent().await?;
        let remains =
            |object: &Object| now.find(&page.resource.table, &object.key).is_some_and(|it| it.uid == object.uid);
        let refusal = outcomes
            .into_iter()
            .zip(&page.objects)
            .find_map(|(outcome, object)| outcome.result.err().filter(|_| remains(object)));
        refusal.map_or_else(|| send_list(page, form, slot), Err)
    }

    fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    fn caller(&self) -> Result<Caller, Status> {
        let manager = kelpie_fields::manager_name(self.query.text("fieldManager"), self.header(USER_AGENT))?;
        Ok(Caller { user: self.user.clone(), manager, controller: None, fence: None })
    }

    /// Every service logs a trace's spans, so only an administrator can start one.
    fn trace(&self) -> Option<Trace> {
        let asked = self.head.headers.get("traceparent").and_then(|header| Trace::from_header(header.to_str().ok()?));
        asked.or_else(|| tracing::enabled!(tracing::Level::DEBUG).then(Trace::start)).filter(|_| self.user.is_master())
    }

    fn write(&self, body: bytes::Bytes) -> Result<Write, Status> {
        let query = &self.query;
        let content_type = self.header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim();
        let (action, dry_run) = match self.verb {
            "create" => (Action::Create, query.dry_run("CreateOptions")?),
            "update" => (Action::Update, query.dry_run("UpdateOptions")?),
            "patch" => {
                check_patch_options(query, content_type)?;
                (Action::Patch { force: query.flag("force") }, query.dry_run("PatchOptions")?)
            }
            _ => {
                let options =
                    if body.is_empty() { query.delete_options()? } else { DeleteOptions::decode(content_type, &body)? };
                let dry_run = query.dry_run("DeleteOptions")? || options.dry_run;
                (Action::Delete(Box::new(options)), dry_run)
            }
        };
        let validation = FieldValidation::parse(query.text("fieldValidation"))?;
        Ok(Write {
            target: self.target.clone(),
            action,
            content_type: Name::new(content_type),
            body,
            dry_run,
            validation,
            trace: self.trace(),
            ..Write::default()
        })
    }
}

fn check_patch_options(query: &Query, content_type: &str) -> Result<(), Status> {
    let cause = match content_type {
        APPLY if query.text("fieldManager").is_empty() => {
            Cause::new(CauseKind::Required, "fieldManager", None, "is required for apply patch")
        }
        APPLY => return Ok(()),
        _ if query.boolean("force").is_some() => {
            Cause::new(CauseKind::Forbidden, "force", None, "may not be specified for non-apply patch")
        }
        _ => return Ok(()),
    };
    Err(query::invalid("PatchOptions", cause))
}

fn send_list(page: Page, form: Form, slot: Slot) -> Result<Response<Body>, Status> {
    let length = View::list_bytes(&page, form);
    let mut chunks = View::list(page, form).peekable();
    let first = chunks.next().transpose()?.unwrap_or_default();
    if chunks.peek().is_none() {
        return Ok(reply::bytes(200, JSON, first));
    }
    // A long list pins its objects and its slot. The connection does not poll us while the client is not
    // reading, so it takes a task to let go of them in time.
    let unsent = Arc::new(Mutex::new(Some(([Ok(first)].into_iter().chain(chunks), slot))));
    let expiring = unsent.clone();
    let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(MAX_LIST_DURATION).await;
        expiring.lock().take();
    }));
    let mut response = reply::stream(tokio_stream::iter(std::iter::from_fn(move || {
        let _held = &expiry;
        let too_slow = || Some(Err(Status::new(504, "Timeout", "the list was not read in time")));
        unsent.lock().as_mut().map_or_else(too_slow, |(chunks, _)| chunks.next())
    })));
    // A client that is told the length reads into one buffer, and need not join the pieces.
    response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    Ok(response)
}
