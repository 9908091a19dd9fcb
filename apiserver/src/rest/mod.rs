//! The Kubernetes REST API.

mod body;
mod discovery;
mod health;
mod metrics;
mod negotiate;
mod query;
pub mod reply;
mod resource;
mod route;
mod watch;

use std::sync::Arc;
use std::time::Instant;

use http::{Method, Request, Response};
use hyper::body::Incoming;
use kelpie_api::Status;
use tonic::body::Body;

pub use self::query::Query;
use self::resource::Call;
use self::route::Route;
use crate::access::Attributes;
use crate::catalog::{no_such_method, no_such_resource};
use crate::metrics::{REQUESTS, RESPONSES, class_of};
use crate::server::Server;

pub async fn handle(server: Arc<Server>, request: Request<Incoming>) -> Response<Body> {
    let query = Query::parse(request.uri().query().unwrap_or_default());
    let style = negotiate::style(request.headers(), &query);
    let mut warnings = Vec::new();
    let response =
        respond(server, request, query, &mut warnings).await.unwrap_or_else(|status| reply::failure(&status));
    RESPONSES.get(class_of(response.status().as_u16())).inc();
    reply::with_warnings(reply::restyle(response, style).await, warnings)
}

/// The path of every REST request.
async fn respond(
    server: Arc<Server>,
    request: Request<Incoming>,
    query: Query,
    warnings: &mut Vec<String>,
) -> Result<Response<Body>, Status> {
    let (arrived, (head, body)) = (Instant::now(), request.into_parts());
    let route = Route::parse(head.uri.path())?;
    // Probes carry no credentials, and must be answered under any load.
    if let Some(response) = health::public(&server, &route, &query).await {
        return Ok(response);
    }
    let user = server.authenticate(&head).await?;

    if let Route::Resource { target, watch } = route {
        let call = Call::new(server.clone(), user, head, query, target, watch)?;
        let slot = call.pool().enter()?;
        server.authorize(&call.user, &call.attributes()).await?;
        let resource = server.resolve(&call.target).await?;
        warnings.extend(resource.deprecation().map(str::to_owned));
        let durations = REQUESTS.get(call.verb);
        let response = call.dispatch(&resource, body, slot, warnings).await;
        durations.observe(arrived.elapsed().as_secs_f64());
        return response;
    }

    let _slot = server.limits.reads.enter()?;
    let verb = head.method.as_str().to_lowercase();
    let path = if matches!(route, Route::Metrics(_)) { metrics::PATH } else { head.uri.path() };
    server.authorize(&user, &Attributes::Path { verb: &verb, path }).await?;
    match route {
        Route::Document(document) if head.method == Method::GET => discovery::serve(&server, &document, &head).await,
        Route::Metrics(below) if head.method == Method::GET => metrics::serve(&server, &below, &head).await,
        Route::Document(_) | Route::Metrics(_) => Err(no_such_method()),
        _ => Err(no_such_resource()),
    }
}
