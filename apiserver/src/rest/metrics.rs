//! `/metrics` and the paths below it, through which every service is scraped.

use http::Response;
use http::header::HOST;
use http::request::Parts;
use kelpie_api::{Name, Status};
use kelpie_proto::metrics;
use serde_json::{Value, json};
use tonic::body::Body;

use super::reply;
use crate::bootstrap;
use crate::catalog::no_such_resource;
use crate::metrics::{AGENT, CONTROLLER_MANAGER};
use crate::server::Server;

/// The right to get this path covers those below it.
pub const PATH: &str = "/metrics";
const STORE: &str = "store";

pub async fn serve(server: &Server, below: &[Name], head: &Parts) -> Result<Response<Body>, Status> {
    let text = match below.iter().map(Name::as_str).collect::<Vec<_>>()[..] {
        [] => {
            server.limits.publish();
            metrics::text()
        }
        ["services"] => return Ok(reply::json(200, &targets(server, head).await)),
        [STORE, id] => server.link.store_metrics(id).await?,
        [AGENT, name] => server.sources.scrape(AGENT, name).await?,
        [CONTROLLER_MANAGER, name] => server.sources.scrape(CONTROLLER_MANAGER, name).await?,
        _ => return Err(no_such_resource()),
    };
    Ok(reply::bytes(200, metrics::CONTENT_TYPE, text))
}

/// In the form of Prometheus's HTTP service discovery. What is scraped through this server has the address by
/// which the caller has reached it.
async fn targets(server: &Server, head: &Parts) -> Value {
    let host = head.uri.authority().map(|it| it.as_str()).or_else(|| head.headers.get(HOST)?.to_str().ok());
    let target = |address: &str, service: &str, instance: &str, path: &str| {
        let labels = json!({"service": service, "instance": instance, "__metrics_path__": path});
        json!({"targets": [address], "labels": labels})
    };
    let apiservers = bootstrap::apiservers(&server.cache.snapshot()).into_iter().map(|address| address.to_string());
    let apiservers = apiservers.map(|address| target(&address, "apiserver", &address, PATH));
    // Without the store the rest is all the more worth scraping.
    let members = server.link.store_members().await.unwrap_or_default().members;
    let others = members.into_iter().map(|member| (STORE, member.id.to_string().into())).chain(server.sources.list());
    let others = others.map(|(service, name): (&str, Name)| {
        target(host.unwrap_or_default(), service, &name, &format!("{PATH}/{service}/{name}"))
    });
    apiservers.chain(others).collect()
}
