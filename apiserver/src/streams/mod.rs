//! `pods/log`, `exec`, `attach` and `portforward`: a user's connection, joined to one that the pod's agent opens.

mod admit;
mod agents;
mod channels;
mod options;
mod spdy;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Response};
use kelpie_api::json::Json;
use kelpie_api::{Kind, Name, Status, kinds};
use kelpie_proto::stream::call::What;
use kelpie_proto::stream::{Call, TerminalSize, input, output};
use serde_json::{Value, json};
use tonic::body::Body;

pub use self::admit::admit;
pub use self::agents::Agents;
use self::agents::Session;
use self::upgrade::{Transport, Upgrade};
use crate::limits::Slot;
use crate::read::Freshness;
use crate::rest::{Query, reply};
use crate::server::{Server, Target};

/// A user who sends nothing for this long, not even a ping, is cut off.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

/// The subresources of pods that are served here: each one's name, the kind of its options, and its verbs.
const SUBRESOURCES: [(&str, &str, &[&str]); 4] = [
    ("attach", "PodAttachOptions", &["create", "get"]),
    ("exec", "PodExecOptions", &["create", "get"]),
    ("log", "Pod", &["get"]),
    ("portforward", "PodPortForwardOptions", &["create", "get"]),
];

pub fn subresources_of(kind: &Kind) -> &'static [(&'static str, &'static str, &'static [&'static str])] {
    if kind.is(&kinds::POD) { &SUBRESOURCES } else { &[] }
}

pub fn serves(target: &Target, verb: &str) -> bool {
    let mut subresources = SUBRESOURCES.iter();
    (target.group.is_empty() && target.plural == kinds::POD.plural)
        && subresources.any(|(name, _, verbs)| target.subresource == *name && verbs.contains(&verb))
}

/// The way to one pod.
#[derive(Clone)]
struct Line {
    agents: Arc<Agents>,
    node: Name,
    pod_uid: String,
}

impl Line {
    async fn call(&self, container: &Value, what: What) -> Result<Session, Status> {
        let call = Call {
            node: String::new(),
            id: 0,
            pod_uid: self.pod_uid.clone(),
            container: container["name"].text().to_owned(),
            what: Some(what),
        };
        self.agents.call(&self.node, call).await
    }

    async fn connect(&self, port: u16) -> Result<Session, Status> {
        self.call(&Value::Null, What::ForwardPort(port.into())).await
    }
}

/// The request has been authorized and admitted. `slot` is held for as long as the stream lasts.
pub async fn serve(
    server: &Server,
    target: &Target,
    head: Parts,
    query: &Query,
    slot: Slot,
) -> Result<Response<Body>, Status> {
    let (_, object) = server.get(&Target::of(&kinds::POD, &target.namespace, &target.name), Freshness::Latest).await?;
    let pod = object.lean_value();
    let line = Line { agents: server.agents.clone(), node: object.node.clone(), pod_uid: object.uid.to_string() };
    if target.subresource == "log" {
        return logs(&line, &pod, query, slot).await;
    }
    if line.node.is_empty() {
        return Err(Status::bad_request(format!("pod {} does not have a host assigned", target.name)));
    }
    let stop = server.stop.clone();
    if target.subresource == "portforward" {
        let upgrade = Upgrade::negotiate(head, &[spdy::TUNNELLED_FORWARD, channels::V4], &[spdy::FORWARD])?;
        let ports = if upgrade.speaks_spdy() { Vec::new() } else { options::ports(query)? };
        return Ok(upgrade.accept(slot, stop, async move |transport| match transport {
            Transport::WebSocket(socket) => channels::forward(*socket, line, ports).await,
            Transport::Spdy(connection) => spdy::forward(connection, line).await,
        }));
    }
    let (container, process) =
        (options::container(&pod, query)?, options::process(query, target.subresource == "attach")?);
    let upgrade = Upgrade::negotiate(head, &[channels::V5, channels::V4], &[channels::V4])?;
    let session = line.call(container, What::Process(process.clone())).await?;
    Ok(upgrade.accept(slot, stop, async move |transport| match transport {
        Transport::WebSocket(socket) => channels::converse(*socket, session, &process).await,
        Transport::Spdy(connection) => spdy::converse(connection, session, &process).await,
    }))
}

async fn logs(line: &Line, pod: &Value, query: &Query, slot: Slot) -> Result<Response<Body>, Status> {
    let (container, (logs, limit)) =
        (options::container(pod, query)?, options::logs(pod, query, jiff::Timestamp::now())?);
    if line.node.is_empty() {
        return Ok(reply::bytes(204, "text/plain", Bytes::new()));
    }
    let session = line.call(container, What::Logs(logs)).await?;
    let chunks = futures_util::stream::try_unfold(
        (session, limit.unwrap_or(u64::MAX), slot),
        async |(mut session, room, slot)| {
            if room == 0 {
                return Ok(None);
            }
            match session.output.next().await {
                output::Item::Stdout(mut chunk) | output::Item::Stderr(mut chunk) => {
                    chunk.truncate(room.try_into().unwrap_or(usize::MAX));
                    let room = room - chunk.len() as u64;
                    Ok(Some((chunk, (session, room, slot))))
                }
                output::Item::Failure(why) => Err(Status::internal(why)),
                output::Item::ExitCode(_) | output::Item::Pickup(_) => Ok(None),
            }
        },
    );
    let mut response = reply::stream(chunks);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    Ok(response)
}

/// How a process ended, as the Status that clients read from the error channel.
fn verdict(last: &output::Item) -> Bytes {
    let status = match last {
        output::Item::ExitCode(0) => json!({"metadata": {}, "status": "Success"}),
        output::Item::ExitCode(code) => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        output::Item::Failure(why) => Status::internal(why).to_json(),
        _ => Status::internal("the agent broke the protocol").to_json(),
    };
    status.to_string().into()
}

/// The last of the sizes in a message from the resize channel.
fn resize(message: &[u8]) -> Option<input::Item> {
    let size = serde_json::Deserializer::from_slice(message).into_iter::<Value>().map_while(Result::ok).last()?;
    let (width, height) = (size["Width"].int().try_into().ok()?, size["Height"].int().try_into().ok()?);
    Some(input::Item::Resize(TerminalSize { width, height }))
}
