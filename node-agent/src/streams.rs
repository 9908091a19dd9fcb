//! Answers `kubectl logs`, `exec`, `attach` and `port-forward`. The agent opens no port for them: it listens
//! for calls on a stream to each API server, and answers each call on a new connection to that server.

mod forward;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use kelpie_api::pod::Pod;
use kelpie_client::Backoff;
use kelpie_proto::stream::call::What;
use kelpie_proto::stream::streams_client::StreamsClient;
use kelpie_proto::stream::{Call, ListenRequest, Logs, Output, Pickup, Process, input, output};
use kelpie_proto::{Endpoints, MAX_MESSAGE_BYTES};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use crate::agent::Nodes;
use crate::node::Node;
use crate::runtime::{Container, Inputs, Observed, Outputs, RuntimeError, Sandbox, State};

/// Further calls are refused.
const MAX_CALLS: usize = 1024;
/// Beyond this the container's output is not read, which slows the container's writer down.
const MAX_QUEUED: usize = 8;
/// A stream that lasted this long ended for a new reason.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// Runs for ever.
pub async fn listen(nodes: &Nodes, servers: &Endpoints) {
    let slots = &Arc::new(Semaphore::new(MAX_CALLS));
    let listen_to = async |address: &String| {
        let mut failures = 0_u32;
        loop {
            let started = tokio::time::Instant::now();
            let error = take_calls(nodes, servers, address, slots).await.err();
            tracing::debug!(address, ?error, "no longer listening for calls");
            failures = if started.elapsed() > STABLE_AFTER { 1 } else { failures.saturating_add(1) };
            tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
        }
    };
    let mut addresses = servers.addresses();
    loop {
        // Calls that are being answered have connections of their own, and go on.
        addresses = tokio::select! {
            changed = servers.changed_from(&addresses) => changed,
            _ = join_all(addresses.iter().map(listen_to)) => return,
        };
    }
}

async fn take_calls(
    nodes: &Nodes,
    servers: &Endpoints,
    address: &str,
    slots: &Arc<Semaphore>,
) -> Result<(), tower::BoxError> {
    let shared = servers.channel_to(address).ok_or("the address is not an API server's")?;
    let (first, _) = nodes.first_key_value().ok_or("the agent has no node")?;
    let mut calls = StreamsClient::new(shared).listen(ListenRequest { node: first.to_string() }).await?.into_inner();
    while let Some(call) = calls.message().await? {
        let Some(workers) = nodes.get(call.node.as_str()) else { continue };
        // A user who stops reading fills the connection's window. Heartbeats must not be behind that.
        let own = servers.own_channel(address);
        let (node, slot) = (workers.node.clone(), slots.clone().try_acquire_owned());
        tokio::spawn(async move {
            let observed = node.runtime.observe(&call.pod_uid).await;
            let task = match (&slot, &observed) {
                (Err(_), _) => Err(format!("node {} already serves {MAX_CALLS} streams", node.name())),
                (_, Err(error)) => Err(error.to_string()),
                (Ok(_), Ok(observed)) => Task::of(&node, &call, observed),
            };
            let server = StreamsClient::new(own).max_decoding_message_size(MAX_MESSAGE_BYTES);
            if let Err(error) = answer(&node, server, call.id, task).await {
                tracing::debug!(%error, "a call ended early");
            }
        });
    }
    Ok(())
}

async fn answer(
    node: &Node,
    mut server: StreamsClient<tonic::transport::Channel>,
    call_id: u64,
    task: Result<Task<'_>, String>,
) -> Result<(), tonic::Status> {
    let (outputs, queued) = mpsc::channel(MAX_QUEUED);
    let pickup =
        Pickup { call_id, node: node.name().to_owned(), refusal: task.as_ref().err().cloned().unwrap_or_default() };
    let items = tokio_stream::once(output::Item::Pickup(pickup)).chain(ReceiverStream::new(queued));
    let mut heard = server.answer(items.map(|item| Output { item: Some(item) })).await?.into_inner();
    let Ok(task) = task else { return Ok(()) };

    let ((typed, inputs), outputs) = (mpsc::channel::<input::Item>(MAX_QUEUED), Outputs(outputs));
    let until_hung_up = async {
        while let Some(input) = heard.message().await? {
            if let Some(item) = input.item {
                // Once the task has ended, what is still typed goes nowhere.
                let _ = typed.send(item).await;
            }
        }
        Ok(())
    };
    let work = async {
        let last = task
            .run(node, inputs, &outputs)
            .await
            .map_or_else(|error| output::Item::Failure(error.0), output::Item::ExitCode);
        if outputs.send(last).await.is_ok() {
            // The server hangs up once it has read that.
            std::future::pending::<()>().await;
        }
    };
    tokio::select! { ended = until_hung_up => ended, () = work => Ok(()) }
}

/// A call, matched with what it is about.
enum Task<'a> {
    Logs(&'a Container, &'a Logs),
    Process(&'a Container, &'a Process),
    Forward(&'a Sandbox, u16),
}

impl<'a> Task<'a> {
    /// The error is for the user.
    fn of(node: &Node, call: &'a Call, observed: &'a Observed) -> Result<Self, String> {
        let view = node.view();
        let pod = view.by_uid(&call.pod_uid).filter(|pod| pod.kind.is(&<Pod as kelpie_api::Resource>::KIND));
        let pod_name = pod.map_or(call.pod_uid.as_str(), |pod| &pod.meta.name);
        let about = format!("container {:?} in pod {pod_name:?}", call.container);
        let mut runs: Vec<_> = (observed.containers.iter())
            .filter(|container| container.run.name == call.container && container.state != State::Created)
            .collect();
        runs.sort_by_key(|container| std::cmp::Reverse(container.run.attempt));
        let waiting_because = pod.and_then(|pod| waiting_reason(&pod.to_value(), &call.container));

        match call.what.as_ref().ok_or("this agent is too old for that request")? {
            // While a container waits to be restarted, its last run is also its previous one.
            What::Logs(logs) if logs.previous => {
                let has_current = waiting_because.is_none() || runs.first().is_some_and(|run| run.is_running());
                let previous = runs.get(usize::from(has_current));
                previous.map(|run| Self::Logs(run, logs)).ok_or(format!("previous terminated {about} not found"))
            }
            What::Logs(logs) => runs.first().map(|run| Self::Logs(run, logs)).ok_or_else(|| {
                format!("{about} is waiting to start: {}", waiting_because.as_deref().unwrap_or("ContainerCreating"))
            }),
            _ if node.simulation.is_some() => {
                Err(format!("pod {pod_name:?} is on a simulated node, so nothing runs in it"))
            }
            What::Process(process) => {
                let running = runs.into_iter().find(|run| run.is_running());
                running.map(|run| Self::Process(run, process)).ok_or(format!("{about} is not running"))
            }
            What::ForwardPort(port) => {
                let sandbox = observed.live_sandbox().ok_or(format!("pod {pod_name:?} is not running"))?;
                Ok(Self::Forward(sandbox, u16::try_from(*port).map_err(|_| format!("{port} is not a port"))?))
            }
        }
    }

    async fn run(self, node: &Node, inputs: Inputs, outputs: &Outputs) -> Result<i32, RuntimeError> {
        let Some(streams) = node.runtime.streams() else {
            return outputs
                .stdout("This pod is on a simulated node: nothing runs, so there are no logs.\n")
                .await
                .map(|()| 0);
        };
        match self {
            Self::Logs(container, logs) => streams.logs(&container.id, logs, outputs).await.map(|()| 0),
            Self::Process(container, process) => streams.converse(&container.id, process, inputs, outputs).await,
            Self::Forward(sandbox, port) => forward::relay(streams, sandbox, port, inputs, outputs).await.map(|()| 0),
        }
    }
}

fn waiting_reason(pod: &serde_json::Value, container: &str) -> Option<String> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| pod["status"][list].as_array());
    let status = lists.into_iter().flatten().flatten().find(|status| status["name"] == container)?;
    status["state"]["waiting"]["reason"].as_str().map(str::to_owned)
}
