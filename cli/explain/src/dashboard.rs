//! The dashboard's web server: a page from the binary, and the three answers that the page asks for again and again.

mod gate;
mod mirror;
mod overview;
mod panels;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::gate::Gate;
use self::mirror::Mirror;
use self::overview::Overview;
use crate::{Cluster, Error, Target};

/// A browser opens six. Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// An idle connection is closed after this long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a failure to accept, as when files have run out, from being repeated in a tight loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("main.js", SCRIPT, include_str!("../page/main.js")),
    ("api.js", SCRIPT, include_str!("../page/api.js")),
    ("dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("overview.js", SCRIPT, include_str!("../page/overview.js")),
    ("pulse.js", SCRIPT, include_str!("../page/pulse.js")),
    ("detail.js", SCRIPT, include_str!("../page/detail.js")),
];

/// The page can load nothing from elsewhere, and a string can never become markup in it.
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

type Reply = Response<Full<Bytes>>;

/// A dashboard that has its port, and has not begun to serve.
pub struct Dashboard {
    listener: TcpListener,
    address: SocketAddr,
}

struct Site {
    gate: Gate,
    mirror: Mirror,
}

impl Dashboard {
    /// On loopback. Port 0 picks a free one.
    pub async fn bind(port: u16) -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// Serves for ever, through any outage of the cluster.
    ///
    /// It shows `namespace`, or else all namespaces if the caller may watch their pods, or else `home`.
    /// `announce` is given a link that works once, and a new one each time that a link has been used.
    pub async fn serve(
        self,
        cluster: Cluster,
        namespace: Option<String>,
        home: String,
        announce: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Infallible, Error> {
        let mirror = Mirror::new(cluster, namespace, home).await?;
        let address = self.address;
        let gate = Gate::new(Box::new(move |token| announce(&format!("http://{address}/?token={token}"))));
        let site = Arc::new(Site { gate, mirror });
        tokio::select! {
            never = site.mirror.follow() => Ok(never),
            never = self.accept(&site) => Ok(never),
        }
    }

    async fn accept(&self, site: &Arc<Site>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let site = site.clone();
            let service = hyper::service::service_fn(move |request: Request<_>| {
                let (site, (request, _)) = (site.clone(), request.into_parts());
                async move {
                    let mut reply = site.answer(&request).await;
                    reply.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
                    Ok::<_, Infallible>(reply)
                }
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
            connections.spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    }
}

impl Site {
    async fn answer(&self, request: &Parts) -> Reply {
        if request.method != Method::GET {
            let mut reply = text(StatusCode::METHOD_NOT_ALLOWED, "The dashboard is read-only.");
            reply.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET"));
            return reply;
        }
        let query: HashMap<_, _> = form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes()).collect();
        let parameter = |name: &str| query.get(name).map_or("", |value| value.as_ref());
        match self.gate.admit(request, parameter("token")) {
            Err(reply) => *reply,
            Ok("overview") => match self.mirror.world() {
                Some((stamp, world)) if stamp != parameter("seen") => {
                    json(&Overview::new(&world, stamp, parameter("filter")))
                }
                _ => text(StatusCode::NO_CONTENT, ""),
            },
            Ok("pulse") => json(&panels::pulse(&self.mirror).await),
            Ok("object") => {
                let target = Target::parse(parameter("target"), parameter("namespace"));
                json(&panels::detail(&self.mirror, target).await)
            }
            Ok(path) => match FILES.iter().find(|(name, ..)| *name == path) {
                Some((_, content_type, content)) => reply(StatusCode::OK, content_type, *content),
                None => text(StatusCode::NOT_FOUND, "There is no such page."),
            },
        }
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

fn text(status: StatusCode, message: &'static str) -> Reply {
    reply(status, "text/plain; charset=utf-8", message)
}

fn json(answer: &impl Serialize) -> Reply {
    reply(StatusCode::OK, "application/json", serde_json::to_vec(answer).expect("every key is a string"))
}
