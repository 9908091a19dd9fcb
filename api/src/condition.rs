//! Status conditions, which have nearly the same shape in every kind.

use serde::{Deserialize, Deserializer, Serialize};

use crate::Name;
use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Name,
    /// `True`, `False` or `Unknown`.
    pub status: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    /// Deployments only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
    /// Pods and Jobs only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_time: Option<Time>,
    /// Nodes only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<Name>) -> Self {
        let status = Name::new_static(if holds { "True" } else { "False" });
        Self { kind: kind.into(), status, reason: reason.into(), message: message.into(), ..Self::default() }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(Condition::is_true)
    }

    /// Adds or replaces a condition. Its transition time becomes `now` only if its status changes, so
    /// that setting the same condition twice changes nothing.
    pub fn set(&mut self, mut condition: Condition, now: Time) {
        let old = self.0.iter_mut().find(|old| old.kind == condition.kind);
        let kept = old.as_ref().filter(|old| old.status == condition.status).map(|old| old.last_transition_time);
        condition.last_transition_time = kept.unwrap_or(Some(now));
        match old {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'de> Deserialize<'de> for Conditions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A boxed slice drops the spare capacity, which would cost more than the rest of a cached pod.
        crate::json::null_as_default::<_, Box<[Condition]>>(deserializer).map(|all| Self(all.into_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_follows_the_status_alone() {
        let mut conditions = Conditions::default();
        for (now, holds, reason, want) in [(1, false, "A", 1), (2, false, "B", 1), (3, true, "B", 3)] {
            conditions.set(Condition::new("Ready", holds, reason, ""), Time::from_unix(now));
            let ready = conditions.get("Ready").unwrap();
            assert_eq!((ready.reason.as_str(), ready.last_transition_time), (reason, Some(Time::from_unix(want))));
        }
        assert_eq!(conditions.iter().count(), 1);
    }
}
