//! The paths that need no credentials: health and version.

use std::time::Duration;

use http::Response;
use serde_json::json;
use tonic::body::Body;

use super::query::Query;
use super::reply;
use super::route::Route;
use crate::server::Server;

const TEXT: &str = "text/plain; charset=utf-8";
/// Shorter than the time-outs of load balancers' probes, so that they hear the reason.
const STORE_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn public(server: &Server, route: &Route, query: &Query) -> Option<Response<Body>> {
    match route {
        Route::Health(probe, only) => Some(health(server, probe, only.as_deref(), query).await),
        Route::Version => Some(version()),
        _ => None,
    }
}

async fn health(server: &Server, probe: &str, only: Option<&str>, query: &Query) -> Response<Body> {
    // A restart would not bring the store back, so liveness does not depend on it.
    let checks: &[&str] =
        if probe == "livez" { &["ping"] } else { &["ping", "cache", "bootstrap", "store", "shutdown"] };
    if only.is_some_and(|only| !checks.contains(&only)) {
        return reply::bytes(404, TEXT, "404 page not found\n");
    }
    let (mut report, mut healthy) = (String::new(), true);
    for &check in checks.iter().filter(|&&check| only.is_none_or(|only| only == check)) {
        let outcome = match check {
            _ if query.all("exclude").any(|excluded| excluded == check) => Ok("excluded: ok"),
            "cache" if !server.cache.is_loaded() => Err("not yet loaded from the store"),
            "bootstrap" if !server.bootstrapped.is_cancelled() => Err("the built-in objects do not yet exist"),
            "store" if !server.cache.is_loaded() || !store_answers(server).await => Err("no quorum answers"),
            "shutdown" if server.stop.is_cancelled() => Err("the server is stopping"),
            _ => Ok("ok"),
        };
        healthy &= outcome.is_ok();
        report += &outcome.map_or_else(|why| format!("[-]{check} failed: {why}\n"), |ok| format!("[+]{check} {ok}\n"));
    }
    match healthy {
        false => reply::bytes(500, TEXT, format!("{report}{probe} check failed\n")),
        true if query.boolean("verbose").is_some() => {
            reply::bytes(200, TEXT, format!("{report}{probe} check passed\n"))
        }
        true => reply::bytes(200, TEXT, "ok"),
    }
}

async fn store_answers(server: &Server) -> bool {
    tokio::time::timeout(STORE_CHECK_TIMEOUT, server.latest()).await.is_ok_and(|latest| latest.is_ok())
}

/// Charts compare `gitVersion` with ranges, so Kelpie's own version goes after a `+`, where they ignore it.
/// The Python client needs every field.
fn version() -> Response<Body> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let version = json!({
        "major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "34",
        "minCompatibilityMajor": "1", "minCompatibilityMinor": "33",
        "gitVersion": concat!("v1.34.0+kelpie.", env!("CARGO_PKG_VERSION")),
        "gitCommit": "", "gitTreeState": "", "buildDate": "1970-01-01T00:00:00Z",
        "goVersion": "", "compiler": "rustc", "platform": format!("linux/{architecture}"),
    });
    reply::json(200, &version)
}
