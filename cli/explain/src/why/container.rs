//! A container that cannot start, or does not keep running.

use std::fmt;

use kelpie_api::Name;
use kelpie_api::json::Json;
use kelpie_api::pod::RestartPolicy;
use kelpie_api::time::Time;
use kelpie_client::Object;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::finding::Finding;
use super::pod::Pod;
use crate::words::{argument, count, detail};
use crate::world::World;

/// A container that has restarted twice is still in a loop until it has run for this long.
const STEADY_SECONDS: i64 = 60;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Name,
    pub ready: bool,
    restart_count: i32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Box<Waiting>>,
    running: Option<IgnoredAny>,
    terminated: Option<Box<Run>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: Name,
    message: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    exit_code: i32,
    reason: Name,
    message: Name,
    finished_at: Option<Time>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason.as_str() {
            "OOMKilled" => f.write_str("was killed for using too much memory"),
            _ => write!(f, "exited with code {}{}", self.exit_code, detail(&self.message)),
        }
    }
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state.running.is_some()
    }

    pub fn waiting_message(&self) -> &str {
        self.state.waiting.as_ref().map_or("", |waiting| &waiting.message)
    }

    pub fn failed_run(&self) -> Option<&Run> {
        self.state.terminated.as_deref().filter(|run| run.exit_code != 0)
    }

    fn last_run(&self) -> Option<&Run> {
        self.state.terminated.as_deref().or(self.last_state.terminated.as_deref())
    }

    /// The reason, if something is wrong with it.
    pub fn fault(&self, world: &World, pod: &Pod) -> Option<&'static str> {
        let has_just_ended = self.last_run().is_some_and(|run| world.seconds_since(run.finished_at) < STEADY_SECONDS);
        match self.state.waiting.as_ref().map(|waiting| waiting.reason.as_str()) {
            Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => Some("ImagePull"),
            Some("CrashLoopBackOff") => Some("CrashLoop"),
            Some("ContainerCreating" | "PodInitializing" | "") => None,
            Some(_) => Some("CannotStart"),
            // Between two back-offs a container is seen running, or just ended.
            None if self.failed_run().is_some() && pod.spec.restart_policy != RestartPolicy::Never => Some("CrashLoop"),
            None => (self.is_running() && self.restart_count >= 2 && has_just_ended).then_some("CrashLoop"),
        }
    }
}

/// `reason` is the container's [`Container::fault`].
pub fn examine(world: &World, pod: &Object, container: &Container, reason: &'static str) -> Finding {
    let (name, message) = (&container.name, detail(container.waiting_message()));
    match reason {
        "CrashLoop" => crash_loop(world, pod, container),
        "ImagePull" => {
            let whole = pod.to_value();
            let mut specs = ["initContainers", "containers"].iter().flat_map(|list| whole["spec"][list].items());
            let image = specs.find(|spec| spec["name"] == name.as_str()).map_or("", |spec| spec["image"].text());
            let place = if pod.meta.controller().is_some() { "its owner's template" } else { "the pod" };
            Finding::broken(reason, format!("cannot pull the image {image:?} for container {name}{message}")).advise(
                format!(
                    "Correct the image's name in {place}. If it is right, check the registry and `imagePullSecrets`."
                ),
            )
        }
        _ => Finding::broken(reason, format!("cannot start container {name}{message}"))
            .advise("Create or mend what that names. The node keeps trying."),
    }
}

fn crash_loop(world: &World, pod: &Object, container: &Container) -> Finding {
    let (name, run) = (&container.name, container.last_run());
    let ending = run.map_or_else(|| "ended".to_owned(), Run::to_string);
    let restarts = count(container.restart_count, "restart");
    let mut finding =
        Finding::broken("CrashLoop", format!("is in a crash loop: after {restarts}, container {name} {ending}"));
    // While it waits to restart, the run that ended is both the current and the previous one.
    let previous = if container.is_running() { " --previous" } else { "" };
    let logs = format!("`kubectl logs {} -c {name}{previous}`", argument(pod));
    let probe = world.warning(pod, &["Unhealthy"]).filter(|warning| !warning.message.starts_with("Readiness"));
    if run.is_some_and(|run| run.reason == "OOMKilled") {
        finding.advise("Raise its `resources.limits.memory`, or make it use less.")
    } else if let Some(probe) = probe {
        finding.text += &format!(", and it fails its probe{}", detail(&probe.message));
        finding.advise(format!("Compare the probe with what the container serves, and read {logs}."))
    } else if run.is_some_and(|run| run.exit_code == 0) {
        finding.advise("Its command ends, and the pod restarts it. Keep the command running, or use a Job.")
    } else {
        finding.advise(format!("Read its last output: {logs}."))
    }
}
