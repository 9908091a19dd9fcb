//! The agents that listen to this server, and the calls that wait for one to pick up.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures_util::{Stream, StreamExt};
use kelpie_api::{Name, Status};
use kelpie_proto::identity::fleet_of;
use kelpie_proto::stream::{Call, Input, Output, Pickup, input, output};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::access::Agent;

const MAX_QUEUED_CALLS: usize = 64;
/// Beyond this the user's connection is not read, which slows the user down.
const MAX_QUEUED_INPUTS: usize = 8;
/// Long enough for an agent to find a server that has just started.
const LISTEN_WAIT: Duration = Duration::from_secs(3);
const PICKUP_WAIT: Duration = Duration::from_secs(30);

/// A call that an agent has picked up. Dropping it hangs up.
pub struct Session {
    pub input: Mouthpiece,
    pub output: Earpiece,
}

#[derive(Clone)]
pub struct Mouthpiece(mpsc::Sender<Input>);

impl Mouthpiece {
    /// If the agent has hung up, the output says so.
    pub async fn say(&self, item: input::Item) {
        let _ = self.0.send(Input { item: Some(item) }).await;
    }
}

pub struct Earpiece(Streaming<Output>);

impl Earpiece {
    /// Ends with an exit code or a failure.
    pub async fn next(&mut self) -> output::Item {
        let item = self.0.message().await.ok().flatten().and_then(|output| output.item);
        item.unwrap_or_else(|| output::Item::Failure("the connection to the node was lost".to_owned()))
    }
}

/// Request handlers write both maps, each only its own entries.
#[derive(Default)]
pub struct Agents {
    /// By the agent's user name.
    listening: DashMap<Name, mpsc::Sender<Call>>,
    arrival: Notify,
    /// By the node and the call's id.
    ringing: DashMap<(Name, u64), oneshot::Sender<Result<Session, Status>>>,
}

/// Runs when dropped, so that a cancelled request leaves no entry behind.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl Agents {
    pub fn listen(self: &Arc<Self>, agent: Agent) -> impl Stream<Item = Call> + use<> {
        let user = agent.user();
        let (sender, calls) = mpsc::channel(MAX_QUEUED_CALLS);
        let (agents, own) = (self.clone(), sender.downgrade());
        self.listening.insert(user.clone(), sender);
        self.arrival.notify_waiters();
        let leave = Finally(move || {
            agents.listening.remove_if(&user, |_, listed| own.upgrade().is_some_and(|own| own.same_channel(listed)));
        });
        ReceiverStream::new(calls).inspect(move |_| {
            let _until_dropped = &leave;
        })
    }

    pub async fn call(&self, node: &Name, call: Call) -> Result<Session, Status> {
        let absent = || {
            Status::unavailable(format!(
                "node {node:?} has no Kelpie agent that answers; check `kubectl get node {node}`"
            ))
        };
        let line = timeout(LISTEN_WAIT, self.line_to(node)).await.map_err(|_| absent())?;
        let ((answer, answered), key) = (oneshot::channel(), (node.clone(), fastrand::u64(..)));
        self.ringing.insert(key.clone(), answer);
        let _hang_up = Finally(|| drop(self.ringing.remove(&key)));
        let ring = async {
            line.send(Call { id: key.1, node: node.to_string(), ..call }).await.ok()?;
            answered.await.ok()
        };
        timeout(PICKUP_WAIT, ring).await.ok().flatten().ok_or_else(absent)?
    }

    /// Hands an agent's stream to the request that waits for it; returns what the user will send.
    pub fn pick_up(&self, pickup: Pickup, output: Streaming<Output>) -> impl Stream<Item = Input> + use<> {
        let (input, inputs) = mpsc::channel(MAX_QUEUED_INPUTS);
        if let Some((_, waiting)) = self.ringing.remove(&(pickup.node.into(), pickup.call_id)) {
            let session = Session { input: Mouthpiece(input), output: Earpiece(output) };
            let _ = waiting.send(if pickup.refusal.is_empty() {
                Ok(session)
            } else {
                Err(Status::bad_request(pickup.refusal))
            });
        }
        ReceiverStream::new(inputs)
    }

    async fn line_to(&self, node: &Name) -> mpsc::Sender<Call> {
        let agents = [Some(Agent::Node(node)), fleet_of(node).map(Agent::Fleet)];
        loop {
            let arrival = self.arrival.notified();
            if let Some(line) = agents.iter().flatten().find_map(|it| Some(self.listening.get(&it.user())?.clone())) {
                return line;
            }
            arrival.await;
        }
    }
}
