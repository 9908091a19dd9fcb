//! The actions of probes and hooks: a command, an HTTP request, a connection, a gRPC health check, a pause.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use kelpie_api::IntOrString;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::spec::{Container, Handler, Target};
use crate::error::with_causes;
use crate::runtime::Runtime;

/// Applications tell probes from real requests by this.
const USER_AGENT: &str = "kube-probe/1.34";
const MAX_REDIRECTS: usize = 10;

type Failed = Box<dyn Error + Send + Sync>;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// An HTTP server answered with an error.
    BadStatus(u16),
    Failed(String),
    /// The runtime failed, which says nothing about the container.
    Unknown(String),
}

/// A running container.
pub struct Site<'a> {
    pub runtime: &'a dyn Runtime,
    pub container: &'a Container,
    pub id: &'a str,
    pub ip: IpAddr,
}

impl Site<'_> {
    pub async fn run(&self, handler: &Handler, timeout: Duration) -> Verdict {
        if let Some(exec) = &handler.exec {
            return match self.runtime.exec(self.id, &exec.command, timeout).await {
                Ok(output) if output.code == 0 => Verdict::Passed,
                Ok(output) if output.text.trim().is_empty() => {
                    Verdict::Failed(format!("the command exited with {}", output.code))
                }
                Ok(output) => Verdict::Failed(output.text.trim().into()),
                Err(error) => Verdict::Unknown(error.0),
            };
        }
        match tokio::time::timeout(timeout, self.run_from_outside(handler)).await {
            Ok(verdict) => verdict.unwrap_or_else(|error| Verdict::Failed(with_causes(&*error))),
            Err(_) => Verdict::Failed(format!("timed out after {timeout:.0?}")),
        }
    }

    async fn run_from_outside(&self, handler: &Handler) -> Result<Verdict, Failed> {
        if let Some(target) = &handler.http_get {
            return get(&self.address(target)?, target).await;
        } else if let Some(target) = &handler.grpc {
            return check_health(&self.address(target)?, &target.service).await;
        } else if let Some(target) = &handler.tcp_socket {
            connect(&self.address(target)?).await?;
        } else if let Some(sleep) = &handler.sleep {
            tokio::time::sleep(super::seconds(sleep.seconds)).await;
        }
        Ok(Verdict::Passed)
    }

    fn address(&self, target: &Target) -> Result<String, Failed> {
        let port = match &target.port {
            Some(IntOrString::Int(number)) => *number,
            Some(IntOrString::String(name)) => {
                let named = self.container.ports.iter().find(|port| port.name == *name);
                named.ok_or_else(|| format!("the container has no port named {name:?}"))?.container_port.into()
            }
            None => return Err("no port is given".into()),
        };
        let host = if target.host.is_empty() { self.ip.to_string() } else { target.host.clone() };
        Ok(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }
}

async fn connect(address: &str) -> Result<TcpStream, Failed> {
    Ok(TcpStream::connect(address).await.map_err(|error| format!("cannot connect to {address}: {error}"))?)
}

async fn get(address: &str, target: &Target) -> Result<Verdict, Failed> {
    let mut headers = HeaderMap::new();
    for pair in &target.http_headers {
        headers.append(HeaderName::try_from(&pair.name)?, HeaderValue::try_from(&pair.value)?);
    }
    let usual = [
        (header::HOST, address),
        (header::USER_AGENT, USER_AGENT),
        (header::ACCEPT, "*/*"),
        (header::CONNECTION, "close"),
    ];
    for (name, value) in usual {
        headers.entry(name).or_insert(value.try_into()?);
    }
    let mut path = format!("/{}", target.path.strip_prefix('/').unwrap_or(&target.path)).replace(' ', "%20");
    for _ in 0..=MAX_REDIRECTS {
        let mut request = http::Request::get(&path).body(Empty::new())?;
        *request.headers_mut() = headers.clone();
        let socket = connect(address).await?;
        let stream: Box<dyn Stream> =
            if target.scheme == "HTTPS" { Box::new(encrypt(socket).await?) } else { Box::new(socket) };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake::<_, Empty<Bytes>>(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = sender.send_request(request).await?;
        let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
        // A redirect is followed only within the same server. One to elsewhere counts as a success.
        match (response.status().as_u16(), location.filter(|next| next.starts_with('/') && !next.starts_with("//"))) {
            (300..400, Some(next)) => path = next.into(),
            (200..400, _) => return Ok(Verdict::Passed),
            (code, _) => return Ok(Verdict::BadStatus(code)),
        }
    }
    Err(format!("more than {MAX_REDIRECTS} redirects").into())
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn encrypt(socket: TcpStream) -> Result<impl Stream, Failed> {
    let builder = rustls::ClientConfig::builder_with_provider(provider().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let name = ServerName::from(socket.peer_addr()?.ip());
    Ok(tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth())).connect(name, socket).await?)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and a probe has no secret to keep")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A probe asks whether the server is alive, not who it is; and no certificate names a pod's address.
#[derive(Debug)]
struct AnyCertificate;

type Signature = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// Both messages of `grpc.health.v1.Health/Check` have a single field, so each is the same on the wire
/// as protobuf's wrapper for that field's type.
async fn check_health(address: &str, service: &str) -> Result<Verdict, Failed> {
    const SERVING: i32 = 1;
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{address}"))?.user_agent(USER_AGENT)?;
    let mut client = tonic::client::Grpc::new(endpoint.connect().await?);
    client.ready().await?;
    let (path, codec) = ("/grpc.health.v1.Health/Check".try_into()?, tonic_prost::ProstCodec::<String, i32>::default());
    Ok(match client.unary(tonic::Request::new(service.to_owned()), path, codec).await?.into_inner() {
        SERVING => Verdict::Passed,
        _ => Verdict::Failed("the service is not serving".into()),
    })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::{BodyExt, Full};
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::runtime::Simulated;

    async fn answer(
        request: http::Request<hyper::body::Incoming>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        let reply = http::Response::builder();
        let reply = match request.uri().path() {
            "/moved" => reply.status(302).header("location", "/broken"),
            "/loop" => reply.status(302).header("location", "/loop"),
            "/guarded" if request.headers().get("x-key").is_some_and(|key| key == "k") => reply,
            "/slow" => std::future::pending().await,
            "/grpc.health.v1.Health/Check" => {
                let names_a_service = request.collect().await.unwrap().to_bytes().len() > 5;
                let frame = Bytes::from(vec![0, 0, 0, 0, 2, 8, if names_a_service { 2 } else { 1 }]);
                let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
                let body = Full::new(frame).with_trailers(async { Some(Ok(trailers)) });
                return Ok(reply
                    .header("content-type", "application/grpc")
                    .body(tonic::body::Body::new(body))
                    .unwrap());
            }
            _ => reply.status(500),
        };
        Ok(reply.body(tonic::body::Body::empty()).unwrap())
    }

    #[tokio::test]
    async fn judges_what_a_server_answers() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = hyper_util::server::conn::auto::Builder::new(hyper_util::rt::TokioExecutor::new());
                tokio::spawn(async move {
                    server.serve_connection(TokioIo::new(socket), hyper::service::service_fn(answer)).await
                });
            }
        });
        let container =
            Container::deserialize(json!({"ports": [{"name": "web", "containerPort": address.port()}]})).unwrap();
        let site = Site { runtime: &Simulated::new("n"), container: &container, id: "", ip: address.ip() };
        let failed = |message: &str| Verdict::Failed(message.into());
        let key = json!([{"name": "X-Key", "value": "k"}]);
        for (handler, seconds, want) in [
            (json!({"tcpSocket": {"port": "web"}}), 60, Verdict::Passed),
            (json!({"tcpSocket": {"port": "db"}}), 60, failed("the container has no port named \"db\"")),
            (json!({"httpGet": {"port": "web", "path": "guarded", "httpHeaders": key}}), 60, Verdict::Passed),
            (json!({"httpGet": {"port": "web", "path": "/moved"}}), 60, Verdict::BadStatus(500)),
            (json!({"httpGet": {"port": "web", "path": "/loop"}}), 60, failed("more than 10 redirects")),
            (json!({"httpGet": {"port": "web", "path": "/slow"}}), 1, failed("timed out after 1s")),
            (json!({"grpc": {"port": address.port()}}), 60, Verdict::Passed),
            (json!({"grpc": {"port": address.port(), "service": "x"}}), 60, failed("the service is not serving")),
        ] {
            let verdict = site.run(&Handler::deserialize(&handler).unwrap(), Duration::from_secs(seconds)).await;
            assert_eq!(verdict, want, "{handler}");
        }
    }
}
