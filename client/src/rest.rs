//! Plain REST requests on a client's connection, for what gRPC does not offer: discovery, warnings, health.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WARNING};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use kelpie_api::json::Json;
use kelpie_api::{Status, kinds};
use kelpie_proto::MAX_MESSAGE_BYTES;
use serde_json::Value;
use tonic::body::Body;
use tower::ServiceExt;

use crate::connection::{parse_status, root_cause};
use crate::{Client, Error};

/// Longer than the slowest admission webhook.
const REST_TIMEOUT: Duration = Duration::from_secs(40);

/// A successful answer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reply {
    pub code: u16,
    /// A body that is not JSON becomes a string.
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Client {
    /// One try at a request with a JSON body, or none if `body` is null. `content_type` matters only to patches.
    pub async fn rest(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Reply, Error> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type).body(body);
        let request = request.map_err(|error| Status::bad_request(format!("{path:?} cannot be requested: {error}")))?;
        let (head, body) = self.http(request).await?.into_parts();
        let body = match tokio::time::timeout(REST_TIMEOUT, Limited::new(body, MAX_MESSAGE_BYTES).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) => return Err(Error::Unavailable(root_cause(&*error))),
            Err(_) => return Err(Error::Unavailable("the reply was cut short".to_owned())),
        };
        let code = head.status.as_u16();
        if code >= 400 {
            return Err(parse_status(code.into(), &body).into());
        }
        let warnings = head.headers.get_all(WARNING).iter().map(|header| {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.trim_start_matches("299 - ");
            serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned())
        });
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        Ok(Reply { code, body, warnings: warnings.collect() })
    }

    /// Installs or updates a CustomResourceDefinition by server-side apply. Its kind is served once this returns.
    pub async fn define(&self, definition: &Value, field_manager: &str) -> Result<(), Error> {
        let path = kinds::CUSTOM_RESOURCE_DEFINITION.path("", definition["metadata"]["name"].text());
        let manager: String = field_manager.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let path = format!("{path}?force=true&fieldManager={manager}");
        self.rest(Method::PATCH, &path, "application/apply-patch+yaml", definition).await.map(drop)
    }

    /// One try at any request. The reply's body is streamed, whatever its status.
    pub async fn http(&self, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        let (server, channel) = self.endpoints().current();
        let mut request = request.map(|body| Body::new(Full::new(body)));
        request.headers_mut().extend(self.authorization().map(|value| (AUTHORIZATION, value)));
        let cause = match tokio::time::timeout(REST_TIMEOUT, channel.oneshot(request)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => format!("no answer within {REST_TIMEOUT:?}"),
        };
        self.endpoints().failed(server);
        Err(Error::Unavailable(cause))
    }
}
