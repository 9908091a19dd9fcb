//! From what pods use to how many there should be.
//!
//! What is not known never moves the count: a pod without a figure counts as idle against a scale-up, and
//! rules out a scale-down.

use kelpie_api::Quantity;
use kelpie_api::pod::{Phase, Pod};
use kelpie_client::{Now, Ref};
use kelpie_proto::control::ContainerUsage;
use serde_json::{Value, json};

use super::model::{Metric, ResourceMetric};
use super::sampler::Usage;

/// Usage this close to the target, as a fraction of it, changes nothing.
const TOLERANCE: f64 = 0.1;
/// Starting up takes CPU. Until a pod this young is ready, what it uses says nothing about the load.
const STARTUP_SECONDS: i64 = 300;

pub struct Proposal {
    pub replicas: i64,
    /// Which metric asks for that many.
    pub metric: String,
}

pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

/// The status of each metric, and the most replicas that any of them asks for.
pub fn propose(
    metrics: &[Metric],
    pods: &[Ref<Pod>],
    usage: &Usage,
    current: i64,
    now: Now,
) -> (Vec<Value>, Result<Proposal, Fault>) {
    let (mut statuses, mut most, mut first_fault) = (Vec::new(), None::<Proposal>, None);
    for metric in metrics {
        match evaluate(metric, pods, usage, current, now) {
            Ok((status, proposal)) => {
                statuses.push(status);
                most = most.filter(|most| most.replicas >= proposal.replicas).or(Some(proposal));
            }
            Err(fault) => {
                // The list lines up with the spec's, which is how kubectl pairs them.
                statuses.push(json!({"type": ""}));
                first_fault.get_or_insert(fault);
            }
        }
    }
    let no_metrics = || Fault { reason: "FailedComputeMetricsReplicas", message: "there are no metrics".into() };
    let proposal = match (most, first_fault) {
        // The metric that is missing might be the one that needs the pods.
        (Some(most), fault) if fault.is_none() || most.replicas >= current => Ok(most),
        (_, fault) => Err(fault.unwrap_or_else(no_metrics)),
    };
    (statuses, proposal)
}

fn evaluate(
    metric: &Metric,
    pods: &[Ref<Pod>],
    usage: &Usage,
    current: i64,
    now: Now,
) -> Result<(Value, Proposal), Fault> {
    let (reason, field, source) = match metric.kind.as_str() {
        "Resource" => ("FailedGetResourceMetric", "resource", metric.resource.as_ref()),
        "ContainerResource" => {
            ("FailedGetContainerResourceMetric", "containerResource", metric.container_resource.as_ref())
        }
        "Pods" => ("FailedGetPodsMetric", "", None),
        "Object" => ("FailedGetObjectMetric", "", None),
        _ => ("FailedGetExternalMetric", "", None),
    };
    let unsupported =
        || Fault { reason, message: "only the cpu and memory of pods and containers are measured".into() };
    let source = source.filter(|source| matches!(source.name.as_str(), "cpu" | "memory")).ok_or_else(unsupported)?;
    let sample = Sample::take(source, pods, usage, now)
        .map_err(|why| Fault { reason, message: format!("failed to get {} usage: {why}", source.name) })?;

    let average = (sample.used / sample.measured as f64) as i64;
    let average = if source.name == "cpu" {
        Quantity::from_millis(average)
    } else {
        Quantity::from_nanos(i128::from(average) * 1_000_000_000)
    };
    let mut status = json!({"name": source.name, "current": {"averageValue": average}});
    let mut name = format!("{} resource", source.name);
    if let Some(container) = &source.container {
        status["container"] = json!(container);
        name = format!("{} container resource", source.name);
    }
    if let Some(percent) = source.target.average_utilization {
        status["current"]["averageUtilization"] =
            json!((sample.used * percent as f64 / sample.measured_goal + 1e-9) as i32);
        name.push_str(" utilization (percentage of request)");
    }
    Ok((json!({"type": metric.kind, field: status}), Proposal { replicas: sample.replicas(current), metric: name }))
}

/// Sums over a workload's pods, in thousandths of a CPU or in bytes.
#[derive(Default)]
struct Sample {
    used: f64,
    measured: i64,
    /// What the measured pods would use if they were exactly on target.
    measured_goal: f64,
    /// Pods that are starting, or have no figure.
    unmeasured: i64,
    unmeasured_goal: f64,
    /// Whether a pod that should have a figure has none.
    has_gap: bool,
}

impl Sample {
    fn take(source: &ResourceMetric, pods: &[Ref<Pod>], usage: &Usage, now: Now) -> Result<Self, String> {
        let (usage, mut sample) = (usage.as_ref()?, Self::default());
        for pod in pods.iter().filter(|pod| pod.is_active(pod.meta)) {
            let goal = goal(source, *pod)?;
            let is_young =
                pod.meta.creation_timestamp.is_some_and(|born| now.time() < born.plus_seconds(STARTUP_SECONDS));
            let is_starting =
                pod.status.phase == Phase::Pending || (source.name == "cpu" && is_young && !pod.is_ready());
            match usage.get(&pod.meta.uid).and_then(|containers| used(source, containers)).filter(|_| !is_starting) {
                Some(used) => {
                    sample.used += used;
                    sample.measured += 1;
                    sample.measured_goal += goal;
                }
                None => {
                    sample.unmeasured += 1;
                    sample.unmeasured_goal += goal;
                    sample.has_gap |= !is_starting;
                }
            }
        }
        if sample.measured == 0 { Err("no ready pod has reported it yet".to_owned()) } else { Ok(sample) }
    }

    fn replicas(&self, current: i64) -> i64 {
        // Arithmetic that lands a hair above a whole number must not ask for one more pod.
        let round_up = |pods: f64| (pods - 1e-9).ceil() as i64;
        let if_rest_idle = self.used / (self.measured_goal + self.unmeasured_goal);
        let ratio = self.used / self.measured_goal;
        if if_rest_idle > 1.0 + TOLERANCE + 1e-9 {
            round_up(if_rest_idle * (self.measured + self.unmeasured) as f64).max(current)
        } else if ratio < 1.0 - TOLERANCE - 1e-9 && !self.has_gap {
            // The surge of a rollout adds pods to the sum, and must not turn this into a scale-up.
            round_up(ratio * self.measured as f64).min(current)
        } else {
            current
        }
    }
}

fn used(source: &ResourceMetric, containers: &[ContainerUsage]) -> Option<f64> {
    let wanted =
        containers.iter().filter(|container| source.container.as_ref().is_none_or(|name| *name == container.name));
    let amount = |container: &ContainerUsage| match source.name == "cpu" {
        true => container.cpu_nanocores as f64 / 1e6,
        false => container.memory_bytes as f64,
    };
    wanted.map(amount).reduce(|sum, amount| sum + amount)
}

/// What one pod would use if it were exactly on target.
fn goal(source: &ResourceMetric, pod: Ref<Pod>) -> Result<f64, String> {
    let ResourceMetric { name: resource, container: only, target } = source;
    let goal = match (target.average_utilization, target.average_value) {
        (Some(percent), _) => {
            let whole =
                pod.spec.resources.as_ref().filter(|_| only.is_none()).and_then(|whole| whole.requests.get(resource));
            let containers =
                pod.spec.long_lived_containers().filter(|one| only.as_ref().is_none_or(|name| *name == one.name));
            let requests = containers.map(|one| {
                let missing =
                    || format!("missing request for {resource} in container {} of Pod {}", one.name, pod.meta.name);
                one.resources.requests.get(resource).map(|amount| amount as f64).ok_or_else(missing)
            });
            whole.map_or_else(|| requests.sum(), |whole| Ok(whole as f64))? * percent as f64 / 100.0
        }
        (None, value) => value.map_or(0, |value| if resource == "cpu" { value.millis() } else { value.units() }) as f64,
    };
    if goal > 0.0 {
        Ok(goal)
    } else {
        Err(format!("Pod {} requests no {resource} for the target to be a share of", pod.meta.name))
    }
}
