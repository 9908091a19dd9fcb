//! Pods on containerd, through the Container Runtime Interface.

mod changes;
mod create;
mod daemon;
mod logs;
mod streams;

#[allow(clippy::all, reason = "generated code")]
mod wire {
    tonic::include_proto!("runtime.v1");
    tonic::include_proto!("containerd.services.events.v1");
}

use std::path::Path;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use self::daemon::Daemon;
use self::labels::Labels;
use self::wire::image_service_client::ImageServiceClient;
use self::wire::runtime_service_client::RuntimeServiceClient;
use self::wire::{ContainerState, Empty};
use super::meter::{Meter, Reading};
use super::*;
use crate::image::{local_archive, local_image};

/// The variable by which `crictl` and others are told where the runtime is.
const ENDPOINT_VARIABLE: &str = "CONTAINER_RUNTIME_ENDPOINT";
/// containerd cuts a command's output at 16 MiB for each stream.
const MAX_REPLY_BYTES: usize = 40 << 20;
const PARALLEL_CALLS: usize = 16;
/// containerd does some things a moment after it has answered, or after a file has changed.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Cri {
    channel: Channel,
    socket: PathBuf,
    /// `None` if somebody else runs and configures containerd.
    daemon: Option<Daemon>,
    owner: Owner,
    meter: Meter,
    /// Held while the image or the network is made ready, which the first pods would all do at once.
    preparing: tokio::sync::Mutex<()>,
}

impl From<Status> for RuntimeError {
    fn from(status: Status) -> Self {
        match std::error::Error::source(&status) {
            Some(cause) => Self(format!("containerd: {}", crate::error::with_causes(cause))),
            None => Self(status.message().into()),
        }
    }
}

/// `None` if what the call names does not exist. `wait` is how long the call is meant to take.
async fn try_call<T>(wait: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<Option<T>> {
    match tokio::time::timeout(wait + CALL_TIMEOUT, call).await {
        Ok(Err(status)) if status.code() == Code::NotFound => Ok(None),
        Ok(answer) => Ok(Some(answer?.into_inner())),
        Err(_) => Err(RuntimeError("containerd did not answer in time".into())),
    }
}

async fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, call).await;
    Ok(answer.map_err(|_| RuntimeError("containerd did not answer in time".into()))??.into_inner())
}

/// Tries until it works, and otherwise gives the last error.
async fn settle<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(10)).await,
            result => return result,
        }
    }
}

fn id(id: &str) -> wire::Id {
    wire::Id { id: id.into() }
}

fn whole_seconds(duration: Duration) -> i64 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(i64::MAX)
}

impl Cri {
    fn new(owner: Owner) -> Self {
        let named = std::env::var(ENDPOINT_VARIABLE).ok().filter(|endpoint| !endpoint.is_empty());
        let (socket, daemon) = match named {
            Some(endpoint) => (endpoint.trim_start_matches("unix://").into(), None),
            None => {
                let daemon = Daemon::new(&owner);
                (daemon.socket(), Some(daemon))
            }
        };
        let path = socket.clone();
        let dial = tower::service_fn(move |_| {
            let path = path.clone();
            async move { tokio::net::UnixStream::connect(path).await.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://containerd").connect_with_connector_lazy(dial);
        Self { channel, socket, daemon, owner, meter: Meter::default(), preparing: Default::default() }
    }

    /// Starts the node's containerd if need be. Fails with the cause and the remedy.
    pub async fn connect(owner: Owner) -> Result<Self> {
        let cri = Self::new(owner);
        cri.revive().await?;
        Ok(cri)
    }

    /// As [`Self::connect`] would fail, but it starts nothing.
    pub async fn check(owner: Owner) -> Result<String> {
        let cri = Self::new(owner);
        if cri.daemon.is_some() { daemon::check_machine().await } else { cri.revive().await }
    }

    async fn revive(&self) -> Result<String> {
        let Some(daemon) = &self.daemon else {
            let remedy = format!("start containerd, or unset {ENDPOINT_VARIABLE} to have Kelpie run one");
            let unreachable =
                |error| RuntimeError(format!("no answer at {}: {error}; {remedy}", self.socket.display()));
            return self.version().await.map_err(unreachable);
        };
        daemon.start().await?;
        let version =
            settle(|| async { if daemon.is_running() { self.version().await.map(Some) } else { Ok(None) } }).await;
        version.ok().flatten().ok_or_else(|| daemon.failure())
    }

    pub async fn list_all(owner: Owner) -> Result<Vec<ListedContainer>> {
        let cri = Self::new(owner);
        let filter = if cri.daemon.is_some() { Labels::new() } else { cri.own(None) };
        let (sandboxes, containers) = tokio::try_join!(cri.sandboxes(filter.clone()), cri.containers(filter))?;
        let sandboxes = sandboxes.into_iter().map(|it| ListedContainer::new(it.id, &it.labels, false));
        let containers = containers.into_iter().map(|it| {
            let is_running = it.state() == ContainerState::Running;
            ListedContainer::new(it.id, &it.labels, is_running)
        });
        Ok(sandboxes.chain(containers).collect())
    }

    /// Kills every container of the node at once, and leaves them as a power cut would.
    pub async fn kill_all(&self) -> Result<()> {
        let sandboxes = stream::iter(self.sandboxes(self.own(None)).await?).map(Ok);
        sandboxes.try_for_each_concurrent(PARALLEL_CALLS, async |sandbox| self.stop_sandbox(&sandbox.id).await).await
    }

    /// Removes the cluster's pods, and then the node's containerd with its bridge. Images stay.
    pub async fn remove_all(owner: Owner) -> Result<()> {
        let cri = Self::new(owner);
        if cri.daemon.as_ref().is_some_and(|daemon| !daemon.has_run()) {
            return Ok(());
        }
        cri.revive().await?;
        let all = cri.sandboxes([(labels::CLUSTER.into(), cri.owner.cluster.clone())].into()).await?;
        let remove = async |sandbox: wire::sandbox_list::Item| cri.remove_sandbox(&sandbox.id).await;
        stream::iter(all).map(Ok).try_for_each_concurrent(PARALLEL_CALLS, remove).await?;
        crate::volumes::remove_tree(logs::dir(&cri.owner)).await?;
        match &cri.daemon {
            Some(daemon) => daemon.remove().await,
            None => Ok(()),
        }
    }

    fn client(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    fn own(&self, pod_uid: Option<&str>) -> Labels {
        let always = [(labels::CLUSTER, self.owner.cluster.as_str()), (labels::NODE, &self.owner.node)];
        let all = always.into_iter().chain(pod_uid.map(|uid| (labels::POD_UID, uid)));
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    async fn sandboxes(&self, labels: Labels) -> Result<Vec<wire::sandbox_list::Item>> {
        let request = wire::ListByLabels { filter: Some(wire::list_by_labels::Filter { labels }) };
        Ok(call(self.client().list_pod_sandbox(request)).await?.items)
    }

    async fn containers(&self, labels: Labels) -> Result<Vec<wire::container_list::Item>> {
        let request = wire::ListContainersRequest { filter: Some(wire::list_containers_request::Filter { labels }) };
        Ok(call(self.client().list_containers(request)).await?.items)
    }

    async fn container_status(&self, container: &str) -> Result<Option<wire::container_reply::Status>> {
        Ok(try_call(Duration::ZERO, self.client().container_status(id(container)))
            .await?
            .and_then(|reply| reply.status))
    }

    async fn check_network(&self) -> Result<()> {
        let conditions = call(self.client().status(Empty {})).await?.status.unwrap_or_default().conditions;
        let fault = conditions.into_iter().find(|condition| condition.r#type == "NetworkReady" && !condition.holds);
        fault.map_or(Ok(()), |condition| Err(RuntimeError(condition.message)))
    }

    fn sandbox(&self, status: wire::sandbox_reply::Status) -> Sandbox {
        let ip = status.network.and_then(|network| network.ip.parse().ok());
        // The node was registered anew and given another range, so the bridge no longer serves this address.
        let is_cut_off =
            ip.zip(self.daemon.as_ref().and_then(Daemon::range)).is_some_and(|(ip, range)| !range.contains(&ip));
        let state = match (status.is_down, ip) {
            (true, None) => SandboxState::Stopped,
            (false, _) if !is_cut_off => SandboxState::Ready,
            _ => SandboxState::Broken,
        };
        Sandbox { id: status.id.into(), attempt: labels::run(&status.labels).attempt, state, ip }
    }
}

fn container(status: wire::container_reply::Status) -> Container {
    let time = |nanos: i64| Timestamp::from_nanosecond(nanos.max(status.created_at).into()).unwrap_or_default();
    let (started_at, finished_at) = (time(status.started_at), time(status.finished_at.max(status.started_at)));
    let state = match status.state() {
        ContainerState::Created => State::Created,
        ContainerState::Running => State::Running { started_at },
        ContainerState::Unknown => {
            State::Exited(Exit { reason: "Unknown".into(), ..Exit::new(255, started_at, finished_at) })
        }
        ContainerState::Exited => {
            let exit = Exit::new(status.exit_code, started_at, finished_at);
            let reason =
                if status.reason.is_empty() || exit.code == 0 { exit.reason.clone() } else { status.reason.into() };
            State::Exited(Exit { reason, message: status.message.into(), ..exit })
        }
    };
    let (sandbox, run) = (labels::text(&status.labels, labels::SANDBOX_ID), labels::run(&status.labels));
    Container { id: status.id.into(), sandbox, run, image_id: status.image_id.into(), state }
}

#[tonic::async_trait]
impl Runtime for Cri {
    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }

    async fn version(&self) -> Result<String> {
        let version = call(self.client().version(Empty {})).await?;
        Ok(format!("{}://{}", version.runtime_name, version.runtime_version))
    }

    async fn pods(&self) -> Result<Vec<Name>> {
        Ok(self.sandboxes(self.own(None)).await?.iter().map(|sandbox| labels::pod(&sandbox.labels).uid).collect())
    }

    async fn observe(&self, pod_uid: &str) -> Result<Observed> {
        let mut observed = Observed::default();
        for item in self.sandboxes(self.own(Some(pod_uid))).await? {
            let reply = try_call(
                Duration::ZERO,
                self.client().pod_sandbox_status(wire::SandboxRequest { id: item.id, verbose: false }),
            )
            .await?;
            observed.sandboxes.extend(reply.and_then(|reply| reply.status).map(|status| self.sandbox(status)));
        }
        for item in self.containers(self.own(Some(pod_uid))).await? {
            observed.containers.extend(self.container_status(&item.id).await?.map(container));
        }
        Ok(observed)
    }

    async fn watch(&self, changed: &(dyn Fn(Change) + Sync)) -> RuntimeError {
        let Err(error) = changes::follow(self, changed).await;
        error
    }

    async fn run_sandbox(&self, spec: &SandboxSpec) -> Result<()> {
        if let Some(daemon) = &self.daemon {
            self.import_local_image().await?;
            let _turn = self.preparing.lock().await;
            if !spec.host_network && daemon.use_range(&spec.address_range)? {
                settle(|| self.check_network()).await?;
            }
        }
        std::fs::create_dir_all(logs::dir(&self.owner))?;
        let config = Some(create::sandbox(&self.owner, spec));
        let sandbox = call(self.client().run_pod_sandbox(wire::RunSandbox { config })).await?;
        // The bridge comes into being with its first pod.
        if let Some(daemon) = self.daemon.as_ref().filter(|_| !spec.host_network && self.owner.service_range.is_some())
            && let Err(error) = daemon.open_to_services().await
        {
            self.remove_sandbox(&sandbox.id).await?;
            return Err(error.into());
        }
        Ok(())
    }

    async fn stop_sandbox(&self, sandbox: &str) -> Result<()> {
        try_call(Duration::ZERO, self.client().stop_pod_sandbox(id(sandbox))).await.map(drop)
    }

    async fn remove_sandbox(&self, sandbox: &str) -> Result<()> {
        self.stop_sandbox(sandbox).await?;
        try_call(Duration::ZERO, self.client().remove_pod_sandbox(id(sandbox))).await.map(drop)
    }

    async fn image(&self, name: &str) -> Result<Option<Image>> {
        let request = wire::ImageRequest { image: Some(id(name)) };
        let reply = call(ImageServiceClient::new(self.channel.clone()).image_status(request)).await?;
        Ok(reply.image.map(|image| Image {
            id: image.id,
            user: image.user.map_or(image.user_name, |user| user.value.to_string()),
        }))
    }

    async fn pull(&self, name: &str, login: Option<&Login>) -> Result<()> {
        let login = login.cloned().map(|Login { username, password }| wire::pull::Login { username, password });
        ImageServiceClient::new(self.channel.clone()).pull_image(wire::Pull { image: Some(id(name)), login }).await?;
        Ok(())
    }

    async fn import_local_image(&self) -> Result<()> {
        let _turn = self.preparing.lock().await;
        let find =
            || async { self.image(local_image()).await?.ok_or(RuntimeError("the imported image is missing".into())) };
        if find().await.is_err() {
            daemon::import(&self.socket, self.daemon.as_ref(), &local_archive()?).await?;
            settle(find).await?;
        }
        Ok(())
    }

    async fn create_container(&self, sandbox_id: &str, sandbox: &SandboxSpec, spec: &ContainerSpec) -> Result<Name> {
        let request = wire::Create {
            sandbox_id: sandbox_id.into(),
            config: Some(create::container(&self.owner, sandbox_id, sandbox, spec)),
            sandbox_config: Some(create::sandbox(&self.owner, sandbox)),
        };
        Ok(call(self.client().create_container(request)).await?.id.into())
    }

    async fn start_container(&self, container: &str) -> Result<()> {
        call(self.client().start_container(id(container))).await.map(drop)
    }

    async fn stop_container(&self, container: &str, grace: Duration) -> Result<()> {
        let request = wire::Stop { id: container.into(), grace_seconds: whole_seconds(grace) };
        try_call(grace, self.client().stop_container(request)).await.map(drop)
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        let Some(status) = self.container_status(container).await? else { return Ok(()) };
        // The log goes first: afterwards nothing would lead to it, if the agent died in between.
        logs::remove(Path::new(&status.log_path));
        try_call(Duration::ZERO, self.client().remove_container(id(container))).await.map(drop)
    }

    async fn exec(&self, container: &str, command: &[String], timeout: Duration) -> Result<Output> {
        let request =
            wire::Command { id: container.into(), words: command.into(), timeout_seconds: whole_seconds(timeout) };
        let reply = match tokio::time::timeout(timeout + CALL_TIMEOUT, self.client().exec_sync(request)).await {
            Ok(Ok(reply)) => reply.into_inner(),
            Ok(Err(status)) if status.code() == Code::DeadlineExceeded => return Ok(Output::timed_out(timeout)),
            // The command could not be run, which is the container's fault. A shell would give this code.
            Ok(Err(status)) if status.message().contains("OCI runtime exec failed") => {
                return Ok(Output { code: 126, text: status.message().into() });
            }
            Ok(Err(status)) => return Err(status.into()),
            Err(_) => return Err(RuntimeError("containerd did not answer in time".into())),
        };
        let text: Vec<u8> = reply.stdout.into_iter().chain(reply.stderr).take(MAX_OUTPUT_BYTES).collect();
        Ok(Output { code: reply.exit_code.into(), text: String::from_utf8_lossy(&text).into() })
    }

    async fn log_tail(&self, container: &str, lines: usize) -> Result<Vec<u8>> {
        let status = self.container_status(container).await?.unwrap_or_default();
        Ok(logs::tail(Path::new(&status.log_path), lines)?)
    }

    async fn usage(&self) -> Result<Vec<Usage>> {
        let request = wire::ListByLabels { filter: Some(wire::list_by_labels::Filter { labels: self.own(None) }) };
        let (stats, at) = (call(self.client().list_container_stats(request)).await?.items, Instant::now());
        let read = |item: wire::stats_list::Item| {
            let wire::stats_list::Attributes { id, labels } = item.attributes?;
            Some(Reading {
                id,
                labels,
                at,
                cpu_total_nanos: item.cpu?.amount?.value,
                memory_bytes: item.memory?.amount?.value,
            })
        };
        Ok(self.meter.rates(&stats.into_iter().filter_map(read).collect::<Vec<_>>()))
    }
}
