//! A network in memory. It carries real gRPC frames to the real services, late, or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use kelpie_proto::Peer;
use kelpie_proto::identity::{Identity, SERVERS_GROUP, STORE_USER};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use crate::link::{CallError, Channel, Network};
use crate::raft::Runtime;
use crate::service::Router;

/// As TCP does, a cut link holds what was sent, and delivers it if it heals within this time.
const RESET_AFTER: Duration = Duration::from_secs(4);
const RESEND_INTERVAL: Duration = Duration::from_millis(100);

/// A process on a machine.
#[derive(Clone)]
pub struct Process {
    pub machine: u64,
    pub power: CancellationToken,
}

pub struct Wires {
    listeners: BTreeMap<String, (Process, Router)>,
    random: Rng,
    /// Pairs of machines between which nothing passes, in that direction.
    pub cuts: BTreeSet<(u64, u64)>,
    /// The longest that a message takes.
    pub latency: Duration,
    /// The path of every method that has been reached.
    pub reached: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Switch(Arc<Mutex<Wires>>);

impl Switch {
    pub fn new(seed: u64) -> Self {
        let (listeners, cuts, reached) = Default::default();
        let latency = Duration::from_millis(2);
        Self(Arc::new(Mutex::new(Wires { listeners, random: Rng::with_seed(seed), cuts, latency, reached })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Wires> {
        self.0.lock()
    }

    pub fn listen(&self, address: String, process: Process, router: Router) {
        self.lock().listeners.insert(address, (process, router));
    }

    /// Members hold the switch, so it has to let go of them for either to be freed.
    pub fn unplug_on_drop(&self) -> impl Drop + use<> {
        struct Unplug(Switch);
        impl Drop for Unplug {
            fn drop(&mut self) {
                let listeners = std::mem::take(&mut self.0.lock().listeners);
                drop(listeners);
            }
        }
        Unplug(self.clone())
    }

    pub fn port(&self, process: Process) -> Arc<dyn Network> {
        Arc::new(Port { switch: self.clone(), process })
    }

    async fn carry(&self, from: &Process, to: &Process) -> Result<(), Status> {
        let (sent_at, lost) = (Instant::now(), || Status::unavailable("the connection is lost"));
        if from.power.is_cancelled() {
            return Err(lost());
        }
        let delay = {
            let wires = &mut *self.lock();
            wires.latency.mul_f32(wires.random.f32().powi(3))
        };
        sleep(delay).await;
        while self.lock().cuts.contains(&(from.machine, to.machine)) {
            if sent_at.elapsed() > RESET_AFTER {
                return Err(lost());
            }
            sleep(RESEND_INTERVAL).await;
        }
        if to.power.is_cancelled() { Err(lost()) } else { Ok(()) }
    }

    fn carry_body(&self, body: Body, from: Process, to: Process) -> Body {
        let frames = stream::try_unfold((BodyStream::new(body), self.clone(), from, to), |mut state| async move {
            let (frames, switch, from, to) = &mut state;
            let frame = from.power.run_until_cancelled(frames.next()).await;
            let Some(frame) = frame.ok_or_else(|| Status::unavailable("the peer died"))? else { return Ok(None) };
            let frame = frame?;
            if frame.is_data() {
                switch.carry(from, to).await?;
            }
            Ok::<_, Status>(Some((frame, state)))
        });
        Body::new(StreamBody::new(frames.fuse()))
    }

    async fn call(
        self,
        caller: Process,
        address: String,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let listener = self.lock().listeners.get(&address).cloned();
        let (server, router) = listener.ok_or_else(|| Status::unavailable("the connection was refused"))?;
        let mut request = request.map(|body| self.carry_body(body, caller.clone(), server.clone()));
        let identity = Some(Arc::new(Identity { user: STORE_USER.into(), groups: vec![SERVERS_GROUP.into()] }));
        request.extensions_mut().insert(Peer { address: ([127, 0, 0, 1], 1).into(), identity });

        // The request is served even if its caller gives up, so it can arrive after its own resend.
        let (seed, path) = (self.lock().random.u64(..), request.uri().path().to_owned());
        let served = server.power.clone().run_until_cancelled_owned(router.oneshot(request));
        let served = tokio::spawn(Runtime::scope(seed, served)).await.ok().flatten();
        let Ok(response) = served.ok_or_else(|| Status::unavailable("the peer died"))?;
        if response.headers().contains_key("grpc-status") {
            self.carry(&server, &caller).await?;
        } else {
            self.lock().reached.insert(path);
        }
        Ok(response.map(|body| self.carry_body(body, server, caller)))
    }
}

struct Port {
    switch: Switch,
    process: Process,
}

impl Network for Port {
    fn channel(&self, address: &str) -> Channel {
        let (switch, process, address) = (self.switch.clone(), self.process.clone(), address.to_owned());
        let call = tower::service_fn(move |request| switch.clone().call(process.clone(), address.clone(), request));
        Channel::new(call.map_err(|status| CallError(status.into())))
    }
}
