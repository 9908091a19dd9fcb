//! Makes one try at each step of a plan.

mod pull;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::Name;
use tokio_util::sync::CancellationToken;

use super::context::{Context, Version};
use super::handler::{Site, Verdict};
use super::memory::{Check, Memory, Pulls};
use super::plan::{MIN_GRACE, Step, Why};
use super::spec::{self, Handler, PodSpec};
use super::{after, launch, until};
use crate::runtime::{ContainerSpec, Observed, Run, RuntimeError, Sandbox, State};
use crate::service::Service;

pub const POST_START_FAILED: &str = "PostStartHookError";
/// Upstream lets a postStart hook take for ever. This is the bound here.
const POST_START_TIMEOUT: Duration = Duration::from_secs(3600);
/// Between a pod's withdrawal from its Services and its stop signal, so that no request is sent to a closed port.
const DRAIN_DELAY: Duration = Duration::from_secs(1);
/// Upstream's bounds on a termination message, and on one that is taken from the log.
const MAX_MESSAGE_BYTES: u64 = 4096;
const MAX_LOG_MESSAGE: (usize, usize) = (80, 2048);

pub enum Outcome {
    Sandbox(Result<(), String>),
    Start(Box<Start>),
    Cleanup(Result<(), String>),
}

pub struct Start {
    pub run: Run,
    pub pulls: Pulls,
    pub result: Result<(), Refusal>,
}

/// Why a container did not start, as its status will show it.
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    fn because<E: ToString>(reason: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self { reason, message: error.to_string() }
    }
}

/// What a step needs to know, as it was when the step was planned.
pub struct Job {
    pub context: Arc<Context>,
    pub version: Version,
    pub sandbox: Option<Sandbox>,
    pub ending: CancellationToken,
    pub ended_at: Option<Timestamp>,
    pub pulls: Pulls,
}

impl Job {
    pub async fn run(mut self, step: Step) -> Outcome {
        let runtime = self.context.node.runtime.clone();
        let cleaned = match step {
            Step::RunSandbox { attempt } => return Outcome::Sandbox(self.run_sandbox(attempt).await),
            Step::Start { run, created } => {
                let result = Box::pin(self.start(&run, created)).await;
                match &result {
                    Err(refusal) if refusal.reason == POST_START_FAILED => {}
                    Err(refusal) => self.context.warn(&run.name, "Failed", format!("Error: {}", refusal.message)),
                    Ok(()) => {}
                }
                return Outcome::Start(Box::new(Start { run, pulls: self.pulls, result }));
            }
            Step::Stop { id, name, why, kill_at } => Box::pin(self.stop(&id, &name, why, kill_at)).await,
            Step::Kill(id) => runtime.stop_container(&id, Duration::ZERO).await,
            Step::Remove(id) => runtime.remove_container(&id).await,
            Step::StopSandbox(id) => runtime.stop_sandbox(&id).await,
            Step::RemoveSandbox(id) => runtime.remove_sandbox(&id).await,
        };
        Outcome::Cleanup(
            cleaned.map_err(|error| error.0).inspect_err(|error| self.context.warn("", "FailedKillPod", error)),
        )
    }

    async fn run_sandbox(&self, attempt: u32) -> Result<(), String> {
        if attempt > 0 {
            self.context.tell("", "SandboxChanged", "The pod's sandbox has stopped, so a new one is made");
        }
        let run = async {
            if self.context.node.simulation.is_none() {
                launch::check_pod(self.version.spec())?;
            }
            let spec = launch::sandbox(&self.context, self.version.spec(), attempt);
            self.context.node.runtime.run_sandbox(&spec).await.map_err(|error| error.0)
        };
        let result = run.await.map_err(|error| format!("Failed to create pod sandbox: {error}"));
        result.inspect_err(|error| self.context.warn("", "FailedCreatePodSandBox", error))
    }

    async fn start(&mut self, run: &Run, created: Option<Name>) -> Result<(), Refusal> {
        let (context, version) = (self.context.clone(), self.version.clone());
        let (Some(wanted), Some(sandbox)) = (version.spec().container(&run.name), self.sandbox.clone()) else {
            return Ok(());
        };
        let runtime = &context.node.runtime;
        let id = match created {
            Some(id) => id,
            None => {
                let Some(spec) = self.prepare(wanted, run, &sandbox).await? else { return Ok(()) };
                let around = launch::sandbox(&context, version.spec(), sandbox.attempt);
                let id = runtime.create_container(&sandbox.id, &around, &spec).await;
                let id = id.map_err(Refusal::because("CreateContainerError"))?;
                context.tell(&run.name, "Created", format!("Created container: {}", run.name));
                id
            }
        };
        runtime.start_container(&id).await.map_err(Refusal::because("RunContainerError"))?;
        context.tell(&run.name, "Started", format!("Started container {}", run.name));
        let Some(hook) = wanted.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref()) else { return Ok(()) };
        context.note_runtime_change();
        match self.ending.run_until_cancelled(self.hook(hook, wanted, &id, POST_START_TIMEOUT)).await {
            Some(Err(message)) => {
                context.warn(&run.name, "FailedPostStartHook", format!("PostStartHook failed: {message}"));
                Err(Refusal { reason: POST_START_FAILED, message })
            }
            Some(Ok(())) | None => Ok(()),
        }
    }

    /// `None` if the pod began to end meanwhile.
    async fn prepare(
        &mut self,
        wanted: &spec::Container,
        run: &Run,
        sandbox: &Sandbox,
    ) -> Result<Option<ContainerSpec>, Refusal> {
        if self.context.node.simulation.is_some() {
            return Ok(Some(ContainerSpec { run: run.clone(), image_id: "simulated".into(), ..Default::default() }));
        }
        let pulling = Box::pin(pull::ensure(&self.context, self.version.spec(), wanted, &mut self.pulls));
        let Some(image) = self.ending.run_until_cancelled(pulling).await.transpose()? else { return Ok(None) };
        let spec = Box::pin(launch::container(&self.context, &self.version, wanted, run, image, sandbox.ip)).await;
        let spec = spec.map_err(Refusal::because("CreateContainerConfigError"))?;
        Ok((!self.ending.is_cancelled()).then_some(spec))
    }

    async fn hook(
        &self,
        hook: &Handler,
        container: &spec::Container,
        id: &str,
        timeout: Duration,
    ) -> Result<(), String> {
        let node = &self.context.node;
        if node.simulation.is_some() {
            return Ok(());
        }
        let ip = self.sandbox.as_ref().and_then(|sandbox| sandbox.ip).unwrap_or(node.ip);
        match Box::pin(Site { runtime: &*node.runtime, container, id, ip }.run(hook, timeout)).await {
            // A hook has been delivered if there was any answer at all.
            Verdict::Passed | Verdict::BadStatus(_) => Ok(()),
            Verdict::Failed(message) | Verdict::Unknown(message) => Err(message),
        }
    }

    async fn stop(&self, id: &str, name: &str, why: Why, kill_at: Timestamp) -> Result<(), RuntimeError> {
        let message = match why {
            Why::PodEnds | Why::SandboxLost => format!("Stopping container {name}"),
            Why::NewImage => format!("Container {name} definition changed, will be restarted"),
            Why::Failed(Check::Liveness) => format!("Container {name} failed liveness probe, will be restarted"),
            Why::Failed(Check::Startup) => format!("Container {name} failed startup probe, will be restarted"),
            Why::Failed(Check::PostStart) => format!("Container {name} failed its postStart hook"),
        };
        self.context.tell(name, "Killing", message);
        let container = self.version.spec().container(name);
        let hook = container.and_then(|container| Some((container, container.lifecycle.as_ref()?.pre_stop.as_ref()?)));
        if let Some((container, hook)) = hook.filter(|_| !until(kill_at).is_zero())
            && let Err(message) = self.hook(hook, container, id, until(kill_at)).await
        {
            self.context.warn(name, "FailedPreStopHook", format!("PreStopHook failed: {message}"));
        }
        if let Some(ended_at) = self.ended_at.filter(|_| self.was_serving()) {
            tokio::time::sleep(until(after(ended_at, DRAIN_DELAY)).min(until(kill_at) / 2)).await;
        }
        self.context.node.runtime.stop_container(id, until(kill_at).max(MIN_GRACE)).await
    }

    fn was_serving(&self) -> bool {
        let selects = |service: &Service| {
            !service.spec.selector.is_empty() && self.version.meta().labels.includes(&service.spec.selector)
        };
        self.version.pod().status.conditions.is_true("Ready")
            && self
                .context
                .node
                .view()
                .in_namespace::<Service>(&self.context.id.namespace)
                .any(|service| selects(&service))
    }
}

/// Adds to each newly seen exit what the container left as its last words.
pub async fn add_termination_messages(context: &Context, spec: &PodSpec, memory: &Memory, observed: &mut Observed) {
    for container in observed.containers.iter_mut().filter(|_| context.node.simulation.is_none()) {
        let (State::Exited(exit), Some(wanted)) = (&mut container.state, spec.container(&container.run.name)) else {
            continue;
        };
        let latest = memory.record(&wanted.name).and_then(|record| record.current.as_ref());
        if latest.is_some_and(|latest| (container.run.attempt, true) <= (latest.run.attempt, latest.exit().is_some())) {
            continue;
        }
        let mut text = Vec::new();
        if let Ok(file) = std::fs::File::open(launch::termination_log(context, &container.run)) {
            let _ = file.take(MAX_MESSAGE_BYTES).read_to_end(&mut text);
        }
        if text.is_empty() && exit.code != 0 && wanted.termination_message_policy == "FallbackToLogsOnError" {
            let (lines, bytes) = MAX_LOG_MESSAGE;
            text = context.node.runtime.log_tail(&container.id, lines).await.unwrap_or_default();
            text.drain(..text.len().saturating_sub(bytes));
        }
        if !text.is_empty() && exit.message.is_empty() {
            exit.message = String::from_utf8_lossy(&text).into();
        }
    }
}
