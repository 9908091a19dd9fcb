//! A pod's row in `kubectl get`, which sums up the states of all its containers in one word.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kelpie_api::json::Json;
use serde_json::Value;

use super::is_sidecar;
use crate::edit::Edit;
use crate::table::{self, AGE, Cell, Layout, NAME, NONE, column, condition, holds};

pub(super) fn layout() -> Vec<Layout> {
    vec![
        NAME,
        column("Ready", Cell::Computed(ready)),
        column("Status", Cell::Computed(|pod| status(pod).into())),
        column("Restarts", Cell::Timed(restarts)),
        AGE,
        column("IP", Cell::TextOr("status.podIP", NONE)).wide(),
        column("Node", Cell::TextOr("spec.nodeName", NONE)).wide(),
        column("Nominated Node", Cell::TextOr("status.nominatedNodeName", NONE)).wide(),
        column("Readiness Gates", Cell::Computed(readiness_gates)).wide(),
    ]
}

/// How far a pod has come through its init containers.
struct Progress<'v> {
    sidecars: BTreeSet<&'v str>,
    /// The statuses of the init containers that are done with, and then of the one that the pod waits for.
    reached: &'v [Value],
    is_waiting: bool,
    /// The statuses of the main containers, once those matter.
    main: Option<&'v [Value]>,
}

impl<'v> Progress<'v> {
    fn of(pod: &'v Value) -> Self {
        let init = pod["spec"]["initContainers"].items().iter();
        let sidecars: BTreeSet<&str> = init.filter(|init| is_sidecar(init)).map(|init| init["name"].text()).collect();
        let statuses = pod["status"]["initContainerStatuses"].items();
        let awaited = statuses.iter().position(|status| {
            let has_started = sidecars.contains(status["name"].text()) && status["started"].is_true();
            !has_started && status["state"]["terminated"]["exitCode"] != 0
        });
        let main = (awaited.is_none() || holds(pod, "Initialized")).then(|| pod["status"]["containerStatuses"].items());
        Self {
            sidecars,
            reached: awaited.map_or(statuses, |index| &statuses[..=index]),
            is_waiting: awaited.is_some(),
            main,
        }
    }

    fn reached_sidecars(&self) -> impl Iterator<Item = &'v Value> {
        self.reached.iter().filter(|status| self.sidecars.contains(status["name"].text()))
    }
}

fn is_serving(status: &Value) -> bool {
    status["ready"].is_true() && status["state"].has("running")
}

fn ready(pod: &Value) -> Value {
    let progress = Progress::of(pod);
    let sidecars =
        progress.reached_sidecars().filter(|status| status["started"].is_true() && status["ready"].is_true());
    let ready = sidecars.count() + progress.main.into_iter().flatten().filter(|status| is_serving(status)).count();
    format!("{ready}/{}", pod["spec"]["containers"].items().len() + progress.sidecars.len()).into()
}

/// Why a container is not running, if it says.
fn trouble(status: &Value) -> Option<String> {
    let (waiting, ended) = (&status["state"]["waiting"], &status["state"]["terminated"]);
    match waiting["reason"].as_str().or(ended["reason"].as_str()) {
        Some(reason) => Some(reason.into()),
        None if ended.has("signal") => Some(format!("Signal:{}", ended["signal"])),
        None => (!ended.is_null()).then(|| format!("ExitCode:{}", ended["exitCode"])),
    }
}

fn status(pod: &Value) -> String {
    let (phase, reason) = (pod["status"]["phase"].text(), pod["status"]["reason"].as_str());
    if table::is_terminating(pod) && reason == Some("NodeLost") {
        return "Unknown".into();
    }
    if table::is_terminating(pod) && !matches!(phase, "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    let progress = Progress::of(pod);
    let main = progress.main.unwrap_or_default();
    match main.iter().find_map(trouble) {
        Some(first) if first != "Completed" => first,
        Some(_) if main.iter().any(is_serving) && holds(pod, "Ready") => "Running".into(),
        Some(completed) => {
            let failed = main.iter().find(|status| status["state"]["terminated"]["exitCode"].int() != 0);
            failed.and_then(trouble).unwrap_or(if main.iter().any(is_serving) { "NotReady".into() } else { completed })
        }
        None if progress.is_waiting => {
            let trouble = progress.reached.last().and_then(trouble).filter(|reason| reason != "PodInitializing");
            let count = || format!("{}/{}", progress.reached.len() - 1, pod["spec"]["initContainers"].items().len());
            format!("Init:{}", trouble.unwrap_or_else(count))
        }
        None if condition(pod, "PodScheduled")["reason"] == "SchedulingGated" => "SchedulingGated".into(),
        None => reason.unwrap_or(phase).into(),
    }
}

fn restarts(pod: &Value, now: Timestamp) -> String {
    let progress = Progress::of(pod);
    let counted: Vec<&Value> = match progress.main {
        Some(main) => progress.reached_sidecars().chain(main).collect(),
        None => progress.reached.iter().collect(),
    };
    let count: i64 = counted.iter().map(|status| status["restartCount"].int()).sum();
    // Times in UTC sort as their text does.
    match counted.iter().map(|status| status.dig("lastState.terminated.finishedAt")).max_by_key(|time| time.text()) {
        Some(last) if count > 0 && !last.is_null() => format!("{count} ({} ago)", table::age(last, now)),
        _ => count.to_string(),
    }
}

fn readiness_gates(pod: &Value) -> Value {
    let gates = pod["spec"]["readinessGates"].items();
    let conditions = pod["status"]["conditions"].items().iter().filter(|condition| condition["status"] == "True");
    let holding: BTreeSet<&str> = conditions.map(|condition| condition["type"].text()).collect();
    let open = gates.iter().filter(|gate| holding.contains(gate["conditionType"].text())).count();
    if gates.is_empty() { NONE.into() } else { format!("{open}/{}", gates.len()).into() }
}
