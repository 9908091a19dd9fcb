//! Builds responses.

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderValue, Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Collected, Full, StreamBody};
use kelpie_api::Status;
use serde_json::Value;
use tonic::body::Body;

use super::negotiate::{Style, YAML};
use crate::cache::MAX_OBJECT_BYTES;
use crate::write::JSON;

/// Python's `http.client` gives up at 100 headers, and proxies at a few kilobytes of them.
const MAX_WARNINGS: usize = 32;
const MAX_WARNING_BYTES: usize = 512;

pub fn bytes(code: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    build(code, content_type, Body::new(Full::new(body.into())))
}

pub fn json(code: u16, body: &Value) -> Response<Body> {
    bytes(code, JSON, format!("{body}\n"))
}

/// An error cuts the connection, since the status line has gone out.
pub fn stream(chunks: impl Stream<Item = Result<Bytes, Status>> + Send + 'static) -> Response<Body> {
    build(200, JSON, Body::new(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)))))
}

pub fn failure(status: &Status) -> Response<Body> {
    let mut response = json(status.code, &status.to_json());
    if let Some(seconds) = status.details.as_ref().and_then(|details| details.retry_after_seconds) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

fn build(code: u16, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    response
}

/// A streamed body stays as it is, which is also valid YAML: restyling it would need it all in memory.
pub async fn restyle(response: Response<Body>, style: Style) -> Response<Body> {
    let is_whole = response.body().size_hint().exact().is_some_and(|length| length <= MAX_OBJECT_BYTES as u64);
    if style == Style::Compact || !is_whole || response.headers().get(CONTENT_TYPE).is_none_or(|it| it != JSON) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let compact = body.collect().await.map(Collected::to_bytes).unwrap_or_default();
    let restyled = serde_json::from_slice(&compact).ok().and_then(|value: Value| match style {
        Style::Yaml => serde_saphyr::to_string(&value).ok(),
        _ => Some(format!("{value:#}\n")),
    });
    if style == Style::Yaml {
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(YAML));
    }
    Response::from_parts(head, Body::new(Full::new(restyled.map_or(compact, Bytes::from))))
}

pub fn with_warnings(mut response: Response<Body>, warnings: Vec<String>) -> Response<Body> {
    let mut sent = Vec::new();
    for warning in &warnings {
        if sent.len() < MAX_WARNINGS && !sent.contains(&warning) {
            sent.push(warning);
            response.headers_mut().extend(warning_header(warning).map(|value| (WARNING, value)));
        }
    }
    response
}

/// Warnings quote users' text, which must not be able to end the quotation or the header.
fn warning_header(warning: &str) -> Option<HeaderValue> {
    let mut header = String::from("299 - \"");
    for character in warning[..warning.floor_char_boundary(MAX_WARNING_BYTES)].chars() {
        match character {
            '"' | '\\' => header.extend(['\\', character]),
            _ if character.is_control() => header.push(' '),
            _ => header.push(character),
        }
    }
    header.push('"');
    HeaderValue::from_bytes(header.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_stays_inside_its_quotes() {
        let header = warning_header("unknown field \"a\\\r\nSet-Cookie: 값\"").unwrap();
        assert_eq!(header.as_bytes(), r#"299 - "unknown field \"a\\  Set-Cookie: 값\"""#.as_bytes());
    }
}
