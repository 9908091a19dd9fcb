//! LimitRanges: default requests and limits for a namespace's containers, and bounds on pods and claims.

use std::collections::BTreeMap;

use kelpie_api::json::Json;
use kelpie_api::{Name, Quantity, kinds};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::one_or_list;
use crate::cache::Snapshot;

type Amounts = BTreeMap<Name, Quantity>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Limit {
    #[serde(rename = "type")]
    subject: Name,
    min: Amounts,
    max: Amounts,
    max_limit_request_ratio: Amounts,
    default: Amounts,
    default_request: Amounts,
}

/// What a container, a pod or a claim asks for.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    requests: Amounts,
    limits: Amounts,
}

pub fn quantity(value: &Value) -> Option<Quantity> {
    value.as_str()?.parse().ok()
}

fn limits(snapshot: &Snapshot, namespace: &str) -> Vec<Limit> {
    let ranges = snapshot.list(&kinds::LIMIT_RANGE, namespace);
    ranges.flat_map(|range| Vec::deserialize(&range.lean_value()["spec"]["limits"]).unwrap_or_default()).collect()
}

pub fn apply_defaults(snapshot: &Snapshot, namespace: &str, pod: &mut Value) {
    let mut notes = Vec::new();
    for limit in limits(snapshot, namespace).iter().filter(|limit| limit.subject == "Container") {
        for (list, title) in [("containers", "container"), ("initContainers", "init container")] {
            for container in pod.member_mut("spec").items_mut(list) {
                for (field, noun, defaults) in
                    [("requests", "request", &limit.default_request), ("limits", "limit", &limit.default)]
                {
                    let mut filled = Vec::new();
                    for (resource, amount) in defaults {
                        let own = container.member_mut("resources").member_mut(field).member_mut(resource);
                        if own.is_null() {
                            *own = json!(amount.to_string());
                            filled.push(resource.as_str());
                        }
                    }
                    if !filled.is_empty() {
                        notes.push(format!("{} {noun} for {title} {}", filled.join(", "), container["name"].text()));
                    }
                }
            }
        }
    }
    if !notes.is_empty() {
        let note = pod.member_mut("metadata").member_mut("annotations").member_mut("kubernetes.io/limit-ranger");
        *note = json!(format!("LimitRanger plugin set: {}", notes.join("; ")));
    }
}

pub fn check_pod(snapshot: &Snapshot, namespace: &str, pod: &Value) -> Result<(), String> {
    let (spec, mut faults) = (&pod["spec"], Vec::new());
    for limit in limits(snapshot, namespace) {
        if limit.subject == "Container" {
            for container in spec["containers"].items().iter().chain(spec["initContainers"].items()) {
                limit.check(&Asked::deserialize(&container["resources"]).unwrap_or_default(), &mut faults);
            }
        } else if limit.subject == "Pod" {
            limit.check(&Asked { requests: total(spec, "requests"), limits: total(spec, "limits") }, &mut faults);
        }
    }
    verdict(faults)
}

pub fn check_claim(snapshot: &Snapshot, namespace: &str, claim: &Value) -> Result<(), String> {
    // A claim's request is all that it gets, so it stands for its limit too.
    let requests = Amounts::deserialize(&claim["spec"]["resources"]["requests"]).unwrap_or_default();
    let (asked, mut faults) = (Asked { limits: requests.clone(), requests }, Vec::new());
    for limit in limits(snapshot, namespace).iter().filter(|limit| limit.subject == "PersistentVolumeClaim") {
        limit.check(&asked, &mut faults);
    }
    verdict(faults)
}

fn verdict(mut faults: Vec<String>) -> Result<(), String> {
    faults.dedup();
    if faults.is_empty() { Ok(()) } else { Err(one_or_list(&faults)) }
}

/// The most that a pod's containers request, or are limited to, at any one time.
fn total(spec: &Value, field: &str) -> Amounts {
    let merge = |mut into: Amounts, from: Amounts, combine: fn(Quantity, Quantity) -> Quantity| {
        for (resource, amount) in from {
            into.entry(resource).and_modify(|own| *own = combine(*own, amount)).or_insert(amount);
        }
        into
    };
    let of = |holder: &Value| Amounts::deserialize(&holder["resources"][field]).unwrap_or_default();
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in spec["initContainers"].items() {
        let beside = merge(running.clone(), of(container), Quantity::saturating_add);
        if container["restartPolicy"] == "Always" {
            running = beside;
        } else {
            peak = merge(peak, beside, Quantity::max);
        }
    }
    let running = spec["containers"]
        .items()
        .iter()
        .fold(running, |sum, container| merge(sum, of(container), Quantity::saturating_add));
    merge(merge(running, peak, Quantity::max), of(spec), |_, whole_pod| whole_pod)
}

impl Limit {
    fn check(&self, asked: &Asked, faults: &mut Vec<String>) {
        let subject = &self.subject;
        let amounts = |resource| (asked.requests.get(resource), asked.limits.get(resource));
        for (resource, min) in &self.min {
            let fault = match amounts(resource) {
                (None, _) => ".  No request is specified".to_owned(),
                (Some(request), _) if request < min => format!(", but request is {request}"),
                (_, Some(limit)) if limit < min => format!(", but limit is {limit}"),
                _ => continue,
            };
            faults.push(format!("minimum {resource} usage per {subject} is {min}{fault}"));
        }
        for (resource, max) in &self.max {
            let fault = match amounts(resource) {
                (_, None) => ".  No limit is specified".to_owned(),
                (Some(request), _) if request > max && subject == "PersistentVolumeClaim" => {
                    format!(", but request is {request}")
                }
                (_, Some(limit)) if limit > max => format!(", but limit is {limit}"),
                _ => continue,
            };
            faults.push(format!("maximum {resource} usage per {subject} is {max}{fault}"));
        }
        for (resource, most) in &self.max_limit_request_ratio {
            let millis = |amount: Option<&Quantity>| amount.map_or(0, |amount| i128::from(amount.millis()));
            let (request, limit) = amounts(resource);
            let fault = match (millis(request), millis(limit)) {
                (0, _) => "no request is specified or request is 0".to_owned(),
                (_, 0) => "no limit is specified or limit is 0".to_owned(),
                (request, limit) if limit * 1000 > request * millis(Some(most)) => {
                    format!("provided ratio is {:.6}", limit as f64 / request as f64)
                }
                _ => continue,
            };
            faults.push(format!("{resource} max limit to request ratio per {subject} is {most}, but {fault}"));
        }
    }
}
