//! Services, the labels that they nearly select, and the Ingresses that lead to them.

use std::collections::HashSet;
use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::{Kind, Labels, Selector, kinds};
use kelpie_client::Object;
use serde::Deserialize;
use serde_json::Value;

use super::finding::{Finding, Health, worst};
use super::pod::Pod;
use super::workload::{Counts, worst_pod};
use crate::nearest::{nearest, slip};
use crate::words::{argument, count, label, list};
use crate::world::{World, body};

static WORKLOADS: [Kind; 4] = [kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET, kinds::REPLICA_SET];
const SLICE_LABEL: &str = "kubernetes.io/service-name";
/// Different sets of labels that are compared with a selector.
const MAX_COMPARED: usize = 2000;
/// The cost of a label that is plainly another, or absent. A slip costs less.
const UNLIKE: usize = 100;

pub fn examine(world: &World, service: &Arc<Object>) -> Finding {
    let (spec, namespace) = (&body(service)["spec"], &service.meta.namespace);
    if spec["type"] == "ExternalName" {
        return Finding::healthy(format!("is another name for {}", spec["externalName"].text()));
    }
    let wanted = Labels::deserialize(&spec["selector"]).unwrap_or_default();
    if wanted.is_empty() || !world.sees(&kinds::POD) {
        return from_slices(world, service, &wanted);
    }
    let selector = Selector::from(&wanted);
    let selected = world.view.select::<kelpie_api::pod::Pod>(namespace, &selector);
    let pods: Vec<_> = selected.iter().filter(|pod| !pod.is_finished()).map(|pod| pod.object).collect();
    if pods.is_empty() {
        return selects_nothing(world, service, &wanted);
    }
    for port in spec["ports"].items().iter().filter_map(|port| port["targetPort"].as_str()) {
        let named = || selected.iter().flat_map(|pod| pod.value.spec.long_lived_containers()).flat_map(|it| &it.ports);
        if !named().any(|known| known.name == port) {
            let near =
                nearest(port, named().map(|known| known.name.as_str())).map(|name| format!(" (they have {name:?})"));
            let text = format!("has no endpoints for the target port {port:?}: its pods have no port of that name");
            return Finding::broken("NoSuchPort", text + &near.unwrap_or_default())
                .advise("Make the Service's `targetPort` and the container's port agree.");
        }
    }
    let serves = |pod: &&&Arc<Object>| {
        let state = Pod::of(pod);
        let is_published = spec["publishNotReadyAddresses"].is_true() && !state.spec.node_name.is_empty();
        is_published || (state.is_ready() && !pod.meta.is_terminating())
    };
    let (ready, selected) = (pods.iter().filter(serves).count(), count(pods.len(), "pod"));
    if ready > 0 {
        return Finding::healthy(format!("has {}, of {selected} selected", count(ready, "ready endpoint")));
    }
    Finding::waiting("NoReadyEndpoints", format!("has no ready endpoints: it selects {selected}, and none is ready"))
        .blaming(worst_pod(world, pods))
}

fn from_slices(world: &World, service: &Object, wanted: &Labels) -> Finding {
    let slices = world.view.objects_in(&kinds::ENDPOINT_SLICE, &service.meta.namespace);
    let own = slices.filter(|slice| slice.meta.labels.get(SLICE_LABEL) == Some(&service.meta.name));
    let endpoints = own.flat_map(|slice| body(slice)["endpoints"].items());
    let matters = |kind: &Kind| kind.is(&kinds::ENDPOINT_SLICE) || (kind.is(&kinds::POD) && !wanted.is_empty());
    match endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false).count() {
        0 if !world.sees(&kinds::ENDPOINT_SLICE) => {
            Finding::new(Health::Unknown, "Unreadable", "may or may not have endpoints").admitting(world, matters)
        }
        0 if wanted.is_empty() => Finding::broken("NoSelector", "has no endpoints, and no selector to find any")
            .advise(format!(
                "Give it a `spec.selector`, or make an EndpointSlice labelled {SLICE_LABEL}={}.",
                service.meta.name
            )),
        0 => Finding::broken("NoReadyEndpoints", "has no ready endpoints").admitting(world, matters),
        ready => Finding::healthy(format!("has {}", count(ready, "ready endpoint"))),
    }
}

fn selects_nothing(world: &World, service: &Object, wanted: &Labels) -> Finding {
    let namespace = &service.meta.namespace;
    let text = format!("has no endpoints: no pod matches its selector {}", Selector::from(wanted));
    let workloads = WORKLOADS.iter().flat_map(|kind| world.view.objects_in(kind, namespace));
    let templates: Vec<(&Arc<Object>, Labels)> = (workloads
        .filter(|it| it.meta.controller().is_none() || !it.kind.is(&kinds::REPLICA_SET)))
    .map(|it| (it, Labels::deserialize(&body(it)["spec"]["template"]["metadata"]["labels"]).unwrap_or_default()))
    .collect();
    if let Some((workload, _)) = templates.iter().find(|(_, labels)| labels.includes(wanted)) {
        if Counts::of(workload).desired > 0 || workload.kind.is(&kinds::DAEMON_SET) {
            return Finding::broken("NoPods", format!("{text}, which {} should make", label(workload)))
                .leading_to(workload);
        }
        return Finding::broken("ScaledToZero", format!("{text}, since {} is scaled to 0", label(workload)))
            .advise(format!("Scale it up: `kubectl scale {} --replicas=1`.", argument(workload)));
    }

    let pods = world.view.objects_in(&kinds::POD, namespace).filter(|pod| !Pod::of(pod).is_finished());
    let candidates = pods.map(|pod| (pod, &pod.meta.labels)).chain(templates.iter().map(|(it, labels)| (*it, labels)));
    let mut compared = HashSet::new();
    let candidates = candidates.filter(|(_, labels)| compared.insert(*labels)).take(MAX_COMPARED);
    match candidates
        .filter_map(|(it, labels)| Some((near_miss(wanted, labels)?, it)))
        .min_by_key(|((cost, _), _)| *cost)
    {
        Some(((_, differences), object)) => Finding::broken(
            "SelectorMismatch",
            format!("{text}; {} nearly does, but has {}", label(object), list(differences)),
        )
        .advise(format!(
            "Correct the selector (`kubectl edit {}`), or the labels in the pods' template.",
            argument(service)
        )),
        None => Finding::broken("NoPods", format!("{text}, or nearly does")).advise(format!(
            "A Service selects only in its own namespace. Compare with `kubectl get pods -n {namespace} --show-labels`."
        )),
    }
}

/// How far some labels are from a selector, and in what, if they are near it: each difference looks like a slip,
/// but for one if another label matches.
fn near_miss(wanted: &Labels, labels: &Labels) -> Option<(usize, Vec<String>)> {
    let (mut total, mut differences, mut unlike) = (0, Vec::new(), 0);
    for (key, value) in wanted.iter().filter(|(key, value)| labels.get(key) != Some(value)) {
        let slips = labels.iter().filter_map(|(other_key, other_value)| {
            let cost = match (other_key == key, other_value == value) {
                (true, _) => slip(value, other_value)?,
                (_, true) => slip(key, other_key).unwrap_or(UNLIKE / 2),
                _ => return None,
            };
            Some((cost.min(UNLIKE - 1), format!("{other_key}={other_value} instead of {key}={value}")))
        });
        let (cost, difference) = slips.min().unwrap_or_else(|| match labels.get(key) {
            Some(other) => (UNLIKE, format!("{key}={other} instead of {key}={value}")),
            None => (UNLIKE + 1, format!("no label {key}")),
        });
        unlike += usize::from(cost >= UNLIKE);
        total += cost;
        differences.push(difference);
    }
    let matching = wanted.iter().count() - differences.len();
    (unlike <= matching.min(1)).then_some((total, differences))
}

pub fn ingress(world: &World, object: &Arc<Object>) -> Finding {
    let (spec, namespace) = (&body(object)["spec"], &object.meta.namespace);
    let paths = spec["rules"].items().iter().flat_map(|rule| rule["http"]["paths"].items());
    let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
    let mut names: Vec<&str> = backends.map(|backend| &backend["service"]["name"]).filter_map(Value::as_str).collect();
    names.sort_unstable();
    names.dedup();
    if !world.sees(&kinds::SERVICE) {
        return Finding::new(Health::Unknown, "Unreadable", "may or may not reach its Services")
            .admitting(world, |kind| kind.is(&kinds::SERVICE));
    }
    let service = |name: &&str| world.get(&kinds::SERVICE, namespace, name);
    if let Some(missing) = names.iter().find(|name| service(name).is_none()) {
        let others = world.view.objects_in(&kinds::SERVICE, namespace).map(|other| other.meta.name.as_str());
        let hint = nearest(missing, others).map(|name| format!(", or route to {name} instead")).unwrap_or_default();
        return Finding::broken("ServiceMissing", format!("routes to service/{missing}, which does not exist"))
            .advise(format!("Create the Service{hint}."));
    }
    match worst(names.iter().filter_map(service), |service| super::examine(world, service).health) {
        None => Finding::healthy(format!("routes to {} with endpoints", count(names.len(), "Service"))),
        culprit => Finding::waiting("ServiceUnavailable", "routes to a Service that cannot answer").blaming(culprit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_near_when_they_differ_by_slips_or_in_one_of_several() {
        let labels = |text: &str| text.split(',').filter_map(|label| label.split_once('=')).collect::<Labels>();
        for (selector, has, want) in [
            ("app=wbe", "app=web", Some("app=web instead of app=wbe")),
            ("app=Web", "app=web,x=y", Some("app=web instead of app=Web")),
            ("app=web", "name=web", Some("name=web instead of app=web")),
            ("app=web,tier=front", "app=web", Some("no label tier")),
            ("app=web,track=stable", "app=web,track=canary", Some("track=canary instead of track=stable")),
            ("app=web", "app=cache", None),
            ("app=web", "", None),
            ("app=web,a=1,b=2", "app=web", None),
        ] {
            let found = near_miss(&labels(selector), &labels(has)).map(|(_, differences)| differences.concat());
            assert_eq!(found.as_deref(), want, "{selector} against {has}");
        }
    }
}
