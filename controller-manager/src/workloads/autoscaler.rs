//! Scales each HorizontalPodAutoscaler's target to the CPU and memory that its pods use.
//!
//! Neither usage nor a scale subresource can be watched, so a companion reads them and the controller plans
//! once for each [`Reading`]. [`metrics`] turns one into a number of pods, and [`behavior`] tempers that.

mod behavior;
mod metrics;
mod model;
mod sampler;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use foldhash::HashMap;
use kelpie_api::pod::Pod;
use kelpie_api::{Condition, Key, Kind, Selector};
use kelpie_client::{Change, Client, Companion, Controller, Event, Inbox, Now, Outcome, Plan, Ref, View, Wake, Write};
use serde_json::json;
use tokio::sync::watch;

use self::behavior::Record;
use self::model::{Autoscaler, Status, Target};
use self::sampler::{Reading, Scale, Wanted};

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";

#[derive(Default)]
pub struct Autoscalers {
    /// What the companion is to read. Only `observe` writes it.
    wanted: watch::Sender<Wanted>,
    /// Each target, and the autoscalers that name it.
    rivals: HashMap<Target, BTreeSet<Key>>,
    /// Readings that no plan has used yet.
    readings: HashMap<Key, Reading>,
    records: HashMap<Key, Record>,
    /// Statuses that wait to hear whether the scaling that they tell of took place.
    pending: HashMap<Key, Status>,
}

impl Controller for Autoscalers {
    type Key = Key;
    const NAME: &'static str = "horizontal-pod-autoscaler";

    fn observe(&mut self, change: &Change, _: &View, _: Now, _: &mut Wake<Key>) {
        let [old, new] = [change.before(), change.after()].map(|side| side.and_then(|side| side.cast::<Autoscaler>()));
        let Some(key) = old.or(new).map(|autoscaler| autoscaler.meta.key()) else { return };
        if old.zip(new).is_some_and(|(old, new)| old.spec == new.spec) {
            return;
        }
        let [old, new] = [old, new].map(|side| side.map(Target::of));
        if old != new {
            self.readings.remove(&key);
            self.records.remove(&key);
            self.pending.remove(&key);
        }
        if let Some(old) = old
            && self.rivals.get_mut(&old).is_some_and(|rivals| rivals.remove(&key) && rivals.is_empty())
        {
            self.rivals.remove(&old);
        }
        if let Some(new) = &new {
            self.rivals.entry(new.clone()).or_default().insert(key.clone());
        }
        self.wanted.send_modify(|wanted| wanted.set(key, new));
    }

    fn plan(&mut self, key: &Key, view: &View, now: Now) -> Plan {
        let Some(autoscaler) = view.get::<Autoscaler>(key) else { return Plan::default() };
        let mut plan = Plan::default();
        let status = match (self.pending.remove(key), self.readings.remove(key)) {
            // A reading that was taken meanwhile may be from before the scaling.
            (Some(status), _) => status,
            (None, Some(reading)) if reading.target == Target::of(autoscaler) => {
                let is_contested = self.rivals.get(&reading.target).is_some_and(|rivals| rivals.len() > 1);
                let record = self.records.entry(key.clone()).or_default();
                let status = Status { observed_generation: autoscaler.meta.generation, ..autoscaler.status.clone() };
                let mut review = Review { autoscaler, view, now, record, status, plan: &mut plan };
                review.run(&reading, is_contested);
                review.status
            }
            (None, _) => return plan,
        };
        if !plan.writes.is_empty() {
            self.pending.insert(key.clone(), status);
        } else if status != autoscaler.status {
            plan.write(Write::status(autoscaler.object, json!(status)).even_if_changed());
        }
        plan
    }

    fn settled(&mut self, key: &Key, _: &[Write], outcomes: &[Outcome], wake: &mut Wake<Key>) {
        let Some(status) = self.pending.get_mut(key) else { return };
        if let [Outcome::Refused(refusal)] = outcomes {
            let (message, now) =
                (format!("the target could not be scaled: {}", refusal.message), status.last_scale_time);
            status.conditions.set(Condition::new(ABLE, false, "FailedUpdateScale", message), now.unwrap_or_default());
            status.desired_replicas = status.current_replicas;
            status.last_scale_time = self.records.get_mut(key).and_then(Record::forget_last_scaling);
        }
        wake.key(key.clone());
    }

    fn companion(&self, client: &Client, inbox: Inbox<Self>) -> Option<Companion> {
        Some(Box::pin(sampler::run(client.clone(), self.wanted.subscribe(), inbox)))
    }
}

impl Autoscalers {
    fn receive(&mut self, key: Key, reading: Reading, view: &View, wake: &mut Wake<Key>) {
        if view.get::<Autoscaler>(&key).is_some() {
            self.readings.insert(key.clone(), reading);
            wake.key(key);
        }
    }
}

/// One autoscaler's response to one reading.
struct Review<'a> {
    autoscaler: Ref<'a, Autoscaler>,
    view: &'a View,
    now: Now,
    record: &'a mut Record,
    status: Status,
    plan: &'a mut Plan,
}

impl Review<'_> {
    fn run(&mut self, reading: &Reading, is_contested: bool) {
        let (kind, scale) = match &reading.scale {
            Ok((kind, scale)) => (kind, scale),
            Err(why) => {
                return self.fail(ABLE, "FailedGetScale", format!("the target's scale could not be read: {why}"));
            }
        };
        let (spec, current) = (&self.autoscaler.value.spec, scale.spec.replicas);
        self.record.begin(current, self.now);
        (self.status.current_replicas, self.status.desired_replicas) = (current, current);
        let (wanted, why) = if current == 0 && spec.min_replicas > 0 {
            self.say(ABLE, true, "SucceededGetScale", "the target's scale was read");
            self.status.current_metrics = None;
            return self.say(ACTIVE, false, "ScalingDisabled", "scaling is off while the target has no replicas");
        } else if current > spec.max_replicas {
            (spec.max_replicas, "Current number of replicas above Spec.MaxReplicas".to_owned())
        } else if current < spec.min_replicas {
            (spec.min_replicas, "Current number of replicas below Spec.MinReplicas".to_owned())
        } else if let Some(recommended) = self.recommend(scale, reading, is_contested) {
            recommended
        } else {
            return self.say(ABLE, true, "SucceededGetScale", "the target's scale was read");
        };
        if wanted != current {
            self.scale(kind, scale, wanted, &why);
        }
    }

    /// The number of replicas that usage calls for and the behavior allows, and why; `None` if usage is unknown.
    fn recommend(&mut self, scale: &Scale, reading: &Reading, is_contested: bool) -> Option<(i64, String)> {
        let (autoscaler, current) = (self.autoscaler, scale.spec.replicas);
        let Some(selector) = scale.status.selector.parse::<Selector>().ok().filter(|selector| !selector.is_empty())
        else {
            self.fail(ACTIVE, "InvalidSelector", "the target's scale gives no usable selector for its pods".to_owned());
            return None;
        };
        if is_contested {
            self.fail(ACTIVE, "AmbiguousSelector", "another autoscaler has the same target".to_owned());
            return None;
        }
        let pods = self.view.select::<Pod>(&autoscaler.meta.namespace, &selector);
        let (statuses, proposal) = metrics::propose(&autoscaler.spec.metrics, &pods, &reading.usage, current, self.now);
        self.status.current_metrics = Some(statuses);
        let proposal = proposal.map_err(|fault| self.fail(ACTIVE, fault.reason, fault.message)).ok()?;
        self.say(ACTIVE, true, "ValidMetricFound", &format!("a replica count was worked out from {}", proposal.metric));

        let tempered = self.record.temper(&autoscaler.spec, current, proposal.replicas, self.now);
        self.say(ABLE, true, tempered.stability.0, tempered.stability.1);
        self.say(LIMITED, tempered.limit != behavior::WITHIN_RANGE, tempered.limit.0, tempered.limit.1);
        let why = match tempered.replicas > current {
            true => format!("{} above target", proposal.metric),
            false => "All metrics below target".to_owned(),
        };
        Some((tempered.replicas, why))
    }

    fn scale(&mut self, kind: &Kind, scale: &Scale, replicas: i64, why: &str) {
        let autoscaler = self.autoscaler.object;
        let Some(target) = self.view.object(kind, &scale.metadata.key()) else { return };
        let failure = format!("New size: {replicas}; reason: {why}; error: ");
        self.plan.write(
            Write::patch(target, json!({"spec": {"replicas": replicas}}))
                .subresource("scale")
                .while_alive(autoscaler)
                .on_success(Event::normal(
                    autoscaler,
                    "SuccessfulRescale",
                    format!("New size: {replicas}; reason: {why}"),
                ))
                .on_failure(Event::warning(autoscaler, "FailedRescale", failure)),
        );
        self.record.note_scaling(replicas - scale.spec.replicas, self.status.last_scale_time, self.now);
        self.say(ABLE, true, "SucceededRescale", &format!("the target was scaled to {replicas}"));
        (self.status.desired_replicas, self.status.last_scale_time) = (replicas, Some(self.now.time()));
    }

    fn say(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        self.status.conditions.set(Condition::new(kind, holds, reason, message), self.now.time());
    }

    /// The Event comes once, when the trouble starts: readings go on for ever.
    fn fail(&mut self, kind: &str, reason: &'static str, message: String) {
        if self.status.conditions.get(kind).is_none_or(|old| old.reason != reason) {
            self.plan.events.push(Event::warning(self.autoscaler.object, reason, message.as_str()));
        }
        self.say(kind, false, reason, &message);
    }
}
