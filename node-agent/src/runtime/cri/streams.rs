//! Logs, exec and attach on containerd. For a process it hands out a URL on loopback, which speaks SPDY.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{Request, StatusCode, Uri};
use http_body_util::Empty;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kelpie_api::json::Json;
use kelpie_proto::spdy::{self, Codec, Frame};
use kelpie_proto::stream::{Logs, Process, input, output};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_util::codec::Framed;

use super::wire::ContainerState;
use super::{Cri, call, logs, wire};
use crate::runtime::{CALL_TIMEOUT, Inputs, Outputs, Result, RuntimeError, Streams};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// A Status about a process takes a few hundred bytes.
const MAX_VERDICT_BYTES: usize = 64 << 10;

// The side that opens a connection numbers its streams with odd numbers.
const VERDICT: u32 = 1;
const STDIN: u32 = 3;
const STDOUT: u32 = 5;
const STDERR: u32 = 7;
const RESIZE: u32 = 9;

#[tonic::async_trait]
impl Streams for Cri {
    async fn logs(&self, id: &str, options: &Logs, outputs: &Outputs) -> Result<()> {
        let status = self.container_status(id).await?.ok_or(RuntimeError("the container has been removed".into()))?;
        let mut reader = logs::Reader::open(Path::new(&status.log_path), *options)?;
        let mut follows = options.follow && status.state() == ContainerState::Running;
        loop {
            while let Some(text) = reader.read()? {
                if text.is_empty() { tokio::task::yield_now().await } else { outputs.stdout(text).await? }
            }
            if !follows {
                return Ok(());
            }
            // Asked before the wait and the next read, so that a container's last words are not missed.
            follows = self.container_status(id).await?.is_some_and(|status| status.state() == ContainerState::Running);
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }

    async fn converse(&self, id: &str, process: &Process, mut inputs: Inputs, outputs: &Outputs) -> Result<i32> {
        let (Process { command: words, stdin, stdout, stderr, tty }, id) = (process.clone(), id.to_owned());
        let url = if words.is_empty() {
            call(self.client().attach(wire::AttachRequest { id, stdin, tty, stdout, stderr })).await?.url
        } else {
            call(self.client().exec(wire::ExecRequest { id, words, tty, stdin, stdout, stderr })).await?.url
        };
        let dialled = tokio::time::timeout(CALL_TIMEOUT, dial(&url)).await.unwrap_or_else(|late| Err(late.into()));
        let connection = dialled.map_err(|error| RuntimeError(format!("cannot open containerd's stream: {error}")))?;
        let (mut writer, mut frames) = Framed::new(connection, Codec::default()).split();

        let wanted = [
            (VERDICT, "error", true),
            (STDIN, "stdin", stdin),
            (STDOUT, "stdout", stdout),
            (STDERR, "stderr", stderr),
            (RESIZE, "resize", tty),
        ];
        let mut early = Vec::new();
        for (stream, kind, _) in wanted.into_iter().filter(|(_, _, wanted)| *wanted) {
            writer.send(Frame::Open { stream, headers: vec![("streamtype".to_owned(), kind.to_owned())] }).await?;
            // containerd drops data for a stream that it has not yet accepted.
            let reply = tokio::time::timeout(CALL_TIMEOUT, frames.try_next()).await;
            early.extend(reply.map_err(|_| RuntimeError("containerd did not accept a stream".into()))??);
        }
        let inward = async {
            while let Some(item) = inputs.recv().await {
                let (stream, data, last) = match item {
                    input::Item::Data(data) => (STDIN, data, false),
                    input::Item::End(_) => (STDIN, Bytes::new(), true),
                    input::Item::Resize(size) => {
                        (RESIZE, json!({"Width": size.width, "Height": size.height}).to_string().into(), false)
                    }
                };
                // This fails only if the process has ended, which the output will show.
                let _ = writer.send(Frame::Data { stream, data, last }).await;
            }
            Err(RuntimeError("the user has gone".into()))
        };
        let outward = async {
            let (mut frames, mut verdict) = (futures_util::stream::iter(early).map(Ok).chain(frames), Vec::new());
            while let Ok(Some(frame)) = frames.try_next().await {
                match frame {
                    Frame::Data { stream: STDOUT, data, .. } if !data.is_empty() => outputs.stdout(data).await?,
                    Frame::Data { stream: STDERR, data, .. } if !data.is_empty() => {
                        outputs.send(output::Item::Stderr(data)).await?
                    }
                    Frame::Data { stream: VERDICT, data, .. } if verdict.len() < MAX_VERDICT_BYTES => {
                        verdict.extend(data)
                    }
                    _ => {}
                }
            }
            exit_code(&verdict)
        };
        tokio::select! { gone = inward => gone, ended = outward => ended }
    }

    async fn sandbox_pid(&self, id: &str) -> Result<i64> {
        let reply =
            call(self.client().pod_sandbox_status(wire::SandboxRequest { id: id.into(), verbose: true })).await?;
        let details: Option<Value> = reply.details.get("info").and_then(|info| serde_json::from_str(info).ok());
        let pid = details.map(|details| details["pid"].int()).filter(|pid| *pid > 0);
        pid.ok_or_else(|| RuntimeError("the pod's sandbox is not running".into()))
    }
}

async fn dial(url: &str) -> Result<TokioIo<Upgraded>, tower::BoxError> {
    let url: Uri = url.parse()?;
    let host = url.authority().ok_or("its URL has no host")?.as_str();
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(host).await?)).await?;
    let request =
        Request::post(url.path()).header(HOST, host).header(CONNECTION, "Upgrade").header(UPGRADE, spdy::PROTOCOL);
    let request = request.header(spdy::VERSION_HEADER, "v4.channel.k8s.io").body(Empty::<Bytes>::new())?;
    let upgrade = async {
        match sender.send_request(request).await? {
            response if response.status() == StatusCode::SWITCHING_PROTOCOLS => Ok(hyper::upgrade::on(response).await?),
            response => Err(tower::BoxError::from(format!("it answered {}", response.status()))),
        }
    };
    let (upgraded, ()) = tokio::try_join!(upgrade, async { Ok(connection.with_upgrades().await?) })?;
    Ok(TokioIo::new(upgraded))
}

fn exit_code(verdict: &[u8]) -> Result<i32> {
    let status: Value =
        serde_json::from_slice(verdict).map_err(|_| RuntimeError("containerd's stream ended early".into()))?;
    let mut causes = status["details"]["causes"].items().iter();
    let code =
        causes.find(|cause| cause["reason"] == "ExitCode").and_then(|cause| cause["message"].text().parse().ok());
    code.or((status["status"] == "Success").then_some(0)).ok_or_else(|| RuntimeError(status["message"].text().into()))
}
