//! Pods on the Docker Engine. A sandbox is a sleeping container whose namespaces the others join.

mod create;
mod inspect;
mod network;
mod streams;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::auth::DockerCredentials;
use bollard::errors::Error as EngineError;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerCreateBody, ContainerSummary, ContainerSummaryStateEnum, ExecConfig};
use bollard::query_parameters as query;
use futures_util::{StreamExt, TryStreamExt, stream};
use kelpie_api::Name;

use super::meter::{Meter, Reading};
use super::*;
use crate::image::{Reference, local_archive, local_image};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
/// Of calls made for many containers. Most of a statistics call is a second's wait inside the engine.
const PARALLEL_CALLS: usize = 64;

pub(crate) struct Docker {
    engine: bollard::Docker,
    owner: Owner,
    meter: Meter,
}

impl From<EngineError> for RuntimeError {
    fn from(error: EngineError) -> Self {
        Self(match error {
            EngineError::DockerResponseServerError { message, .. }
            | EngineError::DockerStreamError { error: message } => message,
            EngineError::RequestTimeoutError => "Docker did not answer in time".into(),
            other => format!("Docker: {}", crate::error::with_causes(&other)),
        })
    }
}

/// `None` for a 404.
fn found<T>(result: Result<T, EngineError>) -> Result<Option<T>> {
    match result {
        Err(EngineError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

type Filters = Option<HashMap<String, Vec<String>>>;

fn labelled(labels: &[(&str, &str)]) -> Filters {
    Some([("label".to_owned(), labels.iter().map(|(key, value)| format!("{key}={value}")).collect())].into())
}

impl Docker {
    /// Fails with the cause and the remedy.
    pub async fn connect(owner: Owner) -> Result<Self> {
        let host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
        let socket = host.as_deref().map_or(Ok(DEFAULT_SOCKET), |host| {
            let remote = || {
                format!("DOCKER_HOST is {host}, but pods must run on this machine; unset it or name a unix:// socket")
            };
            host.strip_prefix("unix://").ok_or_else(|| RuntimeError(remote()))
        })?;
        if let Err(error) = tokio::net::UnixStream::connect(socket).await {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "join the `docker` group or run as root",
                std::io::ErrorKind::NotFound => "install and start Docker, or name its socket in DOCKER_HOST",
                _ => "start Docker",
            };
            return Err(RuntimeError(format!("cannot reach Docker at {socket}: {error}; {remedy}")));
        }
        let engine = bollard::Docker::connect_with_unix(socket, CALL_TIMEOUT.as_secs(), bollard::API_DEFAULT_VERSION)?;
        let engine = engine.with_timeout(Duration::from_secs(10)).negotiate_version().await.map_err(|error| {
            RuntimeError(format!("no answer at {socket}: {}; restart Docker", RuntimeError::from(error)))
        })?;
        Ok(Self { engine: engine.with_timeout(CALL_TIMEOUT), owner, meter: Meter::default() })
    }

    pub async fn list_all(&self) -> Result<Vec<ListedContainer>> {
        let listed = |it: ContainerSummary| {
            let is_running = it.state == Some(ContainerSummaryStateEnum::RUNNING);
            Some(ListedContainer::new(it.id?, &it.labels?, is_running))
        };
        Ok(self.list(self.own(None), true).await?.into_iter().filter_map(listed).collect())
    }

    /// Kills every container of the node at once, and leaves them as a power cut would.
    pub async fn kill_all(&self) -> Result<()> {
        let kill = async |id: String| match self.engine.kill_container(&id, None).await {
            // It has stopped by itself.
            Err(EngineError::DockerResponseServerError { status_code: 409, .. }) => Ok(()),
            other => found(other).map(drop),
        };
        let running = ids(self.list(self.own(None), false).await?);
        stream::iter(running).map(Ok).try_for_each_concurrent(PARALLEL_CALLS, kill).await
    }

    /// Removes the containers of all of the cluster's nodes, and its network.
    pub async fn remove_cluster(&self) -> Result<()> {
        let all = ids(self.list(labelled(&[(labels::CLUSTER, &self.owner.cluster)]), true).await?);
        let remove = async |id: String| self.remove_container(&id).await;
        stream::iter(all).map(Ok).try_for_each_concurrent(PARALLEL_CALLS, remove).await?;
        network::remove(&self.engine, &self.owner).await
    }

    fn own(&self, pod_uid: Option<&str>) -> Filters {
        let mut labels = vec![(labels::CLUSTER, self.owner.cluster.as_str()), (labels::NODE, &self.owner.node)];
        labels.extend(pod_uid.map(|uid| (labels::POD_UID, uid)));
        labelled(&labels)
    }

    async fn list(&self, filters: Filters, all: bool) -> Result<Vec<ContainerSummary>> {
        Ok(self
            .engine
            .list_containers(Some(query::ListContainersOptions { all, filters, ..Default::default() }))
            .await?)
    }

    /// The engine refuses a second container of one name, so a create that was under way when an agent
    /// died cannot be doubled by its successor.
    async fn create(&self, pod: &PodId, run: &Run, body: ContainerCreateBody) -> Result<Name> {
        let name = format!("kelpie_{}_{}_{}_{}_{}", pod.namespace, pod.name, run.name, pod.uid, run.attempt);
        let options = query::CreateContainerOptions { name: Some(name), ..Default::default() };
        Ok(self.engine.create_container(Some(options), body).await?.id.into())
    }

    async fn read(&self, container: ContainerSummary) -> Option<Reading> {
        let (id, labels) = (container.id?, container.labels?);
        if labels::run(&labels).name == labels::SANDBOX_NAME {
            return None;
        }
        let options = query::StatsOptions { stream: false, one_shot: true };
        let stats = self.engine.stats(&id, Some(options)).next().await?.ok()?;
        let memory = stats.memory_stats?;
        // Cache that the kernel would drop first does not count. The two versions of cgroups name it differently.
        let detail = memory.stats.unwrap_or_default();
        let idle = detail.get("total_inactive_file").or(detail.get("inactive_file")).copied().unwrap_or_default();
        let (cpu_total_nanos, memory_bytes) =
            (stats.cpu_stats?.cpu_usage?.total_usage?, memory.usage?.saturating_sub(idle));
        Some(Reading { id, labels, at: Instant::now(), cpu_total_nanos, memory_bytes })
    }
}

fn ids(containers: Vec<ContainerSummary>) -> Vec<String> {
    containers.into_iter().filter_map(|container| container.id).collect()
}

#[tonic::async_trait]
impl Runtime for Docker {
    fn streams(&self) -> Option<&dyn Streams> {
        Some(self)
    }

    async fn version(&self) -> Result<String> {
        Ok(format!("docker://{}", self.engine.version().await?.version.unwrap_or_default()))
    }

    async fn pods(&self) -> Result<Vec<Name>> {
        let all = self.list(self.own(None), true).await?;
        Ok(all.into_iter().filter_map(|container| Some(labels::pod(&container.labels?).uid)).collect())
    }

    async fn observe(&self, pod_uid: &str) -> Result<Observed> {
        let mut observed = Observed::default();
        for id in ids(self.list(self.own(Some(pod_uid)), true).await?) {
            if let Some(details) = found(self.engine.inspect_container(&id, None).await)? {
                inspect::add(&mut observed, details);
            }
        }
        Ok(observed)
    }

    async fn watch(&self, changed: &(dyn Fn(Change) + Sync)) -> RuntimeError {
        let mut filters = self.own(None);
        filters.get_or_insert_default().insert("event".into(), ["start", "die", "destroy"].map(String::from).into());
        // The stream connects lazily. The engine replays from this time, so nothing falls between the two steps.
        let since = Some((Timestamp::now().as_second() - 1).to_string());
        let mut events = self.engine.events(Some(query::EventsOptions { since, until: None, filters }));
        changed(Change::Any);
        loop {
            match events.next().await {
                Some(Ok(event)) => {
                    let labels = event.actor.and_then(|actor| actor.attributes).unwrap_or_default();
                    changed(Change::Pod(labels::pod(&labels).uid));
                }
                Some(Err(error)) => return error.into(),
                None => return RuntimeError("Docker closed its stream of events".into()),
            }
        }
    }

    async fn run_sandbox(&self, spec: &SandboxSpec) -> Result<()> {
        if self.image(local_image()).await?.is_none() {
            self.import_local_image().await?;
        }
        let network =
            if spec.host_network { "host".into() } else { network::ensure(&self.engine, &self.owner).await? };
        let run = labels::sandbox_run(spec.attempt);
        let id = self.create(&spec.pod, &run, create::sandbox(&self.owner, spec, network)).await?;
        let mut started = self.start_container(&id).await;
        if started.is_ok() && !spec.host_network {
            started = network::open_to_services(self, &id).await;
        }
        if started.is_err() {
            self.remove_container(&id).await?;
        }
        started
    }

    async fn stop_sandbox(&self, id: &str) -> Result<()> {
        self.stop_container(id, Duration::ZERO).await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.remove_container(id).await
    }

    async fn image(&self, name: &str) -> Result<Option<Image>> {
        Ok(found(self.engine.inspect_image(name).await)?.map(|image| {
            let user = image.config.and_then(|config| config.user).unwrap_or_default();
            Image { id: image.id.unwrap_or_default(), user: user.split(':').next().unwrap_or_default().into() }
        }))
    }

    async fn pull(&self, name: &str, login: Option<&Login>) -> Result<()> {
        let image = Reference::parse(name).ok_or_else(|| RuntimeError(format!("{name:?} is not an image's name")))?;
        let options = query::CreateImageOptions {
            from_image: Some(image.repository.into()),
            tag: Some(image.version.into()),
            ..Default::default()
        };
        let credentials = login.map(|login| DockerCredentials {
            username: Some(login.username.clone()),
            password: Some(login.password.clone()),
            ..Default::default()
        });
        let mut progress = self.engine.create_image(Some(options), None, credentials);
        while progress.try_next().await?.is_some() {}
        Ok(())
    }

    async fn import_local_image(&self) -> Result<()> {
        let _turn = crate::machine::lock("docker-import").await?;
        if self.image(local_image()).await?.is_some() {
            return Ok(());
        }
        let options = query::ImportImageOptions { quiet: true, ..Default::default() };
        let mut progress = self.engine.import_image(options, bollard::body_full(local_archive()?.into()), None);
        while progress.try_next().await?.is_some() {}
        Ok(())
    }

    async fn create_container(&self, sandbox_id: &str, sandbox: &SandboxSpec, spec: &ContainerSpec) -> Result<Name> {
        self.create(&sandbox.pod, &spec.run, create::container(&self.owner, sandbox_id, sandbox, spec)?).await
    }

    async fn start_container(&self, id: &str) -> Result<()> {
        Ok(self.engine.start_container(id, None).await?)
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let seconds = grace.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX);
        let engine = self.engine.clone().with_timeout(grace + CALL_TIMEOUT);
        let options = query::StopContainerOptions { t: Some(seconds), signal: None };
        found(engine.stop_container(id, Some(options)).await).map(drop)
    }

    async fn remove_container(&self, id: &str) -> Result<()> {
        // `v` takes along the anonymous volumes that an image declares.
        let options = query::RemoveContainerOptions { force: true, v: true, link: false };
        found(self.engine.remove_container(id, Some(options)).await).map(drop)
    }

    async fn exec(&self, id: &str, command: &[String], timeout: Duration) -> Result<Output> {
        let config = ExecConfig {
            cmd: Some(command.to_vec()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let exec = self.engine.create_exec(id, config).await?.id;
        let started = self.engine.start_exec(&exec, None).await?;
        let run = async {
            let mut text = Vec::new();
            if let StartExecResults::Attached { mut output, .. } = started {
                while let Some(chunk) = output.try_next().await? {
                    text.extend(chunk.as_ref().iter().take(MAX_OUTPUT_BYTES - text.len()));
                }
            }
            Ok(Output { code: self.exit_code(&exec).await?, text: String::from_utf8_lossy(&text).into() })
        };
        tokio::time::timeout(timeout, run).await.unwrap_or_else(|_| Ok(Output::timed_out(timeout)))
    }

    async fn log_tail(&self, id: &str, lines: usize) -> Result<Vec<u8>> {
        let options = query::LogsOptions { stdout: true, stderr: true, tail: lines.to_string(), ..Default::default() };
        let (mut chunks, mut text) = (self.engine.logs(id, Some(options)), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            text.extend_from_slice(chunk.as_ref());
        }
        Ok(text)
    }

    async fn usage(&self) -> Result<Vec<Usage>> {
        let running = stream::iter(self.list(self.own(None), false).await?);
        let readings = running.map(|container| self.read(container)).buffer_unordered(PARALLEL_CALLS);
        Ok(self.meter.rates(&readings.filter_map(std::future::ready).collect::<Vec<_>>().await))
    }
}
