//! Autoscalers, and the counts that they take out of people's hands.

use std::sync::Arc;

use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Kind, Name, kinds};
use kelpie_client::Object;
use kelpie_proto::control;
use serde_json::Value;

use super::finding::{Finding, Health, conditions};
use crate::history::author;
use crate::words::{argument, count, detail, label, span};
use crate::world::{World, body};

const CONTROLLER: &str = "horizontal-pod-autoscaler";
/// An override older than this is no longer what somebody is asking about.
const RECENT_SECONDS: i64 = 3600;

/// A count that somebody set, and an autoscaler then replaced.
#[derive(Debug, PartialEq)]
pub struct Override {
    /// Of the object whose count it is.
    uid: Name,
    by: String,
    set: i64,
    replaced_with: i64,
    at: Time,
    /// How often that has happened lately.
    times: usize,
}

impl Override {
    pub const CHANGES_READ: u32 = 500;

    pub fn find(object: &Object, history: &control::History, now: Time) -> Option<Self> {
        let replicas = |json: &[u8]| {
            let version: Value = serde_json::from_slice(json).ok()?;
            version["spec"]["replicas"].as_i64().filter(|_| version["metadata"]["uid"] == object.meta.uid.as_str())
        };
        let (mut before, mut unanswered, mut last) = (replicas(&history.before), None, None::<Self>);
        for change in &history.changes {
            let after = replicas(&change.object);
            let (Some(old), Some(new), Some(origin)) = (std::mem::replace(&mut before, after), after, &change.origin)
            else {
                continue;
            };
            let at = Time::from_unix(origin.time_us / 1_000_000);
            if old == new {
                continue;
            }
            if origin.program != CONTROLLER {
                unanswered = Some(author(origin));
            } else if let Some(by) = unanswered.take().filter(|_| now.unix() - at.unix() < RECENT_SECONDS) {
                let times = last.map_or(0, |last| last.times) + 1;
                last = Some(Self { uid: object.meta.uid.clone(), by, set: old, replaced_with: new, at, times });
            }
        }
        last
    }

    fn text(&self, world: &World) -> String {
        let Self { by, set, replaced_with, times, .. } = self;
        let often = if *times > 1 { format!(" ({times} times in the last hour)") } else { String::new() };
        let ago = span(world.seconds_since(Some(self.at)));
        format!("{by} set {set}, and {ago} ago the autoscaler made it {replaced_with}{often}")
    }
}

fn target<'a>(world: &'a World, autoscaler: &Object) -> Option<&'a Arc<Object>> {
    let target = &body(autoscaler)["spec"]["scaleTargetRef"];
    let kind = world.view.kind(Kind::split_api_version(target["apiVersion"].text()).0, target["kind"].text())?;
    world.get(kind, &autoscaler.meta.namespace, target["name"].text())
}

fn autoscaler_of<'a>(world: &'a World, object: &'a Object) -> Option<&'a Arc<Object>> {
    let mut autoscalers = world.view.objects_in(&kinds::HORIZONTAL_POD_AUTOSCALER, &object.meta.namespace);
    autoscalers.find(|it| target(world, it).is_some_and(|target| target.meta.uid == object.meta.uid))
}

/// The object whose history matters: this one if it has an autoscaler, or its target if it is one.
pub fn autoscaled(world: &World, object: &Arc<Object>) -> Option<Arc<Object>> {
    match object.kind.is(&kinds::HORIZONTAL_POD_AUTOSCALER) {
        true => target(world, object).cloned(),
        false => autoscaler_of(world, object).map(|_| object.clone()),
    }
}

/// Adds an object's autoscaler to what was found. An override is the cause, unless something is broken.
pub fn amend(world: &World, object: &Object, finding: Finding) -> Finding {
    let Some(autoscaler) = autoscaler_of(world, object).filter(|_| !object.meta.is_terminating()) else {
        return finding;
    };
    let name = label(autoscaler);
    let is_passing = matches!(finding.reason, "Healthy" | "Progressing" | "NotObserved" | "PodsUnavailable");
    match world.overridden.as_ref().filter(|it| it.uid == object.meta.uid) {
        Some(overridden) if is_passing && finding.health != Health::Broken => Finding::waiting(
            "AutoscalerOverrides",
            format!("does not keep the count that it is given: {}", overridden.text(world)),
        )
        .leading_to(autoscaler),
        Some(overridden) => finding.note(format!("{name} overrides its count: {}.", overridden.text(world))),
        None => finding.note(format!("{name} keeps its count {}, and overrides any other.", range(autoscaler))),
    }
}

fn range(autoscaler: &Object) -> String {
    let spec = &body(autoscaler)["spec"];
    format!("between {} and {}", spec["minReplicas"].as_i64().unwrap_or(1), spec["maxReplicas"].int())
}

pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    let (reference, conditions) = (&body(object)["spec"]["scaleTargetRef"], conditions(object));
    let name = format!("{}/{}", reference["kind"].text().to_lowercase(), reference["name"].text());
    let state = format!("keeps {name} {} replicas", range(object));
    let fault =
        ["AbleToScale", "ScalingActive"].iter().find_map(|kind| conditions.get(kind).filter(|it| it.status == "False"));
    let scaled = target(world, object).map(|target| &target.meta.uid);
    if let Some(overridden) = world.overridden.as_ref().filter(|it| Some(&it.uid) == scaled) {
        let text = format!("{state}, and overrides the {} that was set by hand", overridden.set);
        let mut finding = Finding::waiting("AutoscalerOverrides", text)
            .advise(format!(
                "Leave `replicas` out of the manifest, and set the range instead: `kubectl edit {}`.",
                argument(object)
            ))
            .advise(format!("Scale by hand from now on: `kubectl delete {}`.", argument(object)));
        finding.notes.extend(fault.map(|fault| format!("It applies only its range{}.", detail(&fault.message))));
        return finding;
    }
    let desired = count(body(object)["status"]["desiredReplicas"].int(), "replica");
    match (fault, conditions.get("ScalingLimited").filter(|it| it.is_true() && it.reason == "TooManyReplicas")) {
        (Some(fault), _) if fault.reason == "ScalingDisabled" => {
            Finding::waiting("ScaledToZero", format!("is off, since {name} is scaled to 0")).advise("Scale that up by hand.")
        }
        (Some(fault), _) => Finding::broken("CannotScale", format!("cannot scale {name}{}", detail(&fault.message)))
            .advise("Check that the target exists, and that its containers request each resource that the autoscaler reads."),
        (None, Some(_)) => Finding::waiting("AtMaximum", format!("{state}, and the load calls for more"))
            .advise("Raise its `maxReplicas`."),
        (None, None) if conditions.is_empty() => Finding::waiting("Progressing", format!("has not looked at {name} yet")),
        (None, None) => Finding::healthy(format!("{state}, and now wants {desired}")),
    }
}
