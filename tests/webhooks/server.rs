//! A webhook on loopback. The path of a call says how it answers.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use kelpie_api::json::Json;
use kelpie_proto::pki::Authority;
use kelpie_proto::{ClientAuth, Credentials};
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::harness::Api;

type Calls = Arc<Mutex<Vec<(String, Value)>>>;

pub struct Server {
    pub port: u16,
    pub ca_bundle: String,
    calls: Calls,
    _stop: DropGuard,
}

impl Server {
    /// Its certificate, from a CA of its own, is for 127.0.0.1 and for the Service `hook`.
    pub fn start(api: &Api) -> Self {
        let hosts = ["127.0.0.1", "hook.default.svc"].map(str::to_owned);
        Self::with(api, Authority::generate().unwrap().issue("hook", None, &hosts).unwrap())
    }

    /// With a certificate as `openssl req -x509` makes one: a CA's, that serves as its own.
    pub fn self_signed(api: &Api, host: &str) -> Self {
        let (key, mut params) =
            (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::new([host.to_owned()]).unwrap());
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let pem = params.self_signed(&key).unwrap().pem();
        Self::with(
            api,
            Credentials { ca_pem: pem.clone(), certificate_pem: pem, key_pem: key.serialize_pem(), file: None },
        )
    }

    fn with(api: &Api, credentials: Credentials) -> Self {
        let (calls, stop) = (Calls::default(), CancellationToken::new());
        let recorded = calls.clone();
        let service = tower::service_fn(move |request| serve(request, recorded.clone()));
        let port = api.block_on(async {
            let listener = kelpie_proto::listen(([127, 0, 0, 1], 0).into()).await.unwrap();
            let (port, tls) =
                (listener.local_addr().unwrap().port(), credentials.server_config(ClientAuth::Optional).unwrap());
            tokio::spawn(kelpie_proto::serve(listener, tls, service, stop.clone()));
            port
        });
        Self { port, ca_bundle: BASE64_STANDARD.encode(credentials.ca_pem), calls, _stop: stop.drop_guard() }
    }

    /// The path and the request of each call since the last time that this was asked.
    pub fn take_calls(&self) -> Vec<(String, Value)> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

async fn serve(call: Request<Incoming>, calls: Calls) -> Result<Response<Full<Bytes>>, Infallible> {
    let path = call.uri().path()[1..].to_owned();
    let mut review: Value = serde_json::from_slice(&call.into_body().collect().await.unwrap().to_bytes()).unwrap();
    let request = review["request"].take();
    calls.lock().unwrap().push((path.clone(), request.clone()));
    let raw = |code: u16, body: String| Ok(Response::builder().status(code).body(body.into()).unwrap());
    if path == "convert" {
        let objects: Value =
            request["objects"].items().iter().map(|object| convert(object, &request["desiredAPIVersion"])).collect();
        review["response"] =
            json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
        return raw(200, review.to_string());
    }
    let patch = |patch: Value| json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())});
    let add = |path: &str, value: Value| patch(json!([{"op": "add", "path": path, "value": value}]));
    let containers = request["object"]["spec"]["containers"].items().len();
    let mut response = json!({"uid": request["uid"], "allowed": true});
    let more = match path.as_str() {
        "count" => add("/metadata/annotations", json!({"containers": containers.to_string()})),
        "inject" => add("/spec/containers/-", json!({"name": "sidecar", "image": "proxy:1"})),
        "replicas" => add("/spec/replicas", json!(2)),
        "target" => add("/spec/targetCPUUtilizationPercentage", json!(33)),
        "misfit" => add("/no/such/place", json!(1)),
        "warn" => json!({"warnings": ["take care", "line\nbreak"]}),
        "deny" => json!({"allowed": false, "status": {"code": 418, "message": "not today"}}),
        "other-uid" => json!({"uid": "other"}),
        "hang" => std::future::pending().await,
        "crash" => return raw(500, request.to_string()),
        "echo" => return raw(200, json!({"response": request.to_string()}).to_string()),
        "flood" => return raw(200, " ".repeat(13 << 20)),
        _ => json!({}),
    };
    response.object_mut().extend(more.entries().map(|(key, value)| (key.clone(), value.clone())));
    review["response"] = response;
    raw(200, review.to_string())
}

/// What `v1` calls `spec.colour`, other versions call `spec.hue`.
fn convert(object: &Value, wanted: &Value) -> Value {
    let (from, to) = if wanted.text().ends_with("/v1") { ("hue", "colour") } else { ("colour", "hue") };
    let mut converted = object.clone();
    (converted["apiVersion"], converted["spec"]) = (wanted.clone(), json!({to: object["spec"][from]}));
    converted
}
