//! Deletes Events an hour after they last changed, and the oldest sooner if there are too many.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kelpie_api::{Revision, kinds};
use kelpie_client::{Change, Controller, Now, Object, Plan, View, Wake, Write};

const LIFETIME: Duration = Duration::from_secs(3600);
/// Every service holds each Event in memory.
const MAX_EVENTS: usize = 10_000;
/// Events are deleted many at a time: this late at most, and down to this far below the limit.
const SLACK: Duration = Duration::from_secs(10);
const HEADROOM: usize = 100;
const MAX_DELETES_PER_PLAN: usize = 500;

#[derive(Default)]
pub struct Expiry {
    /// By their last change, with the uptime at which they expire.
    events: BTreeMap<Revision, (Arc<Object>, Duration)>,
}

impl Controller for Expiry {
    type Key = ();
    const NAME: &'static str = "event-expiry";

    fn observe(&mut self, change: &Change, _: &View, now: Now, wake: &mut Wake<()>) {
        if !change.is(&kinds::EVENT) {
            return;
        }
        let old = change.before().and_then(|old| self.events.remove(&old.meta.revision));
        let Some(event) = change.after().filter(|event| !event.meta.is_terminating()) else { return };
        // Only metadata is watched, so after a restart an Event's age is that since its creation.
        let created = event.meta.creation_timestamp.filter(|_| old.is_none());
        let left = created.map_or(LIFETIME, |at| at.plus_seconds(LIFETIME.as_secs() as i64).from_now(now.wall));
        self.events.insert(event.meta.revision, (event.clone(), now.uptime + left.min(LIFETIME)));
        if self.events.len() == 1 || self.events.len() > MAX_EVENTS {
            wake.key(());
        }
    }

    fn plan(&mut self, (): &(), _: &View, now: Now) -> Plan {
        let excess = if self.events.len() > MAX_EVENTS { self.events.len() - MAX_EVENTS + HEADROOM } else { 0 };
        let mut plan = Plan::default();
        for (index, (event, expires)) in self.events.values().enumerate() {
            if index >= excess && now.uptime < *expires {
                plan.wake_within(*expires - now.uptime + SLACK);
                break;
            }
            if index == MAX_DELETES_PER_PLAN {
                plan.wake_within(Duration::ZERO);
                break;
            }
            plan.write(Write::delete(event).if_unchanged(event));
        }
        // Others may arrive before these are gone, and would then not be the first.
        plan.wake_in = plan.wake_in.or((!plan.writes.is_empty()).then_some(SLACK));
        plan
    }
}

#[cfg(test)]
mod tests {
    use kelpie_client::testing::{Driver, Model, settle};
    use serde_json::json;

    use super::*;

    fn names(model: &Model) -> Vec<&str> {
        model.view().objects().map(|event| event.meta.name.as_str()).collect()
    }

    #[test]
    fn an_event_lasts_an_hour_from_its_last_change() {
        let mut model = Model::default();
        let mut expiry = Driver::new(Expiry::default(), &model);
        let [repeated, _] =
            ["repeated", "once"].map(|name| model.create(&kinds::EVENT, json!({"metadata": {"name": name}})));
        let mut after = |model: &mut Model, seconds| {
            settle(model, &mut [&mut expiry]);
            model.advance(Duration::from_secs(seconds));
            settle(model, &mut [&mut expiry]);
            names(model).join(" ")
        };
        assert_eq!(after(&mut model, 3599), "repeated once");
        model.merge(&repeated, &json!({"count": 2}));
        assert_eq!(after(&mut model, 11), "repeated");
        assert_eq!(after(&mut model, 3600), "");
    }

    #[test]
    fn the_oldest_go_early_when_there_are_too_many() {
        let mut model = Model::default();
        for serial in 0..=MAX_EVENTS {
            model.create(&kinds::EVENT, json!({"metadata": {"name": serial.to_string()}}));
        }
        let mut expiry = Driver::new(Expiry::default(), &model);
        settle(&mut model, &mut [&mut expiry]);
        assert_eq!((names(&model).len(), names(&model)[0]), (MAX_EVENTS - HEADROOM, "101"));
    }
}
